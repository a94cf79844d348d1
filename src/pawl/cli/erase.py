"""`pawl forget` and `pawl erase`: remove content for good."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pawl.cli.options import AsJson, workspace
from pawl.cli.terminal import progress, say, say_json
from pawl.core.digests import short
from pawl.core.errors import InputError

if TYPE_CHECKING:
    from pawl.erasure.erase import Erased

Weights = Annotated[
    bool, typer.Option("--weights", help="Also remove shared adapters trained on erased tasks.")
]


def forget(
    context: typer.Context,
    user: Annotated[
        str, typer.Argument(help="The user's name, as given to --user or in a request.")
    ],
    weights: Weights = False,
    as_json: AsJson = False,
) -> None:
    """Remove a user's memory, adapter, traffic and tasks for good."""
    _say_erased(workspace(context).forget(user, weights=weights), as_json)


def erase(
    context: typer.Context,
    text: Annotated[
        list[str] | None,
        typer.Option(help="Text to remove everywhere, in any letter case. Repeatable."),
    ] = None,
    data: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A file of the tasks to remove.")
    ] = None,
    weights: Weights = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask for confirmation.")] = False,
    as_json: AsJson = False,
) -> None:
    """Remove a text or some tasks for good, with all that was made from them."""

    def confirm(tasks: int) -> bool:
        progress.note(f"Tasks that would be erased: {tasks:,}. There is no way back.")
        if not sys.stdin.isatty():
            mend = "Run the same command with --yes."
            raise InputError("nothing was erased: there is no terminal to ask on", mend=mend)
        return typer.confirm("Erase them?", err=True)

    asking = None if yes else confirm
    _say_erased(
        workspace(context).erase(text or (), data=data, weights=weights, confirm=asking), as_json
    )


def _say_erased(erased: "Erased", as_json: bool) -> None:
    if as_json:
        say_json(erased.model_dump())
    else:
        names = ("tasks", "memories", "turns", "adapters", "keys")
        counts = [f"{name} {count:,}" for name in names if (count := getattr(erased, name))]
        say(f"Erased: {', '.join(counts)}." if counts else "No task, memory or turn was erased.")
        say(*(f"The pair {short(old)} is now {short(new)}." for old, new in erased.pairs.items()))
    if erased.trained_on:
        progress.note(
            f"These adapters were trained on erased tasks, and may repeat them: "
            f"{', '.join(map(short, erased.trained_on))}. `pawl erase --weights` puts the last "
            "ones that were not in their place."
        )
    for file in erased.left:
        progress.note(f"The text still appears in {file}, which Pawl does not rewrite.")
