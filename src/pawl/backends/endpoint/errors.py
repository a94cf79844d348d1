"""Tells from an endpoint's error whether to wait, to give up one request, or to end the run.

A status alone does not say. Providers answer 400 for an empty account, 403 for one flagged input,
and 429 for a request that no wait would let through.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, Literal

from pawl.backends.transport import StatusError

ErrorKind = Literal[
    "transient",  # Another try may succeed.
    "filtered",  # A content filter stopped this request.
    "too_long",  # The prompt does not fit the model's context.
    "cut",  # The model spent `max_tokens` before it wrote anything.
    "invalid",  # The endpoint does not take this request.
    "key",  # The rest may hold for every request.
    "credit",
    "daily_quota",
    "redirect",
    "not_found",
]

_FILTERED = re.compile(
    r"content_filter|content_policy_violation|content exists risk|was flagged|flagged_input"
    r"|prohibited_content",
    re.IGNORECASE,
)
_TOO_LONG = re.compile(
    r"context[ _](length|size|window|limit)|(prompt|input) is too long|max_model_len"
    r"|input token count.* exceeds|input tokens exceed",
    re.IGNORECASE,
)
_NO_CREDIT = re.compile(
    r"insufficient_quota|credit balance is too low|API usage limits|key limit exceeded",
    re.IGNORECASE,
)
_BAD_KEY = re.compile(r"valid API key|API key (not valid|expired)", re.IGNORECASE)
_DAILY = re.compile(r"PerDay|per-day")
_TRANSIENT = (408, 409, 425, 429)
# Under these keys an error quotes the request, whose words must not pass for the provider's.
_QUOTING = ("flagged_input", "input")


def classify(error: StatusError) -> ErrorKind:
    status, said = error.status, words_of(error)
    if status < 400:
        return "redirect"
    if status == 401 or (status == 400 and _BAD_KEY.search(said)):
        return "key"
    # OpenRouter's 402 with a wait means only that too many requests are under way.
    if _NO_CREDIT.search(said) or (status == 402 and error.retry_after is None):
        return "credit"
    if status == 429 and _DAILY.search(said):
        return "daily_quota"
    if status == 429 and "request too large" in said.lower():
        return "invalid"
    if _FILTERED.search(said):
        return "filtered"
    if status in (402, *_TRANSIENT) or status >= 500:
        return "transient"
    if _TOO_LONG.search(said):
        return "too_long"
    if "model output limit was reached" in said:
        return "cut"
    return "key" if status == 403 else "not_found" if status in (404, 405) else "invalid"


def words_of(error: StatusError) -> str:
    """Returns what the provider says in an error, without what it quotes of the request."""
    try:
        return "\n".join(_texts(json.loads(error.text)))
    except (ValueError, RecursionError):
        return error.text


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from [key] if key in _QUOTING else _texts(inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _texts(inner)
    elif isinstance(value, str):
        yield value
