"""Tasks, the checkers that score answers to them, and the environments that generate them."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal, Protocol, Self

from pawl.core.digests import digest
from pawl.core.messages import Call, Message, Request, same_answer
from pawl.core.record import Json, Record

SetName = Literal["practice", "dev", "sealed"]
Stream = Literal["practice", "dev", "sealed", "eval"]
"""What an environment's tasks are drawn for: one of the three sets, or `pawl eval`."""
UNCHECKED = "none"
"""The `checker` of a practice task that has no reference, and that nothing checks."""
FEEDBACK = "pawl.feedback"
"""In `Task.fields`: the id and revision of the feedback that the task was made from."""

CLEARED = "pawl.cleared"
"""In `Task.fields`: what let a user's words be shared, `approval` or `recogniser`."""

SPECIALIST = "pawl.specialist"
"""The key in `Task.fields` for whose task it is. With none, it is the first specialist's."""


class Instance(Record):
    """Which scenario of an environment a task is."""

    environment: str
    """As `FILE:NAME`, from the workspace's root."""
    seed: int
    state: str = ""
    """A digest of the state that it starts from. Empty: only its request tells it from others."""
    item: str = ""
    """For a task of a fixed list: a digest of its item, which takes the place of the seed."""


class Recording(Record):
    """What a real tool once gave for a call."""

    call: Call
    result: str


class Task(Record):
    """A request, with what is needed to score an answer to it."""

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
    instance: Instance | None = None
    """With one, the environment gives the tools, the user and the score."""
    difficulty: int = 0
    """What its generator was asked for. 0: it came from no generator."""
    skill: str = ""
    """The skill that it calls for."""
    recorded: tuple[Recording, ...] | None = None
    """Replayed in place of the user's real tools. None: the task is not a replay."""
    memories: tuple[str, ...] = ()
    """What is remembered of the user when it starts."""
    demonstrated: bool = False
    """Whether the learner may read its scenario's `solution()`."""
    transcript: tuple[Message, ...] = ()
    """For a demonstration from a file: the messages that follow the request."""
    comments: tuple[str, ...] = ()
    """What users said of an answer to it, for the reflector. No pair is shown them."""
    disliked: tuple[Message, ...] = ()
    """Answers that users disliked. Only practice tasks have any, and to repeat one scores 0."""

    # Not a `cached_property`, whose value `model_copy` would carry over to a changed task.
    __slots__ = ("_id",)

    @property
    def id(self) -> str:
        """An opaque name that depends on what the agent meets, and not on the references."""
        if not (name := getattr(self, "_id", "")):
            object.__setattr__(self, "_id", name := self._compute_id())
        return name

    def _compute_id(self) -> str:
        if self.recorded is None and not (self.instance or self.memories or self.transcript):
            return self.request.digest()
        met = {"request", "instance", "difficulty", "recorded", "memories", "transcript"}
        return digest(self.model_dump(mode="json", exclude_defaults=True, include=met))

    def is_disliked(self, answer: Message) -> bool:
        return any(same_answer(answer, each) for each in self.disliked)

    @property
    def owner(self) -> str:
        """The specialist that it is for. Empty: the workspace's first."""
        return self.fields.get(SPECIALIST, "")

    @property
    def unit(self) -> str:
        """What it counts as in a test. The turns of a conversation are not independent."""
        return self.conversation or self.id


def mixing_order(task: Task) -> str:
    """Returns a sort key that mixes several files' tasks, so that any start is a fair sample."""
    return digest(["order", task.id])


class Score(float):
    """A score that comes with feedback: why the answer got it, in words."""

    feedback: str

    def __new__(cls, value: float, feedback: str = "") -> Self:
        score = super().__new__(cls, value)
        score.feedback = feedback
        return score


class Checker(Protocol):
    """Scores answers to tasks."""

    @property
    def identity(self) -> str:
        """A digest that changes whenever the checker's scores could."""

    def score(self, task: Task, answer: Message) -> float:
        """Returns a score from 0 to 1, perhaps a `Score`, or raises `OutageError` for none."""


class Scenario:
    """The base class of an environment. One instance is one task, with the state that it acts on.

    Your subclass must set `request` and define `score`. It runs in Pawl's process, with no sandbox.
    It is built anew for each episode and many are open at once, so each needs state of its own. Its
    tools, `call_tool`, `reply`, `score`, `is_terminal`, `valid_actions`, `solution` and `close` may
    be async. They share one event loop, which `__init__` runs outside of.

    A system message in `request` follows the harness's prompt, and the search does not change it.

    A task from `tasks` is stored as a digest of its item, so the list may grow or be reordered, and
    an item that was edited or removed is an error until it is put back. A class with `tasks` has
    one difficulty. A missing `dev` or `sealed` list is cut from `practice` at random, and only
    `pawl eval` reads the list `eval`.
    """

    request: str | Sequence[Mapping[str, Any]] = ""
    """What the user says first, or a list of chat messages that ends with the user's."""
    tools: Sequence[Callable[..., Any] | Mapping[str, Any]] = ()
    """Functions or methods with type hints and a docstring, or JSON Schemas for `call_tool`. What a
    tool raises is shown to the model as its result."""
    skill: str = ""
    """The skill that this task calls for. `pawl eval` then reports how often it was loaded and
    followed."""
    memories: Sequence[str] = ()
    """What is remembered of the user at the start, for a pair that has memory."""
    persona: str = ""
    """Instructions for the base model to play the user, in place of `reply`."""
    faults: Mapping[str, int] = {}
    """By a tool's name, how many of its first calls fail, with no effect, before it works."""
    turns: int = 8
    """The most times that the user speaks."""
    difficulties: Sequence[int] = (1,)
    """Set on the class: the levels that tasks are drawn at, as rising whole numbers."""
    tasks: Sequence[Any] | Mapping[str, Sequence[Any]] | None = None
    """Set on the class: a fixed list, whose items are passed in place of the seed. A dict of lists
    gives its own split, with the key `practice` and any of `dev`, `sealed` and `eval`."""
    reward_range: tuple[float, float] = (0, 1)
    """The worst and the best that `score` returns. Scores are scaled from it to between 0 and 1."""

    def __init__(self, seed: Any, difficulty: int) -> None:
        """Builds the task. The same arguments must always give the same task and the same state."""
        pass

    def call_tool(self, name: str, arguments: Json) -> Any:
        """Runs a tool that is given as JSON Schema. The arguments have been checked against it."""
        raise NotImplementedError(f"{type(self).__name__} has no call_tool(name, arguments)")

    def reply(self, answer: str) -> str | Awaitable[str | None] | None:
        """Returns what the user says to the agent's answer, or None to end the episode."""
        return None

    def score(self, answer: str) -> float | Awaitable[float]:
        """Scores the final state and the agent's last words, within `reward_range`.

        A number outside the range is an error, and so is a boolean unless the range is `(0, 1)`.
        """
        raise NotImplementedError(f"{type(self).__name__} has no score(answer)")

    def is_terminal(self) -> bool:
        """Tells whether the episode is over. With this method, a scenario ends its episodes itself.

        Such a scenario is also scored where a limit stops the episode. If it has `valid_actions`
        too, the agent must make a call while there is one.
        """
        return False

    def valid_actions(self) -> Sequence[Mapping[str, Any]] | None:
        """Returns the calls that are valid now, as `{"name", "arguments"}`, or None for any call.

        One without `arguments` allows every call of its tool.
        """
        return None

    def solution(self) -> Sequence[Mapping[str, Any] | str]:
        """Returns the calls that solve the task, as `{"name", "arguments"}`.

        A text in the list is said to the user. It is read only for the tasks that `--teach` picks.
        `init` refuses a solution that scores 0, and sizes the harness's limits by the others.
        """
        raise NotImplementedError(f"{type(self).__name__} has no solution()")

    def fingerprint(self) -> str | None:
        """Returns a text that tells this task from others with the same request.

        With None, the scenario's attributes are compared instead.
        """
        return None

    def close(self) -> Awaitable[None] | None:
        """Frees the state, when the episode has ended."""
        return None

    def _reward_so_far(self) -> float | None:
        """The sum of the rewards, where each step has one."""
        return None


class TaskGenerator(Protocol):
    """Makes tasks from seeds, at several difficulties."""

    @property
    def difficulties(self) -> Sequence[int]:
        """The levels that tasks can be made at, the easiest first."""

    def task(self, seed: int, difficulty: int) -> Task:
        """Makes a task. The same arguments always give the same one."""


class Environment(TaskGenerator, Protocol):
    """A user's `Scenario` class, loaded."""

    @property
    def identity(self) -> str:
        """A digest that changes whenever its episodes or scores could."""

    @property
    def listed(self) -> Mapping[Stream, Sequence[str]] | None:
        """The names of its fixed tasks, by their list. With these, it makes none from a seed."""

    def listed_task(self, name: str) -> Task:
        """Returns the fixed task of that name."""

    def open(self, task: Task) -> Scenario:
        """Builds fresh state for one episode of a task that this environment made."""
