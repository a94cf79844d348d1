"""The stage `select`: chooses what to train on, the newest and hardest first, with some replay."""

import random
from collections import Counter
from dataclasses import dataclass, field

from pawl.core.episodes import Episode
from pawl.core.harness import Constraint
from pawl.core.messages import Message
from pawl.core.tasks import Task
from pawl.improve.budget import Deadline
from pawl.improve.context import LoopContext
from pawl.improve.discover import variants
from pawl.improve.experience import Experience
from pawl.improve.records import Selected, Trajectory
from pawl.tasks.duplicates import duplicate_pairs, request_text

# Shares of the rows. Replay gets its share if it has the rows, and whatever the others leave.
_REPLAY = 0.15
_EASY = 0.25
_AT_ONCE = 32


@dataclass
class TrainingPool:
    """Every trajectory that could be trained on, grouped by how much it has to teach."""

    new: list[Trajectory] = field(default_factory=list)
    """Failed at first, or never trained on."""
    easy: list[Trajectory] = field(default_factory=list)
    replay: list[Trajectory] = field(default_factory=list)
    mended: list[str] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)

    def everything(self) -> list[Trajectory]:
        return [*self.new, *self.easy, *self.replay]


def training_pool(
    experience: Experience, adapter: str | None, generation: int, *, filtered: bool
) -> TrainingPool:
    """Groups the trajectories for an adapter. Unless `filtered`, no pass is left out."""
    found, seen = TrainingPool(), experience.trained_on(adapter)
    tried = {task: t.outcome for task, t in experience.tries.items() if t.generation == generation}
    solutions = experience.solutions(flagged=not filtered)
    found.left_out["flagged"] = len(experience.solutions(flagged=True)) - len(solutions)
    for name, solution in solutions.items():
        episode, earlier = solution.attempt.episode, solution.generation != generation
        trajectory = Trajectory(
            task=name,
            kind="hard" if solution.hard else "easy",
            episode=episode.digest(),
            pair=episode.pair,
            replayed=earlier,
        )
        if solution.hard:
            (found.replay if seen[name] else found.new).append(trajectory)
        elif not earlier or not filtered:
            found.easy.append(trajectory)
    corrections = experience.corrections()
    for name, attempt in experience.improvements(generation, flagged=not filtered).items():
        episode = attempt.episode
        better = Trajectory(task=name, kind="improved", episode=episode.digest(), pair=episode.pair)
        found.new += [] if name in corrections else [better]
    for name in corrections:
        trajectory = Trajectory(task=name, kind="taught", replayed=name in seen)
        (found.replay if seen[name] and name not in tried else found.new).append(trajectory)
    for name in experience.practice.demonstrations:
        trajectory = Trajectory(task=name, kind="taught", replayed=name in seen)
        (found.replay if seen[name] else found.new).append(trajectory)
    for name, task in experience.practice.tasks.items():
        made = experience.made.get(name)
        if not task.references or not (made or name in experience.practice.given):
            continue
        trajectory = Trajectory(task=name, kind="made" if made else "taught", replayed=name in seen)
        if made and made.origin in experience.uncheckable:
            found.left_out["not checkable"] += 1
        elif made and name in experience.tries and experience.tries[name].outcome == "easy":
            found.left_out["already solved"] += name in tried
        elif tried.get(name, "easy") != "easy":
            found.new.append(trajectory)
        elif made and made.sources:
            # A variant is replay of its source. Each generation makes its own.
            found.replay += [trajectory] if name in experience.fresh else []
        elif seen[name]:
            found.replay.append(trajectory)
        elif not made or name in experience.fresh:
            found.new.append(trajectory)
    return found


def select_trajectories(
    ctx: LoopContext,
    experience: Experience,
    found: TrainingPool,
    room: int,
    constraint: Constraint | None,
    rng: random.Random,
) -> Selected:
    """Chooses at most `room` trajectories.

    Given a `constraint` for it to fit, each hard one brings a synthetic variant.
    """
    new, easy, replay = (
        rng.sample(part, len(part)) for part in (found.new, found.easy, found.replay)
    )
    # The user's tasks go first. Made ones never run out, and those seen to fail are the best.
    new.sort(key=lambda each: each.kind == "made" and 1 + (each.task not in experience.tries))
    limit = room - min(sum(each.replayed for each in replay), int(_REPLAY * room))
    new = _distinct(ctx, new, found.left_out)[:limit]
    hard = [each.task for each in new if each.kind == "hard"][: limit - len(new)]
    made = variants(ctx, experience, constraint, hard, rng) if constraint else []
    new += [Trajectory(task=each.task.id, kind="made") for each in made]
    easy = _distinct(ctx, easy, found.left_out)
    solutions = experience.solutions()
    easy.sort(key=lambda each: _confidence(solutions[each.task].attempt.episode))
    share = max(int(_EASY * room), room - len(new) - len(replay))
    chosen = new + easy[: min(share, limit - len(new))]
    chosen += replay[: room - len(chosen)]
    return Selected(
        trajectories=tuple(chosen),
        left_out=dict(+found.left_out),
        made=tuple(made),
        mended=tuple(found.mended),
    )


def drop_fixed(ctx: LoopContext, found: TrainingPool, pair: str, deadline: Deadline) -> None:
    """Leaves out the hard tasks that `pair`, which has the changed harness, gets right at once."""
    hard = [ctx.practice.tasks[each.task] for each in found.new if each.kind == "hard"]
    mended: set[str] = set()
    for some in deadline.batches(hard, _AT_ONCE):
        again = ctx.practice.attempt(pair, some, "Trying failures again")
        mended |= {attempt.task for attempt in again if attempt.passed}
    found.new = [each for each in found.new if each.task not in mended]
    found.left_out["mended by the harness"] += len(mended)
    found.mended = sorted(mended)


def _distinct(
    ctx: LoopContext, trajectories: list[Trajectory], left_out: Counter[str]
) -> list[Trajectory]:
    """Keeps the first of any tasks that differ only in how they were typed, and have one answer."""
    tasks = [ctx.practice.tasks[each.task] for each in trajectories]
    pairs = duplicate_pairs(request_text(task.request) for task in tasks)
    repeats = {
        max(a, b)
        for a, b in pairs
        if a != b and not tasks[a].instance and _answers(tasks[a]) == _answers(tasks[b])
    }
    left_out["repeated"] += len(repeats)
    return [each for place, each in enumerate(trajectories) if place not in repeats]


def _confidence(episode: Episode) -> float:
    """An episode that passed though the model was unsure has more to teach."""
    return sum(sum(step.logprobs) for step in episode.steps)


def _answers(task: Task) -> tuple[Message, ...]:
    return task.references or task.transcript
