"""The stages of a generation up to the gate, for one specialist.

`pipeline.generation.run_generation` calls them in order. Each takes its share of the budget, stores
its result in the journal and tells the user of it. A resumed run reads the stored result instead.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from pawl.core.record import Record
from pawl.improve import notes
from pawl.improve.audit.audit import audit_attempts
from pawl.improve.budget import (
    AUDIT_SHARE,
    DISCOVER_SHARE,
    FIT_SHARE,
    SEARCH_SHARE,
    Budget,
    Timing,
)
from pawl.improve.discover import discover_tasks, given_tasks
from pawl.improve.journal import rounds
from pawl.improve.methods.base import TrainingMethod
from pawl.improve.offer import OfferBuilder
from pawl.improve.records import (
    Attempt,
    Attempted,
    Audited,
    Discovered,
    GateOffer,
    SearchResult,
    Selected,
    Training,
)
from pawl.improve.state import SpecialistRun
from pawl.improve.teacher import with_teacher
from pawl.improve.train import SFTJob

R = TypeVar("R", bound=Record)


def timing(run: SpecialistRun) -> Budget:
    """Times the best pair so far, and returns the budget with its stages sized by that."""
    if not run.budget.is_limited:
        return run.budget
    work = partial(
        OfferBuilder(run.ctx, run.budget, run.start.live).timing,
        run.start.best,
        trains=not run.cannot_train,
    )
    found = run.journal.once("timing", Timing, work)
    run.ctx.dev.run_by |= Counter(found.tasks)
    return run.budget.paced(found)


def discover(run: SpecialistRun) -> Discovered:
    """Chooses the practice tasks to attempt, and makes synthetic ones."""
    ctx, experience, pair = run.ctx, run.experience, run.attempting

    def work() -> Discovered:
        deadline = run.budget.share(DISCOVER_SHARE)
        reach = run.budget.share(run.budget.attempt_share, of_checks=1).room()
        return discover_tasks(ctx, experience, pair, deadline, run.rng("discover"), reach)

    given = partial(given_tasks, ctx, experience, pair)
    has_levels = bool(ctx.generator and len(ctx.generator.difficulties) > 1)
    describe = partial(notes.discovered, has_levels=has_levels)
    tasks = _stage(run, "discover", Discovered, work, describe, if_skipped=given)
    experience.add_tasks(tasks)
    return tasks


def attempt(run: SpecialistRun, method: TrainingMethod, tasks: Discovered) -> Attempted:
    """Has the best pair so far attempt the tasks, as the method needs, and then the teacher."""

    def work() -> Attempted:
        return with_teacher(run, tasks, method.attempt(tasks))

    attempts = _stage(run, "attempt", Attempted, work, notes.attempted, if_skipped=Attempted)
    run.experience.add_attempts(attempts, run.journal.generation)
    _tell_if_none_passed(run, attempts.attempts)
    return attempts


def audit(run: SpecialistRun, attempted: Attempted) -> Audited:
    """Finds the causes of the failures, and flags the successes that must not be trained on."""

    def work() -> Audited:
        limits = run.budget.share(AUDIT_SHARE), run.budget.checks
        return audit_attempts(run.ctx, run.experience, run.attempting, attempted.attempts, *limits)

    audited = _stage(run, "audit", Audited, work, notes.audited, if_skipped=Audited)
    run.experience.add_flags(audited.flags)
    return audited


def search(run: SpecialistRun, audited: Audited) -> SearchResult:
    """Searches for a better harness, with the weights held fixed."""
    start, budget = run.start, run.budget
    known = {start.best: run.describe(start.best)}
    if start.edit:
        known[start.edit] = "your committed edit"

    def work() -> SearchResult:
        deadline = budget.share(SEARCH_SHARE)
        if run.cannot_train:  # The search then takes training's part of the budget too.
            deadline = max(budget.until_gate(), deadline, key=lambda each: each.at)
        return run.searcher.search(known, start.edit or start.best, audited, deadline)

    only_known = partial(run.compare, known, SEARCH_SHARE)
    return _stage(run, "search", SearchResult, work, notes.searched, if_skipped=only_known)


def select(run: SpecialistRun, method: TrainingMethod) -> Selected:
    """Chooses the trajectories to train on."""
    work, everything = method.select, method.select_all
    if run.cannot_train:
        work = everything = Selected
    describe = partial(
        notes.selected,
        has_teacher=run.ctx.teacher is not None,
        has_demonstrations=bool(run.ctx.practice.demonstrations),
    )
    selected = _stage(run, "select", Selected, work, describe, if_skipped=everything)
    run.experience.add_made(selected.made)
    return selected


def prepare_training(
    run: SpecialistRun, method: TrainingMethod, selected: Selected
) -> SFTJob | Training:
    """Returns the job that the trainer is to run, or the stage's result if there is no such job."""
    if done := run.journal.recall("train", Training):
        return done
    if run.cannot_train:
        return Training(skipped=run.cannot_train)
    with run.journal.inside("train"):
        return method.train(selected)


def finish_training(run: SpecialistRun, training: Training) -> Training:
    """Stores the result of training, wherever that ran."""
    if training.result is None:
        _tell_if_none_passed(run, [a for each in rounds(run.journal) for a in each.attempts])
    return _stage(run, "train", Training, lambda: training, notes.trained)


def fit(run: SpecialistRun, method: TrainingMethod, training: Training) -> SearchResult:
    """Compares the trained pair with the one before it, and fits the harness to the new weights."""
    if (trained := training.pair) is None:
        return run.searched
    known = {trained: "the trained pair", run.searched.winner.pair: "the pair before training"}
    if run.switches.changes_harness and method.fits_harness:
        work = partial(run.searcher.fit, known, trained)
    else:
        work = partial(run.compare, known, FIT_SHARE, of_checks=1)
    return _stage(run, "fit", SearchResult, work, notes.fitted)


def offer(run: SpecialistRun, training: Training, fitted: SearchResult) -> GateOffer:
    """Chooses what goes to the gate, and what the next generation builds on."""

    def work() -> GateOffer:
        builder = OfferBuilder(run.ctx, run.budget, run.start.live)
        made = builder.make(fitted, run.harness_only, training.pair, last=run.is_last)
        solutions = run.experience.solutions().values()
        found = any(each.generation == run.journal.generation for each in solutions)
        if made.best != run.start.best or training.pair or found or run.searched.untried:
            return made
        stop = f"it found no better pair, and trained nothing: {training.skipped}"
        return made.model_copy(update={"stop": stop})

    return _stage(run, "offer", GateOffer, work, notes.offered)


def _tell_if_none_passed(run: SpecialistRun, attempts: Sequence[Attempt]) -> None:
    """Says how the episodes ended and, if there is nothing new to learn from, what to try."""
    own = [attempt for attempt in attempts if not (attempt.teacher or attempt.signal)]
    if not own or any(attempt.passed for attempt in attempts if not attempt.teacher):
        return
    ctx, experience = run.ctx, run.experience
    known = {*experience.solutions(), *ctx.practice.demonstrations}
    known |= {task.id for task in ctx.practice.taught}
    unlearnt = known - experience.trained_on(ctx.adapter(run.start.best)).keys()
    # GRPO imitates only in a round whose own tries have something to teach.
    can_learn = (unlearnt and ctx.settings.method != "grpo") or any(a.improved for a in own)
    ctx.progress.note(notes.none_passed(own, () if can_learn else [*ctx.ways_out()]))


def _stage(
    run: SpecialistRun,
    name: str,
    kind: type[R],
    work: Callable[[], R],
    describe: Callable[[R], str],
    *,
    if_skipped: Callable[[], R] | None = None,
) -> R:
    """Runs a stage once. A skipped stage stores the result of `if_skipped`, and says nothing."""
    if run.switches.skips(name):
        return run.journal.once(name, kind, if_skipped or work)
    result = run.journal.once(name, kind, work)
    if text := describe(result):
        run.ctx.progress.note(text)
    return result
