"""Measures how long a task takes a pair, with its tools and its checker."""

import json
import time
from collections.abc import Sequence
from typing import NamedTuple

from pawl.core.digests import digest
from pawl.core.tasks import Task
from pawl.rollout.episode import ScoredEpisode
from pawl.rollout.runner import RolloutRunner

# Earlier batches that were so many times slower than a wider one waited for a model to load.
_WARMING_UP = 2


class TimedRun(NamedTuple):
    episodes: list[ScoredEpisode]
    seconds: float
    """For each task."""


def timed_run(
    runner: RolloutRunner,
    pair: str,
    tasks: Sequence[Task],
    doing: str,
    *,
    check: bool = True,
    afresh: bool = False,
) -> TimedRun:
    """Runs the pair, and returns its pace over this batch and the earlier ones that were timed.

    The pace is cached, since a cached episode or score takes no time. It is fitted by least
    squares, so a narrow batch, which leaves an executor half idle, counts little. With `afresh` the
    earlier batches are forgotten, and nothing is read back.
    """
    mixture = runner.mixtures(pair)
    names = [runner.pin] if runner.pin else mixture.names
    setting = [runner.executor.identity.digest(), runner.width, check and runner.checker.identity]
    key = digest(["pace", setting, [mixture.identity(name) for name in names]])
    products, squares, seed = json.loads(runner.cache.get(key) or "[0, 0, 0]")
    if afresh:
        products, squares, seed = 0, 0, seed + 1
    began = time.monotonic()
    episodes = runner.run(pair, tasks, doing, check=check, seed=seed if afresh else 0)
    if played := sum(not each.cached for each in episodes):
        seconds = time.monotonic() - began
        if played**2 >= squares > 0 and products / squares > _WARMING_UP * seconds / played:
            products, squares = 0, 0
        products, squares = products + played * seconds, squares + played**2
        runner.cache.put(key, json.dumps([products, squares, seed]).encode())
    if squares:
        return TimedRun(episodes, products / squares)
    return TimedRun(episodes, sum(each.seconds for each in episodes) / len(tasks) / runner.width)
