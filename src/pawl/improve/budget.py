"""Time: how much is left, and how a generation shares it out."""

import math
import time
from dataclasses import dataclass

# Shares of a generation's time. Training gets whatever these leave.
SEARCH = 0.10
FIT = 0.05
GATE = 0.10

# The gate gets time for this many tasks at least. On fewer, only a huge gain can be proven.
FEWEST_SEALED = 30
# To reach this many it may take a larger share: weights that cannot be proven were trained in vain.
WANTED_SEALED = 120
GATE_AT_MOST = 0.30

UNLIMITED = math.inf


@dataclass(frozen=True)
class Deadline:
    at: float

    @classmethod
    def after(cls, seconds: float) -> "Deadline":
        return cls(time.monotonic() + seconds)

    @property
    def left(self) -> float:
        return max(0.0, self.at - time.monotonic())

    def within(self, seconds: float) -> "Deadline":
        """`seconds` from now, or this deadline if that is sooner."""
        return Deadline(min(self.at, time.monotonic() + seconds))


@dataclass(frozen=True)
class Allowance:
    """One generation's time, and the size of the gate that it must leave room for."""

    seconds: float
    deadline: Deadline
    sealed: int
    fewest_sealed: int

    def for_gate(self, seconds_per_task: float) -> float:
        whole, least = self.sealed * seconds_per_task, self.fewest_sealed * seconds_per_task
        wanted = min(WANTED_SEALED * seconds_per_task, GATE_AT_MOST * self.seconds)
        return min(whole, max(least, wanted, GATE * self.seconds))

    def affords(self, seconds_per_task: float) -> bool:
        """Whether a pair this slow could be gated at all."""
        return self.fewest_sealed * seconds_per_task <= GATE_AT_MOST * self.seconds

    def gate_tasks(self, seconds_per_task: float) -> int:
        fitting = self.deadline.left / max(seconds_per_task, 1e-9)
        return int(min(self.sealed, max(self.fewest_sealed, fitting)))
