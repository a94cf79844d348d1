"""The `tests` checker, which runs a task's Python tests on the code in an answer.

The tests run in one sandbox and the answer's code in another, joined by `bridge`. The code never
shares an interpreter with an `assert` or an expected value, and passes only if the tests' own
sandbox reaches the end of the tests.

This file first parses tests, then runs them, and last finds them in a file's rows, as MBPP,
HumanEval and people's own files hold them.

Only plain data passes between the two, which a test can notice:

- The answer's own objects can be called and iterated, and their attributes read and set. Each
  equals only itself and takes no part in arithmetic, even a `Decimal` or a dataclass.
- A subclass of a plain type, such as a `Counter`, arrives as that type, and an exception as the
  nearest common built-in one.
- Arguments are copies. Changes to a list, dict or set that was passed by position are copied back.
- The code can call a function from the tests, and cannot use their other objects.
- In Monty a test cannot hand the answer's function to `map` or `sorted`.
"""

import ast
import builtins
import json
import re
import sys
import textwrap
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from pathlib import Path

from pawl.core.digests import digest
from pawl.core.errors import OutageError
from pawl.core.messages import Message, Request, assistant, user
from pawl.core.tasks import Task
from pawl.sandbox import bubblewrap
from pawl.sandbox.results import HostCall, SandboxLimits, SandboxResult
from pawl.sandbox.session import Backend, SandboxSession, choose
from pawl.tasks.readers.names import named, names

MOST_CHARACTERS = 1_000_000
"""Characters in one task's tests, for the checker `tests`."""
BRIDGE = "_pawl"
_ITERATING = ("list", "tuple", "set", "frozenset", "dict", "sorted", "sum", "min", "max")
_DROPPED = ("solution", "__future__")
"""Modules that tests import from: the answer's, and one that must stand on the first line."""


@dataclass(frozen=True)
class Suite:
    """A task's tests, rewritten to reach the answer's code through the bridge."""

    source: str
    names: tuple[str, ...]
    """What the answer must define."""
    example: str
    """The first call of one of them, which shows no expected value."""


def read_suite(tests: str) -> Suite:
    """Parses tests. Raises `OutageError` if they are not Python, or test nothing."""
    if len(tests) > MOST_CHARACTERS:
        raise OutageError(f"the tests are over {MOST_CHARACTERS:,} characters")
    try:
        with warnings.catch_warnings(action="ignore"):
            return _rewritten_suite(ast.parse(tests))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise OutageError(f"the tests are not Python: {error}") from None


def _rewritten_suite(tree: ast.Module) -> Suite:
    tree.body = [
        statement
        for statement in tree.body
        if not (isinstance(statement, ast.ImportFrom) and statement.module in _DROPPED)
    ]
    nodes = list(ast.walk(tree))
    if not any(isinstance(node, ast.Assert | ast.Raise) for node in nodes):
        raise OutageError("the tests hold no `assert`")
    used = dict.fromkeys(n.id for n in nodes if isinstance(n, ast.Name))
    bound = {name for node in nodes for name in _bound_by(node)}
    free = [name for name in used if name not in bound and not name.startswith("__")]
    calls = sorted((n for n in nodes if isinstance(n, ast.Call)), key=lambda n: n.lineno)
    called = [call.func.id for call in calls if isinstance(call.func, ast.Name)]
    owners = {ast.unparse(n.value) for n in nodes if isinstance(n, ast.Attribute)}
    # Built-ins and modules are the tests' own, or an answer could supply its own `abs` or `math`.
    modules = [name for name in free if name in owners and name in sys.stdlib_module_names]
    names = [name for name in free if name not in modules and not hasattr(builtins, name)]
    names = names or [name for name in called if name in free][:1]
    if not names:
        raise OutageError("the tests use nothing that an answer would define")
    examples = (c for c in calls if isinstance(c.func, ast.Name) and c.func.id in names)
    example = next(map(ast.unparse, examples), "")
    uncalled = [
        f"{statement.name}()"
        for statement in tree.body
        if isinstance(statement, ast.FunctionDef)
        and statement.name.startswith("test")
        and statement.name not in used
    ]
    # Imports come first, so that one that fails is known to be no fault of the answer's.
    lines = [
        *(f"import {module}" for module in modules),
        *(ast.unparse(s) for s in tree.body if isinstance(s, ast.Import | ast.ImportFrom)),
        f"{', '.join(names)}, = {BRIDGE}.ask('names')",
        ast.unparse(ast.fix_missing_locations(_Attributes().visit(tree))),
        *uncalled,
    ]
    return Suite("\n".join(lines), tuple(names), example)


def _bound_by(node: ast.AST) -> list[str]:
    match node:
        case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
            return [name]
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() | ast.ExceptHandler():
            return [node.name] if node.name else []
        case ast.alias():
            return [node.asname or node.name.partition(".")[0]]
    return []


class _Attributes(ast.NodeTransformer):
    """Rewrites attribute access as calls to the bridge, since Monty has no `__getattr__`."""

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            node.value = _bridge_call("having", node.value, ast.Constant(node.attr))
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        """Fetches a remote iterable first, since Monty cannot wait inside a built-in."""
        self.generic_visit(node)
        match node:
            case ast.Call(ast.Name(name), [ast.Call() | ast.Name() as only]) if name in _ITERATING:
                node.args = [_bridge_call("items", only)]
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self.generic_visit(node)
        match node.targets:
            case [ast.Attribute(value=owner, attr=name)]:
                return ast.Expr(_bridge_call("assign", node.value, owner, ast.Constant(name)))
        return node


def _bridge_call(method: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Attribute(ast.Name(BRIDGE), method), list(arguments), [])


TESTS = "tests"
"""The field of a task that holds its tests."""
LIMITS = SandboxLimits(seconds=10, memory_mb=512, output=100_000)
"""Processor time, memory and printed characters for an answer's code under `tests`."""
MOST_MESSAGES = 100_000
"""Calls between one task's tests and the answer's code."""

_SOLUTIONS_TRIED = 20
_SEND = "_pawl_send"
_FENCED = re.compile(
    r"^[ \t]*```[ \t]*(\w*)[^\n]*\n(.*?)(?:^[ \t]*```|\Z)", re.MULTILINE | re.DOTALL
)
# Monty's `__name__` cannot be changed, and the code's own demonstration is not to run.
_MAIN = re.compile(r"""^if\s+__name__\s*==\s*["']__main__["']""", re.MULTILINE)


class TestsChecker:
    """Scores 1 if the answer's code passes all of the task's tests."""

    def __init__(self, backend: Backend, limits: SandboxLimits = LIMITS) -> None:
        self._backend, self._limits = choose(backend), limits
        release = version("pydantic-monty") if self._backend == "monty" else sys.version_info[:2]
        self._may_lack = backend == "auto" and self._backend == "monty"
        has_cpython = self._may_lack and not bubblewrap.fault()
        self._cpython = TestsChecker("bubblewrap", limits) if has_cpython else None
        second = self._cpython and self._cpython.identity
        self.identity: str = digest([TESTS, self._backend, release, vars(limits), second])

    def score(self, task: Task, answer: Message) -> float:
        return float(self.run(suite_of(task), answer.content).kind == "done")

    def run(self, suite: Suite, answer: str) -> SandboxResult:
        """Returns `done` if every test passed, and otherwise how the code or the tests ended.

        Monty runs only most of Python, so what fails there is run again on CPython. Where that
        cannot be done, code that needs what Monty lacks gets no score.
        """
        if self._cpython is not None:
            with suppress(OutageError):
                if (result := self._run(suite, answer)).kind != "error":
                    return result
            return self._cpython.run(suite, answer)
        result = self._run(suite, answer)
        if self._may_lack and _needs_cpython(result.error):
            raise OutageError(
                f"the default sandbox cannot run this code: {result.error}",
                mend="On Linux, install bubblewrap, and such code runs on CPython.",
            )
        return result

    def _run(self, suite: Suite, answer: str) -> SandboxResult:
        with self._session() as tests, self._session() as code:
            _prepare(tests, calls_only=True)
            asked = tests.run(suite.source, [_SEND])
            if isinstance(asked, SandboxResult):
                raise OutageError(
                    f"the tests do not start in {self._backend}: {asked.error}",
                    mend="Fix them. If they need real CPython, use --checker tests:bubblewrap.",
                )
            _prepare(code, calls_only=False)
            defined = code.run(_MAIN.sub("if False", code_in(answer, suite.names)))
            if isinstance(defined, SandboxResult) and defined.kind != "done":
                return defined
            told = code.run(f"{BRIDGE}.ask('value', [{', '.join(suite.names)}])", [_SEND])
            for _ in range(MOST_MESSAGES):
                if isinstance(told, SandboxResult):
                    ended = SandboxResult(
                        "error", told.printed, error="the code ended before the tests"
                    )
                    return ended if told.kind == "done" else told
                if isinstance(asked := tests.resume(_message(told)), SandboxResult):
                    # The line is one of the rewritten tests, which nobody can look up.
                    return replace(asked, error=asked.error.rpartition(" (line ")[0] or asked.error)
                told = code.resume(_message(asked))
        return SandboxResult(
            "error", error=f"the tests and the code made over {MOST_MESSAGES:,} calls"
        )

    def _session(self) -> SandboxSession:
        return SandboxSession(self._limits, backend=self._backend)


def _needs_cpython(error: str) -> bool:
    """Returns whether the error is about syntax, a module or a name that CPython has."""
    if found := re.search(r"No module named '(\w+)", error):
        return found[1] in sys.stdlib_module_names
    if found := re.search(r"name '(\w+)' is not defined", error):
        return hasattr(builtins, found[1])
    if found := re.search(r"'(\w+)' object has no attribute '(\w+)'", error):
        return hasattr(builtins, found[1]) and hasattr(getattr(builtins, found[1]), found[2])
    return bool(re.search(r"[Mm]onty (?:syntax parser )?does not", error))


def failing_solutions(backend: Backend, tasks: Sequence[Task]) -> str:
    """Returns a warning if some of the first solutions do not pass their own tests."""
    checker, faults = TestsChecker(backend), []
    sample = [task for task in tasks if task.references][:_SOLUTIONS_TRIED]
    for task in sample:
        try:
            faults.append(checker.run(suite_of(task), task.references[0].content).error)
        except OutageError as error:
            faults.append(error.cause)
    if not (faults := [fault for fault in faults if fault]):
        return ""
    mend = " For real CPython, use the checker tests:bubblewrap." if backend == "auto" else ""
    return (
        f"Warning: {len(faults)} of {len(sample)} solutions tried fail their own tests, "
        f"one with {faults[0][:120]!r}.{mend}"
    )


def suite_of(task: Task) -> Suite:
    """Returns a task's parsed tests."""
    if TESTS not in task.fields:
        raise OutageError("the task has no tests", mend=f"Give them in a column named {TESTS}.")
    return read_suite(task.fields[TESTS])


def code_in(answer: str, names: tuple[str, ...]) -> str:
    """Returns an answer's Python blocks, up to the last that defines one of `names`.

    An answer with no block is all code.
    """
    found = _FENCED.findall(answer.replace("\r\n", "\n"))
    blocks = [code for kind, code in found if kind.lower() in ("", "py", "python", "python3")]
    last = max((n for n, block in enumerate(blocks) if defines(block, names)), default=0)
    return "\n".join(map(textwrap.dedent, blocks[: last + 1])) if blocks else answer


def defines(code: str, names: tuple[str, ...]) -> bool:
    """Returns whether the code seems to define one of the names."""
    name = "|".join(map(re.escape, names))
    pattern = rf"^[ \t]*(?:(?:def|class)[ \t]+(?:{name})\b|(?:{name})[ \t]*=)"
    return re.search(pattern, code, re.MULTILINE) is not None


def _prepare(session: SandboxSession, *, calls_only: bool) -> None:
    code = f"{_bridge()}\n{BRIDGE} = _PawlBridge({_SEND}, {calls_only})"
    if isinstance(ready := session.run(code, [_SEND]), SandboxResult) and ready.kind != "done":
        raise OutageError(f"the sandbox cannot be prepared: {ready.error}")


def _message(call: HostCall) -> object:
    return call.args[0] if call.args else None


@cache
def _bridge() -> str:
    return Path(__file__).with_name("bridge.py").read_text(encoding="utf-8")


_TESTS = names("tests test test_list test_code unit_tests asserts assertions")
_SET_UP = names("test_imports test_setup_code test_setup setup")
_SOLUTIONS = names("code solution canonical_solution reference_solution")
_ASSERTS = re.compile(r"^[ \t]*assert\b", re.MULTILINE)
_LONGEST_EXAMPLE = 200


def has_tests(task: Task) -> bool:
    """Returns whether a row has tests.

    A solution may hold an `assert` too, so a reference counts only if it holds nothing else.
    """
    if cells := [task.fields[column] for column in named(task.fields, _TESTS)]:
        return any(_ASSERTS.search(_test_lines(cell)) for cell in cells)
    text = task.references[0].content if task.references else ""
    lines = _test_lines(text).splitlines() if text.startswith(("assert", '["assert')) else []
    return bool(lines) and all(_ASSERTS.match(line) and "(" in line for line in lines)


def with_tests(task: Task) -> Task:
    """Moves a row's tests to where the model never sees them, and makes its solution the reference.

    A request that does not name what the tests call is given those names.
    """
    in_target = not named(task.fields, _TESTS)
    if not (tests := _tests_in(task)):
        return task
    used = named(task.fields, _TESTS | _SET_UP | _SOLUTIONS)
    fields = {key: value for key, value in task.fields.items() if key not in used} | {TESTS: tests}
    variables = {key: value for key, value in task.request.variables.items() if key not in used}
    request = task.request.model_copy(update={"variables": variables})
    try:
        suite = read_suite(tests)
    except OutageError:
        return task.model_copy(update={"fields": fields})  # `check_references` says why.
    solutions = [task.fields[column] for column in named(task.fields, _SOLUTIONS)]
    solutions += [] if in_target else [reference.content for reference in task.references]
    references = tuple(assistant(code) for code in solutions if defines(code, suite.names))
    request = _with_names_hint(request, suite)
    return task.model_copy(update={"fields": fields, "references": references, "request": request})


def _tests_in(task: Task) -> str:
    fields = task.fields
    tests = [fields[column] for column in named(fields, _TESTS)]
    if not (tests := tests or [reference.content for reference in task.references]):
        return ""
    text = "\n".join(
        map(_test_lines, [*(fields[column] for column in named(fields, _SET_UP)), *tests])
    )
    if "def check(" in text and (entry := fields.get("entry_point", "")).isidentifier():
        text += f"\ncheck({entry})"
    return text.strip()


def _test_lines(cell: str) -> str:
    """Writes a JSON list of tests one to a line."""
    try:
        items = json.loads(cell) if cell.startswith("[") else None
    except (ValueError, RecursionError):
        return cell
    return "\n".join(map(str, items)) if isinstance(items, list) else cell


def _with_names_hint(request: Request, suite: Suite) -> Request:
    *earlier, last = request.messages
    text = "\n".join(message.content for message in request.messages)
    # A name that is also a word of the request, such as `sum`, has not been given as a name.
    if last.role != "user" or all(re.search(rf"`{n}\b|\b{n}\(", text) for n in suite.names):
        return request
    hint = f"Define {', '.join(f'`{name}`' for name in suite.names)} in Python."
    if 0 < len(suite.example) <= _LONGEST_EXAMPLE:
        hint += f" It is called like this: {suite.example}"
    return request.model_copy(update={"messages": (*earlier, user(f"{last.content}\n\n{hint}"))})
