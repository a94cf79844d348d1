"""Reads a harness's equipment from the draft's tables and from `[pawl.tools]`."""

import itertools
import shlex
from collections.abc import Iterable
from pathlib import Path

from pawl.core.equipment import Env, Equipment, File, Provider
from pawl.core.errors import InputError
from pawl.core.record import Json, Record
from pawl.harness.hcp.document import Document, Place
from pawl.harness.hcp.files import Files, embedded_names
from pawl.harness.hcp.paths import check_path, normal, read_file, stays_inside
from pawl.harness.hcp.private import TOKEN
from pawl.harness.hcp.processes import prune, read_hooks, read_servers, take_variable
from pawl.harness.hcp.validation import validate

_SCRIPTS = (".py", ".sh", ".bash", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl")
_OPTIONS = {"tool_choice": "toolChoice", "parallel_tool_calls": "parallelToolCalls"}


class _Tools(Record):
    python: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    safe: tuple[str, ...] = ()


def python_tools(path: Path) -> Equipment:
    """The public functions of a module, as tools. Nothing is run."""
    check_path(path.name)
    return Equipment(python=(path.name,), files=(_file(path.name, read_file(path), str(path)),))


def read_equipment(
    document: Document, files: Files, tables: dict[str, Json], own: Json, cwd: str, *, foreign: bool
) -> Equipment:
    """`tables` are `model`, `provider_options` and `tools`, and `own` is `[pawl.tools]`."""
    tools = validate(document, _Tools, own, ("pawl", "tools"))
    env = _env(document)
    carried = _Carried(document, files, env)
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
        for word, path in carried.scripts(_words(command), place, cwd).items():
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
        allow=_allow(document, tables["tools"]),
        safe=tools.safe,
        provider=_provider(document, tables["model"], tables["provider_options"]),
    )


class _Carried:
    """The files that the harness's processes need."""

    def __init__(self, document: Document, files: Files, env: Env) -> None:
        self.files: dict[str, File] = {}
        self._document, self._source = document, files
        self._secret = set(map(normal, env.files))

    def add(self, name: str, place: Place, cwd: str = ".") -> str:
        if (path := normal(name)) not in self.files:
            try:
                check_path(path)
                if path in self._secret:
                    cause = f"{path!r} is in `env.files`, so it cannot be part of a pair"
                    raise InputError(cause, mend="Remove it here.")
            except InputError as error:
                raise self._document.error(place, error.cause, error.mend or "") from None
            self.files[path] = _file(path, *self._source.load(path, place, cwd))
        return path

    def scripts(self, words: Iterable[str], place: Place, cwd: str) -> dict[str, str]:
        """Adds those that a command names. Returns the new paths of any that had to move."""
        moved = {}
        for n, word in enumerate(words):
            if word.endswith(_SCRIPTS) or (n == 0 and "/" in word):
                if stays_inside(word) and self._source.has(word, cwd):
                    self.add(word, place, cwd)
                elif entry := self._source.entry(word):
                    moved[word] = self.add(entry["path"], place)
        return moved


def _file(path: str, data: bytes, shown: str) -> File:
    file = File.of(path, data)
    if file.encoding == "utf-8" and (found := TOKEN.search(file.content)):
        raise InputError(
            "this looks like a secret, and a pair is made to be shared",
            file=shown,
            line=file.content.count("\n", 0, found.start()) + 1,
            mend="Read it from an environment variable, and list that under `env.required`.",
        )
    return file


def _words(command: str) -> list[str]:
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        return list(lexer)
    except ValueError:
        return command.split()


def _env(document: Document) -> Env:
    table = document.root["env"] = document.take(document.root, ("env",), dict, {})
    fields = {key: table.pop(key) for key in Env.model_fields if key in table}
    prune(document.root, "env")
    return validate(document, Env, fields, ("env",))


def _allow(document: Document, policy: Json) -> tuple[str, ...] | None:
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


def _provider(document: Document, model: Json, options: Json) -> Provider:
    fields = {key: model.pop(key) for key in ("api", "context_window") if key in model}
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

    def place(at: Place) -> Place:
        return ("provider_options", *at[:1]) if at[0] in (*_OPTIONS, "options") else ("model", *at)

    return validate(document, Provider, fields, place)
