"""The registry at scale, and a specialist's way from one workspace to another.

python -m benchmarks.registry list                      1,000 specialists, listed by the command
python -m benchmarks.registry memory                    a server's memory, by adapters in use
python -m benchmarks.registry train --work DIR --data CSV   trains and publishes a specialist
python -m benchmarks.registry join --work DIR --into WORKSPACE   pulls, gates and releases it
"""

import argparse
import csv
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from benchmarks.records import RESULTS, save
from pawl import Workspace
from pawl.agent.turns import TurnRequest
from pawl.cli.terminal import progress
from pawl.core.digests import digest_bytes
from pawl.core.errors import InputError
from pawl.core.users import PersonalAdapter
from pawl.engine.peft_layout import CONFIG, WEIGHTS
from pawl.personal.examples import user_request
from pawl.project.personal import compatibility_key
from pawl.registry.registry import Card, Claim, FileInfo, Registry, Slot
from pawl.store.users import user_store

INTENTS = ("card_arrival", "exchange_rate", "change_pin", "request_refund", "terminate_account")
ROUNDS = 5


def listing() -> dict:
    def seconds(*arguments: str) -> float:
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "pawl", *arguments], check=True, capture_output=True)
        return time.perf_counter() - started

    files = dict.fromkeys(("hcp.toml", CONFIG, WEIGHTS), FileInfo(sha256="0" * 64, size=1))
    claim = Claim(verdict="pass", tasks=200, before=0.4, after=0.9, p_value=1e-9)
    shared = {"owner": "A team", "licence": "MIT", "model": "a/b", "base": "0" * 64, "files": files}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "cards").mkdir()
        for n in range(1000):
            about = {"name": f"s{n}", "description": "What it is for. " * 8, "published": "2026"}
            card = Card(format=1, evidence=claim, **about, **shared)
            Path(folder, Slot(card.name, 1, card.digest()).file).write_bytes(card.to_bytes())
        assert len(Workspace.published(folder)) == 1000
        runs = [
            (seconds("registry", "list", "--registry", folder), seconds("--version"))
            for _ in range(ROUNDS)
        ]
    listed, bare = map(statistics.median, zip(*runs, strict=True))
    return {"seconds": listed, "seconds_of_version": bare, "ratio": listed / bare}


def memory(base: str | None) -> dict:
    """Each of 64 users has an adapter of rank 16. More and more of them are answered."""
    import torch

    from pawl.engine import lora

    def megabytes() -> int:
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        return pages * 4096 // 2**20

    with tempfile.TemporaryDirectory() as folder:
        (data := Path(folder, "rows.csv")).write_text(
            "question,answer\n" + "".join(f"{n},{n}\n" for n in range(99))
        )
        with Workspace.init(Path(folder, "app"), data, max_tokens=1, base=base) as workspace:
            runtime, live = workspace._runtime, workspace.resolve("live")
            footing = compatibility_key(runtime.pairs, live, "default")
            network, found = runtime.models.engine.network, {}

            def give(users: range) -> int:
                for n in users:
                    with torch.no_grad():
                        adapter = lora.encode(lora.trainable({}, network, 16, n), network)
                    own = user_store(runtime.store.path, str(n))
                    made = {"adapter": own.put_adapter(adapter), "footing": footing, "at": ""}
                    own.release(str(n), PersonalAdapter(verdict="pass", clauses=(), **made))
                return len(adapter.weights) // 2**20

            with workspace._service() as service:

                def answer(count: int) -> int:
                    for n in range(count):
                        service.submit(TurnRequest(user_request("Hello."), user=str(n))).result()
                    return megabytes()

                found["adapter_mb"] = give(range(4))
                found["4 kept, 4 used"] = answer(4)
                give(range(4, 64))
                for count in (4, 16, 32, 64):
                    found[f"64 kept, {count} used"] = answer(count)
    return found


def train(work: Path, data: Path, base: str | None) -> dict:
    """The publisher and the receiver get different rows. A stopped run resumes."""
    by_intent = defaultdict(list)
    with data.open(encoding="utf-8") as file:
        for row in csv.reader(file):
            by_intent[row[1]].append(row)
    work.mkdir(parents=True, exist_ok=True)
    rows = [random.Random(0).sample(by_intent[intent], 90) for intent in INTENTS]
    for name, part in (("theirs", slice(50)), ("ours", slice(50, 70)), ("sealed", slice(70, 90))):
        with (work / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(
                [("text", "intent"), *(r for own in rows for r in own[part])]
            )
    if not (folder := work / "publisher").exists():
        Workspace.init(folder, work / "theirs.csv", specialist="banking", base=base).close()
    with Workspace(folder, progress=progress) as theirs:
        if len(theirs.log()) == 1:
            theirs.improve(tokens=22_000, skip="discover,attempt,audit,search")
        row = theirs.log()[-1]
        about = "Sorts a bank's customer's question by its intent."
        found = theirs.publish(
            "banking", work / "registry", owner="benchmark", licence="CC-BY-4.0", description=about
        )
    return {"verdict": row.verdict, "card": found.card.to_json()}


def join(work: Path, into: Path) -> dict:
    with Workspace(into, progress=progress) as ours:

        def weights() -> dict[str, str]:
            parts = ours._pairs.get(ours.resolve("live"))
            stored = {name: ours._store.get_adapter(a) for name, a in parts.adapters.items()}
            return {name: digest_bytes(adapter.weights) for name, adapter in stored.items()}

        before, refused = weights(), refusals(work / "registry", ours)
        files = {"data": work / "ours.csv", "sealed": work / "sealed.csv"}
        pulled = ours.pull("banking", work / "registry", **files)
        verdict = ours.approve(pulled.pair)
        after = weights()
        return {
            "specialists": [part.name for part in ours.show().specialists],
            "verdict": verdict.verdict,
            "released": ours.resolve("live") == pulled.pair,
            "clauses": {c.name: f"{c.verdict}: {c.reason}" for c in verdict.clauses if c.applies},
            "adapters_unchanged": [name for name in before if before[name] == after.get(name)],
            "adapters_changed": [name for name in before if before[name] != after.get(name)],
            "refused": refused,
            "verify": ours.verify(),
        }


def refusals(source: Path, ours: Workspace) -> dict[str, str]:
    from safetensors.torch import load, save

    registry = Registry(str(source))
    good = registry.find("banking")
    files = {name: registry.fetch(good, name) for name in good.card.files}
    tensors = load(files[WEIGHTS])
    next(iter(tensors.values()))[0, 0] = float("nan")
    pickled = {name.replace(".safetensors", ".bin"): data for name, data in files.items()}
    cases = {
        "other-base": (files, {"base": "f" * 64, "model": "HuggingFaceTB/SmolLM2-360M-Instruct"}),
        "nan": (files | {WEIGHTS: save(tensors)}, {}),
        "altered": (files, {}),
        "pickled": (pickled, {}),
    }
    said = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, (held, changes) in cases.items():
            parts = {
                f: FileInfo(sha256=digest_bytes(data), size=len(data)) for f, data in held.items()
            }
            card = good.card.model_copy(update={"name": name, "files": parts} | changes)
            if name == "altered":
                held = held | {WEIGHTS: held[WEIGHTS][:-4] + b"\0\0\0\1"}
            Registry(folder).publish(card, held)
            try:
                said[name] = f"admitted as {ours.pull(name, folder).pair}"
            except InputError as error:
                said[name] = error.cause
    return said


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("list", "memory", "train", "join"))
    parser.add_argument("--work", type=Path, default=Path("registry-benchmark"))
    parser.add_argument("--into", type=Path, help="It is changed, so give a copy.")
    parser.add_argument("--data", type=Path, help="Banking77's train.csv, for `train`")
    parser.add_argument("--base")
    given = parser.parse_args()
    result = {
        "list": listing,
        "memory": lambda: memory(given.base),
        "train": lambda: train(given.work, given.data, given.base),
        "join": lambda: join(given.work, given.into),
    }[given.part]()
    print(json.dumps(result, indent=1))
    file = RESULTS / "registry.json"
    earlier = json.loads(file.read_text())["parts"] if file.exists() else {}
    save("registry", {"parts": earlier | {given.part: result}})


if __name__ == "__main__":
    main()
