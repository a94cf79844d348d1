"""The entry point: the table of commands, and the turning of errors into exit code 2."""

import io
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from pawl.cli import (
    audit,
    chat,
    commit,
    contract,
    demo,
    erase,
    eval,
    gate,
    improve,
    init,
    memory,
    registry,
    serve,
    status,
    tasks,
    traffic,
)
from pawl.cli.terminal import progress, say
from pawl.core.errors import PawlError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_GROUPS = {
    "tasks": "Read files of tasks, and add them.",
    "contract": "Show the contract, and accept a change to it.",
    "judge": "Check a model judge against labelled cases.",
    "keys": "Make, list and revoke the keys to the server.",
    "traffic": "Recorded turns, their feedback, and logs from elsewhere.",
    "canary": "Try a candidate on a share of the users.",
    "memory": "Show and delete what is remembered of a user.",
    "registry": "Publish specialists, and pull those of others.",
    "personal": "A user's own adapter.",
    "tools": "The functions that the agent has saved.",
}
# In the order of `--help`. A name of two words is a group's and a command's.
_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": demo.demo,
    "init": init.init,
    "tasks add": tasks.add,
    "tasks regression": tasks.regression,
    "tasks preview": tasks.preview,
    "improve": improve.improve,
    "ask": chat.ask,
    "chat": chat.chat,
    "eval": eval.eval,
    "memory show": memory.show,
    "memory add": memory.add,
    "memory delete": memory.delete,
    "memory snapshot": memory.snapshot,
    "tools list": memory.list_tools,
    "tools show": memory.show_tool,
    "tools delete": memory.delete_tool,
    "tools share": memory.share_tool,
    "ui": serve.ui,
    "report": audit.report,
    "tasks open": tasks.open_sealed,
    "serve": serve.serve,
    "keys add": serve.add_key,
    "keys list": serve.list_keys,
    "keys trust": serve.trust_key,
    "keys revoke": serve.revoke_key,
    "traffic show": traffic.show,
    "traffic review": traffic.review,
    "traffic approve": traffic.approve,
    "traffic reject": traffic.reject,
    "traffic import": traffic.import_logs,
    "canary start": traffic.canary_start,
    "canary show": traffic.canary_show,
    "canary stop": traffic.canary_stop,
    "status": status.status,
    "log": status.log,
    "show": status.show,
    "diff": status.diff,
    "verify": status.verify,
    "audit": audit.audit,
    "why": audit.why,
    "episodes": audit.episodes,
    "gap": eval.gap,
    "commit": commit.commit,
    "import": commit.import_hcp,
    "trust": commit.trust,
    "export": commit.export,
    "rebase": improve.rebase,
    "gate": gate.gate,
    "release": gate.release,
    "approve": gate.approve,
    "compare": gate.compare,
    "rollback": gate.rollback,
    "baseline": gate.baseline,
    "contract show": contract.show,
    "contract accept": contract.accept,
    "judge calibrate": contract.calibrate,
    "registry publish": registry.publish,
    "registry list": registry.list_published,
    "registry pull": registry.pull,
    "registry remove": registry.remove,
    "personal train": memory.train_personal,
    "personal refresh": memory.refresh_personal,
    "personal list": memory.list_personal,
    "personal remove": memory.remove_personal,
    "forget": erase.forget,
    "erase": erase.erase,
    "doctor": status.doctor,
}


def _register() -> None:
    groups = {"": app}
    for words, command in _COMMANDS.items():
        group, _, name = words.rpartition(" ")
        if group not in groups:
            groups[group] = typer.Typer(no_args_is_help=True, help=_GROUPS[group])
            app.add_typer(groups[group], name=group)
        brief = re.split(r"\.\s", command.__doc__ or "")[0].rstrip(".") + "."
        groups[group].command(name, short_help=brief)(command)


_register()


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import distributions

        found = (
            each for name in ("pawl-loop", "pawl-loop-light") for each in distributions(name=name)
        )
        say(f"pawl {next(found).version}")
        raise typer.Exit


@app.callback()
def pawl(
    context: typer.Context,
    folder: Annotated[
        Path, typer.Option("-C", metavar="DIR", help="The workspace's folder.")
    ] = Path(),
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
    """Reorders arguments, so that `-C DIR` and `--json` may come before or after the command."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    options, rest = arguments[:end], arguments[end:]
    folder: list[str] = []
    if "-C" in options[:-1]:
        at = options.index("-C")
        folder, options = options[at : at + 2], options[:at] + options[at + 2 :]
    if options[:1] == ["--json"]:
        options = [*options[1:], "--json"]
    return [*folder, *options, *rest]
