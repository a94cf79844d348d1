"""Opens a data file, which may be gzipped, and streams its lines or its JSON values.

JSON is parsed one value at a time, so that each row of a large array has a line number and the
whole file is never in memory.
"""

import gzip
import json
import re
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import lru_cache
from io import BufferedIOBase
from pathlib import Path
from typing import Any

from pawl.core.decoding import as_unicode
from pawl.core.errors import InputError
from pawl.tasks.readers.rows import TOO_DEEP

MAX_FILE_BYTES = 2 * 2**30
"""Bytes in a file of tasks, packed or unpacked."""
MAX_TEXT_BYTES = 16 * 2**20
"""Bytes in a file of a prompt, tools or settings."""

_GZIP = b"\x1f\x8b"


def read_text(path: Path) -> str:
    """Reads a small file, such as a prompt, with every line end as `\\n` and no other change."""
    first_bytes(path, limit=MAX_TEXT_BYTES)
    return "".join(read_lines(path))


def first_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    """Checks that a file is of a usable size, and returns its start, unpacked if it is gzip."""
    with _reporting(path):
        if path.is_dir():
            raise InputError("This is a folder.", file=path, mend="Name a file in it.")
        if path.exists() and not path.is_file():
            raise InputError("This is a pipe or a device.", file=path, mend="Save it as a file.")
        if (status := path.stat()).st_size > limit:
            cause = f"The file is larger than the limit of {limit // 2**20:,} MB."
            raise InputError(cause, file=path, mend="Give a part of it.")
        if is_compressed(path) and _unpacks_past(path, limit, status.st_mtime_ns, status.st_size):
            cause = f"Unpacked, it is larger than the limit of {limit // 2**20:,} MB."
            raise InputError(cause, file=path, mend="Give a part of it.")
        with _open(path) as file:
            return bytes(file.read(64))


def is_compressed(path: Path) -> bool:
    """Returns whether a file is gzip, whatever its name."""
    with path.open("rb") as file:
        return file.read(len(_GZIP)) == _GZIP


def suffix(path: Path) -> str:
    """Returns the extension in lower case, and for `rows.csv.gz` that of the file inside."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _open(path: Path) -> BufferedIOBase:
    return gzip.open(path) if is_compressed(path) else path.open("rb")


@lru_cache(maxsize=8)
def _unpacks_past(path: Path, limit: int, *version: int) -> bool:
    """Measures the content without keeping it. `version` tells the cache when the file changes."""
    with gzip.open(path) as file:
        return file.seek(limit + 1) > limit


def read_lines(path: Path) -> Generator[str, None, None]:
    """Yields the lines of a file in UTF-8, or in the encoding that its byte-order mark names."""
    first_bytes(path)
    with _reporting(path), _open(path) as source, as_unicode(source, path) as text:
        # Files that were joined end to end have a mark at each seam.
        yield from (line.removeprefix("\ufeff") for line in text)


@contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        cause = f"This is not a whole gzip file ({error})."
        raise InputError(cause, file=path, mend="Export or download it again.") from None
    except OSError as error:
        cause = f"The file cannot be read: {error.strerror or error}."
        raise InputError(cause, file=path, mend="Check its path and permissions.") from None


_DECODER = json.JSONDecoder(strict=False)
_GAP = re.compile(r"[\s,]*")
_CHUNK = 2**18


def json_lines(path: Path) -> Iterator[str]:
    """Yields the lines with comments and code fences blanked. No line of JSON begins as they do."""
    for line in read_lines(path):
        yield "\n" if line.lstrip().startswith(("//", "```")) else line


def json_values(path: Path) -> Iterator[tuple[int, Any]]:
    """Yields the items of a top-level list, or else the top-level values, each with its line."""
    window = _Window(path)
    while start := window.peek():
        if start != "[":
            yield window.line, window.value()
            continue
        window.advance(window.at + 1)
        while (start := window.peek()) != "]":
            if not start:
                cause = "The file ends before its list does."
                mend = "It may have been cut short: export or download it again."
                raise InputError(cause, file=path, line=window.line, mend=mend)
            yield window.line, window.value()
        window.advance(window.at + 1)


class _Window:
    """The part of a file that is being parsed. It always ends at the end of a line."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lines = json_lines(path)
        self.text = ""
        self.at = 0
        self.line = 1

    def advance(self, to: int) -> None:
        self.line += self.text.count("\n", self.at, to)
        self.at = to

    def peek(self) -> str:
        """Returns the next character that is no space or comma, or "" at the end of the file."""
        while True:
            gap = _GAP.match(self.text, self.at)
            self.advance(gap.end() if gap else self.at)
            if self.at < len(self.text) or not self._grow():
                return self.text[self.at : self.at + 1]

    def value(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self.text, self.at)
            except json.JSONDecodeError as error:
                cut_short = error.pos == len(self.text) or error.msg.startswith("Unterminated")
                if cut_short and self._grow():
                    continue
                self.advance(error.pos)
                cause = f"This is not valid JSON: {error.msg.removesuffix(' at')}"
                mend = "JSON has double quotes, and commas only between items."
                raise self._error(f"{cause} at column {error.colno}.", mend) from None
            except RecursionError:
                raise self._error(f"{TOO_DEEP}.", "Flatten it.") from None
            except ValueError:
                raise self._error("A number has too many digits.", "Put it in quotes.") from None
            self.advance(end)
            return value

    def _grow(self) -> bool:
        """Doubles what is unread, so that parsing a long value again stays linear."""
        parts = [self.text[self.at :]] if self.at < len(self.text) else []
        kept, wanted = len(parts), max(_CHUNK, len(self.text) - self.at)
        for line in self.lines:
            parts.append(line)
            wanted -= len(line)
            if wanted <= 0:
                break
        if len(parts) == kept:
            return False
        self.text, self.at = "".join(parts), 0
        return True

    def _error(self, cause: str, mend: str) -> InputError:
        return InputError(cause, file=self.path, line=self.line, mend=mend)
