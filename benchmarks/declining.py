"""Measures how often a trained pair declines, on requests that its tools do and do not fit.

    python -m benchmarks.declining DATA WORK [--test] [--seed N] [ARM ...]

SNIPS gives the tools and the requests in scope, and CLINC150's `oos` rows those outside it. Each
arm trains SmolLM2-135M for one generation on the same rows and tokens:

    must-call   `tool_choice = "required"`, so it neither learns to decline nor may
    default     the rows have no decline, so Pawl adds unrelated requests of its own
    own-rows    one row in ten is from CLINC150's `oos_train`, with no call as its answer

It scores on a cut of SNIPS's training file and on `oos_val`, or with `--test` on the test files.
"""

import argparse
import json
import random
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks import records
from benchmarks.evidence import snips
from pawl import Workspace
from pawl.core.messages import DECLINE
from pawl.harness.hcp.storage import read_hcp, write_folder

ARMS = ("must-call", "default", "own-rows")
_ROWS, _OWN, _SEALED, _SCORED = 540, 60, 30, 150
_TOKENS = 32_000


def outside(data: Path, part: str) -> list[Any]:
    rows = json.loads((data / "clinc150/data_full.json").read_text(encoding="utf-8"))[part]
    no_call = {"role": "assistant", "tool_calls": []}
    return [{"messages": [{"role": "user", "content": text}, no_call]} for text, _ in rows]


def write(file: Path, rows: Sequence[Any]) -> Path:
    file.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return file


def trained(arm: str, data: Path, folder: Path, rows: Sequence[Any], seed: int) -> Workspace:
    """Returns the arm's workspace, which is trained only the first time."""
    if (folder / "work").exists():
        workspace = Workspace(folder / "work")
    else:
        own = outside(data, "oos_train")[:_OWN] if arm == "own-rows" else []
        workspace = Workspace.init(
            folder / "work",
            write(folder / "rows.jsonl", [*rows[:_ROWS], *own]),
            sealed=write(folder / "sealed.jsonl", rows[_ROWS : _ROWS + _SEALED]),
            tools=data / "snips/tools.json",
            seed=seed,
        )
        with (workspace.path / "pawl.toml").open("a") as settings:
            settings.write('embedder = ""\n')
        if arm == "must-call":
            _require_a_call(workspace)
    if len(workspace.log()) == 1:
        workspace.improve(tokens=_TOKENS, skip="discover,attempt,audit,gate")
    return workspace


def _require_a_call(workspace: Workspace) -> None:
    harness = read_hcp(workspace.path / "harness")
    provider = harness.equipment.provider.model_copy(update={"tool_choice": "required"})
    equipment = harness.equipment.model_copy(update={"provider": provider})
    write_folder(harness.model_copy(update={"equipment": equipment}), workspace.path / "harness")
    workspace.commit()


def scored(workspace: Workspace, file: Path) -> dict[str, Any]:
    pair = workspace.log()[-1].best
    assert pair is not None
    episodes = sorted(workspace.eval(file, pair).tasks, key=lambda each: each.id)
    return {
        "tasks": len(episodes),
        "right": sum(each.score == 1 for each in episodes),
        "declined": sum(each.answer.content == DECLINE for each in episodes),
        "by_task": "".join(str(int(each.score == 1)) for each in episodes),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("arms", nargs="*", default=ARMS)
    parser.add_argument("--test", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_intermixed_args()
    rows, chance = snips.deal(given.data), random.Random(0)
    sets = {"in_scope": rows.cut[:_SCORED], "out_of_scope": outside(given.data, "oos_val")}
    if given.test:
        sets = {
            "in_scope": chance.sample(snips.read(given.data / "snips/test.jsonl"), _SCORED),
            "out_of_scope": chance.sample(outside(given.data, "oos_test"), _SCORED),
        }
    results = {}
    for arm in given.arms:
        (folder := given.work / f"{arm}-{given.seed}").mkdir(parents=True, exist_ok=True)
        began = time.process_time()
        with trained(arm, given.data, folder, rows.distinct, given.seed) as workspace:
            results[arm] = {
                name: scored(workspace, write(folder / f"{name}.jsonl", part))
                for name, part in sets.items()
            }
        print(arm, json.dumps(results[arm]), f"{time.process_time() - began:.0f} s", flush=True)
    if given.test:
        records.save(f"declining-{given.seed}", {"tokens": _TOKENS, "arms": results})


if __name__ == "__main__":
    main()
