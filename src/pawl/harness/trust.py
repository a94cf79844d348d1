"""Describes the code and servers that a harness would use, for a person to trust by digest."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping

from pawl.core.digests import digest
from pawl.core.harness import Equipment, File, Harness, Provider
from pawl.harness.hcp.writer import working_folder

SHOWN_LINES = 400

_OPAQUE = re.compile(r"(?:\w+ )?[\w.+=@!#%^*-][\w.+=@!#%^*/-]*")
_LOGIN = re.compile(r"(?<=://)[^/@\s?#\\]*@")


def program_digest(harness: Harness) -> str | None:
    """Returns the digest of all that the harness would run or reach, or None if that is nothing."""
    equipment, given = harness.equipment, harness.equipment.provider
    address = Provider(base_url_env=given.base_url_env, api_key_env=given.api_key_env)
    if not (equipment.starts_anything or equipment.app) and address == Provider():
        return None
    # A list of allowed tools only takes away from what was trusted.
    runs = equipment.model_copy(update={"allow": None, "provider": address})
    return digest([runs.to_json(), working_folder(harness.kept)])


def names_used(harness: Harness) -> set[str]:
    """Returns every word that may be the name of an environment variable that the harness needs."""
    bare = harness.equipment.model_copy(update={"files": (), "app": None})
    return set(re.findall(r"\w+", json.dumps(bare.to_json())))


def describe(equipment: Equipment, private: Mapping[str, str]) -> list[str]:
    """Lists what the harness would run or send.

    Line breaks are escaped, so that no name or value can pass for a line of its own.
    """
    return [line.replace("\n", "\\n") for line in _lines(equipment, private)]


def _lines(equipment: Equipment, private: Mapping[str, str]) -> Iterator[str]:
    provider, env = equipment.provider, equipment.env
    if provider.base_url_env:
        yield f"Sends every prompt to the server at ${provider.base_url_env}"
    if provider.api_key_env:
        yield f"Sends ${provider.api_key_env} to the model's server"
    yield from (f"Runs {path}, whose public functions are tools" for path in equipment.python)
    for server in equipment.servers:
        where = (
            f"at ${server.url_env}"
            if server.url_env
            else shlex.join([server.command, *server.args])
        )
        yield f"MCP server {server.name}: {where}"
        yield from (f"  with {name}={value}" for name, value in server.env.items())
        yield from (f"  sends {name}: {value}" for name, value in server.headers.items())
        if server.bearer_token_env:
            yield f"  sends ${server.bearer_token_env}"
    for hook in equipment.hooks:
        yield f"Hook {hook.event}.{hook.name}: {hook.command}"
    if names := (*env.required, *env.passthrough, *env.optional):
        yield f"Passes on your variables {', '.join(names)}"
    yield from (f"Sets {name}={value}" for name, value in env.set.items())
    if env.files:
        yield f"Reads variables from {', '.join(env.files)}" + ", over your own" * env.override
    yield from (f"${name} is {_shown(value)}" for name, value in private.items())
    if equipment.safe:
        yield f"Really calls these in practice and at the gate: {', '.join(equipment.safe)}"
    if app := equipment.app:
        yield f"Runs the application {app.function or app.command}, with all of your variables"
        yield from (f"  with the data file {path}" for path in app.data)
    for file in (*equipment.files, *(app.source if app else ())):
        yield from _source(file)


def _shown(value: str) -> str:
    """Hides a secret, but shows anything that could be a command or an address."""
    if _OPAQUE.fullmatch(value):
        return f"a secret of {len(value)} characters"
    return _LOGIN.sub("***@", value)


def _source(file: File) -> Iterator[str]:
    yield ""
    yield f"{file.path} ({len(file.data()):,} bytes{', not text' * (file.encoding != 'utf-8')})"
    lines = file.content.rstrip().split("\n") if file.encoding == "utf-8" else []
    yield from (f"  | {line.removesuffix(chr(13))}" for line in lines[:SHOWN_LINES])
    if len(lines) > SHOWN_LINES:
        yield f"  and {len(lines) - SHOWN_LINES:,} more lines, which `pawl diff` shows"
