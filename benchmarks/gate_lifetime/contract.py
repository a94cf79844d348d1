"""How often one look under the whole default contract releases a candidate.

The workspace, its split, the check on dev and every guard are the real ones. Only the answers are
simulated: the live pair is right on half of the tasks, and a fifth of the candidate's differ.
"""

import csv
import tempfile
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from benchmarks.gate_lifetime.lifetimes import DIFFERING, EXECUTOR, SEALED, sentence
from pawl import Workspace
from pawl.core.episodes import Episode, Step
from pawl.core.messages import assistant
from pawl.core.progress import Silent
from pawl.core.tasks import Task
from pawl.core.verdicts import Verdict
from pawl.gate.contract import SliceRules, TaskRules
from pawl.gate.evidence import BEATS_LIVE
from pawl.gate.gate import Gate
from pawl.pipeline.gate import open_gate
from pawl.rollout.episode import ScoredEpisode
from pawl.store.store import Store

RARE = "rare"
# Split as by default, these give as many practice and dev tasks as go with 1,000 sealed ones.
OTHERS = 2333
CASES = {
    "+5 points, 6 labels": (6, 0, 0.05, 0, 1),
    "+5 points, 77 labels": (77, 0, 0.05, 0, 1 / 4),
    "+10 points, and a class of 20 rows is wiped out": (6, 20, 0.10, 0, 1 / 16),
    "+10 points, and a class of 5 rows is wiped out": (6, 5, 0.10, 0, 1 / 16),
    "+20 points, but one team in seven loses 10": (6, 0, 0.20, 0.10, 1 / 8),
}
"""The labels, the rows of a further class that the candidate never gets right, its gain, what it
loses on the tasks of one team, and the share of `--looks` that the case gets."""
TEAMS = 7


def prepare(folder: Path, labels: int, rare: int) -> tuple[dict[str, str], str]:
    """Makes the workspace `folder/app`. Gives each request's label, and a candidate's digest."""
    chance = np.random.default_rng([3, labels, rare])
    names = [RARE] * rare + [f"label_{n % labels}" for n in range(SEALED + OTHERS - rare)]
    rows = [(sentence(chance), names[n]) for n in chance.permutation(len(names))]
    for name, part in (("sealed.csv", rows[:SEALED]), ("data.csv", rows[SEALED:])):
        with (folder / name).open("w", newline="") as file:
            teams = ((*row, n % TEAMS) for n, row in enumerate(part))
            csv.writer(file).writerows([("text", "label", "team"), *teams])
    (base := folder / "base").mkdir()  # It is never loaded.
    (base / "config.json").write_text("{}")
    (base / "model.safetensors").touch()
    data, sealed = folder / "data.csv", folder / "sealed.csv"
    with Workspace.init(
        folder / "app", data, input="text", target="label", sealed=sealed, base=base
    ) as workspace:
        (workspace.path / "harness" / "prompt.md").write_text("The candidate.\n")
        return dict(rows), workspace.commit()


def answers(
    truth: dict[str, str], gain: float, loss: float, chance: np.random.Generator
) -> tuple[dict[str, str], dict[str, str]]:
    """The live pair's and the candidate's. A wrong answer is any other common label."""
    common, live, new = sorted({*truth.values()} - {RARE}), {}, {}
    lots = chance.random((len(truth), 3)).tolist()
    for n, ((text, label), (a, b, c)) in enumerate(zip(truth.items(), lots, strict=True)):
        own = -loss if loss and n < SEALED and n % TEAMS == 0 else gain
        others = [name for name in common if name != label]
        wrong, was_right = others[int(c * len(others))], a < 0.5
        is_right = was_right != (b < DIFFERING + (-own if was_right else own))
        live[text] = label if was_right or label == RARE else wrong
        new[text] = label if is_right and label != RARE else wrong
    return live, new


def look(gate: Gate, pairs: tuple[str, str], live: dict[str, str], new: dict[str, str]) -> Verdict:
    """Judges the second of `pairs` against the first, as the first look at the gate's tasks."""
    baseline, candidate = pairs

    def run(pair: str, tasks: Sequence[Task], *_: Any, **__: Any) -> list[ScoredEpisode]:
        judged = []
        for task in tasks:
            text = (new if pair == candidate else live)[task.request.user_text()]
            episode = Episode(
                pair=pair,
                task=task.id,
                seed=0,
                executor="",
                specialist="default",
                steps=(Step(text=text),),
                answer=assistant(text),
            )
            judged.append(ScoredEpisode(episode, float(episode.answer in task.references), 0))
        return judged

    runner = SimpleNamespace(run=run, progress=Silent())
    evaluator = replace(
        gate.evaluator,
        runner=lambda *_: runner,
        executors=lambda pairs: dict.fromkeys(pairs, EXECUTOR),
    )
    with tempfile.TemporaryDirectory() as folder, closing(Store.create(Path(folder))) as store:
        return replace(gate, store=store, evaluator=evaluator).judge(
            candidate, {BEATS_LIVE: baseline}
        )


def amended(gate: Gate, **changes: Any) -> Gate:
    contract = gate.contract.model_copy(update=changes)
    return replace(gate, contract=contract, evaluator=replace(gate.evaluator, contract=contract))


def tally(verdicts: Sequence[Verdict]) -> dict[str, Any]:
    kinds = ({c.name.partition(":")[0] for c in v.clauses if c.verdict != "pass"} for v in verdicts)
    return {
        "looks": len(verdicts),
        "released": sum(verdict.verdict == "pass" for verdict in verdicts),
        "stopped_by": dict(Counter(kind for each in kinds for kind in sorted(each))),
    }


def measure(looks: int) -> dict[str, Any]:
    result = {}
    for name, (labels, rare, gain, loss, share) in CASES.items():
        with tempfile.TemporaryDirectory() as scratch:
            truth, candidate = prepare(folder := Path(scratch), labels, rare)
            with Workspace(folder / "app") as workspace:
                gates = {name: open_gate(workspace._runtime)}
                if loss:  # What stopping early costs a slice shows beside a look that reads all.
                    by_team = amended(gates[name], slices=SliceRules(by=("answer", "team")))
                    whole = amended(by_team, tasks=TaskRules(stop_early=False))
                    gates = {name: by_team, f"{name}, without stopping early": whole}
                pairs = workspace.resolve("live"), candidate
                for title, gate in gates.items():
                    seeds = ([4, labels, rare, seed] for seed in range(round(share * looks)))
                    both = (answers(truth, gain, loss, np.random.default_rng(s)) for s in seeds)
                    result[title] = tally([look(gate, pairs, *each) for each in both])
                    print(title, result[title], flush=True)
    return result
