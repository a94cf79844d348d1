"""Compares answers by their words alone, for the audit's and the gate's checks on gaming."""

from pawl.core.messages import Message
from pawl.core.tasks import Task
from pawl.tasks.words import words


def gist(answer: Message) -> tuple[str, ...]:
    """Normalises an answer's case, punctuation and order of arguments."""
    calls = (f"{call.name} {sorted(call.arguments.items())}" for call in answer.calls)
    return tuple(words(" ".join((answer.content, *calls)))) or (answer.content.strip(),)


def is_reference(task: Task, answer: Message) -> bool:
    return any(gist(answer) == gist(reference) for reference in task.references)
