"""What the front door hands back."""

from pawl.core.harness import Harness
from pawl.core.messages import Message
from pawl.core.record import Record
from pawl.core.tasks import SetName
from pawl.core.verdicts import Verdict


class Status(Record):
    live: str
    base: str
    checker: str
    generations: int
    tasks: dict[SetName, int]
    edited: bool
    """Whether `harness/` has edits that are not committed."""
    interrupted: bool
    """Whether a run of `improve` is unfinished."""


class Shown(Record):
    pair: str
    base: str
    adapters: dict[str, str]
    harness: Harness
    verdicts: tuple[Verdict, ...]


class Answer(Record):
    pair: str
    specialist: str
    message: Message
    finish: str


class Scored(Record):
    id: str
    input: str
    answer: Message
    score: float | None


class Evaluation(Record):
    pair: str
    n: int
    """The tasks that got a score."""
    score: float
    low: float
    high: float
    """`low` and `high` are a 95% interval."""
    unscored: int
    tasks: tuple[Scored, ...]
