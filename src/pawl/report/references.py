"""Tells how a task's references have changed, and what its checker said of an answer."""

from dataclasses import dataclass

from pawl.core.messages import Message
from pawl.core.tasks import SetName, Task
from pawl.project import sets
from pawl.rollout.rubric import TOP, Grade, grades_in
from pawl.rollout.scoring import feedback_to_show
from pawl.store.events import StageEvent
from pawl.store.store import Store


@dataclass(frozen=True)
class ScoreReasons:
    """Holds why an answer got its score."""

    text: str = ""
    grades: tuple[Grade, ...] = ()
    """The same by criterion, where a judge wrote it."""
    top: int = TOP


class References:
    """Reads corrections and checkers' feedback. It never opens the sealed tasks' cache."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def original(self, name: SetName, task_id: str) -> Task | None:
        """Returns a task of the user's as it was given, if a correction of it stands."""
        if task_id not in sets.corrections(self._store, name):
            return None
        given = (task for part in sets.as_given(self._store, name) for task in part)
        return next((task for task in given if task.id == task_id), None)

    def correction(self, task_id: str) -> Task | None:
        """Returns a practice task as a person has corrected it, if they have."""
        return sets.corrections(self._store, "practice").get(task_id)

    def correction_during(self, generation: int, task_id: str) -> Task | None:
        """Returns the correction of a practice task that stood when a generation attempted it."""
        stages = self._store.history.entries(StageEvent)
        own = [entry for entry in stages if entry.event.generation == generation]
        attempts = [entry for entry in own if entry.event.stage.endswith("attempt")]
        when = (attempts or own)[-1].seq
        return sets.corrections(self._store, "practice", when).get(task_id)

    def reasons(
        self, task_id: str, task: Task, answer: Message, score: float | None
    ) -> ScoreReasons:
        """Returns a judge's reasons or a checker's feedback. A hidden reference has none."""
        if score is None or not task.taught:
            return ScoreReasons()
        text = feedback_to_show(task_id, answer, score, self._store.cache("episodes"))
        return ScoreReasons(text, tuple(grades_in(text)))
