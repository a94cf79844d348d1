"""Files of scores by id."""

from itertools import chain, islice
from pathlib import Path

from pawl.core.errors import InputError
from pawl.tasks.reading.cells import as_text, quoted
from pawl.tasks.reading.names import Ranks, Sought, best_named, names
from pawl.tasks.reading.rows import Row, RowError, Skipped
from pawl.tasks.reading.tables import read_table

_IDS: Ranks = (names("id"), names("task_id sample_id example_id test_id case_id key"))
_SCORES: Ranks = (names("score"), names("correct pass passed success reward"))
_WORDS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_MEND = 'Give a column "id", and a column "score" from 0 to 1 (or true and false).'


def read_scores(path: Path) -> dict[str, float]:
    """Scores from 0 to 1, in the file's order. No row is skipped: a gap would bias a comparison."""
    sought = Sought(tuple(frozenset[str]().union(*ranks) for ranks in (_IDS, _SCORES)))
    rows = read_table(path, sought).rows
    start = list(islice(rows, 100))
    columns = list({c: None for row in start if isinstance(row, Row) for c in row.cells})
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
