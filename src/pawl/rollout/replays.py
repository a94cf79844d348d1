"""Plays plans on fresh scenarios with no model, and caches what came of each."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pawl.core.digests import digest, short
from pawl.core.messages import assistant
from pawl.core.tasks import Environment, Scenario, Task
from pawl.rollout.demonstrations import play_replies
from pawl.rollout.episode import users_code
from pawl.rollout.plans import Plan, user_messages
from pawl.rollout.scoring import Checks
from pawl.store.cache import Cache
from pawl.tasks.scenario_state import state_of

# A plan's last words are said again to a user who goes on, so that no others are ever scored.
_MOST_TURNS = 32
_INDEX = re.compile(r"\d+")


class OutOfChecksError(Exception):
    """A replay was asked for, and no call of the checker is left."""


class Replay(NamedTuple):
    """What came of a plan on one task."""

    score: float | None
    """None: the environment failed."""
    heard: Sequence[str]
    """What the user said."""
    state: dict[str, str]
    """If it was asked for: a digest of each attribute of the final state."""

    def differences(self, other: "Replay") -> frozenset[str]:
        """Names the attributes in which the two final states differ."""
        return frozenset(name for name, _ in self.state.items() ^ other.state.items())


class Replayer:
    """Each replay that no cache holds counts as one call of the checker."""

    def __init__(
        self,
        environments: Callable[[str], Environment],
        cache: Cache,
        checks: Checks,
        left: Callable[[], float] = lambda: math.inf,
    ) -> None:
        self._environments, self._cache, self._checks = environments, cache, checks
        self.left = left
        """How many more calls of the checker may be made."""
        self._asked: dict[str, Replay] = {}

    @property
    def count(self) -> int:
        """How many different replays were asked for, cached or not."""
        return len(self._asked)

    def play(
        self, task: Task, plan: Plan, heard: Sequence[str] = (), *, with_state: bool = False
    ) -> Replay:
        """Plays a plan. Without `heard`, earlier replays find out what this task's user says."""
        assert task.instance is not None
        if not heard:
            heard = (task.request.user_text(),)
            for number, turn in enumerate(plan.turns):
                if number and turn.actions:
                    heard = self.play(task, Plan(plan.turns[:number]), heard).heard
        replies, environment = [*plan.replies(heard)], self._environments(task.instance.environment)
        said = [reply.to_json() for reply in replies]
        key = digest(["replay", environment.identity, task.id, said, with_state])
        if key in self._asked:
            return self._asked[key]
        if (stored := self._cache.get(key)) is not None:
            return self._asked.setdefault(key, Replay(*json.loads(stored)))
        if self.left() < 1:
            raise OutOfChecksError
        state: dict[str, str] = {}
        played = play_replies(
            environment,
            task,
            replies + [assistant(plan.words)] * _MOST_TURNS,
            retries=True,
            at_end=lambda scenario: state.update(_digests(scenario, task) if with_state else {}),
        )
        self._asked[key] = replay = Replay(played.score, user_messages(task, played.episode), state)
        if played.score is not None:
            self._checks.calls += 1
            self._cache.put(key, json.dumps(replay).encode())
        return replay


def _digests(scenario: Scenario, task: Task) -> dict[str, str]:
    """Digests a scenario's state by attribute. The items of a list are one attribute."""
    assert task.instance is not None
    with users_code("to show its state"):
        values = state_of(scenario, None if task.instance.item else task.instance.seed)
    by_name = defaultdict(list)
    for value in sorted(values):
        by_name[short(digest(_INDEX.sub("", ascii(value.partition("=")[0]))))].append(ascii(value))
    return {name: short(digest(each)) for name, each in by_name.items()}
