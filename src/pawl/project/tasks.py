"""What a user does to a workspace's tasks: adds some, corrects one, or opens sealed ones."""

from dataclasses import replace

from pawl.core.digests import digest
from pawl.core.errors import InputError
from pawl.core.messages import Message
from pawl.core.tasks import UNCHECKED, SetName, Task
from pawl.gate.approvals import sign
from pawl.gate.contract import Source
from pawl.project import intake, lineage, owners, sets, specialists
from pawl.project.bases import endpoint_of
from pawl.project.corrections import CorrectionCheck
from pawl.project.folder import HarnessFolder
from pawl.project.init import InitOptions
from pawl.project.runtime import Runtime
from pawl.project.sets import load_set
from pawl.project.transcripts import add_transcripts
from pawl.store.events import CorrectionEvent, OpenedEvent
from pawl.store.store import Store
from pawl.tasks.checkers.load import check_references
from pawl.tasks.checkers.table import ENVIRONMENT
from pawl.tasks.groups import alike


def add_tasks(
    runtime: Runtime,
    folder: HarnessFolder,
    specialist: str | None,
    given: InitOptions,
    source: Source,
    unchecked: bool,
) -> dict[SetName, int]:
    """Adds the tasks that `given` names for `specialist`, and makes that specialist if it is new.

    With None they are the first specialist's. Returns how many tasks joined each set.
    """
    first, pair = owners.first(runtime.store, runtime.pairs), folder.working()
    name, known = first if specialist is None else specialist, runtime.pairs.harness(pair).names
    file, draw, input, target, teach = (
        given.data,
        given.draw,
        given.input,
        given.target,
        given.teach,
    )
    if name not in known:
        if unchecked or draw is not None or source != "split":
            mend = "Make it first, from a FILE with none of these flags."
            raise InputError(f"there is no specialist {name[:80]!r} yet", mend=mend)
        endpoint = endpoint_of(runtime.pairs.get(pair).base)
        return specialists.add_specialist(runtime, folder, replace(given, endpoint=endpoint))

    needs_checker = name != first and name not in runtime.config.specialists
    for_a_new_one = given.description, given.prompt, given.tools, given.schema, given.max_tokens
    if any(for_a_new_one) or (given.checker and not needs_checker):
        raise InputError(
            f"these flags make a new specialist, and {name!r} is there already",
            mend="Name another with --specialist, or edit harness/ and pawl.toml.",
        )
    if specialist is None and known[1:]:
        runtime.progress.note(f"Rows that name no specialist are {first}'s.")
    if unchecked:
        if file is None or (draw, target, teach, source) != (None, None, None, "split"):
            mend = "Give a FILE, and no other flag than --input."
            raise InputError("unchecked tasks are inputs from a file", mend=mend)
        return intake.add_unchecked(runtime, file, input, name)
    if file and draw is None and name == first and runtime.config.data.checker == ENVIRONMENT:
        if (teach, source) != (None, "split"):
            raise InputError(
                "in an environment, a file holds transcripts, and all of them are learnt from",
                mend="Leave out --teach, --sealed and --corrections. `--draw N` seals more tasks.",
            )
        return add_transcripts(runtime, file, input, target)
    if file is not None and draw is None:
        if needs_checker:
            columns = InitOptions(name, input=input, target=target, checker=given.checker)
            specialists.choose_checker(runtime, file, columns)
        tasks = intake.read_for_specialist(runtime, file, input, target, name)
        return intake.add_to_sets(runtime, tasks, teach, source)
    if name != first:
        raise InputError(f"the environment's tasks are {first}'s", mend="Give a FILE.")
    if draw is None or (file, input, target, teach, source) != (None, None, None, None, "split"):
        mend = "Give either a FILE, or --draw N with none of the flags for files."
        raise InputError("tasks come from a file or from the environment", mend=mend)
    return intake.add_drawn(runtime, draw)


def correct(runtime: Runtime, name: str, answer: Message, *, also: bool) -> SetName:
    """Replaces a task's reference, and returns its set. Its id and its set stay the same.

    `also` keeps the references that it has. A corrected practice task counts as labelled.
    """
    store = runtime.store
    where, task = _find_task(store, name)
    if task.instance is not None:
        mend = "Fix the environment's own check instead."
        raise InputError("this task is scored by its environment, not by a reference", mend=mend)
    if not (answer.content or answer.calls):
        raise InputError("the correction is empty", mend="Write the right answer.")
    live = runtime.pairs.harness(store.history.live())
    # A specialist that was added later is not in the live pair until it is released.
    if not task.owner or task.owner in live.names:
        answer = CorrectionCheck(runtime).of_task(answer, task)
    kept = [other for other in task.references if also and other != answer]
    changed = {
        "references": (*kept, answer),
        "taught": task.taught or where == "practice",
        "checker": "" if task.checker == UNCHECKED else task.checker,
    }
    if (corrected := task.model_copy(update=changed)) != task:
        check_references(runtime.config.data_of(task.owner).checker, [corrected])
        tasks, person = store.put_tasks([corrected]), sign(store)
        event = CorrectionEvent(set=where, tasks=tasks, person=person)
        store.history.append(event, blobs=[tasks, person])
    return where


def undo_correction(store: Store, name: str) -> SetName:
    """Gives a corrected task back the references that it came with, and returns its set."""
    where, task = _find_task(store, name)
    if name not in sets.corrections(store, where):
        raise InputError("this task has no correction to undo", mend="It is as it was given.")
    tasks, person = store.put_tasks([task]), sign(store)
    event = CorrectionEvent(set=where, tasks=tasks, person=person, undone=True)
    store.history.append(event, blobs=[tasks, person])
    return where


def open_sealed(store: Store, count: int | None, reason: str) -> list[Task]:
    """Returns at least `count` sealed tasks, or all, and retires them from the gate.

    A task takes its conversation and its duplicates along. They are drawn at random, since whoever
    could choose would retire the tasks that a candidate fails.
    """
    if count is not None and count < 1:
        raise InputError(f"{count} tasks cannot be opened", mend="Give 1 or more.")
    if not reason.strip():
        raise InputError(
            "opening sealed tasks needs a reason", mend="Say why. It is kept on record."
        )
    retired = {task.id for task in sets.opened(store)}
    left = [task for task in sets.load_set(store, "sealed") if task.id not in retired]
    if not left:
        raise InputError(
            "no task is sealed any more", mend="Bring new ones: `pawl tasks add FILE`."
        )
    drawn: list[Task] = []
    for group in sorted(alike(left), key=lambda group: digest(["opening", left[group[0]].id])):
        if count is None or len(drawn) < count:
            drawn += [left[place] for place in group]
    tasks, person = store.put_tasks(drawn), sign(store, reason)
    event = OpenedEvent(tasks=tasks, count=len(drawn), person=person)
    store.history.append(event, blobs=[tasks, person])
    return drawn


def _find_task(store: Store, name: str) -> tuple[SetName, Task]:
    open_sets: tuple[SetName, ...] = ("dev", "practice")
    for where in open_sets:
        for task in load_set(store, where):
            if task.id == name:
                return where, task
    if made := lineage.TaskIndex(store).made.get(name):
        return "practice", made.task
    mend = "Sealed tasks, and the replays of a log's turns, have no reference of their own to fix."
    raise InputError("there is no such practice or dev task", mend=mend)
