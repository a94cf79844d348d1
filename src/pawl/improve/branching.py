"""Searches a task's episodes as a tree: where the next try forks, and which steps earn credit.

Tries at one task start from one state, so two that share their first steps met the same state after
them. Whatever differs in their scores is owed to what they did from there.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce

from pawl.core.episodes import Episode, Step
from pawl.core.prefixes import common_prefix
from pawl.engine.sampling import ReplyTrie
from pawl.improve.records import Attempt

_Path = tuple[tuple[str, str], ...]

# Added to a fork's log-probability. Each step before a try's first circle doubles its odds, or a
# long way with several mistakes in it would never be followed to its end.
_FURTHER, _OUTSIDE = math.log(2), math.log(0.1)
# For each try so far. Last words can be put in many ways, which seldom changes the score.
_REWORDED = math.log(0.05)


def is_better(one: Attempt, other: Attempt) -> bool:
    """Tells whether a try beat another. To stall is no gain, even where a wrong move costs more."""
    stalls = _was_stopped(one.episode) and not _was_stopped(other.episode)
    return (one.score or 0) > (other.score or 0) and not stalls


def best_of(tries: Sequence[Attempt]) -> Attempt:
    """Returns the best try, or the first among equals."""
    return reduce(lambda best, each: each if is_better(each, best) else best, tries)


def credited_steps(attempt: Attempt, tries: Sequence[Attempt]) -> int:
    """Counts a try's steps up to the last at which a try that did otherwise scored less."""
    own = _path(attempt.episode)
    worse = (_path(other.episode) for other in tries if is_better(attempt, other))
    return min(len(own), max((common_prefix(own, other) + 1 for other in worse), default=0))


def can_fork(tries: Sequence[Attempt]) -> bool:
    """Tells whether the executor said how sure the model was. A server does not."""
    steps = (step for each in tries for step in each.episode.steps)
    return all(step.rivals or is_closed([step]) for step in steps)


def next_fork(tries: Sequence[Attempt]) -> list[Episode]:
    """Returns the tries that pass through the next fork, each cut after its step there.

    The search is best first: among the best tries, it takes the likeliest reply that none has
    written. A try that came back to where it had been went wrong inside that circle, so those
    steps are doubted first, and steps that have earned credit last. Empty: no reply is left.
    """
    if all(len(each.episode.steps) == 1 for each in tries):  # The executor finds the token.
        return [] if is_closed([t.episode.steps[0] for t in tries]) else [t.episode for t in tries]
    through: defaultdict[_Path, list[Episode]] = defaultdict(list)
    for each in tries:
        path = _path(each.episode)
        for place in range(len(path)):
            through[path[:place]].append(each.episode)
    left = {path: _untaken([e.steps[len(path)] for e in met]) for path, met in through.items()}
    best, forks = best_of(tries), []
    for each in (each for each in tries if not is_better(best, each)):
        path, credited, logprob = _path(each.episode), credited_steps(each, tries), 0.0
        circle = _first_circle(each.episode)
        circle = circle if _was_stopped(each.episode) else range(len(path))
        for place, step in enumerate(each.episode.steps[: circle.stop]):
            if (here := left[path[:place]]) > -math.inf:
                bonus = _FURTHER * circle.start if place in circle else _OUTSIDE
                bonus += _REWORDED * len(through[path[:place]]) * _only_reports(each.episode, place)
                forks.append((place + 1 >= credited, logprob + here + bonus, path[:place]))
            logprob += sum(step.logprobs) if place >= credited else 0
    if not forks:
        return []
    *_, path = max(forks)
    return [e.model_copy(update={"steps": e.steps[: len(path) + 1]}) for e in through[path]]


def _only_reports(episode: Episode, place: int) -> bool:
    """Tells whether a step is the last words of an episode that has made calls."""
    return bool(episode.calls and episode.answer.content) and place == len(episode.steps) - 1


def _first_circle(episode: Episode) -> range:
    """Returns the steps that first led back to a call with the result it had had, or else all."""
    seen, steps = dict[str, int](), 0
    for event in episode.events:
        steps = event.step + 1 if event.message else steps
        if event.kind == "user":
            seen.clear()
        elif event.call and event.outcome != "fault" and not event.from_code:
            first = seen.setdefault(event.repeat_key, steps)
            if first < steps:
                return range(first, steps)
    return range(len(episode.steps))


def _untaken(steps: Sequence[Step]) -> float:
    """Returns the log-probability of the likeliest reply that is none of these."""
    return -math.inf if is_closed(steps) else ReplyTrie(steps, steps[0].adapter, 0).root.left


def is_closed(steps: Sequence[Step]) -> bool:
    """Tells whether the model had no reply left, or no room for one, at any of these steps."""
    return any(step.finish in ("exhausted", "context") for step in steps)


def _was_stopped(episode: Episode) -> bool:
    return episode.ending not in ("answered", "done")


def _path(episode: Episode) -> _Path:
    return tuple((step.thinking, step.text) for step in episode.steps)
