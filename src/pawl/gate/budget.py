"""Alpha spending: the error budget of each batch of sealed tasks, and what it can still prove.

A look is one run of the gate on sealed tasks. It spends a share of what a batch has left. After a
refusal the rest is left. After a pass that share is kept and the rest is lost, since it was set
aside for a history that did not happen. docs/statistics.md has the argument.
"""

import math
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist

from pawl.core.tasks import Task
from pawl.gate.contract import DECLINING, Contract
from pawl.gate.statistics import POWER, smallest_gain
from pawl.store.events import ExposureEvent, LookEvent
from pawl.store.history import LedgerEntry
from pawl.store.store import Store

Charge = LedgerEntry[LookEvent | ExposureEvent]
"""An entry that has spent from the budget."""

# With less than this share left, a batch is spent. A declining spend is meant to last longer, and
# ends when a look would get less than the second share.
_SPENT, _LEAST_DECLINING = 0.002, 1e-4


@dataclass(frozen=True)
class Batch:
    """The sealed tasks that came with one entry of the ledger."""

    seq: int
    digest: str
    tasks: Sequence[Task]
    """In a random order."""

    @cached_property
    def units(self) -> int:
        return len({task.unit for task in self.tasks})


@dataclass(frozen=True)
class Look:
    """Where the next gain would be tested, and at what level."""

    fresh: Sequence[Batch]
    older: Sequence[Batch]
    """Only the guards read these."""
    alpha: float
    spend: float
    """The share of what is left that this look takes."""

    @property
    def units(self) -> int:
        return sum(batch.units for batch in self.fresh)


def share_left(seq: int, charged: Sequence[Charge]) -> float:
    """Returns the share of its budget that is left to the batch added at entry `seq`."""
    shares = (spend if passed else 1 - spend for spend, passed in _outcomes(seq, charged))
    return math.prod(shares, start=1.0)


def next_spend(seq: int, charged: Sequence[Charge], contract: Contract) -> float:
    """Returns the share of what is left that the next look at that batch spends.

    A declining spend is 1/(k+1) at the k-th look since the last pass.
    """
    if not isinstance(contract.spend, str):
        return contract.spend
    refusals = 0
    for _, passed in _outcomes(seq, charged):
        refusals = 0 if passed else refusals + 1
    return 1 / (refusals + 2)


def _outcomes(seq: int, charged: Sequence[Charge]) -> Iterator[tuple[float, bool]]:
    """Yields what each charge to a batch spent, and whether it was for a pass.

    A look reads every batch that there is. An exposure names the newest that it read, and is
    charged like a refusal.
    """
    for entry in charged:
        match entry.event:
            case LookEvent(spend=spend, passed=passed, finishes=None) if entry.seq >= seq:
                yield spend, passed
            case ExposureEvent(spend=share, newest=newest) if share and newest and newest >= seq:
                yield share, False


def next_look(
    batches: Sequence[Batch], charged: Sequence[Charge], contract: Contract
) -> Look | None:
    """Chooses the newest batches that together prove the smallest gain, if any can.

    They are tested at the level of their oldest. The choice reads no score.
    """
    options = []
    for first, batch in enumerate(batches):
        left, spend = share_left(batch.seq, charged), next_spend(batch.seq, charged, contract)
        look = Look(batches[first:], batches[:first], contract.alpha * spend * left, spend)
        lasts = spend * left >= _LEAST_DECLINING if contract.spend == DECLINING else left >= _SPENT
        if lasts and look.units >= fewest_tasks(look.alpha, contract):
            options.append(look)
    z = NormalDist().inv_cdf
    return min(options, key=lambda o: (z(POWER) - z(o.alpha)) / math.sqrt(o.units), default=None)


def fewest_tasks(alpha: float, contract: Contract) -> int:
    """Returns the number of tasks below which not even a win on every one passes."""
    return max(contract.min_tasks, math.ceil(-math.log2(alpha)))


_ADD = "`pawl tasks add FILE --sealed` adds sealed tasks from a file of new rows."
_DRAW = "`pawl tasks add --draw N` draws more from the environment, and seals a share."
# Gains above this are rare enough that a user should hear how to prove smaller ones.
_LARGE = 0.15


@dataclass(frozen=True)
class Power:
    """What the next look can prove, which the user is told before work starts."""

    tasks: int
    """How many the next look would test a gain on."""
    fewest: int
    alpha: float
    smallest_gain: float | None
    """None: nothing can be proven any more."""
    rewards_cheaper: bool
    trusted_signals: Mapping[str, Sequence[str]]
    """By domain."""
    text: str


def power_of(batches: Sequence[Batch], charged: Sequence[Charge], contract: Contract) -> Power:
    """Works out the smallest gain that the next look can prove, and says it in words."""
    look = next_look(batches, charged, contract)
    first = contract.alpha * next_spend(0, [], contract)
    gain = smallest_gain(look.units, look.alpha) if look else None
    drawn = {task.instance is not None for batch in batches for task in batch.tasks}
    add = _DRAW if drawn == {True} else _ADD
    if look is None or gain is None:
        fewest, units = fewest_tasks(first, contract), sum(batch.units for batch in batches)
        cause = (
            "These sealed tasks can prove nothing more: the gate has used them so often that "
            "their error budget is spent"
        )
        if units < fewest:
            cause = (
                f"The sealed set is too small to release anything: it has {units:,} tasks and "
                f"needs {fewest:,} (near duplicates count as one)"
            )
        text = f"{cause}. {add} `pawl release REF --override REASON` releases without proof."
    else:
        text = (
            f"The gate's next run can prove a gain of about {100 * gain:.0f} percentage points or "
            f"more, on {look.units:,} sealed tasks at an alpha of {look.alpha:.2g}."
        )
        if look.units < sum(len(batch.tasks) for batch in look.fresh):
            text += " Near duplicates count as one task."
        if gain > _LARGE:
            text += f" Smaller gains need more tasks: {add}"
            whole = smallest_gain(look.units, look.alpha / look.spend)
            if whole is not None and round(100 * whole) < round(100 * gain):
                text += (
                    " If you will run the gate only once, spend = 1 in contract.toml lowers that "
                    f"to {100 * whole:.0f} points."
                )
    if scored := sum(isinstance(entry.event, ExposureEvent) for entry in charged):
        text += f" Runs of `pawl eval` that have also used their error budget: {scored:,}."
    return Power(
        tasks=sum(len(batch.tasks) for batch in look.fresh) if look else 0,
        fewest=fewest_tasks(look.alpha if look else first, contract),
        alpha=look.alpha if look else 0,
        smallest_gain=gain,
        rewards_cheaper=contract.cost.cheaper_by is not None,
        trusted_signals=contract.signals,
        text=text,
    )


def charge_exposure(
    store: Store, contract: Contract, batches: Sequence[Batch], pair: str, exposed: Set[str]
) -> bool:
    """Records that `pair` is about to be scored on sealed tasks, and says whether that cost a look.

    `exposed` has the ids of those tasks.

    Whoever scores several candidates and gates the best has had a look at each. So each pays
    once for a batch. A pair that has been live is no candidate, and does not pay.
    """
    read = {batch.seq: sum(task.id in exposed for task in batch.tasks) for batch in batches}
    if not any(read.values()):
        return False
    earlier = [event for event in store.history.events(ExposureEvent) if event.pair == pair]
    paid = [event.newest for event in earlier if event.newest]
    looks = store.history.looks()
    paid += [look.event.finishes or look.seq for look in looks if pair in look.event.executors]
    # The gate lets so few sealed tasks leak into a candidate too. Small readings add up.
    before = sum(event.tasks for event in earlier if event.spend is None)
    due = [
        batch.seq
        for batch in batches
        if batch.seq > max(paid, default=-1)
        and read[batch.seq]
        and read[batch.seq] + before > contract.tasks.max_leaked * len(batch.tasks)
    ]
    event = ExposureEvent(pair=pair, tasks=sum(read.values()))
    if not due or _has_been_live(store, pair):
        store.history.append(event)
        return False
    with store.writer("eval on sealed tasks"):  # A look that is under way has chosen its level.
        spend = next_spend(max(due), store.history.charges(), contract)
        store.history.append(replace(event, spend=spend, newest=max(due)))
    return True


def _has_been_live(store: Store, pair: str) -> bool:
    lives = (e.refs.get("live") for e in store.history.live_changes())
    return any(store.history.current(live) == pair for live in lives if live)
