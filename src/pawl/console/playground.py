"""Lets a person chat with two pairs side by side, through the same path as serving.

The browser keeps each conversation.
"""

import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing
from importlib.resources import files
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from pawl.agent.turns import TurnRequest, TurnResult
from pawl.console.context import Context
from pawl.core.errors import InputError
from pawl.core.messages import Message, Request
from pawl.core.prompts import variables_of
from pawl.core.record import Json
from pawl.genui.surfaces import messages_in
from pawl.online.recorder import Recorder
from pawl.project.corrections import read_answer
from pawl.serving.service import Service
from pawl.workspace import Workspace

router = APIRouter()
RENDERER = "a2ui.js"


class Playground:
    """Runs the playground's turns. Without a server's `service`, it starts one at first use."""

    def __init__(self, path: Path, service: Service | None) -> None:
        self._path, self._service = path, service
        self._lock, self._open = threading.Lock(), ExitStack()

    def answer(self, pair: str, messages: Sequence[Message], key: str) -> tuple[TurnResult, bool]:
        """Returns a pair's answer, and whether it was recorded and so can take feedback.

        Two pairs get the same message, so neither may call a real tool that is not marked safe.
        """
        with self._lock:
            if self._service is None:
                workspace = self._open.enter_context(Workspace(self._path))
                self._service = self._open.enter_context(workspace._service())
        order = TurnRequest(Request(messages=tuple(messages)), key=key, pair=pair, shadow=True)
        finished, runtime = self._service.submit(order).result(), self._service.runtime
        with closing(Recorder(runtime.store, runtime.config)) as recorder:
            return finished, recorder.record(finished)

    def close(self) -> None:
        self._open.close()


class PlaygroundTurn(BaseModel):
    pair: str
    messages: Annotated[list[Message], Field(min_length=1, max_length=500)]


class Rating(BaseModel):
    id: str
    score: float | None = None
    words: str = ""
    calls: str = ""


def _is_app(context: Context) -> bool:
    """An application's answer is its own code's, which the console never runs."""
    return context.views.harness(context.views.resolve("live")).equipment.app is not None


@router.get("/playground")
def playground(context: Context, before: str = "", after: str = "") -> Response:
    dev = list(context.views.held("dev").tasks.values())
    # One for each specialist first, so that a mixture shows its routes.
    firsts = {task.owner: task for task in reversed(dev)}.values()
    asked = (task.request.user_text() for task in (*firsts, *dev[:20]))
    sides = context.views.resolve_two(before, after)
    parts = (part for pair in sides for part in context.views.harness(pair).specialists)
    return context.page(
        "playground.html",
        sides=sides,
        variables=list(dict.fromkeys(name for part in parts for name in variables_of(part))),
        is_app=_is_app(context),
        examples=list(dict.fromkeys(text for text in asked if 0 < len(text) <= 200))[
            : max(3, len(firsts))
        ][:8],
        can_draw=(files("pawl.console") / "static" / RENDERER).is_file(),
    )


@router.post("/playground/turn")
def turn(context: Context, body: PlaygroundTurn) -> Json:
    if _is_app(context):
        raise InputError("the playground does not run an application", mend="Use `pawl chat`.")
    runner: Playground = context.request.app.state.playground
    finished, recorded = runner.answer(context.views.resolve(body.pair), body.messages, context.key)
    message = finished.message.model_copy(update={"specialist": finished.specialist})
    surface = messages_in(message.content)
    html = context.render(
        "turn.html", finished=finished, recorded=recorded, draws=surface is not None
    )
    return {"id": finished.order.id, "message": message.to_json(), "surface": surface, "html": html}


@router.post("/playground/feedback")
def feedback(context: Context, rating: Rating) -> Json:
    correction = read_answer(rating.words, rating.calls) if rating.score is None else None
    with context.workspace() as workspace:
        workspace.feedback(rating.id, score=rating.score, correction=correction)
    return {}
