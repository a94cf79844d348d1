"""Parses an outline into widgets, and draws widgets as A2UI messages.

A widget is what a surface shows, without the ids, bindings and data model that no model need write.
Surfaces are compared as widgets too.

Exports carry a copy of this file (see `standalone`), so it may import from Pawl only the names that
`standalone` writes out.
"""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal

from pawl.core.record import Json
from pawl.genui.surfaces import CATALOG, VERSION

MOST_WIDGETS = 2000
"""Components in an A2UI reference. An outline may have a quarter as many lines."""
Slot = Literal["text", "number", "icon", "action"]


@dataclass(frozen=True)
class WidgetType:
    """Describes one word of an outline: its A2UI component, and the values that it takes."""

    component: str
    fixed: Json = field(default_factory=dict)
    """The properties that tell this type from the component's others."""
    needs: tuple[Slot, ...] = ("text",)
    may: Slot | None = None
    """One more value, which can be left out."""
    repeats: bool = False
    """Whether its last value can be given again and again."""
    has_children: bool = False


WIDGET_TYPES = {
    "title": WidgetType("Text", {"variant": "h2"}),
    "heading": WidgetType("Text", {"variant": "h4"}),
    "text": WidgetType("Text"),
    "caption": WidgetType("Text", {"variant": "caption"}),
    "fact": WidgetType("Row", {"justify": "spaceBetween"}, ("text", "text")),
    "image": WidgetType("Image", may="text"),
    "video": WidgetType("Video"),
    "audio": WidgetType("AudioPlayer", may="text"),
    "icon": WidgetType("Icon", needs=("icon",)),
    "divider": WidgetType("Divider", needs=()),
    "field": WidgetType("TextField", {"variant": "shortText"}, may="text"),
    "notes": WidgetType("TextField", {"variant": "longText"}, may="text"),
    "number": WidgetType("TextField", {"variant": "number"}, may="text"),
    "password": WidgetType("TextField", {"variant": "obscured"}, may="text"),
    "date": WidgetType("DateTimeInput", {"enableDate": True}, may="text"),
    "time": WidgetType("DateTimeInput", {"enableTime": True}, may="text"),
    "datetime": WidgetType("DateTimeInput", {"enableDate": True, "enableTime": True}, may="text"),
    "check": WidgetType("CheckBox"),
    "checked": WidgetType("CheckBox"),
    "choice": WidgetType(
        "ChoicePicker", {"variant": "mutuallyExclusive"}, ("text",) * 2, repeats=True
    ),
    "multiple": WidgetType(
        "ChoicePicker", {"variant": "multipleSelection"}, ("text",) * 2, repeats=True
    ),
    "slider": WidgetType("Slider", needs=("text", "number", "number"), may="number"),
    "button": WidgetType("Button", may="action"),
    "link": WidgetType("Button", {"variant": "borderless"}, ("text", "text")),
    "row": WidgetType("Row", needs=(), has_children=True),
    "column": WidgetType("Column", needs=(), has_children=True),
    "list": WidgetType("List", needs=(), has_children=True),
    "card": WidgetType("Card", needs=(), has_children=True),
    "tab": WidgetType("Tabs", has_children=True),
    "modal": WidgetType("Modal", has_children=True),
}
INPUTS = ("TextField", "DateTimeInput", "CheckBox", "ChoicePicker", "Slider")


@dataclass(frozen=True)
class Widget:
    """One thing that a surface shows. `word` is a key of `WIDGET_TYPES`."""

    word: str
    values: tuple[str, ...] = ()
    children: tuple["Widget", ...] = ()
    path: str = field(default="", compare=False)
    """For an input that was read from messages: where it keeps its value."""
    sends: tuple[str, ...] = field(default=(), compare=False)
    """For a button that was read from messages: the paths whose values go with a click."""

    @property
    def type(self) -> WidgetType:
        return WIDGET_TYPES[self.word]


def walk_widgets(widgets: Iterable[Widget]) -> Iterator[Widget]:
    """Yields the widgets and all their descendants, in reading order."""
    for widget in widgets:
        yield widget
        yield from walk_widgets(widget.children)


def name_for(label: str) -> str:
    """Derives an action's name, or a key of the data model, from a label."""
    return "_".join(re.findall(r"[^\W_]+", label.lower())) or "value"


def number_text(number: float) -> str:
    """Writes a number with at most six decimals and no trailing zeros."""
    return f"{number:.6f}".rstrip("0").rstrip(".")


@cache
def icons() -> tuple[str, ...]:
    """Returns the names of the icons in A2UI's basic catalog."""
    from a2ui.core.basic_catalog.v0_9 import IconComponent

    choices = IconComponent.model_json_schema()["properties"]["name"]
    return tuple(next(c["enum"] for c in choices.get("anyOf") or choices["oneOf"] if "enum" in c))


NUMBER = r"-?[0-9]{1,12}(\.[0-9]{1,6})?"
MOST_DEPTH = 12
"""Levels of nesting in an A2UI outline."""
_VALUE = re.compile(r'("(?:[^"\\]|\\.)*"|[^|]*?)\s*(?:\|\s*|$)')


def read(text: str) -> tuple[Widget, ...]:
    """Parses an outline. Raises `ValueError` for text that is not one."""
    lines = [line.rstrip() for line in text.strip().split("\n") if line.strip()]
    if not 0 < len(lines) <= MOST_WIDGETS // 4:
        raise ValueError("an outline of no lines, or of too many")
    return _block(lines[::-1], -1, 0)


def slots_of(word: str, count: int) -> tuple[Slot, ...]:
    """Returns the kinds of a line's values. Raises `ValueError` if it cannot have so many."""
    widget_type = WIDGET_TYPES[word]
    more = count - len(widget_type.needs)
    if more < 0 or (more > bool(widget_type.may) and not widget_type.repeats):
        raise ValueError(f"{word} cannot have {count} values")
    return widget_type.needs + (widget_type.may or "text",) * more


def _block(lines: list[str], parent: int, depth: int) -> tuple[Widget, ...]:
    """Takes from the end of `lines` those that are indented further than `parent`."""
    widgets = []
    while lines and (indent := len(lines[-1]) - len(lines[-1].lstrip())) > parent:
        word, _, rest = lines.pop().strip().partition(" ")
        if word not in WIDGET_TYPES:
            raise ValueError(f"no component is called {word[:40]!r}")
        values = _values(word, rest.strip())
        nests = WIDGET_TYPES[word].has_children and depth < MOST_DEPTH
        widgets.append(Widget(word, values, _block(lines, indent, depth + 1) if nests else ()))
    return tuple(widgets)


def _values(word: str, text: str) -> tuple[str, ...]:
    values = [_unquoted(found[1]) for found in _VALUE.finditer(text) if found[0]]
    for slot, value in zip(slots_of(word, len(values)), values, strict=True):
        fits = {"number": lambda v: re.fullmatch(NUMBER, v), "icon": lambda v: v in icons()}
        if not fits.get(slot, str.strip)(value):
            raise ValueError(f"{word} cannot take {value[:40]!r}")
    return tuple(values)


def _unquoted(value: str) -> str:
    if value.startswith('"'):
        with suppress(ValueError):
            return str(json.loads(value))
    return value


# Validators take an object with one of these keys for a binding or a call, even in the data.
_RESERVED = ("path", "call", "args")
_SCRIPT = re.compile(r"(javascript|vbscript|data):", re.IGNORECASE)


def draw(widgets: Sequence[Widget], surface: str) -> list[Json]:
    """Returns the A2UI messages that show the widgets on a new surface with this id."""
    drawing = _Drawing()
    drawing.stack(widgets)
    bodies: Json = {
        "createSurface": {"catalogId": CATALOG},
        "updateComponents": {"components": drawing.components},
        "updateDataModel": drawing.data and {"value": drawing.data},
    }
    return [
        {"version": VERSION, kind: {"surfaceId": surface} | body}
        for kind, body in bodies.items()
        if body
    ]


class _Drawing:
    """Collects the components and the data model of one surface."""

    def __init__(self) -> None:
        self.components: list[Json] = []
        self.data: Json = {}
        self._context: Json = {}
        """Shared by every button, so that each sends the inputs below it too."""

    def stack(self, widgets: Sequence[Widget]) -> str:
        column = self._new("Column")
        column["children"] = self._children(widgets)
        return str(column["id"])

    def _new(self, component: str, **properties: Any) -> Json:
        name = f"c{len(self.components)}" if self.components else "root"
        self.components.append(made := {"id": name, "component": component} | properties)
        return made

    def _children(self, widgets: Sequence[Widget]) -> list[str]:
        names: list[str] = []
        for are_tabs, run in itertools.groupby(widgets, lambda widget: widget.word == "tab"):
            if not are_tabs:
                names += map(self._draw, run)
                continue
            tabs = self._new("Tabs")
            tabs["tabs"] = [
                {"title": _label(tab.values[0]), "child": self.stack(tab.children)} for tab in run
            ]
            names.append(tabs["id"])
        return names

    def _draw(self, widget: Widget) -> str:
        # A model can be talked into any address, and a browser skips the blanks in one.
        if widget.word == "link" and _SCRIPT.match(re.sub(r"[\x00-\x20]", "", widget.values[1])):
            widget = Widget("text", widget.values[:1])
        made = self._new(widget.type.component, **widget.type.fixed)
        made |= self._input(widget) if widget.type.component in INPUTS else self._properties(widget)
        return str(made["id"])

    def _properties(self, widget: Widget) -> Json:
        first, second = (*widget.values, "", "")[:2]
        match widget.word:
            case "title" | "heading" | "caption":
                return {"text": _label(first)}
            case "text":
                return {"text": first}
            case "fact":
                pair = Widget("caption", (first,)), Widget("text", (second,))
                return {"children": self._children(pair)}
            case "image" | "video" | "audio":
                return {"url": first} | ({"description": second} if second else {})
            case "icon":
                return {"name": first}
            case "button":
                event = {"name": second or name_for(first), "context": self._context}
                return {"child": self._words(first), "action": {"event": event}}
            case "link":
                call = {"call": "openUrl", "args": {"url": second}, "returnType": "void"}
                return {"child": self._words(first), "action": {"functionCall": call}}
            case "card":
                return {"child": self.stack(widget.children)}
            case "modal":
                trigger = self._draw(Widget("button", (first,)))
                return {"trigger": trigger, "content": self.stack(widget.children)}
        return {"children": self._children(widget.children)} if widget.type.has_children else {}

    def _words(self, label: str) -> str:
        return self._draw(Widget("text", (_label(label),)))

    def _input(self, widget: Widget) -> Json:
        label, *rest = widget.values
        start: object = rest[0] if rest else ""
        more: Json = {}
        match widget.type.component:
            case "CheckBox":
                start = widget.word == "checked"
            case "ChoicePicker":
                start = []
                more = {"options": [{"label": _label(o), "value": o} for o in dict.fromkeys(rest)]}
            case "Slider":
                low, high, *given = (float(n) if "." in n else int(n) for n in rest)
                start, more = (*given, low)[0], {"min": low, "max": high}
        name = name_for(label)
        keys = itertools.chain([name], (f"{name}_{n}" for n in itertools.count(2)))
        key = next(key for key in keys if key not in self.data and key not in _RESERVED)
        self.data[key], self._context[key] = start, {"path": f"/{key}"}
        return {"label": _label(label), "value": {"path": f"/{key}"}} | more


def _label(text: str) -> str:
    """Capitalises a label that was quoted from mid-sentence, but not "iPhone" or "a@b.org"."""
    first = text.partition(" ")[0].replace("-", "")
    upper = text[0].upper()
    plain = first.isalpha() and first.islower() and upper.lower() == text[0]
    return upper + text[1:] if plain else text
