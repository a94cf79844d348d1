"""One generation, up to the gate: search the harness, train, and fit the harness to the weights."""

from dataclasses import dataclass
from functools import cached_property

from pawl.core.errors import TrainingError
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
    untried: int = 0
    """Entrants that the budget left no time for."""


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
    edit: str | None
    """A person's committed edit of the live harness, which the generation builds on."""
    unreleased: Candidates | None
    """The last generation's candidates, if they are still to be built on."""
    seed: int

    def run(self) -> Candidates:
        searched = self.journal.once("search", Choice, self._search)
        self._report("Best harness with the weights fixed", searched)
        training = self.journal.once("train", Training, lambda: self._train(searched.winner))
        fitted = searched
        if training.pair is None:
            self.lab.progress.note(f"No new weights: {training.skipped}")
        else:
            pair = training.pair
            fitted = self.journal.once("fit", Choice, lambda: self._fit(pair, searched.winner))
            self._report("Best after training", fitted)
        return self.journal.once("offer", Candidates, lambda: self._offer(searched, fitted))

    def _search(self) -> Choice:
        lab, entrants = self.lab, {self.live: "the live harness"}
        if self.edit:
            entrants[self.edit] = "your committed edit"
        base = self.edit or self.live
        now = self._specialist(base)
        proposed = proposers.for_fixed_weights(now, self._examples, lab.taught, lab.dialect)
        for description, proposal in [*proposed, ("room for the added tasks", now)]:
            entrants.setdefault(lab.vary(base, proposal), description)
        if self.unreleased:
            entrants.setdefault(self.unreleased.harness_only, "the last generation's harness")
        return self._race(entrants, self._share(budget.SEARCH))

    def _train(self, harness_only: Measured) -> Training:
        lab, parent = self.lab, (self.unreleased and self.unreleased.trained) or self.live
        now = self._specialist(self.edit or parent)
        lean = proposers.for_training(now, lab.taught, lab.dialect)
        if not (lessons := lessons_for(lab, lean)):
            return Training(skipped="no practice task has an answer that may be learnt from.")
        recipe = lab.settings.recipe(len(lessons), self.seed)
        reserve = self.journal.once(
            "reserve", _Reserve, lambda: self._reserve(lessons, recipe, harness_only)
        )
        if reserve.leaves_nothing:
            return Training(skipped="the budget leaves no time for it.")
        seconds = self.allowance.deadline.left - reserve.seconds
        try:
            result = lab.trainer.train(
                lessons,
                recipe,
                start=lab.pairs.get(parent).adapters.get(lean.name),
                seconds=None if seconds == budget.UNLIMITED else seconds,
                on_progress=lambda done, loss: lab.progress.update(
                    "Training", done, f"loss {loss:.3f}"
                ),
            )
        except TrainingError as error:
            return Training(skipped=str(error))
        dropped = f" {result.dropped:,} rows were too long." if result.dropped else ""
        lab.progress.note(
            f"Trained on {result.rows:,} rows ({result.rows / len(lessons):.1f} epochs) "
            f"in {duration(result.seconds)}.{dropped}"
        )
        return Training(result=result, pair=lab.vary(self.edit or parent, lean, result.adapter))

    def _reserve(self, lessons: list[Lesson], recipe: Recipe, rival: Measured) -> "_Reserve":
        """The time that the stages after training need."""
        if self.allowance.seconds == budget.UNLIMITED:
            return _Reserve(seconds=0)
        # Answering a task takes the trained pair about as long as training on one does.
        trained = self.lab.trainer.estimate(lessons, recipe) / (len(lessons) * recipe.epochs)
        rivals = {self.live: self._live_seconds(), rival.pair: rival.seconds}
        fit = min(budget.FIT * self.allowance.seconds, 3 * len(self.lab.dev) * trained)
        gate = self.allowance.for_gate(trained + sum(rivals.values()))
        seconds = max(fit, FIRST_ROUND * trained) + gate
        left = self.allowance.deadline.left - seconds
        return _Reserve(seconds=seconds, leaves_nothing=left < _TOO_SHORT_TO_TRAIN)

    def _fit(self, trained: str, harness_only: Measured) -> Choice:
        lab = self.lab
        entrants = {harness_only.pair: "the harness alone", trained: "the new weights"}
        if self.unreleased and self.unreleased.trained:
            entrants.setdefault(self.unreleased.trained, "the last generation's weights")
        lean = lab.pairs.harness(trained).default
        for description, proposal in proposers.for_trained_weights(lean, self._examples):
            entrants.setdefault(lab.vary(trained, proposal), f"the new weights with {description}")
        return self._race(entrants, self._share(budget.FIT))

    def _offer(self, searched: Choice, fitted: Choice) -> Candidates:
        costs = {m.pair: m.seconds for m in (searched.winner, fitted.winner)}
        per_task = sum(({self.live: self._live_seconds()} | costs).values())
        return Candidates(
            harness_only=searched.winner.pair,
            trained=fitted.winner.pair if fitted.winner.pair != searched.winner.pair else None,
            sealed_tasks=self.allowance.gate_tasks(per_task),
        )

    def _race(self, entrants: dict[str, str], deadline: Deadline) -> Choice:
        ran = race(self.lab.dev, entrants, deadline, self.allowance.affords)
        untried = len(entrants) - len(ran)
        return Choice(winner=ran[0], description=entrants[ran[0].pair], untried=untried)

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
            + (f" The budget left {choice.untried} untried." if choice.untried else "")
        )


class _Reserve(Record):
    seconds: float
    leaves_nothing: bool = False


def lessons_for(lab: Lab, specialist: Specialist) -> list[Lesson]:
    agent = Agent(specialist, None, lab.dialect, lab.embedders)
    return [lesson for t in lab.taught for lesson in agent.lessons(t.request, t.references)]


def time_on_dev(lab: Lab, pair: str) -> float:
    """Seconds for each task."""
    return lab.dev.measure(pair, FIRST_ROUND, "Timing the live pair").seconds
