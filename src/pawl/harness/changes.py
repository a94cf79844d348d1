"""What changed between two plain values, as lines for a person."""

import difflib
import json
from collections.abc import Iterator
from typing import Any

WIDTH = 100
ABSENT = object()


def text(name: str, before: str, after: str) -> Iterator[str]:
    if before != after:
        old, new = (side.split("\n") if side else [] for side in (before, after))
        yield f"{name}:"
        hunks = list(difflib.unified_diff(old, new, n=2, lineterm=""))[2:]
        yield from (f"  {line}" for line in hunks)


def named(kind: str, before: dict[str, Any], after: dict[str, Any]) -> Iterator[str]:
    """Tables by their names. One that is added is shown whole, since a person must review it."""
    yield from (f"{kind} {name}: removed" for name in before if name not in after)
    for name, new in after.items():
        old = before.get(name, {})
        sides = ((key, old.get(key, ABSENT), new.get(key, ABSENT)) for key in old | new)
        lines = [line for side in sides for line in values(*side)]
        if name not in before:
            yield f"{kind} {name}: added"
            lines = [line.replace(": (not set) -> ", ": ", 1) for line in lines]
        elif lines:
            yield f"{kind} {name}: changed"
        yield from (f"  {line}" for line in lines)
    if reordered(list(before), list(after)):
        yield f"{kind}s: reordered"


def values(name: str, before: object, after: object) -> Iterator[str]:
    sides = (before, after)
    if any(side and isinstance(side, dict) for side in sides):
        before, after = ({} if side is ABSENT else side for side in sides)
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from values(f"{name}.{key}", before.get(key, ABSENT), after.get(key, ABSENT))
        if reordered(list(before), list(after)):
            yield f"{name}: keys reordered"
        return
    texts = [side if isinstance(side, str) else "" for side in sides]
    if any("\n" in t for t in texts) and all(s is ABSENT or isinstance(s, str) for s in sides):
        yield from text(name, *texts)
        return
    old, new = (spell(side) for side in sides)
    if old != new:
        # Long values are cut around the first place where they differ.
        same = next((n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), 0)
        start = max(same - WIDTH // 4, 0) if max(len(old), len(new)) > WIDTH else 0
        yield f"{name}: {cut(old, start)} -> {cut(new, start)}"


def reordered(before: list[str], after: list[str]) -> bool:
    both = set(before) & set(after)
    return [name for name in before if name in both] != [name for name in after if name in both]


def spell(value: object) -> str:
    if value is ABSENT:
        return "(not set)"
    if isinstance(value, float):
        return repr(value + 0.0).removesuffix(".0")
    return json.dumps(value, ensure_ascii=False, default=str)


def cut(text: str, start: int = 0) -> str:
    end = start + WIDTH
    return ("..." if start else "") + text[start:end] + ("..." if len(text) > end else "")
