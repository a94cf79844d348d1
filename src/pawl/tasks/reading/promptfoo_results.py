"""What `promptfoo eval --output` writes, as JSON or JSON Lines."""

import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pawl.core.errors import InputError
from pawl.tasks.reading.cells import as_field
from pawl.tasks.reading.rows import Series

_ERROR = 2  # Of its `ResultFailureReason`. 1 is a failed assertion, which is a score.


def results_in(value: Any) -> list[Any] | None:
    """The results that a JSON value holds or is. None where it is not promptfoo's."""
    for _ in range(2):
        if isinstance(value, dict) and "results" in value:
            value = value["results"]
    listed = value if isinstance(value, list) else [value]
    return listed if listed and _is_result(listed[0]) else None


def read_results(path: Path, values: Iterable[tuple[int, Any]]) -> list[Series]:
    """A series for each prompt on each provider, in the order of promptfoo's table."""
    found: dict[tuple[int, str], dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for line, value in values:
        results = results_in(value)
        if results is None or not all(map(_is_result, results)):
            cause = "This is not a result of promptfoo, as the first one is."
            raise InputError(cause, file=path, line=line, mend="Export the results again.")
        for result in results:
            repeats = found[_column(result)][_test(result)]
            if not _is_error(result):
                repeats.append(result["score"])
    return [Series(name, found[place, name]) for place, name in sorted(found)]


def _is_result(value: Any) -> bool:
    keys = ("score", "success", "provider", "prompt")
    return isinstance(value, dict) and all(key in value for key in keys)


def _is_error(result: Any) -> bool:
    if "failureReason" in result:
        return bool(result["failureReason"] == _ERROR)
    return bool(result.get("error")) and not result.get("gradingResult")


def _column(result: Any) -> tuple[int, str]:
    provider, prompt = (_part(result, key) for key in ("provider", "prompt"))
    name = as_field(provider.get("label") or provider.get("id") or result["provider"])
    place = result.get("promptIdx")
    label = as_field(prompt.get("label") or prompt.get("display"))
    return place if isinstance(place, int) else 0, f"{name}: {' '.join(label.split())}"


def _test(result: Any) -> str:
    """By its variables. Its number moves when a test is added, and each repeat has its own."""
    case = _part(result, "testCase")
    given = _part(case, "vars") or _part(result, "vars")
    variables = {k: v for k, v in given.items() if not k.startswith("__") and k != "sessionId"}
    if variables:
        return json.dumps(variables, ensure_ascii=False, sort_keys=True)
    return as_field(case.get("description") or case.get("assert")) or "{}"


def _part(whole: Any, key: str) -> dict[str, Any]:
    part = whole.get(key)
    return part if isinstance(part, dict) else {}
