"""The tables and keys of an HCP file that Pawl keeps without acting on them."""

from collections.abc import Iterator

from pawl.core.errors import InputError
from pawl.core.harness import Harness
from pawl.core.record import Json
from pawl.harness.hcp.paths import normal

# How many levels down Pawl acts on each table, so that what is left is named by its own key.
_DEPTH = {"model": 1, "tools": 1, "resources": 1, "skills": 1, "env": 1, "mcp": 3, "hooks": 3}


def not_run(harness: Harness) -> list[str]:
    """The tables and keys of the harness's file that are kept but have no effect in Pawl."""
    return sorted(
        found
        for name, value in harness.kept.items()
        for found in _names(name, value, _DEPTH.get(name, 0))
        if found != "skills.enabled"
    )


def working_folder(kept: Json) -> str:
    """`run.cwd`, which the draft's paths resolve against."""
    run = kept.get("run")
    return normal(str(run.get("cwd", "."))) if isinstance(run, dict) else "."


def merged(own: Json, more: Json, path: str = "") -> Json:
    """Both, as one table. No key but a table's may stand in both."""
    whole = dict(own)
    for key, value in more.items():
        if key not in own:
            whole[key] = value
        elif isinstance(value, dict) and isinstance(own[key], dict):
            whole[key] = merged(own[key], value, f"{path}{key}.")
        else:
            cause = f"`{path}{key}` is written from the harness itself, and cannot be kept as well"
            raise InputError(cause, mend="Set it on the harness or its default specialist.")
    return whole


def _names(name: str, value: object, depth: int) -> Iterator[str]:
    if name == "resources.embedded" and isinstance(value, list):
        yield f"{name} ({', '.join(entry['path'] for entry in value)})"
    elif depth and value and isinstance(value, dict):
        for key, item in value.items():
            yield from _names(f"{name}.{key}", item, depth - 1)
    else:
        yield name
