"""A forward pass written for Llama, faster than the one through transformers' model code."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pawl.engine.attention import Attention
from pawl.engine.layers import AdaptedLinear, Selection


class LlamaPass:
    """A faster forward pass for generating with Llama, beside the general one.

    With few rows, half of a step is Python around small operations. This runs the same layers in
    fewer of them, in place, and spares the last block the rows whose logits nobody reads.
    """

    def __init__(self, model: Any, selection: Selection) -> None:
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
        selection, half = self._selection, self._width // 2
        x = self._body.embed_tokens(tokens)
        cos, sin = (part[0, :, None] for part in self._body.rotary_emb(x, positions[None]))
        sin = torch.cat([-sin[..., :half], sin[..., half:]], -1)
        heads = (len(x), -1, self._width)

        def rotate(flat: Tensor) -> Tensor:
            each = flat.view(heads)
            swapped = each.roll(half, -1)
            return each.mul_(cos).addcmul_(swapped, sin)

        for block in self._blocks:
            norm, layer, q, k, v, out, second_norm, gate, up, down = block
            h = norm(x)
            h = attend(layer, rotate(q(h)), rotate(k(h)), v(h).view(heads), scale=None).flatten(1)
            # Rows can be dropped only where no adapter has a slice of them.
            if block is self._blocks[-1] and all(rows is None for _, rows in selection.adapters):
                x, h, selection.rows = x[selection.rows], h[selection.rows], None
                if not len(x):
                    break
            x += out(h)
            h = second_norm(x)
            x += down(functional.silu(gate(h), inplace=True).mul_(up(h)))
        logits: Tensor = self._head(self._body.norm(x))
        return logits.squeeze(0)
