"""Escapes text for GitHub's Markdown, so that what users and models wrote stays text."""

import re
from collections.abc import Sequence

from pawl.cli.terminal import escaped

_MARKUP = re.compile(r"[\\`*_~\[\]<>&|$]")
# GitHub makes mentions, references, links and emoji even of escaped text. A word joiner stops it.
_LINKING = re.compile(r"@|(?:#|GH-)(?=\d)|:(?=//|[\w+-]+:)|www(?=\.)", re.IGNORECASE)
_SURROGATE = re.compile("[\ud800-\udfff]")


def inline(text: str) -> str:
    """Escapes text for a paragraph's middle or a table's cell. Line ends become breaks."""
    apart = _LINKING.sub("\\g<0>\u2060", _printable(text))
    return _MARKUP.sub(lambda mark: f"&#{ord(mark[0])};", apart).replace("\n", "<br>")


def fenced(lines: Sequence[str], language: str) -> str:
    """Writes a code block, whose fence is longer than any that it holds."""
    text = _printable("\n".join(lines))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def _printable(text: str) -> str:
    return _SURROGATE.sub("\ufffd", escaped(text))
