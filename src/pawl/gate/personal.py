"""The gate of a personal adapter. It reads no sealed task, and never moves `live`.

Its questions on recall come from the same rules as the training rows, so it overstates how well a
person's own wording is answered.
"""

from collections.abc import Sequence
from statistics import fmean

from pawl.core.verdicts import Clause, Paired
from pawl.gate.contract import PersonalRules


def knows(name: str, scores: Sequence[float | None], rules: PersonalRules) -> Clause:
    """Fails an adapter that recalls too few of the user's facts or corrections."""
    if not scores:
        return Clause(name=name, verdict="pass", reason="There are none.", applies=False)
    if missing := sum(score is None for score in scores):
        return Clause(name=name, verdict="invalid", reason=f"{missing:,} answers got no score.")
    share = fmean(score or 0 for score in scores)
    return Clause(
        name=name,
        verdict="pass" if share >= rules.recall else "fail",
        reason=f"{share:.1%} of {len(scores):,} questions, and the floor is {rules.recall:.0%}.",
        rule="floor",
        threshold=rules.recall,
    )


def keeps(name: str, scores: Paired, rules: PersonalRules, alpha: float, unscored: float) -> Clause:
    """Fails a proven loss, and a large one that is only seen, since the tasks are few."""
    from pawl.gate.clauses import scores as paired

    if not scores.units:
        return Clause(name=name, verdict="pass", reason="There are no tasks.", applies=False)
    if fault := paired.too_many_unscored(scores, unscored):
        return Clause(name=name, verdict="invalid", reason=fault)
    result = paired.test(scores, alpha)
    if result.verdict == "fail":
        ending = "a loss is proven."
    elif round(result.gain, 9) < -rules.max_loss:
        ending = f"it loses more than {paired.points(rules.max_loss)}."
    else:
        ending = ""
    return Clause(
        name=name,
        verdict="fail" if ending else "pass",
        reason=f"{paired.seen(result)}: {ending or 'no loss is proven.'}",
        comparison=result,
        rule="no-proven-loss",
        threshold=-rules.max_loss,
    )
