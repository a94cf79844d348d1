"""The stored results of the studies, and the statistics that are taken of them."""

import json
from pathlib import Path
from typing import NamedTuple

from scipy.stats import binomtest

import pawl
from benchmarks.evidence.setting import Result
from benchmarks.records import RESULTS

KEPT = RESULTS / "evidence"


class Score(NamedTuple):
    """From 0 to 1, or a difference of two such, with its 95% interval."""

    score: float
    low: float
    high: float


def stored(study: str, folder: Path = KEPT) -> dict[str, Result]:
    """By the name of the run."""
    return {
        file.stem.rpartition(".")[2]: json.loads(file.read_text(encoding="utf-8"))
        for file in sorted(folder.glob(f"{study}.*.json"))
    }


def seeds(folder: Path = KEPT) -> dict[int, Result]:
    """The runs of the study of compounding, without its controls and its ceiling."""
    runs = stored("compounding", folder).items()
    return {run["settings"]["seed"]: run for name, run in runs if name.startswith("seed")}


def score(marks: str) -> Score:
    found = binomtest(marks.count("1"), len(marks))
    return Score(found.statistic, *found.proportion_ci())


def gain(before: str, after: str) -> Score:
    found = pawl.compare([*map(int, before)], [*map(int, after)], alpha=0.025)
    return Score(found.gain, found.low, found.high)


def best(run: Result, generation: int = -1) -> str:
    """The marks of the pair that the loop would build on, released or not."""
    row = run["generations"][generation]
    return scored(run["marks"][row["best"] or row["pair"]])


def released(run: Result, generation: int) -> bool:
    """Whether this generation's best pair was released by it."""
    row = run["generations"][generation]
    return bool(row["released"]) and row["best"] in (None, row["pair"])


def live(run: Result) -> str:
    return scored(run["marks"][run["live"]])


def scored(marks: dict[str, str]) -> str:
    """A run is scored on `test` or on the cut rows, and never on both."""
    [digits] = marks.values()
    return digits
