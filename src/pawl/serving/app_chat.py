"""The conversation behind `pawl ask` and `pawl chat`, where the pair is an application's."""

from pawl.agent.loop import EpisodeOptions
from pawl.agent.scheduler import run_one
from pawl.agent.tools.toolbox import ToolPolicy
from pawl.app.rollout import AppRollout
from pawl.app.session import AppSession
from pawl.core.episodes import Step
from pawl.core.messages import Request
from pawl.project.results import Answer
from pawl.project.runtime import Runtime


class AppChat:
    """Calls the application once for each message, in one worker. It lasts until it is closed."""

    def __init__(
        self,
        runtime: Runtime,
        pair: str,
        app: AppRollout,
        policy: ToolPolicy,
        options: EpisodeOptions,
    ) -> None:
        self._pair, self._mixture = pair, runtime.mixture(pair)
        self._executor = runtime.models.executor_for(pair)
        pool = app.pools(self._executor.identity.digest())
        self._session = AppSession(pool, pair, self._mixture, policy, options)
        self._is_started = False

    def say(self, request: Request) -> Answer:
        """Answers the request's last message. Only the first turn reads the rest of it."""
        session, seen = self._session, len(self._session.events)
        turn = session.reply(request.user_text()) if self._is_started else session.start(request)
        self._is_started = True
        message = run_one(self._executor, turn)
        return Answer(
            pair=self._pair,
            specialist=self._mixture.harness.default.name,
            message=message,
            finish=session.steps[-1].finish if session.steps else "stop",
            ending=session.ending,
            events=tuple(session.events[seen:]),
        )

    @property
    def steps(self) -> tuple[Step, ...]:
        return tuple(self._session.steps)

    def close(self) -> None:
        self._session.close()
