"""Protected slices: parts of the tasks that are judged apart, so that a gain cannot hide a loss."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set

from pawl.core.harness import Harness
from pawl.core.tasks import Task
from pawl.gate.contract import SliceRules


def slices(
    tasks: Sequence[Task], files: Sequence[int], harness: Harness, rules: SliceRules
) -> dict[str, list[int]]:
    """The places of each slice's tasks. `files` numbers the batch of each task."""
    # A slice's name is shown, so an answer names one only if the harness holds it already.
    known = {
        name
        for part in harness.specialists
        for name in (*part.constraint.labels, *(tool.name for tool in part.tools))
    }
    found: dict[str, list[int]] = defaultdict(list)
    for place, (task, file) in enumerate(zip(tasks, files, strict=True)):
        for name in _names(task, file, known, rules):
            found[name].append(place)
    return {
        name: places
        for name, places in sorted(found.items())
        if name in rules.matching
        or (len(places) < len(tasks) and len({tasks[p].unit for p in places}) >= rules.fewest)
    }


def _names(task: Task, file: int, known: Set[str], rules: SliceRules) -> Iterator[str]:
    for key in dict.fromkeys(rules.by):
        if key == "file":
            yield f"file={file}"
        elif key == "answer":
            for answer in task.references[:1]:
                name = answer.calls[0].name if answer.calls else answer.content.strip()
                if name in known:
                    yield f"answer={name}"
        elif value := task.fields.get(key, "").strip():
            yield f"{key}={value[:80]}"
    for name, pattern in rules.matching.items():
        if re.search(pattern, task.request.user_text()):
            yield name
