"""Recognises A2UI v0.9 in a message's text: an answer that draws a surface, or a user's click."""

import json
import re
from dataclasses import dataclass
from typing import Any

from pawl.core.messages import unfenced, valid_text
from pawl.core.record import Json

VERSION = "v0.9"
CATALOG = "https://a2ui.org/specification/v0_9/catalogs/basic/catalog.json"
MOST_CHARACTERS = 1_000_000
"""Characters in an A2UI reference."""
_VERSIONS = (VERSION, "v0.9.1")
_KINDS = {"createSurface", "updateComponents", "updateDataModel", "deleteSurface"}
_TAGGED = re.compile(r"<a2ui-json>(.*)</a2ui-json>", re.DOTALL)
_IN_WORDS = 200


@dataclass(frozen=True)
class Click:
    """An action that a user took on a surface, with the values of its inputs."""

    name: str
    surface: str
    context: Json

    def text(self) -> str:
        """Returns the click as a model reads it: the action, then a line for each value."""
        lines = (f"{spaced(key)}: {_plain(value)}" for key, value in self.context.items())
        return valid_text("\n".join([f"Clicked: {spaced(self.name)}", *lines]))


def messages_in(text: str) -> list[Json] | None:
    """Returns the A2UI messages in an array, in `{"messages": [...]}` or in JSON Lines.

    They are not validated.
    """
    if not any(kind in text for kind in _KINDS):
        return None
    text = unfenced(tagged[1] if (tagged := _TAGGED.fullmatch(text.strip())) else text)
    value = _json(text) or _json(f"[{','.join(filter(str.strip, text.split(chr(10))))}]")
    if isinstance(value, dict):
        value = value.get("messages", [value])
    if not (isinstance(value, list) and all(isinstance(each, dict) for each in value)):
        return None
    return value if any(_KINDS & each.keys() for each in value) else None


def click_in(text: str) -> Click | None:
    """Returns the click that a user's message holds, if it is one."""
    value = _json(text) if '"action"' in text else None
    if not isinstance(value, dict) or value.get("version") not in _VERSIONS:
        return None
    match value.get("action"):
        case {"name": str(name), "surfaceId": str(surface), **rest}:
            context = rest.get("context")
            return Click(name, surface, context if isinstance(context, dict) else {})
    return None


def in_words(text: str) -> str:
    """Summarises a click or a surface in one short line, and leaves other text as it is."""
    if click := click_in(text):
        return click.text().replace("\n", "; ")[:_IN_WORDS]
    if (messages := messages_in(text)) is None:
        return text
    shown: list[object] = []
    for message in messages:
        match message:
            case {"updateComponents": {"components": list(components)}}:
                shown += (c.get("text", c.get("label")) for c in components if isinstance(c, dict))
    words = "; ".join(" ".join(each.split()) for each in shown if isinstance(each, str))
    return valid_text(f"An interface: {words}" if words else "An interface.")[:_IN_WORDS]


def spaced(name: str) -> str:
    """Writes an identifier with spaces in place of underscores."""
    return " ".join(name.replace("_", " ").split())


def _plain(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        value = ", ".join(value)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return " ".join(text.split())


def _json(text: str) -> Any:
    try:
        return json.loads(text) if len(text) <= MOST_CHARACTERS else None
    except (ValueError, RecursionError):
        return None
