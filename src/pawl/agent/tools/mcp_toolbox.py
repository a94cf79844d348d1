"""Starts a harness's MCP servers, Python modules and hooks, and routes calls to them.

An `McpTransport` reaches one server, an `McpConnection` keeps it running and queues its calls, and
`McpToolbox` holds them all. A Python module is served over MCP too, by `host.py`.

A server's tools are used, and not its resources or prompts. Where two sources have a tool of one
name, each is called `SOURCE_NAME`. HTTP has only been run against the SDK's own server.
"""

import asyncio
import atexit
import json
import logging
import math
import os
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, Protocol

import anyio
import httpx2
from mcp import Client, StdioServerParameters, types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from pawl.agent.tools.hooks import HookRunner
from pawl.agent.tools.toolbox import AT_ONCE, HookDecision, NoTools, ToolResult
from pawl.agent.tools.variables import Variables, refuse
from pawl.core.digests import digest
from pawl.core.errors import OutageError
from pawl.core.harness import Equipment, HookEvent, McpServer
from pawl.core.messages import Call, Tool
from pawl.harness.hcp.equipment import SCRIPTS
from pawl.harness.hcp.files import check_path
from pawl.sandbox.supervisor import supervised

_LOG_TAIL_BYTES = 600

START_SECONDS = 60.0
"""Seconds for an MCP server to start."""
MAX_TOOLS = 2000
"""Tools that one MCP server may list."""
MAX_CHARACTERS = 10_000_000
"""Characters in a tool's result. The model is shown only `limits.output` of them."""

# The SDK logs a traceback for each line that a server should not have printed.
for _name in ("mcp", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())


class McpTransport(Protocol):
    """A way to reach an MCP server: a process on stdio, or HTTP."""

    title: str
    refused: bool
    """Whether the last call failed on its way, and so never reached the tool."""

    def client(self) -> AbstractAsyncContextManager[Client]: ...

    def reset(self) -> None:
        """Forgets the last call's failure. It is called before each call."""

    def failure_detail(self) -> str:
        """Returns what may explain a failure, as text to follow a sentence."""


class StdioTransport:
    refused = False

    def __init__(
        self, title: str, command: list[str], env: dict[str, str], cwd: Path, log: Path
    ) -> None:
        self.title = title
        program, *args = supervised(command)
        self._server = StdioServerParameters(command=program, args=args, env=env, cwd=cwd)
        self._log = log
        log.touch()

    @asynccontextmanager
    async def client(self) -> AsyncIterator[Client]:
        self.reset()
        with self._log.open("a") as log:
            async with _client(stdio_client(self._server, log)) as client:
                yield client

    def reset(self) -> None:
        os.truncate(self._log, 0)

    def failure_detail(self) -> str:
        with self._log.open("rb") as log:
            log.seek(max(self._log.stat().st_size - _LOG_TAIL_BYTES, 0))
            lines = log.read(_LOG_TAIL_BYTES).decode(errors="replace").strip().splitlines()[-4:]
        return ". It said: " + " ".join(line.strip() for line in lines) if lines else ""


class McpHttpTransport:
    def __init__(self, title: str, url: str, headers: dict[str, str]) -> None:
        self.title, self.refused = title, False
        self._url, self._headers, self._status = url, headers, 0

    @asynccontextmanager
    async def client(self) -> AsyncIterator[Client]:
        async def note(response: httpx2.Response) -> None:
            if response.request.method == "POST":
                self._status = status = response.status_code
                self.refused = status in (401, 403, 408, 429) or status >= 500

        self.reset()
        # The connection has the time limit.
        http = httpx2.AsyncClient(
            headers=self._headers, timeout=None, event_hooks={"response": [note]}
        )
        async with http, _client(streamable_http_client(self._url, http_client=http)) as client:
            yield client

    def reset(self) -> None:
        self.refused, self._status = False, 0

    def failure_detail(self) -> str:
        return f" (HTTP {self._status})" if self._status >= 300 else ""


def for_module(path: str, env: dict[str, str], cwd: Path, log: Path) -> McpTransport:
    """Returns the transport of a Python module, which runs in Pawl's own interpreter."""
    if search := os.environ.get("PYTHONPATH"):
        paths = (str(Path(part).absolute()) for part in search.split(os.pathsep))
        env = {"PYTHONPATH": os.pathsep.join(paths)} | env
    command = [sys.executable, "-P", "-m", "pawl.agent.tools.host", path]
    return StdioTransport(f"the module {path}", command, env, cwd, log)


def for_server(server: McpServer, variables: Variables, cwd: Path, log: Path) -> McpTransport:
    title = f"the MCP server {server.name}"
    if server.url_env:
        headers = {name: variables.expand(value) for name, value in server.headers.items()}
        if server.bearer_token_env:
            headers["Authorization"] = f"Bearer {variables.value(server.bearer_token_env)}"
        return McpHttpTransport(title, variables.value(server.url_env), headers)
    env = variables.for_processes() | {k: variables.expand(v) for k, v in server.env.items()}
    if server.bearer_token_env:
        env[server.bearer_token_env] = variables.value(server.bearer_token_env)
    command = [variables.expand(word) for word in (server.command, *server.args)]
    return StdioTransport(title, command, env, cwd, log)


def _client(transport: Any) -> Client:
    return Client(transport, validate_tool_results=False, cache=None)


@dataclass(eq=False)
class _Job:
    call: Call | None
    """None asks for the list of tools."""
    seconds: float
    future: Future[Any] = field(default_factory=Future)


class McpConnection:
    """One server, restarted when it fails, and the queue of calls that wait for it.

    By default calls go one at a time, so that a server's death or hang is one call's outage.
    """

    def __init__(
        self, transport: McpTransport, loop: asyncio.AbstractEventLoop, hide: Callable[[str], str]
    ) -> None:
        self.transport = transport
        self.at_once = 1
        self._loop, self._hide = loop, hide
        self._jobs: asyncio.Queue[_Job] = asyncio.Queue()
        self._begun: list[_Job] = []
        self._room = asyncio.Event()
        self._takes = math.inf
        """The calls that the server says it can work on together. More would only wait there."""
        self._answers, self._limit = 0, START_SECONDS
        self._scope: anyio.CancelScope | None = None
        self._closed = False
        self._ended = asyncio.run_coroutine_threadsafe(self._run(), loop)

    def tools(self) -> Future[list[Tool]]:
        return self._add(_Job(None, START_SECONDS))

    def call(self, call: Call, seconds: float) -> Future[ToolResult]:
        return self._add(_Job(call, seconds))

    def close(self) -> Future[None]:
        """Stops the server. The future is done when its processes are gone."""

        def stop() -> None:
            self._closed = True
            if self._scope is not None:
                self._scope.cancel()

        self._loop.call_soon_threadsafe(stop)
        return self._ended

    def _add(self, job: _Job) -> Future[Any]:
        self._loop.call_soon_threadsafe(self._jobs.put_nowait, job)
        return job.future

    async def _next(self) -> _Job:
        while len(self._begun) >= min(self.at_once, self._takes):
            self._room.clear()
            await self._room.wait()
        while not (job := await self._jobs.get()).future.set_running_or_notify_cancel():
            pass
        self._begun.append(job)
        return job

    async def _run(self) -> None:
        while not self._closed:
            started, self._limit = False, START_SECONDS
            try:
                with anyio.CancelScope() as self._scope:
                    job = await self._next()
                    self._scope.deadline = anyio.current_time() + START_SECONDS
                    async with self.transport.client() as client, anyio.create_task_group() as jobs:
                        started, self._scope.deadline = True, math.inf
                        while True:
                            jobs.start_soon(self._run_job, client, job, self._scope)
                            job = await self._next()
                cause = f"gave no answer within {self._limit:g} s"
            except Exception as error:
                cause = f"{'failed' if started else 'did not start'}: {_innermost(error)}"
            self._fail("was closed" if self._closed else cause, everyone=not started)
        self._fail("was closed", everyone=True)

    async def _run_job(self, client: Client, job: _Job, session: anyio.CancelScope) -> None:
        """Runs a job. A time-out ends the session only if no other call was answered meanwhile."""
        answers = self._answers
        with anyio.move_on_after(job.seconds) as own:
            try:
                job.future.set_result(await self._do(client, job.call))
            except Exception:
                session.deadline, self._limit = own.deadline, job.seconds  # Closing may hang too.
                raise
            self._answers += 1
        if not job.future.done():
            if self._answers == answers:
                self._limit = job.seconds
                session.cancel()
                return
            cause = f"{self.transport.title} gave no answer within {job.seconds:g} s"
            job.future.set_exception(OutageError(cause))
        self._begun.remove(job)
        self._room.set()

    def _fail(self, cause: str, *, everyone: bool) -> None:
        """Fails the jobs that have begun, and with `everyone` those that wait as well."""
        failed, self._begun = self._begun, []
        while everyone and not self._jobs.empty():
            job = self._jobs.get_nowait()
            failed += [job] if job.future.set_running_or_notify_cancel() else []
        words = self._hide(f"{self.transport.title} {cause}{self.transport.failure_detail()}")
        for job in failed:
            job.future.set_exception(OutageError(words))

    async def _do(self, client: Client, call: Call | None) -> list[Tool] | ToolResult:
        if call is None:
            return await self._list(client)
        try:
            json.dumps(call.arguments, ensure_ascii=False, allow_nan=False).encode()
        except ValueError:
            return ToolResult("The arguments are not valid JSON.", error=True)
        self.transport.reset()
        try:
            return _result(await client.call_tool(call.name, call.arguments))
        except (ConnectionClosedError, SessionNotFoundError):
            raise
        except MCPError as error:
            if self.transport.refused:
                raise
            return ToolResult(self._hide(error.message), error=True)

    async def _list(self, client: Client) -> list[Tool]:
        tools: list[Tool] = []
        cursor = None
        while len(tools) <= MAX_TOOLS:
            page = await client.list_tools(cursor=cursor)
            if isinstance(takes := (page.meta or {}).get(AT_ONCE), int):
                self._takes = max(takes, 1)
            tools += [
                Tool(name=t.name, description=t.description or "", parameters=t.input_schema)
                for t in page.tools
            ]
            if not (cursor := page.next_cursor):
                return tools
        raise OutageError(f"it lists more than {MAX_TOOLS:,} tools")


def _result(given: types.CallToolResult) -> ToolResult:
    parts = [getattr(part, "resource", part) for part in given.content]
    kinds = [part.type for part in given.content]
    texts = [getattr(p, "text", f"[{kind}]") for p, kind in zip(parts, kinds, strict=True)]
    value = given.structured_content
    text = "\n".join(texts) if texts or value is None else json.dumps(value, ensure_ascii=False)
    if len(text) > MAX_CHARACTERS:
        return ToolResult(f"The result has over {MAX_CHARACTERS:,} characters.", error=True)
    # Servers wrap what is not an object, and give the text of what is inside.
    wrapped = isinstance(value, dict) and list(value) == ["result"]
    if wrapped and "".join(text.split()) != "".join(json.dumps(value, ensure_ascii=False).split()):
        value = value["result"]
    return ToolResult(text, given.is_error, value)


def _innermost(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) or type(error).__name__


class McpToolbox:
    """The toolbox of a harness whose servers and functions are running."""

    def __init__(
        self,
        equipment: Equipment,
        variables: Variables,
        code_digest: Callable[[list[Path]], str] = lambda scripts: "",
    ) -> None:
        """Starts everything, and raises one `InputError` with every fault. Asks for no trust.

        `code_digest` is given the scripts that will run, and names them with all that they import.
        """
        self.tools: tuple[Tool, ...] = ()
        self._routes: dict[str, tuple[McpConnection, str]] = {}
        self._connections: list[McpConnection] = []
        self._folder = tempfile.TemporaryDirectory(prefix="pawl-", ignore_cleanup_errors=True)
        top = Path(self._folder.name)
        cwd = top / "harness"
        self._hooks = HookRunner(equipment.hooks, variables, cwd)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        atexit.register(self.close)
        try:
            _stage(equipment, cwd)
            env = variables.for_processes()
            transports = [
                for_module(path, env, cwd, top / f"module-{n}.log")
                for n, path in enumerate(equipment.python)
            ] + [
                for_server(server, variables, cwd, top / f"server-{n}.log")
                for n, server in enumerate(equipment.servers)
            ]
            refuse(variables.faults())
            self.hook_faults = self._hooks.faults()
            scripts = _scripts(equipment, variables, self._hooks.words(), cwd)
            self.identity = digest([variables.digest(), code_digest(scripts)])
            self._connections = [
                McpConnection(transport, self._loop, variables.hide) for transport in transports
            ]
            self._list_tools(equipment)
        except BaseException:
            self.close()
            raise

    def start(self, call: Call, seconds: float) -> Future[ToolResult]:
        if (route := self._routes.get(call.name)) is None:
            return NoTools().start(call, seconds)
        return route[0].call(call.model_copy(update={"name": route[1]}), seconds)

    def widen(self, calls: int) -> None:
        for connection in self._connections:
            connection.at_once = calls

    def hook(
        self, event: HookEvent, *, call: Call | None = None, text: str = ""
    ) -> Future[HookDecision] | None:
        return self._hooks.start(event, call, text)

    def close(self) -> None:
        if self._loop.is_closed():
            return
        atexit.unregister(self.close)
        ending = [connection.close() for connection in self._connections]
        self._hooks.close()
        for ended in ending:
            ended.result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._folder.cleanup()

    def _list_tools(self, equipment: Equipment) -> None:
        owners = [PurePosixPath(path).stem for path in equipment.python]
        owners += [server.name for server in equipment.servers]
        asked = [connection.tools() for connection in self._connections]
        listed, faults = [], []
        for owner, connection, future in zip(owners, self._connections, asked, strict=True):
            try:
                listed += [(owner, connection, tool) for tool in future.result()]
            except OutageError as error:
                faults.append(error.cause)
        refuse(faults)
        counts = Counter(tool.name for _, _, tool in listed)
        names, tools = [], []
        for owner, connection, tool in listed:
            names.append(name := f"{owner}_{tool.name}" if counts[tool.name] > 1 else tool.name)
            if equipment.allows(name):
                self._routes[name] = (connection, tool.name)
                tools.append(tool.model_copy(update={"name": name}))
        self.tools = tuple(tools)
        faults += [f"two tools are named {name}" for name, n in Counter(names).items() if n > 1]
        known = f"The tools are: {', '.join(names) or 'none'}"
        faults += [
            f"{n} is marked safe, but no tool has that name. {known}"
            for n in equipment.safe
            if n not in names
        ]
        refuse(faults)


def _scripts(equipment: Equipment, variables: Variables, words: list[str], cwd: Path) -> list[Path]:
    """Returns the pair's own scripts, and those elsewhere that a hook or a server names."""
    words = [*words, *(file.path for file in equipment.files)]
    words += (variables.expand(w) for s in equipment.servers for w in (s.command, *s.args))
    paths = (cwd / os.path.expanduser(word) for word in words if word.endswith(SCRIPTS))  # noqa: PTH111
    return list(filter(os.path.isfile, paths))


def _stage(equipment: Equipment, folder: Path) -> None:
    """Writes the pair's files to a folder. Processes never run on those that a person edits."""
    folder.mkdir()
    for file in equipment.files:
        check_path(file.path)
        try:
            (path := folder / file.path).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(file.data())
            path.chmod(0o700)
        except OSError as error:
            refuse([f"cannot write {file.path} to a temporary folder: {error.strerror}"])
