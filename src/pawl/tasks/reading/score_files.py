"""Scores by id, from whichever tool wrote them."""

from contextlib import suppress
from itertools import chain
from pathlib import Path
from statistics import fmean

from pawl.core.errors import InputError
from pawl.tasks.reading import inspect_logs, promptfoo_results
from pawl.tasks.reading.cells import as_text
from pawl.tasks.reading.json_values import json_values
from pawl.tasks.reading.rows import RowError, Series
from pawl.tasks.reading.scores import as_score, read_scores
from pawl.tasks.reading.text import first_bytes

_NAMED = 10


def read_series(path: Path) -> list[Series]:
    """At least one. A file may hold several prompts, providers or scorers."""
    found = _of_a_tool(path)
    if found is None:
        return [Series("", {name: [score] for name, score in read_scores(path).items()})]
    if not found:
        raise InputError("The file has no scores.", file=path, mend="Run it with a scorer.")
    return found


def means(path: Path, series: Series) -> dict[str, float]:
    """Repeats of an id count once. An id with no score is an error: a gap would bias the test."""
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
    shown = (name if len(name) <= 80 else f"{name[:77]}..." for name in ids[:_NAMED])
    return ", ".join(shown) + (f" and {len(ids) - _NAMED:,} more" if ids[_NAMED:] else "")


def _of_a_tool(path: Path) -> list[Series] | None:
    if first_bytes(path).startswith(b"PK\x03\x04"):
        log = inspect_logs.unpack(path)
        return None if log is None else inspect_logs.read_log(path, log)
    values, first = json_values(path), None
    # Whatever is wrong with a file that is no JSON, the reader of tables says it better.
    with suppress(InputError):
        first = next(values, None)
    if first is not None and inspect_logs.is_log(first[1]):
        return inspect_logs.read_log(path, first[1])
    if first is not None and promptfoo_results.results_in(first[1]):
        return promptfoo_results.read_results(path, chain([first], values))
    return None
