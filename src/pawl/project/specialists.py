"""Adds a specialist to a pair, and takes pairs apart and together again by specialist.

A new specialist is made as `init` makes the first. No other specialist's adapter, prompt or
few-shot examples change, and each keeps to its own tools.
"""

import ast
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from pawl.core.digests import short
from pawl.core.errors import InputError
from pawl.core.harness import Equipment, Harness, Specialist
from pawl.core.progress import Silent
from pawl.core.tasks import SetName, Task
from pawl.harness.hcp.files import check_name
from pawl.harness.hcp.storage import own_comments, write_folder
from pawl.harness.trust import program_digest
from pawl.improve import routing
from pawl.improve.records import StartingPairs
from pawl.improve.routing import Rerouted, examples_from
from pawl.project import intake, owners, sets, trust
from pawl.project.config import HARNESS, Data
from pawl.project.folder import HarnessFolder
from pawl.project.init import InitialTasks, InitOptions, first_harness, tasks_from_file
from pawl.project.intake import SharedContext, add_specialist_table
from pawl.project.runtime import Runtime
from pawl.project.sets import load_set
from pawl.rollout.pairs import Pairs
from pawl.store.events import BroughtEvent, CommitEvent, PlanEvent, VerdictEvent
from pawl.store.store import Store

# Of each specialist's practice tasks, so many are tried on the router in a generation.
_LOOKED_AT, _LOOKED_AT_IN_A_HURRY = 3000, 300
_NOT_SEARCHED = ("description", "routing", "allow")


def add_specialist(
    runtime: Runtime, folder: HarnessFolder, given: InitOptions
) -> dict[SetName, int]:
    """Makes a new specialist with its tasks, and returns how many joined each set."""
    store, name, start = runtime.store, given.specialist, folder.working()
    before = runtime.pairs.harness(start)
    check_name(name, before.names)
    if before.equipment.app:
        raise InputError("an application has one specialist", mend="Leave out --specialist.")
    if folder.is_edited():
        mend = "Run `pawl commit` first, so that the new specialist can be written beside them."
        raise InputError(f"{HARNESS}/ has edits", file=folder.path, mend=mend)
    new: dict[SetName, list[Task]] = {each: [] for each in sets.NAMES}
    if given.data is not None:
        deal = partial(_assign_sets, runtime, given, new)
        material = tasks_from_file(runtime.root, given.data, given, runtime.progress, deal)
    elif given.description.strip():
        material = InitialTasks(Data(checker=""), new, "split", "none", SharedContext())
    else:
        mend = "Give a FILE of its tasks, or --description TEXT."
        raise InputError(f"nothing says which turns are for {name!r}", mend=mend)
    alone = first_harness(given, material, runtime.progress)
    harness = merge_equipment(before, alone, has_environment=bool(runtime.config.data.environment))

    if given.data is not None:
        _store_tasks(runtime, name, material, new)
    parts, harness = runtime.pairs.get(start), with_routing_examples(runtime, harness)
    pair = runtime.pairs.put(parts.base, harness, parts.adapters)
    # To name a file of tools here is to trust it, but not what was there and untrusted.
    if program_digest(before) is None or trust.trusted_values(store, before) is not None:
        trust.grant(store, harness)
    write_folder(harness, folder.path, comments=own_comments(folder.path))
    _record_pair(runtime, name, start, pair)
    return {each: len(new[each]) for each in sets.NAMES}


def add_specialist_tasks(runtime: Runtime, given: InitOptions) -> InitialTasks:
    """Stores the tasks of a specialist that is pulled. No pair changes."""
    assert given.data is not None
    new: dict[SetName, list[Task]] = {}
    deal = partial(_assign_sets, runtime, given, new)
    material = tasks_from_file(runtime.root, given.data, given, runtime.progress, deal)
    _store_tasks(runtime, given.specialist, material, new)
    return material


def choose_checker(runtime: Runtime, file: Path, given: InitOptions) -> None:
    """Chooses the checker of a specialist that came with no tasks, from its first file."""
    none: dict[SetName, list[Task]] = {each: [] for each in sets.NAMES}
    data = tasks_from_file(runtime.root, file, given, Silent(), lambda *_: none).data
    runtime.progress.note(f"Checker: {data.checker}.")
    add_specialist_table(runtime.models, given.specialist, data)


def with_specialist(
    runtime: Runtime, pair: str, specialist: Specialist, adapter: str | None
) -> str:
    """Stores the pair with this specialist added, or in place of the one of its name."""
    parts = runtime.pairs.get(pair)
    adapters = {name: a for name, a in parts.adapters.items() if name != specialist.name}
    adapters |= {specialist.name: adapter} if adapter else {}
    harness = with_routing_examples(
        runtime, runtime.pairs.harness(pair).with_specialist(specialist)
    )
    return runtime.pairs.put(parts.base, harness, adapters)


def with_routing_examples(runtime: Runtime, harness: Harness) -> Harness:
    """Gives routing examples to each specialist that has tasks but no examples.

    The router is about to change in any case, so it also gets the latest rules and an embedder.
    """
    if len(harness.specialists) == 1:
        return harness
    for part in (part for part in harness.specialists if not part.routing):
        found = routing_examples(runtime.store, part.name)
        harness = harness.with_specialist(part.model_copy(update={"routing": found}))
    embedder = harness.router.embedder or runtime.models.preferred_embedder()
    router = harness.router.model_copy(update={"embedder": embedder, "version": 2})
    return harness.model_copy(update={"router": router})


def routing_examples(store: Store, name: str) -> tuple[str, ...]:
    """Returns a specialist's routing examples, taken from practice tasks alone."""
    tasks = owners.by_owner(load_set(store, "practice"), owners.first(store, Pairs(store)))[name]
    return examples_from(tasks)


def merge_equipment(before: Harness, alone: Harness, *, has_environment: bool) -> Harness:
    """Adds the one specialist of `alone`, and its real tools, to the harness `before`."""
    had, brought = before.equipment, alone.equipment
    old = {file.path: file for file in had.files}
    if clash := next((f.path for f in brought.files if old.get(f.path, f) != f), None):
        raise InputError(f"the harness has another file named {clash}", mend="Rename yours.")
    files = old | {file.path: file for file in brought.files}
    names = function_names(brought)
    changes = {
        "python": tuple(dict.fromkeys([*had.python, *brought.python])),
        "files": tuple(files[path] for path in sorted(files)),
        "allow": had.allow and tuple(dict.fromkeys([*had.allow, *names])),
    }
    harness = before.model_copy(update={"equipment": had.model_copy(update=changes)})
    # The tools of a server or an environment cannot be named without starting it.
    if names and not (had.servers or has_environment):
        for part in (part for part in before.specialists if part.allow is None):
            harness = harness.with_specialist(_allowed(part, function_names(had)))
    declared = (tool.name for tool in alone.default.tools if had.starts_anything)
    return harness.with_specialist(_allowed(alone.default, (*names, *declared)))


def function_names(equipment: Equipment) -> tuple[str, ...]:
    """Returns the names that the Python tools offer, read without running them."""
    names: list[str] = []
    for file in (file for file in equipment.files if file.path in equipment.python):
        try:
            body = ast.parse(file.data()).body
        except (SyntaxError, ValueError) as error:
            line = getattr(error, "lineno", None)
            raise InputError("this is not Python", file=file.path, line=line) from error
        names += (n.name for n in body if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef))
        for node in body:
            match node:
                case ast.Assign([ast.Name("__all__")], ast.List(items) | ast.Tuple(items)):
                    names += (str(i.value) for i in items if isinstance(i, ast.Constant))
    return tuple(name for name in dict.fromkeys(names) if not name.startswith("_"))


def start_of(runtime: Runtime, start: StartingPairs, name: str) -> StartingPairs:
    """Returns one specialist's starting pairs. A new one's baseline is what it came with."""

    def has(pair: str) -> bool:
        return name in runtime.pairs.harness(pair).names

    live = start.live if has(start.live) else start.edit or start.live
    best, alone = (pair if has(pair) else live for pair in (start.best, start.harness_only))
    known = best if live == start.edit else live
    parts = {runtime.mixture(pair).identity(name) for pair in (start.edit or known, known)}
    edit = start.edit if len(parts) > 1 else None
    return StartingPairs(live=live, best=best, harness_only=alone, edit=edit)


def composed(
    runtime: Runtime, ground: str, parts: Mapping[str, str], added: Mapping[str, Sequence[str]]
) -> str:
    """Stores `ground` with each specialist of `parts` taken from its pair.

    `added` are further routing examples.
    """
    pairs = runtime.pairs
    harness, adapters = pairs.harness(ground), dict(pairs.get(ground).adapters)
    for name, pair in parts.items():
        kept = {field: getattr(harness.named(name), field) for field in _NOT_SEARCHED}
        harness = harness.with_specialist(pairs.harness(pair).named(name).model_copy(update=kept))
        adapters.pop(name, None)
        adapters |= {n: adapter for n, adapter in pairs.get(pair).adapters.items() if n == name}
    return pairs.put(pairs.get(ground).base, routing.with_examples(harness, added), adapters)


def rerouted(runtime: Runtime, pair: str, *, limited: bool) -> Rerouted:
    """Finds new routing examples on practice tasks, and measures on dev whether they help."""
    store, first = runtime.store, owners.first(runtime.store, runtime.pairs)
    mixture, practice = runtime.mixture(pair), owners.by_owner(load_set(store, "practice"), first)
    looked_at = _LOOKED_AT_IN_A_HURRY if limited else _LOOKED_AT
    if not (added := routing.new_examples(mixture.harness, mixture.router, practice, looked_at)):
        return Rerouted()
    dev = owners.by_owner(load_set(store, "dev"), first)
    dev_of = {name: dev[name][:looked_at] for name in mixture.names}
    tasks = sum(map(len, dev_of.values()))
    before, after = (
        tasks
        - sum(len(routing.misrouted_tasks(each.router, name, own)) for name, own in dev_of.items())
        for each in (mixture, runtime.mixture(composed(runtime, pair, {}, added)))
    )
    return Rerouted(added=added, tasks=tasks, before=before, after=after)


def _allowed(specialist: Specialist, names: tuple[str, ...]) -> Specialist:
    return specialist.model_copy(update={"allow": names})


def _assign_sets(
    runtime: Runtime,
    given: InitOptions,
    new: dict[SetName, list[Task]],
    tasks: Sequence[Task],
    data: Data,
) -> dict[SetName, list[Task]]:
    """Splits a specialist's tasks into `new`, and returns those with any it had before.

    It may have been here before, and been rolled back.
    """
    name, first = given.specialist, owners.first(runtime.store, runtime.pairs)
    tasks = owners.given_to(tasks, name, first)
    new |= intake.assign_sets(runtime, tasks, given.teach, "split", name, data.checker)
    old = {s: owners.by_owner(sets.load_set(runtime.store, s), first)[name] for s in sets.NAMES}
    if not (old["practice"] or new["practice"]):
        mend = "A task has one specialist. Bring rows that the workspace does not have yet."
        raise InputError(f"no row is left for {name!r} to learn from", file=given.data, mend=mend)
    return {each: [*old[each], *new[each]] for each in sets.NAMES}


def _store_tasks(
    runtime: Runtime, name: str, material: InitialTasks, new: dict[SetName, list[Task]]
) -> None:
    add_specialist_table(runtime.models, name, material.data)
    sets.add_sets(runtime.store, new, specialist=name, shared=material.shared.to_json())
    runtime.progress.note(sets.describe(runtime.store))


def _record_pair(runtime: Runtime, name: str, start: str, pair: str) -> None:
    """Records the new pair: as `g0` if nothing has been judged yet, else as a candidate."""
    history, blobs, note = runtime.store.history, runtime.pairs.blobs(pair), runtime.progress.note
    live = history.live()
    if start == live == history.first_pair() and not history.events(PlanEvent, VerdictEvent):
        refs = dict.fromkeys(("live", "g0", "folder"), pair)
        history.append(BroughtEvent(pair=pair, from_=live), blobs=blobs, refs=refs)
        note(f"{name} is part of g0, {short(pair)}, since nothing has been judged yet.")
    else:
        history.append(CommitEvent(pair=pair, from_=live), blobs=blobs, refs={"folder": pair})
        note(
            f"{name} is in the candidate {short(pair)}, and not live yet. `pawl improve` builds on "
            f"it, and `pawl release {short(pair)}` puts it through the gate as it is."
        )
