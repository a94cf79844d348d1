"""The method `passing`: rejection sampling, as in STaR (Zelikman et al. 2022).

The weights are fine-tuned on the attempts that passed the checker, and on taught references.
"""

from functools import partial

from pawl.core.harness import Specialist
from pawl.improve.budget import SELECT_SHARE
from pawl.improve.declining import with_decline
from pawl.improve.methods.base import TrainingMethod
from pawl.improve.records import Selected, Training
from pawl.improve.select import TrainingPool, drop_fixed, select_trajectories, training_pool
from pawl.improve.train import SFTJob, examples_of, reserve, room_for, sft_job, training_pace
from pawl.improve.training_harness import for_episodes, for_first_weights, for_training

_NOTHING_TO_LEARN = "no attempt passed, and no reference is taught."
_ALL_FLAGGED = "the audit flagged every attempt that passed."
_NOTHING_NEW = "every task that was attempted passed at once."


class RejectionSampling(TrainingMethod):
    """Trains on passing attempts and references, the newest and hardest first."""

    def training_harness(self, best: Specialist) -> Specialist:
        if not self.run.switches.changes_harness:
            return best
        experience, ctx = self.run.experience, self.run.ctx
        # Demonstrations stay the same, so the weights keep the form that they were first taught.
        episodes = list(ctx.practice.demonstrations.values()) or experience.episodes()
        best = for_episodes(best, episodes, ctx.dialect)
        best = with_decline(ctx, self.run.start.edit or self.run.start.best, best)
        best = for_training(best, experience.worked(), ctx.dialect)
        return best if ctx.adapter(self.run.start.best) else for_first_weights(best)

    def select(self) -> Selected:
        run, ctx, target, best = self.run, self.run.ctx, self.target, self.run.start.best
        pool, served = self._pool(filtered=True), ctx.vary(target.pair, target.specialist)
        everything = pool.everything()
        if not pool.new and ctx.adapter(target.pair) and self._all_passed and served == best:
            return Selected(left_out=dict(+pool.left_out))
        if run.searched.winner.pair != best != served:
            drop_fixed(ctx, pool, served, run.budget.share(SELECT_SHARE))
        reserved = reserve(run, partial(training_pace, run, target, everything))
        goes_on = bool(ctx.adapter(target.pair) and run.experience.episodes())
        room = room_for(run.budget, reserved, len(pool.new), replays_episodes=goes_on)
        constraint = target.specialist.constraint if run.switches.makes_tasks else None
        return select_trajectories(ctx, run.experience, pool, room, constraint, run.rng("select"))

    def select_all(self) -> Selected:
        return Selected(trajectories=tuple(self._pool(filtered=False).everything()))

    def train(self, selected: Selected) -> SFTJob | Training:
        run, target, chosen = self.run, self.target, selected.trajectories
        if not (examples := examples_of(run.ctx, target.specialist, run.experience, chosen)):
            why = _NOTHING_NEW if self._all_passed else _NOTHING_TO_LEARN
            return Training(skipped=_ALL_FLAGGED if selected.left_out.get("flagged") else why)
        reserved = reserve(run, partial(training_pace, run, target, chosen))
        each = reserved.pace * len(chosen) / len(examples)
        return sft_job(run, target, examples, reserved.kept, each)

    def _pool(self, *, filtered: bool) -> TrainingPool:
        run, adapter = self.run, self.run.ctx.adapter(self.target.pair)
        return training_pool(run.experience, adapter, run.journal.generation, filtered=filtered)

    @property
    def _all_passed(self) -> bool:
        now, tries = self.run.journal.generation, self.run.experience.tries.values()
        return {each.outcome for each in tries if each.generation == now} == {"easy"}
