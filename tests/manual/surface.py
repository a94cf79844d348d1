"""All that is promised, a line each. To record an addition: python -m tests.manual.surface"""

import inspect
from pathlib import Path

import pawl
import pawl.testing
from docs.generate import fields, python, settings
from docs.generate.commands import ROOT, commands
from pawl.server.app import create_app
from pawl.serving.chat import Chat

LISTING = Path(__file__).with_name("surface.txt")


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
    for name in pawl.testing.__all__:
        yield from _function(f"testing.{name}", getattr(pawl.testing, name))
    for place in python.RESULTS:
        yield from (f"result {place.split(':')[1]}.{each}" for each in python.result_fields(place))


def _settings():
    for file, root in settings.FILES.items():
        for header, model in [("", root), *fields.tables_in(root)]:
            yield from (f"setting {file} {header}{key}" for key in model.model_fields)


def _commands():
    for name, command in [("", ROOT), *commands()]:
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
    return {*_python(), *_commands(), *_settings(), *_routes()}


if __name__ == "__main__":
    # It only adds, so that running it cannot hide the loss of something that was released.
    promised = surface() | {*LISTING.read_text(encoding="utf-8").splitlines()}
    LISTING.write_text("".join(f"{line}\n" for line in sorted(promised)), encoding="utf-8")
