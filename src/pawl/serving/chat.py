"""The conversation behind `pawl ask`, `pawl chat` and `Workspace.chat`."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Self

from pawl.agent.loop import EpisodeOptions
from pawl.agent.scheduler import Work, run_one
from pawl.agent.session import Mixture, Session
from pawl.agent.templates import missing_variables
from pawl.agent.tools.toolbox import ToolPolicy
from pawl.core.episodes import Event, Step
from pawl.core.errors import InputError
from pawl.core.messages import Message, Request, user, valid_text
from pawl.core.users import MemorySnapshot
from pawl.project import memory
from pawl.project.results import Answer
from pawl.project.runtime import Runtime
from pawl.project.sets import load_set
from pawl.rollout.episode import opened, users_code
from pawl.rollout.pairs import uncached_embeddings
from pawl.serving.app_chat import AppChat
from pawl.store.users import user_store


class Chat:
    """A conversation with a pair, whose real tools are run. Use it in a `with` block."""

    def __init__(
        self,
        runtime: Runtime,
        pair: str,
        name: str | None,
        seed: int,
        watch: Callable[[Event], None] | None,
        pin: str = "",
    ) -> None:
        runtime.pairs.harness(pair).named(pin)
        self._runtime, self._pair, self._user = runtime, pair, name
        self._options = EpisodeOptions(seed, self._snapshot(), watch=watch, pin=pin)
        self._policy = ToolPolicy("serve", runtime.toolbox(pair))
        self._session: Session | None = None
        self._said: list[str] = []
        self._open = ExitStack()
        self._earlier: tuple[Message, ...] = ()
        self._app: AppChat | None = None
        if app := runtime.application(pair):
            self._app = AppChat(runtime, pair, app, self._policy, self._options)
            self._open.callback(self._app.close)
        self._variables: dict[str, str] = {}
        self.example = ""
        """In a workspace with an environment: what this scenario's own user would ask."""
        if environment := runtime.own_environment():
            if environment.listed is None:
                task = environment.task(seed, environment.difficulties[0])
            else:  # Any other item may be sealed, now or later.
                practice = [task for task in load_set(runtime.store, "practice") if task.instance]
                task = practice[seed % len(practice)]
            scenario = self._open.enter_context(opened(lambda _: environment, task))
            self._policy.enter(scenario, users_code)
            self.example = task.request.user_text()
            self._earlier = tuple(m for m in task.request.messages if m.role == "system")

    def resume(self, earlier: Sequence[Message]) -> None:
        """Puts the messages of an earlier conversation before the first that is said here."""
        self._earlier += tuple(earlier)

    def say(self, text: str, variables: Mapping[str, str] | None = None) -> Answer:
        """Sends the user's next message, and returns the pair's answer.

        `variables` fill the pair's template, or are an application's `fields`. They go with the
        first message, and hold from then on.
        """
        given = {name: valid_text(value) for name, value in (variables or {}).items()}
        if given and self._session and given != self._variables:
            raise InputError("a chat's variables cannot change", mend="Open another chat.")
        self._variables = given or self._variables
        text = valid_text(text).strip()
        if not text:
            raise InputError("there is nothing to ask", mend='Give some text: pawl ask "..."')
        request = Request(messages=(*self._earlier, user(text)), variables=self._variables)
        if self._app:
            return self._app.say(request)
        session = self._session
        events = len(session.events) if session else 0
        if session is None:
            session = Session(self._mixture(), self._policy, self._options)
            self._open.callback(session.close)
        snapshot = self._options.snapshot.model_copy(update={"memories": self._snapshot().memories})
        session.options = replace(self._options, snapshot=snapshot)
        executor = self._runtime.models.executor_for(self._pair)
        self._said.append(text)
        try:
            with uncached_embeddings():
                turn = session.reply(text) if session.started else self._start(session, request)
                message = run_one(executor, turn)
        finally:
            made = tuple(session.events[events:])
            # Start afresh after an overflow, or if a hook blocked the only request so far.
            self._session = session if session.steps and not session.overflow() else None
            if self._user is not None and session.started:
                policy, memories = session.loop.agent.specialist.memory, self._runtime.memories
                memory.keep(memories, self._user, made, policy, self._pair, self._said)
        if overflow := session.overflow():
            raise InputError(overflow, mend="Shorten it.")
        return Answer(
            pair=self._pair,
            specialist=session.route.specialist,
            route=session.route.why,
            message=message,
            finish=session.loop.finish,
            ending=session.loop.ending,
            events=made,
        )

    @property
    def app_steps(self) -> tuple[Step, ...]:
        """The replies of the model that an application has had. Other pairs have none."""
        return self._app.steps if self._app else ()

    def close(self) -> None:
        """Ends the conversation, and closes its scenario or application."""
        self._open.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _mixture(self) -> Mixture:
        """Returns the pair with the user's own adapter, or says why that is not used."""
        mixture = self._runtime.mixture_for(self._pair, self._user)
        own = self._user and user_store(self._runtime.store.path, self._user).released()
        if own and own[1].adapter not in mixture.adapters.values():
            self._runtime.progress.note(
                f"{self._user}'s adapter was gated under another pair, so this one does not use it."
            )
        return mixture

    def _start(self, session: Session, request: Request) -> Work[Message]:
        routed = yield from session.prepare(request)
        if missing := missing_variables(routed.agent.specialist, self._variables):
            raise InputError(
                f"the prompt's template needs a value for {', '.join(missing)}",
                mend=f"Give each as in --var {shlex.quote(f'{missing[0]}=TEXT')}.",
            )
        turn = session.start(routed)
        self._runtime.tell_of_missing(self._pair, routed.route.specialist, session.loop.tools)
        return (yield from turn)

    def _snapshot(self) -> MemorySnapshot:
        return MemorySnapshot() if self._user is None else self._runtime.memories.get(self._user)
