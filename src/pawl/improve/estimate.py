"""Estimates how long a generation will take, from a short run on this machine.

It counts the episodes and training examples of the stages that are not skipped, and cuts each to
its share of the limits.
"""

import math
import random
from dataclasses import dataclass

from pawl.core.harness import Specialist
from pawl.improve import budget as shares
from pawl.improve.budget import Budget
from pawl.improve.context import FIRST_ROUND, LoopContext
from pawl.improve.discover import TAUGHT_TRIED
from pawl.improve.records import Measured
from pawl.improve.settings import ENOUGH_ROWS, StageSwitches
from pawl.improve.synthetic import FROM_ONE_SOURCE, Augmenter
from pawl.improve.train import seconds_per_example, tokens_of
from pawl.improve.training_harness import for_training

# In units of the live pair's time on all of dev. A search runs several pairs, most of them on a few
# tasks only, and one that shows examples costs about two plain ones.
_SEARCH, _FIT = 5, 2
# The audit tries so many failures under other harnesses, and the discovery probes a difficulty.
_AUDITED, _PROBED = 48, 16
# A further try at a reply of one step shares its prompt with the first.
_FURTHER_TRY = 0.5
# With no reference to time it on, an example is taken to cost as much as so many steps.
_TRAINING_A_STEP = 2
_SAMPLED = 32


@dataclass(frozen=True)
class TimeEstimate:
    """The seconds that each part of a generation is expected to take, before the gate."""

    attempts: float
    search: float
    training: float

    @property
    def total(self) -> float:
        return self.attempts + self.search + self.training


def estimate(
    ctx: LoopContext, timed: Measured, switches: StageSwitches, budget: Budget, timing: float
) -> TimeEstimate:
    """Extrapolates from the pair's `timed` tasks, and from `timing` seconds of training at most."""
    settings, practice, dev = ctx.settings, ctx.practice, len(ctx.dev)
    trains = ctx.trainer is not None and switches.trains
    specialist, checks = ctx.specialist(timed.pair), budget.checks.left

    def cut(episodes: float, amount: float) -> float:
        return min(episodes, amount / cost) if (cost := budget.cost(timed)) else episodes

    made = _variants(ctx, specialist) if switches.makes_tasks else 0
    generates = ctx.generator is not None and switches.makes_tasks
    hidden = min(
        settings.tasks, math.inf if generates else len(practice.given) - len(practice.taught)
    )
    known = min(settings.tasks - hidden, made + min(len(practice.taught), TAUGHT_TRIED))
    is_grpo = settings.method == "grpo" and trains
    further = _FURTHER_TRY if timed.steps == 1 and budget.unit == "seconds" else 1
    most = min(settings.tries, len(specialist.constraint.labels) or settings.tries)
    tries = 1 + (1 - timed.score) * min(most - 1, most / 2) * further
    share = budget.attempt_share if hidden else shares.SURVEY_SHARE
    attempted = cut(hidden * tries + known, budget.amount(share))
    if is_grpo:
        sampled = min(settings.tasks, math.inf if generates else 2 * len(practice.given))
        attempted = cut(sampled * settings.tries, budget.amount(shares.ATTEMPT_SHARE) * 0.75)
    attempted = min(attempted, shares.ATTEMPT_SHARE_OF_CHECKS * checks) * switches.attempts
    others = cut(_PROBED, budget.amount(shares.DISCOVER_SHARE)) * generates
    if switches.flags_successes and not is_grpo:
        others += cut(min(_AUDITED, attempted), budget.amount(shares.AUDIT_SHARE))

    left = budget.total - (attempted + others) * budget.cost(timed) - budget.timing.gate
    searched: float = _SEARCH * dev if switches.changes_harness else 0
    searched = cut(searched, budget.amount(shares.SEARCH_SHARE) if trains else max(0, left))
    fitted = cut(_FIT * min(dev, 4 * FIRST_ROUND), budget.amount(shares.FIT_SHARE)) * trains
    spare = max(0, checks - attempted)
    searched, fitted = min(searched, spare / 2), min(fitted, spare / 2)
    left -= (searched + fitted) * budget.cost(timed)

    training = 0.0
    if trains:
        # Retries at one step never repeat an answer. Longer episodes succeed only by chance.
        chance = (sum(timed.scores) + 1) / (len(timed.scores) + 2) if timed.steps > 1 else 1
        solved = min(hidden, attempted / tries, attempted * chance)
        new = len(practice.taught) + made + solved * (1 - timed.score)
        rows = min(len(practice.taught) + made + solved, max(ENOUGH_ROWS, 2 * new))
        examples, seconds, tokens = _training_costs(ctx, timed, specialist, timing)
        passes = rows * settings.train_config(math.ceil(rows * examples), 0).epochs
        each = tokens if budget.unit == "tokens" else seconds
        training = seconds * min(
            attempted if is_grpo else passes, max(0, left) / each if each else 0
        )
    training += fitted * timed.seconds
    return TimeEstimate((attempted + others) * timed.seconds, searched * timed.seconds, training)


def _variants(ctx: LoopContext, specialist: Specialist) -> float:
    """Returns about how many synthetic tasks will be made from the taught ones."""
    if not (taught := ctx.practice.taught):
        return 0
    rng = random.Random(0)
    augmenter = Augmenter(taught[:ENOUGH_ROWS], specialist.constraint, ctx.settings.transforms, rng)
    varied = sum(augmenter.vary(task) is not None for task in rng.choices(taught, k=_SAMPLED))
    return min(ctx.settings.tasks, FROM_ONE_SOURCE * len(taught)) * varied / _SAMPLED


def _training_costs(
    ctx: LoopContext, timed: Measured, specialist: Specialist, timing: float
) -> tuple[float, float, float]:
    """Returns the examples in one trajectory, and the seconds and tokens of one pass over them."""
    assert ctx.trainer is not None
    if not (sample := ctx.practice.taught[:_SAMPLED]):
        return timed.steps, _TRAINING_A_STEP * timed.seconds, timed.tokens
    agent = ctx.agent(for_training(specialist, ctx.practice.taught, ctx.dialect))
    examples = [
        e for task in sample for e in agent.training_examples(task.request, task.references)
    ]
    config = ctx.settings.train_config(len(examples), 0)
    each = seconds_per_example(ctx.trainer, examples, config, timing, timed.seconds)
    count = len(examples) / len(sample)
    return count, count * each, tokens_of(examples) / len(sample)
