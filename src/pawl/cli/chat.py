"""`pawl ask` and `pawl chat`: send a pair your own messages."""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from pawl.cli.options import AsJson, Pin, workspace
from pawl.cli.terminal import progress, say, say_json
from pawl.core.errors import InputError, PawlError

if TYPE_CHECKING:
    from pawl.core.episodes import Event
    from pawl.project.results import Answer

Asked = Annotated[str, typer.Option("--ref", metavar="REF", help="The pair to ask.")]
User = Annotated[
    str | None, typer.Option(metavar="NAME", help="Whose memory and private tools to use.")
]
Seed = Annotated[int, typer.Option(help="The seed for sampling, and for an environment's task.")]
Variables = Annotated[
    list[str] | None,
    typer.Option(
        "--var",
        metavar="NAME=TEXT",
        help="A template's variable, or an application's field. Repeatable.",
    ),
]
_WHY = {"stayed": " (stayed)", "unsure": " (the default: the router is unsure)"}
_STOPPED = {
    "steps": "The agent reached limits.steps of harness/hcp.toml before it had an answer.",
    "time": "There is no answer within limits.seconds or call_seconds of harness/hcp.toml.",
    "looped": "The agent kept making one call, and reached limits.repeats of harness/hcp.toml.",
    "crashed": "There is no answer: the application crashed.",
    "exhausted": "There is no answer: the runbook waits for a tool that is not there.",
    "diverged": "There is no answer: the agent called a tool that has no code.",
}
_WIDTH = 160


def ask(
    context: typer.Context,
    text: Annotated[
        str,
        typer.Argument(
            help="What the user says. In an environment, the default is a task's request."
        ),
    ] = "",
    ref: Asked = "live",
    user: User = None,
    specialist: Pin = "",
    seed: Seed = 0,
    var: Variables = None,
    as_json: AsJson = False,
) -> None:
    """Ask the live pair. Its functions and servers are run. A call of any other tool is printed.

    Each call that is run goes to standard error, with its result.

    Exit: 0 for a whole answer, 1 for one that is cut short or absent.
    """
    opened, watch = workspace(context), None if as_json else _show_step
    with opened.chat(ref, seed=seed, user=user, watch=watch, specialist=specialist) as talk:
        if talk.example and not text:
            progress.note(f"The user says: {talk.example}")
        answer = talk.say(text or talk.example, _variables(var))
    _show(answer, as_json)
    if _why_incomplete(answer):
        raise typer.Exit(1)


def chat(
    context: typer.Context,
    ref: Asked = "live",
    user: User = None,
    specialist: Pin = "",
    seed: Seed = 0,
    var: Variables = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print all turns at the end.")] = False,
) -> None:
    """Talk to the live pair, and see its steps as they happen. Each line is a turn."""
    answers, variables = [], _variables(var)
    opened = workspace(context)
    with opened.chat(ref, seed=seed, user=user, watch=_show_step, specialist=specialist) as talk:
        if talk.example:
            progress.note(f"In this scenario the user would say: {talk.example}")
        for line in _lines():
            try:
                answers.append(talk.say(line, variables))
            except PawlError as error:
                if not sys.stdin.isatty():
                    raise
                progress.note(f"No answer: {error}")
                continue
            if not as_json:
                _show(answers[-1], as_json=False)
                sys.stdout.flush()
            if answers[-1].ending == "done":
                break
    if as_json:
        for fault in filter(None, map(_why_incomplete, answers)):
            progress.note(fault)
        say_json([_as_json(answer) for answer in answers])
    if not sys.stdin.isatty() and any(map(_why_incomplete, answers)):
        raise typer.Exit(1)


def _variables(given: list[str] | None) -> dict[str, str]:
    if bare := [each for each in given or () if "=" not in each]:
        raise InputError(f"--var {bare[0][:80]!r} has no value", mend="Write --var NAME=TEXT.")
    return {name: text for name, _, text in (each.partition("=") for each in given or ())}


def _lines() -> Iterator[str]:
    """Yields the user's turns. It prompts only on a terminal."""
    if sys.stdin.isatty():
        progress.note("Ctrl-D ends the chat.")
    while True:
        progress.clear()
        if sys.stdin.isatty():
            print("> ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.buffer.readline()):
            return
        if text := line.decode("utf-8-sig", errors="replace").strip():
            yield text


def _why_incomplete(answer: "Answer") -> str:
    """Says why an answer is cut short or absent. It is empty for a whole one."""
    from pawl.backends.endpoint.reply import DECLINED

    if answer.ending == "done":
        return ""
    if answer.ending == "crashed" and answer.finish == "length":
        return f"{_STOPPED['crashed']} The model's last reply was cut at max_tokens."
    if answer.ending != "answered":
        return _STOPPED.get(answer.ending, "There is no answer.")
    if answer.finish == "length":
        return "The answer was cut at max_tokens, which harness/hcp.toml or the server sets."
    if DECLINED in answer.message.content:
        return "There is no whole answer: the provider declined, or its filter cut it."
    return "" if answer.message.text().strip() else "There is no answer: the model wrote nothing."


def _show(answer: "Answer", as_json: bool) -> None:
    if answer.route not in ("only", "pinned") and not as_json:
        progress.note(f"[{answer.specialist}]{_WHY.get(answer.route, '')}")
    if fault := _why_incomplete(answer):
        progress.note(fault)
    if as_json:
        say_json(_as_json(answer))
    elif answer.ending == "done":
        say("The environment ended the episode.")
    else:
        say(answer.message.text())


def _as_json(answer: "Answer") -> object:
    events = [event.shown() for event in answer.events]
    return answer.model_dump() | {"message": answer.message.to_openai(), "events": events}


def _show_step(event: "Event") -> None:
    if event.kind == "crashed":
        progress.note(event.text or event.name)
    elif line := " ".join(_describe_event(event)[: 4 * _WIDTH].split()):
        line = line if len(line) <= _WIDTH else line[: _WIDTH - 3] + "..."
        progress.note(f"  {event.level:<8}{'  ' * event.depth}{line}")


def _describe_event(event: "Event") -> str:
    """Describes an event, unless the user typed it or is about to read it as the answer."""
    if event.message is not None:
        return event.message.text() if event.message.calls or event.depth or event.name else ""
    if event.request is not None:
        return f"request: {event.request.messages[-1].text()}"
    if event.call is not None:
        outcome = "" if event.outcome == "ok" else f" ({event.outcome})"
        return f"{event.call.name}{outcome} -> {event.text or '(no result went back to the model)'}"
    if event.kind == "user":
        return ""
    named = event.kind in ("state", "skill", "variable", "saved")
    return f"{event.kind}: {event.name if named else event.text}"
