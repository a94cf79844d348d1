"""Reads docstrings from the source, since Python keeps none for attributes and constants."""

import ast
import inspect
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).parents[2] / "src" / "pawl"


@cache
def syntax(place: str) -> Any:
    """Returns the syntax tree of `MODULE` or `MODULE:NAME`. The module is named without `pawl.`"""
    module, _, name = place.partition(":")
    if name:
        return next(node for node in syntax(module).body if getattr(node, "name", "") == name)
    return ast.parse((PACKAGE / f"{module.replace('.', '/')}.py").read_text(encoding="utf-8"))


def place_of(kind: Any) -> str:
    return f"{kind.__module__.removeprefix('pawl.')}:{kind.__name__}"


def docstring(place: str) -> str:
    return ast.get_docstring(syntax(place)) or ""


def details(place: str) -> str:
    """Returns a docstring without its first paragraph, where that is for Pawl's developers."""
    return docstring(place).split("\n\n", 1)[1]


def attribute_docs(place: str) -> dict[str, str]:
    """Returns the docstring that follows each assignment in a module or a class."""
    found = {}
    for node, after in pairwise(syntax(place).body):
        match node, after:
            case (
                ast.AnnAssign(target=ast.Name(name)) | ast.Assign(targets=[ast.Name(name)]),
                ast.Expr(ast.Constant(str(text))),
            ):
                found[name] = inspect.cleandoc(text)
    return found


def constant(module: str, name: str) -> Any:
    """Returns a constant's value without importing its module, which can take seconds.

    The value is plain arithmetic or data. A call, as of a dataclass, gives its keyword arguments.
    """
    assignments = (node for node in syntax(module).body if isinstance(node, ast.Assign))
    [value] = (node.value for node in assignments if ast.unparse(node.targets[0]) == name)
    if isinstance(value, ast.Call):
        return {each.arg: ast.literal_eval(each.value) for each in value.keywords}
    return eval(ast.unparse(value), {})


def field_docs(kind: type) -> dict[str, str]:
    """Returns the docstrings of a class's attributes, with those that it inherits from Pawl's."""
    ours = [each for each in reversed(kind.__mro__) if each.__module__.startswith("pawl.")]
    return {name: text for each in ours for name, text in attribute_docs(place_of(each)).items()}
