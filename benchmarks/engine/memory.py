"""Memory with many adapters, and growth with the number of tasks."""

from pathlib import Path

from benchmarks.engine import workloads
from benchmarks.engine.sides import Side
from benchmarks.engine.workloads import Setup, Work


def measure(setup: Setup, data: Path) -> dict[str, object]:
    def alone(work: Work, **options: int) -> dict[str, float]:
        side = Side("Pawl", "ours.Pawl", **options)
        side.start(setup, work)
        side.run(work)
        return {"seconds": side.seconds[0], "peak_mb": side.stop()}

    return {
        "16 adapters, 32 requests": alone(workloads.unrelated(32, 48, 16)[0], adapters=16),
        "256 tasks": alone(workloads.unrelated(256, 4, 2)[0]),
        "2,560 tasks": alone(workloads.unrelated(2560, 4, 2)[0]),
    }
