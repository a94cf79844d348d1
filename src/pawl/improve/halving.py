"""Ranks pairs on dev by successive halving, so that poor ones cost little.

Each round doubles the number of tasks, and drops the pairs that are clearly behind the leader.
"""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, pstdev

from pawl.improve.budget import UNLIMITED, Budget, Deadline
from pawl.improve.context import FEWEST_ON_DEV, FIRST_ROUND, PILOT, DevSet
from pawl.improve.records import Measured, RankedPair, SearchResult

# In standard errors: so far behind, a candidate drops out; less than so, it is the leader's equal.
BEHIND = 1.5
EQUAL = 1.0
# On fewer tasks almost any two pairs are equals, so no proposal is tried.
FEWEST_COMPARED = 8
# The first round is narrowed to make room for so many pairs.
_WANTED = 3
# A pair that has not run yet may cost so many times as much as those that have.
_SURPRISE = 3


def successive_halving(
    dev: DevSet,
    candidates: Mapping[str, str],
    deadline: Deadline,
    budget: Budget,
    required: int = 2,
) -> SearchResult:
    """Ranks `candidates`, which maps pairs to descriptions, the most promising first.

    The first `required` run whatever the budget, if only on a few tasks. Among equals the clearly
    cheaper wins, or else the first.
    """
    pairs, cost = list(candidates), budget.cost
    count = _first_round(dev, pairs, required, deadline)

    def measure(pair: str, guess: float, fewest: int) -> Measured:
        """Measures a pair on the round's tasks, or on as many as turn out to fit."""
        done, doing = dev.run_by[pair], f"Trying {candidates[pair]}"
        first = int(min(count, max(fewest, done + deadline.room(_SURPRISE * guess))))
        measured = dev.measure(pair, first, doing)
        if first < count:
            fitting = int(min(count, first + deadline.room(cost(measured))))
            if fitting == count or pair in pairs[:required]:
                return dev.measure(pair, fitting, doing)
        return measured

    dev.ahead(pairs[:required], count)
    field: list[Measured] = []
    for pair in pairs[:required]:
        field.append(measure(pair, deadline.pace, FEWEST_ON_DEV))
        count = len(field[-1].scores)
    field = [m if len(m.scores) == count else measure(m.pair, 0, count) for m in field]
    out: list[Measured] = []
    admitted = required
    for place, pair in enumerate(pairs[required:], required):
        guess = fmean(map(cost, field))
        if place == admitted:
            fitting = deadline.room(guess) / max(1, count - dev.run_by[pair])
            if fitting < 1 or count < min(FEWEST_COMPARED, len(dev)):
                break
            admitted += int(min(fitting, dev.width))
            dev.ahead(pairs[place:admitted], count)
        if deadline.left < UNLIMITED and any(m.steps > 1 for m in field):
            # A harness that makes an agent loop costs many times more than any so far.
            guess = max(guess, cost(dev.measure(pair, PILOT, f"Trying {candidates[pair]}")))
        measured = measure(pair, guess, PILOT)
        is_in = len(measured.scores) == count and budget.affords(measured, deadline)
        (field if is_in else out).append(measured)
    while True:
        field.sort(key=lambda m: -m.score)
        more = min(2 * count, len(dev)) - count
        staying = [m for m in field if not is_behind(m, field[0])]
        while (
            len(staying) > 1
            and sum(_tasks_to_run(dev, m, more) * cost(m) for m in staying) > deadline.left
        ):
            staying.pop()
        if len(staying) == 1 or not more or more * len(staying) > deadline.room(0):
            break
        out = [m for m in field if m not in staying] + out
        count += more
        dev.ahead([m.pair for m in staying], count)
        field = [dev.measure(m.pair, count, f"Trying {candidates[m.pair]}") for m in staying]
    equals = [m for m in field if not is_behind(m, field[0], EQUAL)]
    equals.sort(key=lambda m: m.pair != next(iter(candidates)))
    winner = next(m for m in equals if not any(is_cheaper(other, m) for other in equals))
    ran = [winner, *(m for m in field + out if m is not winner)]
    return SearchResult(
        field=tuple(RankedPair(description=candidates[m.pair], measured=m) for m in ran),
        untried=len(candidates) - len(ran),
    )


def _first_round(dev: DevSet, pairs: Sequence[str], required: int, deadline: Deadline) -> int:
    """Returns the most tasks that leave room for a few pairs, or at least for the required."""
    room = deadline.room()
    for count in range(FIRST_ROUND, FEWEST_ON_DEV, -1):
        wanted = pairs[: max(required, _WANTED) if count > FEWEST_COMPARED else required]
        if sum(max(0, count - dev.run_by[pair]) for pair in wanted) <= room:
            return min(count, len(dev))
    return min(FEWEST_ON_DEV, len(dev))


def is_behind(other: Measured, leader: Measured, errors: float = BEHIND) -> bool:
    """Tells whether a pair trails the leader by so many standard errors, on their common tasks.

    Half a task is added, so that one answer never decides.
    """
    gaps = gains(other, leader)
    return fmean(gaps) > errors * standard_error(gaps) + 0.5 / len(gaps)


def standard_error(gaps: list[float]) -> float:
    return pstdev(gaps) / math.sqrt(len(gaps))


def is_cheaper(one: Measured, other: Measured) -> bool:
    """Tells whether one pair takes clearly fewer tokens than the other."""
    return one.tokens * math.sqrt(2) < other.tokens


def gains(before: Measured, after: Measured) -> list[float]:
    """Returns the difference in score on each task that both pairs have run."""
    return [b - a for a, b in zip(before.scores, after.scores, strict=False)]


def _tasks_to_run(dev: DevSet, measured: Measured, more: int) -> int:
    """Counts the tasks of the next round that this pair has not already run."""
    return max(
        0, len(measured.scores) + more - max(len(measured.scores), dev.run_by[measured.pair])
    )
