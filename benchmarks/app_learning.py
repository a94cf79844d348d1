"""Improves an application of two calls, `examples/apps/triage`, on 16 intents of Banking77.

    python -m benchmarks.app_learning DATA WORK --seed 0

Its answer is never a reply of the model's, so only the episodes' scores teach. The loop and the
gate read `train.csv`, and `test.csv` is scored once at the end. The command resumes.
"""

import argparse
import csv
import json
import shutil
from pathlib import Path

from benchmarks.records import save
from pawl import Workspace
from pawl.cli.terminal import progress

TRIAGE = Path(__file__).parents[1] / "examples" / "apps" / "triage"
KEPT = {"generation", "change", "score", "seconds", "verdict", "released"}


def write_rows(source: Path, file: Path) -> Path:
    """Writes the rows whose intent is one of the application's topics."""
    teams = json.loads((TRIAGE / "teams.json").read_text(encoding="utf-8"))
    topics = {topic for each in teams.values() for topic in each}
    with source.open(encoding="utf-8", newline="") as read:
        rows = [row for row in csv.reader(read) if row[1] in topics]
    with file.open("w", encoding="utf-8", newline="") as written:
        csv.writer(written).writerows([("text", "topic"), *rows])
    return file


def triage_workspace(data: Path, work: Path, seed: int) -> Workspace:
    if (work / "w").exists():
        return Workspace(work / "w", progress=progress)
    app = Path(shutil.copytree(TRIAGE, work / "triage", dirs_exist_ok=True))
    return Workspace.init(
        work / "w",
        write_rows(data / "banking77" / "train.csv", work / "train.csv"),
        app=f"{app}/app.py:answer",
        prompts=app / "prompts",
        app_files=[app / "teams.json"],
        seed=seed,
        progress=progress,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--tokens", default="300k")
    given = parser.parse_args()
    with triage_workspace(given.data, given.work, given.seed) as workspace:
        if len(workspace.log()) < 2:
            workspace.improve(tokens=given.tokens)
        test = write_rows(given.data / "banking77" / "test.csv", given.work / "test.csv")
        figures = {"n", "score", "low", "high", "steps"}
        result = {
            "seed": given.seed,
            "tokens": given.tokens,
            "log": [row.model_dump(include=KEPT) for row in workspace.log()],
            "test": {
                r: workspace.eval(test, r).model_dump(include=figures) for r in ("g0", "live")
            },
        }
    print(json.dumps(result, indent=1))
    save(f"app-learning-{given.seed}", result)


if __name__ == "__main__":
    main()
