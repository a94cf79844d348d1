"""The tables of docs/evidence.md: python -m benchmarks.evidence.tables [WORK/results]"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.evidence import results
from benchmarks.evidence.proposers import is_the_reflectors
from benchmarks.evidence.results import Score, best, gain, live, released, score, scored, stored
from benchmarks.evidence.setting import GRANITE, Result

Rows = Iterator[Sequence[str]]
_ARMS = {
    "whole": "The whole loop",
    "whole-again": "The whole loop, seed 1",
    "harness-alone": "Harness search alone",
    "training-alone": "Training alone",
    "one-generation": "One generation",
    "no-discovery": "No discovery",
    "no-discovery-again": "No discovery, seed 1",
    "no-audit": "No audit",
}
_CONTROLS = {"at-once": "With the same 140 references", "ceiling": "With every reference"}
_VARIANTS = {
    "no-discovery": "No discovery",
    "grpo": '`method = "grpo"`',
    "deeper": "`tries = 24`",
    "shallower": "`tries = 2`",
}
_COSTS = ("Tokens", "Checks", "CPU minutes")


def compounding(folder: Path) -> Rows:
    numbers = range(1, 6)
    yield "Seed", *(f"`g{n}`" for n in numbers), "From `g1` to `g5`", "Live pair", *_COSTS
    for seed, run in results.seeds(folder).items():
        scores = (_plain(best(run, n)) + ("" if released(run, n) else " †") for n in numbers)
        rise = _points(gain(best(run, 1), best(run, 5)))
        yield str(seed), *scores, rise, _plain(live(run)), *_costs(run)


def controls(folder: Path) -> Rows:
    yield "One generation of 500,000 tokens", "Score", "Against seed 0's `g5`", *_COSTS
    runs = stored("compounding", folder)
    for name in filter(runs.__contains__, _CONTROLS):
        run, five = runs[name], runs.get("seed-0")
        ahead = _points(gain(best(five), best(run))) if five else "Not run"
        yield _CONTROLS[name], _share(best(run)), ahead, *_costs(run)


def variants(folder: Path) -> Rows:
    yield "Variant", "Default", "Variant's score", "Gain"
    runs = stored("variants", folder)
    for name in filter(runs.__contains__, _VARIANTS):
        default, marks = runs[name]["default"], best(runs[name])
        yield _VARIANTS[name], _plain(default), _plain(marks), _points(gain(default, marks))


def parts(folder: Path) -> Rows:
    yield "Arm", "Best pair", "The whole loop is ahead by", "Live pair", *_COSTS
    runs = stored("parts", folder)
    for name in filter(runs.__contains__, _ARMS):
        run = runs[name]
        whole = "whole-again" if name == "no-discovery-again" else "whole"
        ahead = "" if name == whole else _behind_the_whole_loop(best(run), folder, whole)
        yield _ARMS[name], _share(best(run)), ahead, _plain(live(run)), *_costs(run)


def peers(folder: Path) -> Rows:
    yield "Score", "The whole loop is ahead by", *_COSTS
    for run in stored("peers", folder).values():
        marks = scored(run["marks"])
        yield _share(marks), _behind_the_whole_loop(marks, folder), *_costs(run)


def proposers(folder: Path) -> Rows:
    yield (
        "Proposer",
        "Executor",
        "First harness",
        "Its prompt gains",
        "Its skill gains",
        "Code gains",
    )
    for run in stored("proposers", folder).values():
        gains = dict.fromkeys(("prompt", "skill", "code"), "None was usable")
        for each in run["proposals"]:
            said = each["description"]
            kind = said.split()[2] if is_the_reflectors(said) else "code"
            same = each["marks"] == run["first"]
            gains[kind] = "No task changed" if same else _points(gain(run["first"], each["marks"]))
        yield _size(run["proposer"]), _size(run["executor"]), _plain(run["first"]), *gains.values()


def self_checks(folder: Path) -> Rows:
    yield "Set", "Model", "Answers right", "`majority`", "`verdict`", "`confidence`"
    for run in (run for run in stored("self-checks", folder).values() if "gaps" in run):
        right = f"{run['gaps'][0]['accuracy']:.1%}"
        yield run["set"].title(), _size(run["model"]), right, *map(_gap, run["gaps"])


def training(folder: Path) -> Rows:
    yield "Before", "After", "Gain", "Gate", *_COSTS
    if run := stored("self-checks", folder).get("training"):
        before, after, row = run["marks"]["g0"], run["marks"]["g1"], run["generation"]
        rise, costs = _points(gain(before, after)), _costs(run | {"generations": [row]})
        verdict = f"`{row['verdict']}`" if row["verdict"] else "Not offered"
        yield _share(before), _share(after), rise, verdict, *costs


def _behind_the_whole_loop(marks: str, folder: Path, run: str = "whole") -> str:
    whole = stored("parts", folder).get(run)
    return _points(gain(marks, best(whole))) if whole else "Not run"


def _gap(gap: Result) -> str:
    if gap["accepted"] in (0, gap["answers"]):
        return "Took all" if gap["accepted"] else "Took none"
    return _points(Score(gap["gap"], gap["low"], gap["high"]))


def _costs(run: Result) -> list[str]:
    spent = (sum(row[key] for row in run.get("generations", [run])) for key in ("tokens", "checks"))
    return [*(f"{amount:,}" for amount in spent), f"{run['cpu_seconds'] / 60:.0f}"]


def _plain(marks: str) -> str:
    return f"{score(marks).score:.1%}"


def _share(marks: str) -> str:
    _, low, high = score(marks)
    return f"{_plain(marks)} ({100 * low:.1f} to {100 * high:.1f})"


def _points(found: Score) -> str:
    return "{:+.1f} ({:+.1f} to {:+.1f})".format(*(100 * each for each in found))


def _size(model: str) -> str:
    return "Granite" if model == GRANITE else model.split("-")[1]


def markdown(rows: Rows) -> str:
    lines = [f"| {' | '.join(row)} |".replace("  ", " ") for row in rows]
    return "\n".join([lines[0], "|---" * (lines[0].count("|") - 1) + "|", *lines[1:]])


TABLES = (compounding, controls, variants, parts, peers, proposers, self_checks, training)


def filled(folder: Path) -> list[str]:
    """The tables for which the folder has a run."""
    return [text for table in TABLES if (text := markdown(table(folder))).count("\n") > 1]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=results.KEPT)
    folder = parser.parse_args().folder
    if not (tables := filled(folder)):
        parser.error(f"{folder} holds no result. Name the `results` folder of a WORK.")
    print("\n\n".join(tables))
