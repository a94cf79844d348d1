"""All that is promised, a line each. To record an addition: python -m tests.manual.surface"""

import inspect
from pathlib import Path

import typer

import pawl
from docs.make_cli import commands
from pawl.cli.main import app
from pawl.server.app import create_app
from pawl.serving.chat import Chat

LISTING = Path(__file__).with_name("surface.txt")


def spelled(function):
    """Its parameters as a caller sees them, with no types."""
    given = [
        each for each in inspect.signature(function).parameters.values() if each.name != "self"
    ]
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in given]))


def methods(kind):
    found = inspect.getmembers(kind, callable)
    return {name: method for name, method in found if not name.startswith("_")}


def _function(name, function):
    yield f"python {name}"
    given = [
        each for each in inspect.signature(function).parameters.values() if each.name != "self"
    ]
    for place, each in enumerate(given, 1):
        default = "" if each.default is each.empty else f"={each.default!r}"
        where = "" if each.kind is each.KEYWORD_ONLY else f", in place {place}"
        yield f"python {name}({each.name}{default}{where})"


def _python():
    yield from (f"python pawl.{name}" for name in pawl.__all__)
    yield from _function("compare", pawl.compare)
    yield from _function("Workspace", pawl.Workspace)
    for kind in (pawl.Workspace, Chat, pawl.Scenario, pawl.GymScenario):
        for name, method in methods(kind).items():
            yield from _function(f"{kind.__name__}.{name}", method)


def _commands():
    root = typer.main.get_command(app)
    for name, command in [("", root), *commands(root)]:
        yield (words := f"command pawl {name}".strip())
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        for place, each in enumerate(arguments, 1):
            yield f"{words} argument {place}" + ("" if each.required else ", optional")
        for each in (each for each in command.params if each not in arguments and not each.hidden):
            value = "" if each.is_flag else " VALUE, required" if each.required else " VALUE"
            yield from (f"{words} {flag}{value}" for flag in (*each.opts, *each.secondary_opts))


def _routes():
    server = create_app()
    for path, verbs in server.openapi()["paths"].items():
        yield from (f"route {verb.upper()} {path}" for verb in verbs)
    yield from {f"route GET {each.path}" for each in server.routes if hasattr(each, "path")}


def surface():
    return {*_python(), *_commands(), *_routes()}


if __name__ == "__main__":
    LISTING.write_text("".join(f"{line}\n" for line in sorted(surface())), encoding="utf-8")
