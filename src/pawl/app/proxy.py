"""The HTTP server on loopback that an application takes for OpenAI's.

A URL is `/TOKEN/v1/ROUTE`, and the token names an inbox. A request for the model or a tool is put
there, and its thread waits until the episode has answered. Other routes are forwarded or refused.
"""

import json
import secrets
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import unquote

from pawl.app.processes import MAX_MESSAGE, Inbox
from pawl.core.errors import OutageError
from pawl.core.record import Json
from pawl.openai_api.errors import ApiError
from pawl.openai_api.parameters import MODEL, parse_client_json

CHAT, RESPONSES, TOOLS = "chat/completions", "responses", "tools/"
_MODELS = {"object": "list", "data": [{"id": MODEL, "object": "model", "owned_by": MODEL}]}


@dataclass(frozen=True)
class HttpReply:
    body: bytes
    status: int = 200
    content_type: str = "application/json"

    @classmethod
    def of(cls, value: Json, status: int = 200) -> Self:
        return cls(json.dumps(value).encode(), status)

    @classmethod
    def refusing(cls, error: ApiError) -> Self:
        return cls.of(error.body(), error.status)


@dataclass(frozen=True)
class HttpRequest:
    """A request for the model or for a tool, which its episode must answer."""

    route: str
    body: Json
    reply: Future[HttpReply] = field(default_factory=Future)


Forward = Callable[[str, Json | None], HttpReply]
"""Answers a request of another route, given its body. It may raise `ApiError` or `OutageError`."""


class Proxy(ThreadingHTTPServer):
    """Serves from a thread of its own, until it is closed."""

    request_queue_size = 1024

    def __init__(self, forward: Forward) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self._forward = forward
        self._inboxes: dict[str, Inbox | None] = {}
        self._waiting: dict[Future[HttpReply], str] = {}
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=[0.1], daemon=True).start()

    def open(self) -> str:
        """Returns a new base URL, which nobody can guess. It has no episode yet."""
        self._inboxes[token := secrets.token_hex(16)] = None
        return f"http://127.0.0.1:{self.server_port}/{token}/v1"

    def connect(self, url: str, inbox: Inbox | None) -> None:
        """Has this URL's requests go to an inbox. With none, those that wait are refused."""
        with self._lock:
            self._inboxes[token := url.split("/")[3]] = inbox
            left = [reply for reply, whose in self._waiting.items() if whose == token]
        for reply in left if inbox is None else ():
            reply.cancel()

    def drop(self, url: str) -> None:
        self.connect(url, None)
        del self._inboxes[url.split("/")[3]]

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Says nothing of a connection that breaks, as that of a killed worker does."""

    def answer(self, path: str, body: Json | None) -> HttpReply:
        """Answers a request, with no `body` for a GET. Raises `ApiError`."""
        token, _, route = path.removeprefix("/").partition("/v1/")
        if token not in self._inboxes:
            raise ApiError(404, "No episode has this URL. Use the base_url that this one is given.")
        if route == "models" and body is None:
            return HttpReply.of(_MODELS)
        name = unquote(route.partition("?")[0])
        if body is not None and (name in (CHAT, RESPONSES) or name.startswith(TOOLS)):
            return self._ask(token, HttpRequest(name, body))
        try:
            return self._forward(route, body)
        except OutageError as error:  # It is no fault of the pair's, so the episode has no score.
            if inbox := self._inboxes.get(token):
                inbox.put(error)
            raise ApiError(503, str(error)) from error

    def _ask(self, token: str, request: HttpRequest) -> HttpReply:
        with self._lock:
            if (inbox := self._inboxes.get(token)) is None:
                raise ApiError(400, "No episode is running. Call the model inside the function.")
            self._waiting[request.reply] = token
        try:
            inbox.put(request)
            return request.reply.result()
        finally:
            with self._lock:
                del self._waiting[request.reply]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Proxy

    def do_GET(self) -> None:
        self._serve(lambda: None)

    def do_POST(self) -> None:
        self._serve(self._body)

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _serve(self, read: Callable[[], Json | None]) -> None:
        try:
            reply = self.server.answer(self.path, read())
        except ApiError as error:
            reply, self.close_connection = HttpReply.refusing(error), True
        self.send_response(reply.status)
        self.send_header("Content-Type", reply.content_type)
        self.send_header("Content-Length", str(len(reply.body)))
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(reply.body)

    def _body(self) -> Json:
        try:
            body = parse_client_json(self._content().decode("utf-8-sig"))
        except ValueError as error:
            raise ApiError(400, f"The body: {error}") from None
        if not isinstance(body, dict):
            raise ApiError(400, "The body is not a JSON object.")
        return body

    def _content(self) -> bytes:
        if self.headers.get("Transfer-Encoding", "").lower() != "chunked":
            return self._read(int(self.headers.get("Content-Length", 0)), MAX_MESSAGE)
        content = bytearray()  # Node's and Java's own clients send a body in chunks.
        while size := int(self.rfile.readline(100).partition(b";")[0], 16):
            content += self._read(size, MAX_MESSAGE - len(content))
            self.rfile.readline(100)
        self.rfile.readline(100)
        return bytes(content)

    def _read(self, size: int, most: int) -> bytes:
        if not 0 <= size <= most:
            raise ApiError(413, "The body has over 16 MB.")
        return self.rfile.read(size)
