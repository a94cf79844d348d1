"""A conversation with a pair, whose real tools are run."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Self

from pawl.core.episodes import Event
from pawl.core.errors import InputError
from pawl.core.memories import Snapshot
from pawl.core.messages import Request, user, valid_text
from pawl.harness.acting import Acting
from pawl.harness.reach import Reach
from pawl.harness.thinking import Setting
from pawl.harness.turns import run_one
from pawl.trial.embeddings import unkept
from pawl.trial.scenes import users_code
from pawl.workspace import remembering
from pawl.workspace.results import Answer
from pawl.workspace.runtime import Runtime


class Chat:
    """The context and the REPL last until it is closed."""

    def __init__(
        self,
        runtime: Runtime,
        pair: str,
        name: str | None,
        seed: int,
        watch: Callable[[Event], None] | None,
    ) -> None:
        self._runtime, self._pair, self._user = runtime, pair, name
        self._setting = Setting(seed, self._snapshot(), watch=watch)
        self._reach = Reach("serve", runtime.toolbox(pair))
        self._acting: Acting | None = None
        self._said: list[str] = []
        self._open = ExitStack()
        self.example = ""
        """In a workspace with an environment: what this scenario's own user would ask."""
        if environment := runtime.own_environment():
            task = environment.task(seed, environment.difficulties[0])
            scenario = environment.open(task)
            self._open.callback(scenario.close)
            self._reach.enter(scenario, users_code)
            self.example = task.request.user_text()

    def say(self, text: str) -> Answer:
        text = valid_text(text).strip()
        if not text:
            raise InputError("there is nothing to ask", mend='Give some text: pawl ask "..."')
        first = self._acting is None
        acting = self._acting = self._acting or self._begin(text)
        acting.memories = self._snapshot().memories
        events, steps = 0 if first else len(acting.main.events), len(acting.steps)
        executor = self._runtime.executor_for(self._pair)
        self._said.append(text)
        try:
            with unkept():
                message = run_one(executor, acting.turn(None if first else text))
        finally:
            if not acting.steps or acting.ending == "context":
                self._acting = None  # The model is never to read a request that no hook let by.
            if self._user is not None:
                policy, made = acting.agent.specialist.memory, acting.main.events[events:]
                memories = self._runtime.memories
                remembering.keep(memories, self._user, made, policy, self._pair, self._said)
        if acting.ending == "context":
            raise InputError(
                f"with the harness the request is {acting.steps[-1].prompt_tokens:,} tokens, more "
                "than the model can read",
                mend="Shorten it.",
            )
        return Answer(
            pair=self._pair,
            specialist=acting.agent.specialist.name,
            message=message,
            finish=acting.steps[-1].finish if acting.steps[steps:] else "stop",
            ending=acting.ending,
            events=tuple(acting.main.events[events:]),
        )

    def close(self) -> None:
        self._open.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _begin(self, text: str) -> Acting:
        agent, request = self._runtime.agent(self._pair), Request(messages=(user(text),))
        with unkept():
            acting = Acting(agent, request, agent.nearest([request])[0], self._reach, self._setting)
        self._open.callback(acting.close)
        self._runtime.tell_of_missing(self._pair, acting.tools)
        return acting

    def _snapshot(self) -> Snapshot:
        return Snapshot() if self._user is None else self._runtime.memories.get(self._user)
