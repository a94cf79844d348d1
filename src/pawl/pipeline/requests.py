"""Estimates the requests that a command will send to each endpoint, and tells the user first.

What an episode takes is measured on a few tasks, since only a run shows how many requests an agent
or an application makes. An executor announces whatever goes beyond the estimate as it comes.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil
from statistics import fmean
from typing import TYPE_CHECKING, Self

from pawl.core.digests import canonical
from pawl.core.executors import Executor
from pawl.core.messages import Message, assistant
from pawl.core.prompts import prompt_texts
from pawl.core.tasks import Checker, Task
from pawl.project.models import Models
from pawl.rollout.episode import ScoredEpisode
from pawl.rollout.judge import ALIKE_PROBES, ModelJudge, grader_of
from pawl.rollout.judge_prompts import BYTES_IN_A_TOKEN, JudgePrompt, how_good, which_is_better

if TYPE_CHECKING:
    from pawl.backends.endpoint.executor import EndpointModel

PILOT = 8
"""How many tasks are run before the estimate."""
_PROBES = "probes of the model"


@dataclass(frozen=True)
class Load:
    """What one piece of work sends, such as an episode."""

    requests: float = 1
    read: float = 0
    written: float = 0
    """The tokens of all its prompts, and of all its replies."""

    @classmethod
    def of_question(cls, questions: Sequence[JudgePrompt[object]]) -> Self:
        """Returns the mean of these questions to a judge."""
        return cls(1, fmean(q.read_tokens for q in questions), questions[0].reply_tokens)


_PROBE = Load(1, 20, 20)


@dataclass(frozen=True)
class Pilot:
    """A pair's episodes on a few tasks, which stand for all."""

    pair: str
    tasks: Sequence[Task]
    episodes: Sequence[ScoredEpisode] = ()

    @property
    def answers(self) -> list[tuple[Task, Message]]:
        given = [each.episode.answer for each in self.episodes] or [assistant()] * len(self.tasks)
        return list(zip(self.tasks, given, strict=True))

    @property
    def load(self) -> Load:
        """Returns the mean episode. Where a server counts no tokens, their bytes tell."""
        ran = [each.episode for each in self.episodes if each.episode.ending != "outage"]
        steps = [step for episode in ran for step in episode.steps]
        each = len(steps) / len(ran) if ran else 1
        if read := sum(step.prompt_tokens for step in steps):
            return Load(each, read / len(ran), (sum(s.tokens for s in steps) - read) / len(ran))
        asked = fmean(len(canonical(task.request.to_json())) for task in self.tasks)
        said = fmean(len(answer.text().encode()) for _, answer in self.answers)
        return Load(each, each * asked / BYTES_IN_A_TOKEN, said / BYTES_IN_A_TOKEN)


class RequestPlan:
    """Adds up the work ahead, for each model at an endpoint. Other executors cost no request."""

    def __init__(self, models: Models, times: int = 1) -> None:
        """All the work is done so many `times`."""
        self._models, self._times = models, times
        self._work: dict[EndpointModel, list[tuple[str, float, Load]]] = defaultdict(list)

    def add(
        self, executor: Executor, purpose: str, count: float, each: Load, *, probed: bool = True
    ) -> None:
        """A pair's model and a judge's are `probed` before their first request."""
        if count > 0 and (model := self._models.endpoint_behind(executor)):
            if probed:
                model.identity()  # Now, so that the estimate holds those probes.
            self._work[model].append((purpose, self._times * count, each))

    def add_episodes(self, pair: str, purpose: str, count: float, like: Pilot) -> None:
        """Adds episodes that go as the pilot's did, but for the length of the pair's prompts."""
        load, longer = like.load, self._prompt_bytes(pair) - self._prompt_bytes(like.pair)
        each = replace(load, read=max(0, load.read + load.requests * longer / BYTES_IN_A_TOKEN))
        self.add(self._models.executor_for(pair), purpose, count, each)

    def add_grades(
        self, checker: Checker, tasks: Sequence[Task], like: Pilot, times: float = 1
    ) -> None:
        """Adds a grade for an answer to each of the tasks that a judge scores."""
        graded = defaultdict[int, list[ModelJudge]](list)
        for task in tasks:
            if judge := grader_of(checker, task):
                graded[id(judge)].append(judge)
        for judge, *more in graded.values():
            each = Load.of_question([how_good(judge.rubric, *pair) for pair in like.answers])
            self.add(judge.executor, "grades", times * (1 + len(more)), each)

    def add_comparisons(self, judge: ModelJudge, purpose: str, count: float, like: Pilot) -> None:
        """Adds choices between two answers, each of which is asked in both orders."""
        asked = [which_is_better(judge.rubric, task.request, a, a) for task, a in like.answers]
        self.add(judge.executor, purpose, 2 * count, Load.of_question(asked))

    def add_identity_checks(self, executor: Executor, rounds: int) -> None:
        if model := self._models.endpoint_behind(executor):
            self.add(executor, _PROBES, rounds * model.probes_in_a_round, _PROBE)

    def add_likeness_check(self, judge: Executor, own: Executor) -> None:
        """Adds the questions that show whether a judge is the pair's own model."""
        for executor in (judge, own):
            self.add(executor, _PROBES, ALIKE_PROBES, _PROBE)

    def announce(self) -> None:
        """Tells the user of each model's requests, unless an earlier estimate covers them."""
        for model, work in self._work.items():
            counts = defaultdict[str, float](float)
            for purpose, count, each in work:
                counts[purpose] += count * each.requests
            model.announce(
                {purpose: ceil(count - 1e-9) for purpose, count in counts.items()},
                read=sum(count * each.read for _, count, each in work),
                written=sum(count * each.written for _, count, each in work),
            )

    def _prompt_bytes(self, pair: str) -> int:
        texts = prompt_texts(self._models.pairs.harness(pair).default)
        return sum(len(text.encode()) for text in texts.values())
