"""`pawl audit`, `why`, `episodes` and `report`: explain what a pair does, and why."""

import json
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from pawl.cli.options import AsJson, Ref, workspace
from pawl.cli.terminal import escaped, progress, say, say_json


def audit(
    context: typer.Context,
    ref: Annotated[
        str | None,
        typer.Argument(help="The pair. Default: the one that was last audited, or else live."),
    ] = None,
    tasks: Annotated[
        int | None, typer.Option(metavar="N", help="Audit afresh, on N practice tasks.")
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Show the small groups of failures too.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show why a pair fails, which successes game the checker, and which references look wrong."""
    from pawl.cli.audit_text import audit_text

    report = workspace(context).audit(ref, tasks=tasks)
    if as_json:
        say_json({"generation": report.generation} | report.found.model_dump())
    else:
        say(*audit_text(report, everything=everything))


def why(context: typer.Context, ref: Ref = "live", as_json: AsJson = False) -> None:
    """Trace a pair to its harness changes, trajectories, tasks and verdict."""
    from pawl.cli.audit_text import trace_text

    trace = workspace(context).why(ref)
    if as_json:
        say_json(trace.model_dump())
    else:
        say(*trace_text(trace))


def episodes(
    context: typer.Context,
    ref: Annotated[
        str | None, typer.Argument(help="Export only this pair's episodes. Default: all.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The file to write. Default: standard output."),
    ] = None,
    passed: Annotated[
        bool, typer.Option("--passed", help="Only successes that the audit did not flag.")
    ] = False,
) -> None:
    """Export the loop's episodes as JSON Lines. None is on a sealed task."""
    from pawl.core.errors import InputError
    from pawl.project.outputs import check_files

    check_files(context.obj, out)
    rows, count = workspace(context).episodes(ref, passed=passed), 0
    try:
        with out.open("w", encoding="utf-8") if out else nullcontext(sys.stdout) as file:
            for row in rows:
                print(escaped(json.dumps(row, ensure_ascii=False)), file=file)
                count += 1
    except OSError as error:
        if out is None:
            raise
        cause = f"cannot write: {error.strerror}"
        raise InputError(cause, file=out, mend="Name another file with --out.") from error
    none = "" if count else " A pair has some once a generation of `pawl improve` starts from it."
    progress.note(f"Wrote {count:,} episodes.{none}")


def report(
    context: typer.Context,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The HTML file to write.")],
    examples: Annotated[
        bool, typer.Option(help="Quote prompts, and dev tasks that each release fixed and broke.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Write one HTML file for a review: the curve, the verdicts and each release."""
    from pawl.report.report import write_report

    size = write_report(context.obj, out, examples=examples)
    if as_json:
        say_json({"file": str(out), "bytes": size})
    else:
        say(f"Wrote {out} ({size / 1000:,.0f} kB).")
