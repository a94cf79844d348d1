"""Tests of a bounded mean by betting: one for a fixed number of values, and an e-process.

A gambler who doubts that the mean is `m` multiplies their wealth by `(x + c) / (m + c)` at each
value `x`, where a larger cushion `c` is a smaller bet. If the values are independent and their
mean is at most `m`, the chance that any one cushion ends at `1 / alpha` or more is at most
`alpha`, for all cushions at once.

Choosing the cushion in hindsight needs no correction:

1. Let `e = (x - floor) / (m - floor)`. The `e` are independent, not negative, and have a mean of at
   most 1. Each cushion's wealth is the product of `1 + s * (e - 1)`, for a stake `s` from 0 to 1.
2. Let `A(k)` be the average product of `k` distinct `e`. That wealth is a binomial average of `A(0)
   = 1, ..., A(n)`, so it is at most the largest.
3. `A(k+1) - A(k)` is a sum over the values of `e - 1` times a non-negative function of the others.
4. Stop at the first `A(k)` that reaches `1 / alpha`. Not having stopped by `k` is a decreasing
   function of each `e`, so by Chebyshev's association inequality each step taken has a mean of at
   most 0.
5. The stopped value so has a mean of at most 1, and by Markov's inequality it reaches `1 / alpha`
   with a chance of at most `alpha`.
"""

import math
from collections.abc import Sequence

import numpy as np

# Any set of cushions is valid. Steps of a tenth lose under 0.3% of the best log wealth.
_CUSHIONS = np.exp(np.arange(-120, 101) / 10)
_BLOCK = 2048
# Stored verdicts are decided again with these, so they never change.
_STAKES = np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.98])


def test(values: Sequence[float], floor: float, alpha: float) -> tuple[float, float]:
    """Returns the p-value against a mean of 0 or less, and a lower bound on the mean.

    No value can be below `floor`. The bound is above 0 just where the p-value is below `alpha`.
    """
    distinct, counts = np.unique(values, return_counts=True)  # Sorted: order cannot matter.
    cushions = _CUSHIONS - floor
    log_wealth = np.zeros_like(cushions)  # [cushions], against m = 0
    for start in range(0, len(distinct), _BLOCK):
        block = slice(start, start + _BLOCK)
        log_wealth += (np.log1p(distinct[block] / cushions[:, None]) * counts[block]).sum(axis=1)
    # For each cushion, the m against which the wealth is exactly 1 / alpha.
    bounds = cushions * np.expm1((log_wealth + math.log(alpha)) / len(values))
    return math.exp(-max(0.0, float(log_wealth.max()))), float(max(floor, bounds.max()))


def log_e_value(gains: Sequence[float]) -> float:
    """Returns the log of an e-process against a mean of 0 or less, for gains from -1 to 1.

    It is the mean wealth over stakes that are fixed in advance. With no true gain, the chance that
    it ever reaches `1 / alpha`, however often it is looked at, is at most `alpha`.
    """
    return _log_mean(_log_wealth(gains))


def anytime_test(gains: Sequence[float], alpha: float) -> tuple[float, float]:
    """Returns a p-value and a lower bound as `test` does, which hold wherever the reading stops."""
    log_wealth, needed = _log_wealth(gains), -math.log(alpha)
    log_e = _log_mean(log_wealth)
    low, high = (0.0, 1.0) if log_e >= needed else (-1.0, 0.0)
    for _ in range(30):
        mean = (low + high) / 2
        if _log_mean(log_wealth - len(gains) * np.log1p(_STAKES * mean)) >= needed:
            low = mean
        else:
            high = mean
    return math.exp(-max(0.0, log_e)), low


def _log_wealth(gains: Sequence[float]) -> np.ndarray:
    return np.asarray(np.log1p(np.outer(_STAKES, gains)).sum(axis=1))  # [stakes]


def _log_mean(logs: np.ndarray) -> float:
    return float(np.logaddexp.reduce(logs)) - math.log(len(logs))
