"""The shop's bare and runbook harnesses, unchanged, on a frozen model.

python -m benchmarks.shop FOLDER --model 135M --gate

FOLDER keeps the workspaces, so a run that is stopped goes on where it was.

Each harness runs at temperature 0 on the same 32 fresh tasks, eight of each depth, and neither was
tuned. The bare one is a weak rival, since these models answer in words where they should call a
tool. `--harness forced` takes that choice away, but then cannot ask for an order's number.
"""

import argparse
import json
import shutil
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from benchmarks.records import RESULTS, save
from pawl import Workspace
from pawl.cli.terminal import progress
from pawl.core.digests import digest_bytes
from pawl.harness.hcp.storage import dump_hcp, read_hcp

SHOP = Path(__file__).parents[1] / "examples" / "shop"
DRAWN = 200


def opened(folder, model):
    if (folder / "pawl.toml").exists():
        return Workspace(folder, progress=progress)
    base, env = f"HuggingFaceTB/SmolLM2-{model}-Instruct", f"{SHOP / 'shop.py'}:Shop"
    workspace = Workspace.init(folder, env=env, draw=DRAWN, base=base, progress=progress)
    contract = folder / "contract.toml"
    contract.write_text(contract.read_text().replace('pinned = ["g0"]', "pinned = []"))
    workspace.accept_contract("g0 is neither of the two harnesses that are compared.")
    return workspace


def harness_file(name, folder):
    """`forced` is the bare harness, made to open each turn with a call."""
    if name != "forced":
        return SHOP / name / "hcp.toml"
    file = shutil.copytree(SHOP / "bare", folder / name, dirs_exist_ok=True) / "hcp.toml"
    file.write_text(file.read_text() + '\n[provider_options]\ntool_choice = "required"\n')
    return file


def measure(workspace, pair, count):
    result = workspace.eval(ref=pair, tasks=count)
    by_depth = defaultdict(list)
    for task in result.tasks:
        by_depth[task.difficulty].append(task.score)
    kept = {
        "n",
        "score",
        "low",
        "high",
        "load_rate",
        "following_rate",
        "steps",
        "tokens",
        "stopped",
        "cut",
    }
    figures = result.model_dump(include=kept)
    return figures | {"by_depth": {depth: fmean(scores) for depth, scores in by_depth.items()}}


def record(key, value):
    file = RESULTS / "shop.json"
    earlier = json.loads(file.read_text()) if file.exists() else {}
    print(key, json.dumps(value), flush=True)
    save("shop", {"runs": earlier.get("runs", {}) | {key: value}})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", choices=["135M", "360M", "1.7B"], default="135M")
    parser.add_argument("--tasks", type=int, default=32)
    parser.add_argument("--harness", choices=["runbook", "bare", "forced"], action="append")
    parser.add_argument("--gate", action="store_true", help="judge on the sealed tasks too")
    given = parser.parse_args()
    with opened(given.folder / given.model, given.model) as workspace:
        pairs = {}
        for name in given.harness or ["runbook", "bare"]:
            file = harness_file(name, given.folder)
            pairs[name] = workspace.import_hcp(file)
            source = {"harness": digest_bytes(dump_hcp(read_hcp(file)))}
            record(f"{given.model} {name}", source | measure(workspace, pairs[name], given.tasks))
        if given.gate:
            verdict = workspace.gate(pairs["runbook"], against=pairs["bare"])
            clauses = {
                clause.name: f"{clause.verdict}: {clause.reason}" for clause in verdict.clauses
            }
            record(f"{given.model} gate", {"verdict": verdict.verdict, "clauses": clauses})


if __name__ == "__main__":
    main()
