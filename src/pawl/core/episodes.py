"""Episodes: what happened when a pair ran a task, and what is streamed while a turn runs."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from pawl.core.digests import digest
from pawl.core.harness import Overrides
from pawl.core.messages import Call, Message, Request, Tool, user
from pawl.core.record import Json, Record
from pawl.core.tasks import Task

Finish = Literal["stop", "length", "context", "exhausted"]
Ending = Literal[
    "answered",
    "steps",
    "time",
    "context",
    "exhausted",
    "diverged",
    "outage",
    "done",
    "looped",
    "crashed",
]
"""`exhausted`: no reply was left that the constraint or the runbook allows. `done`: the environment
ended the episode. `looped`: one call kept giving the same result. `crashed`: the user's
application failed."""
RouteReason = Literal["only", "pinned", "matched", "stayed", "unsure"]
"""Why a specialist has a turn. `stayed`: a follow-up, or the result of its call or interface."""
Level = Literal["weights", "context", "repl", "disk"]
EventKind = Literal[
    "reply",  # The model wrote `message`. If the user's application asked, `name` is `app`.
    "call",  # `call` came to `outcome`, and the model was told `text`.
    "user",  # The user said `text`.
    "state",  # The runbook entered the state `name`.
    "blocked",  # The runbook or a hook held back an answer or a request, and said `text`.
    "noted",  # A hook added `text`.
    "compacted",  # Old steps gave way to `text`.
    "variable",  # A large result was kept in the REPL as `name`.
    "subagent",  # A subagent was asked `text`.
    "skill",  # The skill `name` was loaded.
    "recalled",  # The memory `name`, which says `text`, was put before the model.
    "remembered",  # `text` was written to memory.
    "saved",  # The function `name`, whose source is `text`, was saved as a private tool.
    "routed",  # The conversation moved to the specialist `name`.
    "request",  # The user's application sent `request` with `overrides`. The reply follows.
    "crashed",  # The application failed as `name` says, and `text` has its report.
]
CallOutcome = Literal[
    "ok",
    "replayed",
    "error",  # The tool ran and failed.
    "fault",  # The environment made it fail.
    "invalid",  # No such tool, or arguments that do not fit it.
    "refused",  # By the runbook, a hook or a limit.
    "unrecorded",  # It would have been real, and there was no recording.
]
_LEVELS: dict[EventKind, Level] = {
    "reply": "weights",
    "variable": "repl",
    "subagent": "repl",
    "skill": "disk",
    "recalled": "disk",
    "remembered": "disk",
    "saved": "disk",
}


class ValidActions(Record):
    """What an environment allows at one step."""

    arguments: dict[str, tuple[Json, ...]]
    """By tool: the only arguments that it takes now. A tool that is left out takes any."""
    must_act: bool = False
    """Whether an answer in words is not valid."""

    def allows(self, call: Call) -> bool:
        return call.name not in self.arguments or call.arguments in self.arguments[call.name]

    def allows_tool(self, name: str) -> bool:
        return self.arguments.get(name) != ()


class Step(Record):
    """One call of the model, and what it wrote."""

    text: str
    finish: Finish = "stop"
    """`length`: cut at `max_tokens`. `context`: the prompt alone does not fit the model.
    `exhausted`: every reply that the constraint allows was to be avoided."""
    prompt_tokens: int = 0
    token_ids: tuple[int, ...] = ()
    logprobs: tuple[float, ...] = ()
    """Of each token among those that the constraint allowed, at temperature 1. Forced: 0."""
    adapter: str | None = None
    reply_tokens: int = 0
    """From a server that counts tokens and gives no ids."""
    seconds: float = 0
    """How long a server took to answer. The embedded engine's batches have no such time."""
    rivals: tuple[float, ...] = ()
    """At each token, the probability of the likeliest one that no reply has taken there."""
    other_model: str = ""
    """The model that an endpoint says it answered with, where that is not the pair's."""
    thinking: str = ""
    """What the model thought before it wrote `text`. The token ids and counts cover both."""
    extra: Json | None = None
    """The fields of an endpoint's reply that must go back to it in a tool loop. `tool_calls` lists
    those of each call."""
    thinking_tokens: int = 0
    """How many of the reply's tokens came before its answer, where that is known."""
    valid: ValidActions | None = None
    """What the environment allowed, if it said."""

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + (len(self.token_ids) or self.reply_tokens)


class Event(Record):
    """One thing that happened in an episode. Every prompt can be rebuilt from the events."""

    kind: EventKind
    """What happened, such as a `reply` of the model, a `call` of a tool, or a new `state` of the
    runbook."""
    name: str = ""
    """The name of the state, skill, memory or specialist that it concerns."""
    text: str = ""
    """What was said. For a call, it is the result that the model was shown."""
    message: Message | None = None
    """For a reply: the message."""
    step: int = 0
    """For a reply: its place among the episode's steps."""
    call: Call | None = None
    """For a call: the call."""
    outcome: CallOutcome = "ok"
    """For a call: `ok`, `replayed`, `error`, `fault`, `invalid`, `refused` or `unrecorded`."""
    whole: str = ""
    """For a result that was cut in `text`: all of it, where a runbook's checks need that."""
    from_code: bool = False
    """For a call: code in the REPL made it, so its result never entered the context."""
    kept: int = 0
    """For a compaction: how many of the latest replies stayed whole."""
    depth: int = 0
    """1 inside a subagent."""
    request: Request | None = None
    overrides: Overrides | None = None
    reward: float | None = None
    """For a call: what it earned, in an environment that rewards each step. No model is told."""

    @property
    def level(self) -> Level:
        """Returns the level of state that the event belongs to."""
        coded = self.from_code or (self.call is not None and self.call.name == "python")
        return "repl" if coded else _LEVELS.get(self.kind, "context")

    def shown(self) -> Json:
        """Returns the event as JSON for users' scripts: with its level, and a call's `outcome`."""
        outcome = {"outcome": self.outcome} if self.call else {}
        return {"level": self.level} | self.to_json() | outcome

    @property
    def repeat_key(self) -> str:
        """For a call: a name that another shares if it has the same arguments and result."""
        assert self.call is not None
        return digest([self.call.name, self.call.arguments, self.text])

    @property
    def worked(self) -> bool:
        """Whether this is a call that gave a result."""
        return self.call is not None and self.outcome in ("ok", "replayed")


class Episode(Record):
    """One run of a pair on a task."""

    pair: str
    task: str
    seed: int
    executor: str
    specialist: str
    steps: tuple[Step, ...]
    """Empty after an outage, or where a hook or the runbook left the model nothing to do."""
    answer: Message
    """Empty where the episode ended before there was one."""
    events: tuple[Event, ...] = ()
    """Empty where one reply is all that happened."""
    ending: Ending = "answered"
    tools: tuple[Tool, ...] = ()
    """Those that could be run: the environment's, or the harness's functions and servers."""
    followed: tuple[str, ...] = ()
    """The loaded skills whose steps were then taken."""
    route: RouteReason = "only"
    """Why `specialist` had the first turn."""

    @property
    def tokens(self) -> int:
        return sum(step.tokens for step in self.steps)

    @property
    def calls(self) -> tuple[Call, ...]:
        """Every call, also those that were refused, made from code or handed back in the answer."""
        return (*(e.call for e in self.events if e.call is not None), *self.answer.calls)

    @property
    def loaded(self) -> tuple[str, ...]:
        """The skills that were loaded."""
        return tuple(dict.fromkeys(e.name for e in self.events if e.kind == "skill"))

    @property
    def transcript(self) -> tuple[Message, ...]:
        """The conversation after the request, with none of the harness's own notes."""
        messages = []
        for event in self.events:
            if event.depth or event.from_code:
                continue
            if event.message is not None:
                messages.append(event.message)
            elif event.call is not None:
                messages.append(Message(role="tool", content=event.text, call_id=event.call.id))
            elif event.kind == "user":
                messages.append(user(event.text))
        return tuple(messages) if self.events else (self.answer,)


@dataclass(frozen=True)
class TurnStarted:
    """The first thing that a served turn streams: which pair and specialist answer."""

    pair: str
    specialist: str
    outside: tuple[str, ...]
    """The settings that the caller overrode, so that they are not as they were gated."""


@dataclass(frozen=True)
class TextDelta:
    """The next characters of the answer."""

    text: str


@dataclass(frozen=True)
class ThinkingDelta:
    """The next characters of the model's thinking."""

    text: str


@dataclass(frozen=True)
class CallDelta:
    """The next part of a tool call."""

    index: int
    id: str
    name: str
    arguments: str
    """The next characters of their JSON."""


Delta = TextDelta | ThinkingDelta | CallDelta
StreamEvent = TurnStarted | Delta | Event


class SkillUse(Record):
    """How often the right skill was loaded, and how often it was then followed."""

    expected: int
    """Episodes whose task calls for a skill. Those lost to an outage are left out."""
    loaded: int
    followed: int

    @property
    def load_rate(self) -> float | None:
        return self.loaded / self.expected if self.expected else None

    @property
    def following_rate(self) -> float | None:
        """The share of the episodes that loaded the right skill, and then followed it."""
        return self.followed / self.loaded if self.loaded else None


def skill_use(runs: Iterable[tuple[Task, Episode]]) -> SkillUse:
    """Counts the use of skills over episodes whose task calls for one."""
    counted = [(t.skill, e) for t, e in runs if t.skill and e.ending != "outage"]
    return SkillUse(
        expected=len(counted),
        loaded=sum(skill in episode.loaded for skill, episode in counted),
        followed=sum(skill in episode.followed for skill, episode in counted),
    )
