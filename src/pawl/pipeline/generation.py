"""One generation, from discovering tasks to releasing a pair.

This is where the learner (`improve`) and the judge (`gate`) meet. Neither imports the other.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from pawl.core.digests import short
from pawl.core.executors import Dtype
from pawl.core.progress import Progress
from pawl.core.record import Record
from pawl.core.verdicts import Verdict
from pawl.gate import releases
from pawl.gate.canary import explain_wait
from pawl.gate.gate import Gate
from pawl.improve import stages, variety
from pawl.improve.budget import TIMING_SHARE, UNLIMITED, Budget, Deadline, Unit
from pawl.improve.context import LoopContext
from pawl.improve.gate_cost import SealedInfo
from pawl.improve.journal import Journal
from pawl.improve.methods.base import method_named
from pawl.improve.records import GateOffer, StartingPairs
from pawl.improve.state import SpecialistRun
from pawl.improve.trainer import SideBySideTrainer
from pawl.pipeline.meter import BudgetUsage, Meter
from pawl.pipeline.pasteable import differs_only_in_prompts
from pawl.pipeline.schedule import Schedule
from pawl.pipeline.sealed_info import sealed_info, time_specialists, timed_sealed_info
from pawl.project import renewal
from pawl.project.folder import HarnessFolder
from pawl.project.plans import Plan
from pawl.project.runtime import Runtime
from pawl.rollout.pairs import Pairs
from pawl.store.events import GenerationEvent, ReleaseEvent, RollbackEvent
from pawl.store.store import Store


class GenerationStart(StartingPairs):
    """The result of the stage `start`: the pairs, and the meters, as the generation began."""

    used: BudgetUsage
    dtype: Dtype | None


class _GateResult(Record):
    """The result of the stage `gate`."""

    verdicts: list[str]
    """Digests, since the loop reads this journal and must not see what the verdicts hold."""


@dataclass(frozen=True)
class Generation:
    """What one generation of a plan works with."""

    runtime: Runtime
    folder: HarnessFolder
    gate: Gate
    contexts: Mapping[str, LoopContext]
    """One for each specialist that has tasks."""
    plan: Plan
    meter: Meter
    journal: Journal
    side_by_side: SideBySideTrainer | None = None
    """The cluster's trainer, if it can train several specialists at once."""


def run_generation(gen: Generation) -> str:
    """Runs a generation, or finishes an interrupted one. Returns why to stop, if there is a reason.

    discover -> attempt -> audit -> search harness -> select -> train -> gate -> release
    '-------------- for each specialist, on practice and dev ---------'  sealed
    """
    start = gen.journal.once("start", GenerationStart, partial(_start, gen))
    budget = _budget(gen, start)
    method_class = method_named(gen.runtime.config.improve.method)
    trainer = gen.side_by_side if method_class.trains_side_by_side else None
    schedule = Schedule(
        gen.runtime, gen.contexts, gen.plan, gen.meter, gen.journal, start, budget, trainer
    )

    runs = []
    for group in schedule.groups():  # One specialist at a time, unless a cluster trains several.
        methods = {}
        for name in group:
            runs.append(run := schedule.begin(name))
            run.budget = stages.timing(run)
            method = methods[name] = method_class(run)
            tasks = stages.discover(run)
            attempts = stages.attempt(run, method, tasks)
            audited = stages.audit(run, attempts)
            stages.search(run, audited)
            selected = stages.select(run, method)
            schedule.submit(name, stages.prepare_training(run, method, selected))

        for name, training in schedule.train().items():
            run = schedule.resume(name)
            fitted = stages.fit(run, methods[name], training)
            schedule.end(name, stages.offer(run, training, fitted))

    varied = _variety(gen, runs)
    offer = schedule.offer()
    verdicts = _gate(gen, start, offer)
    released = _release(gen, offer, verdicts, budget)
    stop = _reason_to_stop(gen, offer)
    verdict = verdicts[-1 if released else 0] if verdicts else None
    _record(gen, start, offer, verdict, released, schedule.difficulty, varied, stopped=bool(stop))
    return stop


def _start(gen: Generation) -> GenerationStart:
    """Chooses what to build on: the last generation's best pair, unless `live` was moved since."""
    store, note = gen.runtime.store, gen.meter.progress.note
    dtype = gen.runtime.models.executor.identity.dtype
    best = alone = live = store.history.live()
    for entry in store.history.generations()[-1:]:
        last = entry.event
        if last.dtype != dtype:
            note(f"The dtype was {last.dtype} and is now {dtype}, so scores are measured again.")
        offer = store.get_record(last.candidates, GateOffer)
        moves = store.history.entries(ReleaseEvent, RollbackEvent)
        since = [move.event for move in moves if move.seq > entry.seq]
        only_fast = since and all(isinstance(e, ReleaseEvent) and e.fast for e in since)
        ahead = offer.best != last.live  # Otherwise the fast updates have built on it.
        if last.live == live or (ahead and only_fast):
            best = offer.best
        if gen.gate.is_barred(best):
            best = live
        elif last.live == live and not _weights_differ(gen, offer.harness_only, live):
            alone = offer.harness_only
    if gen.plan.pasteable:
        is_pasteable = partial(differs_only_in_prompts, gen.runtime.pairs, live)
        best, alone = (pair if is_pasteable(pair) else live for pair in (best, alone))
    if edit := gen.folder.committed_edit():
        note(f"Building on your committed edit, {short(edit)}.")
    used = gen.meter.charged()
    return GenerationStart(
        live=live, best=best, harness_only=alone, edit=edit, used=used, dtype=dtype
    )


def _budget(gen: Generation, start: GenerationStart) -> Budget:
    """Gives the generation an equal share of the plan's limits, less what earlier ones overran."""
    plan = gen.plan

    def share(unit: str) -> tuple[float, Deadline]:
        whole, used = getattr(plan, unit) or UNLIMITED, getattr(start.used, unit)
        to_come = plan.last_generation - gen.journal.generation + 1
        amount = min(whole / plan.generations, max(0, whole - used) / to_come)
        meter = partial(gen.meter.spent, unit, replayed=whole != UNLIMITED)
        return amount, Deadline(meter, used + amount)

    unit: Unit = "tokens" if plan.tokens else "seconds"
    total, deadline = share(unit)
    sealed = SealedInfo()
    if plan.switches.gates and plan.seconds:
        timed = time_specialists(
            gen.contexts, start.live, start.edit or start.live, seconds=TIMING_SHARE * total
        )
        sealed = timed_sealed_info(gen.gate, gen.contexts, start.live, timed)
    elif plan.switches.gates:
        sealed = sealed_info(gen.gate)
    clock = partial(gen.meter.spent, unit, replayed=False)
    return Budget(total, unit, deadline, share("checks")[1], sealed, clock=clock)


def _variety(gen: Generation, runs: Sequence[SpecialistRun]) -> variety.Variety | None:
    """Measures how varied the specialists' attempts were, and tells the user."""
    found = variety.measure(
        (task, attempt)
        for run in runs
        for attempt in variety.attempts_in(run.journal)
        if (task := run.ctx.practice.tasks.get(attempt.task))
    )
    if found:
        gen.meter.progress.note(variety.describe(found))
    return found


def _gate(gen: Generation, start: GenerationStart, offer: GateOffer) -> list[Verdict]:
    """Has the gate judge the offer on sealed tasks.

    The verdicts are stored before anything is released, so a resumed run cannot come to others.
    """
    store = gen.runtime.store

    def judge() -> _GateResult:
        if not gen.plan.switches.gates or offer.is_late:
            return _GateResult(verdicts=[])
        gen.meter.on_phase("gating")
        # A fast update may have been released while this generation trained.
        live = store.history.live()
        alone = live if offer.harness_only == start.live else offer.harness_only
        verdicts = gen.gate.choose(live, alone, offer.trained, offer.sealed_tasks)
        return _GateResult(verdicts=[verdict.digest() for verdict in verdicts])

    with gen.meter.gating(gen.journal.generation, offer.gate_seconds):
        judged = gen.journal.once("gate", _GateResult, judge)
    return [store.get_record(name, Verdict) for name in judged.verdicts]


def _release(
    gen: Generation, offer: GateOffer, verdicts: Sequence[Verdict], budget: Budget
) -> bool:
    """Makes the judged pair live if its verdict allows that, and tells the user either way."""
    released = bool(verdicts) and gen.gate.release(verdicts[-1])
    if gen.plan.switches.gates:
        _tell_outcome(gen.meter.progress, gen.runtime.store, offer, verdicts, budget.sealed.tasks)
    if released:
        gen.folder.follow_live()
    return released


def _reason_to_stop(gen: Generation, offer: GateOffer) -> str:
    outlook = gen.gate.outlook()
    is_spent = gen.plan.switches.gates and outlook.smallest_gain is None
    if is_spent and not renewal.needed_tasks(gen.runtime, gen.gate.contract):
        return f"nothing more can be proven. {outlook.text}"
    return offer.stop


def _record(
    gen: Generation,
    start: GenerationStart,
    offer: GateOffer,
    verdict: Verdict | None,
    released: bool,
    difficulty: int,
    varied: variety.Variety | None,
    *,
    stopped: bool,
) -> None:
    """Ends the generation with its entry in the ledger, which `pawl log` shows."""
    history, used, number = gen.runtime.store.history, gen.meter.read(), gen.journal.generation
    pair = verdict.pair if verdict else offer.best
    weights = _weights_differ(gen, pair, start.live)
    event = GenerationEvent(
        generation=number,
        plan=gen.plan.number,
        pair=pair,
        verdict=verdict.digest() if verdict else None,
        released=released,
        change="weights" if weights else "none" if pair == start.live else "harness",
        candidates=offer.digest(),
        live=history.live(),
        dtype=start.dtype,
        seconds=round(gen.meter.seconds_since(start.used, number), 1),
        tokens=used.tokens - start.used.tokens,
        checks=used.checks - start.used.checks,
        difficulty=difficulty,
        stopped=stopped,
        variety=varied.to_json() if varied else None,
    )
    history.append(event, refs={f"g{number}": pair})


def _weights_differ(gen: Generation, one: str, other: str) -> bool:
    return gen.runtime.pairs.get(one).adapters != gen.runtime.pairs.get(other).adapters


def _tell_outcome(
    progress: Progress, store: Store, offer: GateOffer, verdicts: Sequence[Verdict], sealed: int
) -> None:
    note, live = progress.note, store.history.live()
    best, alone = (Pairs(store).get(pair).adapters for pair in (offer.best, offer.harness_only))
    if verdicts and best != alone and not (offer.trained or offer.held_back):
        note("The new weights did no better than the harness alone on dev, and are not offered.")
    for verdict in verdicts:
        what = "New weights" if verdict.pair == offer.trained else "The harness alone"
        note(f"{what} ({short(verdict.pair)}): {verdict.verdict}")
        for clause in verdict.clauses:
            if clause.verdict != "pass" or clause.rule in ("gain", "margin"):
                note(f"  {clause.name}: {clause.reason}")
    unproven = [v for v in verdicts if v.verdict == "inconclusive" and not releases.is_earned(v)]
    if unproven and offer.sealed_tasks < sealed:
        note(
            f"The budget left time for {offer.sealed_tasks:,} of the {sealed:,} sealed tasks. "
            f"`pawl release {short(unproven[0].pair)}` judges it on all of them."
        )
    for pair in (offer.trained, offer.harness_only):
        if pair and pair != live and releases.is_barred(store, pair):
            note(f"{short(pair)} was rolled back once, so only `pawl release` can release it.")
    if offer.is_late:
        judged = short(offer.trained or offer.harness_only)
        note(f"The budget has no time left for the gate. `pawl release {judged}` runs it.")
    elif not verdicts:
        if not offer.held_back:
            note("Nothing new did better than the live pair on dev, so nothing went to the gate.")
        if offer.best != live and not offer.held_back:
            note(f"`pawl release {short(offer.best)}` has the gate judge its best pair anyway.")
    elif (last := verdicts[-1]).pair != live and last.verdict == "pass":
        note(explain_wait(store, last.pair))
    elif last.pair != live:
        waits = f" `pawl approve {short(last.pair)}` releases it." * releases.is_earned(last)
        note(f"Not released. The live pair stays.{waits}")
        if last.verdict == "inconclusive" and not waits:
            note(
                f"`pawl diff live {short(last.pair)}` shows the change. To accept it without "
                f"proof, run `pawl release {short(last.pair)} --override REASON`."
            )
    elif last.pair == offer.trained:
        note(f"Released {short(last.pair)}, with new weights.")
    else:
        note(f"Released {short(last.pair)}: the harness alone won, with no new weights.")
