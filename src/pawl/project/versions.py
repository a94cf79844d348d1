"""The versions of a workspace's pair: listing them, resolving a ref, and rolling back.

All of it is read from the ledger, so no model is loaded.
"""

import json
import re

from pawl.core.digests import short
from pawl.core.errors import InputError
from pawl.core.record import Record
from pawl.core.verdicts import Outcome, Verdict
from pawl.gate.verdicts import read_verdict
from pawl.improve.variety import Variety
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


class GenerationRow(Record):
    """One line of `pawl log`."""

    generation: int
    """Its number. 0 is the pair that `init` made."""
    pair: str
    """The digest of the pair that it ended on."""
    verdict: Outcome | None
    """The gate's verdict. It is None for `g0`, and for a generation that found nothing to offer."""
    released: bool
    """Whether that pair went live."""
    change: str
    """What it changed: `start`, `weights`, `harness` or `none`."""
    trained: str | None = None
    """The pair with new weights that it offered to the gate, released or not."""
    best: str | None = None
    """What the next generation builds on, released or not."""
    score: float | None
    """The checker's mean score, on the sealed tasks that its verdict used."""
    seconds: float
    """How long it took."""
    time: str
    """When it ended."""
    tokens: int = 0
    """The tokens that the loop used."""
    checks: int = 0
    """Calls of the checker by the loop."""
    difficulty: int = 0
    """The level that a generator of tasks has reached."""
    stopped_early: bool = False
    """Whether `score` is from a look that stopped early, and so is rough and a little biased."""
    variety: Variety | None = None
    """How varied its attempts were. It counts the `tasks`, their distinct `requests`, the tasks
    `by_difficulty`, and those that `passed`. Of the passes it counts the distinct `episodes` and
    `tool_sequences`, and gives the share of the `commonest`."""


def log(store: Store) -> list[GenerationRow]:
    """Returns a row for `g0`, and one for each generation that has ended."""
    rows, of_first, brought = [], None, store.history.first_pair()
    for entry in store.history.generations():
        ended, outcome, result = entry.event, None, None
        if ended.verdict:
            verdict = read_verdict(store, ended.verdict)
            outcome = verdict.verdict
            result = verdict.clauses[0].comparison if verdict.basis == "sealed" else None
            result = result and result.of_scores
            if result and verdict.against == brought:
                of_first = result
        offer = json.loads(store.get(ended.candidates))
        row = GenerationRow(
            generation=ended.generation,
            pair=ended.pair,
            verdict=outcome,
            released=ended.released,
            change=ended.change,
            trained=offer.get("trained"),
            best=offer.get("best"),
            score=result.after if result else None,
            stopped_early=bool(result and result.stopped_early),
            seconds=ended.seconds,
            time=entry.time,
            tokens=ended.tokens,
            checks=ended.checks,
            difficulty=ended.difficulty,
            variety=Variety.model_validate(ended.variety) if ended.variety else None,
        )
        rows.append(row)
    first = GenerationRow(
        generation=0,
        pair=brought,
        verdict=None,
        released=True,
        change="start",
        score=of_first.before if of_first else None,
        stopped_early=bool(of_first and of_first.stopped_early),
        seconds=0,
        time=store.history.init().time,
    )
    return [first, *rows]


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


def live_line(store: Store) -> tuple[list[str], set[str]]:
    """Returns the releases that lead to the live pair, and every pair that has ever been live."""
    line: list[str] = []
    ever: set[str] = set()
    for entry in store.history.live_changes():
        pair = store.current(entry.event.pair)
        ever.add(pair)
        if isinstance(entry.event, RollbackEvent) and pair in line:
            del line[line.index(pair) :]
        line.append(pair)
    return line, ever


def rollback(store: Store, ref: str | None) -> str:
    """Makes an earlier pair live again: the one that `ref` names, or else the previous release."""
    line, ever = live_line(store)
    if ref is None and len(line) < 2:
        raise InputError("there is no earlier release to go back to", mend="See `pawl log`.")
    target = line[-2] if ref is None else resolve(store, ref)
    if target not in ever:
        raise InputError(
            f"{short(target)} has never been live, so there is no going back to it",
            mend=f"`pawl release {short(target)}` puts it through the gate.",
        )
    if target != line[-1]:
        store.history.append(RollbackEvent(pair=target, from_=line[-1]), refs={"live": target})
    return target
