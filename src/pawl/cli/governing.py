"""A person's commands on the contract and on `live`."""

from typing import Annotated

import typer

from pawl.cli.options import AsJson, Commands, workspace
from pawl.cli.terminal import say, say_json
from pawl.core.digests import short


def show(context: typer.Context, as_json: AsJson = False) -> None:
    """Show who changed the contract and how, and the edits that wait."""
    state = workspace(context).contract()
    if as_json:
        say_json(state.model_dump())
        return
    for entry in state.history:
        reason = f": {entry.reason}" if entry.reason else ""
        say(f"{short(entry.contract)}  {entry.time}  {entry.person}{reason}")
        say(*(f"  {change}" for change in entry.changes or ["the first contract"]))
    if state.pending:
        say("Not accepted yet:", *(f"  {change}" for change in state.pending))


def accept(
    context: typer.Context,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Kept with your name.")] = "",
    as_json: AsJson = False,
) -> None:
    """Put your edits of contract.toml in force."""
    opened = workspace(context)
    changes = opened.accept_contract(reason)
    contract = opened.contract().contract
    if as_json:
        say_json({"contract": contract, "changes": changes})
    elif changes:
        say(f"Contract {short(contract)} is in force:", *(f"  {change}" for change in changes))
    else:
        say(f"Nothing changed: contract {short(contract)} stays in force.")


def baseline(context: typer.Context, as_json: AsJson = False) -> None:
    """Run the live and pinned pairs again, after the executor has changed."""
    pairs = workspace(context).baseline()
    if as_json:
        say_json({"pairs": pairs})
    else:
        say(f"Ran {', '.join(map(short, pairs))} on this executor. Verdicts are valid on it now.")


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


COMMANDS: Commands = {
    "rollback": rollback,
    "baseline": baseline,
    "contract show": show,
    "contract accept": accept,
}
