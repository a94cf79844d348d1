"""Reads an HCP document. What Pawl acts on is taken out of it, and the rest is kept."""

from pathlib import Path

from pawl.core.errors import InputError
from pawl.core.harness import Harness, Sampling, Specialist
from pawl.core.record import Json
from pawl.harness.hcp.document import Document, Place, dotted
from pawl.harness.hcp.files import Files
from pawl.harness.hcp.layout import HCP_VERSION, PAWL_VERSION
from pawl.harness.hcp.names import check_name
from pawl.harness.hcp.resources import read_prompt
from pawl.harness.hcp.specialists import read_specialist, validate

_SAMPLING = {
    "temperature": ("provider_options", 0),
    "top_p": ("provider_options", 1),
    "max_tokens": ("model", 256),
}


def read_harness(document: Document, folder: Path | None) -> Harness:
    """Uses the document up. Files that are not embedded are looked for in `folder`."""
    root = document.root
    _check_version(document, root, ("version",), HCP_VERSION)
    foreign = "pawl" not in root
    listed = [] if foreign else _specialist_tables(document)
    if isinstance(names := root.get("tools"), str):
        root["tools"] = [name.strip() for name in names.split(",") if name.strip()]
    if isinstance(names := root.get("tools"), list):
        root["tools"] = {"allow": names}
    standard = ("model", "provider_options", "tools", "resources")
    tables = {name: document.take(root, (name,), dict, {}) for name in standard}
    embedded = document.take_list(tables["resources"], ("resources", "embedded"), dict)
    files = Files(document, embedded, folder)

    model = _model(document, tables["model"], foreign)
    fields = {key: tables[table].pop(key, value) for key, (table, value) in _SAMPLING.items()}
    sampling = validate(document, Sampling, fields, lambda at: (_SAMPLING[str(at[0])][0], *at))
    specialists: list[Specialist] = []
    for n, table in enumerate(listed or [{"name": "default"}]):
        specialist = read_specialist(document, files, table, n, sampling)
        try:
            check_name(specialist.name, (other.name for other in specialists))
        except InputError as error:
            place = ("pawl", "specialists", n, "name")
            raise document.error(place, error.cause, error.mend or "") from None
        specialists.append(specialist)
    prompt = _prompt(document, files, tables["resources"], foreign)
    default = _allowed(document, tables["tools"], specialists[0])
    specialists[0] = default.model_copy(update={"prompt": prompt})

    if unread := files.unread():
        tables["resources"]["embedded"] = unread
    kept = {name: table for name, table in tables.items() if table} | root
    return Harness(model=model, specialists=tuple(specialists), kept=kept)


def _check_version(document: Document, table: Json, place: Place, known: int) -> None:
    name = dotted(place)
    version = document.take(table, place, int)
    if version is None or version < 1:
        where = "under [pawl]" if len(place) > 1 else "on the first line"
        cause = f"`{name}` is {'missing' if version is None else version}"
        raise document.error(place, cause, f"Write `version = {known}` {where}.")
    if version > known:
        cause = f"`{name}` is {version}, a later format than the {known} that this Pawl reads"
        raise document.error(place, cause, "Upgrade Pawl: pip install --upgrade pawl-loop")


def _specialist_tables(document: Document) -> list[Json]:
    pawl = document.take(document.root, ("pawl",), dict)
    # A later format may have keys that are unknown here, so its version is the fault to name.
    if "version" in pawl or pawl.keys() <= {"specialists"}:
        _check_version(document, pawl, ("pawl", "version"), PAWL_VERSION)
    tables = document.take_list(pawl, ("pawl", "specialists"), dict)
    for key in pawl:
        mend = "[pawl] holds `version` and [[pawl.specialists]]."
        raise document.error(("pawl", key), f"unknown key `pawl.{key}`", mend)
    return tables


def _model(document: Document, table: Json, foreign: bool) -> str:
    if "api_key" in table:
        mend = "Put the key in an environment variable, and name that with `api_key_env`."
        raise document.error(("model", "api_key"), "a harness cannot hold a secret", mend)
    key = "model" if "id" not in table and "model" in table else "id"
    if key not in table and not foreign:
        raise document.error(("model", "id"), "`model.id` is missing", "Name the base there.")
    return str(document.take(table, ("model", key), str, ""))


def _prompt(document: Document, files: Files, table: Json, foreign: bool) -> str:
    run = document.root.get("run")
    cwd = document.take(dict(run), ("run", "cwd"), str, ".") if isinstance(run, dict) else "."

    def read(name: str, key: str) -> str:
        return files.read(name, ("resources", key), read_prompt, cwd)

    def by_kind(kind: str) -> list[str]:
        """The draft's own producers embed a prompt without naming it in any key."""
        return [entry["path"] for entry in files.unread() if foreign and entry["kind"] == kind]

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
    key = "append_system_prompt_paths"
    parts += [read(name, key) for name in document.take_list(table, ("resources", key), str)]
    parts += [read(name, key) for name in by_kind("append_system_prompt")]
    return "\n\n".join(part for part in parts if part)


def _allowed(document: Document, policy: Json, default: Specialist) -> Specialist:
    """Applies the tool policy. Allowed names that nothing defines stay in it."""
    if "allow" in policy:
        allowed = dict.fromkeys(document.take_list(policy, ("tools", "allow"), str))
        if allowed:
            tools = tuple(tool for tool in default.tools if tool.name in allowed)
            defined = {tool.name for tool in tools}
            if policy.get("enabled") is False:
                cause = "`tools.enabled = false` contradicts `tools.allow`"
                raise document.error(("tools", "enabled"), cause, "Remove one.")
            if undefined := [name for name in allowed if name not in defined]:
                policy["allow"] = undefined
            return default.model_copy(update={"tools": tools})
        policy["enabled"] = False
    return default.model_copy(update={"tools": ()}) if policy.get("enabled") is False else default
