"""Reads an application's requests to OpenAI's two APIs, and writes the replies to them."""

from collections.abc import Callable
from functools import partial

from pydantic import ValidationError

from pawl.agent.turns import TurnRequest, TurnResult
from pawl.app.proxy import CHAT, HttpReply
from pawl.core.episodes import TurnStarted
from pawl.core.messages import Message
from pawl.core.record import Json
from pawl.openai_api.chat import ChatRequest, ChatWriter
from pawl.openai_api.errors import ApiError, validation_error
from pawl.openai_api.responses import PREFIX, ResponsesRequest, ResponseWriter
from pawl.openai_api.writers import ReplyWriter, pieces_of

Write = Callable[[TurnResult], HttpReply]


class _Application:
    """The caller. It has no key, and its users mean nothing here."""

    key, trusted = "", False

    def resolve_user(self, claimed: str | None) -> None:
        return None


class ApiReader:
    """Reads one episode's requests, under any model name. A response can be continued."""

    def __init__(self) -> None:
        self._conversations: dict[str, tuple[Message, ...]] = {}

    def read(self, route: str, body: Json) -> tuple[TurnRequest, Write]:
        """Returns what a request asks, and what writes the reply. Raises `ApiError`."""
        try:
            sent = (ChatRequest if route == CHAT else ResponsesRequest).model_validate(body)
        except ValidationError as error:
            faults = [each | {"loc": ("body", *each["loc"])} for each in error.errors()]
            raise validation_error(faults) from None
        if isinstance(sent, ResponsesRequest):
            return self._response(sent)
        order = sent.for_application().read(_Application())
        return order, partial(_written, ChatWriter(sent, order), bool(sent.stream))

    def _response(self, sent: ResponsesRequest) -> tuple[TurnRequest, Write]:
        previous = (sent.previous_response_id or "").removeprefix(PREFIX)
        if previous and previous not in self._conversations:
            message = "No response of this episode has that id."
            raise ApiError(400, message, "previous_response_id", "previous_response_not_found")
        said = sent.new_messages(lambda id: self._conversations.get(id, (None,))[-1])
        conversation = (*self._conversations.get(previous, ()), *said)
        order = sent.for_application().read(_Application(), conversation)

        def write(finished: TurnResult) -> HttpReply:
            self._conversations[order.id] = (*conversation, finished.message)
            return _written(ResponseWriter(sent, order), bool(sent.stream), finished)

        return order, write


def _written(writer: ReplyWriter, is_streamed: bool, finished: TurnResult) -> HttpReply:
    """Writes a reply. Nobody watches a stream here, so its events are sent together."""
    if not is_streamed:
        return HttpReply.of(writer.whole(finished))
    events = [*writer.opening(TurnStarted(finished.pair, finished.specialist, ()))]
    events += (event for piece in pieces_of(finished) for event in writer.piece(piece))
    events += writer.closing(finished)
    return HttpReply("".join(events).encode(), content_type="text/event-stream; charset=utf-8")
