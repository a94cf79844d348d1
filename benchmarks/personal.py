"""Recall of 30 facts by a personal adapter, beside retrieval: python -m benchmarks.personal

Each fact is asked in two wordings that no rule of Pawl's made. The rules were chosen on
`--facts tuning`, which has other facts and other wordings than the default, `test`.
"""

import argparse
import csv
import json
import random
import tempfile
import time
from pathlib import Path

from benchmarks.records import save
from pawl import Workspace
from pawl.agent.turns import TurnRequest, TurnResult
from pawl.cli.terminal import progress
from pawl.gate.statistics import interval
from pawl.personal.examples import user_request

FACTS = Path(__file__).with_name("personal_facts")
USER, OTHERS = "owner", ("another", None)


def workspace_in(folder: Path, base: str | None, seed: int) -> Workspace:
    """Its own job is sums in words, which the user's adapter must not spoil."""
    if (folder / "app" / "pawl.toml").exists():
        return Workspace(folder / "app", progress=progress)
    folder.mkdir(parents=True, exist_ok=True)
    sums = random.Random(0).sample([(a, b) for a in range(2, 20) for b in range(a, 20)], 120)
    rows = "".join(f"What is {a} plus {b}?,{a + b}\n" for a, b in sums)
    (data := folder / "sums.csv").write_text("question,answer\n" + rows)
    options = {"checker": "number", "max_tokens": 32, "base": base, "seed": seed}
    return Workspace.init(folder / "app", data, progress=progress, **options)


def with_memory(workspace: Workspace) -> str:
    """A candidate that recalls three memories into its prompt. Their adapter is not for it."""
    parts = workspace._pairs.get(live := workspace.resolve("live"))
    harness = workspace._pairs.harness(live)
    memory = harness.default.memory.model_copy(update={"enabled": True, "writes": "none"})
    harness = harness.with_specialist(harness.default.model_copy(update={"memory": memory}))
    return workspace._pairs.put(parts.base, harness, parts.adapters)


def is_personal(finished: TurnResult) -> bool:
    return any((step.adapter or "").startswith("personal-") for step in finished.steps)


def recall(turns: list[TurnResult], values: list[str]) -> dict:
    said = [turn.message.content.casefold() for turn in turns]
    right = [float(value.casefold() in text) for value, text in zip(values, said, strict=True)]
    by_fact = [(a + b) / 2 for a, b in zip(right[::2], right[1::2], strict=True)]
    recalled = [[e.text for e in turn.events if e.kind == "recalled"] for turn in turns]
    return {
        "recall": sum(right) / len(right),
        "interval": interval(by_fact),
        "facts_in_both_wordings": by_fact.count(1),
        "fact_in_context": sum(v in " ".join(r) for v, r in zip(values, recalled, strict=True)),
        "turns_with_a_memory": sum(map(bool, recalled)),
        "turns_on_the_personal_adapter": sum(map(is_personal, turns)),
        "prompt_tokens": sum(turn.prompt_tokens for turn in turns) / len(turns),
    }


def run(folder: Path, facts: str, base: str | None, seed: int) -> dict:
    with (FACTS / f"{facts}.tsv").open(encoding="utf-8") as file:
        rows = list(csv.reader(file, delimiter="\t"))[1:]
    questions, values = zip(*((q, row[1]) for row in rows for q in row[2:]), strict=True)
    with workspace_in(folder, base, seed) as workspace:
        if not (kept := folder / "consolidated.json").exists():
            for row in rows:
                workspace.remember(USER, row[0])
            started, done = time.process_time(), workspace.train_personal(USER)
            gate = {c.name: f"{c.verdict}: {c.reason}" for c in done.clauses if c.applies}
            seconds = round(time.process_time() - started)
            made = {"verdict": done.verdict, "gate": gate, "processor_seconds": seconds}
            kept.write_text(json.dumps(made))
        retrieving = with_memory(workspace)
        orders = [
            TurnRequest(user_request(question), user=user, pair=pair)
            for n, question in enumerate(questions)
            for user, pair in ((USER, None), (OTHERS[n % 2], None), (USER, retrieving))
        ]
        with workspace._service() as service:
            # Side by side, so that users share batches and the prefix cache.
            turns = [
                future.result()
                for start in range(0, len(orders), 60)
                for future in list(map(service.submit, orders[start : start + 60]))
            ]
        model = workspace.status().base
    arms = ("personal", "other_users", "retrieval")
    result = {"model": model, "facts": facts, "seed": seed, "questions": len(questions)}
    result |= json.loads(kept.read_text())
    result |= {arm: recall(turns[n::3], list(values)) for n, arm in enumerate(arms)}
    replies = {q: turn.message.content for q, turn in zip(questions, turns[::3], strict=True)}
    return result | {"replies": replies}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--facts", choices=("test", "tuning"), default="test")
    parser.add_argument("--work", type=Path, help="A folder in which a stopped run resumes.")
    parser.add_argument("--base")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        result = run(given.work or Path(temporary), given.facts, given.base, given.seed)
    print(json.dumps({key: value for key, value in result.items() if key != "replies"}, indent=1))
    save("personal" if given.facts == "test" else "personal-tuning", result)


if __name__ == "__main__":
    main()
