"""The versions of a workspace's pair: resolving a ref, and rolling back.

All of it is read from the ledger, so no model is loaded.
"""

import re

from pawl.core.digests import short
from pawl.core.errors import InputError
from pawl.core.verdicts import Verdict
from pawl.gate.approvals import sign
from pawl.gate.release_line import release_line
from pawl.gate.verdicts import read_verdict
from pawl.store.events import (
    BroughtEvent,
    CandidatesEvent,
    CommitEvent,
    FastEvent,
    ImportEvent,
    InitEvent,
    PairEvent,
    RollbackEvent,
    VerdictEvent,
)
from pawl.store.store import Store

_SHORTEST_PREFIX = 4


def resolve(store: Store, ref: str) -> str:
    """Returns the pair that `live`, `gN` or the start of a digest names."""
    refs = {n: pair for n, pair in store.history.refs().items() if re.fullmatch(r"live|g\d+", n)}
    if ref in refs:
        return refs[ref]
    for pairs in (known_pairs, _raced_pairs):
        if found := [pair for pair in pairs(store) if pair.startswith(ref.lower())]:
            break
    if len(found) == 1 and len(ref) >= _SHORTEST_PREFIX:
        return store.current(found[0])
    if found and ref:
        raise InputError(
            f"{ref!r} is too short to name a pair: it fits {', '.join(map(short, found))}",
            mend=f"Give more of the digest, and at least {_SHORTEST_PREFIX} characters.",
        )
    last = len(refs) - 2
    raise InputError(
        f"there is no pair {ref!r}",
        mend=f"Use live, {f'g0 to g{last}' if last else 'g0'}, or a digest from `pawl log`.",
    )


def known_pairs(store: Store) -> list[str]:
    """Lists every pair that was live or a candidate, and the successors of erased ones."""
    named: list[str | None] = []
    made = (InitEvent, BroughtEvent, FastEvent, CommitEvent, ImportEvent, CandidatesEvent)
    for entry in store.history.entries(*made):
        if isinstance(event := entry.event, CandidatesEvent):
            named += [event.harness_only, event.trained, event.best]
        elif isinstance(event, InitEvent | PairEvent):
            named.append(event.pair)
    pairs = list(dict.fromkeys(pair for pair in named if pair))
    return list(dict.fromkeys([*pairs, *map(store.current, pairs)]))


def _raced_pairs(store: Store) -> list[str]:
    """Lists the pairs that a harness search measured."""
    from pawl.improve.journal import journals

    races = (
        race
        for ended in journals(store)
        for own in ended.with_specialists()
        for race in own.searches()
    )
    return list(dict.fromkeys(entrant.measured.pair for race in races for entrant in race.field))


def verdicts_on(store: Store, pair: str) -> list[Verdict]:
    """Returns the gate's verdicts on a pair, oldest first."""
    given = store.history.events(VerdictEvent)
    return [read_verdict(store, event.verdict) for event in given if event.pair == pair]


def rollback(store: Store, ref: str | None) -> str:
    """Makes a pair live again: the one that `ref` names, or else the previous release."""
    releases = release_line(store)
    line = releases.standing
    earlier = [pair for pair in line if pair != line[-1]]  # An erasure can make one pair of two.
    if ref is None and not earlier:
        raise InputError("there is no earlier release to go back to", mend="See `pawl log`.")
    target = earlier[-1] if ref is None else resolve(store, ref)
    if target not in releases.ever:
        raise InputError(
            f"{short(target)} has never been live, so there is no going back to it",
            mend=f"`pawl release {short(target)}` puts it through the gate.",
        )
    if target != line[-1]:
        event = RollbackEvent(pair=target, from_=line[-1], person=sign(store))
        store.history.append(event, blobs=[event.person], refs={"live": target})
    return target
