"""Imports logs from elsewhere, as if their turns had been served and rated here."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

from pawl.core.digests import digest
from pawl.core.errors import InputError
from pawl.core.messages import valid_text
from pawl.core.record import Json, Record
from pawl.core.users import owner
from pawl.online import log_formats
from pawl.online.log_formats import LoggedTurn, LogPosition, normalised_keys
from pawl.online.log_variables import VariableReader
from pawl.online.recorder import MAX_COMMENT, Recorder, checked_feedback, visitor
from pawl.online.traffic import LIKED, UNJUDGED, Feedback, NewTurn, RecordedTurn
from pawl.project.checkers import HOW_TO_JUDGE
from pawl.project.corrections import CorrectionCheck
from pawl.project.runtime import Runtime
from pawl.tasks.readers.files import json_values, suffix
from pawl.tasks.readers.messages import SharedTools
from pawl.tasks.readers.names import ColumnSpec, names, plain
from pawl.tasks.readers.rows import (
    MAX_ROWS,
    RowError,
    Skipped,
    TableRow,
    as_field,
    quoted,
    too_many_rows,
)
from pawl.tasks.readers.tables import read_table
from pawl.tasks.readers.task_files import describe_skipped, gc_paused

_SOUGHT = ColumnSpec((names("input messages request trace_id"), names("output response value id")))

_RATINGS = re.compile(r"(user)?(feedback|rating|score|thumbs?(up)?|liked?|stars|vote|helpful)s?")
_COMMENTS = re.compile(r"(user)?((feedback)?comments?|feedback(text|reason|note)?)")
_WORDS = {
    **dict.fromkeys(names("true yes up thumbs_up like liked good positive 👍"), 1.0),
    **dict.fromkeys(names("helpful correct right"), 1.0),
    **dict.fromkeys(names("false no down thumbs_down dislike disliked bad negative 👎"), 0.0),
    **dict.fromkeys(names("unhelpful not_helpful incorrect wrong"), 0.0),
    "neutral": 0.5,
}
_UNRATED = names("nan n/a na none null -")
_NUMBER = r"[-+]?\d{1,9}(?:[.,]\d{1,17})?"

_AT_ONCE = 500
"""A running server waits for one transaction at most."""
_MOST_REPORTED = 20


class Imported(Record):
    """Counts what an import found."""

    rows: int
    turns: int
    known: int
    """Of those turns, the ones that were here already. Their ratings are brought up to date."""
    rated: int
    corrected: int
    skipped: int
    refused: int = 0
    """Corrections that fit no label or schema. Their turns are kept, unrated."""
    commented: int = 0
    disliked: int = 0


@dataclass(frozen=True)
class ParsedLogs:
    turns: list[LoggedTurn]
    rows: int
    skipped: dict[Path, list[Skipped]]

    def faults(self) -> list[str]:
        return [
            f"{file.name}: {line}"
            for file, rows in self.skipped.items()
            for line in describe_skipped(sorted(rows, key=lambda row: row.line))
        ]


def import_logs(
    runtime: Runtime,
    recorder: Recorder,
    files: Sequence[Path],
    score: str | None,
    scale: str | None,
    specialist: str,
    *,
    trust_users: bool,
    new: bool,
) -> Imported:
    """Stores the logs' turns with their ratings, comments and corrections.

    With `trust_users`, the logs' user names are taken to be distinct people. With `new`, a
    correction may name a label or a tool that the pair does not have.
    """
    recorder.require_recording()
    recorder.offer_to_judge()
    if not files:
        raise InputError("there is no log to read", mend="Name a file.")
    log, progress, check = read_logs(files), runtime.progress, CorrectionCheck(runtime)
    reader = VariableReader(runtime, specialist)
    for turn in log.turns:
        turn.request = reader.request_of(turn)
    name = rating_name(log.turns, score)
    rated, note = ratings(log.turns, name, scale)
    comments = [comment_of(turn, name) for turn in log.turns]
    for line in (note, *log.faults()):
        progress.note(line)
    added = refused = 0
    for start in range(0, len(log.turns), _AT_ONCE):
        part, given = slice(start, start + _AT_ONCE), []
        new_turns = [_new_turn(recorder, each, specialist, trust_users) for each in log.turns[part]]
        added += recorder.traffic.add(new_turns)
        rows = zip(log.turns[part], rated[part], comments[part], new_turns, strict=True)
        for logged, rating, comment, each in rows:
            said = Feedback(score=rating, correction=logged.correction, comment=comment)
            try:
                said = checked_feedback(check, said, each.turn, new=new)
            except InputError as error:
                if (refused := refused + 1) <= _MOST_REPORTED:
                    where = f"{logged.place.file}:{logged.place.line}"
                    progress.note(f"{where}: correction refused: {error.cause}. {error.mend}")
                continue
            if said != Feedback():
                given.append((each.id, recorder.masked_feedback(said, each.turn)))
        recorder.rate(given)
        progress.update("Importing", start / len(log.turns))
    if unjudged := recorder.traffic.count(UNJUDGED):
        count = f"Turns with a dislike or a comment that nothing here can score: {unjudged:,}."
        progress.note(f"{count} They teach once there is a judge. {HOW_TO_JUDGE}")
    return Imported(
        rows=log.rows,
        turns=len(log.turns),
        known=len(log.turns) - added,
        rated=sum(rating is not None for rating in rated),
        corrected=sum(logged.correction is not None for logged in log.turns) - refused,
        refused=refused,
        commented=sum(map(bool, comments)),
        disliked=sum(rating is not None and rating < LIKED for rating in rated),
        skipped=sum(map(len, log.skipped.values())),
    )


def _new_turn(
    recorder: Recorder, logged: LoggedTurn, specialist: str, trust_users: bool
) -> NewTurn:
    """Gives a turn an id made from its content, so that a second import adds nothing."""
    unfit = "" if logged.whole else "it was cut short, or has weight 0"
    is_call = recorder.has_app and (logged.request.messages[1:] or logged.request.tools)
    turn = RecordedTurn(
        request=logged.request,
        reply=logged.reply,
        specialist=specialist,
        unfit=unfit,
        apart="it is a call that the application made, and not its input" if is_call else "",
    )
    name = digest([logged.name, logged.user, logged.request.digest(), logged.reply.digest()])
    whose, unit = logged.user and owner(valid_text(logged.user)), visitor(logged.user, turn.request)
    trusted = trust_users and bool(whose)
    return NewTurn(f"log-{name[:32]}", whose, unit, recorder.masked(turn), trusted=trusted)


@gc_paused()
def read_logs(files: Sequence[Path]) -> ParsedLogs:
    """Reads several files together, since one may rate or answer another's rows."""
    tools, turns, count = SharedTools(), list[LoggedTurn](), 0
    traces, halves = log_formats.LangfuseTraces(tools), dict[str, tuple[LogPosition, Json]]()
    skipped: defaultdict[Path, list[Skipped]] = defaultdict(list)

    def take(place: LogPosition, cells: Json) -> None:
        if log_formats.is_batch_half(row := normalised_keys(cells)):
            key = as_field(row["customid"])
            if key not in halves:
                halves[key] = place, cells
                return
            cells = halves.pop(key)[1] | cells
        if log_formats.is_langfuse(row):
            traces.add(place, cells)
        else:
            turns.append(log_formats.read_openai_row(place, cells, tools))

    for file, row in ((each, found) for each in files for found in _rows(each)):
        if (count := count + 1) > MAX_ROWS:
            raise too_many_rows(file, row.line)
        try:
            if isinstance(row, Skipped):
                raise RowError(row.reason)
            take(LogPosition(file, row.line), log_formats.unquote_cells(row.cells))
        except RowError as error:
            skipped[file].append(Skipped(row.line, str(error)))
    alone = ((place, "the other half of its batch is not there") for place, _ in halves.values())
    for each in (*traces.turns(), *alone):
        if isinstance(each, LoggedTurn):
            turns.append(each)
        else:
            skipped[each[0].file].append(Skipped(each[0].line, each[1]))
    log = ParsedLogs(turns, count, dict(skipped))
    if not turns:
        mend = "Give OpenAI JSON Lines, or Langfuse's traces or observations with their scores."
        raise InputError("\n".join(["No row is a turn.", *log.faults()]), file=files[0], mend=mend)
    return log


def _rows(file: Path) -> Iterator[TableRow | Skipped]:
    if suffix(file) == ".json" and (parts := _download(file)) is not None:
        return (TableRow(number, cells) for number, cells in enumerate(parts, 1))
    return read_table(file, _SOUGHT).rows


def _download(file: Path) -> list[Json] | None:
    try:
        start = list(islice(json_values(file), 2))
    except InputError:
        return None  # The table's reader names the fault, and goes on past a broken line.
    return log_formats.langfuse_download_rows(start[0][1]) if len(start) == 1 else None


def rating_name(turns: Sequence[LoggedTurn], name: str | None) -> str | None:
    """Returns the score that is the users' rating. Where that is unclear, it asks."""
    present = _names_of_scores(turns)
    sought = re.compile(re.escape(plain(name))) if name else _RATINGS
    found = [name] if name in present else [key for key in present if sought.fullmatch(plain(key))]

    def is_comment(key: str) -> bool:
        values = (value for turn in turns for value in turn.scores.get(key, ()))
        return bool(_COMMENTS.fullmatch(plain(key))) and not all(map(_is_rating, values))

    if found[1:]:  # Beside `rating`, a field `feedback` may hold words.
        found = [key for key in found if not is_comment(key)] or found
    if len(found) > 1 or (name and not found):
        cause = f"No score is named {quoted(name)}" if not found else "Several scores may be it"
        mend = f"Name the users' rating with --score. There are: {_listed(turns)}."
        raise InputError(f"{cause}.", file=turns[0].place.file, mend=mend)
    return found[0] if found else None


def ratings(
    turns: Sequence[LoggedTurn], name: str | None, scale: str | None
) -> tuple[list[float | None], str]:
    """Returns each turn's rating from 0 to 1, and a note on how they were read.

    Where it is unclear which score is the rating, or what its scale is, it asks and does not guess.
    """
    if (name := rating_name(turns, name)) is None:
        return [None] * len(turns), f"No rating was found. --score names one of: {_listed(turns)}."
    given = [
        [_rating_value(v, turn) for v in turn.scores.get(name, ()) if plain(str(v)) not in _UNRATED]
        for turn in turns
    ]
    numbers = [value for values in given for value in values if isinstance(value, float)]
    low, high = _scale(scale) if scale else (-1 if set(numbers) - {0, 1} == {-1} else 0, 1)
    rated: list[float | None] = []
    for turn, values in zip(turns, given, strict=True):
        shares = [_WORDS[v] if isinstance(v, str) else (v - low) / (high - low) for v in values]
        if not all(0 <= share <= 1 for share in shares):
            raise InputError(
                f"{quoted(name)} runs from {min(numbers):g} to {max(numbers):g}, and its "
                f"scale is taken to be {low:g} to {high:g}.",
                file=turn.place.file,
                line=turn.place.line,
                mend="Give its worst and its best, as in --scale 1:5.",
            )
        rated.append(fmean(shares) if shares else None)
    ends = f", with {low:g} the worst and {high:g} the best" if numbers else ""
    return rated, f"Took {quoted(name)} as the rating{ends}."


def comment_of(turn: LoggedTurn, rating: str | None) -> str:
    """Returns the user's comment, cut to length. What came with another score is an evaluator's."""
    named = (
        t for key, t in turn.texts.items() if key != rating and _COMMENTS.fullmatch(plain(key))
    )
    texts = (valid_text(text).strip() for text in (turn.remarks.get(rating or "", ""), *named))
    said = dict.fromkeys(text for text in texts if text and not _is_rating(text))
    return "\n".join(said)[:MAX_COMMENT]


def _is_rating(value: Any) -> bool:
    word = plain(text := str(value).strip().replace("\u2212", "-"))
    return word in _WORDS or word in _UNRATED or bool(re.fullmatch(_NUMBER, text))


def _names_of_scores(turns: Sequence[LoggedTurn]) -> list[str]:
    return sorted({key for turn in turns for key, given in turn.scores.items() if given})


def _listed(turns: Sequence[LoggedTurn]) -> str:
    return ", ".join(map(quoted, _names_of_scores(turns)[:20])) or "none"


def _rating_value(value: Any, turn: LoggedTurn) -> float | str:
    """Reads a rating as a number on the log's scale, or as one of the known words."""
    text = str(value).strip().replace("\u2212", "-")
    if isinstance(value, float) and math.isfinite(value):
        return value
    if re.fullmatch(_NUMBER, text):
        return float(text.replace(",", "."))
    if (word := plain(text)) in _WORDS:
        return word
    raise InputError(
        f"The rating {quoted(text)} is neither a number nor a word such as up or down.",
        file=turn.place.file,
        line=turn.place.line,
        mend="Fix it, or name another score with --score.",
    )


def _scale(text: str) -> tuple[float, float]:
    if found := re.fullmatch(rf"\s*({_NUMBER})\s*(?::|-|to|\.\.)\s*({_NUMBER})\s*", text):
        low, high = (float(end.replace(",", ".")) for end in found.groups())
        if low != high:
            return low, high
    raise InputError(f"{text!r} is no scale", mend="Give the worst and the best, as in 1:5.")
