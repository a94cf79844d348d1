"""Reads, validates and writes LoRA adapters in PEFT's folder layout, without torch."""

import json
import math
import re
from collections.abc import Iterable
from pathlib import Path

from pawl.core.digests import canonical
from pawl.core.errors import InputError
from pawl.core.pairs import Adapter
from pawl.core.record import Json

CONFIG = "adapter_config.json"
WEIGHTS = "adapter_model.safetensors"

_KEY = re.compile(r"base_model\.model\.(.+)\.lora_([AB])\.weight")
# Where a multimodal model keeps its text model: in transformers, and in vLLM and older files.
_TEXT_MODEL = re.compile(r"(?:model\.)?language_model\.(?:model\.)?")
# Each of these makes an adapter something other than a low-rank term beside a linear layer.
_VARIANTS = (
    "lora_bias",
    "modules_to_save",
    "layer_replication",
    "target_parameters",
    "trainable_token_indices",
    "alora_invocation_tokens",
)
# PEFT names its other variants use_NAME or NAME_config. These alone leave the term as it is: the
# last five matter only together with init_lora_weights.
_PLAIN_OPTIONS = (
    "use_rslora",
    "runtime_config",
    "megatron_config",
    "eva_config",
    "loftq_config",
    "corda_config",
    "astra_config",
    "lora_ga_config",
)
# The initialisations that leave the base as it is. PiSSA, OLoRA, CorDA, Astra, LoftQ and LoRA-GA
# change it, and so may one that PEFT adds later.
_PLAIN_STARTS = ("none", "true", "false", "gaussian", "eva", "orthogonal", "mica", "nora")
_PICKLES = (".bin", ".pt", ".pth", ".pkl", ".pickle", ".ckpt")
_PICKLED = (b"\x80", b"PK\x03\x04")
# The patterns of layers that are taken. With groups, one could run for ever.
_LAYERS = re.compile(r"\^?(?:(?:[\w.-]|\\[.dw]|\[0-9\])[*+]?){1,200}\$?")
_SAVE_IT = "Save it with peft's save_pretrained. Pickled weights are never loaded."
MERGE_IT = "Merge it into its base with peft's merge_and_unload, and give that folder as --base."
_CONVERT_IT = (
    "Save it as plain LoRA, with peft's save_pretrained(DIR, "
    f"path_initial_model_for_weight_conversion=UNTRAINED_ADAPTER). Or else: {MERGE_IT}"
)


def read_adapter(folder: Path) -> Adapter:
    if not (folder / CONFIG).is_file() or not (folder / WEIGHTS).is_file():
        refuse_pickles((file.name for file in folder.glob("adapter_model*")), folder)
        raise InputError(
            f"an adapter is a folder with {CONFIG} and {WEIGHTS}", file=folder, mend=_SAVE_IT
        )
    return parse_adapter((folder / CONFIG).read_bytes(), (folder / WEIGHTS).read_bytes(), folder)


def parse_adapter(text: bytes, weights: bytes, folder: Path = Path()) -> Adapter:
    """Validates an adapter's two files. Only plain LoRA in safetensors is accepted."""
    file = folder / CONFIG
    # A safetensors file opens with a length, which may spell anything, and then with JSON.
    if weights[8:9] != b"{" and weights.startswith(_PICKLED):
        cause = "its weights are in a pickle, whatever the file is called"
        raise InputError(cause, file=folder / WEIGHTS, mend=_SAVE_IT)
    try:
        canonical(config := json.loads(text))
    except (ValueError, RecursionError) as error:
        line = getattr(error, "lineno", None)
        raise InputError(f"not JSON: {error}", file=file, line=line) from error
    if not isinstance(config, dict) or config.get("peft_type") != "LORA":
        raise InputError("not a LoRA adapter", file=file, mend=MERGE_IT)
    if cause := why_not_plain(config):
        converts = not _variants(config) and config["init_lora_weights"] != "loftq"
        raise InputError(cause, file=file, mend=_CONVERT_IT if converts else MERGE_IT)
    if not _has_a_scale(config):
        cause = "r, lora_alpha or alpha_pattern is not as peft writes it"
        raise InputError(cause, file=file, mend="Give numbers, by layers' names where they differ.")
    return Adapter(config, weights)


def why_not_plain(config: Json) -> str:
    """Says why PEFT computes more than the base plus a low-rank term, or returns ""."""
    if used := _variants(config):
        return f"only plain LoRA is supported, and this adapter sets {', '.join(used)[:200]}"
    if (start := str(config.get("init_lora_weights"))).lower() not in _PLAIN_STARTS:
        return (
            f"this adapter was trained with init_lora_weights = {start[:40]!r}, which changes the "
            "base's weights, so it gives wrong answers on the unchanged base"
        )
    return ""


def _variants(config: Json) -> list[str]:
    named = (name for name in config if name.startswith("use_") or name.endswith("_config"))
    return [
        name for name in (*_VARIANTS, *named) if config.get(name) and name not in _PLAIN_OPTIONS
    ]


def refuse_pickles(names: Iterable[str], folder: Path | None = None) -> None:
    for name in (name for name in names if name.lower().endswith(_PICKLES)):
        raise InputError(f"its weights are in a pickle, {name[:80]}", file=folder, mend=_SAVE_IT)


def _has_a_scale(config: Json) -> bool:
    if not isinstance(patterns := config.get("alpha_pattern") or {}, dict):
        return False
    numbers = (config.get("r", 8), config.get("lora_alpha", 8), *patterns.values())
    return all(type(n) in (int, float) and 0 <= n < 2**31 for n in numbers) and all(
        _LAYERS.fullmatch(key) and key.count("*") + key.count("+") <= 3 for key in patterns
    )


def write_adapter(adapter: Adapter, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / CONFIG).write_text(json.dumps(adapter.config, indent=2) + "\n", encoding="utf-8")
    (folder / WEIGHTS).write_bytes(adapter.weights)


def tensor_key(layer: str, side: str) -> str:
    return f"base_model.model.{layer}.lora_{side}.weight"


def layer_of(key: str) -> str | None:
    match = _KEY.fullmatch(key)
    return match[1] if match else None


def text_names(names: Iterable[str]) -> dict[str, str]:
    """Maps the names of one model's layers or tensors to those that its text model has alone.

    A multimodal model's layer is `model.language_model.layers.0` on its own class,
    `language_model.model.layers.0` in older files, and `model.layers.0` on the text-only class.
    The parts for images and sound, which no text passes through, are left out.
    """
    names = list(names)
    is_multimodal = any(map(_TEXT_MODEL.match, names))
    found = {}
    for name in names:
        if inside := _TEXT_MODEL.match(name):
            rest = name[inside.end() :]
            found[name] = rest if rest.startswith("lm_head") else f"model.{rest}"
        elif not is_multimodal or name.startswith(("lm_head", "model.layers.")):
            found[name] = name
    return found


def scale(config: Json, layer: str, rank: int) -> float:
    """Returns the factor by which PEFT multiplies a layer's low-rank product."""
    patterns = config.get("alpha_pattern") or {}
    matching = (a for key, a in patterns.items() if re.fullmatch(rf"(.*\.)?({key})", layer))
    alpha = next(matching, config.get("lora_alpha", 8))
    return float(alpha) / (math.sqrt(rank) if config.get("use_rslora") else rank)


def without_rslora(config: Json) -> Json:
    """States the same scale as plain LoRA, since some servers ignore `use_rslora`."""
    if not config.get("use_rslora") or config.get("rank_pattern") or config.get("alpha_pattern"):
        return config
    alpha = config.get("lora_alpha", 8) * math.sqrt(config.get("r", 8))
    return config | {"use_rslora": False, "lora_alpha": alpha}


def plain_config(layers: list[str], rank: int, *, transposed: bool) -> Json:
    """Returns a configuration with scale 1, which no server can get wrong."""
    return {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "r": rank,
        "lora_alpha": rank,
        "lora_dropout": 0.0,
        "bias": "none",
        "fan_in_fan_out": transposed,
        "target_modules": sorted({layer.rpartition(".")[2] for layer in layers}),
    }
