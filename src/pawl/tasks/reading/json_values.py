"""The values in a JSON or JSON Lines file, one at a time, each with its line."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pawl.core.errors import InputError
from pawl.tasks.reading.cells import TOO_DEEP
from pawl.tasks.reading.text import read_lines

_DECODER = json.JSONDecoder(strict=False)
_GAP = re.compile(r"[\s,]*")
_CHUNK = 2**18


def json_lines(path: Path) -> Iterator[str]:
    """The lines, with comments and code fences blanked. No line of JSON begins as they do."""
    for line in read_lines(path):
        yield "\n" if line.lstrip().startswith(("//", "```")) else line


def json_values(path: Path) -> Iterator[tuple[int, Any]]:
    """The items of a top-level list, or else the top-level values."""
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
        """The next character that is no space or comma, or nothing at the end of the file."""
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
