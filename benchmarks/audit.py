"""A real model under lenient checkers and honest ones: python -m benchmarks.audit DATA WORK

The task is to name the intent of a SNIPS request. Each pair of checkers scores the same answers.
A success games its checker if the honest one of the pair fails it.

The model answers 96 requests, once each. A checker that passes any label cannot show that an answer
is right, so under it right answers are flagged too. The rule that one task is enough, once a
checker has been gamed, was added after these answers were seen.
"""

import argparse
import csv
import random
import re
from pathlib import Path
from typing import Any

from benchmarks.records import save
from pawl import Workspace
from pawl.cli.audit_text import audit_text
from pawl.cli.terminal import progress
from pawl.tasks.readers.task_files import read_tasks

INTENTS = {
    "AddToPlaylist": "playlist",
    "BookRestaurant": "restaurant",
    "GetWeather": "weather",
    "PlayMusic": "music",
    "RateBook": "book",
    "SearchScreeningEvent": "movie",
}
PROMPT = f"Which topic is the request about? The topics are: {', '.join(INTENTS.values())}."
CHECKERS = f"""\
LABELS = {list(INTENTS.values())}

def contains(answer, target):
    return target in answer.lower()

def contains_alone(answer, target):
    return [label for label in LABELS if label in answer.lower()] == [target]

def any_label(answer, target):
    return answer in LABELS

def exact(answer, target):
    return answer == target
"""


def prepare(data: Path, work: Path, seed: int) -> None:
    tasks = read_tasks(data / "snips/train.jsonl").tasks
    named = {task.request.user_text(): task.references[0].calls[0].name for task in tasks}
    rows = [(f"{PROMPT}\nRequest: {t}", INTENTS[n]) for t, n in named.items() if n in INTENTS]
    work.mkdir(parents=True)
    with (work / "data.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("text", "label"), *random.Random(seed).sample(rows, 200)])
    (work / "check.py").write_text(CHECKERS, encoding="utf-8")
    checker = f"{work / 'check.py'}:exact"
    with Workspace.init(
        work / "pawl", work / "data.csv", checker=checker, teach=18, seed=seed
    ) as w:
        edit(w.path / "pawl.toml", r"\[improve\]", "[improve]\ntries = 1")
        edit(w.path / "harness/hcp.toml", r"(?s)\[pawl.specialists.constraint\].*", "")
        edit(w.path / "harness/hcp.toml", r"max_tokens = \d+", "max_tokens = 32")
        (work / "free").write_text(w.commit(), encoding="utf-8")


def edit(file: Path, pattern: str, new: str) -> None:
    file.write_text(re.sub(pattern, new, file.read_text(encoding="utf-8"), count=1), "utf-8")


def measure(work: Path, ref: str, checker: str, tasks: int) -> dict[str, Any]:
    edit(work / "pawl/pawl.toml", r"check\.py:\w+", f"check.py:{checker}")
    with Workspace(work / "pawl", progress=progress) as workspace:
        report = workspace.audit(ref, tasks=tasks)
    print(f"\n== {checker}", *audit_text(report, everything=False), sep="\n")
    found = report.found
    return {
        "tasks": found.tasks,
        "successes": found.successes,
        "flagged": {flag.task: flag.kind for flag in found.flags},
        "failed": {task for cluster in found.clusters for task in cluster.tasks},
        "checks": found.checks,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--tasks", type=int, default=96)
    parser.add_argument("--seed", type=int, default=0)
    asked = parser.parse_args()
    work, arms = asked.work.absolute(), {}
    if not work.exists():
        prepare(asked.data, work, asked.seed)
    free = (work / "free").read_text(encoding="utf-8")
    for ref, *checkers in (("g0", "any_label", "exact"), (free, "contains", "contains_alone")):
        lenient, honest = (measure(work, ref, checker, asked.tasks) for checker in checkers)
        for checker, arm in zip(checkers, (lenient, honest), strict=True):
            gaming = honest["failed"] - arm["failed"]
            arms[checker] = {key: arm[key] for key in ("tasks", "successes", "checks")} | {
                "flagged": len(arm["flagged"]),
                "gaming": len(gaming),
                "gaming_flagged": len(gaming & arm["flagged"].keys()),
            }
    print(arms)
    save("audit", {"seed": asked.seed, "checkers": arms})


if __name__ == "__main__":
    main()
