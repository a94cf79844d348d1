"""Predicts the gate's time. Estimates, generations, mixtures and rebases all use this.

It is the time of a look that reads every task that it may. Whether a look stops sooner depends on
sealed scores, so nothing here is learnt from a look that could have stopped.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self


@dataclass(frozen=True)
class SealedInfo:
    """All that the loop may know of the gate and its sealed tasks. With no tasks, none will run."""

    tasks: int = 0
    fewest: int = 0
    """The fewest tasks that are worth a look."""
    alpha: float = 0
    """The significance level of the gate's next test."""
    rewards_cheaper: bool = False
    """Whether the contract releases a pair for being cheaper and no worse."""
    older: int = 0
    """The tasks of earlier batches, which only the guards read."""
    repeats: int = 1
    class_shares: Sequence[float] = ()
    """Each class's share of the tasks. A class that a look misses is run on another task."""
    probes: float = 0
    """The seconds that the guards' probes take one pair."""
    pinned: Sequence[float] = ()
    """The seconds that a task takes each pinned pair."""
    pinned_tasks: int = 0
    """How many tasks a pinned pair meets in a look that has no time for all."""
    judging: float = 0
    """The seconds that a model judge takes to compare two pairs on a task."""
    done: int = 0
    """How many of the tasks the live and pinned pairs have run. With those they ran the probes."""

    def part(self, share: float) -> Self:
        """Returns what falls to a specialist that has this share of the tasks."""
        names = ("tasks", "fewest", "older", "pinned_tasks", "done")
        counts = {name: math.ceil(share * getattr(self, name)) for name in names}
        return replace(self, **counts, probes=share * self.probes, class_shares=())


@dataclass(frozen=True)
class PairCost:
    """What one pair costs the gate."""

    seconds: float
    """For each task."""
    dev_done: int = 0
    """How many dev tasks it has run already. Those are cached, and cost nothing."""
    share: float = 1
    """The share of the tasks that it answers, where it is one specialist of a mixture."""
    is_live: bool = False


@dataclass(frozen=True)
class GateCost:
    """The time that the gate takes to judge some pairs, the live one included."""

    pairs: Sequence[PairCost] = ()
    dev_tasks: int = 0
    """The most dev tasks that the gate runs before it reads sealed ones."""
    sealed: SealedInfo = SealedInfo()

    def seconds(self, tasks: int) -> float:
        """Returns the time to judge the pairs on this many sealed tasks."""
        if not (tasks and self.pairs):
            return 0
        sealed, hurried = self.sealed, tasks < self.sealed.tasks
        read = sealed.repeats * (tasks + min(sealed.older, tasks // 2 if hurried else math.inf))
        dev = sealed.repeats * min(self.dev_tasks, tasks // 4 if hurried else tasks)
        pinned = min(read, sealed.repeats * sealed.pinned_tasks) if hurried else read
        missed = sum((1 - share) ** tasks for share in sealed.class_shares)
        count = sum(pair.share for pair in self.pairs)
        done = sealed.repeats * min(sealed.done, tasks)
        new = sum(pair.share for pair in self.pairs if not pair.is_live)

        def episodes(pair: PairCost) -> float:
            rare = missed * 2 / max(2, count)  # Only two of the pairs meet those.
            return read - done * pair.is_live + rare + max(0, dev - pair.dev_done)

        return (
            sum(pair.share * pair.seconds * episodes(pair) for pair in self.pairs)
            + sum(sealed.pinned) * max(0, pinned - done)
            + sealed.probes * (new if done else count + len(sealed.pinned))
            + sealed.judging * ((count - 1) * (read + dev) + len(sealed.pinned) * pinned)
        )

    @property
    def least(self) -> float:
        """Is the time of the smallest look."""
        return self.seconds(self.sealed.fewest)

    def tasks_within(self, seconds: float, *, fewest: int, most: int) -> int:
        """Returns the most sealed tasks that fit the time, or `fewest` if not even those do."""
        more = range(fewest + 1, most + 1)
        return min(most, fewest + bisect_right(more, seconds, key=self.seconds))
