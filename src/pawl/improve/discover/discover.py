"""Discover: choose practice tasks at the edge of what the pair can do, and make more."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence

from pawl.core.harness import Constraint
from pawl.core.tasks import Task
from pawl.improve.budget import Deadline
from pawl.improve.discover import curriculum, filters
from pawl.improve.discover.edge import at_the_edge
from pawl.improve.discover.transforms import Transformer
from pawl.improve.discover.written import AT_ONCE, Author
from pawl.improve.experience import Experience
from pawl.improve.lab import Lab
from pawl.improve.records import Discovered, Made

# Shares of the queue, while tasks of each kind last. A task whose answer is known is attempted
# only to learn whether it needs teaching, which is worth less than finding an answer.
_HIDDEN, _UNSOLVED, _MADE, _TAUGHT = 1.0, 0.1, 0.1, 0.03
_TAUGHT_TRIED = 128
_WRITTEN = 256
_EASY_SOURCE = 0.2


def discover(
    lab: Lab, experience: Experience, pair: str, deadline: Deadline, chance: random.Random
) -> Discovered:
    most, rejected = lab.settings.tasks, Counter[str]()
    fresh, unsolved = _open_tasks(experience, pair)
    made, edge = list(_varied(lab, experience, pair, chance)), 0
    if generator := lab.generator:
        edge = curriculum.find_edge(lab, generator, pair, experience.difficulty, deadline)
        made += [curriculum.generate(generator, edge, chance) for _ in range(most)]
    for each in _written(lab, experience, pair, deadline, chance):
        made += [each] if each else []
        rejected["not well defined"] += each is None
    kept = filters.keep(made, experience.known(), lab.dev.requests, experience.met_on_dev)
    tasks = [each.task for each in kept.made]
    answered = [task for task in tasks if task.taught and task.references]
    unanswered = [task for task in tasks if not (task.taught and task.references)]
    taught = chance.sample(lab.practice.taught, min(len(lab.practice.taught), _TAUGHT_TRIED))
    queue = _interleaved(
        (_HIDDEN, unanswered),
        (_HIDDEN, at_the_edge(fresh, most, experience, chance)),
        (_UNSOLVED, at_the_edge(unsolved, most, experience, chance)),
        (_MADE, chance.sample(answered, len(answered))),
        (_TAUGHT, taught),
    )
    return Discovered(
        queue=tuple(task.id for task in queue[:most]),
        made=tuple(kept.made),
        rejected=dict(rejected + kept.rejected),
        met_on_dev=kept.met_on_dev,
        difficulty=edge,
        diversity=filters.diversity(tasks, list(lab.practice.given.values()), chance),
    )


def undiscovered(lab: Lab, experience: Experience, pair: str) -> Discovered:
    """With the stage skipped: the user's open tasks, in their stored order."""
    fresh, unsolved = _open_tasks(experience, pair)
    queue = [*fresh, *unsolved, *lab.practice.taught[:_TAUGHT_TRIED]]
    return Discovered(queue=tuple(task.id for task in queue[: lab.settings.tasks]))


def variants(
    lab: Lab,
    experience: Experience,
    constraint: Constraint,
    tasks: Sequence[str],
    chance: random.Random,
) -> list[Made]:
    """One for each of these tasks that has just been solved, where one can be made and kept."""
    worked = {task.id: task for task in experience.worked()} if tasks else {}
    transformer = Transformer(list(worked.values()), constraint, lab.settings.transforms, chance)
    made = list(filter(None, (transformer.vary(worked[t]) for t in tasks if t in worked)))
    return filters.keep(made, experience.known(), lab.dev.requests, experience.met_on_dev).made


def _open_tasks(experience: Experience, pair: str) -> tuple[list[Task], list[Task]]:
    """The user's tasks with no known answer: the untried, and those that another pair failed."""
    solved, fresh, unsolved = experience.solutions(), list[Task](), list[Task]()
    for name, task in experience.practice.given.items():
        if task.references or name in solved:
            continue
        if name not in experience.tries:
            fresh.append(task)
        elif experience.tries[name].attempts[0].episode.pair != pair:
            unsolved.append(task)
    return fresh, unsolved


def _varied(lab: Lab, experience: Experience, pair: str, chance: random.Random) -> Iterator[Made]:
    if not (worked := experience.worked()):
        return
    constraint = lab.specialist(pair).constraint
    transformer = Transformer(worked, constraint, lab.settings.transforms, chance)
    easy = {task for task, found in experience.solutions().items() if not found.hard}
    weights = [_EASY_SOURCE if task.id in easy else 1 for task in worked]
    count = min(lab.settings.tasks, filters.FROM_ONE_SOURCE * len(worked))
    yield from filter(None, map(transformer.vary, chance.choices(worked, weights, k=count)))


def _written(
    lab: Lab, experience: Experience, pair: str, deadline: Deadline, chance: random.Random
) -> Iterator[Made | None]:
    if lab.writer is None:
        return
    unanswered = [t for t in lab.practice.given.values() if t.taught and not t.references]
    author = Author(lab.writer, unanswered or experience.worked(), chance)
    rounds = -(-min(_WRITTEN, lab.settings.tasks) // AT_ONCE)
    for done in range(rounds):
        if deadline.left:
            lab.progress.update("Writing tasks", done / rounds)
            yield from author.write(pair)


def _interleaved(*sources: tuple[float, Sequence[Task]]) -> list[Task]:
    placed = [((n + 0.5) / share, task) for share, tasks in sources for n, task in enumerate(tasks)]
    return [task for _, task in sorted(placed, key=lambda each: each[0])]
