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
    """An MCP server whose tools the agent may call, over stdio or streamable HTTP.

    Pawl uses its tools, and not its resources or prompts. `${NAME}` in `command`, `args`, `env` and
    `headers` is replaced by that environment variable.
    """

    name: str
    command: str = ""
    """The program of a server on stdio. Give either this or a URL."""
    args: tuple[str, ...] = ()
    """The program's arguments."""
    env: dict[str, str] = {}
    """Further environment variables for the program."""
    url_env: str = ""
    """The environment variable that holds the URL of a server on HTTP."""
    bearer_token_env: str = ""
    """The environment variable that holds its token. `bearerTokenEnv` is the same key."""
    headers: dict[str, str] = {}
    """Further HTTP headers."""


class Hook(Record):
    """A shell command that runs at an event, reads the event as JSON, and may block it.

    The JSON has `hook_event_name`, and further fields by EVENT:

    - `UserPromptSubmit`: Has `prompt`. If it is blocked, the model is not asked.
    - `PreToolUse`: Has `tool_name` and `tool_input`. If it is blocked, the call is not made, and
      the model is told why.
    - `PostToolUse`: Also has `tool_response`. If it is blocked, the model is told the reason.
    - `Stop`: Has `last_assistant_message`. If it is blocked, the model is told why, and goes on.

    Exit code 2 blocks, with standard error as the reason. Exit code 0 allows, unless the output is
    JSON with `"decision": "block"`, a `permissionDecision` of `deny` or `ask`, or (except at
    `Stop`) `"continue": false`. Its `additionalContext` is shown to the model. Any other exit code,
    a crash or a timeout lets nothing through, and leaves the episode without a score.

    Hooks run wherever the pair does, in practice and at the gate too. Other events, `condition` and
    `run_async` are kept in the file and are not run.
    """

    event: HookEvent
    name: str
    command: str
    """The command, for `sh -c`. If it names a script that is missing, the pair does not start."""
    matcher: str = ""
    """A regular expression for the whole name of a tool, in any letter case. Empty or `*` matches
    every tool."""
    timeout: float = Field(default=60, gt=0, le=86_400)
    """The seconds that the command may take."""

    @property
    def pattern(self) -> str:
        return self.matcher.removeprefix("*")

    def hears(self, tool: str) -> bool:
        """Whether it runs for this tool. Case is ignored, since agents say `Bash` or `bash`."""
        return not self.pattern or bool(re.fullmatch(self.pattern, tool, re.IGNORECASE))


class Env(Record):
    """The environment variables of tools, MCP servers and hooks.

    Those processes get only the variables named here, and a few such as `PATH` and `HOME`.
    """

    files: tuple[str, ...] = ()
    """Files of `NAME=value` lines in `harness/`, which are read at each run. Their content is never
    part of a pair."""
    override: bool = False
    """Whether those files win over your own environment."""
    required: tuple[str, ...] = ()
    """Variables that are passed on, and must be set."""
    optional: tuple[str, ...] = ()
    """Variables that are passed on if they are set."""
    passthrough: tuple[str, ...] = ()
    """The same as `required`."""
    set: dict[str, str] = {}
    """Variables that always have the value given here."""


class Provider(Record):
    """How the model is reached, and what each request to it carries."""

    name: str = ""
    """The name of an `[endpoints.NAME]` in `pawl.toml`. If empty, the pair runs on the workspace's
    own model."""
    api: Literal["openai-completions"] = "openai-completions"
    """The API that the endpoint speaks."""
    base_url_env: str = ""
    """An environment variable that holds the endpoint's URL, in place of the one in `pawl.toml`. It
    needs `pawl trust`."""
    api_key_env: str = ""
    """An environment variable that holds the endpoint's key. It needs `pawl trust`."""
    context_window: int | None = Field(default=None, ge=1)
    """The tokens at which the context is compacted. If unset, the model's own limit."""
    tool_choice: Literal["auto", "required", "none"] | Json | None = None
    """Whether the model must call a tool, as in OpenAI's API. If unset, `auto`."""
    parallel_tool_calls: bool | None = None
    """`false` allows only one call in a reply."""
    options: Json = {}
    """Any other key is added to each request to an endpoint. The embedded engine ignores it."""


class App(Record):
    """Your own application, which calls the model in place of Pawl's agent loop.

    Pawl writes this table into an exported file. In a workspace, edit `[app]` in `pawl.toml`
    instead. Every path is relative to the folder that the application runs in.
    """

    function: str = ""
    """The function that returns the answer, as `FILE.py:NAME`."""
    command: str = ""
    """A command in place of `function`, for any language."""
    source: tuple[File, ...] = ()
    """The application's code, and its prompt files as you wrote them."""
    data: dict[str, str] = {}
    """The digest of each of its data files, by path."""
    prompts: dict[str, str] = {}
    """The path of each prompt's file, by name. The texts in use are the specialist's `prompts`."""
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
    """How much work one turn of the user's may take. An episode that runs out of steps, time or
    context scores 0."""

    steps: int = Field(default=16, ge=1, le=1000)
    """The most calls of the model, including those of subagents."""
    calls: int = Field(default=8, ge=1, le=1000)
    """The most tool calls that are run from one reply."""
    seconds: float = Field(default=300, gt=0)
    """The most time, which is checked between steps. In a batch, an episode is charged only its
    share of the model's time."""
    call_seconds: float = Field(default=30, gt=0)
    """The most time for one call of a tool, or one piece of code."""
    output: int = Field(default=4000, ge=40)
    """The most characters of a tool's result that the model is shown."""
    repeats: int = Field(default=0, ge=0, le=1000)
    """The turn ends as `looped` when one call has given the same result this many times. 0 means no
    limit."""


class ContextPolicy(Record):
    """What happens when a conversation outgrows the model's context.

    Older steps give way to a summary. The opening request, the user's latest message, loaded skills
    and recalled memories always stay.
    """

    compaction: Literal["trim", "summary", "none"] = "trim"
    """`trim` leaves a short line for each of the latest messages that went. `summary` has the model
    write the summary, which costs a step. `none` ends the episode."""
    tokens: int = Field(default=0, ge=0)
    """The size at which the context counts as full. With 0, it is `model.context_window`, or else
    the model's own limit."""
    keep: int = Field(default=2, ge=0)
    """How many of the latest replies stay whole, with their results."""


class SavedTool(Record):
    """A function that a model wrote. It only ever runs in the sandbox."""

    name: str
    description: str = ""
    source: str


class Repl(Record):
    """A Python REPL for the agent, which runs in the sandbox.

    Its variables last for the episode. Every other tool is a function there, and its result stays
    out of the context.
    """

    enabled: bool = False
    """Adds the tool `python`."""
    inline: int = Field(default=600, ge=40)
    """A result with more characters than this is kept in a variable, and the model sees only its
    start."""
    subagents: int = Field(default=4, ge=0)
    """The most calls of `subagent(task)` in one turn. A subagent has a fresh context, and every
    tool but `python`."""
    saving: bool = False
    """Adds the tool `save_tool`, which keeps a function as a private tool of the current user."""
    tools: tuple[SavedTool, ...] = ()
    """Saved functions that every user shares, each with `name`, `description` and `source`. `pawl
    tools share` adds them."""


class Skill(Record):
    """Instructions that are loaded when they are needed: a folder with a `SKILL.md`.

    The file begins with YAML front matter, and the instructions follow. The model may also ask for
    the folder's other text files. No script in a skill is run. Other keys than those below are
    kept. With `disable-model-invocation: true`, only a runbook's state can load the skill.
    """

    name: str
    """The skill's name. If it is left out, the folder's name is used."""
    description: str
    """When to use the skill. The model sees this before it loads the skill."""
    body: str = ""
    """The text after the front matter."""
    steps: tuple[str, ...] = ()
    """The tools that following the skill calls, in order. `a|b` means either."""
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
    """With `on_demand`, the model sees each skill's description and calls `load_skill`. With
    `selected`, the skill nearest to the user's words is loaded for it, which suits a small model.
    """

    @property
    def offered(self) -> tuple[Skill, ...]:
        """The skills that the model is told of, may load, or has selected for it."""
        return tuple(skill for skill in self.library if skill.is_for_the_model)


class MemoryPolicy(Record):
    """Long-term memory for each named user. The memories themselves are never part of a pair."""

    enabled: bool = False
    """Turns memory on. For a request that names no user, nothing is kept."""
    recalled: int = Field(default=3, ge=0)
    """The most memories shown to the model for each message of the user's. They are found by shared
    words."""
    writes: Literal["tool", "said", "none"] = "tool"
    """With `tool`, the model calls `remember`. With `said`, all that the user says is kept. With
    `none`, only `pawl memory add` writes."""
    capacity: int = Field(default=500, ge=1, le=10_000)
    """The most memories for each user. The oldest go first."""


class Exit(Record):
    """A transition to another state. It needs at least one check, and all its checks must hold.

    After each tool call and each message of the user's, the first exit that holds is taken. A check
    on a call is tried only after a call, and a check on the user's words alone only as they speak.
    """

    to: str
    """The state to move to."""
    called: str = ""
    """Holds if this tool has just run with no error."""
    result: str = ""
    """Holds if this regular expression is found in the latest result, even that of a failed
    call."""
    said: str = ""
    """Holds if this regular expression is found in the user's latest message."""
    holds: str = ""
    """Holds if this Python expression of `arguments`, `result` and `said` is true. It runs in the
    sandbox. One that raises is false, so put the exit that grants least last."""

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
    """One state of a runbook. An episode starts in the first."""

    name: str
    """The name that exits refer to."""
    instructions: str = ""
    """What the model is told in this state."""
    tools: tuple[str, ...] = ()
    """The only tools that are shown and may run. List `load_skill`, `python`, `save_tool` and
    `remember` like any other."""
    exits: tuple[Exit, ...] = ()
    """The ways out of this state, whose keys are below."""
    speaks: bool = False
    """Whether the agent may answer in words here. It always may in a state with no tools or no
    exits."""
    replies: tuple[str, ...] = ()
    """If any are given, an answer in words must be one of these."""
    skill: str = ""
    """A skill to load on entering the state."""

    @property
    def may_speak(self) -> bool:
        return self.speaks or bool(self.replies) or not (self.tools and self.exits)


class Runbook(Record):
    """A state machine that limits which tools the agent may call, and when it may answer."""

    states: tuple[State, ...] = ()
    """The states, whose keys are below."""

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


Spelling = Literal["native", "json", "lines", "spans"]
Listing = Literal["schemas", "signatures", "names", "none"]
TemplateForm = Literal["text", "json", "yaml"]


class Sampling(Record):
    """The sampling parameters.

    The default specialist has them under `[model]` and `[provider_options]`, and any other inherits
    those that it does not set. An endpoint is not sent a key that is unset. The embedded engine
    never uses the model's own generation config.
    """

    temperature: float | None = Field(default=None, ge=0)
    """The sampling temperature. If unset, the embedded engine uses 0."""
    top_p: float | None = Field(default=None, gt=0, le=1)
    """The nucleus sampling threshold. If unset, the embedded engine uses 1."""
    max_tokens: int | None = Field(default=None, ge=1)
    """The most tokens of one reply, not counting thinking. If unset, the embedded engine allows
    256."""


class ModelRef(Record):
    """A frozen model, by the name that people use and the digest of its files."""

    id: str
    """The model's name on the Hugging Face Hub, or its folder."""
    sha256: str
    """The digest of its files."""


class Example(Record):
    """One few-shot example: a JSON object on one line."""

    input: str
    """What the user says."""
    answer: Message
    """The right answer: a text, or `{"calls": [{"name": "...", "arguments": {}}]}`."""
    messages: tuple[Message, ...] = ()
    """For an example of a whole episode, the messages between the input and the answer. Each is
    `{"role": "assistant", "calls": [...]}`, or has a `role` and a `content`. Each call must be
    followed by its result, and each answer in words by a user's message."""
    variables: dict[str, str] = {}
    """The values that fill the template, if the specialist has one."""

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
    """How many of the nearest examples go into the prompt."""
    embedder: ModelRef | None = None
    """The `id` and `sha256` of a model that finds examples by meaning. If unset, they are found by
    shared words."""


class Constraint(Record):
    """What the model is allowed to write. It is enforced at each token, except on an endpoint."""

    kind: Literal["none", "labels", "json", "tools", "a2ui"] = "none"
    """`labels` allows one of the labels, `json` a value that fits the schema, `tools` a valid call
    of a tool, and `a2ui` the outline of an interface. `none` allows any text."""
    labels: tuple[str, ...] = ()
    """The labels, for the kind `labels`."""
    shortlist: float = Field(default=0, ge=0, le=1)
    """The nearest examples vote for their labels, and only labels with this share of the top vote
    are allowed. At 1 the vote decides alone, and the model is not run."""
    json_schema: Json = {}
    """The JSON Schema of the answer, for the kind `json`. The order of its keys reaches the
    model."""
    quoted: tuple[str, ...] = ()
    """Arguments, as `tool.argument`, or A2UI components, whose value must be whole words from what
    the user or a tool said."""
    allow_text: bool = False
    """Whether the model may answer in words instead of calling a tool. It always may once a tool
    has run, unless a runbook forbids it."""
    parallel_calls: bool = False
    """Whether one reply may make several calls."""
    decline: str = ""
    """The one sentence that the model may say in place of a call, where no tool fits. Training
    teaches it when."""
    vote: Literal["plain", "ridge"] = "plain"
    """How the vote for the `shortlist` is counted. `plain` weighs each example by its similarity.
    `ridge` fits a classifier to the nearest examples, which is better at telling close labels
    apart. The search tries both."""

    @property
    def votes_by_ridge(self) -> bool:
        return self.kind == "labels" and self.vote == "ridge" and bool(self.shortlist)


class Specialist(Record):
    """One specialist's part of the harness. The first specialist is the default."""

    name: str
    """Up to 64 ASCII letters, digits and `_`, with `-` or `.` between them. Names must differ by
    more than letter case."""
    description: str = ""
    """What the specialist is for."""
    prompt: str = ""
    """The system prompt. The default specialist has its prompt under `[resources]` instead."""
    tools: tuple[Tool, ...] = ()
    """Tools that are only declared: a call of one is the answer, for the caller to run. One with
    the name of a real tool rewords that tool's description."""
    listing: Listing = "schemas"
    """How the tools are shown to the model. `none` suits weights that have learnt them."""
    spelling: Spelling = "native"
    """How the model writes a call. `native` is the format of its chat template, or `json` if it has
    none. `json` is `{"name": ..., "arguments": ...}`. `lines` is the name and then a `key: value`
    line for each argument, which takes fewer tokens. `spans` is `lines` with each free text before
    its key, as ` value = key`. Callers always get OpenAI's format."""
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
    """Examples of what users say to this specialist, from which the router learns. With none, it
    goes by the description, which is much weaker."""
    allow: tuple[str, ...] | None = None
    """The real tools that this specialist may use. If unset, all."""
    thinking_tokens: int | None = Field(default=None, ge=0)
    """The most tokens of thinking before each reply, on top of `max_tokens`. 0 turns thinking off.
    If unset, an endpoint is sent nothing, and an open model thinks only if its thinking cannot be
    switched off."""
    template: tuple[Message, ...] = ()
    """Messages whose `{{placeholders}}` are filled from the request. `prompt` is added to the
    system message."""
    prompts: dict[str, str] = {}
    """An application's prompts, by name. Its own code decides what the model is sent."""
    template_input: str = "input"
    """The placeholder that stands for the user's message."""
    template_form: TemplateForm = "text"
    """The kind of file in which `pawl show --prompt` and exports give the template back."""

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
    """The router, which picks a specialist for each turn. It is fitted to their `routing`
    examples."""

    embedder: ModelRef | None = None
    """The `id` and `sha256` of a model that lets the router compare meanings as well as words."""
    caution: float = Field(default=0, ge=-10, le=10)
    """Raise it to send more turns to the default specialist, or lower it to send fewer. A step of
    0.2 is noticeable."""
    version: Literal[1, 2] = 1
    """The rules that it routes by, so that a stored pair routes as it was judged. 2 is set when a
    specialist joins. It reads a request's tools, and with an embedder is better at follow-ups and
    at requests that fit no specialist."""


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
