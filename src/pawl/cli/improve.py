"""`pawl improve` and `pawl rebase`: the commands that train."""

from typing import Annotated

import typer

from pawl.cli.gate import conclude
from pawl.cli.options import AsJson, Ray, workspace
from pawl.cli.status import say_log
from pawl.cli.terminal import progress
from pawl.core.digests import short

_NEXT = {
    "pass": "`pawl release {0}` makes the new one live.",
    "inconclusive": "To move without a proven gain: `pawl gate {0} --no-worse-than 0.05`, then "
    "`pawl release {0} --override REASON`.",
}


def improve(
    context: typer.Context,
    generations: Annotated[int, typer.Option(metavar="N", help="How many generations to run.")] = 1,
    budget: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="The time for the whole run, as in 20m or 1h30m."),
    ] = None,
    tokens: Annotated[
        str | None,
        typer.Option(
            metavar="N", help="A budget in tokens instead, as in 500k. It does not cover the gate."
        ),
    ] = None,
    checks: Annotated[
        str | None,
        typer.Option(metavar="N", help="The most calls of the checker, not counting the gate's."),
    ] = None,
    skip: Annotated[
        list[str] | None,
        typer.Option(
            metavar="STAGE",
            help="Leave out discover, attempt, audit, search, select, train or gate. Repeatable.",
        ),
    ] = None,
    specialist: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="Improve only this specialist. Default: those that fail most."
        ),
    ] = "",
    pasteable: Annotated[
        bool,
        typer.Option(
            "--pasteable", help="Change only the text of prompts, to paste into your own code."
        ),
    ] = False,
    restart: Annotated[
        bool, typer.Option("--restart", help="Drop an interrupted run instead of finishing it.")
    ] = False,
    ray: Ray = None,
    as_json: AsJson = False,
) -> None:
    """Practise, search for a better harness, train, and release what passes the gate.

    After an interruption, the same command finishes the stored run with what is left of its budget,
    whatever flags it is given.
    """
    opened = workspace(context)
    try:
        rows = opened.improve(
            generations,
            budget=budget,
            tokens=tokens,
            checks=checks,
            skip=skip or (),
            restart=restart,
            specialist=specialist,
            ray=ray,
            pasteable=pasteable,
        )
    except KeyboardInterrupt:
        progress.note("Interrupted. The work so far is kept, and the same command resumes it.")
        raise
    say_log(rows if as_json else opened.log(), opened, as_json)


def rebase(
    context: typer.Context,
    model: Annotated[str, typer.Argument(help="A name on the Hugging Face Hub, or a folder.")],
    budget: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="The time for the whole run, as in 20m or 1h30m."),
    ] = None,
    restart: Annotated[
        bool, typer.Option("--restart", help="Drop an interrupted run instead of finishing it.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Carry the live pair over to another base, and gate it.

    The harness is kept, and each adapter is trained anew. The live pair stays until you release the
    new one. Exits as gate does.
    """
    try:
        verdict = workspace(context).rebase(model, budget=budget, restart=restart)
    except KeyboardInterrupt:
        progress.note("Interrupted. The work so far is kept, and the same command resumes it.")
        raise
    progress.note(
        f"The live pair stays. {_NEXT.get(verdict.verdict, '')}".format(short(verdict.pair)).strip()
    )
    conclude(verdict, as_json, blocks=True)
