"""Adds a file of transcripts to an environment's practice tasks, as demonstrations.

A transcript has no state to score, so it is never a dev or a sealed task. One that repeats such a
task is left out, and so is a task drawn later that a transcript repeats.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from pawl.agent.schemas import argument_error
from pawl.core.errors import InputError
from pawl.core.messages import Message, Request, Tool
from pawl.core.progress import Progress
from pawl.core.tasks import Environment, SetName, Task
from pawl.project import sets
from pawl.project.runtime import Runtime
from pawl.rollout.demonstrations import play_replies, tool_lists
from pawl.store.store import Store
from pawl.tasks.groups import copies
from pawl.tasks.readers.task_files import describe_skipped
from pawl.tasks.readers.transcripts import read_transcripts

Environments = Callable[[str], Environment]


def add_transcripts(
    runtime: Runtime, file: Path, input: str | None, target: str | None
) -> dict[SetName, int]:
    """Stores a file's transcripts, and returns how many tasks joined each set."""
    if runtime.config.app:
        cause = "an application cannot learn from transcripts, which hold none of its prompts"
        raise InputError(cause, file=file, mend="Name a teacher under [improve] in pawl.toml.")
    store, progress = runtime.store, runtime.progress
    known = {name: sets.load_set(store, name) for name in sets.NAMES}
    if new := demonstrations_in(file, input, target, runtime.environment, known, progress):
        sets.add_sets(store, {"practice": new, "dev": [], "sealed": []})
    limit = runtime.pairs.harness(store.history.folder_pair()).default.limits.steps
    if (longest := max(map(_longest_turn, new), default=0)) > limit:
        progress.note(
            f"Warning: a transcript takes {longest:,} steps in one turn, and the harness stops at "
            f"{limit:,}. Raise limits.steps in harness/hcp.toml, and run `pawl commit`."
        )
    return {"practice": len(new), "dev": 0, "sealed": 0}


def demonstrations_in(
    file: Path,
    input: str | None,
    target: str | None,
    environments: Environments,
    known: Mapping[SetName, Sequence[Task]],
    progress: Progress,
) -> list[Task]:
    """Reads a file's transcripts, and returns those that are new and repeat no held-out task."""
    reading, practice = read_transcripts(file, input, target), known["practice"]
    lists = tool_lists(environments, practice)
    for line, task in reading.rows:
        if fault := _fault_in(task, lists):
            mend = "Fix or remove that row. Nothing was added."
            raise InputError(fault, file=file, line=line, mend=mend)
    read = [task for _, task in reading.rows]
    if not any(_system(task) for task in practice if task.instance) and any(map(_system, read)):
        progress.note("The transcripts' system messages are left out: the harness has the prompt.")
        read = [task.model_copy(update={"request": _without_system(task)}) for task in read]
    ids = {task.id for task in practice}
    new = list({task.id: task for task in read if task.id not in ids}.values())
    held = [*known["dev"], *known["sealed"]]
    repeating = {shown.id for shown, _ in _repeats(environments, new, held, practice, progress)}
    kept = [task for task in new if task.id not in repeating]
    told = f"{file.name}: {len(kept):,} of {len(read):,} transcripts are added as demonstrations."
    if len(new) < len(read):
        told += f" Known already: {len(read) - len(new):,}."
    if repeating:
        told += f" Left out, since they repeat a dev or sealed task: {len(repeating):,}."
    progress.note("\n".join([told, *describe_skipped(reading.skipped)]))
    return kept


def not_demonstrated(runtime: Runtime, drawn: Sequence[Task]) -> list[Task]:
    """Keeps the newly drawn tasks that no transcript repeats, so that they can be held out."""
    practice = sets.load_set(runtime.store, "practice")
    shown = [task for task in practice if task.transcript]
    found = _repeats(runtime.environment, shown, drawn, practice, runtime.progress)
    repeated = {task.id for _, task in found}
    return [task for task in drawn if task.id not in repeated]


def transcript_ids(store: Store, file: Path) -> set[str]:
    """Returns the ids of the workspace's transcripts that are rows of this file."""
    if not (stored := {task.id for task in sets.load_set(store, "practice") if task.transcript}):
        return set()
    read = [task for _, task in read_transcripts(file, None, None).rows]
    bare = [task.model_copy(update={"request": _without_system(task)}) for task in read]
    return stored & {task.id for task in (*read, *bare)}


def _repeats(
    environments: Environments,
    shown: Sequence[Task],
    held: Sequence[Task],
    practice: Sequence[Task],
    progress: Progress,
) -> Iterator[tuple[Task, Task]]:
    """Yields each transcript with each held-out task that it repeats.

    A request that only one task has gives that task away. Among tasks that share theirs, a
    transcript repeats those that it fits better than it fits any practice task.
    """
    drawn = [task for task in practice if task.instance]
    tasks, is_held = [*shown, *held, *drawn], range(len(shown), len(shown) + len(held))
    requests = [Task(request=_without_system(task)) for task in tasks] if shown and held else []
    for group in copies(requests):
        hidden = [tasks[n] for n in group if n in is_held]
        others = [tasks[n] for n in group if n >= is_held.stop]
        for place in (n for n in group if n < is_held.start and hidden):
            progress.update("Comparing transcripts with held-out tasks", place / len(shown))
            is_alone, one = len(hidden) + len(others) == 1, tasks[place]
            yield from ((one, task) for task in hidden if is_alone or not task.instance)
            fits = [(_fit(environments, one, t), t) for t in hidden if t.instance and not is_alone]
            best, usual = max((fit for fit, _ in fits), default=0), 0
            for task in others:
                if usual >= best:
                    break
                usual = max(usual, _fit(environments, one, task))
            yield from ((one, task) for fit, task in fits if fit > usual)


def _fit(environments: Environments, shown: Task, task: Task) -> int:
    """Plays a transcript on a task: 1 if it is told the same there, and 1 more if it solves it."""
    assert task.instance is not None
    replies = [message for message in shown.transcript if message.role == "assistant"]
    played = play_replies(environments(task.instance.environment), task, replies)
    if played.outage:  # Nothing then shows that it is another task.
        raise InputError(played.outage, mend="Fix it: transcripts are compared with its tasks.")
    heard = _heard(shown.transcript)
    return (_heard(played.episode.transcript)[: len(heard)] == heard) + (played.score == 1)


def _heard(messages: Sequence[Message]) -> list[list[str]]:
    return [message.content.split() for message in messages if message.role in ("tool", "user")]


def _fault_in(task: Task, lists: Sequence[Sequence[Tool]]) -> str:
    """Says why the environment would refuse one of a transcript's calls, if it would."""
    tools = list({tool.digest(): tool for each in lists for tool in each}.values())
    for call in (call for message in task.transcript for call in message.calls):
        errors = [argument_error(call, tool) for tool in tools if tool.name == call.name]
        if not errors:
            names = ", ".join(dict.fromkeys(tool.name for tool in tools)) or "none"
            return f"the environment has no tool {call.name!r:.80}. Its tools are: {names}"
        if all(errors):
            return f"a call of {call.name} does not fit the environment's tool: {errors[0]}"
    return ""


def _longest_turn(task: Task) -> int:
    roles = "".join(message.role[0] for message in task.transcript)
    return max(turn.count("a") for turn in roles.split("u"))


def _system(task: Task) -> bool:
    return any(message.role == "system" for message in task.request.messages)


def _without_system(task: Task) -> Request:
    return Request(messages=tuple(m for m in task.request.messages if m.role != "system"))
