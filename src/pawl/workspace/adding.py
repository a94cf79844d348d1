"""Files that come after the first: read as it was read, and dealt into the same sets."""

from collections.abc import Sequence
from pathlib import Path

from pawl.core.tasks import SetName, Task
from pawl.harness.first import cover
from pawl.tasks.checkers.load import check_references
from pawl.tasks.reading.read import collector_paused
from pawl.tasks.splits import split
from pawl.workspace import intake, sets
from pawl.workspace.runtime import Runtime


def read(runtime: Runtime, file: Path, input: str | None, target: str | None) -> list[Task]:
    [start] = runtime.store.ledger.entries("init")
    tasks = intake.read(file, input, target, runtime.progress, like=runtime.config.data).tasks
    check_references(runtime.config.data.checker, tasks)
    return intake.Shared.model_validate(start.body["shared"]).strip(tasks)


def add(runtime: Runtime, tasks: Sequence[Task], teach: int | None) -> dict[SetName, int]:
    store, config, alpha = runtime.store, runtime.config, 0.05
    [start] = store.ledger.entries("init")
    with collector_paused():
        known = {name: sets.load_set(store, name) for name in sets.NAMES}
        dealt = split(tasks, known, seed=config.seed, seal=not start.body["own_sealed"])
    dealt.sets["practice"] = intake.mark_taught(dealt.sets["practice"], config.data.checker, teach)
    if any(dealt.sets.values()):
        body, blobs = sets.store_sets(store, dealt.sets)
        store.ledger.append("tasks", body, blobs=blobs)
    everything = {name: [*known[name], *dealt.sets[name]] for name in sets.NAMES}
    for note in (*dealt.notes, intake.describe_sets(everything, alpha)):
        runtime.progress.note(note)
    specialist = runtime.pairs.harness(store.ledger.refs()["folder"]).default
    taught = [task for task in dealt.sets["practice"] if task.taught]
    intake.review(cover(specialist, taught), dealt.sets, runtime.progress)
    return {name: len(dealt.sets[name]) for name in sets.NAMES}
