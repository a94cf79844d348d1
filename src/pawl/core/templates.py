"""Finds and fills the `{{placeholders}}` of a prompt template.

The syntax is the part of Jinja that has no loop, call, attribute or arithmetic. So a template can
reach nothing but its variables, and filling it takes time and room in step with their size.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from pawl.core.errors import InputError

if TYPE_CHECKING:  # Most pairs have no template, and must start fast.
    import jinja2

LITERAL_BRACES = "To send braces as they are, put them between {% raw %} and {% endraw %}."
_SYNTAX = (
    "A template has {{column}}, {% if %} with ==, != and in, and the filters "
    "capitalize, default, lower, title, trim and upper. Every cell is text."
)
_FILTERS = frozenset(("capitalize", "default", "lower", "title", "trim", "upper"))
_COMPARISONS = ("eq", "ne", "in", "notin")
_NODES = frozenset(
    ("Output", "TemplateData", "Name", "If", "CondExpr", "Operand", "And", "Or", "Not", "List")
)
_MARK = re.compile(r"\{\{\{?-?\s*[\w#^/][^{}\n]*\}\}|\{%[-+]?\s*[a-z]+\b[^\n]*?%\}")
_RAW = r"\{%[-+]?\s*raw\s*-?%\}.*?(?:\{%[-+]?\s*endraw\b|\Z)"
_SINGLE = re.compile(_RAW + r"|\{\{[^{}]*\}\}|\{(?P<name>\w[\w .-]*)\}", re.DOTALL)
# A column's name may have spaces and signs, which Jinja's names may not.
_COLUMN = re.compile(
    f"{_RAW}"
    r"|\{\{\{ *(?P<unescaped>\w[^{}|\n]{0,200})\}\}\}"
    r"|(?P<opening>\{\{-?\s*)(?P<name>\w[^{}|\"\n]{0,200}?)(?=\s*(?:\||-?\}\}))",
    re.DOTALL,
)


class TemplateError(InputError):
    """A template cannot be filled. Its `line` is within the template's own text."""


class _Cell(str):
    """A value's text. In a condition it is false if the value that it spells would be."""

    def __bool__(self) -> bool:
        return self.strip().casefold() not in ("", "false", "0", "[]", "{}")


@dataclass(frozen=True)
class _Parsed:
    compiled: "jinja2.Template"
    columns: dict[str, str]
    """Each placeholder's name as it is written, by the name that Jinja knows it under."""
    lines: dict[str, int]


def marks(text: str) -> list[str]:
    """Returns the placeholders and tags that make a text a template. JSON's braces are none."""
    return _MARK.findall(text)


def single_braces(text: str) -> dict[str, int]:
    """Returns each name that stands as `{name}` outside a raw block, with its first line."""
    found = reversed([each for each in _SINGLE.finditer(text) if each["name"]])
    lines = {each["name"]: text.count("\n", 0, each.start()) + 1 for each in found}
    return dict(sorted(lines.items(), key=lambda each: each[1]))


def names_in(text: str) -> dict[str, int]:
    """Returns the columns that a template names, each with its first line."""
    return _parse(text).lines


def find_name(name: str, among: Iterable[str]) -> str | None:
    """Returns the name itself, or else one that differs only in case, spaces, `_` and `-`."""
    if name in (listed := list(among)):
        return name
    return next((other for other in listed if _bare(other) == _bare(name)), None)


def fill(text: str, values: Mapping[str, str]) -> str:
    """Fills a template. A value is never read as a template, and one that is absent is empty."""
    parsed = _parse(text)
    found = {key: find_name(name, values) for key, name in parsed.columns.items()}
    cells = {key: _Cell(values.get(name or "", "")) for key, name in found.items()}
    try:
        return parsed.compiled.render(cells)
    except TypeError as error:
        raise TemplateError(f"the template cannot be filled: {error}", mend=_SYNTAX) from None


def fills_alike(old: str, new: str) -> bool:
    """Tells whether a rewritten template can be filled, and from the same columns."""
    try:
        fill(new, {})
    except TemplateError:
        return False
    return names_in(old).keys() == names_in(new).keys()


def as_literal(text: str) -> str:
    """Returns the template that is filled as this very text."""
    return re.sub(r"\{[{%#]+", lambda found: f"{{% raw %}}{found[0]}{{% endraw %}}", text)


def _bare(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).casefold()


@cache
def _environment() -> "jinja2.Environment":
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    environment = ImmutableSandboxedEnvironment(keep_trailing_newline=True)
    environment.globals.clear()
    environment.filters["default"] = _default
    return environment


def _default(value: object, fallback: object = "", for_false: bool = False) -> object:
    """Takes an empty cell for an undefined value, since a table cannot tell the two apart."""
    return fallback if value == "" or (for_false and not value) else value


@lru_cache(maxsize=256)
def _parse(text: str) -> _Parsed:
    from jinja2 import TemplateSyntaxError, nodes

    keys: dict[str, str] = {}

    def rename(found: re.Match[str]) -> str:
        name = (found["unescaped"] or found["name"] or "").strip()
        if not name or (" if " in name and " else " in name):
            return found[0]
        key = keys.setdefault(name, f"_column_{len(keys)}")
        return f"{found['opening']}{key}" if found["name"] else f"{{{{ {key} }}}}"

    try:
        tree = _environment().parse(_COLUMN.sub(rename, text))
        for node in tree.find_all(nodes.Node):
            _check(node)
        used = [(node.name, node.lineno) for node in tree.find_all(nodes.Name)]
        compiled = _environment().from_string(tree)
    except TemplateSyntaxError as error:
        cause = f"this is not a placeholder: {error.message}"
        raise TemplateError(cause, line=error.lineno, mend=LITERAL_BRACES) from None
    except (RecursionError, SyntaxError, MemoryError):
        raise TemplateError("the template is nested too deeply", mend="Simplify it.") from None
    written = {key: name for name, key in keys.items()}
    columns, lines = {key: written.get(key, key) for key, _ in used}, dict[str, int]()
    for key, line in used:
        lines.setdefault(columns[key], line)
    return _Parsed(compiled, columns, lines)


def _check(node: "jinja2.nodes.Node") -> None:
    from jinja2 import nodes

    match node:
        case nodes.Const(value=value):
            fault = "" if isinstance(value, str | bool) else f"the value {value!r:.20} unquoted"
        case nodes.Filter(name=name):
            fault = "" if name in _FILTERS else f"the filter `{name}`"
        case nodes.Compare(ops=[nodes.Operand(expr=nodes.Const(value=bool()))]):
            fault = "a comparison with true or false: write {% if name %} or {% if not name %}"
        case nodes.Compare(ops=operands):
            fault = "" if all(each.op in _COMPARISONS for each in operands) else "`<` or `>`"
        case _:
            fault = "" if (kind := type(node).__name__) in _NODES else f"Jinja's `{kind}`"
    if fault:
        mend = f"{_SYNTAX} {LITERAL_BRACES}"
        raise TemplateError(f"a template cannot have {fault}", line=node.lineno, mend=mend)
