"""Writes docstrings and tables as GitHub's Markdown."""

import re
from collections.abc import Iterable, Sequence

_ENTRY = re.compile(r"^- (`[^`]+`): (.*?)(?=^- |\Z)", re.MULTILINE | re.DOTALL)


def line(text: str) -> str:
    """Joins the lines of a text, and escapes what would be markup outside its code spans."""
    pieces = " ".join(text.split()).split("`")
    pieces[::2] = [piece.replace("<", "&lt;").replace("*", "\\*") for piece in pieces[::2]]
    return "`".join(pieces)


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Returns a table, or nothing if there are no rows."""
    body = [[line(cell).replace("|", "\\|") for cell in row] for row in rows]
    lines = (f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *body))
    return "\n".join(lines) if body else ""


def entries(text: str) -> list[tuple[str, str]]:
    """Returns the names and meanings in a docstring's list, whose items are "- `name`: meaning"."""
    return _ENTRY.findall(text)


def prose(text: str, named: str = "Name") -> str:
    """Returns a docstring's paragraphs. A list of names becomes a table, with the head `named`."""
    return "\n\n".join(
        table((named, "Meaning"), entries(each)) or line(each) for each in text.split("\n\n")
    )


def link(heading: str) -> str:
    """Returns a link to a heading of the same page."""
    return f"[{heading}]({anchor(heading)})"


def anchor(heading: str) -> str:
    return "#" + re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
