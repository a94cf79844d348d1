"""The entry point."""

import io
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from pawl.cli import demo, judging, looking, preview, starting, working
from pawl.cli.terminal import progress, say
from pawl.core.errors import PawlError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
tasks = typer.Typer(no_args_is_help=True, help="Read files of tasks, and add them.")
tasks.command()(preview.preview)
tasks.command()(starting.add)
app.add_typer(tasks, name="tasks")
for command in (
    demo.demo,
    starting.init,
    working.improve,
    working.ask,
    working.eval,
    looking.status,
    looking.log,
    looking.show,
    looking.diff,
    working.commit,
    judging.gate,
    judging.release,
    judging.compare,
    working.rollback,
    working.export,
    looking.verify,
):
    app.command(short_help=(command.__doc__ or "").partition(". ")[0].rstrip(".") + ".")(command)


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(f"pawl {version('pawl-loop')}")
        raise typer.Exit


@app.callback()
def pawl(
    context: typer.Context,
    folder: Annotated[Path, typer.Option("-C", metavar="DIR", help="The workspace.")] = Path(),
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Improve an LLM application, harness and weights together, behind a gate."""
    context.obj = folder


def main(arguments: list[str] | None = None) -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        app(_in_order(sys.argv[1:] if arguments is None else arguments), prog_name="pawl")
    except PawlError as error:
        progress.note(f"pawl: {error}")
        sys.exit(2)
    except OSError as error:
        progress.note(f"pawl: {error.filename or 'a file'}: {error.strerror or error}")
        sys.exit(2)
    finally:
        progress.clear()


def _in_order(arguments: list[str]) -> list[str]:
    """`-C DIR` and `--json` may each stand before the command or after it."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    options, rest = arguments[:end], arguments[end:]
    folder: list[str] = []
    if "-C" in options[:-1]:
        at = options.index("-C")
        folder, options = options[at : at + 2], options[:at] + options[at + 2 :]
    if options[:1] == ["--json"]:
        options = [*options[1:], "--json"]
    return [*folder, *options, *rest]
