"""The stage `discover`: chooses the practice tasks that have most to teach, and makes more.

Those are the tasks on the difficulty frontier, which the pair fails at first and can solve on a
retry. With a task generator, the frontier is the easiest difficulty that is not yet mastered.
"""

import math
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean

from pawl.agent.retrieval import TextIndex
from pawl.core.harness import Constraint
from pawl.core.tasks import Task, TaskGenerator
from pawl.improve import synthetic
from pawl.improve.budget import Deadline
from pawl.improve.context import LoopContext
from pawl.improve.experience import Experience, Outcome
from pawl.improve.records import Attempt, Discovered, SyntheticTask
from pawl.improve.synthetic import WRITTEN_AT_ONCE, Augmenter, TaskWriter

# What an attempt was worth. None is zero, so that no kind of task is ever given up.
_WORTH: dict[Outcome, float] = {"hard": 1.0, "unsolved": 0.5, "easy": 0.2}
_NEIGHBOURS = 10
_REMEMBERED = 2000
_CANDIDATES_FOR_A_PLACE = 2

_PROBES, _FEWEST_PROBES = 16, 8
_DRAWN_AT_ONCE = 16
_MASTERED = 0.7
# The difficulty before the frontier is kept from fading, and the one after it is looked into.
_SHARES = {-1: 0.15, 0: 0.6, 1: 0.25}
# An environment's practice tasks have seeds that are multiples of this, and no sealed task has.
_SEED_STEP = 4

# Shares of the queue, while tasks of each kind last. A task whose answer is known is attempted
# only to learn whether it needs teaching, which is worth less than finding an answer.
_HIDDEN, _UNSOLVED, _MADE, _TAUGHT = 1.0, 0.1, 0.1, 0.03
TAUGHT_TRIED = 128
MOST_WRITTEN = 256
_EASY_SOURCE = 0.2


def discover_tasks(
    ctx: LoopContext,
    experience: Experience,
    pair: str,
    deadline: Deadline,
    rng: random.Random,
    reach: float = math.inf,
) -> Discovered:
    """Makes synthetic tasks, and queues them with the user's in the order to attempt them.

    `reach` is the most tasks that the attempts' share of the budget could pay for.
    """
    most, rejected = ctx.settings.tasks, Counter[str]()
    fresh, unsolved = _open_tasks(experience, pair)
    made, frontier = list(_varied(ctx, experience, pair, rng)), 0
    if generator := ctx.generator:
        frontier, probes = find_frontier(ctx, generator, pair, experience.difficulty, deadline)
        # The probes' episodes are cached, so they are first tries that cost nothing more.
        made += [SyntheticTask(task=task, origin="generator") for task in probes]
        hardest = next((level for level in generator.difficulties if level > frontier), frontier)
        fresh = [task for task in fresh if task.difficulty <= hardest]
        unsolved = [task for task in unsolved if task.difficulty <= hardest]
        made += _generated(generator, frontier, most, reach, deadline, rng)
    for each in _written(ctx, experience, pair, deadline, rng):
        made += [each] if each else []
        rejected["not well defined"] += each is None
    kept = synthetic.filter_tasks(
        made, experience.known(), ctx.dev.unanswered, experience.met_on_dev
    )
    tasks = [each.task for each in kept.made]
    answered = [task for task in tasks if task.taught and task.references]
    unanswered = [task for task in tasks if not (task.taught and task.references)]
    taught = rng.sample(ctx.practice.taught, min(len(ctx.practice.taught), TAUGHT_TRIED))
    reported = _reported(ctx)
    queue = _interleaved(
        (_HIDDEN, rng.sample(reported, len(reported))),
        (_HIDDEN, unanswered),
        (_HIDDEN, sample_frontier(fresh, most, experience, rng)),
        (_UNSOLVED, sample_frontier(unsolved, most, experience, rng)),
        (_MADE, rng.sample(answered, len(answered))),
        (_TAUGHT, taught),
    )
    return Discovered(
        queue=tuple(dict.fromkeys(task.id for task in queue))[:most],
        made=tuple(kept.made),
        rejected=dict(rejected + kept.rejected),
        met_on_dev=kept.met_on_dev,
        difficulty=frontier,
        diversity=synthetic.diversity(tasks, list(ctx.practice.given.values()), rng),
    )


def given_tasks(ctx: LoopContext, experience: Experience, pair: str) -> Discovered:
    """Queues the user's open tasks in their stored order, for when the stage is skipped."""
    fresh, unsolved = _open_tasks(experience, pair)
    queue = [*_reported(ctx), *fresh, *unsolved, *ctx.practice.taught[:TAUGHT_TRIED]]
    return Discovered(queue=tuple(dict.fromkeys(task.id for task in queue))[: ctx.settings.tasks])


def variants(
    ctx: LoopContext,
    experience: Experience,
    constraint: Constraint,
    tasks: Sequence[str],
    rng: random.Random,
) -> list[SyntheticTask]:
    """Makes a variant of each of these newly solved tasks, where one can be made and kept."""
    worked = {task.id: task for task in experience.worked()} if tasks else {}
    augmenter = Augmenter(list(worked.values()), constraint, ctx.settings.transforms, rng)
    made = list(filter(None, (augmenter.vary(worked[t]) for t in tasks if t in worked)))
    return synthetic.filter_tasks(
        made, experience.known(), ctx.dev.unanswered, experience.met_on_dev
    ).made


def sample_frontier(
    tasks: Sequence[Task], count: int, experience: Experience, rng: random.Random
) -> list[Task]:
    """Draws tasks, each weighted by what the latest attempts at its neighbours were worth."""
    tasks = rng.sample(tasks, min(len(tasks), _CANDIDATES_FOR_A_PLACE * count))
    tried = sorted(experience.tries.items(), key=lambda each: each[1].generation)[-_REMEMBERED:]
    if not tasks or len(tried) < _NEIGHBOURS:
        return tasks[:count]
    known = experience.practice.tasks
    ranking = TextIndex([known[task].request.user_text() for task, _ in tried], None)
    near = ranking.nearest([task.request.user_text() for task in tasks], _NEIGHBOURS)
    worth = [fmean(_WORTH[tried[n][1].outcome] for n, _ in row) for row in near]
    keys = [rng.expovariate(each) for each in worth]
    return [tasks[n] for n in sorted(range(len(tasks)), key=keys.__getitem__)[:count]]


def find_frontier(
    ctx: LoopContext, generator: TaskGenerator, pair: str, last: int, deadline: Deadline
) -> tuple[int, list[Task]]:
    """Returns the easiest difficulty from `last` on that is not mastered, and the tasks tried."""
    levels, tried = list(generator.difficulties), list[Task]()
    for level in levels[levels.index(last) if last in levels else 0 : -1]:
        if deadline.room() < _FEWEST_PROBES:
            return level, tried
        rng, attempts = random.Random(f"{pair} {level}"), list[Attempt]()
        probes = [_draw(generator, level, rng) for _ in range(_PROBES)]
        ctx.practice.adopt(probes)
        for some in deadline.batches(probes, _PROBES):
            attempts += ctx.practice.attempt(pair, some, f"Trying tasks of difficulty {level}")
            tried += some
            if sum(not attempt.passed for attempt in attempts) > (1 - _MASTERED) * _PROBES:
                return level, tried
        if len(attempts) < _FEWEST_PROBES or fmean(a.passed for a in attempts) < _MASTERED:
            return level, tried
    return levels[-1], tried


def generate(generator: TaskGenerator, frontier: int, rng: random.Random) -> SyntheticTask:
    """Draws a task from the generator, at or next to the frontier's difficulty."""
    levels = list(generator.difficulties)
    [step] = rng.choices(list(_SHARES), list(_SHARES.values()))
    level = levels[min(max(levels.index(frontier) + step, 0), len(levels) - 1)]
    return SyntheticTask(task=_draw(generator, level, rng), origin="generator")


def _generated(
    generator: TaskGenerator,
    frontier: int,
    most: int,
    reach: float,
    deadline: Deadline,
    rng: random.Random,
) -> list[SyntheticTask]:
    """Draws tasks while there is time, since an environment may be slow to open.

    A task whose answer is hidden is of use only if it is attempted, so `reach` of those are enough.
    """
    made, hidden, began = list[SyntheticTask](), 0, deadline.meter()
    while len(made) < most and hidden < max(reach, _DRAWN_AT_ONCE):
        some = [
            generate(generator, frontier, rng) for _ in range(min(_DRAWN_AT_ONCE, most - len(made)))
        ]
        made += some
        hidden += sum(not (each.task.taught and each.task.references) for each in some)
        if deadline.meter() > max(began, deadline.at):
            break
    return made


def _draw(generator: TaskGenerator, level: int, rng: random.Random) -> Task:
    return generator.task(rng.randrange(0, 2**31, _SEED_STEP), level)


def _reported(ctx: LoopContext) -> list[Task]:
    """Returns the tasks with a dislike or a comment. Even a small budget should reach them."""
    return [task for task in ctx.practice.given.values() if task.comments or task.disliked]


def _open_tasks(experience: Experience, pair: str) -> tuple[list[Task], list[Task]]:
    """Returns the user's tasks with no known answer: the untried, and those another pair failed."""
    solved, fresh, unsolved = experience.solutions(), list[Task](), list[Task]()
    for name, task in experience.practice.given.items():
        if task.references or task.demonstrated or name in solved:
            continue
        if name not in experience.tries:
            fresh.append(task)
        elif experience.tries[name].attempts[0].episode.pair != pair:
            unsolved.append(task)
    return fresh, unsolved


def _varied(
    ctx: LoopContext, experience: Experience, pair: str, rng: random.Random
) -> Iterator[SyntheticTask]:
    if not (worked := experience.worked()):
        return
    constraint = ctx.specialist(pair).constraint
    augmenter = Augmenter(worked, constraint, ctx.settings.transforms, rng)
    easy = {task for task, found in experience.solutions().items() if not found.hard}
    weights = [_EASY_SOURCE if task.id in easy else 1 for task in worked]
    count = min(ctx.settings.tasks, synthetic.FROM_ONE_SOURCE * len(worked))
    yield from filter(None, map(augmenter.vary, rng.choices(worked, weights, k=count)))


def _written(
    ctx: LoopContext, experience: Experience, pair: str, deadline: Deadline, rng: random.Random
) -> Iterator[SyntheticTask | None]:
    if ctx.writer is None:
        return
    unanswered = [t for t in ctx.practice.given.values() if t.taught and not t.references]
    author = TaskWriter(ctx.writer, unanswered or experience.worked(), rng)
    rounds = -(-min(MOST_WRITTEN, ctx.settings.tasks) // WRITTEN_AT_ONCE)
    cost = WRITTEN_AT_ONCE * deadline.pace
    for done in range(rounds):
        if deadline.left <= cost:
            return
        ctx.progress.update("Writing tasks", done / rounds)
        before = deadline.meter()
        yield from author.write(pair)
        cost = deadline.meter() - before


def _interleaved(*sources: tuple[float, Sequence[Task]]) -> list[Task]:
    placed = [((n + 0.5) / share, task) for share, tasks in sources for n, task in enumerate(tasks)]
    return [task for _, task in sorted(placed, key=lambda each: each[0])]
