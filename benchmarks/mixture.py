"""The four specialists of examples/mixture against their base, on held-out tasks.

    python -m benchmarks.mixture DATA WORK [--size N]

DATA holds the data sets (see benchmarks/__init__.py), and the recipe builds its workspace in WORK.
`--size` multiplies the rows, the tokens and the held-out tasks. Both pairs answer through their
routers. The command resumes.
"""

import argparse
import json
import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pawl
from benchmarks.records import save
from pawl.cli.terminal import progress
from pawl.core.tasks import Task
from pawl.pipeline.evaluate import evaluate
from pawl.project.intake import read_for_specialist
from pawl.project.results import Evaluation
from pawl.project.runtime import Runtime
from pawl.project.sets import load_set

RECIPE = Path(__file__).parents[1] / "examples/mixture/build.sh"
HELD_OUT = {"chat": 100, "agent": 80, "genui": 50, "coding": 80}


def held_out(runtime: Runtime, name: str, count: int) -> list[Task]:
    """Returns the first rows of a specialist's test file, but for any that the workspace has."""
    lines = (runtime.root / f"tasks/test/{name}.jsonl").read_text(encoding="utf-8").splitlines()
    (file := runtime.root / f"{name}-held-out.jsonl").write_text("\n".join(lines[:count]), "utf-8")
    known = {
        task.id for each in ("practice", "dev", "sealed") for task in load_set(runtime.store, each)
    }
    return [t for t in read_for_specialist(runtime, file, None, None, name) if t.id not in known]


def by_unit(tasks: Sequence[Task], run: Evaluation) -> list[float]:
    """The turns of a conversation are not independent, so it counts once: right if all are."""
    scores = defaultdict(list)
    for task, scored in zip(tasks, run.tasks, strict=True):
        assert scored.score is not None
        scores[task.unit].append(scored.score)
    return list(map(min, scores.values()))


def with_clauses(workspace: pawl.Workspace, row: Any) -> dict[str, Any]:
    clauses = [c for verdict in workspace.show(row.pair).verdicts[-1:] for c in verdict.clauses]
    return {**row.to_json(), "clauses": {c.name: f"{c.verdict}: {c.reason}" for c in clauses}}


def measure(workspace: pawl.Workspace, size: int) -> dict[str, Any]:
    runtime, found = workspace._runtime, {}
    for name, count in HELD_OUT.items():
        tasks = held_out(runtime, name, size * count)
        before, after = (evaluate(runtime, workspace.resolve(r), tasks) for r in ("g0", "live"))
        found[name] = {
            "held_out": pawl.compare(by_unit(tasks, before), by_unit(tasks, after)).to_json(),
            "routed": after.specialists[name].routed,
        }
        print(name, json.dumps(found[name]["held_out"]), file=sys.stderr)
    adapters = runtime.pairs.get(workspace.resolve("live")).adapters
    return {
        "model": workspace.status().base,
        "adapters": sorted(adapters),
        "specialists": found,
        "generations": [with_clauses(workspace, row) for row in workspace.log()[1:]],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--size", type=int, default=1)
    given = parser.parse_args()
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = ["sh", RECIPE, given.data, given.work, str(given.size)]
    subprocess.run(command, check=True, env=os.environ | {"PATH": path})
    with pawl.Workspace(given.work, progress=progress) as workspace:
        name = "mixture" if given.size == 1 else f"mixture-{given.size}"
        save(name, measure(workspace, given.size))


if __name__ == "__main__":
    main()
