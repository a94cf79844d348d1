"""An application's calls of the model: answering one, and training on those of an episode.

A call is answered as the server answers any client's request, so what was gated is what is served.
"""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace

from pawl.agent.agent import Agent, reply_example
from pawl.agent.loop import EpisodeOptions
from pawl.agent.overrides import apply_overrides, words_only_note
from pawl.agent.scheduler import Work
from pawl.agent.session import Mixture, Session
from pawl.agent.streaming import DeltaEmitter
from pawl.agent.tools.toolbox import ToolPolicy
from pawl.agent.turns import TurnRequest, TurnResult
from pawl.core.episodes import Episode, Event, Step
from pawl.core.errors import ParameterError
from pawl.core.executors import TrainingExample
from pawl.core.harness import Overrides
from pawl.core.messages import Message, Request


@dataclass(frozen=True)
class AppCall:
    """One call that an application made, with the model's reply."""

    request: Request
    overrides: Overrides
    reply: Message
    step: int
    """The reply's place among the episode's steps."""


def calls_in(episode: Episode) -> list[AppCall]:
    """Lists the application's calls that were answered. Other episodes have none."""
    return [
        AppCall(asked.request, asked.overrides or Overrides(), told.message, told.step)
        for asked, told in zip(episode.events, episode.events[1:], strict=False)
        if asked.request is not None and told.message is not None
    ]


def answer_call(mixture: Mixture, pair: str, order: TurnRequest) -> Work[TurnResult]:
    """Answers one call. Raises `ParameterError` if it cannot be answered as it is."""
    name, emitter = mixture.harness.default.name, DeltaEmitter(None)
    options = EpisodeOptions(order.seed, pin=name)
    with closing(Session(mixture, ToolPolicy("serve"), options, emitter=emitter)) as session:
        routed = yield from session.prepare(order.request)
        given = apply_overrides(routed.agent, routed.request, order.overrides, ())
        message = yield from session.start(
            replace(routed, agent=given.agent, request=given.request)
        )
    if overflow := session.overflow():
        raise ParameterError("messages", overflow, code="context_length_exceeded")
    return TurnResult(
        order=order,
        pair=pair,
        specialist=name,
        message=message,
        finish=session.loop.finish,
        ending=session.loop.ending,
        steps=tuple(session.steps),
        thinking=emitter.thinking,
    )


def examples_from(agent: Agent, request: Request, episode: Episode) -> list[TrainingExample]:
    """Makes a training example of each reply in an episode, an application's or any other."""
    if not any(event.kind == "request" for event in episode.events):
        return agent.training_examples_from(request, episode)
    return list(_examples(agent, episode))


def passes_on_last_reply(episode: Episode) -> bool:
    """Tells whether the application's answer was the model's last reply, but for case and marks."""
    calls = calls_in(episode)
    said = _letters(episode.answer.content)
    return bool(calls and said) and said == _letters(calls[-1].reply.text())


def corrected_example(agent: Agent, episode: Episode, answer: Message) -> TrainingExample:
    """Makes the example in which the last call gets the right answer for its reply."""
    return _example(agent, replace(calls_in(episode)[-1], reply=answer), Step(text=""))


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))


def _examples(agent: Agent, episode: Episode) -> Iterator[TrainingExample]:
    earlier: tuple[Message, ...] = ()
    for call in calls_in(episode):
        # An agent's calls grow one conversation, and share a pass. A pipeline's are unrelated.
        follows = bool(earlier) and call.request.messages[: len(earlier)] == earlier
        yield replace(_example(agent, call, episode.steps[call.step]), follows=follows)
        earlier = call.request.messages


def _example(agent: Agent, call: AppCall, step: Step) -> TrainingExample:
    given = apply_overrides(agent, call.request, call.overrides, ())
    conversation = given.agent.begin(given.request, given.agent.nearest([given.request])[0])
    if note := words_only_note(given.agent, conversation):
        conversation.add(Event(kind="noted", text=note))
    return reply_example(given.agent, conversation, call.reply, step)
