"""Finds test-set leakage: the sealed tasks that a candidate could have learnt by heart.

A task has leaked if its request is a near duplicate of a training row or an example, or stands in
the harness's text. Paraphrases and translations are not found, nor is a request that is wrapped in
a longer training row.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from pawl.core.harness import Harness
from pawl.core.messages import Request, user
from pawl.core.tasks import Task
from pawl.gate.paired_run import text_and_arguments
from pawl.tasks.duplicates import duplicate_pairs, request_text
from pawl.tasks.groups import copies
from pawl.tasks.words import content_words, leaves, ngrams

LONG = 8
"""A request with this many telling words does not stand in another text by chance."""
_ANCHOR = 4
_NEAR = 3
"""Lines, from a short request's own, in which its answer gives it away."""
_MOST_COPIES = 10
_MARKS = re.compile(r"""->|=>|→|[|\t"“”`;]|:\s|(?<=[.?!])\s|\s[=—–-]\s|</?\w{1,20}>""")
_BULLET = re.compile(r"^\W*(?:\d{1,3}[.)]\s|\w{1,12}:\s)?")


def leaked(
    tasks: Sequence[Task],
    rows: Iterable[Task],
    harness: Harness,
    practice: Callable[[], Sequence[Task]] = tuple,
) -> set[str]:
    """Returns the ids of the `tasks` that appear in a training row or in the harness."""
    rows = list(rows)
    requests = [request_text(task.request) for task in tasks]
    learnt = list({row.id: row for row in rows}.values())
    found = _trained_on(tasks, learnt, ()) if learnt else set()
    if found:  # Practice may show that a wording's numbers do change its answer.
        found = _trained_on(tasks, learnt, practice())

    asked = _with_variables(tasks, _telling(tasks, requests), practice)
    written = _in_harness(tasks, asked, rows, harness)
    if written and (rest := _without_practice_episodes(harness, practice)) != harness:
        # Such an episode was played on another state, however like its words are.
        elsewhere = _in_harness(tasks, asked, rows, rest)
        written = {at for at in written if at in elsewhere or not _has_state(tasks[at])}
    if stateful := [at for at in written if _has_state(tasks[at])]:
        written -= _shared_requests(stateful, tasks, practice())
    return {tasks[at].id for at in found | written}


def _shared_requests(
    places: Sequence[int], tasks: Sequence[Task], practice: Sequence[Task]
) -> set[int]:
    """Finds the tasks whose very request also opens another state, as a game's opening words do.

    Such a request does not say which task it is, so a harness that holds it gives none away.
    """
    states = defaultdict(set)
    for task in (*tasks, *practice):
        if task.instance:
            states[request_text(task.request)].add(task.instance.state)
    return {at for at in places if len(states[request_text(tasks[at].request)]) > 1}


def _in_harness(
    tasks: Sequence[Task], asked: Sequence[str], rows: Sequence[Task], harness: Harness
) -> set[int]:
    # An example that is a training row was judged with the row, in its whole conversation.
    judged = {
        text for row in rows for text in (_asked(row), *map(text_and_arguments, row.references))
    }
    texts = {
        (key, text): None
        for key, text in leaves(harness.model_dump(mode="json"))
        if isinstance(text, str) and text not in judged
    }
    inputs = [text for key, text in texts if key == "input"]
    inputs += (
        request_text(Request(messages=(user(each.input),), variables=each.variables))
        for part in harness.specialists
        for each in part.examples.pool
        if each.variables
    )
    found = {at for at, _ in _copies(asked, inputs)}
    prose = [text for key, text in texts if key != "input"]
    found.update(_inside(asked, prose), _answered(tasks, asked, prose))
    return found


def _has_state(task: Task) -> bool:
    return bool(task.instance and task.instance.state)


def _without_practice_episodes(harness: Harness, practice: Callable[[], Sequence[Task]]) -> Harness:
    """Returns the harness without the worked episodes of practice tasks that have a state."""
    if not any(each.messages for part in harness.specialists for each in part.examples.pool):
        return harness
    played = {t.request.user_text() for t in practice() if _has_state(t) or t.transcript}
    for part in harness.specialists:
        pool = tuple(e for e in part.examples.pool if not (e.messages and e.input in played))
        examples = part.examples.model_copy(update={"pool": pool})
        harness = harness.with_specialist(part.model_copy(update={"examples": examples}))
    return harness


def _trained_on(tasks: Sequence[Task], learnt: Sequence[Task], others: Sequence[Task]) -> set[int]:
    rows = range(len(tasks), len(tasks) + len(learnt))
    groups = (
        group for group in copies([*tasks, *learnt, *others]) if any(n in rows for n in group)
    )
    return {place for group in groups for place in group if place < len(tasks)}


def _asked(task: Task) -> str:
    return "\n".join(m.text() for m in task.request.messages if m.role != "system")


def _telling(tasks: Sequence[Task], requests: Sequence[str]) -> list[str]:
    """Each request without its system message, unless that may be what tells it from others."""
    asked = [_asked(task) for task in tasks]
    systems = {tuple(m.content for m in t.request.messages if m.role == "system") for t in tasks}
    if len(systems) == 1:
        return asked
    uses = Counter(text for text, _ in set(zip(asked, requests, strict=True)))
    return [
        text if uses[text] == 1 and len(content_words(text)) >= LONG else whole
        for text, whole in zip(asked, requests, strict=True)
    ]


def _with_variables(
    tasks: Sequence[Task], asked: list[str], practice: Callable[[], Sequence[Task]]
) -> list[str]:
    """Adds its variables to each request whose words alone do not say which task it is."""
    if not any(task.request.variables for task in tasks):
        return asked
    known = list({task.id: task for task in (*tasks, *practice())}.values())
    wholes = [request_text(task.request) for task in known]
    shared = {
        known[place].id
        for a, b in duplicate_pairs(map(_asked, known))
        if wholes[a] != wholes[b]
        for place in (a, b)
    }
    return [
        request_text(task.request) if task.request.variables and task.id in shared else text
        for task, text in zip(tasks, asked, strict=True)
    ]


def _copies(sealed: Sequence[str], others: Sequence[str]) -> Iterator[tuple[int, list[int]]]:
    """Each place in `sealed` that has near copies, with their places in `others`."""
    if not others:
        return
    links = defaultdict(list)
    for a, b in duplicate_pairs([*sealed, *others]):
        links[a].append(b)
        links[b].append(a)
    while links:
        group = [next(iter(links))]
        for place in group:
            group += links.pop(place, ())
        places = set(group)
        if others_near := [place - len(sealed) for place in places if place >= len(sealed)]:
            yield from ((place, others_near) for place in places if place < len(sealed))


def _inside(asked: Sequence[str], texts: Sequence[str]) -> Iterator[int]:
    """The long requests that stand within a text. Each is sought by its rarest run of words."""
    long = {at: said for at, text in enumerate(asked) if len(said := content_words(text)) >= LONG}
    uses = Counter(run for said in long.values() for run in ngrams(said, _ANCHOR))
    anchors: defaultdict[tuple[str, ...], dict[int, int]] = defaultdict(dict)
    for at, said in long.items():
        offset, anchor = min(enumerate(ngrams(said, _ANCHOR)), key=lambda each: uses[each[1]])
        anchors[anchor][at] = offset
    for said in map(content_words, texts):
        for place, run in enumerate(ngrams(said, _ANCHOR)):
            for at, offset in list(anchors.get(run, {}).items()):
                if (
                    place >= offset
                    and said[place - offset : place - offset + len(long[at])] == long[at]
                ):
                    del anchors[run][at]
                    yield at


def _answered(tasks: Sequence[Task], asked: Sequence[str], texts: Sequence[str]) -> Iterator[int]:
    """The requests that are a line or a field of a text: long ones, or with their answer near."""
    pieces: list[str] = []
    surroundings: list[tuple[list[str], int]] = []
    for lines in map(str.splitlines, texts):
        for n, line in enumerate(lines):
            bare = _BULLET.sub("", line)
            for piece in dict.fromkeys((line, bare, *_MARKS.split(bare), *_MARKS.split(line))):
                if piece.strip():
                    pieces.append(piece)
                    surroundings.append((lines, n))
    for at, places in _copies(asked, pieces):
        answers = [
            f" {' '.join(content_words(text_and_arguments(r)))} " for r in tasks[at].references
        ]
        if len(content_words(asked[at])) >= LONG or any(
            answer.strip() and answer in _after(pieces[place], *surroundings[place])
            for place in places[:_MOST_COPIES]
            for answer in answers
        ):
            yield at


def _after(piece: str, lines: list[str], n: int) -> str:
    rest = " ".join([lines[n].partition(piece)[2][:2000], *lines[n + 1 : n + _NEAR]])
    return f" {' '.join(content_words(rest[:2000]))} "
