"""Files that come after the first: read as it was read, and dealt into the same sets."""

from collections.abc import Sequence
from pathlib import Path

from pawl.core.errors import InputError
from pawl.core.tasks import SetName, Task
from pawl.gate.contract import Source
from pawl.harness.first import cover
from pawl.tasks.checkers.load import check_references
from pawl.tasks.reading.read import collector_paused
from pawl.tasks.splits import split
from pawl.workspace import contracts, intake, sets
from pawl.workspace.config import CONTRACT
from pawl.workspace.runtime import Runtime


def read(runtime: Runtime, file: Path, input: str | None, target: str | None) -> list[Task]:
    [start] = runtime.store.ledger.entries("init")
    tasks = intake.read(file, input, target, runtime.progress, like=runtime.config.data).tasks
    check_references(runtime.config.data.checker, tasks)
    return intake.Shared.model_validate(start.body["shared"]).strip(tasks)


def add(
    runtime: Runtime, tasks: Sequence[Task], teach: int | None, source: Source = "split"
) -> dict[SetName, int]:
    """From the source `file` all are sealed. From the others, the contract's share."""
    store, config = runtime.store, runtime.config
    rules = contracts.accepted(runtime.root, store).tasks
    if source == "file" and source not in rules.sources:
        raise InputError(
            "the contract takes no sealed tasks from a file of your own",
            file=runtime.root / CONTRACT,
            mend='Add "file" to sources under [tasks], and run `pawl contract accept`.',
        )
    if source == "correction":
        tasks = [t.model_copy(update={"fields": t.fields | {"pawl.source": source}}) for t in tasks]
    with collector_paused():
        known = {name: sets.load_set(store, name) for name in sets.NAMES}
        renew = 1 if source == "file" else rules.renew
        dealt = split(tasks, known, seed=config.seed, seal=source in rules.sources, renew=renew)
    dealt.sets["practice"] = intake.mark_taught(dealt.sets["practice"], config.data.checker, teach)
    if any(dealt.sets.values()):
        body, blobs = sets.store_sets(store, dealt.sets, source)
        store.ledger.append("tasks", body, blobs=blobs)
    for note in (*dealt.notes, sets.describe(store)):
        runtime.progress.note(note)
    specialist = runtime.pairs.harness(store.ledger.refs()["folder"]).default
    taught = [task for task in dealt.sets["practice"] if task.taught]
    intake.review(cover(specialist, taught), dealt.sets, runtime.progress)
    return {name: len(dealt.sets[name]) for name in sets.NAMES}
