"""Converts adapters between PEFT's layout and the engine's, and checks those from elsewhere."""

from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save

from pawl.core.errors import InputError
from pawl.core.pairs import Adapter
from pawl.engine import peft_layout
from pawl.engine.batches import PackedBatch, pack
from pawl.engine.files import ModelFiles
from pawl.engine.layers import Lora
from pawl.engine.network import Network

_FLOATS = {torch.float16, torch.bfloat16, torch.float32, torch.float64}
_WRONG_BASE = "Give the base that the adapter was trained on."


def decode(adapter: Adapter, network: Network, dtype: torch.dtype) -> Lora:
    """Loads an adapter, whichever of the base's classes it was saved from.

    Every tensor of the text model must find its layer, or a part would pass for the whole.
    """
    try:
        tensors = load(adapter.weights)
    except SafetensorError as error:
        raise InputError(f"the adapter's weights cannot be read: {error}") from error
    if not tensors:
        raise InputError("the adapter has no weights")
    for key in tensors:
        if (peft_layout.layer_of(key) or "lm_head").endswith("lm_head"):
            raise InputError(
                f"the adapter's {key} is not LoRA on a linear layer of a block",
                mend=peft_layout.MERGE_IT,
            )
    places = {text: name for name, text in peft_layout.text_names(network.linears).items()}
    lora: Lora = {}
    for name, text in peft_layout.text_names(
        filter(None, map(peft_layout.layer_of, tensors))
    ).items():
        a, b = (tensors.get(peft_layout.tensor_key(name, side)) for side in "AB")
        if text not in places or places[text] in lora or a is None or b is None:
            raise InputError(f"the adapter's {name} has no place in the base", mend=_WRONG_BASE)
        layer = network.linears[places[text]]
        rank = len(a) if a.dim() else 0
        if not rank or (a.shape, b.shape) != (
            (rank, layer.in_features),
            (layer.out_features, rank),
        ):
            raise InputError(f"the adapter's shapes do not fit {name}", mend=_WRONG_BASE)
        if not {a.dtype, b.dtype} <= _FLOATS:
            raise InputError(f"the adapter's {name} is not in floats of 16 bits or more")
        if not (a.isfinite().all() and b.isfinite().all()):
            raise InputError(f"the adapter holds NaN or infinity in {name}")
        b = b.float() * peft_layout.scale(adapter.config, name, len(a))
        down, up = (x.T.to(network.device, dtype).contiguous() for x in (a, b))
        lora[places[text]] = (down, up)
    return lora


def encode(lora: Lora, network: Network) -> Adapter:
    """Saves an adapter that has one rank throughout, in PEFT's layout."""
    tensors = {
        peft_layout.tensor_key(name, side): matrix.detach().T.float().cpu().contiguous()
        for name, pair in lora.items()
        for side, matrix in zip("AB", pair, strict=True)
    }
    rank = len(next(iter(lora.values()))[1])
    transposed = any(network.linears[name].transposed for name in lora)
    config = peft_layout.plain_config(list(lora), rank, transposed=transposed)
    return Adapter(config, save(tensors, metadata={"format": "pt"}))


def trainable(start: Lora, network: Network, rank: int, seed: int) -> Lora:
    """Makes an adapter on every linear layer that computes just what `start` does."""
    network.check_trainable()
    rank = max([rank, *(len(up) for _, up in start.values())])
    random = torch.Generator().manual_seed(seed)
    lora: Lora = {}
    for name, layer in network.linears.items():
        bound = layer.in_features**-0.5
        down = torch.empty(layer.in_features, rank).uniform_(-bound, bound, generator=random)
        up = torch.zeros(rank, layer.out_features)
        if name in start:
            given = len(start[name][1])
            down[:, :given], up[:given] = start[name]
        lora[name] = (
            down.to(network.device).requires_grad_(),
            up.to(network.device).requires_grad_(),
        )
    return lora


@torch.inference_mode()
def check_adapter(adapter: Adapter, base: ModelFiles, *, file: Path | None = None) -> None:
    """Raises `InputError` unless the adapter fits the base and changes its logits."""
    network = Network(base.folder, torch.device("cpu"), "bfloat16")
    try:
        weights = {"given": decode(adapter, network, network.dtype)}
    except InputError as error:
        raise InputError(error.cause, file=file, mend=error.mend) from error
    logits = []
    for name in (None, "given"):
        spans, [path] = pack([range(1, 9)], name)
        logits.append(network.logits(PackedBatch(spans, path), weights))
    if not logits[1].isfinite().all():
        raise InputError("the adapter drives the base's output to NaN or infinity", file=file)
    if torch.equal(*logits):
        raise InputError(
            "the adapter has no effect on the base's output",
            file=file,
            mend="It may have been saved before training. Give another.",
        )
