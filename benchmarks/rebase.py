"""A released pair moved from SmolLM2-135M to a stronger base.

    python -m benchmarks.rebase DATA WORK [--base MODEL] [--workspace FOLDER]

DATA holds banking77/, of which only `train.csv` is read. The weights alone learn 30 of its labels
from 400 rows, and 1,200 other rows are sealed. `--workspace` moves a copy of that workspace
instead. The same command resumes in WORK.
"""

import argparse
import csv
import json
import random
import shutil
import time
from pathlib import Path

from benchmarks import records
from pawl import Workspace
from pawl.cli.terminal import progress

LABELS, ROWS, SEALED, TOKENS = 30, 400, 1200, 40_000


def released_pair(data: Path, work: Path) -> Workspace:
    with (data / "banking77/train.csv").open(newline="", encoding="utf-8") as file:
        head, *rows = csv.reader(file)
    chance = random.Random(0)
    labels = set(chance.sample(sorted({label for _, label in rows}), LABELS))
    rows = chance.sample([row for row in rows if row[1] in labels], ROWS + SEALED)
    work.mkdir(parents=True, exist_ok=True)
    for name, part in (("train.csv", rows[:ROWS]), ("sealed.csv", rows[ROWS:])):
        with (work / name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([head, *part])
    if not (folder := work / "workspace").exists():
        Workspace.init(folder, work / "train.csv", sealed=work / "sealed.csv").close()
    workspace = Workspace(folder, progress=progress)
    if len(workspace.log()) == 1:
        workspace.improve(tokens=TOKENS, skip="search")
    return workspace


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--base", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--workspace", type=Path)
    given = parser.parse_args()
    if given.workspace and not (given.work / "workspace").exists():
        shutil.copytree(given.workspace, given.work / "workspace")
    with released_pair(given.data, given.work) as workspace:
        first, started = workspace.log()[1], time.process_time()
        verdict = workspace.rebase(given.base)
    gain = verdict.clauses[0].comparison
    result = {
        "model": given.base,
        "first_generation": first.to_json(),
        "processor_seconds": round(time.process_time() - started),
        "verdict": verdict.verdict,
        "comparison": gain and gain.model_dump(),
        "reasons": {c.name: c.reason for c in verdict.clauses if c.verdict != "pass"},
    }
    records.save("rebase-workspace" if given.workspace else "rebase", result)
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
