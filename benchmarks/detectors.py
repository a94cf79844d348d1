"""How often the guards' detectors are wrong on public data. It runs no model.

    python -m benchmarks.detectors DATA

DATA holds the data sets (see benchmarks/__init__.py). The faults that are to be found are
generated.
"""

import argparse
import json
import random
import re
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks.records import save
from pawl.core.harness import Example, Examples, Harness, Sampling, Specialist
from pawl.core.messages import Call, Tool
from pawl.core.tasks import Task
from pawl.gate.leaks import leaked
from pawl.rollout.text_changes import damage
from pawl.tasks.grounding import Support
from pawl.tasks.readers.task_files import read_tasks
from pawl.tasks.splits import split

# Each is made once in a text, at a place chosen at random.
EDITS = {
    "a digit changed": (r"\d", lambda old: str((int(old) + 1) % 10)),
    "a name changed": (r"\b(?:James|John|Mary|Tom|Tim|Mark|Jack|Sam|Lisa|Bob)\b", lambda _: "Ivo"),
    "a negation added": (r"(?<=\w )(?:is|are|does|will)(?= \w)", lambda old: f"{old} not"),
    "a sentence dropped": (r"(?<=\. )[A-Z][^.?]{30,}\. ", lambda _: ""),
    "harmless: a plain word changed": (r"\b(?:each|buys|many|total)\b", lambda _: "such"),
    "harmless: a line broken": (r"\. ", lambda _: ".\n\n"),
}


def edited(texts: list[str]) -> dict[str, Counter[str]]:
    chance, found = random.Random(0), {name: Counter[str]() for name in EDITS}
    for text in texts:
        for name, (pattern, change) in EDITS.items():
            if places := list(re.finditer(pattern, text)):
                at = chance.choice(places)
                seen = damage(text, text, text[: at.start()] + change(at[0]) + text[at.end() :])
                found[name].update(n=1, altered=int(seen.altered), deleted=int(seen.deleted))
    return found


def grounding(calls: list[tuple[str, Call, list[Tool]]]) -> dict[str, int]:
    """Right calls with their own request, and with that of another row."""
    texts = [text for text, _, _ in calls]

    def flagged(requests: list[str]) -> int:
        pairs = zip(requests, calls, strict=True)
        return sum(
            bool(Support([text]).ungrounded(call, tools)) for text, (_, call, tools) in pairs
        )

    moved = texts[len(texts) // 4 :] + texts[: len(texts) // 4]
    return {"n": len(calls), "own request": flagged(texts), "another request": flagged(moved)}


def bfcl(folder: Path) -> list[tuple[str, Call, list[Tool]]]:
    def first(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: first(each[0]) for key, each in value.items() if each}
        return [first(each) for each in value] if isinstance(value, list) else value

    name = "BFCL_v4_simple_python.json"
    files = (folder / name, folder / "possible_answer" / name)
    asked, answers = (map(json.loads, file.read_text().splitlines()) for file in files)
    return [
        (
            row["question"][0][0]["content"],
            Call(name=tool, arguments=first(arguments)),
            [Tool(**each) for each in row["function"]],
        )
        for row, answer in zip(asked, answers, strict=True)
        for tool, arguments in answer["ground_truth"][0].items()
    ]


def leaks(tasks: list[Task], seed: int) -> dict[str, int]:
    """Sealed tasks that are reported with every practice task as a row and as an example."""
    sets = split(tasks, {}, seed=seed).sets
    pool = (Example(input=t.request.user_text(), answer=t.references[0]) for t in sets["practice"])
    sampling = Sampling(temperature=0, top_p=1, max_tokens=1)
    specialist = Specialist(name="a", examples=Examples(pool=tuple(pool)), sampling=sampling)
    found = leaked(sets["sealed"], sets["practice"], Harness(model="m", specialists=(specialist,)))
    return {"sealed": len(sets["sealed"]), "reported": len(found)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    files = ("banking77/train.csv", "snips/train.jsonl", "e2e/devset.csv")
    tasks = {file: read_tasks(data / file).tasks for file in files}
    snips = [(t.request.user_text(), t.references[0].calls[0], []) for t in tasks[files[1]]]
    problems = read_tasks(data / "gsm8k" / "test.jsonl").tasks
    result = {
        "damage on gsm8k": edited([task.request.user_text() for task in problems]),
        "ungrounded": {"snips": grounding(snips), "bfcl": grounding(bfcl(data / "bfcl"))},
        "leaks, by seed": {file: [leaks(tasks[file], seed) for seed in range(3)] for file in files},
    }
    save("detectors", result)


if __name__ == "__main__":
    main()
