"""Reads and writes a harness's equipment: Python tools, MCP servers, hooks, variables and provider.

Reading removes from the document each key that Pawl acts on. What is left is kept unchanged.
"""

import itertools
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import get_args

from pawl.core.errors import InputError
from pawl.core.harness import Env, Equipment, File, Hook, HookEvent, McpServer, Provider
from pawl.core.imports import files_along, imports_of
from pawl.core.record import Json, Record
from pawl.core.toml import KeyPath
from pawl.harness.hcp.files import (
    FileResolver,
    check_path,
    embedded_names,
    normal_path,
    read_file,
    stays_inside,
)
from pawl.harness.hcp.secrets import TOKEN, VARIABLE
from pawl.harness.hcp.text import parse_json
from pawl.harness.hcp.toml import TomlDocument, validate

SCRIPTS = (".py", ".sh", ".bash", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl")


def read_equipment(
    document: TomlDocument,
    files: FileResolver,
    tables: dict[str, Json],
    own: Json,
    cwd: str,
    *,
    foreign: bool,
) -> Equipment:
    """Reads all of a harness's equipment.

    `tables` are `model`, `provider_options` and `tools`, and `own` is `[pawl.tools]`. A `foreign`
    file is one with no `[pawl]` table.
    """
    tools = validate(document, _Tools, own, ("pawl", "tools"))
    env = _read_env(document)
    carried = BundledFiles(document, files, env)
    python = [carried.add(name, ("pawl", "tools", "python")) for name in tools.python]
    for name in tools.files:
        below = [] if files.has(name) else files.under(name)
        for path in [f"{name}/{path}" for path in below] or [name]:
            carried.add(path, ("pawl", "tools", "files"))
    servers = []
    for server in list(read_servers(document)):
        words = (server.command, *server.args)
        moved = carried.scripts(words, ("mcp", "servers", server.name, "command"), cwd)
        command, *args = (moved.get(word, word) for word in words)
        servers.append(server.model_copy(update={"command": command, "args": tuple(args)}))
    hooks = []
    for hook in list(read_hooks(document)):
        command, place = hook.command, ("hooks", hook.event, hook.name, "command")
        for word, path in carried.scripts(shell_words(command), place, cwd).items():
            command = command.replace(word, path)
        hooks.append(hook.model_copy(update={"command": command}))
    # What a script imports or opens is embedded beside it, and named nowhere.
    for entry in files.unread("hook", "mcp") if foreign and (servers or hooks) else ():
        carried.add([*filter(stays_inside, embedded_names(entry))][-1], ("resources", "embedded"))
    return Equipment(
        python=tuple(dict.fromkeys(python)),
        servers=tuple(servers),
        hooks=tuple(hooks),
        files=tuple(file for _, file in sorted(carried.files.items())),
        env=env,
        allow=_read_allowed_tools(document, tables["tools"]),
        safe=tools.safe,
        provider=_read_provider(document, tables["model"], tables["provider_options"]),
    )


class BundledFiles:
    """Collects the files that the harness's processes need, which become part of the pair."""

    def __init__(self, document: TomlDocument, files: FileResolver, env: Env) -> None:
        self.files: dict[str, File] = {}
        self._document, self._source = document, files
        self._secret = set(map(normal_path, env.files))

    def add(self, name: str, place: KeyPath, cwd: str = ".") -> str:
        """Adds a file, with the modules beside it that it imports, and returns its path."""
        if (path := normal_path(name)) not in self.files:
            try:
                check_path(path)
                if path in self._secret:
                    cause = f"{path!r} is in `env.files`, so it cannot be part of a pair"
                    raise InputError(cause, mend="Remove it here.")
            except InputError as error:
                raise self._document.error(place, error.cause, error.mend or "") from None
            self.files[path] = shareable(path, *self._source.load(path, place, cwd))
            for module in imported_beside(self.files[path], lambda p: self._source.has(p, cwd)):
                self.add(module, place, cwd)
        return path

    def scripts(self, words: Iterable[str], place: KeyPath, cwd: str) -> dict[str, str]:
        """Adds the scripts that a command names. Returns the new paths of any that had to move."""
        moved = {}
        for n, word in enumerate(words):
            if word.endswith(SCRIPTS) or (n == 0 and "/" in word):
                if stays_inside(word) and self._source.has(word, cwd):
                    self.add(word, place, cwd)
                elif entry := self._source.entry(word):
                    moved[word] = self.add(entry["path"], place)
        return moved


def imported_beside(file: File, has: Callable[[str], bool]) -> Iterator[str]:
    """Yields the modules that a Python file imports from its own folder or the harness's."""
    path = PurePosixPath(file.path)
    for level, name in imports_of(file.data()) if path.suffix == ".py" else ():
        for folder in path.parents[level - 1 : level] if level else (path.parent, PurePosixPath()):
            yield from map(str, files_along(folder, name, lambda found: has(str(found))))


def absent_scripts(equipment: Equipment) -> Iterator[str]:
    """Yields the scripts that a hook names by a relative path, and that the harness lacks."""
    carried = {file.path for file in equipment.files}
    for word in (word for hook in equipment.hooks for word in shell_words(hook.command)):
        relative = stays_inside(word) and not word.startswith(("$", "~", "-"))
        if word.endswith(SCRIPTS) and relative and normal_path(word) not in carried:
            yield word


def shareable(path: str, data: bytes, shown: str) -> File:
    """Returns a file for the harness, or refuses it if it seems to hold a secret."""
    file = File.of(path, data)
    if file.encoding == "utf-8" and (found := TOKEN.search(file.content)):
        raise InputError(
            "this looks like a secret, and a pair is made to be shared",
            file=shown,
            line=file.content.count("\n", 0, found.start()) + 1,
            mend="Read it from an environment variable, and list that under `env.required`.",
        )
    return file


def shell_words(command: str) -> list[str]:
    """Splits a command as a shell would, or at spaces if its quotes do not pair up."""
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        return list(lexer)
    except ValueError:
        return command.split()


_TRANSPORTS = ("stdio", "http", "streamable-http", "streamable_http", "streamableHttp")


def gather_servers(document: TomlDocument, files: FileResolver, cwd: str) -> None:
    """Moves the MCP servers, from wherever the draft allows them, under `mcp.servers`.

    - `mcp.config_path`: A JSON file of `mcpServers`, whose servers join those under
      `[mcp.servers]`. `mcp = "mcp.json"` is the same.
    """
    if isinstance(path := document.root.get("mcp"), str):
        document.root["mcp"] = {"config_path": path}
    table = document.take(document.root, ("mcp",), dict, {})
    servers: Json = {}
    for key in ("config_path", "configPath"):
        if (path := document.take(table, ("mcp", key), str)) is not None:
            servers |= files.read(path, ("mcp", key), _listed_servers, cwd)
    for key in ("mcpServers", "servers"):
        servers |= document.take(table, ("mcp", key), dict, {})
    document.root["mcp"] = table | {"servers": servers}


def read_servers(document: TomlDocument) -> Iterator[McpServer]:
    """Yields the MCP servers that are enabled."""
    listed = document.root["mcp"]["servers"]
    for name in list(listed):
        place = ("mcp", "servers", name)
        table = listed[name] = document.take(dict(listed), place, dict)
        if table.get("disabled") is not True and table.get("enabled") is not False:
            yield _read_server(document, table, place)
            prune(listed, name)
    prune(document.root["mcp"], "servers")
    prune(document.root, "mcp")


def read_hooks(document: TomlDocument) -> Iterator[Hook]:
    """Yields the hooks of the events that Pawl knows."""
    events = document.root["hooks"] = document.take(document.root, ("hooks",), dict, {})
    for event in (event for event in get_args(HookEvent) if event in events):
        if isinstance(events[event], list):
            events[event] = _compact_hooks(document, events, ("hooks", event))
        listed = events[event] = document.take(dict(events), ("hooks", event), dict)
        for name in list(listed):
            place = ("hooks", event, name)
            table = document.take(dict(listed), place, dict)
            yield _read_hook(document, table, place)
            prune(listed, name)
        prune(events, event)
    prune(document.root, "hooks")


def take_variable(
    document: TomlDocument, table: Json, place: KeyPath, key: str, *names: str
) -> str:
    """Returns the variable that one of the keys `names` gives, or that has replaced `key`."""
    found = [document.take(table, (*place, name), str, "") for name in names]
    if value := document.take(table, (*place, key), str, ""):
        if (variable := VARIABLE.fullmatch(value)) is None:
            mend = f"Put all of it in one variable, and name that with `{names[0]}`."
            raise document.error((*place, key), f"`{key}` mixes text and variables", mend)
        found.append(variable[1])
    if len(given := set(filter(None, found))) > 1:
        raise document.error(
            (*place, key), f"both `{key}` and `{names[0]}` are given", "Remove one."
        )
    return "".join(given)


def prune(parent: Json, key: str) -> None:
    """Removes a table that reading has emptied."""
    if parent.get(key) == {}:
        del parent[key]


def _listed_servers(text: str, file: str) -> Json:
    config = parse_json(text, file)
    servers = config.get("mcpServers", config.get("servers")) if isinstance(config, dict) else None
    if not isinstance(servers, dict):
        mend = 'Write {"mcpServers": {"NAME": {"command": ...}}}.'
        raise InputError("it lists no MCP servers", file=file, line=1, mend=mend)
    return servers


def _read_server(document: TomlDocument, table: Json, place: KeyPath) -> McpServer:
    """Reads one server's table.

    - `url`: The URL itself. Pawl replaces it by a variable as it reads the file.
    - `transport`: `stdio` or `http`, also under the key `type`. The older SSE transport is refused.
    - `placement`: Only `bridge`. Pawl does not run a server in a sandbox.
    - `disabled`: With `true`, the server is kept in the file and is not started.
    """
    for key in ("transport", "type"):
        if (kind := document.take(table, (*place, key), str, "stdio")) not in _TRANSPORTS:
            cause = f"Pawl does not speak MCP over {kind!r}"
            raise document.error((*place, key), cause, "Use the server's stdio or HTTP transport.")
    if document.take(table, (*place, "placement"), str, "bridge") != "bridge":
        cause = "Pawl cannot place a server in a sandbox, and will not run it outside one unasked"
        raise document.error((*place, "placement"), cause, "Remove `placement`.")
    if table.get("auth") == "bearer":
        del table["auth"]
    plain = ("command", "args", "env", "headers")
    fields: Json = {key: table.pop(key) for key in plain if key in table}
    token = ("bearerToken", "bearerTokenEnv", "bearer_token_env")
    fields["bearer_token_env"] = take_variable(document, table, place, *token)
    fields["url_env"] = take_variable(document, table, place, "url", "url_env")
    server = validate(document, McpServer, fields | {"name": place[-1]}, place)
    if bool(server.command) == bool(server.url_env):
        cause = f"the MCP server {server.name!r} needs either `command` or `url`"
        raise document.error(place, cause, "Give one of them.")
    return server


def _read_hook(document: TomlDocument, table: Json, place: KeyPath) -> Hook:
    fields = {key: table.pop(key) for key in ("command", "matcher", "timeout") if key in table}
    if table.get("type") == "command":
        del table["type"]
    hook = validate(document, Hook, fields | {"event": place[1], "name": place[2]}, place)
    try:
        re.compile(hook.matcher.removeprefix("*"))
    except (re.error, OverflowError, RecursionError) as error:
        cause = f"`matcher` is not a regular expression: {error}"
        raise document.error((*place, "matcher"), cause, "Write names, as in a|b.") from None
    return hook


def _compact_hooks(document: TomlDocument, events: Json, place: KeyPath) -> Json:
    """Converts hooks from the long form, a list of matchers with lists of hooks, to a table."""
    hooks = []
    for n, group in enumerate(document.take_list(dict(events), place, dict)):
        inner = document.take_list(group, (*place, n, "hooks"), dict)
        hooks += [group | hook for hook in inner or [{}]]
    return {f"hook_{n}": hook for n, hook in enumerate(hooks, 1)}


_OPTIONS = {"tool_choice": "toolChoice", "parallel_tool_calls": "parallelToolCalls"}


class _Tools(Record):
    """Python functions as tools, for all specialists.

    Tools run with your rights and no sandbox, and only after `pawl trust`. They start in a
    temporary folder that holds the pair's own copy of its files.
    """

    python: tuple[str, ...] = ()
    """Python files whose functions are tools: those in `__all__`, or else all that do not begin
    with `_`. Type hints give the schema, and the docstring the description. A module that sets
    `AT_ONCE = 16` is called from that many threads by `pawl serve`."""
    files: tuple[str, ...] = ()
    """Other files or folders that tools, servers and hooks need."""
    safe: tuple[str, ...] = ()
    """The tools that practice, `pawl eval` and the gate may really call. Any other call is replayed
    from a recording, or ends the episode without a score. `ask`, `chat` and `serve` call every
    allowed tool."""


def python_tools(path: Path) -> Equipment:
    """Returns equipment whose tools are a module's public functions.

    Nothing is run.
    """
    files: dict[str, File] = {}
    waiting = [path.name]
    while waiting:
        if (name := waiting.pop()) not in files:
            check_path(name)
            files[name] = shareable(name, read_file(path.parent / name), str(path.parent / name))
            waiting += imported_beside(files[name], lambda found: (path.parent / found).is_file())
    return Equipment(python=(path.name,), files=tuple(files[name] for name in sorted(files)))


def _read_env(document: TomlDocument) -> Env:
    table = document.root["env"] = document.take(document.root, ("env",), dict, {})
    fields = {key: table.pop(key) for key in Env.model_fields if key in table}
    prune(document.root, "env")
    return validate(document, Env, fields, ("env",))


def _read_allowed_tools(document: TomlDocument, policy: Json) -> tuple[str, ...] | None:
    """Returns the only tools that may be called, or None for all.

    - `tools.allow`: The only tools that the model may call. Declared tools that it omits leave the
      pair. The agent's own, such as `python`, follow their own settings, and a task's own are
      always offered. `tools = [...]` is the same. If unset, all are allowed.
    - `tools.enabled`: `false` is the same as an empty `tools.allow`.
    """
    lists = [key for key in ("allow", "names", "enabled") if isinstance(policy.get(key), list)]
    key = "allow" if "allow" in policy else next(iter(lists), None)
    names = None if key is None else document.take_list(policy, ("tools", key), str)
    off = document.take(policy, ("tools", "enabled"), bool) is False
    for table, name, value in (
        (policy, "mode", "none"),
        (policy, "no_tools", "all"),
        (document.root, "no_tools", "all"),
    ):
        if table.get(name) == value:
            off = bool(table.pop(name))
    if off and names:
        cause = "`tools.enabled = false` contradicts `tools.allow`"
        raise document.error(("tools", "enabled"), cause, "Remove one.")
    return () if off else None if names is None else tuple(dict.fromkeys(names))


def _read_provider(document: TomlDocument, model: Json, options: Json) -> Provider:
    fields: Json = {key: model.pop(key) for key in ("api", "context_window") if key in model}
    fields["name"] = document.take(model, ("model", "provider"), str, "")
    for key in ("base_url", "api_key"):
        fields[f"{key}_env"] = take_variable(document, model, ("model",), key, f"{key}_env")
    for key, alias in _OPTIONS.items():
        for table, name in itertools.product((document.root, options), (alias, key)):
            if name in table:
                fields[key] = table.pop(name)
    fields["options"] = dict(options)
    options.clear()
    if TOKEN.search(str(fields["options"])):
        cause = "an option looks like a secret, and a pair is made to be shared"
        raise document.error(("provider_options",), cause, "Use `model.api_key_env`.")

    def place(at: KeyPath) -> KeyPath:
        return ("provider_options", *at[:1]) if at[0] in (*_OPTIONS, "options") else ("model", *at)

    return validate(document, Provider, fields, place)


def equipment_tables(equipment: Equipment, declared: list[str]) -> Json:
    """Returns the draft's tables for the equipment.

    `declared` are the default specialist's own tools, which reading drops unless they are allowed.
    """
    provider = equipment.provider.to_json()
    options = {k: provider.pop(k) for k in ("tool_choice", "parallel_tool_calls") if k in provider}
    options |= provider.pop("options", {})
    tools: Json = {}
    if equipment.allow is not None:
        allowed = list(dict.fromkeys([*equipment.allow, *declared]))
        tools = {"allow": allowed} if allowed else {"enabled": False}
    _refuse_duplicates("MCP servers", [server.name for server in equipment.servers])
    _refuse_duplicates("hooks", [f"{hook.event}.{hook.name}" for hook in equipment.hooks])
    hooks = {
        event: {
            hook.name: hook.model_dump(exclude_defaults=True, exclude={"event", "name"})
            for hook in equipment.hooks
            if hook.event == event
        }
        for event in get_args(HookEvent)
    }
    servers = {server.name: _server_table(server) for server in equipment.servers}
    return {
        "model": {"provider" if key == "name" else key: value for key, value in provider.items()},
        "provider_options": options,
        "tools": tools,
        "env": equipment.env.to_json(),
        "mcp": {"servers": servers} if servers else {},
        "hooks": {event: listed for event, listed in hooks.items() if listed},
    }


def own_table(equipment: Equipment) -> Json:
    """Returns `[pawl.tools]`."""
    paths = sorted(file.path for file in equipment.files)
    _refuse_duplicates("files", [path.lower() for path in paths])
    for path in paths:
        check_path(path)
    for path in set(equipment.python) - set(paths):
        raise InputError(f"the tools' source {path!r} is not among the files", mend="Add it.")
    table = {
        "python": equipment.python,
        "files": [path for path in paths if path not in equipment.python],
        "safe": equipment.safe,
    }
    return {key: list(value) for key, value in table.items() if value}


def _server_table(server: McpServer) -> Json:
    table = server.to_json()
    del table["name"]
    return {"bearerTokenEnv" if k == "bearer_token_env" else k: v for k, v in table.items()}


def _refuse_duplicates(what: str, names: list[str]) -> None:
    if len(set(names)) < len(names):
        twin = next(name for n, name in enumerate(names) if name in names[:n])
        raise InputError(f"two {what} are named {twin!r}", mend="Rename one.")
