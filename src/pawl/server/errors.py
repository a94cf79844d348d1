"""Turns exceptions into the server's error responses."""

import logging

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from pawl.core.errors import OutageError, StoreError
from pawl.openai_api.errors import ApiError, client_error, validation_error

log = logging.getLogger("pawl.serve")


def error_response(error: ApiError) -> JSONResponse:
    return JSONResponse(error.body(), error.status, error.headers)


def to_api_error(error: BaseException) -> ApiError:
    """Returns what the caller is told. What only the operator can fix goes to the log."""
    if isinstance(error, RequestValidationError):
        return validation_error(error.errors())
    if isinstance(error, HTTPException):
        return ApiError(error.status_code, f"{error.detail}.", headers=error.headers)
    if theirs := client_error(error):
        return theirs
    log.error("request_failed", exc_info=error)
    if isinstance(error, StoreError):
        return ApiError(503, f"The store failed: {error.cause}.", code="store_failed")
    if isinstance(error, OutageError):
        message = "The model, a tool or a hook gave no result. The server's log says why."
        return ApiError(503, message, code="outage")
    return ApiError(500, "The server failed. Its log says where.")
