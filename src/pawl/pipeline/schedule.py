"""Which specialists a generation works on, with how much of the budget, and when they train.

Specialists are worked on apart, and their results are joined into one pair for the gate. A lone
specialist is a mixture of one: it has no router to improve and no budget to share, and its stages
are stored under no name.
"""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial

from pawl.core.executors import TrainResult
from pawl.core.record import Record
from pawl.improve import notes, stages
from pawl.improve.budget import (
    TIMING_SHARE,
    UNLIMITED,
    Budget,
    BudgetPause,
    BudgetShares,
    SpecialistNeed,
    SpecialistStart,
    share_out,
)
from pawl.improve.context import LoopContext
from pawl.improve.experience import Experience
from pawl.improve.gate_cost import GateCost, PairCost
from pawl.improve.journal import Journal, journals_of, rounds
from pawl.improve.offer import ASKED_BY_THE_GATE, fitted_to
from pawl.improve.records import GateOffer, Measured, Selected, StartingPairs, Training
from pawl.improve.routing import Rerouted
from pawl.improve.state import SpecialistRun
from pawl.improve.train import SFTJob
from pawl.improve.trainer import SideBySideTrainer
from pawl.pipeline.meter import Meter
from pawl.project import owners
from pawl.project.plans import Plan
from pawl.project.runtime import Runtime
from pawl.project.specialists import composed, rerouted, start_of
from pawl.store.events import CandidatesEvent, LearntEvent
from pawl.store.store import Store


class _TrainedTogether(Record):
    """The result of the stage `together`. A text says why a specialist has no new adapter."""

    trained: dict[str, TrainResult | str]


@dataclass
class Schedule:
    """Takes each specialist through `begin`, `submit`, `train`, `resume` and `end`."""

    runtime: Runtime
    contexts: Mapping[str, LoopContext]
    plan: Plan
    meter: Meter
    journal: Journal
    start: StartingPairs
    budget: Budget
    side_by_side: SideBySideTrainer | None

    def __post_init__(self) -> None:
        self._base_pair = self.start.edit or self.start.live
        self._names = self.runtime.pairs.harness(self._base_pair).names
        self._is_alone = len(self._names) == 1
        self._trainer = None if self._is_alone else self.side_by_side
        self._runs: dict[str, SpecialistRun] = {}
        self._queued: dict[str, SFTJob | Training] = {}
        self._offers: dict[str, GateOffer] = {}
        self._heading = ""

    def groups(self) -> list[list[str]]:
        """Improves the router, divides the budget, and returns the specialists to work on.

        They come in groups that train at the same time.
        """
        if self._is_alone:
            return [list(self._names)]
        self._routing = self._route()
        self._shares = self._share()
        names = list(self._shares.shares)
        return [names] if self._trainer else [[name] for name in names]

    def begin(self, name: str) -> SpecialistRun:
        """Begins a specialist's turn, from which its part of the budget is counted."""
        self._announce(name)
        store, ctx, whole = self.runtime.store, self.contexts[name], self.budget
        journal, start, budget = self.journal, self.start, whole
        if not self._is_alone:
            journal, start = journal.of(name), self._start_of(name)
            began = journal.once(
                "begin",
                SpecialistStart,
                lambda: SpecialistStart(amount=whole.deadline.meter(), checks=whole.checks.meter()),
            )
            budget = whole.portion(self._shares, name, began, self._parts[name])
        ctx.dev.remember(journal)
        past = journals_of(store, name, owners.first(store, self.runtime.pairs))
        self._runs[name] = SpecialistRun(
            ctx=ctx,
            experience=Experience(ctx.practice, past),
            journal=journal,
            budget=budget,
            start=start,
            switches=self.plan.switches,
            seed=self.runtime.config.seed + journal.generation,
            is_last=journal.generation == self.plan.last_generation,
        )
        return self._runs[name]

    def submit(self, name: str, prepared: SFTJob | Training) -> None:
        """Queues a specialist's training. Its clock stops while the others catch up."""
        self._queued[name], run = prepared, self._runs[name]
        if self._trainer:
            job = prepared.job if isinstance(prepared, SFTJob) else None
            seconds, tokens = (job.seconds, job.config.tokens) if job else (None, 0)
            run.journal.once("pause", BudgetPause, partial(run.budget.pause, seconds, tokens))

    def train(self) -> dict[str, Training]:
        """Runs the queued jobs, and stores each specialist's result."""
        prepared, self._queued = self._queued, {}
        jobs = {name: each for name, each in prepared.items() if isinstance(each, SFTJob)}
        together: Mapping[str, TrainResult | str] = {}
        if self._trainer and jobs:
            train_all = partial(self._train_together, self._trainer, jobs)
            together = self.journal.once("together", _TrainedTogether, train_all).trained
        results = {}
        for name, each in prepared.items():
            self._announce(name)
            run = self._runs[name]
            if isinstance(each, SFTJob):
                ctx = run.ctx
                each = each.outcome(ctx, together[name]) if name in together else each.run(ctx)
            results[name] = stages.finish_training(run, each)
        return results

    def resume(self, name: str) -> SpecialistRun:
        """Goes on with a specialist after training, with the budget that it had kept for that."""
        self._announce(name)
        run = self._runs[name]
        if pause := run.journal.recall("pause", BudgetPause):
            run.budget = run.searcher.budget = run.budget.after(pause, self.budget)
        return run

    def end(self, name: str, offer: GateOffer) -> None:
        """Ends a specialist's turn, and records its pairs and what it was trained on."""
        self._offers[name] = offer
        _keep_pairs(self.runtime, offer)
        _keep_synthetic_tasks(self.runtime.store, self._runs[name])

    def offer(self) -> GateOffer:
        """Returns the specialists' offers, joined into one."""
        if self._is_alone:
            return self._offers[self._names[0]]
        offer = self.journal.once("offer", GateOffer, self._joined)
        _keep_pairs(self.runtime, offer)
        return offer

    @property
    def difficulty(self) -> int:
        """Is the highest difficulty that a task generator has reached."""
        return max((run.experience.difficulty for run in self._runs.values()), default=0)

    def _announce(self, name: str) -> None:
        if not self._is_alone and name != self._heading:
            self._heading = name
            self.meter.progress.note(f"Specialist {name}")

    def _route(self) -> Rerouted:
        """Runs the stage `route`, which finds new examples for the router."""

        def work() -> Rerouted:
            if self.plan.pasteable or not self.plan.switches.changes_harness:
                return Rerouted()
            return rerouted(self.runtime, self._base_pair, limited=self.budget.is_limited)

        routed = self.journal.once("route", Rerouted, work)
        if routed.added:
            self.meter.progress.note(notes.routed(routed))
        return routed

    def _share(self) -> BudgetShares:
        """Runs the stage `share`, which divides the budget by the specialists' failures."""

        def work() -> BudgetShares:
            names = [self.plan.specialist] if self.plan.specialist else self.contexts
            needs = {name: self._need(name) for name in names}
            gate = self._gate_cost(*[dict.fromkeys(names, "")] * 2).least
            amount, checks = max(0, self.budget.deadline.left - gate), self.budget.checks.left
            return BudgetShares(
                failing={name: need.failing for name, need in needs.items()},
                shares=share_out(needs, limited=min(amount, checks) != UNLIMITED),
                amount=None if amount == UNLIMITED else amount,
                checks=None if checks == UNLIMITED else checks,
                gate=gate,
            )

        shares = self.journal.once("share", BudgetShares, work)
        self.meter.progress.note(notes.shared(shares))
        return shares

    def _need(self, name: str) -> SpecialistNeed:
        start, store = self._start_of(name), self.runtime.store
        past = journals_of(store, name, owners.first(store, self.runtime.pairs))
        offers = [offer for each in past if (offer := each.recall("offer", GateOffer))]
        parts = [self.runtime.mixture(offer.best).identity(name) for offer in offers[-4:]]
        same = itertools.takewhile(lambda both: both[0] == both[1], itertools.pairwise(parts[::-1]))
        failing = 1 - self._measured(name, start.edit or start.best).score
        return SpecialistNeed(failing, len(self.contexts[name].dev), len([*same]))

    def _train_together(
        self, trainer: SideBySideTrainer, prepared: Mapping[str, SFTJob]
    ) -> _TrainedTogether:
        pauses = [p for n in prepared if (p := self.journal.of(n).recall("pause", BudgetPause))]
        jobs = [each.job for each in prepared.values()]
        if total := sum(pause.seconds or 0 for pause in pauses):
            # A resumed run has only what is left of the time that they had together.
            elapsed = self.budget.now() - max(pause.reading for pause in pauses)
            left = max(0, 1 - elapsed / total)
            jobs = [
                job._replace(seconds=left * (pause.seconds or 0))
                for job, pause in zip(jobs, pauses, strict=True)
            ]
        doing, progress = f"Training {', '.join(prepared)}", self.meter.progress
        self.meter.on_phase("training")
        results = trainer.train_all(jobs, lambda done, _: progress.update(doing, done))
        self.meter.spend(sum(each.tokens for each in results if isinstance(each, TrainResult)))
        kept = (each if isinstance(each, TrainResult) else str(each) for each in results)
        return _TrainedTogether(trained=dict(zip(prepared, kept, strict=True)))

    def _joined(self) -> GateOffer:
        runtime, start, offers, routed = self.runtime, self.start, self._offers, self._routing
        compose = partial(composed, runtime, self._base_pair)
        idle = {name: self._start_of(name) for name in self.contexts if name not in offers}
        best = {name: each.edit or each.best for name, each in idle.items()}
        # What was found earlier for the others goes along, unless one specialist was asked for.
        idle = {} if self.plan.specialist else idle
        alone = {name: each.edit or each.harness_only for name, each in idle.items()}
        trained = {name: best[name] for name in idle}
        for name, offer in offers.items():
            best[name], alone[name] = offer.best, offer.harness_only
            trained[name] = offer.trained or offer.harness_only
        added = routed.added if routed.after >= routed.before else {}
        harness_only, weighted = compose(alone, added), compose(trained, added)
        if routed.after <= routed.before and compose(alone, {}) == start.live:
            harness_only = start.live
        adapters = (runtime.pairs.get(pair).adapters for pair in (weighted, harness_only))
        held = [f"{name}: {offer.held_back}" for name, offer in offers.items() if offer.held_back]
        stops = [offer.stop for offer in offers.values()]
        offer = GateOffer(
            harness_only=harness_only,
            trained=weighted if next(adapters) != next(adapters) else None,
            sealed_tasks=0,
            best=compose(best, added),
            held_back="; ".join(held),
            stop=stops[0] if all(stops) and harness_only == start.live else "",
        )
        is_new = offer.trained or harness_only != start.live
        return fitted_to(
            self.budget, offer, self._gate_cost(alone, trained) if is_new else GateCost()
        )

    def _gate_cost(self, *offered: Mapping[str, str]) -> GateCost:
        """Times each version of each specialist. One that several pairs share is run once.

        An empty name stands for a version that is yet to be made.
        """
        if not (self.budget.is_timed and self.budget.sealed.tasks):
            return GateCost()
        costs = []
        for name, part in self._parts.items():
            start, versions = self._start_of(name), [each[name] for each in offered if name in each]
            made = {self.runtime.mixture(p).identity(name): p for p in (start.live, *versions) if p}
            pairs = [*made.values(), *[start.best] * versions.count("")]
            for place, pair in enumerate(pairs):
                seconds = self._measured(name, pair).seconds
                costs.append(PairCost(seconds, share=part, is_live=not place))
        dev = min(ASKED_BY_THE_GATE, sum(len(ctx.dev) for ctx in self.contexts.values()))
        return GateCost(costs, dev, self.budget.sealed)

    def _measured(self, name: str, pair: str) -> Measured:
        budget, count = self.budget, len(self.contexts)
        limits: dict[str, float] = {budget.unit: TIMING_SHARE * budget.total / count}
        checks = budget.checks.left / 4 / count
        return self.contexts[name].dev.survey(
            pair, f"Trying {name} on dev", checks=checks, **limits
        )

    def _start_of(self, name: str) -> StartingPairs:
        return start_of(self.runtime, self.start, name)

    @cached_property
    def _parts(self) -> dict[str, float]:
        """Is each specialist's fraction of dev, which stands for its fraction of sealed tasks."""
        sizes = {name: len(ctx.dev) for name, ctx in self.contexts.items()}
        return {name: size / sum(sizes.values()) for name, size in sizes.items()}


def _keep_pairs(runtime: Runtime, offer: GateOffer) -> None:
    """Names the offer's pairs in the ledger, so that the store keeps their content."""
    event = CandidatesEvent(harness_only=offer.harness_only, trained=offer.trained, best=offer.best)
    if event not in runtime.store.history:
        pairs = filter(None, (offer.harness_only, offer.trained, offer.best))
        blobs = dict.fromkeys(blob for pair in pairs for blob in runtime.pairs.blobs(pair))
        runtime.store.history.append(event, blobs=list(blobs))


def _keep_synthetic_tasks(store: Store, run: SpecialistRun) -> None:
    """Records the synthetic tasks that were trained on, which the gate checks for leaks."""
    journal = run.journal
    training, selected = journal.recall("train", Training), journal.recall("select", Selected)
    if training and training.result and selected:
        sampled = [each.task for done in rounds(journal) for each in done.attempts]
        sampled += [each.task for done in rounds(journal) for each in done.imitated]
        names = dict.fromkeys([*(each.task for each in selected.trajectories), *sampled])
        tasks = store.put_tasks(each.task for each in map(run.experience.made.get, names) if each)
        event = LearntEvent(adapter=training.result.adapter, start=training.start, tasks=tasks)
        if event not in store.history:
            store.history.append(event, blobs=[tasks])
