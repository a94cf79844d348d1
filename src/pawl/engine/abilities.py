"""Says how the engine runs a model, and what it cannot do with it, for `init` and `doctor`.

Each answer comes from the function that the work itself asks, and none needs the weights loaded.
"""

from dataclasses import dataclass
from pathlib import Path

from pawl.engine import gguf_layout, gguf_writer, hardware, network, weights
from pawl.engine.chat import ChatTokenizer
from pawl.engine.settings import EngineSettings

_PATHS = {
    "packed": "the fast path, with packed batches and a prefix cache",
    "cached": "transformers' own cache, since not all of its layers are plain attention. That is "
    "slower than the fast path, and its cost still grows with the length",
    "uncached": "no cache, so a reply's cost grows with the square of its length",
}
_ARGUMENTS = {"json": "JSON", "xml": "XML", "gemma": "Gemma's syntax"}
_THINKING = {
    "none": "none in its chat template",
    "optional": "off unless the harness sets thinking_tokens",
    "always": "on unless the harness sets thinking_tokens = 0",
}


@dataclass(frozen=True)
class Ability:
    name: str
    found: str
    mend: str = ""
    """What to do instead. Only something that cannot be done, or is slow, has one."""


def describe(
    folder: Path, settings: EngineSettings, loaded: network.Network | None = None
) -> list[Ability]:
    """Lists a model's abilities. Without `loaded`, they are foreseen from the configuration."""
    chat = ChatTokenizer(folder, weights.model_config(folder).vocab_size)
    path = loaded.path if loaded else network.expected_path(folder)
    slow = "Keep replies short, or run it on a [server]." if path == "uncached" else ""
    calls = "in Pawl's format, since its chat template has none that Pawl knows"
    if form := chat.dialect.calls:
        calls = f"in its own format, with arguments in {_ARGUMENTS[form.arguments]}"
    training = Ability("training", "LoRA on the linear layers of its text model")
    if fault := network.why_not_trainable(folder):
        training = Ability("training", fault, network.UNQUANTISED)
    return [
        Ability("generation", _PATHS[path], slow),
        Ability("dtype", _dtype(folder, settings, loaded)),
        Ability("tool calls", calls),
        Ability("thinking", _THINKING[chat.dialect.thinking]),
        training,
        *_exports(folder, chat),
    ]


def why_not_served(chat: ChatTokenizer, thinks: bool) -> str:
    """Returns why a fixed request to a server would not run as the pair does, or ""."""
    if chat.thinking and chat.thinking.has_channels:
        return "Pawl writes no request to a server for a model that answers in channels"
    if chat.thinking and thinks and chat.thinking.mark != "</think>":
        return (
            f"Pawl writes no request to a server for thinking that ends with {chat.thinking.mark}"
        )
    return ""


def _dtype(folder: Path, settings: EngineSettings, loaded: network.Network | None) -> str:
    device = hardware.choose_device(settings)
    wanted = hardware.choose_dtype(settings, device)
    otherwise = hardware.float_dtype(device) if settings.dtype == "auto" else None
    dtype = loaded.numerics if loaded else network.expected_numerics(folder, wanted, otherwise)
    found = f"{dtype} on {device}"
    if dtype == "int8":
        return f"{found}, to which the base's weights are rounded. Exports run in floats"
    if dtype != wanted:
        return f"{found}, since this model does not suit {wanted}"
    return found + ", with the base's weights in four bits" * settings.four_bit


def _exports(folder: Path, chat: ChatTokenizer) -> list[Ability]:
    no_request = why_not_served(chat, chat.dialect.thinking == "always")
    faults = {
        "peft": "",
        "merged": weights.why_no_merge(folder),
        "vllm": no_request,
        "gguf": no_request or gguf_layout.why_no_adapter(weights.model_config(folder)),
        "ollama": gguf_writer.why_no_merged(folder),
    }
    found = [Ability("export", ", ".join(form for form in faults if not faults[form]))]
    for fault in filter(None, dict.fromkeys(faults.values())):
        forms = " or ".join(form for form in faults if faults[form] == fault)
        found.append(Ability("export", f"not {forms}: {fault}", "Use --to peft."))
    if not faults["gguf"] and (fault := gguf_writer.why_no_base(folder)):
        forms = "gguf needs" if faults["ollama"] else "gguf and ollama need"
        mend = f"{forms} llama.cpp's converter. `pawl export` prints the command."
        found.append(Ability("export", fault, mend))
    return found
