"""Reads scores by id for `pawl compare`: from a table, an Inspect log or promptfoo's results."""

import json
import math
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from statistics import fmean
from typing import Any

from pawl.core.errors import InputError
from pawl.tasks.readers.files import first_bytes, json_values
from pawl.tasks.readers.names import ColumnSpec, Ranks, best_named, names
from pawl.tasks.readers.rows import (
    RowError,
    Skipped,
    TableRow,
    as_field,
    as_text,
    quoted,
)
from pawl.tasks.readers.tables import read_table

_IDS: Ranks = (names("id"), names("task_id sample_id example_id test_id case_id key"))
_SCORES: Ranks = (names("score"), names("correct pass passed success reward"))
_WORDS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_MEND = 'Give a column "id", and a column "score" from 0 to 1 (or true and false).'


@dataclass(frozen=True)
class ScoreSeries:
    """One prompt's, provider's or scorer's results."""

    name: str
    values: dict[str, list[Any]]
    """By id: what each repeat scored, as the file has it."""


def read_series(path: Path) -> list[ScoreSeries]:
    """Returns a file's scores: a series for each of its prompts, providers or scorers."""
    found = _read_tool_output(path)
    if found is None:
        return [ScoreSeries("", {name: [score] for name, score in read_scores(path).items()})]
    if not found:
        raise InputError("The file has no scores.", file=path, mend="Run it with a scorer.")
    return found


def means(path: Path, series: ScoreSeries) -> dict[str, float]:
    """Returns each id's mean score. An id with none is an error: a gap would bias the test."""
    if gaps := [name for name, repeats in series.values.items() if not repeats]:
        cause = f"These ids ended in an error, and have no score: {listed(gaps)}."
        raise InputError(cause, file=path, mend="Run them again, or remove them on both sides.")
    scores = {}
    for name, repeats in series.values.items():
        try:
            scores[name] = fmean(as_score(as_text(value)) for value in repeats)
        except RowError as error:
            cause = f"For the id {listed([name])}, {error}."
            raise InputError(
                cause, file=path, mend="Scale the scores to run from 0 to 1."
            ) from None
    return scores


def listed(ids: list[str]) -> str:
    """Lists the first few ids for a message."""
    shown = (name if len(name) <= 80 else f"{name[:77]}..." for name in ids[:_NAMED])
    return ", ".join(shown) + (f" and {len(ids) - _NAMED:,} more" if ids[_NAMED:] else "")


def _read_tool_output(path: Path) -> list[ScoreSeries] | None:
    """Reads what Inspect or promptfoo wrote, and returns None for any other file."""
    if first_bytes(path).startswith(b"PK\x03\x04"):
        log = unpack_inspect_log(path)
        return None if log is None else read_inspect_log(path, log)
    values, first = json_values(path), None
    # Whatever is wrong with a file that is no JSON, the reader of tables says it better.
    with suppress(InputError):
        first = next(values, None)
    if first is not None and is_inspect_log(first[1]):
        return read_inspect_log(path, first[1])
    if first is not None and promptfoo_results_in(first[1]):
        return read_promptfoo_results(path, chain([first], values))
    return None


def read_scores(path: Path) -> dict[str, float]:
    """Reads a table of ids and scores. No row is skipped, since a gap would bias a comparison."""
    sought = ColumnSpec(tuple(frozenset[str]().union(*ranks) for ranks in (_IDS, _SCORES)))
    rows = read_table(path, sought).rows
    start = list(islice(rows, 100))
    columns = list({c: None for row in start if isinstance(row, TableRow) for c in row.cells})
    if not start:
        raise InputError("The file has no scores.", file=path, mend=_MEND)
    ids, values = best_named(columns, _IDS), best_named(columns, _SCORES)
    if columns and (len(ids) != 1 or len(values) != 1):
        listed = ", ".join(map(quoted, columns[:30]))
        cause = f"Cannot tell the id and the score among the columns {listed}."
        raise InputError(cause, file=path, mend=_MEND)

    scores: dict[str, float] = {}
    for row in chain(start, rows):
        try:
            if isinstance(row, Skipped) or not columns:
                raise RowError(row.reason if isinstance(row, Skipped) else "it has no columns")
            name = as_text(row.cells.get(ids[0]))
            if not name:
                raise RowError("the id is empty")
            if name in scores:
                cause = f"The id {quoted(name)} has a score already."
                mend = "Give one row for each id; of repeats, give the mean."
                raise InputError(cause, file=path, line=row.line, mend=mend)
            scores[name] = as_score(as_text(row.cells.get(values[0])))
        except RowError as error:
            cause = f"This row cannot be used: {error}."
            raise InputError(cause, file=path, line=row.line, mend=_MEND) from None
    return scores


def as_score(text: str) -> float:
    """Reads a number from 0 to 1, a percentage or a truth value."""
    if not text:
        raise RowError("the score is empty")
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        # Between 0 and 1, a comma can only be a decimal one.
        score = float(text.replace(",", ".").removesuffix("%")) / (100 if text[-1] == "%" else 1)
    except ValueError:
        raise RowError(f"the score {quoted(text)} is not a number") from None
    if not 0 <= score <= 1:
        raise RowError(f"the score {quoted(text)} is not between 0 and 1")
    return score


MAX_PART_BYTES = 512 * 2**20
"""Bytes of the summaries in an Inspect log for `pawl compare`, unpacked."""

_LETTERS = {"C": 1, "P": 0.5, "I": 0, "N": 0}
_AGAIN = "Finish the run with `inspect eval-retry`, or copy the log again."


def is_inspect_log(value: Any) -> bool:
    """Returns whether a JSON value is one of Inspect's logs."""
    return isinstance(value, dict) and isinstance(value.get("eval"), dict) and "status" in value


def unpack_inspect_log(path: Path) -> Any | None:
    """Reads a .eval file as the .json log, without transcripts. Returns None for any other zip."""
    # Inspect compresses with Zstandard.
    if sys.version_info >= (3, 14):
        import zipfile
    else:
        from backports.zstd import zipfile

    def part(name: str) -> Any:
        if name not in names:
            return None
        if archive.getinfo(name).file_size > MAX_PART_BYTES:
            cause = f"Its {name} is larger than the limit of {MAX_PART_BYTES // 2**20} MB."
            raise InputError(cause, file=path, mend="Write its scores to a file of id,score.")
        return json.loads(archive.read(name))

    try:
        with zipfile.ZipFile(path) as archive:
            names = set(archive.namelist())
            if names.isdisjoint(("header.json", "_journal/start.json")):
                return None
            header = part("header.json") or {"status": "started"}
            samples, reductions = part("summaries.json"), part("reductions.json")
            return header | {"samples": samples, "reductions": reductions}
    except InputError:
        raise
    # A damaged archive raises whatever the zip, Zstandard or JSON parser beneath happens to.
    except Exception as error:
        if path.suffix.lower() != ".eval":
            return None
        raise InputError(f"This is not a whole log ({error}).", file=path, mend=_AGAIN) from None


def read_inspect_log(path: Path, log: Any) -> list[ScoreSeries]:
    """Returns a series for each scorer. Epochs are reduced as the task asked, or by the mean."""
    if (status := log.get("status")) != "success":
        cause = f"This run did not finish: its status is {quoted(status)}."
        raise InputError(cause, file=path, mend=_AGAIN)
    # A .eval log marks them only in its header and in the transcripts, so none can be left out.
    samples = log["samples"] if isinstance(log.get("samples"), list) else ()
    if log.get("invalidated") or any(
        isinstance(s, dict) and s.get("invalidation") for s in samples
    ):
        cause = "Samples of this run were invalidated, so their scores do not count."
        raise InputError(cause, file=path, mend="Run them again with `inspect eval-retry`.")
    found: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    try:
        for scorer, sample, value in _inspect_scores(log):
            parts = value if isinstance(value, dict) else {"": value}
            for key, part in parts.items():
                repeats = found[f"{scorer}.{key}" if key else scorer][as_field(sample)]
                # NaN is its mark for a sample that the scorer could not score.
                if not (isinstance(part, float) and math.isnan(part)):
                    repeats.append(_LETTERS.get(part, part) if isinstance(part, str) else part)
        ran = {as_field(sample["id"]): list[Any]() for sample in log.get("samples") or ()}
    except (LookupError, TypeError, AttributeError):
        cause = "This log's samples are not in a form that Pawl knows."
        mend = "Write its scores to a file of id,score."
        raise InputError(cause, file=path, mend=mend) from None
    return [ScoreSeries(name, ran | scores) for name, scores in found.items()]


def _inspect_scores(log: Any) -> Iterator[tuple[str, Any, Any]]:
    if reductions := log.get("reductions"):
        for reduced in reductions:
            name = "/".join(filter(None, (reduced["scorer"], reduced.get("reducer"))))
            yield from ((name, s["sample_id"], s["value"]) for s in reduced["samples"])
    else:
        for sample in log.get("samples") or ():
            for name, score in (sample.get("scores") or {}).items():
                yield name, sample["id"], score["value"]


_ERROR = 2  # Of its `ResultFailureReason`. 1 is a failed assertion, which is a score.


def promptfoo_results_in(value: Any) -> list[Any] | None:
    """Returns the results that a JSON value holds or is, or None if it is not promptfoo's."""
    for _ in range(2):
        if isinstance(value, dict) and "results" in value:
            value = value["results"]
    listed = value if isinstance(value, list) else [value]
    return listed if listed and _is_result(listed[0]) else None


def read_promptfoo_results(path: Path, values: Iterable[tuple[int, Any]]) -> list[ScoreSeries]:
    """Returns a series for each prompt on each provider, in the order of promptfoo's table."""
    found: dict[tuple[int, str], dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for line, value in values:
        results = promptfoo_results_in(value)
        if results is None or not all(map(_is_result, results)):
            cause = "This is not a result of promptfoo, as the first one is."
            raise InputError(cause, file=path, line=line, mend="Export the results again.")
        for result in results:
            repeats = found[_column(result)][_test_id(result)]
            if not _is_error(result):
                repeats.append(result["score"])
    return [ScoreSeries(name, found[place, name]) for place, name in sorted(found)]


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


def _test_id(result: Any) -> str:
    """Names a test by its variables, since its number moves when a test is added."""
    case = _part(result, "testCase")
    given = _part(case, "vars") or _part(result, "vars")
    variables = {k: v for k, v in given.items() if not k.startswith("__") and k != "sessionId"}
    if variables:
        return json.dumps(variables, ensure_ascii=False, sort_keys=True)
    return as_field(case.get("description") or case.get("assert")) or "{}"


def _part(whole: Any, key: str) -> dict[str, Any]:
    part = whole.get(key)
    return part if isinstance(part, dict) else {}


_NAMED = 10
