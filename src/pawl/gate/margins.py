"""Chooses a pull request's margin from the tasks and their noise, and says what it still stops.

Both are worked out with the gate's own test. docs/results.md has the simulations.
"""

import math
from bisect import bisect_left

from pawl.gate.evidence import Noise
from pawl.gate.statistics import compare

# The edit under test may stir more answers than those that were tried, so 0 noise is not trusted.
NARROWEST = 0.05
WIDEST = 0.5
RATE = 0.9
"""Of harmless edits that pass, and of edits with the `stopped_loss` that do not."""
# In standard errors. Alone this lets 97.5% pass, and the guards may stop another 5%.
_BAD_LUCK = 1.96


def choose_margin(noise: Noise, units: int, alpha: float) -> float:
    """Returns the margin that a harmless edit proves on `units` tasks, even with bad luck."""
    # The noise is itself a sample, so it is taken one standard error higher.
    share = (noise.differing + math.sqrt(noise.differing)) / max(noise.units, 1)
    differing = min(units, math.ceil(share * units))
    worse = min(differing, math.ceil((differing + _BAD_LUCK * math.sqrt(differing)) / 2))
    needed = _loss_bound(differing - worse, worse, units, alpha, noise.size)
    return min(WIDEST, max(NARROWEST, math.floor(200 * needed + 1) / 200))


def stopped_loss(margin: float, units: int, alpha: float) -> float:
    """Returns a true loss that is stopped 90% of the time, rounded up to half a point.

    It is worked out for an edit that only breaks answers. More noise makes a pass less likely.
    """
    from pawl.gate.sign_test import least_share

    fewest = bisect_left(range(units), margin, key=lambda n: _loss_bound(0, n, units, alpha, 1))
    loss = 1 - least_share(units - fewest + 1, fewest - 1, 1 - RATE) if fewest else 0
    return math.ceil(200 * loss) / 200


def _loss_bound(better: int, worse: int, units: int, alpha: float, size: float) -> float:
    """Returns the loss that the test cannot rule out, where so many scores differ by `size`."""
    same = [0.0] * (units - better - worse)
    before, after = [0.0] * better + [size] * worse, [size] * better + [0.0] * worse
    return -compare(before + same, after + same, alpha).low
