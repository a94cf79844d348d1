"""One served turn: what a client asks for, how it is run, and how it ended."""

import secrets
import time
from collections.abc import Callable
from contextlib import closing
from copy import copy
from dataclasses import dataclass, field, replace

from pawl.agent.agent import Agent
from pawl.agent.loop import EpisodeOptions
from pawl.agent.overrides import apply_overrides
from pawl.agent.retrieval import Neighbours
from pawl.agent.routing.router import Route
from pawl.agent.scheduler import Work
from pawl.agent.session import RoutedRequest, Session
from pawl.agent.streaming import DeltaEmitter
from pawl.agent.tools.toolbox import ToolPolicy
from pawl.core.episodes import Ending, Event, Finish, Step, StreamEvent, TurnStarted
from pawl.core.errors import OutageError, ParameterError, ReplyError
from pawl.core.harness import Overrides
from pawl.core.messages import Message, Request
from pawl.project import memory
from pawl.project.runtime import Runtime
from pawl.serving.loading import LoadedPair


@dataclass(frozen=True)
class TurnRequest:
    """A client's request, with who sent it and the parameters that came with it."""

    request: Request
    id: str = field(default_factory=lambda: secrets.token_hex(16))
    user: str | None = None
    key: str = ""
    """The name of the API key that it came with."""
    trusted: bool = False
    """Whether a person vouches for the key's `user`: it is bound to one, or is trusted."""
    pair: str | None = None
    """None: the service chooses."""
    specialist: str | None = None
    """None: the router chooses."""
    seed: int = 0
    overrides: Overrides = field(default_factory=Overrides)
    recorded: bool = True
    """False: the caller asks that it be kept out of the traffic."""
    shadow: bool = False
    """True: nobody waits for it. It calls only tools that are marked safe, and writes no memory."""


@dataclass(frozen=True)
class TurnResult:
    """A finished turn. Unlike an episode, it belongs to no task and has no score."""

    order: TurnRequest
    pair: str
    specialist: str
    message: Message
    finish: Finish = "stop"
    ending: Ending = "answered"
    events: tuple[Event, ...] = ()
    steps: tuple[Step, ...] = ()
    seconds: float = 0
    """The time since the request arrived."""
    outside: tuple[str, ...] = ()
    """What the caller changed from that which was gated, and `model` if a fallback answered."""
    route: Route | None = None
    thinking: str = ""
    """What the model thought on the way, as far as the client may see it."""

    @property
    def prompt_tokens(self) -> int:
        return sum(step.prompt_tokens for step in self.steps)

    @property
    def reply_tokens(self) -> int:
        return sum(step.tokens for step in self.steps) - self.prompt_tokens

    @property
    def thinking_tokens(self) -> int:
        return sum(step.thinking_tokens for step in self.steps)

    @property
    def is_blocked(self) -> bool:
        """Whether a hook blocked the request before the model read it."""
        return not self.steps and self.ending == "answered"


Listen = Callable[[StreamEvent], None]

OwnCorrections = Callable[[TurnRequest, str], Neighbours]
"""Finds the user's own corrections of requests like this one, given the specialist's name."""


def run_turn(
    runtime: Runtime,
    order: TurnRequest,
    loaded: LoadedPair,
    listen: Listen | None,
    since: float,
    own_corrections: OwnCorrections,
) -> Work[TurnResult]:
    """Runs a turn in a `Session`, with the client's parameters and the user's own memory."""
    pair, toolbox = loaded.pair, loaded.toolbox
    mixture = runtime.mixture_for(pair, order.user)
    if order.specialist is not None and order.specialist not in mixture.names:
        cause = f"there is no specialist named {order.specialist!r:.80}"
        mend = f"There are: {', '.join(mixture.names)}."
        raise ParameterError("model", cause, mend=mend, code="model_not_found")
    policy = ToolPolicy("practise" if order.shadow else "serve", toolbox, hooks=not order.shadow)
    options = EpisodeOptions(order.seed, watch=listen, pin=order.specialist or "")
    emitter = DeltaEmitter(listen)
    session = Session(mixture, policy, options, loaded.history_filter, emitter)
    routed = yield from session.prepare(order.request)
    order, near = replace(order, request=session.request), routed.near
    real = [tool for tool in policy.tools if routed.agent.equipment.allows(tool.name)]
    given = apply_overrides(routed.agent, routed.request, order.overrides, real)
    part = given.agent.specialist
    if order.user is not None and (part.memory.enabled or part.repl.enabled):
        session.options = replace(options, snapshot=runtime.memories.get(order.user))
    if own := own_corrections(order, part.name):
        outside = (*given.outside, "corrections")
        given, near = (
            replace(given, agent=_with_corrections(given.agent, own), outside=outside),
            own + near,
        )
    if listen:
        listen(TurnStarted(pair, part.name, given.outside))
    with closing(session):
        try:
            routed = RoutedRequest(routed.route, given.agent, given.request, near)
            message = yield from session.start(routed)
        except ReplyError as error:  # Such as an endpoint's key or cap: the client cannot fix it.
            raise OutageError(str(error)) from error
    if overflow := session.overflow():
        raise too_long(overflow)
    return TurnResult(
        order=order,
        pair=pair,
        specialist=part.name,
        message=message,
        finish=session.loop.finish,
        ending=session.loop.ending,
        events=tuple(session.events),
        steps=tuple(session.steps),
        seconds=time.monotonic() - since,
        outside=given.outside + ("model",) * any(step.other_model for step in session.steps),
        route=routed.route,
        thinking=emitter.thinking,
    )


def _with_corrections(agent: Agent, own: Neighbours) -> Agent:
    """Returns the agent with room for a user's own few-shot examples, and for their labels."""
    part, constraint = agent.specialist, agent.specialist.constraint
    given = [example.answer.content for example, _ in own if not example.answer.calls]
    if constraint.kind == "labels" and given:
        labels = given[:1] if own[0][1] == 1 else dict.fromkeys([*constraint.labels, *given])
        constraint = constraint.model_copy(update={"labels": tuple(labels)})
    examples = part.examples.model_copy(update={"shown": part.examples.shown + len(own)})
    changed = copy(agent)
    changed.specialist = part.model_copy(update={"examples": examples, "constraint": constraint})
    return changed


def remember(runtime: Runtime, finished: TurnResult) -> None:
    """Stores the memories and the functions that the turn saved for its user."""
    order = finished.order
    if order.user is None or order.shadow:
        return
    if any(event.kind in ("remembered", "saved") for event in finished.events):
        said = [m.content for m in order.request.messages if m.role == "user"] or [""]
        policy = runtime.pairs.harness(finished.pair).named(finished.specialist).memory
        memory.keep(runtime.memories, order.user, finished.events, policy, finished.pair, said)


def too_long(cause: str) -> ParameterError:
    """Returns the API's error for a request that does not fit the context."""
    return ParameterError("messages", cause, mend="Shorten it.", code="context_length_exceeded")
