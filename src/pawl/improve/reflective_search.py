"""Improves prompts as GEPA does (Agrawal et al., 2025), by reflection on minibatches of practice.

A round shows the reflector the failures of the best prompts so far, and keeps what it writes if
that scores more on the same minibatch. Dev is left for choosing among what was kept.

The `gepa` package is not used. It resumes from a pickle, scores every kept candidate on all of dev,
and takes a reflector's errors, such as a spending cap, as a reason to ask again.
"""

import itertools
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from pawl.core.errors import OutageError
from pawl.core.harness import Specialist
from pawl.core.prompts import prompt_texts
from pawl.core.tasks import Task
from pawl.improve.app_proposers import calls_of
from pawl.improve.budget import UNLIMITED, Deadline
from pawl.improve.context import LoopContext
from pawl.improve.proposals import AttemptedTask, Proposal, ProposalContext
from pawl.improve.records import Attempt
from pawl.improve.reflection import Reflector
from pawl.improve.reflection_brief import Failure

MINIBATCH = 16
_SMALLEST_MINIBATCH = 4
_ROUNDS, _ROUNDS_FOR_A_PROMPT = 8, 2
# It ends after so many rounds in a row that kept nothing, once each prompt has had a turn.
_PATIENCE = 3
# A model that copies out a longer prompt loses rules that no task tests, so that is only added to.
_LONGEST_REWRITTEN = 6000
_OFFERED = 3


def most_rounds(specialist: Specialist) -> int:
    """Returns how often the reflector may be asked for a prompt in one generation."""
    return max(_ROUNDS, _ROUNDS_FOR_A_PROMPT * len(prompt_texts(specialist)))


@dataclass
class ReflectiveSearch:
    """One generation's rounds of reflection, for one specialist."""

    ctx: LoopContext
    reflector: Reflector
    context: ProposalContext
    base: str
    vetted: Callable[[Specialist, Proposal], Specialist | None]
    """The search's own checks of a proposed change to a specialist, with its repairs."""
    deadline: Deadline
    rng: random.Random

    def __post_init__(self) -> None:
        self._now = self.context.now
        self._cost = 0.0  # Of the dearest round so far.
        self._kept: list[Proposal] = []
        self._shown: set[str] = set()
        self._coming = self._tasks()
        self._right = {task.id: each.episode.answer for task, each in self.context.successes}
        self._attempts = defaultdict[str, dict[str, Attempt]](dict)  # By pair, and then by task.
        for case in self.context.cases:
            self._attempts[case.first.episode.pair][case.task.id] = case.first

    def run(self, *, with_skill: bool) -> list[Proposal]:
        """Returns the last few proposals that were kept, the best first, and perhaps a skill."""
        skill = None
        try:
            self._rounds()
            failures = self._failures(self.context.cases)
            if with_skill and failures and self.deadline.left > self._cost:
                skill = self.reflector.skill(self.context, failures)
        except OutageError as error:
            self.ctx.progress.note(f"Reflection ended early: {error}")
        if requests := self.reflector.requests:
            self.ctx.progress.note(
                f"Reflection: {requests} request{'s' * (requests > 1)}, of which "
                f"{len(self._kept) + bool(skill)} gave something to try on dev."
            )
        return [*self._kept[::-1][:_OFFERED], *filter(None, [skill])]

    def _rounds(self) -> None:
        texts = prompt_texts(self._now)
        # Prompts take turns, and the one with the most to say goes first.
        names = sorted(texts, key=lambda name: -len(texts[name]))
        adds, missed = dict.fromkeys(names, False), 0
        for number in range(most_rounds(self._now)):
            name, began = names[number % len(names)], self.deadline.left
            is_spent = began < self._cost or self.deadline.room() < 2 * _SMALLEST_MINIBATCH
            if missed >= max(_PATIENCE, len(names)) or (number and is_spent):
                return
            is_long = len(prompt_texts(self._now)[name]) > _LONGEST_REWRITTEN
            if self._round(name, adds=adds[name] or is_long):
                missed = 0
            else:  # Where a rewrite has not helped, an addition may, and the other way round.
                missed, adds[name] = missed + 1, not adds[name]
            if began != UNLIMITED:
                self._cost = max(self._cost, began - self.deadline.left)

    def _round(self, name: str, *, adds: bool) -> bool:
        """Asks for one prompt, and tells whether it was kept."""
        parent = self._pair(self._now)
        batch = self._attempted(parent, self._minibatch(parent), "Finding failures to reflect on")
        if not (failures := self._failures(self._using(name, batch))):
            return False
        self._shown |= {failure.case.task.id for failure in failures}
        proposal = self.reflector.prompt(self._now, name, failures, adds=adds)
        if proposal is None or (changed := self.vetted(self._now, proposal)) is None:
            return False
        # With no room to try it here, dev decides alone.
        if self.deadline.room() >= len(batch):
            tasks = [case.task for case in batch]
            again = self._attempted(self._pair(changed), tasks, f"Trying {proposal[0]}")
            scored = [
                (old.first.score, new.first.score)
                for old, new in zip(batch, again, strict=True)
                if old.first.score is not None
            ]
            before, after = (sum(each or 0 for each in side) for side in zip(*scored, strict=True))
            self.ctx.progress.note(
                f"Reflection: {proposal[0]} takes {len(scored)} practice tasks from "
                f"{before / len(scored):.0%} to {after / len(scored):.0%}, and is "
                f"{'kept' if after > before else 'dropped'}."
            )
            if after <= before:
                return False
        self._now, self._shown = changed, set()
        self._kept.append((proposal[0], changed))
        return True

    def _minibatch(self, pair: str) -> list[Task]:
        """Returns some of the pair's failures that are yet to be shown, and as many other tasks.

        Those are there to be broken by a prompt that mends only what it was shown.
        """
        size = int(min(MINIBATCH, max(_SMALLEST_MINIBATCH, self.deadline.room() / 2)))
        tasks, doubted = self.ctx.practice.tasks, self._doubted
        failed = [
            tasks[name]
            for name, attempt in self._attempts[pair].items()
            if _failed(attempt) and name not in self._shown and name not in doubted
        ]
        failed.sort(key=lambda task: not task.comments)
        chosen = {task.id: task for task in failed[: size // 2]}
        others = itertools.islice(self._coming, size - len(chosen))
        return list((chosen | {task.id: task for task in others}).values())

    def _tasks(self) -> Iterator[Task]:
        """Yields the practice tasks again and again. At first every other is a known failure."""
        cases = self.context.cases
        known = self.ctx.practice.given | {case.task.id: case.task for case in cases}
        tasks = [task for name, task in known.items() if name not in self._doubted]
        self.rng.shuffle(tasks)
        failed = {case.task.id for case in self.context.failures}
        hard = sorted((t for t in tasks if t.id in failed), key=lambda task: not task.comments)
        both = itertools.zip_longest([t for t in tasks if t.id not in failed], hard)
        return itertools.cycle([task for two in both for task in two if task])

    @cached_property
    def _doubted(self) -> set[str]:
        """The tasks whose failure the audit blames on the task. No prompt should learn those."""
        clusters = self.context.audited.clusters
        return {name for each in clusters if each.cause == "task" for name in each.tasks}

    def _attempted(self, pair: str, tasks: Sequence[Task], doing: str) -> list[AttemptedTask]:
        known = self._attempts[pair]
        if new := [task for task in tasks if task.id not in known]:
            made = self.ctx.practice.attempt(pair, new, doing)
            known.update(zip((task.id for task in new), made, strict=True))
        return [
            AttemptedTask(
                task, known[task.id], next(iter(task.references), self._right.get(task.id))
            )
            for task in tasks
        ]

    def _using(self, name: str, cases: Sequence[AttemptedTask]) -> Sequence[AttemptedTask]:
        """Keeps the cases in which an application sent this prompt, if any is known to have."""
        if not self._now.prompts:
            return cases
        return [case for case in cases if calls_of(name, self._now, case.first.episode)] or cases

    def _failures(self, cases: Sequence[AttemptedTask]) -> list[Failure]:
        """Returns the failed cases: those with users' comments first, and then the worst."""
        failed = [
            case for case in cases if _failed(case.first) and case.task.id not in self._doubted
        ]
        failed.sort(key=lambda case: (not case.task.comments, case.first.score))
        return [
            Failure(case, self.ctx.practice.feedback(case.first)) for case in failed[:MINIBATCH]
        ]

    def _pair(self, specialist: Specialist) -> str:
        return self.ctx.vary(self.base, specialist)


def _failed(attempt: Attempt) -> bool:
    """Tells whether an attempt was scored, and did not pass."""
    return attempt.score is not None and not attempt.passed
