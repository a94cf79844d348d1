"""Reads and writes a template's file: plain text, or a JSON or YAML list of messages."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pawl.core.errors import InputError
from pawl.core.harness import Specialist, TemplateForm
from pawl.core.messages import Message, Role
from pawl.core.prompts import input_place
from pawl.core.templates import TemplateError, as_literal, fill, find_name, marks, names_in
from pawl.harness.hcp.resources import read_prompt, write_prompt
from pawl.harness.hcp.text import parse_json, write_json

FILES: dict[TemplateForm, str] = {
    "text": "template.md",
    "json": "template.json",
    "yaml": "template.yaml",
}
_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
}
_LIST = 'Give a list such as [{"role": "user", "content": "{{question}}"}], and nothing else.'


def form_of(text: str, file: str) -> TemplateForm:
    """Tells a list of messages from text. A prompt may be JSON or YAML of another kind."""
    name = file.lower()
    # A prompt that is written in either may have a `role` of its own, such as "travel agent".
    role = rf"\brole\W?:\W*(?:{'|'.join(_ROLES)})\W*?(?:[\n,}}#]|\Z)|(?m:^-\W*role\W?:)"
    has_roles = re.search(role, text) and re.search(r"\bcontent\W?:", text)
    if re.match(r'\s*\[\s*\{\s*"(?:role|content)"', text) or (has_roles and name.endswith(".json")):
        return "json"
    return "yaml" if has_roles and name.endswith((".yaml", ".yml")) else "text"


def is_template(text: str, file: str) -> bool:
    """Tells whether a prompt's file has placeholders, or is a list of messages."""
    return form_of(text, file) != "text" or bool(marks(text))


def with_template(specialist: Specialist, text: str, file: str) -> Specialist:
    """Returns the specialist with the template in a file. It must have its `template_input`."""
    if (form := form_of(text, file)) == "text":
        messages = [Message(role="system", content=read_prompt(text, file))]
    else:
        messages = _messages(parse_json(text, file) if form == "json" else _yaml(text, file), file)
    for message in messages:
        try:
            fill(message.content, {})
        except TemplateError as error:
            line = line_in(text, message.content, error.line)
            raise InputError(error.cause, file=file, line=line, mend=error.mend) from None
    if form == "text" and find_name(specialist.template_input, names_in(messages[0].content)):
        messages = [Message(role="user", content=messages[0].content)]
    made = specialist.model_copy(update={"template": tuple(messages), "template_form": form})
    if made.template[input_place(made) :] and messages[-1].role == "assistant":
        cause = "the last message is the assistant's, and a reply cannot be begun for the model"
        line = line_in(text, messages[-1].content, 1)
        raise InputError(cause, file=file, line=line, mend="Remove it.")
    return made


def line_in(text: str, content: str, line: int | None) -> int | None:
    """Returns the line of a file that has this line of one of its messages."""
    if line is None or text.startswith(content):
        return line
    own = content.split("\n")[line - 1].strip()
    # YAML may fold a line, and JSON escapes it.
    for piece in (own, json.dumps(own, ensure_ascii=False)[1:-1], *marks(own)):
        if piece and (at := text.find(piece)) >= 0:
            return text.count("\n", 0, at) + 1
    return None


def template_file(specialist: Specialist) -> tuple[str, str] | None:
    """Returns the name and text of a file that reads back as this very template, if one would."""
    name, text = _written(specialist.template, specialist.template_form)
    with suppress(InputError):
        if write_prompt(text) and with_template(specialist, text, name) == specialist:
            return name, text
    return None


def pasteable(specialist: Specialist) -> tuple[str, str]:
    """Returns a file's name and text, with all that a specialist's template and prompt say."""
    messages = list(specialist.template)
    if added := as_literal(specialist.prompt):
        place = next((n for n, m in enumerate(messages) if m.role != "system"), len(messages))
        own = "\n\n".join([*(each.content for each in messages[:place]), added])
        messages[:place] = [Message(role="system", content=own)]
    return _written(tuple(messages), specialist.template_form)


def _written(messages: tuple[Message, ...], form: TemplateForm) -> tuple[str, str]:
    if form == "text" and len(messages) == 1:
        return FILES[form], f"{messages[0].content}\n"
    items = [{"role": each.role, "content": each.content} for each in messages]
    if form != "yaml":
        return FILES["json"], write_json(items, "the template", indented=True) + "\n"
    import yaml

    class Dumper(yaml.SafeDumper):
        pass

    def text(dumper: Dumper, value: str) -> yaml.Node:
        style = "|" if "\n" in value else None
        return dumper.represent_scalar("tag:yaml.org,2002:str", value, style=style)

    Dumper.add_representer(str, text)
    dump: Callable[..., str] = yaml.dump
    return FILES[form], dump(items, Dumper=Dumper, sort_keys=False, allow_unicode=True, width=2**30)


def _yaml(text: str, file: str) -> Any:
    import yaml

    mend = 'Correct it. A text that begins with a placeholder needs quotes: "{{question}}".'
    try:
        # A few aliases can stand for more text than there is memory.
        if alias := next((t for t in yaml.scan(text) if isinstance(t, yaml.AliasToken)), None):
            line = alias.start_mark.line + 1
            raise InputError("this is a YAML alias", file=file, line=line, mend="Write it out.")
        return yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        cause = f"cannot read this YAML: {problem}"
        raise InputError(cause, file=file, line=mark and mark.line + 1, mend=mend) from None


def _messages(items: Any, file: str) -> list[Message]:
    if not isinstance(items, list) or not items:
        raise InputError("this is not a list of messages", file=file, line=1, mend=_LIST)
    messages = []
    for n, item in enumerate(items, 1):
        match item:
            case {"role": str(role), "content": str(content), **rest} if (
                role in _ROLES and not rest
            ):
                messages.append(Message(role=_ROLES[role], content=content))
            case _:
                cause = f"message {n} is not a role (system, user or assistant) and its text"
                raise InputError(cause, file=file, mend=_LIST)
    return messages
