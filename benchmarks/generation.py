"""One SNIPS generation with its gate, on several versions of Pawl's source.

    git archive COMMIT src | tar -x -C OLD
    python -m benchmarks.generation DATA WORK released=OLD/src current=src

Each version runs `pawl init` and `pawl improve` with its own defaults, and is then scored on rows
cut from `train`. The cost is that of `pawl improve`, from its start to its end. The first version
is the one that the others are compared with. Runs that are in WORK are not made again.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.evidence import snips
from benchmarks.records import save

_SCORE = """
import json, sys
from pawl import Workspace
with Workspace(sys.argv[1]) as workspace:
    row = workspace.log()[-1]
    scores = [task.score == 1 for task in workspace.eval(sys.argv[2], row.best or row.pair).tasks]
    print(json.dumps({"score": sum(scores) / len(scores), "row": row.model_dump(mode="json")}))
"""


def python(source: Path, *arguments: object, log: Path) -> tuple[float, float]:
    """Runs Python on one version, and returns its CPU seconds and its peak megabytes."""
    command = [sys.executable, *map(str, arguments)]
    with log.open("w") as out:
        environment = os.environ | {"PYTHONPATH": str(source.absolute())}
        process = subprocess.Popen(command, stdout=out, stderr=out, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 1):  # 1: the gate refused the candidate.
        raise SystemExit(f"a command failed: see {log}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def run(source: Path, folder: Path, seed: int, given: argparse.Namespace) -> dict[str, Any]:
    if not (file := folder / "result.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        workspace, tools = folder / "workspace", given.data / "snips/tools.json"
        options = ["--data", given.work / "rest.jsonl", "--tools", tools]
        options += ["--teach", snips.TAUGHT, "--seed", seed]
        python(source, "-m", "pawl", "init", workspace, *options, log=folder / "init.log")
        improve = ["-m", "pawl", "improve", "-C", workspace, "--tokens", given.tokens]
        seconds, peak = python(source, *improve, log=folder / "improve.log")
        python(source, "-c", _SCORE, workspace, given.work / "cut.jsonl", log=folder / "score.log")
        scored = json.loads((folder / "score.log").read_text().splitlines()[-1])
        file.write_text(json.dumps({"cpu_seconds": seconds, "peak_mb": peak} | scored))
    return json.loads(file.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds snips/")
    parser.add_argument("work", type=Path, help="a folder to keep finished runs in")
    parser.add_argument("versions", nargs="+", metavar="NAME=SOURCE")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--tokens", type=int, default=100_000)
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    if not (given.work / "rest.jsonl").exists():
        snips.write_split(given.data, given.work)
    sources = dict(version.split("=", 1) for version in given.versions)
    runs: dict[str, list[dict[str, Any]]] = {name: [] for name in sources}
    for seed in given.seeds:
        for name, source in sources.items():
            result = run(Path(source), given.work / f"{name}-{seed}", seed, given)
            runs[name].append({"seed": seed} | result)
            print(name, seed, {k: round(v, 3) for k, v in result.items() if k != "row"}, flush=True)
    costs = {name: fmean(each["cpu_seconds"] for each in own) for name, own in runs.items()}
    ratios = {name: next(iter(costs.values())) / cost for name, cost in costs.items()}
    print("Faster than the first by:", {name: round(ratio, 2) for name, ratio in ratios.items()})
    save("generation", {"tokens": given.tokens, "ratios": ratios, "runs": runs})


if __name__ == "__main__":
    main()
