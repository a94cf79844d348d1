"""All that the loop may touch: practice and dev tasks, the pairs, and the trainer.

The loop gets scores from these, and never a hidden reference or a sealed task. `pipeline.contexts`
builds one `LoopContext` for each specialist.
"""

import copy
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

from pawl.agent.agent import Agent
from pawl.agent.app_calls import passes_on_last_reply
from pawl.core.episodes import Episode, Step
from pawl.core.errors import OutageError
from pawl.core.executors import Capabilities, Embedder, Trainer
from pawl.core.harness import ModelRef, Sampling, Specialist
from pawl.core.messages import Message, Request, Tool
from pawl.core.progress import Progress, Silent
from pawl.core.record import Json
from pawl.core.tasks import UNCHECKED, Task, TaskGenerator
from pawl.improve.journal import Journal
from pawl.improve.pace import timed_run
from pawl.improve.proposals import Proposer
from pawl.improve.records import Attempt, Measured
from pawl.improve.routing import misrouted_tasks
from pawl.improve.self_checks import SelfChecks
from pawl.improve.settings import ImproveSettings
from pawl.rollout.demonstrations import from_transcript, play_solution, tool_lists
from pawl.rollout.judge import grading_tokens
from pawl.rollout.pairs import Pairs
from pawl.rollout.replays import Replayer
from pawl.rollout.runner import RolloutRunner
from pawl.rollout.scoring import cached_feedback, score_all

FIRST_ROUND = 16
"""How many dev tasks a pair is first measured on, where the budget allows it."""
FEWEST_ON_DEV = 4
"""How many it is measured on whatever the budget, if the generation needs it."""
PILOT = 2
"""How many it is measured on first, where an episode may be costly."""
# A server answers several requests in the time of one, so a narrower batch says little of its pace.
_SIDE_BY_SIDE = 8
_DISLIKED = "A user was given this very answer and disliked it, so it scores 0."


class PracticeSet:
    """The practice tasks, and the loop's only way to the checker.

    So only a pair's own answers are ever scored.
    """

    def __init__(
        self,
        runner: RolloutRunner,
        tasks: Iterable[Task],
        pass_mark: float,
        rubric: str = "",
        *,
        is_app: bool = False,
    ) -> None:
        self._runner, self._pass_mark = runner, pass_mark
        self.rubric = rubric
        """What a model judge of these tasks is told makes an answer good. Empty: there is none."""
        self.is_app = is_app
        self.answers: dict[str, Message] = {}
        """An application's taught references. They are no reply of the model's, and so its tasks
        are attempted as those with none are."""
        self._whole: dict[str, Task] = {}
        self.tasks: dict[str, Task] = {}
        """By id: the user's and those that the loop made, each without what is hidden."""
        self.adopt(tasks)
        asked = {name: task for name, task in self.tasks.items() if not task.transcript}
        self.given = {name: task for name, task in asked.items() if task.checker != UNCHECKED}
        """The user's that can be checked."""
        self.unchecked = [task for task in asked.values() if task.checker == UNCHECKED]
        self.taught = [task for task in self.given.values() if task.references]
        self.checker = runner.checker.identity
        self.width = runner.width
        self._tells_of_outage = True

    @cached_property
    def demonstrations(self) -> dict[str, Episode]:
        """By task: the transcripts, and the taught solutions that score in today's environment."""
        found, environments = {}, self._runner.environments
        drawn = [
            (environments(t.instance.environment), t) for t in self.given.values() if t.instance
        ]
        for environment, task in drawn:
            if task.demonstrated and (played := play_solution(environment, task)).score:
                found[task.id] = played.episode
        if lost := sum(task.demonstrated for _, task in drawn) - len(found):
            self._runner.progress.note(
                f"Warning: {lost:,} of the taught solutions no longer score, and are not learnt. "
                "Make solution() agree with score()."
            )
        if transcripts := [task for task in self.tasks.values() if task.transcript]:
            lists = tool_lists(environments, list(self.given.values()))
            found |= {task.id: from_transcript(task, _fitting(task, lists)) for task in transcripts}
        return found

    def adopt(self, tasks: Iterable[Task]) -> None:
        """Adds tasks that the loop made, so that they can be attempted."""
        for task in tasks:
            if (name := task.id) not in self._whole:
                self._whole[name], self.tasks[name] = task, _without_hidden_answer(task)
                if self.is_app and (references := self.tasks[name].references):
                    self.answers[name] = references[0]
                    self.tasks[name] = task.model_copy(update={"references": ()})

    def attempt(
        self,
        pair: str,
        tasks: Sequence[Task],
        doing: str,
        *,
        seed: int = 0,
        sampling: Sampling | None = None,
        avoid: Sequence[Sequence[Episode]] | None = None,
    ) -> list[Attempt]:
        """Runs the pair on the tasks, with this specialist answering, and scores each episode."""
        whole = [self._whole[task.id] for task in tasks]
        judged = self._runner.run(pair, whole, doing, seed=seed, sampling=sampling, avoid=avoid)
        if self._tells_of_outage and (why := next((j.outage for j in judged if j.outage), "")):
            self._runner.progress.note(f"Warning: a try got no score: {why}")
            self._tells_of_outage = False
        both = zip(whole, judged, strict=True)
        scored = ((j, 0.0 if task.is_disliked(j.episode.answer) else j.score) for task, j in both)
        return [
            Attempt(episode=j.episode, score=score, passed=(score or 0) >= self._pass_mark)
            for j, score in scored
        ]

    def repeats(self, attempt: Attempt) -> bool:
        """Tells whether an attempt gave an answer that a user disliked."""
        task = self._whole.get(attempt.task)
        return task is not None and task.is_disliked(attempt.episode.answer)

    def feedback(self, attempt: Attempt) -> str:
        """Returns the judge's reasons for an attempt's score, or the checker's own feedback.

        It is empty where the reference is hidden, since either may quote it.
        """
        task, runner = self._whole.get(attempt.task), self._runner
        if task is None or not task.taught or attempt.signal:
            return ""
        reasons = cached_feedback(task, attempt.episode.answer, runner.checker, runner.cache)
        return f"{_DISLIKED}\n{reasons}".strip() if self.repeats(attempt) else reasons

    def can_correct(self, attempt: Attempt) -> bool:
        """Tells whether an application's last call can be taught the task's reference."""
        return attempt.task in self.answers and passes_on_last_reply(attempt.episode)

    def misrouted(self, pair: str, tasks: Sequence[Task]) -> dict[str, str]:
        """Maps the ids of the tasks that are routed to another specialist to its name."""
        router, own = self._runner.mixtures(pair).router, self._runner.pin
        return misrouted_tasks(router, own, tasks) if own else {}

    def served(self, pair: str, tasks: Sequence[Task], doing: str) -> list[Attempt]:
        """Attempts the tasks with whichever specialist the router chooses."""
        return self.through(replace(self._runner, pin="")).attempt(pair, tasks, doing)

    def through(self, runner: RolloutRunner) -> "PracticeSet":
        """Returns these tasks, to be attempted by another runner."""
        other = copy.copy(self)
        other._runner, other._tells_of_outage = runner, False  # A teacher tells of its own cap.
        return other

    def replayer(self, left: Callable[[], float]) -> Replayer:
        """Returns what the audit probes an environment with, while checks are `left`."""
        return Replayer(self._runner.environments, self._runner.cache, self._runner.checks, left)

    def also_passes(self, task: Task, attempt: Attempt) -> bool:
        """Tells whether the checker passes, on this task, the answer given to another."""
        runner, asked = self._runner, [(self._whole[task.id], attempt.episode.answer)]
        [score] = score_all(asked, runner.checker, runner.cache, runner.checks, Silent())
        return not isinstance(score, OutageError) and score >= self._pass_mark


class DevSet:
    """The dev tasks, on which the loop measures pairs to choose among them."""

    def __init__(
        self, runner: RolloutRunner, tasks: Sequence[Task], past: Iterable[Journal]
    ) -> None:
        self._runner = runner
        self._tasks = tasks
        self.width = runner.width
        self.run_by = Counter[str]()
        """How many tasks each pair is known to have run. Those cost nothing again."""
        self.has_played = False
        """Whether any episode that was measured here was played, and not read from the cache."""
        self.is_served = False
        """Whether a server or an endpoint answered the last pair that was measured."""
        for journal in past:
            self.remember(journal)

    def remember(self, journal: Journal) -> None:
        """Notes how many tasks each pair has run in a generation's searches."""
        for ranked in (each for search in journal.searches() for each in search.field):
            self.run_by |= Counter({ranked.measured.pair: len(ranked.measured.scores)})

    def __len__(self) -> int:
        return len(self._tasks)

    @property
    def requests(self) -> list[Request]:
        """Lists the dev requests, only so that nothing that the loop makes repeats one."""
        return [task.request for task in self._tasks]

    @cached_property
    def unanswered(self) -> list[Task]:
        """Lists the dev tasks with nothing of their answers, for the same purpose."""
        return [
            Task(request=t.request, instance=t.instance, memories=t.memories) for t in self._tasks
        ]

    def ahead(self, pairs: Sequence[str], count: int) -> None:
        """Runs these pairs side by side, if there is a cluster, before each is measured."""
        self._runner.ahead(pairs, self._tasks[:count], f"Trying {len(pairs)} candidates")

    def measure(self, pair: str, count: int, doing: str, *, afresh: bool = False) -> Measured:
        """Returns the pair's scores and cost on the first `count` tasks.

        With `afresh` it plays them again, and its earlier timings are forgotten.
        """
        judged, seconds = timed_run(self._runner, pair, self._tasks[:count], doing, afresh=afresh)
        if all(j.score is None and not j.diverged for j in judged):
            raise OutageError(f"the checker scored none of {len(judged)} tasks. {judged[0].outage}")
        self.run_by[pair] = max(self.run_by[pair], len(judged))
        self.has_played |= not all(j.cached for j in judged)
        self.is_served = any(step.seconds for j in judged for step in j.episode.steps)
        answers = zip(self._tasks, (j.episode.answer for j in judged), strict=False)
        return Measured(
            pair=pair,
            # For choosing, an answer that breaks the checker is no better than a wrong one.
            scores=tuple(j.score or 0.0 for j in judged),
            seconds=seconds,
            tokens=sum(j.episode.tokens for j in judged) / len(judged),
            steps=sum(len(j.episode.steps) for j in judged) / len(judged),
            grading=sum(grading_tokens(self._runner.checker, *a) for a in answers) / len(judged),
        )

    def survey(
        self,
        pair: str,
        doing: str,
        *,
        seconds: float = math.inf,
        tokens: float = math.inf,
        checks: float = math.inf,
    ) -> Measured:
        """Measures a pair on the tasks that it has run, or on a first round, within these limits.

        Under a limit it begins with two tasks, since an episode may take minutes. With no seconds
        at all it stops after those.
        """
        most, known = int(min(FIRST_ROUND, max(FEWEST_ON_DEV, checks))), self.run_by[pair]
        count = max(known, most if min(seconds, tokens) == math.inf else PILOT)
        while True:
            measured = self.measure(pair, count, doing)
            limits = ((seconds, measured.seconds), (tokens, measured.cost("tokens")))
            fitting = min(limit / cost if cost else math.inf for limit, cost in limits)
            fewest = FEWEST_ON_DEV
            if self.is_served and seconds != math.inf:
                fewest = PILOT + _SIDE_BY_SIDE
            wanted = int(min(len(self), most, max(fewest, fitting)))
            if wanted <= count or not seconds:
                return measured
            count = wanted


def _fitting(shown: Task, lists: Sequence[tuple[Tool, ...]]) -> tuple[Tool, ...]:
    """Returns the first list of tools that has the most of those that a transcript calls."""
    called = {call.name for message in shown.transcript for call in message.calls}
    return max(lists, key=lambda tools: len(called & {t.name for t in tools}), default=())


def _without_hidden_answer(task: Task) -> Task:
    """Strips a hidden reference, and the other cells and checker that could give it away."""
    if task.taught or task.checker == UNCHECKED:
        return task
    hidden: Json = {"references": (), "fields": {}, "checker": task.checker and "hidden"}
    return task.model_copy(update=hidden)


Writer = Callable[[str, Sequence[str], int], Iterable[str]]
"""Given the pair at work, instructions and a seed: a model's reply to each, in their order."""


@dataclass(frozen=True)
class Brief:
    """One request to the reflector."""

    text: str
    grammar: str
    """Holds the reply to its form, where the executor can."""
    max_tokens: int


class Teacher(Protocol):
    """Another model, which attempts practice tasks under a cap."""

    def describe(self) -> str:
        """Says who it is and what it may still spend. Raises if there is no such model."""

    def runner(self, pair: str) -> RolloutRunner:
        """Returns a runner that plays the pair's episodes on the teacher."""

    def stopped(self) -> str:
        """Says why it can be asked no more, if a cap has been reached."""


@dataclass(frozen=True)
class LoopContext:
    """What the loop works with, for one specialist."""

    practice: PracticeSet
    dev: DevSet
    pairs: Pairs
    trainer: Trainer | None
    """None on an endpoint."""
    dialect: Capabilities
    embedders: Callable[[ModelRef], Embedder]
    embedder: Callable[[], ModelRef | None]
    """The embedder that a new harness may use, if one can be had."""
    generator: TaskGenerator | None
    writer: Writer | None
    proposers: Sequence[Proposer]
    """Those that the user named."""
    signals: SelfChecks
    settings: ImproveSettings
    progress: Progress
    name: str = ""
    """Of the specialist that is worked on, and whose tasks these are. Empty: the default."""
    reflector: Callable[[Brief], Step] | None = None
    """Raises `OutageError` if the model does not answer."""
    teacher: Teacher | None = None
    ways_out: Callable[[], Iterable[str]] = tuple
    """What the user can try if no attempt passes."""

    def specialist(self, pair: str) -> Specialist:
        return self.pairs.harness(pair).named(self.name)

    def adapter(self, pair: str) -> str | None:
        return self.pairs.get(pair).adapters.get(self.specialist(pair).name)

    def agent(self, specialist: Specialist) -> Agent:
        return Agent(specialist, None, self.dialect, self.embedders)

    def vary(self, pair: str, specialist: Specialist, adapter: str | None = None) -> str:
        """Stores the pair with this specialist's harness, and perhaps its adapter, replaced."""
        parts = self.pairs.get(pair)
        adapters = parts.adapters | ({specialist.name: adapter} if adapter else {})
        harness = self.pairs.harness(pair).with_specialist(specialist)
        return self.pairs.put(parts.base, harness, adapters)
