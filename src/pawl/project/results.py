"""The records that the methods of `Workspace` return."""

from typing import Literal

from pawl.core.episodes import Ending, Event, RouteReason
from pawl.core.harness import Harness, Specialist
from pawl.core.messages import Message
from pawl.core.record import Record
from pawl.core.verdicts import Outcome, Verdict
from pawl.harness.hcp.templates import pasteable
from pawl.improve.variety import Variety

PairState = Literal[
    "live", "replaced", "rolled back", "in a canary", "canary ended", "waiting", "not released"
]
"""What a pair is today. One that is `waiting` has earned a release, and needs `pawl approve`."""


class PairedGain(Record):
    """Two pairs' scores on the same tasks."""

    pair: str
    """The candidate's digest."""
    over: str
    """The digest of the pair that it was compared with."""
    before: float
    """The mean score of `over`."""
    after: float
    """The mean score of `pair`."""
    n: int
    """How many tasks both ran."""
    on: Literal["sealed", "dev"]
    """The set that those tasks are from."""
    stopped_early: bool = False
    """Whether the gate stopped early, which makes the scores rough."""

    @property
    def gain(self) -> float:
        """Returns `after` minus `before`."""
        return self.after - self.before


class Approval(Record):
    """A person's approval that is in force, of a pair that is not live."""

    pair: str
    """The approved pair's digest."""
    person: str
    """Who approved it."""
    time: str
    """When, in ISO 8601."""


class GenerationRow(Record):
    """One line of `pawl log`."""

    generation: int
    """Its number. 0 is the pair that `init` made."""
    pair: str
    """The digest of the pair that it ended on."""
    verdict: Outcome | None
    """The verdict that released its pair, or else the latest. None if it has none, like `g0`."""
    released: bool
    """Whether its pair has been live, at once or later. `state` says whether it still is."""
    change: str
    """What it changed: `start`, `weights`, `harness` or `none`."""
    trained: str | None = None
    """The pair with new weights that it offered to the gate, released or not."""
    best: str | None = None
    """What the next generation builds on, released or not."""
    score: float | None
    """The checker's mean score, on the sealed tasks that its verdict used."""
    seconds: float
    """How long it took."""
    time: str
    """When it ended."""
    tokens: int = 0
    """The tokens that the loop used."""
    checks: int = 0
    """Calls of the checker by the loop."""
    difficulty: int = 0
    """The level that a generator of tasks has reached."""
    stopped_early: bool = False
    """Whether `score` is from a look that stopped early, and so is rough and a little biased."""
    variety: Variety | None = None
    """How varied its attempts were. It counts the `tasks`, their distinct `requests`, the tasks
    `by_difficulty`, and those that `passed`. Of the passes it counts the distinct `episodes` and
    `tool_sequences`, and gives the share of the `commonest`."""
    state: PairState | None = None
    """What its pair is today: `live`, `replaced`, `rolled back`, `waiting` (for `pawl approve`),
    `in a canary`, `canary ended` or `not released`. None if it ended on the pair that was live."""
    gain: PairedGain | None = None
    """What its verdict measured. Unlike two rows' scores, it compares pairs on the same tasks."""


class Status(Record):
    """What `pawl status` shows."""

    live: str
    """The digest of the live pair."""
    base: str
    """Its model."""
    checker: str
    """What scores the answers."""
    specialists: tuple[str, ...]
    """The live pair's specialists, the default first."""
    waiting: tuple[str, ...]
    """The specialists of a committed candidate that are not live yet."""
    generations: int
    """How many generations have run."""
    tasks: dict[str, int]
    """How many tasks each set has. `unapproved`, if it is there, counts those from feedback that
    wait for a person."""
    edited: bool
    """Whether `harness/` has edits that are not committed."""
    interrupted: bool
    """Whether a run of `improve` is unfinished."""
    silent: int
    """How many personal adapters do not answer, because they were gated under another pair."""
    gains: tuple[PairedGain, ...] = ()
    """The live pair's gain over `g0`, or each release's own if the two never ran the same tasks."""
    awaiting: tuple[str, ...] = ()
    """The candidates that have earned a release, and wait for `pawl approve`."""
    approvals: tuple[Approval, ...] = ()
    """The approvals that are in force, of pairs that are not live."""
    rolled_back: tuple[str, ...] = ()
    """The releases that a rollback has undone, oldest first. `pawl rollback REF` restores one."""


class SpecialistSummary(Record):
    """One specialist, as `pawl show` lists it."""

    name: str
    """Its name."""
    adapter: str | None
    """The digest of its adapter, if it has one."""
    prompt: str
    """Its system prompt."""
    tools: tuple[str, ...]
    """The names of its declared tools."""
    constraint: str
    """The kind of its output constraint."""
    examples: int
    """How many few-shot examples are in its pool."""
    details: dict[str, str]
    """Settings in words, for people. Their wording may change."""
    template: str = ""
    """Its template, if it has one, as the kind of file that you gave."""


class PairSummary(Record):
    """What `pawl show` shows."""

    pair: str
    """The pair's digest."""
    model: str
    """The model's name."""
    base: str
    """The digest of the model's weights."""
    router: str
    """How turns are routed, in words."""
    specialists: tuple[SpecialistSummary, ...]
    """Its specialists, the default first."""
    verdicts: tuple[Verdict, ...]
    """The gate's verdicts on it."""
    state: PairState = "not released"
    """What it is today, in the words of `GenerationRow.state`."""


class Answer(Record):
    """The result of one turn of `ask` or `chat`."""

    pair: str
    """The digest of the pair that answered."""
    specialist: str
    """The specialist that answered."""
    route: RouteReason = "only"
    """Why that specialist answered: it is the `only` one, the caller `pinned` it, the turn
    `matched` its examples, a follow-up `stayed` with it, or the router was `unsure`."""
    message: Message
    """The answer."""
    finish: str
    """Why the last reply ended. `stop` is a whole reply, and `length` one that `max_tokens` cut."""
    ending: Ending = "answered"
    """How the turn ended. `answered` is the usual, and `done` means that the environment ended it.
    `steps`, `time`, `context` and `looped` are limits. `exhausted` means that the constraint or the
    runbook allowed no reply, `diverged` that a call had no recording, and `crashed` that the
    application failed."""
    events: tuple[Event, ...] = ()
    """What happened in this turn."""


class EvaluatedEpisode(Record):
    """One rollout of an evaluation, with its score."""

    id: str
    """The task's id."""
    input: str
    """What the user said."""
    specialist: str
    """The specialist that answered."""
    route: RouteReason
    """Why that one did, as for `Answer`."""
    answer: Message
    """The final answer."""
    score: float | None
    """Its score, or None if it got none."""
    seed: int
    """The seed that it was run with."""
    difficulty: int
    """The task's difficulty, or 0 if it has none."""
    ending: Ending
    """How it ended, as for `Answer`."""
    events: tuple[Event, ...]
    """What happened in it."""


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
    """The digest of the pair."""
    n: int
    """How many tasks got a score."""
    score: float
    """Their mean score."""
    low: float
    """The lower end of a 95% interval for the score."""
    high: float
    """Its upper end."""
    unscored: int
    """Episodes lost to an outage."""
    cut: int
    """Answers that ended at `max_tokens`, or whose prompt did not fit the model."""
    diverged: int
    """Episodes that made a call with no recording. They have no score."""
    stopped: int
    """Episodes that reached the limit of steps or of time. They score 0."""
    pass_k: dict[int, float]
    """For each k up to `repeats`, the chance that k attempts at a task all score 1."""
    steps: float
    """The mean calls of the model in an episode."""
    tokens: float
    """The mean tokens in an episode, counting each step's whole prompt."""
    seconds: float
    """The mean time of an episode."""
    cost: float | None
    """The mean cost of an episode, on an endpoint that has prices."""
    load_rate: float | None
    """Of the episodes whose task calls for a skill, the share that loaded it."""
    following_rate: float | None
    """Of those that loaded it, the share that then took its steps."""
    specialists: dict[str, SpecialistScore]
    """By specialist: the episodes that it `answered`, and of its own tasks their number `n`, their
    `score` and the share that was `routed` to it."""
    routes: dict[RouteReason, int]
    """How many episodes were routed for each reason."""
    tasks: tuple[EvaluatedEpisode, ...]
    """An episode for each task and repeat."""


class ToolSharing(Record):
    """How a private tool did when it was tried on other tasks."""

    pair: str | None
    """A candidate that holds the tool, if it passed."""
    tasks: int
    """How many tasks were run."""
    used: int
    """In how many of them the tool was called."""
    passed: int
    """How many of those passed."""
    worse: int
    """How many scored less with the tool than without."""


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
        details["shortlist"] += ", by ridge regression" * constraint.votes_by_ridge
    if specialist.tools:
        details["calls"] = f"spelling {specialist.spelling}, listing {specialist.listing}"
    if constraint.decline:
        details["declines"] = f"with {constraint.decline!r}, where no tool fits"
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
