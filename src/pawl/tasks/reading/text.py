"""Files as text."""

import codecs
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path

from pawl.core.errors import InputError

MAX_FILE_BYTES = 2 * 2**30
MAX_TEXT_BYTES = 16 * 2**20

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def read_text(path: Path) -> str:
    """A small file, such as a prompt, with every line end as `\\n` and nothing else changed."""
    first_bytes(path, limit=MAX_TEXT_BYTES)
    return "".join(read_lines(path))


def first_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    """The start of a file, once it is known to be readable and of a size that can be used."""
    with _reporting(path):
        if path.is_dir():
            raise InputError("This is a folder.", file=path, mend="Name a file in it.")
        if path.exists() and not path.is_file():
            raise InputError("This is a pipe or a device.", file=path, mend="Save it as a file.")
        if path.stat().st_size > limit:
            cause = f"The file is larger than the limit of {limit // 2**20:,} MB."
            raise InputError(cause, file=path, mend="Give a part of it.")
        with path.open("rb") as file:
            return file.read(64)


def read_lines(path: Path) -> Generator[str, None, None]:
    """The lines of a file in UTF-8, or in the encoding that its byte-order mark names."""
    start = first_bytes(path)
    encoding = next((name for mark, name in _MARKS.items() if start.startswith(mark)), "utf-8")
    if encoding == "utf-8" and start.count(0) > len(start) // 4:
        raise _not_unicode(path, line=1)
    with _reporting(path), path.open(encoding=encoding) as file:
        try:
            for line in file:
                # Files that were joined end to end have a mark at each seam.
                yield line.removeprefix("\ufeff")
        except UnicodeError:
            raise _not_unicode(path, _first_undecodable(path, encoding)) from None


def _first_undecodable(path: Path, encoding: str) -> int | None:
    with path.open(encoding=encoding, errors="replace") as file:
        return next((number for number, line in enumerate(file, 1) if "\ufffd" in line), None)


def _not_unicode(path: Path, line: int | None) -> InputError:
    return InputError(
        "This is not UTF-8 text, and the file does not say which encoding it has.",
        file=path,
        line=line,
        mend='Save it as UTF-8 (in Excel, "CSV UTF-8" or .xlsx).',
    )


@contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"The file cannot be read: {error.strerror or error}."
        raise InputError(cause, file=path, mend="Check its path and permissions.") from None
