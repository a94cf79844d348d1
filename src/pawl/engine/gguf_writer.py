"""Writes a base, its tokenizer and its adapters as the GGUF files that llama.cpp reads."""

import json
import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from pawl.core.errors import InputError
from pawl.core.pairs import Adapter
from pawl.core.record import Json
from pawl.engine.chat import ChatTokenizer
from pawl.engine.weights import factors, is_quantised, model_config, tensors_in

_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
_REST = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
# llama.cpp has each way of cutting text into words built in, under a name.
_PRE_TOKENIZERS = {
    ("ByteLevel",): "gpt-2",
    ("Digits", "ByteLevel"): "smollm",
    (_WORDS + r"\p{N}{1,3}" + _REST, "ByteLevel"): "llama-bpe",
    (_WORDS + r"\p{N}" + _REST, "ByteLevel"): "qwen2",
}
_USUAL = {
    "add_prefix_space": False,
    "individual_digits": True,
    "behavior": "Isolated",
    "invert": False,
}

_ARCH = gguf.MODEL_ARCH
_BASES = {"llama": _ARCH.LLAMA, "mistral": _ARCH.LLAMA, "qwen2": _ARCH.QWEN2, "qwen3": _ARCH.QWEN3}
# Their linear layers go over as they are. Their norms and tokenizers do not.
_ADAPTERS = _BASES | {"gemma2": _ARCH.GEMMA2, "gemma3_text": _ARCH.GEMMA3, "phi3": _ARCH.PHI3}
CONVERT = "python convert_hf_to_gguf.py"

_names = lru_cache(maxsize=4)(gguf.get_tensor_name_map)


def why_no_base(folder: Path) -> str:
    """Returns why `write_base` cannot write this model, or an empty string if it can."""
    config = model_config(folder)
    if config.model_type not in _BASES:
        return f"Pawl writes no GGUF base of the architecture {config.model_type}"
    if (rope := config.rope_parameters.get("rope_type", "default")) not in ("default", "llama3"):
        return f"Pawl writes no GGUF base with {rope} positions"
    if is_quantised(folder):
        return "Pawl writes no GGUF base from quantised weights"
    # llama.cpp builds these architectures one way, and would ignore such a setting.
    if config.hidden_act != "silu" or config.rope_parameters.get("partial_rotary_factor", 1) != 1:
        return "Pawl writes no GGUF base with this activation or rotation"
    if 0 < (getattr(config, "sliding_window", None) or 0) < config.max_position_embeddings:
        return "Pawl writes no GGUF base with a sliding window"
    if pre_tokenizer_name(ChatTokenizer(folder, config.vocab_size)) is None:
        return "Pawl writes no GGUF base with this tokenizer"
    return ""


def write_base(folder: Path, file: Path, dtype: str = "float16") -> None:
    if fault := why_no_base(folder):
        raise InputError(
            fault,
            mend=f"In llama.cpp's source, run: {CONVERT} {folder}\n"
            "Then name the result as gguf under [server] in pawl.toml.",
        )
    config = model_config(folder)
    writer = _writer(file, _BASES[config.model_type])
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(_head(config))
    writer.add_value_length(_head(config))
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_file_type(int(dtype == "float16"))
    add_vocabulary(writer, ChatTokenizer(folder, config.vocab_size))
    _finish(writer, _base_tensors(folder, config), dtype)


def write_adapter(config: Any, adapter: Adapter, file: Path) -> None:
    """Writes an adapter, given its base's `model_config`."""
    if config.model_type not in _ADAPTERS:
        raise InputError(
            f"Pawl writes no GGUF adapter for the architecture {config.model_type}",
            mend="Export with --to peft, and use llama.cpp's convert_lora_to_gguf.py.",
        )
    writer = _writer(file, _ADAPTERS[config.model_type])
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, 0)  # None: the scale is in the weights.
    tensors = {}
    for layer, (a, b) in factors(adapter).items():
        name = _name(config, f"{layer}.weight")
        tensors[f"{name}.lora_a"] = a.numpy()
        tensors[f"{name}.lora_b"] = _permute_for_rope(config, name, b.numpy())
    _finish(writer, tensors.items(), "float32")


def _base_tensors(folder: Path, config: Any) -> Iterator[tuple[str, NDArray[np.float32]]]:
    if config.rope_parameters.get("rope_type") == "llama3":
        yield "rope_freqs.weight", _llama3_rope_factors(config)
    for file in sorted(folder.glob("*.safetensors")):
        for key, tensor in tensors_in(file):
            if not key.endswith(".inv_freq"):
                name = _name(config, key)
                yield name, _permute_for_rope(config, name, tensor.float().numpy())


def _llama3_rope_factors(config: Any) -> NDArray[np.float32]:
    """Returns how much Llama 3 slows each rotation: the slowest fully, the fastest not at all."""
    rope, head = config.rope_parameters, _head(config)
    turns = rope["original_max_position_embeddings"] / (2 * math.pi)
    turns /= rope["rope_theta"] ** (np.arange(0, head, 2) / head)
    bounds = rope["low_freq_factor"], rope["high_freq_factor"]
    return np.asarray(1 / np.interp(turns, bounds, (1 / rope["factor"], 1)), np.float32)


def _permute_for_rope(config: Any, name: str, rows: NDArray[np.float32]) -> NDArray[np.float32]:
    """Reorders Llama's query and key rows for llama.cpp.

    It rotates neighbouring channels, whereas transformers rotates a head's two halves.
    """
    if _ADAPTERS[config.model_type] != _ARCH.LLAMA or name.split(".")[-2] not in (
        "attn_q",
        "attn_k",
    ):
        return rows
    halves = rows.reshape(-1, 2, _head(config) // 2, *rows.shape[1:])
    return halves.swapaxes(1, 2).reshape(rows.shape)


def _name(config: Any, key: str) -> str:
    names = _names(_ADAPTERS[config.model_type], config.num_hidden_layers)
    if (name := names.get_name(key, try_suffixes=(".weight", ".bias"))) is None:
        raise InputError(f"llama.cpp has no place for the tensor {key}")
    return str(name)


def _head(config: Any) -> int:
    return int(
        getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    )


def _writer(file: Path, architecture: gguf.MODEL_ARCH) -> gguf.GGUFWriter:
    file.parent.mkdir(parents=True, exist_ok=True)
    return gguf.GGUFWriter(file, gguf.MODEL_ARCH_NAMES[architecture], use_temp_file=True)


def _finish(
    writer: gguf.GGUFWriter, tensors: Iterable[tuple[str, NDArray[np.float32]]], dtype: str
) -> None:
    for name, values in tensors:
        held = np.dtype(dtype if values.ndim == 2 else "float32")
        if not max(values.max(), -values.min()) <= np.finfo(held).max:
            raise InputError(f"the values of {name} do not fit {held}")
        writer.add_tensor(name, values.astype(held, order="C"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def pre_tokenizer_name(chat: ChatTokenizer) -> str | None:
    """Returns llama.cpp's name for this pre-tokenizer, or None if it has no equal there."""
    tokenizer = _described(chat)
    model, whole = tokenizer["model"], tokenizer["pre_tokenizer"] or {}
    steps = whole.get("pretokenizers", [whole])
    name = _PRE_TOKENIZERS.get(
        tuple(step.get("pattern", {}).get("Regex") or step.get("type") for step in steps)
    )
    normalizer = tokenizer["normalizer"] or {"normalizers": []}
    follows = (
        name is not None
        and model["type"] == "BPE"
        and model["ignore_merges"] == (name == "llama-bpe")
        and steps[-1]["use_regex"] == ("pattern" not in steps[0])
        and all(step.get(key, usual) == usual for step in steps for key, usual in _USUAL.items())
        # llama.cpp normalises nothing. Nearly all text is in NFC as it comes.
        and all(step["type"] == "NFC" for step in normalizer.get("normalizers", [normalizer]))
    )
    return name if follows else None


def add_vocabulary(writer: gguf.GGUFWriter, chat: ChatTokenizer) -> None:
    """Adds a byte-level BPE tokenizer and its chat template to a GGUF file."""
    tokenizer = _described(chat)
    model, added = tokenizer["model"], {each["id"]: each for each in tokenizer["added_tokens"]}
    texts = {number: text for text, number in model["vocab"].items()}
    texts |= {number: each["content"] for number, each in added.items()}

    def kind(number: int) -> gguf.TokenType:
        if number not in added:
            return gguf.TokenType.NORMAL if number in texts else gguf.TokenType.UNUSED
        # A server leaves control tokens out of its text, and a caller needs those of a call.
        hidden = added[number]["special"] and texts[number] not in chat.dialect.markers
        return gguf.TokenType.CONTROL if hidden else gguf.TokenType.USER_DEFINED

    numbers = range(chat.vocabulary)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer_name(chat) or "")
    writer.add_token_list([texts.get(number, f"[PAD{number}]") for number in numbers])
    writer.add_token_types([kind(number) for number in numbers])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in model["merges"]])
    writer.add_eos_token_id(chat.end_of_turn)
    first = chat.tokenizer.bos_token_id
    writer.add_bos_token_id(chat.end_of_turn if first is None else first)
    writer.add_add_bos_token(False)  # The template writes one where the model wants it.
    writer.add_chat_template(chat.tokenizer.get_chat_template())


def _described(chat: ChatTokenizer) -> Json:
    """Describes the tokenizer as it is loaded, which for some classes differs from its file."""
    return dict(json.loads(chat.tokenizer.backend_tokenizer.to_str()))
