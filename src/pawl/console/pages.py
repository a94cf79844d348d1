"""Defines the console's read-only pages: generations, verdicts, pairs, episodes and tasks."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Path, Query, Response
from fastapi.responses import JSONResponse, StreamingResponse

from pawl.console.actions import RUN_AT_ONCE
from pawl.console.context import Context
from pawl.core.errors import InputError
from pawl.report.episode_index import PAGE, EpisodeFilter
from pawl.report.episodes import as_csv
from pawl.report.rendering import chart, point_statuses
from pawl.report.views import STEPS
from pawl.rollout.answers import HeldOutSet

router = APIRouter()
PageNumber = Annotated[int, Query(ge=1, le=10**9)]
Group = Literal["broken", "mended", "wrong", "right"]

# Seconds that a page waits for the index, before it shows what there is.
_INDEX_WAIT = 0.3
_CSV_COLUMNS = ("generation", "specialist", "attempt", "outcome", "score", "cause", "what", "task")


@router.get("/")
def generations(context: Context) -> Response:
    overview = context.views.overview()
    drawn = chart(overview, context.links) if overview.points[1:] else ""
    return context.page(
        "generations.html",
        overview=overview,
        states=overview.states,
        statuses=point_statuses(overview),
        chart=drawn,
        **_under_way(context),
    )


@router.get("/pulse")
def pulse(context: Context) -> Response:
    """Answers the poll that a live page makes every second or two."""
    html = context.render("under_way.html", **_under_way(context))
    return JSONResponse({"stamp": context.stamp(), "html": html})


@router.get("/verdicts")
def verdicts(context: Context, page: PageNumber = 1) -> Response:
    states = context.views.states()
    given = list(states.verdicts.values())[::-1]
    return context.page("verdicts.html", given=given, states=states, page=page)


@router.get("/verdicts/{name}")
def verdict(context: Context, name: str) -> Response:
    states, sealed = context.views.states(), context.views.sealed_status()
    view = context.views.verdict_view(name, states)
    compared = context.views.compare(view.verdict.against, view.verdict.pair)
    return context.page("verdict.html", view=view, compared=compared, sealed=sealed, states=states)


@router.get("/pairs")
def pairs(
    context: Context,
    before: str = "",
    after: str = "",
    show: Group | None = None,
    page: PageNumber = 1,
) -> Response:
    views = context.views
    old, new = views.resolve_two(before, after)
    compared = views.compare(old, new)
    return context.page(
        "pairs.html",
        before=old,
        after=new,
        compared=compared,
        run_at_once=RUN_AT_ONCE,
        show=show or next((name for name, rows in compared.groups.items() if rows), "broken"),
        page=page,
        **_under_way(context),
    )


@router.get("/sealed")
def sealed(context: Context, page: PageNumber = 1) -> Response:
    views = context.views
    return context.page(
        "sealed.html",
        sealed=views.sealed_status(),
        reads=views.sealed_reads()[::-1],
        opened=list(views.held("sealed").tasks.items())[::-1],
        answered=views.answered("sealed", views.resolve("live")),
        page=page,
    )


def _under_way(context: Context) -> dict[str, object]:
    return {"running": context.views.running(), "steps": STEPS, "jobs": context.jobs}


@router.get("/episodes")
def episodes(
    context: Context, wanted: Annotated[EpisodeFilter, Depends()], page: PageNumber = 1
) -> Response:
    left = context.views.index.refresh(_INDEX_WAIT)
    wanted = replace(wanted, text=wanted.text.strip())
    return context.page(
        "episodes.html",
        listing=context.views.index.listing(wanted, page),
        sizes=context.views.index.sizes(),
        wanted=asdict(wanted),
        page=page,
        size=PAGE,
        left=left,
    )


@router.get("/episodes.csv")
def episodes_csv(context: Context, wanted: Annotated[EpisodeFilter, Depends()]) -> Response:
    index, corrected = context.views.index, context.views.corrected()
    index.refresh(None)

    def rows() -> Iterator[tuple[str | float | None, ...]]:
        yield *_CSV_COLUMNS, "input", "answer", "reference", "evidence"
        for found in index.every(wanted):
            task = corrected.get(found.row.task, found.task)
            right = task.references[0].text() if task.references else ""
            kept = (getattr(found.row, name) for name in _CSV_COLUMNS)
            said = task.request.user_text(), found.episode.answer.text()
            yield *kept, *said, right, found.row.evidence

    saved = {"Content-Disposition": 'attachment; filename="episodes.csv"'}
    return StreamingResponse(as_csv(rows()), media_type="text/csv", headers=saved)


@router.get("/episodes/{generation}/{name}")
def episode(
    context: Context, generation: Annotated[int, Path(ge=0, le=10**9)], name: str
) -> Response:
    index = context.views.index
    index.refresh(0)
    found = index.find(generation, name)
    row, references = found.row, context.views.references
    now = references.correction(row.task)
    then = references.correction_during(generation, row.task) or found.task
    score = None if found.signal else row.score
    return context.page(
        "episode.html",
        found=found,
        task=now or found.task,
        original=now and found.task,
        is_stale=then.references != (now or found.task).references,
        reasons=references.reasons(row.task, then, found.episode.answer, score),
        others=index.listing(EpisodeFilter(task=found.row.task)),
    )


@router.get("/tasks/{held}/{name}")
def task(
    context: Context, held: HeldOutSet, name: str, before: str = "", after: str = ""
) -> Response:
    views = context.views
    if (found := views.held(held).tasks.get(name)) is None:
        raise InputError("there is no such task", mend="It may have been erased, or be sealed.")
    old, new = views.resolve_two(before, after)
    sides = {pair: views.answered(held, pair).get(name) for pair in (old, new)}
    reasons = {
        pair: views.references.reasons(name, found, side.answer, side.score)
        for pair, side in sides.items()
        if side and held == "dev"
    }
    return context.page(
        "task.html",
        held=held,
        id=name,
        task=found,
        original=views.references.original(held, name),
        before=old,
        after=new,
        sides=sides,
        reasons=reasons,
    )
