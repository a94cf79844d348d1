"""Reads CSV, TSV and Excel files: first into a grid of cells, and then into rows under a header.

The `csv` module and openpyxl do the parsing. The separator, the sheet and the header are chosen by
where the expected column names are. `csv.Sniffer` knows nothing of those names, and cannot find a
header below a title.
"""

import csv
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

from pawl.core.errors import InputError
from pawl.tasks.readers.files import MAX_FILE_BYTES, read_lines, suffix
from pawl.tasks.readers.names import ColumnSpec
from pawl.tasks.readers.rows import Skipped, Table, TableRow, as_text, check_row_limit, quoted

Line = tuple[int, list[str]]
"""A line's number and its cells."""

HEAD = 200
_HEADER_WITHIN = 30
_PREAMBLE = 8


def grid_table(
    path: Path, format: str, lines: Iterator[Line | Skipped], sought: ColumnSpec, notes: list[str]
) -> Table:
    """Finds the header in a grid, and returns the rows below it."""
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


def likeness(head: Sequence[Line], sought: ColumnSpec) -> tuple[int, int]:
    """Rates a grid as the table: by the expected names in it, and then by its regular rows."""
    found = [sought.found_in(cells) for _, cells in head[:_HEADER_WITHIN] if _filled(cells) > 1]
    widths = Counter(len(cells) for _, cells in head if _filled(cells) > 1)
    return max(found, default=0), max(widths.values(), default=0)


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _used(cells: list[str]) -> int:
    """Counts the cells, without the empty ones at the end."""
    return next((n for n in range(len(cells), 0, -1) if cells[n - 1].strip()), 0)


def _header_at(path: Path, head: list[Line], sought: ColumnSpec) -> int:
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
        mend="Name the columns with --input and --target, or delete the rows above the header.",
    )


def _is_data(cells: list[str], below: Sequence[Line], sought: ColumnSpec) -> bool:
    """Returns whether the first row of a table is a row like the others."""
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


def _column_names(path: Path, line: Line, sought: ColumnSpec) -> list[str]:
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
) -> Iterator[TableRow | Skipped]:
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
            yield TableRow(number, dict(zip(header, padded, strict=False)))


MAX_CELL = 10_000_000
"""Characters in one cell of a CSV file."""

_FORMATS = {",": "CSV", "\t": "TSV", ";": "CSV with semicolons", "|": "CSV with bars"}
_PREFACE = re.compile(r'(```\w*|"?sep=."?)\s*', re.IGNORECASE)


def read_delimited(path: Path, sought: ColumnSpec) -> Table:
    """Reads a file whose cells are separated by commas, tabs, semicolons or bars."""
    csv.field_size_limit(MAX_CELL)
    separator = _separator(path, sought)
    notes = []
    quotes = separator != "\t" or _is_quoted_well(path)
    if not quotes:
        notes.append("Quotation marks do not enclose the cells, so they were read as text.")
    # What is wrong with a row is reported when the row is read.
    with suppress(csv.Error):
        cells = csv.reader(
            read_lines(path),
            delimiter=separator,
            quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE,
            skipinitialspace=True,
        )
        check_row_limit(path, (row for row in cells if any(row)), header=1)
    return grid_table(path, _FORMATS[separator], _csv_grid(path, separator, quotes), sought, notes)


def _csv_lines(path: Path) -> Iterator[str]:
    """Yields the lines, with Excel's `sep=` line and a code fence around them blanked."""
    lines = read_lines(path)
    first = next(lines, "")
    yield "\n" if _PREFACE.fullmatch(first) else first
    held: list[str] = []
    for line in lines:
        if held and not line.strip():
            held.append(line)
            continue
        yield from held
        held = [line] if first.startswith("```") and line.strip() == "```" else []
        if not held:
            yield line


def _separator(path: Path, sought: ColumnSpec) -> str:
    start = list(islice(_csv_lines(path), HEAD))

    def merit(separator: str) -> tuple[bool, int, int]:
        head: list[Line] = []
        with suppress(csv.Error):
            head.extend(enumerate(csv.reader(start, delimiter=separator, skipinitialspace=True)))
        found, regular = likeness(head, sought)
        return found == len(sought.roles), regular, found

    # `max` keeps the first of equals. Text has commas far more often than it has tabs.
    return max(",\t;|" if suffix(path) == ".csv" else "\t,;|", key=merit)


def _is_quoted_well(path: Path) -> bool:
    """Returns whether a TSV file quotes cells as spreadsheets do. Most scripts quote nothing."""
    try:
        for _ in csv.reader(_csv_lines(path), delimiter="\t", strict=True):
            pass
    except csv.Error:
        return False
    return True


def _csv_grid(path: Path, separator: str, quotes: bool) -> Iterator[Line | Skipped]:
    last = ""

    def remembered() -> Iterator[str]:
        nonlocal last
        for line in _csv_lines(path):
            last = line
            yield line

    reader = csv.reader(
        remembered(),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE,
        skipinitialspace=separator != "\t",
        strict=True,
    )
    while True:
        number = reader.line_num + 1
        try:
            yield number, next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            if "field limit" in str(error):
                cause = f"A cell is longer than the limit of {MAX_CELL:,} characters."
                mend = "Shorten it, or close its quotation mark."
                raise InputError(cause, file=path, line=number, mend=mend) from None
            # Where the marks do not pair up within one line, the row's end cannot be told.
            if reader.line_num > number or last.count('"') % 2:
                cause = "A quotation mark opens a cell here and is not closed at the cell's end."
                mend = 'Close it. Inside a quoted cell, write " as "".'
                raise InputError(cause, file=path, line=number, mend=mend) from None
            yield Skipped(number, 'text follows a closing quotation mark (inside a cell, write "")')


# Excel writes control characters as `_x000D_`, and openpyxl leaves them so.
_ESCAPE = re.compile(r"_x(00[01][0-9A-F])_")
_PADDED = re.compile(r"0{2,}")
_PERCENT = re.compile(r"0(\.0+)?%")
_SHEET = re.compile(r"xl/worksheets/[^/]+\.xml")
_ROW_END = re.compile(rb"</(?:\w+:)?row>")
_VALUE = re.compile(rb"[^>]</(?:\w+:)?[vt]>")


def read_workbook(path: Path, sought: ColumnSpec) -> Table:
    """Reads the sheet of an .xlsx file that looks most like the table."""
    notes: list[str] = []
    return Table("Excel workbook", _workbook_rows(path, sought, notes), notes)


def _workbook_rows(
    path: Path, sought: ColumnSpec, notes: list[str]
) -> Iterator[TableRow | Skipped]:
    import openpyxl

    # Given a path instead of a file, openpyxl judges the format by the extension.
    with path.open("rb") as file:
        with _reporting(path):
            archive = zipfile.ZipFile(file)
            if sum(part.file_size for part in archive.infolist()) > MAX_FILE_BYTES:
                cause = f"Unpacked, it is larger than the limit of {MAX_FILE_BYTES // 2**20:,} MB."
                raise InputError(cause, file=path, mend="Give a part of it.")
            for name in filter(_SHEET.fullmatch, archive.namelist()):
                check_row_limit(path, _filled_rows(archive, name), header=1)
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        if not sheets:
            return
        chosen = max(sheets, key=lambda sheet: _sheet_merit(path, sheet, sought))
        if others := [quoted(sheet.title) for sheet in book.worksheets if sheet is not chosen]:
            notes.append(f"Read the sheet {quoted(chosen.title)}, and not {', '.join(others)}.")
        yield from grid_table(path, "", _sheet_grid(path, chosen), sought, notes).rows


def _filled_rows(archive: zipfile.ZipFile, sheet: str) -> Iterator[bytes]:
    """Yields a sheet's filled rows as unparsed XML. openpyxl is too slow to count them."""
    rest = b""
    with archive.open(sheet) as xml:
        while chunk := xml.read(2**20):
            *rows, rest = _ROW_END.split(rest[-(2**16) :] + chunk)
            yield from filter(_VALUE.search, rows)


def _sheet_merit(path: Path, sheet: Any, sought: ColumnSpec) -> tuple[bool, int]:
    """Ranks a sheet. The first that names the columns is best, and of the rest the fullest."""
    found, regular = likeness(list(islice(_sheet_grid(path, sheet), HEAD)), sought)
    return (True, min(regular, 2)) if found == len(sought.roles) else (False, regular)


def _sheet_grid(path: Path, sheet: Any) -> Iterator[Line]:
    # Some exporters state a wrong size, and openpyxl would stop there.
    sheet.reset_dimensions()
    rows = enumerate(sheet.iter_rows(), 1)
    while True:
        with _reporting(path):
            lines = [(n, [_cell_text(cell) for cell in cells]) for n, cells in islice(rows, HEAD)]
        if not lines:
            return
        yield from lines


def _cell_text(cell: Any) -> str:
    """Returns a cell as the sheet shows it, where a number's format is part of its meaning."""
    value = cell.value
    if value is None or cell.data_type == "e":
        return ""
    if isinstance(value, str):
        return _ESCAPE.sub(lambda match: chr(int(match[1], 16)), value)
    if isinstance(value, bool):
        return str(value).upper()
    if not isinstance(value, int | float):
        return as_text(value)
    if _PERCENT.fullmatch(cell.number_format):
        return f"{value * 100:.15g}%"
    # Excel keeps 15 digits. Any more are noise from binary fractions.
    text = str(value) if isinstance(value, int) else f"{value:.15g}"
    return text.zfill(len(cell.number_format)) if _PADDED.fullmatch(cell.number_format) else text


@contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except InputError:
        raise
    # A damaged workbook raises whatever the zip, XML or number parser beneath happens to.
    except Exception as error:
        cause = f"This is not a whole .xlsx workbook ({error})."
        raise InputError(cause, file=path, mend="Save it again as .xlsx or CSV.") from None
