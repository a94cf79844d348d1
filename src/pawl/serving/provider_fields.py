"""Remembers what a model needs of its own reply with calls, until the client sends the results.

Many clients rebuild the assistant's message from its text and calls. That drops the signature that
an endpoint needs for its next step, and the thinking that a local model read again at the gate.

These fields stay in memory alone, because personal data inside them cannot be masked.
"""

import threading
import time
from collections import OrderedDict
from dataclasses import replace
from typing import NamedTuple

from pawl.agent.turns import TurnRequest, TurnResult
from pawl.core.messages import Message

_SECONDS = 3600
"""Seconds for which the server remembers the thinking and the provider's own fields behind a tool
call, for clients that do not send them back."""
_MAX_BYTES = 32_000_000


class _Kept(NamedTuple):
    reply: Message
    time: float
    size: int


class ProviderFields:
    """Keeps replies by their first call's id, in memory alone, and only for their own caller."""

    def __init__(self) -> None:
        self._kept: OrderedDict[tuple[str, str | None, str], _Kept] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    def keep(self, finished: TurnResult) -> None:
        order, reply = finished.order, finished.message
        if reply.calls and finished.steps:
            reply = reply.model_copy(update={"thinking": finished.steps[-1].thinking})
        with self._lock:
            if reply.calls and reply != reply.bare():
                kept = _Kept(reply, time.monotonic(), len(reply.to_bytes()))
                self._kept[order.key, order.user, reply.calls[0].id] = kept
                self._size += kept.size
            oldest = time.monotonic() - _SECONDS
            while (first := next(iter(self._kept.values()), None)) and (
                self._size > _MAX_BYTES or first.time < oldest
            ):
                self._size -= self._kept.popitem(last=False)[1].size

    def restore(self, order: TurnRequest) -> TurnRequest:
        """Returns the request with the fields back on each reply that was served from here."""

        def restored(message: Message) -> Message:
            kept = message.calls and self._kept.get((order.key, order.user, message.calls[0].id))
            if not kept:
                return message
            extras = {call.id: call.extra for call in kept.reply.calls}
            calls = tuple(c.model_copy(update={"extra": extras.get(c.id)}) for c in message.calls)
            own = {"extra": kept.reply.extra, "thinking": kept.reply.thinking}
            return message.model_copy(update={"calls": calls} | own)

        if not self._kept:
            return order
        messages = tuple(map(restored, order.request.messages))
        return replace(order, request=order.request.model_copy(update={"messages": messages}))
