"""Paired tests that are valid at any sample size, and what a number of tasks can prove."""

import math
from collections.abc import Mapping, Sequence, Set
from functools import lru_cache
from typing import Any

from pawl.core.errors import InputError
from pawl.core.verdicts import Comparison, Outcome

POWER = 0.8
DIFFERING = 0.2


def compare(
    before: Sequence[float],
    after: Sequence[float],
    alpha: float = 0.05,
    *,
    no_worse_than: float | None = None,
) -> Comparison:
    """Tests whether `after` is proven better or worse than `before`, as the gate does.

    Both hold scores from 0 to 1, for the same tasks in the same order. Where there is no true gain,
    the chance of `pass` is at most `alpha`. With `no_worse_than`, `pass` proves only that any loss
    is smaller than that margin.
    """
    result = paired_test(before, after, alpha)
    if no_worse_than is None:
        return result
    checked_margin(no_worse_than)
    margin = float(no_worse_than)
    return result.model_copy(update={"verdict": outcome(result, margin), "no_worse_than": margin})


def outcome(result: Comparison, margin: float) -> Outcome:
    """Tests non-inferiority: whether any loss is proven to be smaller than `margin`."""
    return "pass" if result.low > -margin else "fail" if result.high < -margin else "inconclusive"


def paired_test(
    before: Sequence[float], after: Sequence[float], alpha: float, *, anytime: bool = False
) -> Comparison:
    """Does `compare`. With `anytime` it holds even if the scores decided how many were read."""
    from pawl.gate import betting, sign_test

    alpha = _checked_alpha(alpha)
    old, new = _checked_scores(before, "before"), _checked_scores(after, "after")
    if len(old) != len(new):
        raise InputError(
            f"before has {len(old):,} scores and after has {len(new):,}",
            mend="Give both the same tasks, in the same order.",
        )
    n = len(old)
    gains = [b - a for a, b in zip(old, new, strict=True)]
    better, worse = sum(gain > 0 for gain in gains), sum(gain < 0 for gain in gains)
    exact = set(gains) <= {-1, 0, 1}
    if anytime:
        p_gain, low = betting.anytime_test(gains, alpha)
        p_loss, least_loss = betting.anytime_test([-gain for gain in gains], alpha)
    elif exact:
        p_gain, low = sign_test.test(better, worse, n, alpha)
        p_loss, least_loss = sign_test.test(worse, better, n, alpha)
    else:
        p_gain, low = betting.test(gains, -1, alpha)
        p_loss, least_loss = betting.test([-gain for gain in gains], -1, alpha)
    verdict: Outcome = "pass" if p_gain <= alpha else "fail" if p_loss <= alpha else "inconclusive"
    return Comparison(
        verdict=verdict,
        n=n,
        before=math.fsum(old) / n,
        after=math.fsum(new) / n,
        gain=math.fsum(gains) / n,
        low=low,
        high=0.0 - least_loss,
        p_value=p_gain,
        alpha=alpha,
        test="anytime" if anytime else "exact" if exact else "bounded-mean",
        better=better,
        worse=worse,
    )


def interval(
    scores: Sequence[float], confidence: float = 0.95, *, anytime: bool = False
) -> tuple[float, float]:
    """A two-sided interval for the mean score. With `anytime` it holds after an early stop too."""
    from pawl.gate import betting, sign_test

    if not 0 < _number(confidence) < 1:
        raise InputError(f"confidence is {confidence!r}", mend="Give a number between 0 and 1.")
    values, tail = _checked_scores(scores, "scores"), (1 - float(confidence)) / 2
    if anytime:
        low = betting.anytime_test([2 * value - 1 for value in values], tail)[1]
        high = -betting.anytime_test([1 - 2 * value for value in values], tail)[1]
        return (1 + low) / 2, (1 + high) / 2
    if set(values) <= {0, 1}:
        right, wrong = values.count(1), values.count(0)
        least_share = sign_test.least_share
        return least_share(right, wrong, tail), 1 - least_share(wrong, right, tail)
    shortfalls = [1 - value for value in values]
    return betting.test(values, 0, tail)[1], 1 - betting.test(shortfalls, 0, tail)[1]


@lru_cache(maxsize=256)
def smallest_gain(n: int, alpha: float) -> float | None:
    """The gain that `n` right-or-wrong tasks prove 80% of the time. None if they can prove none.

    A fifth of the answers are taken to differ, or as many as the gain needs.
    """
    from pawl.gate import sign_test

    alpha = _checked_alpha(alpha)
    if n < 1 or 0.5**n > alpha:
        return None
    too_small, enough = 0.0, 1.0
    for _ in range(20):
        gain = (too_small + enough) / 2
        if sign_test.power(n, gain, max(DIFFERING, gain), alpha) >= POWER:
            enough = gain
        else:
            too_small = gain
    return enough


def tasks_needed(comparison: Comparison, margin: float = 0) -> int | None:
    """About how many tasks in all would prove the gain seen, 80% of the time.

    With a `margin`: that would prove any loss to be smaller.
    """
    from statistics import NormalDist

    n, gain, alpha = comparison.n, comparison.gain + margin, comparison.alpha
    if gain < 1e-12:  # Rounding alone leaves gains of this size.
        return None
    z_power = NormalDist().inv_cdf(POWER)
    if margin:
        # The bound's distance from the gain falls with the root of the tasks, or faster.
        z_alpha = -NormalDist().inv_cdf(alpha)
        distance = (comparison.gain - comparison.low) / gain
        varies = comparison.better + comparison.worse > 0
        needed = n * ((distance * (1 + z_power / z_alpha)) ** 2 if varies else distance)
        return max(math.ceil(needed), n + 1)
    if comparison.test == "exact":
        differing = (comparison.better + comparison.worse) / n
        spread = math.sqrt(max(0, differing - gain**2))
        width = -NormalDist().inv_cdf(alpha) * math.sqrt(differing) + z_power * spread
        needed = max((width / gain) ** 2 + 2 / gain, -math.log2(alpha))
    else:
        # Log wealth grows in step with the tasks, and by Pinsker's inequality at least this fast.
        growth = max(-math.log(max(comparison.p_value, 1e-300)) / n, gain**2 / 2)
        needed = (math.sqrt(-2 * math.log(alpha)) + z_power) ** 2 / (2 * growth)
    return math.ceil(needed) if comparison.verdict == "pass" else max(math.ceil(needed), n + 1)


def checked_margin(margin: float | None) -> float | None:
    if margin is not None and not 0 < _number(margin) < 1:
        raise InputError(
            f"the margin is {margin!r}", mend="Give a share above 0 and below 1: 0.05 is 5 points."
        )
    return margin


def _number(value: Any) -> float:
    """NaN for what is not a number, so that it fails every test of range."""
    try:
        return math.nan if isinstance(value, str | bytes) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _checked_alpha(alpha: float) -> float:
    if not 0 < _number(alpha) <= 0.5:
        raise InputError(
            f"alpha is {alpha!r}", mend="Give a number above 0 and at most 0.5, such as 0.05."
        )
    return float(alpha)


def _checked_scores(scores: Sequence[float], name: str) -> list[float]:
    mend = "Give a list of numbers from 0 to 1, one for each task."
    try:
        # A mapping would give its keys, and a set has no order to pair by.
        if isinstance(scores, str | bytes | Mapping | Set):
            raise TypeError
        given = list(scores)
    except TypeError:
        raise InputError(f"{name} is of type {type(scores).__name__}", mend=mend) from None
    if not given:
        raise InputError(f"{name} is empty", mend=mend)
    values = [_number(score) for score in given]
    for place, value in enumerate(values):
        if not 0 <= value <= 1:
            raise InputError(f"{name}[{place}] is {given[place]!r:.40}", mend=mend)
    return values
