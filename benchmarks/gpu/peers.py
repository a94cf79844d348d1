"""The engine against transformers and TRL, on the shape of Qwen3-8B with random weights.

The work is random tokens in the shapes of `benchmarks.engine`. One side at a time has the GPU, and
a side that fails is recorded and passed over.
"""

import argparse
import json
import random
import sys
import tempfile
import traceback
from pathlib import Path
from statistics import median
from typing import Any

import torch
import transformers

from benchmarks.engine import machine
from benchmarks.engine.sides import Side
from benchmarks.engine.workloads import BATCH, Generate, Setup, Train, Work
from benchmarks.records import stamped
from tests import tiny

EIGHT_B = {
    "vocab_size": 151_936,
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
}
TINY = tiny.ARCHITECTURES["qwen3"] | {"vocab_size": 512}
ROUNDS = 3
"""The first only warms a side up."""


def save_base(folder: Path, sizes: dict[str, Any]) -> Path:
    transformers.logging.disable_progress_bar()
    config = transformers.Qwen3Config(**sizes, eos_token_id=2, pad_token_id=0)
    torch.manual_seed(0)
    with torch.device("cuda" if machine.ON_GPU else "cpu"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.cpu().save_pretrained(folder, max_shard_size="100GB")
    tiny.tokenizer().save_pretrained(folder)
    torch.cuda.empty_cache()
    return folder


def workloads(shrink: int) -> dict[str, list[Work]]:
    """Every length and count is divided by `shrink`."""
    chance = random.Random(0)

    def rows(count: int, shared: int, own: int) -> list[list[int]]:
        prefix = chance.choices(range(5, 500), k=shared // shrink)
        tails = (chance.choices(range(5, 500), k=own // shrink) for _ in range(-(-count // shrink)))
        return [prefix + tail for tail in tails]

    kinds = {
        "attempts": lambda: Generate(rows(32, 870, 20), 24 // shrink, samples=4, temperature=1.0),
        "unrelated": lambda: Generate(rows(32, 0, 64), 64 // shrink),
        "one-stream": lambda: Generate(rows(1, 0, 16), 64 // shrink),
        "training": lambda: Train([(ids, [7] * 6) for ids in rows(128, 24, 16)]),
        "shared-prefix": lambda: Train([(ids, [7] * 6) for ids in rows(32, 400, 16)]),
    }
    return {name: [make() for _ in range(ROUNDS)] for name, make in kinds.items()}


def sides(shrink: int) -> list[tuple[Side, list[str]]]:
    """Returns each side with its work. Pawl is the first."""
    generating, rows = ["attempts", "unrelated", "one-stream"], 128 // shrink
    plain = {"kind": "transformers_sides.Generating", "batch": rows}
    paged = {"page": 16, "requests": rows, "rows": rows, "tokens": 8192 // shrink}
    return [
        (Side("Pawl", "ours.Pawl"), [*generating, "training", "shared-prefix"]),
        (Side("transformers + PEFT", merged=False, **plain), generating),
        (Side("TRL", "transformers_sides.Trl", batch=BATCH), ["training"]),
        # The activations of a whole batch of such rows would not fit in 80 GB.
        (Side("TRL", "transformers_sides.Trl", batch=4), ["shared-prefix"]),
        (Side("transformers, merged", merged=True, **plain), generating),
        (Side("continuous batching", "transformers_sides.Continuous", **paged), ["attempts"]),
    ]


def measure(side: Side, setup: Setup, works: dict[str, list[Work]]) -> dict[str, list[float]]:
    seconds = {}
    try:
        side.start(setup, next(iter(works.values()))[0])  # This runs the first round.
        for n, (name, rounds) in enumerate(works.items()):
            for work in rounds[0 if n else 1 :]:
                side.run(work)
            seconds[name] = side.seconds[1 - ROUNDS :]
    except Exception:
        traceback.print_exc()
    finally:
        side.stop()
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the file of results, which grows side by side")
    parser.add_argument("--tiny", action="store_true", help="a tiny model, and less work")
    given = parser.parse_args()
    sizes, shrink = (TINY, 8) if given.tiny else (EIGHT_B, 1)
    works, rows, ours = workloads(shrink), [], {}
    with tempfile.TemporaryDirectory() as scratch:
        setup = machine.prepare(save_base(Path(scratch, "base"), sizes), Path(scratch), adapters=1)
        print(f"{'':22}{'':15}{'seconds':>9}{'Pawl is faster by':>19}")
        for side, names in sides(shrink):
            found = measure(side, setup, {name: works[name] for name in names})
            ours = found if side.name == "Pawl" else ours
            for name in names:
                seconds, own = found.get(name), ours.get(name)
                ratio = median(seconds) / median(own) if seconds and own else None
                rows.append({"side": side.name, "work": name, "seconds": seconds, "ratio": ratio})
                taken = f"{median(seconds):.3f}" if seconds else "failed"
                print(f"{side.name:22}{name:15}{taken:>9}{f'{ratio:.2f}' if ratio else '':>19}")
            result = stamped({"sizes": sizes, "peer_dtype": setup.peer_dtype, "rows": rows})
            given.out.write_text(json.dumps(result, indent=1) + "\n", encoding="utf-8")
    return 0 if all(row["seconds"] for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
