"""Tests paired scores, and puts the result in words."""

from collections import defaultdict
from statistics import fmean
from typing import cast

from pawl.core.verdicts import Comparison, Outcome, Paired
from pawl.gate.statistics import compare, outcome, paired_test, tasks_needed


def unscored(scores: Paired) -> int:
    """Counts the tasks on which either pair has no score."""
    if None not in scores.before and None not in scores.after:
        return 0
    return sum(None in both for both in zip(scores.before, scores.after, strict=True))


def too_many_unscored(scores: Paired, allowed: float) -> str:
    """Says why the scores cannot be trusted. Empty if they can."""
    missing, total = unscored(scores), len(scores.units)
    if missing > allowed * total or missing == total:
        return f"{missing:,} of {total:,} tasks got no score."
    return ""


def by_unit(scores: Paired) -> tuple[list[float], list[float]]:
    """Averages the scores of each independent unit, such as a conversation's turns."""
    if not unscored(scores) and len(set(scores.units)) == len(scores.units):
        return cast(list[float], list(scores.before)), cast(list[float], list(scores.after))
    units: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for unit, before, after in zip(scores.units, scores.before, scores.after, strict=True):
        if before is not None and after is not None:
            units[unit].append((before, after))
    means = [
        u[0] if len(u) == 1 else tuple(map(fmean, zip(*u, strict=True))) for u in units.values()
    ]
    return [mean[0] for mean in means], [mean[1] for mean in means]


def gains(scores: Paired) -> list[float]:
    """Returns the candidate's gain on each unit."""
    return [after - before for before, after in zip(*by_unit(scores), strict=True)]


def differing(scores: Paired) -> int:
    """Counts the units on which the two pairs' scores differ."""
    return sum(before != after for before, after in zip(*by_unit(unexcused(scores)), strict=True))


def unexcused(scores: Paired) -> Paired:
    """Gives the baseline its own scores back, where it was made to tie."""
    excused = set(scores.excused)
    before = tuple(1.0 if place in excused else s for place, s in enumerate(scores.before))
    return Paired(units=scores.units, before=before, after=scores.after) if excused else scores


def at_worst(scores: Paired) -> Paired:
    """Takes each score that only one side lacks against the candidate."""
    rows = [
        (None, None) if old is new is None else (1.0 if old is None else old, new or 0.0)
        for old, new in zip(scores.before, scores.after, strict=True)
    ]
    return Paired(
        units=scores.units, before=tuple(r[0] for r in rows), after=tuple(r[1] for r in rows)
    )


def test(scores: Paired, alpha: float) -> Comparison:
    """Runs the paired test on the independent units."""
    return labelled(compare(*by_unit(scores), alpha), scores)


def labelled(result: Comparison, scores: Paired) -> Comparison:
    """Says in a test's result if it is of wins, and then adds the checker's own scores."""
    if not scores.wins:
        return result
    before, after = by_unit(scores.checked) if scores.checked else ([], [])
    checked = None
    if before:
        checked = paired_test(before, after, result.alpha, anytime=result.stopped_early)
    return result.model_copy(update={"measure": "wins", "checked": checked})


def seen(result: Comparison) -> str:
    tasks = f"{result.n:,} tasks" + " (stopped early)" * result.stopped_early
    if result.measure == "score":
        return f"{result.after:.1%} against {result.before:.1%} on {tasks}"
    ties = result.n - result.better - result.worse
    wins = f"Won {result.better:,}, tied {ties:,} and lost {result.worse:,} of {tasks}"
    if (own := result.checked) is None:
        return wins
    return f"{wins}, and scored {own.after:.1%} against {own.before:.1%}"


def explain(result: Comparison) -> str:
    if result.no_worse_than is not None:
        return f"{seen(result)}: {within(result, result.no_worse_than)[1]}"
    if result.verdict == "pass":
        return f"{seen(result)}: a gain{_at_least(result.low)} is proven."
    if result.verdict == "fail":
        return f"{seen(result)}: a loss{_at_least(-result.high)} is proven."
    return f"{seen(result)}: no gain is proven.{_more(result, 0)}"


def within(result: Comparison, margin: float) -> tuple[Outcome, str]:
    """Returns the outcome of the test for a margin, and puts it in words."""
    if (verdict := outcome(result, margin)) == "pass":
        return "pass", f"any loss is proven to be under {points(margin)}."
    if verdict == "fail":
        return "fail", f"a loss of more than the margin of {points(margin)} is proven."
    reason = f"a loss of up to {points(-result.low)} is not ruled out, and only "
    reason += f"{points(margin)} are allowed."
    return "inconclusive", reason + _more(result, margin)


def points(share: float) -> str:
    return f"{100 * share:.1f} points"


def _at_least(bound: float) -> str:
    """Words a proven bound, unless it would be printed as nothing."""
    return f" of at least {points(bound)}" if round(100 * bound, 1) > 0 else ""


def _more(result: Comparison, margin: float) -> str:
    if result.stopped_early:
        return ""
    if (needed := tasks_needed(result, margin)) is None:
        return " More tasks are unlikely to change that."
    return f" At this rate, proof would take about {needed - result.n:,} more tasks."
