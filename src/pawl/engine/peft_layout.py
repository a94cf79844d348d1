"""Reading a PEFT adapter's folder, and the rules of its configuration. No torch here."""

import json
import math
import re
from pathlib import Path

from pawl.core.errors import InputError
from pawl.core.pairs import Adapter
from pawl.core.record import Json

CONFIG = "adapter_config.json"
WEIGHTS = "adapter_model.safetensors"

_KEY = re.compile(r"base_model\.model\.(.+)\.lora_([AB])\.weight")
# Each of these makes an adapter something other than a low-rank term beside a linear layer.
_VARIANTS = (
    "use_dora",
    "use_qalora",
    "lora_bias",
    "modules_to_save",
    "layer_replication",
    "target_parameters",
    "trainable_token_indices",
    "alora_invocation_tokens",
)
MERGE_IT = "Merge it into its base with peft's merge_and_unload, and give that folder as --base."


def read_adapter(folder: Path) -> Adapter:
    if not (folder / CONFIG).is_file() or not (folder / WEIGHTS).is_file():
        raise InputError(
            f"an adapter is a folder with {CONFIG} and {WEIGHTS}",
            file=folder,
            mend="Save it with peft's save_pretrained. Pickled weights are never loaded.",
        )
    try:
        config = json.loads((folder / CONFIG).read_bytes())
    except ValueError as error:
        line = getattr(error, "lineno", None)
        raise InputError(f"not JSON: {error}", file=folder / CONFIG, line=line) from error
    if not isinstance(config, dict) or config.get("peft_type") != "LORA":
        raise InputError("not a LoRA adapter", file=folder / CONFIG, mend=MERGE_IT)
    if used := [name for name in _VARIANTS if config.get(name)]:
        raise InputError(
            f"only plain LoRA is supported, and this adapter sets {', '.join(used)}",
            file=folder / CONFIG,
            mend=MERGE_IT,
        )
    return Adapter(config, (folder / WEIGHTS).read_bytes())


def write_adapter(adapter: Adapter, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / CONFIG).write_text(json.dumps(adapter.config, indent=2) + "\n", encoding="utf-8")
    (folder / WEIGHTS).write_bytes(adapter.weights)


def tensor_key(layer: str, side: str) -> str:
    return f"base_model.model.{layer}.lora_{side}.weight"


def layer_of(key: str) -> str | None:
    match = _KEY.fullmatch(key)
    return match[1] if match else None


def scale(config: Json, layer: str, rank: int) -> float:
    patterns = config.get("alpha_pattern") or {}
    matching = (a for key, a in patterns.items() if re.fullmatch(rf"(.*\.)?({key})", layer))
    alpha = next(matching, config.get("lora_alpha", 8))
    return float(alpha) / (math.sqrt(rank) if config.get("use_rslora") else rank)


def without_rslora(config: Json) -> Json:
    """The same scale, said as plain LoRA: some servers ignore `use_rslora` and serve it weak."""
    if not config.get("use_rslora") or config.get("rank_pattern") or config.get("alpha_pattern"):
        return config
    alpha = config.get("lora_alpha", 8) * math.sqrt(config.get("r", 8))
    return config | {"use_rslora": False, "lora_alpha": alpha}


def plain_config(layers: list[str], rank: int, *, transposed: bool) -> Json:
    """Scale 1, so that no server can get it wrong."""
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
