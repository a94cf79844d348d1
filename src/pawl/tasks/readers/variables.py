"""Works out which columns go with each request, for a template or an application."""

import re
from collections.abc import Collection

from pawl.core.errors import InputError
from pawl.tasks.readers.columns import Columns
from pawl.tasks.readers.names import plain
from pawl.tasks.readers.rows import quoted


class VariableError(InputError):
    """A column that was asked for cannot go with the requests. `fault` says why."""

    def __init__(self, columns: Columns, name: str, fault: str, mend: str) -> None:
        cause = f"{quoted(name)} is needed for a template, and {fault}"
        super().__init__(cause, file=columns.path, mend=mend)
        self.name, self.fault = name, fault


def named_variables(
    columns: Columns, wanted: Collection[str], inputs: list[str], targets: Collection[str]
) -> dict[str, str]:
    """Returns the column for each wanted name. The input is the user's message, and has none."""
    found = {}
    for name in wanted:
        column = columns.find(name)
        if inputs == [column] or (column is None and plain(name) == "input"):
            continue
        if column is None:
            fault = f"is not a column of {columns.path.name}"
            raise VariableError(columns, name, fault, f"The columns are: {columns.listed()}.")
        if any(overlaps(column, target) for target in targets):
            mend = "Remove it, or name another target with --target."
            raise VariableError(columns, name, "is the target", mend)
        found[name] = column
    return found


def overlaps(one: str, other: str) -> bool:
    """Tells whether two columns are the same, or one is a path into the other."""
    short, long = sorted((one, other), key=len)
    return re.match(rf"{re.escape(short)}(?:[.\[]|\Z)", long) is not None
