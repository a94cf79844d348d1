"""The records that the methods of `Workspace` return."""

from pawl.core.episodes import Ending, Event, RouteReason
from pawl.core.harness import Harness, Specialist
from pawl.core.messages import Message
from pawl.core.record import Record
from pawl.core.verdicts import Verdict
from pawl.harness.hcp.templates import pasteable


class Status(Record):
    """What `pawl status` shows."""

    live: str
    base: str
    checker: str
    specialists: tuple[str, ...]
    """Those of the live pair, the default first."""
    waiting: tuple[str, ...]
    """Those of a committed candidate that are not live yet."""
    generations: int
    tasks: dict[str, int]
    """By set. `unapproved`, if there are any: tasks from feedback that wait for a person."""
    edited: bool
    """Whether `harness/` has edits that are not committed."""
    interrupted: bool
    """Whether a run of `improve` is unfinished."""
    silent: int
    """Personal adapters that do not answer, since they were gated under another pair."""


class SpecialistSummary(Record):
    """One specialist, as `pawl show` lists it."""

    name: str
    adapter: str | None
    prompt: str
    tools: tuple[str, ...]
    constraint: str
    examples: int
    """In the pool."""
    details: dict[str, str]
    """Settings in words, for people. Their wording may change."""
    template: str = ""
    """As a file of the kind that it came in would have it, with `prompt` in it."""


class PairSummary(Record):
    """What `pawl show` shows."""

    pair: str
    model: str
    base: str
    """The digest of the model's weights."""
    router: str
    """In words, for people."""
    specialists: tuple[SpecialistSummary, ...]
    verdicts: tuple[Verdict, ...]


class Answer(Record):
    """The result of one turn of `ask` or `chat`."""

    pair: str
    specialist: str
    route: RouteReason = "only"
    """Why that specialist answered."""
    message: Message
    finish: str
    ending: Ending = "answered"
    events: tuple[Event, ...] = ()
    """What happened in this turn."""


class EvaluatedEpisode(Record):
    """One rollout of an evaluation, with its score."""

    id: str
    input: str
    specialist: str
    route: RouteReason
    answer: Message
    score: float | None
    seed: int
    difficulty: int
    ending: Ending
    events: tuple[Event, ...]


class SpecialistScore(Record):
    """One specialist's part in an evaluation."""

    answered: int
    """The episodes that were routed to it."""
    n: int
    score: float | None
    routed: float | None
    """Of its own tasks: how many got a score, their mean, and the share that reached it."""


class Evaluation(Record):
    """What `pawl eval` measured."""

    pair: str
    n: int
    """The tasks that got a score."""
    score: float
    low: float
    high: float
    """`low` and `high` are a 95% interval."""
    unscored: int
    """Episodes lost to an outage."""
    cut: int
    """Answers that ended at `max_tokens`, or whose prompt did not fit the model."""
    diverged: int
    """Episodes that made a call with no recording. They have no score."""
    stopped: int
    """Episodes that reached the limit of steps or of time. They score 0."""
    pass_k: dict[int, float]
    """By k: the chance that k attempts at a task all pass."""
    steps: float
    tokens: float
    seconds: float
    cost: float | None
    """The last four are means for an episode. Only an endpoint with prices has a `cost`."""
    load_rate: float | None
    following_rate: float | None
    """Of the skills that the tasks call for."""
    specialists: dict[str, SpecialistScore]
    routes: dict[RouteReason, int]
    tasks: tuple[EvaluatedEpisode, ...]
    """One for each task and repeat."""


class ToolSharing(Record):
    """How a private tool did when it was tried on other tasks."""

    pair: str | None
    """A candidate that holds the tool, if it passed."""
    tasks: int
    used: int
    """Of those tasks, the ones where it was called."""
    passed: int
    worse: int
    """Those that scored less with it than without."""


def summarise_specialist(specialist: Specialist, adapter: str | None) -> SpecialistSummary:
    constraint, examples, details = specialist.constraint, specialist.examples, {}
    if specialist.description:
        details["description"] = specialist.description
    if specialist.routing:
        details["routing"] = f"{len(specialist.routing):,} examples"
    if specialist.allow:
        details["may use"] = ", ".join(specialist.allow)
    if constraint.labels:
        details["labels"] = f"{len(constraint.labels):,}"
    if constraint.shortlist:
        details["shortlist"] = f"labels with {constraint.shortlist:g} of the examples' top vote"
    if specialist.tools:
        details["calls"] = f"spelling {specialist.spelling}, listing {specialist.listing}"
    if constraint.quoted:
        what = "components" if constraint.kind == "a2ui" else "arguments"
        details["quoted"] = f"{len(constraint.quoted)} {what} must quote the user"
    if examples.pool:
        finder = examples.embedder.id if examples.embedder else "words"
        details["examples"] = f"{examples.shown} shown of {len(examples.pool):,}, by {finder}"
    stated = (f"{key} {value:g}" for key, value in specialist.sampling.to_json().items())
    details["sampling"] = ", ".join(stated) or "the executor's own"
    if (limit := specialist.thinking_tokens) is not None:
        details["thinking"] = f"up to {limit:,} tokens" if limit else "off"
    if states := specialist.runbook.states:
        details["runbook"] = ", ".join(state.name for state in states)
    if skills := specialist.skills.library:
        loading = specialist.skills.loading.replace("_", " ")
        details["skills"] = f"{', '.join(skill.name for skill in skills)} ({loading})"
    if specialist.repl.enabled:
        details["repl"] = f"on, with {len(specialist.repl.tools)} shared functions"
    if specialist.memory.enabled:
        details["memory"] = f"{specialist.memory.recalled} recalled at a time"
    return SpecialistSummary(
        name=specialist.name,
        adapter=adapter,
        prompt=specialist.prompt,
        tools=tuple(tool.name for tool in specialist.tools),
        constraint=constraint.kind,
        examples=len(examples.pool),
        details=details,
        template=pasteable(specialist)[1] if specialist.template else "",
    )


def describe_router(harness: Harness) -> str:
    if len(harness.specialists) == 1:
        return "none"
    router = harness.router
    by = f"words and {router.embedder.id}" if router.embedder else "words"
    return f"by {by}, caution {router.caution:g}; when unsure, {harness.default.name}"
