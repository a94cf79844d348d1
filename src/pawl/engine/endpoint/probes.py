"""Fixed probes, and whether two sets of replies to them come from one model.

Even at temperature 0 a server's replies vary with its batches. So a model counts as changed only
when its replies resemble the old ones far less than either resemble their own repeats.
"""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from pawl.core.executors import Prompt
from pawl.core.harness import Sampling
from pawl.core.messages import user
from pawl.core.record import Json, Record
from pawl.engine.endpoint.client import Client, RefusedError
from pawl.engine.endpoint.flight import complete_all
from pawl.engine.endpoint.wire import request_body

# Open questions, on which two models seldom choose the same words. Raise the version with them.
PROBES = (
    "Invent a name for a small boat, and say why it fits.",
    "Describe fog without using the word grey.",
    "Finish this line: The last tram had gone, and",
    "What would a badger put on a shopping list?",
    "Give one unusual use for a spoon.",
    "Write a motto for a lighthouse keeper.",
    "Nenne ein schönes Wort und erkläre es.",
    "Suggest a name for a function that merges two calendars.",
    "Pick a number between 100 and 999 and tell me something about it.",
    "How does a tired accountant greet the morning?",
    "Compare a library to a kitchen.",
    "Begin a rumour about the moon.",
)
ROUNDS = 3
_PIECES = 12
_FALSE_ALARMS = 1e-4
_LEAST_DROP = 0.15


class Sample(Record):
    text: str
    model: str = ""
    prompt_tokens: int = 0


Round = tuple[Sample, ...]
"""A reply to each probe."""


class Fingerprint(Record):
    version: Literal[1]
    rounds: tuple[Round, ...]


def bodies(client: Client, model: str, temperature: float | None = 0) -> list[Json]:
    sampling = Sampling(temperature=temperature, max_tokens=16)
    prompts = (Prompt((user(text),), sampling) for text in PROBES)
    return [request_body(prompt, model, client.settings) for prompt in prompts]


def ask(client: Client, model: str) -> Round:
    try:
        replies = complete_all(client, bodies(client, model))
    except RefusedError:  # Reasoning models take no temperature.
        replies = complete_all(client, bodies(client, model, None))
    return tuple(
        Sample(text=r.step.text[:400], model=r.model, prompt_tokens=r.step.prompt_tokens)
        for r in replies
    )


def looks_the_same(old: Sequence[Round], new: Round) -> bool:
    """Whether one round is so like the old ones that more need not be asked."""
    return not _signs_differ(old, [new]) and _drop(old, [new]) < _LEAST_DROP / 2


def has_changed(old: Sequence[Round], new: Sequence[Round]) -> bool:
    if _signs_differ(old, new):
        return True
    return _drop(old, new) >= _LEAST_DROP and _p_value(old, new) <= _FALSE_ALARMS


def _by_probe(
    old: Sequence[Round], new: Sequence[Round]
) -> list[tuple[tuple[Sample, ...], tuple[Sample, ...]]]:
    return list(zip(zip(*old, strict=True), zip(*new, strict=True), strict=True))


def _signs_differ(old: Sequence[Round], new: Sequence[Round]) -> bool:
    """The name that the server reports, and its count of a prompt's tokens, have no noise."""
    differing = sum(
        {(s.model, s.prompt_tokens) for s in a}.isdisjoint((s.model, s.prompt_tokens) for s in b)
        for a, b in _by_probe(old, new)
    )
    return differing > 0.75 * len(old[0])


def _likeness(a: Sample, b: Sample) -> int:
    """How many words two replies share before they part. After that nothing is comparable."""
    first, second = (re.findall(r"[A-Za-z]+|\S", s.text)[:_PIECES] for s in (a, b))
    shared = itertools.takewhile(lambda both: both[0] == both[1], zip(first, second, strict=False))
    return _PIECES if first == second else len(list(shared))


def _drop(old: Sequence[Round], new: Sequence[Round]) -> float:
    """Likeness among repeats, less likeness across, from -1 to 1."""
    within: list[int] = []
    across: list[int] = []
    for a, b in _by_probe(old, new):
        within += [_likeness(*two) for side in (a, b) for two in itertools.combinations(side, 2)]
        across += [_likeness(*two) for two in itertools.product(a, b)]
    return (fmean(within) - fmean(across)) / _PIECES


def _p_value(old: Sequence[Round], new: Sequence[Round]) -> float:
    """Exact: the share of all ways to deal each probe's replies that leave them as unlike."""
    ways, seen = Counter({0: 1}), 0
    for a, b in _by_probe(old, new):
        like = [[_likeness(x, y) for y in a + b] for x in a + b]
        places = range(len(like))
        sums = [
            sum(like[i][j] for i in side for j in places if j not in side)
            for side in itertools.combinations(places, len(a))
        ]
        seen += sums[0]
        before, ways = ways, Counter()
        for (total, count), more in itertools.product(before.items(), sums):
            ways[total + more] += count
    return sum(count for total, count in ways.items() if total <= seen) / ways.total()
