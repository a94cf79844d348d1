"""The README and the manual, taken apart."""

import re
import shlex
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = {"README.md": ROOT / "README.md"} | {
    page.relative_to(DOCS).as_posix(): page for page in sorted(DOCS.rglob("*.md"))
}
_FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class Block:
    page: str
    language: str
    text: str

    def commands(self):
        """Each as its words. In a transcript, only the lines that are typed."""
        lines = self.text.replace("\\\n", " ").splitlines()
        if self.language == "console":
            lines = [line[2:] for line in lines if line.startswith("$ ")]
        return [words for line in lines if (words := shlex.split(line, comments=True))]


def text_of(page):
    return PAGES[page].read_text(encoding="utf-8")


def prose(page):
    return _FENCE.sub("", text_of(page))


def blocks(*languages, page=None):
    return [
        Block(name, found[1], textwrap.dedent(found[2]))
        for name in ([page] if page else PAGES)
        for found in _FENCE.finditer(text_of(name))
        if found[1] in languages
    ]


def block(page, holding):
    """The one example on the page that holds this text."""
    [found] = [
        each
        for each in blocks("sh", "console", "python", "toml", "text", "json", page=page)
        if holding in each.text
    ]
    return found


def spans(page):
    """What the prose sets in code."""
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]
