"""`pawl tasks`: previews, adds, exports and opens tasks."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pawl.cli.options import (
    AsJson,
    DataFile,
    Description,
    Input,
    MaxTokens,
    Target,
    Teach,
    option,
    workspace,
)
from pawl.cli.terminal import progress, say, say_json
from pawl.core.errors import InputError

if TYPE_CHECKING:
    from pawl.core.messages import Message
    from pawl.core.record import Json
    from pawl.core.tasks import Task


def add(
    context: typer.Context,
    file: Annotated[
        Path | None, typer.Argument(help="Tasks, read as by init. For an environment, transcripts.")
    ] = None,
    draw: Annotated[
        int | None, option("Draw this many tasks from the environment instead.", "N")
    ] = None,
    sealed: Annotated[
        bool,
        typer.Option("--sealed", help="Seal all the new tasks, so that only the gate reads them."),
    ] = False,
    corrections: Annotated[
        bool, typer.Option("--corrections", help="Mark the tasks as answers that you corrected.")
    ] = False,
    unchecked: Annotated[
        bool,
        typer.Option("--unchecked", help="The tasks have no right answers. All go to practice."),
    ] = False,
    input: Input = None,
    target: Target = None,
    teach: Teach = None,
    specialist: Annotated[
        str | None, option("The specialist that the tasks are for. A new name makes one.", "NAME")
    ] = None,
    description: Description = "",
    prompt: Annotated[Path | None, option("A new specialist's system prompt.")] = None,
    tools: Annotated[Path | None, option("A new specialist's tools, as at init.")] = None,
    schema: Annotated[Path | None, option("A JSON Schema for a new specialist's answers.")] = None,
    checker: Annotated[
        str | None, option("A new specialist's checker, as at init.", "KIND")
    ] = None,
    max_tokens: MaxTokens = None,
    as_json: AsJson = False,
) -> None:
    """Add tasks, and their specialist if it is new. Known tasks stay in their sets."""
    if sealed and corrections:
        raise InputError("--sealed and --corrections do not go together", mend="Give one.")
    added = workspace(context).add_tasks(
        file,
        draw=draw,
        source="file" if sealed else "correction" if corrections else "split",
        unchecked=unchecked,
        input=input,
        target=target,
        teach=teach,
        specialist=specialist,
        description=description,
        prompt=prompt,
        tools=tools,
        schema=schema,
        checker=checker,
        max_tokens=max_tokens,
    )
    if as_json:
        say_json(added)
    else:
        say("Added " + ", ".join(f"{count:,} {name}" for name, count in added.items()) + " tasks.")


def regression(context: typer.Context, as_json: AsJson = False) -> None:
    """Write dev and practice tasks as the regression file, for gating pull requests."""
    file, count = workspace(context).write_regression()
    if as_json:
        say_json({"file": str(file), "tasks": count})
    else:
        say(f"Wrote {count:,} tasks to {file}. Commit it, if their text may be kept in git.")


def preview(
    file: DataFile, input: Input = None, target: Target = None, as_json: AsJson = False
) -> None:
    """Print the tasks in a file as they are read, one JSON object a line."""
    from pawl.tasks.readers.task_files import read_tasks

    reading = read_tasks(file, input=input, target=target)
    rows = map(_task_json, reading.tasks)
    for value in [list(rows)] if as_json else rows:
        say_json(value)
    for text in (*reading.notes, reading.summary()):
        progress.note(text)


def open_sealed(
    context: typer.Context,
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="Why. It is recorded with your name.")
    ],
    count: Annotated[
        int | None,
        typer.Option(metavar="N", help="How many tasks to open. They are drawn at random."),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Open every sealed task.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print sealed tasks, one JSON object a line. The gate never reads them again."""
    from pawl.core.errors import InputError

    if everything == (count is not None):
        raise InputError("say how many tasks to open", mend="Give either --count N or --all.")
    opened = workspace(context)
    tasks = [_task_json(task) for task in opened.open_sealed(count, reason=reason)]
    for value in [tasks] if as_json else tasks:
        say_json(value)
    left = opened.status().tasks["sealed"]
    progress.note(f"Opened and retired {len(tasks):,} tasks. {left:,} stay sealed.")


def _task_json(task: "Task") -> "Json":
    messages = task.request.messages
    lone = len(messages) == 1 and messages[0].role == "user"
    targets = [_answer(reference) for reference in task.references]
    row: Json = {
        "input": messages[0].content if lone else [message.to_openai() for message in messages],
        "target": targets[0],
    }
    if len(targets) > 1:
        row["targets"] = targets
    if task.request.variables:
        row["variables"] = task.request.variables
    if task.request.tools:
        row["tools"] = [tool.name for tool in task.request.tools]
    if task.checker:
        row["checker"] = task.checker
    return row


def _answer(message: "Message") -> "str | Json":
    return message.to_openai() if message.calls else message.content
