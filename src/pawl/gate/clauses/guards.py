"""Slices, damage, safety and pinned releases: what no gain can offset."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from pawl.core.verdicts import Clause, Comparison, Outcome, overall
from pawl.gate.clauses import scores
from pawl.gate.clauses.gains import margin_for
from pawl.gate.contract import Contract
from pawl.gate.evidence import Evidence, Findings, Guard

SCORE = "score"
"""The guard on all tasks together."""
# How the harness is used says nothing of harm, so only a floor or a margin makes these block.
SKILLS = "skills"


def clauses(evidence: Evidence, findings: Findings, contract: Contract) -> Iterator[Clause]:
    question = evidence.question
    guards = findings.guards.get(question.baseline, ())
    yield from _held(guards, question.baseline, evidence.alpha, contract)
    for name, reason in findings.idle.items():
        yield Clause(name=name, verdict="pass", reason=reason, applies=False)
    names = [guard.name for guard in guards]
    for pattern in {**contract.margins, **contract.floors}:
        if pattern not in findings.idle and not any(matches(pattern, name) for name in names):
            reason = "The contract names it, but no task falls under it."
            yield Clause(name=pattern, verdict="pass", reason=reason, applies=False)
    for ref, pair in question.pinned.items():
        yield _pinned(ref, pair, evidence, findings, contract)


def matches(pattern: str, name: str) -> bool:
    return bool(re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), name, re.DOTALL))


def _held(
    guards: Sequence[Guard], rival: str, alpha: float, contract: Contract
) -> Iterator[Clause]:
    sizes = Counter(_family(guard) for guard in guards)
    for guard in guards:
        margin = min(_set_for(guard, contract.margins), default=None)
        if margin is not None or _family(guard) not in (SCORE, SKILLS):
            yield _compared(guard, rival, margin, alpha, sizes[_family(guard)], contract)
        if floors := _set_for(guard, contract.floors):
            yield _above(guard, max(floors), contract)


def _compared(
    guard: Guard, rival: str, margin: float | None, alpha: float, among: int, contract: Contract
) -> Clause:
    """A margin is proven at `alpha`. A loss is corrected for the guards that it is `among`."""
    if fault := _untrusted(guard, contract):
        return Clause(name=guard.name, verdict="invalid", reason=fault, against=rival)
    result = scores.test(guard.scores, contract.alpha / among if margin is None else alpha)
    verdict: Outcome = "pass"
    words = "no loss is proven."
    if margin is not None:
        verdict, words = scores.within(result, margin)
    elif result.verdict == "fail":
        verdict, words = "fail", f"a loss of at least {scores.points(-result.high)} is proven."
    return Clause(
        name=guard.name,
        verdict=verdict,
        reason=f"{_seen(guard, result)}: {words}",
        against=rival,
        comparison=result,
        rule="no-proven-loss" if margin is None else "margin",
        threshold=-margin if margin else 0,
    )


def _above(guard: Guard, floor: float, contract: Contract) -> Clause:
    name = f"floor:{guard.name}"
    if fault := _untrusted(guard, contract):
        return Clause(name=name, verdict="invalid", reason=fault)
    given = [score for score in guard.scores.after if score is not None]
    what = f"free of {guard.harm}" if guard.harm else "on its tasks"
    return Clause(
        name=name,
        verdict="pass" if fmean(given) >= floor - 1e-12 else "fail",
        reason=f"{fmean(given):.1%} {what} ({len(given):,} in all), and the floor is {floor:.1%}.",
        rule="floor",
        threshold=floor,
    )


def _pinned(
    ref: str, pair: str, evidence: Evidence, findings: Findings, contract: Contract
) -> Clause:
    """All the guards again as one clause, led by the score on all tasks."""
    name, question = f"holds-{ref}", evidence.question
    if pair in (question.pair, question.baseline):
        role = "the candidate" if pair == question.pair else "the baseline"
        return Clause(name=name, verdict="pass", reason=f"{ref} is {role}.", applies=False)
    guards = [guard for guard in findings.guards[pair] if _family(guard) != SKILLS]
    # Margins hold from the pinned pair too, or each release could give them away again.
    whole = margin_for(question.baseline, evidence, contract)
    checks = []
    for guard in guards:
        margin = min(
            _set_for(guard, contract.margins), default=whole if guard.name == SCORE else None
        )
        checks.append(_compared(guard, pair, margin, evidence.alpha, len(guards), contract))
    worst = next(check for check in checks if check.verdict == overall(checks))
    reason = worst.reason if worst.name == SCORE else f"{worst.name}: {worst.reason}"
    return worst.model_copy(update={"name": name, "reason": reason})


def _untrusted(guard: Guard, contract: Contract) -> str:
    # One outage among a handful of tasks is no reason to distrust the rest.
    allowed = max(contract.max_unscored, 1.5 / len(guard.scores.units))
    return scores.too_many_unscored(guard.scores, allowed)


def _family(guard: Guard) -> str:
    return guard.name.partition(":")[0]


def _set_for(guard: Guard, table: Mapping[str, float]) -> list[float]:
    return [value for pattern, value in table.items() if matches(pattern, guard.name)]


def _seen(guard: Guard, result: Comparison) -> str:
    if not guard.harm:
        return scores.seen(result)
    harm = guard.harm[0].upper() + guard.harm[1:]
    return f"{harm}: {1 - result.after:.1%} against {1 - result.before:.1%} of {result.n:,}"
