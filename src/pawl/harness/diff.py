"""What changed between two harnesses, as plain lines for a person."""

import difflib
import json
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeVar

from pawl.core.harness import Example, Harness, Specialist
from pawl.core.messages import Tool

T = TypeVar("T")

SHOWN = 3
"""How many examples or labels are shown, of those added and of those removed."""
WIDTH = 100

_ABSENT = object()
_UNSEEN = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ufeff]")


def diff_harness(before: Harness, after: Harness) -> list[str]:
    """Empty when the two are equal. The order of a schema's keys counts as a difference."""
    lines = list(_values("model", before.model, after.model))
    old, new = ({s.name: s for s in harness.specialists} for harness in (before, after))
    if before.default.name != after.default.name:
        lines.append(f"default specialist: {before.default.name} -> {after.default.name}")
    elif _reordered(list(old), list(new)):
        lines.append(f"specialists: reordered to {', '.join(new)}")
    lines += [f"specialist {name}: removed" for name in old if name not in new]
    for name, specialist in new.items():
        blank = Specialist(name=name, sampling=specialist.sampling)
        changes = list(_specialist(old.get(name, blank), specialist))
        if name not in old:
            lines.append(f"specialist {name}: added")
        elif changes and len(old | new) > 1:
            lines.append(f"specialist {name}:")
        lines += [f"  {line}" for line in changes] if len(old | new) > 1 else changes
    for name in before.kept | after.kept:
        sides = (harness.kept.get(name, _ABSENT) for harness in (before, after))
        lines += _values(f"kept.{name}", *sides)
    # An imported harness must not be able to hide a change behind a terminal's escape codes.
    return [_UNSEEN.sub(lambda found: ascii(found[0])[1:-1], line) for line in lines]


def _specialist(before: Specialist, after: Specialist) -> Iterator[str]:
    yield from _text("prompt", before.prompt, after.prompt)
    apart: Any = {"prompt": True, "tools": True, "examples": {"pool"}, "constraint": {"labels"}}
    old, new = (specialist.model_dump(exclude=apart) for specialist in (before, after))
    for name in old:
        yield from _values(name, old[name], new[name])
    yield from _tools(before.tools, after.tools)
    yield from _items("labels", before.constraint.labels, after.constraint.labels, str, _show)
    pools = (before.examples.pool, after.examples.pool)
    yield from _items("examples", *pools, Example.model_dump_json, _example)


def _text(name: str, before: str, after: str) -> Iterator[str]:
    if before != after:
        old, new = (text.split("\n") if text else [] for text in (before, after))
        yield f"{name}:"
        hunks = list(difflib.unified_diff(old, new, n=2, lineterm=""))[2:]
        yield from (f"  {line}" for line in hunks)


def _tools(before: Sequence[Tool], after: Sequence[Tool]) -> Iterator[str]:
    old, new = ({tool.name: tool for tool in tools} for tools in (before, after))
    yield from (f"tool {name}: removed" for name in old if name not in new)
    for name, tool in new.items():
        if name not in old:
            yield f"tool {name}: added"
            continue
        was, now = old[name].model_dump(), tool.model_dump()
        if changes := [line for key in now for line in _values(key, was[key], now[key])]:
            yield f"tool {name}: changed"
            yield from (f"  {line}" for line in changes)
    if _reordered(list(old), list(new)):
        yield "tools: reordered"


def _items(
    name: str,
    before: Sequence[T],
    after: Sequence[T],
    key: Callable[[T], Hashable],
    show: Callable[[T], str],
) -> Iterator[str]:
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


def _values(name: str, before: object, after: object) -> Iterator[str]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from _values(f"{name}.{key}", before.get(key, _ABSENT), after.get(key, _ABSENT))
        if _reordered(list(before), list(after)):
            yield f"{name}: keys reordered"
        return
    old, new = _spell(before), _spell(after)
    if old != new:
        # Long values are cut around the first place where they differ.
        same = next((n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), 0)
        start = max(same - WIDTH // 4, 0) if max(len(old), len(new)) > WIDTH else 0
        yield f"{name}: {_cut(old, start)} -> {_cut(new, start)}"


def _reordered(before: list[str], after: list[str]) -> bool:
    both = set(before) & set(after)
    return [name for name in before if name in both] != [name for name in after if name in both]


def _spell(value: object) -> str:
    if value is _ABSENT:
        return "(not set)"
    if isinstance(value, float):
        return repr(value + 0.0).removesuffix(".0")
    return json.dumps(value, ensure_ascii=False, default=str)


def _cut(text: str, start: int = 0) -> str:
    end = start + WIDTH
    return ("..." if start else "") + text[start:end] + ("..." if len(text) > end else "")


def _show(value: object) -> str:
    return _cut(_spell(value))


def _example(example: Example) -> str:
    return f"{_show(example.input)} -> {_cut(example.answer.text())}"
