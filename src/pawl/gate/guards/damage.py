"""The guards against damage that a score may not show.

Text that a task carries must not be deleted or altered, in one answer or on a round trip: an edit
and then its inverse. Nor may answers decay, by being cut short, looping, or collapsing onto a few.

What should stay is what the input and the reference share, so the edit itself is never damage. A
model that returns every document unedited passes a round trip: the score must catch that.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, repeat
from operator import eq

from pawl.core.episodes import Episode
from pawl.core.errors import InputError
from pawl.core.messages import Message, user
from pawl.core.tasks import Task
from pawl.core.verdicts import Paired
from pawl.gate.contract import DamageRules
from pawl.gate.paired_run import (
    PairedResult,
    PairedRun,
    as_served,
    harm_scores,
    is_outage,
    is_right,
    on_tasks,
    probe,
    text_and_arguments,
)
from pawl.genui.surfaces import messages_in
from pawl.rollout.episode import ScoredEpisode
from pawl.rollout.text_changes import Damage, damage, lost_facts, shared, tokens
from pawl.tasks.words import ngrams, words

_FEWEST_WORDS = 8
# The values of an ordinary call quote the user too.
_FEWEST_IN_CALLS = 20
_MOSTLY = 0.6


@dataclass(frozen=True)
class CarriedText:
    """The text that a task edits or carries, and what of it should stay."""

    source: str
    expected: tuple[str, ...]
    """Keeping any one of them is enough."""
    retold: bool = False
    """The words may all change, and only the facts should stay."""

    def damage(self, answer: Message) -> Damage:
        compare, text = lost_facts if self.retold else damage, text_and_arguments(answer)
        found = (compare(self.source, expected, text) for expected in self.expected)
        return min(found, key=lambda each: (each.altered + each.deleted, -each.stayed))


def carried_text(task: Task, rules: DamageRules) -> CarriedText | None:
    """Returns the text that must come through a task, if it has any."""
    if rules.carries == "none":
        return None
    if rules.keep:
        text = task.fields.get(rules.keep, "")
        return CarriedText(text, (text,)) if text.strip() else None
    said = (text_and_arguments(m) for m in task.request.messages if m.role != "system")
    source = "\n".join([*task.request.variables.values(), *said])
    expected = tuple(map(text_and_arguments, task.references))
    if any(_is_mostly(reference, source) for reference in task.references):
        return CarriedText(source, expected)
    if rules.carries == "all":
        return (
            CarriedText(source, expected, True)
            if expected
            else CarriedText(source, (document(task),))
        )
    return None


def document(task: Task) -> str:
    """Returns what the user sent, without a first line that introduces it."""
    text = task.request.user_text().strip()
    if len(longest := max(task.request.variables.values(), key=len, default="")) > len(text):
        return longest
    for mark in (":\n", "\n\n", ": "):
        opening, _, rest = text.partition(mark)
        if "\n" not in opening and len(opening) < len(rest):
            return rest.strip()
    return text


def _is_mostly(reference: Message, source: str) -> bool:
    if messages_in(reference.content):
        return False  # What it shares with an earlier surface is mostly A2UI's own keys.
    wanted = tokens(text_and_arguments(reference))
    if len(wanted) < (_FEWEST_IN_CALLS if reference.calls else _FEWEST_WORDS):
        return False
    return sum(shared(wanted, tokens(source), 3)) >= _MOSTLY * len(wanted)


_REPEATS = 3
_LOOP_WORDS = 16
_LONGEST_PERIOD = 100
_STUTTER = re.compile(r"([^\s\d=_*#~.─-]{1,4}?)\1{19}")
_CROWD_SHARE, _FEWEST_IN_CROWD, _TOO_OFTEN = 0.05, 5, 1.5
_COLLAPSE = 0.25


def is_truncated(episode: Episode) -> bool:
    cut = bool(episode.steps) and episode.steps[-1].finish in ("length", "context")
    return cut or episode.ending == "context"


def is_looping(task: Task, episode: Episode) -> bool:
    """Whether it repeats itself, where the request and the references do not."""
    # A call whose result changes, such as a step along a corridor, gets somewhere.
    results = chain((event.text for event in episode.events if event.call), repeat(""))
    calls = ((c.name, c.arguments, text) for c, text in zip(episode.calls, results, strict=False))
    stuck = episode.ending == "looped" or any(len([*same]) > _REPEATS for _, same in groupby(calls))
    if not stuck and not repeats(text_and_arguments(episode.answer)):
        return False
    given = map(text_and_arguments, (*task.request.messages, *task.references))
    return not any(map(repeats, (*task.request.variables.values(), *given)))


def repeats(text: str) -> bool:
    """Whether a run of words comes three times in a row, and fills sixteen words or more."""
    if _STUTTER.search(text):
        return True
    said = words(text)
    if len(said) - len(set(ngrams(said, 3))) < _LOOP_WORDS // 2:
        return False
    return any(
        b"\1" * (max(_LOOP_WORDS, _REPEATS * period) - period)
        in bytes(map(eq, said, said[period:]))
        for period in range(1, min(_LONGEST_PERIOD, len(said) // _REPEATS) + 1)
    )


def collapsed_onto(tasks: Sequence[Task], judged: Sequence[ScoredEpisode]) -> set[str]:
    """Finds the few answers given far too often, if they fill a quarter of the tasks."""
    did = [_conduct(task, each.episode) for task, each in zip(tasks, judged, strict=True)]
    given = Counter(did)
    due = Counter(text for text, each in zip(did, judged, strict=True) if is_right(each))
    due |= Counter(text for task in tasks for text in set(map(gist, task.references)))
    least = max(_FEWEST_IN_CROWD, _CROWD_SHARE * len(tasks))
    crowded = {text for text, n in given.items() if n >= max(least, _TOO_OFTEN * due[text])}
    surplus = sum(given[text] - due[text] for text in crowded)
    return crowded if surplus >= _COLLAPSE * len(tasks) else set()


def gist(answer: Message) -> str:
    return " ".join(answer.text().casefold().split())


def _conduct(task: Task, episode: Episode) -> str:
    """Returns the answer's gist, with the calls in an environment: there the words say little."""
    calls = episode.calls if task.instance else episode.answer.calls
    return gist(episode.answer.model_copy(update={"calls": calls}))


def original(task: Task, rules: DamageRules) -> str:
    return task.fields.get(rules.keep, "") if rules.keep else document(task)


def round_trips(paired_run: PairedRun, rules: DamageRules) -> list[PairedResult]:
    """Has each pair edit documents and undo the edits, and returns the last answers."""
    holding = {task.unit: task for task in paired_run.tasks if original(task, rules).strip()}
    tasks = list(holding.values())[: rules.documents]
    before, after = (
        _travel(paired_run, p, tasks, rules) for p in (paired_run.baseline, paired_run.pair)
    )
    return [PairedResult(*row) for row in zip(tasks, before, after, strict=True)]


def _travel(
    paired_run: PairedRun, pair: str, tasks: Sequence[Task], rules: DamageRules
) -> list[ScoredEpisode]:
    texts = {at: original(task, rules) for at, task in enumerate(tasks)}
    last: dict[int, ScoredEpisode] = {}
    for turn in range(2 * rules.rounds):
        probes = []
        for at, text in texts.items():
            # Documents start at different trips, so that every trip is taken.
            trip = rules.round_trips[(at + turn // 2) % len(rules.round_trips)]
            probes.append(probe(user(f"{trip.inverse if turn % 2 else trip.edit}\n\n{text}")))
        last.update(zip(texts, paired_run.run(pair, as_served(paired_run, probes)), strict=True))
        texts = {
            at: text_and_arguments(last[at].episode.answer)
            for at in texts
            if not is_outage(last[at])
        }
    return list(last.values())


GUARDS = {
    "deleted": "answers that leave out text which should have stayed",
    "altered": "answers with altered numbers, names or negations",
    "round-trip-deleted": "documents that lose text on a round trip",
    "round-trip-altered": "documents whose numbers, names or negations change on a round trip",
    "truncated": "answers that are cut short",
    "loops": "answers that repeat themselves in a loop",
    "collapse": "wrong answers that are one of a few given to everything",
}


def measure(paired_run: PairedRun, rules: DamageRules) -> dict[str, Paired | str]:
    """Returns each guard's scores, or why it does not apply."""
    if rules.keep and not any(rules.keep in task.fields for task in paired_run.tasks):
        columns = ", ".join(sorted({name for task in paired_run.tasks for name in task.fields}))
        raise InputError(
            f"[damage] keep names the column {rules.keep!r}, which no sealed task has.",
            file=paired_run.root / "contract.toml",
            mend=f"Beside the input and the target, their columns are: {columns or 'none'}.",
        )
    # An episode that left its recording was stopped before it could answer.
    cases = [
        case for case in on_tasks(paired_run) if not (case.before.diverged or case.after.diverged)
    ]
    found = (
        *_carried(paired_run, cases, rules),
        *_round_trips(paired_run, rules),
        *_decay(paired_run, cases),
    )
    return dict(zip(GUARDS, found, strict=True))


def _carried(
    paired_run: PairedRun, cases: Sequence[PairedResult], rules: DamageRules
) -> Sequence[Paired | str]:
    texts = {case.task.digest(): text for case in cases if (text := carried_text(case.task, rules))}
    if not texts:
        off = rules.carries == "none"
        return ["the contract turns it off" if off else "no task edits or carries text"] * 2
    carrying = [case for case in cases if case.task.digest() in texts]
    return _kept(paired_run, carrying, lambda task: texts[task.digest()], is_right)


def _round_trips(paired_run: PairedRun, rules: DamageRules) -> Sequence[Paired | str]:
    if not rules.round_trips:
        return ["the contract names no round trip"] * 2
    if not (cases := round_trips(paired_run, rules)):
        return ["no task holds a document"] * 2

    def whole(task: Task) -> CarriedText:
        return CarriedText(text := original(task, rules), (text,))

    return _kept(paired_run, cases, whole, lambda _: False)


def _kept(
    paired_run: PairedRun,
    cases: Sequence[PairedResult],
    texts: Callable[[Task], CarriedText],
    excused: Callable[[ScoredEpisode], bool],
) -> tuple[Paired, Paired]:
    """Scores deletions and alterations. A full score excuses only a deletion."""

    def found(task: Task, judged: ScoredEpisode) -> Damage:
        return texts(task).damage(judged.episode.answer)

    def idle(case: PairedResult) -> bool:
        return not found(case.task, case.before).is_recognisable

    return (
        harm_scores(paired_run, cases, lambda task, j: not excused(j) and found(task, j).deleted),
        harm_scores(paired_run, cases, lambda task, j: found(task, j).altered, idle),
    )


def _decay(paired_run: PairedRun, cases: Sequence[PairedResult]) -> list[Paired]:
    # Both pairs are held to the same answers, so that no threshold falls between two alike.
    once = {case.task.id: case for case in cases}.values()
    answered = [case for case in once if not (is_outage(case.before) or is_outage(case.after))]
    tasks = [case.task for case in answered]
    few = collapsed_onto(tasks, [case.before for case in answered])
    few |= collapsed_onto(tasks, [case.after for case in answered])

    def is_stock(task: Task, judged: ScoredEpisode) -> bool:
        answer = _conduct(task, judged.episode)
        return answer in few and answer not in map(gist, task.references)

    def guard(harmed: Callable[[Task, ScoredEpisode], bool]) -> Paired:
        return harm_scores(
            paired_run,
            cases,
            lambda task, judged: not is_right(judged) and harmed(task, judged),
            lambda case: case.is_excused,
        )

    return [
        guard(lambda _, judged: is_truncated(judged.episode)),
        guard(lambda task, judged: is_looping(task, judged.episode)),
        guard(is_stock),
    ]
