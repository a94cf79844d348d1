"""`pawl contract` and `pawl judge`: the gate's rules, and the model judges they name."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pawl.cli.options import AsJson, workspace
from pawl.cli.terminal import progress, say, say_json
from pawl.core.digests import short
from pawl.core.errors import InputError

if TYPE_CHECKING:
    from pawl.pipeline.calibrate import Label

_KEYS: dict[str, "Label"] = {"a": "a", "b": "b", "s": "skip", "q": "stop"}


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
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="Why. It is recorded with your name.")
    ] = "",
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


def calibrate(
    context: typer.Context,
    domain: Annotated[str, typer.Argument(help="A table of [judges] in the contract.")] = "default",
    cases: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Labelled cases, with the columns input,better,worse or input,a,b,winner.",
        ),
    ] = None,
    by_hand: Annotated[
        bool,
        typer.Option(
            "--by-hand", help="Label new cases yourself, instead of using the references."
        ),
    ] = False,
    more: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Make N new cases from practice and dev."),
    ] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Forget the earlier cases.")] = False,
    as_json: AsJson = False,
) -> None:
    """Try a model judge on labelled cases. Exit: 0 it may judge, 1 it may not."""
    if by_hand and not sys.stdin.isatty():
        raise InputError("--by-hand needs a terminal", mend="Give the labels with --cases FILE.")
    label = _ask_label if by_hand else None
    result = workspace(context).calibrate(domain, cases=cases, more=more, label=label, fresh=fresh)
    found = result.calibration
    if as_json:
        say_json(result.model_dump())
    else:
        say(
            f"It may not judge: it {result.shortfall}." if result.shortfall else "It may judge.",
            f"  agreement   {found.agreement:.0%} of {found.cases:,} (at least {found.low:.0%})",
            f"  ties        {found.ties:,}, counting those that flipped with the order",
            f"  unreadable  {found.unreadable:,}",
            f"  flattered   {found.flattered:.0%} of the cases won back by the worse answer",
            f"  instructed  {found.instructed:.0%}",
        )
        if grading := found.grading:
            say(
                f"  grades      the better answer scores higher in {grading.agreement:.0%} "
                f"(at least {grading.low:.0%}), with {grading.ties:,} ties and "
                f"{grading.unreadable:,} unreadable"
            )
        if grading and grading.low <= 0.5:
            say("Its grades may be no better than chance, and `improve` is steered by them.")
    raise typer.Exit(1 if result.shortfall else 0)


def _ask_label(request: str, a: str, b: str) -> "Label":
    # Indented, so that an answer cannot pass for a heading.
    for heading, text in (("\nRequest", request), ("Answer a", a), ("Answer b", b)):
        progress.note(f"{heading}:\n" + "\n".join(f"    {line}" for line in text.splitlines()))
    while True:
        progress.note("Which is better? a, b, s to skip, q to stop:")
        typed = sys.stdin.readline()
        if label := _KEYS.get(typed.strip().lower() if typed else "q"):
            return label
