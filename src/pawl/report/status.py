"""Adds what has become of the pairs to the records of `pawl status` and `pawl show`."""

from pawl.project.project import Project
from pawl.project.results import PairSummary, Status
from pawl.report.states import PairStates


def status(project: Project, unapproved: int) -> Status:
    """Says what is live and what waits. `unapproved` counts the feedback that waits."""
    states = PairStates(project.store)
    today = {
        "gains": tuple(states.gains_since_first()),
        "awaiting": tuple(verdict.pair for verdict in states.awaiting),
        "approvals": tuple(states.approvals),
        "rolled_back": tuple(states.line.rolled_back),
    }
    return project.status(unapproved).model_copy(update=today)


def show(project: Project, ref: str) -> PairSummary:
    """Summarises a pair, with its state today."""
    shown = project.show(ref)
    return shown.model_copy(update={"state": PairStates(project.store)(shown.pair)})
