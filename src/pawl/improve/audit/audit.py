"""Audit: put failures down to their causes, and flag what must not be learnt from."""

from collections.abc import Sequence

from pawl.improve.audit.records import Audited
from pawl.improve.budget import Deadline
from pawl.improve.experience import Experience
from pawl.improve.lab import Lab
from pawl.improve.records import Attempt


def audit(
    lab: Lab, experience: Experience, pair: str, attempts: Sequence[Attempt], deadline: Deadline
) -> Audited:
    return Audited()
