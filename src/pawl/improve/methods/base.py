"""What a training method decides, and how one is found by its name."""

import pkgutil
from abc import ABC, abstractmethod
from functools import cached_property
from typing import ClassVar

from pawl.core.harness import Specialist
from pawl.improve.attempt import attempt_tasks
from pawl.improve.proposals import changed
from pawl.improve.records import Attempted, Discovered, Selected, Training
from pawl.improve.settings import METHODS
from pawl.improve.state import SpecialistRun
from pawl.improve.train import SFTJob, TrainingTarget


class TrainingMethod(ABC):
    """Decides how one specialist attempts tasks, what it trains on, and how, in one generation.

    The stages call `attempt`, `select` and `train` in that order, and store each result, so a
    resumed run may begin at any of them. `select` and `train` are called only if there is a
    trainer. A method that only changes what is trained on can subclass `RejectionSampling`.
    """

    trains_side_by_side: ClassVar[bool] = True
    """Whether `train` returns a job, so that a cluster can run several specialists' at once."""
    fits_harness: ClassVar[bool] = True
    """Whether few-shot examples and constraints are tried again on the new weights."""

    def __init__(self, run: SpecialistRun) -> None:
        self.run = run

    def attempt(self, tasks: Discovered) -> Attempted:
        """Attempts each task as it would be served, and samples again at those that fail."""
        return attempt_tasks(self.run, tasks)

    def training_harness(self, best: Specialist) -> Specialist:
        """Returns the harness that the new weights are trained under, given the best one found."""
        return best

    def select(self) -> Selected:
        """Chooses the trajectories to train on. A method that samples its own chooses none."""
        return Selected()

    def select_all(self) -> Selected:
        """Takes the place of `select` when that stage is skipped."""
        return Selected()

    @abstractmethod
    def train(self, selected: Selected) -> SFTJob | Training:
        """Returns a job for the trainer, its own finished training, or why there is neither."""

    @cached_property
    def target(self) -> TrainingTarget:
        """Is what to train: the best weights so far, under the best harness or the user's edit."""
        run, ctx = self.run, self.run.ctx
        pair = run.start.edit or run.searched.winner.pair
        specialist = self.training_harness(run.searcher.covered(pair))
        if ctx.practice.is_app:  # Its calls were made with those prompts.
            specialist = changed(specialist, prompts=ctx.specialist(run.attempting).prompts)
        pair = ctx.vary(pair, ctx.specialist(pair), ctx.adapter(run.start.best))
        return TrainingTarget(pair, specialist)


def method_named(name: str) -> type[TrainingMethod]:
    """Imports the class that `METHODS` lists under this name."""
    method: type[TrainingMethod] = pkgutil.resolve_name(METHODS[name])
    return method
