"""Times the live pair before a run, refuses a limit that is too small, and prints the estimate."""

import math
from collections.abc import Mapping
from dataclasses import asdict, astuple, dataclass, replace
from functools import partial

from pawl.core.errors import InputError
from pawl.core.progress import duration
from pawl.gate.gate import Gate
from pawl.improve.budget import (
    FEWEST_EPISODES,
    TIMING_SHARE,
    UNLIMITED,
    Budget,
    Deadline,
    Timing,
    Unit,
    smallest_budget,
)
from pawl.improve.context import FIRST_ROUND, LoopContext
from pawl.improve.estimate import TimeEstimate, estimate
from pawl.improve.gate_cost import GateCost, PairCost, SealedInfo
from pawl.improve.offer import ASKED_BY_THE_GATE
from pawl.pipeline.improve_requests import announce_improve
from pawl.pipeline.meter import Meter
from pawl.pipeline.sealed_info import (
    may_stop_early,
    sealed_info,
    time_specialists,
    timed_sealed_info,
)
from pawl.project.models import Models
from pawl.project.plans import RunConfig

# Timing a pair goes past its first few tasks only within so many seconds.
_LONGEST_TIMING = 20
# Two tasks of so many seconds each are enough to refuse a limit of under half of what is needed.
_SLOW_TASK = 10
# A limit that is suggested has this margin, since the next timing will differ a little.
_MARGIN = 1.15


@dataclass
class Forecast:
    """What a run that is about to begin will cost."""

    models: Models
    contexts: Mapping[str, LoopContext]
    gate: Gate
    meter: Meter
    asked: RunConfig
    live: str
    working: str
    """The pair that also has the specialists which are not live yet."""

    def announce(self) -> None:
        """Tells the user how long the run will take. Raises if it cannot keep to its limits."""
        asked, note = self.asked, self.meter.progress.note
        self._refuse_few_checks()
        teacher = self._teacher()
        self._tell_of_idle_writer()
        self._measure()
        if self._needed() > self._limit and not any(
            c.dev.has_played for c in self.contexts.values()
        ):
            self._measure(afresh=True)  # The cached timings may be of a busier machine.
        if self._needed() > self._limit:
            raise self._too_small()
        each, tasks = self._estimate()
        loop = TimeEstimate(*map(sum, zip(*map(astuple, each.values()), strict=True)))
        gate = self._gate_cost().seconds(tasks)
        parts = asdict(loop) | {"gate": gate}
        shown = [f"{name} {duration(seconds)}" for name, seconds in parts.items() if seconds]
        whole = f" ({', '.join(shown)})" if shown else ""
        note(f"Estimate for a generation: {duration(loop.total + gate)}{whole}.")
        if teacher:
            note(teacher)
        if gate and may_stop_early(self.gate, self.live, tasks):
            note(f"That is for {tasks:,} sealed tasks. A gate that stops early takes less.")
        if gate and asked.tokens:
            cap = " max_spend caps those too." if self.models.config.endpoints else ""
            note(f"--tokens limits the loop, and not the gate or probes.{cap}")
        in_all = duration(asked.generations * (loop.total + gate))
        if self._limit == UNLIMITED:
            note(f"In all about {in_all}. --budget sets a limit.")
        elif asked.generations > 1:
            note(f"In all about {in_all}.")
        episodes = {
            name: (own.attempts + own.search) / (self._timed[name].seconds or math.inf)
            for name, own in each.items()
        }
        announce_improve(self.models, self.gate, asked, episodes, self.contexts, tasks * bool(gate))

    def _teacher(self) -> str:
        """Says what the teacher may spend, or why it is not asked. Raises if it is not there."""
        if (teacher := self.contexts[self._chosen[0]].teacher) is None:
            return ""
        if not self.asked.switches.attempts:
            return "The teacher is not asked, since the stage `attempt` is skipped."
        return f"{teacher.describe()} Its time is not in the estimate."

    def _tell_of_idle_writer(self) -> None:
        given = (task for n in self._chosen for task in self.contexts[n].practice.given.values())
        writer = self.contexts[self._chosen[0]].settings.writer
        if writer and all(task.instance for task in given):
            self.meter.progress.note(
                f"The writer, {writer}, is not asked: an environment makes its own tasks. To have "
                "a model attempt them, name it as `teacher` under [improve]."
            )

    @property
    def _unit(self) -> Unit:
        return "tokens" if self.asked.tokens else "seconds"

    @property
    def _limit(self) -> float:
        return self.asked.tokens or self.asked.seconds or UNLIMITED

    @property
    def _chosen(self) -> list[str]:
        return [name for name in self.contexts if self.asked.specialist in ("", name)]

    @property
    def _timing_seconds(self) -> float:
        each = (self.asked.seconds or UNLIMITED) / self.asked.generations
        return min(_LONGEST_TIMING, TIMING_SHARE * each)

    def _measure(self, *, afresh: bool = False) -> None:
        """Times each specialist, and then the guards."""
        asked, gates = self.asked, self.asked.switches.gates
        timing = partial(time_specialists, self.contexts, self.live, self.working)
        self._timed = timing(seconds=0)
        self._sealed = sealed_info(self.gate) if gates else SealedInfo()
        is_slow = all(
            each.seconds > _SLOW_TASK and not self.contexts[name].dev.is_served
            for name, each in self._timed.items()
        )
        if not (is_slow and self._needed() > 2 * self._limit):
            self._timed = timing(
                seconds=self._timing_seconds,
                tokens=TIMING_SHARE * (asked.tokens or UNLIMITED) / asked.generations,
                checks=(asked.checks or UNLIMITED) / 8 / asked.generations,
            )
        for name, each in self._timed.items() if afresh else ():
            dev, count = self.contexts[name].dev, min(FIRST_ROUND, len(each.scores))
            self._timed[name] = dev.measure(each.pair, count, "Timing again", afresh=True)
        if gates:
            self._sealed = timed_sealed_info(
                self.gate, self.contexts, self.live, self._timed, afresh=afresh
            )

    def _gate_cost(self) -> GateCost:
        """Predicts the gate's time, taking each new pair to cost as much as the live one."""
        switches, costs = self.asked.switches, list[PairCost]()
        whole = sum(len(ctx.dev) for ctx in self.contexts.values())
        for name, ctx in self.contexts.items():
            each = PairCost(self._timed[name].seconds, share=len(ctx.dev) / whole)
            new = switches.changes_harness + (switches.trains and ctx.trainer is not None)
            new = max(new, self.working != self.live) * (name in self._chosen)
            costs += [replace(each, is_live=True), *[each] * new]
        if all(each.is_live for each in costs):
            return GateCost()
        return GateCost(costs, min(ASKED_BY_THE_GATE, whole), self._sealed)

    def _needed(self) -> float:
        """Returns the smallest limit that the run could keep, with what it has used so far."""
        pace = sum(self._timed[name].cost(self._unit) for name in self._chosen)
        gate = self._gate_cost().least if self._unit == "seconds" else 0
        used: float = getattr(self.meter.read(), self._unit)
        return used + self.asked.generations * smallest_budget(pace, gate)

    def _refuse_few_checks(self) -> None:
        needed = FEWEST_EPISODES * self.asked.generations * len(self._chosen)
        if self.asked.checks and self.asked.checks < needed:
            raise InputError(
                f"a limit of {self.asked.checks:,} checker calls is too small: attempting tasks "
                f"and comparing pairs takes at least {FEWEST_EPISODES} in each generation",
                mend=f"Give --checks {needed} or more.",
            )

    def _too_small(self) -> InputError:
        asked, needed = self.asked, _MARGIN * self._needed()
        pace = max(self._timed[name].cost(self._unit) for name in self._chosen)
        fewer = ", or ask for fewer generations" if asked.generations > 1 else ""
        if self._unit == "tokens":
            return InputError(
                f"a budget of {asked.tokens:,} tokens is too small: one task takes {pace:,.0f}, "
                f"and a generation needs {FEWEST_EPISODES} tasks at least",
                mend=f"Give --tokens {math.ceil(needed / 1000)}k or more{fewer}.",
            )
        cause = (
            f"a budget of {duration(self._limit)} is too small: one task takes {pace:.3g} s, and "
        )
        flag = f"{math.ceil(needed / 60)}m" if needed > 90 else f"{math.ceil(needed)}s"
        mend = f"Give --budget {flag} or more{fewer}."
        if gate := self._gate_cost().least:
            cause += f"the gate needs {duration(gate)} for {self._sealed.fewest} sealed tasks"
            mend += " With --skip gate it needs less, and `pawl release` runs the gate later."
        else:
            cause += f"a generation needs {FEWEST_EPISODES} tasks at least"
        return InputError(cause, mend=mend)

    def _estimate(self) -> tuple[dict[str, TimeEstimate], int]:
        """Returns each specialist's time in one generation, and the sealed tasks that then fit."""
        asked, used, cost = self.asked, self.meter.read(), self._gate_cost()

        def each(limit: float | None, spent: float, parts: int = 1) -> Deadline:
            return Deadline(lambda: 0, ((limit or UNLIMITED) - spent) / asked.generations / parts)

        def budget(parts: int) -> Budget:
            deadline = each(self._limit, getattr(used, self._unit), parts)
            checks = each(asked.checks, used.checks, parts)
            return Budget(deadline.at, self._unit, deadline, checks, self._sealed)

        whole, count = budget(1), len(self._chosen)
        kept = whole.for_gate(cost) / count if whole.is_timed else 0
        own = budget(count).paced(Timing(gate=kept))
        timing = self._timing_seconds / 2 / count
        found = {
            name: estimate(self.contexts[name], self._timed[name], asked.switches, own, timing)
            for name in self._chosen
        }
        left = whole.total - sum(e.total for e in found.values()) if whole.is_timed else UNLIMITED
        return found, cost.tasks_within(left, fewest=self._sealed.fewest, most=self._sealed.tasks)
