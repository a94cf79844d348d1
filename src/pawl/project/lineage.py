"""Reads past generations' journals: their attempts and audits, and what adapters were trained on.

No sealed task is ever in a journal.
"""

from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean

from pawl.core.record import Record
from pawl.core.tasks import Task
from pawl.improve.journal import Journal, journals, rounds
from pawl.improve.records import (
    Attempt,
    Attempted,
    Audited,
    Discovered,
    Selected,
    SuccessFlag,
    SyntheticTask,
    Training,
    Trajectory,
    merge_audits,
)
from pawl.project.sets import load_set, withdrawn
from pawl.rollout.episode import with_replays
from pawl.store.events import RetrainedEvent, StageEvent
from pawl.store.store import Store


class Audit(Record):
    """The findings of an audit, and the generation that they are of."""

    generation: int | None
    """The one whose attempts were audited. None: they were made just now."""
    found: Audited


def all_journals(store: Store) -> list[Journal]:
    """Returns every generation's journal, interrupted ones and each specialist's included."""
    places = ((stage.plan, stage.generation) for stage in store.history.events(StageEvent))
    return [
        each
        for place in dict.fromkeys(places)
        for each in Journal(store, *place).with_specialists()
    ]


def last_audit(store: Store, pair: str | None) -> Audit | None:
    """Returns the latest audit of this pair's attempts, or of any pair's if it is None."""
    results: dict[tuple[int, int], dict[str, str]] = {}
    for event in store.history.events(StageEvent):
        specialist, _, stage = event.stage.rpartition("/")
        if stage == "audit":
            results.setdefault((event.plan, event.generation), {})[specialist] = event.result
    for (_, generation), names in reversed(results.items()):
        audits = {name: store.get_record(result, Audited) for name, result in names.items()}
        if found := {n: a for n, a in audits.items() if a.tasks and pair in (None, a.pair)}:
            return Audit(generation=generation, found=merge_audits(found))
    return None


def flagged_attempts(journal: Journal) -> Iterator[tuple[Attempt, SuccessFlag | None]]:
    """Yields each of a generation's attempts, with any flag that the audit put on it."""
    attempted = journal.recall("attempt", Attempted) or Attempted()
    yield from _flagged(attempted.attempts, (journal.recall("audit", Audited) or Audited()).flags)
    for each in rounds(journal):
        yield from _flagged(each.attempts, each.flags)


def _flagged(
    tries: tuple[Attempt, ...], flags: tuple[SuccessFlag, ...]
) -> Iterator[tuple[Attempt, SuccessFlag | None]]:
    against = {flag.episode: flag for flag in flags}
    return ((a, against.get(a.episode.digest()) if a.is_learnable else None) for a in tries)


class TaskIndex:
    """Finds a task by id, among the user's practice tasks and the loop's synthetic ones."""

    def __init__(self, store: Store) -> None:
        self.made: dict[str, SyntheticTask] = {}
        for journal in all_journals(store):
            for stage in (
                journal.recall("discover", Discovered),
                journal.recall("select", Selected),
            ):
                self.made |= {each.task.id: each for each in stage.made} if stage else {}
        given = [*withdrawn(store, "practice"), *load_set(store, "practice")]
        self._given = {task.id: task for task in with_replays(given)}

    def __getitem__(self, name: str) -> Task:
        return self._given.get(name) or self.made[name].task

    def origin(self, name: str) -> str:
        return "given" if name in self._given else self.made[name].origin


class Source(Trajectory):
    """One trajectory that an adapter was trained on, with where its task came from."""

    input: str
    origin: str
    """`given`, or how the loop made the task."""
    made_from: tuple[str, ...] = ()


class Weights(Record):
    """One adapter in a lineage, and what it was trained on."""

    adapter: str
    generation: int | None
    """None: a person brought it."""
    specialist: str = ""
    """In a mixture: whose it is."""
    method: str = ""
    trajectories: tuple[Source, ...] = ()
    left_out: dict[str, int] = {}


def lineage(store: Store, adapter: str | None) -> Iterator[Weights]:
    """Yields an adapter, then the one that its training began from, and so on to the first."""
    tasks = TaskIndex(store)
    retrained = {event.adapter: event for event in store.history.events(RetrainedEvent)}

    def rebases() -> Iterator[Weights]:
        """Yields adapters made by a rebase, which reused the trajectories of the next one."""
        nonlocal adapter
        while adapter and (event := retrained.pop(adapter, None)):
            yield Weights(adapter=event.adapter, generation=event.generation, method="rebase")
            adapter = event.from_

    yield from rebases()
    for journal in (
        each for ended in reversed(journals(store)) for each in ended.with_specialists()
    ):
        training = journal.recall("train", Training)
        if training and training.result and training.result.adapter == adapter:
            selected = journal.recall("select", Selected) or Selected()
            learnt = selected.trajectories or _rewarded(journal)
            yield Weights(
                adapter=training.result.adapter,
                generation=journal.generation,
                specialist=journal.specialist,
                method=training.method,
                trajectories=tuple(_source(each, tasks) for each in learnt),
                left_out=selected.left_out,
            )
            adapter = training.start
            yield from rebases()
    if adapter:
        yield Weights(adapter=adapter, generation=None)


def _rewarded(journal: Journal) -> Iterator[Trajectory]:
    """Yields the samples that GRPO reinforced, above their task's mean, and what it imitated."""
    for each in rounds(journal):
        yield from each.imitated
        flagged, scores = {flag.episode for flag in each.flags}, defaultdict(list)
        for attempt in (a for a in each.attempts if a.score is not None):
            name = attempt.episode.digest()
            scores[attempt.task].append(
                (0 if name in flagged else attempt.score or 0, name, attempt)
            )
        for task, group in scores.items():
            mean = fmean(score for score, _, _ in group)
            for name, pair in {n: a.episode.pair for score, n, a in group if score > mean}.items():
                yield Trajectory(task=task, kind="hard", episode=name, pair=pair)


def _source(trajectory: Trajectory, tasks: TaskIndex) -> Source:
    name, made = trajectory.task, tasks.made.get(trajectory.task)
    return Source(
        **trajectory.model_dump(),
        input=tasks[name].request.user_text(),
        origin=tasks.origin(name),
        made_from=made.sources if made else (),
    )
