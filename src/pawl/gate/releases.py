"""Moves `live` forward: on a pass, or on a person's word."""

from dataclasses import replace

from pawl.core.verdicts import Verdict
from pawl.gate.amendments import contract_in_force
from pawl.gate.approvals import record_approval, sign
from pawl.gate.canary import all_canaries, record_canary, running_canary
from pawl.gate.clauses.decide import is_proven, is_safe
from pawl.gate.contract import Contract, FastRules
from pawl.gate.evidence import Evidence, Question
from pawl.gate.release_line import release_line
from pawl.store.events import ReleaseEvent
from pawl.store.store import Store

LAST_PROVEN = "last-proven"
"""The name under which a fast update is pinned to `last_proven`, so that losses cannot add up."""


def is_earned(verdict: Verdict) -> bool:
    """Whether the sealed tasks proved all that was asked. A person may still have to approve."""
    return verdict.basis == "sealed" and is_proven(verdict.clauses)


def approve(store: Store, verdict: Verdict) -> bool:
    """Records a person's approval if the verdict lets the pair go on, and returns whether it did.

    An approval of a pair that the gate turned down would let a later run release it unseen.
    """
    # An invalid run is never reused, so a release after this approval would spend another look.
    is_invalid_look = verdict.verdict == "invalid" and verdict.basis == "sealed"
    is_refused = verdict.verdict == "fail" or is_invalid_look
    may_try = contract_in_force(store).canary.admits == "safe" and not is_refused
    if verdict.pair == verdict.against or not (is_proven(verdict.clauses) or may_try):
        return False
    record_approval(store, verdict.pair, verdict.against)
    return True


def release(store: Store, verdict: Verdict) -> bool:
    """Makes the pair live if it passed against the pair that is live now.

    Where the contract asks for a canary first, it begins that instead.
    """
    live, contract = store.history.live(), contract_in_force(store)
    if verdict.verdict == "pass" and verdict.against == live:
        event = ReleaseEvent(pair=verdict.pair, from_=live, verdict=verdict.digest())
        question = store.get_record(verdict.evidence, Evidence).question
        if is_fast_update(verdict, question, contract.fast):
            store.history.append(replace(event, fast=True), refs={"live": verdict.pair})
        elif is_earned(verdict) and not contract.canary.first:
            store.history.append(event, refs={"live": verdict.pair})
        elif is_earned(verdict) and running_canary(store) is None:
            begin_canary(store, verdict)
    return verdict.verdict == "pass" and store.history.live() == verdict.pair


def begin_canary(store: Store, verdict: Verdict, share: float | None = None) -> bool:
    """Begins a canary if the contract admits the verdict, and returns whether it did."""
    contract, question = (
        contract_in_force(store),
        store.get_record(verdict.evidence, Evidence).question,
    )
    margin = canary_margin(verdict, question, contract)
    if margin is None or verdict.against != store.history.live():
        return False
    record_canary(store, verdict, share or contract.canary.share, margin)
    return True


def canary_margin(verdict: Verdict, question: Question, contract: Contract) -> float | None:
    """Returns what a canary's ratings may lose, or None if the verdict admits no canary."""
    if verdict.verdict == "pass" and is_earned(verdict) and question.margin is None:
        return contract.canary.no_worse_than
    guarded = question.purpose == "canary" and verdict.basis == "dev" and is_safe(verdict.clauses)
    return 0 if guarded and contract.canary.admits == "safe" else None


def override(store: Store, verdict: Verdict, reason: str) -> None:
    """Releases an inconclusive candidate, with the person's signed reason."""
    assert verdict.verdict == "inconclusive" and verdict.stopped != "futility"
    person = sign(store, reason)
    event = ReleaseEvent(pair=verdict.pair, from_=verdict.against, verdict=verdict.digest())
    store.history.append(
        replace(event, override=person), blobs=[person], refs={"live": verdict.pair}
    )


def is_barred(store: Store, pair: str) -> bool:
    """Returns whether a person or a canary's ratings have rolled this pair back."""
    ended = (c for c in all_canaries(store) if c.state in ("rolled back", "stopped"))
    rated = (store.current(canary.pair) for canary in ended if not canary.is_shadow)
    return pair in {*release_line(store).undone, *rated}


def last_proven(store: Store) -> str:
    """Returns the pair from which the fast updates since have led to the live one."""
    made_from: dict[str, str] = {}
    for event in store.history.events(ReleaseEvent):
        pair = store.current(event.pair)
        if event.fast:
            made_from[pair] = store.current(event.from_)
        else:
            made_from.pop(pair, None)
    pair = store.history.live()
    while pair in made_from:
        pair = made_from.pop(pair)
    return pair


def replaced_by_cheaper(store: Store) -> list[str]:
    """Returns the live pair's forerunners that gave way to one which was only proven no worse.

    The next such step must keep its margin against them too, so that losses cannot add up. An
    override starts afresh: a person has then accepted the pair as it is.
    """
    lines: dict[str, list[str]] = {}
    for event in store.history.events(ReleaseEvent):
        before = store.current(event.from_)
        line = [] if event.override else lines.get(before, [])
        if not (event.override or event.fast):
            contest = store.get_record(event.verdict, Verdict).clauses[0]
            gained = contest.comparison and contest.comparison.verdict == "pass"
            line = [*line, before] if contest.rule == "margin" and not gained else line
        lines[store.current(event.pair)] = line
    return lines.get(store.history.live(), [])


def is_fast_update(verdict: Verdict, question: Question, rules: FastRules) -> bool:
    """Returns whether a verdict on dev is all that `[fast]` asks of a few-shot update."""
    asked = question.purpose == "fast" and question.margin == rules.no_worse_than
    return rules.shows == "margin" and asked and verdict.verdict == "pass"
