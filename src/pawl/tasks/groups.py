"""Finds the tasks that are not independent of one another.

`duplicates` compares texts. This adds what only whole tasks can show: whether a number in a
request bears on its answer, and whether two scenarios start from the same state.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

from pawl.core.digests import digest
from pawl.core.tasks import Task
from pawl.tasks.duplicates import duplicate_pairs, folded, request_text, without_ids
from pawl.tasks.words import content_words, words

Group = list[int]
"""Places in a list of tasks."""

_DIGIT = re.compile(r"\d")
_NUMBERED = re.compile(r"(?<![\w-])(?=[\w-]*\d)[\w-]+", re.ASCII)
"""A number, or a code with a digit in it."""
_PHRASE_END = re.compile(r"(?<=[.?!:\]])\s+|\n|\s[-–—|]\s")
_FEWEST_WORDS = 3
"""With fewer beside its numbers, a request is little but those numbers."""
_SHORT, _LONG = 4, 6
"""In words: the longest header or sign-off, and the shortest message that is told from one."""
_FEW, _AGREEING = 12, 0.8
"""Of so few tasks with one wording, this share must have one answer. Some labels are wrong."""


def duplicate_tasks(tasks: Sequence[Task]) -> Iterator[tuple[int, int]]:
    """Yields pairs of indices into `tasks`, enough to connect each group of near duplicates."""
    scenarios: dict[str, int] = {}
    written = []
    for place, task in enumerate(tasks):
        if task.instance is None:
            written.append(place)
        elif (first := scenarios.setdefault(scenario_key(task), place)) != place:
            yield first, place
    others = [tasks[place] for place in written]
    texts = [request_text(task.request) for task in others]
    wordings = (_unnumbered, _message, _without_variables)
    alike_in_wording = (_answered_alike(others, texts, key) for key in wordings)
    for a, b in chain(duplicate_pairs(texts), *alike_in_wording):
        yield written[a], written[b]


def scenario_key(task: Task) -> str:
    """Returns a key that is equal for two scenarios that start alike, whatever their ticket ids."""
    assert task.instance is not None
    request = request_text(task.request)
    if (bare := without_ids(folded(request))) != folded(request):
        request = bare
    return digest([request, task.memories, task.instance.state])


def alike(tasks: Sequence[Task]) -> list[Group]:
    """Groups the tasks that must share a set: near duplicates, and a conversation's turns."""
    firsts: dict[str, int] = {}
    turns = (
        (firsts.setdefault(t.conversation, p), p) for p, t in enumerate(tasks) if t.conversation
    )
    return _connected(len(tasks), chain(turns, duplicate_tasks(tasks)))


def copies(tasks: Sequence[Task]) -> list[Group]:
    """Groups the near duplicates. Every task is in one group, and each group is in order."""
    return _connected(len(tasks), duplicate_tasks(tasks))


def distinct(tasks: Sequence[Task], seen: Sequence[Task] = ()) -> list[Task]:
    """Returns the first task of each group of near duplicates that has none in `seen`."""
    both = [*seen, *tasks]
    return [both[group[0]] for group in copies(both) if group[0] >= len(seen)]


def distinct_among(tasks: Sequence[Task], others: Callable[[], Sequence[Task]]) -> list[Task]:
    """Applies `distinct` to one set of a workspace. `others` loads the rest, if it is needed.

    Within one set, a wording can seem to have one answer where the other sets show that it has not.
    """
    found = distinct(tasks)
    return found if len(found) == len(tasks) else distinct(tasks, others())


def _connected(count: int, pairs: Iterable[tuple[int, int]]) -> list[Group]:
    parents = list(range(count))

    def root(place: int) -> int:
        while parents[place] != place:
            parents[place] = parents[parents[place]]
            place = parents[place]
        return place

    for a, b in pairs:
        parents[root(b)] = root(a)
    groups = defaultdict(list)
    for place in range(count):
        groups[root(place)].append(place)
    return list(groups.values())


def _answered_alike(
    tasks: Sequence[Task], texts: Sequence[str], wording: Callable[[Task, str], list[str]]
) -> Iterator[tuple[int, int]]:
    """Pairs tasks with one `wording`, where what that leaves out does not change the answer.

    Sums differ only in their numbers too, but their answers differ with them.
    """
    families, long = defaultdict(list), set()
    for place, (task, text) in enumerate(zip(tasks, texts, strict=True)):
        if task.references and (kept := wording(task, text)):
            families[key := hash(tuple(kept))].append(place)
            long.update([key] * (len(kept) >= _LONG))
    tallies = {
        key: Counter(_answer(tasks[place], texts[place]) for place in places).most_common(1)[0]
        for key, places in families.items()
        if 1 < len(places) < len(tasks)
    }
    # Among many tasks a rare other answer is a real one, as for a payment over some limit. It
    # may then be missing from another wording only by chance.
    matters = any(len(families[k]) > max(_FEW, count + 1) for k, (_, count) in tallies.items())
    agreeing = {
        key
        for key, (_, count) in tallies.items()
        if (count >= _AGREEING * len(families[key]) if len(families[key]) <= _FEW else not matters)
    }
    # A few short requests also agree by chance, as 1 + 4 and 2 + 3 do. Then most others do not.
    short = tallies.keys() - long
    is_chance = 3 * len(agreeing & short) < 2 * len(short)
    for key, (answer, count) in tallies.items():
        is_sum = count == 2 and _DIGIT.search(answer)
        if key in agreeing and (key in long or not (is_chance or is_sum)):
            yield from ((families[key][0], other) for other in families[key][1:])


def _unnumbered(task: Task, text: str) -> list[str]:
    """Returns the words of a request that has numbers in it, without those."""
    if not _DIGIT.search(text):
        return []
    asked = _without_numbers(task.request.user_text())
    return content_words(_without_numbers(text)) if len(words(asked)) >= _FEWEST_WORDS else []


def _message(task: Task, text: str) -> list[str]:
    """Returns a request's words without its short phrases, such as "Re:" or a sign-off."""
    if len(task.request.user_text().split()) < _LONG:
        return []
    phrases = _PHRASE_END.split(text)
    kept = " ".join(p for p in phrases if len(p.split()) > _SHORT or p.endswith("?"))
    return content_words(kept) if len(kept.split()) >= _LONG else []


def _without_variables(task: Task, text: str) -> list[str]:
    """Returns the words of a request that has variables, such as its user's name, without those."""
    said = "\n".join(message.text() for message in task.request.messages)
    return (
        content_words(said) if task.request.variables and len(words(said)) >= _FEWEST_WORDS else []
    )


def _without_numbers(text: str) -> str:
    return _NUMBERED.sub(" ", text)


def _answer(task: Task, request: str) -> str:
    """Returns the first reference, without any of the request's ids that a sentence quotes."""
    reference = task.references[0]
    text = reference.text().strip()
    if reference.calls or text.startswith(("{", "[", "`")) or len(words(text)) <= _FEWEST_WORDS:
        return text.casefold()
    ids = {found for found in _NUMBERED.findall(request) if len(found) > 3}
    return _NUMBERED.sub(lambda found: "" if found[0] in ids else found[0], text).casefold()
