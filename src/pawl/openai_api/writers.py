"""What the writers of the two APIs have in common."""

import json
from collections.abc import Iterable, Iterator
from typing import Protocol

from pawl.agent.turns import TurnResult
from pawl.core.episodes import CallDelta, Delta, TextDelta, ThinkingDelta, TurnStarted
from pawl.core.record import Json
from pawl.openai_api.errors import ApiError


class ReplyWriter(Protocol):
    """Formats one turn for one of the two APIs."""

    parameter_names: dict[str, str]
    """Its own names for parameters, where they differ from those of chat completions."""

    async def store(self, finished: TurnResult) -> None:
        """Stores what a later request may refer to, before the client hears the end."""

    def whole(self, finished: TurnResult) -> Json:
        """Returns the body of a response that is not streamed."""

    def opening(self, begun: TurnStarted) -> Iterable[str]:
        """Returns the events that begin a stream."""

    def piece(self, piece: Delta) -> Iterable[str]:
        """Returns the events for more text or thinking, or more of a tool call."""

    def closing(self, finished: TurnResult) -> Iterable[str]:
        """Returns the events that end a stream."""

    def failing(self, error: ApiError) -> Iterable[str]:
        """Returns the events that end a stream with an error."""


def pieces_of(finished: TurnResult) -> Iterator[Delta]:
    """Yields a whole reply as a stream would have it."""
    if finished.thinking:
        yield ThinkingDelta(finished.thinking)
    if finished.message.content:
        yield TextDelta(finished.message.content)
    for n, call in enumerate(finished.message.to_openai().get("tool_calls", ())):
        yield CallDelta(n, call["id"], call["function"]["name"], call["function"]["arguments"])


def event(data: Json, name: str = "") -> str:
    """Formats one server-sent event."""
    # In ASCII: some readers of lines break at U+2028.
    return (f"event: {name}\n" if name else "") + f"data: {json.dumps(data)}\n\n"
