"""`pawl status`, `log`, `show`, `diff`, `verify` and `doctor`: they change nothing."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Annotated

import typer

from pawl.cli.options import AsJson, Ref, workspace
from pawl.cli.terminal import progress, say, say_json, say_table
from pawl.core.digests import short
from pawl.core.errors import InputError
from pawl.core.progress import duration

if TYPE_CHECKING:
    from pawl.project.results import GenerationRow, PairedGain, PairSummary, Status
    from pawl.workspace import Workspace


def status(
    context: typer.Context,
    sealed: Annotated[
        bool, typer.Option("--sealed", help="Also work out what the sealed tasks can still prove.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show what is live, and what is waiting."""
    from pawl.project.folder import open_store
    from pawl.report.sealed import sealed_status
    from pawl.report.timeline import PairNames

    now = workspace(context).status()
    with closing(open_store(context.obj)) as store:
        outlook, names = sealed_status(store) if sealed else None, PairNames(store)
        if as_json:
            more = {"sealed": outlook.model_dump(exclude={"tasks"})} if outlook else {}
            say_json(now.model_dump() | more)
            return
        live, decisions = names(now.live), list(_decisions(now, names))
        gains = [("gain", _gain(each, names)) for each in now.gains]
    say_table(
        [
            ("live", short(now.live) + f" ({live})" * (live != short(now.live))),
            *gains,
            ("base", now.base),
            *([("specialists", ", ".join(now.specialists))] if now.specialists[1:] else []),
            ("tasks", ", ".join(f"{count:,} {name}" for name, count in now.tasks.items())),
            ("checker", now.checker),
            ("generations", str(now.generations)),
        ]
    )
    if outlook:
        left = f"{outlook.left / outlook.alpha:.0%} of the sealed tasks' error budget is left"
        say(f"{left}. Runs of the gate so far: {outlook.gate_runs:,}.", outlook.text)
    say(*decisions)
    if now.waiting:
        waiting = ", ".join(now.waiting)
        say(f"Specialists that are not live yet: {waiting}. `pawl improve` trains and gates them.")
    if now.edited:
        say("There are edits. `pawl diff` shows them, and `pawl commit` makes a candidate.")
    if now.interrupted:
        say("A run of `pawl improve` is unfinished. If it has stopped, the same command resumes.")
    if now.silent:
        from pawl.core.users import INACTIVE_ADAPTERS

        say(INACTIVE_ADAPTERS.format(now.silent))


def _gain(gain: "PairedGain", names: Callable[[str], str]) -> str:
    return (
        f"{100 * gain.gain:+.1f} points from {names(gain.over)} to {names(gain.pair)}: "
        f"{gain.after:.1%} against {gain.before:.1%} on the same {gain.n:,} {gain.on} tasks"
    ) + " (stopped early)" * gain.stopped_early


def _decisions(now: "Status", names: Callable[[str], str]) -> Iterator[str]:
    """Says what a person may want to approve or restore."""
    for name in map(names, now.awaiting):
        yield f"{name} has earned a release, and waits for a person: run `pawl approve {name}`."
    for each in now.approvals:
        yield (
            f"{each.person} has approved {names(each.pair)}, which is not live. The approval "
            "lapses when another pair goes live, or the gate tests this one again."
        )
    if undone := list(map(names, now.rolled_back)):
        yield f"Rolled back: {', '.join(undone)}. `pawl rollback {undone[-1]}` restores that one."


def log(context: typer.Context, as_json: AsJson = False) -> None:
    """List the generations."""
    opened = workspace(context)
    say_log(opened.log(), opened, as_json)


def say_log(rows: Sequence["GenerationRow"], opened: "Workspace", as_json: bool) -> None:
    if as_json:
        say_json([row.model_dump() for row in rows])
        return
    live = opened.resolve("live")
    table = [("ref", "pair", "change", "sealed", "gain", "verdict", "took", "now")]
    table += [
        (
            f"g{row.generation}",
            short(row.pair),
            row.change,
            "-" if row.score is None else f"{row.score:.1%}" + "*" * row.stopped_early,
            f"{100 * row.gain.gain:+.1f}" if row.gain and row.gain.on == "sealed" else "-",
            row.verdict or "-",
            duration(row.seconds) if row.generation else "-",
            row.state or "-",
        )
        for row in rows
    ]
    say_table(table)
    if any(row.gain and row.gain.on == "sealed" for row in rows):
        say("A gain is in points, over the pair that was live then, on the same sealed tasks.")
    if any(row.stopped_early for row in rows):
        say("* The gate stopped early, so this score is rough. `pawl show REF` has the bounds.")
    if all(row.state != "live" for row in rows):
        say(f"Live is {short(live)}, which is not listed here. `pawl why` explains it.")


def show(
    context: typer.Context,
    ref: Ref = "live",
    prompt: Annotated[
        bool, typer.Option("--prompt", help="Print only its prompt or template, to paste.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show a pair: its harness, its adapters and its verdicts."""
    from pawl.cli.verdict_text import as_text

    shown = workspace(context).show(ref)
    if as_json:
        say_json(shown.model_dump())
        return
    if prompt:
        _show_prompt(shown)
        return
    rows = [
        ("pair", shown.pair),
        ("now", shown.state),
        ("base", f"{shown.model} ({shown.base if ':' in shown.base else short(shown.base)})"),
    ]
    if several := len(shown.specialists) > 1:
        rows.append(("router", shown.router))
    for part in shown.specialists:
        rows += [("", "")] * several
        rows += [("specialist", part.name), ("adapter", short(part.adapter or "none"))]
        rows += [("tools", ", ".join(part.tools))] if part.tools else []
        rows += [("constraint", part.constraint), *part.details.items()]
    say_table(rows)
    for part in shown.specialists:
        if text := part.template or part.prompt:
            say(
                "",
                f"{'Template' if part.template else 'Prompt'}{f' of {part.name}' * several}:",
                *(f"  {line}" for line in text.splitlines()),
            )
    if shown.verdicts:
        say("", "Its verdicts, as they were given, the oldest first:")
    for verdict in shown.verdicts:
        say("", *as_text(verdict))


def _show_prompt(shown: "PairSummary") -> None:
    part, *others = shown.specialists
    if others or not (text := part.template or part.prompt):
        cause = "this pair has no single prompt to print"
        raise InputError(cause, mend="`pawl export REF DIR` writes all that it has.")
    beside = {
        "an adapter": part.adapter,
        "few-shot examples": part.examples,
        "skills": "skills" in part.details,
        "an output constraint": part.constraint != "none",
    }
    if more := [name for name, has in beside.items() if has]:
        progress.note(f"The pair also has {' and '.join(more)}, which this text does not carry.")
    say(*text.removesuffix("\n").split("\n"))


def diff(
    context: typer.Context,
    before: Ref = "live",
    after: Annotated[
        str | None,
        typer.Argument(help="The pair to compare it with. Default: the files in harness/."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show what differs between two pairs, or between a pair and your edits."""
    lines = workspace(context).diff(before, after)
    if as_json:
        say_json(lines)
    else:
        say(*(lines or ["No difference."]))


def verify(context: typer.Context, as_json: AsJson = False) -> None:
    """Check the ledger, every stored file and every verdict. Exit 1 if any is damaged."""
    from pawl.core.errors import StoreError

    try:
        problems = workspace(context).verify()
    except StoreError as error:
        problems = [str(error)]
    if as_json:
        say_json({"ok": not problems, "problems": problems})
    else:
        say(*(problems or ["The store is whole, and every verdict follows from its evidence."]))
    raise typer.Exit(1 if problems else 0)


def doctor(context: typer.Context, as_json: AsJson = False) -> None:
    """Check the hardware, sandboxes, model, server and endpoints. Exit 1 if one fails."""
    from pawl.project.doctor import diagnose

    findings = []
    for finding in diagnose(context.obj, progress):
        findings.append(finding)
        if not as_json:
            first, *more = [*finding.found.splitlines(), *finding.mend.splitlines()]
            say(f"{finding.state:<4}  {finding.name:<18}  {first}", *(" " * 26 + m for m in more))
    if as_json:
        say_json([finding.model_dump() for finding in findings])
    raise typer.Exit(int(any(finding.state == "fail" for finding in findings)))
