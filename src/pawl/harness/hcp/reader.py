"""Reads an HCP document into a `Harness`.

Each key that Pawl acts on is removed from the document as it is read. In the draft's tables, what
is left goes to `Harness.kept` and is written back unchanged. Under `[pawl]`, an unknown key is an
error.
"""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pawl.core.errors import InputError
from pawl.core.harness import (
    App,
    Constraint,
    Examples,
    Harness,
    Routing,
    Runbook,
    Sampling,
    Skill,
    Skills,
    Specialist,
)
from pawl.core.record import Json, Record
from pawl.core.toml import KeyPath
from pawl.harness.hcp import resources
from pawl.harness.hcp.equipment import gather_servers, prune, read_equipment
from pawl.harness.hcp.files import FileResolver, check_name
from pawl.harness.hcp.resources import read_prompt
from pawl.harness.hcp.secrets import extract_secrets
from pawl.harness.hcp.skills import SKILL, check_library, read_skills
from pawl.harness.hcp.templates import with_template
from pawl.harness.hcp.toml import R, TomlDocument, dotted, validate
from pawl.harness.hcp.writer import HCP_VERSION, PAWL_VERSION

# The keys of each table that are no field of its record, with what the reference says of them.
FILE_KEYS: dict[type[Record], dict[str, str]] = {
    Specialist: {
        "prompt_path": "A file that holds `prompt`. Its final newline is not part of the prompt.",
        "tools_path": "A JSON file that holds `tools`, as a list in OpenAI's form.",
        "routing_path": 'A file that holds `routing`, with one `{"input": "..."}` on each line.',
        "template_path": "A file that holds `template`: text, or messages in JSON or YAML.",
        "prompt_paths": "A table that names a file for each of an application's `prompts`.",
    },
    Sampling: {"unset": "The keys that are not inherited from the default specialist."},
    Examples: {"path": "A JSON Lines file of examples, such as `examples.jsonl`."},
    Runbook: {"path": "A TOML file of `[[states]]`, in place of listing them here."},
    Skills: {"paths": "Folders that hold a `SKILL.md`, or have such folders below them."},
    Constraint: {
        "labels_path": "A file that holds `labels`, one on each line.",
        "json_schema_path": "A JSON file that holds `json_schema`.",
    },
}
_IN_THE_DRAFT = {
    "prompt": "`resources.system_prompt`",
    "prompt_path": "`resources.system_prompt_path`",
    "sampling": "[provider_options] and `model.max_tokens`",
}


@dataclass(frozen=True)
class LoadedHarness:
    """A harness, with what was learnt while reading it."""

    harness: Harness
    private: dict[str, str]
    """The URLs and secrets that the file spelled out, by the variables that replaced them."""
    on_disk: list[Path]
    """The other files that it was read from."""


def read_harness(
    document: TomlDocument, folder: Path | None, *, confined: bool = False
) -> LoadedHarness:
    """Reads a harness, emptying the document. Files that are not embedded are sought in `folder`.

    - `version`: The version of HCP, which must be 1.
    - `pawl.version`: The version of Pawl's own tables, which must be 1. A file with no `[pawl]` is
      one specialist, whose embedded prompts, skills and hook scripts are found by their `kind`.
    - `run.cwd`: The folder that paths outside `[pawl]` are relative to. If unset, it is the file's
      own folder, as it always is for paths under `[pawl]`.
    - `resources.embedded`: Files inside this file, each with `kind`, `path`, `encoding` (`utf-8` or
      `base64`), `content` and `sha256`. An embedded file wins over one on disk. Its path may not be
      absolute or hold `..`.
    """
    root = document.root
    _check_version(document, root, ("version",), HCP_VERSION)
    foreign = "pawl" not in root
    app = None if foreign else _take_app(document)
    listed, own_tools, router = ([], {}, Routing()) if foreign else _own_tables(document)
    if isinstance(names := root.get("tools"), str):
        root["tools"] = [name.strip() for name in names.split(",") if name.strip()]
    if isinstance(names := root.get("tools"), list):
        root["tools"] = {"allow": names}
    resources = document.take(root, ("resources",), dict, {})
    embedded = document.take_list(resources, ("resources", "embedded"), dict)
    files = FileResolver(document, embedded, folder, confined=confined)
    run = root.get("run")
    cwd = document.take(dict(run), ("run", "cwd"), str, ".") if isinstance(run, dict) else "."
    gather_servers(document, files, cwd)
    private = extract_secrets(root)
    _check_workspace(document)
    standard = ("model", "provider_options", "tools")
    tables = {name: document.take(root, (name,), dict, {}) for name in standard}

    model = _read_model_id(document, tables["model"], foreign)
    fields = {key: tables[t].pop(key) for key, t in _SAMPLING.items() if key in tables[t]}
    sampling = validate(document, Sampling, fields, lambda at: (_SAMPLING[str(at[0])], *at))
    equipment = read_equipment(document, files, tables, own_tools, cwd, foreign=foreign)
    equipment = equipment.model_copy(update={"app": app})
    skills = _read_default_skills(document, files, cwd, foreign)
    specialists: list[Specialist] = []
    for n, table in enumerate(listed or [{"name": "default"}]):
        specialist = read_specialist(document, files, table, n, sampling, [] if n else skills)
        try:
            check_name(specialist.name, (other.name for other in specialists))
        except InputError as error:
            place = ("pawl", "specialists", n, "name")
            raise document.error(place, error.cause, error.mend or "") from None
        specialists.append(specialist)
    prompt = _read_system_prompt(document, files, resources, cwd, foreign)
    tools = tuple(tool for tool in specialists[0].tools if equipment.allows(tool.name))
    specialists[0] = specialists[0].model_copy(update={"prompt": prompt, "tools": tools})

    if unread := files.unread():
        resources["embedded"] = unread
    kept = {name: t for name, t in (tables | {"resources": resources}).items() if t} | root
    harness = Harness(
        model=model, specialists=tuple(specialists), kept=kept, equipment=equipment, router=router
    )
    return LoadedHarness(harness, private, files.on_disk)


def read_specialist(
    document: TomlDocument,
    files: FileResolver,
    table: Json,
    n: int,
    sampling: Sampling,
    skills: list[Skill],
) -> Specialist:
    """Reads the specialist with index `n`.

    `sampling` is the default specialist's, on which the others build.

    `skills` are those that the draft's own table gives it.
    """
    place: KeyPath = ("pawl", "specialists", n)
    for key, home in _IN_THE_DRAFT.items():
        if n == 0 and key in table:
            cause = f"the first specialist is the default, and takes no `{key}` here"
            raise document.error((*place, key), cause, f"Move it to {home}.")

    def part(cls: type[R], fields: Json, at: KeyPath, **paths: tuple[str, Any]) -> R:
        """`paths` gives, for a field, the key that names its file and the reader of that file."""
        filled = {}
        for field, (key, parse) in paths.items():
            if (name := document.take(fields, (*at, key), str)) is None:
                continue
            if field in fields:
                cause = f"both `{field}` and `{key}` are given"
                raise document.error((*at, field), cause, "Remove one.")
            filled[field] = files.read(name, (*at, key), parse)
        record = validate(document, cls, fields, at, tuple(FILE_KEYS.get(cls, ())))
        return record.model_copy(update=filled)

    def inner(key: str) -> tuple[Json, KeyPath]:
        return document.take(table, (*place, key), dict, {}), (*place, key)

    examples = part(Examples, *inner("examples"), pool=("path", resources.read_examples))
    constraint = part(
        Constraint,
        *inner("constraint"),
        labels=("labels_path", resources.read_labels),
        json_schema=("json_schema_path", resources.read_schema),
    )
    runbook = part(Runbook, *inner("runbook"), states=("path", _read_states))
    policy, at = inner("skills")
    paths = document.take_list(policy, (*at, "paths"), str)
    library = skills + read_skills(document, files, paths, (*at, "paths"))
    if "library" in policy:
        raise document.error((*at, "library"), "a skill is a folder", "Name it under `paths`.")
    try:
        check_library(library)
    except InputError as error:
        raise document.error(at, error.cause, error.mend or "") from None
    apart = {"examples": examples, "constraint": constraint, "runbook": runbook}
    apart["skills"] = part(Skills, policy, at).model_copy(update={"library": tuple(library)})
    named, at = inner("prompt_paths")
    for name in list(named):
        text = files.read(document.take(named, (*at, name), str), (*at, name), read_prompt)
        table["prompts"] = document.take(table, (*place, "prompts"), dict, {}) | {name: text}
    own, at = inner("sampling")
    unset = document.take_list(own, (*at, "unset"), str)
    table["sampling"] = {k: v for k, v in sampling.to_json().items() if k not in unset} | own
    part(Sampling, table["sampling"], at)
    path = document.take(table, (*place, "template_path"), str)
    if path is not None and "template" in table:
        cause = "both `template` and `template_path` are given"
        raise document.error((*place, "template"), cause, "Remove one.")
    specialist = part(
        Specialist,
        table,
        place,
        prompt=("prompt_path", resources.read_prompt),
        tools=("tools_path", resources.read_tools),
        routing=("routing_path", resources.read_routing),
    ).model_copy(update=apart)
    if path is None:
        return specialist
    return files.read(path, (*place, "template_path"), partial(with_template, specialist))


def _read_states(text: str, file: str) -> object:
    document = TomlDocument(text.encode(), file)
    return validate(document, Runbook, document.root, ()).states


_SAMPLING = {"temperature": "provider_options", "top_p": "provider_options", "max_tokens": "model"}


def _check_version(document: TomlDocument, table: Json, place: KeyPath, known: int) -> None:
    name = dotted(place)
    version = document.take(table, place, int)
    if version is None or version < 1:
        where = "under [pawl]" if len(place) > 1 else "on the first line"
        cause = f"`{name}` is {'missing' if version is None else version}"
        raise document.error(place, cause, f"Write `version = {known}` {where}.")
    if version > known:
        cause = f"`{name}` is {version}, a later format than the {known} that this Pawl reads"
        raise document.error(place, cause, "Upgrade Pawl: pip install --upgrade pawl-loop")


def _take_app(document: TomlDocument) -> App | None:
    pawl, place = document.root["pawl"], ("pawl", "app")
    table = document.take(pawl, place, dict) if isinstance(pawl, dict) else None
    return None if table is None else validate(document, App, table, place)


def _own_tables(document: TomlDocument) -> tuple[list[Json], Json, Routing]:
    """Returns the specialists' tables, `[pawl.tools]` and the router."""
    pawl = document.take(document.root, ("pawl",), dict)
    # A later format may have keys that are unknown here, so its version is the fault to name.
    if "version" in pawl or pawl.keys() <= {"specialists", "tools", "router"}:
        _check_version(document, pawl, ("pawl", "version"), PAWL_VERSION)
    tables = document.take_list(pawl, ("pawl", "specialists"), dict)
    tools = document.take(pawl, ("pawl", "tools"), dict, {})
    place = ("pawl", "router")
    router = validate(document, Routing, document.take(pawl, place, dict, {}), place)
    for key in pawl:
        mend = "[pawl] holds `version`, [pawl.tools], [pawl.router] and [[pawl.specialists]]."
        raise document.error(("pawl", key), f"unknown key `pawl.{key}`", mend)
    return tables, tools, router


def _check_workspace(document: TomlDocument) -> None:
    """Refuses a required `[[workspace.entries]]`, since Pawl stages no files.

    - `workspace.entries`: Pawl stages no files, so an entry is refused unless it has `required =
      false` or stands for the embedded files.
    """
    table = document.root.get("workspace")
    entries = table.get("entries") if isinstance(table, dict) else None
    for n, entry in enumerate(entries if isinstance(entries, list) else ()):
        needed = isinstance(entry, dict) and entry.get("required") is not False
        if needed and entry.get("source") != "hcp.resources.embedded":
            cause = f"the workspace entry {entry.get('name')!r} is required, and Pawl stages none"
            mend = "Give it `required = false`, or list its files under `pawl.tools.files`."
            raise document.error(("workspace", "entries", n), cause, mend)


def _read_default_skills(
    document: TomlDocument, files: FileResolver, cwd: str, foreign: bool
) -> list[Skill]:
    """Reads the skills of the draft's own table.

    - `skills.paths`: The default specialist's skills: folders that hold a `SKILL.md`, or have such
      folders below them.
    - `skills.enabled`: With `false`, none of those is used.
    """
    table = document.root["skills"] = document.take(document.root, ("skills",), dict, {})
    if table.get("enabled") is False:
        return []
    document.take(table, ("skills", "enabled"), bool)
    place = ("skills", "paths")
    skills = read_skills(document, files, document.take_list(table, place, str), place, cwd)
    prune(document.root, "skills")
    # The draft's own producers embed a skill without naming it in any key.
    unnamed = [entry["path"] for entry in files.unread("skill")] if foreign else []
    paths = [path for path in unnamed if path.split("/")[-1] == SKILL]
    return skills + read_skills(document, files, paths, ("resources", "embedded"))


def _read_model_id(document: TomlDocument, table: Json, foreign: bool) -> str:
    """Returns the model's name.

    - `model.id`: The base, or the model's name at an endpoint. It is required in a file that has
      `[pawl]`. An imported harness runs on the workspace's model instead, unless it names a URL or
      an endpoint.
    """
    key = "model" if "id" not in table and "model" in table else "id"
    if key not in table and not foreign:
        raise document.error(("model", "id"), "`model.id` is missing", "Name the base there.")
    return str(document.take(table, ("model", key), str, ""))


def _read_system_prompt(
    document: TomlDocument, files: FileResolver, table: Json, cwd: str, foreign: bool
) -> str:
    """Joins the system prompt and all that the draft lets a file append to it.

    - `resources.system_prompt`: The default specialist's system prompt.
    - `resources.system_prompt_path`: A file that holds it instead. In your own `harness/`, it may
      lie anywhere in the repository. An imported harness cannot name a file outside its folder.
    - `resources.append_system_prompts`: Texts that follow the prompt, each after a blank line.
    - `resources.append_system_prompt_paths`: Files whose texts follow those.
    - `resources.agents_files`: Files such as `AGENTS.md`, whose texts come last.
    """

    def read(name: str, key: str) -> str:
        return files.read(name, ("resources", key), read_prompt, cwd)

    def by_kind(kind: str) -> list[str]:
        """The draft's own producers embed a prompt without naming it in any key."""
        return [entry["path"] for entry in files.unread(kind) if foreign]

    prompt = document.take(table, ("resources", "system_prompt"), str)
    path = document.take(table, ("resources", "system_prompt_path"), str)
    if prompt is not None and path is not None:
        cause = "both `system_prompt` and `system_prompt_path` are given"
        mend = "Remove one, or move it to `append_system_prompts`."
        raise document.error(("resources", "system_prompt"), cause, mend)
    parts = [prompt]
    if prompt is None:
        paths = by_kind("system_prompt")[:1] if path is None else [path]
        parts = [read(name, "system_prompt_path") for name in paths]
    parts += document.take_list(table, ("resources", "append_system_prompts"), str)
    for key, kind in (
        ("append_system_prompt_paths", "append_system_prompt"),
        ("agents_files", "agents"),
    ):
        parts += [read(name, key) for name in document.take_list(table, ("resources", key), str)]
        parts += [read(name, key) for name in by_kind(kind)]
    return "\n\n".join(part for part in parts if part)
