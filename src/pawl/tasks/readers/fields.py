"""Looks inside cells: for nested fields, for the references in a target, and for media.

A nested field is named by a path such as `data.text` or `answers[0].text`. A row that refers to an
image, audio or video is skipped, since no model here is shown them.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from pawl.core.record import Json
from pawl.tasks.readers.names import names, plain
from pawl.tasks.readers.rows import TableRow, as_text, structured

_STEP = re.compile(r"[^.\[\]]+")
_INDEX = re.compile(r"-?[0-9]{1,9}")
_DEEPEST = 4
_LABEL_STUDIO_VALUES = ("choices", "text", "rating", "number", "taxonomy", "datetime")


class Alternatives(list[Any]):
    """Several answers of which any is right, as when several people labelled one row."""


def value_at(cells: Json, path: str) -> Any:
    """Returns the value at a path, or None. A name that meets a list is looked up in each item."""
    value: Any = cells
    for step in _STEP.findall(path):
        value = _step(structured(value), step)
    return value


def is_in_an_item(path: str, outer: str) -> bool:
    """Tells whether a path leads to one item of the list at `outer`, or into that item."""
    steps, before = _STEP.findall(path), _STEP.findall(outer)
    is_inside = len(steps) > len(before) and steps[: len(before)] == before
    return is_inside and bool(_INDEX.fullmatch(steps[len(before)]))


def paths_in(sample: Sequence[TableRow]) -> list[str]:
    """Returns the paths to the fields inside the first rows' cells, for guesses and messages."""
    found = (
        path
        for row in sample[:50]
        for column, value in row.cells.items()
        if isinstance(inner := structured(value), dict | list)
        for path in _paths(column, inner, 1)
        if path != column
    )
    return list(dict.fromkeys(found))


def is_annotations(value: Any) -> bool:
    """Returns whether a cell is Label Studio's list of annotations."""
    return isinstance(value, list) and any(
        isinstance(item, dict) and any("from_name" in result for result in _results(item))
        for item in value
    )


def _step(value: Any, step: str) -> Any:
    if isinstance(value, dict):
        return value.get(step)
    if not isinstance(value, list):
        return None
    if is_annotations(value):
        value = [item for item in value if isinstance(item, dict) and not item.get("was_cancelled")]
        if answers := _annotated(value, step):
            return answers
    if _INDEX.fullmatch(step):
        return value[int(step)] if -len(value) <= int(step) < len(value) else None
    found = (item.get(step) for item in value if isinstance(item, dict))
    flat = [each for one in found for each in (one if isinstance(one, list) else [one])]
    return [each for each in flat if each is not None] or None


def _paths(path: str, value: Any, depth: int) -> Iterator[str]:
    if is_annotations(value):
        results = (result for item in value if isinstance(item, dict) for result in _results(item))
        yield from (f"{path}.{r['from_name']}" for r in results if "from_name" in r)
    elif isinstance(value, dict) and depth < _DEEPEST:
        for key, item in value.items():
            yield from _paths(f"{path}.{key}", item, depth + 1)
    else:
        yield path


def _results(annotation: Json) -> list[Json]:
    results = annotation.get("result")
    return [r for r in results if isinstance(r, dict)] if isinstance(results, list) else []


def _annotated(annotations: list[Json], control: str) -> Alternatives:
    """Returns each annotator's value for one control. Those marked as the truth win."""
    answers = Alternatives()
    for annotation in [a for a in annotations if a.get("ground_truth")] or annotations:
        given = [r.get("value") for r in _results(annotation) if r.get("from_name") == control]
        values = [value for value in given if isinstance(value, dict)]
        if any("start" in value for value in values):
            answers.append([{"text": v.get("text"), "labels": v.get("labels")} for v in values])
        elif values:
            answers.extend([values[0][key] for key in _LABEL_STUDIO_VALUES if key in values[0]][:1])
    return answers


_LABEL_LISTS = names("label labels tags categories intents classes topics")
_OFFSETS = ("answer_start", "start", "start_char", "char_start", "offset")


def read_references(cell: Any, column: str, *, alternatives: bool, single: bool) -> list[str]:
    """Returns the answers in a cell, of which any is right. An ordinary cell is one answer.

    With `alternatives`, a list of texts is several answers and not one in JSON. With `single`, a
    list of one is that item.
    """
    value, name = structured(cell), plain(column)
    # Inspect takes a target in CSV as one text, whatever it looks like.
    if isinstance(value, list) and (name in _LABEL_LISTS or (alternatives and name != "target")):
        cell = value
    if (spans := _spans(value, name)) is not None:
        values = spans
    elif isinstance(cell, Alternatives):
        values = [_only(item) if single else item for item in cell]
    elif alternatives and isinstance(cell, list) and all(type(item) is str for item in cell):
        values = cell
    else:
        values = [_only(cell) if single else cell]
    return [answer for value in values if (answer := as_text(value))]


def is_single(cell: Any) -> bool:
    """Returns whether a nested field holds at most one item for each annotator."""
    items = cell if isinstance(cell, Alternatives) else [cell]
    return not any(isinstance(item, list) and len(item) > 1 for item in items)


def _only(value: Any) -> Any:
    if not isinstance(value, list) or len(value) > 1 or any(isinstance(v, dict) for v in value):
        return value
    return value[0] if value else None


def _spans(value: Any, name: str) -> list[Any] | None:
    """Returns the texts of SQuAD's spans, in either form, or an answer with its aliases."""
    # Under another name, texts with offsets are entities to extract, and so JSON.
    offsets = _OFFSETS if name in ("answer", "answers") else _OFFSETS[:1]
    if isinstance(value, list) and value and all(_is_span(item, offsets) for item in value):
        return [span["text"] for span in value]
    if _is_span(value, offsets):
        return value["text"] if isinstance(value["text"], list) else [value["text"]]
    if isinstance(value, dict) and "value" in value and isinstance(value.get("aliases"), list):
        return [value["value"], *value["aliases"]]
    return None


def _is_span(value: Any, offsets: tuple[str, ...]) -> bool:
    if not isinstance(value, dict) or "text" not in value or value.keys().isdisjoint(offsets):
        return False
    return "answer_start" in value or value.keys().isdisjoint(("label", "type"))


_COLUMN = re.compile(
    r"(input|decoded|question)?(image|img|picture|photo|audio|video|media)s?"
    r"((file)?(path|name)|file|ur[il]|base64|b64|bytes|data)?s?\d*|file(name|path)"
)
_FILE = re.compile(
    r"\.(png|jpe?g|gif|webp|bmp|tiff?|heic|avif|svg|wav|mp3|flac|ogg|opus|m4a|aac|mp4|mov|avi|mkv|webm)"
    r"(\?\S*)?\Z",
    re.IGNORECASE,
)
_EMBEDDED = re.compile(r"data:(image|audio|video)/|[A-Za-z0-9+/]{80}")


def media_column(cells: Json) -> str | None:
    """Returns the first column that is named for media and holds some.

    `image: ubuntu:24.04` does not.
    """
    for column, value in cells.items():
        if value and _COLUMN.fullmatch(name := plain(column)):
            value = structured(value)
            items = value if isinstance(value, list) else [value]
            if any(_is_media(item, by_name=not name.startswith("file")) for item in items):
                return column
    return None


def _is_media(value: Any, *, by_name: bool) -> bool:
    """Returns whether a value is media. With `by_name`, any link or bytes count."""
    if isinstance(value, str):
        linked = value.startswith(("http://", "https://", "s3://", "gs://"))
        return bool(_FILE.search(value.strip()) or (by_name and (linked or _EMBEDDED.match(value))))
    return by_name and isinstance(value, dict | bytes) and bool(value)
