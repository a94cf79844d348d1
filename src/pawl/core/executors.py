"""The protocols of what runs and trains the weights, and the values that pass through them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING, Literal, Protocol

from pawl.core.call_arguments import Syntax
from pawl.core.episodes import Step
from pawl.core.errors import OutageError
from pawl.core.harness import Sampling
from pawl.core.messages import Message, Tool
from pawl.core.pairs import Adapter
from pawl.core.record import Json, Record

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Dtype = Literal["float32", "bfloat16", "float16", "int8"]
ALL_SAMPLING = ("temperature", "top_p", "max_tokens")


class ExecutorIdentity(Record):
    """All that decides an executor's outputs. Threads, batch size and processor do not."""

    base: str
    tokenizer: str
    template: str
    dtype: Dtype | None
    """None: a server does not say."""
    engine: str


@dataclass(frozen=True)
class CallFormat:
    """A model's tool-call format: `open NAME middle ARGUMENTS close`.

    `between` takes the place of `close` and `open` between two calls.
    """

    open: str
    middle: str
    close: str
    between: str
    arguments: Syntax = "json"
    """`xml`: Qwen3.5's `<parameter=KEY>` for each. `gemma`: Gemma 4's `{key:<|"|>text<|"|>}`."""
    end: str = ""
    """The token that ends a reply with calls, where that is not the one that ends other replies."""
    before_words: str = ""
    """What opens an answer in words where a call could have stood: gpt-oss's channel `final`."""
    several_in_a_turn: bool = True
    """Whether the chat template can show more than one call in a turn."""


@dataclass(frozen=True)
class Capabilities:
    """What an executor and its model's chat template can do with tools and thinking."""

    lists_tools: bool = False
    calls: CallFormat | None = None
    markers: dict[str, int] = field(default_factory=dict)
    """The special tokens that stand in `calls`, with their ids."""
    grammars: bool = True
    """Whether the executor can enforce a grammar. A server cannot."""
    opens_thinking: bool = False
    """Whether the template opens a block of thinking for the model, where that can be seen."""
    thinking: Literal["none", "optional", "always"] = "none"
    """Whether `Prompt.thinking_tokens` makes the model think. `always`: it also does without."""
    takes_temperature: bool = True
    """False once an endpoint is known to refuse a temperature, as reasoning models do."""


@dataclass(frozen=True)
class Prompt:
    """One request to an executor for one reply."""

    messages: tuple[Message, ...]
    """The whole conversation, with the system prompt and the examples."""
    sampling: Sampling
    """The `temperature`, `top_p` and `max_tokens`."""
    tools: tuple[Tool, ...] = ()
    """The tools for the chat template to list."""
    grammar: str | None = None
    """What the reply must match, in llguidance's dialect of Lark."""
    adapter: str | None = None
    """The digest of the adapter to answer with, or None for the bare base. `Workspace.get_adapter`
    loads it."""
    seed: int = 0
    """The seed for sampling."""
    avoid: tuple[Step, ...] = ()
    """Earlier replies to this prompt. The embedded engine writes none of their texts again, and
    finishes as `exhausted` where nothing else is left. A server cannot promise that."""
    options: Json = field(default_factory=dict)
    """Further fields of a request to a server. The embedded engine has no use for them."""
    stop: tuple[str, ...] = ()
    """The reply ends before the first of these."""
    watch: Callable[[str], None] | None = field(default=None, compare=False, repr=False)
    """Called with each piece of the reply as it is written, from any thread. The pieces join to a
    start of the step's text. An executor may ignore this and `stop`.
    """
    thinking_tokens: int | None = None
    """As a specialist's: the most tokens of thinking, which `max_tokens` does not count."""
    watch_thinking: Callable[[str], None] | None = field(default=None, compare=False, repr=False)
    """As `watch`, for the step's thinking."""
    native_calls: bool = False
    """Whether the reply may be a call in the model's own format."""
    adjustable: tuple[str, ...] = ()
    """The fields of `sampling` that Pawl chose and the user did not, as for a judge. An endpoint
    leaves out those that its model refuses, and raises `max_tokens` for a model that thinks."""
    continues: bool = False
    """Whether it is a later step of an episode, whose earlier ones may still be cached."""


class Executor(Protocol):
    """Writes replies to prompts, many at once, as the embedded engine does."""

    @property
    def identity(self) -> ExecutorIdentity:
        """Names what computes the replies. Cached episodes are keyed by it."""

    @property
    def dialect(self) -> Capabilities:
        """Says what the model can do with tools, grammars and thinking."""

    def submit(self, prompt: Prompt) -> int:
        """Queues a prompt and returns its ticket."""

    def advance(self) -> Sequence[tuple[int, Step | OutageError]]:
        """Does a short piece of work, and returns the tickets that it finished or gave up on."""

    def cancel(self, ticket: int) -> None:
        """Drops a prompt. Its ticket is never returned by `advance`."""

    def expect_requests(self, count: int) -> None:
        """Announces a run of about `count` requests, so that its cost can be shown first."""

    def check_identity(self) -> ExecutorIdentity:
        """Measures the identity again, since a remote model can change while Pawl runs.

        If the model does not answer, the result's `engine` is empty and the gate says `invalid`.
        """

    def unload(self) -> None:
        """Frees what memory or processes it can. The next request takes them again."""


class BaseExecutor:
    """Gives an executor its last three members, as they are for a free model that never changes."""

    def expect_requests(self, count: int) -> None:
        pass

    def check_identity(self: Executor) -> ExecutorIdentity:
        return self.identity

    def unload(self) -> None:
        pass


class ExecutorWrapper:
    """Passes everything on to another executor. A subclass overrides what it changes."""

    def __init__(self, executor: Executor) -> None:
        self.executor = executor

    @property
    def identity(self) -> ExecutorIdentity:
        return self.executor.identity

    @property
    def dialect(self) -> Capabilities:
        return self.executor.dialect

    def submit(self, prompt: Prompt) -> int:
        return self.executor.submit(prompt)

    def advance(self) -> Sequence[tuple[int, Step | OutageError]]:
        return self.executor.advance()

    def cancel(self, ticket: int) -> None:
        self.executor.cancel(ticket)

    def expect_requests(self, count: int) -> None:
        self.executor.expect_requests(count)

    def check_identity(self) -> ExecutorIdentity:
        return self.executor.check_identity()

    def unload(self) -> None:
        self.executor.unload()


class Embedder(Protocol):
    def embed(self, texts: Sequence[str]) -> "NDArray[np.float32]":
        """Returns an array of shape [texts, width], whose rows have length one."""


@dataclass(frozen=True)
class TrainingExample:
    """A prompt exactly as it is served, and the reply to learn."""

    prompt: Prompt
    reply: str
    sampled: Step | None = None
    """The step that wrote the reply. Its token ids are learned as they are, and the text is not
    tokenised again. Leave it out where the reply has since been put in another format.
    """
    advantage: float | None = None
    """With one, the loss is GRPO's: among the tokens that `prompt.grammar` allows, and clipped
    against the log-probabilities in `sampled`. Without, the reply is imitated."""
    thinking: str = ""
    """What was thought before the reply, for where the ids in `sampled` cannot be used."""
    follows: bool = False
    """Whether it is a later step of the episode that the example before it is from. An episode's
    steps are trained on together, so that their common prefix is computed once."""


def episodes_in(examples: Sequence[TrainingExample]) -> list[range]:
    """Returns the places of each episode's examples. Most have one."""
    starts = [n for n, example in enumerate(examples) if not (n and example.follows)]
    return [range(*each) for each in pairwise([*starts, len(examples)])]


class TrainConfig(Record):
    """The hyperparameters of one training run."""

    rank: int
    learning_rate: float
    batch_size: int
    """In episodes, each with all of its steps."""
    epochs: float
    """The most to train. Less is trained where the time runs out first."""
    seed: int
    group: int = 1
    """So many episodes in a row stay together when they are shuffled."""
    tokens: int = 0
    """The most tokens to compute. 0: no limit."""
    weight_rms: float = 0
    """The learning rate is meant for a base whose weights have this root mean square. A trainer
    that can measure its base scales the rate in proportion. 0: the rate is taken as it is."""


class TrainResult(Record):
    """The adapter that a training run stored, and what the run took."""

    adapter: str
    rows: int
    """Rows seen, counted again in each epoch."""
    dropped: int
    """The examples that were too long for the model."""
    tokens: int
    seconds: float
    loss: float


class Trainer(Protocol):
    """Trains LoRA adapters on a frozen base."""

    def estimate(self, examples: Sequence[TrainingExample], config: TrainConfig) -> float:
        """Returns the seconds that the whole run would take, from a short trial."""

    def train(
        self,
        examples: Sequence[TrainingExample],
        config: TrainConfig,
        *,
        start: str | None,
        seconds: float | None,
        on_progress: Callable[[float, float], None],
    ) -> TrainResult:
        """Trains on from the adapter `start`, for at most `seconds`, and stores the result.

        `on_progress` gets the share done and the recent loss. The same call after an
        interruption carries on from the last checkpoint, for the `seconds` that it is then given.
        Raises `TrainingError`.
        """


class Adapters(Protocol):
    """Keeps adapters by their digest."""

    def put_adapter(self, adapter: Adapter) -> str:
        """Stores an adapter, which has PEFT's `config` and `weights`, and returns its digest."""

    def get_adapter(self, digest: str) -> Adapter:
        """Returns the adapter that has this digest."""
