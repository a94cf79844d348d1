"""Erases tasks, phrases or a whole user from a workspace.

An erasure finds every copy, writes a successor without it for each blob that holds one, appends a
tombstone to the ledger, and only then removes the old blobs. What is kept outside the blobs
(memories, personal adapters, traffic, caches) is deleted directly.
"""

import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from pawl.backends.servers.adapters import default_folder
from pawl.core.digests import canonical, short
from pawl.core.errors import BusyError, InputError
from pawl.core.record import Record
from pawl.core.tasks import Task
from pawl.core.users import INACTIVE_ADAPTERS, OWNER, PersonalAdapter, owner
from pawl.erasure import redaction, search
from pawl.erasure.search import Matches, find_matches
from pawl.harness.hcp.storage import dump_hcp, load_hcp, read_path, write_folder
from pawl.online.users import erase_traffic, forget_traffic, names_of
from pawl.personal.removal import remove_adapter, sweep
from pawl.project import memory, plans, servers, trust
from pawl.project.config import HARNESS
from pawl.project.personal import count_inactive
from pawl.project.runtime import Runtime
from pawl.project.sets import load_set
from pawl.project.text_matcher import SHORTEST_PHRASE, TextMatcher, texts_of
from pawl.serving.keys import Keys
from pawl.store.events import ErasureEvent
from pawl.store.lock import current_writer
from pawl.store.users import user_store, user_stores

TRAINING = "personal train"
"""What the write lock is held for."""


class Erased(Record):
    """What an erasure removed, and what it could not."""

    tasks: int = 0
    """How many tasks were removed."""
    memories: int = 0
    """How many memories and private tools were removed."""
    turns: int = 0
    """How many turns of recorded traffic were removed."""
    adapters: int = 0
    """How many adapters were removed."""
    keys: int = 0
    """How many API keys were revoked, for being bound to the user."""
    pairs: dict[str, str] = {}
    """Each named pair, such as `live`, that held erased content, with the pair that replaces it."""
    trained_on: tuple[str, ...] = ()
    """The adapters that were trained on an erased task, and that were kept."""
    left: tuple[str, ...] = ()
    """The files in which a phrase still appears."""


def erase(
    runtime: Runtime,
    selects: Callable[[Task], bool],
    phrases: Sequence[str] = (),
    *,
    with_weights: bool = False,
    confirm: Callable[[int], bool] | None = None,
) -> Erased:
    """Erases the tasks that `selects` picks, the phrases, and all that was made from either.

    `confirm` is given the number of tasks first, and may decline.
    """
    for phrase in (phrase for phrase in phrases if len(phrase.strip()) < SHORTEST_PHRASE):
        mend = f"Give at least {SHORTEST_PHRASE} characters."
        raise InputError(
            f"{phrase!r} is too short to erase: it would be found everywhere", mend=mend
        )
    store = runtime.store
    with store.writer("erase"):
        store.finish_erasures()  # Half of one leaves records that name tasks which are gone.
        runtime.progress.update("Finding every copy", 0)
        found = find_matches(store, selects, phrases)
        if found.inside:
            some = ", ".join(found.inside[:8]) + ", ..." * bool(found.inside[8:])
            runtime.progress.note(f"It also appears inside longer words, which go too: {some}.")
        if confirm is not None and not confirm(found.tasks):
            return Erased()
        if not (found.matcher.ids or phrases or with_weights):
            return Erased()
        erased = _remove(runtime, found, with_weights)
        # Once more, since a console or a server may have read the old blobs until they went.
        store.drop_derived(default_folder(store))
        if erased.pairs and (count := count_inactive(store, runtime.pairs)):
            runtime.progress.note(INACTIVE_ADAPTERS.format(count))
        left = tuple(search.files_with(runtime.root, phrases))
        return erased.model_copy(update={"left": left})


def forget_user(runtime: Runtime, user: str, *, with_weights: bool = False) -> Erased:
    """Erases a user's memories, keys, traffic, adapter and tasks.

    What needs no lock goes first, so that a long run elsewhere delays as little as it can.
    """
    store, names = runtime.store, names_of(runtime.store, user)
    theirs, folders = {*map(owner, names)}, [user_store(store.path, name) for name in names]
    memories = sum(memory.forget(store, name, None) for name in names)
    keys, turns = Keys(store.path).forget(user), sum(forget_traffic(store, n) for n in names)
    had_one = {own.folder for own in folders if remove_adapter(runtime, own)}
    try:
        with store.writer("forget"):
            # A training that ended since the line above has written there again.
            had_one |= {own.folder for own in folders if remove_adapter(runtime, own)}
            erased = erase(
                runtime, lambda task: task.fields.get(OWNER) in theirs, with_weights=with_weights
            )
    except BusyError as error:
        mend = "Their memory, adapter, keys and traffic are gone. For their tasks, run it again."
        raise BusyError(error.cause, file=error.file, mend=mend) from error
    counts = {"memories": memories, "turns": turns + erased.turns, "keys": keys}
    return erased.model_copy(update=counts | {"adapters": erased.adapters + len(had_one)})


def delete_memories(runtime: Runtime, user: str, names: Sequence[str] | None) -> int:
    """Deletes memories by id or tool's name, or all, and an adapter that has learnt one."""
    gone = memory.forget(runtime.store, user, names)
    own = user_store(runtime.store.path, user)
    learnt = [memory.id for memory in found[1].memories] if (found := own.released()) else []
    if any(names is None or name in names for name in learnt):
        remove_adapter(runtime, own)
        runtime.progress.note(
            "Their adapter had learnt it, and is removed. `pawl personal train` makes another."
        )
    elif current_writer(runtime.store.path) != TRAINING:  # One that runs looks for itself.
        sweep(runtime, own)  # An interrupted training may have learnt it.
    return gone


def _remove(runtime: Runtime, found: Matches, with_weights: bool) -> Erased:
    store, trained = runtime.store, search.tainted_adapters(found)
    dropped = search.unreferenced_adapters(found) | trained if with_weights else {}
    runtime.progress.update("Rewriting what is kept", 0.5)
    new = _write_successors(found, dropped)
    _redact_folder(runtime, matcher := found.matcher)
    staying = {task.id for task in load_set(store, "practice")} - matcher.ids

    def has_learnt(own: PersonalAdapter) -> bool:
        shared = own.footing.start in dropped or not staying.issuperset(own.rehearsed)
        return any(task.id in matcher.ids for task in own.corrections) or (with_weights and shared)

    memories, personal = _erase_from_users(runtime, matcher, has_learnt)
    turns = erase_traffic(
        store, matcher.has_phrase if matcher.phrases else None, matcher.feedback_ids
    )
    if not new.blobs:
        return Erased(memories=memories, turns=turns, adapters=personal)
    plans.abandon(store, runtime.progress)  # Its stages were decided on tasks that are going.
    store.drop_derived(default_folder(store))
    servers.forget(runtime.root, store, list(dropped))
    refs = store.history.refs()
    moved = {ref: new.pairs[pair] for ref, pair in refs.items() if pair in new.pairs}
    kept = sorted(trained.keys() - dropped.keys())
    tombstone = ErasureEvent(counts=new.counts, trained_on=kept, blobs=new.blobs)
    depends_on = (blob for pair in moved.values() for blob in runtime.pairs.blobs(pair))
    store.erase(tombstone, moved, depends_on)
    if (live := moved.get("live")) and trust.awaits_trust(store, runtime.pairs.harness(live)):
        runtime.progress.note(f"A program of the live pair changed: `pawl trust {short(live)}`.")
    return Erased(
        tasks=found.tasks,
        memories=memories,
        turns=turns,
        adapters=len(dropped) + personal,
        pairs={refs[ref]: pair for ref, pair in moved.items()},
        trained_on=tuple(kept),
    )


@dataclass
class _Successors:
    blobs: dict[str, str | None] = field(default_factory=dict)
    """Task lists come last, so that an erasure that is cut short finds its tasks again."""
    pairs: dict[str, str] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    """How many tasks each new list has."""


def _write_successors(found: Matches, adapters: Mapping[str, str | None]) -> _Successors:
    """Stores a successor for each blob that holds erased content. The old blobs stay for now.

    `adapters` are dropped, each for the one that takes its place in a pair.
    """
    inventory, matcher, store, new = (
        found.inventory,
        found.matcher,
        found.inventory.store,
        _Successors(),
    )
    changed: dict[str, str] = {}
    for name in inventory.app_data:
        if (content := redaction.redact_data(data := store.get(name), matcher)) != data:
            changed[name] = store.put(content)
    for name in inventory.harnesses:
        if (old := inventory.harness(name)) and (
            harness := redaction.redact_harness(redaction.with_data(old, changed), matcher)
        ) != old:
            load_hcp(data := dump_hcp(harness))  # One that cannot be read back replaces nothing.
            changed[name] = store.put(data)
    for name, pair in inventory.pairs.items():
        kept = {part: left for part, a in pair.adapters.items() if (left := adapters.get(a, a))}
        parts = {"harness": changed.get(pair.harness, pair.harness), "adapters": kept}
        if (successor := pair.model_copy(update=parts)) != pair:
            new.pairs[name] = store.put_record(successor)
    salt = secrets.token_hex()
    for name in (*inventory.records, *inventory.gate_records):
        record = inventory.record(name) or {}
        if name in inventory.gate_records:
            redacted = redaction.redact_gate_record(record, matcher, salt)
        else:
            redacted = redaction.redact_record(record, matcher, new.pairs)
        if redacted != record:
            new.blobs[name] = store.put(canonical(redacted))
    new.blobs |= new.pairs | changed | dict.fromkeys(adapters)
    shared = {weights for name, weights in inventory.adapters.items() if name not in adapters}
    new.blobs |= dict.fromkeys({inventory.adapters[name] for name in adapters} - shared)
    for name in inventory.lists:
        tasks = store.get_tasks(name)
        if len(staying := [task for task in tasks if task.id not in matcher.ids]) < len(tasks):
            listed = new.blobs[name] = store.put_tasks(staying)
            new.counts[listed] = len(staying)
    return new


def _redact_folder(runtime: Runtime, matcher: TextMatcher) -> None:
    """Redacts the `harness/` folder, and keeps a person's other edits there."""
    folder, reading = runtime.root / HARNESS, None
    with suppress(InputError):
        reading = read_path(folder)
    if reading is None:
        if folder.exists():
            raise InputError(
                "nothing was erased: these files may hold a copy, and cannot be read",
                file=folder,
                mend="`pawl diff` names the fault. Fix it, or delete the folder.",
            )
    elif (harness := redaction.redact_harness(reading.harness, matcher)) != reading.harness:
        trust.offer(runtime.store, harness, reading.private)
        write_folder(harness, folder)


def _erase_from_users(
    runtime: Runtime, matcher: TextMatcher, is_tainted: Callable[[PersonalAdapter], bool]
) -> tuple[int, int]:
    """Deletes memories that hold a phrase, and personal adapters that learnt one or are tainted.

    Returns the number of each.
    """
    holds = matcher.has_phrase

    def has_learnt(own: PersonalAdapter) -> bool:
        corrected = (text for task in own.corrections for text in texts_of(task))
        return is_tainted(own) or any(map(holds, (*(m.text for m in own.memories), *corrected)))

    adapters, memories = _remove_adapters(runtime, has_learnt), 0
    for user in runtime.memories.users() if matcher.phrases else ():
        kept = runtime.memories.get(user)
        names = [memory.id for memory in kept.memories if holds(memory.text)]
        names += [each.tool.name for each in kept.tools if holds(each.tool.source)]
        memories += memory.forget(runtime.store, user, names) if names else 0
    return memories, adapters


def _remove_adapters(runtime: Runtime, is_tainted: Callable[[PersonalAdapter], bool]) -> int:
    """Removes and counts the tainted personal adapters.

    What an interrupted training has left is always removed: nothing says what it has learnt.
    """
    count = 0
    for own in user_stores(runtime.store.path):
        if (found := own.released()) and not is_tainted(found[1]):
            sweep(runtime, own)
        else:
            remove_adapter(runtime, own)
            count += bool(found)
    return count
