"""A generation's budget, and how its stages and specialists share it.

A budget is in seconds or in tokens. Calls of the checker can be limited beside either. Work is
never cut off, which would waste it. Each batch is instead sized to end by its stage's deadline.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self, TypeVar

from pawl.core.record import Record
from pawl.improve.gate_cost import GateCost, SealedInfo
from pawl.improve.records import Measured

T = TypeVar("T")

Unit = Literal["seconds", "tokens"]
UNLIMITED = math.inf

# The largest share of the budget that each stage takes. Training gets whatever they leave.
TIMING_SHARE = 0.03
DISCOVER_SHARE = 0.08
ATTEMPT_SHARE = 0.35
# A token that is attempted takes a third of the time of one that is trained on.
ATTEMPT_SHARE_OF_TOKENS = 0.6
SURVEY_SHARE = 0.06  # In place of ATTEMPT_SHARE, where every answer is known.
AUDIT_SHARE = 0.03
SEARCH_SHARE = 0.10
SELECT_SHARE = 0.03
FIT_SHARE = 0.05
# This share of the checker's calls goes to attempts. Comparing pairs on dev gets the rest.
ATTEMPT_SHARE_OF_CHECKS = 0.8

GATE_SHARE = 0.11
# The gate gets time for this many tasks at least. On fewer, only a huge gain can be proven.
FEWEST_SEALED = 30
# To reach this many it may take a larger share: weights that cannot be proven were trained in vain.
WANTED_SEALED = 120
LARGEST_GATE_SHARE = 0.30
# A budget is too small if the smallest look takes more than this share of it, or leaves less than
# so many episodes: a few each for timing, attempts, training and comparing the result.
LARGEST_SMALL_LOOK = 0.6
FEWEST_EPISODES = 24
# The gate is not begun if it would overrun the budget by more than this share.
_OVERRUN = 0.05
# A pair that is tried may cost so many times as much as was expected.
_SURPRISE = 2
# The harness that a search finds may make the smallest look so many times as long.
_SLOWER_LOOK = 1.5

# A specialist's share below this part of the largest buys too little to be worth its fixed costs.
_SLIGHT = 0.2


@dataclass(frozen=True)
class Deadline:
    """A limit on a meter, which counts seconds, tokens or calls of the checker."""

    meter: Callable[[], float]
    at: float
    unless: "Deadline | None" = None
    """The limit on calls of the checker. Once that one is reached, this one is too."""
    pace: float = 0
    """What a task is expected to cost on this meter. 0: that is not known."""

    @property
    def left(self) -> float:
        if self.unless and not self.unless.left:
            return 0.0
        return max(0.0, self.at - self.meter())

    def within(self, amount: float) -> "Deadline":
        """Returns the deadline `amount` from now, or this one if it is sooner."""
        return replace(self, at=min(self.at, self.meter() + amount))

    def room(self, cost: float | None = None) -> float:
        """Returns how many tasks of this cost, or of the expected one, fit in what is left."""
        left, cost = self.left, self.pace if cost is None else cost
        fitting = left / cost if cost else UNLIMITED if left else 0
        return min(fitting, self.unless.left if self.unless else UNLIMITED)

    def batches(self, items: Sequence[T], widest: int, tries: int = 1) -> Iterator[Sequence[T]]:
        """Yields the items in batches for as long as they fit. Each is run `tries` times.

        A batch is sized by what the one before it cost.
        """
        done, cost = 0, _SURPRISE * self.pace
        while done < len(items):
            if not (count := int(min(widest, len(items) - done, self.room(cost) / tries))):
                return
            before = self.meter()
            yield items[done : done + count]
            # Cached episodes cost nothing, which says nothing of the next.
            done, cost = done + count, max(self.pace, (self.meter() - before) / count / tries)


class Timing(Record):
    """The result of the stage `timing`: what the generation's work is expected to cost."""

    pace: float = 0
    """Of the best pair so far on one task, in the budget's unit."""
    gate: float = 0
    """What is kept back for the gate, if the new pairs cost as much as that one."""
    least_gate: float = 0
    """What the smallest look would then take."""
    tasks: dict[str, int] = {}
    """How many dev tasks each pair was timed on."""


class SpecialistStart(Record):
    """The result of a specialist's stage `begin`: what the meters read as its turn began."""

    amount: float
    checks: float


class BudgetShares(Record):
    """The result of the stage `share`: how a mixture's specialists divide the budget."""

    failing: dict[str, float]
    shares: dict[str, float]
    """The shares of the specialists that are worked on, the largest first."""
    amount: float | None
    checks: float | None
    """What there was to share. None: no limit."""
    gate: float = 0
    """The time of the smallest look, which is divided by sealed tasks and not by failures."""


class BudgetPause(Record):
    """The result of a specialist's stage `pause`: its budget as it began to wait for the others.

    None stands for no limit.
    """

    reading: float
    seconds: float | None
    """For training."""
    kept: float | None
    checks: float | None
    """For the stages after training."""


@dataclass(frozen=True)
class Budget:
    """What one generation, or one specialist within it, may spend."""

    total: float
    unit: Unit
    deadline: Deadline
    checks: Deadline
    """The limit on calls of the checker."""
    sealed: SealedInfo
    timing: Timing = field(default_factory=Timing)
    clock: Callable[[], float] | None = None
    """The seconds used by now, where a resumed run replays what `deadline` read the first time."""

    @classmethod
    def until_time(cls, deadline: Deadline) -> Self:
        """Returns a budget with no shares and no gate, for a search outside a generation."""
        return cls(UNLIMITED, "seconds", deadline, Deadline(lambda: 0, UNLIMITED), SealedInfo())

    @property
    def is_limited(self) -> bool:
        return self.total != UNLIMITED

    @property
    def is_timed(self) -> bool:
        return self.is_limited and self.unit == "seconds"

    @property
    def attempt_share(self) -> float:
        return ATTEMPT_SHARE_OF_TOKENS if self.unit == "tokens" else ATTEMPT_SHARE

    def now(self) -> float:
        """Reads the meter afresh, for work that a resumed run continues and does not replay."""
        return (self.clock or self.deadline.meter)()

    def paced(self, timing: Timing) -> Self:
        """Returns this budget, with batches sized by the timing and the gate's time kept back."""
        return replace(self, timing=timing, deadline=replace(self.deadline, pace=timing.pace))

    def amount(self, share: float) -> float:
        """Returns a stage's share. What the gate needs beyond its own shrinks all others alike."""
        shared = max(0, self.total - self.timing.gate) / (1 - GATE_SHARE)
        return share * min(self.total, shared)

    def share(self, share: float, *, of_checks: float = 0.5) -> Deadline:
        """Returns the deadline of a stage that begins now and may take this share.

        It may also take `of_checks` of the checker's calls that are left.
        """
        checks = self.checks.within(of_checks * self.checks.left)
        return replace(self.deadline, unless=checks).within(self.amount(share))

    def until(self, share: float) -> Deadline:
        """Returns the point at which this share is spent, counted from the generation's start."""
        later = self.total - self.amount(share) if self.is_limited else 0
        return replace(self.deadline, at=self.deadline.at - later, unless=self.checks)

    def until_gate(self) -> Deadline:
        """Returns the deadline of a search that has everything but the gate's time."""
        later = self._longest_look if self.is_timed and self.sealed.tasks else 0
        return replace(self.deadline, at=self.deadline.at - later, unless=self.checks)

    def checks_for_attempts(self) -> Deadline:
        return self.checks.within(ATTEMPT_SHARE_OF_CHECKS * self.checks.left)

    def cost(self, measured: Measured) -> float:
        """Returns what one task costs a pair, in this budget's unit."""
        return measured.cost(self.unit)

    def for_gate(self, cost: GateCost) -> float:
        """Returns how much to keep back for the gate.

        A budget in tokens is for learning alone: the gate is not charged, and reads every task.
        """
        if self.unit == "tokens":
            return 0
        wanted = min(cost.seconds(WANTED_SEALED), LARGEST_GATE_SHARE * self.total)
        least = max(cost.least, wanted, GATE_SHARE * self.total)
        return min(cost.seconds(self.sealed.tasks), least)

    def gate_tasks(self, cost: GateCost) -> int:
        """Returns how many sealed tasks the gate can run in what is left."""
        if not self.is_timed:
            return self.sealed.tasks
        left = self.deadline.left
        return cost.tasks_within(left, fewest=self.sealed.fewest, most=self.sealed.tasks)

    def leaves_out_gate(self, cost: GateCost) -> bool:
        """Tells whether even the smallest look would now overrun the budget."""
        left = self.deadline.at - self.deadline.meter()
        return self.is_timed and cost.least > max(0, left + _OVERRUN * self.total)

    def affords(self, measured: Measured, deadline: Deadline) -> bool:
        """Tells whether a pair this slow could be gated once `deadline` is reached."""
        slower = self.sealed.fewest * self.sealed.repeats * (measured.seconds - self.timing.pace)
        if not self.is_timed or slower <= 0:
            return True
        room = min(self._longest_look, self.deadline.at - deadline.at)
        return self.timing.least_gate + slower <= room

    def portion(
        self, shared: BudgetShares, name: str, began: SpecialistStart, sealed: float
    ) -> "Budget":
        """Returns the budget of one specialist, which has the fraction `sealed` of those tasks.

        What it keeps back for the gate stays unspent.
        """

        def part(deadline: Deadline, amount: float | None, start: float) -> tuple[float, Deadline]:
            own = UNLIMITED if amount is None else shared.shares[name] * amount
            return own, replace(deadline, at=min(deadline.at, start + own))

        total, deadline = part(self.deadline, shared.amount, began.amount)
        _, checks = part(self.checks, shared.checks, began.checks)
        gate = sealed * shared.gate
        return replace(
            self,
            total=total + gate,
            deadline=replace(deadline, at=min(self.deadline.at, deadline.at + gate)),
            checks=checks,
            sealed=self.sealed.part(sealed),
        )

    def pause(self, seconds: float | None, tokens: int) -> BudgetPause:
        """Records what will be left once a training of these seconds or tokens is done."""
        left, checks = self.deadline.left, self.checks.left
        return BudgetPause(
            reading=self.deadline.meter(),
            seconds=seconds,
            kept=None if left == UNLIMITED else max(0, left - (seconds or tokens)),
            checks=None if checks == UNLIMITED else checks,
        )

    def after(self, pause: BudgetPause, whole: "Budget") -> "Budget":
        """Returns this budget with what it had left at the pause, as far as `whole` allows."""

        def renewed(deadline: Deadline, amount: float | None) -> Deadline:
            return deadline if amount is None else deadline.within(amount)

        deadline, checks = renewed(whole.deadline, pause.kept), renewed(whole.checks, pause.checks)
        return replace(self, deadline=deadline, checks=checks).paced(self.timing)

    @property
    def _longest_look(self) -> float:
        return max(LARGEST_GATE_SHARE * self.total, _SLOWER_LOOK * self.timing.least_gate)


def smallest_budget(pace: float, least_gate: float) -> float:
    """Returns the least that a generation needs, given the cost of a task and of a small look."""
    return max(least_gate / LARGEST_SMALL_LOOK, least_gate + FEWEST_EPISODES * pace)


@dataclass(frozen=True)
class SpecialistNeed:
    """How much a specialist has to gain from the budget."""

    failing: float
    """The share of its dev tasks that it fails."""
    tasks: int
    stalled: int
    """How many of its latest generations in a row found nothing better."""


def share_out(needs: Mapping[str, SpecialistNeed], *, limited: bool) -> dict[str, float]:
    """Divides a budget among specialists by their failures, the largest share first.

    Size counts by its square root, so that a large file does not starve a small one.
    """
    weights = {n: e.failing * math.sqrt(e.tasks) / 2**e.stalled for n, e in needs.items()}
    if not any(weights.values()):
        weights = dict.fromkeys(needs, 1.0)
    least = _SLIGHT * max(weights.values()) if limited else 0
    kept = {name: weight for name, weight in weights.items() if weight and weight >= least}
    return {name: kept[name] / sum(kept.values()) for name in sorted(kept, key=lambda n: -kept[n])}
