"""How often the right skill was loaded, and how often it was then followed."""

from collections.abc import Iterable

from pawl.core.episodes import Episode
from pawl.core.record import Record
from pawl.core.tasks import Task


class SkillUse(Record):
    expected: int
    """Episodes whose task calls for a skill. Those lost to an outage are left out."""
    loaded: int
    followed: int

    @property
    def load_rate(self) -> float | None:
        return self.loaded / self.expected if self.expected else None

    @property
    def following_rate(self) -> float | None:
        """Among the episodes that loaded the right skill."""
        return self.followed / self.loaded if self.loaded else None


def skill_use(runs: Iterable[tuple[Task, Episode]]) -> SkillUse:
    counted = [(t.skill, e) for t, e in runs if t.skill and e.ending != "outage"]
    return SkillUse(
        expected=len(counted),
        loaded=sum(skill in episode.loaded for skill, episode in counted),
        followed=sum(skill in episode.followed for skill, episode in counted),
    )
