"""What the front door hands back."""

from pawl.core.harness import Specialist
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


class Outline(Record):
    """A specialist in brief. `export` writes all of it."""

    name: str
    adapter: str | None
    prompt: str
    tools: tuple[str, ...]
    constraint: str
    examples: int
    """In the pool."""
    details: dict[str, str]
    """Settings in words, for people. Their wording may change."""


def outline(specialist: Specialist, adapter: str | None) -> Outline:
    constraint, examples, details = specialist.constraint, specialist.examples, {}
    if constraint.labels:
        details["labels"] = f"{len(constraint.labels):,}"
    if constraint.shortlist:
        details["shortlist"] = f"labels with {constraint.shortlist:g} of the examples' top vote"
    if specialist.tools:
        details["calls"] = f"spelling {specialist.spelling}, listing {specialist.listing}"
    if constraint.quoted:
        details["quoted"] = f"{len(constraint.quoted)} arguments must quote the user"
    if examples.pool:
        finder = examples.embedder.id if examples.embedder else "words"
        details["examples"] = f"{examples.shown} shown of {len(examples.pool):,}, by {finder}"
    details["sampling"] = ", ".join(f"{key} {value:g}" for key, value in specialist.sampling)
    return Outline(
        name=specialist.name,
        adapter=adapter,
        prompt=specialist.prompt,
        tools=tuple(tool.name for tool in specialist.tools),
        constraint=constraint.kind,
        examples=len(examples.pool),
        details=details,
    )


class Shown(Record):
    pair: str
    model: str
    base: str
    """The digest of the model's weights."""
    specialists: tuple[Outline, ...]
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
    cut: int
    """Answers that ended at `max_tokens`, or whose prompt did not fit the model."""
    tasks: tuple[Scored, ...]
