"""Commands whose exit code is a verdict."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pawl.cli.options import AsJson, Commands, Ref, workspace
from pawl.cli.terminal import progress, say, say_json
from pawl.core.digests import short

if TYPE_CHECKING:
    from pawl.core.verdicts import Verdict

EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 3, "invalid": 4}


def gate(
    context: typer.Context,
    ref: Ref,
    against: Annotated[str, typer.Option(metavar="REF", help="The pair to beat.")] = "live",
    as_json: AsJson = False,
) -> None:
    """Judge a pair on the sealed set. Exit: 0 pass, 1 fail, 3 inconclusive, 4 invalid."""
    _conclude(workspace(context).gate(ref, against=against), as_json)


def release(context: typer.Context, ref: Ref, as_json: AsJson = False) -> None:
    """Judge a pair against the live one, and make it live if it passes. Exits as gate does."""
    verdict = workspace(context).release(ref)
    passed = verdict.verdict == "pass"
    progress.note(f"Released {short(verdict.pair)}." if passed else "The live pair stays.")
    _conclude(verdict, as_json)


def compare(
    before: Annotated[Path, typer.Argument(help="A file of id,score.")],
    after: Annotated[Path, typer.Argument(help="The same ids, with the new scores.")],
    alpha: Annotated[float, typer.Option(help="The chance of passing no gain.")] = 0.05,
    as_json: AsJson = False,
) -> None:
    """Run the gate's paired test on two files of scores. Exits as gate does."""
    from pawl.gate.clauses import explain
    from pawl.workspace.comparing import compare_files

    result = compare_files(before, after, alpha)
    if as_json:
        say_json(result.model_dump())
    else:
        say(f"{result.verdict}: {explain(result)}")
    raise typer.Exit(EXIT_CODES[result.verdict])


def verdict_lines(verdict: "Verdict") -> list[str]:
    clauses = [
        f"  {clause.name} ({short(clause.against or '')}): {clause.verdict}. {clause.reason}"
        for clause in verdict.clauses
    ]
    return [f"{short(verdict.pair)}: {verdict.verdict}", *clauses]


def _conclude(verdict: "Verdict", as_json: bool) -> None:
    if as_json:
        say_json(verdict.model_dump())
    else:
        say(*verdict_lines(verdict))
    raise typer.Exit(EXIT_CODES[verdict.verdict])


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


COMMANDS: Commands = {"gate": gate, "release": release, "rollback": rollback, "compare": compare}
