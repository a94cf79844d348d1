"""Rows, whatever kind of file they came from."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from pawl.core.record import Json


@dataclass(frozen=True, slots=True)
class Row:
    line: int
    """Where the row begins: a line of text, or a row of a sheet or a Parquet file."""
    cells: Json


@dataclass(frozen=True, slots=True)
class Skipped:
    line: int
    reason: str
    """Rows with the same fault have the same reason, so that they can be listed together."""


@dataclass(frozen=True)
class Table:
    format: str
    rows: Iterator[Row | Skipped]
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Series:
    """One prompt's, provider's or scorer's results."""

    name: str
    values: dict[str, list[Any]]
    """By id: what each repeat scored, as the file has it."""


class RowError(Exception):
    """One row cannot be used. The message is the reason, as a phrase."""
