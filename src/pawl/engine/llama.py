"""A forward pass written for Llama, faster than the one through transformers' model code."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pawl.engine.attention import Attention
from pawl.engine.kernels import floats
from pawl.engine.layers import AdaptedLinear, Selection


class LlamaPass:
    """Runs Llama's layers in few operations, and spares the last block the rows that nobody reads.

    With few rows, half of a step is Python around small operations. With torch's operations this
    works in place, and so only generates. With the `fused` kernels it trains too.
    """

    def __init__(self, model: Any, selection: Selection, *, fused: bool = False) -> None:
        self.fused = fused
        self._body, self._head, self._selection = model.model, model.lm_head, selection
        self._width = model.config.head_dim
        self._blocks = [
            (
                block.input_layernorm.forward,
                block.self_attn,
                *(getattr(block.self_attn, f"{name}_proj").product for name in "qkvo"),
                block.post_attention_layernorm.forward,
                *(getattr(block.mlp, f"{name}_proj").product for name in ("gate", "up", "down")),
            )
            for block in self._body.layers
        ]

    @staticmethod
    def fits(model: Any) -> bool:
        config = model.config
        return (
            type(model).__name__ == "LlamaForCausalLM"
            and config.hidden_act == "silu"
            and not (config.attention_bias or config.mlp_bias)
            # A layer that was quantised before it was published may have been left as it is.
            and all(
                isinstance(m, AdaptedLinear)
                for n, m in model.named_modules()
                if n.endswith("_proj")
            )
        )

    def __call__(self, tokens: Tensor, positions: Tensor, attend: Attention) -> Tensor:
        """Maps tokens and positions, each [rows], to logits as [wanted, vocabulary]."""
        selection, swiglu = self._selection, floats.swiglu if self.fused else _swiglu_in_place
        x = self._body.embed_tokens(tokens)
        rotate, heads = self._rotary(x, positions), (len(x), -1, self._width)
        for block in self._blocks:
            norm, layer, q, k, v, out, second_norm, gate, up, down = block
            h = norm(x)
            queries, keys = rotate(q(h).view(heads)), rotate(k(h).view(heads))
            h = attend(layer, queries, keys, v(h).view(heads), scale=None).flatten(1)
            # Rows can be dropped only where no adapter has a slice of them.
            if block is self._blocks[-1] and all(rows is None for _, rows in selection.adapters):
                x, h, selection.rows = x[selection.rows], h[selection.rows], None
                if not len(x):
                    break
            x = out(h).add_(x)
            h = second_norm(x)
            x = down(swiglu(gate(h), up(h))).add_(x)
        logits: Tensor = self._head(self._body.norm(x))
        return logits.squeeze(0)

    def _rotary(self, x: Tensor, positions: Tensor) -> Callable[[Tensor], Tensor]:
        """Returns the function that gives [rows, heads, width] their positions."""
        half = self._width // 2
        cos, sin = (part[0] for part in self._body.rotary_emb(x, positions[None]))
        if self.fused:
            cos, sin = cos[:, :half].contiguous(), sin[:, :half].contiguous()
            return partial(floats.rotary, cos=cos, sin=sin)
        cos, sin = cos[:, None], torch.cat([-sin[:, :half], sin[:, half:]], -1)[:, None]

        def rotate_in_place(each: Tensor) -> Tensor:
            swapped = each.roll(half, -1)
            return each.mul_(cos).addcmul_(swapped, sin)

        return rotate_in_place


def _swiglu_in_place(gate: Tensor, up: Tensor) -> Tensor:
    return functional.silu(gate, inplace=True).mul_(up)
