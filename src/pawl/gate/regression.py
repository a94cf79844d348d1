"""Which tasks of a regression set may judge a pair, and which of their answers it broke."""

from collections.abc import Sequence
from dataclasses import dataclass

from pawl.core.episodes import Episode
from pawl.core.tasks import Task
from pawl.core.verdicts import Paired, Verdict
from pawl.gate.contract import Contract
from pawl.gate.evaluator import Evaluator
from pawl.gate.evidence import Question
from pawl.gate.leaks import leaked
from pawl.rollout.pairs import Pairs

PRACTICE = "pawl.practice"
"""The key in `Task.fields` that marks a regression task which the loop may learn from."""


@dataclass(frozen=True)
class BrokenAnswer:
    """A task on which the candidate scored less than the baseline."""

    task: Task
    before: Episode
    after: Episode
    loss: float


@dataclass(frozen=True)
class RegressionResult:
    verdict: Verdict
    broken: Sequence[BrokenAnswer] = ()
    """The largest loss first."""


def unlearnt(tasks: Sequence[Task], pairs: Pairs, pair: str, contract: Contract) -> list[Task]:
    """Leaves out the practice tasks, if the pair has weights or examples that may come from them.

    It is all of them or none. Otherwise a change could hide the tasks that it breaks, by quoting
    them.
    """
    held_out = [task for task in tasks if PRACTICE not in task.fields]
    if len(held_out) == len(tasks) or pairs.get(pair).adapters:
        return held_out
    quoted = leaked(tasks, (), pairs.harness(pair))
    return held_out if len(quoted) > contract.tasks.max_leaked * len(tasks) else list(tasks)


def broken_answers(
    evaluator: Evaluator, question: Question, tasks: Sequence[Task], contest: Paired
) -> list[BrokenAnswer]:
    """Reads back the episodes of a contest's lost tasks. Of a task's repeats it takes the worst."""
    worst: dict[int, tuple[float, int]] = {}
    for row, (old, new) in enumerate(zip(contest.before, contest.after, strict=True)):
        seed, place = divmod(row, len(tasks))
        if old is not None and new is not None and old - new > worst.get(place, (0, 0))[0]:
            worst[place] = old - new, seed
    lost = [tasks[place] for place in worst]
    before, after = (
        evaluator.run(pair, lost, "regression") for pair in (question.baseline, question.pair)
    )
    found = []
    for place, (task, (loss, seed)) in enumerate(zip(lost, worst.values(), strict=True)):
        row = seed * len(lost) + place
        found.append(BrokenAnswer(task, before[row].episode, after[row].episode, loss))
    return sorted(found, key=lambda each: -each.loss)
