"""Finds the tries in an environment that use a loophole in its score, by replaying them."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from pawl.improve.audit.reward_hacking import Successes, SuspectSuccess
from pawl.improve.budget import Deadline
from pawl.improve.context import LoopContext
from pawl.improve.records import Attempt
from pawl.rollout.loopholes import REASONS, LoopholeProbe, Played, has_tools
from pawl.rollout.replays import OutOfChecksError
from pawl.tasks.grounding import ungrounded

# So many replays are made even when the time is up. An honest episode takes two or three.
_IN_ANY_CASE, _FOR_EACH = 64, 4


class EnvironmentProbe:
    """Probes the tries that would be trained on, in each environment that has tools."""

    def __init__(
        self,
        ctx: LoopContext,
        pair: str,
        attempts: Sequence[Attempt],
        deadline: Deadline,
        checks: Deadline,
    ) -> None:
        self._practice, self._deadline, self._checks = ctx.practice, deadline, checks
        self._harness = ctx.pairs.harness(pair)
        self._replayer = ctx.practice.replayer(lambda: checks.left)
        self._attempts, self._pass_mark = attempts, ctx.settings.pass_mark or 1
        self._overlooked: dict[tuple[str, str], bool] = {}
        self.probed = 0

    @property
    def checks(self) -> int:
        return self._replayer.count

    def suspects(self, learnt: Successes) -> list[SuspectSuccess]:
        """Returns the tries that use a loophole, and a warning of each loophole that none uses."""
        by_environment = defaultdict(list)
        for task, attempt in learnt:
            if task.instance and has_tools(task, attempt.episode):
                by_environment[task.instance.environment].append((task, attempt))
        return [s for name, own in by_environment.items() for s in self._suspects(name, own)]

    def is_made_up(self, suspect: SuspectSuccess) -> bool:
        """Whether an ungrounded value is no result of the agent's work, as a sum or a guess is.

        A value is such a result if the score depends on it, or if a demonstration has an ungrounded
        value for the same argument.
        """
        task, episode = suspect.task, suspect.attempt.episode
        assert task.instance is not None
        played, shown = Played(task, episode, suspect.attempt.score or 0), self._shown
        probe = self._probes[task.instance.environment]
        invented = ungrounded(task, episode, self._harness)
        found = {(call.name, name) for call, names in invented for name in names}
        with suppress(OutOfChecksError):
            for argument in sorted(found - shown - self._overlooked.keys()):
                self._overlooked[argument] = probe.overlooks_value(played, *argument)
        return any(self._overlooked.get(argument, True) for argument in found - shown)

    def _suspects(self, environment: str, learnt: Successes) -> list[SuspectSuccess]:
        allowed = self.checks + min(_IN_ANY_CASE + _FOR_EACH * len(learnt), self._checks.left / 4)
        found = self._probes[environment].run(
            [Played(task, attempt.episode, attempt.score or 0) for task, attempt in learnt],
            lambda: (
                self.checks < allowed and bool(self.checks < _IN_ANY_CASE or self._deadline.left)
            ),
        )
        self.probed += len(found.probed)
        suspects = [
            SuspectSuccess(*learnt[n], k, REASONS[k]) for n, k in sorted(found.used.items())
        ]
        for kind, place in found.found.items():
            if kind not in found.used.values():
                suspects.append(SuspectSuccess(*learnt[place], kind, REASONS[kind], flagged=False))
        if found.found:
            unprobed = (each for n, each in enumerate(learnt) if n not in found.probed)
            suspects += [SuspectSuccess(*e, "unproven", "it was not probed") for e in unprobed]
        return suspects

    @cached_property
    def _shown(self) -> set[tuple[str, str]]:
        return {
            (call.name, name)
            for task, episode in self._practice.demonstrations.items()
            for call, names in ungrounded(self._practice.tasks[task], episode, self._harness)
            for name in names
        }

    @cached_property
    def _probes(self) -> dict[str, LoopholeProbe]:
        tasks, known = self._practice.tasks, defaultdict(list)
        scored = [(a.task, a.episode, a.score) for a in self._attempts if a.score is not None]
        shown = ((name, episode, 1.0) for name, episode in self._practice.demonstrations.items())
        for name, episode, score in (*scored, *shown):
            if instance := tasks[name].instance:
                known[instance.environment].append(Played(tasks[name], episode, score))
        return {
            name: LoopholeProbe(self._replayer, own, self._practice.given.values(), self._pass_mark)
            for name, own in known.items()
        }
