"""Which made tasks are kept: those that are new, and not too like one another."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from pawl.core.messages import Request
from pawl.core.tasks import Task
from pawl.improve.records import Made
from pawl.tasks.duplicates import duplicate_pairs, request_text
from pawl.tasks.words import runs, words

FROM_ONE_SOURCE = 8
# A model that is left to itself begins most of what it writes in the same way.
_SHARE_OF_AN_OPENING = 0.1
_OPENING = 3
_MET_AT_ONCE, _MET_IN_ALL = 0.01, 0.015
_SAMPLE = 500


@dataclass(frozen=True)
class Kept:
    made: list[Made]
    """In their order."""
    rejected: Counter[str]
    met_on_dev: dict[str, int]
    """By the families that were kept."""


def keep(
    made: Sequence[Made], practice: Sequence[Task], dev: Sequence[Request], met: Counter[str]
) -> Kept:
    """`met`: the dev tasks that each family hit in earlier generations.

    What meets dev's tasks would meet sealed ones as often. The gate fails a leak, and the leaks
    of an adapter's whole line add up.
    """
    repeats, hits = _repeats(made, practice, dev)
    leaking = {
        family
        for family in {*hits, *met}
        if hits[family] > _MET_AT_ONCE * len(dev) or met[family] > _MET_IN_ALL * len(dev)
    }
    rejected = Counter[str]()
    written = sum(each.origin == "model" for each in made)
    uses: Counter[object] = Counter()
    kept = []
    for place, each in enumerate(made):
        source, opening = each.sources[:1], tuple(words(each.task.request.user_text())[:_OPENING])
        crowded = each.origin == "model" and uses[opening] > _SHARE_OF_AN_OPENING * written
        if place in repeats:
            rejected["not new"] += 1
        elif _family(each) in leaking:
            rejected["likely to repeat a held-out task"] += 1
        elif crowded or (source and uses[source] >= FROM_ONE_SOURCE):
            rejected["too like the others"] += 1
        else:
            uses.update([source, opening] if each.origin == "model" else [source])
            kept.append(each)
    return Kept(kept, rejected, {name: n for name, n in hits.items() if name not in leaking})


def diversity(made: Sequence[Task], given: Sequence[Task], chance: random.Random) -> float:
    """The share of distinct pairs of words in `made`, over that in as many of `given`."""
    size = min(len(made), len(given), _SAMPLE)
    shares = []
    for tasks in (made, given):
        texts = (task.request.user_text() for task in chance.sample(tasks, size))
        pairs = [pair for text in texts for pair in runs(["", *words(text)], 2)]
        shares.append(len(set(pairs)) / max(1, len(pairs)))
    return round(shares[0] / shares[1], 2) if shares[1] else 0


def _repeats(
    made: Sequence[Made], practice: Sequence[Task], dev: Sequence[Request]
) -> tuple[set[int], Counter[str]]:
    """The places of near duplicates, and how many dev tasks each family hits."""
    if not made:
        return set(), Counter()
    known = [request_text(request) for request in (*dev, *(task.request for task in practice))]
    if len(set(known)) < len(known) / 2:
        # These tasks differ in their environment's state, and not in what is said.
        seen = {task.id: -1 for task in practice}
        return {
            n for n, each in enumerate(made) if seen.setdefault(each.task.id, n) != n
        }, Counter()
    repeats, met = set(), defaultdict(set)
    for pair in duplicate_pairs([*known, *(request_text(each.task.request) for each in made)]):
        if (first := min(pair)) < (last := max(pair)) >= len(known):
            repeats.add(last - len(known))
            if first < len(dev):
                met[_family(made[last - len(known)])].add(first)
    return repeats, Counter({family: len(hit) for family, hit in met.items()})


def _family(made: Made) -> str:
    return f"{made.origin} {made.task.difficulty}"
