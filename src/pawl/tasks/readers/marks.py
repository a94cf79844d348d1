"""Finds the marks, such as `thumbs` or `weight: 0`, that say an answer must not be trained on.

The target itself is never a mark, so `--target label` learns true and false. Where a model's
`output` stands beside an `expected` answer, marks are about the output, and are not applied.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from pawl.core.record import Json
from pawl.tasks.readers.names import names, plain
from pawl.tasks.readers.rows import TableRow, as_field, structured

_GOOD = names(
    "true t yes y up thumbs_up upvote like liked good positive helpful correct right accept "
    "accepted approved chosen desirable pass passed ok 👍 ✅ ✓"
)
_BAD = names(
    "false f no n down thumbs_down thumb_down downvote dislike disliked bad negative unhelpful "
    "not_helpful incorrect wrong reject rejected undesirable fail failed 👎 ❌ ✗"
)

# These can only be about an answer. `_mark_name` takes "is" and "user" off the front of the rest.
_APPROVALS = names("kto_tag kto_label thumbs is_correct is_good desirable")
_REJECTIONS = names("thumbs_down is_bad is_wrong is_incorrect undesirable")
# Beside a reply these are about it. Beside a class, they are as likely to be about the input.
_REPLY_APPROVALS = names(
    "label correct good like liked helpful approved accepted chosen preferred passed success "
    "valid score reward status review_status quality"
)
_REPLY_REJECTIONS = names(
    "bad wrong incorrect invalid rejected dislike disliked downvote downvoted flagged"
)
_RATINGS = names("rating stars feedback feedback_score feedback_type vote verdict reaction")
_THUMBS = names("up down thumbs_up thumbs_down like dislike 👍 👎")
# These keep an answer from being learnt, and do not say that it is wrong.
_TRAINED = names("train training trainable weight loss loss_weight loss_mask step_loss_mask")
_MASKED = names("mask masked")

_NEGATED = _REJECTIONS | _REPLY_REJECTIONS | _MASKED
_ANY = _APPROVALS | _REPLY_APPROVALS | _RATINGS | _TRAINED | _NEGATED
_HOLDERS = names("metadata meta feedback")

_REPLIES = names("answer answers output outputs completion response reply assistant solution")
_MODEL_OUTPUTS = names(
    "output completion response reply prediction predicted generated generation actual "
    "actual_output model_answer model_output model_response"
)


def is_learned(message: Json) -> bool:
    """Tells if a turn may be a reference. `weight: 0` and `train: false` keep it as context."""
    return not any(_is_bad(name, value, 0.5) for _, name, value in _marks_in(message))


def is_trained(message: Json) -> bool:
    """Returns whether a turn is free of masks. It may still be rated as bad."""
    return is_learned({key: value for key, value in message.items() if is_mask(key)})


def is_mask(column: str) -> bool:
    """Returns whether a mark only keeps an answer from being learnt, and does not call it wrong."""
    return _mark_name(column) in _TRAINED | _MASKED


def is_verdict(column: str, values: Sequence[str]) -> bool:
    """Returns whether a column is named like a mark and holds nothing but yes and no."""
    return _mark_name(column) in _ANY and all(map(_is_binary, values))


@dataclass(frozen=True)
class Marks:
    """The columns of a file that judge its answers."""

    names: frozenset[str] = frozenset()
    middles: dict[str, float] = field(default_factory=dict)
    """For a rating on a scale, the lowest value that is not bad."""

    def has(self, column: str) -> bool:
        """Returns whether a column is one of these marks."""
        return _mark_name(column) in self.names

    def against(self, cells: Json) -> str | None:
        """Returns the column that marks this row's answer as bad, if one does."""
        for column, name, value in _marks_in(cells) if self.names else ():
            if name in self.names and _is_bad(name, value, self.middles.get(name, 0.5)):
                return column
        return None

    def rates(self, cells: Json) -> bool:
        """Tells whether anybody has judged this row's answer, as good or as bad."""
        return any(name in self.names and not is_mask(name) for _, name, _ in _marks_in(cells))


def find_marks(
    sample: Sequence[TableRow], answers: Sequence[str], target: str | None, used: set[str]
) -> Marks:
    """Decides which names are marks in this file. `answers` has each sampled row's answer.

    `target` is None for conversations. A mark counts even if it first appears after the sample.
    """
    others = {plain(column) for row in sample for column in row.cells if column not in used}
    own = plain(target.rpartition(".")[2]) if target else "reply"
    if own not in _MODEL_OUTPUTS and others & _MODEL_OUTPUTS:
        return Marks()  # They judge what some model said, and the target is the right answer.
    is_prose = 2 * sum(len(answer.split()) > 3 for answer in answers) > len(answers)
    found = set(_ANY if own in _REPLIES else _APPROVALS | _REJECTIONS)
    found |= names("label") if is_prose else set()
    seen: dict[str, list[tuple[str, str]]] = {}
    for row, answer in zip(sample, answers, strict=True):
        for _, name, value in _marks_in(row.cells):
            seen.setdefault(name, []).append((as_field(value), answer))
    found |= {name for name in _RATINGS if any(_word(v) in _THUMBS for v, _ in seen.get(name, ()))}
    for name in names("train trainable") & seen.keys():
        values = {value for value, _ in seen[name]}
        # Beside a class, a column that is false throughout only says that the file is for testing.
        if all(map(_is_binary, values)) and (is_prose or len(values) > 1):
            found.add(name)
    found -= {_mark_name(column.rpartition(".")[2]) for column in used}
    middles: dict[str, float] = {}
    for name in found & seen.keys() - _TRAINED - _NEGATED:
        numbers = [n for value, _ in seen[name] if (n := _number(value)) is not None]
        if name == "label" and not _is_approval(seen[name]):
            found.remove(name)
        elif (top := max(numbers, default=1)) > 1 and (
            name in _RATINGS or _is_stars(name, numbers)
        ):
            middles[name] = 3 if top <= 5 else 5 if top <= 10 else 50
        elif top > 1:
            middles[name] = 0  # A count of votes, or a score on a scale that is not known.
        elif min(numbers, default=0) < 0:
            middles[name] = 0
    return Marks(frozenset(found), middles)


def _is_stars(name: str, numbers: list[float]) -> bool:
    """Tells if a score is on a scale from 1 to 5 or to 10. A count of votes has no such bounds."""
    return name in names("score quality") and min(numbers) >= 1 and max(numbers) <= 10


def _is_approval(labelled: list[tuple[str, str]]) -> bool:
    """Returns whether a "label" judges the answer, rather than naming a topic or a class."""
    labels = {label for label, _ in labelled}
    if not all(map(_is_binary, labels)):
        return False
    spelled_out = len({answer for _, answer in labelled}) == len(set(labelled)) == len(labels) == 2
    return not (spelled_out and len(labelled) > 2) and not any(
        plain(label) == plain(answer) for label, answer in labelled
    )


@lru_cache(maxsize=4096)
def _mark_name(column: str) -> str:
    """Returns one name for a mark's spellings: `User thumbs up/down` is `thumbs`."""
    name = plain(column)
    if re.search("thumb(?!nail|url|path|print)|👍|👎", name):
        is_down = re.search("down|👎", name) and not re.search("up|👍", name)
        return "thumbsdown" if is_down else "thumbs"
    return name if name in _ANY else re.sub("^(is|was|user|human|answer|response|reply)", "", name)


def _marks_in(cells: Json, nested: bool = False) -> Iterator[tuple[str, str, Any]]:
    """Yields the column, plain name and value of each mark, in `metadata` too."""
    for column, value in cells.items():
        name = _mark_name(column)
        if not nested and name in _HOLDERS and isinstance(inner := structured(value), dict):
            yield from _marks_in(inner, nested=True)
        elif name in _ANY and isinstance(value, str | int | float) and as_field(value):
            yield column, name, value


def _is_bad(name: str, value: Any, middle: float) -> bool:
    text = as_field(value)
    number, word = _number(text), _word(text)
    if name in _NEGATED:
        ticked = word in ("true", "t", "yes", "y", "x", "✓", "✅", "👎", "down", "thumbsdown")
        return ticked or (number is not None and number > 0)
    if number is not None:
        return number == 0 if name in _TRAINED else number < middle
    return word in _BAD


def _is_binary(text: str) -> bool:
    return _word(text) in _GOOD | _BAD or _number(text) in (-1, 0, 1)


def _word(text: str) -> str:
    return text[0] if text.startswith(("👍", "👎")) else plain(text[:40])


def _number(text: str) -> float | None:
    if share := re.fullmatch(r"(\d{1,3}(?:\.\d)?) ?(?:/|out of) ?([1-9]\d{0,2})", text):
        return float(share[1]) / float(share[2])
    with suppress(ValueError):
        return float(text.replace("\u2212", "-").replace(",", "."))
    return None
