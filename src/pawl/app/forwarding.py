"""Sends an application's other requests, such as for embeddings, to the user's own endpoint."""

import json
import os
from contextlib import suppress
from pathlib import Path

import httpx2

from pawl.app.proxy import HttpReply
from pawl.backends.endpoint.spending import Spending, SpendingCap
from pawl.backends.endpoint.tally import Tallies
from pawl.backends.settings import EndpointSettings
from pawl.backends.transport import StatusError, Transport
from pawl.core.errors import InputError, OutageError
from pawl.core.record import Json
from pawl.openai_api.errors import ApiError

# These are the request's fault. Any other status says that the endpoint cannot be used now.
_PASSED_ON = (400, 404, 413, 422)


def refuse(route: str, body: Json | None) -> HttpReply:
    """Takes the place of a `Forwarder` where no endpoint is named."""
    raise ApiError(
        404,
        f"The pair answers /chat/completions and /responses, and not /{route[:200]}. To send that "
        'elsewhere, set other_routes = "NAME" under [app] in pawl.toml, with an [endpoints.NAME].',
        code="unknown_url",
    )


class Forwarder:
    """Passes requests on as they are, with the endpoint's key in place of the application's."""

    def __init__(
        self, name: str, settings: EndpointSettings, spending_in: Path, tallies: Tallies
    ) -> None:
        """The requests count towards the endpoint's `max_spend`, as Pawl's own do."""
        self._title, self._url, self._tallies = f"the endpoint {name}", settings.url, tallies
        self._cap = SpendingCap(name, settings, Spending(spending_in, name))
        key = os.environ.get(settings.key_variable, "").strip()
        self._transport = Transport(
            self._title, settings.url, key, timeout=settings.timeout, is_local=settings.is_local
        )

    def __call__(self, route: str, body: Json | None) -> HttpReply:
        if body is None:
            return self._send(route, body)
        # A server may bill a request that names no model, as one does whose URL names it.
        billed = body if isinstance(body.get("model"), str) else body | {"model": ""}
        tally = self._tallies.of(self._url, billed["model"] or route)
        try:
            with self._cap.reserve(billed) as charge:
                tally.add(sent=1)
                reply = self._send(route, body)
                if tokens := _usage(reply):
                    charge.cost = self._cap.settings_for(billed).cost(*tokens)
                tally.add(cost=charge.cost)
        except InputError as error:  # The cap is no fault of the pair's.
            raise OutageError(error.cause, mend=error.mend) from error
        return reply

    def _send(self, route: str, body: Json | None) -> HttpReply:
        try:
            with self._transport.request(f"/{route}", body) as response:
                kind = response.headers.get("content-type", "application/json")
                return HttpReply(response.read(), response.status_code, kind)
        except StatusError as error:
            if error.status in _PASSED_ON:
                return HttpReply(error.text.encode(), error.status)
            raise OutageError(error.cause) from error
        except httpx2.HTTPError as error:
            raise OutageError(f"{self._title} did not answer: {type(error).__name__}") from error

    def close(self) -> None:
        self._transport.close()


def _usage(reply: HttpReply) -> tuple[int, int] | None:
    """Returns the tokens that a reply was billed for, in and out. None: it does not say."""
    if reply.status in _PASSED_ON:
        return 0, 0
    with suppress(ValueError, LookupError, TypeError):
        usage = json.loads(reply.body)["usage"]
        read = int(usage.get("prompt_tokens", usage["total_tokens"]))
        return read, max(0, int(usage["total_tokens"]) - read)
    return None
