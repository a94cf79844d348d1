"""Plays an application's episodes for the runner, with an environment's tools if a task has one."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field

from pawl.agent.loop import EpisodeOptions
from pawl.agent.scheduler import Work
from pawl.agent.tools.toolbox import ToolPolicy
from pawl.app.pool import WorkerPool
from pawl.app.session import AppSession
from pawl.core.episodes import Episode
from pawl.core.errors import OutageError
from pawl.core.messages import assistant
from pawl.core.scenarios import ends_itself
from pawl.core.tasks import Task
from pawl.rollout.episode import Rollout, ScoredEpisode, converse, opened, score_of, users_code


@dataclass
class AppRollout:
    """One pair's application, as the runner's `Application`."""

    identity: str
    pools: Callable[[str], WorkerPool]
    """The pair's workers, given the executor. They are started only when an episode is played."""
    most: int
    on_end: Callable[[Episode], None]
    crashed: dict[str, bytes] = field(default_factory=dict)

    def at_once(self, executor: str) -> int:
        return min(self.most, self.pools(executor).room())

    def play(self, rollout: Rollout, task: Task, options: EpisodeOptions) -> Work[ScoredEpisode]:
        policy = ToolPolicy("decide" if rollout.probing else "practise")
        pool = self.pools(rollout.executor)
        session = AppSession(pool, rollout.pair, rollout.mixture, policy, options)
        scenario, score, outage, refused = None, None, "", False
        try:
            with ExitStack() as stack:
                if task.instance and not rollout.probing:
                    scenario = stack.enter_context(opened(rollout.environments, task))
                    policy.enter(scenario, users_code)
                stack.callback(session.close)
                answer = yield from session.start(task.request)
                if scenario is not None:
                    answer = yield from converse(session, policy, scenario, task, answer)
                    is_scored = session.ending == "answered" or ends_itself(scenario)
                    if is_scored and session.ending not in ("crashed", "time"):
                        score = score_of(scenario, answer)
        except OutageError as error:
            answer, outage, refused = assistant(), str(error) or "an outage", error.is_refusal
        episode = Episode(
            pair=rollout.pair,
            task=task.id,
            seed=options.seed,
            executor=rollout.executor,
            specialist=rollout.mixture.harness.default.name,
            steps=tuple(session.steps),
            answer=answer,
            events=tuple(session.events),
            ending="outage" if outage else session.ending,
            tools=policy.tools,
        )
        if not rollout.probing or episode.ending == "crashed":
            self.on_end(episode)
        return ScoredEpisode(episode, score, outage=outage, refused=refused)
