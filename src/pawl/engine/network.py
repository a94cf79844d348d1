"""Runs the frozen base on batches, through transformers' own model code."""

import gc
import itertools
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from statistics import median
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    AttentionInterface,
    AutoConfig,
    AutoModelForCausalLM,
    logging,
)
from transformers.pytorch_utils import Conv1D

from pawl.core.errors import InputError
from pawl.core.executors import Dtype
from pawl.engine import model_cache, peft_layout
from pawl.engine.allocator import trim_heap
from pawl.engine.attention import Attention, KeyValues, packed_attention
from pawl.engine.batches import PackedBatch, TokenSpan, pack
from pawl.engine.hardware import is_out_of_memory
from pawl.engine.layers import (
    AdaptedLinear,
    FusedNorm,
    KernelActivation,
    Lora,
    Selection,
    SelectiveHead,
)
from pawl.engine.llama import LlamaPass
from pawl.engine.model_cache import PROBE, CachedPass, StateBatch, StateLayout
from pawl.engine.weights import model_config, quantisation

_PACKABLE = {"full_attention", "sliding_attention"}
# Mamba-2 pads each row to whole chunks, at a cost in the square of their size. Any size is right.
_SCAN_CHUNK = 64
_MEASURED_LAYERS = 15
# These are unpacked on loading. Their kernels are code from the hub, and have no pass back.
_UNPACKED = ("mxfp4", "fp8")
# A narrower model spends its time between the products, and would not repay compiling the kernels.
_NARROWEST_FOR_INT8 = 256
UNQUANTISED = (
    "Use the model that it was made from, with four_bit = true under [engine] in pawl.toml if "
    "memory is short. Or improve the harness alone, with --skip train."
)

GenerationPath = Literal["packed", "cached", "uncached"]


class Network:
    """Turns a batch into logits.

    A model whose layers mix tokens in any way but plain attention (state spaces, convolutions,
    ALiBi) cannot be packed. It generates through transformers' own cache, and trains on padded
    rows. If that cache cannot be used either, it generates on padded rows too.
    """

    def __init__(
        self,
        folder: Path,
        device: torch.device,
        dtype: Dtype,
        *,
        four_bit: bool = False,
        otherwise: Dtype | None = None,
    ) -> None:
        """A model that does not suit int8 runs in the dtype `otherwise`, or is refused."""
        self.device = device
        if device.type == "cuda":
            # cuDNN builds a plan for each new shape, and nearly every pass has new shapes.
            torch.backends.cuda.enable_cudnn_sdp(False)
            gc.collect()  # A model that was let go keeps its memory until its cycles are found.
        self._folder = folder
        dtype = expected_numerics(folder, dtype, otherwise)
        self.model = _load(folder, dtype)
        self.numerics: Dtype = dtype
        self.dtype = torch.float32 if dtype == "int8" else getattr(torch, dtype)
        """Of the activations."""
        config = self.model.config.get_text_config()
        self.context: int = getattr(config, "max_position_embeddings", None) or 8192
        self.vocabulary: int = len(self.model.get_output_embeddings().weight)
        self._selection = Selection()
        self.linears = self._replace_layers(four_bit)
        fits = LlamaPass.fits(self.model)
        self._own_pass = LlamaPass(self.model, self._selection) if fits else None
        self._cached_pass = CachedPass(self.model, device)
        self.packed = False
        self.bytes_per_token = 0
        self.state_layout: StateLayout | None = None
        self._choose_path(config)
        if dtype == "int8" and not self.packed:
            self.numerics = _instead_of_int8(folder, otherwise and "float32")
            for layer in self.linears.values():
                layer.expand()
            self._choose_path(config)
        if self.path == "uncached" and self._is_held():
            mend = (
                "Use the unquantised model, and set four_bit = false under [engine] in pawl.toml."
            )
            raise InputError("this architecture cannot run in four bits", file=folder, mend=mend)
        trim_heap()
        if self.numerics == "int8":
            self._round_to_int8()
        else:
            self.model.get_output_embeddings().compact()
        trim_heap()

    @property
    def path(self) -> GenerationPath:
        """How the model generates."""
        return "packed" if self.packed else "cached" if self.state_layout else "uncached"

    @cached_property
    def weight_rms(self) -> float:
        """The root mean square of a typical linear layer's weights, to two digits."""
        layers = list(self.linears.values())
        sample = random.Random(0).sample(layers, min(len(layers), _MEASURED_LAYERS))
        squares = median(each.matrix.weight.float().square().mean().item() for each in sample)
        return float(f"{squares**0.5:.2g}")

    def check_trainable(self) -> None:
        """Raises `InputError` if the base is quantised in a way that takes no adapter."""
        if fault := why_not_trainable(self._folder):
            raise InputError(fault, file=self._folder, mend=UNQUANTISED)

    def logits(
        self,
        batch: PackedBatch | StateBatch,
        adapters: Mapping[str, Lora],
        store: KeyValues | None = None,
        columns: NDArray[np.int64] | None = None,
    ) -> Tensor:
        """Runs the batch, and returns logits as [wanted, columns or vocabulary]."""
        self._selection.columns = (
            None if columns is None else torch.from_numpy(columns).to(self.device)
        )
        if isinstance(batch, StateBatch):
            return self._run_cached(batch, adapters)
        if self.packed:
            return self._run_packed(batch, adapters, store)
        return self._run_padded(batch, adapters)

    def tokens_computed(self, batch: PackedBatch | StateBatch) -> int:
        """Counts the tokens that `logits` runs for a batch. Padded rows run from their start."""
        if self.packed or isinstance(batch, StateBatch):
            return batch.size
        return sum(span.end for span in batch.spans)

    def _run_packed(
        self, batch: PackedBatch, adapters: Mapping[str, Lora], store: KeyValues | None
    ) -> Tensor:
        tokens = [token for s in batch.spans for token in s.tokens[s.start : s.end]]
        positions = [position for s in batch.spans for position in range(s.start, s.end)]
        self._select([(s.adapter, s.end - s.start) for s in batch.spans], adapters)
        row_of = {slot: row for row, slot in enumerate(batch.row_slots())}
        self._selection.rows = self._tensor([row_of[slot] for slot in batch.wanted])
        ids, places = self._tensor(tokens), self._tensor(positions)
        attention = Attention(batch, store, self.device, paged=self.numerics == "int8")
        own = self._own_pass
        if own and (
            store is not None or (own.fused and not self.model.is_activation_checkpointing)
        ):
            return own(ids, places, attention)
        return self._call(input_ids=ids[None], position_ids=places[None], pawl_attention=attention)

    def _run_cached(self, batch: StateBatch, adapters: Mapping[str, Lora]) -> Tensor:
        width = len(batch.spans[0].tokens)
        self._select([(span.adapter, width) for span in batch.spans], adapters)
        self._selection.rows = self._tensor([(n + 1) * width - 1 for n in batch.wanted])
        return self._cached_pass(batch.spans)

    def _select(self, spans: list[tuple[str | None, int]], adapters: Mapping[str, Lora]) -> None:
        """Gives each adapter its rows, from the adapter and the length of each span."""
        self._selection.adapters, row, total = [], 0, sum(length for _, length in spans)
        for name, group in itertools.groupby(spans, lambda span: span[0]):
            first, row = row, row + sum(length for _, length in group)
            if name is not None:
                rows = None if row - first == total else slice(first, row)
                self._selection.adapters.append((adapters[name], rows))

    def _run_padded(self, batch: PackedBatch, adapters: Mapping[str, Lora]) -> Tensor:
        wanted, parts = set(batch.wanted), []
        found: dict[int, int] = {}
        groups: dict[tuple[str | None, int], list[TokenSpan]] = {}
        for span in batch.spans:  # By length too, so that one long row does not pad all others.
            groups.setdefault((span.adapter, (span.end // 32).bit_length()), []).append(span)
        for (name, _), spans in groups.items():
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
        """Replaces the layers and moves them to the device one by one, as four bits may need.

        The layers of a vision or audio tower stay as they are, and take no adapter.
        """
        head, linears = self.model.get_output_embeddings(), {}
        layers = dict(self.model.named_modules())
        for name in peft_layout.text_names(layers):
            layer = layers.pop(name)
            if type(layer).__name__ == "Linear4bit":
                stored = layer.to(self.device)
                linears[name] = AdaptedLinear.of_four_bits(
                    name, stored, self._selection, self.dtype
                )
                self.model.set_submodule(name, linears[name])
            elif layer is not head and _is_plain(layer):
                linears[name] = AdaptedLinear(name, layer.to(self.device), self._selection)
                self.model.set_submodule(name, linears[name])
                if four_bit:
                    linears[name].quantise()
                    del layer.weight
                elif self.numerics == "int8":
                    linears[name].hide_weight()
                    del layer.weight
        if self.numerics == "int8":
            self.model.float()
        for name, layer in list(self.model.to(self.device).named_modules()):
            if layer is head:
                self.model.set_submodule(name, SelectiveHead(layer, self._selection))
            elif FusedNorm.can_replace(layer):
                self.model.set_submodule(name, FusedNorm(layer))
            elif hasattr(layer, "A_log") and hasattr(layer, "chunk_size"):
                layer.chunk_size = min(layer.chunk_size, _SCAN_CHUNK)
        return linears

    def _round_to_int8(self) -> None:
        for layer in (*self.linears.values(), self.model.get_output_embeddings()):
            layer.round_to_int8()
        for name, layer in list(self.model.named_modules(remove_duplicate=False)):
            if isinstance(layer, FusedNorm):
                layer.uses_kernel = True
            elif KernelActivation.can_replace(layer):
                self.model.set_submodule(name, KernelActivation(layer))
        if self._own_pass:
            self._own_pass = LlamaPass(self.model, self._selection, fused=True)

    @torch.no_grad()
    def _choose_path(self, config: Any) -> None:
        """Takes the fastest path that is seen to give the model's own logits."""
        spans, paths = pack(PROBE, None)
        batch = PackedBatch(spans, [path[-1] for path in paths])
        held = self._is_held()
        try:
            agrees = partial(self._agrees, self._run_padded(batch, {}).float())
        except (NotImplementedError, RuntimeError) as failure:
            if held and not is_out_of_memory(failure):
                return  # The model's code reads a weight that is held in four bits.
            raise
        for count, layer in enumerate(self.linears.values()):
            if self.numerics != "int8":
                layer.compact()
            if count % 16 == 0:
                trim_heap()
        if _may_pack(self.model, config):
            self._try_packing(batch, agrees)
        if self.path == "uncached":
            self._try_caching(agrees)
        if self.path == "uncached" and not held:  # Its code may read weights, as Mamba's does.
            for layer in self.linears.values():
                layer.expand()
            self._try_caching(agrees)

    def _is_held(self) -> bool:
        """Says whether any weight is held in a form that the model's own code cannot read."""
        return any(layer.weight.is_meta for layer in self.linears.values())

    def _agrees(self, expected: Tensor, run: Callable[[], Tensor]) -> bool:
        try:
            error = (run() - expected).norm()
            return bool(error <= (1e-3 if self.dtype == torch.float32 else 0.1) * expected.norm())
        except Exception as failure:  # Each architecture fails in its own way.
            if is_out_of_memory(failure):
                raise
            return False

    def _try_packing(self, batch: PackedBatch, agrees: Callable[..., bool]) -> None:
        own, store = self.model.config._attn_implementation, KeyValues(batch.size)
        tails = [TokenSpan(None, s.tokens, s.slots, s.end - 1) for s in batch.spans]
        AttentionInterface.register("pawl", packed_attention)

        def run() -> Tensor:
            self.model.set_attn_implementation("pawl")
            self._run_packed(PackedBatch(batch.spans, []), {}, store)
            return self._run_packed(PackedBatch(tails, batch.wanted), {}, store)

        with self._rows_seen() as seen:
            self.packed = agrees(run) and seen <= {batch.size, len(tails)}
        if self.packed:
            self.bytes_per_token = store.bytes_per_token()
        else:
            self.model.set_attn_implementation(own)

    def _try_caching(self, agrees: Callable[..., bool]) -> None:
        whole: list[bool] = []

        def run(batch: StateBatch) -> Tensor:
            with self._rows_seen() as seen:
                logits = self._run_cached(batch, {})
            whole.append(seen <= {batch.size})
            return logits

        if layout := model_cache.probe(run, agrees, self._cached_pass):
            self.state_layout = replace(layout, mixes_adapters=all(whole))

    @contextmanager
    def _rows_seen(self) -> Iterator[set[int]]:
        """Collects how many rows the linear layers are given.

        Adapters can share a batch only if each layer is given the batch's own rows. An expert, for
        one, is given only the tokens that were routed to it.
        """
        seen: set[int] = set()

        def product(layer: AdaptedLinear, x: Tensor) -> Tensor:
            seen.add(len(x))
            return AdaptedLinear.product(layer, x)

        for layer in self.linears.values():
            vars(layer)["product"] = partial(product, layer)
        try:
            yield seen
        finally:
            for layer in self.linears.values():
                del vars(layer)["product"]


def _is_plain(layer: nn.Module) -> bool:
    """Says whether a layer is a plain linear one. A router, for example, is left alone."""
    return type(layer) in (nn.Linear, Conv1D) or type(layer).__name__ == "FalconLinear"


def _suits_int8(folder: Path, narrowest: int) -> bool:
    """Says whether the model is wide enough, and all its matrices are in plain linear layers.

    Experts and state spaces are not, and their rounding would depend on the batch. The model is
    built without weights, so that one which does not suit is not loaded twice.
    """
    with _loading(folder), torch.device("meta"):
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        if getattr(config, "quantization_config", None):
            return False
        model = AutoModelForCausalLM.from_config(config, trust_remote_code=False)
    if not _may_pack(model, model.config.get_text_config()):
        return False
    others = (m for m in model.modules() if not (_is_plain(m) or isinstance(m, nn.Embedding)))
    has_other_matrices = any(p.dim() > 1 for m in others for p in m.parameters(recurse=False))
    return not has_other_matrices and model.get_output_embeddings().weight.shape[1] >= narrowest


def _instead_of_int8(folder: Path, dtype: Dtype | None) -> Dtype:
    if dtype is None:
        mend = 'Set dtype = "auto" under [engine] in pawl.toml.'
        raise InputError("this architecture cannot run in int8", file=folder, mend=mend)
    return dtype


def expected_path(folder: Path) -> GenerationPath:
    """Returns the first path that `Network` will try for a model, from its configuration alone."""
    config = model_config(folder)
    named = MODEL_FOR_CAUSAL_LM_MAPPING.get(type(config), None)
    return "packed" if _may_pack(named, config) else "cached"


def expected_numerics(folder: Path, dtype: Dtype, otherwise: Dtype | None) -> Dtype:
    """Returns the dtype in which `Network` loads a model, from its configuration alone."""
    if dtype == "int8" and not _suits_int8(folder, _NARROWEST_FOR_INT8 if otherwise else 0):
        return _instead_of_int8(folder, otherwise)
    return dtype


def why_not_trainable(folder: Path) -> str:
    """Returns why no adapter can be trained on a model, or an empty string if one can."""
    stored = quantisation(folder)
    if not stored or stored.get("load_in_4bit") or stored.get("quant_method") in _UNPACKED:
        return ""
    method = stored.get("quant_method", "bitsandbytes")
    return f"this base is quantised with {method}, and no adapter can be trained on it"


def _may_pack(model: Any, config: Any) -> bool:
    kinds = set(getattr(config, "layer_types", None) or ())
    return getattr(model, "_supports_attention_backend", False) and kinds <= _PACKABLE


@contextmanager
def _loading(folder: Path) -> Iterator[None]:
    """Silences transformers, and turns its failures into an error that says what to do."""
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    logging.get_logger("bitsandbytes").setLevel(logging.ERROR)  # It warns of each 8-bit product.
    try:
        yield
    except Exception as error:  # Each architecture fails in its own way.
        raise InputError(
            f"transformers cannot load this as a causal language model: {error}",
            file=folder,
            mend="Name another base, or download this one again.",
        ) from error


def _load(folder: Path, dtype: Dtype) -> Any:
    """Loads the frozen model. For int8 that is in its own dtype, which takes no more memory."""
    with _loading(folder):
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        stored = getattr(config, "quantization_config", None) or {}
        if stored.get("quant_method") in _UNPACKED:
            stored["dequantize"] = True
        model = AutoModelForCausalLM.from_pretrained(
            folder,
            config=config,
            dtype="auto" if dtype == "int8" else dtype,
            use_safetensors=True,
            trust_remote_code=False,
            use_kernels=False,  # By default, a model that loads onto a GPU runs code from the hub.
        )
    # The other tensors of such a checkpoint are loaded as they are stored, whatever `dtype` says.
    if stored.get("quant_method") == "bitsandbytes":
        for parameter in model.parameters():
            if type(parameter) is nn.Parameter and parameter.is_floating_point():
                parameter.data = parameter.data.to(getattr(torch, dtype))
    return model.eval().requires_grad_(False)
