"""Commands that run a pair."""

import json
from pathlib import Path
from typing import Annotated

import typer

from pawl.cli.options import AsJson, Commands, Input, Ref, Target, workspace
from pawl.cli.terminal import progress, say, say_json
from pawl.core.digests import short


def ask(
    context: typer.Context,
    text: Annotated[str, typer.Argument(help="What the user says.")],
    ref: Annotated[str, typer.Option("--ref", metavar="REF", help="The pair to ask.")] = "live",
    as_json: AsJson = False,
) -> None:
    """Ask the live pair. A tool call is printed, never run."""
    answer = workspace(context).ask(text, ref)
    if answer.finish == "length":
        progress.note("The answer was cut at max_tokens, which harness/hcp.toml sets.")
    if as_json:
        say_json(answer.model_dump() | {"message": answer.message.to_openai()})
    else:
        say(answer.message.text())


def eval(
    context: typer.Context,
    data: Annotated[Path, typer.Option(metavar="FILE", help="Tasks, read as at init.")],
    ref: Ref = "live",
    input: Input = None,
    target: Target = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write each answer and score as JSON Lines.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Score a pair on a file of tasks."""
    result = workspace(context).eval(data, ref, input=input, target=target)
    if out is not None:
        rows = (task.model_dump() | {"answer": task.answer.to_openai()} for task in result.tasks)
        out.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    if as_json:
        say_json(result.model_dump(exclude={"tasks"}))
    else:
        interval = f"95% interval {result.low:.1%} to {result.high:.1%}"
        say(f"{short(result.pair)}: {result.score:.1%} on {result.n:,} tasks ({interval})")


COMMANDS: Commands = {"ask": ask, "eval": eval}
