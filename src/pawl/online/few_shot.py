"""Runs a fast update: users' corrections become few-shot examples or skills, with no training.

`update` is the entry point. It ingests the feedback, builds a candidate, and has it gated.
"""

import time
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, islice
from typing import Literal

from pawl.core.harness import Specialist
from pawl.core.record import Record
from pawl.core.tasks import Task
from pawl.core.verdicts import Outcome, Verdict
from pawl.gate.canary import running_canary
from pawl.gate.clauses.decide import is_proven
from pawl.gate.gate import Gate
from pawl.improve import example_pool, proposers
from pawl.improve.budget import Budget, Deadline
from pawl.improve.context import LoopContext
from pawl.improve.example_pool import example
from pawl.improve.first_harness import cover, with_tools_called
from pawl.improve.halving import successive_halving
from pawl.improve.proposals import AttemptedTask, Proposal, ProposalContext, changed
from pawl.improve.proposers import propose_skills
from pawl.improve.records import Audited
from pawl.online.ingest import ingest_feedback, validator
from pawl.online.traffic import SOURCE, is_from_feedback
from pawl.pipeline.contexts import checkable, make_context
from pawl.pipeline.gate import open_gate
from pawl.pipeline.meter import Meter
from pawl.project import owners, sets
from pawl.project.folder import HarnessFolder
from pawl.project.runtime import Runtime
from pawl.rollout.pairs import Pairs
from pawl.store.events import (
    FastEvent,
    RollbackEvent,
    TasksEvent,
)
from pawl.store.store import Store

_TRIED = 24
"""Corrections that are run, the newest first. The others still become examples."""
_MOST_CANDIDATES = 4

_SEARCH_SECONDS = 20


class FastUpdate(Record):
    """Says how a fast update ended."""

    result: Literal["released", "refused", "nothing new"]
    pair: str = ""
    verdict: Outcome | None = None


def update(runtime: Runtime, folder: HarnessFolder) -> FastUpdate:
    """Makes a fast update, and releases it if it passes. The caller holds the write lock.

    A release would end a canary, so none is made during one. An application gets none, since its
    inputs and answers are no examples for its calls.
    """
    store, done = runtime.store, FastUpdate(result="nothing new")
    ingest_feedback(runtime)
    if running_canary(store) or runtime.config.app:
        return done
    gate, live, tried = open_gate(runtime), store.history.live(), set[str]()
    if not gate.contract.fast.may_change or not _may_look(gate):
        return done
    last = max((entry.seq for entry in store.history.entries(FastEvent)), default=0)
    # A new tool waits for a person's approval, and the other corrections need not wait with it.
    kinds = (False, True) if "tools" in gate.contract.fast.may_change else (False,)
    waiting = [(new_tools, 0) for new_tools in kinds]
    while waiting:
        new_tools, since = waiting.pop(0)
        pair = _candidate(runtime, live, since, new_tools=new_tools)
        if pair == live or pair in tried or gate.is_barred(pair):
            continue
        tried.add(pair)
        if not is_fast(store, pair, live):
            store.history.append(FastEvent(pair=pair, from_=live), blobs=runtime.pairs.blobs(pair))
        verdict = offer(runtime, gate, folder, pair, live)
        if since < last and not is_proven(verdict.clauses):
            # Corrections that were refused before must not keep out all that come after them.
            waiting.insert(0, (new_tools, last))
        if store.history.live() == pair:
            done, live = FastUpdate(result="released", pair=pair, verdict="pass"), pair
        elif done.result != "released":
            done = FastUpdate(result="refused", pair=pair, verdict=verdict.verdict)
    return done


def offer(runtime: Runtime, gate: Gate, folder: HarnessFolder, pair: str, live: str) -> Verdict:
    """Gates a fast update, and releases it if it passes."""
    if gate.release(verdict := judge(runtime, gate, pair, live)):
        folder.follow_live()
    return verdict


def judge(runtime: Runtime, gate: Gate, pair: str, live: str) -> Verdict:
    """Gates a fast update on the specialists that it changes. Others' ties would hide a loss."""
    old, new = (runtime.pairs.harness(each).specialists for each in (live, pair))
    changed = {part.name for part in new if part not in old}
    first = owners.first(runtime.store, runtime.pairs)
    dev = [task for task in checkable(runtime, gate.dev()) if (task.owner or first) in changed]
    fresh, older = ([t for t in dev if is_from_feedback(t) == each] for each in (True, False))
    return gate.judge_fast(pair, live, older, fresh)


def is_fast(store: Store, pair: str, live: str) -> bool:
    """Tells whether `pair` was made from `live` by a fast update."""
    return FastEvent(pair=pair, from_=live) in store.history


def _candidate(runtime: Runtime, live: str, since: int, *, new_tools: bool) -> str:
    store, started = runtime.store, time.monotonic()
    first, unwanted = owners.first(store, runtime.pairs), _unwanted(store, runtime.pairs)
    corrections, references = owners.by_owner(_corrections(store, since), first), validator(runtime)
    judged = owners.by_owner(checkable(runtime, sets.load_set(store, "dev")), first)
    deadline = Deadline(time.monotonic, started + _SEARCH_SECONDS)
    budget, pair = Budget.until_time(deadline), live
    for part in runtime.pairs.harness(live).specialists:
        own = corrections[part.name]
        calling = [t for t in own if t.references[0].calls and references.new_answers(t)]
        own = calling if new_tools else [task for task in own if task not in calling]
        if judged[part.name] and (own or any(e.digest() in unwanted for e in part.examples.pool)):
            context = make_context(
                runtime, Meter(store, runtime.progress, started), specialist=part.name
            )
            pair = propose(context, pair, own, unwanted, budget, new_tools=new_tools)
    return pair


def propose(
    context: LoopContext,
    live: str,
    corrections: Sequence[Task],
    unwanted: Collection[str],
    budget: Budget,
    *,
    new_tools: bool,
) -> str:
    """Returns a pair that fixes more of the corrections than it breaks, or else `live`.

    `corrections` has the newest first. `unwanted` has the digests of examples to remove from the
    pool, which happens in either case.
    """
    before = context.specialist(live)
    kept = tuple(example for example in before.examples.pool if example.digest() not in unwanted)
    purged = changed(before, examples=changed(before.examples, pool=kept))
    shown = {example.input for example in kept}
    missing = [
        task
        for task in corrections
        if task.request.user_text() not in shown
        and example_pool.example(task).digest() not in unwanted
    ]
    tried = missing[:_TRIED]
    attempts = context.practice.attempt(live, tried, "Trying the corrections")
    cases = [AttemptedTask(t, a, t.references[0]) for t, a in zip(tried, attempts, strict=True)]
    if not all(attempt.passed for attempt in attempts):
        now = cover(with_tools_called(purged, missing) if new_tools else purged, missing)
        is_trained = context.adapter(live) is not None
        proposals = _proposals(context, now, missing, cases, unwanted, budget, is_trained)
        candidates = {
            context.vary(live, part): name for name, part in islice(proposals, _MOST_CANDIDATES)
        }
        ranked = list(candidates)
        if ranked[1:]:
            field = successive_halving(context.dev, candidates, budget.deadline, budget).field
            ranked = [candidate.measured.pair for candidate in field]
        for pair in ranked:
            again = context.practice.attempt(pair, tried, "Trying the corrections again")
            if sum(a.score or 0 for a in again) > sum(a.score or 0 for a in attempts):
                return pair
    return context.vary(live, purged)


def _proposals(
    context: LoopContext,
    now: Specialist,
    missing: Sequence[Task],
    cases: Sequence[AttemptedTask],
    unwanted: Collection[str],
    budget: Budget,
    is_trained: bool,
) -> Iterator[Proposal]:
    own = now.examples
    if own.pool and (own.shown or now.constraint.shortlist):
        # The newest first, since a tie between neighbours falls to the pool's order.
        more = tuple(
            example_pool.example(task) for task in missing if example_pool.can_be_shown(task)
        )
        grown = changed(own, pool=(more + own.pool)[: example_pool.MAX_POOL])
        yield "the corrections as examples", changed(now, examples=grown)
        return
    # Alone in a pool, the corrections would be the nearest examples to every request.
    worked = [
        t for t in context.practice.taught if example_pool.example(t).digest() not in unwanted
    ]
    examples = example_pool.gather(context, worked, budget.deadline)
    evidence = ProposalContext(
        now, context.dialect, worked, examples, cases, (), Audited(), budget.deadline
    )
    usual = proposers.for_trained_weights if is_trained else proposers.propose_formats
    for name, part in chain(propose_skills(evidence), usual(evidence)):
        if (part.listing, part.spelling, part.prompt) == (now.listing, now.spelling, now.prompt):
            yield name, part


def _corrections(store: Store, since: int) -> list[Task]:
    """Returns the corrections that joined practice after this ledger entry, the newest first."""
    added = [entry.event for entry in store.history.entries(TasksEvent) if entry.seq > since]
    lists = (event.sets["practice"] for event in reversed(added) if event.withdraws is not None)
    order = (task.id for part in lists if part.count for task in store.get_tasks(part.tasks))
    practice = sets.load_set(store, "practice")
    standing = {task.id: task for task in practice if task.fields.get(SOURCE) == "correction"}
    return [standing.pop(name) for name in order if name in standing]


def _unwanted(store: Store, pairs: Pairs) -> set[str]:
    """Returns the examples that were withdrawn or disliked, or whose fast update was undone."""

    def pooled(pair: str) -> set[str]:
        parts = pairs.harness(pair).specialists
        return {each.digest() for part in parts for each in part.examples.pool}

    practice = sets.load_set(store, "practice")
    found = {example(t).digest() for t in sets.withdrawn(store, "practice") if t.references}
    if found:
        found -= {example(t).digest() for t in practice if t.references}
    found |= {example(changed(t, references=(a,))).digest() for t in practice for a in t.disliked}
    fast = {event.pair for event in store.history.events(FastEvent)}
    for rollback in store.history.events(RollbackEvent):
        if rollback.from_ in fast:
            found |= pooled(rollback.from_) - pooled(rollback.pair)
    return found


def _may_look(gate: Gate) -> bool:
    """Tells whether the gate may run. Fast updates that must prove a gain get one look a batch."""
    if gate.contract.fast.shows != "gain":
        return True
    looks = gate.store.history.charges()
    return any(batch.seq > (looks[-1].seq if looks else 0) for batch in gate.batches)
