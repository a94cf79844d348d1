"""The stage `attempt`: runs each task once as it would be served, and retries where that pays."""

import random
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from pawl.core.episodes import Episode
from pawl.core.harness import Sampling
from pawl.core.tasks import Task
from pawl.improve.branching import best_of, can_fork, is_closed, next_fork
from pawl.improve.budget import (
    AUDIT_SHARE,
    DISCOVER_SHARE,
    FIT_SHARE,
    SEARCH_SHARE,
    SURVEY_SHARE,
    TIMING_SHARE,
    Deadline,
)
from pawl.improve.context import LoopContext
from pawl.improve.offer import OfferBuilder
from pawl.improve.records import Attempt, Attempted, Discovered
from pawl.improve.self_checks import TRIES, SignalTrust
from pawl.improve.state import SpecialistRun
from pawl.improve.train import ANSWERING

# A round starts narrow, so that a slow pair cannot overrun the budget, and widens to a full batch.
_NARROWEST, _WIDEST = 8, 128
# A retry is cheap only while the steps that it replays are still in the engine's cache.
_WIDEST_WITH_STEPS = 32
_UNCHECKED_AT_ONCE = 32
_EXPLORING = 0.8
# An application's last call can learn the reference. Its earlier calls learn only from a pass.
_TRIES_WITH_A_CORRECTION = 4
# Two epochs, over it and as much replay.
_PASSES_FOR_A_FIND = 4
# Tries past some number stop once so many of them have solved fewer than this share.
_EVIDENCE, _PAYS = 100, 0.01
# While untried tasks wait, a later try must find this share as much as tries do on the whole.
# It is under one, since an answer that took many tries has more to teach.
_PAYS_WHILE_OTHERS_WAIT = 0.6
# Where there are references to learn first, a pair that solves nothing is not kept at it.
_HOPELESS_AFTER, _HOPELESS = 24, 0.05


def attempt_tasks(run: SpecialistRun, discovered: Discovered) -> Attempted:
    """Attempts the discovered tasks, and those that only a self-check can score."""
    ctx, experience, budget = run.ctx, run.experience, run.budget
    pair, seed = run.attempting, run.seed
    practice, attempts = ctx.practice, list[Attempt]()
    share = budget.attempt_share
    deadline = budget.until(TIMING_SHARE + DISCOVER_SHARE + share).within(budget.amount(share))
    if practice.unchecked:
        measure = partial(ctx.signals.trust, pair, seed, deadline.room())
        trust = run.journal.once("trust", SignalTrust, measure)
        tasks = random.Random(seed).sample(practice.unchecked, len(practice.unchecked))
        half = deadline.within(deadline.left / 2) if discovered.queue else deadline
        # No checker is called for these, so its limit does not size their batches.
        batches = replace(half, unless=None).batches(
            tasks[: ctx.settings.tasks], _UNCHECKED_AT_ONCE, TRIES
        )
        for some in batches if trust.signal else ():
            attempts += ctx.signals.attempt(pair, some, trust.signal, seed)
    seen = experience.trained_on(ctx.adapter(pair))
    untaught = any(task.references and not seen[name] for name, task in practice.given.items())
    checks = budget.checks_for_attempts()
    queue = [practice.tasks[name] for name in discovered.queue]
    patience = budget.share(SURVEY_SHARE, of_checks=1) if untaught else None
    overtime: Overtime | None = None
    unlearnt = any(not seen[name] for name in practice.demonstrations)
    if unlearnt and ctx.adapter(pair) is None and not run.cannot_train:
        # Until it has learnt the demonstrations, a pair passes mostly by wandering.
        deadline, queue = budget.share(SURVEY_SHARE, of_checks=1), queue[:_HOPELESS_AFTER]
        ctx = replace(ctx, settings=ctx.settings.model_copy(update={"tries": 1}))
    elif all(task.references for task in queue):
        # No answer is to be found, so training has more use for the budget.
        deadline = budget.share(SURVEY_SHARE, of_checks=1)
    elif not run.cannot_train and _have_steps(ctx, queue):
        overtime = _overtime(run)
    made = list(AttemptRunner(ctx, pair, deadline, checks, seed, overtime).run(queue, patience))
    attempts += _with_improvements(made) if ctx.settings.pass_mark is None else made
    return Attempted(attempts=tuple(attempts), checker=practice.checker)


@dataclass(frozen=True)
class Overtime:
    """Lets attempts pass their share, while they have found too little to keep training busy."""

    at: float
    """When they would end if nothing were to be trained on."""
    per_find: float
    """What training will spend on each task that a retry gained on."""


def _overtime(run: SpecialistRun) -> Overtime | None:
    budget = run.budget
    if not budget.is_limited:
        return None
    later = budget.amount(AUDIT_SHARE + SEARCH_SHARE + FIT_SHARE) + budget.timing.gate
    timed = OfferBuilder(run.ctx, budget, run.start.live).timed(run.start.best)
    # Tokens are billed for each step's whole prompt, and trained on once.
    one_pass = (
        timed.seconds / ANSWERING if budget.is_timed else 2 * timed.tokens / (timed.steps + 1)
    )
    return Overtime(budget.deadline.at - later, _PASSES_FOR_A_FIND * one_pass)


@dataclass(frozen=True)
class _Unsolved:
    """A task that is still being tried."""

    task: Task
    tries: list[Attempt] = field(default_factory=list)
    avoid: Sequence[Episode] = ()
    """What its next try must differ from."""


@dataclass(frozen=True)
class AttemptRunner:
    """Attempts tasks in rounds that grow while the budget lasts."""

    ctx: LoopContext
    pair: str
    deadline: Deadline
    checks: Deadline
    seed: int
    overtime: Overtime | None = None

    def run(self, queue: Sequence[Task], patience: Deadline | None = None) -> Iterator[Attempt]:
        """Tries each task until it passes. No try repeats an answer that has failed.

        With `patience`, a pair that solves almost nothing is stopped by then, or sooner.
        """
        waiting, unsolved = deque(queue), list[_Unsolved]()
        tried, solved, gained, graded = Counter[int](), Counter[int](), Counter[int](), 0
        found: set[str] = set()
        learns_gains = self.ctx.settings.pass_mark is None
        widest = _WIDEST_WITH_STEPS if _have_steps(self.ctx, queue) else _WIDEST
        rounds = self._rounds(widest, lambda: self._deadline(len(found)))
        for number, (width, ending) in enumerate(rounds):
            if not (ending and unsolved):
                room = min(len(waiting), width - len(unsolved))
                unsolved += [_Unsolved(waiting.popleft()) for _ in range(room)]
            batch, unsolved = unsolved[:width], unsolved[width:]
            if not batch:
                return
            reach = self._deadline(len(found)).room()
            doing = f"Attempting ({solved.total():,} of {tried[1]:,} tasks solved)"
            for each, made in zip(batch, self._try(batch, number, doing), strict=True):
                yield made
                task, earlier = each.task, each.tries
                earlier.append(made)
                tried[len(earlier)] += 1
                solved[len(earlier)] += made.passed
                is_gain = learns_gains and len(earlier) > 1 and best_of(earlier) is made
                gained[len(earlier)] += made.passed or is_gain
                found.update([task.id] if len(earlier) > 1 and (made.passed or is_gain) else ())
                graded += bool(made.score) and not made.passed
                if not self._goes_on(task, earlier):
                    continue
                least = _least_yield(tried, gained) if len(waiting) > reach else _PAYS
                pays = _pays(len(earlier) + 1, tried, gained, least)
                if pays and (avoid := _to_avoid(earlier)) is not None:
                    unsolved.append(replace(each, avoid=avoid))
            if solved.total() < _HOPELESS * tried[1]:
                enough = tried.total() >= _HOPELESS_AFTER
                if patience and (enough or not patience.left):
                    return
                # Where scores are graded, no number of tries will reach the pass mark.
                if enough and not learns_gains and 2 * graded > tried.total():
                    return

    def _rounds(
        self, widest: int, deadline_now: Callable[[], Deadline]
    ) -> Iterator[tuple[int, bool]]:
        """Yields how many tries the next round may have, and whether the budget is near its end."""
        workers = self.ctx.practice.width
        width, widest, cost = _NARROWEST * workers, widest * workers, 0.0
        # Retries and cached episodes are cheap, which says nothing of the next round's new tasks.
        while True:
            deadline = deadline_now()
            if not (count := int(min(width, deadline.room(max(cost, deadline.pace))))):
                return
            before = deadline.meter()
            yield count, deadline.left < 2 * width * cost
            cost, width = (deadline.meter() - before) / count, min(2 * width, widest)

    def _deadline(self, found: int) -> Deadline:
        at = self.deadline.at
        if self.overtime and found:
            at = max(at, self.overtime.at - found * self.overtime.per_find)
        return replace(self.deadline, at=at, unless=self.checks)

    def _try(self, batch: Sequence[_Unsolved], number: int, doing: str) -> list[Attempt]:
        """Makes one more try at each task.

        It forks from the earlier tries where the model was least sure, or else is sampled anew.
        """
        results: dict[int, Attempt] = {}
        for samples in (False, True):
            places = [n for n, each in enumerate(batch) if can_fork(each.tries) != samples]
            if places:
                attempts = self.ctx.practice.attempt(
                    self.pair,
                    [batch[n].task for n in places],
                    doing,
                    seed=self.seed + number if samples else 0,
                    sampling=self._exploring() if samples else None,
                    avoid=[batch[n].avoid for n in places],
                )
                results.update(zip(places, attempts, strict=True))
        return [results[n] for n in range(len(batch))]

    def _goes_on(self, task: Task, attempts: Sequence[Attempt]) -> bool:
        last, most = attempts[-1], self.ctx.settings.tries
        if self.ctx.practice.can_correct(attempts[0]):
            most = min(most, _TRIES_WITH_A_CORRECTION)
        return not (last.passed or last.score is None or task.references or len(attempts) >= most)

    def _exploring(self) -> Sampling:
        own = self.ctx.specialist(self.pair).sampling
        return own.model_copy(update={"temperature": _EXPLORING, "top_p": 1.0})


def _have_steps(ctx: LoopContext, tasks: Sequence[Task]) -> bool:
    return ctx.practice.is_app or any(task.instance for task in tasks)


def _to_avoid(earlier: Sequence[Attempt]) -> list[Episode] | None:
    """Returns the episodes that the next try must differ from, or None if no reply is left."""
    if can_fork(earlier):
        return next_fork(earlier) or None
    if is_closed(earlier[-1].episode.steps):
        return None
    return [each.episode for each in earlier if len(each.episode.steps) == 1]


def _with_improvements(attempts: Sequence[Attempt]) -> list[Attempt]:
    """Marks the best try at each task that no try passed, if it beat the first."""
    by_task = defaultdict(list)
    for attempt in attempts:
        by_task[attempt.task].append(attempt)
    unsolved = (tries for tries in by_task.values() if not any(each.passed for each in tries))
    improved = {id(best) for tries in unsolved if (best := best_of(tries)) is not tries[0]}
    return [a.model_copy(update={"improved": True}) if id(a) in improved else a for a in attempts]


def _least_yield(tried: Counter[int], gained: Counter[int]) -> float:
    """Returns the share of later tries that must gain, where a new task could be tried instead."""
    on_the_whole = (gained.total() - gained[1]) / tried.total()
    return max(_PAYS, _PAYS_WHILE_OTHERS_WAIT * on_the_whole)


def _pays(number: int, tried: Counter[int], solved: Counter[int], least: float) -> bool:
    """Tells whether tries from this number on have gained on enough tasks to be worth making."""
    later = [n for n in tried if n >= number]
    count = sum(tried[n] for n in later)
    return count < _EVIDENCE or sum(solved[n] for n in later) >= least * count
