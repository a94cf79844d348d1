"""The clause `margin`: where a measured margin came from, and what it still stops."""

from pawl.core.verdicts import Clause
from pawl.gate import margins
from pawl.gate.clauses import scores
from pawl.gate.evidence import Evidence, Findings, Noise

MARGIN = "margin"


def clause(noise: Noise, evidence: Evidence, findings: Findings) -> Clause:
    """Returns a clause that always holds. The gain's clause tests the margin."""
    margin, [contest] = evidence.question.margin, findings.contests.values()
    assert margin is not None
    loss = margins.stopped_loss(margin, len(set(contest.units)), evidence.alpha)
    seen = f"Harmless edits of the baseline moved {noise.differing:,} of {noise.units:,} scores."
    chosen = f"is chosen so that {margins.RATE:.0%} of such edits pass"
    if not noise.units:
        seen, chosen = "No small edit of the baseline was harmless.", "is the narrowest"
    elif margin == margins.WIDEST:
        chosen = "is the widest, and such edits need more tasks to pass"
    reason = f"{seen} The margin of {scores.points(margin)} {chosen}."
    if loss:
        reason += f" A loss of {scores.points(loss)} is stopped {margins.RATE:.0%} of the time."
    return Clause(name=MARGIN, verdict="pass", reason=reason)
