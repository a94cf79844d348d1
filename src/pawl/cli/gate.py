"""`pawl gate`, `release`, `approve`, `compare`, `rollback` and `baseline`.

The exit code of the first four is the verdict.
"""

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pawl.cli.options import AsJson, Ray, Ref, workspace
from pawl.cli.terminal import progress, say, say_json
from pawl.core.digests import short
from pawl.core.errors import InputError

if TYPE_CHECKING:
    from pawl.core.verdicts import Verdict
    from pawl.workspace import Workspace

EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 3, "invalid": 4}
_GIT = "git:"
Anyway = Annotated[
    bool,
    typer.Option(
        "--anyway", help="Use the sealed tasks even if the dev tasks show that it cannot pass."
    ),
]
Margin = Annotated[
    float | None,
    typer.Option(metavar="MARGIN", help="Prove only that it loses less than this, as in 0.05."),
]


def gate(
    context: typer.Context,
    ref: Annotated[
        str | None, typer.Argument(help="The candidate. Leave it out with --against git:REVISION.")
    ] = None,
    against: Annotated[
        str,
        typer.Option(
            metavar="REF",
            help="The pair to beat. git:REVISION compares the working tree with that.",
        ),
    ] = "live",
    export: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Judge an export against its pair, in place of REF."),
    ] = None,
    no_worse_than: Margin = None,
    anyway: Anyway = False,
    markdown: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the verdict as Markdown, for a pull request."),
    ] = None,
    junit: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the verdict as JUnit XML.")
    ] = None,
    ray: Ray = None,
    as_json: AsJson = False,
) -> None:
    """Judge a pair under the contract, without releasing it.

    Each run on the sealed tasks spends part of their error budget. If nothing has changed since an
    earlier run, that run's verdict is given again for free.

    Exit: 0 pass, 1 fail, 3 inconclusive, 4 invalid.
    """
    from pawl.cli import verdict_text
    from pawl.gate.statistics import checked_margin
    from pawl.project.outputs import check_files

    margin, blocks, result = checked_margin(no_worse_than), True, None
    check_files(context.obj, markdown, junit, inputs=tuple(export.rglob("*")) if export else ())
    if export and (ref or against != "live" or anyway or ray):
        mend = "Run `pawl gate --export DIR`, with no REF, --against, --anyway or --ray."
        raise InputError(
            "an export is judged here, against the pair that it was made of", mend=mend
        )
    if not export and against.startswith(_GIT) == (ref is not None):
        raise InputError(
            "against git: the candidate is the working tree" if ref else "no pair is named",
            mend="Run `pawl gate REF`, or `pawl gate --against git:REVISION`.",
        )
    if export:
        verdict = workspace(context).gate_export(export, no_worse_than=margin)
    elif ref is None:
        from pawl.pipeline.pull_request import gate_change
        from pawl.ray.runtime import on_cluster

        run_on = partial(on_cluster, address=ray)
        result = gate_change(context.obj, against.removeprefix(_GIT), margin, progress, run_on)
        verdict, blocks = result.verdict, result.blocks
    else:
        verdict = workspace(context).gate(
            ref, against=against, no_worse_than=margin, anyway=anyway, ray=ray
        )
    if markdown:
        change = (result.difference, result.broken) if result else ((), ())
        markdown.write_text(verdict_text.as_markdown(verdict, *change), encoding="utf-8")
    if junit:
        junit.write_text(
            verdict_text.as_junit(verdict, inconclusive_blocks=blocks), encoding="utf-8"
        )
    if verdict.verdict == "inconclusive" and not blocks:
        progress.note("Under this contract, inconclusive does not block.")
    conclude(verdict, as_json, blocks=blocks)


def release(
    context: typer.Context,
    ref: Ref,
    anyway: Anyway = False,
    override: Annotated[
        str | None,
        typer.Option(
            metavar="REASON",
            help="Release it even if the verdict is inconclusive. REASON is recorded.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Gate a pair against the live one, and make it live if it passes. Exits as gate does."""
    opened = workspace(context)
    _released(opened, opened.release(ref, anyway=anyway, override=override), as_json)


def approve(context: typer.Context, ref: Ref, as_json: AsJson = False) -> None:
    """Approve a change that waits for a person, and release the pair if it passes.

    If its verdict is out of date, Pawl asks before it runs the sealed tasks again. Exits as gate
    does.
    """

    def confirm(question: str) -> bool:
        return sys.stdin.isatty() and typer.confirm(f"{question} Go on?", err=True)

    opened = workspace(context)
    verdict = opened.approve(ref, confirm=confirm)
    is_held = verdict.verdict != "pass" and verdict.pair != verdict.against
    if is_held and all(each.pair != verdict.pair for each in opened.status().approvals):
        progress.note("No approval was recorded, because the gate did not pass this pair.")
    _released(opened, verdict, as_json)


def compare(
    before: Annotated[
        Path,
        typer.Argument(help="A table with id and score, promptfoo's results, or an Inspect log."),
    ],
    after: Annotated[Path, typer.Argument(help="The same ids, with the new scores.")],
    alpha: Annotated[
        float, typer.Option(help="The chance of a pass when there is no true gain.")
    ] = 0.05,
    no_worse_than: Margin = None,
    as_json: AsJson = False,
) -> None:
    """Run the gate's paired test on two files of scores. Exits as gate does.

    FILE#2 or FILE#NAME picks a prompt, provider or scorer in a file that has several.
    """
    from pawl.gate.clauses.scores import explain
    from pawl.pipeline.compare import compare_files

    result = compare_files(before, after, alpha, progress, no_worse_than)
    if as_json:
        say_json(result.model_dump())
    else:
        say(f"{result.verdict}: {explain(result)}")
    raise typer.Exit(EXIT_CODES[result.verdict])


def conclude(verdict: "Verdict", as_json: bool, *, blocks: bool, **more: bool) -> None:
    from pawl.cli.verdict_text import as_text

    if as_json:
        say_json(verdict.model_dump() | more)
    else:
        say(*as_text(verdict))
    raise typer.Exit(EXIT_CODES[verdict.verdict] if blocks else 0)


def rollback(
    context: typer.Context,
    ref: Annotated[
        str | None, typer.Argument(help="A pair that has been live. Default: the one before.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Make an earlier release live again, or restore one that was rolled back."""
    opened = workspace(context)
    left, pair = opened.resolve("live"), opened.rollback(ref)
    if as_json:
        say_json({"pair": pair})
    else:
        undo = f" `pawl rollback {short(left)}` undoes this." if left != pair else ""
        say(f"{short(pair)} is live.{undo}")


def baseline(context: typer.Context, as_json: AsJson = False) -> None:
    """Run the live and pinned pairs again, after the executor has changed.

    Until then, verdicts on a changed model, dtype or server are invalid.
    """
    pairs = workspace(context).baseline()
    if as_json:
        say_json({"pairs": pairs})
    else:
        say(f"Ran {', '.join(map(short, pairs))} on this executor. Verdicts are valid on it now.")


def _released(opened: "Workspace", verdict: "Verdict", as_json: bool) -> None:
    released, name = opened.resolve("live") == verdict.pair, short(verdict.pair)
    how = "" if verdict.verdict == "pass" else ", by your override"
    if verdict.pair == verdict.against:
        progress.note(f"{name} is live already.")
    elif verdict.verdict == "pass" and not released:
        progress.note("The live pair stays: the contract asks for a canary. `pawl canary show`.")
    else:
        progress.note(f"Released {name}{how}." if released else "The live pair stays.")
    conclude(verdict, as_json, blocks=not released, released=released)
