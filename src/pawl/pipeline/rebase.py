"""`pawl rebase`: moves the live pair to another base model.

The harness is kept, each adapter is trained anew on what the old one learnt, and the result goes to
the gate. The plan is stored, so an interrupted rebase can be finished.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from statistics import fmean

from pawl.core.digests import short
from pawl.core.errors import InputError
from pawl.core.executors import TrainConfig, TrainingExample
from pawl.core.progress import Progress, duration
from pawl.core.tasks import Task
from pawl.core.verdicts import Verdict
from pawl.engine.files import locate
from pawl.engine.installed import require_engine
from pawl.gate.budget import Power
from pawl.gate.contract import ANY, WEIGHTS, Contract
from pawl.gate.evidence import BEATS_LIVE
from pawl.gate.gate import Gate
from pawl.gate.verdicts import Verdicts
from pawl.improve.context import LoopContext
from pawl.improve.experience import Experience
from pawl.improve.gate_cost import GateCost, PairCost
from pawl.improve.journal import journals_of
from pawl.improve.records import Trajectory
from pawl.improve.train import config_for, examples_of
from pawl.improve.trainer import TrainJob, run_training
from pawl.pipeline.contexts import make_contexts
from pawl.pipeline.gate import open_gate
from pawl.pipeline.meter import Meter
from pawl.project import bases, owners, versions
from pawl.project.bases import endpoint_of
from pawl.project.config import CONTRACT, Base
from pawl.project.lineage import lineage
from pawl.project.runtime import Runtime
from pawl.store.events import CommitEvent, LearntEvent, RebaseEvent, RetrainedEvent
from pawl.store.history import LedgerEntry
from pawl.store.store import Store

# The gate's share of a budget that does not cover everything.
_FOR_THE_GATE = 0.4
_TIMED = 8
# Beside the sealed tasks, the gate asks dev, runs the pinned pairs and probes for damage.
_GATE_OVERHEAD = 1.8
_AMEND = "If you mean to allow it, edit the contract and run `pawl contract accept`."


@dataclass
class _Rebase:
    """Plans and runs the training of one rebase."""

    runtime: Runtime
    meter: Meter
    gate: Gate
    live: str
    base: str
    bare: str
    """The harness on the new base, with no adapters."""

    def __post_init__(self) -> None:
        self.old_adapters = self.runtime.pairs.get(self.live).adapters
        self._contexts = cache(
            partial(make_contexts, self.runtime, self.meter, self.bare, like=self.bare)
        )
        self._kept = cache(self._find_kept)

    def plan(self, budget: float | None) -> RebaseEvent:
        """Estimates the training and the gate, tells the user, and fits both to the budget."""
        if (server := self.runtime.models.server_for(self.base)) and self.old_adapters:
            server.require("load a new adapter", "a rebase")
        outlook, training = self.gate.outlook(), {}
        for name in self.old_adapters:
            if examples := self._kept(name)[0]:
                self.meter.progress.note(
                    f"{name}: {len(examples):,} training examples, from what its adapter learnt."
                )
                trainer = self.runtime.models.trainer_for(self.base)
                training[name] = trainer.estimate(examples, self._config(examples))
            else:
                self.meter.progress.note(
                    f"Warning: nothing is kept to train {name} on. It loses its adapter."
                )
        cost = GateCost([PairCost(_GATE_OVERHEAD * self._pace(p)) for p in (self.live, self.bare)])
        gate = cost.seconds(outlook.tasks)
        _announce(self.meter.progress, sum(training.values()), gate, budget, outlook)
        plan, used = RebaseEvent(base=self.base, live=self.live), self.meter.read().seconds
        return (
            plan
            if budget is None
            else fit_to_budget(plan, training, cost, outlook.tasks, outlook.fewest, used, budget)
        )

    def train(self, name: str, number: int, plan: RebaseEvent) -> str | None:
        """Returns a specialist's new adapter, or None if there is nothing to train it on."""
        store, old = self.runtime.store, self.old_adapters[name]
        for done in store.history.events(RetrainedEvent):
            is_ours = (done.rebase, done.specialist, done.from_) == (number, name, old)
            if is_ours and store.has(done.adapter):
                return done.adapter
        examples, tasks = self._kept(name)
        if not examples:
            return None
        deadline = plan.deadlines.get(name)
        seconds = deadline and max(1.0, deadline - self.meter.read().seconds)
        job = TrainJob(examples, self._config(examples), seconds=seconds)
        trainer = self.runtime.models.trainer_for(self.base)
        trained = run_training(trainer, job, self.meter.progress, f"Training {name}")
        self.meter.progress.note(
            f"Trained {name} on {trained.rows:,} rows, to a loss of {trained.loss:.3f}."
        )
        rows, adapter = store.put_tasks(tasks), trained.adapter
        store.history.append(LearntEvent(adapter=adapter, tasks=rows), blobs=[rows])
        generation = len(store.history.generations())
        event = RetrainedEvent(
            rebase=number, specialist=name, from_=old, adapter=adapter, generation=generation
        )
        store.history.append(event, blobs=store.adapter_blobs(adapter))
        return adapter

    def _find_kept(self, name: str) -> tuple[list[TrainingExample], list[Task]]:
        store, ctx = self.runtime.store, self._contexts().get(name)
        if ctx is None:
            return [], []
        first = owners.first(store, self.runtime.pairs)
        return kept_examples(store, ctx, first, self.bare, self.old_adapters[name])

    def _config(self, examples: list[TrainingExample]) -> TrainConfig:
        config = self.runtime.config
        return config_for(config.improve, examples, config.seed)

    def _pace(self, pair: str) -> float:
        runner = self.runtime.runner("episodes", self.meter.progress, like=pair)
        judged = runner.run(pair, self.gate.dev()[:_TIMED], f"Timing {short(pair)}")
        return fmean([each.seconds for each in judged] or [0])


def rebase(
    runtime: Runtime, model: str, budget: float | None, restart: bool, started: float
) -> Verdict:
    """Makes the live pair's counterpart on `model`, and returns the gate's verdict on it."""
    store, live = runtime.store, runtime.store.history.live()
    meter = Meter(store, runtime.progress, started)
    gate = open_gate(runtime, meter.progress)
    base = _register_base(runtime, live, model, gate.contract)
    if Verdicts(store, gate.contract).measured_on(live) not in (
        None,
        runtime.models.check_executor(live),
    ):
        raise InputError(
            "the live pair's executor has changed since the gate last measured it",
            mend="`pawl doctor` checks it. If the change is meant, run `pawl baseline` first.",
        )
    harness = runtime.pairs.harness(live).model_copy(
        update={"model": runtime.models.place_of(base).model}
    )
    move = _Rebase(runtime, meter, gate, live, base, runtime.pairs.put(base, harness, {}))
    if not restart and (stored := _stored_plan(store, base, live)):
        meter.progress.note(
            "Going on with the earlier rebase, and its budget. `--restart` begins anew."
        )
    else:
        stored = store.history.append(move.plan(budget))
    number, plan = stored.seq, stored.event
    meter.follow(number)
    try:
        adapters = {name: move.train(name, number, plan) for name in move.old_adapters}
        pair = runtime.pairs.put(base, harness, {n: a for n, a in adapters.items() if a})
        if pair not in versions.known_pairs(store):
            store.history.append(
                CommitEvent(pair=pair, from_=live), blobs=runtime.pairs.blobs(pair)
            )
        meter.progress.note(f"Candidate {short(pair)}, on {harness.model}.")
        return gate.judge(pair, {BEATS_LIVE: live}, tasks=plan.tasks)
    finally:
        meter.save()


def kept_examples(
    store: Store, ctx: LoopContext, first: str, pair: str, adapter: str
) -> tuple[list[TrainingExample], list[Task]]:
    """Returns what an adapter learnt as examples under the harness of `pair`, and their tasks."""
    experience = Experience(ctx.practice, journals_of(store, ctx.name, first))
    line, tasks, solved = list(lineage(store, adapter)), ctx.practice.tasks, experience.solutions()
    # Rows that a person named for their adapter, or that a fast update learnt, are in no journal.
    named: list[Task] = []
    for learnt in reversed(store.history.events(LearntEvent)):
        if learnt.adapter in (known := {weights.adapter for weights in line}):
            named += [task for task in store.get_tasks(learnt.tasks) if task.taught]
            line += () if learnt.start in known else lineage(store, learnt.start)
    ctx.practice.adopt(task for task in named if task.id not in tasks)
    kept = [
        *(each.task for weights in line for each in weights.trajectories),
        *(t.id for t in named),
    ]
    if not kept:
        ctx.progress.note(
            f"What {ctx.name}'s adapter was trained on is not recorded, so it is trained on the "
            "practice tasks."
        )
        kept = list(tasks)
    # What has since been erased, flagged or scored by another checker is left out.
    shown = {*ctx.practice.demonstrations, *experience.corrections()}
    improved, trajectories = experience.improvements(), []
    for name in dict.fromkeys(kept):
        if name in shown or (name in tasks and tasks[name].references):
            trajectories.append(Trajectory(task=name, kind="taught"))
        elif name in solved:
            episode = solved[name].attempt.episode.digest()
            trajectories.append(Trajectory(task=name, kind="hard", episode=episode))
        elif name in improved:
            episode = improved[name].episode.digest()
            trajectories.append(Trajectory(task=name, kind="improved", episode=episode))
    examples = examples_of(ctx, ctx.specialist(pair), experience, trajectories)
    return examples, [tasks[each.task] for each in trajectories]


def fit_to_budget(
    plan: RebaseEvent,
    training: Mapping[str, float],
    cost: GateCost,
    sealed: int,
    fewest: int,
    used: float,
    budget: float,
) -> RebaseEvent:
    """Divides what is left between the gate and the specialists, given each one's whole time."""
    left, needed = max(0.0, budget - used), sum(training.values())
    for_gate = max(left - needed, _FOR_THE_GATE * left)
    tasks = cost.tasks_within(for_gate, fewest=fewest, most=sealed)
    for_training = max(left - cost.seconds(tasks), (1 - _FOR_THE_GATE) * left)
    deadlines = {}
    for name, seconds in training.items():
        deadlines[name] = used = used + for_training * seconds / max(needed, 1e-9)
    return replace(plan, tasks=tasks if tasks < sealed else None, deadlines=deadlines)


def _register_base(runtime: Runtime, live: str, model: str, contract: Contract) -> str:
    """Returns the new base's digest, once the ledger knows where both bases are."""
    old = runtime.pairs.get(live)
    if endpoint_of(old.base):
        raise InputError(
            "the live pair runs on an endpoint, so it has no base to move from",
            mend="For another model there, run `pawl commit --model NAME` and gate it.",
        )
    changed = {"model", *[WEIGHTS] * bool(old.adapters)}
    if ANY not in contract.may_change and (barred := sorted(changed - {*contract.may_change})):
        cause = f"a rebase changes {' and '.join(barred)}, which may_change does not allow"
        raise InputError(cause, file=runtime.root / CONTRACT, mend=_AMEND)
    require_engine("A rebase")
    files = locate(model)
    if files.digest == old.base:
        raise InputError(f"the live pair already runs on {model}", mend="Name another model.")
    if not files.digest.startswith(fixed := contract.executor.base or ""):
        cause = f"executor.base is fixed at {fixed}, and {model} is {short(files.digest)}"
        raise InputError(cause, file=runtime.root / CONTRACT, mend=_AMEND)
    name = model if files.revision else str(Path(model).expanduser().resolve())
    bases.record_location(runtime.store, old.base, runtime.models.place_of(old.base))
    bases.record_location(
        runtime.store, files.digest, Base(model=name, revision=files.revision or "")
    )
    return files.digest


def _stored_plan(store: Store, base: str, live: str) -> LedgerEntry[RebaseEvent] | None:
    """Returns the latest plan for this move, so that an interrupted rebase can be finished."""
    entries = reversed(store.history.entries(RebaseEvent))
    return next((e for e in entries if (e.event.base, e.event.live) == (base, live)), None)


def _announce(
    progress: Progress, training: float, gate: float, budget: float | None, outlook: Power
) -> None:
    parts = f"training {duration(training)}, " * bool(training) + f"gate {duration(gate)}"
    progress.note(f"Estimate: {duration(training + gate)} ({parts}).")
    if budget is None:
        progress.note("--budget sets a limit.")
    elif training + gate > budget:
        progress.note(f"Both will be cut to fit the budget of {duration(budget)}.")
    progress.note(outlook.text)
    progress.note("Ctrl-C is safe: the same command resumes.")
