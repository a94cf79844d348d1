"""Lays a harness out as HCP tables and the plain files that they name.

The tables and keys that Pawl does not act on, `Harness.kept`, are merged back in.
"""

from collections.abc import Iterator

from pawl.core.errors import InputError
from pawl.core.harness import File, Harness, Specialist
from pawl.core.record import Json
from pawl.harness.hcp import resources, skills
from pawl.harness.hcp.equipment import equipment_tables, own_table
from pawl.harness.hcp.files import check_name, embedded_names, is_folder_name, normal_path
from pawl.harness.hcp.secrets import extract_secrets
from pawl.harness.hcp.templates import template_file
from pawl.harness.hcp.toml import write_toml

# How many levels down Pawl acts on each table, so that what is left is named by its own key.
_DEPTH = {"model": 1, "tools": 1, "resources": 1, "skills": 1, "env": 1, "mcp": 3, "hooks": 3}


class HarnessLayout:
    """The document and files of one harness.

    Defaults are left out, so that a new field never changes an old digest.

    `editable` spells out the few that a person is likely to change.
    """

    def __init__(self, harness: Harness, *, editable: bool) -> None:
        equipment, kept = harness.equipment, harness.kept
        self.files = [("source", file) for file in sorted(equipment.files, key=lambda f: f.path)]
        """Each with its kind."""
        self._editable, self._inherited = editable, _sampling(harness.default)
        # The draft's paths would then resolve against a folder that is not the harness's.
        self._moved = working_folder(kept) != "."
        embedded = merge_tables({"resources": {}}, kept)["resources"].get("embedded", [])
        self._taken = {name for entry in embedded for name in embedded_names(entry)}
        self._taken |= {file.path for file in equipment.files}
        names = [specialist.name for specialist in harness.specialists]
        for n, name in enumerate(names):
            check_name(name, names[:n])

        default, *others = harness.specialists
        sampling = _sampling(default)
        tables = equipment_tables(equipment, [tool.name for tool in default.tools])
        own: Json = {"id": harness.model}
        own |= {"max_tokens": sampling.pop("max_tokens")} if "max_tokens" in sampling else {}
        tables = merge_tables({"model": own, "provider_options": sampling}, tables)
        tables["resources"] = self._system_prompt(default.prompt) if self._shows(default) else {}
        specialists = [self._specialist(default, "")]
        specialists += [self._specialist(other, f"specialists/{other.name}/") for other in others]
        policy = specialists[0].get("skills", {})
        tables["skills"] = {}
        if "paths" in policy and not self._moved and "skills" not in kept:
            tables["skills"] = {"paths": policy.pop("paths")}
            specialists[0] = {key: value for key, value in specialists[0].items() if value != {}}
        pawl: Json = {"version": PAWL_VERSION, "tools": own_table(equipment)}
        pawl |= {"router": self._router(harness), "specialists": specialists}
        if equipment.app and not editable:  # The files to edit are the user's own.
            pawl["app"] = equipment.app.to_json()
        whole = merge_tables({"version": HCP_VERSION} | tables, kept)
        self.document: Json = merge_tables(
            {name: value for name, value in whole.items() if value or name not in tables},
            {"pawl": {key: value for key, value in pawl.items() if value}},
        )
        if private := extract_secrets(dict(self.document)):
            cause = f"a harness holds no URL or secret, and {next(iter(private))} would be one"
            raise InputError(cause, mend="Name an environment variable in its place, as ${NAME}.")

    def _shows(self, specialist: Specialist) -> bool:
        """Tells whether to write its prompt. Beside a template, an empty one would mislead."""
        return bool(specialist.prompt or not (specialist.template and self._editable))

    def _file(self, kind: str, path: str, text: str) -> str:
        while path in self._taken:
            path = f"pawl/{path}"
        self.files.append((kind, File.of(path, text.encode())))
        return path

    def _prompt(self, prompt: str, kind: str, folder: str) -> Json:
        if (text := resources.write_prompt(prompt)) is None:
            return {kind: prompt}
        return {f"{kind}_path": self._file(kind, f"{folder}prompt.md", text)}

    def _prompt_paths(self, prompts: dict[str, str], folder: str) -> Json:
        """Writes a file for each of an application's prompts, or none unless all can have one."""
        texts = {name: resources.write_prompt(text) for name, text in prompts.items()}
        is_distinct = len({name.lower() for name in texts}) == len(texts)
        if not (is_distinct and all(map(is_folder_name, texts)) and all(texts.values())):
            return {}
        paths = ((name, f"{folder}prompts/{name}.md", text) for name, text in texts.items())
        return {name: self._file("prompt", path, text or "") for name, path, text in paths}

    def _system_prompt(self, prompt: str) -> Json:
        if self._moved:
            return {"system_prompt": prompt}
        return self._prompt(prompt, "system_prompt", "")

    def _specialist(self, specialist: Specialist, folder: str) -> Json:
        apart = {"prompt", "tools", "examples", "constraint", "sampling", "skills", "runbook"}
        table = specialist.model_dump(mode="json", exclude_defaults=True, exclude=apart)
        if table.pop("routing", None):
            text = resources.write_routing(specialist.routing)
            table["routing_path"] = self._file("routing", f"{folder}routing.jsonl", text)
        if self._editable and (paths := self._prompt_paths(specialist.prompts, folder)):
            del table["prompts"]
            table["prompt_paths"] = paths
        if folder and self._shows(specialist):
            table |= self._prompt(specialist.prompt, "prompt", folder)
        # The portable form keeps the messages, since its bytes must not depend on a YAML writer.
        if self._editable and specialist.template and (file := template_file(specialist)):
            del table["template"]
            table.pop("template_form", None)
            table["template_input"] = specialist.template_input
            table["template_path"] = self._file("template", folder + file[0], file[1])
        if specialist.tools:
            text = resources.write_tools(specialist.tools)
            table["tools_path"] = self._file("tools", f"{folder}tools.json", text)
            if self._editable:
                table |= {"listing": specialist.listing, "spelling": specialist.spelling}
        parts = {
            "sampling": self._own_sampling(specialist) if folder else {},
            "examples": self._examples(specialist, folder),
            "constraint": self._constraint(specialist, folder),
            "skills": self._skills(specialist, folder),
            "runbook": specialist.runbook.to_json(),
        }
        if self._editable and (states := parts["runbook"].pop("states", None)):
            text = write_toml({"states": states}, {}).lstrip()
            parts["runbook"]["path"] = self._file("runbook", f"{folder}runbook.toml", text)
        return table | {name: part for name, part in parts.items() if part}

    def _router(self, harness: Harness) -> Json:
        table = harness.router.to_json()
        if "caution" in table or (self._editable and harness.specialists[1:]):
            table["caution"] = harness.router.caution + 0.0
        return table

    def _own_sampling(self, specialist: Specialist) -> Json:
        own = _sampling(specialist)
        unset = [key for key in self._inherited if key not in own]
        return own | ({"unset": unset} if unset else {})

    def _skills(self, specialist: Specialist, folder: str) -> Json:
        library = specialist.skills.library
        table = specialist.skills.model_dump(exclude_defaults=True, exclude={"library"})
        if not library:
            return table
        skills.check_library(library)
        root, names = f"{folder}skills", skills.folder_names(library)
        while any(f"{path}/".startswith(f"{root}/") for path in self._taken):
            root = f"pawl/{root}"
        for name, skill in zip(names, library, strict=True):
            for path, text in skills.write_skill(skill):
                self._file("skill", f"{root}/{name}/{path}", text)
        # Where the one path is enough, a folder that a person adds below it is a skill at once.
        whole = self._editable and names == sorted(names)
        return {"paths": [root] if whole else [f"{root}/{name}" for name in names]} | table

    def _examples(self, specialist: Specialist, folder: str) -> Json:
        examples = specialist.examples
        table: Json = {}
        if examples.pool:
            text = resources.write_examples(examples.pool)
            table["path"] = self._file("examples", f"{folder}examples.jsonl", text)
            if self._editable:
                table["shown"] = examples.shown
        return table | examples.model_dump(exclude_defaults=True, exclude={"pool"})

    def _constraint(self, specialist: Specialist, folder: str) -> Json:
        constraint = specialist.constraint
        table: Json = {"kind": constraint.kind} if self._editable else {}
        table |= constraint.model_dump(exclude_defaults=True, exclude={"json_schema"})
        if constraint.shortlist:
            table["shortlist"] = float(constraint.shortlist)
        if constraint.labels and (text := resources.write_labels(constraint.labels)):
            del table["labels"]
            table["labels_path"] = self._file("labels", f"{folder}labels.txt", text)
        if constraint.json_schema:
            text = resources.write_schema(constraint.json_schema)
            table["json_schema_path"] = self._file("schema", f"{folder}schema.json", text)
        return table


def _sampling(specialist: Specialist) -> Json:
    # Equal numbers get one spelling: 0, 0.0 and -0.0.
    given = specialist.sampling.model_dump(exclude_defaults=True)
    return {key: v + 0.0 if key in ("temperature", "top_p") else v for key, v in given.items()}


def unused_keys(harness: Harness) -> list[str]:
    """Returns the tables and keys of the harness's file that Pawl keeps but does not use."""
    return sorted(
        found
        for name, value in harness.kept.items()
        for found in _names(name, value, _DEPTH.get(name, 0))
        if found != "skills.enabled"
    )


def working_folder(kept: Json) -> str:
    """Returns `run.cwd`, which the draft's paths resolve against."""
    run = kept.get("run")
    return normal_path(str(run.get("cwd", "."))) if isinstance(run, dict) else "."


def merge_tables(own: Json, more: Json, path: str = "") -> Json:
    """Merges two tables. A key may be in both only if it is a table in both."""
    whole = dict(own)
    for key, value in more.items():
        if key not in own:
            whole[key] = value
        elif isinstance(value, dict) and isinstance(own[key], dict):
            whole[key] = merge_tables(own[key], value, f"{path}{key}.")
        else:
            cause = f"`{path}{key}` is written from the harness itself, and cannot be kept as well"
            raise InputError(cause, mend="Set it on the harness or its default specialist.")
    return whole


def _names(name: str, value: object, depth: int) -> Iterator[str]:
    if name == "resources.embedded" and isinstance(value, list):
        yield f"{name} ({', '.join(entry['path'] for entry in value)})"
    elif depth and value and isinstance(value, dict):
        for key, item in value.items():
            yield from _names(f"{name}.{key}", item, depth - 1)
    else:
        yield name


HCP_VERSION = 1
PAWL_VERSION = 1
