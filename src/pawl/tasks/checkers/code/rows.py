"""Finds the tests in a file's rows, as MBPP, HumanEval and people's own files hold them."""

import json
import re

from pawl.core.errors import OutageError
from pawl.core.messages import Request, assistant, user
from pawl.core.tasks import Task
from pawl.tasks.checkers.code.running import TESTS, defines
from pawl.tasks.checkers.code.suite import Suite, read_suite
from pawl.tasks.reading.names import named, names

_TESTS = names("tests test test_list test_code unit_tests asserts assertions")
_SET_UP = names("test_imports test_setup_code test_setup setup")
_SOLUTIONS = names("code solution canonical_solution reference_solution")
_ASSERTS = re.compile(r"^[ \t]*assert\b", re.MULTILINE)
_LONGEST_EXAMPLE = 200


def has_tests(task: Task) -> bool:
    """A solution may hold an `assert` too, so a reference counts only if it holds nothing else."""
    if cells := [task.fields[column] for column in named(task.fields, _TESTS)]:
        return any(_ASSERTS.search(_lines(cell)) for cell in cells)
    text = task.references[0].content if task.references else ""
    lines = _lines(text).splitlines() if text.startswith(("assert", '["assert')) else []
    return bool(lines) and all(_ASSERTS.match(line) and "(" in line for line in lines)


def with_tests(task: Task) -> Task:
    """The tests go where the model never sees them, and a solution becomes the reference.

    A request that does not name what the tests call is given those names.
    """
    in_target = not named(task.fields, _TESTS)
    if not (tests := _tests_in(task)):
        return task
    used = named(task.fields, _TESTS | _SET_UP | _SOLUTIONS)
    fields = {key: value for key, value in task.fields.items() if key not in used} | {TESTS: tests}
    try:
        suite = read_suite(tests)
    except OutageError:
        return task.model_copy(update={"fields": fields})  # `check_references` says why.
    solutions = [task.fields[column] for column in named(task.fields, _SOLUTIONS)]
    solutions += [] if in_target else [reference.content for reference in task.references]
    references = tuple(assistant(code) for code in solutions if defines(code, suite.names))
    request = _naming(task.request, suite)
    return task.model_copy(update={"fields": fields, "references": references, "request": request})


def _tests_in(task: Task) -> str:
    fields = task.fields
    tests = [fields[column] for column in named(fields, _TESTS)]
    if not (tests := tests or [reference.content for reference in task.references]):
        return ""
    text = "\n".join(map(_lines, [*(fields[column] for column in named(fields, _SET_UP)), *tests]))
    if "def check(" in text and (entry := fields.get("entry_point", "")).isidentifier():
        text += f"\ncheck({entry})"
    return text.strip()


def _lines(cell: str) -> str:
    """A list of tests, one to a line."""
    try:
        items = json.loads(cell) if cell.startswith("[") else None
    except (ValueError, RecursionError):
        return cell
    return "\n".join(map(str, items)) if isinstance(items, list) else cell


def _naming(request: Request, suite: Suite) -> Request:
    *earlier, last = request.messages
    text = "\n".join(message.content for message in request.messages)
    # A name that is also a word of the request, such as `sum`, has not been given as a name.
    if last.role != "user" or all(re.search(rf"`{n}\b|\b{n}\(", text) for n in suite.names):
        return request
    hint = f"Define {', '.join(f'`{name}`' for name in suite.names)} in Python."
    if 0 < len(suite.example) <= _LONGEST_EXAMPLE:
        hint += f" It is called like this: {suite.example}"
    return request.model_copy(update={"messages": (*earlier, user(f"{last.content}\n\n{hint}"))})
