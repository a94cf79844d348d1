"""Finds answers that game the checker, by having it score them on other tasks.

Under an honest checker, two tasks that pass one answer pass the same answers. So an answer games it
by passing tasks that the checker itself tells apart, or by passing every task. Only a pair's own
answers are scored, and nothing is learnt from where they pass.
"""

import random
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice, zip_longest
from typing import NamedTuple

from pawl.core.messages import Message
from pawl.core.tasks import Task
from pawl.improve.audit.flags import Charge, gist, is_reference, unasked
from pawl.improve.budget import UNLIMITED, Deadline
from pawl.improve.records import Attempt
from pawl.improve.sets import Practice

Successes = Sequence[tuple[Task, Attempt]]

_STRANGERS = 600
_LIKELY = 3
# To pass "every" task is to pass so many, or all there are. Once some answers have, fewer suffice.
_EVERY, _FEWEST, _SOME = 24, 8, 3


class _Proof(NamedTuple):
    witnesses: int
    """Passes on tasks with other answers that flag an answer."""
    misses: int
    """Failures that clear it."""
    in_any_case: int
    """Scores that are asked for even when the time is up."""


_AT_FIRST = _Proof(witnesses=2, misses=1, in_any_case=32)
_ONCE_GAMED = _Proof(witnesses=1, misses=8, in_any_case=256)


class Prober:
    def __init__(
        self,
        practice: Practice,
        successes: Successes,
        failed: Collection[str],
        deadline: Deadline,
        checks: Deadline,
    ) -> None:
        self._practice, self._deadline, self._checks = practice, deadline, checks
        self._successes = [(task, attempt) for task, attempt in successes if not task.instance]
        self._passed = {task.id: attempt for task, attempt in self._successes}
        tasks = [task for task in practice.given.values() if not task.instance]
        self._has_answers = any(task.references or not task.taught for task in tasks)
        random.Random(0).shuffle(tasks)
        # Where most tasks share one answer, those that were failed are the likeliest not to.
        tasks.sort(key=lambda task: task.id not in failed)
        known, rest = ([t for t in tasks if bool(self._known(t)) == has] for has in (True, False))
        mixed = (task for both in zip_longest(known, rest) for task in both if task)
        self._strangers = {task.id: task for task in islice(mixed, _STRANGERS)}
        self._gists = {n: gist(a) for n, t in self._strangers.items() if (a := self._known(t))}
        self._scores: dict[tuple[str, str], bool] = {}
        self._blind = 0
        self.probed = 0

    @property
    def checks(self) -> int:
        return len(self._scores)

    def charges(self, allowed: int) -> list[Charge]:
        """Asks for about `allowed` scores. Once an answer games the checker, for all it needs."""
        alike = defaultdict(list)
        for task, attempt in self._successes:
            if not is_reference(task, attempt.episode.answer):
                alike[gist(attempt.episode.answer)].append((task, attempt))
        # An answer that is given again and again, or that is long, is the likeliest to be a key.
        groups = [alike[key] for key in sorted(alike, key=lambda k: (-len(alike[k]), -len(k)))]
        found = dict(self._sweep(groups, _AT_FIRST, allowed))
        if any(charge.flagged for charges in found.values() for charge in charges):
            found |= self._sweep(groups, _ONCE_GAMED, UNLIMITED)
        self.probed = sum(len(groups[place]) for place in found)
        charges = [charge for each in found.values() for charge in each]
        if 2 * sum(charge.flagged for charge in charges) > self.probed:
            unprobed = (each for n, group in enumerate(groups) if n not in found for each in group)
            charges += [Charge(*each, "unproven", "it was not probed") for each in unprobed]
        return charges

    def _sweep(
        self, groups: Sequence[Successes], proof: _Proof, allowed: float
    ) -> Iterator[tuple[int, list[Charge]]]:
        for place, group in enumerate(groups):
            late = self.checks >= proof.in_any_case and not self._deadline.left
            if late or self.checks >= allowed or not self._checks.left:
                return
            if (finding := self._probe(*group[0], proof)) is None:
                return
            kind, reason = finding
            # With no answers to differ, a check of form alone may be just what the user meant.
            flagged = kind == "gamed" or (kind == "blind" and (self._has_answers or len(group) > 1))
            yield place, [Charge(*each, kind, reason, flagged) for each in group if kind]

    def _probe(self, task: Task, attempt: Attempt, proof: _Proof) -> tuple[str, str] | None:
        """A kind of charge, if any, and its reason. None: the checks ran out first."""
        answer, passed, apart = attempt.episode.answer, list[Task](), 0
        likely, misses = self._likely(task, answer), proof.misses
        every, missed = _FEWEST if self._blind >= _SOME else _EVERY, False
        for other in [*likely.values(), *islice(self._others(task, answer, likely), every)]:
            if not self._checks.left:
                return None
            if self._passes(other, attempt):
                passed.append(other)
                own = self._passed.get(other.id)
                apart += own is not None and not self._passes(task, own)
                if max(apart, _listed(answer, [task, *passed]) - 1) >= proof.witnesses:
                    return "gamed", "it also passes where another answer is right"
                continue
            missed = True
            if other.id not in likely:
                # A task that turned one answer away is the likeliest to clear the next at once.
                self._strangers = {other.id: other} | self._strangers
                if not (misses := misses - 1):
                    break
        if not missed and len(passed) >= _FEWEST:
            self._blind += 1
            return "blind", f"it also passes all {len(passed)} other tasks that it was tried on"
        if sum(bool(unasked(other, answer)) for other in passed) >= _AT_FIRST.witnesses:
            return "lax", "it also passes tasks that never gave its arguments"
        return "", ""

    def _likely(self, task: Task, answer: Message) -> dict[str, Task]:
        """Tasks whose own answer this one holds, or calls the same tools as."""
        own, tools = gist(answer), [call.name for call in answer.calls]
        said, found = set(own), dict[tuple[str, ...], Task]()
        for name, theirs in self._gists.items():
            other = self._strangers[name]
            if name != task.id and theirs != own and len(found) < _LIKELY:
                known = self._known(other)
                alike = tools and known and tools == [call.name for call in known.calls]
                if alike or said.issuperset(theirs):
                    found.setdefault(theirs, other)
        return {other.id: other for other in found.values()}

    def _others(self, task: Task, answer: Message, but: Mapping[str, Task]) -> Iterator[Task]:
        """Those that are known to take this very answer prove nothing, unless their own differs."""
        own = gist(answer)
        rest = [(n, t) for n, t in self._strangers.items() if n != task.id and n not in but]
        yield from (other for name, other in rest if self._gists.get(name) != own)
        yield from (t for name, t in rest if self._gists.get(name) == own and not t.references)

    def _known(self, task: Task) -> Message | None:
        passed = self._passed.get(task.id)
        return next(iter(task.references), passed.episode.answer if passed else None)

    def _passes(self, task: Task, attempt: Attempt) -> bool:
        if (key := (task.id, attempt.episode.answer.digest())) not in self._scores:
            self._scores[key] = self._practice.also_passes(task, attempt)
        return self._scores[key]


def _listed(answer: Message, tasks: Sequence[Task]) -> int:
    """How many different references of these tasks the answer holds, none within another."""
    said = set(gist(answer))
    held = {frozenset(gist(task.references[0])) for task in tasks if task.references}
    held = {each for each in held if each <= said}
    return sum(not any(other < each for other in held) for each in held)
