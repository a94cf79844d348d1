"""Lets a person chat with two pairs side by side, through the same path as serving.

The browser keeps each conversation.
"""

import threading
import time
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
from pawl.core.harness import Harness
from pawl.core.messages import Message, Request
from pawl.core.prompts import variables_of
from pawl.core.record import Json
from pawl.core.tasks import Task
from pawl.genui.surfaces import messages_in
from pawl.online.recorder import Recorder
from pawl.online.traffic import Feedback
from pawl.project.corrections import read_answer
from pawl.serving.service import Service
from pawl.workspace import Workspace

router = APIRouter()
RENDERER = "a2ui.js"
_LONGEST_EXAMPLE = 200


class Playground:
    """Runs the playground's turns. Without a server's `service`, it starts one at first use."""

    def __init__(self, path: Path, service: Service | None) -> None:
        self._path, self._service = path, service
        self._lock, self._open = threading.Lock(), ExitStack()
        self._for_apps: Workspace | None = None

    def answer(self, pair: str, request: Request, key: str) -> tuple[TurnResult, bool]:
        """Returns a pair's answer, and whether it was recorded and so can take feedback.

        Two pairs get the same message, so neither may call a real tool that is not marked safe.
        """
        with self._lock:
            if self._service is None:
                workspace = self._open.enter_context(Workspace(self._path))
                self._service = self._open.enter_context(workspace._service())
        order = TurnRequest(request, key=key, pair=pair, shadow=True)
        finished, runtime = self._service.submit(order).result(), self._service.runtime
        with closing(Recorder(runtime.store, runtime.config)) as recorder:
            return finished, recorder.record(finished)

    def run_application(self, pair: str, request: Request) -> TurnResult:
        """Runs the pair's application once, as `pawl ask` does, with the conversation so far."""
        with self._lock:
            if self._for_apps is None:  # A service's executor belongs to its own thread.
                self._for_apps = self._open.enter_context(Workspace(self._path))
            with self._for_apps.chat(pair) as chat:
                chat.resume(request.messages[:-1])
                started = time.monotonic()
                answer = chat.say(request.messages[-1].content, request.variables)
                return TurnResult(
                    order=TurnRequest(request, pair=pair),
                    pair=pair,
                    specialist=answer.specialist,
                    message=answer.message,
                    ending=answer.ending,
                    events=answer.events,
                    steps=chat.app_steps,
                    seconds=time.monotonic() - started,
                )

    def close(self) -> None:
        self._open.close()


class PlaygroundTurn(BaseModel):
    pair: str
    messages: Annotated[list[Message], Field(min_length=1, max_length=500)]
    variables: dict[str, str] = {}
    run_application: bool = False
    """Whether the person has asked for their own code to be run."""


class Rating(BaseModel):
    id: str
    score: float | None = None
    words: str = ""
    calls: str = ""


@router.get("/playground")
def playground(context: Context, before: str = "", after: str = "") -> Response:
    dev = list(context.views.held("dev").tasks.values())
    sides = context.views.resolve_two(before, after)
    harnesses = [context.views.harness(pair) for pair in sides]
    apps = (harness.equipment.app for harness in harnesses)
    return context.page(
        "playground.html",
        sides=sides,
        variables=_variables(harnesses, dev),
        apps=list(dict.fromkeys(app.function or app.command for app in apps if app)),
        examples=_examples(dev),
        can_draw=(files("pawl.console") / "static" / RENDERER).is_file(),
    )


def _variables(harnesses: Sequence[Harness], dev: Sequence[Task]) -> list[str]:
    """Lists what the templates name, and the columns that an application is handed."""
    names = [name for each in harnesses for part in each.specialists for name in variables_of(part)]
    if any(each.equipment.app for each in harnesses):
        names += (name for task in dev for name in task.request.variables)
    return list(dict.fromkeys(names))


def _examples(dev: Sequence[Task]) -> list[Request]:
    """Chooses a few dev requests: one for each specialist first, so a mixture shows its routes."""
    firsts = {task.owner: task for task in reversed(dev)}.values()
    asked = {task.request.user_text(): task.request for task in (*firsts, *dev[:20])}
    short = [request for text, request in asked.items() if 0 < len(text) <= _LONGEST_EXAMPLE]
    return short[: max(3, len(firsts))][:8]


@router.post("/playground/turn")
def turn(context: Context, body: PlaygroundTurn) -> Json:
    runner: Playground = context.request.app.state.playground
    pair = context.views.resolve(body.pair)
    request = Request(messages=tuple(body.messages), variables=body.variables)
    if not (is_app := context.views.harness(pair).equipment.app is not None):
        finished, recorded = runner.answer(pair, request, context.key)
    elif body.run_application:
        finished, recorded = runner.run_application(pair, request), False
    else:
        mend = "Tick “Run my application” to let it."
        raise InputError("this pair is your own code, which is run only if you ask", mend=mend)
    message = finished.message.model_copy(update={"specialist": finished.specialist})
    surface = messages_in(message.content)
    html = context.render(
        "turn.html", finished=finished, recorded=recorded, is_app=is_app, draws=surface is not None
    )
    return {"id": finished.order.id, "message": message.to_json(), "surface": surface, "html": html}


@router.post("/playground/feedback")
def feedback(context: Context, rating: Rating) -> Json:
    """Records feedback, and returns what the turn then has: later feedback can undo earlier."""
    correction = read_answer(rating.words, rating.calls) if rating.score is None else None
    with context.workspace() as workspace:
        workspace.feedback(rating.id, score=rating.score, correction=correction)
        with closing(workspace._recorder()) as recorder:
            stored = recorder.find(rating.id).feedback or Feedback()
    return {"score": stored.score, "correction": stored.correction and stored.correction.text()}
