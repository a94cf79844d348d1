"""Whether dev leaves a candidate any hope of passing. A look at one with none is wasted."""

import math
from statistics import NormalDist, pstdev

from pawl.gate.clauses import scores
from pawl.gate.clauses.gains import margin_for
from pawl.gate.contract import Contract
from pawl.gate.evidence import Evidence


def hopeless(on_dev: Evidence, units: int, alpha: float, doubt: float, contract: Contract) -> str:
    """Why a look at `units` tasks and `alpha` would be wasted. Empty if it might pass.

    A candidate keeps its hope while the most that dev allows it, one-sided at `doubt`, is a gain
    that the look would prove half of the time.
    """
    assert on_dev.findings is not None
    for name, rival in on_dev.question.rivals.items():
        paired = on_dev.findings.contests[name]
        if scores.too_many_unscored(paired, 0.5):
            continue
        gains = [after - before for before, after in zip(*scores.by_unit(paired), strict=True)]
        noise = -NormalDist().inv_cdf(alpha) * pstdev(gains) / math.sqrt(units)
        least = max(noise, -math.log(alpha) / units) - (margin_for(rival, on_dev, contract) or 0)
        if (most := scores.test(paired, doubt).high) < least:
            return (
                f"Dev shows that it cannot pass {name}: it may gain {scores.points(most)} at most, "
                f"and the sealed tasks can prove no less than {scores.points(least)}."
            )
    return ""
