"""Builds the pool of few-shot examples from tasks whose answer, or whole solution, is known."""

from collections import Counter
from collections.abc import Iterable, Sequence

from pydantic import ValidationError

from pawl.core.episodes import Episode
from pawl.core.harness import Example, Examples
from pawl.core.messages import Call, Message, assistant
from pawl.core.tasks import CLEARED, Task
from pawl.improve.budget import Deadline
from pawl.improve.context import LoopContext
from pawl.tasks import pii
from pawl.tasks.masking import adds_pii

MAX_POOL = 20_000
"""Few-shot examples that the loop puts in one specialist's pool."""
MAX_EPISODES = 24
"""Such examples that show a whole episode."""
MAX_CHARACTERS = 4000
"""Characters in one such example."""
# An episode with any other event rests on more than its messages show.
_PLAIN_EVENTS = ("reply", "call", "user", "state", "skill", "compacted")
_AT_ONCE = 256


def gather(ctx: LoopContext, worked: Sequence[Task], deadline: Deadline) -> Examples:
    """Returns the pool, with an embedder unless too little of it could be embedded in time."""
    pool = tuple(example(task) for task in worked[:MAX_POOL] if can_be_shown(task))
    if not pool or (model := ctx.embedder()) is None:
        return Examples(pool=pool)
    embedder, done = ctx.embedders(model), 0
    while done < len(pool) and deadline.left:
        embedder.embed([each.input for each in pool[done : done + _AT_ONCE]])
        done = min(len(pool), done + _AT_ONCE)
        ctx.progress.update("Embedding examples", done / len(pool), f"{done}/{len(pool)}")
    if done < len(pool) / 2:
        return Examples(pool=pool)
    return Examples(pool=pool[:done], embedder=model)


def example(task: Task) -> Example:
    request = task.request
    return Example(
        input=request.user_text(), answer=task.references[0], variables=request.variables
    )


def can_be_shown(task: Task) -> bool:
    """Tells whether a task can be an example, which other users will have in their prompt.

    It must be one short question and its answer, with no PII.
    """
    text = "\n".join(example(task).texts())
    is_short = len(text) <= MAX_CHARACTERS
    return _is_one_question(task) and is_short and not _holds_personal_data(task, text)


def with_episodes(
    pool: Sequence[Example], solutions: Iterable[tuple[Task, Episode]]
) -> tuple[Example, ...]:
    """Returns the pool with worked episodes added, up to `MAX_EPISODES` in all.

    Sequences of tools take turns, so that a rare one is shown too.
    """
    asked = {each.input for each in pool}
    counts = Counter(_tools(each) for each in pool if each.messages)
    room, found = max(0, MAX_EPISODES - counts.total()), list[tuple[int, Example]]()
    for task, episode in solutions:
        # Of two examples with one request, only the first would ever be the nearest.
        if task.request.user_text() not in asked and (worked := _worked(task, episode)):
            asked.add(worked.input)
            counts[_tools(worked)] += 1
            found.append((counts[_tools(worked)], worked))
    found.sort(key=lambda each: each[0])
    return (*pool, *(worked for _, worked in found[:room]))


def size(worked: Example) -> int:
    """Counts an example's characters."""
    return sum(map(len, worked.texts()))


def _worked(task: Task, episode: Episode) -> Example | None:
    """Returns an episode of several steps as an example, if it is faultless and can be shown.

    It must be an environment's or a demonstration: real tools' results may be anyone's records.
    """
    is_plain = all(
        event.kind in _PLAIN_EVENTS and event.outcome in ("ok", "fault") and event.level != "repl"
        for event in episode.events
    )
    if not (is_plain and (task.instance or task.transcript) and _is_one_question(task)):
        return None
    messages = [_without_ids(message) for message in episode.transcript]
    while messages and messages[-1].role != "assistant":  # The environment had the last word.
        messages.pop()
    if not messages[1:] or any(step.finish != "stop" for step in episode.steps):
        return None
    *between, answer = messages
    try:
        worked = Example(input=task.request.user_text(), answer=answer, messages=tuple(between))
    except ValidationError:  # A transcript's turns need not alternate.
        return None
    can_show = size(worked) <= MAX_CHARACTERS and not pii.find_pii("\n".join(worked.texts()))
    return worked if can_show else None


def _without_ids(message: Message) -> Message:
    """Keeps only what a model reads. Results follow their calls in order, so they need no ids."""
    if calls := tuple(Call(name=call.name, arguments=call.arguments) for call in message.calls):
        return assistant(message.content, calls)
    return Message(role=message.role, content=message.content)


def _tools(worked: Example) -> tuple[str, ...]:
    return tuple(call.name for each in (*worked.messages, worked.answer) for call in each.calls)


def _is_one_question(task: Task) -> bool:
    roles = [message.role for message in task.request.messages if message.role != "system"]
    return roles == ["user"] and not task.request.tools


def _holds_personal_data(task: Task, text: str) -> bool:
    """Tells whether a task holds PII. What looks like it in a cleared request is a substitute."""
    if CLEARED in task.fields:
        return adds_pii(task.references[0], task.request)
    return bool(pii.find_pii(text))
