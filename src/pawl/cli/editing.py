"""Pairs that come from a person, and pairs that leave."""

from pathlib import Path
from typing import Annotated

import typer

from pawl.cli.options import AsJson, Commands, Ref, workspace
from pawl.cli.terminal import say, say_json
from pawl.core.digests import short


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
