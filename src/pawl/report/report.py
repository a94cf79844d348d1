"""Writes `pawl report`: the curve, the verdicts and each release, in one HTML file."""

import base64
import hashlib
import re
from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path

from markupsafe import Markup

from pawl.core.errors import InputError
from pawl.harness.hcp.templates import pasteable
from pawl.project.outputs import check_files
from pawl.report.redaction import without_data
from pawl.report.rendering import chart, point_statuses, templates
from pawl.report.timeline import AuditLogEntry
from pawl.report.verdicts import ClauseView, VerdictView
from pawl.report.views import AnswerPair, Views

MOST_BYTES = 4_500_000
"""Bytes in the HTML report. Past that, the oldest verdicts and releases are only listed."""
_EXAMPLES = 3
_SUMMARY = re.compile(r" (?:added|removed|changed|reordered|\+[\d,]+ -[\d,]+)")
_NAMED_BY_DATA = ("skill", "runbook state", "shared function")


@dataclass(frozen=True)
class ReleaseView:
    entry: AuditLogEntry
    changes: list[str]
    prompts: dict[str, str]
    """By specialist."""
    counts: dict[str, int]
    examples: dict[str, list[AnswerPair]]


@dataclass(frozen=True)
class _Anchors:
    verdicts: Collection[str]

    def verdict(self, name: str) -> str:
        return f"#v{name[:12]}" if name in self.verdicts else ""

    def pairs(self, before: str, after: str) -> str:
        return ""


def write_report(workspace: str | Path, out: str | Path, *, examples: bool = False) -> int:
    """Writes the report and returns its size. Only with `examples` does it quote data."""
    check_files(Path(workspace), Path(out))
    with closing(Views(workspace)) as views:
        page = _page(views, examples)
    try:
        return Path(out).write_bytes(page)
    except OSError as error:
        mend = "Name another file with --out."
        raise InputError(f"cannot write: {error.strerror}", file=Path(out), mend=mend) from error


def _page(views: Views, examples: bool) -> bytes:
    """Renders the report. If it is too large, the oldest entries lose their detail."""
    overview = views.overview()
    given = list(overview.states.verdicts.values())[::-1]
    verdict_views = [views.verdict_view(each.name, overview.states) for each in given]
    unreleased = {(v.verdict.against, v.verdict.pair) for v in verdict_views if not v.released}
    changes = {both: _changes(views, *both, examples) for both in unreleased}
    verdict_views = verdict_views if examples else list(map(_without_data, verdict_views))
    releases = list(_releases(views, overview.audit_log[::-1], examples))
    style = (files("pawl.report") / "static" / "pawl.css").read_text(encoding="utf-8")
    most = max(len(verdict_views), len(releases))
    while True:
        links = _Anchors({view.name for view in verdict_views[:most]})
        page = (
            templates()
            .get_template("report.html")
            .render(
                title=views.path.name,
                made=datetime.now(UTC).isoformat(),
                style=Markup(style),
                style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
                views=views,
                names=views.names(),
                links=links,
                overview=overview,
                states=overview.states,
                changes=changes,
                statuses=point_statuses(overview),
                chart=chart(overview, links),
                given=given,
                verdict_views=verdict_views[:most],
                releases=releases[:most],
                left_out=max(len(verdict_views), len(releases)) - most,
                examples=examples,
            )
        )
        if len(data := page.encode()) <= MOST_BYTES or not most:
            return data
        most = min(most - 1, most * MOST_BYTES // len(data))


def _releases(
    views: Views, audit_log: list[AuditLogEntry], examples: bool
) -> Iterator[ReleaseView]:
    for entry in (entry for entry in audit_log if entry.is_release):
        groups = views.compare(entry.before, entry.pair).groups
        yield ReleaseView(
            entry=entry,
            changes=_changes(views, entry.before, entry.pair, examples),
            prompts={
                s.name: pasteable(s)[1] if s.template else s.prompt
                for s in views.harness(entry.pair).specialists
                if examples
            },
            counts={name: len(group) for name, group in groups.items()},
            examples={name: groups[name][: _EXAMPLES * examples] for name in ("mended", "broken")},
        )


def _changes(views: Views, before: str, after: str, examples: bool) -> list[str]:
    changes = views.changes(before, after)
    return list(_without_rows(changes) if examples else _headings(changes))


def _without_data(view: VerdictView) -> VerdictView:
    def plain(line: ClauseView) -> ClauseView:
        clause = without_data(line.clause)
        title = clause.name.removeprefix("slice:").replace("=", ": ", 1)
        return line if clause == line.clause else ClauseView(title, clause, line.span)

    groups = {name: list(map(plain, lines)) for name, lines in view.groups.items()}
    return replace(view, groups=groups, deciding=list(map(plain, view.deciding)))


def _headings(changes: list[str]) -> Iterator[str]:
    """Yields which parts changed, without their text, which may come from a task."""
    depth = 0
    for line in changes:
        text = line.lstrip()
        if (indent := len(line) - len(text)) > depth:
            continue
        if not indent:
            depth = 2 if text.startswith("specialist ") else 0
        name, _, rest = text.partition(":")
        if not _SUMMARY.fullmatch(rest) and not name.endswith(("specialist", "specialists")):
            rest = " changed"
        name = next((part for part in _NAMED_BY_DATA if name.startswith(f"{part} ")), name)
        yield line if depth and not indent else f"{' ' * indent}{name}:{rest}"


def _without_rows(changes: list[str]) -> Iterator[str]:
    """Yields the changes without the rows of data listed under a change of examples."""
    depth = None
    for line in changes:
        indent, name = len(line) - len(line.lstrip()), line.lstrip().partition(":")[0]
        if depth is None or indent <= depth:
            depth = indent if name in ("examples", "routing examples") else None
            yield line
