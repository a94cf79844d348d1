"""Keeps a model judge's wins apart from scores.

Such a judge gives 1 to the better of two answers, and 0 to both in a tie. The mean of that is a
share of wins. It tests a gain as a score does, and says nothing of how good either pair is.
"""

from pawl.core.verdicts import Clause, Paired, Verdict
from pawl.gate.clauses.scores import seen
from pawl.gate.evidence import Evidence, Guard


def marked(evidence: Evidence) -> Evidence:
    """Marks the scores that are wins. Evidence from Pawl 0.1.0 only names its judges."""
    facts, findings = evidence.facts, evidence.findings
    if not (facts and findings and any(seat.judge for seat in facts.standing.seats.values())):
        return evidence

    def mark(scores: Paired) -> Paired:
        return scores.model_copy(update={"wins": True})

    def guard(each: Guard) -> Guard:
        is_judged = each.name.partition(":")[0] in ("score", "slice")
        return each.model_copy(update={"scores": mark(each.scores)}) if is_judged else each

    changed = {
        "contests": {name: mark(scores) for name, scores in findings.contests.items()},
        "ungamed": {name: mark(scores) for name, scores in findings.ungamed.items()},
        "guards": {pair: tuple(map(guard, each)) for pair, each in findings.guards.items()},
    }
    return evidence.model_copy(update={"findings": findings.model_copy(update=changed)})


def worded(verdict: Verdict) -> Verdict:
    """Words a verdict for display. The reasons that Pawl 0.1.0 stored give wins as scores."""

    def reworded(clause: Clause) -> Clause:
        if (result := clause.comparison) is None or result.measure != "wins" or result.checked:
            return clause
        as_scores = seen(result.model_copy(update={"measure": "score"}))
        return clause.model_copy(update={"reason": clause.reason.replace(as_scores, seen(result))})

    return verdict.model_copy(update={"clauses": tuple(map(reworded, verdict.clauses))})


def with_ties_kept(scores: Paired) -> Paired:
    """Gives both pairs the baseline's own score in each tie, since a tie loses none of it."""
    if scores.checked is None:
        return scores
    rows = [
        (had or 0.0, had or 0.0) if old == new == 0 else (old, new)
        for old, new, had in zip(scores.before, scores.after, scores.checked.before, strict=True)
    ]
    before, after = zip(*rows, strict=True)
    return Paired(units=scores.units, before=before, after=after)
