"""Defines the routes that correct a task's reference, and that undo a correction."""

from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import APIRouter, Form, Response

from pawl.console.context import Context
from pawl.project.corrections import read_answer

router = APIRouter()
FormField = Annotated[str, Form()]


@router.post("/correct")
def correct(
    context: Context,
    task: FormField,
    back: FormField,
    words: FormField = "",
    calls: FormField = "",
    also: FormField = "",
) -> Response:
    with context.workspace() as workspace:
        workspace.correct(task, read_answer(words, calls), also=bool(also))
    return _back_to(context, back, "corrected")


@router.post("/correct/undo")
def undo(context: Context, task: FormField, back: FormField) -> Response:
    with context.workspace() as workspace:
        workspace.undo_correction(task)
    return _back_to(context, back, "undone")


def _back_to(context: Context, back: str, done: str) -> Response:
    path, _, query = back.partition("?")
    if not path.startswith(("/episodes/", "/tasks/")):
        path = "/"
    return context.redirect(path, **dict(parse_qsl(query)) | {"done": done})
