"""Rows from a grid of cells, as in a CSV file or a sheet: where the header is, and what follows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice, pairwise
from pathlib import Path

from pawl.core.errors import InputError
from pawl.tasks.reading.cells import as_text, quoted
from pawl.tasks.reading.names import Sought
from pawl.tasks.reading.rows import Row, Skipped, Table

Line = tuple[int, list[str]]
"""A line's number and its cells."""

HEAD = 200
_HEADER_WITHIN = 30
_PREAMBLE = 8


def grid_table(
    path: Path, format: str, lines: Iterator[Line | Skipped], sought: Sought, notes: list[str]
) -> Table:
    start = list(islice(lines, HEAD))
    head = [line for line in start if not isinstance(line, Skipped)]
    if not any(_filled(cells) for _, cells in head):
        return Table(format, (line for line in start if isinstance(line, Skipped)), notes)
    at = _header_at(path, head, sought)
    number, cells = head[at]
    if above := sum(bool(_filled(cells)) for _, cells in head[:at]):
        notes.append(f"The table starts on line {number}. Rows above it, left out: {above}.")
    if _is_data(cells, head[at + 1 :], sought):
        notes.append("The first row was read as data, not as a header, so columns go by number.")
        header, first = [str(n + 1) for n in range(_used(cells))], number
    else:
        header, first = _column_names(path, head[at], sought), number + 1
    return Table(format, _rows(chain(start, lines), header, first), notes)


def likeness(head: Sequence[Line], sought: Sought) -> tuple[int, int]:
    """How much a grid looks like the table: the sought names in it, then its regular rows."""
    found = [sought.found_in(cells) for _, cells in head[:_HEADER_WITHIN] if _filled(cells) > 1]
    widths = Counter(len(cells) for _, cells in head if _filled(cells) > 1)
    return max(found, default=0), max(widths.values(), default=0)


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _used(cells: list[str]) -> int:
    """How many cells there are without the empty ones at the end."""
    return next((n for n in range(len(cells), 0, -1) if cells[n - 1].strip()), 0)


def _header_at(path: Path, head: list[Line], sought: Sought) -> int:
    filled = [at for at, (_, cells) in enumerate(head) if _filled(cells)]
    usual = Counter(_filled(head[at][1]) for at in filled).most_common(1)[0][0]
    for at in filled[:_HEADER_WITHIN]:
        cells = head[at][1]
        if sought.found_in(cells) == len(sought.roles) and _filled(cells) >= min(usual, 2):
            return at
    # A title is narrower than the table. A header may lack one name, that of an index column.
    first = next(at for at in filled if _filled(head[at][1]) >= max(usual - 1, min(usual, 2)))
    # Details of an export can be as wide as the table, but an empty row sets them apart.
    after_gap = next((b for a, b in pairwise(filled) if b > a + 1 > first), 0)
    if sought.by_number or not first < after_gap <= first + _PREAMBLE:
        return first
    if _is_data(head[after_gap][1], [*head[first:after_gap], *head[after_gap + 1 :]], sought):
        return first
    found, found_later = (sought.found_in(head[at][1]) for at in (first, after_gap))
    if found != found_later:
        return first if found > found_later else after_gap
    raise InputError(
        f"The header may be this line or line {head[after_gap][0]}.",
        file=path,
        line=head[first][0],
        mend="Name the columns with --input and --target, or delete what stands above the header.",
    )


def _is_data(cells: list[str], below: Sequence[Line], sought: Sought) -> bool:
    """Whether the first row of a table is a row like the others."""
    if sought.found_in(cells) == len(sought.roles):
        return False
    recurs = any(
        cell.strip() and cell == other
        for _, others in below
        if others != cells
        for cell, other in zip(cells, others, strict=False)
    )
    if sought.found_in(cells):
        return recurs and _filled(cells) == 2
    prose = any(len(cell.split()) > 4 or cell.rstrip().endswith(("?", "!")) for cell in cells)
    return recurs or prose or sought.by_number


def _column_names(path: Path, line: Line, sought: Sought) -> list[str]:
    number, cells = line
    header: dict[str, None] = {}
    for position, cell in enumerate(cells[: _used(cells)], 1):
        name = as_text(cell) or str(position)
        if name in header and sought.found_in([name]):
            cause = f"Two columns are named {quoted(name)}."
            raise InputError(cause, file=path, line=number, mend="Rename one of them.")
        while name in header:
            name = f"{name} ({position})"
        header[name] = None
    return list(header)


def _rows(
    lines: Iterator[Line | Skipped], header: list[str], first: int
) -> Iterator[Row | Skipped]:
    for line in lines:
        if isinstance(line, Skipped):
            yield line
            continue
        number, cells = line
        used = _used(cells)
        if number < first or not used:
            continue
        if used > len(header):
            reason = "more cells than the header has (put quotes around text that has a separator)"
            yield Skipped(number, reason)
        elif number > first and [cell.strip() for cell in cells[:used]] == header:
            yield Skipped(number, "the header again")
        else:
            padded = cells + [""] * (len(header) - len(cells))
            yield Row(number, dict(zip(header, padded, strict=False)))
