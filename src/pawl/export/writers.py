"""Writes the files of each form of export.

A writer takes an `ExportContext`, and returns Markdown on how to run the result, which ends in a
table of its files.
"""

import json
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from pathlib import Path

from pawl.agent.routing.router import Router
from pawl.agent.schemas import standard
from pawl.backends.servers import llama, vllm
from pawl.core.errors import InputError
from pawl.core.harness import Examples, Harness, ModelRef, Specialist
from pawl.core.messages import Message, Tool, user
from pawl.core.pairs import Adapter, Pair
from pawl.core.record import Json
from pawl.engine import abilities, gguf_writer, peft_layout, weights
from pawl.engine.chat import ChatTokenizer
from pawl.engine.decoding import MAX_TOKENS
from pawl.engine.encoders import EMBEDDER_MAX_TOKENS
from pawl.engine.files import ModelFiles
from pawl.engine.hardware import choose_device, choose_dtype
from pawl.engine.weights import model_config, multimodal_class, write_merged
from pawl.export import ollama
from pawl.export.forms import BASE_GGUF, Form, carried, flatten, merged_gguf
from pawl.export.tools import RealTools
from pawl.project.models import Models

_ROUTER_ROWS = """\
| `route.py` | Names the specialist for each thing that a user says in a conversation. It needs \
`pip install numpy scipy` |
| `router.json`, `router.npz`, `router_head.py` | The fitted router, for that script |
"""

_SCRIPT_HOW = """\
    pip install torch transformers peft llguidance
    python example.py "a request"

| File | Holds |
|---|---|
| `example.py` | One call of the model, with the prompt, examples and constraint of `pawl ask`. \
In Python, `Pair(folder).ask(text, call)` also has your `call(name, arguments)` run each tool |
| `example.json`, `examples.safetensors` | The harness, worked out for that script |
"""
_RIDGE = (
    "| `ridge_vote.py`, `router_head.py` | The examples' vote. It needs `pip install scipy` |\n"
)
_MERGED = "| `models/NAME/` | The base with that specialist's adapter merged, for any engine |\n"
_OTHER_SCRIPTS = (
    "| `specialists/NAME/` | The script of each other specialist, to which it routes |\n"
)

_SERVER_HOW = """\
    sh serve.sh
    curl http://127.0.0.1:{port}/v1/chat/completions -H 'Content-Type: application/json' \\
        -d @requests/{name}.json

| File | Holds |
|---|---|
| `serve.sh` | The command line for {server}. Further flags are passed on |
| `requests/NAME.json` | A specialist's prompt, sampling, adapter and constraint. Put the user's \
words in its last message, and send every field |
| `chat_template.jinja` | The chat template with which the pair was judged |
"""
GGUF_ROWS = f"| `{BASE_GGUF}`, `adapters/NAME.gguf` | The base in 16 bits, and the adapters |\n"
_TEMPLATE = "chat_template.jinja"
_OPENING = "{{ reply_opening if add_generation_prompt and reply_opening is defined else '' }}"
"""Added to a template that does not itself open or close the thinking as Pawl does."""
_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)
"""The values that vLLM takes for --max-lora-rank."""

_OLLAMA_HOW = """\
    ollama create my-pair -f Modelfile
    ollama run my-pair "a request"

| File | Holds |
|---|---|
| `models/NAME.gguf` | The base in 16 bits, with that specialist's adapter merged |
| `Modelfile` | The default specialist's model, prompt and sampling |
"""
_OTHER_MODELFILES = "| `NAME.Modelfile` | The same, for each other specialist |\n"
_OLLAMA_MEND = "Export --to merged, and import models/NAME into Ollama with the prompt as SYSTEM."
_WITHOUT_TEMPLATE = "gguf-new-metadata --force --remove-metadata tokenizer.chat_template"
_OLLAMA_ROOM = 8192
"""The tokens that a conversation has in Ollama, beside the prompt and the reply."""


@dataclass(frozen=True)
class ExportContext:
    """The pair that is being exported, and the folder that it goes to."""

    models: Models
    parts: Pair
    harness: Harness
    form: Form
    folder: Path
    real: RealTools

    @property
    def base(self) -> ModelFiles:
        return self.models.files_of(self.parts.base)

    @property
    def base_name(self) -> str:
        """The base's name on the hub, or its absolute path."""
        if self.base.revision:
            return self.models.place_of(self.parts.base).model
        return str(self.base.folder.resolve())

    @cached_property
    def chat(self) -> ChatTokenizer:
        return ChatTokenizer(self.base.folder, model_config(self.base.folder).vocab_size)

    @property
    def thinks(self) -> bool:
        return any(self.chat.thinking_limit(s.thinking_tokens) for s in self.harness.specialists)

    def adapter(self, name: str) -> Adapter | None:
        digest = self.parts.adapters.get(name)
        return self.models.store.get_adapter(digest) if digest else None

    def flat(self, specialist: Specialist) -> Json:
        return flatten(carried(specialist, self.form), self.chat, self.real.of(specialist))

    def write(self, name: str, content: str | Json) -> Path:
        if not isinstance(content, str):
            content = json.dumps(content, ensure_ascii=False, indent=1) + "\n"
        (file := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content, encoding="utf-8", newline="\n")
        return file


def write_scripted(context: ExportContext) -> str:
    """Writes `example.py` and its data for each specialist, with PEFT adapters or merged models."""
    default, *others = context.harness.specialists
    _write_script(context, default, "")
    for specialist in others:
        _write_script(context, specialist, f"specialists/{specialist.name}/")
    rows = _SCRIPT_HOW + _RIDGE * (context.folder / "ridge_vote.py").exists()
    return rows + _MERGED * (context.form == "merged") + _OTHER_SCRIPTS * bool(others)


def _write_script(context: ExportContext, specialist: Specialist, place: str) -> None:
    name, chat, up = specialist.name, context.chat, "../" * place.count("/")
    settings, flat = context.models.config.engine.in_floats(), context.flat(specialist)
    weights = {
        "base": context.base_name,
        "revision": context.base.revision,
        "adapter": f"{up}adapters/{name}" if name in context.parts.adapters else None,
    }
    if context.form == "merged":
        context.models.progress.update(f"Merging {name}", 0)
        write_merged(context.base.folder, context.adapter(name), context.folder / "models" / name)
        context.write(f"models/{name}/{_TEMPLATE}", chat.tokenizer.get_chat_template(flat["tools"]))
        weights = {"base": f"{up}models/{name}", "revision": None, "adapter": None}
    script = (files("pawl.export.standalone") / "example.py").read_text(encoding="utf-8")
    folder = context.write(f"{place}example.py", script).parent
    named = multimodal_class(context.base.folder)
    spec = {
        "version": 1,
        **weights,
        "model_class": named.__name__ if named else "AutoModelForCausalLM",
        "dtype": choose_dtype(settings, choose_device(settings)),
        "chat_template": chat.tokenizer.chat_template,
        "stops": [chat.end_of_turn, *sorted(chat.stops - {chat.end_of_turn})],
        "controls": list(chat.controls),
        "embedder": _embedder(context, specialist.examples, folder) if flat["examples"] else None,
    }
    context.write(f"{place}example.json", spec | flat)
    if flat["ridge"]:
        _write_ridge_vote(context, place)


def _write_ridge_vote(context: ExportContext, place: str) -> None:
    """Writes the vote's code beside a specialist's script, and beside the one that routes to it."""
    vote = (files("pawl.agent") / "ridge_vote.py").read_text(encoding="utf-8")
    head = (files("pawl.agent.routing") / "head.py").read_text(encoding="utf-8")
    for each in {"", place}:
        context.write(
            f"{each}ridge_vote.py", vote.replace("pawl.agent.routing.head", "router_head")
        )
        context.write(f"{each}router_head.py", head)


def _embedder(context: ExportContext, examples: Examples, folder: Path) -> Json | None:
    from safetensors.numpy import save_file

    if (model := examples.embedder) is None:
        return None
    vectors = context.models.embedder(model).embed([example.input for example in examples.pool])
    save_file({"vectors": vectors}, folder / "examples.safetensors")
    return embedder_spec(context, model)


def write_for_llama(context: ExportContext) -> str:
    """Writes GGUF files, llama-server's command line, and a request for each specialist."""
    adapted = list(context.parts.adapters)
    loaded = (("--lora", f"adapters/{name}.gguf") for name in adapted)
    lines: list[tuple[str, ...]] = [("llama-server", "-m", BASE_GGUF), *loaded]
    lines.append(("--chat-template-file", _write_template(context)))
    if context.thinks and (form := context.chat.thinking):
        lines.append(("--reasoning-budget-message", form.before_mark))  # Written at the limit.
    _write_command(context, [*lines, llama.FLAGS])
    for specialist in context.harness.specialists:
        scales = [{"id": n, "scale": int(a == specialist.name)} for n, a in enumerate(adapted)]
        own = {"lora": scales, "samplers": ["temperature", "top_p"]}
        _write_request(context, specialist, own | _for_llama(context, specialist))
    how = _SERVER_HOW.format(port=8080, name=context.harness.default.name, server="llama-server")
    return write_gguf_weights(context) + how + GGUF_ROWS


def write_for_vllm(context: ExportContext) -> str:
    """Writes adapters at scale 1, vLLM's command line, and a request for each specialist."""
    lines: list[tuple[str, ...]] = [("vllm", "serve", context.base_name, "--host", "127.0.0.1")]
    lines += [("--revision", context.base.revision)] if context.base.revision else []
    ranks = []
    for name, digest in context.parts.adapters.items():
        adapter = weights.at_scale_one(
            context.models.store.get_adapter(digest), context.base.folder
        )
        adapter.config["base_model_name_or_path"] = context.base_name
        peft_layout.write_adapter(adapter, context.folder / "adapters" / name)
        ranks.append(adapter.config["r"])
    if ranks:
        rank = next((rank for rank in _RANKS if rank >= max(ranks)), max(ranks))
        lines.append(
            ("--enable-lora", "--max-lora-rank", str(rank), "--max-loras", str(len(ranks)))
        )
        lines.append(("--lora-modules", *(f"{n}=adapters/{n}" for n in context.parts.adapters)))
    if context.thinks:
        lines.append(("--reasoning-parser", "qwen3"))  # vLLM's parser of <think> and </think>.
    _write_command(context, [*lines, ("--chat-template", _write_template(context)), vllm.GUIDANCE])
    for specialist in context.harness.specialists:
        adapted, flat = specialist.name in context.parts.adapters, context.flat(specialist)
        own: Json = {"model": specialist.name if adapted else context.base_name} | vllm.NEUTRAL
        own |= {"skip_special_tokens": False, "stop_token_ids": sorted(context.chat.stops)}
        own |= {"structured_outputs": {"grammar": flat["grammar"]}} if flat["grammar"] else {}
        own |= {"thinking_token_budget": flat["thinking"]["tokens"]} if flat["thinking"] else {}
        # The template still lists them. With any other choice vLLM wants a parser of calls.
        own |= {"tool_choice": "none"} if flat["tools"] else {}
        _write_request(context, specialist, own)
    return _SERVER_HOW.format(port=8000, name=context.harness.default.name, server="vLLM")


def _write_template(context: ExportContext) -> str:
    """Writes the chat template as the pair ran with it, for a server, and returns its name."""
    if fault := abilities.why_not_served(context.chat, context.thinks):
        raise InputError(fault, mend="Use --to peft or --to merged.")
    template: str = context.chat.tokenizer.get_chat_template()
    if any(context.flat(specialist)["opening"] for specialist in context.harness.specialists):
        template = template.removesuffix("\n") + _OPENING
    return context.write(_TEMPLATE, template).name


def write_gguf_weights(context: ExportContext) -> str:
    """Writes the GGUF files. If the base cannot be, returns Markdown on how to make it."""
    folder, config = context.base.folder, model_config(context.base.folder)
    for name, digest in context.parts.adapters.items():
        adapter = context.models.store.get_adapter(digest)
        gguf_writer.write_adapter(config, adapter, context.folder / "adapters" / f"{name}.gguf")
    if fault := gguf_writer.why_no_base(folder):
        command = f"{gguf_writer.convert_command(folder)} --outfile {BASE_GGUF}"
        return _conversion(context, fault, [command])
    context.models.progress.update("Writing the base as GGUF", 0)
    gguf_writer.write_base(folder, context.folder / BASE_GGUF)
    return ""


def _conversion(context: ExportContext, fault: str, commands: list[str]) -> str:
    """Tells the user how to make the GGUF model that Pawl cannot, and returns that as Markdown."""
    shown = "".join(f"    {command}\n" for command in commands)
    asked = f"{fault}. First make it in the export's folder, with llama.cpp's script:"
    context.models.progress.note(f"{asked}\n{shown.rstrip()}")
    return f"{asked}\n\n{shown}\nThen:\n\n"


def _sampling(flat: Json) -> Json:
    """Returns every sampling field, since a server's defaults are not Pawl's."""
    sampling: Json = {"temperature": 0, "top_p": 1, "max_tokens": MAX_TOKENS} | flat["sampling"]
    # A server counts the thinking among a reply's tokens.
    sampling["max_tokens"] += flat["thinking"]["room"] if flat["thinking"] else 0
    return sampling


def _for_llama(context: ExportContext, specialist: Specialist) -> Json:
    """Returns llama-server's fields for a specialist's constraint and its limit on thinking."""
    constraint, chat, before = carried(specialist, context.form).constraint, context.chat, ""
    fields: Json = {}
    if (limit := chat.thinking_limit(specialist.thinking_tokens)) and (form := chat.thinking):
        # It counts from the opening tag, so also the white space that the prompt has after that.
        fields["thinking_budget_tokens"] = limit + len(chat.template_ids(form.open)) - 1
        # A grammar holds from the first token, so it must let any come before the closing mark.
        before = f"!{form.mark}* {form.mark} {_literal(form.after_mark)} "
    if constraint.kind == "labels" and constraint.labels:
        fields["grammar"] = f"root ::= {before}({' | '.join(map(_literal, constraint.labels))})"
    if constraint.kind == "json":
        fields["json_schema"] = standard(constraint.json_schema)
    return fields


def _literal(text: str) -> str:
    """Quotes a text for llama.cpp's grammar language, GBNF."""
    return '"{}"'.format("".join(f"\\x{ord(c):02x}" if c < " " or c in '"\\' else c for c in text))


def _write_command(context: ExportContext, lines: list[tuple[str, ...]]) -> None:
    command = " \\\n    ".join(map(shlex.join, lines))
    script = f'#!/bin/sh\ncd "$(dirname "$0")" || exit\nexec {command} "$@"\n'
    context.write("serve.sh", script).chmod(0o755)


def _write_request(context: ExportContext, specialist: Specialist, own: Json) -> None:
    flat = context.flat(specialist)
    body = {"messages": [*flat["system"], {"role": "user", "content": "Hello"}]}
    body |= {"tools": flat["tools"]} if flat["tools"] else {}
    variables = flat["variables"] | ({"reply_opening": flat["opening"]} if flat["opening"] else {})
    body |= _sampling(flat) | {"chat_template_kwargs": variables}
    context.write(f"requests/{specialist.name}.json", body | own)


def write_for_ollama(context: ExportContext) -> str:
    """Writes a merged GGUF model and a Modelfile for each specialist.

    Ollama's own engine, which runs Qwen3 and later models, loads no adapter. The GGUF file has no
    chat template, since from 0.30 Ollama may prefer that to the Modelfile's, which has the prompt.
    """
    base, (default, *others) = context.base.folder, context.harness.specialists
    if fault := gguf_writer.why_no_merged(base):
        mend = "Use --to peft." if weights.why_no_merge(base) else _OLLAMA_MEND
        raise InputError(fault, mend=mend)
    unwritten, commands = gguf_writer.why_no_base(base), []
    for specialist in context.harness.specialists:
        name, file = specialist.name, merged_gguf(specialist.name)
        modelfile = "Modelfile" if specialist is default else f"{name}.Modelfile"
        context.write(modelfile, _modelfile(context, specialist, converted=bool(unwritten)))
        context.models.progress.update(f"Merging {name}", 0)
        if unwritten:
            write_merged(base, context.adapter(name), context.folder / "models" / name)
            commands.append(f"{gguf_writer.CONVERT} models/{name} --outfile converted.gguf")
            commands.append(f"{_WITHOUT_TEMPLATE} converted.gguf {file}")
        else:
            merge = context.adapter(name)
            gguf_writer.write_base(base, context.folder / file, merge=merge, template=False)
    first = _conversion(context, unwritten, commands) if unwritten else ""
    return first + _OLLAMA_HOW + _OTHER_MODELFILES * bool(others)


def _modelfile(context: ExportContext, specialist: Specialist, *, converted: bool) -> str:
    """`converted` says that llama.cpp's script makes the model's file."""
    flat, chat, limit = context.flat(specialist), context.chat, specialist.thinking_tokens
    sampling, form = _sampling(flat), chat.thinking if flat["thinking"] else None
    system = [Message(role="system", content=turn["content"]) for turn in flat["system"]]
    tools = [Tool(**tool["function"]) for tool in flat["tools"] or ()]
    # That script has the tokenizer add its first token, which the template must then leave out.
    added = chat.tokenizer.decode(chat.tokenizer.encode("")[:1]) if converted else ""
    template = ollama.go_template(
        lambda turns: (
            chat.render(turns, tools, True, limit).replace("\ufdd0", "").removeprefix(added)
        ),
        system[0].content if system else "",
        (form.open.strip(), form.mark) if form else None,
    )
    # Ollama cuts a prompt to its context without a word, and its default may be 4,096 tokens.
    needed = (
        len(chat.prompt_ids([*system, user("")], tools)) + sampling["max_tokens"] + _OLLAMA_ROOM
    )
    settings = {
        "temperature": sampling["temperature"],
        "top_p": sampling["top_p"],
        "num_predict": sampling["max_tokens"],
        "num_ctx": min(needed, model_config(context.base.folder).max_position_embeddings),
        "top_k": 0,
        "repeat_penalty": 1,
    }
    lines = [f"FROM ./{merged_gguf(specialist.name)}"]
    lines += ["# The system prompt is part of the template, where any character is safe."]
    lines += [f'TEMPLATE """{template}"""']
    return "\n".join([*lines, *(f"PARAMETER {key} {v}" for key, v in settings.items())]) + "\n"


def write_router(context: ExportContext) -> str:
    """Writes the router of a pair with several specialists, and returns its rows for the table."""
    harness, models = context.harness, context.models
    if len(harness.specialists) == 1:
        return ""
    head = Router(harness, models.embedder, models.store.cache("routers")).head
    (context.folder / "router.npz").write_bytes(head.to_bytes())
    for name, source in (
        ("route.py", files("pawl.export.standalone") / "route.py"),
        ("router_head.py", files("pawl.agent.routing") / "head.py"),
    ):
        context.write(name, source.read_text(encoding="utf-8"))
    embedder = harness.router.embedder and embedder_spec(context, harness.router.embedder)
    spec = {"specialists": harness.names, "caution": harness.router.caution, "embedder": embedder}
    context.write("router.json", {"version": 1} | spec)
    return _ROUTER_ROWS


def embedder_spec(context: ExportContext, model: ModelRef) -> Json:
    """Describes an embedder as the exported scripts find it."""
    local = context.models.root / model.id
    return {
        "model": str(local.resolve()) if local.is_dir() else model.id,
        "max_tokens": EMBEDDER_MAX_TOKENS,
    }


WRITERS: dict[Form, Callable[[ExportContext], str]] = {
    "peft": write_scripted,
    "merged": write_scripted,
    "gguf": write_for_llama,
    "vllm": write_for_vllm,
    "ollama": write_for_ollama,
}
