"""Reads the tables under `[pawl]`, where every key must be known."""

import json
import math
from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import ValidationError

from pawl.core.harness import Constraint, Examples, Model, Sampling, Specialist
from pawl.core.record import Json, Record
from pawl.harness.hcp import resources
from pawl.harness.hcp.document import Document, Place, dotted
from pawl.harness.hcp.faults import explain
from pawl.harness.hcp.files import Files
from pawl.harness.hcp.text import levels

R = TypeVar("R", bound=Record)

_PATH_KEYS: dict[type[Record], tuple[str, ...]] = {
    Specialist: ("prompt_path", "tools_path"),
    Examples: ("path", *Model.model_fields),
    Constraint: ("labels_path", "json_schema_path"),
}
_IN_THE_DRAFT = {
    "prompt": "`resources.system_prompt`",
    "prompt_path": "`resources.system_prompt_path`",
    "sampling": "[provider_options] and `model.max_tokens`",
}


def validate(document: Document, cls: type[R], table: Json, at: Callable[[Place], Place]) -> R:
    """Strictly: `"5"` is no number and `1` no truth value. `at` places a field in the file."""
    for key, value in table.items():
        for item in (item for level in levels(value) for item in level):
            plain = isinstance(item, str | int | list | dict)
            if not plain and not (isinstance(item, float) and math.isfinite(item)):
                place = at((key,))
                raise document.error(place, f"`{dotted(place)}` cannot be {item}", "Correct it.")
    try:
        return cls.model_validate_json(json.dumps(table), strict=True)
    except ValidationError as error:
        place, cause, mend = explain(error, (*cls.model_fields, *_PATH_KEYS.get(cls, ())))
        raise document.error(at(place), cause, mend) from None


def read_specialist(
    document: Document, files: Files, table: Json, n: int, sampling: Sampling
) -> Specialist:
    """Specialist `n`. `sampling` is the default specialist's, which the others build on."""
    place: Place = ("pawl", "specialists", n)
    for key, home in _IN_THE_DRAFT.items():
        if n == 0 and key in table:
            cause = f"the first specialist is the default, and takes no `{key}` here"
            raise document.error((*place, key), cause, f"Move it to {home}.")

    def part(cls: type[R], fields: Json, at: Place, **paths: tuple[str, Any]) -> R:
        """`paths` gives, for a field, the key that names its file and the reader of that file."""
        filled = {}
        for field, (key, parse) in paths.items():
            if (name := document.take(fields, (*at, key), str)) is None:
                continue
            if field in fields:
                cause = f"both `{field}` and `{key}` are given"
                raise document.error((*at, field), cause, "Remove one.")
            filled[field] = files.read(name, (*at, key), parse)
        return validate(document, cls, fields, lambda inner: at + inner).model_copy(update=filled)

    def inner(key: str) -> tuple[Json, Place]:
        return document.take(table, (*place, key), dict, {}), (*place, key)

    examples = part(Examples, *inner("examples"), pool=("path", resources.read_examples))
    constraint = part(
        Constraint,
        *inner("constraint"),
        labels=("labels_path", resources.read_labels),
        json_schema=("json_schema_path", resources.read_schema),
    )
    table["sampling"] = sampling.to_json() | inner("sampling")[0]
    part(Sampling, table["sampling"], (*place, "sampling"))
    return part(
        Specialist,
        table,
        place,
        prompt=("prompt_path", resources.read_prompt),
        tools=("tools_path", resources.read_tools),
    ).model_copy(update={"examples": examples, "constraint": constraint})
