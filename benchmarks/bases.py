"""Two bases at equal CPU time, on tool calls and on the shop.

    python -m benchmarks.bases DATA WORK

Each base gets one `pawl improve` with the same budget and default settings. Pin the command to an
idle core, so that the budget is of CPU time. Runs that are in WORK are not made again.

Scores before are on 32 tasks. Scores after are of the pair that the loop would build on, on 300
SNIPS rows that it never saw, or on 64 fresh tasks of the shop. The stored runs are in int8.
"""

import argparse
import json
import shutil
import time
from pathlib import Path
from typing import Any

from benchmarks.evidence import snips
from benchmarks.records import save
from benchmarks.shop import SHOP
from pawl import Workspace
from pawl.cli.terminal import progress
from pawl.store.events import BroughtEvent

BASES = ["HuggingFaceTB/SmolLM2-135M-Instruct", "ibm-granite/granite-4.0-350m"]
_FEW = 32
_KEPT = {"n", "score", "low", "high", "seconds"}


def tool_calls(folder: Path, base: str, data: Path) -> tuple[Workspace, dict[str, Any]]:
    """Starts from SNIPS's rows and tools, and is scored on rows that were cut from them."""
    snips.write_split(data, folder, cut=300)
    given = {"data": folder / "rest.jsonl", "tools": data / "snips/tools.json"}
    workspace = Workspace.init(folder / "workspace", base=base, progress=progress, **given)
    return workspace, {"data": folder / "cut.jsonl"}


def shop(folder: Path, base: str, data: Path) -> tuple[Workspace, dict[str, Any]]:
    """Starts from the runbook harness, and is scored on fresh tasks."""
    root, env = folder / "workspace", f"{SHOP / 'shop.py'}:Shop"
    workspace = Workspace.init(root, env=env, base=base, progress=progress)
    # It takes the place of g0, so that no time goes on gating a harness that is given.
    pair = workspace.import_hcp(SHOP / "runbook/hcp.toml")
    event = BroughtEvent(pair=pair, from_=workspace.resolve("live"))
    workspace._store.history.append(event, refs={"live": pair, "g0": pair})
    workspace._after_moving_live()
    return workspace, {"tasks": 64}


JOBS = {"tool-calls": tool_calls, "shop": shop}


def run(job: str, base: str, given: argparse.Namespace) -> None:
    folder = given.work / f"{job}-{Path(base).name}"
    if (file := folder / "result.json").exists():
        return
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    workspace, tasks = JOBS[job](folder, base, given.data)
    with workspace:
        first, started = workspace.resolve("live"), time.process_time()
        [row] = workspace.improve(budget=given.budget)
        result = {"job": job, "base": base, "budget": given.budget}
        result |= {"cpu_seconds": time.process_time() - started, "row": row.model_dump(mode="json")}
        # The first pair has a long prompt, so it meets only the first of the tasks.
        before = workspace.eval(ref=first, **tasks | {"tasks": _FEW})
        after = workspace.eval(ref=row.best or row.pair, **tasks)
    result |= {"before": before.model_dump(include=_KEPT), "after": after.model_dump(include=_KEPT)}
    print(json.dumps(result), flush=True)
    file.write_text(json.dumps(result))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds snips/")
    parser.add_argument("work", type=Path, help="a folder to keep finished runs in")
    parser.add_argument("--jobs", nargs="+", choices=list(JOBS), default=list(JOBS))
    parser.add_argument("--bases", nargs="+", default=BASES)
    parser.add_argument("--budget", default="15m")
    given = parser.parse_args()
    for job in given.jobs:
        for base in given.bases:
            run(job, base, given)
    files = sorted(given.work.glob("*/result.json"))
    save("bases", {"runs": [json.loads(file.read_text()) for file in files]})


if __name__ == "__main__":
    main()
