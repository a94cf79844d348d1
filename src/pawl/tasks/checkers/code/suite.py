"""A task's tests: what they need of the answer, and their text as the sandbox runs it."""

import ast
import builtins
import sys
import warnings
from dataclasses import dataclass

from pawl.core.errors import OutageError

MOST_CHARACTERS = 1_000_000
BRIDGE = "_pawl"
_ITERATING = ("list", "tuple", "set", "frozenset", "dict", "sorted", "sum", "min", "max")
_DROPPED = ("solution", "__future__")
"""Modules that tests import from: the answer's, and one that must stand on the first line."""


@dataclass(frozen=True)
class Suite:
    source: str
    names: tuple[str, ...]
    """What the answer must define."""
    example: str
    """The first call of one of them, which shows no expected value."""


def read_suite(tests: str) -> Suite:
    if len(tests) > MOST_CHARACTERS:
        raise OutageError(f"the tests are over {MOST_CHARACTERS:,} characters")
    try:
        with warnings.catch_warnings(action="ignore"):
            return _read(ast.parse(tests))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise OutageError(f"the tests are not Python: {error}") from None


def _read(tree: ast.Module) -> Suite:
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
    """Monty has no `__getattr__`, so the attributes of the answer's objects are asked for."""

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            node.value = _bridge_call("having", node.value, ast.Constant(node.attr))
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        """Nor can it wait for the other sandbox in the middle of a built-in."""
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
