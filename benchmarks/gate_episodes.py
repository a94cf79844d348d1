"""Counts the episodes of one look at 1,000 sealed SNIPS tasks, with and without stopping early.

python -m benchmarks.gate_episodes DATA [--seeds 5]

The workspace, the gate and every guard are the real ones, and the models are scripted. The live
pair is right on half of the tasks. The candidate loses a tenth of those, and gains 25 points in
all. Where it has new weights, its harness alone gains 10.
"""

import argparse
import json
import random
import shutil
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks.records import save
from pawl import Workspace
from pawl.core.executors import Prompt
from pawl.core.pairs import Adapter
from pawl.project.sets import load_set
from pawl.store.events import CommitEvent
from pawl.testing import ScriptedExecutor, override

SEALED, OTHERS = 1000, 2333
PROMPT = "A long prompt."
# A pair is right on the tasks whose lot, from 0 to 1, falls in its range.
RIGHT = {"live": (0, 0.5), "harness": (0.03, 0.63), "candidate": (0.05, 0.8)}


class Model:
    """Answers as the pair that the prompt is from, and counts its episodes by pair and by set."""

    def __init__(self, calls: dict[str, Any], sets: dict[str, str], seed: int, arm: bool) -> None:
        self.calls, self.sets, self.seed, self.arm = calls, sets, seed, arm
        self.tools = sorted({call["name"] for call in calls.values()})
        self.episodes = Counter[str]()

    def reply(self, prompt: Prompt) -> str:
        pair = "candidate" if prompt.adapter else "live"
        if PROMPT in prompt.messages[0].content and not prompt.adapter:
            pair = "harness" if self.arm else "candidate"
        said = next(m.content for m in prompt.messages if m.role == "user")
        is_task = said in self.calls and prompt.messages[-1].role == "user"
        self.episodes[f"{self.sets.get(said, 'practice') if is_task else 'probes'} {pair}"] += 1
        if not is_task:
            return "Done."
        name, arguments = self.calls[said]["name"], json.loads(self.calls[said]["arguments"])
        chance, (low, high) = random.Random(f"{self.seed} {said}"), RIGHT[pair]
        if not low <= chance.random() < high:  # An argument is left out, or the tool is wrong.
            arguments = dict(list(arguments.items())[1:])
            if chance.random() < 0.2:
                name, arguments = chance.choice([tool for tool in self.tools if tool != name]), {}
        return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def prepare(data: Path, folder: Path) -> tuple[dict[str, Any], dict[str, str]]:
    """Makes the workspace `folder/app`. Gives each request's right call, and its set."""
    lines = (data / "snips/train.jsonl").read_text(encoding="utf-8").splitlines()
    rows = {json.loads(line)["messages"][0]["content"]: line for line in lines}
    chosen = random.Random(0).sample(list(rows.values()), SEALED + OTHERS)
    for name, part in (("sealed.jsonl", chosen[:SEALED]), ("data.jsonl", chosen[SEALED:])):
        (folder / name).write_text("\n".join(part), encoding="utf-8")
    (base := folder / "base").mkdir()  # It is never loaded.
    (base / "config.json").write_text("{}")
    (base / "model.safetensors").touch()
    given = {"sealed": folder / "sealed.jsonl", "tools": data / "snips/tools.json", "base": base}
    with Workspace.init(folder / "app", folder / "data.jsonl", **given) as workspace:
        held = {name: load_set(workspace._store, name) for name in ("dev", "sealed")}
    calls = {s: json.loads(r)["messages"][1]["tool_calls"][0]["function"] for s, r in rows.items()}
    return calls, {task.request.user_text(): name for name in held for task in held[name]}


def with_weights(workspace: Workspace, like: str) -> str:
    store, pairs = workspace._store, workspace._pairs
    adapter = store.put_adapter(Adapter({}, b"no weights"))
    pair = pairs.put(pairs.get(like).base, pairs.harness(like), {"default": adapter})
    store.history.append(CommitEvent(pair=pair, from_=like), blobs=pairs.blobs(pair))
    return pair


def look(app: Path, model: Model, *, stop_early: bool) -> dict[str, Any]:
    with override(ScriptedExecutor(model.reply)), Workspace(app) as workspace:
        if not stop_early:
            text = (app / "contract.toml").read_text()
            (app / "contract.toml").write_text(text.replace("early = true", "early = false"))
            workspace.accept_contract()
        (app / "harness" / "prompt.md").write_text(PROMPT)
        pair = workspace.commit()
        verdict = workspace.gate(with_weights(workspace, pair) if model.arm else pair)
    off_dev = sum(count for key, count in model.episodes.items() if not key.startswith("dev "))
    return {"verdict": verdict.verdict, "off_dev": off_dev, "episodes": dict(model.episodes)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    given = parser.parse_args()
    result: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as scratch:
        calls, sets = prepare(given.data, folder := Path(scratch))
        for name, arm in (("a new harness", False), ("new weights and their harness alone", True)):
            result[name] = []
            for seed, stop_early in [(0, False), *((n, True) for n in range(given.seeds))]:
                app = shutil.copytree(folder / "app", folder / "copy")
                found = look(app, Model(calls, sets, seed, arm), stop_early=stop_early)
                result[name].append({"seed": seed, "stop_early": stop_early} | found)
                print(name, result[name][-1], flush=True)
                shutil.rmtree(app)
    save("gate_episodes", result)


if __name__ == "__main__":
    main()
