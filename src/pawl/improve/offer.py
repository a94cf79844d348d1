"""The stage `offer`: chooses what goes to the gate, and what the next generation builds on."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import NormalDist, fmean, pstdev

from pawl.improve.budget import TIMING_SHARE, Budget, Timing
from pawl.improve.context import FEWEST_ON_DEV, FIRST_ROUND, LoopContext
from pawl.improve.gate_cost import GateCost, PairCost
from pawl.improve.halving import BEHIND, EQUAL, gains, is_behind, is_cheaper, standard_error
from pawl.improve.records import GateOffer, Measured, SearchResult

# The gate asks so many dev tasks before it spends a look.
ASKED_BY_THE_GATE = 64
_MOST_ON_DEV = 256
# In standard errors: a gain that more of dev would not put in doubt.
_PLAIN = 3


@dataclass(frozen=True)
class OfferBuilder:
    """Weighs the trained pair against the best harness alone, within the gate's reserve."""

    ctx: LoopContext
    budget: Budget
    live: str

    def timing(self, best: str, *, trains: bool) -> Timing:
        """Predicts a generation's costs, taking its new pairs to cost as much as `best`."""
        timed, budget = self.timed(best), self.budget
        gate = least = 0.0
        if budget.is_timed:
            cost = self.gate_cost(dict.fromkeys(["harness", *["weights"] * trains], timed.seconds))
            gate, least = budget.for_gate(cost), cost.least
        tasks = {pair: self.ctx.dev.run_by[pair] for pair in (best, self.live)}
        return Timing(pace=budget.cost(timed), gate=gate, least_gate=least, tasks=tasks)

    def gate_cost(self, seconds: Mapping[str, float]) -> GateCost:
        """Predicts the gate's time for the live pair and these, given their seconds per task."""
        dev, sealed = self.ctx.dev, self.budget.sealed
        if not (self.budget.is_timed and sealed.tasks and seconds.keys() - {self.live}):
            return GateCost()
        seconds = {self.live: self.timed(self.live).seconds, **seconds}
        pairs = [
            PairCost(each, dev.run_by[pair], is_live=pair == self.live)
            for pair, each in seconds.items()
        ]
        return GateCost(pairs, min(ASKED_BY_THE_GATE, len(dev)), sealed)

    def timed(self, pair: str) -> Measured:
        """Measures a pair on the dev tasks that it has run, or on a first few."""
        dev, budget, doing = self.ctx.dev, self.budget, "Timing the pairs"
        if dev.run_by[pair] >= FEWEST_ON_DEV:
            return dev.measure(pair, dev.run_by[pair], doing)
        limits: dict[str, float] = {budget.unit: TIMING_SHARE * budget.total}
        return dev.survey(pair, doing, checks=budget.checks.left / 4, **limits)

    def make(
        self, fitted: SearchResult, alone: Measured, trained: str | None, *, last: bool
    ) -> GateOffer:
        """Returns the offer. New weights are in it only if they beat `alone` on dev.

        `alone` is the best harness with the live weights. Unless this generation is the `last`, a
        gain too small for the gate to prove is held back. The last also offers weights that too
        few dev tasks have left in doubt.
        """
        best, held_back, live = self._best(fitted, trained), "", self.timed(self.live)
        if fmean(gains(live, alone)) <= 0 and not self._is_rewarded(alone, live):
            alone = (
                live  # It won the search by being cheaper, which this contract does not release.
            )
        offered = self.ctx.adapter(best.pair) != self.ctx.adapter(self.live)
        if offered and not self._is_rewarded(best, alone):
            differences = self._compared(alone, best)
            offered = fmean(differences) > 0 or (last and self._is_unsettled(differences))
            if offered and not last:
                held_back = self._too_small(differences, self._cost_of(alone, best))
        offered = offered and not held_back
        offer = GateOffer(
            harness_only=alone.pair,
            trained=best.pair if offered else None,
            sealed_tasks=0,
            best=best.pair,
            held_back=held_back,
        )
        return fitted_to(self.budget, offer, self._cost_of(alone, *[best] * offered))

    def _cost_of(self, *offered: Measured) -> GateCost:
        return self.gate_cost({each.pair: self.timed(each.pair).seconds for each in offered})

    def _best(self, fitted: SearchResult, trained: str | None) -> Measured:
        """Returns the pair to build on. In doubt that is the new weights, which have seen more."""
        winner, adapter = fitted.winner, trained and self.ctx.adapter(trained)
        if trained is None or self.ctx.adapter(winner.pair) == adapter:
            return winner
        new = (e.measured for e in fitted.field if self.ctx.adapter(e.measured.pair) == adapter)
        for each in sorted(new, key=lambda measured: measured.pair != trained):
            if not is_behind(each, winner, BEHIND if self._is_rewarded(each, winner) else EQUAL):
                return each
        return winner

    def _is_rewarded(self, one: Measured, other: Measured) -> bool:
        return self.budget.sealed.rewards_cheaper and is_cheaper(one, other)

    def _compared(self, before: Measured, after: Measured) -> list[float]:
        """Returns the gain on each task, for as much of dev as the gate's reserve allows."""
        if is_behind(before, after, _PLAIN) or not self.budget.sealed.tasks:
            return gains(before, after)
        dev, both = self.ctx.dev, (before, after)
        count = min(dev.run_by[m.pair] for m in both)
        spare = self.budget.deadline.left - self.budget.for_gate(self._cost_of(*both))

        def cost(tasks: int) -> float:
            return sum(self.budget.cost(m) * max(0, tasks - dev.run_by[m.pair]) for m in both)

        checks = self.budget.checks.left
        while count < self._enough_of_dev:
            more = count + (FEWEST_ON_DEV if count < FIRST_ROUND else FIRST_ROUND)
            if cost(more) > spare or sum(max(0, more - dev.run_by[m.pair]) for m in both) > checks:
                break
            count = more
        return gains(*(dev.measure(m.pair, count, "Measuring the gain on dev") for m in both))

    def _is_unsettled(self, differences: list[float]) -> bool:
        """Tells whether the budget cut dev short with no clear loss, and some wins or few tasks."""
        cut_short = len(differences) < self._enough_of_dev
        is_near = fmean(differences) + 2 * standard_error(differences) > 0
        says_nothing = len(differences) < FIRST_ROUND and not any(differences)
        return cut_short and (says_nothing or (is_near and max(differences) > 0))

    @property
    def _enough_of_dev(self) -> int:
        return min(len(self.ctx.dev), _MOST_ON_DEV)

    def _too_small(self, differences: list[float], cost: GateCost) -> str:
        """Says why a gain is too small to offer, if it is.

        A refusal spends more of the sealed set's error budget than a pass does.
        """
        if not (alpha := self.budget.sealed.alpha):
            return ""
        tasks = self.budget.gate_tasks(cost)
        needed = NormalDist().inv_cdf(1 - alpha) * pstdev(differences) / math.sqrt(tasks)
        if (gain := fmean(differences)) >= needed:
            return ""
        return (
            f"they gain {100 * gain:.1f} points on {len(differences):,} dev tasks, and the gate "
            f"could prove only a gain of about {100 * needed:.1f} or more"
        )


def fitted_to(budget: Budget, offer: GateOffer, cost: GateCost) -> GateOffer:
    """Returns the offer with as many sealed tasks as the budget has time for, and their cost."""
    tasks, is_late = budget.gate_tasks(cost), budget.leaves_out_gate(cost)
    seconds = 0 if is_late else cost.seconds(tasks)
    changes = {"sealed_tasks": tasks, "gate_seconds": seconds, "is_late": is_late}
    return offer.model_copy(update=changes)
