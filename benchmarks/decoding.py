"""What a hybrid's cache and sampling cost: python -m benchmarks.decoding [--out FILE]

Times are the process's CPU seconds, or wall seconds on a GPU, and are medians of three rounds.
"""

import argparse
import json
import random
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch

from benchmarks.records import RESULTS, stamped
from pawl.core.executors import Prompt
from pawl.core.harness import Sampling
from pawl.engine.batch_sampling import choose_at_once
from pawl.engine.engine import Engine
from pawl.engine.files import locate
from pawl.engine.sampling import TokenDraw, choose_by_row
from pawl.engine.settings import EngineSettings
from tests import families

ROUNDS = 3
ON_GPU = torch.cuda.is_available()
_clock = time.perf_counter if ON_GPU else time.process_time


def seconds(work: Callable[[], object]) -> float:
    started = _clock()
    work()
    return _clock() - started


def growth(family: str, prompt_tokens: int, scratch: Path) -> dict[str, Any]:
    """Times one reply of 100 tokens and one of 1,000, each to a prompt that is not cached."""
    base = families.model_folder(scratch, family)
    engine, chance = Engine(locate(str(base)), None, EngineSettings(threads=1)), random.Random(0)
    engine.chat.stops = set()

    def reply(length: int) -> None:
        asked = Prompt((), Sampling(temperature=0, top_p=1, max_tokens=length))
        engine.submit_ids(chance.choices(range(5, 300), k=prompt_tokens), asked)
        while not (finished := engine.advance()):
            pass
        assert len(finished[0][1].token_ids) == length

    times: dict[int, list[float]] = {100: [], 1000: []}
    computed = {}
    reply(10)
    for _ in range(ROUNDS):
        for length, taken in times.items():
            before = engine.computed_tokens
            taken.append(seconds(partial(reply, length)))
            computed[length] = engine.computed_tokens - before
    ratios = [long / short for short, long in zip(*times.values(), strict=True)]
    found = {"computed_tokens": computed, "seconds": times, "ratio": median(ratios)}
    return {"family": family, "prompt_tokens": prompt_tokens} | found


def sampling(spread: float, rows: int = 256, vocabulary: int = 151_936) -> dict[str, float]:
    """Times a step with top-p 0.9, on normal logits whose standard deviation is `spread`."""
    chance = np.random.default_rng(0)
    logits = torch.from_numpy(spread * chance.standard_normal((rows, vocabulary), np.float32))
    logits = logits.cuda() if ON_GPU else logits
    draws = [TokenDraw(None, [], 1.0, 0.9, tuple(chance.random(2))) for _ in range(rows)]
    ways = {"by_row": lambda: choose_by_row(logits.cpu().numpy(), None, draws)}
    if ON_GPU:
        ways["at_once"] = lambda: choose_at_once(logits, None, draws)
    times = {name: median(seconds(way) for _ in range(ROUNDS)) for name, way in ways.items()}
    return {"spread": spread} | times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=RESULTS / "decoding.json")
    out = parser.parse_args().out
    cases = [("qwen3.5", 10), ("qwen3.5", 1000), ("granite4-hybrid", 10)]
    with tempfile.TemporaryDirectory() as scratch:
        result = {"growth": [growth(*case, Path(scratch)) for case in cases]}
    result["sampling"] = [sampling(spread) for spread in (1, 3)]
    out.write_text(json.dumps(stamped(result), indent=1) + "\n", encoding="utf-8")
    for row in [*result["growth"], *result["sampling"]]:
        print(json.dumps({name: value for name, value in row.items() if name != "seconds"}))


if __name__ == "__main__":
    main()
