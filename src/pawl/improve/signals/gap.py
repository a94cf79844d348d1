"""The generation-verification gap: the accuracy of what a signal accepts, less that of all."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from pawl.core.record import Record

CONFIDENCE = 0.95
FEWEST_TASKS = 20


class Observed(NamedTuple):
    unit: str
    """Tries of one task, and tasks of one conversation, are not independent."""
    score: float
    accepted: bool


class Gap(Record):
    signal: str
    tasks: int
    answers: int
    accepted: int
    accuracy: float
    """Of all answers."""
    accepted_accuracy: float | None
    """None: it accepted nothing."""
    gap: float
    low: float
    high: float

    @property
    def is_proven(self) -> bool:
        return self.low > 0

    def __str__(self) -> str:
        if self.accepted_accuracy is None and self.tasks >= FEWEST_TASKS:
            return f"it accepts none of {self.answers:,} answers"
        if self.tasks < FEWEST_TASKS:
            return (
                f"a gap takes {FEWEST_TASKS} checked tasks to measure, and there are {self.tasks}"
            )
        points = [f"{100 * value:+.1f}" for value in (self.gap, self.low, self.high)]
        return "its gap is {} points ({} to {})".format(*points) + f" on {self.tasks:,} tasks"


def measure(signal: str, observed: Iterable[Observed]) -> Gap:
    units: dict[str, list[Observed]] = defaultdict(list)
    for answer in observed:
        units[answer.unit].append(answer)
    answers = [answer for unit in units.values() for answer in unit]
    accepted = [answer.score for answer in answers if answer.accepted]
    accuracy = sum(answer.score for answer in answers) / max(1, len(answers))
    accepted_accuracy = sum(accepted) / len(accepted) if accepted else None
    gap = 0.0 if accepted_accuracy is None else accepted_accuracy - accuracy
    low, high = -1.0, 1.0
    if accepted and len(units) >= FEWEST_TASKS:
        low, high = _interval(list(units.values()))
    return Gap(
        signal=signal,
        tasks=len(units),
        answers=len(answers),
        accepted=len(accepted),
        accuracy=accuracy,
        accepted_accuracy=accepted_accuracy,
        gap=gap,
        low=min(low, gap),
        high=max(high, gap),
    )


def _interval(units: list[list[Observed]]) -> tuple[float, float]:
    """The delta method over whole units.

    Four made-up units, in which acceptance says nothing of the score, keep a few lucky answers
    from passing for certainty, as in Agresti and Caffo's interval.
    """
    from scipy.special import stdtrit

    size = round(sum(map(len, units)) / len(units))
    units = units + [[Observed("", s, a)] * size for s in (0, 1) for a in (False, True)]
    answers = [answer for unit in units for answer in unit]
    accepted = [answer for answer in answers if answer.accepted]
    overall, chosen = (sum(a.score for a in part) / len(part) for part in (answers, accepted))
    pulls = [
        sum(
            a.accepted * (a.score - chosen) / len(accepted) - (a.score - overall) / len(answers)
            for a in unit
        )
        for unit in units
    ]
    error = math.sqrt(sum(pull**2 for pull in pulls) * len(units) / (len(units) - 1))
    reach = float(stdtrit(len(units) - 1, (1 + CONFIDENCE) / 2)) * error
    return max(-1.0, chosen - overall - reach), min(1.0, chosen - overall + reach)
