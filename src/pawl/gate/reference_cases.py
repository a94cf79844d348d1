"""Makes labelled cases for a judge from references alone, with no model and no person.

The better answer is a task's reference. The worse is that reference with a fact changed which the
request states, or else the reference to an unlike task. So a judge that sees no reference can still
tell them apart.
"""

import random
import re
from collections.abc import Iterator, Sequence

from pawl.core.digests import digest
from pawl.core.messages import Message, assistant
from pawl.core.tasks import Task
from pawl.rollout.judge_prompts import shown
from pawl.tasks.readers.preferences import PreferenceCase
from pawl.tasks.words import content_words

_FACT = re.compile(r"\b(?:\d+(?:[.,]\d+)*|[A-Z][a-z]{2,})\b")
_DRAWS = 20
# A reference that shares more of its words with this task's might answer it just as well.
_MOST_SHARED = 0.5


def reference_cases(tasks: Sequence[Task]) -> Iterator[PreferenceCase]:
    """Yields a case for one task of each conversation, of the two kinds in turn where it can.

    A task's case depends on the set of tasks, and not on their order.
    """
    units = {task.unit: task for task in sorted(tasks, key=Task.digest) if _reference(task).text()}
    pool = [units[unit] for unit in sorted(units, key=digest)]
    common = {word for task in pool for word in re.findall(r"\w+", _reference(task).content)}
    facts = [_stated_facts(task, common) for task in pool]
    known = sorted({fact for found in facts for fact in found})
    for place, task in enumerate(pool):
        chance = random.Random(task.id)
        changed = _with_fact_changed(task, facts[place], known, chance)
        other = _unlike_reference(task, pool, chance)
        if worse := (other or changed) if place % 2 else (changed or other):
            yield PreferenceCase(request=task.request, better=_reference(task), worse=worse)


def _reference(task: Task) -> Message:
    return task.references[0] if task.references else assistant()


def _stated_facts(task: Task, common: set[str]) -> list[str]:
    """Returns the numbers and names that both the request and its reference hold."""
    stated = set(_FACT.findall(shown(task.request)))
    found = stated.intersection(_FACT.findall(_reference(task).content))
    return sorted(fact for fact in found if fact[0].isdigit() or fact.lower() not in common)


def _with_fact_changed(
    task: Task, own: Sequence[str], known: Sequence[str], chance: random.Random
) -> Message | None:
    if not own:
        return None
    reference, old = _reference(task), chance.choice(own)
    taken = set(_FACT.findall(f"{shown(task.request)} {reference.content}"))
    others = [f for f in known if f[0].isdigit() == old[0].isdigit() and f not in taken]
    if not others:
        return None
    new = chance.choice(others)
    text = _FACT.sub(lambda found: new if found[0] == old else found[0], reference.content)
    return reference.model_copy(update={"content": text})


def _unlike_reference(task: Task, pool: Sequence[Task], chance: random.Random) -> Message | None:
    right = [set(content_words(reference.text())) for reference in task.references]
    for other in chance.sample(pool, min(_DRAWS, len(pool))):
        words = set(content_words(_reference(other).text()))
        shared = (len(words & own) / max(1, min(len(words), len(own))) for own in right)
        is_unlike = max(shared) <= _MOST_SHARED
        if is_unlike and all(_reference(other).text() != each.text() for each in task.references):
            return _reference(other)
    return None
