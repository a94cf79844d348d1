"""What a harness can start or reach: Python functions, MCP servers, hooks and their variables.

No field holds a URL or a secret. Each is named by the variable that holds it, as `${NAME}` where
it stands inside other text.
"""

import base64
import re
from typing import Literal, Self

from pydantic import Field

from pawl.core.record import Json, Record

Event = Literal["UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop"]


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


class Server(Record):
    """An MCP server: a `command` that speaks on stdio, or one over HTTP at `url_env`."""

    name: str
    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    url_env: str = ""
    bearer_token_env: str = ""
    headers: dict[str, str] = {}


class Hook(Record):
    """A shell command that hears of an event, and may block it."""

    event: Event
    name: str
    command: str
    matcher: str = ""
    """A regular expression for the whole of a tool's name. Empty or `*`: every tool."""
    timeout: float = Field(default=60, gt=0, le=86_400)

    @property
    def pattern(self) -> str:
        return self.matcher.removeprefix("*")

    def hears(self, tool: str) -> bool:
        """Without regard to case: hooks are written for agents that say `Bash` or `bash`."""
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


class Equipment(Record):
    python: tuple[str, ...] = ()
    """The paths, among `files`, of the modules whose public functions are tools."""
    servers: tuple[Server, ...] = ()
    hooks: tuple[Hook, ...] = ()
    files: tuple[File, ...] = ()
    """In the order of their paths. They are all that a process finds in its working folder."""
    env: Env = Env()
    allow: tuple[str, ...] | None = None
    """The only tools that the model may call. None: all."""
    safe: tuple[str, ...] = ()
    """The tools that may really be called outside serving."""
    provider: Provider = Provider()

    def allows(self, tool: str) -> bool:
        return self.allow is None or tool in self.allow

    @property
    def starts_anything(self) -> bool:
        return bool(self.python or self.servers or self.hooks)
