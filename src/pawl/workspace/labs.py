"""Hands the loop all that it may touch."""

from functools import cache
from typing import TYPE_CHECKING

from pawl.core.progress import Progress
from pawl.improve.lab import Dev, Lab
from pawl.workspace.runtime import Runtime
from pawl.workspace.sets import load_set

if TYPE_CHECKING:
    pass


def make_lab(runtime: Runtime, progress: Progress) -> Lab:
    return Lab(
        taught=[task for task in load_set(runtime.store, "practice") if task.taught],
        dev=Dev(runtime.trial("episodes", progress), load_set(runtime.store, "dev")),
        pairs=runtime.pairs,
        trainer=runtime.trainer(),
        dialect=runtime.executor.dialect,
        embedders=runtime.embedder,
        embedder=cache(runtime.preferred_embedder),
        settings=runtime.config.improve,
        progress=progress,
    )
