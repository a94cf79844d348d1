"""The engine against its peers: python -m benchmarks.engine DATA [WORK ...]

All sides of a piece of work take turns, round by round. A peer runs its first round in each of its
settings, and the rest in the best of them.

How the peers are set up:

- Every side writes the same number of tokens, with no constraint, from a cold cache. Ratios are
  taken within each round.
- On the long shared prompt, `generate` is timed on one batch of 4 and continuous batching on 16
  rows. Both are scaled to all 128, and continuous batching pays for the prefix once.
- llama-server is taken from the PATH, and has a merged model and its prompt cache. For the stored
  results its `libggml-cpu` was built for the processor, since a build without AVX2 is far slower.
- TRL has completion-only loss, rows grouped by length, no checkpointing, and 16 rows a step, as
  Pawl does. Part of Pawl's gain on short rows is the chat template's own system prompt, which it
  computes once for each batch.

In the stored results, `attempts`, `four-adapters`, `shared-prefix` and `memory` ran Pawl in
float32, and the rest in int8.
"""

import argparse
import json
import shutil
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.engine import in_peft, int8, machine, memory, workloads
from benchmarks.engine.sides import Side
from benchmarks.engine.workloads import Generate, Setup, Work
from benchmarks.records import RESULTS, save
from pawl.engine.chat import ChatTokenizer
from pawl.engine.files import locate
from pawl.project.config import DEFAULT_BASE

Contest = tuple[list[Work], list[Side]]


def generating(batch: int, **options: Any) -> list[Side]:
    return [
        Side(name, "transformers_sides.Generating", batch=batch, merged=merged, **options)
        for name, merged in (("transformers + PEFT", False), ("transformers, merged", True))
    ]


def llama(*settings: dict[str, Any]) -> list[Side]:
    if shutil.which("llama-server") is None:
        print("llama-server is not on PATH, and is left out.")
        return []
    return [Side("llama-server", "llama_server.LlamaServer", **options) for options in settings]


def continuous(*requests: int, rows: int = 16, tokens: int = 256) -> list[Side]:
    kind, options = "transformers_sides.Continuous", {"page": 16, "rows": rows, "tokens": tokens}
    return [Side("continuous batching", kind, requests=n, **options) for n in requests]


def trl(*batches: int) -> list[Side]:
    return [Side("TRL", "transformers_sides.Trl", batch=batch) for batch in batches]


def contests(data: Path, chat: ChatTokenizer) -> dict[str, Callable[[], Contest]]:
    """Pawl is each contest's first side."""
    pawl = lambda name="Pawl", **options: Side(name, "ours.Pawl", **options)  # noqa: E731
    # A GPU is fastest with all rows at once, which would not fit a processor's memory.
    gpu = machine.ON_GPU
    ours = [pawl()] if gpu else [pawl(), pawl("Pawl, without int8", int8=False)]
    batch = workloads.BATCH if gpu else 4
    return {
        "attempts": lambda: (
            workloads.attempts(data, chat),
            [
                *ours,
                *(generating(128) if gpu else generating(4, batches=1)[:1]),
                *(continuous(128, rows=128, tokens=8192) if gpu else continuous(4, 16)),
                *llama({"dtype": "Q8_0", "slots": 8}),
            ],
        ),
        "unrelated": lambda: (workloads.unrelated(32, 64, 64), [*ours, *generating(32)]),
        "one-stream": lambda: (
            workloads.unrelated(1, 16, 64),
            [*ours, *generating(1), *llama({"dtype": "Q8_0", "slots": 1})],
        ),
        "four-adapters": lambda: (
            workloads.unrelated(32, 16, 32),
            [pawl(adapters=4), pawl("Pawl, one adapter")],
        ),
        "training": lambda: (workloads.banking(data, chat, 512), [*ours, *trl(batch)]),
        "shared-prefix": lambda: (workloads.banking(data, chat, 64, 400), [*ours, *trl(batch)]),
    }


def hold(setup: Setup, rounds: list[Work], sides: list[Side]) -> list[dict[str, Any]]:
    running: list[Side] = []
    try:
        if setup.on_gpu:  # Loading takes longer than the work there, and memory is ample.
            with ThreadPoolExecutor() as pool:
                list(pool.map(lambda side: side.start(setup, rounds[-1]), sides))
            rounds = rounds[:-1]  # The last has warmed them up.
        for side in sides:
            running.append(side)
            if not setup.on_gpu:
                side.start(setup, rounds[0])
            side.run(rounds[0])
            if len(same := [other for other in running if other.name == side.name]) > 1:
                running.remove(slower := max(same, key=lambda other: other.seconds))
                slower.stop()
        for work in rounds[1:]:
            for side in running:
                side.run(work)
    finally:
        peaks = [side.stop() for side in running]
    ours = running[0].seconds
    return [
        {
            "side": side.name,
            "options": side.options,
            "seconds": side.seconds,
            # Taken within each round, so that a slow minute of the machine cancels out.
            "ratios": [theirs / own for theirs, own in zip(side.seconds, ours, strict=True)],
            "peak_mb": peak,
        }
        for side, peak in zip(running, peaks, strict=True)
    ]


def show(name: str, rows: list[dict[str, Any]]) -> None:
    def spread(values: list[float]) -> str:
        return f"{median(values):7.2f} ({min(values):.2f} to {max(values):.2f})"

    print(f"\n{name:24}{'seconds':>7}{'Pawl is faster by':>38}{'peak MB':>21}")
    for row in rows:
        times, ratios = spread(row["seconds"]), spread(row["ratios"])
        print(f"  {row['side']:22}{times:28}{ratios:28}{row['peak_mb']:10.0f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds snips/ and banking77/")
    parser.add_argument("work", nargs="*", help="only these; the other results are kept")
    parser.add_argument("--rounds", type=int, default=3, help="of generating, up to 4")
    given = parser.parse_args()
    record = "engine-gpu" if machine.ON_GPU else "engine"
    base, file = locate(DEFAULT_BASE).folder, RESULTS / f"{record}.json"
    results = json.loads(file.read_text())["work"] if given.work and file.exists() else {}
    with tempfile.TemporaryDirectory() as scratch:
        setup = machine.prepare(base, Path(scratch))
        chosen = contests(given.data, ChatTokenizer(base, 0))
        singles = {"memory": memory.measure, "products": int8.products, "error": int8.error}
        singles["in-peft"] = in_peft.compare
        for name in given.work or [*chosen, *singles]:
            if name in singles:
                results[name] = singles[name](setup, given.data)
                print(f"\n{name}: {json.dumps(results[name], indent=2)}", flush=True)
            else:
                rounds, sides = chosen[name]()
                rounds = (
                    rounds[: given.rounds + machine.ON_GPU]
                    if isinstance(rounds[0], Generate)
                    else rounds
                )
                results[name] = hold(setup, rounds, sides)
                show(name, results[name])
            save(record, {"peer_dtype": setup.peer_dtype, "work": results})


if __name__ == "__main__":
    main()
