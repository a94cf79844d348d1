"""Reads a model's files without building it, and folds scales and adapters into weights."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import safe_open
from safetensors.torch import load, save, save_file
from torch import Tensor
from torch.nn.functional import pad

from pawl.core.errors import InputError
from pawl.core.pairs import Adapter
from pawl.core.record import Json
from pawl.engine import peft_layout
from pawl.engine.peft_layout import layer_of, tensor_key, text_names

_BESIDE_THE_WEIGHTS = (".json", ".txt", ".model", ".jinja", ".tiktoken")


def model_config(folder: Path) -> Any:
    """Returns transformers' configuration of the model's text part."""
    return _whole_config(folder).get_text_config()


def _whole_config(folder: Path) -> Any:
    try:
        return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # Each architecture fails in its own way.
        raise InputError(
            f"transformers cannot read this model's configuration: {error}", file=folder
        ) from error


def multimodal_class(folder: Path) -> Any:
    """Returns the class that a multimodal model's configuration names, or None for a text model."""
    config = _whole_config(folder)
    if config.get_text_config() is config or not config.architectures:
        return None
    named = getattr(transformers, config.architectures[0], None)
    is_model = isinstance(named, type) and issubclass(named, transformers.GenerationMixin)
    return named if is_model else None


def quantisation(folder: Path) -> Json:
    """Returns how a model's tensors are quantised. It is empty if they are plain weights."""
    configs = (_whole_config(folder), model_config(folder))
    return next(filter(None, (getattr(c, "quantization_config", None) for c in configs)), {})


def tensors_in(file: Path) -> Iterator[tuple[str, Tensor]]:
    """Yields a safetensors file's tensors, one in memory at a time."""
    with safe_open(file, "pt") as stored:
        names = stored.keys()
        yield from ((name, stored.get_tensor(name)) for name in names)


def factors(adapter: Adapter) -> dict[str, tuple[Tensor, Tensor]]:
    """Returns each text layer's A [rank, in] and B [out, rank], with the scale folded into B.

    The layers have the names of `peft_layout.text_names`.
    """
    tensors, found = load(adapter.weights), {}
    for layer, name in text_names(filter(None, map(layer_of, sorted(tensors)))).items():
        a, b = (tensors[tensor_key(layer, side)].float() for side in "AB")
        found[name] = a, b * peft_layout.scale(adapter.config, layer, len(a))
    return found


def for_peft(adapter: Adapter, base: Path) -> Adapter:
    """Returns an adapter with which PEFT computes what the engine does, unchanged if it can be."""
    layers = set(filter(None, map(layer_of, load(adapter.weights))))
    fits = set(text_names(layers).values()) == layers and not multimodal_class(base)
    if fits and not peft_layout.why_not_plain(adapter.config):
        return Adapter(peft_layout.without_rslora(adapter.config), adapter.weights)
    return at_scale_one(adapter, base)


def at_scale_one(adapter: Adapter, base: Path) -> Adapter:
    """Returns the same adapter with scale 1 and one rank, for the class that the base names.

    Servers ignore rsLoRA, and ranks or scales that differ by layer. PEFT and vLLM pass over a
    layer whose name that class does not have, and then answer with the bare base.
    """
    modules, layers = _multimodal_modules(base), factors(adapter)
    places = {text: name for name, text in text_names(modules).items()}
    layers = {places.get(text, text): pair for text, pair in layers.items()}
    rank = max(len(a) for a, _ in layers.values())
    tensors = {}
    for layer, (a, b) in layers.items():
        tensors[tensor_key(layer, "A")] = pad(a, (0, 0, 0, rank - len(a)))
        tensors[tensor_key(layer, "B")] = pad(b, (0, rank - len(a)))
    transposed = bool(adapter.config.get("fan_in_fan_out"))
    config = peft_layout.plain_config(list(layers), rank, transposed=transposed)
    if modules:
        # Whole names keep PEFT off the vision tower's q_proj, and make it raise an error on the
        # text-only class, where it would otherwise load nothing.
        config["target_modules"] = list(layers)
    return Adapter(config, save(tensors, metadata={"format": "pt"}))


def _multimodal_modules(base: Path) -> list[str]:
    """Names the modules of a multimodal base's own class, which is built without weights."""
    if (named := multimodal_class(base)) is None:
        return []
    with torch.device("meta"):
        return [name for name, _ in named(_whole_config(base)).named_modules()]


def why_no_merge(base: Path) -> str:
    """Returns why no adapter can be merged into this model, or an empty string if one can."""
    # MXFP4 holds only the experts, and no adapter is on those.
    if (stored := quantisation(base)) and stored.get("quant_method") != "mxfp4":
        return "nothing can be merged into quantised weights"
    return ""


class Merger:
    """Adds an adapter to a base's tensors as they are read, so that neither is held twice."""

    def __init__(self, base: Path, adapter: Adapter | None) -> None:
        if adapter and (fault := why_no_merge(base)):
            raise InputError(fault, mend="Use --to peft.")
        keys = []
        for file in base.glob("*.safetensors"):
            with safe_open(file, "pt") as stored:
                keys += stored.keys()
        self.names = text_names(keys)
        """The text model's name for each of its tensors, by the name in the files."""
        places = {text: key for key, text in self.names.items()}
        self._terms = {}
        for layer, (a, b) in (factors(adapter) if adapter else {}).items():
            # Some checkpoints leave out the name of the model's body.
            names = (f"{name}.weight" for name in (layer, layer.partition(".")[2]))
            if (key := next((places[name] for name in names if name in places), None)) is None:
                raise InputError(
                    f"the base's files have no tensor for the adapter's {layer}",
                    mend="Export with --to peft, and merge with peft's merge_and_unload.",
                )
            transposed = adapter and adapter.config.get("fan_in_fan_out")
            self._terms[key] = (a.T, b.T) if transposed else (b, a)

    def merged(self, key: str, tensor: Tensor) -> Tensor:
        """Returns the tensor, plus its layer's low-rank term in float32 if it has one."""
        return torch.addmm(tensor.float(), *self._terms[key]) if key in self._terms else tensor


def write_merged(base: Path, adapter: Adapter | None, folder: Path) -> None:
    """Writes the base with the adapter merged in, in its own dtype, one shard at a time."""
    merger = Merger(base, adapter)
    folder.mkdir(parents=True, exist_ok=True)
    for file in sorted(base.iterdir()):
        if file.suffix in _BESIDE_THE_WEIGHTS and file.is_file():
            shutil.copyfile(file, folder / file.name)
        elif file.suffix == ".safetensors":
            shard = {key: merger.merged(key, t).to(t.dtype) for key, t in tensors_in(file)}
            save_file(shard, folder / file.name, metadata={"format": "pt"})
