"""SNIPS, cut the same way for every run."""

import json
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.evidence.setting import Setting
from pawl.tasks.duplicates import duplicate_pairs

TAUGHT = 140
_CUT, _SEALED = 500, 200
# Beside a sealed file, `init` gives dev 15 of every 70 rows. That leaves 1,000 for practice.
_SMALL_SET = 1273


@dataclass(frozen=True)
class Rows:
    cut: list[Any]
    """Kept out of every workspace, with their near duplicates."""
    rest: list[Any]
    distinct: list[Any]
    """Of `rest`, one row from each group of near duplicates."""


def read(file: Path) -> list[Any]:
    return [json.loads(line) for line in file.read_text(encoding="utf-8").splitlines()]


def said(row: Any) -> str:
    return str(row["messages"][0]["content"])


def deal(data: Path) -> Rows:
    rows = read(data / "snips/train.jsonl")
    random.Random(0).shuffle(rows)
    group = list(range(len(rows)))

    def first(place: int) -> int:
        return place if group[place] == place else first(group[place])

    for pair in duplicate_pairs(map(said, rows)):
        low, high = sorted(map(first, pair))
        group[high] = low
    firsts = sorted({first(place) for place in range(len(rows))})
    rest = [row for place, row in enumerate(rows) if first(place) > firsts[_CUT - 1]]
    return Rows([rows[n] for n in firsts[:_CUT]], rest, [rows[n] for n in firsts[_CUT:]])


def write_split(data: Path, folder: Path, cut: int = _CUT) -> None:
    """Writes `rest.jsonl` for a workspace, and so many of the other rows as `cut.jsonl`."""
    rows = deal(data)
    for name, part in (("cut", rows.cut[:cut]), ("rest", rows.rest)):
        lines = "".join(json.dumps(row) + "\n" for row in part)
        (folder / f"{name}.jsonl").write_text(lines, encoding="utf-8")


def files(setting: Setting, *, small: bool) -> tuple[dict[str, Path], dict[str, Path]]:
    """What `init` is given, and the files to score on."""
    rows, tools = deal(setting.data), setting.data / "snips/tools.json"
    cut = setting.write("cut", rows.cut[: setting.scaled(_CUT, 16)])
    scored = {"test": setting.data / "snips/test.jsonl"} if setting.test else {"cut": cut}
    if not small:
        return {"data": setting.write("rest", rows.rest), "tools": tools}, scored
    data = setting.write("small", rows.distinct[:_SMALL_SET])
    sealed = setting.write("sealed", rows.distinct[_SMALL_SET:][: setting.scaled(_SEALED, 32)])
    return {"data": data, "sealed": sealed, "tools": tools}, scored
