"""Checks every request before it reaches a route: Host and Origin, API key, rate and body size."""

import asyncio
import base64
import html
import ipaddress
import math
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from fastapi import Request
from starlette.datastructures import Headers
from starlette.responses import HTMLResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pawl.core.errors import InputError, PawlError
from pawl.core.users import check_user, owner, scoped
from pawl.openai_api.errors import ApiError, invalid
from pawl.openai_api.parameters import parse_client_json
from pawl.project.config import ServeSettings
from pawl.server.errors import error_response, to_api_error
from pawl.serving.keys import RIGHTS, Keys, Right

BODY_SECONDS = 30
"""Seconds for a request's body to arrive. A slower one gets 408."""

_PUBLIC_RATE = 600
_ASK_A_BROWSER = {"WWW-Authenticate": 'Basic realm="Pawl: any name, and a key as the password"'}
_ABOUT_THE_KEY = ("invalid_api_key", "insufficient_permissions")
# It stands alone, since the console's style sheet needs a key too.
_KEY_PAGE = """<!doctype html><html lang="en"><meta charset="utf-8"><title>Key needed · Pawl</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<main style="font: 15px/1.5 system-ui, sans-serif; max-width: 36em; margin: 4em auto; padding: 1em">
<h1>Pawl needs a key</h1><p>{}</p>
<p><a href="">Try again</a> with any name, and a key that has the right <code>admin</code> as the
password. <code>pawl keys add NAME --rights admin</code> makes one.</p></main></html>"""


@dataclass(frozen=True)
class Caller:
    """Says who is calling and what they may do.

    The default is the machine's own user, on loopback, where no key was ever made.
    """

    key: str = ""
    user: str | None = None
    rights: tuple[Right, ...] = RIGHTS
    trusted: bool = False
    """Whether a person vouches for the users that it speaks for."""

    def require(self, right: Right) -> None:
        """Raises a 403 unless the caller has this right."""
        if right not in self.rights:
            message = f"The key {self.key} lacks the right `{right}`."
            raise ApiError(403, message, code="insufficient_permissions")

    def resolve_user(self, claimed: str | None) -> str | None:
        """Returns the user that a request is for. An untrusted key's users are scoped to it."""
        if claimed and self.user is not None and claimed != self.user:
            message = f"The key {self.key} is bound to another user."
            raise ApiError(403, message, "user", "insufficient_permissions")
        if claimed:
            try:
                check_user(claimed)
                if self.key and not self.trusted:
                    check_user(claimed := scoped(self.key, claimed))
            except InputError as error:
                raise invalid("user", f"{error.cause}. {error.mend}") from None
        return self.user or claimed or None

    def may_rate(self, key: str | None, whose: str) -> bool:
        """Tells whether the caller may give feedback on a turn.

        They may on their own turns, and a trusted application may serve with one key and rate with
        another.
        """
        if self.user is None and (self.trusted or "admin" in self.rights):
            return True
        return self.owns(key or "", whose)

    def owns(self, key: str, whose: str) -> bool:
        """Tells whether a turn that was made with `key`, for the user digest `whose`, is theirs."""
        return key == self.key if self.user is None else whose == owner(self.user)


class RequestGuard:
    """Wraps an ASGI app, runs the checks, and puts the `Caller` in the request's state."""

    def __init__(self, app: ASGIApp, keys: Keys, settings: ServeSettings, host: str) -> None:
        self._app, self._keys, self._settings = app, keys, settings
        self._public = not is_loopback(host)
        live_keys = [key for key in keys.all() if not key.revoked]
        if (self._public or settings.hosts) and not live_keys:
            where = f"on {host}" if self._public else "behind a proxy"
            raise InputError(
                f"a server {where} can be reached by others, and needs API keys",
                mend="Make one with `pawl keys add NAME`.",
            )
        stated = settings.requests_per_minute
        self._rates = RateLimiter(_PUBLIC_RATE * self._public if stated is None else stated)
        self._needs_key = bool(live_keys)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        headers, is_api = Headers(scope=scope), scope["path"].startswith("/v1/")
        try:
            if fault := origin_fault(headers, self._settings.hosts, public=self._public):
                raise ApiError(403, fault, code="forbidden_origin")
            caller = scope.setdefault("state", {})["caller"] = self._caller(headers, scope["path"])
            if is_api:
                self._check_rate(caller)
            body = await read_body(headers, receive, self._settings.body_kb * 1024)
            if body is None:
                return
            kind = headers.get("content-type", "").partition(";")[0].strip().lower()
            if body and kind.endswith("json"):
                check_json(body)
            elif body and is_api:
                raise ApiError(400, "Send the body as JSON, with Content-Type: application/json.")
        except (ApiError, PawlError) as error:
            await _refusal(to_api_error(error), scope)(scope, receive, send)
            return
        waiting: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return waiting.pop() if waiting else await receive()

        await self._app(scope, replay, send)

    def _caller(self, headers: Headers, path: str) -> Caller:
        # Once locked it stays so, even if the file of keys is lost.
        self._needs_key = self._needs_key or self._keys.exist()
        if not self._needs_key:
            return Caller()
        if key := self._keys.find(secret := _api_key(headers)):
            return Caller(key.name, key.user, key.rights, key.trusted or key.user is not None)
        if path == "/health":
            return Caller(rights=())
        message = "This key is unknown or revoked." if secret else "Send a key as a Bearer token."
        # A page's script says what is wrong itself, and would be held up by the browser's prompt.
        is_script = path.startswith("/v1/") or headers.get("accept") == "application/json"
        ask = {"WWW-Authenticate": "Bearer"} if is_script else _ASK_A_BROWSER
        raise ApiError(401, message, code="invalid_api_key", headers=ask)

    def _check_rate(self, caller: Caller) -> None:
        if wait := self._rates.wait(caller.key):
            message = f"The limit is {self._rates.per_minute:g} requests a minute for each key."
            retry = {"Retry-After": str(math.ceil(wait))}
            raise ApiError(429, message, code="rate_limit_exceeded", headers=retry)


def for_administrators(app: ASGIApp) -> ASGIApp:
    """Wraps an app that is behind a `RequestGuard`, so that only callers with `admin` reach it."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            scope["state"]["caller"].require("admin")
        except ApiError as error:
            await _refusal(error, scope)(scope, receive, send)
        else:
            await app(scope, receive, send)

    return guarded


def _refusal(error: ApiError, scope: Scope) -> Response:
    """Returns the error as JSON. Where a browser lacks the right key, it is asked for another.

    A browser goes on sending the key that it has until it gets a 401.
    """
    is_page = "text/html" in Headers(scope=scope).get("accept", "")
    if not is_page or scope["path"].startswith("/v1/") or error.code not in _ABOUT_THE_KEY:
        return error_response(error)
    cause = error.message if _api_key(Headers(scope=scope)) else "No key was given."
    return HTMLResponse(_KEY_PAGE.format(html.escape(cause)), 401, _ASK_A_BROWSER)


def requires(right: Right) -> Callable[[Request], Awaitable[Caller]]:
    """Returns a route dependency that demands this right, and answers 503 while loading."""

    async def caller(request: Request) -> Caller:
        found: Caller = request.state.caller
        found.require(right)
        if request.app.state.is_loading:
            raise loading_error()
        return found

    return caller


def loading_error() -> ApiError:
    return ApiError(503, "The live pair is still loading.", code="loading")


class RateLimiter:
    """Limits each key's requests with a token bucket that holds one minute's worth."""

    def __init__(self, per_minute: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.per_minute, self._clock = per_minute, clock
        self._buckets: dict[str, tuple[float, float]] = {}

    def wait(self, key: str) -> float:
        """Counts the request and returns 0, or returns the seconds until one would be let in."""
        if not self.per_minute:
            return 0
        now, limit = self._clock(), max(self.per_minute, 1)
        left, then = self._buckets.get(key, (limit, now))
        left = min(limit, left + (now - then) * self.per_minute / 60)
        self._buckets[key] = (left - (left >= 1), now)
        return 0 if left >= 1 else (1 - left) * 60 / self.per_minute


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host.lower().rstrip(".") == "localhost"


def origin_fault(headers: Mapping[str, str], hosts: Collection[str], *, public: bool) -> str | None:
    """Returns why a request's Host or Origin is rejected, or None if both are accepted.

    This keeps out pages of other origins, and DNS rebinding. A `public` server demands keys, so it
    answers to any name unless `hosts` lists some.
    """
    host = headers.get("host", "").lower()
    listed = {_hostname(f"//{each}") for each in hosts}
    name = _hostname(f"//{host}")
    known = is_loopback(name) or name in listed or (public and (not hosts or _address(name)))
    if not name or not known:
        return "This server does not answer to that Host. Add it to `hosts` under [serve]."
    site, origin = headers.get("sec-fetch-site"), headers.get("origin")
    if site == "same-origin":  # Only a browser can say so, and it knows best.
        return None
    if origin is not None:
        foreign = origin.lower().partition("://")[2] != host
    else:  # A link from elsewhere may be followed, but not framed.
        foreign = site not in (None, "none") and headers.get("sec-fetch-dest") != "document"
    return "A page of another origin cannot use this server." if foreign else None


async def read_body(headers: Headers, receive: Receive, limit: int) -> bytes | None:
    """Reads a body within the limits of size and time. Returns None if the client has left."""
    too_large = ApiError(413, f"The body is over {limit // 1024:,} KB.", code="body_too_large")
    stated = headers.get("content-length", "")
    if stated.isdecimal() and (len(stated) > 18 or int(stated) > limit):
        raise too_large
    body, more = bytearray(), True
    try:
        async with asyncio.timeout(BODY_SECONDS):
            while more:
                if (message := await receive())["type"] == "http.disconnect":
                    return None
                body += message.get("body", b"")
                more = message.get("more_body", False)
                if len(body) > limit:
                    raise too_large
    except TimeoutError:
        raise ApiError(408, f"The body did not arrive within {BODY_SECONDS} s.") from None
    return bytes(body)


def check_json(body: bytes) -> None:
    """Raises a 400 unless the body is safe JSON in UTF-8."""
    try:
        parse_client_json(body.decode("utf-8-sig"))
    except ValueError as error:
        why = "it is not UTF-8" if isinstance(error, UnicodeError) else error
        raise ApiError(400, f"The body cannot be read: {why}.", code="invalid_json") from None


def _hostname(url: str) -> str:
    try:
        parts = urlsplit(url)
        return "" if parts.username is not None or parts.path else parts.hostname or ""
    except ValueError:
        return ""


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _api_key(headers: Headers) -> str:
    scheme, _, given = headers.get("authorization", "").strip().partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(given).decode().partition(":")[2].strip()
    return given.strip() if scheme.lower() == "bearer" else ""
