"""Supervised training: trajectories become examples, and then a job that fits the budget."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pawl.agent.app_calls import corrected_example, examples_from
from pawl.core.errors import TrainingError
from pawl.core.executors import TrainConfig, Trainer, TrainingExample, TrainResult, episodes_in
from pawl.core.harness import Specialist
from pawl.core.record import Record
from pawl.improve.branching import credited_steps
from pawl.improve.budget import FIT_SHARE, TIMING_SHARE, UNLIMITED, Budget
from pawl.improve.context import FEWEST_ON_DEV, LoopContext
from pawl.improve.declining import with_declines
from pawl.improve.experience import Experience
from pawl.improve.offer import OfferBuilder
from pawl.improve.records import Training, Trajectory
from pawl.improve.settings import ENOUGH_ROWS, ImproveSettings
from pawl.improve.state import SpecialistRun
from pawl.improve.trainer import TrainJob, run_training

_TOO_SHORT = {"seconds": 5.0, "tokens": 200.0}
_TIMED = 8
_FEWEST_EPISODES = 16
_CHARACTERS_IN_A_TOKEN = 4
_TOKENS_ROUND_A_TURN = 5
# Weights that have already been trained are moved more gently.
_RATE_GOING_ON = 0.6
_EPOCHS_GOING_ON = 2
# Answering a task takes a pair about this share of the time that training on it does.
ANSWERING = 0.45


@dataclass(frozen=True)
class TrainingTarget:
    """The pair whose weights are trained further, and the harness that will serve the new ones."""

    pair: str
    specialist: Specialist


@dataclass(frozen=True)
class SFTJob:
    """A specialist's supervised training, ready to run alone or beside other specialists'."""

    target: TrainingTarget
    job: TrainJob

    def outcome(self, ctx: LoopContext, result: TrainResult | str) -> Training:
        """Turns the trainer's result, or its reason for having none, into the stage's record."""
        if isinstance(result, str):
            return Training(skipped=result)
        pair = ctx.vary(self.target.pair, self.target.specialist, result.adapter)
        return Training(result=result, pair=pair, start=self.job.start, method=ctx.settings.method)

    def run(self, ctx: LoopContext) -> Training:
        assert ctx.trainer is not None
        try:
            result = run_training(ctx.trainer, self.job, ctx.progress, "Training")
        except TrainingError as error:
            return self.outcome(ctx, str(error))
        return self.outcome(ctx, result)


class TrainingReserve(Record):
    """The result of the stage `reserve`, in the budget's unit."""

    kept: float = 0
    """What is kept back for the stages after training."""
    pace: float = 0
    """What one trajectory costs to train on."""


class _TrainingAmount(Record):
    """The result of the stage `amount`: the budget that training had when it first began."""

    left: float | None


def examples_of(
    ctx: LoopContext,
    specialist: Specialist,
    experience: Experience,
    trajectories: Sequence[Trajectory],
) -> list[TrainingExample]:
    """Writes trajectories out as training examples, under the given harness."""
    agent, solutions = ctx.agent(specialist), experience.solutions(flagged=True)
    solutions |= experience.solutions()
    examples: list[TrainingExample] = []
    for trajectory in trajectories:
        task = ctx.practice.tasks[trajectory.task]
        steps = None
        if trajectory.kind == "improved":
            tries = experience.tries[trajectory.task].attempts
            best = next(each for each in tries if each.improved)
            episode, steps = best.episode, credited_steps(best, tries)
        elif trajectory.episode:
            episode = solutions[trajectory.task].attempt.episode
        elif trajectory.task in ctx.practice.demonstrations:
            episode = ctx.practice.demonstrations[trajectory.task]
        elif answer := ctx.practice.answers.get(trajectory.task):
            first = experience.tries[trajectory.task].attempts[0]
            examples.append(corrected_example(agent, first.episode, answer))
            continue
        else:
            examples += agent.training_examples(task.request, task.references)
            continue
        if episode.events or episode.tools:
            examples += examples_from(agent, task.request, episode)[:steps]
        else:
            # Written afresh: a search can reach an answer in an order not worth learning.
            examples += agent.training_examples(task.request, [episode.answer])
    return with_declines(ctx, agent, examples)


def training_pace(
    run: SpecialistRun, target: TrainingTarget, trajectories: Sequence[Trajectory]
) -> float:
    """Measures on a few trajectories what one costs to train on, in the budget's unit."""
    ctx, sample = run.ctx, trajectories[:: max(1, len(trajectories) // _TIMED)][:_TIMED]
    examples = examples_of(ctx, target.specialist, run.experience, sample)
    if not examples or ctx.trainer is None:
        return 0
    if run.budget.unit == "tokens":
        return tokens_of(examples) / len(sample)
    config = ctx.settings.train_config(len(examples), run.seed)
    allowed = TIMING_SHARE / 2 * run.budget.total
    each = seconds_per_example(ctx.trainer, examples, config, allowed, run.budget.timing.pace)
    return each * len(examples) / len(sample)


def tokens_of(examples: Sequence[TrainingExample]) -> float:
    """Guesses the tokens of a pass over the examples. A batch computes its system message once."""
    last = [examples[steps[-1]] for steps in episodes_in(examples)]
    turns = [m.text() for each in last for m in each.prompt.messages if m.role != "system"]
    turns += [each.reply for each in last]
    return sum(_TOKENS_ROUND_A_TURN + len(turn) / _CHARACTERS_IN_A_TOKEN for turn in turns)


def seconds_per_example(
    trainer: Trainer,
    examples: Sequence[TrainingExample],
    config: TrainConfig,
    allowed: float,
    guess: float,
) -> float:
    """Times training on as many examples as fit in `allowed` seconds, if each takes `guess`."""
    count = int(min(_TIMED, max(1, allowed / guess if guess else _TIMED)))
    once = config.model_copy(update={"epochs": 1, "batch_size": count})
    return trainer.estimate(examples, once) / len(examples)


def guessed_pace(run: SpecialistRun) -> float:
    """Guesses the pace of training from that of answering, where there is nothing to time."""
    return run.budget.cost(run.searched.winner) / _answering(run.budget)


def reserve(run: SpecialistRun, pace: Callable[[], float]) -> TrainingReserve:
    """Decides, once for the generation, how much training must leave for the fit and the gate."""
    budget = run.budget

    def measure() -> TrainingReserve:
        if not budget.is_limited:
            return TrainingReserve()
        builder, alone = OfferBuilder(run.ctx, budget, run.start.live), run.harness_only
        # New weights run under a short harness, so they answer as fast as the fastest pair so far.
        answer = min(budget.timing.pace, budget.cost(run.searched.winner))
        fit = min(budget.amount(FIT_SHARE), 3 * len(run.ctx.dev) * answer)
        gate = budget.for_gate(builder.gate_cost({alone.pair: alone.seconds, "weights": answer}))
        return TrainingReserve(kept=max(fit, FEWEST_ON_DEV * answer) + gate, pace=pace())

    return run.journal.once("reserve", TrainingReserve, measure)


def room_for(budget: Budget, reserved: TrainingReserve, new: int, *, replays_episodes: bool) -> int:
    """Returns how many trajectories are worth selecting, given how many are new.

    Episodes are long, so weights that go on from earlier ones get only as many again as are new.
    """
    wanted = max(_FEWEST_EPISODES if replays_episodes else ENOUGH_ROWS, 2 * new)
    if not budget.is_limited or not reserved.pace:
        return wanted
    return int(min(wanted, max(_TIMED, (budget.deadline.left - reserved.kept) / reserved.pace)))


def sft_job(
    run: SpecialistRun,
    target: TrainingTarget,
    examples: Sequence[TrainingExample],
    kept: float,
    pace: float = 0,
) -> SFTJob | Training:
    """Makes a job that trains on the examples with all of the budget but `kept`.

    `pace` is what one example costs.
    """
    budget, settings, start = run.budget, run.ctx.settings, run.ctx.adapter(target.pair)

    def measure() -> _TrainingAmount:
        left = budget.deadline.left - kept
        return _TrainingAmount(left=None if left == UNLIMITED else left)

    # A resumed run must be given the same amount, or its checkpoint would not fit its job.
    amount = run.journal.once("amount", _TrainingAmount, measure).left
    if amount is not None and amount < _TOO_SHORT[budget.unit]:
        return Training(skipped="the budget leaves no room for it.")
    config = config_for(settings, examples, run.seed)
    if start is not None:
        epochs = settings.epochs or min(config.epochs, _EPOCHS_GOING_ON)
        rate = _RATE_GOING_ON * config.learning_rate
        config = config.model_copy(update={"learning_rate": rate, "epochs": epochs})
    seconds = None
    if amount is not None and budget.unit == "tokens":
        config = config.model_copy(update={"tokens": int(amount)})
    elif amount is not None:
        step = pace * _steps_in_an_episode(examples) * config.batch_size
        # The trainer finishes the step that it has begun.
        seconds = max(0, budget.deadline.at - budget.now() - kept - min(amount, step) / 2)
    return SFTJob(target, TrainJob(examples, config, start, seconds))


def config_for(
    settings: ImproveSettings, examples: Sequence[TrainingExample], seed: int
) -> TrainConfig:
    """Returns the hyperparameters. A default batch has fewer episodes the longer they are."""
    config = settings.train_config(len(examples), seed)
    if settings.batch_size or not examples:
        return config
    size = math.ceil(config.batch_size / _steps_in_an_episode(examples))
    return config.model_copy(update={"batch_size": size})


def _steps_in_an_episode(examples: Sequence[TrainingExample]) -> float:
    return len(examples) / len(episodes_in(examples))


def _answering(budget: Budget) -> float:
    return ANSWERING if budget.unit == "seconds" else 1
