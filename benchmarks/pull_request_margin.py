"""How often the pull-request gate passes a harmless edit, and stops the loss that it names.

    python -m benchmarks.pull_request_margin [RUNS]

The workspace, its regression file, the measurement of noise and every clause are the real ones.
The answers and the judge are simulated. Each run has its own seed, and a baseline of its own.
"""

import csv
import random
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from types import SimpleNamespace
from typing import Any

import numpy as np

from benchmarks import records
from benchmarks.gate_lifetime.lifetimes import EXECUTOR, sentence
from pawl import Workspace
from pawl.core.episodes import Episode, Step
from pawl.core.messages import assistant
from pawl.core.progress import Silent
from pawl.core.tasks import Task
from pawl.core.verdicts import Verdict
from pawl.gate.contract import MEASURED, JudgeRules
from pawl.gate.evidence import Calibration
from pawl.gate.gate import Gate
from pawl.gate.margins import stopped_loss
from pawl.gate.regression import PRACTICE
from pawl.pipeline.gate import open_gate
from pawl.pipeline.regression import read_regression
from pawl.rollout.episode import ScoredEpisode
from pawl.store.store import Store

LABELS = [f"label_{n}" for n in range(6)]
RIGHT = 0.75
FIT = Calibration(
    judge="simulated",
    cases=50,
    agreement=0.9,
    low=0.8,
    ties=0,
    unreadable=0,
    flattered=0,
    instructed=0,
)


@dataclass(frozen=True)
class Case:
    rows: int
    moves: float
    """The share of scores that any edit moves, as many up as down."""
    judged: bool = False
    """Whether a judge moves them, on answers that are equally good and worded differently."""


CASES = {
    "No noise": Case(300, 0),
    "A model whose answers move on 5% of the tasks": Case(300, 0.05),
    "On 20%": Case(300, 0.2),
    "On 20%, with 1,000 rows": Case(1000, 0.2),
    "A judge that picks a side in 15% of the ties": Case(300, 0.15, judged=True),
    "In 50%": Case(300, 0.5, judged=True),
}


@dataclass(frozen=True)
class Simulation:
    """Stands in for the runner and the judge. `candidate` loses the share `loss` of the tasks."""

    case: Case
    seed: int
    candidate: str
    loss: float
    progress = Silent()

    def lot(self, *of: object) -> float:
        return random.Random(repr((self.seed, *of))).random()

    def run(self, pair: str, tasks: Sequence[Task], *_: Any, **__: Any) -> list[ScoredEpisode]:
        return [self._answer(pair, task) for task in tasks]

    def _answer(self, pair: str, task: Task) -> ScoredEpisode:
        loss = self.loss if pair == self.candidate else 0
        if self.case.judged:
            is_right = self.lot("broken", task.id) >= loss
        else:
            # On an unsettled task each prompt tosses its own coin, so two differ on half of them.
            kind, unsettled = self.lot(task.id), 2 * self.case.moves
            is_right = self.lot(pair, task.id) < 0.5 if kind < unsettled else None
            is_right = kind < RIGHT + self.case.moves if is_right is None else is_right
            is_right = is_right and self.lot("broken", task.id) >= loss / RIGHT
        text = "I cannot help with that."
        if task.references:
            others = [label for label in LABELS if label != task.references[0].content]
            wrong = others[int(self.lot("wrong", task.id) * len(others))]
            text = task.references[0].content if is_right else wrong
        if self.case.judged and task.references:
            text = f"{'good' if is_right else 'bad'} {pair[:8]} {task.id[:8]}"
        episode = Episode(
            pair=pair,
            task=task.id,
            seed=0,
            executor="",
            specialist="default",
            steps=(Step(text=text),),
            answer=assistant(text),
        )
        return ScoredEpisode(episode, float(is_right), 0)

    def prefer(self, contests: Sequence[Any]) -> list[float]:
        def choose(first: str, second: str) -> float:
            if first.startswith("good") != second.startswith("good"):
                return float(second.startswith("good"))
            lot = self.lot(first, second) / self.case.moves
            return 0.5 if lot >= 1 else float(lot < 0.5)

        return [choose(first.content, second.content) for _, first, second in contests]


def gate_once(
    gate: Gate, baseline: str, tasks: Sequence[Task], margin: Any, simulation: Simulation
) -> Verdict:
    contract, judges = gate.contract, gate.evaluator.judges
    if simulation.case.judged:
        rules = {"default": JudgeRules(by="model", model="judge")}
        judge = SimpleNamespace(identity=FIT.judge, prefer=simulation.prefer)
        contract = contract.model_copy(update={"judges": rules})
        judges = replace(
            judges,
            rules=rules,
            judge=lambda _: judge,
            calibration=lambda _: FIT,
            is_candidate=lambda *_: False,
        )
    evaluator = replace(
        gate.evaluator,
        contract=contract,
        judges=judges,
        runner=lambda *_: simulation,
        executors=lambda pairs: dict.fromkeys(pairs, EXECUTOR),
        practice=list,  # A pull request is judged with no store.
        can_cross_check=lambda _: False,
    )
    with tempfile.TemporaryDirectory() as folder, closing(Store.create(Path(folder))) as store:
        fresh = replace(
            gate, store=store, contract=contract, evaluator=evaluator, announce=lambda *_: None
        )
        return fresh.regression(simulation.candidate, baseline, tasks, margin).verdict


def measure(case: Case, runs: int, folder: Path) -> dict[str, Any]:
    chance = np.random.default_rng(case.rows)
    with (data := folder / "data.csv").open("w", newline="") as file:
        rows = ((sentence(chance), LABELS[n % len(LABELS)]) for n in range(case.rows))
        csv.writer(file).writerows([("input", "target"), *rows])
    unused = {"endpoint": "http://127.0.0.1:9/v1", "model": "m"}  # Nothing is sent.
    with Workspace.init(folder / "app", data, **unused) as workspace:
        tasks = read_regression(workspace.write_regression()[0], None, Silent())
        (workspace.path / "harness" / "prompt.md").write_text("The candidate.\n")
        pair, live = workspace.commit(), workspace.resolve("live")
        gate, dev = open_gate(workspace._runtime), [t for t in tasks if PRACTICE not in t.fields]
        counts, blocked, margins, losses = Counter[str](), Counter[str](), [], []
        for seed in range(runs):
            harmless = Simulation(case, seed, pair, 0)
            verdict = gate_once(gate, live, tasks, MEASURED, harmless)
            counts["harmless_passed"] += verdict.verdict == "pass"
            blocked.update({c.name.split(":")[0] for c in verdict.clauses if c.verdict != "pass"})
            margins.append(-verdict.clauses[0].threshold)
            losses.append(stopped_loss(margins[-1], verdict.tasks, verdict.alpha))
            harmful = gate_once(gate, live, tasks, MEASURED, replace(harmless, loss=losses[-1]))
            counts["loss_stopped"] += harmful.verdict != "pass"
            on_dev = gate_once(gate, live, dev, 0.05, harmless)
            counts["harmless_passed_on_dev_at_5_points"] += on_dev.verdict == "pass"
    found = {"tasks": len(tasks), "dev": len(dev), "runs": runs, **counts, "blocked_by": blocked}
    return found | {"median_margin": median(margins), "median_loss": median(losses)}


def main(runs: int = 100) -> None:
    results = {}
    for name, case in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            results[name] = measure(case, runs, Path(folder))
        print(name, results[name], flush=True)
    records.save("pull_request_margin", {"cases": results})


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
