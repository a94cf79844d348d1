"""The page on the Python API, from the signatures and docstrings of the public names."""

import ast
import inspect
import re
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from typing import Any

import pawl
from docs.generate.commands import commands
from docs.generate.markdown import anchor, prose, table
from docs.generate.source import attribute_docs, details, docstring, field_docs, place_of, syntax

OPENING = """
# Python

```python
import pawl

with pawl.Workspace.init("app", "tickets.csv") as workspace:  # later: pawl.Workspace("app")
    for row in workspace.improve(budget="20m"):
        print(row.generation, row.verdict, row.released)
    print(workspace.ask("Where is my card?").message.content)
    print(workspace.eval("held-out.csv").score)
```

This page has the whole public API: [`Workspace`](#pawlworkspace) and its [results](#results),
[`compare`](#pawlcompare), [`PawlError`](#pawlpawlerror), [environments](#environments),
[the functions that you write](#functions-that-you-write), and [`pawl.testing`](#testing).

Later versions may add to the names, parameters and fields below, and will not remove or rename
them. The same holds for the commands with their flags and exit codes, the fields of `--json`, the
settings, and the server's routes outside `/console/`. All else may change: other modules, the names
of the results' classes, the wording of messages, and the protocols `Executor` and `Trainer`.
"""
_RESULTS_OPENING = """
Results are frozen pydantic models, so `model_dump()` gives a dict. For a result that is not
described here, run its command with `--json` to see the fields.
"""
_TESTING_OPENING = """
`pawl.testing` has an executor and a trainer that need no model, so a test of the whole loop takes
seconds:

```python
import pawl
from pawl.testing import ScriptedExecutor, ScriptedTrainer


def reply(prompt):
    is_odd = prompt.messages[-1].content.endswith(tuple("13579"))
    return "odd" if prompt.adapter and is_odd else "even"  # It is right only once it is trained.


with open("numbers.csv", "w") as file:
    file.write("number,parity\\n")
    file.writelines(f"{n},{'odd' if n % 2 else 'even'}\\n" for n in range(1000, 1100))

backend = {"executor": ScriptedExecutor(reply), "trainer": ScriptedTrainer}
with pawl.Workspace.init("parity", "numbers.csv", **backend) as workspace:
    [row] = workspace.improve(skip="search")
    print(row.verdict, workspace.ask("4321").message.content)  # pass odd
```
"""
# Each with its fields that are Pawl's own business. A field with no docstring is left out too.
RESULTS = {
    "core.verdicts:Verdict": (),
    "core.verdicts:Clause": (),
    "core.verdicts:Comparison": (),
    "project.results:GenerationRow": (),
    "project.results:PairedGain": (),
    "project.results:Approval": (),
    "project.results:Answer": (),
    "core.messages:Message": ("call_id", "specialist", "thinking", "extra"),
    "core.episodes:Event": ("step", "whole", "from_code", "kept", "depth"),
    "project.results:Evaluation": (),
    "project.results:EvaluatedEpisode": (),
    "project.results:Status": (),
    "project.results:PairSummary": (),
    "project.results:SpecialistSummary": (),
    "pipeline.diagnose:SignalGap": (),
    "pipeline.calibrate:Calibrated": (),
    "online.approval:Pending": (),
    "online.canaries:CanaryReport": (),
    "project.results:ToolSharing": (),
    "registry.pull:Pulled": (),
    "erasure.erase:Erased": (),
}
_CALLED = re.compile(r"(?:workspace\(context\)|opened|Workspace)\.(?!resolve\b)(\w+)\(")


def page() -> Iterator[str]:
    yield OPENING
    yield from _workspace()
    yield "## Chat and Progress"
    yield from _class("serving.chat:Chat", "Chat", "say close")
    yield from _class("core.progress:Progress", "Progress")
    yield "## Results"
    yield _RESULTS_OPENING
    for place in RESULTS:
        yield f"### {syntax(place).name}"
        yield table(("Field", "Meaning"), ((f"`{k}`", v) for k, v in result_fields(place).items()))
        if place.endswith(":Message"):
            yield from _methods(place, "to_openai")
    yield "## pawl.compare"
    yield from _function(syntax(place_of(pawl.compare)), "pawl.compare")
    yield "## pawl.PawlError"
    yield prose(docstring(place_of(pawl.PawlError)))
    yield "## Environments"
    yield from _class(place_of(pawl.Scenario), "pawl.Scenario")
    yield from _class(place_of(pawl.GymScenario), "pawl.GymScenario", "make")
    yield "## Functions that you write"
    yield "### A checker"
    yield prose(details("tasks.checkers.function:UserFunction"), "Parameter")
    yield "### An application"
    yield prose(details("app.worker:_function"), "Parameter")
    yield prose(details("app.worker:_command"))
    yield "### A generator of tasks"
    yield prose(details("pipeline.extensions:_GeneratedRow"))
    yield _attributes("pipeline.extensions:_GeneratedRow", "Key")
    yield "### A proposer"
    yield prose(details("pipeline.extensions:proposer"))
    yield "## Testing"
    yield _TESTING_OPENING
    yield from _class("testing:ScriptedExecutor", "ScriptedExecutor", "__init__")
    yield from _class("testing:ScriptedTrainer", "ScriptedTrainer", "")
    yield "### override"
    yield from _function(syntax("testing:override"), "override")
    for name in ("Executor", "Prompt", "Trainer", "Adapters"):
        yield from _class(f"core.executors:{name}", name)


def result_fields(place: str) -> dict[str, str]:
    module, name = place.split(":")
    docs = field_docs(getattr(import_module(f"pawl.{module}"), name))
    return {field: meaning for field, meaning in docs.items() if field not in RESULTS[place]}


def commands_of(method: str) -> list[str]:
    """Returns the commands that have the name of this method of `Workspace`, or call it first."""
    return [name for name, first in _first_calls().items() if method in (name, *first)]


@cache
def _first_calls() -> dict[str, list[str]]:
    sources = {name: inspect.getsource(each.callback) for name, each in commands()}
    return {name: _CALLED.findall(text)[:1] for name, text in sources.items() if name != "demo"}


def _workspace() -> Iterator[str]:
    """The comments that divide the class into parts become headings."""
    place = place_of(pawl.Workspace)
    lines = inspect.getsource(inspect.getmodule(pawl.Workspace)).splitlines()
    yield "## pawl.Workspace"
    yield prose(docstring(place))
    for node in filter(_is_public, syntax(place).body):
        before = lines[min(each.lineno for each in (node, *node.decorator_list)) - 3]
        if before.startswith("    # "):
            yield f"### {before.removeprefix('    # ')}"
        name = "Workspace" if node.name == "__init__" else node.name
        yield f"#### {name}"
        yield from _function(node, f"Workspace.{name}" if node.decorator_list else name)
        same = [f"[`pawl {n}`](commands.md{anchor(f'pawl {n}')})" for n in commands_of(node.name)]
        yield f"On the command line: {', '.join(same)}." if same else ""


def _class(place: str, name: str, methods: str | None = None) -> Iterator[str]:
    yield f"### {name}"
    yield prose(docstring(place))
    yield _attributes(place, "Attribute")
    yield from _methods(place, methods)


def _attributes(place: str, head: str) -> str:
    docs, rows = attribute_docs(place), []
    for node in syntax(place).body:
        if isinstance(node, ast.AnnAssign) and (name := ast.unparse(node.target)) in docs:
            is_plain = node.value and not isinstance(node.value, ast.Call)
            rows += [(f"`{name}`", f"`{ast.unparse(node.value)}`" if is_plain else "", docs[name])]
    return table((head, "Default", "Meaning"), rows)


def _methods(place: str, names: str | None) -> Iterator[str]:
    """Lists the named methods of a class, or all that are public."""
    for node in filter(_is_public, syntax(place).body):
        if names is None or node.name in names.split():
            is_property = "property" in map(ast.unparse, node.decorator_list)
            call = node.name if is_property else f"{node.name}({', '.join(_parameters(node))})"
            yield f"**`{call}`** {prose(ast.get_docstring(node))}"


def _function(node: Any, name: str) -> Iterator[str]:
    given = _parameters(node, typed=True)
    returned = "" if node.name == "__init__" else f" -> {_unquoted(node.returns)}"
    if len(call := f"{name}({', '.join(given)}){returned}") > 100:
        call = "\n".join([f"{name}(", *(f"    {each}," for each in given), f"){returned}"])
    yield f"```text\n{call}\n```"
    yield prose(ast.get_docstring(node))


def _parameters(node: Any, *, typed: bool = False) -> list[str]:
    def spelled(argument: ast.arg, default: ast.expr | None) -> str:
        name = f"{argument.arg}: {_unquoted(argument.annotation)}" if typed else argument.arg
        return f"{name}{' = ' if typed else '='}{ast.unparse(default)}" if default else name

    given = node.args
    plain = [each for each in given.args if each.arg not in ("self", "cls")]
    defaults = [None] * (len(plain) - len(given.defaults)) + given.defaults
    named = [*map(spelled, given.kwonlyargs, given.kw_defaults)]
    return [*map(spelled, plain, defaults), *(["*", *named] if named else [])]


def _unquoted(annotation: Any) -> str:
    """Writes a type without the quotes of forward references."""
    text = ast.unparse(annotation)
    return text if "Literal" in text else text.replace("'", "").replace("StrPath", "str | Path")


def _is_public(node: ast.stmt) -> bool:
    return isinstance(node, ast.FunctionDef) and not re.match("_(?!_init__)", node.name)
