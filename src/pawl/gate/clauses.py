"""From evidence to clauses. Nothing here runs a model, so a verdict can be computed again."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from pawl.core.verdicts import Clause, Comparison, Evidence, Outcome
from pawl.gate.contract import Contract
from pawl.gate.statistics import compare, tasks_needed

_WORST_FIRST: tuple[Outcome, ...] = ("invalid", "fail", "inconclusive", "pass")


def overall(clauses: Sequence[Clause]) -> Outcome:
    """Every clause must hold."""
    return min((clause.verdict for clause in clauses), key=_WORST_FIRST.index)


def beats(
    name: str, pair: str, rival: str, evidence: Evidence, contract: Contract, alpha: float
) -> Clause:
    units: dict[str, list[tuple[float, float]]] = defaultdict(list)
    scores = zip(evidence.units, evidence.scores[rival], evidence.scores[pair], strict=True)
    for unit, before, after in scores:
        if before is not None and after is not None:
            units[unit].append((before, after))
    total = len(evidence.units)
    unscored = total - sum(map(len, units.values()))
    if unscored > contract.max_unscored * total or not units:
        reason = f"The checker gave no score for {unscored} of {total} tasks."
        return Clause(name=name, verdict="invalid", reason=reason, against=rival)
    # The tasks of one conversation are not independent, so they count once.
    befores = [fmean(before for before, _ in unit) for unit in units.values()]
    afters = [fmean(after for _, after in unit) for unit in units.values()]
    result = compare(befores, afters, alpha)
    reason = explain(result) + (f" {unscored} tasks had no score." if unscored else "")
    verdict = result.verdict
    if verdict == "pass" and result.n < contract.min_tasks:
        verdict, reason = "inconclusive", f"{reason} But min_tasks is {contract.min_tasks:,}."
    return Clause(name=name, verdict=verdict, reason=reason, against=rival, comparison=result)


def explain(result: Comparison) -> str:
    seen = f"{result.after:.1%} against {result.before:.1%} on {result.n:,} tasks"
    if result.verdict == "pass":
        return f"{seen}: a gain of at least {100 * result.low:.1f} points is proven."
    if result.verdict == "fail":
        return f"{seen}: a loss of at least {-100 * result.high:.1f} points is proven."
    needed = tasks_needed(result)
    more = f" A gain of this size takes about {needed:,} tasks to prove." if needed else ""
    return f"{seen}: no gain is proven.{more}"
