"""Pairs that come from a person, and pairs that leave."""

from pathlib import Path
from typing import Annotated

import typer

from pawl.cli.options import AsJson, Commands, Ref, workspace
from pawl.cli.terminal import say, say_json
from pawl.core.digests import short


def commit(
    context: typer.Context,
    prompt: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Another system prompt.")
    ] = None,
    adapter: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Another PEFT adapter.")
    ] = None,
    trained_on: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The adapter's training rows.")
    ] = None,
    endpoint: Annotated[
        str | None, typer.Option(metavar="URL", help="Another server, or its name in pawl.toml.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="The model's name at the endpoint.")
    ] = None,
    key_env: Annotated[
        str | None, typer.Option(metavar="VAR", help="The variable with the endpoint's key.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Make a candidate of your edits in harness/, or of a prompt, adapter or endpoint."""
    opened = workspace(context)
    pair = opened.commit(
        prompt=prompt,
        adapter=adapter,
        trained_on=trained_on,
        endpoint=endpoint,
        model=model,
        key_env=key_env,
    )
    if as_json:
        say_json({"pair": pair})
    elif pair == opened.status().live:
        say(f"Nothing changed: this is the live pair, {short(pair)}.")
    else:
        say(f"Candidate {short(pair)}. `pawl gate {short(pair)}` judges it.")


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


COMMANDS: Commands = {"commit": commit, "export": export}
