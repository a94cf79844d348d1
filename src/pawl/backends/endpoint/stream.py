"""Joins the chunks of a streamed reply into the completion that would have come whole."""

import json
import threading
from collections.abc import Callable, Iterable
from typing import Any

import httpx2

from pawl.backends.endpoint.reply import parse_body, words_and_thinking
from pawl.backends.endpoint.request import ChatRequest
from pawl.backends.transport import stream_data
from pawl.core.record import Json

# These come in pieces. Any other text that repeats in each chunk, such as a type, is a label.
_IN_PIECES = ("reasoning_content", "reasoning", "refusal", "text", "summary")


class StreamReader:
    """Passes a streamed reply to the request's watchers, and joins it. It lasts over retries."""

    def __init__(
        self, request: ChatRequest, cancelled: threading.Event, is_own: Callable[[str], bool]
    ) -> None:
        self._request, self._cancelled, self._is_own = request, cancelled, is_own
        self.has_emitted = False
        """Whether a watcher has seen any of the reply, which then cannot begin again."""

    def read(self, response: httpx2.Response) -> Json:
        """Returns the parsed completion, streamed or not. Raises `ValueError`."""
        if "event-stream" not in response.headers.get("content-type", ""):
            return parse_body(response.read())
        try:
            return self._join(stream_data(response))
        except (LookupError, TypeError, AttributeError) as error:
            raise ValueError("the stream's chunks are malformed") from error

    def _join(self, events: Iterable[str]) -> Json:
        message: Json = {}
        parts: list[Any] = []
        calls: list[Json] = []
        finish = usage = None
        model = ""
        for event in events:
            if self._cancelled.is_set():  # Closing the connection tells the server to stop.
                raise ValueError("the request was cancelled")
            chunk = parse_body(event)
            usage = chunk.get("usage") or usage
            # A gateway may change model in mid-stream. One foreign chunk makes the reply foreign.
            if (named := chunk.get("model")) and named != model and self._is_own(model):
                model = str(named)
            for choice in (chunk.get("choices") or ())[:1]:
                finish, delta = choice.get("finish_reason") or finish, choice.get("delta") or {}
                content = delta.pop("content", None)
                parts += content if isinstance(content, list) else [content]
                self._emit(*words_and_thinking(content, delta))
                for piece in delta.pop("tool_calls", None) or ():
                    _add_to_calls(calls, piece)
                _merge(message, delta)
        if finish is None:
            raise ValueError("the stream has no end")
        message |= {"content": parts, "tool_calls": calls}
        choices = [{"message": message, "finish_reason": finish}]
        return {"choices": choices, "usage": usage, "model": model}

    def _emit(self, words: str, thinking: str) -> None:
        for watch, text in ((self._request.watch_thinking, thinking), (self._request.watch, words)):
            if watch and text:
                self.has_emitted = True
                watch(text)


def _add_to_calls(calls: list[Json], piece: Json) -> None:
    """Adds a piece to the call that it continues, or begins a new call with it.

    The index does not tell calls apart: Gemini gives them all 0, and some servers give none.
    """
    function, id, index = (
        piece.pop("function", None) or {},
        piece.pop("id", None),
        piece.get("index"),
    )
    name, arguments = function.get("name") or "", function.get("arguments") or ""
    arguments = arguments if isinstance(arguments, str) else json.dumps(arguments)
    alike = [call for call in calls if index in (None, call.get("index"))]
    call = next((c for c in reversed(alike) if id and c["id"] == id), alike[-1] if alike else None)
    if call is None or _begins_another(call, id, name, arguments):
        calls.append(call := {"id": id, "function": {"name": "", "arguments": ""}})
    call["id"] = call["id"] or id
    call["function"]["name"] = call["function"]["name"] or name
    call["function"]["arguments"] += arguments
    _merge(call, piece)


def _begins_another(call: Json, id: str | None, name: str, arguments: str) -> bool:
    """Whether a piece begins a call after `call`. Some servers repeat the name in each piece."""
    before = call["function"]
    if not (name and before["name"]):
        return False
    try:
        json.loads(before["arguments"] or "{}")
    except ValueError:
        return False
    has_own_id = id and call["id"] and id != call["id"]
    return bool(has_own_id or name != before["name"] or (arguments.strip() and before["arguments"]))


def _merge(whole: Json, delta: Json) -> None:
    """Adds a delta's fields to those before it: texts are joined, and lists are extended."""
    for key, new in delta.items():
        old = whole.get(key)
        if isinstance(old, str) and isinstance(new, str):
            whole[key] += new if key in _IN_PIECES or new != old else ""
        elif isinstance(old, dict) and isinstance(new, dict):
            _merge(old, new)
        elif isinstance(new, list):
            blocks = whole[key] = old if isinstance(old, list) else []
            for item in new:
                if blocks and _continues(blocks[-1], item):
                    _merge(blocks[-1], item)
                else:
                    blocks.append(item)
        elif new is not None:
            whole[key] = new


def _continues(block: Any, item: Any) -> bool:
    """Whether an item of a list is more of the last, as in OpenRouter's `reasoning_details`.

    Encrypted `data` always comes whole, even where several blocks share an index.
    """
    if not (isinstance(block, dict) and isinstance(item, dict)) or "data" in item:
        return False
    labels = (key for key in ("index", "type", "id") if None not in (block.get(key), item.get(key)))
    return "index" in item and all(block[key] == item[key] for key in labels)
