"""What a generation will take, from a short trial on this machine."""

from dataclasses import dataclass

from pawl.improve import proposers
from pawl.improve.generation import lessons_for, time_on_dev
from pawl.improve.lab import Lab

# In units of the live pair's time. A race runs several pairs, most of them on a few tasks only,
# and one that shows examples costs about two plain ones. The gate runs three pairs.
_RACES_PER_DEV_TASK = 5
_GATE_PER_SEALED_TASK = 4


@dataclass(frozen=True)
class Estimate:
    """In seconds, with no budget."""

    search: float
    training: float
    gate: float

    @property
    def total(self) -> float:
        return self.search + self.training + self.gate


def estimate(lab: Lab, live: str, sealed: int) -> Estimate:
    per_task = time_on_dev(lab, live)
    lean = proposers.for_training(lab.pairs.harness(live).default, lab.taught, lab.dialect)
    lessons = lessons_for(lab, lean)
    return Estimate(
        search=_RACES_PER_DEV_TASK * len(lab.dev) * per_task,
        training=lab.trainer.estimate(lessons, lab.settings.recipe(len(lessons), 0)),
        gate=_GATE_PER_SEALED_TASK * sealed * per_task,
    )
