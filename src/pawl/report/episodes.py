"""Exports the loop's episodes as JSON or CSV."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence

from pawl.core.record import Json
from pawl.improve.records import Selected
from pawl.project import lineage
from pawl.store.store import Store

VERSION = 1

# Spreadsheets pass over leading space, and some take the full-width signs too.
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")


def export_episodes(store: Store, pair: str | None, *, passed: bool) -> Iterator[Json]:
    """Yields the episodes as JSON, reading one generation at a time.

    They are all on practice tasks, and hold no reference.
    """
    tasks, journals = lineage.TaskIndex(store), lineage.all_journals(store)
    chosen = (journal.recall("select", Selected) or Selected() for journal in journals)
    selected = {each.episode for stage in chosen for each in stage.trajectories}
    for journal in journals:
        for attempt, flag in lineage.flagged_attempts(journal):
            episode = attempt.episode
            if pair not in (None, episode.pair) or (passed and (flag or not attempt.passed)):
                continue
            request, name = tasks[attempt.task].request, episode.digest()
            yield {
                "version": VERSION,
                "episode": name,
                "generation": journal.generation,
                "pair": episode.pair,
                "specialist": episode.specialist,
                "route": episode.route,
                "executor": episode.executor,
                "seed": episode.seed,
                "task": attempt.task,
                "origin": tasks.origin(attempt.task),
                "messages": [m.to_openai() for m in (*request.messages, *episode.transcript)],
                "variables": request.variables,
                "tools": [tool.to_openai() for tool in (*request.tools, *episode.tools)],
                "ending": episode.ending,
                "score": attempt.score,
                "scored_by": attempt.signal or "checker",
                "passed": attempt.passed,
                "flag": flag and {"kind": flag.kind, "reason": flag.reason},
                "selected": name in selected,
                "steps": [
                    step.model_dump(mode="json", exclude={"rivals"}) for step in episode.steps
                ],
                "events": [event.shown() for event in episode.events],
                "teacher": attempt.teacher,
            }


def as_csv(rows: Iterable[Sequence[str | float | None]]) -> Iterator[str]:
    """Yields CSV in chunks. It is Pawl's only CSV writer, and no cell is ever a formula.

    The byte-order mark makes Excel read it as UTF-8.
    """
    text = io.StringIO()
    text.write("\ufeff")
    # Unquoted, a semicolon would begin a new cell where that is the separator.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    for row in rows:
        writer.writerow(f"'{c}" if isinstance(c, str) and _FORMULA.match(c) else c for c in row)
        if text.tell() > 1 << 16:
            yield text.getvalue()
            text.seek(0)
            text.truncate()
    yield text.getvalue()
