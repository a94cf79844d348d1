"""The shop from its bare harness and 12 demonstrations, and then under another refund policy.

    python -m benchmarks.shop_learning WORK --seed 0

The first generation learns the demonstrations. From there one copy of the workspace practises at a
rising difficulty, one on its fixed pool (`--skip discover`) and one with GRPO, for as many tokens.
The gate judges the first. Its shop then refunds only what is not delivered. The command resumes.

A generation may use 200,000 tokens. Seed 1 ran the first two copies alone, with no gate. After the
demonstrations no depth is out of reach, which may be why a rising difficulty does not help. One
other run of seed 1, which rose at 90% solved in place of 70%, scored 72.0%.
"""

import argparse
import json
import shutil
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.records import RESULTS, save
from benchmarks.shop import SHOP
from pawl import Workspace
from pawl.cli.terminal import progress

TAUGHT, TESTED = 12, 200
KEPT = {"generation", "seconds", "tokens", "difficulty", "verdict", "released"}


def begin(folder: Path, seed: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    env = f"{shutil.copy(SHOP / 'shop.py', folder)}:Shop"
    with Workspace.init(folder / "w", env=env, teach=TAUGHT, seed=seed, progress=progress) as made:
        made.import_hcp(SHOP / "bare" / "hcp.toml")


def change_policy(folder: Path) -> None:
    """Changes the policy in the environment and in the prompt, as the shop's owner would."""
    source, prompt = folder / "shop.py", folder / "w" / "harness" / "prompt.md"
    old = 'status == "delivered" and days <= 30'
    source.write_text(source.read_text().replace(old, 'status != "delivered"', 1))
    old = "was delivered at most 30 days ago"
    prompt.write_text(prompt.read_text().replace(old, "is not delivered yet"))
    with Workspace(folder / "w") as workspace:
        workspace.commit()


def improved(folder: Path, last: int, tokens: str, skip: str = "gate") -> list[dict[str, Any]]:
    """Runs up to generation `last`, and returns the log."""
    with Workspace(folder / "w", progress=progress) as workspace:
        while len(workspace.log()) <= last:
            workspace.improve(tokens=tokens, skip=skip)
        return [row.model_dump(include=KEPT) for row in workspace.log()]


def scored(folder: Path, ref: str) -> dict[str, Any]:
    with Workspace(folder / "w", progress=progress) as workspace:
        result = workspace.eval(ref=ref, tasks=TESTED)
    depths = {d: fmean(t.score for t in result.tasks if t.difficulty == d) for d in range(1, 5)}
    refunds = [t.score for t in result.tasks if any(w in t.input for w in ("refund", "back"))]
    figures = result.model_dump(include={"score", "low", "high", "steps"})
    return figures | {"by_depth": depths, "refunds": fmean(refunds)}


def judged(folder: Path, ref: str) -> dict[str, Any]:
    with Workspace(folder / "w", progress=progress) as workspace:
        verdict = workspace.release(ref)
        is_live = workspace.resolve("live") == workspace.resolve(ref)
    told = {c.name: c.reason for c in verdict.clauses if c.verdict != "pass" or c.rule == "gain"}
    return {"verdict": verdict.verdict, "released": is_live, "clauses": told}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--tokens", default="200k", help="for each generation")
    parser.add_argument("--generations", type=int, default=3)
    given = parser.parse_args()
    work, last, tokens = given.work, given.generations, given.tokens
    file = work / "result.json"
    run = json.loads(file.read_text()) if file.exists() else {"tokens": tokens}

    def note(name: str, value: dict[str, Any]) -> None:
        run[name] = value
        print(name, json.dumps(value), flush=True)
        file.write_text(json.dumps(run))

    def copy(source: str, name: str) -> Path:
        if not (work / name).exists():
            shutil.copytree(work / source, work / name)
        return work / name

    if "demonstrations" not in run:
        if not (work / "start" / "w").exists():
            begin(work / "start", given.seed)
        improved(work / "start", 1, tokens)
        note("demonstrations", scored(work / "start", "g1"))
    for arm, skip in (("rising", "gate"), ("fixed", "gate,discover")):
        if arm not in run:
            log = improved(folder := copy("start", arm), last, tokens, skip)
            note(arm, scored(folder, f"g{last}") | {"log": log[2:]})
    if "gate" not in run:
        note("gate", judged(work / "rising", f"g{last}"))
    if "new policy" not in run:
        change_policy(folder := copy("rising", "changed"))
        note("new policy", scored(folder, f"g{last}"))
    for later in (last + 1, last + 2):
        if (name := f"new policy, g{later}") not in run:
            improved(work / "changed", later, tokens)
            note(name, scored(work / "changed", f"g{later}"))
    if "second gate" not in run:
        note("second gate", judged(work / "changed", f"g{last + 2}"))
    if "grpo" not in run:
        config = (folder := copy("start", "grpo")) / "w" / "pawl.toml"
        config.write_text(config.read_text().replace('# method = "passing"', 'method = "grpo"'))
        log = improved(folder, last, tokens)
        note("grpo", scored(folder, f"g{last}") | {"log": log[2:]})
    saved = RESULTS / "shop_learning.json"
    earlier = json.loads(saved.read_text())["runs"] if saved.exists() else {}
    save("shop_learning", {"runs": earlier | {f"seed {given.seed}": run}})


if __name__ == "__main__":
    main()
