"""The error bodies that OpenAI's clients read."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from pawl.core.errors import BusyError, InputError, OutageError, ParameterError
from pawl.core.record import Json

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_CODES = {"missing": "missing_required_parameter", "extra_forbidden": "unknown_parameter"}
# Pydantic puts the names of a union's members among the keys of a place.
_MEMBER = re.compile(r"(str|int|float|bool|constrained-\w+|[A-Z_]\w*|[\w-]+\[.*\])")


class ApiError(Exception):
    """Carries an HTTP status and the fields of OpenAI's error object.

    An error's body is `{"error": {"message": ..., "type": ..., "param": ..., "code": ...}}`, as
    OpenAI's is. `param` names the parameter at fault, and `code` may be one of these:

    - `invalid_json`: 400. The body is not JSON in UTF-8, or is nested too deeply.
    - `missing_required_parameter`: 400. A parameter, or a variable of the template, is missing.
    - `unknown_parameter`: 400. There is no such parameter.
    - `unsupported_parameter`: 400. OpenAI has this parameter or value, and Pawl does not.
    - `invalid_value`: 400. A parameter has a value that cannot be used.
    - `context_length_exceeded`: 400. The conversation is too long.
    - `previous_response_not_found`: 400. The caller has no stored conversation under that id.
    - `no_application`: 400. Episodes need a workspace that was made with `--app`.
    - `refused_upstream`: 400. The pair's endpoint refused the request.
    - `invalid_api_key`: 401. The key is missing, unknown or revoked.
    - `insufficient_permissions`: 403. The key lacks the route's right, or is bound to another user.
    - `forbidden_origin`: 403. The `Host` is not allowed, or a page of another origin sent the
      request.
    - `model_not_found`: 404. There is no such model or specialist.
    - `response_not_found`: 404. There is no such response or episode to rate.
    - `episode_not_found`: 404. The episode's URL has expired, or belongs to another key.
    - `body_too_large`: 413. The body exceeds `body_kb`.
    - `rate_limit_exceeded`: 429. The key exceeds `requests_per_minute`.
    - `loading`: 503. The live pair is still loading.
    - `busy`: 503. The queue is full, the server is stopping, or another process is writing to the
      workspace.
    - `outage`: 503. The model, a tool or a hook gave no result. The log has the cause.
    - `store_failed`: 503. The store cannot be written. Send the request again later.
    - `response_not_recorded`: 507. The turn could not be recorded, so it cannot be rated.
    """

    def __init__(
        self,
        status: int,
        message: str,
        param: str | None = None,
        code: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.message, self.param, self.code = status, message, param, code
        self.headers = dict(headers or ({"Retry-After": "1"} if status == 503 else {}))

    def body(self) -> Json:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        fields = {"message": self.message, "type": _TYPES.get(self.status, kind)}
        return {"error": fields | {"param": self.param, "code": self.code}}


def unsupported(param: str, why: str = "") -> ApiError:
    message = f"{param} cannot be honoured. {why or 'Leave it out.'}"
    return ApiError(400, message, param, "unsupported_parameter")


def invalid(param: str, why: str) -> ApiError:
    return ApiError(400, f"{param}: {why}", param, "invalid_value")


def client_error(error: BaseException) -> ApiError | None:
    """Returns what the caller is told of an error that they can act on. None: it is not theirs."""
    if isinstance(error, ApiError):
        return error
    if isinstance(error, ParameterError):
        status = 404 if error.code == "model_not_found" else 400
        return ApiError(status, _sentence(error), error.parameter, error.code)
    if isinstance(error, InputError):
        return ApiError(400, _sentence(error))
    if isinstance(error, BusyError):
        return ApiError(503, _sentence(error), code="busy")
    if isinstance(error, OutageError) and error.is_refusal:
        return ApiError(400, error.cause, code="refused_upstream")
    return None


def _sentence(error: InputError | BusyError) -> str:
    return f"{error.cause[:1].upper()}{error.cause[1:].rstrip('.')}. {error.mend or ''}".strip()


def validation_error(faults: Sequence[Any]) -> ApiError:
    """Names the deepest of pydantic's faults. The first key of each place is the body."""

    def keys(fault: Any) -> list[str | int]:
        *inner, last = fault["loc"][1:] or [""]
        named = fault["type"] in _CODES
        kept = [k for k in (*inner, last) if isinstance(k, int) or not _MEMBER.fullmatch(k)]
        return kept if not named or kept[-1:] == [last] else [*kept, last]

    fault = max(faults, key=lambda each: len(keys(each)))
    param = "".join(f"[{k}]" if isinstance(k, int) else f".{k}" for k in keys(fault))[1:200]
    why = "there is no such parameter" if fault["type"] == "extra_forbidden" else fault["msg"]
    message = f"{param or 'The body'}: {why.removeprefix('Value error, ')}"
    return ApiError(400, message, param or None, _CODES.get(fault["type"], "invalid_value"))
