"""Commands that run a pair or change one."""

import json
from pathlib import Path
from typing import Annotated

import typer

from pawl.cli.looking import say_log
from pawl.cli.options import AsJson, Input, Ref, Target, workspace
from pawl.cli.terminal import progress, say, say_json
from pawl.core.digests import short


def improve(
    context: typer.Context,
    generations: Annotated[int, typer.Option(metavar="N", help="How many more to run.")] = 1,
    budget: Annotated[
        str | None, typer.Option(metavar="TIME", help="For all of them, as in 20m or 1h30m.")
    ] = None,
    restart: Annotated[
        bool, typer.Option("--restart", help="Drop an interrupted run instead of finishing it.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Search for a better harness, train, and release what passes the gate."""
    opened = workspace(context)
    try:
        rows = opened.improve(generations, budget=budget, restart=restart)
    except KeyboardInterrupt:
        progress.note("Interrupted. The work so far is kept, and the same command resumes it.")
        raise
    say_log(rows if as_json else opened.log(), opened, as_json)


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


def commit(context: typer.Context, as_json: AsJson = False) -> None:
    """Make a candidate of your edits in harness/."""
    opened = workspace(context)
    pair = opened.commit()
    if as_json:
        say_json({"pair": pair})
    elif pair == opened.status().live:
        say(f"Nothing changed: harness/ is the live pair, {short(pair)}.")
    else:
        say(f"Candidate {short(pair)}. `pawl release {short(pair)}` puts it through the gate.")


def rollback(
    context: typer.Context,
    ref: Annotated[
        str | None, typer.Argument(help="A pair that has been live. Default: the one before.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Make an earlier release live again."""
    pair = workspace(context).rollback(ref)
    if as_json:
        say_json({"pair": pair})
    else:
        say(f"{short(pair)} is live.")


def export(
    context: typer.Context,
    ref: Ref,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    as_json: AsJson = False,
) -> None:
    """Write a pair in a form that runs without Pawl."""
    opened = workspace(context)
    opened.export(ref, folder)
    if as_json:
        say_json({"pair": opened.show(ref).pair, "folder": str(folder)})
    else:
        say(f"Wrote {folder}. Its README.md says how to run it.")
