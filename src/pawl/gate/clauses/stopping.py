"""The rule by which a look stops early, and the test of a gain in such a look.

An e-process gets a tenth of the look's level, and may end the reading at any checkpoint. The test
for a fixed number of tasks gets the rest, at the end.

`verify` replays stored looks by this rule, so a change to it needs a new version of the evidence.

Why the level holds, although the scores decide how many units are read:

1. The units are read in the order of a hash of their ids, each with all its tasks and repeats. So
   if they are independent draws, so are their gains `d`, each from -1 to 1.
2. For a stake `s` and a mean `m`, let `W(t)` be the product of `(1 + s * d) / (1 + s * m)` over the
   first `t` units. If the true gain is at most `m`, each factor is positive and has a mean of at
   most 1, whatever came before. So `W` is a supermartingale from 1.
3. So is `E(t)`, the mean of `W(t)` over stakes that are fixed in advance. Here the best stake in
   hindsight would not do.
4. By Ville's inequality, the chance that `E(t)` ever reaches `1 / a` is at most `a`. With `m = 0`
   and `a` the e-process's share of the level, that bounds a false pass at any stop.
5. `E(t)` falls as `m` rises. The lower bound is the largest `m` at which it reaches `1 / a`, and so
   holds at all `t` at once. The upper bound is the same on the negated gains.
6. The test at the end is of a number of units that was fixed before any score. Stopping only takes
   chances from it, so the two parts add up to the level.

Futility is therefore not binding: a look that was given up may be finished later, at the same level
and for nothing. The bounds of slices and guards are not corrected for the stop.
"""

import math
from collections.abc import Iterator, Sequence
from statistics import NormalDist

from pawl.core.verdicts import Comparison, Paired, Stop
from pawl.gate.clauses import scores
from pawl.gate.contract import Contract
from pawl.gate.evidence import Evidence, Question, Stopping
from pawl.gate.statistics import paired_test

EARLY_SHARE = 0.1
FEWEST_READ = 128
"""The units that are read against the baseline, and before any contest is given up."""
# On fewer units a stop saves too little to be worth a tenth of the level.
_FEWEST_TO_STOP = 200
_STEP = 32
# A contest is given up when the chance that its end would prove a gain is below this.
_HOPE = 0.01


def may_stop(units: int, question: Question, contract: Contract) -> bool:
    """Returns whether a look at so many units may stop early. A margin is proven on all."""
    has_margin = question.margin is not None or contract.cost.cheaper_by is not None
    has_margin = has_margin or bool(question.prices)
    return contract.tasks.stop_early and units >= _FEWEST_TO_STOP and not has_margin


def checkpoints(units: int, *, is_baseline: bool) -> Iterator[int]:
    """Yields the counts of units at which a contest may stop. The steps fill a model's batches."""
    count = FEWEST_READ if is_baseline else _STEP
    while count < units:
        yield count
        count += _STEP * max(1, count // (6 * _STEP))


def units_read(paired: Paired) -> int:
    return len(set(paired.units))


def was_stopped(paired: Paired, stopping: Stopping | None) -> bool:
    """Returns whether a contest left units unread."""
    return stopping is not None and units_read(paired) < stopping.units


def reason_to_stop(paired: Paired, units: int, alpha: float, contract: Contract) -> Stop:
    """Says why a contest that has read `paired` of its `units` stops there. Empty: it goes on."""
    missing = scores.unscored(paired)
    if missing and scores.too_many_unscored(paired, contract.max_unscored):
        return ""
    gains = scores.gains(paired)
    reason = rule(gains, units, alpha)
    if reason != "gain":
        return reason
    holds = not missing or rule(scores.gains(scores.at_worst(paired)), units, alpha) == "gain"
    return "gain" if holds and len(gains) >= contract.min_tasks else ""


def rule(gains: Sequence[float], units: int, alpha: float) -> Stop:
    """Says why the gains on the first of `units` are enough to stop. Empty: they are not."""
    from pawl.gate.betting import log_e_value

    if log_e_value(gains) >= -math.log(EARLY_SHARE * alpha):
        return "gain"
    is_futile = len(gains) >= FEWEST_READ and _chance_to_pass(gains, units, alpha) < _HOPE
    return "futility" if is_futile else ""


def test(paired: Paired, alpha: float, stopping: Stopping | None) -> Comparison:
    """Tests a contest at `alpha` in all, in the way that fits how far it was read."""
    if stopping is None:
        return scores.test(paired, alpha)
    if was_stopped(paired, stopping):
        result = paired_test(*scores.by_unit(paired), EARLY_SHARE * alpha, anytime=True)
        return scores.labelled(result, paired)
    return scores.test(paired, (1 - EARLY_SHARE) * alpha)


def replays(evidence: Evidence, contract: Contract) -> bool:
    """Returns whether the rule, given the stored scores in order, stops where the look did."""
    if (findings := evidence.findings) is None or (stopping := findings.stopping) is None:
        return True
    ends: set[Stop] = set()
    for name, paired in findings.contests.items():
        if (read := units_read(paired)) == stopping.units:
            continue
        is_baseline = name == next(iter(evidence.question.rivals))
        counts = [n for n in checkpoints(stopping.units, is_baseline=is_baseline) if n <= read]
        reasons = [
            reason_to_stop(_first(paired, count), stopping.units, evidence.alpha, contract)
            for count in counts
        ]
        if counts[-1:] != [read] or any(reasons[:-1]):
            return False
        ends.add(reasons[-1])
    if stopping.stopped == "futility":
        return "futility" in ends
    return ends <= ({"gain"} if stopping.stopped else set())


def _chance_to_pass(gains: Sequence[float], units: int, alpha: float) -> float:
    """Predicts the last test's chance, by a normal approximation with a flat prior on the gain.

    One more unit is taken to differ, so that a run of ties does not count as certainty.
    """
    normal, share = NormalDist(), len(gains) / units
    so_far = math.fsum(gains) / math.hypot(1, *gains)
    needed = -normal.inv_cdf((1 - EARLY_SHARE) * alpha)
    return normal.cdf((so_far - needed * math.sqrt(share)) / math.sqrt(1 - share))


def _first(paired: Paired, count: int) -> Paired:
    kept = set(list(dict.fromkeys(paired.units))[:count])
    rows = zip(paired.units, paired.before, paired.after, strict=True)
    units, before, after = zip(*(row for row in rows if row[0] in kept), strict=True)
    return Paired(units=units, before=before, after=after)
