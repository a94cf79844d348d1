"""The main job on public data, through the public commands.

    python -m benchmarks.main_job DATA WORK [banking77 snips e2e]

DATA holds the data sets (see benchmarks/__init__.py) and WORK takes the workspaces. A step that is
done is not done again, so the command resumes. Results go to benchmarks/results/.
"""

import argparse
import csv
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks import restaurant_facts
from benchmarks.records import save


@dataclass(frozen=True)
class Study:
    train: str
    test: str
    flags: str
    """For `pawl improve`."""
    tools: str | None = None
    tested: tuple[str, ...] = ("base", "harness-only", "released")
    """The others are measured on the sealed tasks alone, where a long prompt makes them slow."""
    second_look: bool = False
    """Whether new weights that the budget left unproven go to the whole sealed set."""


STUDIES = {
    "banking77": Study("train.csv", "test.csv", "--tokens 30k --skip train", tested=("released",)),
    "snips": Study("train.jsonl", "test.jsonl", "--budget 95m", "tools.json", tested=("released",)),
    "e2e": Study(
        "devset.csv",
        "testset_w_refs.csv",
        "--budget 12m",
        tested=("base", "released"),
        second_look=True,
    ),
}


def pawl(*arguments: object) -> Any:
    command = [sys.executable, "-m", "pawl", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def run(name: str, data: Path, work: Path) -> dict[str, Any]:
    study = STUDIES[name]
    if not work.exists():
        tools = ["--tools", data / study.tools] if study.tools else []
        pawl("init", work, "--data", data / study.train, *tools)
    if len(pawl("-C", work, "log")) == 1:
        pawl("-C", work, "improve", *study.flags.split())
    start, generation = pawl("-C", work, "log")
    trained = generation["trained"] or generation["best"] or generation["pair"]
    looks = len(pawl("-C", work, "show", trained)["verdicts"])
    if study.second_look and looks <= 1 and generation["pair"] != trained:
        subprocess.run([sys.executable, "-m", "pawl", "-C", work, "release", trained], check=False)
    verdicts = pawl("-C", work, "show", trained)["verdicts"]
    rivals = {c["name"]: c["against"] for verdict in verdicts[:1] for c in verdict["clauses"]}
    alone = generation["pair"] if generation["change"] == "harness" else start["pair"]
    pairs = {
        "base": start["pair"],
        "harness-only": rivals.get("beats-harness-only") or alone,
        "released": pawl("-C", work, "status")["live"],
    }
    test = {}
    for role in study.tested:
        pair, answers = pairs[role], work / f"{role}.jsonl"
        test[role] = pawl("-C", work, "eval", pair, "--data", data / study.test, "--out", answers)
        if name == "e2e":
            test[role] |= restaurant_facts.measure(answers, data / study.test)
    if name == "banking77":
        test["tf-idf svm"] = svm(data / study.train, data / study.test)
    return {"flags": study.flags, "generation": generation, "verdicts": verdicts, "test": test}


def svm(train: Path, test: Path) -> dict[str, float]:
    from scipy.stats import binomtest
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline, make_union
    from sklearn.svm import LinearSVC

    def columns(file: Path) -> tuple[list[str], list[str]]:
        with file.open(newline="", encoding="utf-8") as stream:
            rows = list(csv.DictReader(stream))
        return [row["text"] for row in rows], [row["category"] for row in rows]

    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    model = make_pipeline(make_union(words, letters), LinearSVC(random_state=0))
    texts, labels = columns(test)
    right = int((model.fit(*columns(train)).predict(texts) == labels).sum())
    low, high = binomtest(right, len(labels)).proportion_ci()
    return {"n": len(labels), "score": right / len(labels), "low": low, "high": high}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("studies", nargs="*", default=list(STUDIES))
    given = parser.parse_args()
    for name in given.studies:
        save(name, run(name, given.data / name, given.work / name))


if __name__ == "__main__":
    main()
