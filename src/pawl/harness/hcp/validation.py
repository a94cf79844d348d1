"""A table of a TOML file as a record, with each fault placed on its line."""

import json
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, get_args

from pydantic import ValidationError

from pawl.core.record import Json, Record
from pawl.harness.hcp.document import Document, Place, dotted
from pawl.harness.hcp.faults import explain
from pawl.harness.hcp.text import levels

R = TypeVar("R", bound=Record)


def validate(
    document: Document,
    cls: type[R],
    table: Json,
    at: Place | Callable[[Place], Place],
    also: tuple[str, ...] = (),
) -> R:
    """Strictly: `"5"` is no number and `1` no truth value.

    `at` is the table's place, or places a field. `also` are other keys that a typo may have meant.
    """
    place_of = at if callable(at) else at.__add__
    for key, value in table.items():
        for item in (item for level in levels(value) for item in level):
            plain = isinstance(item, str | int | list | dict)
            if not plain and not (isinstance(item, float) and math.isfinite(item)):
                place = place_of((key,))
                raise document.error(place, f"`{dotted(place)}` cannot be {item}", "Correct it.")
    try:
        return cls.model_validate_json(json.dumps(table), strict=True)
    except ValidationError as error:
        place, cause, mend = explain(error, (*_keys(cls), *also))
        raise document.error(place_of(place), cause, mend) from None


def _keys(kind: Any) -> Iterator[str]:
    """Of a record and of those inside it."""
    if isinstance(kind, type) and issubclass(kind, Record):
        for name, field in kind.model_fields.items():
            yield name
            yield from _keys(field.annotation)
    for inner in get_args(kind):
        yield from _keys(inner)
