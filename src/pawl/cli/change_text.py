"""Writes a pull request's difference and its broken answers as Markdown, within a given size."""

from collections.abc import Sequence
from itertools import takewhile
from typing import TYPE_CHECKING

from pawl.cli.markdown import fenced, inline
from pawl.core.episodes import Episode

if TYPE_CHECKING:
    from pawl.gate.regression import BrokenAnswer

_LINE_CHARACTERS = 500
_CELL_CHARACTERS = 400
_ROWS = 25


def difference(lines: Sequence[str], room: int) -> list[str]:
    """Returns the paragraphs that show a diff, with as many of its lines as fit."""
    kept = [_clip(line, _LINE_CHARACTERS) for line in lines[: room // 2]]
    while kept and len(fenced(kept, "diff")) > room:
        kept = kept[: len(kept) * 9 // 10]
    rest = [f"The other {len(lines) - len(kept):,} lines do not fit."] * (len(kept) < len(lines))
    return ["#### What changed", fenced(kept, "diff"), *rest] if kept else []


def broken_answers(broken: Sequence["BrokenAnswer"], room: int) -> list[str]:
    """Returns the paragraphs that set the two pairs' answers side by side, as many as fit."""
    has_reference = any(each.task.references for each in broken[:_ROWS])
    heads = ["Task", *["Expected"] * has_reference, "Before", "After"]
    rows = [f"| {' | '.join(heads)} |", "|---" * len(heads) + "|"]
    for each in broken[:_ROWS]:
        expected = "".join(reference.text() for reference in each.task.references[:1])
        given = [each.task.request.user_text(), *[expected] * has_reference]
        cells = [_clip(text, _CELL_CHARACTERS) for text in given] + _answers(each)
        row = f"| {' | '.join(inline(cell.strip()) for cell in cells)} |"
        if sum(len(line) + 1 for line in rows) + len(row) > room:
            break
        rows.append(row)
    if not (shown := len(rows) - 2):
        return []
    count = f"{len(broken):,}" if shown == len(broken) else f"{shown:,} of {len(broken):,}"
    return [f"#### Broken answers: {count}", "\n".join(rows)]


def _answers(broken: "BrokenAnswer") -> list[str]:
    """Returns both answers. Long ones are cut to the place where they part."""
    texts = [_answer(episode) for episode in (broken.before, broken.after)]
    start = 0
    if max(map(len, texts)) > _CELL_CHARACTERS:
        same = takewhile(lambda both: both[0] == both[1], zip(*texts, strict=False))
        start = max(0, sum(1 for _ in same) - _CELL_CHARACTERS // 4)
    return ["..." * bool(start) + _clip(text[start:], _CELL_CHARACTERS) for text in texts]


def _answer(episode: Episode) -> str:
    crashes = [f": {event.name}" for event in episode.events if event.kind == "crashed"]
    return episode.answer.text().strip() or f"(no answer, {episode.ending}{''.join(crashes[-1:])})"


def _clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}..."
