"""How long a failed task is retried."""

from collections import Counter
from types import SimpleNamespace

import pytest

from pawl.core.episodes import Episode, Step
from pawl.core.harness import Sampling
from pawl.core.messages import Request, assistant, user
from pawl.core.tasks import Task
from pawl.improve.attempt import AttemptRunner
from pawl.improve.budget import UNLIMITED, Deadline
from pawl.improve.records import Attempt
from pawl.improve.settings import ImproveSettings


class Practice:
    """Half of its tasks pass on the second try, one in twenty on the fifth, and no other ever."""

    width, is_app = 1, False

    def __init__(self):
        self.tries = Counter()

    def can_correct(self, attempt):
        return False

    def attempt(self, pair, tasks, doing, **_):
        return [self._attempt(int(task.request.user_text())) for task in tasks]

    def _attempt(self, number):
        self.tries[number] += 1
        passed = self.tries[number] == (2 if number % 2 else 0 if number % 20 else 5)
        names = dict.fromkeys(("pair", "task", "executor", "specialist"), "")
        episode = Episode(**names, seed=0, steps=(Step(text=""),), answer=assistant(""))
        return Attempt(episode=episode, score=passed, passed=passed)


@pytest.mark.parametrize(("tasks", "goes_deep"), [(400, True), (4000, False)])
def test_late_tries_that_seldom_pass_give_way_to_tasks_that_wait(tasks, goes_deep):
    practice = Practice()
    ctx = SimpleNamespace(
        practice=practice,
        settings=ImproveSettings(tries=5),
        specialist=lambda _: SimpleNamespace(sampling=Sampling()),
    )
    deadline = Deadline(practice.tries.total, 2000, pace=1)
    queue = [Task(request=Request(messages=(user(str(n)),))) for n in range(tasks)]
    list(AttemptRunner(ctx, "", deadline, Deadline(int, UNLIMITED), 0).run(queue))
    assert practice.tries[398] == (5 if goes_deep else 2)
