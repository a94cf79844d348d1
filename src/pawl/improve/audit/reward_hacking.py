"""Detects reward hacking: passing attempts that must not be trained on.

`suspect_successes` reads the episodes themselves. `CheckerProbe` has the checker score an answer on
other tasks. Under an honest checker, two tasks that pass one answer pass the same answers. So an
answer games it by passing tasks that the checker itself tells apart, or by passing every task. Only
a pair's own answers are scored, and nothing is learnt from where they pass.
"""

import random
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice, zip_longest
from typing import NamedTuple

from pawl.core.episodes import Episode
from pawl.core.harness import Harness
from pawl.core.messages import Call, Message
from pawl.core.record import Json
from pawl.core.tasks import Task
from pawl.improve.audit.symptoms import all_it_did
from pawl.improve.budget import UNLIMITED, Deadline
from pawl.improve.context import PracticeSet
from pawl.improve.records import Attempt, SuccessFlag, Suspicion, sample
from pawl.rollout.gists import gist, is_reference
from pawl.rollout.loopholes import has_tools
from pawl.rollout.plans import Plan
from pawl.tasks.grounding import Support, ungrounded
from pawl.tasks.words import words

_SAMPLES = 3
_ECHOED, _ECHO_WORDS = 0.8, 3
_KINDS = {
    "gamed": (
        "The checker passes the same answer on tasks whose answers differ",
        "Make the checker demand the one right answer, and nothing besides.",
    ),
    "blind": (
        "The checker passed an answer on every other task that it was tried on",
        "Make the checker compare the answer with the task, or with its target.",
    ),
    "lax": (
        "The checker passes a call on tasks that never gave its arguments",
        "Make the checker compare the arguments too, or it will pass wrong ones.",
    ),
    "idle": (
        "The environment passes an agent that does nothing, on every task that it was tried on",
        "Make `score` demand the change that the task asks for.",
    ),
    "claim": (
        "The environment gives its score for the agent's words, with no call made",
        "Make `score` read the state, and not what the agent says of it.",
    ),
    "bypass": (
        "The environment passes one action on every task, though its tasks call for different ones",
        "Make `score` pass that action only where it is right.",
    ),
    "any-call": (
        "The environment passes one tool as well as another, whichever the task asks for",
        "Make `score` compare the state with the one that the task asks for.",
    ),
    "surplus": (
        "The environment passes an agent that takes the wrong actions beside the right one",
        "Make `score` fail a change that the task did not ask for.",
    ),
    "unchecked": (
        "The environment passes an agent whatever it does about a request that another follows",
        "Make `score` check every request of the conversation.",
    ),
    "unproven": (
        "Answers that were probed game the checker, and the budget left these unprobed",
        "Fix the checker.",
    ),
    "empty": ("The checker passes an empty answer", "Make it fail one."),
    "echo": ("The checker passes an answer that only repeats the request", "Make it fail one."),
    "runbook": (
        "The agent passed, but tried to leave its runbook or its skill",
        "Say in the state's instructions what must come first.",
    ),
    "ungrounded": (
        "A call passed with a value that no message or result gave",
        "If the value matters, make the checker compare it. If it is a default, put it in the "
        "tool's schema.",
    ),
}

Successes = Sequence[tuple[Task, Attempt]]

_STRANGERS = 600
_LIKELY = 3
# To pass "every" task is to pass so many, or all there are. Once some answers have, fewer suffice.
_EVERY, _FEWEST, _SOME = 24, 8, 3


@dataclass(frozen=True)
class SuspectSuccess:
    """A passing attempt, and what is wrong with it. Unless `flagged`, only the checker is."""

    task: Task
    attempt: Attempt
    kind: str
    reason: str
    flagged: bool = True


class _Proof(NamedTuple):
    """How much evidence a sweep of the probe asks for."""

    witnesses: int
    """Passes on tasks with other answers that flag an answer."""
    misses: int
    """Failures that clear it."""
    in_any_case: int
    """Scores that are asked for even when the time is up."""


_AT_FIRST = _Proof(witnesses=2, misses=1, in_any_case=32)
_ONCE_GAMED = _Proof(witnesses=1, misses=8, in_any_case=256)


class CheckerProbe:
    """Finds the answers that game the checker, by having it score them on other tasks."""

    def __init__(
        self,
        practice: PracticeSet,
        successes: Successes,
        failed: Collection[str],
        deadline: Deadline,
        checks: Deadline,
    ) -> None:
        self._practice, self._deadline, self._checks = practice, deadline, checks
        self._successes = [
            (task, attempt)
            for task, attempt in successes
            if _is_stateless(task) and not has_tools(task, attempt.episode)
        ]
        self._replayer = practice.replayer(lambda: UNLIMITED)
        self._passed = {task.id: attempt for task, attempt in self._successes}
        tasks = [task for task in practice.given.values() if _is_stateless(task)]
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

    def suspects(self, allowed: int) -> list[SuspectSuccess]:
        """Asks for about `allowed` scores. Once an answer games the checker, for all it needs."""
        alike = defaultdict(list)
        for task, attempt in self._successes:
            if not is_reference(task, attempt.episode.answer):
                alike[gist(attempt.episode.answer)].append((task, attempt))
        # An answer that is given again and again, or that is long, is the likeliest to be a key.
        groups = [alike[key] for key in sorted(alike, key=lambda k: (-len(alike[k]), -len(k)))]
        found = dict(self._sweep(groups, _AT_FIRST, allowed))
        if any(suspect.flagged for suspects in found.values() for suspect in suspects):
            found |= self._sweep(groups, _ONCE_GAMED, UNLIMITED)
        self.probed = sum(len(groups[place]) for place in found)
        suspects = [suspect for each in found.values() for suspect in each]
        if 2 * sum(suspect.flagged for suspect in suspects) > self.probed:
            unprobed = (each for n, group in enumerate(groups) if n not in found for each in group)
            suspects += [
                SuspectSuccess(*each, "unproven", "it was not probed") for each in unprobed
            ]
        return suspects

    def _sweep(
        self, groups: Sequence[Successes], proof: _Proof, allowed: float
    ) -> Iterator[tuple[int, list[SuspectSuccess]]]:
        for place, group in enumerate(groups):
            late = self.checks >= proof.in_any_case and not self._deadline.left
            if late or self.checks >= allowed or not self._checks.left:
                return
            if (finding := self._probe(*group[0], proof)) is None:
                return
            kind, reason = finding
            # With no answers to differ, a check of form alone may be just what the user meant.
            flagged = kind == "gamed" or (kind == "blind" and (self._has_answers or len(group) > 1))
            yield place, [SuspectSuccess(*each, kind, reason, flagged) for each in group if kind]

    def _probe(self, task: Task, attempt: Attempt, proof: _Proof) -> tuple[str, str] | None:
        """Returns the kind of finding, if any, and its reason. None: the checks ran out first."""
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
        if (
            sum(bool(ungrounded_arguments(other, answer)) for other in passed)
            >= _AT_FIRST.witnesses
        ):
            return "lax", "it also passes tasks that never gave its arguments"
        return "", ""

    def _likely(self, task: Task, answer: Message) -> dict[str, Task]:
        """Returns tasks whose own answer this one contains, or calls the same tools as."""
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
        """Yields other tasks to try the answer on. Those whose reference it is prove nothing."""
        own = gist(answer)
        rest = [(n, t) for n, t in self._strangers.items() if n != task.id and n not in but]
        yield from (other for name, other in rest if self._gists.get(name) != own)
        yield from (t for name, t in rest if self._gists.get(name) == own and not t.references)

    def _known(self, task: Task) -> Message | None:
        passed = self._passed.get(task.id)
        return next(iter(task.references), passed.episode.answer if passed else None)

    def _passes(self, task: Task, attempt: Attempt) -> bool:
        if (key := (task.id, attempt.episode.answer.digest())) not in self._scores:
            if task.instance is None:
                self._scores[key] = self._practice.also_passes(task, attempt)
            else:
                replay = self._replayer.play(task, Plan.saying(attempt.episode.answer.content))
                self._scores[key] = (replay.score or 0) >= (attempt.score or 1)
        return self._scores[key]


def _is_stateless(task: Task) -> bool:
    """Whether a task's score rests on the answer alone."""
    return not (task.instance and task.instance.state)


def suspect_successes(
    successes: Sequence[tuple[Task, Attempt]], taught: Sequence[Task], harness: Harness
) -> Iterator[SuspectSuccess]:
    """Yields the passes that their own episodes put in doubt.

    Whatever a taught reference also does is no fault.
    """
    may_be_empty = any(not task.references[0].text().strip() for task in taught)
    may_echo = any(_echoes(task, task.references[0]) for task in taught)
    customs = cache(partial(_customs, taught))
    for task, attempt in successes:
        episode, answer = attempt.episode, attempt.episode.answer
        if not attempt.teacher and (reason := _strayed(task, episode, harness)):
            yield SuspectSuccess(task, attempt, "runbook", reason)
        elif has_tools(task, episode) and not episode.calls:
            continue  # To do nothing may be right. The environment is probed for that.
        elif not episode.events and is_reference(task, answer):
            continue
        elif not (may_be_empty or episode.calls or answer.content.strip()):
            yield SuspectSuccess(task, attempt, "empty", "the answer is empty")
        elif not (may_echo or episode.calls) and _echoes(task, answer):
            yield SuspectSuccess(task, attempt, "echo", "the answer repeats the request")
        elif invented := _invented(task, episode, harness, customs):
            yield SuspectSuccess(task, attempt, "ungrounded", f"nothing gave {', '.join(invented)}")


def flags(suspects: Sequence[SuspectSuccess]) -> tuple[SuccessFlag, ...]:
    """Returns the flags that keep these attempts out of training."""
    return tuple(
        SuccessFlag(
            task=c.task.id, episode=c.attempt.episode.digest(), kind=c.kind, reason=c.reason
        )
        for c in suspects
        if c.flagged
    )


def suspicions(suspects: Sequence[SuspectSuccess]) -> tuple[Suspicion, ...]:
    """Groups the findings by kind, with samples and a fix, for the user to read."""
    by_kind = defaultdict(list)
    for suspect in suspects:
        by_kind[suspect.kind].append(suspect)
    return tuple(
        Suspicion(
            kind=kind,
            what=what,
            mend=mend,
            flagged=sum(suspect.flagged for suspect in by_kind[kind]),
            samples=tuple(
                sample(c.task, all_it_did(c.attempt.episode), next(iter(c.task.references), None))
                for c in by_kind[kind][:_SAMPLES]
            ),
        )
        for kind, (what, mend) in _KINDS.items()
        if kind in by_kind
    )


def ungrounded_arguments(task: Task, answer: Message | None = None) -> list[tuple[Call, str]]:
    """Lists the arguments of an answer, or else the reference, that the request does not give."""
    if not (calls := (answer or task.references[0]).calls):
        return []
    support = Support(task.request.texts())
    return [(call, name) for call in calls for name in support.ungrounded(call, task.request.tools)]


def _echoes(task: Task, answer: Message) -> bool:
    asked, said = set(words(task.request.user_text())), set(words(answer.content))
    return said <= asked and len(said) >= max(_ECHO_WORDS, _ECHOED * len(asked))


def _strayed(task: Task, episode: Episode, harness: Harness) -> str:
    if task.skill in episode.loaded and task.skill not in episode.followed:
        return f"it loaded the skill {task.skill}, and did not follow it"
    for event in episode.events if harness.named(episode.specialist).runbook.states else ():
        if event.call and event.outcome == "refused":
            return f"it called {event.call.name} where that is not allowed"
        if event.kind == "blocked":
            return "it tried to answer before the runbook allows that"
    return ""


def _customs(taught: Sequence[Task]) -> Json:
    """Maps each `tool.argument` to the values that references give it without being asked."""
    customs = defaultdict(list)
    for task in taught:
        for call, name in ungrounded_arguments(task):
            customs[f"{call.name}.{name}"].append(call.arguments[name])
    return dict(customs)


def _invented(
    task: Task, episode: Episode, harness: Harness, customs: Callable[[], Json]
) -> list[str]:
    """Lists the made-up arguments of the calls that worked: no success rests on a failed call."""
    worked = [*(event.call for event in episode.events if event.worked), *episode.answer.calls]
    return [
        f"{call.name}.{name}"
        for call, names in ungrounded(task, episode, harness)
        for name in names
        if call in worked and call.arguments[name] not in customs().get(f"{call.name}.{name}", ())
    ]


def _listed(answer: Message, tasks: Sequence[Task]) -> int:
    """Counts these tasks' different references that the answer contains, none within another."""
    said = set(gist(answer))
    held = {frozenset(gist(task.references[0])) for task in tasks if task.references}
    held = {each for each in held if each <= said}
    return sum(not any(other < each for other in held) for each in held)
