"""The method `distil`: context distillation.

The weights learn to answer under a short harness as they do under a long one, which is the teacher.
"""

import random
import re
from collections import Counter

from pawl.core.harness import Examples, Skills, Specialist
from pawl.improve.attempt import AttemptRunner
from pawl.improve.budget import ATTEMPT_SHARE, Deadline
from pawl.improve.context import LoopContext
from pawl.improve.experience import Experience
from pawl.improve.methods.passing import RejectionSampling
from pawl.improve.records import Attempt, Attempted, Discovered
from pawl.improve.self_checks import is_whole

TEACHER = "teacher"
"""In place of a signal: no check has passed the answer, and it is learnt as the teacher's."""

# With this many answers that call a tool, the weights can hold what its listing says.
_CALLS_OF_A_TOOL = 8
_LONGEST_PROMPT = 80
# Left with no system message, many templates put in a longer one of their own.
_PLAIN_PROMPT = "Answer."


class ContextDistillation(RejectionSampling):
    """Trains the weights, under a short harness, on their answers under the long one."""

    fits_harness = False

    def attempt(self, tasks: Discovered) -> Attempted:
        run = self.run
        teacher, deadline = run.start.edit or run.start.best, run.budget.share(ATTEMPT_SHARE)
        checks = run.budget.checks_for_attempts()
        return teacher_answers(run.ctx, teacher, deadline, checks, run.seed)

    def training_harness(self, best: Specialist) -> Specialist:
        return shorter(super().training_harness(best), self.run.experience)


def teacher_answers(
    ctx: LoopContext, teacher: str, deadline: Deadline, checks: Deadline, seed: int
) -> Attempted:
    """Collects the teacher's answers to the tasks that have no reference.

    One that fails is tried again. Merely to leave it out would skew the examples towards the
    answers that the teacher favours, and the student would give those to everything.
    """
    practice = ctx.practice
    tasks = [t for t in practice.given.values() if not t.references] + practice.unchecked
    tasks = random.Random(seed).sample(tasks, min(len(tasks), ctx.settings.tasks))
    attempts = list(AttemptRunner(ctx, teacher, deadline, checks, seed).run(tasks))
    unchecked = {task.id for task in practice.unchecked}
    settled = {attempt.task for attempt in attempts if attempt.passed}
    for place, first in enumerate(attempts):
        score = 1.0 if first.task in unchecked else first.score
        if score and first.task not in settled and is_whole(first.episode):
            attempts[place] = Attempt(
                episode=first.episode, score=score, passed=True, signal=TEACHER
            )
            settled.add(first.task)
    return Attempted(attempts=tuple(attempts), checker=practice.checker)


def shorter(long: Specialist, experience: Experience) -> Specialist:
    """Strips the harness of what the model reads at every turn.

    Constraints and the runbook cost no tokens, and stay.
    """
    taught = experience.practice.taught
    calls = Counter(call.name for task in taught for call in task.references[0].calls)
    tools = {tool.name for tool in long.tools}
    for episode in (found.attempt.episode for found in experience.solutions().values()):
        calls.update(call.name for call in episode.calls)
        tools.update(tool.name for tool in episode.tools)
    listing = long.listing
    if tools and all(calls[name] >= _CALLS_OF_A_TOOL for name in tools):
        listing = "none"
    elif tools and listing == "schemas":
        listing = "signatures"
    changes = {
        "prompt": "" if long.template else _opening(long.prompt),
        "listing": listing,
        "examples": Examples(),
        "constraint": long.constraint.model_copy(update={"shortlist": 0}),
        # Skills that the model asks for are steps of its answers, and stay.
        "skills": Skills() if long.skills.loading == "selected" else long.skills,
    }
    return long.model_copy(update=changes)


def _opening(prompt: str) -> str:
    first = re.split(r"(?<=[.!?。])\s|\n", prompt.strip(), maxsplit=1)[0]
    return first if 0 < len(first) <= _LONGEST_PROMPT else _PLAIN_PROMPT
