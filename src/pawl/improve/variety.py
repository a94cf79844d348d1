"""Counts how varied a generation's tasks and passing episodes are, so that a collapse shows."""

from collections import Counter
from collections.abc import Iterable

from pawl.core.episodes import Episode
from pawl.core.record import Record
from pawl.core.tasks import Task
from pawl.improve.journal import Journal, rounds
from pawl.improve.records import Attempt, Attempted


class Variety(Record):
    """Of the tasks that a generation attempted, and of the pair's first pass at each.

    It holds counts alone, since it is stored in the ledger.
    """

    tasks: int
    requests: int
    """How many different ones the tasks have."""
    by_difficulty: dict[str, int]
    """The tasks that have a difficulty, counted by it."""
    passed: int
    """The tasks that any try passed."""
    episodes: int
    """How many of those passes differ in a call, an argument or the answer."""
    tool_sequences: int
    """How many of them differ in the names or the order of their calls. 0: none made a call."""
    commonest: float
    """The share of the passes with the commonest sequence or, if there is none, answer."""


def attempts_in(journal: Journal) -> list[Attempt]:
    """Returns a generation's attempts, with those that its training method made."""
    attempted = journal.recall("attempt", Attempted) or Attempted()
    own = (each for each in attempted.attempts if not each.teacher)
    return [*own, *(each for done in rounds(journal) for each in done.attempts)]


def measure(attempts: Iterable[tuple[Task, Attempt]]) -> Variety | None:
    """Returns the variety of the pair's own attempts, or None if it made none."""
    tasks: dict[str, Task] = {}
    passes: dict[str, Episode] = {}
    for task, attempt in attempts:
        if not attempt.teacher:
            tasks[task.id] = task
            if attempt.passed:
                passes.setdefault(task.id, attempt.episode)
    if not tasks:
        return None
    levels = Counter(task.difficulty for task in tasks.values() if task.difficulty)
    episodes = Counter(map(_written, passes.values()))
    sequences = Counter(tuple(call.name for call in each.calls) for each in passes.values())
    has_calls = any(sequences)
    most = max((sequences if has_calls else episodes).values(), default=0)
    return Variety(
        tasks=len(tasks),
        requests=len({task.request.digest() for task in tasks.values()}),
        by_difficulty={str(level): levels[level] for level in sorted(levels)},
        passed=len(passes),
        episodes=len(episodes),
        tool_sequences=len(sequences) if has_calls else 0,
        commonest=round(most / len(passes), 3) if passes else 0,
    )


def describe(found: Variety) -> str:
    """Returns the line that the user is shown."""
    text = f"Variety: {found.tasks:,} tasks"
    if found.requests < found.tasks:
        text += f" with {_count(found.requests, 'distinct request')}"
    if len(found.by_difficulty) > 1:
        levels = (f"{count:,} at {level}" for level, count in found.by_difficulty.items())
        text += f" (by difficulty: {', '.join(levels)})"
    if not found.passed:
        return f"{text}. The pair that this generation began with passed none of them."
    kinds = _count(found.episodes, "distinct answer")
    if found.tool_sequences:
        sequences = _count(found.tool_sequences, "tool sequence")
        kinds = f"{_count(found.episodes, 'distinct episode')} and {sequences}"
    return (
        f"{text}. The {found.passed:,} that passed have {kinds}, of which the commonest makes up "
        f"{found.commonest:.0%}."
    )


def _written(episode: Episode) -> tuple[str, ...]:
    return tuple(each.text() for each in episode.transcript if each.role == "assistant")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
