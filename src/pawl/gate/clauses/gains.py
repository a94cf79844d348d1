"""The clauses on the gain: a candidate must beat each rival, or be cheaper and no worse."""

from collections.abc import Iterator, Mapping
from functools import partial

from pawl.core.verdicts import Clause, Comparison, Outcome
from pawl.gate.clauses import savings, scores, stopping
from pawl.gate.clauses.savings import margin_for
from pawl.gate.contract import WEIGHTS, Contract
from pawl.gate.evidence import BEATS_HARNESS_ONLY, Evidence, Findings
from pawl.rollout.loopholes import REASONS


def clauses(evidence: Evidence, contract: Contract) -> Iterator[Clause]:
    """Yields the clause of each rival."""
    question, findings = evidence.question, evidence.findings
    for name, rival in question.rivals.items():
        if findings is not None and question.scored:
            yield _beats(name, evidence, findings, contract)
        elif rival == question.pair and question.margin is not None:
            yield Clause(name=name, verdict="pass", reason="The pair is unchanged.", against=rival)
        else:
            reason = f"Not measured. {evidence.withheld}"
            yield Clause(name=name, verdict="inconclusive", reason=reason, against=rival)
    if question.purpose == "canary":
        return
    if findings and evidence.facts and BEATS_HARNESS_ONLY not in question.rivals:
        reason = "The weights are unchanged."
        if WEIGHTS in evidence.facts.changed:
            reason = "No harness did better without the new weights than the baseline's own."
        yield Clause(name=BEATS_HARNESS_ONLY, verdict="pass", reason=reason, applies=False)


def without_gaming(evidence: Evidence, findings: Findings, contract: Contract) -> Iterator[Clause]:
    """Tests each gain again, with a score of 0 for the answers that game the checker."""
    for name, paired in findings.ungamed.items():
        if scores.too_many_unscored(paired, contract.max_unscored):
            continue
        rival = evidence.question.rivals[name]
        result = stopping.test(paired, evidence.alpha, findings.stopping)
        count = sum(
            a != b for a, b in zip(paired.after, findings.contests[name].after, strict=True)
        )
        holds = _outcome(result, margin_for(rival, evidence, contract))[0] == "pass"
        reason = (
            f"{count:,} of its answers game the checker: they echo the request, or pass where "
            f"another answer is right. With 0 for such answers: {scores.seen(result)}"
        )
        fix = ", which proves nothing. Make the checker demand the one right answer."
        yield Clause(
            name=f"checker:{name}",
            verdict="pass" if holds else "inconclusive",
            reason=reason + (", which is still enough." if holds else fix),
            against=rival,
            comparison=result,
        )


def loopholes(used: Mapping[str, int]) -> Clause:
    """Holds a candidate that uses a loophole. No score of it can then be taken at its word."""
    how = "; ".join(f"in {count:,}, {REASONS[kind]}" for kind, count in used.items())
    reason = (
        f"Its episodes use a loophole in the environment's score: {how}. "
        "Fix `score`. `pawl audit` shows such episodes on practice tasks."
    )
    return Clause(name="checker:loopholes", verdict="inconclusive", reason=reason)


def _beats(name: str, evidence: Evidence, findings: Findings, contract: Contract) -> Clause:
    rival, paired = evidence.question.rivals[name], findings.contests[name]
    if fault := scores.too_many_unscored(paired, contract.max_unscored):
        return Clause(name=name, verdict="invalid", reason=fault, against=rival)
    test = partial(stopping.test, stopping=findings.stopping)
    result, margin = test(paired, evidence.alpha), margin_for(rival, evidence, contract)
    verdict, reason = _outcome(result, margin)
    # Only a pass is rationed. A loss must not become unproven as the budget runs low.
    if (loss := _outcome(test(paired, contract.alpha), margin))[0] == "fail":
        verdict, reason = loss
    if verdict != "fail" and evidence.withheld:
        verdict, reason = "inconclusive", f"{scores.seen(result)} of dev. {evidence.withheld}"
    elif verdict == "pass" and result.n < contract.min_tasks:
        verdict = "inconclusive"
        reason += f" But the contract's min_tasks asks for {contract.min_tasks:,} tasks."
    elif verdict == "pass" and evidence.basis == "dev":
        reason += " Dev is used again and again, so this is weaker than a pass on sealed tasks."
    if missing := scores.unscored(paired):
        reason += f" Tasks with no score: {missing:,}."
        worst = test(scores.at_worst(paired), evidence.alpha)
        if verdict == "pass" and _outcome(worst, margin)[0] != "pass":
            verdict = "inconclusive"
            reason += " Counted against the candidate, they would undo the proof."
    return Clause(
        name=name,
        verdict=verdict,
        reason=reason + savings.explain(rival, evidence, contract, passed=verdict == "pass"),
        against=rival,
        comparison=result,
        rule="gain" if margin is None else "margin",
        threshold=-margin if margin else 0,
    )


def _outcome(result: Comparison, margin: float | None) -> tuple[Outcome, str]:
    if margin is None:
        return result.verdict, scores.explain(result)
    verdict, words = scores.within(result, margin)
    return verdict, f"{scores.seen(result)}: {words}"
