"""Sends an application's other requests, such as for embeddings, to the user's own endpoint."""

import os

import httpx2

from pawl.app.proxy import HttpReply
from pawl.backends.settings import EndpointSettings
from pawl.backends.transport import StatusError, Transport
from pawl.core.errors import OutageError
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

    def __init__(self, name: str, settings: EndpointSettings) -> None:
        self._title = f"the endpoint {name}"
        key = os.environ.get(settings.key_variable, "").strip()
        self._transport = Transport(
            self._title, settings.url, key, timeout=settings.timeout, is_local=settings.is_local
        )

    def __call__(self, route: str, body: Json | None) -> HttpReply:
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
