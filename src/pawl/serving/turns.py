"""Runs one served turn."""

import time
from collections.abc import Callable
from contextlib import closing
from copy import copy
from dataclasses import replace

from pawl.agent.agent import Agent
from pawl.agent.loop import EpisodeOptions
from pawl.agent.overrides import apply_overrides
from pawl.agent.retrieval import Neighbours
from pawl.agent.scheduler import Work
from pawl.agent.session import RoutedRequest, Session
from pawl.agent.streaming import DeltaEmitter
from pawl.agent.templates import check_variables, with_input, with_only
from pawl.agent.tools.toolbox import ToolPolicy
from pawl.agent.turns import TurnRequest, TurnResult
from pawl.core.episodes import StreamEvent, TurnStarted
from pawl.core.errors import OutageError, ParameterError, ReplyError
from pawl.core.prompts import variables_of
from pawl.project import memory
from pawl.project.runtime import Runtime
from pawl.serving.loading import LoadedPair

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
    request = with_input(mixture.harness.named(order.specialist or ""), order.request)
    if all(message.role == "system" for message in request.messages):
        raise ParameterError("messages", "there is nothing to answer")
    routed = yield from session.prepare(request)
    check_variables(routed.agent.specialist, request)
    order, near = replace(order, request=session.request), routed.near
    if order.request.variables:  # A client may send more than any template reads, such as an id.
        asked = routed.agent.specialist
        names = runtime.config.data_of(asked.name).columns or variables_of(asked)
        order = replace(order, request=with_only(names, order.request))
    real = [tool for tool in policy.tools if routed.agent.equipment.allows(tool.name)]
    given = apply_overrides(routed.agent, routed.request, order.overrides, real)
    if order.episode is not None:  # The application's own messages and tools were gated with it.
        given = replace(given, outside=())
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
