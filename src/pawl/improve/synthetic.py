"""Makes synthetic practice tasks, and filters them.

`Augmenter` changes a task in ways that keep its answer known. `TaskWriter` has a model reword or
invent requests, and never takes its word for an answer. `filter_tasks` keeps those that are new.
"""

import math
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pawl.agent.retrieval import TextIndex
from pawl.agent.tool_calls import read_json
from pawl.core.harness import Constraint
from pawl.core.messages import Call, Message, assistant, user
from pawl.core.quotes import spell_json
from pawl.core.tasks import Task
from pawl.improve.context import Writer
from pawl.improve.records import SyntheticTask
from pawl.improve.settings import Transform
from pawl.tasks.duplicates import duplicate_pairs, request_text
from pawl.tasks.groups import scenario_key
from pawl.tasks.words import content_words, ngrams, words

_SHARES: dict[Transform, float] = {"values": 0.9, "distractor": 0.03, "joined": 0.07}
_VALUES_CHANGED = 0.7
_ASIDES = (
    "Sorry to bother you.",
    "I hope that makes sense.",
    "It has been a long day.",
    "My phone is being slow.",
    "This is my first time here.",
    "A friend told me to ask you.",
    "No need to explain.",
    "I tried this on my own first.",
)

Slot = tuple[str, str]
"""A tool and one of its arguments. For an answer in JSON, no tool and a key."""

WRITTEN_AT_ONCE = 16
_SHOWN = 3
_NEIGHBOURS = 3
_REWORD = "Write this request again in other words. Reply with the request alone.{keep}\n\n{said}"
_INVENT = (
    "Here are some requests:\n\n{shown}\n\n"
    "Write one more of the same kind, a little harder. Reply with the request alone."
)
_NUMBERS_AND_NEGATIONS = re.compile(r"\d+|\b(?:not|no|never|without)\b|n['’]t\b", re.IGNORECASE)

FROM_ONE_SOURCE = 8
# A model that is left to itself begins most of what it writes in the same way.
_SHARE_OF_AN_OPENING = 0.1
_OPENING = 3
# Of dev. The gate allows a candidate 2% of the sealed tasks.
_MET = 0.015
_SAMPLE = 500


class Augmenter:
    """Makes variants of solved tasks: with new values, with a distractor, or two joined in one."""

    def __init__(
        self,
        worked: Sequence[Task],
        constraint: Constraint,
        allowed: Sequence[Transform],
        rng: random.Random,
    ) -> None:
        self._rng = rng
        self._plain = [task for task in worked if is_plain(task)]
        values: defaultdict[Slot, dict[Any, None]] = defaultdict(dict)
        for task in self._plain:
            for call in calls_in(task.references[0]):
                for key, value in call.arguments.items():
                    if _places(value, task.request.user_text()):
                        values[call.name, key][value] = None
        self._values = {slot: list(seen) for slot, seen in values.items()}
        fits = {
            "values": bool(values),
            # An aside can change what free text or a label should be.
            "distractor": constraint.kind in ("tools", "json"),
            "joined": constraint.parallel_calls,
        }
        self._kinds = [kind for kind in allowed if fits[kind]]

    def vary(self, task: Task) -> SyntheticTask | None:
        """Returns a variant of the task, or None if the change drawn would leave its answer in
        doubt.
        """
        if not is_plain(task):
            return None
        [kind] = self._rng.choices(list(_SHARES), list(_SHARES.values()))
        if kind not in self._kinds:
            return None
        if kind == "values":
            return self._with_new_values(task)
        return self._with_distractor(task) if kind == "distractor" else self._joined(task)

    def _with_new_values(self, task: Task) -> SyntheticTask | None:
        said, answer = task.request.user_text(), task.references[0]
        calls = calls_in(answer)
        # A variable may hold the old value, or say what follows from it.
        if task.request.variables or not (spans := locate(calls, said)):
            return None
        arguments = [dict(call.arguments) for call in calls]
        for start, end, place, key in reversed(spans):
            if self._rng.random() < _VALUES_CHANGED:
                choices = self._values.get((calls[place].name, key), [arguments[place][key]])
                value = arguments[place][key] = self._rng.choice(choices)
                said = f"{said[:start]}{value}{said[end:]}"
        new = [c.model_copy(update={"arguments": a}) for c, a in zip(calls, arguments, strict=True)]
        if said == task.request.user_text() or not locate(new, said):
            return None
        changed = assistant(calls=tuple(new)) if answer.calls else assistant(spell_json(*arguments))
        return SyntheticTask(
            task=reworded(task, said, changed), origin="values", sources=(task.id,)
        )

    def _with_distractor(self, task: Task) -> SyntheticTask | None:
        said = task.request.user_text().strip()
        parts = [said if said[-1] in ".?!" else f"{said}.", self._rng.choice(_ASIDES)]
        self._rng.shuffle(parts)
        made = reworded(task, " ".join(parts), task.references[0])
        return SyntheticTask(task=made, origin="distractor", sources=(task.id,))

    def _joined(self, task: Task) -> SyntheticTask | None:
        other = self._rng.choice(self._plain)
        first, second = (each.references[0].calls for each in (task, other))
        # Two calls of one tool may undo each other, or be meant as one.
        apart = {call.name for call in first}.isdisjoint(call.name for call in second)
        mine, theirs = ((t.request.tools, t.request.variables) for t in (task, other))
        if not (first and second and apart and mine == theirs):
            return None
        said = f"{task.request.user_text().rstrip(' .!?')}. {other.request.user_text().strip()}"
        made = reworded(task, said, assistant(calls=first + second))
        return SyntheticTask(task=made, origin="joined", sources=(task.id, other.id))


class TaskWriter:
    """Rewords tasks whose answer is known, or invents them where the checker needs no answer."""

    def __init__(self, writer: Writer, sources: Sequence[Task], rng: random.Random) -> None:
        self._writer, self._rng = writer, rng
        self._sources = [task for task in sources if is_plain(task)]

    def write(self, pair: str) -> Iterator[SyntheticTask | None]:
        """Yields a batch of tasks, with None for each reply that is no well-defined task."""
        if not self._sources:
            return
        sources = self._rng.choices(self._sources, k=WRITTEN_AT_ONCE)
        asked = [self._instruction(task) for task in sources]
        replies = self._writer(pair, asked, self._rng.randrange(2**31))
        for source, reply in zip(sources, replies, strict=True):
            said = reply.strip().strip('"“”')
            if self._is_a_request(said, source) and self._keeps_answer(said, source):
                task = reworded(source, said, *source.references[:1])
                yield SyntheticTask(task=task, origin="model", sources=(source.id,))
            else:
                yield None

    def _instruction(self, task: Task) -> str:
        if not task.references:
            others = self._rng.sample(self._sources, min(_SHOWN - 1, len(self._sources)))
            return _INVENT.format(shown="\n\n".join(t.request.user_text() for t in [*others, task]))
        values = [str(v) for call in calls_in(task.references[0]) for v in call.arguments.values()]
        keep = f" Keep these words exactly: {'; '.join(values)}." if values else ""
        return _REWORD.format(keep=keep, said=task.request.user_text())

    def _is_a_request(self, said: str, source: Task) -> bool:
        was = source.request.user_text()
        echoes = "request" in said.casefold() and "request" not in was.casefold()
        fits = len(was) / 3 <= len(said) <= 3 * len(was) and said.count("\n") <= was.count("\n")
        return fits and not echoes and bool(content_words(said))

    def _keeps_answer(self, said: str, source: Task) -> bool:
        if not source.references:
            return True
        was, calls = source.request.user_text(), calls_in(source.references[0])
        marks = (len(_NUMBERS_AND_NEGATIONS.findall(text)) for text in (was, said))
        if len(set(marks)) > 1 or sorted(re.findall(r"\d+", was)) != sorted(
            re.findall(r"\d+", said)
        ):
            return False
        if any(call.arguments for call in calls) and not locate(calls, said):
            return False
        [near] = self._ranking.nearest([said], _NEIGHBOURS)
        return any(
            similarity > 0 and _kind(self._sources[n]) == _kind(source) for n, similarity in near
        )

    @cached_property
    def _ranking(self) -> TextIndex:
        return TextIndex([task.request.user_text() for task in self._sources], None)


@dataclass(frozen=True)
class FilterResult:
    """The synthetic tasks that were kept, and how many each filter discarded."""

    made: list[SyntheticTask]
    """In their order."""
    rejected: Counter[str]
    met_on_dev: dict[str, tuple[str, ...]]
    """By the families that were kept."""


def filter_tasks(
    made: Sequence[SyntheticTask],
    practice: Sequence[Task],
    dev: Sequence[Task],
    met: Mapping[str, set[str]],
) -> FilterResult:
    """Keeps the synthetic tasks that are new, varied and unlikely to repeat a sealed task.

    `met` holds the dev tasks that each family of synthetic tasks hit in earlier generations. A
    family that hits dev tasks would hit sealed ones as often. The gate fails a leak, and the leaks
    of an adapter and its ancestors add up.
    """
    repeats, hits = _repeats(made, practice, dev)
    # With a standard error more, or a few chance hits on a small dev set would end a family.
    most = _MET * len(dev) + math.sqrt(_MET * len(dev))
    leaking = {f for f in {*hits, *met} if len({*hits.get(f, ()), *met.get(f, ())}) > most}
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
    return FilterResult(
        kept, rejected, {f: tuple(sorted(hits[f])) for f in hits if f not in leaking}
    )


def diversity(made: Sequence[Task], given: Sequence[Task], rng: random.Random) -> float:
    """Returns the share of distinct word bigrams in `made`, over that in as many of `given`."""
    size = min(len(made), len(given), _SAMPLE)
    shares = []
    for tasks in (made, given):
        texts = (task.request.user_text() for task in rng.sample(tasks, size))
        pairs = [pair for text in texts for pair in ngrams(["", *words(text)], 2)]
        shares.append(len(set(pairs)) / max(1, len(pairs)))
    return round(shares[0] / shares[1], 2) if shares[1] else 0


def is_plain(task: Task) -> bool:
    """Tells whether a task is one user message, with an outcome that depends on nothing else."""
    turns = [message.role for message in task.request.messages if message.role != "system"]
    bound = task.instance or task.checker or task.recorded or task.memories
    return turns == ["user"] and bool(task.request.user_text().strip()) and not bound


def reworded(task: Task, said: str, *answers: Message) -> Task:
    """Returns the task with another user message and other references."""
    messages = tuple(user(said) if m.role == "user" else m for m in task.request.messages)
    return Task(request=task.request.model_copy(update={"messages": messages}), references=answers)


def locate(calls: Sequence[Call], said: str) -> list[tuple[int, int, int, str]]:
    """Finds each argument's value in the text, as its start, end, call and key.

    The result is empty unless every value has exactly one place. A value that is not in the text
    may follow from one that is, and would go wrong when that changes.
    """
    spans: list[tuple[int, int, int, str]] = []
    values = [(v, n, key) for n, call in enumerate(calls) for key, v in call.arguments.items()]
    for value, place, key in sorted(values, key=lambda each: -len(str(each[0]))):
        free = [
            (start, end)
            for start, end in _places(value, said)
            if all(end <= taken[0] or start >= taken[1] for taken in spans)
        ]
        if len(free) != 1:
            return []
        spans.append((*free[0], place, key))
    return sorted(spans)


def calls_in(answer: Message) -> Sequence[Call]:
    """Returns an answer's tool calls. A JSON object counts as one call with no name."""
    if answer.calls:
        return answer.calls
    try:
        value = read_json(answer.content)
    except (ValueError, RecursionError):
        return ()
    return [Call(name="", arguments=value)] if isinstance(value, dict) else ()


def _places(value: object, said: str) -> list[tuple[int, int]]:
    if type(value) not in (str, int) or not (text := str(value)):
        return []
    return list(_whole_words(text, said))


def _whole_words(text: str, said: str) -> Iterator[tuple[int, int]]:
    start = said.find(text)
    while start >= 0:
        end = start + len(text)
        before, after = said[max(0, start - 2) : start], said[end : end + 2]
        if not (re.search(r"\w$|\d[.,:]$", before) or re.match(r"\w|[.,:]\d", after)):
            yield start, end
        start = said.find(text, start + 1)


def _kind(task: Task) -> object:
    """Returns the tools that a task's answer calls, or else the answer itself."""
    return [[call.name for call in calls_in(each)] or each.content for each in task.references[:1]]


def _repeats(
    made: Sequence[SyntheticTask], practice: Sequence[Task], dev: Sequence[Task]
) -> tuple[set[int], dict[str, set[str]]]:
    """Returns the places of near duplicates, and the dev tasks that each family hits."""
    if not made:
        return set(), {}
    tasks = [*dev, *practice, *(each.task for each in made)]
    known, repeats, met = len(dev) + len(practice), set(), defaultdict(set)
    for pair in _alike(tasks):
        if (first := min(pair)) < (last := max(pair)) >= known:
            repeats.add(last - known)
            if first < len(dev):
                met[_family(made[last - known])].add(dev[first].id)
    return repeats, dict(met)


def _alike(tasks: Sequence[Task]) -> Iterator[tuple[int, int]]:
    """Yields the places of tasks that repeat one another: by their state if they have one."""
    firsts, worded = dict[str, int](), []
    for place, task in enumerate(tasks):
        if task.instance and task.instance.state:
            yield firsts.setdefault(scenario_key(task), place), place
        else:
            worded.append(place)
    for one, other in duplicate_pairs([request_text(tasks[n].request) for n in worded]):
        yield worded[one], worded[other]


def _family(made: SyntheticTask) -> str:
    return f"{made.origin} {made.task.difficulty}"
