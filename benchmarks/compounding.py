"""Whether the loop compounds: generations with equal budgets, from a few taught references.

    python -m benchmarks.compounding DATA WORK [--seed N] [--test] [-- FLAGS OF IMPROVE]

DATA holds `snips` (see docs/results.md). Rows are cut from `train` and kept out of the workspace,
and each generation is scored on them. A step that is done is not done again, so the command
resumes. The result goes to benchmarks/results/.
"""

import argparse
import json
import random
from pathlib import Path
from typing import Any

from benchmarks.main_job import pawl
from benchmarks.records import save
from pawl import compare
from pawl.tasks.duplicates import duplicate_pairs

TAUGHT = 140
CUT = 500
FLAGS = ["--generations", "5", "--budget", "62m"]


def cut(train: Path, work: Path) -> None:
    """The same rows for every seed. Their near duplicates are left out of both files."""
    lines = train.read_text(encoding="utf-8").splitlines(keepends=True)
    random.Random(0).shuffle(lines)
    group = list(range(len(lines)))

    def first(place: int) -> int:
        return place if group[place] == place else first(group[place])

    for pair in duplicate_pairs(json.loads(line)["messages"][0]["content"] for line in lines):
        low, high = sorted(map(first, pair))
        group[high] = low
    held = sorted({first(place) for place in range(len(lines))})[:CUT]
    rest = [line for place, line in enumerate(lines) if first(place) > held[-1]]
    work.mkdir(parents=True, exist_ok=True)
    (work / "cut.jsonl").write_text("".join(lines[place] for place in held), encoding="utf-8")
    (work / "rest.jsonl").write_text("".join(rest), encoding="utf-8")


def begin(data: Path, work: Path, seed: int) -> Path:
    folder = work / "workspace"
    if not folder.exists():
        cut(data / "train.jsonl", work)
        given = ["--data", work / "rest.jsonl", "--tools", data / "tools.json"]
        pawl("init", folder, *given, "--teach", TAUGHT, "--seed", seed)
    return folder


def improve(folder: Path, flags: list[str]) -> None:
    if len(pawl("-C", folder, "log")) == 1 or pawl("-C", folder, "status")["interrupted"]:
        pawl("-C", folder, "improve", *flags)


def score(folder: Path, pair: str, file: Path) -> tuple[dict[str, Any], list[float]]:
    answers = folder.with_name(f"{file.stem}-{pair[:12]}.jsonl")
    result = pawl("-C", folder, "eval", pair, "--data", file, "--out", answers)
    rows = map(json.loads, answers.read_text(encoding="utf-8").splitlines())
    return result, [row["score"] for row in rows]


def curve(folder: Path, file: Path) -> dict[str, Any]:
    rows, scores = [], {}
    for row in pawl("-C", folder, "log")[1:]:
        held_out = {}
        for role in ("pair", "best"):
            held_out[role], scores[row[role]] = score(folder, row[role], file)
        verdicts = pawl("-C", folder, "show", row["pair"])["verdicts"]
        gains = [c for verdict in verdicts for c in verdict["clauses"] if c["rule"] == "gain"]
        rows.append(row | {"gate": gains, "held_out": held_out})
    # Weights that the first generation held back count for it: a run of one would offer them.
    first = max(scores[rows[0]["pair"]], scores[rows[0]["best"]], key=sum)
    # Each bound is one-sided, so together they make a 95% interval.
    rise = compare(first, scores[rows[-1]["pair"]], alpha=0.025)
    return {
        "scored_on": file.name,
        "releases": sum(row["released"] for row in rows),
        "first_to_last": {key: getattr(rise, key) for key in ("n", "gain", "low", "high")},
        "generations": rows,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("flags", nargs="*", default=FLAGS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--name", default="compounding", help="Of the result's file.")
    parser.add_argument("--test", action="store_true", help="Score on test, not on the cut rows.")
    given = parser.parse_intermixed_args()
    data = given.data / "snips"
    improve(folder := begin(data, given.work, given.seed), given.flags)
    result = curve(folder, data / "test.jsonl" if given.test else given.work / "cut.jsonl")
    study = {"seed": given.seed, "taught": TAUGHT, "flags": given.flags}
    save(f"{given.name}-{given.seed}", study | result)


if __name__ == "__main__":
    main()
