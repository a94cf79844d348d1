"""The page on the command line, from typer's commands and their help texts."""

from collections.abc import Iterator
from typing import Any

import typer

from docs.generate.markdown import link, prose, table
from pawl.cli.main import app

ROOT: Any = typer.main.get_command(app)
OPENING = """
# Commands

```sh
pawl init app --data tickets.csv
pawl -C app status --json
```

`-C DIR` names the workspace, which is otherwise the current folder. Results go to standard output
and progress to standard error, and `--json` prints the result as one JSON value. Bad usage or bad
input exits with code 2. `pawl COMMAND --help` prints the same text as this page, and
`pawl --version` the version. The [glossary](../concepts.md#glossary) explains the terms.
"""


def commands(group: Any = ROOT, words: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Yields each command with its name, such as `tasks add`, in the order of `--help`."""
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*words, name))
        elif not command.hidden:
            yield " ".join((*words, name)), command


def page() -> Iterator[str]:
    yield OPENING
    index = [(link(f"`pawl {name}`"), command.short_help) for name, command in commands()]
    yield table(("Command", "What it does"), index)
    for name, command in commands():
        shown = [each for each in command.params if not each.hidden]
        usage = [
            _spelled(each) if each.required else f"[{_spelled(each)}]"
            for each in shown
            if each.required or each.param_type_name == "argument" or each.opts == ["--json"]
        ]
        yield f"## pawl {name}"
        yield f"`{' '.join(['pawl', name, *usage])}`"
        yield prose(command.help)
        rows = [(f"`{_spelled(p)}`", _meaning(p)) for p in shown if p.opts != ["--json"]]
        yield table(("Argument", "Meaning"), rows)


def _spelled(parameter: Any) -> str:
    value = parameter.metavar or parameter.name.upper()
    if parameter.param_type_name == "argument":
        return value + "..." * (parameter.nargs == -1)
    names = " / ".join([*parameter.opts, *parameter.secondary_opts])
    return names if parameter.is_flag else f"{names} {value}"


def _meaning(parameter: Any) -> str:
    if not parameter.default:
        return parameter.help
    return f"{parameter.help} Default: `{parameter.default}`."
