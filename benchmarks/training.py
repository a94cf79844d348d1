"""Ways to learn from a checker, at equal tokens: python -m benchmarks.training DATA WORK

`intents`: the base model, with no reference at all, learns to name a SNIPS request's tool.
`calls`: after 140 references, it learns whole calls. Scores are on 500 rows cut from train.
`sampled` imitates a passing try among those that `grpo` weighs, and `searched` the first that
passes among greedy tries without replacement. Runs that are in WORK are not made again.
"""

import argparse
import itertools
import json
import multiprocessing
import random
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.records import save
from pawl.agent.agent import Agent
from pawl.core.digests import digest_bytes
from pawl.core.episodes import Step
from pawl.core.executors import Prompt, TrainConfig, TrainingExample
from pawl.core.harness import Constraint, Sampling, Specialist
from pawl.core.messages import assistant
from pawl.core.pairs import Adapter
from pawl.core.tasks import Task
from pawl.engine.engine import Engine
from pawl.engine.files import locate
from pawl.engine.peft_layout import read_adapter, write_adapter
from pawl.engine.settings import EngineSettings
from pawl.engine.training import LoraTrainer
from pawl.gate.statistics import compare
from pawl.improve.methods.advantages import GroupSample, with_advantages
from pawl.project.config import DEFAULT_BASE
from pawl.tasks.checkers.text import tool_call
from pawl.tasks.readers.messages import read_tools
from pawl.tasks.readers.task_files import read_tasks

HELD, TAUGHT, TRIES = 500, 140, 8
GREEDY = Sampling(temperature=0, top_p=1, max_tokens=96)
WARM = Sampling(temperature=1, top_p=1, max_tokens=96)
# For each study: its tokens, the tasks of a round, and each method's learning rates.
STUDIES = {
    "intents": (12_000, 32, {name: [5e-4] for name in ("grpo", "searched", "sampled")}),
    "calls": (100_000, 64, {name: [2e-4, 6e-4] for name in ("grpo", "sampled", "searched")}),
}


class Learner:
    """Also the engine's store, which needs to hold the newest adapter alone."""

    def __init__(self, data: Path, study: str, seed: int, adapter: Adapter | None) -> None:
        tasks = list({t.id: t for t in read_tasks(data / "snips/train.jsonl").tasks}.values())
        tools = read_tools(data / "snips/tools.json")
        random.Random(0).shuffle(tasks)
        if study == "intents":
            names = tuple(tool.name for tool in tools)
            named = [(assistant(task.references[0].calls[0].name),) for task in tasks]
            tasks = [
                t.model_copy(update={"references": r}) for t, r in zip(tasks, named, strict=True)
            ]
            parts = {"constraint": Constraint(kind="labels", labels=names)}
        else:
            quoted = tuple(f"{t.name}.{key}" for t in tools for key in t.parameters["properties"])
            parts = {"constraint": Constraint(kind="tools", quoted=quoted), "tools": tools}
        self.specialist = Specialist(
            name="a",
            prompt="Use your tools.",
            listing="none",
            spelling="lines",
            sampling=GREEDY,
            **parts,
        )
        self.held, rest = tasks[:HELD], tasks[HELD:]
        random.Random(seed).shuffle(rest)
        self.taught, self.practice, self.seed = rest[:TAUGHT], iter(rest[TAUGHT:]), seed
        settings = EngineSettings(cache_mb=1024, training_mb=1536)
        self.engine = Engine(locate(DEFAULT_BASE), self, settings)
        self.name, self.weights = adapter and self.put_adapter(adapter), adapter
        self.trained_tokens = 0
        self.checked: set[tuple[str, str]] = set()

    def put_adapter(self, adapter: Adapter) -> str:
        self.weights = adapter
        return digest_bytes(adapter.weights)

    def get_adapter(self, digest: str) -> Adapter:
        return self.weights

    @property
    def agent(self) -> Agent:
        return Agent(self.specialist, self.name, self.engine.dialect, None)

    @property
    def tokens(self) -> int:
        return self.engine.computed_tokens + self.trained_tokens

    def prompts(self, tasks: Sequence[Task]) -> list[Prompt]:
        return self.agent.prompts([task.request for task in tasks], [0] * len(tasks))

    def write(self, prompts: Sequence[Prompt]) -> list[Step]:
        tickets, done = [self.engine.submit(prompt) for prompt in prompts], {}
        while len(done) < len(tickets):
            done.update(self.engine.advance())
        return [done[ticket] for ticket in tickets]

    def check(self, task: Task, step: Step) -> float:
        answer, [right] = self.agent.read(task.request, step), task.references
        self.checked.add((task.id, answer.text()))
        return tool_call(right, answer) if right.calls else float(answer == right)

    def scores(self) -> list[float]:
        return list(map(self.check, self.held, self.write(self.prompts(self.held))))

    def train(self, lessons: list[TrainingExample], rate: float, **recipe: Any) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            result = LoraTrainer(self.engine, Path(scratch), checkpoint_seconds=1e9).train(
                lessons,
                TrainConfig(
                    **{"rank": 16, "epochs": 1, "seed": self.seed} | recipe, learning_rate=rate
                ),
                start=self.name,
                seconds=None,
                on_progress=lambda *_: None,
            )
        self.name, self.trained_tokens = result.adapter, self.trained_tokens + result.tokens

    def sample(self, tasks: Sequence[Task]) -> list[list[GroupSample]]:
        first = self.tokens * 10 + self.seed
        prompts = [
            replace(prompt, sampling=WARM, seed=first + 10 * n)
            for n, (prompt, _) in enumerate(itertools.product(self.prompts(tasks), range(TRIES)))
        ]
        tries = [
            GroupSample(
                self.check(tasks[n // TRIES], step), [TrainingExample(prompts[n], step.text, step)]
            )
            for n, step in enumerate(self.write(prompts))
        ]
        return [tries[n : n + TRIES] for n in range(0, len(tries), TRIES)]

    def search(self, tasks: Sequence[Task]) -> list[TrainingExample]:
        """Greedy tries without replacement, until one passes."""
        unsolved, passed = list(zip(tasks, self.prompts(tasks), strict=True)), []
        for _ in range(TRIES):
            tried, unsolved = unsolved, []
            for (task, prompt), step in zip(tried, self.write([p for _, p in tried]), strict=True):
                if self.check(task, step):
                    passed.append(TrainingExample(prompt, step.text, step))
                elif step.finish != "exhausted":
                    unsolved.append((task, replace(prompt, avoid=(*prompt.avoid, step))))
        return passed


def begin(data: Path, work: Path, study: str, seed: int) -> Path:
    """A folder with the adapter that the study starts from, if any, and its scores."""
    folder = work / f"{study}-{seed}"
    if not (folder / "scores.json").exists():
        learner = Learner(data, study, seed, None)
        folder.mkdir(parents=True, exist_ok=True)
        if study == "calls":
            agent = learner.agent
            lessons = [
                n for t in learner.taught for n in agent.training_examples(t.request, t.references)
            ]
            learner.train(lessons, 1e-3, batch_size=4, epochs=3)
            write_adapter(learner.weights, folder / "adapter")
        (folder / "scores.json").write_text(json.dumps(learner.scores()))
    return folder


def learn(data: Path, start: Path, run: dict[str, Any]) -> dict[str, Any]:
    if not (file := start / "{method}-{rate}-{budget}.json".format_map(run)).exists():
        adapter = read_adapter(start / "adapter") if run["study"] == "calls" else None
        before = json.loads((start / "scores.json").read_text())
        file.write_text(json.dumps(_learn(data, run, adapter, before)))
    return json.loads(file.read_text())


def _learn(
    data: Path, run: dict[str, Any], adapter: Adapter | None, before: list[float]
) -> dict[str, Any]:
    learner, rounds = Learner(data, run["study"], run["seed"], adapter), 0
    size = STUDIES[run["study"]][1]
    # It stops at the round that ends nearest to the budget.
    while learner.tokens * (1 + 0.5 / max(1, rounds)) < run["budget"]:
        tasks, recipe = list(itertools.islice(learner.practice, size)), {"batch_size": 4}
        if run["method"] == "grpo":
            lessons = [
                lesson for group in learner.sample(tasks) for lesson in with_advantages(group)
            ]
            recipe = {"batch_size": 2 * TRIES, "group": TRIES}
        elif run["method"] == "sampled":
            best = (
                max(group, key=lambda attempt: attempt.reward) for group in learner.sample(tasks)
            )
            lessons = [attempt.examples[0] for attempt in best if attempt.reward]
        else:
            lessons = learner.search(tasks)
        if lessons:
            learner.train(lessons, run["rate"], **recipe)
        rounds += 1
    spent = {"tokens": learner.tokens, "tasks": rounds * size, "checks": len(learner.checked)}
    after = learner.scores()
    return (
        run
        | spent
        | {
            "before": fmean(before),
            "after": fmean(after),
            "comparison": compare(before, after).to_json(),
            "dtype": learner.engine.identity.dtype,
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds snips/")
    parser.add_argument("work", type=Path, help="a folder to keep finished runs in")
    parser.add_argument("--methods", nargs="+", default=["grpo", "searched", "sampled"])
    parser.add_argument("--studies", nargs="+", default=list(STUDIES), choices=STUDIES)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    parser.add_argument("--share", type=float, default=1, help="of each study's tokens")
    given, rows = parser.parse_args(), []
    with ProcessPoolExecutor(given.jobs, multiprocessing.get_context("spawn")) as pool:
        places = itertools.product(given.studies, given.seeds)
        starts, runs = {pool.submit(begin, given.data, given.work, *p): p for p in places}, []
        for start in as_completed(starts):
            study, seed = starts[start]
            tokens, _, methods = STUDIES[study]
            for method, rate in ((m, rate) for m in given.methods for rate in methods[m]):
                run = {"study": study, "method": method, "rate": rate, "seed": seed}
                run["budget"] = int(tokens * given.share)
                runs.append(pool.submit(learn, given.data, start.result(), run))
        for finished in as_completed(runs):
            rows.append(finished.result())
            print(json.dumps(rows[-1]), flush=True)
            save("training", {"runs": sorted(rows, key=lambda row: list(row.values())[:4])})


if __name__ == "__main__":
    main()
