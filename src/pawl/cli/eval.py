"""`pawl eval` and `pawl gap`: measure a pair on tasks, without asking the gate."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pawl.cli.options import AsJson, Input, Pin, Ray, Ref, Target, workspace
from pawl.cli.terminal import say, say_json, say_table
from pawl.core.digests import short

if TYPE_CHECKING:
    from pawl.pipeline.diagnose import SignalGap
    from pawl.project.results import Evaluation


def eval(
    context: typer.Context,
    ref: Ref = "live",
    data: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Tasks, read as by init. Default: new tasks from the environment."
        ),
    ] = None,
    input: Input = None,
    target: Target = None,
    tasks: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="How many tasks to run. Default: the whole file, or 100 new ones."
        ),
    ] = None,
    repeats: Annotated[
        int, typer.Option(metavar="K", help="How often to run each task, for pass^k.")
    ] = 1,
    replay: Annotated[
        bool,
        typer.Option(
            "--replay", help="Run a log's turns whole, with the tool results that it recorded."
        ),
    ] = False,
    memory: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="The memories that each episode starts with, from `memory snapshot`.",
        ),
    ] = None,
    specialist: Pin = "",
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write each episode as JSON Lines.")
    ] = None,
    ray: Ray = None,
    as_json: AsJson = False,
) -> None:
    """Score a pair on a file of tasks, or in its environment."""
    from pawl.project.outputs import check_files

    check_files(context.obj, out, inputs=(data, memory))
    result = workspace(context).eval(
        data,
        ref,
        input=input,
        target=target,
        tasks=tasks,
        repeats=repeats,
        replay=replay,
        memory=memory,
        specialist=specialist,
        ray=ray,
    )
    if out is not None:
        rows = (
            task.model_dump()
            | {"answer": task.answer.to_openai(), "events": [e.shown() for e in task.events]}
            for task in result.tasks
        )
        out.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    if as_json:
        say_json(result.model_dump(exclude={"tasks"}))
    else:
        say(*_summary(result))


def gap(
    context: typer.Context,
    ref: Ref = "live",
    data: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Tasks, read as at init. Default: dev.")
    ] = None,
    tasks: Annotated[int, typer.Option(metavar="N", help="The most tasks to measure on.")] = 100,
    tries: Annotated[int, typer.Option(metavar="N", help="Samples for each task.")] = 4,
    as_json: AsJson = False,
) -> None:
    """Measure whether a pair can tell its right answers from its wrong ones."""
    gaps = workspace(context).gap(ref, data=data, tasks=tasks, tries=tries)
    if as_json:
        say_json([found.model_dump() for found in gaps])
        return
    first = gaps[0]
    say(f"{first.answers:,} answers to {first.tasks:,} tasks score {first.accuracy:.1%}.", "")
    say_table([("signal", "accepts", "which score", "gap", "95% interval", ""), *map(_row, gaps)])
    if any(found.is_proven and not found.allowed for found in gaps):
        say("", "To allow one, list it under [signals] in contract.toml: `pawl contract accept`.")


def _summary(result: "Evaluation") -> Iterator[str]:
    interval = f"95% interval {result.low:.1%} to {result.high:.1%}"
    yield f"{short(result.pair)}: {result.score:.1%} on {result.n:,} tasks ({interval})"
    for name, share in result.specialists.items() if set(result.routes) != {"only"} else ():
        told = f"  {name} answered {share.answered:,}"
        if share.score is not None:
            told += (
                f". Of its own {share.n:,}, {share.routed:.1%} reached it; {share.score:.1%} right"
            )
        yield told
    if unsure := result.routes.get("unsure"):
        yield f"  The router was unsure of {unsure:,}, which went to the default."
    if len(result.pass_k) > 1:
        yield ", ".join(f"pass^{k} {rate:.1%}" for k, rate in result.pass_k.items())
    if result.steps > 1 or result.cost is not None:
        cost = "" if result.cost is None else f", cost {result.cost:.3g}"
        spent = f"{result.steps:.1f} steps, {result.tokens:,.0f} tokens, {result.seconds:.2g} s"
        stopped = f"; {result.stopped:,} stopped by a limit" if result.stopped else ""
        yield f"An episode: {spent}{cost}{stopped}"
    if result.load_rate is not None:
        rate = result.following_rate
        followed = "" if rate is None else f", and then followed in {rate:.1%}"
        yield f"The right skill was loaded in {result.load_rate:.1%}{followed}"


def _row(found: "SignalGap") -> tuple[str, ...]:
    if found.accepted_accuracy is None:
        return found.signal, "none", "", "", "", "no use"
    standing = "may reward training" if found.allowed else "helps, but is not allowed"
    return (
        found.signal,
        f"{found.accepted / found.answers:.0%}",
        f"{found.accepted_accuracy:.1%}",
        f"{100 * found.gap:+.1f}",
        f"{100 * found.low:+.1f} to {100 * found.high:+.1f}",
        standing if found.is_proven else "not proven above zero",
    )
