"""Finds taught references that look wrong. A person decides: a hard task can look just the same."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from pawl.core.messages import Message
from pawl.core.tasks import Task
from pawl.improve.audit.reward_hacking import ungrounded_arguments
from pawl.improve.records import Attempt, SuspectReference, sample
from pawl.rollout.gists import gist
from pawl.tasks.duplicates import duplicate_pairs, request_text
from pawl.tasks.words import content_words

_SURE = 0.9
_NEIGHBOURS, _AGREEING = 5, 4
# A word that is in more tasks than this says little, and would make the search quadratic.
_COMMON = 200
# An argument's value is doubted only where references nearly always take it from the request.
_USUAL, _SEEN = 0.9, 10


def suspect_references(
    taught: Sequence[Task], failed: Mapping[str, Attempt]
) -> list[SuspectReference]:
    """Returns the doubtful references, the most doubtful first.

    `failed` holds the first tries that failed, by task.
    """
    reasons: defaultdict[int, dict[str, None]] = defaultdict(dict)
    for place, reason in (*_conflicts(taught), *_unsupported(taught), *_outvoted(taught, failed)):
        reasons[place][reason] = None
    found = []
    for place, why in sorted(reasons.items(), key=lambda each: (-len(each[1]), each[0])):
        task = taught[place]
        answer = failed[task.id].episode.answer if task.id in failed else None
        found.append(
            SuspectReference(sample=sample(task, answer, task.references[0]), reasons=tuple(why))
        )
    return found


def _conflicts(taught: Sequence[Task]) -> Iterator[tuple[int, str]]:
    """Yields duplicates with different references, where answers recur as labels and tools do."""
    kinds = [{_kind(reference) for reference in task.references} for task in taught]
    recurring = Counter(kind for each in kinds for kind in each)
    for a, b in duplicate_pairs(request_text(task.request) for task in taught):
        if kinds[a].isdisjoint(kinds[b]) and any(recurring[k] > 1 for k in kinds[a] | kinds[b]):
            yield a, "the same request has another reference"
            yield b, "the same request has another reference"


def _unsupported(taught: Sequence[Task]) -> Iterator[tuple[int, str]]:
    """Yields references with an argument that the request usually gives, and here does not."""
    seen = Counter(
        f"{call.name}.{key}"
        for t in taught
        for call in t.references[0].calls
        for key in call.arguments
    )
    odd = [
        (n, f"{call.name}.{key}")
        for n, task in enumerate(taught)
        for call, key in ungrounded_arguments(task)
    ]
    oddities = Counter(name for _, name in odd)
    for place, name in odd:
        if seen[name] >= _SEEN and seen[name] - oddities[name] >= _USUAL * seen[name]:
            yield place, f"the request does not give the value of {name}"


def _outvoted(taught: Sequence[Task], failed: Mapping[str, Attempt]) -> Iterator[tuple[int, str]]:
    """Yields tasks where the model is sure of another answer, which similar tasks have too."""
    said = [set(content_words(task.request.user_text())) for task in taught]
    places = defaultdict(list)
    for place, each in enumerate(said):
        for word in each:
            places[word].append(place)
    for place, task in enumerate(taught):
        if (attempt := failed.get(task.id)) is None or not _is_sure(attempt):
            continue
        if (theirs := _kind(attempt.episode.answer)) in map(_kind, task.references):
            continue
        shared: defaultdict[int, float] = defaultdict(float)
        for word in sorted(said[place]):
            for other in places[word] if len(places[word]) <= _COMMON else ():
                shared[other] += math.log(len(taught) / len(places[word])) / len(said[other]) ** 0.5
        shared.pop(place, None)
        nearest = sorted(shared, key=lambda other: -shared[other])[:_NEIGHBOURS]
        agreeing = sum(_kind(taught[other].references[0]) == theirs for other in nearest)
        if agreeing >= _AGREEING:
            yield place, f"the model and {agreeing} of the nearest tasks agree on another answer"


def _kind(answer: Message) -> tuple[str, ...]:
    return tuple(call.name for call in answer.calls) or gist(answer)


def _is_sure(attempt: Attempt) -> bool:
    """Tells whether the model was sure. With no probabilities, it is taken at its word."""
    answers = (step.logprobs[step.thinking_tokens :] for step in attempt.episode.steps)
    return sum(map(sum, answers)) >= math.log(_SURE)
