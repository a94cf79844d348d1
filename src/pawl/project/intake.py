"""Reads or draws tasks, and assigns them to the practice, dev and sealed sets.

A later file is read as its specialist's first file was. Tasks that are already in a set never move,
and a near-duplicate of one goes to no other set.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

from pawl.agent.session import Mixture
from pawl.core.digests import digest
from pawl.core.errors import InputError
from pawl.core.harness import Specialist
from pawl.core.messages import Request, Tool
from pawl.core.progress import Progress, Silent
from pawl.core.record import Record
from pawl.core.tasks import SPECIALIST, UNCHECKED, Environment, SetName, Task
from pawl.gate.contract import Source
from pawl.improve.first_harness import cover, unwritable
from pawl.project import contracts, owners, sets
from pawl.project.config import CONFIG, CONTRACT, Config, Data, parse_toml, quoted, toml_value
from pawl.project.models import Models
from pawl.project.runtime import Runtime
from pawl.project.transcripts import not_demonstrated
from pawl.store.disk import writing
from pawl.tasks.checkers.detect import read_for_checker
from pawl.tasks.checkers.load import check_references
from pawl.tasks.checkers.table import JUDGE, checker_kind, runs_tests
from pawl.tasks.checkers.unit_tests import has_tests, with_tests
from pawl.tasks.environments import MOST_TASKS, TaskSampler, sampler_for
from pawl.tasks.fixed_tasks import ListSampler
from pawl.tasks.groups import copies
from pawl.tasks.readers.files import read_text
from pawl.tasks.readers.task_files import TaskFile, gc_paused, read_tasks
from pawl.tasks.splits import split, teach

_NEARLY_ALL = 0.8
_CHECKED = 500

Sets = Mapping[SetName, Sequence[Task]]
_SAMPLE = 200
FIRST_DRAW = 1000
_SEALED_SHARE = 0.3
_DEV_SHARE_OF_THE_REST = 15 / 70


class SharedContext(Record):
    """The system message and tools that the rows of the first file shared, by digest.

    They moved into the harness, where they can be improved, so no task repeats them.
    """

    system: str = ""
    tools: str = ""

    @classmethod
    def find(cls, tasks: Sequence[Task]) -> tuple[Self, str, tuple[Tool, ...]]:
        """Returns what these tasks share: as digests, as the message, and as the tools."""
        [(system, count)] = Counter(_system(task.request) for task in tasks).most_common(1)
        system = system if count >= _NEARLY_ALL * len(tasks) else ""
        first = tasks[0].request
        tools = first.tools if all(t.request.tools == first.tools for t in tasks) else ()
        found = cls(system=system and digest(system), tools=_tools_digest(tools) if tools else "")
        return found, system, tools

    def strip(self, tasks: Sequence[Task]) -> list[Task]:
        """Returns the tasks without the shared system message and tools."""
        stripped = []
        last: tuple[Tool, ...] = ()
        same_tools = False
        for task in tasks:
            messages, tools = task.request.messages, task.request.tools
            if self.system and digest(_system(task.request)) == self.system:
                messages = messages[1:]
            if tools != last:
                last, same_tools = tools, _tools_digest(tools) == self.tools
            if same_tools or messages is not task.request.messages:
                kept = {"messages": messages, "tools": () if same_tools else tools}
                request = task.request.model_copy(update=kept)
                task = task.model_copy(update={"request": request})
            stripped.append(task)
        return stripped


def read_file(
    file: Path,
    input: str | None,
    target: str | None,
    progress: Progress,
    *,
    like: Data,
) -> TaskFile:
    """Reads a file of tasks. Without flags, it uses the columns of `like` if they exist."""
    reading, read = None, partial(read_for_checker, like.checker, file, variables=like.variables)
    if like.input or like.target:
        with suppress(InputError):
            reading = read(input=input or like.input or None, target=target or like.target or None)
    reading = reading or read(input=input, target=target)
    progress.note(f"{file.name}: {reading.summary()}")
    for note in reading.notes:
        progress.note(note)
    return _as_log(reading, file, like.checker, progress) if reading.unrated else reading


def _as_log(reading: TaskFile, file: Path, checker: str, progress: Progress) -> TaskFile:
    """Reads a file in which only some answers are rated. A judge needs none of the others."""
    count, tasks = f"Answers that nobody rated: {len(reading.unrated):,}.", []
    if checker != JUDGE:
        if checker != UNCHECKED:
            progress.note(f"{count} They are taken as right. For a log, use the checker {JUDGE}.")
        return reading
    progress.note(
        f"{count} They are no references, and the judge alone scores those tasks. For the "
        f"dislikes and comments, run `pawl traffic import {file.name}` too."
    )
    for task in reading.tasks:
        asked = task.request.user_text()
        kept = tuple(
            each for each in task.references if (asked, each.text()) not in reading.unrated
        )
        tasks.append(task.model_copy(update={"references": kept}) if not task.checker else task)
    return replace(reading, tasks=tasks)


def read_for_specialist(
    runtime: Runtime, file: Path, input: str | None, target: str | None, specialist: str = ""
) -> list[Task]:
    """Reads a further file of tasks, and gives each row to a specialist.

    Rows that name none go to `specialist`, or else to the one whose tasks they resemble.
    """
    config, first = runtime.config, owners.first(runtime.store, runtime.pairs)
    name = specialist or (
        _likeliest_specialist(runtime, file, input, target) if config.specialists else first
    )
    like = config.data_of(name)
    tasks = read_file(file, input, target, runtime.progress, like=like).tasks
    tasks = owners.given_to(tasks, name, first)
    fitted = {
        owner: iter(_prepared(runtime, file, own, owner, like))
        for owner, own in owners.by_owner(tasks, first).items()
    }
    return [next(fitted[task.owner or first]) for task in tasks]


def add_to_sets(
    runtime: Runtime,
    tasks: Sequence[Task],
    teach: int | None,
    source: Source = "split",
    *,
    specialist: str = "",
    checker: str = "",
) -> dict[SetName, int]:
    """Splits tasks into the sets, stores them, and returns how many joined each.

    From the source `file` all are sealed, and from the others the contract's share. Tasks that name
    no specialist go to `specialist`. `checker` is for one that has none yet.
    """
    store, first = runtime.store, owners.first(runtime.store, runtime.pairs)
    if checker and specialist not in ("", first):
        add_specialist_table(runtime.models, specialist, Data(checker=checker))
    harness = runtime.pairs.harness(store.history.folder_pair())
    added = dict.fromkeys(sets.NAMES, 0)
    for name, own in owners.by_owner(owners.given_to(tasks, specialist, first), first).items():
        dealt = assign_sets(runtime, own, teach, source, name, runtime.config.data_of(name).checker)
        if any(dealt.values()):
            sets.add_sets(store, dealt, source)
        if name in harness.names:
            taught = [task for task in dealt["practice"] if task.taught]
            review(cover(harness.named(name), taught), dealt, runtime.progress)
        added = {each: added[each] + len(dealt[each]) for each in sets.NAMES}
    runtime.progress.note(sets.describe(store))
    return added


def assign_sets(
    runtime: Runtime,
    tasks: Sequence[Task],
    teach: int | None,
    source: Source,
    specialist: str,
    checker: str,
) -> dict[SetName, list[Task]]:
    """Splits one specialist's new tasks into sets, sized apart from the others' sets."""
    store, first = runtime.store, owners.first(runtime.store, runtime.pairs)
    rules = contracts.accepted(runtime.root, store).tasks
    if source == "file" and source not in rules.sources:
        raise InputError(
            "the contract takes no sealed tasks from a file of your own",
            file=runtime.root / CONTRACT,
            mend='Add "file" to sources under [tasks], and run `pawl contract accept`.',
        )
    if source == "correction":
        tasks = [t.model_copy(update={"fields": t.fields | {"pawl.source": source}}) for t in tasks]
    with gc_paused():
        known = {name: sets.load_set(store, name) for name in sets.NAMES}
        peers = {n: len(owners.by_owner(known[n], first)[specialist]) for n in sets.NAMES}
        renew = 1 if source == "file" else rules.renew if any(peers.values()) else None
        seed, seal = runtime.config.seed, source in rules.sources
        dealt = split(tasks, known, seed=seed, seal=seal, renew=renew, peers=peers)
    for note in dealt.notes:
        runtime.progress.note(note)
    return dealt.sets | {"practice": mark_taught(dealt.sets["practice"], checker, teach)}


def mark_taught(practice: Sequence[Task], checker: str, count: int | None) -> list[Task]:
    """Marks `count` practice tasks, or all, as labelled: the loop may read their answers."""
    if count is not None and count < 0:
        raise InputError(f"--teach cannot be {count}", mend="Give a number of references, from 0.")
    # A pattern says what to look for. It is no answer to show or to train on.
    patterns = [t for t in practice if checker_kind(t.checker or checker).reference == "pattern"]
    answers = [t for t in practice if checker_kind(t.checker or checker).reference != "pattern"]
    hidden = [task.model_copy(update={"taught": False}) for task in patterns]
    return (answers if count is None else _teach_in_order(teach(answers, count))) + hidden


def review(specialist: Specialist, sets: Sets, progress: Progress) -> None:
    """Warns of new tasks that this harness would treat in a way that may surprise the user."""
    written = (task for tasks in sets.values() for task in tasks if not task.instance)
    if own := sum(bool(_system(task.request)) for task in written):
        where = "It follows the harness's prompt." if specialist.prompt else "`ask` sends none."
        progress.note(f"Tasks with a system message of their own: {own:,}. {where}")
    sample = [task for task in sets["practice"] if task.taught][:_CHECKED]
    if refused := unwritable(specialist, sample):
        progress.note(
            f"Warning: the output constraint forbids the right answer to {len(refused):,} of "
            f"{len(sample):,} tasks checked, such as {refused[0].references[0].text()[:120]!r}. "
            "Add the tool or fix the schema in harness/, and run `pawl commit`."
        )


def add_unchecked(
    runtime: Runtime, file: Path, input: str | None, specialist: str
) -> dict[SetName, int]:
    """Adds inputs with no reference to practice, for self-checks and distillation."""
    store, note = runtime.store, runtime.progress.note
    variables = runtime.config.data_of(specialist).variables
    reading = read_tasks(file, input=input, unanswered=True, variables=variables)
    for text in (f"{file.name}: {reading.summary()}", *reading.notes):
        note(text)
    if answered := sum(bool(task.references) for task in reading.tasks):
        note(f"The answers in {answered:,} rows are not read, since the tasks are unchecked.")
    shared = owners.shared(store, runtime.pairs).get(specialist, {})
    read = SharedContext.model_validate(shared).strip(reading.tasks)
    with gc_paused():
        held = [*sets.load_set(store, "dev"), *sets.load_set(store, "sealed")]
        known = {task.id for task in (*held, *sets.load_set(store, "practice"))}
        new = list({task.id: task for task in read if task.id not in known}.values())
        groups = copies([*held, *new])
        near = {place for group in groups if group[0] < len(held) for place in group}
    changes = {"references": (), "fields": {}, "checker": UNCHECKED}
    kept = [t.model_copy(update=changes) for n, t in enumerate(new, len(held)) if n not in near]
    kept = owners.given_to(kept, specialist, owners.first(store, runtime.pairs))
    if left_out := len(read) - len(kept):
        note(f"Left out {left_out:,} that are known already, or too near a dev or sealed task.")
    if kept:
        sets.add_sets(store, {"practice": kept, "dev": [], "sealed": []})
    return {"practice": len(kept), "dev": 0, "sealed": 0}


def draw_first_sets(
    environment: Environment, count: int | None, seed: int, progress: Progress
) -> dict[SetName, list[Task]]:
    """Draws the three sets of a new workspace from its environment.

    With no `count`, that is the whole of a fixed list, or `FIRST_DRAW` tasks from seeds.
    """
    if count is not None:
        _check_count(count, least=len(sets.NAMES))
    drawer = sampler_for(environment, seed)
    usual = min(drawer.left, MOST_TASKS) if isinstance(drawer, ListSampler) else FIRST_DRAW
    drawn = _draw_sets(drawer, count or usual, _SEALED_SHARE, progress)
    found = sum(map(len, drawn.values()))
    if isinstance(drawer, ListSampler):
        _note_list(drawer, found, count or 0, progress)
        if empty := [name for name in sets.NAMES if not drawn[name]]:
            raise InputError(
                f"the environment's `tasks` leave no task for {' or '.join(empty)}",
                mend="Add items. Those that start with the same request and state are one task.",
            )
        return drawn | {"practice": drawer.in_order(drawn["practice"])}
    if not all(drawn.values()):
        raise InputError(
            f"the environment makes only {found} different tasks",
            mend="Let the request depend on the seed. If tasks differ only in state that no "
            "attribute holds, return it from a method fingerprint(self).",
        )
    _note_shortfall(found, count or usual, progress)
    levels = ", ".join(map(str, environment.difficulties))
    progress.note(f"Drew each set from seeds of its own, at difficulty {levels}.")
    return drawn


def add_drawn(runtime: Runtime, count: int) -> dict[SetName, int]:
    """Draws more tasks from the environment, and seals the contract's share of them."""
    _check_count(count, least=1)
    store = runtime.store
    rules = contracts.accepted(runtime.root, store).tasks
    sealed = rules.renew if "environment" in rules.sources else 0
    drawn = _draw_sets(drawer := _drawer(runtime), count, sealed, runtime.progress)
    found = sum(map(len, drawn.values()))
    drawn |= {name: not_demonstrated(runtime, drawn[name]) for name in sets.NAMES[1:]}
    if repeated := found - sum(map(len, drawn.values())):
        runtime.progress.note(f"Left out, since a transcript repeats them: {repeated:,}.")
    if any(drawn.values()):
        sets.add_sets(store, drawn, "environment")
    if isinstance(drawer, ListSampler):
        _note_list(drawer, found, count, runtime.progress)
    else:
        _note_shortfall(found, count, runtime.progress)
    runtime.progress.note(sets.describe(store))
    return {name: len(drawn[name]) for name in sets.NAMES}


def add_specialist_table(models: Models, name: str, data: Data) -> None:
    """Adds `[specialists.NAME]` to pawl.toml. A table that is there already stays."""
    if name in models.config.specialists:
        return
    file = models.root / CONFIG
    text, key = read_text(file), quoted(name) if "." in name else name
    given = "".join(f"{field} = {toml_value(value)}\n" for field, value in data.to_json().items())
    # Not last, where it would take in the lines that a person appends for the table before it.
    last = max((found.start() for found in re.finditer(r"^\[", text, re.MULTILINE)), default=0)
    text = f"{text[:last]}[specialists.{key}]\n{given}\n{text[last:]}"
    models.config = parse_toml(text, file, Config)
    with writing(file):
        file.write_text(text, encoding="utf-8")


def _teach_in_order(tasks: list[Task]) -> list[Task]:
    """Labels a conversation's turns from its start, since later turns show earlier answers."""
    left = Counter(task.conversation for task in tasks if task.taught)
    turns = [n for n, task in enumerate(tasks) if task.conversation]
    for n in sorted(turns, key=lambda n: len(tasks[n].request.messages)):
        left[tasks[n].conversation] -= 1
        tasks[n] = tasks[n].model_copy(update={"taught": left[tasks[n].conversation] >= 0})
    return tasks


def _system(request: Request) -> str:
    return request.messages[0].content if request.messages[0].role == "system" else ""


def _tools_digest(tools: Sequence[Tool]) -> str:
    return digest([tool.to_openai()["function"] for tool in tools])


def _prepared(
    runtime: Runtime, file: Path, tasks: Sequence[Task], owner: str, read_as: Data
) -> list[Task]:
    """Checks tasks against their specialist's checker, and strips what its harness holds."""
    shared = owners.shared(runtime.store, runtime.pairs)
    if owner not in shared and owner not in _newest_mixture(runtime).names:
        raise InputError(
            f"a row's {SPECIALIST} is {owner[:80]!r}, and there is no such specialist",
            file=file,
            mend=f"Use one of {', '.join(shared)}, or add it with `pawl tasks add --specialist`.",
        )
    if (data := runtime.config.data_of(owner)).variables not in (False, read_as.variables):
        raise InputError(
            f"the rows of {owner} need other columns for its template than the rest",
            file=file,
            mend=f"Put them in a file of their own, and give --specialist {owner}.",
        )
    checker = data.checker
    if runs_tests(checker) and not runs_tests(read_as.checker):
        tasks = [with_tests(task) if has_tests(task) else task for task in tasks]
    check_references(checker, tasks)
    return SharedContext.model_validate(shared.get(owner, {})).strip(tasks)


def _likeliest_specialist(
    runtime: Runtime, file: Path, input: str | None, target: str | None
) -> str:
    """Returns the specialist that the router would give most of a file's rows to.

    That decides the checker, so the router is never that of the pair being scored.
    """
    config, first = runtime.config, owners.first(runtime.store, runtime.pairs)
    for like in (config.data, Data(checker=""), *config.specialists.values()):
        with suppress(InputError):
            tasks = read_file(file, input, target, Silent(), like=like).tasks
            break
    else:
        return first
    if not (unnamed := [task.request for task in tasks if not task.owner]):
        return tasks[0].owner
    routes = _newest_mixture(runtime).router.routes(unnamed[:: max(1, len(unnamed) // _SAMPLE)])
    [(name, count)] = Counter(route.specialist for route in routes).most_common(1)
    told = f"{file.name} is read as tasks of {name}, and checked by {config.data_of(name).checker}."
    if count < 0.8 * len(routes):
        told += f" Only {count / len(routes):.0%} of its rows look like that."
        told += f" A column {SPECIALIST} can say whose each row is."
    runtime.progress.note(told)
    return name


def _newest_mixture(runtime: Runtime) -> Mixture:
    return runtime.mixture(runtime.store.history.folder_pair())


def _draw_sets(
    drawer: TaskSampler | ListSampler, count: int, sealed: float, progress: Progress
) -> dict[SetName, list[Task]]:
    """Draws for the sets in turn, so that each has its share if the environment runs out."""
    dev = (1 - sealed) * _DEV_SHARE_OF_THE_REST
    shares: dict[SetName, float] = {"practice": 1 - sealed - dev, "dev": dev, "sealed": sealed}
    drawn: dict[SetName, list[Task]] = {name: [] for name in shares}
    taking = [name for name in shares if shares[name]]
    while taking and (found := sum(map(len, drawn.values()))) < count:
        progress.update("Drawing tasks", found / count)
        name = min(taking, key=lambda n: len(drawn[n]) / shares[n])
        if tasks := drawer.draw(name, 1):
            drawn[name] += tasks
        elif isinstance(drawer, ListSampler):
            taking.remove(name)  # The other sets may have lists of their own.
        else:
            break
    return drawn


def _drawer(runtime: Runtime) -> TaskSampler | ListSampler:
    if (environment := runtime.own_environment()) is None:
        raise InputError(
            "this workspace has no environment to draw from",
            file=runtime.root / CONFIG,
            mend='Give a file of tasks, or set environment = "FILE.py:NAME" under [data].',
        )
    known = (task for name in sets.NAMES for task in sets.load_set(runtime.store, name))
    return sampler_for(environment, runtime.config.seed, known)


def _check_count(count: int, least: int) -> None:
    if not least <= count <= MOST_TASKS:
        mend = f"Give --draw a number from {least} to {MOST_TASKS:,}."
        raise InputError(f"{count:,} tasks cannot be drawn", mend=mend)


def _note_list(drawer: ListSampler, found: int, wanted: int, progress: Progress) -> None:
    short = f", not {wanted:,}" if found < wanted else ""
    left = f"{drawer.left:,} more can be drawn" if drawer.left else "It is used up"
    progress.note(f"Took {found:,} tasks from the environment's list{short}. {left}.")
    if drawer.repeats:
        progress.note(
            f"Items left out, since they start as another task does: {drawer.repeats:,}. If they "
            "differ in state that no attribute holds, return it from a method fingerprint(self)."
        )


def _note_shortfall(found: int, wanted: int, progress: Progress) -> None:
    if found < wanted:
        progress.note(f"Drew {found:,} tasks, not {wanted:,}: the environment repeats itself.")
