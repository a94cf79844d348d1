"""Runs a turn as an HTTP response, whole or as server-sent events.

It is written on raw ASGI because the headers must wait for the first piece, so that an early error
keeps its status, and because a stream must be able to drain when the server stops.
"""

import asyncio
import time
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import suppress
from urllib.parse import quote

from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from pawl.agent.turns import TurnRequest, TurnResult
from pawl.core.episodes import Delta, StreamEvent, TurnStarted
from pawl.core.errors import BusyError
from pawl.openai_api.writers import ReplyWriter
from pawl.server.errors import error_response, to_api_error

_KEEP_ALIVE_SECONDS = 10
"""Seconds that a stream's headers wait for its first piece, so that an early fault keeps its HTTP
status. A silent stream gets a comment this often."""


class TurnResponse(Response):
    """Submits a turn to the service and sends the reply. A disconnect cancels the turn."""

    def __init__(self, order: TurnRequest, writer: ReplyWriter, *, stream: bool) -> None:
        super().__init__()
        self._order, self._writer, self._streams = order, writer, stream
        self._updates: asyncio.Queue[StreamEvent | Future[TurnResult]] = asyncio.Queue()
        self._begun: TurnStarted | None = None
        self._is_open = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._scope, self._receive, self._send = scope, receive, send
        self._loop, self._since = asyncio.get_running_loop(), time.monotonic()
        try:
            if (finished := await self._run()) is None:
                return
            await self._writer.store(finished)
        except asyncio.CancelledError:  # The time for draining is over.
            await self._fail(BusyError("the server is stopping"))
        except Exception as error:
            await self._fail(error)
        else:
            await self._finish(finished)

    async def _run(self) -> TurnResult | None:
        """Streams the turn and returns its result, or None if the client has left."""
        service = self._scope["app"].state.service
        turn: Future[TurnResult] = service.submit(
            self._order, self._enqueue if self._streams else None
        )
        turn.add_done_callback(self._enqueue)
        disconnect = asyncio.ensure_future(self._receive())
        disconnect.add_done_callback(lambda _: turn.cancel())
        try:
            while not await self._send_updates():
                pass
            return None if turn.cancelled() else turn.result()
        finally:
            disconnect.cancel()
            turn.cancel()

    def _enqueue(self, update: StreamEvent | Future[TurnResult]) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._updates.put_nowait, update)

    async def _send_updates(self) -> bool:
        """Sends all that is queued in one write, and tells whether the turn has ended."""
        try:
            async with asyncio.timeout(_KEEP_ALIVE_SECONDS if self._streams else None):
                updates = [await self._updates.get()]
        except TimeoutError:
            if self._begun:
                await self._open()
                await self._write([": waiting\n\n"])
            return False
        updates += [self._updates.get_nowait() for _ in range(self._updates.qsize())]
        self._begun = next((each for each in updates if isinstance(each, TurnStarted)), self._begun)
        if pieces := [each for each in updates if isinstance(each, Delta)]:
            await self._open()
            await self._write(text for piece in pieces for text in self._writer.piece(piece))
        return any(isinstance(each, Future) for each in updates)

    async def _open(self) -> None:
        if self._is_open:
            return
        assert self._begun is not None
        self._is_open = True
        self._scope["app"].state.metrics.time_to_first_piece.observe(time.monotonic() - self._since)
        headers = _headers(self._begun) | {
            "Content-Type": "text/event-stream; charset=utf-8",
            "Cache-Control": "no-cache",
            "X-Accel-Buffering": "no",
        }
        raw = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
        await self._send({"type": "http.response.start", "status": 200, "headers": raw})
        await self._write(self._writer.opening(self._begun))

    async def _write(self, texts: Iterable[str], *, last: bool = False) -> None:
        body = "".join(texts).encode()
        await self._send({"type": "http.response.body", "body": body, "more_body": not last})

    async def _finish(self, finished: TurnResult) -> None:
        self._scope["state"]["logged"].update(
            id=self._order.id,
            pair=finished.pair,
            specialist=finished.specialist,
            ending=finished.ending,
            outside=finished.outside,
            prompt_tokens=finished.prompt_tokens,
            reply_tokens=finished.reply_tokens,
        )
        if self._streams:
            await self._open()
            await self._write(self._writer.closing(finished), last=True)
        else:
            whole = JSONResponse(self._writer.whole(finished), headers=_headers(finished))
            await whole(self._scope, self._receive, self._send)

    async def _fail(self, error: Exception) -> None:
        fault = to_api_error(error)
        fault.param = fault.param and self._writer.parameter_names.get(fault.param, fault.param)
        self._scope["state"]["logged"].update(status=fault.status, code=fault.code)
        if self._is_open:
            await self._write(self._writer.failing(fault), last=True)
        else:
            await error_response(fault)(self._scope, self._receive, self._send)


def _headers(turn: TurnStarted | TurnResult) -> dict[str, str]:
    """Returns the headers that say who answered.

    - `X-Pawl-Pair`: The digest of the pair that answered.
    - `X-Pawl-Specialist`: The specialist that answered.
    - `X-Pawl-Outside`: How the turn differed from what the gate tested, if it did. The request may
      have changed `system`, `tools`, `tool_choice`, `parallel_calls`, `format`, `sampling`, `stop`
      or `thinking`. `corrections` means that the user's own corrections were shown to the model,
      and `model` that an endpoint's fallback model answered.
    """
    outside = {"X-Pawl-Outside": ", ".join(turn.outside)} if turn.outside else {}
    return {"X-Pawl-Pair": turn.pair, "X-Pawl-Specialist": quote(turn.specialist)} | outside
