"""Protected slices: parts of the tasks that are judged apart, so that a gain cannot hide a loss."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set

from pawl.core.messages import Message
from pawl.core.tasks import Task
from pawl.core.verdicts import Paired
from pawl.gate.contract import SliceRules
from pawl.gate.evidence import Guard
from pawl.gate.paired_run import PairedRun

SPECIALIST = "specialist"
_LONGEST = 80
_Row = tuple[str, float | None, float | None]


def measure(
    paired_run: PairedRun, scores: Paired, files: Sequence[int], rules: SliceRules
) -> list[Guard]:
    """Returns a guard for each slice. `files` numbers the batch of each task."""
    found = _slices(paired_run, scores, files, rules)
    if scores.checked is not None:
        for name, checked in _slices(paired_run, scores.checked, files, rules).items():
            found[name] = found[name].model_copy(update={"wins": True, "checked": checked})
    return [Guard(name=name, scores=each) for name, each in found.items()]


def _slices(
    paired_run: PairedRun, scores: Paired, files: Sequence[int], rules: SliceRules
) -> dict[str, Paired]:
    rows: list[_Row] = list(zip(scores.units, scores.before, scores.after, strict=True))
    kept = {
        name: [rows[place] for place in places]
        for name, places in members(paired_run, files, rules).items()
    }
    for name, row in _given_wrongly(paired_run, scores.units):
        if name in kept:
            kept[name].append(row)
    return {name: _paired(rows) for name, rows in kept.items()}


def members(paired_run: PairedRun, files: Sequence[int], rules: SliceRules) -> dict[str, list[int]]:
    """Returns the places of each slice's tasks, by its guard's name. It runs no task."""
    tasks, known = paired_run.tasks, _answers(paired_run) if "answer" in rules.by else set()
    found: dict[str, list[int]] = defaultdict(list)
    first = paired_run.harness(paired_run.baseline).default.name
    for place, (task, file) in enumerate(zip(tasks, files, strict=True)):
        for name in (f"{SPECIALIST}={task.owner or first}", *_names(task, file, known, rules)):
            found[name].append(place)

    def is_slice(name: str, places: Sequence[int]) -> bool:
        units = len({tasks[place].unit for place in places})
        is_enough = name.startswith(f"{SPECIALIST}=") or units >= rules.fewest
        return name in rules.matching or (len(places) < len(tasks) and is_enough)

    kept = {name: places for name, places in sorted(found.items()) if is_slice(name, places)}
    # A file that holds one specialist's tasks, and all of them, would be the same slice twice.
    whole = [places for name, places in kept.items() if name.startswith(f"{SPECIALIST}=")]
    return {
        f"slice:{name}": places
        for name, places in kept.items()
        if not (name.startswith("file=") and places in whole)
    }


def _answers(paired_run: PairedRun) -> set[str]:
    """Returns the answers that may name a slice: those known outside the sealed set."""
    named = {
        name
        for part in paired_run.harness(paired_run.baseline).specialists
        for name in (*part.constraint.labels, *(tool.name for tool in part.tools))
    }
    if named:
        return named
    # A regression set has no practice tasks beside it, and is no secret.
    kinds = (
        _kind(a) for task in paired_run.training() or paired_run.tasks for a in task.references[:1]
    )
    return {kind for kind in kinds if 0 < len(kind) <= _LONGEST}


def _names(task: Task, file: int, known: Set[str], rules: SliceRules) -> Iterator[str]:
    for key in dict.fromkeys(rules.by):
        if key == "file":
            yield f"file={file}"
        elif key == "answer":
            yield from (f"answer={k}" for k in map(_kind, task.references[:1]) if k in known)
        elif value := task.fields.get(key, "").strip():
            yield f"{key}={value[:_LONGEST]}"
    for name, pattern in rules.matching.items():
        if re.search(pattern, task.request.user_text()):
            yield name


def _given_wrongly(paired_run: PairedRun, units: Sequence[str]) -> Iterator[tuple[str, _Row]]:
    """Yields the false alarms that count in an answer's slice.

    Without them, a baseline that gives one answer to everything would be perfect on that slice.
    """
    runs = paired_run.judged(paired_run.baseline), paired_run.judged(paired_run.pair)
    for task, unit, old, new in zip(paired_run.tasks, units, *runs, strict=True):
        before, after = _kind(old.episode.answer), _kind(new.episode.answer)
        if task.references and None not in (old.score, new.score):
            for kind in {before, after} - set(map(_kind, task.references)):
                yield f"slice:answer={kind}", (unit, float(before != kind), float(after != kind))


def _kind(answer: Message) -> str:
    return answer.calls[0].name if answer.calls else answer.content.strip()


def _paired(rows: Sequence[_Row]) -> Paired:
    units, before, after = zip(*rows, strict=True)
    return Paired(units=units, before=before, after=after)
