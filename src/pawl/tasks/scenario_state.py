"""Reads a scenario's starting state, which tells apart tasks that open with the same words."""

import random
import sqlite3
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import partial
from itertools import islice
from pathlib import PurePath
from types import FunctionType, MethodType, ModuleType
from typing import Any

from pawl.core.digests import digest_bytes
from pawl.core.tasks import Scenario

MOST_VALUES = 10_000
"""Values of a scenario's state that are compared to tell tasks apart. If tasks differ only beyond
these, define `fingerprint`."""
_PLAIN = (str, bytes, int, float, date, time, timedelta, Decimal, Fraction, Enum, PurePath)


def state_of(scenario: Scenario, seed: int | None) -> set[str]:
    """Returns each plain value that the scenario holds, with the path to it.

    The seed and random generators are left out: they differ between two draws of one task. A task
    of a fixed list has no `seed`, and leaves out what is called so.
    """
    if (own := scenario.fingerprint()) is not None:
        return {str(own)}
    found = set()
    for path, value in plain_values(scenario, MOST_VALUES):
        if path.startswith("/request/"):
            continue
        text = f"{path}={value!r}"
        if seed is None:
            if value != scenario.request and not path.endswith(("/seed", "_seed")):
                found.add(text)
        elif value not in (seed, str(seed), scenario.request):
            # A small seed may stand in the text by chance.
            found.add(text.replace(str(seed), "") if seed > 9999 else text)
    return found


def plain_values(holder: object, room: int) -> Iterator[tuple[str, Any]]:
    """Yields up to `room` of the plain values within an object, each with the path to it."""
    seen = {}
    waiting: deque[tuple[str, Any]] = deque([("", holder)])
    while waiting:
        path, value = waiting.popleft()
        if value is None or isinstance(value, _PLAIN):
            yield path, value
        elif id(value) not in seen:
            seen[id(value)] = value  # Held, so that no other value is given its id.
            parts = [(f"{path}/{name}", part) for name, part in islice(_parts(value), room)]
            room -= len(parts)
            waiting += parts


def _parts(value: Any) -> Iterator[tuple[object, Any]]:
    if isinstance(value, random.Random | type | ModuleType):
        return
    if isinstance(value, Mapping):
        yield from ((key if isinstance(key, (*_PLAIN, tuple)) else "", value[key]) for key in value)
    elif isinstance(value, set | frozenset):
        yield from (("", item) for item in value)
    elif isinstance(value, list | tuple | deque):
        yield from enumerate(value)
    elif isinstance(value, sqlite3.Connection):
        with suppress(sqlite3.Error):
            yield "rows", digest_bytes("".join(value.iterdump()).encode(errors="replace"))
    elif isinstance(value, MethodType):
        yield value.__name__, value.__self__
    elif isinstance(value, FunctionType):
        yield "name", value.__name__
        yield "defaults", value.__defaults__
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with suppress(ValueError):  # A cell that was never filled.
                yield name, cell.cell_contents
    elif isinstance(value, partial):
        yield from enumerate((value.func, value.args, value.keywords))
    elif hasattr(type(value), "tolist"):  # An array, a tensor or one of their numbers.
        yield "", value.tolist()
    elif is_dataclass(value):
        yield from ((field.name, getattr(value, field.name, None)) for field in fields(value))
    else:
        yield from getattr(value, "__dict__", {}).items()
