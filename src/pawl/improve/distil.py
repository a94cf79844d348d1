"""Distilling: the weights learn to answer under a short harness as they do under a long one."""

import random
import re
from collections import Counter

from pawl.core.harness import Examples, Specialist
from pawl.core.policies import Skills
from pawl.improve.budget import Deadline
from pawl.improve.experience import Experience
from pawl.improve.lab import Lab
from pawl.improve.records import Attempt, Attempted
from pawl.improve.signals.tallies import is_whole

TEACHER = "teacher"
"""In place of a signal: no check has passed the answer, and it is learnt as the teacher's."""

_AT_ONCE = 32
# With this many answers that call a tool, the weights can hold what its listing says.
_CALLS_OF_A_TOOL = 8
_LONGEST_PROMPT = 80
# Left with no system message, many templates put in a longer one of their own.
_PLAIN_PROMPT = "Answer."


def teach(lab: Lab, teacher: str, deadline: Deadline, checks: Deadline, seed: int) -> Attempted:
    """The teacher's answers as it would serve them, where no reference says better.

    An answer that the checker gives nothing for is left out, so the student can pass its teacher.
    """
    practice, attempts = lab.practice, list[Attempt]()
    tasks = [t for t in practice.given.values() if not t.references] + practice.unchecked
    tasks = random.Random(seed).sample(tasks, min(len(tasks), lab.settings.tasks))
    unchecked = {task.id for task in practice.unchecked}
    while (some := tasks[len(attempts) :][: int(min(_AT_ONCE, checks.left))]) and deadline.left:
        doing = f"Asking the long harness ({len(attempts):,} tasks done)"
        for attempt in practice.attempt(teacher, some, doing):
            score = 1.0 if attempt.task in unchecked else attempt.score
            if score and not attempt.passed and is_whole(attempt.episode):
                attempt = Attempt(episode=attempt.episode, score=score, passed=True, signal=TEACHER)
            attempts.append(attempt)
    return Attempted(attempts=tuple(attempts), checker=practice.checker)


def shorter(long: Specialist, experience: Experience) -> Specialist:
    """Without what the model reads at every turn. Constraints and the runbook cost no tokens."""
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
        "prompt": _opening(long.prompt),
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
