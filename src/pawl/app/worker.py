"""The processes that run an application. This file is run by its path, and imports nothing of Pawl.

The first process is a fork server, as in `multiprocessing`. It imports the application's libraries
once, and forks a worker for each order on its standard input, which is a socket. A worker then
imports the application's own modules, so that their clients, connections and threads are its own.
It runs one episode at a time. Messages are lines of JSON.
"""

import asyncio
import dataclasses
import gc
import importlib
import importlib.util
import inspect
import json
import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any, Literal, NoReturn

PARAMETERS = ("input", "fields", "base_url", "prompts", "tools", "messages")
_URLS = ("OPENAI_BASE_URL", "OPENAI_API_BASE")
_OPENS = frozenset({"open", "os.listdir", "os.scandir", "sqlite3.connect"})
_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool, "object": dict}
_LONGEST_REPORT = 4000

Json = dict[str, Any]


class UsageError(Exception):
    """The application does not keep to what Pawl asks of it."""


class ToolError(RuntimeError):
    """An environment's tool failed."""


class Tools(list[Callable[..., Any]]):
    """An environment's tools as functions, by their place or their name."""

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return {tool.__name__: tool for tool in self}[key]
        return super().__getitem__(key)


class _NeedsUrl(BaseException):
    """Stops the fork server's import of a library that makes its client as it is imported."""


class _Variables(type(os.environ)):  # type: ignore[misc]
    """`os.environ`, in which only Pawl sets the URL. `.env` must not lead to another model."""

    url = ""
    """Empty in the fork server."""

    def __getitem__(self, key: str) -> Any:
        if key in _URLS and not self.url:
            raise _NeedsUrl
        return super().__getitem__(key)

    def __setitem__(self, key: str, value: str) -> None:
        super().__setitem__(key, self.url if key in _URLS else value)


def _set_url(url: str) -> None:
    _Variables.url = url
    os.environ.update(dict.fromkeys(_URLS, url))


def _fork_server() -> None:
    for key in _URLS:
        os.environ.pop(key, None)
    os.environ.__class__ = _Variables
    unshared = set[str]()
    control = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    workers: dict[int, int] = {}
    while (received := socket.recv_fds(control, 8, 1))[0]:
        number, descriptors = int.from_bytes(received[0]), received[1]
        if not descriptors:  # Only here is a worker reaped, so its id cannot be another's by now.
            for kill in (os.kill, os.killpg):
                with suppress(ProcessLookupError, PermissionError):
                    kill(workers[number], signal.SIGKILL)
            os.waitpid(workers.pop(number), 0)
            continue
        os.set_inheritable(descriptors[0], False)
        with socket.socket(fileno=descriptors[0]) as own, own.makefile("rwb") as channel:
            order = json.loads(channel.readline())
            _preload(order["libraries"], unshared)
            if (worker := os.fork()) == 0:
                try:
                    control.close()
                    os.setsid()
                    _work(order, channel)
                finally:
                    os._exit(0)
            workers[number] = worker


def _preload(names: list[str], unshared: set[str]) -> None:
    """Imports libraries for all workers to share. macOS's own do not outlast a fork."""
    if sys.platform != "linux":
        return
    for name in names:
        top = name.partition(".")[0]
        while name and name not in sys.modules and top not in unshared:
            try:
                with suppress(Exception, SystemExit):  # Its last part may name a class.
                    importlib.import_module(name)
            except _NeedsUrl:
                unshared.add(top)
                for each in sorted(sys.modules):  # A package that is imported again needs new ones.
                    if "." in each and each.rpartition(".")[0] not in sys.modules:
                        del sys.modules[each]
            name = name.rpartition(".")[0]
    gc.freeze()


def _work(order: Json, channel: Any) -> None:
    opened: dict[str, bool] = {}
    shared, stage, lock = set(sys.modules), "loading", threading.RLock()

    def send(**message: Any) -> None:
        with lock:
            new = {name: each for name, each in sys.modules.copy().items() if name not in shared}
            shared.update(new)
            message["libraries"] = [name for name, each in new.items() if _is_installed(each)]
            message["opened"] = {path: opened.pop(path) for path in list(opened)}
            channel.write(json.dumps(message).encode() + b"\n")
            channel.flush()

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        nonlocal stage
        if event == "socket.connect" and stage == "ready":
            stage = "connected"
            send()  # The libraries that its client has imported by now.
        elif event in _OPENS and isinstance(arguments[0], str | os.PathLike):
            caller = sys._getframe().f_back
            if event == "open" or not (caller and "importlib" in caller.f_code.co_filename):
                path = _file_meant(event, os.fsdecode(arguments[0]))
                writes = event == "open" and bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))
                opened[path] = opened.get(path, False) or writes

    os.chdir(order["folder"])
    _set_url(order["url"])
    sys.path[:0], sys.dont_write_bytecode = order["path"], True
    before = _peak_bytes()
    try:
        sys.addaudithook(note)
        loop = asyncio.new_event_loop()  # One for all episodes: an async client is bound to it.
        words = order["command"]
        run = _command(words) if words else _function(loop, *order["function"])
        lasting = _own_work(loop, order["copy"])
        send(ready=_peak_bytes() - before)
        stage = "ready"
        for line in channel:
            _set_url((given := json.loads(line))["base_url"])
            send(answer=run(given), busy=not _own_work(loop, order["copy"]) <= lasting)
    except BaseException as error:
        send(**_crash(error, Path(order["copy"]), Path(order["folder"])))


def _file_meant(event: str, name: str) -> str:
    """Returns the full path of what was opened. For bytecode, that is its source's."""
    if event == "sqlite3.connect":
        name = name.removeprefix("file:").partition("?")[0]
    with suppress(ValueError):
        name = importlib.util.source_from_cache(name) if name.endswith(".pyc") else name
    return os.path.abspath(name)  # noqa: PTH100


def _own_work(loop: asyncio.AbstractEventLoop, copy: str) -> set[object]:
    """Returns the other threads, and the tasks, that are in the application's own code."""
    stacks: dict[object, list[FrameType]] = {t: t.get_stack() for t in asyncio.all_tasks(loop)}
    for thread, frame in sys._current_frames().items():
        stacks[thread] = [each for each, _ in traceback.walk_stack(frame)]
    return {
        key
        for key, frames in stacks.items()
        if any(frame.f_code.co_filename.startswith(copy + os.sep) for frame in frames)
    }


def _is_installed(module: object) -> bool:
    file = str(inspect.getattr_static(module, "__file__", ""))
    return file.startswith(sys.base_prefix + "/lib") or any(
        f"/{kind}-packages/" in file for kind in ("site", "dist")
    )


def _peak_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def _function(
    loop: asyncio.AbstractEventLoop, file: str, module_name: str, name: str
) -> Callable[[Json], str]:
    """Imports the function, and returns what runs it for one turn.

    Name it with `--app FILE.py:NAME`. It may be async, and returns text, or a value that is scored
    as its JSON. If it raises or returns None, the episode scores 0. It may take any of these
    parameters:

    - `input`: The user's last message.
    - `fields`: The row's other columns, as text. The target is never among them.
    - `base_url`: OpenAI's API for this episode. Pawl also sets `OPENAI_BASE_URL` to it.
    - `prompts`: Each prompt's text, by its file's name without the extension.
    - `tools`: With `--env`, the environment's tools as functions. `tools["pay"]` finds one by name,
      and its `schema` is in OpenAI's form. One that fails raises `RuntimeError`.
    - `messages`: The whole conversation, in OpenAI's form.
    """
    sys.argv = [file]
    if "." in module_name:
        module = importlib.import_module(module_name)
    else:  # By its path, since a library may have taken its name.
        spec = importlib.util.spec_from_file_location(module_name, file)
        assert spec is not None and spec.loader is not None
        module = importlib.util.module_from_spec(spec)
        sys.modules.setdefault(module_name, module)
        spec.loader.exec_module(module)
    if not callable(function := getattr(module, name, None)):
        raise UsageError(f"there is no function {name!r} in {Path(file).name}")
    names = _parameters_of(function, name)

    def run(given: Json) -> str:
        given["tools"] = Tools(_tool(each, given["base_url"]) for each in given["tools"])
        answer = function(**{key: given[key] for key in names})
        return _as_text(loop.run_until_complete(answer) if inspect.isawaitable(answer) else answer)

    return run


def _parameters_of(function: Callable[..., Any], name: str) -> list[str]:
    """Lists those of `PARAMETERS` that the function takes."""
    parameters = inspect.signature(function).parameters.values()
    for each in parameters:
        is_given = each.name in PARAMETERS and each.kind != each.POSITIONAL_ONLY
        is_rest = each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        if each.default is each.empty and not (is_given or is_rest):
            known = ", ".join(PARAMETERS)
            raise UsageError(f"{name} needs `{each.name}`, and is given only, by name: {known}")
    if any(each.kind == each.VAR_KEYWORD for each in parameters):
        return list(PARAMETERS)
    return [each.name for each in parameters if each.name in PARAMETERS]


def _as_text(answer: object) -> str:
    if isinstance(answer, str):
        return answer
    if answer is None:
        raise UsageError("the function returned None in place of its answer")
    return json.dumps(answer, ensure_ascii=False, default=_as_json)


def _as_json(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    raise UsageError(f"the answer holds a {type(value).__name__}, which is not text or JSON")


def _command(words: list[str]) -> Callable[[Json], str]:
    """Returns what runs a command for one turn.

    A command given with `--app-command` reads the same keys as one line of JSON on standard input,
    and prints the answer. It runs a tool by posting the arguments to `{base_url}/tools/NAME`, and
    gets `{"result": ...}` or `{"error": ...}`.
    """
    if shutil.which(words[0]) is None:
        raise UsageError(f"there is no program {words[0]!r}")

    def run(given: Json) -> str:
        ended = subprocess.run(
            words,
            input=json.dumps(given, ensure_ascii=False) + "\n",
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=True,
        )
        return ended.stdout.removesuffix("\n")

    return run


def _tool(schema: Json, base_url: str) -> Callable[..., Any]:
    """Makes a function that has Pawl run a tool, with the signature that frameworks read."""
    import urllib.parse
    import urllib.request

    name, parameters = schema["function"]["name"], schema["function"].get("parameters", {})
    properties: Json = parameters.get("properties", {})
    required = parameters.get("required", ())
    names = sorted(properties, key=lambda key: key not in required)

    def tool(*given: Any, **named: Any) -> Any:
        arguments = dict(zip(names, given, strict=False)) | named
        arguments = {k: v for k, v in arguments.items() if v is not None or k in required}
        url = f"{base_url}/tools/{urllib.parse.quote(name, safe='')}"
        with urllib.request.urlopen(url, json.dumps(arguments, default=_as_json).encode()) as reply:
            result = json.load(reply)
        if "error" in result:
            raise ToolError(result["error"])
        return result["result"]

    told = [f"    {k}: {p['description']}" for k, p in properties.items() if "description" in p]
    description = schema["function"].get("description", "")
    tool.__name__ = tool.__qualname__ = name
    tool.__doc__ = "\n".join([description, *(["", "Args:", *told] if told else [])])
    tool.__annotations__ = {key: _annotation(properties[key]) for key in names}
    vars(tool)["schema"] = schema
    with suppress(ValueError):  # A parameter's name may be none of Python's.
        vars(tool)["__signature__"] = inspect.Signature(
            [
                inspect.Parameter(
                    key,
                    inspect.Parameter.POSITIONAL_OR_KEYWORD,
                    default=inspect.Parameter.empty
                    if key in required
                    else properties[key].get("default"),
                    annotation=tool.__annotations__[key],
                )
                for key in names
            ]
        )
    return tool


def _annotation(schema: Json) -> Any:
    if "enum" in schema:
        return Literal[tuple(schema["enum"])]
    if schema.get("type") == "array":
        return list[_annotation(schema.get("items", {}))]  # type: ignore[misc]
    return _TYPES.get(str(schema.get("type")), Any)


def _crash(error: BaseException, copy: Path, folder: Path) -> Json:
    """Describes an error: its kind, its last place in the user's code, and what Python prints."""
    if isinstance(error, subprocess.CalledProcessError) and error.stderr is not None:
        kind, said = f"exit status {error.returncode}", error.stderr.strip()
        return {"crash": kind, "file": "", "line": None, "report": said[-_LONGEST_REPORT:]}
    places = [(f.filename, f.lineno) for f in traceback.extract_tb(error.__traceback__)]
    places += [(error.filename or "", error.lineno)] if isinstance(error, SyntaxError) else []
    own = [place for place in places if Path(place[0]).is_relative_to(copy)]
    file, line = (os.path.relpath(own[-1][0], folder), own[-1][1]) if own else ("", None)
    trace = error.__traceback__
    while trace and not Path(trace.tb_frame.f_code.co_filename).is_relative_to(copy):
        trace = trace.tb_next
    printed = "".join(traceback.format_exception(type(error), error, trace, chain=False))
    report = str(error) if isinstance(error, UsageError) else printed.replace(f"{folder}/", "")
    kind = type(error).__name__
    return {"crash": kind, "file": file, "line": line, "report": report.strip()[-_LONGEST_REPORT:]}


def _main() -> NoReturn:
    _fork_server()
    os._exit(0)  # A library's own threads must not keep it alive.


if __name__ == "__main__":
    _main()
