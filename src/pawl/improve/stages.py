"""Each stage of a generation: what it is given, its share of the budget, and skipping it."""

import random
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property

from pawl.core.record import Record
from pawl.improve import budget, distil, select
from pawl.improve.attempt import attempt
from pawl.improve.audit.audit import audit
from pawl.improve.audit.records import Audited
from pawl.improve.budget import UNLIMITED, Allowance
from pawl.improve.discover.discover import discover, undiscovered
from pawl.improve.experience import Experience
from pawl.improve.grpo import Grpo
from pawl.improve.journal import Journal
from pawl.improve.lab import Lab
from pawl.improve.offer import Offer
from pawl.improve.records import (
    Attempted,
    Candidates,
    Choice,
    Discovered,
    Measured,
    Selected,
    Training,
)
from pawl.improve.search.forms import for_training
from pawl.improve.search.race import FIRST_ROUND, race
from pawl.improve.search.search import Searcher
from pawl.improve.settings import Stage
from pawl.improve.train import Course

# Answering a task takes a pair about this share of the time that training on it does.
_ANSWERING = 0.5
_NOTHING_TO_LEARN = "there is nothing to learn: no attempt passed, and no reference is taught."
_NOTHING_NEW = "there is nothing new to learn: every task that was attempted passed at once."


class Start(Record):
    """The pairs that a generation begins with."""

    live: str
    best: str
    """The best so far on dev, released or not. It makes the attempts, and is built on."""
    harness_only: str
    """The best so far with the live weights."""
    edit: str | None
    """A person's committed edit of the live harness, which is built on in place of `best`."""


class _Reserve(Record):
    kept: float
    """For the stages after training."""
    pace: float


class _Amount(Record):
    left: float | None


@dataclass
class Stages:
    lab: Lab
    experience: Experience
    journal: Journal
    allowance: Allowance
    start: Start
    skipped: Collection[Stage]
    seed: int
    is_last: bool

    def discover(self) -> Discovered:
        if "discover" in self.skipped:
            return undiscovered(self.lab, self.experience)
        deadline, chance = self.allowance.share(budget.DISCOVER), self._chance("discover")
        return discover(self.lab, self.experience, self.start.best, deadline, chance)

    def attempt(self, discovered: Discovered) -> Attempted:
        method, start = self.lab.settings.method, self.start
        # GRPO makes its attempts between its steps of training.
        if "attempt" in self.skipped or (method == "grpo" and not self._cannot_train()):
            return Attempted()
        if method == "distil":
            deadline, checks = self.allowance.share(budget.ATTEMPT), self.allowance.checks
            return distil.teach(self.lab, start.edit or start.best, deadline, checks, self.seed)
        return attempt(
            self.lab,
            self.experience,
            self.journal,
            self.start.best,
            discovered,
            self.allowance,
            self.seed,
        )

    def audit(self, attempted: Attempted) -> Audited:
        if "audit" in self.skipped:
            return Audited()
        deadline = self.allowance.share(budget.AUDIT)
        return audit(self.lab, self.experience, self.start.best, attempted.attempts, deadline)

    def search(self, audited: Audited) -> Choice:
        start, known = self.start, {self.start.best: self._name(self.start.best)}
        if start.edit:
            known[start.edit] = "your committed edit"
        if "search" in self.skipped:
            return race(self.lab.dev, known, self.allowance.share(budget.SEARCH), self.allowance)
        return self._searcher.search(known, start.edit or start.best, audited)

    def select(self, searched: Choice) -> Selected:
        if self._cannot_train() or self.lab.settings.method == "grpo":
            return Selected()
        course, judging = self._course(searched), "select" not in self.skipped
        adapter = self.lab.adapter(course.pair)
        found = select.sort(self.experience, adapter, self.journal.generation, judging=judging)
        everything = [*found.new, *found.easy, *found.replay]
        if not judging:
            return Selected(trajectories=tuple(everything))
        same = course.specialist == self.lab.specialist(course.pair) and not self.start.edit
        if not found.new and adapter and self._all_passed() and same:
            return Selected(left_out=dict(+found.left_out))
        if searched.winner.pair != self.start.best:
            served = self.lab.vary(course.pair, course.specialist)
            select.drop_mended(self.lab, found, served, self.allowance.share(budget.SELECT))
        reserve = self._reserve(searched, lambda: course.pace(self.experience, everything))
        room = course.room(reserve.pace, reserve.kept, len(found.new))
        constraint = None if "discover" in self.skipped else course.specialist.constraint
        return select.select(
            self.lab, self.experience, found, room, constraint, self._chance("select")
        )

    def train(self, searched: Choice, selected: Selected) -> Training:
        if reason := self._cannot_train():
            return Training(skipped=reason)
        course = self._course(searched)
        if self.lab.settings.method == "grpo":
            allowance, unit = self.allowance, self.allowance.unit
            pace = (
                searched.winner.seconds / _ANSWERING
                if unit == "seconds"
                else searched.winner.tokens
            )
            kept = self._reserve(searched, lambda: pace).kept
            deadline = allowance.deadline.within(allowance.deadline.left - kept)
            checks = allowance.checks.within(budget.CHECKS_ON_ATTEMPTS * allowance.checks.left)
            grpo = Grpo(self.lab, self.experience, self.journal, deadline, checks, self.seed)
            return grpo.train(self.lab.vary(course.pair, course.specialist))
        if not (lessons := course.lessons(self.experience, selected.trajectories)):
            return Training(skipped=_NOTHING_NEW if self._all_passed() else _NOTHING_TO_LEARN)
        kept = self._reserve(
            searched, lambda: course.pace(self.experience, selected.trajectories)
        ).kept
        left = self.allowance.deadline.left - kept
        amount = self.journal.once(
            "amount", _Amount, lambda: _Amount(left=None if left == UNLIMITED else left)
        )
        return course.train(lessons, UNLIMITED if amount.left is None else amount.left, kept)

    def fit(self, searched: Choice, trained: str) -> Choice:
        known = {trained: "the new weights", searched.winner.pair: "the pair before training"}
        if "search" in self.skipped or self.lab.settings.method == "distil":
            return race(self.lab.dev, known, self.allowance.share(budget.FIT), self.allowance)
        return self._searcher.fit(known, trained)

    def offer(self, searched: Choice, training: Training, fitted: Choice) -> Candidates:
        offer = self._offer.make(fitted, self._alone(searched), training.pair, last=self.is_last)
        generation = self.journal.generation
        found = any(each.generation == generation for each in self.experience.solutions().values())
        if offer.best == self.start.best and not (training.pair or found or searched.untried):
            stop = f"no harness did better, and no weights were trained: {training.skipped}"
            return offer.model_copy(update={"stop": stop})
        return offer

    def _alone(self, searched: Choice) -> Measured:
        """The best harness with the live weights, which new weights must beat."""
        lab, start = self.lab, self.start
        if lab.adapter(start.best) == lab.adapter(start.live):
            return searched.winner
        entrants = {start.harness_only: self._name(start.harness_only)}
        if (winner := searched.winner.pair) != start.best:
            alone = lab.vary(start.edit or start.live, lab.specialist(winner))
            entrants.setdefault(alone, "the best harness, with the live weights")
        deadline = self.allowance.share(budget.SELECT)
        return self.journal.once(
            "harness-only", Choice, lambda: race(lab.dev, entrants, deadline, self.allowance)
        ).winner

    def _course(self, searched: Choice) -> Course:
        """The best weights go on learning, under the best harness or the person's own."""
        lab, pair = self.lab, self.start.edit or searched.winner.pair
        specialist = self._searcher.covered(pair)
        if "search" not in self.skipped and lab.settings.method != "grpo":
            specialist = for_training(specialist, self.experience.worked(), lab.dialect)
        if lab.settings.method == "distil":
            specialist = distil.shorter(specialist, self.experience)
        pair = lab.vary(pair, lab.specialist(pair), lab.adapter(self.start.best))
        return Course(lab, self.allowance, pair, specialist, self.seed)

    def _reserve(self, searched: Choice, pace: Callable[[], float]) -> _Reserve:
        def measure() -> _Reserve:
            if self.allowance.total == UNLIMITED:
                return _Reserve(kept=0, pace=0)
            alone, each = self._alone(searched), pace()
            answering = each * (_ANSWERING if self.allowance.unit == "seconds" else 1)
            fit = min(budget.FIT * self.allowance.total, 3 * len(self.lab.dev) * answering)
            cost = self._offer.gate_cost({alone.pair: alone.seconds, "": answering})
            gate = 0 if "gate" in self.skipped else self.allowance.for_gate(cost)
            return _Reserve(kept=max(fit, FIRST_ROUND * answering) + gate, pace=each)

        return self.journal.once("reserve", _Reserve, measure)

    def _cannot_train(self) -> str:
        if self.lab.trainer is None:
            return "the model is on an endpoint."
        return "training was skipped." if "train" in self.skipped else ""

    def _all_passed(self) -> bool:
        tried = [
            t for t in self.experience.tries.values() if t.generation == self.journal.generation
        ]
        return bool(tried) and all(each.outcome == "easy" for each in tried)

    def _name(self, pair: str) -> str:
        return "the live pair" if pair == self.start.live else "the last generation's pair"

    def _chance(self, stage: str) -> random.Random:
        return random.Random(f"{self.seed} {stage}")

    @cached_property
    def _searcher(self) -> Searcher:
        return Searcher(self.lab, self.experience, self.allowance, self.journal.generation)

    @cached_property
    def _offer(self) -> Offer:
        return Offer(self.lab, self.allowance, self.start.live)
