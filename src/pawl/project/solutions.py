"""`--teach` for an environment: marks the tasks whose `solution()` the loop may read."""

from collections.abc import Sequence
from statistics import fmean

from pawl.core.episodes import Episode
from pawl.core.errors import InputError
from pawl.core.progress import Progress
from pawl.core.tasks import Environment, Scenario, Task
from pawl.rollout.demonstrations import play_solution
from pawl.rollout.episode import ScoredEpisode, opened


def teach_solutions(
    environment: Environment, practice: Sequence[Task], count: int | None, progress: Progress
) -> tuple[list[Task], list[Episode]]:
    """Marks the first `count` tasks, and returns all tasks and the episodes of those solutions."""
    with opened(lambda _: environment, practice[0]) as scenario:
        name, has_one = type(scenario).__name__, type(scenario).solution is not Scenario.solution
    if count is None and has_one:
        progress.note(f"{name}.solution() is not read. `--teach N` teaches it for N tasks.")
    if not count:
        return list(practice), []
    if count < 0:
        raise InputError(f"--teach cannot be {count}", mend="Give a number of tasks, from 0.")
    if not has_one:
        raise InputError(
            f"--teach needs solutions, and {name} has no solution(self)",
            mend='Add one that returns the calls that solve the task, as [{"name", "arguments"}].',
        )
    played: list[ScoredEpisode] = []
    for task in practice[:count]:
        progress.update("Playing the solutions", len(played) / min(count, len(practice)))
        each = play_solution(environment, task)
        if played and each.score == 0 and play_solution(environment, practice[0]).score == 0:
            raise InputError(
                f"{name} keeps state from one episode to the next: a solution that scored fails "
                "when it is played again",
                mend="Make each list, dict or database in __init__, not on the class or module.",
            )
        played.append(_checked(name, task, each))
    score = fmean(each.score or 0 for each in played)
    steps = fmean(len(each.episode.steps) for each in played)
    progress.note(f"Taught {len(played):,} solutions. They score {score:.0%} in {steps:.1f} steps.")
    if (best := max(each.score or 0 for each in played)) < 1:
        progress.note(
            f"The best of them scores {best:.1%}, and only 100% counts as a pass. If no episode "
            f"can score more, narrow {name}.reward_range, or set pass_mark under [improve]."
        )
    taught = [task.model_copy(update={"demonstrated": True}) for task in practice[:count]]
    return [*taught, *practice[count:]], [each.episode for each in played]


def _checked(name: str, task: Task, played: ScoredEpisode) -> ScoredEpisode:
    if played.outage:
        raise InputError(played.outage, mend=f"Fix {name}.")
    if played.score:
        return played
    assert task.instance is not None
    failed = [e for e in played.episode.events if e.call and e.outcome in ("invalid", "error")]
    why = (
        f": {failed[0].call.name} gave {failed[0].text!r:.200}" if failed and failed[0].call else ""
    )
    which = f"seed {task.instance.seed} at difficulty {task.difficulty}"
    which = f"the task {task.request.user_text()!r:.80}" if task.instance.item else which
    raise InputError(
        f"{name}.solution() scores 0 for {which}{why}",
        mend="Return every call in order. Where the user must be asked or told something, put "
        "those words in the list as a text.",
    )
