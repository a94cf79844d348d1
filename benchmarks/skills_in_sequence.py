"""Three skills that arrive one after another: a specialist for each, against one adapter.

    python -m benchmarks.skills_in_sequence DATA WORK

DATA holds snips/, banking77/ and clinc150/, of which only `train` is read. The skills are SNIPS's
calls, 20 of Banking77's labels, and 20 of CLINC150's. Each gets one generation with no gate, and is
scored under the harness that it was trained with.

The one adapter is trained on from where it stood, on the rows that the new specialist saw and at
the same rate. With replay, a quarter as many rows again come from the earlier skills. It runs under
the specialists' own harnesses and router, so only the weights differ. The command resumes.
"""

import argparse
import csv
import json
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.evidence import snips
from benchmarks.evidence.setting import set_keys
from benchmarks.records import save
from pawl import Workspace
from pawl.cli.terminal import progress
from pawl.core.executors import TrainingExample, TrainResult
from pawl.improve.journal import journals
from pawl.improve.records import Selected, Training
from pawl.pipeline.evaluate import evaluate
from pawl.project.intake import read_for_specialist
from pawl.project.runtime import Runtime
from pawl.project.sets import load_set

ROWS, HELD_OUT, LABELS = 600, 200, 20
REPLAY = {"no replay": 0, "replay": 0.25}


@dataclass(frozen=True)
class Skill:
    """How the loop trained one specialist."""

    pair: str
    trained: TrainResult
    examples: list[TrainingExample]


def write_tasks(data: Path, work: Path) -> list[str]:
    """Writes each skill's rows and its held-out rows. Returns the names, in order of arrival."""
    chance = random.Random(0)

    def labelled(rows: list[list[str]]) -> list[Any]:
        labels = set(chance.sample(sorted({label for _, label in rows}), LABELS))
        return [{"input": text, "target": label} for text, label in rows if label in labels]

    with (data / "banking77/train.csv").open(newline="", encoding="utf-8") as file:
        banking = list(csv.reader(file))[1:]
    intents = json.loads((data / "clinc150/data_full.json").read_bytes())["train"]
    skills = {
        "calls": snips.deal(data).distinct,
        "banking": labelled(banking),
        "intents": labelled(intents),
    }
    for name, rows in skills.items():
        lines = [json.dumps(row) for row in chance.sample(rows, HELD_OUT + ROWS)]
        (work / f"{name}-held-out.jsonl").write_text("\n".join(lines[:HELD_OUT]), "utf-8")
        (work / f"{name}.jsonl").write_text("\n".join(lines[HELD_OUT:]), "utf-8")
    return list(skills)


def train_specialists(data: Path, work: Path, names: list[str]) -> Workspace:
    if not (folder := work / "workspace").exists():
        given = {"specialist": names[0], "tools": data / "snips/tools.json"}
        Workspace.init(folder, work / f"{names[0]}.jsonl", **given).close()
        set_keys(folder / "pawl.toml", "improve", {"epochs": 1})
    workspace = Workspace(folder, progress=progress)
    for name in names[len(workspace.log()) - 1 :]:
        if name != names[0] and not workspace.status().interrupted:
            workspace.add_tasks(work / f"{name}.jsonl", specialist=name)
        workspace.improve(specialist=name, tokens="40k", skip="discover,attempt,gate")
    return workspace


def skills_of(runtime: Runtime) -> dict[str, Skill]:
    practice, found = {task.id: task for task in load_set(runtime.store, "practice")}, {}
    for part in (part for each in journals(runtime.store) for part in each.with_specialists()):
        training, selected = part.recall("train", Training), part.recall("select", Selected)
        if training and training.result and training.pair and selected:
            name = part.specialist or runtime.pairs.harness(training.pair).default.name
            agent = runtime.mixture(training.pair).agent(name)
            tasks = [practice[each.task] for each in selected.trajectories]
            made = (agent.training_examples(task.request, task.references[:1]) for task in tasks)
            found[name] = Skill(training.pair, training.result, [e for each in made for e in each])
    return found


def train_one_adapter(
    runtime: Runtime, skills: list[Skill], replay: float, kept: Path
) -> list[TrainResult]:
    """Returns the adapter after each arrival. The first is the first specialist's own."""
    results, chance = [skills[0].trained], random.Random(0)
    for place, skill in enumerate(skills[1:], 1):
        earlier = [example for each in skills[:place] for example in each.examples]
        examples = skill.examples + chance.sample(earlier, int(replay * len(skill.examples)))
        if not (file := kept.with_suffix(f".{place}.json")).exists():
            trained = runtime.models.trainer().train(
                examples,
                runtime.config.improve.train_config(len(examples), 0),
                start=results[-1].adapter,
                seconds=None,
                on_progress=lambda done, _: runtime.progress.update("Training", done),
            )
            file.write_bytes(trained.to_bytes())
        results.append(TrainResult.model_validate_json(file.read_bytes()))
    return results


def measure(runtime: Runtime, work: Path) -> dict[str, Any]:
    skills, pairs = skills_of(runtime), runtime.pairs
    files = {name: work / f"{name}-held-out.jsonl" for name in skills}
    tasks = {name: read_for_specialist(runtime, f, None, None, name) for name, f in files.items()}
    last = list(skills.values())[-1].pair
    # Nothing was released, so the last pair has the earlier skills as they were before training.
    harness = pairs.harness(last)
    for name, skill in skills.items():
        routing = {"routing": harness.named(name).routing}
        trained = pairs.harness(skill.pair).named(name)
        harness = harness.with_specialist(trained.model_copy(update=routing))

    def scores(adapters: dict[str, str]) -> dict[str, float | None]:
        pair = pairs.put(pairs.get(last).base, harness, adapters)
        return {name: evaluate(runtime, pair, tasks[name]).score for name in skills}

    own = [skill.trained for skill in skills.values()]
    adapters = {name: skill.trained.adapter for name, skill in skills.items()}
    arms = {"specialists": {"scores": scores(adapters), "tokens": [each.tokens for each in own]}}
    for arm, replay in REPLAY.items():
        results = train_one_adapter(runtime, list(skills.values()), replay, work / arm)
        found = scores(dict.fromkeys(skills, results[-1].adapter))
        arms[arm] = {"scores": found, "tokens": [each.tokens for each in results]}
    arrived = {
        name: evaluate(runtime, each.pair, tasks[name]).score for name, each in skills.items()
    }
    return {"on_arrival": arrived, "arms": arms}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    names = write_tasks(given.data, given.work)
    with train_specialists(given.data, given.work, names) as workspace:
        result = measure(workspace._runtime, given.work)
    save("skills_in_sequence", result)
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
