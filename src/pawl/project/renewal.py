"""Seals fresh tasks from the workspace's environment, once the sealed ones can prove too little."""

from pawl.core.progress import Progress
from pawl.core.tasks import Task
from pawl.gate.budget import fewest_tasks, next_look, next_spend
from pawl.gate.contract import Contract
from pawl.gate.statistics import smallest_gain
from pawl.project import sets
from pawl.project.runtime import Runtime
from pawl.project.transcripts import not_demonstrated
from pawl.store.events import LearntEvent
from pawl.tasks.environments import sampler_for

# Each batch is one more chance of a false release. So the next is drawn only when a gain must be
# this many times as large as a fresh batch would need.
_WORN = 1.5


def is_possible(runtime: Runtime, contract: Contract) -> bool:
    """Returns whether there is an environment, and the contract takes new sealed tasks from it."""
    is_allowed = contract.tasks.renew > 0 and "environment" in contract.tasks.sources
    return is_allowed and bool(runtime.config.data.environment)


def needed_tasks(runtime: Runtime, contract: Contract) -> list[Task]:
    """Draws a batch as large as the largest so far, if one is needed. It stores nothing.

    The choice reads no score. An environment that has too few new tasks left gives none.
    """
    store, count = runtime.store, _needed_count(runtime, contract)
    if not count or (environment := runtime.own_environment()) is None:
        return []
    # What the loop drew for itself may be in an adapter, and would count as leaked.
    learnt = dict.fromkeys(event.tasks for event in store.history.events(LearntEvent))
    known = [task for name in sets.NAMES for task in sets.load_set(store, name)]
    known += [task for name in learnt for task in store.get_tasks(name)]
    tasks = sampler_for(environment, runtime.config.seed, known).draw("sealed", count)
    return not_demonstrated(runtime, tasks) if len(tasks) == count else []


def renew(runtime: Runtime, contract: Contract, progress: Progress) -> None:
    """Seals a fresh batch if one is needed, and says so. The caller holds the write lock."""
    count = _needed_count(runtime, contract)
    if count and (tasks := needed_tasks(runtime, contract)):
        sets.add_sets(runtime.store, {"practice": [], "dev": [], "sealed": tasks}, "environment")
        progress.note(
            f"The sealed tasks could prove too little, so {len(tasks):,} fresh ones were drawn "
            "from the environment, with an error budget of their own."
        )
    elif count and _is_listed(runtime):
        progress.note(
            f"The sealed tasks can prove little more. A fresh batch needs {count:,} unused items: "
            "add them to the environment's `tasks`, to its `sealed` list if it has one."
        )


def _needed_count(runtime: Runtime, contract: Contract) -> int:
    """Returns the size of the batch that should be drawn now, or 0."""
    if not is_possible(runtime, contract):
        return 0
    batches = sets.batches(runtime.store, contract)
    alpha = contract.alpha * next_spend(0, [], contract)
    drawn = (sum(task.instance is not None for task in batch.tasks) for batch in batches)
    count = max([fewest_tasks(alpha, contract), *drawn])
    look = next_look(batches, runtime.store.history.charges(), contract)
    provable = look and smallest_gain(look.units, look.alpha)
    return 0 if provable and provable < _WORN * (smallest_gain(count, alpha) or 1) else count


def _is_listed(runtime: Runtime) -> bool:
    environment = runtime.own_environment()
    return environment is not None and environment.listed is not None
