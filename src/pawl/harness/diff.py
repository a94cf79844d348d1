"""Describes what changed between two harnesses, as plain lines for a person."""

import difflib
import json
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeVar

from pawl.core.digests import digest_bytes, short
from pawl.core.harness import App, Equipment, Example, File, Harness, Specialist, State
from pawl.core.record import Json, Record

WIDTH = 100
ABSENT = object()


def diff_harness(before: Harness, after: Harness) -> list[str]:
    """Returns the lines of a diff, or none if the two are equal.

    The order of a schema's keys counts as a difference.
    """
    lines = list(diff_values("model", before.model, after.model))
    old, new = ({s.name: s for s in harness.specialists} for harness in (before, after))
    if before.default.name != after.default.name:
        lines.append(f"default specialist: {before.default.name} -> {after.default.name}")
    elif reordered(list(old), list(new)):
        lines.append(f"specialists: reordered to {', '.join(new)}")
    lines += [f"specialist {name}: removed" for name in old if name not in new]
    for name, specialist in new.items():
        blank = Specialist(name=name, sampling=specialist.sampling)
        changes = list(_diff_specialist(old.get(name, blank), specialist))
        if name not in old:
            lines.append(f"specialist {name}: added")
        elif changes and len(old | new) > 1:
            lines.append(f"specialist {name}:")
        lines += [f"  {line}" for line in changes] if len(old | new) > 1 else changes
    lines += diff_values("router", before.router.model_dump(), after.router.model_dump())
    lines += _diff_equipment(before.equipment, after.equipment)
    for name in before.kept | after.kept:
        sides = (harness.kept.get(name, ABSENT) for harness in (before, after))
        lines += diff_values(f"kept.{name}", *sides)
    # An imported harness must not be able to hide a change behind a terminal's escape codes.
    return [_UNSEEN.sub(lambda found: ascii(found[0])[1:-1], line) for line in lines]


def _diff_specialist(before: Specialist, after: Specialist) -> Iterator[str]:
    sides = (before, after)
    yield from diff_text("prompt", before.prompt, after.prompt)
    for name in before.prompts | after.prompts:
        yield from diff_text(f"prompt {name}", *(side.prompts.get(name, "") for side in sides))
    yield from diff_text("template", *map(template_text, sides))
    old, new = (specialist.model_dump(exclude=_APART) for specialist in sides)
    for name in old:
        yield from diff_values(name, old[name], new[name])
    yield from diff_tables("tool", *(_by_name(side.tools) for side in sides))
    yield from diff_tables("skill", *(_by_name(side.skills.library) for side in sides))
    yield from diff_tables("shared function", *(_by_name(side.repl.tools) for side in sides))
    states = ({state.name: _state(state) for state in side.runbook.states} for side in sides)
    yield from diff_tables("runbook state", *states)
    yield from _diff_items("labels", before.constraint.labels, after.constraint.labels, str, _show)
    quoted = (before.constraint.quoted, after.constraint.quoted)
    yield from _diff_items("quoted arguments", *quoted, str, _show)
    pools = (before.examples.pool, after.examples.pool)
    yield from _diff_items("examples", *pools, Example.model_dump_json, _example)
    yield from _diff_items("routing examples", before.routing, after.routing, str, _show)


def template_text(specialist: Specialist) -> str:
    """Returns a template for people to read, with a line that gives each message's role."""
    return "\n".join(f"[{each.role}]\n{each.content}" for each in specialist.template)


def _diff_equipment(before: Equipment, after: Equipment) -> Iterator[str]:
    sides = (before, after)
    old, new = (side.model_dump(exclude={"servers", "hooks", "files", "app"}) for side in sides)
    for name in old:
        where = f"tools.{name}" if name in ("python", "allow", "safe") else name
        yield from diff_values(where, old[name], new[name])
    yield from diff_tables("MCP server", *(_by_name(side.servers) for side in sides))
    hooks = ({f"{h.event}.{h.name}": _rest(h, "event") for h in side.hooks} for side in sides)
    yield from diff_tables("hook", *hooks)
    yield from diff_tables(
        "file", *({file.path: _file(file) for file in side.files} for side in sides)
    )
    yield from _diff_app(before.app or App(), after.app or App())


def _diff_app(before: App, after: App) -> Iterator[str]:
    """Yields the changes to an application. Those to its prompts are the specialist's."""
    sides = (before, after)
    yield from diff_values("app", *(side.function or side.command for side in sides))
    code = (
        {file.path: _file(file) for file in side.source if file.path not in side.prompts.values()}
        | {path: {"sha256": short(name)} for path, name in side.data.items()}
        for side in sides
    )
    yield from diff_tables("app file", *code)


def diff_text(name: str, before: str, after: str) -> Iterator[str]:
    """Yields a unified diff of two texts."""
    if before != after:
        old, new = (side.split("\n") if side else [] for side in (before, after))
        yield f"{name}:"
        hunks = list(difflib.unified_diff(old, new, n=2, lineterm=""))[2:]
        yield from (f"  {line}" for line in hunks)


def diff_tables(kind: str, before: dict[str, Any], after: dict[str, Any]) -> Iterator[str]:
    """Yields the changes to tables that have names.

    An added one is shown whole, since a person must review it.
    """
    yield from (f"{kind} {name}: removed" for name in before if name not in after)
    for name, new in after.items():
        old = before.get(name, {})
        sides = ((key, old.get(key, ABSENT), new.get(key, ABSENT)) for key in old | new)
        lines = [line for side in sides for line in diff_values(*side)]
        if name not in before:
            yield f"{kind} {name}: added"
            lines = [line.replace(": (not set) -> ", ": ", 1) for line in lines]
        elif lines:
            yield f"{kind} {name}: changed"
        yield from (f"  {line}" for line in lines)
    if reordered(list(before), list(after)):
        yield f"{kind}s: reordered"


def diff_values(name: str, before: object, after: object) -> Iterator[str]:
    """Yields the changes to a JSON value, a line for each key that differs."""
    sides = (before, after)
    if any(side and isinstance(side, dict) for side in sides):
        before, after = ({} if side is ABSENT else side for side in sides)
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from diff_values(f"{name}.{key}", before.get(key, ABSENT), after.get(key, ABSENT))
        if reordered(list(before), list(after)):
            yield f"{name}: keys reordered"
        return
    texts = [side if isinstance(side, str) else "" for side in sides]
    if any("\n" in t for t in texts) and all(s is ABSENT or isinstance(s, str) for s in sides):
        yield from diff_text(name, *texts)
        return
    old, new = (format_value(side) for side in sides)
    if old != new:
        # Long values are cut around the first place where they differ.
        same = next((n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), 0)
        start = max(same - WIDTH // 4, 0) if max(len(old), len(new)) > WIDTH else 0
        yield f"{name}: {clip(old, start)} -> {clip(new, start)}"


def reordered(before: list[str], after: list[str]) -> bool:
    """Returns whether the names that both lists have are in another order."""
    both = set(before) & set(after)
    return [name for name in before if name in both] != [name for name in after if name in both]


def format_value(value: object) -> str:
    """Writes a value as JSON, and equal numbers in one way."""
    if value is ABSENT:
        return "(not set)"
    if isinstance(value, float):
        return repr(value + 0.0).removesuffix(".0")
    return json.dumps(value, ensure_ascii=False, default=str)


def clip(text: str, start: int = 0) -> str:
    """Shortens a text to the width of a line, from `start` on."""
    end = start + WIDTH
    return ("..." if start else "") + text[start:end] + ("..." if len(text) > end else "")


T = TypeVar("T")

SHOWN = 3
"""How many examples or labels are shown, of those added and of those removed."""

_APART: Any = {
    "prompt": True,
    "prompts": True,
    "template": True,
    "tools": True,
    "routing": True,
    "examples": {"pool"},
    "constraint": {"labels", "quoted"},
    "skills": {"library"},
    "repl": {"tools"},
    "runbook": {"states"},
}
_UNSEEN = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ufeff]")


def _by_name(records: Sequence[Any]) -> Json:
    return {record.name: _rest(record) for record in records}


def _rest(record: Record, *apart: str) -> Json:
    return {k: value for k, value in record.to_json().items() if k not in ("name", *apart)}


def _state(state: State) -> Json:
    exits = {f"exit {n}": way.to_json() for n, way in enumerate(state.exits, 1)}
    return _rest(state, "exits") | exits


def _file(file: File) -> Json:
    if file.encoding == "utf-8":
        return {"text": f"{file.content}\n"}
    return {"sha256": digest_bytes(file.data())}


def _diff_items(
    name: str,
    before: Sequence[T],
    after: Sequence[T],
    key: Callable[[T], Hashable],
    show: Callable[[T], str],
) -> Iterator[str]:
    """Yields how many items were added and removed, and shows the first few."""
    if before is after:
        return
    old, new = ([key(item) for item in items] for items in (before, after))
    added, removed = Counter(new) - Counter(old), Counter(old) - Counter(new)
    if not added and not removed:
        yield from [f"{name}: reordered"] if old != new else []
        return
    yield f"{name}: +{added.total():,} -{removed.total():,}"
    for sign, counts, keys, items in (("+", added, new, after), ("-", removed, old, before)):
        first = list(counts)[:SHOWN]
        yield from (f"  {sign} {show(items[keys.index(found)])}" for found in first)
        if counts.total() > len(first):
            yield f"  {sign} and {counts.total() - len(first):,} more"


def _show(value: object) -> str:
    return clip(format_value(value))


def _example(example: Example) -> str:
    between = f"{clip(' -> '.join(example.texts()[1:-1]))} -> " if example.messages else ""
    return f"{_show(example.input)} -> {between}{clip(example.answer.text())}"
