"""The harness as data: all of a pair that is not weights. `pawl.harness` reads and writes it.

The parts come first, and `Harness` puts them together. No field holds a URL or a secret. Each is
named by the variable that holds it, as `${NAME}` where it is inside other text.
"""

import ast
import base64
import builtins
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from pawl.core.errors import InputError
from pawl.core.messages import Message, Tool
from pawl.core.record import Json, Record
from pawl.core.templates import fill

HookEvent = Literal["UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop"]

THINKING_TOKENS = 1024
"""The limit for a model that always thinks, where the harness sets none. The search tries it."""


class File(Record):
    """A file that travels with the harness. Its path is relative, and has no `..`."""

    path: str
    content: str = ""
    encoding: Literal["utf-8", "base64"] = "utf-8"

    @classmethod
    def of(cls, path: str, data: bytes) -> Self:
        try:
            return cls(path=path, content=data.decode())
        except UnicodeDecodeError:
            return cls(path=path, content=base64.b64encode(data).decode(), encoding="base64")

    def data(self) -> bytes:
        return self.content.encode() if self.encoding == "utf-8" else base64.b64decode(self.content)


class McpServer(Record):
    """An MCP server: a `command` that speaks on stdio, or one over HTTP at `url_env`."""

    name: str
    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    url_env: str = ""
    bearer_token_env: str = ""
    headers: dict[str, str] = {}


class Hook(Record):
    """A shell command that is run at an event, and may block it."""

    event: HookEvent
    name: str
    command: str
    matcher: str = ""
    """A regular expression for the whole of a tool's name. Empty or `*`: every tool."""
    timeout: float = Field(default=60, gt=0, le=86_400)

    @property
    def pattern(self) -> str:
        return self.matcher.removeprefix("*")

    def hears(self, tool: str) -> bool:
        """Whether it runs for this tool. Case is ignored, since agents say `Bash` or `bash`."""
        return not self.pattern or bool(re.fullmatch(self.pattern, tool, re.IGNORECASE))


class Env(Record):
    """The variables that tools, servers and hooks are given, beside a few such as PATH."""

    files: tuple[str, ...] = ()
    """Read from the workspace at each run. Their content is never part of a pair."""
    override: bool = False
    """Whether a value in a file wins over that of the process."""
    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    passthrough: tuple[str, ...] = ()
    set: dict[str, str] = {}


class Provider(Record):
    """How the model is reached, and what each request to it carries."""

    name: str = ""
    api: Literal["openai-completions"] = "openai-completions"
    base_url_env: str = ""
    api_key_env: str = ""
    context_window: int | None = Field(default=None, ge=1)
    tool_choice: Literal["auto", "required", "none"] | Json | None = None
    parallel_tool_calls: bool | None = None
    options: Json = {}
    """Passed on to a server as they are."""


class App(Record):
    """The user's own application, which makes the calls of the model in place of Pawl's loop.

    Every path is from the folder that it runs in.
    """

    function: str = ""
    """As `FILE.py:NAME`."""
    command: str = ""
    """In place of `function`, for any language."""
    source: tuple[File, ...] = ()
    """Its code, and its prompts' files as the user had them."""
    data: dict[str, str] = {}
    """The digest of each data file that is part of it, by its path."""
    prompts: dict[str, str] = {}
    """The path of each prompt's file, by its name. `Specialist.prompts` has the texts to use."""
    folders: tuple[str, ...] = ()
    """The folders that are stored whole. A file that is added to one later is no part of it."""


class Equipment(Record):
    """What a harness can start or reach: Python functions, MCP servers, hooks and variables."""

    python: tuple[str, ...] = ()
    """The paths, among `files`, of the modules whose public functions are tools."""
    servers: tuple[McpServer, ...] = ()
    hooks: tuple[Hook, ...] = ()
    files: tuple[File, ...] = ()
    """In the order of their paths. They are all that a process finds in its working folder."""
    env: Env = Env()
    allow: tuple[str, ...] | None = None
    """The only tools that the model may call. None: all."""
    safe: tuple[str, ...] = ()
    """The tools that may really be called outside serving."""
    provider: Provider = Provider()
    app: App | None = None

    def allows(self, tool: str) -> bool:
        return self.allow is None or tool in self.allow

    @property
    def starts_anything(self) -> bool:
        return bool(self.python or self.servers or self.hooks)


class TurnLimits(Record):
    """How much one turn of the user's may take."""

    steps: int = Field(default=16, ge=1, le=1000)
    """Calls of the model for one turn of the user's, a subagent's included."""
    calls: int = Field(default=8, ge=1, le=1000)
    """Tool calls that are run from one reply."""
    seconds: float = Field(default=300, gt=0)
    """For one turn. In a batch, an episode is charged only its share of the model's time."""
    call_seconds: float = Field(default=30, gt=0)
    """For one call of a tool, or one piece of code."""
    output: int = Field(default=4000, ge=40)
    """The characters of a result that the model is shown."""
    repeats: int = Field(default=0, ge=0, le=1000)
    """The turn is stopped when one call has given the same result so many times. 0: never."""


class ContextPolicy(Record):
    """What is done when the conversation outgrows the model's context."""

    compaction: Literal["trim", "summary", "none"] = "trim"
    """`trim` leaves a short line for each old call. `summary` has the model write the lines."""
    tokens: int = Field(default=0, ge=0)
    """The context is full at this size. 0: when the model can read no more."""
    keep: int = Field(default=2, ge=0)
    """The latest replies that stay whole, with their results."""


class SavedTool(Record):
    """A function that a model wrote. It only ever runs in the sandbox."""

    name: str
    description: str = ""
    source: str


class Repl(Record):
    """Whether the agent has a Python REPL, and what it may do there."""

    enabled: bool = False
    inline: int = Field(default=600, ge=40)
    """A longer result is kept as a variable, and the model is shown this many characters."""
    subagents: int = Field(default=4, ge=0)
    """How many may be called in one turn."""
    saving: bool = False
    """Whether the agent may save a function as a private tool."""
    tools: tuple[SavedTool, ...] = ()
    """Saved functions that are shared with every user."""


class Skill(Record):
    """Instructions that are loaded when they are needed: a folder with a SKILL.md."""

    name: str
    description: str
    body: str = ""
    """The text after the front matter."""
    steps: tuple[str, ...] = ()
    """It was followed if these tools were then called, in this order. `a|b` is either."""
    files: dict[str, str] = {}
    """The folder's other text files, by relative path. The model may ask for them."""
    kept: Json = {}
    """Other keys of the front matter."""

    @property
    def is_for_the_model(self) -> bool:
        """False with `disable-model-invocation: true`: only a runbook's state may load it."""
        given = {key.lower().replace("_", "-"): value for key, value in self.kept.items()}
        flag = given.get("disable-model-invocation")
        return str(flag).strip().lower() not in ("true", "yes", "on", "1")


class Skills(Record):
    """A specialist's skills, and how they are loaded."""

    library: tuple[Skill, ...] = ()
    loading: Literal["on_demand", "selected"] = "on_demand"
    """`selected`: the skill nearest to the user's words is loaded for a model too weak to ask."""

    @property
    def offered(self) -> tuple[Skill, ...]:
        """The skills that the model is told of, may load, or has selected for it."""
        return tuple(skill for skill in self.library if skill.is_for_the_model)


class MemoryPolicy(Record):
    """How memory is used. What is remembered is never part of a pair."""

    enabled: bool = False
    recalled: int = Field(default=3, ge=0)
    """The most memories put before the model for each thing that the user says."""
    writes: Literal["tool", "said", "none"] = "tool"
    """`tool`: the model calls `remember`. `said`: what the user says is kept."""
    capacity: int = Field(default=500, ge=1, le=10_000)
    """For each user. The oldest go first."""


class Exit(Record):
    """A transition out of a runbook's state. Every part of its check that is given must hold."""

    to: str
    called: str = ""
    """This tool has just been called, and gave no error."""
    result: str = ""
    """A regular expression found in the result of the call just made."""
    said: str = ""
    """A regular expression found in the last thing that the user said."""
    holds: str = ""
    """A Python expression of `arguments`, `result` and `said`, run in the sandbox."""

    @field_validator("result", "said")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        try:
            re.compile(pattern)
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from None
        return pattern

    @field_validator("holds")
    @classmethod
    def _parses(cls, expression: str) -> str:
        try:
            unknown = _names_read(expression) - {"arguments", "result", "said", *dir(builtins)}
        except (SyntaxError, RecursionError, MemoryError) as error:
            raise ValueError(f"not a Python expression: {error}") from None
        if unknown:  # It would raise, and so let every call through to the next exit.
            raise ValueError(f"a check can read arguments, result and said, not {min(unknown)}")
        return expression

    @model_validator(mode="after")
    def _has_a_check(self) -> Self:
        if not (self.called or self.result or self.said or self.holds):
            raise ValueError("an exit needs a check: called, result, said or holds")
        return self

    @property
    def reads_a_call(self) -> bool:
        return bool(self.called or self.result or _names_read(self.holds) & {"arguments", "result"})

    @property
    def reads_the_user(self) -> bool:
        return bool(self.said) or "said" in _names_read(self.holds)


@lru_cache(maxsize=1024)
def _names_read(expression: str) -> frozenset[str]:
    """Returns the names that an expression reads and does not bind itself."""
    nodes = list(ast.walk(ast.parse(expression.strip() or "0", mode="eval")))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    bound = {node.arg for node in nodes if isinstance(node, ast.arg)}
    bound |= {name.id for name in names if isinstance(name.ctx, ast.Store)}
    return frozenset(name.id for name in names if name.id not in bound)


class State(Record):
    """One state of a runbook."""

    name: str
    instructions: str = ""
    tools: tuple[str, ...] = ()
    """The only tools that are shown, and the only ones that run."""
    exits: tuple[Exit, ...] = ()
    """Tried in order after each call and each thing that the user says. One is taken at most."""
    speaks: bool = False
    """Whether the agent may answer in words here. It always may with no tools or no exits."""
    replies: tuple[str, ...] = ()
    """If any are given, words must be one of these."""
    skill: str = ""
    """Loaded on the way in."""

    @property
    def may_speak(self) -> bool:
        return self.speaks or bool(self.replies) or not (self.tools and self.exits)


class Runbook(Record):
    """A state machine that limits which tools the agent may call, and when it may answer."""

    states: tuple[State, ...] = ()
    """An episode starts in the first."""

    @model_validator(mode="after")
    def _is_connected(self) -> Self:
        names = [state.name for state in self.states]
        for state in self.states:
            if names.count(state.name) > 1:
                raise ValueError(f"two states are named {state.name}")
            for way in state.exits:
                if way.to not in names:
                    raise ValueError(f"{state.name} has an exit to {way.to}, which is no state")
                if way.called and way.called not in state.tools:
                    raise ValueError(f"{state.name} waits for {way.called}, but does not allow it")
        return self


Spelling = Literal["native", "json", "lines"]
Listing = Literal["schemas", "signatures", "names", "none"]
TemplateForm = Literal["text", "json", "yaml"]


class Sampling(Record):
    """The sampling parameters.

    A server is not sent a field that is None. The embedded engine then takes 0, 1 and 256, and
    never the model's own configuration.
    """

    temperature: float | None = Field(default=None, ge=0)
    top_p: float | None = Field(default=None, gt=0, le=1)
    max_tokens: int | None = Field(default=None, ge=1)


class ModelRef(Record):
    """A frozen model, by the name that people use and the digest of its files."""

    id: str
    sha256: str


class Example(Record):
    """One few-shot example."""

    input: str
    answer: Message
    messages: tuple[Message, ...] = ()
    """For a worked episode: the replies, results and user's turns between the two."""
    variables: dict[str, str] = {}
    """Those of its request, for a template."""

    @field_validator("messages")
    @classmethod
    def _is_a_conversation(cls, messages: tuple[Message, ...]) -> tuple[Message, ...]:
        waiting, last = 0, "user"
        for n, message in enumerate(messages, 1):
            turn = "tool" if waiting else "user" if last == "assistant" else "assistant"
            if message.role != turn and (waiting, last, message.role) != (0, "tool", "user"):
                raise ValueError(f"message {n} must have the role {turn}, not {message.role}")
            waiting, last = waiting - 1 if waiting else len(message.calls), message.role
        if waiting or last == "assistant":
            raise ValueError("the answer must follow a user's message, or each call's result")
        return messages

    def texts(self) -> list[str]:
        """Returns all that it says: the input first, and the answer last."""
        said = (each.text() for each in (*self.messages, self.answer))
        return [self.input, *self.variables.values(), *said]


class Examples(Record):
    """The pool of few-shot examples, and how those nearest to a request are retrieved."""

    pool: tuple[Example, ...] = ()
    shown: int = Field(default=0, ge=0)
    """How many of the nearest go into the prompt."""
    embedder: ModelRef | None = None
    """Finds neighbours by meaning. Without one they are found by shared words."""


class Constraint(Record):
    """What the model is allowed to write."""

    kind: Literal["none", "labels", "json", "tools", "a2ui"] = "none"
    labels: tuple[str, ...] = ()
    shortlist: float = Field(default=0, ge=0, le=1)
    """Labels: allow only those with this share of the top vote among the nearest examples."""
    json_schema: Json = {}
    quoted: tuple[str, ...] = ()
    """Tools: the arguments, as `tool.argument`, whose values must quote the user's words."""
    allow_text: bool = False
    """Tools: whether the model may answer in words instead of calling."""
    parallel_calls: bool = False


class Specialist(Record):
    """A specialist's part of the harness."""

    name: str
    description: str = ""
    prompt: str = ""
    """The start of the system message. The agent adds the tools' listing and skills after it."""
    tools: tuple[Tool, ...] = ()
    listing: Listing = "schemas"
    """How the tools are shown to the model."""
    spelling: Spelling = "native"
    """How calls are written. `native` is `json` on a model with no format of its own."""
    examples: Examples = Examples()
    constraint: Constraint = Constraint()
    sampling: Sampling
    limits: TurnLimits = TurnLimits()
    context: ContextPolicy = ContextPolicy()
    repl: Repl = Repl()
    skills: Skills = Skills()
    memory: MemoryPolicy = MemoryPolicy()
    runbook: Runbook = Runbook()
    routing: tuple[str, ...] = ()
    """Things that users say to it. The router learns from these, or else from the description."""
    allow: tuple[str, ...] | None = None
    """Which of the tools that really run it may use. None: all."""
    thinking_tokens: int | None = Field(default=None, ge=0)
    """The most tokens of thinking before each reply, on top of `max_tokens`. 0 turns thinking off.

    With None, an endpoint is sent nothing, and an open model thinks only if it has no switch.
    """
    template: tuple[Message, ...] = ()
    """Messages whose `{{placeholders}}` are filled from the request. `prompt` is added to them."""
    prompts: dict[str, str] = {}
    """An application's prompts, by name. Its own code decides what the model is sent."""
    template_input: str = "input"
    """The placeholder that stands for the user's message. It is named as the input column is."""
    template_form: TemplateForm = "text"
    """The kind of file that the template came in, and is given back in."""

    @field_validator("template")
    @classmethod
    def _can_be_filled(cls, template: tuple[Message, ...]) -> tuple[Message, ...]:
        for message in template:
            if message.role == "tool" or message.to_json().keys() - {"role", "content"}:
                raise ValueError("a template's message is a system, user or assistant text")
            try:
                fill(message.content, {})
            except InputError as error:
                raise ValueError(error.cause) from None
        return template


class Routing(Record):
    """The router's settings. Its classifier is fitted to the specialists' routing examples."""

    embedder: ModelRef | None = None
    """Lets the router compare meanings as well as words."""
    caution: float = Field(default=0, ge=-10, le=10)
    """The higher, the more turns are unsure and fall to the default specialist."""


class Harness(Record):
    """The specialists, the router between them, and the equipment that they share."""

    model: str
    """The base's name."""
    specialists: tuple[Specialist, ...] = Field(min_length=1)
    """The first is the default."""
    kept: Json = {}
    """Tables and keys of the HCP file that Pawl does not act on, kept for the round trip."""
    equipment: Equipment = Equipment()
    router: Routing = Routing()

    @property
    def default(self) -> Specialist:
        return self.specialists[0]

    @property
    def names(self) -> list[str]:
        return [specialist.name for specialist in self.specialists]

    def named(self, name: str) -> Specialist:
        """Returns the specialist of this name, or the default one if the name is empty."""
        if found := next((s for s in self.specialists if name in ("", s.name)), None):
            return found
        mend = f"This pair has {', '.join(self.names)}."
        raise InputError(f"there is no specialist {name[:80]!r}", mend=mend)

    def with_specialist(self, specialist: Specialist) -> Self:
        """Returns this harness with the specialist of the same name replaced, or else added."""
        parts = tuple(specialist if s.name == specialist.name else s for s in self.specialists)
        parts += () if specialist.name in self.names else (specialist,)
        return self.model_copy(update={"specialists": parts})


@dataclass(frozen=True)
class Overrides:
    """What a caller may change for one turn. A field left at its default changes nothing."""

    sampling: Sampling = Sampling()  # noqa: RUF009 (it is frozen)
    stop: tuple[str, ...] = ()
    tool_choice: str | Json | None = None
    """`auto`, `none`, `required`, or a function as chat completions name it."""
    parallel_calls: bool | None = None
    strict: tuple[str, ...] = ()
    """The caller's tools whose arguments must fit their schemas exactly."""
    schema: Json | None = None
    """An answer in words is JSON that fits this."""
    exact: bool = False
    """Whether a server is to hold the answer to all of `schema`. A grammar always does."""
    seeded: bool = False
    """Whether the caller chose the seed, so that a server is told it."""
    thinking_tokens: int | None = None
    tuning: Json | None = None
    """Of an application's call: what it set to suit the model that it was written for. An endpoint
    is sent that, and the embedded engine does without it, as it does without thinking."""
