"""Runs a pair on tasks and scores the episodes. Start at `RolloutRunner.run`.

Every episode and score is cached, so an interrupted run resumes by reading back what it did.
"""

import json
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, Self

from pawl.agent.builtin_tools import builtin_tools_of
from pawl.agent.loop import EpisodeOptions
from pawl.agent.routing.router import Route
from pawl.agent.scheduler import Work, run_all
from pawl.agent.session import Mixture
from pawl.agent.templates import check_tasks
from pawl.agent.tools.toolbox import NoTools, Toolbox
from pawl.core.digests import digest
from pawl.core.episodes import Episode
from pawl.core.errors import InputError, OutageError
from pawl.core.executors import Executor
from pawl.core.harness import Sampling
from pawl.core.progress import Progress
from pawl.core.tasks import UNCHECKED, Checker, Environment, Task
from pawl.core.users import MemorySnapshot
from pawl.rollout.answers import AnswerLog, HeldOutSet
from pawl.rollout.episode import Rollout, ScoredEpisode, mode_of, without_token_ids
from pawl.rollout.scoring import Checks, score_all
from pawl.store.cache import Cache
from pawl.store.store import Store

# Part of every key. Raised when a pair's prompts are written, or its replies read, differently.
_PROMPT_VERSION = 3
_TRIES = 2
# Enough episodes to keep the executor's batches full, and few enough to keep memory flat. One of
# several steps also needs its prefix to stay cached, and with a REPL it holds a process.
_AT_ONCE, _AT_ONCE_WITH_TOOLS = 256, 32
_ROUTED_TOGETHER = 32


@dataclass(frozen=True, slots=True)
class PendingEpisode:
    """An episode that no cache holds, and that must be played."""

    key: str
    pair: str
    task: Task
    setting: EpisodeOptions
    probing: bool


class EpisodeWorkers(Protocol):
    """Other processes that play episodes for a runner, such as Ray's workers."""

    @property
    def size(self) -> int:
        """How many workers play side by side."""

    def takes(self, pair: str) -> bool:
        """Whether its episodes can be played away from this process."""

    def play(
        self, episodes: Iterable[PendingEpisode], at_once: int
    ) -> Iterator[tuple[int, ScoredEpisode, float, int]]:
        """Yields each episode as it ends, with its index, its seconds and its tokens."""


class Application(Protocol):
    """The user's own code, which plays a pair's episodes in place of Pawl's loop."""

    identity: str
    """A digest of what it depends on outside the pair."""
    crashed: dict[str, bytes]
    """The cache for crashes and hangs, whose cause may be gone by the next command."""

    def at_once(self, executor: str) -> int:
        """Returns how many episodes may run together."""

    def play(self, rollout: Rollout, task: Task, options: EpisodeOptions) -> Work[ScoredEpisode]:
        """Returns the coroutine of one episode."""


def _no_environment(name: str) -> Environment:
    raise InputError(f"a task needs the environment {name}, and none is loaded")


@dataclass(frozen=True)
class RolloutRunner:
    """Runs pairs on one executor, and scores them with one checker."""

    executor: Executor
    mixtures: Callable[[str], Mixture]
    checker: Checker
    cache: Cache
    progress: Progress
    toolboxes: Callable[[str], Toolbox] = lambda pair: NoTools()
    environments: Callable[[str], Environment] = _no_environment
    checks: Checks = field(default_factory=Checks)
    pin: str = ""
    """The specialist that answers every turn. Empty: the router chooses."""
    workers: EpisodeWorkers | None = None
    spend: Callable[[int], None] = lambda tokens: None
    """Called with the tokens that the workers computed, which `executor` never sees."""
    answers: AnswerLog | None = None
    applications: Callable[[str], Application | None] = lambda pair: None

    def recording(self, store: Store, name: HeldOutSet) -> Self:
        """Returns a runner that also stores the answers to this set, for reports to read."""
        return replace(self, answers=AnswerLog(store, name))

    def run(
        self,
        pair: str,
        tasks: Sequence[Task],
        doing: str,
        *,
        seed: int = 0,
        sampling: Sampling | None = None,
        avoid: Sequence[Sequence[Episode]] | None = None,
        snapshot: MemorySnapshot | None = None,
        check: bool = True,
        lean: bool = False,
    ) -> list[ScoredEpisode]:
        """Returns a scored episode for each task, in order. `doing` is the line of progress.

        `avoid` has, for each task, the earlier rollouts not to repeat. Every episode starts from
        the memory in `snapshot`, and what it writes there is dropped. Without `check` the tasks are
        probes: nothing is scored, and no tool or environment is run. With `lean` the episodes come
        back without their token ids.
        """
        common = EpisodeOptions(seed, snapshot or MemorySnapshot(), sampling, pin=self.pin)
        options = [replace(common, avoid=a) for a in avoid] if avoid else [common] * len(tasks)
        by_index: dict[int, ScoredEpisode] = {}
        if check:
            check_tasks(self.mixtures(pair).harness, tasks)
        if tasks:  # The first episode may take minutes.
            self.progress.update(doing, 0, f"0/{len(tasks)}")
        for index, each in self._episodes(pair, tasks, options, probing=not check):
            episode = without_token_ids(each.episode) if lean else each.episode
            score = _own_score(each) if check else None
            by_index[index] = replace(each, episode=episode, score=score)
            self.progress.update(doing, len(by_index) / len(tasks), f"{len(by_index)}/{len(tasks)}")
        episodes = [by_index[index] for index in range(len(tasks))]
        if check:
            self._check(tasks, episodes)  # Only now: a model judge may share the executor.
        # Repeats and probes are not what the pair would have served.
        if self.answers and check and not (seed or sampling or avoid or snapshot or lean):
            self.answers.record(pair, self.mixtures(pair), self.pin, tasks, episodes)
        return episodes

    @property
    def width(self) -> int:
        """How many workers share the episodes. A budget in time goes so many times as far."""
        return self.workers.size if self.workers else 1

    def uncached(self, pair: str, tasks: Sequence[Task], seed: int = 0) -> list[Task]:
        """Returns the tasks that `run` would have to play."""
        options = [EpisodeOptions(seed, pin=self.pin)] * len(tasks)
        stored = self.cache.get_many(key for key, _ in self._keys(pair, tasks, options, False))
        return [task for task, found in zip(tasks, stored, strict=True) if found is None]

    def ahead(self, pairs: Sequence[str], tasks: Sequence[Task], doing: str) -> None:
        """Has the workers play several pairs side by side, so that `run` finds them cached."""
        if self.workers is None or len(pairs := list(filter(self.workers.takes, pairs))) < 2:
            return
        options = [EpisodeOptions(pin=self.pin)] * len(tasks)
        missing = {
            key: PendingEpisode(key, pair, task, options[0], probing=False)
            for pair in pairs
            for task, (key, _) in zip(tasks, self._keys(pair, tasks, options, False), strict=True)
            if self.cache.get(key) is None
        }
        at_once = min(self.at_once(pair, tasks) for pair in pairs)
        for count, _ in enumerate(self._play(list(missing.values()), at_once), 1):
            self.progress.update(doing, count / len(missing), f"{count}/{len(missing)}")

    def works(
        self, pair: str, tasks: Sequence[Task], options: Sequence[EpisodeOptions], probing: bool
    ) -> Iterator[Work[ScoredEpisode]]:
        """Yields a coroutine for each task, made when it is needed. No cache is used."""
        executor, mixture = self.executor.identity.digest(), self.mixtures(pair)
        rollout = Rollout(pair, executor, mixture, self.toolboxes(pair), self.environments, probing)
        if app := self.applications(pair):
            yield from (app.play(rollout, *each) for each in zip(tasks, options, strict=True))
            return
        for start in range(0, len(tasks), _ROUTED_TOGETHER):
            group = slice(start, start + _ROUTED_TOGETHER)
            yield from rollout.works(tasks[group], options[group])

    def at_once(self, pair: str, tasks: Sequence[Task]) -> int:
        """Returns how many of these episodes to run together."""
        if app := self.applications(pair):
            return app.at_once(self.executor.identity.digest())
        parts = (s for s in self.mixtures(pair).harness.specialists if self.pin in ("", s.name))
        acts = any(map(builtin_tools_of, parts)) or self.toolboxes(pair).tools
        return _AT_ONCE_WITH_TOOLS if acts or any(task.instance for task in tasks) else _AT_ONCE

    def _check(self, tasks: Sequence[Task], episodes: list[ScoredEpisode]) -> None:
        """Fills in the checker's score for each episode that has none yet."""
        waiting = [n for n, each in enumerate(episodes) if _needs_checker(tasks[n], each)]
        answers = [(tasks[n], episodes[n].episode.answer) for n in waiting]
        scores = score_all(answers, self.checker, self.cache, self.checks, self.progress)
        for n, score in zip(waiting, scores, strict=True):
            if isinstance(score, OutageError):
                episodes[n] = replace(episodes[n], outage=str(score), refused=score.is_refusal)
            else:
                episodes[n] = replace(episodes[n], score=score)

    def _episodes(
        self, pair: str, tasks: Sequence[Task], options: Sequence[EpisodeOptions], probing: bool
    ) -> Iterator[tuple[int, ScoredEpisode]]:
        """Yields the cached episodes, then plays the rest. One with an outage is tried again."""
        missing: dict[int, PendingEpisode] = {}
        keys = list(self._keys(pair, tasks, options, probing))
        cached = self.cache.get_many(key for key, _ in keys)
        crashed = app.crashed if (app := self.applications(pair)) else {}
        for index, ((key, route), found) in enumerate(zip(keys, cached, strict=True)):
            if (stored := found or crashed.get(key)) is None:
                missing[index] = PendingEpisode(key, pair, tasks[index], options[index], probing)
            else:
                seconds, fields, score = json.loads(stored)
                fields |= {"pair": pair, "route": route.why}
                episode = Episode.model_validate(fields)
                yield index, ScoredEpisode(episode, score, seconds, cached=True)
        if missing:
            self.executor.expect_requests(len(missing))
        for _ in range(_TRIES):
            if not (indices := list(missing)):
                return
            at_once = self.at_once(pair, [tasks[n] for n in indices])
            for place, played in self._play(list(missing.values()), at_once):
                if not played.outage:
                    del missing[indices[place]]
                yield indices[place], played

    def _keys(
        self, pair: str, tasks: Sequence[Task], options: Sequence[EpisodeOptions], probing: bool
    ) -> Iterator[tuple[str, Route]]:
        """Yields each episode's cache key, a digest of all that affects it, with its route."""
        if not tasks:
            return
        executor, toolbox, first = (
            self.executor.identity.digest(),
            self.toolboxes(pair),
            options[0],
        )
        shared = [_PROMPT_VERSION, executor, probing, [tool.digest() for tool in toolbox.tools]]
        shared += [toolbox.identity] if toolbox.identity else []
        shared += [app.identity] if (app := self.applications(pair)) else []
        shared += [first.seed, first.snapshot.digest(), first.sampling and first.sampling.digest()]
        mixture = self.mixtures(pair)
        routes = mixture.router.routes([task.request for task in tasks], self.pin)
        for task, own, route in zip(tasks, options, routes, strict=True):
            # Only the part that answers is in the key, so the others can change at no cost.
            part = [mixture.identity(route.specialist), route.earlier]
            part += [pair] if task.instance and route.why not in ("only", "pinned") else []
            world = task.instance and self.environments(task.instance.environment).identity
            avoided = [[step.digest() for step in e.steps] for e in own.avoid]
            yield digest(["episode", shared, part, task.id, mode_of(task), world, avoided]), route

    def _play(
        self, missing: list[PendingEpisode], at_once: int
    ) -> Iterator[tuple[int, ScoredEpisode]]:
        """Plays episodes and caches them. Only workers are given several pairs at once."""
        if not missing:
            return
        pair = missing[0].pair
        workers = self.workers if self.workers and self.workers.takes(pair) else None
        for place, played, seconds, tokens in (workers.play if workers else self._play_here)(
            missing, at_once
        ):
            self.spend(tokens)
            if not played.outage:
                self.checks.calls += played.score is not None
                stored = json.dumps([seconds, played.episode.to_json(), played.score]).encode()
                if played.episode.ending in ("crashed", "time") and (
                    app := self.applications(pair)
                ):
                    app.crashed[missing[place].key] = stored
                else:
                    self.cache.put(missing[place].key, stored)
            yield place, replace(played, seconds=seconds)

    def _play_here(
        self, missing: list[PendingEpisode], at_once: int
    ) -> Iterator[tuple[int, ScoredEpisode, float, int]]:
        def numbered(place: int, work: Work[ScoredEpisode]) -> Work[tuple[int, ScoredEpisode]]:
            return place, (yield from work)

        tasks, options = [each.task for each in missing], [each.setting for each in missing]
        works = self.works(missing[0].pair, tasks, options, missing[0].probing)
        last = time.monotonic()
        for place, played in run_all(
            self.executor, map(numbered, range(len(tasks)), works), at_once
        ):
            seconds, last = time.monotonic() - last, time.monotonic()
            yield place, played, seconds, 0


def _own_score(played: ScoredEpisode) -> float | None:
    """Returns the score that needs no checker. A crash or a limit scores 0."""
    if played.episode.ending in ("answered", "diverged", "outage"):
        return played.score
    return played.score or 0.0


def _needs_checker(task: Task, played: ScoredEpisode) -> bool:
    unscored = played.score is None and played.episode.ending == "answered"
    return unscored and task.checker != UNCHECKED
