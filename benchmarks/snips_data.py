"""Turns SNIPS as it is published into chat rows: python -m benchmarks.snips_data CLONE DATA

CLONE is a checkout of github.com/sonos/nlu-benchmark. The files go to DATA/snips.
"""

import argparse
import json
import random
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

_FOLDER = "2017-06-custom-intent-engines"
_SPLITS = {"train": "train_{}_full.json", "test": "validate_{}.json"}


class Query(NamedTuple):
    intent: str
    said: str
    slots: dict[str, str]


def read(file: Path) -> Iterator[Query]:
    """Without those that repeat a slot, which no call's arguments could hold."""
    # One published file has an emoji as two surrogates, each of them encoded as UTF-8.
    halves = file.read_bytes().decode("utf-8", "surrogatepass")
    [(intent, queries)] = json.loads(
        halves.encode("utf-16", "surrogatepass").decode("utf-16")
    ).items()
    for parts in (query["data"] for query in queries):
        slots = [(part["entity"], part["text"].strip()) for part in parts if "entity" in part]
        if len(dict(slots)) == len(slots):
            yield Query(intent, "".join(part["text"] for part in parts).strip(), dict(slots))


def row(query: Query) -> dict[str, Any]:
    function = {"name": query.intent, "arguments": json.dumps(query.slots, ensure_ascii=False)}
    call = {"id": "call_0", "type": "function", "function": function}
    answer = {"role": "assistant", "content": None, "tool_calls": [call]}
    return {"messages": [{"role": "user", "content": query.said}, answer]}


def tool(intent: str, queries: Sequence[Query]) -> dict[str, Any]:
    names = sorted({name for query in queries if query.intent == intent for name in query.slots})
    properties = {name: {"type": "string"} for name in names}
    function = {
        "name": intent,
        "description": re.sub(r"\B(?=[A-Z])", " ", intent).capitalize() + ".",
        "parameters": {"type": "object", "properties": properties, "additionalProperties": False},
    }
    return {"type": "function", "function": function}


def convert(clone: Path, data: Path) -> dict[str, int]:
    """Returns the number of rows in each file."""
    found = (clone / _FOLDER).glob(f"*/{_SPLITS['train'].format('*')}")
    if not (intents := sorted(file.parent.name for file in found)):
        raise FileNotFoundError(f"{clone} has no {_FOLDER}. Name a clone of sonos/nlu-benchmark.")
    splits = {
        split: [q for each in intents for q in read(clone / _FOLDER / each / name.format(each))]
        for split, name in _SPLITS.items()
    }
    (folder := data / "snips").mkdir(parents=True)
    tools = [tool(intent, splits["train"]) for intent in intents]
    (folder / "tools.json").write_text(json.dumps(tools, indent=1) + "\n", encoding="utf-8")
    for split, queries in splits.items():
        random.Random(0).shuffle(queries)
        lines = (json.dumps(row(query)) + "\n" for query in queries)
        (folder / f"{split}.jsonl").write_text("".join(lines), encoding="utf-8")
    return {split: len(queries) for split, queries in splits.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.snips_data", description=__doc__)
    parser.add_argument("clone", type=Path)
    parser.add_argument("data", type=Path)
    given = parser.parse_args()
    try:
        counts = convert(given.clone, given.data)
    except OSError as error:
        parser.error(str(error))
    print(", ".join(f"{count:,} rows in {split}.jsonl" for split, count in counts.items()))
