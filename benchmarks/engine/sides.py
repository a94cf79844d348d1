"""Each side lives in a process of its own, so that its peak memory is its own."""

import importlib
import multiprocessing
import re
import resource
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.engine.workloads import Generate, Setup, Work

_side: Any = None


class Side:
    def __init__(self, name: str, kind: str, **options: Any) -> None:
        """`kind`: `module.Class` in this package. Sides of one name are one peer's settings."""
        self.name, self.options, self._kind = name, options, kind

    def start(self, setup: Setup, work: Work) -> None:
        self.seconds: list[float] = []
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._pool.submit(_start, self._kind, setup, self.options, work).result()

    def run(self, work: Work) -> None:
        self.seconds.append(self._pool.submit(_run, work).result())

    def stop(self) -> float:
        """Its peak memory, in megabytes."""
        with self._pool:
            return self._pool.submit(_stop).result()


def peak_mb() -> float:
    # On Linux, ru_maxrss begins at the parent's size.
    if (status := Path("/proc/self/status")).exists():
        return int(re.findall(r"VmHWM:\s*(\d+)", status.read_text())[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def _start(kind: str, setup: Setup, options: dict[str, Any], work: Work) -> None:
    global _side
    module, _, name = kind.partition(".")
    _side = getattr(importlib.import_module(f"benchmarks.engine.{module}"), name)(setup, **options)
    small = [100, 101, 102]
    warm_up = (
        Generate([small], 2) if isinstance(work, Generate) else replace(work, rows=[(small,) * 2])
    )
    # A GPU loads its kernels and grows its memory on first use, so it warms up on real work.
    _side.run(work if setup.on_gpu else warm_up)


def _run(work: Work) -> float:
    return float(_side.run(work))


def _stop() -> float:
    peak = getattr(_side, "peak_mb", peak_mb)()
    getattr(_side, "close", lambda: None)()
    return float(peak)
