"""Says how llama.cpp lays out each architecture: its settings, and where each tensor goes.

A base and its adapters go through the same `places`, so the two cannot disagree.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from pawl.core.errors import InputError

Floats = NDArray[np.float32]
Order = NDArray[np.int64] | slice

_ARCH = gguf.MODEL_ARCH
_BASES = {
    "llama": _ARCH.LLAMA,
    "mistral": _ARCH.LLAMA,
    "qwen2": _ARCH.QWEN2,
    "qwen3": _ARCH.QWEN3,
    "qwen3_5_text": _ARCH.QWEN35,
    "granite": _ARCH.GRANITE,
    "granitemoehybrid": _ARCH.GRANITE,
}
# Their linear layers go over as they are. Their norms and tokenizers do not.
_ADAPTERS = _BASES | {"gemma2": _ARCH.GEMMA2, "gemma3_text": _ARCH.GEMMA3, "phi3": _ARCH.PHI3}
_ALL = slice(None)
_BLOCK = re.compile(r"^model\.layers\.\d+\.")
# The names that gguf's table lacks, or gives to another architecture's tensor, as it knows them.
_ALIASES = {
    "linear_attn.dt_bias": "linear_attn.dt_proj.bias",
    "shared_mlp.output_linear.weight": "mlp.down_proj.weight",
}

_names = lru_cache(maxsize=4)(gguf.get_tensor_name_map)


@dataclass(frozen=True)
class Place:
    """One of llama.cpp's tensors, as a choice of the rows and columns of one of transformers'."""

    name: str
    rows: Order
    columns: Order


def architecture(config: Any) -> str:
    return str(gguf.MODEL_ARCH_NAMES[_ADAPTERS[config.model_type]])


def why_no_adapter(config: Any) -> str:
    """Returns why no GGUF adapter is written for this model, or an empty string if one is."""
    if config.model_type not in _ADAPTERS:
        return f"Pawl writes no GGUF of the architecture {config.model_type}"
    if config.model_type == "granitemoehybrid" and (config.num_local_experts or _recurs(config)):
        return "Pawl writes no GGUF of a Granite with Mamba layers or experts"
    return ""


def why_no_base(config: Any) -> str:
    """Returns why this model's configuration cannot be said in GGUF, or an empty string."""
    if fault := why_no_adapter(config):
        return fault
    if config.model_type not in _BASES:
        return f"Pawl writes no GGUF base of the architecture {config.model_type}"
    rope = config.rope_parameters
    if (kind := rope.get("rope_type", "default")) not in ("default", "llama3"):
        return f"Pawl writes no GGUF base with {kind} positions"
    # llama.cpp builds these architectures one way, and would ignore such a setting.
    is_qwen35 = _BASES[config.model_type] == _ARCH.QWEN35
    if (
        config.hidden_act != "silu"
        or (rope.get("partial_rotary_factor", 1) != 1 and not is_qwen35)
        or getattr(config, "position_embedding_type", "rope") != "rope"
    ):
        return "Pawl writes no GGUF base with this activation or rotation"
    if 0 < (getattr(config, "sliding_window", None) or 0) < config.max_position_embeddings:
        return "Pawl writes no GGUF base with a sliding window"
    if is_qwen35 and not (
        _attention_interval(config) and config.linear_key_head_dim == config.linear_value_head_dim
    ):
        return "Pawl writes no GGUF base with these linear attention layers"
    return ""


def add_settings(writer: gguf.GGUFWriter, config: Any) -> None:
    """Adds the sizes and constants from which llama.cpp builds the model."""
    arch, rope = _BASES[config.model_type], config.rope_parameters
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(_feed_forward(config))
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(_head(config))
    writer.add_value_length(_head(config))
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(rope["rope_theta"])
    if arch == _ARCH.GRANITE:
        writer.add_attention_scale(config.attention_multiplier)
        writer.add_embedding_scale(config.embedding_multiplier)
        writer.add_residual_scale(config.residual_multiplier)
        writer.add_logit_scale(config.logits_scaling)
    if arch == _ARCH.QWEN35:
        writer.add_full_attention_interval(_attention_interval(config))
        writer.add_ssm_conv_kernel(config.linear_conv_kernel_dim)
        writer.add_ssm_state_size(config.linear_key_head_dim)
        writer.add_ssm_group_count(config.linear_num_key_heads)
        writer.add_ssm_time_step_rank(config.linear_num_value_heads)
        writer.add_ssm_inner_size(config.linear_num_value_heads * config.linear_value_head_dim)
        writer.add_rope_dimension_count(int(_head(config) * rope["partial_rotary_factor"]))
        writer.add_rope_dimension_sections([*rope.get("mrope_section", (11, 11, 10)), 0])


def derived_tensors(config: Any) -> Iterator[tuple[str, Floats]]:
    """Yields the tensors that llama.cpp reads, and transformers works out from its settings."""
    rope, head = config.rope_parameters, _head(config)
    if rope.get("rope_type") == "llama3":
        # How much Llama 3 slows each rotation: the slowest fully, the fastest not at all.
        turns = rope["original_max_position_embeddings"] / (2 * math.pi)
        turns /= rope["rope_theta"] ** (np.arange(0, head, 2) / head)
        bounds = rope["low_freq_factor"], rope["high_freq_factor"]
        speeds = np.interp(turns, bounds, (1 / rope["factor"], 1))
        yield "rope_freqs.weight", np.asarray(1 / speeds, np.float32)


def values_of(config: Any, key: str, values: Floats) -> Floats:
    """Returns a base's tensor in the form in which llama.cpp stores it, before `places`."""
    if _BASES[config.model_type] != _ARCH.QWEN35:
        return values
    if key.endswith(".A_log"):
        return -np.exp(values)
    if key.endswith("conv1d.weight"):
        return values[:, 0]
    if key.endswith("norm.weight") and not key.endswith("linear_attn.norm.weight"):
        return values + 1  # transformers adds this when it runs.
    return values


def places(config: Any, key: str) -> list[Place]:
    """Returns where a tensor of the text model goes."""
    arch, part = _ADAPTERS[config.model_type], _BLOCK.sub("", key)
    block = key.removesuffix(part)
    if part == "shared_mlp.input_linear.weight":
        width = _feed_forward(config)
        halves = {"gate": slice(width), "up": slice(width, None)}
        return [
            Place(_name(config, f"{block}mlp.{half}_proj.weight"), rows, _ALL)
            for half, rows in halves.items()
        ]
    name = _name(config, block + _ALIASES.get(part, part))
    if arch in (_ARCH.LLAMA, _ARCH.GRANITE) and part.startswith("self_attn.q_proj"):
        return [Place(name, _paired(config.num_attention_heads, _head(config)), _ALL)]
    if arch in (_ARCH.LLAMA, _ARCH.GRANITE) and part.startswith("self_attn.k_proj"):
        return [Place(name, _paired(config.num_key_value_heads, _head(config)), _ALL)]
    if part.startswith("linear_attn."):
        return [Place(name, *_value_head_orders(config, part.split(".")[1]))]
    return [Place(name, _ALL, _ALL)]


def _paired(heads: int, width: int) -> NDArray[np.int64]:
    """Orders channels for llama.cpp, which rotates neighbours where transformers rotates halves."""
    return np.arange(heads * width).reshape(heads, 2, -1).swapaxes(1, 2).ravel()


def _value_head_orders(config: Any, layer: str) -> tuple[Order, Order]:
    """Returns the order of rows and of columns for a layer of Qwen3.5's linear attention.

    Several value heads share a key head. transformers keeps those together, whereas llama.cpp
    takes the first of every key head, then the second of every key head, and so on.
    """
    keys, width = config.linear_num_key_heads, config.linear_value_head_dim
    heads = np.arange(config.linear_num_value_heads).reshape(keys, -1).T.ravel()
    channels = (heads[:, None] * width + np.arange(width)).ravel()
    before = 2 * keys * config.linear_key_head_dim  # The queries and keys come first.
    if layer in ("in_proj_qkv", "conv1d"):
        return np.concatenate([np.arange(before), before + channels]), _ALL
    if layer in ("in_proj_a", "in_proj_b", "A_log", "dt_bias"):
        return heads, _ALL
    return (channels if layer == "in_proj_z" else _ALL), (channels if layer == "out_proj" else _ALL)


def _name(config: Any, key: str) -> str:
    names = _names(_ADAPTERS[config.model_type], config.num_hidden_layers)
    if (name := names.get_name(key, try_suffixes=(".weight", ".bias"))) is None:
        raise InputError(f"llama.cpp has no place for the tensor {key}")
    return str(name)


def _recurs(config: Any) -> bool:
    return any(kind not in ("attention", "full_attention") for kind in config.layer_types)


def _attention_interval(config: Any) -> int:
    """Returns N if every Nth layer has full attention and no other does, or else 0."""
    full = [n + 1 for n, kind in enumerate(config.layer_types) if kind == "full_attention"]
    is_regular = full and full == list(range(full[0], config.num_hidden_layers + 1, full[0]))
    return full[0] if is_regular else 0


def _feed_forward(config: Any) -> int:
    return int(getattr(config, "shared_intermediate_size", None) or config.intermediate_size)


def _head(config: Any) -> int:
    return int(
        getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    )
