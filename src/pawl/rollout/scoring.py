"""Scores answers with a checker, and caches each score so that it is computed once."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from pawl.core.digests import digest
from pawl.core.errors import OutageError
from pawl.core.messages import Message
from pawl.core.model_output import with_bare_references
from pawl.core.progress import Progress, Silent
from pawl.core.tasks import Checker, Score, Task
from pawl.rollout.contradictions import Finding, ProseChecker, prose_references
from pawl.store.cache import Cache

_TRIES = 2
# Scores that come faster than this are written together. A kill loses only so much work.
_QUICK = 0.05
_FEEDBACK = "feedback:"


@dataclass
class Checks:
    """Counts the work of scoring, for a run's costs."""

    calls: int = 0
    """Scores that a checker or an environment really gave, and that no cache held."""


class BatchChecker(ABC):
    """The base of a checker that is faster on many answers at once than on one at a time."""

    @abstractmethod
    def score_many(self, answers: Sequence[tuple[Task, Message]]) -> Iterable[float | OutageError]:
        """Gives a score for each answer, in order, or the outage that prevented it."""


@dataclass(frozen=True)
class ByOwner:
    """Checks each task with the checker of the specialist that owns it, whoever answered it."""

    first: Checker
    others: Mapping[str, Checker]

    @property
    def identity(self) -> str:
        others = {name: checker.identity for name, checker in sorted(self.others.items())}
        return digest([self.first.identity, others])

    def score(self, task: Task, answer: Message) -> float:
        return self.others.get(task.owner, self.first).score(task, answer)


def score_all(
    answers: Sequence[tuple[Task, Message]],
    checker: Checker,
    cache: Cache,
    checks: Checks,
    progress: Progress,
) -> list[float | OutageError]:
    """Returns a score for each answer, in order, or the outage that prevented it."""
    if isinstance(checker, ByOwner):
        parts: dict[int, float | OutageError] = {}
        for owner in dict.fromkeys(task.owner for task, _ in answers):
            own = {n: each for n, each in enumerate(answers) if each[0].owner == owner}
            one = checker.others.get(owner, checker.first)
            scored = score_all(list(own.values()), one, cache, checks, progress)
            parts.update(zip(own, scored, strict=True))
        return [parts[n] for n in range(len(answers))]
    if isinstance(checker, ProseChecker):
        # Likeness is cached by itself, so no stored score depends on which model could be had.
        likeness = score_all(answers, checker.inner, cache, checks, progress)
        findings = checker.findings(answers, progress)
        return [0.0 if f == "contradicts" else s for s, f in zip(likeness, findings, strict=True)]
    answers = [(with_bare_references(task), answer) for task, answer in answers]
    identity = checker.identity if answers else ""
    keys = [_key(identity, *each) for each in answers]
    found: dict[str, float | OutageError] = {
        key: float(stored)
        for key, stored in zip(keys, cache.get_many(keys), strict=True)
        if stored is not None
    }
    new = {key: each for key, each in zip(keys, answers, strict=True) if key not in found}
    scores: Iterable[float | OutageError]
    if new and isinstance(checker, BatchChecker):
        # A batch's scores are costly and come in bursts, so each is cached at once.
        scores, hold = checker.score_many(list(new.values())), 0.0
    else:
        scores, hold = (_score(checker, *each) for each in new.values()), _QUICK
    unsaved, saved = dict[str, bytes](), time.monotonic()
    try:
        for n, (key, score) in enumerate(zip(new, scores, strict=True), 1):
            progress.update("Checking the answers", n / len(new), f"{n}/{len(new)}")
            found[key] = score if isinstance(score, OutageError) else float(score)
            if not isinstance(score, OutageError):
                checks.calls += 1
                unsaved[key] = repr(float(score)).encode()
            if isinstance(score, Score) and score.feedback:
                unsaved[_FEEDBACK + key] = score.feedback.encode(errors="replace")
                if (task := new[key][0]).taught:
                    unsaved[_shown_key(task.id, new[key][1], score)] = key.encode()
            if time.monotonic() - saved >= hold:
                cache.put_many(unsaved)
                unsaved, saved = {}, time.monotonic()
    finally:
        cache.put_many(unsaved)
    return [found[key] for key in keys]


def cached_feedback(task: Task, answer: Message, checker: Checker, cache: Cache) -> str:
    """Returns what the checker said when `score_all` scored this answer. It asks nothing anew."""
    key = _key(checker_in_charge(checker, task).identity, with_bare_references(task), answer)
    return (cache.get(_FEEDBACK + key) or b"").decode()


def feedback_to_show(task_id: str, answer: Message, score: float, cache: Cache) -> str:
    """Returns what a checker said when it gave this score, without loading any checker.

    It is empty where the reference was hidden, since feedback may quote it.
    """
    key = cache.get(_shown_key(task_id, answer, score))
    return (cache.get(_FEEDBACK + key.decode()) or b"").decode() if key else ""


def checker_in_charge(checker: Checker, task: Task) -> Checker:
    """Returns the checker that gives this task its score, without those that wrap it."""
    if isinstance(checker, ByOwner):
        checker = checker.others.get(task.owner, checker.first)
    return checker.inner if isinstance(checker, ProseChecker) else checker


def prose_findings(
    answers: Sequence[tuple[Task, Message]], checker: Checker
) -> list[Finding | None]:
    """For each answer, whether it contradicts its references. None: likeness does not score it."""
    if isinstance(checker, ByOwner):
        others, first = checker.others, checker.first
        return [prose_findings([each], others.get(each[0].owner, first))[0] for each in answers]
    if isinstance(checker, ProseChecker):
        return checker.findings(answers, Silent())
    return [None] * len(answers)


def is_prose(task: Task, checker: Checker) -> bool:
    """Returns whether likeness scores this task."""
    if isinstance(checker, ByOwner):
        checker = checker.others.get(task.owner, checker.first)
    return isinstance(checker, ProseChecker) and bool(prose_references(task, checker.spec))


def _key(checker: str, task: Task, answer: Message) -> str:
    return digest(["score", checker, task.digest(), answer.digest()])


def _shown_key(task_id: str, answer: Message, score: float) -> str:
    return digest([_FEEDBACK, task_id, answer.digest(), float(score)])


def _score(checker: Checker, task: Task, answer: Message) -> float | OutageError:
    for _ in range(_TRIES):
        try:
            return checker.score(task, answer)
        except OutageError as error:
            outage = error
    return outage
