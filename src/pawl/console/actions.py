"""Defines the routes that change the workspace. Each that cannot be undone asks first."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Form, Response

from pawl.console.context import Context
from pawl.core.errors import InputError

router = APIRouter()
FormField = Annotated[str, Form()]

RUN_AT_ONCE = 128


@router.get("/approve/{name}")
def ask_to_approve(context: Context, name: str) -> Response:
    return context.page("approve.html", view=context.views.verdict_view(name))


@router.post("/approve")
def approve(context: Context, pair: FormField, live: FormField) -> Response:
    with context.workspace() as workspace:
        _require_same_live(context, live)
        verdict = workspace.approve(pair)
    states = context.views.states()
    is_held = states(verdict.pair) == "in a canary" or states.approval_of(verdict.pair)
    done = "released" if states.live == verdict.pair else "held" if is_held else "not-approved"
    return context.redirect(f"/verdicts/{verdict.digest()}", done=done)


@router.get("/rollback")
def ask_to_roll_back(context: Context, to: str = "") -> Response:
    states = context.views.states()
    target = context.views.resolve(to) if to else next(iter(states.restorable), "")
    if target and target not in states.restorable:
        cause = f"{context.views.names()(target)} is not a former release"
        raise InputError(cause, mend="Only a pair that was live, and no longer is, can come back.")
    return context.page("rollback.html", states=states, target=target)


@router.post("/rollback")
def roll_back(context: Context, to: FormField, live: FormField) -> Response:
    with context.workspace() as workspace:
        _require_same_live(context, live)
        is_undone = workspace.resolve(to) in context.views.states().line.rolled_back
        workspace.rollback(to)
    return context.redirect("/", done="restored" if is_undone else "rolled-back")


@router.get("/sealed/open")
def ask_to_open(context: Context) -> Response:
    return context.page("open.html", sealed=context.views.sealed_status())


@router.post("/sealed/open")
def open_sealed(
    context: Context, count: Annotated[int, Form()], reason: FormField = ""
) -> Response:
    with context.workspace() as workspace:
        workspace.open_sealed(count, reason=reason)
    return context.redirect("/sealed", done="opened")


@router.post("/pairs/run")
def run_on_dev(context: Context, before: FormField, after: FormField) -> Response:
    old, new = context.views.resolve_two(before, after)
    context.jobs.start(partial(context.views.run_on_dev, old, new, RUN_AT_ONCE))
    return context.redirect("/pairs", before=old[:12], after=new[:12])


def _require_same_live(context: Context, live: str) -> None:
    """Refuses an action if `live` has moved since the person confirmed it."""
    if context.views.resolve("live") != live:
        mend = "Nothing was changed. Look at the generations again."
        raise InputError("another pair has gone live since that page was drawn", mend=mend)
