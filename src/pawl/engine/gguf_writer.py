"""Writes a base, its tokenizer and its adapters as the GGUF files that llama.cpp reads."""

import json
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from pawl.core.errors import InputError
from pawl.core.pairs import Adapter
from pawl.core.record import Json
from pawl.engine import gguf_layout
from pawl.engine.chat import ChatTokenizer
from pawl.engine.gguf_layout import Floats
from pawl.engine.weights import (
    Merger,
    factors,
    model_config,
    quantisation,
    tensors_in,
    why_no_merge,
)

_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?"
_SPACES = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
_LLAMA3 = _WORDS + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*" + _SPACES
_QWEN2 = _WORDS + r"\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*" + _SPACES
_QWEN35 = _WORDS + r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*" + _SPACES
# llama.cpp has each way of cutting text into words built in, under a name. The name also says
# whether a word that is a token is taken whole, without merging.
_PRE_TOKENIZERS = {
    (("ByteLevel",), False): "gpt-2",
    (("Digits", "ByteLevel"), False): "smollm",
    ((_LLAMA3, "ByteLevel"), True): "llama-bpe",
    ((_LLAMA3, "ByteLevel"), False): "dbrx",
    ((_QWEN2, "ByteLevel"), False): "qwen2",
    ((_QWEN35, "ByteLevel"), False): "qwen35",
}
_USUAL = {"add_prefix_space": False, "individual_digits": True}
# These patterns match all of a text, so to isolate the matches is to remove the rest.
_SPLITS = (("Isolated", False), ("Removed", True))
CONVERT = "python convert_hf_to_gguf.py"


def why_no_base(folder: Path) -> str:
    """Returns why `write_base` cannot write this model, or an empty string if it can."""
    config = model_config(folder)
    if fault := gguf_layout.why_no_base(config):
        return fault
    if quantisation(folder):
        return "Pawl writes no GGUF base from quantised weights"
    if pre_tokenizer_name(ChatTokenizer(folder, config.vocab_size)) is None:
        return "Pawl writes no GGUF base with this tokenizer"
    return ""


def convert_command(folder: Path) -> str:
    """Returns the command with which llama.cpp's script converts a base."""
    if quantisation(folder).get("quant_method") in ("bitsandbytes", "awq"):  # It reads neither.
        return f"{CONVERT} FOLDER_OF_THE_UNQUANTISED_MODEL"
    return f"{CONVERT} {shlex.quote(str(folder))}"


def why_no_merged(folder: Path) -> str:
    """Returns why Pawl prepares no merged GGUF model, even for llama.cpp's script, or ""."""
    return gguf_layout.why_no_adapter(model_config(folder)) or why_no_merge(folder)


def write_base(
    folder: Path,
    file: Path,
    dtype: str = "float16",
    *,
    merge: Adapter | None = None,
    template: bool = True,
) -> None:
    """Writes a model with the adapter `merge` added to it, and its chat template if `template`."""
    if fault := why_no_base(folder):
        raise InputError(
            fault,
            mend=f"In llama.cpp's source, run: {convert_command(folder)}\n"
            "Then name the result as gguf under [server] in pawl.toml.",
        )
    config = model_config(folder)
    writer, chat = _writer(file, config), ChatTokenizer(folder, config.vocab_size)
    gguf_layout.add_settings(writer, config)
    writer.add_file_type(int(dtype == "float16"))
    add_vocabulary(writer, chat)
    if template:
        writer.add_chat_template(chat.tokenizer.get_chat_template())
    _finish(writer, _base_tensors(folder, config, Merger(folder, merge)), dtype)


def write_adapter(config: Any, adapter: Adapter, file: Path) -> None:
    """Writes an adapter, given its base's `model_config`."""
    if fault := gguf_layout.why_no_adapter(config):
        raise InputError(
            fault, mend="Export with --to peft, and use llama.cpp's convert_lora_to_gguf.py."
        )
    writer = _writer(file, config)
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, 0)  # None: the scale is in the weights.
    tensors = {}
    for layer, (a, b) in factors(adapter).items():
        for place in gguf_layout.places(config, f"{layer}.weight"):
            tensors[f"{place.name}.lora_a"] = a.numpy()[:, place.columns]
            tensors[f"{place.name}.lora_b"] = b.numpy()[place.rows]
    _finish(writer, tensors.items(), "float32")


def _base_tensors(folder: Path, config: Any, merger: Merger) -> Iterator[tuple[str, Floats]]:
    yield from gguf_layout.derived_tensors(config)
    for file in sorted(folder.glob("*.safetensors")):
        for key, tensor in tensors_in(file):
            name = merger.names.get(key)
            # Qwen3.5's `mtp` block drafts further tokens, and has no part in an answer.
            if name is None or name.endswith(".inv_freq") or name.startswith("mtp."):
                continue
            values = gguf_layout.values_of(config, name, merger.merged(key, tensor).float().numpy())
            for place in gguf_layout.places(config, name):
                yield place.name, values[place.rows][..., place.columns]


def _writer(file: Path, config: Any) -> gguf.GGUFWriter:
    file.parent.mkdir(parents=True, exist_ok=True)
    return gguf.GGUFWriter(file, gguf_layout.architecture(config), use_temp_file=True)


def _finish(writer: gguf.GGUFWriter, tensors: Iterable[tuple[str, Floats]], dtype: str) -> None:
    for name, values in tensors:
        # llama.cpp takes only the matrices that it multiplies by in 16 bits.
        held = np.dtype(dtype if values.ndim == 2 and "conv1d" not in name else "float32")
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
    cuts = tuple(step.get("pattern", {}).get("Regex") or step.get("type") for step in steps)
    name = _PRE_TOKENIZERS.get((cuts, bool(model.get("ignore_merges"))))
    normalizer = tokenizer["normalizer"] or {"normalizers": []}
    follows = (
        name is not None
        and model["type"] == "BPE"
        and all(
            (step["behavior"], step["invert"]) in _SPLITS for step in steps if "pattern" in step
        )
        and steps[-1]["use_regex"] == ("pattern" not in steps[0])
        and all(step.get(key, usual) == usual for step in steps for key, usual in _USUAL.items())
        # llama.cpp normalises nothing. Nearly all text is in NFC as it comes.
        and all(step["type"] == "NFC" for step in normalizer.get("normalizers", [normalizer]))
    )
    return name if follows else None


def add_vocabulary(writer: gguf.GGUFWriter, chat: ChatTokenizer) -> None:
    """Adds a byte-level BPE tokenizer to a GGUF file."""
    tokenizer = _described(chat)
    model, added = tokenizer["model"], {each["id"]: each for each in tokenizer["added_tokens"]}
    texts = {number: text for text, number in model["vocab"].items()}
    texts |= {number: each["content"] for number, each in added.items()}

    # A server leaves control tokens out of its text, and needs those of calls and of thinking.
    thinking = (chat.thinking.open.strip(), chat.thinking.mark) if chat.thinking else ()
    shown = {*chat.dialect.markers, *thinking}

    def kind(number: int) -> gguf.TokenType:
        if number not in added:
            return gguf.TokenType.NORMAL if number in texts else gguf.TokenType.UNUSED
        hidden = added[number]["special"] and texts[number] not in shown
        return gguf.TokenType.CONTROL if hidden else gguf.TokenType.USER_DEFINED

    numbers = range(chat.vocabulary)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer_name(chat) or "")
    writer.add_token_list([texts.get(number, f"[PAD{number}]") for number in numbers])
    writer.add_token_types([kind(number) for number in numbers])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in model["merges"]])
    writer.add_eos_token_id(chat.end_of_turn)
    writer.add_array("tokenizer.ggml.eos_token_ids", sorted(chat.stops))  # Ollama reads these.
    first = chat.tokenizer.bos_token_id
    writer.add_bos_token_id(chat.end_of_turn if first is None else first)
    writer.add_add_bos_token(False)  # The template writes one where the model wants it.


def _described(chat: ChatTokenizer) -> Json:
    """Describes the tokenizer as it is loaded, which for some classes differs from its file."""
    return dict(json.loads(chat.tokenizer.backend_tokenizer.to_str()))
