"""What a proposer of harness changes is shown, and what it returns."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pawl.agent.builtin_tools import SkillLibrary
from pawl.core.episodes import Episode
from pawl.core.executors import Capabilities
from pawl.core.harness import Equipment, Examples, Skill, Specialist
from pawl.core.messages import Message
from pawl.core.record import Record
from pawl.core.tasks import Task
from pawl.improve.budget import Deadline
from pawl.improve.records import Attempt, Audited
from pawl.tasks.words import content_words

R = TypeVar("R", bound=Record)

DRAWN = "how-to-"
"""How the name of a skill that was drawn from failures begins."""
# A fault is worth a proposal when it is behind this share of the failures.
_COMMON = 0.1


@dataclass(frozen=True)
class AttemptedTask:
    """A practice task that this generation attempted."""

    task: Task
    first: Attempt
    right: Message | None
    """Its reference where that is taught, or else an answer that passed."""


@dataclass(frozen=True)
class ProposalContext:
    """The harness as it is now, and what the attempts and the audit showed of it."""

    now: Specialist
    dialect: Capabilities
    worked: Sequence[Task]
    """The user's practice tasks whose answer is known, with that answer as their reference."""
    examples: Examples
    """Those of them that may be shown."""
    cases: Sequence[AttemptedTask]
    successes: Sequence[tuple[Task, Attempt]]
    """Of all generations, without those that the audit flagged."""
    audited: Audited
    deadline: Deadline
    demonstrations: Sequence[tuple[Task, Episode]] = ()
    is_trained: bool = False
    """Whether the specialist has an adapter."""
    equipment: Equipment = field(default_factory=Equipment)
    synthetic: Collection[str] = ()
    """The ids of the tasks that the loop made."""

    @property
    def failures(self) -> list[AttemptedTask]:
        return [case for case in self.cases if not case.first.passed]

    @property
    def solutions(self) -> list[tuple[Task, Episode]]:
        """One right episode for each task that has any: the demonstrations, then the successes."""
        shown = {task.id for task, _ in self.demonstrations}
        found = [(task, each.episode) for task, each in self.successes if task.id not in shown]
        return [*self.demonstrations, *found]

    def is_common(self, failures: int) -> bool:
        """Tells whether a fault that is behind so many failures is worth a proposal."""
        return failures >= max(2, _COMMON * len(self.failures))


Proposal = tuple[str, Specialist]
"""Its description is its name from one generation to the next."""
Proposer = Callable[[ProposalContext], Iterable[Proposal]]


def changed(record: R, **changes: Any) -> R:
    """Returns a copy of the record with these fields replaced."""
    return record.model_copy(update=changes)


def first_that_fit(texts: Iterable[str], count: int, characters: float) -> list[str]:
    """Returns the first so many texts that fit in so many characters. None is ever cut."""
    found: list[str] = []
    for text in texts:
        if len(found) < count and len(text) <= characters:
            found.append(text)
            characters -= len(text)
    return found


def with_skills(context: ProposalContext, new: Sequence[Skill]) -> Specialist | None:
    """Returns the harness with more skills, or None if they would be loaded in place of its own."""
    now, own = context.now, context.now.skills
    loading = own.loading if own.library else "selected"
    grown = changed(own, library=(*own.library, *new), loading=loading)
    if loading == "on_demand":
        # A state that waits for `load_skill` is content with any skill. In others none is loaded.
        return None if now.runbook.states else changed(now, skills=grown)
    before, after = SkillLibrary(own, None), SkillLibrary(grown, None)
    for case in context.cases if own.library else ():
        served = before.select(said := case.task.request.user_text())
        is_displaced = served and not served.name.startswith(DRAWN) and after.select(said) in new
        if is_displaced and case.first.passed:
            return None
    return changed(now, skills=grown)


def key_words(said: str) -> list[str]:
    """Returns the words by which a skill may be selected for a request."""
    return list(dict.fromkeys(word for word in content_words(said) if word.isalpha()))
