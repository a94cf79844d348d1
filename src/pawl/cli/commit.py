"""`pawl commit`, `import`, `trust` and `export`: bring a pair in, or write one out."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pawl.cli.options import AsJson, Ref, workspace
from pawl.cli.terminal import progress, say, say_json
from pawl.core.digests import short
from pawl.core.errors import InputError

if TYPE_CHECKING:
    from pawl.workspace import Workspace


def commit(
    context: typer.Context,
    prompt: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Another system prompt or template.")
    ] = None,
    adapter: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Another PEFT adapter.")
    ] = None,
    trained_on: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="That adapter's training rows, to search for sealed tasks."
        ),
    ] = None,
    endpoint: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Another endpoint: its URL, or its name in pawl.toml."),
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="The model's name at the endpoint.")
    ] = None,
    key_env: Annotated[
        str | None,
        typer.Option(metavar="VAR", help="The environment variable with the endpoint's key."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Make a candidate of your edits in harness/, or of a prompt, adapter or endpoint."""
    opened = workspace(context)
    pair = opened.commit(
        prompt=prompt,
        adapter=adapter,
        trained_on=trained_on,
        endpoint=endpoint,
        model=model,
        key_env=key_env,
    )
    _say_candidate(opened, pair, as_json)


def import_hcp(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="An HCP file, or a folder with an hcp.toml.")],
    as_json: AsJson = False,
) -> None:
    """Make a candidate of an HCP file. Nothing in it runs until you trust it."""
    opened = workspace(context)
    _say_candidate(opened, opened.import_hcp(file), as_json)


def trust(
    context: typer.Context,
    ref: Ref = "live",
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask for confirmation.")] = False,
    revoke: Annotated[bool, typer.Option("--revoke", help="Take the trust back.")] = False,
    as_json: AsJson = False,
) -> None:
    """Let a pair's functions, MCP servers and hooks run. Shows them first."""

    def confirm(lines: list[str]) -> bool:
        for line in lines:
            progress.note(line)
        if not yes and not sys.stdin.isatty():
            mend = f"Read the above, then run `pawl trust {short(pair)} --yes`."
            raise InputError("nothing was trusted: there is no terminal to ask on", mend=mend)
        return yes or typer.confirm("\nAll this would run with your rights. Trust it?", err=True)

    opened = workspace(context)
    pair = opened.resolve(ref)
    trusted = opened.trust(pair, confirm=confirm, revoke=revoke)
    if as_json:
        say_json({"pair": pair, "trusted": trusted})
    else:
        say(f"{short(pair)} {'may run' if trusted else 'is not trusted'}.")


def export(
    context: typer.Context,
    ref: Ref,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    to: Annotated[
        str,
        typer.Option(metavar="FORM", help="The form to write: peft, merged, gguf, ollama or vllm."),
    ] = "peft",
    as_json: AsJson = False,
) -> None:
    """Write a pair in a form that runs without Pawl."""
    opened = workspace(context)
    lost = opened.export(ref, folder, to=to)
    if as_json:
        say_json({"pair": opened.resolve(ref), "folder": str(folder), "not_carried": lost})
    else:
        say(f"Wrote {folder}. Its README.md says how to run it.")


def _say_candidate(opened: "Workspace", pair: str, as_json: bool) -> None:
    if as_json:
        say_json({"pair": pair})
    elif pair == opened.status().live:
        say(f"Nothing changed: this is the live pair, {short(pair)}.")
    else:
        say(f"Candidate {short(pair)}. `pawl gate {short(pair)}` judges it.")
