"""One generation, up to the gate: search the harness, train, and fit the harness to the weights."""

from dataclasses import dataclass
from functools import cached_property, partial

from pawl.core.executors import Lesson, Recipe, Trained
from pawl.core.harness import Examples, Specialist
from pawl.core.progress import duration
from pawl.core.record import Record
from pawl.harness.agent import Agent
from pawl.harness.first import cover
from pawl.improve import budget, pool, proposers
from pawl.improve.budget import Allowance, Deadline
from pawl.improve.journal import Journal
from pawl.improve.lab import Lab, Measured
from pawl.improve.race import FIRST_ROUND, race

_TOO_SHORT_TO_TRAIN = 5.0


class Choice(Record):
    """The winner of a race."""

    winner: Measured
    description: str


class Training(Record):
    result: Trained | None = None
    pair: str | None = None
    skipped: str = ""


class Candidates(Record):
    harness_only: str
    """The best pair found with the live weights. It may be the live pair itself."""
    trained: str | None
    """A pair with new weights, if one did better than that on dev."""
    sealed_tasks: int
    """How many the gate has time for."""


@dataclass
class Generation:
    lab: Lab
    journal: Journal
    allowance: Allowance
    live: str
    unreleased: Candidates | None
    """The last generation's candidates, if they are still to be built on."""
    seed: int

    def run(self) -> Candidates:
        searched = self.journal.once("search", Choice, self._search)
        self._report("Best harness with the weights fixed", searched)
        training = self.journal.once("train", Training, lambda: self._train(searched.winner))
        fitted = searched
        if training.pair is None:
            self.lab.progress.note(f"No training: {training.skipped}.")
        else:
            pair = training.pair
            fitted = self.journal.once("fit", Choice, lambda: self._fit(pair, searched.winner))
            self._report("Best after training", fitted)
        return self.journal.once("offer", Candidates, lambda: self._offer(searched, fitted))

    def _search(self) -> Choice:
        lab, entrants = self.lab, {self.live: "the live harness"}
        if self.unreleased:
            entrants.setdefault(self.unreleased.harness_only, "the last generation's harness")
        now = self._specialist(self.live)
        for description, proposal in proposers.for_fixed_weights(
            now, self._examples, lab.taught, lab.dialect
        ):
            entrants.setdefault(lab.vary(self.live, proposal), description)
        return self._race(entrants, self._share(budget.SEARCH), seeded=1)

    def _train(self, harness_only: Measured) -> Training:
        lab, parent = self.lab, (self.unreleased and self.unreleased.trained) or self.live
        lean = proposers.for_training(self._specialist(parent), lab.taught, lab.dialect)
        if not (lessons := lessons_for(lab, lean)):
            return Training(skipped="no practice task has an answer that may be learnt from")
        recipe = lab.settings.recipe(len(lessons), self.seed)
        allot = partial(self._allot, lessons, recipe, harness_only)
        seconds = self.journal.once("allot", _Allotment, allot).seconds
        if seconds is not None and seconds < _TOO_SHORT_TO_TRAIN:
            return Training(skipped="the budget leaves no time for it")
        result = lab.trainer.train(
            lessons,
            recipe,
            start=lab.pairs.get(parent).adapters.get(lean.name),
            seconds=seconds,
            on_progress=lambda done, loss: lab.progress.update(
                "Training", done, f"loss {loss:.3f}"
            ),
        )
        dropped = f" {result.dropped:,} rows were too long." if result.dropped else ""
        lab.progress.note(
            f"Trained on {result.rows:,} rows ({result.rows / len(lessons):.1f} epochs) "
            f"in {duration(result.seconds)}.{dropped}"
        )
        return Training(result=result, pair=lab.vary(parent, lean, result.adapter))

    def _allot(self, lessons: list[Lesson], recipe: Recipe, harness_only: Measured) -> "_Allotment":
        if self.allowance.seconds == budget.UNLIMITED:
            return _Allotment(seconds=None)
        # Answering a task takes the trained pair about as long as training on one does.
        trained = self.lab.trainer.estimate(lessons, recipe) / (len(lessons) * recipe.epochs)
        rivals = {self.live: self._live_seconds(), harness_only.pair: harness_only.seconds}
        fit = min(budget.FIT * self.allowance.seconds, 3 * len(self.lab.dev) * trained)
        gate = self.allowance.for_gate(trained + sum(rivals.values()))
        after = max(fit, FIRST_ROUND * trained) + gate
        return _Allotment(seconds=self.allowance.deadline.left - after)

    def _fit(self, trained: str, harness_only: Measured) -> Choice:
        lab = self.lab
        entrants = {harness_only.pair: "the harness alone", trained: "the new weights"}
        if self.unreleased and self.unreleased.trained:
            entrants.setdefault(self.unreleased.trained, "the last generation's weights")
        lean = lab.pairs.harness(trained).default
        for description, proposal in proposers.for_trained_weights(lean, self._examples):
            entrants.setdefault(lab.vary(trained, proposal), f"the new weights with {description}")
        return self._race(entrants, self._share(budget.FIT), seeded=2)

    def _offer(self, searched: Choice, fitted: Choice) -> Candidates:
        costs = {m.pair: m.seconds for m in (searched.winner, fitted.winner)}
        per_task = sum(({self.live: self._live_seconds()} | costs).values())
        return Candidates(
            harness_only=searched.winner.pair,
            trained=fitted.winner.pair if fitted.winner.pair != searched.winner.pair else None,
            sealed_tasks=self.allowance.gate_tasks(per_task),
        )

    def _race(self, entrants: dict[str, str], deadline: Deadline, *, seeded: int) -> Choice:
        winner, *_ = race(self.lab.dev, entrants, deadline, self.allowance.affords, seeded=seeded)
        return Choice(winner=winner, description=entrants[winner.pair])

    @cached_property
    def _examples(self) -> Examples:
        return pool.gather(self.lab, self._share(budget.SEARCH))

    def _specialist(self, pair: str) -> Specialist:
        return cover(self.lab.pairs.harness(pair).default, self.lab.taught)

    def _share(self, share: float) -> Deadline:
        return self.allowance.deadline.within(share * self.allowance.seconds)

    def _live_seconds(self) -> float:
        return time_on_dev(self.lab, self.live)

    def _report(self, heading: str, choice: Choice) -> None:
        winner = choice.winner
        self.lab.progress.note(
            f"{heading}: {choice.description} "
            f"({winner.score:.1%} on {len(winner.scores):,} dev tasks)."
        )


class _Allotment(Record):
    seconds: float | None


def lessons_for(lab: Lab, specialist: Specialist) -> list[Lesson]:
    agent = Agent(specialist, None, lab.dialect, lab.embedders)
    return [lesson for t in lab.taught for lesson in agent.lessons(t.request, t.references)]


def time_on_dev(lab: Lab, pair: str) -> float:
    """Seconds for each task."""
    return lab.dev.measure(pair, FIRST_ROUND, "Timing the live pair").seconds
