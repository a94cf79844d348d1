"""The real model on two Ray nodes, each a tree of processes of its own, against one machine.

    python -m benchmarks.cluster.nodes DATA WORK [generation agreement gradient]

DATA holds Banking77 (see benchmarks/__init__.py). WORK keeps the workspace and each part's result.
"""

import csv
import json
import os
import random
import shutil
import signal
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from benchmarks.records import save
from pawl import Workspace
from pawl.cli.terminal import progress
from pawl.core.executors import TrainConfig
from pawl.engine.settings import CHECKPOINT
from pawl.improve.journal import journals
from pawl.improve.records import Training
from pawl.project.plans import TRAINING
from pawl.project.sets import load_set
from pawl.ray import train_group
from pawl.ray.connection import local_cluster, local_node
from pawl.ray.runtime import RemoteWorkerPool

LABELS, TAUGHT, COMPARED = 4, 200, 300


@contextmanager
def two_nodes() -> Iterator[str]:
    """Each has room for one worker, so the two cannot share a node."""
    with local_cluster(1) as address, local_node(1, address):
        yield address


def prepare(data: Path, work: Path) -> None:
    with (data / "banking77" / "train.csv").open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    labels = [label for label, _ in Counter(row[1] for row in rows).most_common(LABELS)]
    rows = [row for row in rows if row[1] in labels]
    random.Random(0).shuffle(rows)
    for name, part in (("given", rows[:TAUGHT]), ("other", rows[TAUGHT:][:COMPARED])):
        with (work / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([header, *part])
    Workspace.init(work / "pawl", work / "given.csv").close()
    text = (file := work / "pawl" / "pawl.toml").read_text()
    text = text.replace('# dtype = "auto"', 'dtype = "float32"')
    file.write_text(text + 'embedder = ""\nepochs = 1\ntransforms = []\n')


def generation(work: Path) -> dict[str, Any]:
    with Workspace(work / "pawl", progress=progress) as workspace, two_nodes() as address:
        began = time.monotonic()
        [row] = workspace.improve(ray=address)
        seconds = round(time.monotonic() - began)
        return {
            "row": row.model_dump(mode="json"),
            "seconds": seconds,
            "faults": workspace.verify(),
        }


def _trained(workspace: Workspace) -> str:
    """Whether or not it was offered to the gate."""
    training = journals(workspace._store)[-1].recall("train", Training)
    assert training and training.pair
    return training.pair


def agreement(work: Path) -> dict[str, Any]:
    """The trained pair on rows that it has not met. A third of the way in, a worker is killed."""
    import psutil

    taken, killed, play = Counter[str](), list[int](), RemoteWorkerPool.play

    def watched(pool: RemoteWorkerPool, episodes: Any, at_once: int) -> Iterator[Any]:
        for each in play(pool, episodes, at_once):
            taken[each[1].episode.task] += 1
            if taken.total() == COMPARED // 3:
                ours = psutil.Process().children(recursive=True)
                workers = [p for p in ours if "".join(p.cmdline()).startswith("ray::Worker")]
                busy = [p for p in workers if "turn" in "".join(p.cmdline())]
                os.kill(victim := (busy or workers)[0].pid, signal.SIGKILL)
                killed.append(victim)
            yield each

    def episodes(name: str, ray: str | None) -> list[Any]:
        shutil.rmtree(work / name, ignore_errors=True)
        shutil.copytree(work / "pawl", work / name, ignore=shutil.ignore_patterns("cache"))
        with Workspace(work / name, progress=progress) as workspace, workspace._on(ray) as runtime:
            tasks = workspace._read(work / "other.csv", None, None)
            return runtime.runner("episodes").run(_trained(workspace), tasks, name)

    here = episodes("here", None)
    RemoteWorkerPool.play = watched  # type: ignore[assignment]
    with two_nodes() as address:
        away = episodes("away", address)
    steps = [(a.episode.steps[0], b.episode.steps[0]) for a, b in zip(here, away, strict=True)]
    same = [(a, b) for a, b in steps if a.token_ids == b.token_ids]
    gaps = (abs(x - y) for a, b in same for x, y in zip(a.logprobs, b.logprobs, strict=True))
    return {
        "tasks": len(here),
        "same_tokens": len(same),
        "largest_logprob_gap": max(gaps),
        "scores": [sum(j.score for j in side) / len(side) for side in (here, away)],
        "workers_killed": len(killed),
        "lost": len({j.episode.task for j in here} - taken.keys()),
        "taken_in": taken.total(),
    }


class _Stop(Exception):
    pass


def gradient(work: Path) -> dict[str, Any]:
    """After one step, Adam's first moment in the checkpoint is a tenth of the gradient."""
    import torch
    from safetensors.torch import load

    from pawl.engine.training import LoraTrainer

    train_group.CHECKPOINT_SECONDS = 0
    with Workspace(work / "pawl", progress=progress) as workspace:
        home, pair = workspace._runtime, _trained(workspace)
        [(name, start)] = home.pairs.get(pair).adapters.items()
        agent, folder = home.mixture(pair).agent(name), home.store.scratch(TRAINING)
        tasks = load_set(home.store, "dev")[:14]
        lessons = [each for t in tasks for each in agent.training_examples(t.request, t.references)]
        recipe = TrainConfig(rank=16, learning_rate=1e-3, batch_size=7, epochs=1, seed=0)

        def first_step(trainer: Any) -> tuple[torch.Tensor, float]:
            losses = []

            def stop(_: float, loss: float) -> None:
                losses.append(loss)
                raise _Stop

            with suppress(_Stop):
                trainer.train(lessons, recipe, start=start, seconds=None, on_progress=stop)
            saved = load((folder / CHECKPOINT).read_bytes())
            (folder / CHECKPOINT).unlink()
            moments = [saved[key].flatten() for key in sorted(saved) if key.endswith("exp_avg")]
            return 10 * torch.cat(moments), losses[0]

        one, loss = first_step(LoraTrainer(home.models.engine, folder, checkpoint_seconds=0))
        with two_nodes() as address, workspace._on(address) as runtime:
            two, shared = first_step(runtime.models.trainer())
    return {
        "parameters": len(one),
        "norm_after_clipping": one.double().norm().item(),
        "relative_error": ((one - two).norm() / one.norm()).item(),
        "losses": [loss, shared],
    }


def main(data: str, folder: str, *names: str) -> None:
    import ray  # noqa: F401 (it puts its own psutil on the path)

    parts = {"generation": generation, "agreement": agreement, "gradient": gradient}
    (work := Path(folder)).mkdir(parents=True, exist_ok=True)
    if not (work / "pawl").exists():
        prepare(Path(data), work)
    for name in names or parts:
        if not (file := work / f"{name}.json").exists():
            file.write_text(json.dumps(parts[name](work)))
        print(name, file.read_text())
    if all((work / f"{name}.json").exists() for name in parts):
        save("ray_nodes", {n: json.loads((work / f"{n}.json").read_text()) for n in parts})


if __name__ == "__main__":
    main(*sys.argv[1:])
