"""A rubric's criteria, and the form in which a judge grades an answer on each of them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from pawl.core.record import Json
from pawl.core.safe_json import JsonError, parse_json_prefix
from pawl.core.tasks import Score

DEFAULT = "An answer is good if it is correct, does what was asked, and says nothing needless."
TOP = 4
"""The grade of an answer that meets a criterion fully."""
TOKENS_FOR_A_CRITERION = 128
_LONGEST_REASON = 300
_MOST_CRITERIA = 12
"""Items of a judge's rubric that are graded separately. A longer list is graded as one
criterion."""
_QUOTED = 80
_ITEM = re.compile(r"(?:[-*•]|\d{1,2}[.)])\s+(?=\S)")
_FEEDBACK_LINE = re.compile(rf"([0-{TOP}])/{TOP} for “(.*?)”: (.*)")
_GRADES = {str(grade): grade for grade in range(TOP + 1)}


@dataclass(frozen=True)
class Grade:
    """How well an answer meets one criterion."""

    criterion: str
    grade: int
    reason: str


def criteria(rubric: str) -> tuple[str, ...]:
    """Returns the items of the rubric's list. A rubric with no list is one criterion.

    So is one with a very long list, or with a list of what each grade means.
    """
    items: list[str] = []
    depth, is_open = None, False
    for line in rubric.splitlines():
        text = line.strip()
        indent = len(line) - len(line.lstrip())
        if (mark := _ITEM.match(text)) and (depth is None or indent <= depth):
            items.append(text[mark.end() :])
            depth, is_open = indent, True
        elif is_open and text and depth is not None and indent > depth:
            items[-1] += f" {text}"
        elif text:
            is_open = False
    is_scale = all(re.match(r"\W*(?:score |grade )?\d+\W*[:=(]", item, re.I) for item in items)
    if is_scale or not 1 < len(items) <= _MOST_CRITERIA:
        return (" ".join(rubric.split()) or DEFAULT,)
    return tuple(items)


def instructions(listed: Sequence[str]) -> str:
    """Tells a judge what to grade, and how to reply."""
    numbered = [f"{n}. {text}" for n, text in enumerate(listed, 1)]
    what = "\n".join(numbered if len(listed) > 1 else ["1. The rubric as a whole."])
    form = ", ".join(f'"{n}": {{"reason": "...", "score": N}}' for n in range(1, len(listed) + 1))
    return (
        f"Grade the answer on each criterion:\n{what}\n\n"
        "For each, first give your reason in one short sentence that names what the answer gets "
        f"wrong, if anything. Then give a score N from 0 (not met at all) to {TOP} (fully met). "
        f"Reply with this JSON, and nothing else:\n{{{form}}}"
    )


def schema(listed: Sequence[str]) -> Json:
    """Returns the JSON Schema of the reply. A reason comes before its score, and so informs it."""

    def closed(properties: Json) -> Json:
        keys = {"properties": properties, "required": list(properties)}
        return {"type": "object", **keys, "additionalProperties": False}

    reason = {"type": "string", "maxLength": _LONGEST_REASON}
    one = closed({"reason": reason, "score": {"enum": list(_GRADES.values())}})
    return closed({str(n): one for n in range(1, len(listed) + 1)})


def read_grades(listed: Sequence[str], reply: str) -> list[Grade] | None:
    """Reads a grade for every criterion from a reply, or returns None.

    The JSON must open the reply, since prose might quote an answer that holds grades of its own.
    """
    text = re.sub(r"^```(?:json)?\s*", "", reply.strip(), flags=re.IGNORECASE)
    if len(listed) == 1 and (digit := text.strip("*.")) in _GRADES:
        return [Grade(listed[0], _GRADES[digit], "")]
    try:
        given, _ = parse_json_prefix(text)
    except JsonError:
        return None
    if not isinstance(given, dict):
        return None
    found = []
    for n, criterion in enumerate(listed, 1):
        match given.get(str(n), given if len(listed) == 1 else None):
            case {"score": score, "reason": str(reason)} if str(score) in _GRADES:
                found.append(Grade(criterion, _GRADES[str(score)], " ".join(reason.split())))
            case _:
                return None
    return found


def as_score(grades: Sequence[Grade]) -> Score:
    """Returns the mean of the grades from 0 to 1, with a line of feedback for each criterion."""
    lines = (
        f"{each.grade}/{TOP} for “{_start(each.criterion)}”: {each.reason}"
        for each in grades
        if each.reason.strip(".… ")  # A small model copies the form's dots.
    )
    return Score(fmean(each.grade for each in grades) / TOP, "\n".join(lines))


def grades_in(feedback: str) -> list[Grade]:
    """Reads back the grades that `as_score` wrote. Any other feedback has none."""
    lines = [_FEEDBACK_LINE.fullmatch(line) for line in feedback.split("\n")]
    grades = [Grade(line[2], int(line[1]), line[3]) for line in lines if line]
    return grades if all(lines) else []


def _start(criterion: str) -> str:
    return criterion if len(criterion) <= _QUOTED else f"{criterion[:_QUOTED]}…"
