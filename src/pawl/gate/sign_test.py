"""The exact test for paired scores of 0 or 1 (McNemar's), its bound on the gain, and its power.

The bound is the melded one of Fay and Lumbard (2021), as described for `mcnemarExactDP` in R's
`exact2x2`, which agrees with the test. Its coverage is checked by enumeration, and not by proof.
"""

import math
from functools import lru_cache

import numpy as np
from scipy.special import bdtr, bdtrc, betainc, betaincinv, ndtr

# Edges of cells of probability, finest in the tails.
_EDGES = np.concatenate([[0], ndtr(np.linspace(-7, 7, 281)), [1]])


@lru_cache(maxsize=4096)
def test(better: int, worse: int, n: int, alpha: float) -> tuple[float, float]:
    """The p-value against no gain, and a lower bound on the gain."""
    p_value = _p_value(better, worse)
    return p_value, _lower_bound(better, worse, n, alpha, proven=p_value <= alpha)


def least_share(hits: int, misses: int, alpha: float) -> float:
    """Clopper and Pearson's lower bound on a proportion."""
    return float(betaincinv(hits, misses + 1, alpha)) if hits else 0.0


def power(n: int, gain: float, differing: float, alpha: float) -> float:
    """The chance of a pass on `n` tasks, where the share `differing` of the answers differ."""
    reach = 8 * math.sqrt(n * differing * (1 - differing)) + 8
    counts = np.arange(max(1, int(n * differing - reach)), min(n, int(n * differing + reach)) + 1)
    chances = bdtr(counts, n, differing) - bdtr(counts - 1, n, differing)
    # For each count of differing answers, bisect for the most wins that do not yet pass.
    failing, passing = np.zeros_like(counts), counts + 1
    while (passing - failing > 1).any():
        wins = np.maximum(1, (failing + passing) // 2)
        passes = betainc(wins, counts - wins + 1, 0.5) <= alpha
        failing, passing = np.where(passes, failing, wins), np.where(passes, wins, passing)
    return float(chances @ bdtrc(failing, counts, (1 + gain / differing) / 2))


def _p_value(better: int, worse: int) -> float:
    return float(betainc(better, worse + 1, 0.5)) if better else 1.0


def _lower_bound(better: int, worse: int, n: int, alpha: float, *, proven: bool) -> float:
    """The melded bound, which has the sign that the test gives.

    The gain is `share * (2 * rate - 1)`: the share of answers that differ, and the rate of wins
    among them. The bound is that product's `alpha` quantile, with each factor drawn from the beta
    distribution behind its exact bound, on the side that makes the gain smaller.
    """
    differing, same = better + worse, n - better - worse
    if not better:
        return least_share(same, differing, alpha) - 1
    # Each cell of the share's distribution counts at its worse edge, so the sum errs safely.
    if proven:
        shares = np.maximum(betaincinv(differing, same + 1, _EDGES[:-1]), 1e-300)
    else:
        shares = betaincinv(differing + 1, same, _EDGES[1:]) if same else np.ones(len(_EDGES) - 1)
    weights = np.diff(_EDGES)
    low, high = (0.0, 1.0) if proven else (-1.0, 0.0)
    for _ in range(36):
        gain = (low + high) / 2
        rates = np.clip((1 + gain / shares) / 2, 0, 1)
        if weights @ betainc(better, worse + 1, rates) <= alpha:
            low = gain
        else:
            high = gain
    return low
