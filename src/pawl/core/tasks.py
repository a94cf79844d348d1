"""Tasks, their sets, and how outcomes are checked."""

from typing import Literal, Protocol

from pawl.core.messages import Message, Request
from pawl.core.record import Record

SetName = Literal["practice", "dev", "sealed"]


class Task(Record):
    request: Request
    references: tuple[Message, ...] = ()
    """Right answers. Matching any one of them is enough."""
    taught: bool = True
    """Whether the learner may read the references."""
    conversation: str = ""
    """An opaque id shared by the tasks that were cut from one conversation."""
    checker: str = ""
    """A checker for this task alone, spelled as for `--checker`. Empty: the workspace's."""
    fields: dict[str, str] = {}
    """The row's other cells, for a user's checker. The model never sees them."""

    @property
    def id(self) -> str:
        """An opaque name that depends on the request alone."""
        return self.request.digest()

    @property
    def unit(self) -> str:
        """What it counts as in a test. The turns of a conversation are not independent."""
        return self.conversation or self.id


class Checker(Protocol):
    @property
    def identity(self) -> str:
        """A digest that changes whenever the checker's scores could."""

    def score(self, task: Task, answer: Message) -> float:
        """From 0 to 1. Raises `OutageError` where no score can be given."""
