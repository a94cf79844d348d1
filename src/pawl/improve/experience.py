"""What the generations so far have made, tried, flagged and trained on, from their journals."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from pawl.core.episodes import Episode
from pawl.core.tasks import Task
from pawl.improve.context import PracticeSet
from pawl.improve.journal import Journal, rounds
from pawl.improve.records import (
    Attempt,
    Attempted,
    Audited,
    Discovered,
    Origin,
    Selected,
    SuccessFlag,
    SyntheticTask,
    Training,
)

Outcome = Literal["easy", "hard", "unsolved"]


@dataclass(frozen=True)
class TaskAttempts:
    """The attempts at one task in one generation."""

    generation: int
    attempts: list[Attempt]

    @property
    def outcome(self) -> Outcome:
        if self.attempts[0].passed:
            return "easy"
        return "hard" if any(attempt.passed for attempt in self.attempts) else "unsolved"


@dataclass(frozen=True)
class Solution:
    """An attempt that passed. It is `hard` if the first try at its task had failed."""

    attempt: Attempt
    generation: int
    hard: bool


class Experience:
    """One specialist's knowledge of its practice tasks. Each stage adds its result."""

    def __init__(self, practice: PracticeSet, past: Iterable[Journal]) -> None:
        self.practice = practice
        self.made: dict[str, SyntheticTask] = {}
        self.fresh: set[str] = set()
        """The synthetic tasks of the latest generation."""
        self.uncheckable: set[Origin] = set()
        """Ways of making tasks, most of whose tasks the checker could not score of late."""
        self.met_on_dev: defaultdict[str, set[str]] = defaultdict(set)
        self.difficulty = 0
        self.tries: dict[str, TaskAttempts] = {}
        """The pair's latest at each task."""
        self.sent_to_teacher: set[tuple[str, str]] = set()
        """Each task that a teacher has been scored on, with that teacher's executor."""
        self._passes: defaultdict[str, list[Solution]] = defaultdict(list)
        self._flags: set[tuple[str, str]] = set()
        self._lessons: dict[str, tuple[str | None, Selected]] = {}
        self._losses: dict[str, list[int]] = {}
        for journal in past:
            self._read(journal)

    def add_tasks(self, discovered: Discovered) -> None:
        self.add_made(discovered.made)
        self.fresh = {each.task.id for each in discovered.made}
        for family, requests in discovered.met_on_dev.items():
            self.met_on_dev[family].update(requests)
        self.difficulty = discovered.difficulty or self.difficulty

    def add_made(self, made: Iterable[SyntheticTask]) -> None:
        new = {each.task.id: each for each in made}
        self.practice.adopt(each.task for each in new.values())
        for name, each in new.items():
            self.made.setdefault(name, each.model_copy(update={"task": self.practice.tasks[name]}))

    def add_attempts(self, attempted: Attempted, generation: int) -> None:
        if attempted.checker != self.practice.checker:
            return
        by_task, unscored = defaultdict(list), Counter[Origin]()
        # A user may have disliked an answer since it passed.
        standing = [a for a in attempted.attempts if not (a.score and self.practice.repeats(a))]
        for attempt in (a for a in standing if not a.teacher):
            if made := self.made.get(attempt.task):
                unscored[made.origin] += 1 if attempt.score is None else -1
            if attempt.score is not None and attempt.task in self.practice.tasks:
                by_task[attempt.task].append(attempt)
        self.uncheckable = set(+unscored)
        for task, attempts in by_task.items():
            self.tries[task] = TaskAttempts(generation, attempts)
            hard = not attempts[0].passed
            self._passes[task] += [Solution(a, generation, hard) for a in attempts if a.passed]
        for attempt in (a for a in standing if a.teacher and a.score is not None):
            self.sent_to_teacher.add((attempt.task, attempt.episode.executor))
            if attempt.passed and attempt.task in self.practice.tasks:
                self._passes[attempt.task].append(Solution(attempt, generation, hard=True))

    def add_flags(self, flags: Iterable[SuccessFlag]) -> None:
        self._flags |= {(flag.task, flag.episode) for flag in flags}

    def is_flagged(self, task: str, attempt: Attempt) -> bool:
        return bool(self._flags) and (task, attempt.episode.digest()) in self._flags

    def solutions(self, *, flagged: bool = False) -> dict[str, Solution]:
        """Returns the first pass at each task whose reference is hidden, or that has none."""
        found: dict[str, Solution] = {}
        for task, passes in self._passes.items():
            sound = (s for s in passes if flagged or not self.is_flagged(task, s.attempt))
            if (first := next(sound, None)) and not self.practice.tasks[task].references:
                found[task] = first
        return found

    def improvements(
        self, generation: int | None = None, *, flagged: bool = False
    ) -> dict[str, Attempt]:
        """Returns the tries, of one generation or of all, that beat the first and did not pass."""
        tried = (t.attempts for t in self.tries.values() if generation in (None, t.generation))
        better = (attempt for attempts in tried for attempt in attempts if attempt.improved)
        solved = self.solutions()
        return {
            each.task: each
            for each in better
            if each.task not in solved and (flagged or not self.is_flagged(each.task, each))
        }

    def corrections(self) -> dict[str, Attempt]:
        """Returns the first try at each unsolved task whose last call can be corrected."""
        solved = self.solutions()
        firsts = {task: t.attempts[0] for task, t in self.tries.items() if task not in solved}
        return {
            task: a for task, a in firsts.items() if not a.passed and self.practice.can_correct(a)
        }

    def episodes(self) -> list[Episode]:
        """Returns the demonstrations, and the passing episodes in which tools were run."""
        solved = (found.attempt.episode for found in self.solutions().values())
        return [*self.practice.demonstrations.values(), *(e for e in solved if e.tools)]

    def known(self) -> list[Task]:
        """Returns the tasks that a new one must differ from."""
        return [*self.practice.given.values(), *(each.task for each in self.made.values())]

    def worked(self) -> list[Task]:
        """Returns the user's tasks whose answer is known: taught, or found in one step."""
        if self.practice.is_app:
            return []
        solved = [
            self.practice.given[task].model_copy(
                update={"references": (found.attempt.episode.answer,), "taught": True}
            )
            for task, found in self.solutions().items()
            if task in self.practice.given
            and len(found.attempt.episode.steps) == 1
            and not found.attempt.signal
        ]
        return self.practice.taught + solved

    def trained_on(self, adapter: str | None) -> Counter[str]:
        """Counts how often each task was learnt whole by this adapter and its ancestors."""
        seen: Counter[str] = Counter()
        lessons = dict(self._lessons)
        while adapter in lessons:
            adapter, selected = lessons.pop(adapter)
            seen.update(each.task for each in selected.trajectories if each.kind != "improved")
        return seen

    def is_resting(self, proposal: str, generation: int) -> bool:
        """Tells whether a proposal is left out: for one generation per loss in a row."""
        losses = self._losses.get(proposal, [])
        return bool(losses) and generation <= losses[-1] + len(set(losses))

    def _read(self, journal: Journal) -> None:
        self.add_tasks(journal.recall("discover", Discovered) or Discovered())
        attempted = journal.recall("attempt", Attempted) or Attempted()
        if attempted.checker not in ("", self.practice.checker):
            self.difficulty = 0  # What was mastered under another score may not be now.
        flags = (journal.recall("audit", Audited) or Audited()).flags
        sampled = [
            (Attempted(attempts=r.attempts, checker=r.checker), r.flags) for r in rounds(journal)
        ]
        for tried, flagged in [(attempted, flags), *sampled]:
            if tried.checker == self.practice.checker:
                # Trust in a self-check is measured in each generation, so its scores do not last.
                checked = tuple(attempt for attempt in tried.attempts if not attempt.signal)
                self.add_attempts(
                    tried.model_copy(update={"attempts": checked}), journal.generation
                )
                self.add_flags(flagged)
        selected = journal.recall("select", Selected) or Selected()
        self.add_made(selected.made)
        for task in selected.mended:
            self._passes[task] = [replace(each, hard=False) for each in self._passes[task]]
        if (training := journal.recall("train", Training)) and training.result:
            self._lessons[training.result.adapter] = (training.start, selected)
        for field in (search.field for search in journal.searches()):
            for ranked in field[1:]:
                self._losses.setdefault(ranked.description, []).append(journal.generation)
            self._losses.pop(field[0].description, None)
