"""Removes erased content from harnesses and from stored records.

Records are read as plain JSON, so that no kind of record can be missed.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import ValidationError

from pawl.core.digests import digest
from pawl.core.errors import InputError
from pawl.core.harness import Example, Harness, Specialist
from pawl.core.record import Json
from pawl.core.tasks import Task
from pawl.project.apps import with_app
from pawl.project.text_matcher import TextMatcher, harness_without_rows

# Other things find a part by these, or they are Pawl's own words.
_HARNESS_KEYS = """api compaction encoding event id kind listing loading model name path role sha256
    spelling template_form tool_choice type vote writes"""
_FIXED_IN_HARNESSES = frozenset(_HARNESS_KEYS.split())

# Keys whose values are Pawl's own words. Changed, the record could not be read.
_RECORD_KEYS = """basis by cause checker dtype ending finish kind method origin outcome role route
    rule signal specialist test verdict"""
_FIXED_IN_RECORDS = frozenset(_RECORD_KEYS.split())
_DIGEST = re.compile(r"[0-9a-f]{64}")
_ITEM = frozenset(("task", "episode", "sample"))


def redact_harness(harness: Harness, matcher: TextMatcher) -> Harness:
    """Drops the matching examples and labels whole, and leaves a gap in any other text."""
    parts = tuple(_without_rows(part, matcher) for part in harness.specialists)
    fewer = harness.model_copy(update={"specialists": parts})
    before = harness_without_rows(fewer)
    if (after := _redacted_prose(before, matcher)) == before:
        return fewer
    try:
        return Harness.model_validate(_with_rows(after, parts))
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"]))
        cause = f"nothing was erased: without that text, a harness's {place} would be invalid"
        raise InputError(cause, mend="Give a longer text.") from None


def redact_data(content: bytes, matcher: TextMatcher) -> bytes:
    """Leaves gaps in an application's data file. One that is not text would break, and is kept."""
    try:
        return str(_redacted_prose(content.decode(), matcher)).encode()
    except UnicodeDecodeError:
        return content


def with_data(harness: Harness, successors: Mapping[str, str]) -> Harness:
    """Returns the harness with the successors of its application's data files."""
    if (app := harness.equipment.app) is None:
        return harness
    data = {path: successors.get(name, name) for path, name in app.data.items()}
    return with_app(harness, app.model_copy(update={"data": data}))


def _without_rows(part: Specialist, matcher: TextMatcher) -> Specialist:
    def is_theirs(example: Example) -> bool:
        return any(map(matcher.is_quoted, example.texts()))

    pool = tuple(example for example in part.examples.pool if not is_theirs(example))
    labels = tuple(label for label in part.constraint.labels if not matcher.is_quoted(label))
    return part.model_copy(
        update={
            "examples": part.examples.model_copy(update={"pool": pool}),
            "routing": tuple(text for text in part.routing if not matcher.is_quoted(text)),
            "constraint": part.constraint.model_copy(
                update={"labels": labels or part.constraint.labels[:1]}
            ),
        }
    )


def _with_rows(written: Any, parts: tuple[Specialist, ...]) -> Any:
    kept = ({"examples": part.examples, "routing": part.routing} for part in parts)
    both = zip(written["specialists"], kept, strict=True)
    return written | {"specialists": [fields | own for fields, own in both]}


def _redacted_prose(value: Any, matcher: TextMatcher, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _redacted_prose(inner, matcher, name) for name, inner in value.items()}
    if isinstance(value, list):
        return [_redacted_prose(item, matcher, key) for item in value]
    return (
        matcher.redact(value, prose=True)
        if isinstance(value, str) and key not in _FIXED_IN_HARNESSES
        else value
    )


def add_derived(value: Any, matcher: TextMatcher) -> None:
    """Adds to `matcher` the tasks and episodes in this record that were made from erased ones."""
    if isinstance(value, list):
        for item in value:
            if not _is_erased(item, matcher):
                add_derived(item, matcher)
            elif isinstance(item, dict) and isinstance(item.get("episode"), dict):
                matcher.ids.add(digest(item["episode"]))
            elif isinstance(item, dict) and isinstance(item.get("task"), dict):
                matcher.add_made(Task.model_validate(item["task"]))
    elif isinstance(value, dict):
        for inner in value.values():
            add_derived(inner, matcher)


def redact_record(record: Json, matcher: TextMatcher, pairs: Mapping[str, str]) -> Json:
    """Drops a record's erased items, redacts its texts, and renames the `pairs` that changed.

    Pairs are renamed at the top level alone: further in, they are part of an episode's digest.
    """
    kept: Json = _redacted_record(record, matcher)
    return {key: pairs.get(v, v) if isinstance(v, str) else v for key, v in kept.items()}


def redact_gate_record(value: Any, matcher: TextMatcher, salt: str) -> Any:
    """Redacts a record of the gate's. Its scores stay, so that each verdict still follows.

    The erased tasks' ids could be matched to a guess, so they are hashed with a `salt` that is
    thrown away.
    """
    if isinstance(value, list):
        return [redact_gate_record(item, matcher, salt) for item in value]
    if not isinstance(value, dict):
        return digest([salt, value]) if value in matcher.units else value
    new = {key: redact_gate_record(inner, matcher, salt) for key, inner in value.items()}
    if isinstance(reason := new.get("reason"), str):
        new["reason"] = matcher.redact(reason)
    if isinstance(name := new.get("name"), str):
        kind, equals, said = name.partition("=")
        is_a_person = "version" in new
        new["name"] = matcher.redact(name) if is_a_person else kind + equals + matcher.redact(said)
    return new


def _redacted_record(value: Any, matcher: TextMatcher, key: str = "") -> Any:
    if isinstance(value, list):
        return [
            _redacted_record(item, matcher, key) for item in value if not _is_erased(item, matcher)
        ]
    if isinstance(value, dict):
        own = key != "arguments"
        return {k: _redacted_record(v, matcher, k if own else key) for k, v in value.items()}
    return matcher.redact(value) if _is_text(key, value) else value


def _is_erased(item: Any, matcher: TextMatcher) -> bool:
    if not isinstance(item, dict):
        return isinstance(item, str) and item in matcher.ids
    if isinstance(tasks := item.get("tasks"), list) and tasks:
        return all(_is_erased(task, matcher) for task in tasks)
    if "request" in item:  # A person has labelled it, so a word in common is not enough.
        return any(matcher.is_quoted(v) for key, v in _leaves(item) if _is_text(key, v))
    if _ITEM.isdisjoint(item):
        return False
    found = list(_leaves(item))
    return any(v in matcher.ids for _, v in found) or any(
        matcher.is_echoed(v) for key, v in found if _is_text(key, v)
    )


def _is_text(key: str, value: Any) -> bool:
    return isinstance(value, str) and key not in _FIXED_IN_RECORDS and not _DIGEST.fullmatch(value)


def _leaves(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Yields each text with its key. Inside a call's arguments the keys are the user's own."""
    if isinstance(value, dict):
        for name, inner in value.items():
            if key == "arguments" or name not in ("token_ids", "logprobs", "rivals", "tools"):
                yield from _leaves(inner, key if key == "arguments" else name)
    elif isinstance(value, list):
        for inner in value:
            yield from _leaves(inner, key)
    elif isinstance(value, str) or key == "arguments":
        yield key, str(value)
