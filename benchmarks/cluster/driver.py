"""The driver's own work in a whole generation, as the tasks grow, with no model and no Ray.

python -m benchmarks.cluster.driver [TASKS ...]
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.cluster import stand_ins
from benchmarks.records import save
from pawl.core.executors import TrainResult
from pawl.core.pairs import Adapter
from pawl.engine.sampling import sample
from pawl.improve.journal import Journal
from pawl.store.store import Store
from pawl.testing import override

SIZES = (2_500, 20_000)
VOCABULARY = 151_936


class Idle:
    def __init__(self, store: Store) -> None:
        self._store = store

    def estimate(self, lessons: Any, recipe: Any) -> float:
        return 1e-4 * len(lessons)

    def train(self, lessons: Any, recipe: Any, **_: Any) -> TrainResult:
        adapter = self._store.put_adapter(Adapter({}, b"weights"))
        return TrainResult(
            adapter=adapter, rows=len(lessons), dropped=0, tokens=1, seconds=1, loss=0
        )


def generation(count: int) -> dict[str, Any]:
    """Half of the references are taught, and the others must be found by attempts."""
    seconds, once, executor = Counter[str](), Journal.once, stand_ins.Instant()

    def timed(journal: Journal, stage: str, *rest: Any) -> Any:
        began, before = time.process_time(), seconds.total()
        result = once(journal, stage, *rest)
        seconds[stage] += time.process_time() - began - (seconds.total() - before)
        return result

    with (
        tempfile.TemporaryDirectory() as folder,
        stand_ins.make(Path(folder), count, f"tasks = {count}", teach=count // 2) as workspace,
        override(executor, Idle),
        patch.object(Journal, "once", timed),
    ):
        began = time.process_time()
        [row] = workspace.improve()
        total = time.process_time() - began
        seconds["between stages"] = total - seconds.total()  # type: ignore[assignment]
        files = (workspace.path / ".pawl").rglob("*")
        return {
            "released": row.released,
            "episodes": next(executor._tickets),
            "seconds": round(total, 1),
            "stages": {stage: round(spent, 1) for stage, spent in seconds.items() if spent >= 0.05},
            "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
            "store_mb": sum(file.stat().st_size for file in files if file.is_file()) // 2**20,
        }


def drawing() -> float:
    """Milliseconds to draw one free token of a large vocabulary, on a CPU."""
    random = np.random.default_rng(0)
    logits, began = random.normal(size=VOCABULARY).astype(np.float32), time.process_time()
    for _ in range(1000):
        shifted = logits - logits.max()
        np.exp(shifted).sum()
        sample(shifted, 1, 1, random)
    return round(time.process_time() - began, 2)


def main(*sizes: str) -> None:
    if len(sizes) == 1:
        print(json.dumps(generation(int(sizes[0]))))
        return
    result = {}
    for size in map(str, sizes or SIZES):  # A process each, for the sake of the peak.
        command = [sys.executable, "-m", "benchmarks.cluster.driver", size]
        result[size] = json.loads(subprocess.check_output(command))
        print(size, result[size], flush=True)
    save("driver", {"by_tasks": result, "ms_to_draw_a_token": drawing()})


if __name__ == "__main__":
    main(*sys.argv[1:])
