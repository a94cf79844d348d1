"""Runs the frozen base on packed batches, through transformers' own model code."""

import gc
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers import AttentionInterface, AutoModelForCausalLM, logging
from transformers.pytorch_utils import Conv1D

from pawl.core.errors import InputError
from pawl.core.executors import Dtype
from pawl.engine.attention import Attention, KeyValues, packed_attention
from pawl.engine.batches import PackedBatch, TokenSpan, pack
from pawl.engine.hardware import is_out_of_memory
from pawl.engine.layers import (
    AdaptedLinear,
    FusedNorm,
    Lora,
    Selection,
    SelectiveHead,
    trim_heap,
)
from pawl.engine.llama import LlamaPass

_PACKABLE = {"full_attention", "sliding_attention"}


class Network:
    """Turns a batch into logits.

    A model whose layers mix tokens in any way but plain attention (state spaces, convolutions,
    ALiBi) cannot be packed. It runs on padded rows with no cache: slower, and just as right.
    """

    def __init__(
        self, folder: Path, device: torch.device, dtype: Dtype, *, four_bit: bool = False
    ) -> None:
        self.device, self.dtype = device, getattr(torch, dtype)
        if device.type == "cuda":
            # cuDNN builds a plan for each new shape, and nearly every pass has new shapes.
            torch.backends.cuda.enable_cudnn_sdp(False)
            gc.collect()  # A model that was let go keeps its memory until its cycles are found.
        self.model = _load(folder, self.dtype).eval().requires_grad_(False)
        config = self.model.config.get_text_config()
        self.context: int = getattr(config, "max_position_embeddings", None) or 8192
        self.vocabulary: int = len(self.model.get_output_embeddings().weight)
        self._selection = Selection()
        self.linears = self._replace_layers(four_bit)
        fits = LlamaPass.fits(self.model)
        self._own_pass = LlamaPass(self.model, self._selection) if fits else None
        self.packed = False
        self.bytes_per_token = 0
        self._try_packing(config)
        if four_bit and not self.packed:
            mend = "Set four_bit = false under [engine] in pawl.toml."
            raise InputError("this architecture cannot run in four bits", file=folder, mend=mend)
        trim_heap()
        self.model.get_output_embeddings().compact()
        trim_heap()

    @property
    def path(self) -> Literal["packed", "cached", "uncached"]:
        """How the model generates."""
        return "packed" if self.packed else "uncached"

    def logits(
        self,
        batch: PackedBatch,
        adapters: Mapping[str, Lora],
        store: KeyValues | None = None,
        columns: NDArray[np.int64] | None = None,
    ) -> Tensor:
        """Runs the batch, and returns logits as [wanted, columns or vocabulary]."""
        self._selection.columns = (
            None if columns is None else torch.from_numpy(columns).to(self.device)
        )
        if self.packed:
            return self._run_packed(batch, adapters, store)
        return self._run_padded(batch, adapters)

    def _run_packed(
        self, batch: PackedBatch, adapters: Mapping[str, Lora], store: KeyValues | None
    ) -> Tensor:
        tokens = [token for s in batch.spans for token in s.tokens[s.start : s.end]]
        positions = [position for s in batch.spans for position in range(s.start, s.end)]
        self._selection.adapters, row = [], 0
        for name, spans in itertools.groupby(batch.spans, lambda span: span.adapter):
            first, row = row, row + sum(span.end - span.start for span in spans)
            if name is not None:
                rows = None if row - first == len(tokens) else slice(first, row)
                self._selection.adapters.append((adapters[name], rows))
        row_of = {slot: row for row, slot in enumerate(batch.row_slots())}
        self._selection.rows = self._tensor([row_of[slot] for slot in batch.wanted])
        ids, places = self._tensor(tokens), self._tensor(positions)
        attention = Attention(batch, store, self.device)
        if self._own_pass is not None and store is not None:
            return self._own_pass(ids, places, attention)
        return self._call(input_ids=ids[None], position_ids=places[None], pawl_attention=attention)

    def _run_padded(self, batch: PackedBatch, adapters: Mapping[str, Lora]) -> Tensor:
        wanted, parts = set(batch.wanted), []
        found: dict[int, int] = {}
        for name, group in itertools.groupby(batch.spans, lambda span: span.adapter):
            spans = list(group)
            width, rows = max(span.end for span in spans), []
            for n, span in enumerate(spans):
                for position in range(span.start, span.end):
                    if span.slots[position] in wanted:
                        found[span.slots[position]] = len(found)
                        rows.append(n * width + position)
            self._selection.adapters = [] if name is None else [(adapters[name], None)]
            self._selection.rows = self._tensor(rows)
            # Padding stands after every real token, where a causal model cannot see it.
            padded = [[*s.tokens[: s.end], *[0] * (width - s.end)] for s in spans]
            parts.append(self._call(input_ids=self._tensor(padded)))
        return torch.cat(parts)[self._tensor([found[slot] for slot in batch.wanted])]

    def _call(self, **inputs: Any) -> Tensor:
        logits: Tensor = self.model(**inputs, use_cache=False).logits
        return logits.squeeze(0)

    def _tensor(self, values: list[int] | list[list[int]]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self.device)

    def _replace_layers(self, four_bit: bool) -> dict[str, AdaptedLinear]:
        """Replaces the layers and moves them to the device one by one, as four bits may need."""
        head, linears = self.model.get_output_embeddings(), {}
        for name, layer in list(self.model.named_modules()):
            if layer is not head and isinstance(layer, nn.Linear | Conv1D) and _is_plain(layer):
                linears[name] = AdaptedLinear(name, layer.to(self.device), self._selection)
                self.model.set_submodule(name, linears[name])
                if four_bit:
                    linears[name].quantise()
                    del layer.weight
        for name, layer in list(self.model.to(self.device).named_modules()):
            if layer is head:
                self.model.set_submodule(name, SelectiveHead(layer, self._selection))
            elif FusedNorm.can_replace(layer):
                self.model.set_submodule(name, FusedNorm(layer))
        return linears

    @torch.no_grad()
    def _try_packing(self, config: Any) -> None:
        """Packs only if a packed, cached pass is seen to give the model's own logits."""
        kinds = set(getattr(config, "layer_types", None) or ())
        if not self.model._supports_attention_backend or kinds - _PACKABLE:
            return
        spans, paths = pack([[5, 9, 3, 7, 2], [5, 9, 8, 4], [6, 1]], None)
        last = [path[-1] for path in paths]
        try:
            expected = self._run_padded(PackedBatch(spans, last), {}).float()
        except (NotImplementedError, RuntimeError) as failure:
            held = any(layer.weight.is_meta for layer in self.linears.values())
            if held and not is_out_of_memory(failure):
                return  # The model's code reads a weight that is held in four bits.
            raise
        own, store = self.model.config._attn_implementation, KeyValues(16)
        AttentionInterface.register("pawl", packed_attention)
        for count, layer in enumerate(self.linears.values()):
            layer.compact()
            if count % 16 == 0:
                trim_heap()
        try:
            self.model.set_attn_implementation("pawl")
            self._run_packed(PackedBatch(spans, []), {}, store)
            tails = [TokenSpan(None, s.tokens, s.slots, s.end - 1) for s in spans]
            error = (self._run_packed(PackedBatch(tails, last), {}, store) - expected).norm()
            tolerance = 1e-3 if self.dtype == torch.float32 else 0.1
            self.packed = bool(error <= tolerance * expected.norm())
        except (NotImplementedError, RuntimeError, TypeError, ValueError) as failure:
            # Any other means that the model's code goes around the layers that were replaced.
            if is_out_of_memory(failure):
                raise
        if self.packed:
            self.bytes_per_token = store.bytes_per_token()
            return
        self.model.set_attn_implementation(own)
        for layer in self.linears.values():
            layer.expand()


def _is_plain(layer: nn.Module) -> bool:
    """Says whether a layer is a plain linear one. A router, for example, is left alone."""
    return type(layer) in (nn.Linear, Conv1D) or type(layer).__name__ == "FalconLinear"


def _load(folder: Path, dtype: torch.dtype) -> Any:
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        return AutoModelForCausalLM.from_pretrained(
            folder, dtype=dtype, use_safetensors=True, trust_remote_code=False
        )
    except Exception as error:  # Each architecture fails in its own way.
        raise InputError(
            f"transformers cannot load this as a causal language model: {error}",
            file=folder,
            mend="Name another base, or download this one again.",
        ) from error
