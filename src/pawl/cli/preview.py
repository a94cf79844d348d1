"""`pawl tasks preview`."""

import io
import json
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from pawl.core.messages import Message
    from pawl.core.record import Json
    from pawl.core.tasks import Task

# What a terminal would act on, or a reader of lines would break at.
_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def preview(
    file: Annotated[Path, typer.Argument(help="CSV, TSV, xlsx, Parquet, JSON or JSON Lines.")],
    input: Annotated[
        str | None, typer.Option(metavar="COL", help="The column that holds the input.")
    ] = None,
    target: Annotated[
        str | None, typer.Option(metavar="COL", help="The column that holds the right answer.")
    ] = None,
) -> None:
    """Print the tasks in a file as they are read, one JSON object a line."""
    from pawl.tasks.reading.read import read_tasks

    reading = read_tasks(file, input=input, target=target)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # JSON is UTF-8, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8")
    for task in reading.tasks:
        print(_escaped(json.dumps(_shown(task), ensure_ascii=False)))
    sys.stdout.flush()
    for text in (*reading.notes, reading.summary()):
        print(_escaped(text), file=sys.stderr)


def _shown(task: "Task") -> "Json":
    messages = task.request.messages
    lone = len(messages) == 1 and messages[0].role == "user"
    targets = [_answer(reference) for reference in task.references]
    shown: Json = {
        "input": messages[0].content if lone else [message.to_openai() for message in messages],
        "target": targets[0],
    }
    if len(targets) > 1:
        shown["targets"] = targets
    if task.request.tools:
        shown["tools"] = [tool.name for tool in task.request.tools]
    if task.checker:
        shown["checker"] = task.checker
    return shown


def _answer(message: "Message") -> "str | Json":
    return message.to_openai() if message.calls else message.content


def _escaped(text: str) -> str:
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
