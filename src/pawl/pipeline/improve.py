"""`pawl improve`: estimates a run, stores its plan, and runs its generations."""

from collections.abc import Callable
from functools import partial

from pawl.core.errors import InputError
from pawl.core.progress import duration
from pawl.core.tasks import UNCHECKED
from pawl.gate.gate import Gate
from pawl.improve.journal import Journal
from pawl.improve.trainer import SideBySideTrainer
from pawl.pipeline import pasteable
from pawl.pipeline.contexts import make_contexts
from pawl.pipeline.forecast import Forecast
from pawl.pipeline.gate import open_gate_for_generation
from pawl.pipeline.generation import Generation, GenerationStart, run_generation
from pawl.pipeline.meter import Meter, Phase
from pawl.project import plans
from pawl.project.folder import HarnessFolder
from pawl.project.plans import Plan, RunConfig
from pawl.project.runtime import Runtime
from pawl.project.servers import require_abilities


def improve(
    runtime: Runtime,
    folder: HarnessFolder,
    asked: RunConfig,
    started: float,
    on_phase: Callable[[Phase], None] = lambda _: None,
    side_by_side: SideBySideTrainer | None = None,
) -> None:
    """Runs the generations that were asked for, or else finishes an interrupted plan.

    The caller holds the write lock. `on_phase` is called as training and gating begin.
    `side_by_side` trains several specialists at once, on a cluster.
    """
    store = runtime.store
    meter = Meter(store, runtime.progress, started, on_phase)
    note = meter.progress.note
    first = len(store.history.generations()) + 1
    require_abilities(runtime.models, (plans.unfinished(store) or asked).switches)
    with store.keeping_tasks():
        gate = None
        if plan := plans.unfinished(store):
            if asked.pasteable and not plan.pasteable:
                raise InputError(
                    "an interrupted run without --pasteable waits to be finished",
                    mend="Add --restart to drop it, or leave out --pasteable to finish it.",
                )
            meter.follow(plan.number)
            seconds = plan.seconds and max(0, plan.seconds - meter.charged().seconds)
            left = "" if seconds is None else f", with {duration(seconds)} of its budget left"
            note(f"Resuming the interrupted run{left}. `--restart` drops it instead.")
        else:
            plan, gate = _begin(runtime, folder, asked, meter)
            meter.follow(plan.number)
        for number in range(first, plan.last_generation + 1):
            note(f"Generation {number}")
            journal = Journal(store, plan.number, number, partial(meter.mark, number))
            # A generation ends in the dtype that it began in, even on another processor.
            begun = journal.recall("start", GenerationStart)
            runtime.models.hold_dtype(begun.dtype if begun else None)
            try:
                pair = (begun.edit or begun.live) if begun else folder.working()
                if gate is None or number > first:
                    renews = plan.switches.gates and not begun
                    gate = open_gate_for_generation(runtime, meter.progress, renews=renews)
                contexts = make_contexts(runtime, meter, pair)
                stop = run_generation(
                    Generation(runtime, folder, gate, contexts, plan, meter, journal, side_by_side)
                )
            finally:
                runtime.models.hold_dtype(None)
                meter.save()
            if stop and number < plan.last_generation:
                note(f"Stopped after generation {number}, because {stop}")
                return


def _begin(
    runtime: Runtime, folder: HarnessFolder, asked: RunConfig, meter: Meter
) -> tuple[Plan, Gate]:
    """Prints the estimate and stores the plan. The gate is that of its first generation."""
    store, note = runtime.store, meter.progress.note
    if asked.pasteable:
        pasteable.check_start(runtime, folder.working())
    if runtime.config.data.checker == UNCHECKED and asked.switches.gates:
        note(
            "There is no checker, so the gate is skipped. To have users' ratings judge the "
            "result, run `pawl canary start REF`."
        )
        asked = asked.model_copy(update={"skip": (*asked.skip, "gate")})
    gate = open_gate_for_generation(runtime, meter.progress, renews=asked.switches.gates)
    if folder.has_app_edits():
        note("Your application has edits that this run does not use. `pawl commit` takes them in.")
    contexts = make_contexts(runtime, meter, pair := folder.working())
    if (
        asked.specialist
        and runtime.pairs.harness(pair).named(asked.specialist).name not in contexts
    ):
        mend = f"Bring some: `pawl tasks add FILE --specialist {asked.specialist}`."
        raise InputError(f"{asked.specialist} has no tasks to improve on", mend=mend)
    # No plan is stored until the estimate is out, so that whoever balks at it is not bound.
    Forecast(runtime.models, contexts, gate, meter, asked, store.history.live(), pair).announce()
    note(gate.outlook().text)
    note("Ctrl-C is safe: the same command resumes.")
    return plans.begin(store, asked), gate
