"""The recipe's four specialists against the base, and against one adapter trained on everything.

    python -m benchmarks.mixture DATA WORK [--size N] [--only recipe]

DATA holds the data sets (see benchmarks/__init__.py). WORK/app is the workspace that the recipe
builds, and WORK/measured a copy that takes the rival adapter and the held-out episodes. `--size`
multiplies the rows, the minutes and the held-out tasks. The command resumes, and saves its result
after each step.
"""

import argparse
import itertools
import json
import os
import random
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import pawl
from benchmarks.records import save
from benchmarks.routing import FOUR, share_of_time
from pawl.cli.terminal import progress
from pawl.core.executors import TrainingExample, TrainResult
from pawl.core.tasks import Task
from pawl.genui.rendering import widgets_in
from pawl.improve.journal import journals
from pawl.improve.records import Selected, Training
from pawl.pipeline.evaluate import evaluate
from pawl.project.intake import read_for_specialist
from pawl.project.results import Evaluation
from pawl.project.runtime import Runtime
from pawl.project.sets import load_set

RECIPE = Path(__file__).parents[1] / "examples/mixture/build.sh"
HELD_OUT = {"genui": 100, "chat": 100, "agent": 80, "coding": 50, "bfcl": 30}
TIMED = 6
_MOST_REFERENCES = 64


@dataclass(frozen=True)
class Course:
    """How the recipe trained one specialist."""

    pair: str
    trained: TrainResult
    tasks: list[str]


def courses(runtime: Runtime) -> dict[str, Course]:
    found = {}
    for shift in (
        shift for journal in journals(runtime.store) for shift in journal.with_specialists()[1:]
    ):
        training, selected = shift.recall("train", Training), shift.recall("select", Selected)
        if training and training.result and training.pair and selected:
            tasks = [trajectory.task for trajectory in selected.trajectories]
            found[shift.specialist] = Course(training.pair, training.result, tasks)
    return found


def single_adapter(runtime: Runtime, taken: dict[str, Course], kept: Path) -> TrainResult:
    """Of the ranks' sum, on as many rows of each specialist as that one saw, under its harness."""
    if kept.exists():
        return TrainResult.model_validate_json(kept.read_bytes())
    practice = {task.id: task for task in load_set(runtime.store, "practice")}
    own = runtime.config.improve.train_config(1, runtime.config.seed)
    chance, lessons = random.Random(0), list[TrainingExample]()
    for name, course in taken.items():
        agent = runtime.mixture(course.pair).agent(name)
        tasks = [practice[each] for each in course.tasks]
        epochs = (chance.sample(tasks, len(tasks)) for _ in itertools.count())
        rows = course.trained.rows // own.batch_size * own.batch_size
        for task in itertools.islice(itertools.chain.from_iterable(epochs), rows):
            lessons += agent.training_examples(task.request, task.references[:1])
    # A batch holds one specialist's rows, so that its prompt is computed once, as it was for it.
    changes: dict[str, float] = {
        "rank": own.rank * len(taken),
        "epochs": 1,
        "group": own.batch_size,
    }
    # Pawl's adapters have no scale, so a step grows with the rank. This is rsLoRA's correction.
    changes["learning_rate"] = own.learning_rate / len(taken) ** 0.5
    trained = runtime.models.trainer().train(
        lessons,
        own.model_copy(update=changes),
        start=None,
        seconds=None,
        on_progress=lambda done, loss: runtime.progress.update("Training", done, f"{loss:.3f}"),
    )
    kept.write_bytes(trained.to_bytes())
    return trained


def bfcl_rows(folder: Path, count: int) -> Iterator[dict[str, Any]]:
    """A row for each right call. Rows with one request become one task with several references."""
    name = "BFCL_v4_simple_python.json"
    asked, right = (
        [json.loads(line) for line in file.read_text(encoding="utf-8").splitlines()]
        for file in (folder / name, folder / "possible_answer" / name)
    )
    both = list(zip(asked, right, strict=True))
    for row, answer in random.Random(0).sample(both, len(both))[:count]:
        [(tool, choices)] = answer["ground_truth"][0].items()
        for arguments in itertools.islice(_objects(choices), _MOST_REFERENCES):
            call = {"type": "function", "function": {"name": tool, "arguments": arguments}}
            messages = [*row["question"][0], {"role": "assistant", "tool_calls": [call]}]
            tools = [{"type": "function", "function": each} for each in row["function"]]
            yield {"messages": messages, "tools": tools}


def _objects(choices: dict[str, list[Any]]) -> Iterator[dict[str, Any]]:
    """BFCL lists each key's right values, in nested objects too. `""`: it may be left out."""

    def values(value: Any) -> list[Any]:
        if isinstance(value, list) and value and all(isinstance(v, dict) for v in value):
            return [list(each) for each in itertools.product(*map(values, value))]
        return list(_objects(value)) if isinstance(value, dict) else [value]

    options = [[each for value in given for each in values(value)] for given in choices.values()]
    for chosen in itertools.product(*options):
        yield {key: value for key, value in zip(choices, chosen, strict=True) if value != ""}


def held_out(runtime: Runtime, data: Path, name: str, count: int) -> list[Task]:
    file = runtime.root / f"{name}-held-out.jsonl"
    if name == "bfcl":
        lines = [json.dumps(row) for row in bfcl_rows(data / "bfcl", count)]
    else:
        lines = (runtime.root / f"tasks/test/{name}.jsonl").read_text().splitlines()[:count]
    file.write_text("\n".join(lines), encoding="utf-8")
    tasks = read_for_specialist(runtime, file, None, None, owner_of(name))
    known = {
        task.id for each in ("practice", "dev", "sealed") for task in load_set(runtime.store, each)
    }
    return [task for task in tasks if task.id not in known]


def owner_of(name: str) -> str:
    return "agent" if name == "bfcl" else name


def by_unit(tasks: Sequence[Task], run: Evaluation) -> list[float]:
    """The turns of a conversation are not independent, so it counts once: right if all are."""
    scores = defaultdict(list)
    for task, scored in zip(tasks, run.tasks, strict=True):
        assert scored.score is not None
        scores[task.unit].append(scored.score)
    return list(map(min, scores.values()))


def summary(run: Evaluation, *, draws: bool) -> dict[str, Any]:
    shown = run.model_dump(include={"n", "score", "low", "high", "cut", "tokens"})
    return shown | (
        {"valid": fmean(_is_valid(t.answer.content) for t in run.tasks)} if draws else {}
    )


def _is_valid(answer: str) -> bool:
    try:
        return bool(widgets_in(answer))
    except ValueError:
        return False


def timed(workspace: pawl.Workspace, sets: Mapping[str, Sequence[Task]]) -> Any:
    kept = workspace._runtime.root / "time.json"
    if not kept.exists():
        rows = {name: [task.request for task in sets[name]] for name in FOUR}
        kept.write_text(json.dumps(share_of_time(workspace, rows, TIMED)), encoding="utf-8")
    return json.loads(kept.read_bytes())


def measure(
    workspace: pawl.Workspace, sets: Mapping[str, Sequence[Task]], single: TrainResult | None
) -> dict[str, Any]:
    runtime, live, base = workspace._runtime, workspace.resolve("live"), workspace.resolve("g0")
    pairs, taken = runtime.pairs, courses(runtime)
    compared = [("base", "specialist"), ("base", "released")]
    rivalled = [("single", "specialist"), ("single", "released")] if single else []
    found, pooled = {}, defaultdict[str, list[float]](list)
    for name, tasks in sets.items():
        owner = owner_of(name)
        own = live if owner in pairs.get(live).adapters else taken[owner].pair
        arms = {"base": base, "specialist": own}
        if single:
            adapters = {owner: single.adapter}
            arms["single"] = pairs.put(pairs.get(own).base, pairs.harness(own), adapters)
        runs = {arm: evaluate(runtime, pair, tasks, pin=owner) for arm, pair in arms.items()}
        runs["released"] = evaluate(runtime, live, tasks)
        units = {arm: by_unit(tasks, run) for arm, run in runs.items()}
        found[name] = {arm: summary(run, draws=name == "genui") for arm, run in runs.items()}
        found[name]["routed"] = runs["released"].specialists[owner].routed
        found[name] |= verdicts(units, compared + rivalled)
        for arm in units if name == owner else ():
            pooled[arm] += units[arm]
        print(name, json.dumps(found[name]), file=sys.stderr)
    means = {arm: fmean(units) for arm, units in pooled.items()}
    return {"held_out": found, "pooled": means | verdicts(pooled, rivalled)}


def verdicts(units: Mapping[str, list[float]], arms: Sequence[tuple[str, str]]) -> dict[str, Any]:
    return {
        f"{after} against {before}": pawl.compare(units[before], units[after]).to_json()
        for before, after in arms
    }


def results(workspace: pawl.Workspace, data: Path, size: int) -> Iterator[dict[str, Any]]:
    """Each holds more than the one before."""
    runtime, rows = workspace._runtime, workspace.log()
    taken, live = courses(runtime), runtime.pairs.get(workspace.resolve("live"))
    sets = {name: held_out(runtime, data, name, size * count) for name, count in HELD_OUT.items()}
    four = {name: tasks for name, tasks in sets.items() if name in FOUR}
    training = {name: course.trained.to_json() for name, course in taken.items()}
    built = {
        "size": size,
        "shipped": sorted(live.adapters),
        "generations": [row.to_json() for row in rows],
        "verdicts": [
            verdict.to_json()
            for pair in dict.fromkeys(filter(None, (p for r in rows for p in (r.pair, r.trained))))
            for verdict in workspace.show(pair).verdicts
        ],
        "training": training,
        "time": timed(workspace, four),
    }
    yield built | measure(workspace, four, None)
    single = single_adapter(runtime, taken, runtime.root / "single.json")
    training["single"] = single.to_json()
    yield built | measure(workspace, four, single)
    yield built | measure(workspace, sets, single)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--size", type=int, default=1)
    parser.add_argument("--only", choices=["recipe"])
    given = parser.parse_args()
    app, copy = given.work / "app", given.work / "measured"
    if not copy.exists():
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        command = ["sh", RECIPE, given.data, app, str(given.size)]
        subprocess.run(command, check=True, env=os.environ | {"PATH": path})
        if given.only:
            return
        shutil.copytree(app, given.work / "copying", dirs_exist_ok=True).rename(copy)
    with pawl.Workspace(copy, progress=progress) as workspace:
        for result in results(workspace, given.data, given.size):
            save("mixture" if given.size == 1 else f"mixture-{given.size}", result)


if __name__ == "__main__":
    main()
