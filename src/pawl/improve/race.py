"""Candidates race on dev, so that poor ones cost little."""

import math
from collections.abc import Callable, Mapping
from statistics import fmean, pstdev

from pawl.improve.budget import Deadline
from pawl.improve.lab import Dev, Measured

FIRST_ROUND = 16
_SEEDED = 2
# A candidate drops out when it is this many standard errors behind the leader.
_BEHIND = 1.5


def race(
    dev: Dev,
    entrants: Mapping[str, str],
    deadline: Deadline,
    affords: Callable[[float], bool],
) -> list[Measured]:
    """Each pair that ran, on as many tasks as it lasted. The winner is first.

    `entrants` maps pairs to their descriptions, the most promising first. The first two
    run whatever the time. Of two with equal scores the earlier wins, unless the other is cheaper.
    """
    count = min(FIRST_ROUND, len(dev))
    field: list[Measured] = []
    out: list[Measured] = []
    for place, (pair, description) in enumerate(entrants.items()):
        if place >= _SEEDED and deadline.left <= count * max(m.seconds for m in field):
            break
        measured = dev.measure(pair, count, f"Trying {description}")
        (field if place < _SEEDED or affords(measured.seconds) else out).append(measured)
    while True:
        field.sort(key=lambda m: (-m.score, round(math.log2(m.tokens + 1) * 2)))
        more = min(2 * count, len(dev)) - count
        staying = [m for m in field if not _is_behind(m, field[0])]
        while len(staying) > 1 and more * sum(m.seconds for m in staying) > deadline.left:
            staying.pop()
        if len(staying) == 1 or not more:
            return field + out
        out = [m for m in field if m not in staying] + out
        count += more
        field = [dev.measure(m.pair, count, f"Trying {entrants[m.pair]}") for m in staying]


def _is_behind(other: Measured, leader: Measured) -> bool:
    gaps = [a - b for a, b in zip(leader.scores, other.scores, strict=True)]
    # Half a task is added, so that one or two lucky answers never decide.
    return fmean(gaps) > _BEHIND * pstdev(gaps) / math.sqrt(len(gaps)) + 0.5 / len(gaps)
