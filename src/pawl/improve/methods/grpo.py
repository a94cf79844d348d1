"""The method `grpo`: group relative policy optimisation (Shao et al. 2024).

Each round samples a group of tries at each of its tasks, and makes one pass of training in which
the tries that scored above their group's mean are reinforced. With episodes of many steps, each
round also imitates some demonstrations and earlier successes.
"""

import itertools
import math
import random
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from pawl.agent.app_calls import examples_from
from pawl.core.episodes import Episode
from pawl.core.errors import TrainingError
from pawl.core.executors import TrainingExample, TrainResult
from pawl.core.tasks import UNCHECKED, Task
from pawl.improve.audit.audit import audit_attempts
from pawl.improve.budget import Deadline
from pawl.improve.journal import GrpoRound, rounds
from pawl.improve.methods.advantages import GroupSample, with_advantages
from pawl.improve.methods.base import TrainingMethod
from pawl.improve.records import (
    Attempt,
    Attempted,
    Discovered,
    Selected,
    SuccessFlag,
    Training,
    Trajectory,
)
from pawl.improve.self_checks import SignalTrust, sample_groups
from pawl.improve.state import SpecialistRun
from pawl.improve.train import guessed_pace, reserve
from pawl.improve.trainer import TrainJob, run_training

# Each round stores an adapter, so a long run has larger rounds, not more of them.
_MOST_ROUNDS = 16
_FIRST_TASKS, _FEWEST_TASKS = 8, 32
_GROUPS_IN_A_STEP = 2
# Of the rate for imitating. A policy gradient is far noisier.
_GENTLER = 0.25
# It gives up after so many tasks in a row whose tries all scored alike.
_PATIENCE = 96
# Episodes that are imitated, for each task of a round.
_REPLAYED = 1


class Grpo(TrainingMethod):
    """Samples and trains in turns, so its attempts are made in the stage `train`."""

    trains_side_by_side = False

    def attempt(self, tasks: Discovered) -> Attempted:
        return super().attempt(tasks) if self.run.cannot_train else Attempted()

    def train(self, selected: Selected) -> Training:
        run, target, budget = self.run, self.target, self.run.budget
        kept = reserve(run, partial(guessed_pace, run)).kept
        deadline = budget.deadline.within(budget.deadline.left - kept)
        loop = _GrpoLoop(run, deadline, budget.checks_for_attempts())
        return loop.train(run.ctx.vary(target.pair, target.specialist))


class _GrpoLoop:
    """Runs rounds until the tasks, the budget or the signal run out. Each round is journalled."""

    def __init__(self, run: SpecialistRun, deadline: Deadline, checks: Deadline) -> None:
        self.ctx, self.experience, self.journal = run.ctx, run.experience, run.journal
        self.seed, self.switches = run.seed, run.switches
        self.deadline, self.checks = replace(deadline, unless=checks), checks
        self._try_cost = run.budget.cost(run.searched.winner) + guessed_pace(run)

    def train(self, pair: str) -> Training:
        ctx, start = self.ctx, self.ctx.adapter(pair)
        if not self.switches.attempts:
            return Training(skipped="GRPO learns from attempts alone, and they were skipped.")
        if ctx.settings.tries < 2:
            return Training(skipped="GRPO compares tries, and `tries` under [improve] is 1.")
        # A shortlist that is one label long leaves nothing to explore.
        own = ctx.specialist(pair)
        open_ended = own.constraint.model_copy(update={"shortlist": 0})
        pair = ctx.vary(pair, own.model_copy(update={"constraint": open_ended}))
        signal = ""
        if ctx.practice.unchecked:
            measure = partial(ctx.signals.trust, pair, self.seed, self.deadline.room())
            signal = self.journal.once("trust", SignalTrust, measure).signal
        queue, done = self._queue(signal), list(rounds(self.journal))
        self.journal.go_on_after(f"round {len(done)}")
        try:
            while count := self._next_size(done, len(queue)):
                tasks = queue[sum(each.tasks for each in done) :][:count]
                last = done[-1].pair if done else pair
                run = partial(self._round, last, tasks, signal, len(done) + 1)
                done.append(self.journal.once(f"round {len(done) + 1}", GrpoRound, run))
        except TrainingError as error:
            return Training(skipped=str(error))
        if not (results := [each.result for each in done if each.result]):
            return Training(skipped=_why_nothing(done))
        tried, telling = (sum(getattr(r, n) for r in done) for n in ("tasks", "telling"))
        ctx.progress.note(
            f"GRPO: {len(done)} rounds on {tried:,} tasks. At {telling:,} of them the tries "
            "scored differently, and only those can be learnt from."
        )
        sums = {
            n: sum(getattr(r, n) for r in results) for n in ("rows", "dropped", "tokens", "seconds")
        }
        result = results[-1].model_copy(update=sums)
        return Training(result=result, pair=done[-1].pair, start=start, method="grpo")

    def _queue(self, signal: str) -> list[Task]:
        """Orders the tasks, discovered ones first. A small set is gone through several times."""
        ctx, rng = self.ctx, random.Random(self.seed)
        discovered = self.journal.recall("discover", Discovered) or Discovered()
        first = set(discovered.queue)
        tasks = self.experience.known() + (ctx.practice.unchecked if signal else [])
        passes = math.ceil(ctx.settings.train_config(len(tasks), self.seed).epochs)
        orders = [rng.sample(tasks, len(tasks)) for _ in range(passes)]
        orders[0].sort(key=lambda task: task.id not in first and task.checker != UNCHECKED)
        queue = [task for order in orders for task in order]
        return queue[: ctx.settings.tasks]

    def _next_size(self, done: Sequence[GrpoRound], queued: int) -> int:
        """Returns how many tasks the next round takes, or 0 to stop."""
        tried = sum(each.tasks for each in done)
        silent = itertools.takewhile(lambda each: not each.telling, reversed(done))
        if sum(each.tasks for each in silent) >= _PATIENCE or not self.deadline.left:
            return 0
        # A round in which every task has something to teach costs most.
        tries = self.ctx.settings.tries
        cost = max((each.cost / each.tasks / tries for each in done), default=self._try_cost)
        left = min(queued - tried, self.deadline.room(cost) / tries)
        if not done:
            return int(min(left, _FIRST_TASKS))
        share = math.ceil(left / max(1, _MOST_ROUNDS - len(done)))
        return int(min(left, max(_FEWEST_TASKS, share)))

    def _round(self, pair: str, queued: Sequence[Task], signal: str, number: int) -> GrpoRound:
        ctx, began = self.ctx, self.deadline.meter()
        seed, doing = self.seed * 1000 + number, f"GRPO, round {number}"
        tasks = {task.id: task for task in queued}
        checked = [task for task in tasks.values() if task.checker != UNCHECKED]
        run, tries, width = ctx.practice.attempt, ctx.settings.tries, ctx.practice.width
        own = ctx.specialist(pair)
        groups = sample_groups(run, own, pair, checked, tries, seed, doing, width=width)
        attempts = [attempt for group in groups for attempt in group]
        flags: tuple[SuccessFlag, ...] = ()
        if self.switches.flags_successes:
            # With no time for experiments, the audit still flags the successes that must not pay.
            no_time = self.deadline.within(0)
            flags = audit_attempts(ctx, self.experience, pair, attempts, no_time, self.checks).flags
            self.experience.add_flags(flags)
        if unchecked := [task for task in tasks.values() if task.checker == UNCHECKED]:
            attempts += ctx.signals.attempt(pair, unchecked, signal, seed)
        by_task = itertools.groupby(attempts, lambda attempt: attempt.task)
        by_group = [self._examples(pair, tasks[name], list(group)) for name, group in by_task]
        result, imitated = None, list[Episode]()
        if examples := [example for group in by_group for example in group]:
            known = self.experience.episodes()
            imitated = random.Random(seed).sample(known, min(_REPLAYED * len(queued), len(known)))
            examples += self._replay(pair, imitated)
            result = self._step(pair, examples, seed, doing)
            pair = ctx.vary(pair, ctx.specialist(pair), result.adapter)
        return GrpoRound(
            attempts=tuple(attempts),
            checker=ctx.practice.checker,
            flags=flags,
            tasks=len(queued),
            telling=sum(map(bool, by_group)),
            cost=self.deadline.meter() - began,
            pair=pair,
            result=result,
            imitated=tuple(map(_trajectory, imitated)),
        )

    def _examples(self, pair: str, task: Task, group: Sequence[Attempt]) -> list[TrainingExample]:
        agent = self.ctx.agent(self.ctx.specialist(pair))
        return with_advantages(
            [
                GroupSample(
                    0.0 if self.experience.is_flagged(task.id, attempt) else attempt.score,
                    examples_from(agent, task.request, attempt.episode),
                )
                for attempt in group
                if attempt.score is not None
            ]
        )

    def _replay(self, pair: str, chosen: Sequence[Episode]) -> list[TrainingExample]:
        agent, tasks = self.ctx.agent(self.ctx.specialist(pair)), self.ctx.practice.tasks
        return [x for e in chosen for x in examples_from(agent, tasks[e.task].request, e)]

    def _step(
        self, pair: str, examples: Sequence[TrainingExample], seed: int, doing: str
    ) -> TrainResult:
        ctx, settings = self.ctx, self.ctx.settings
        assert ctx.trainer is not None
        config = settings.train_config(len(examples), seed)
        changes = {
            "epochs": 1,
            "learning_rate": config.learning_rate * _GENTLER,
            "batch_size": settings.batch_size or _GROUPS_IN_A_STEP * settings.tries,
            "group": settings.tries,
        }
        job = TrainJob(examples, config.model_copy(update=changes), ctx.adapter(pair))
        return run_training(ctx.trainer, job, ctx.progress, f"{doing}, training")


def _trajectory(episode: Episode) -> Trajectory:
    if not episode.pair:  # No pair made a demonstration.
        return Trajectory(task=episode.task, kind="taught")
    return Trajectory(task=episode.task, kind="hard", episode=episode.digest(), pair=episode.pair)


def _why_nothing(done: Sequence[GrpoRound]) -> str:
    scores = [a.score for each in done for a in each.attempts if a.score is not None]
    if not scores:
        return "GRPO had no task with a score, or no budget."
    return (
        f"GRPO had no signal: at each of {sum(each.tasks for each in done):,} tasks every try got "
        f"the same reward. They scored {sum(scores) / len(scores):.0%} in all."
    )
