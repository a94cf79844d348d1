"""Lays a harness out as HCP tables, and the plain files that they name."""

from pawl.core.errors import InputError
from pawl.core.harness import Harness, Specialist
from pawl.core.record import Json
from pawl.harness.hcp import resources
from pawl.harness.hcp.files import embedded_names, normal
from pawl.harness.hcp.names import check_name

HCP_VERSION = 1
PAWL_VERSION = 1

# What reading takes out of the draft's tables, and so can never be in `Harness.kept`.
_OWN = {
    "model": ("id", "max_tokens"),
    "provider_options": ("temperature", "top_p"),
    "tools": (),
    "resources": (
        "system_prompt",
        "system_prompt_path",
        "append_system_prompts",
        "append_system_prompt_paths",
    ),
}


class Layout:
    """Defaults are left out, so that a new field never changes an old digest.

    `editable` spells out the few that a person is likely to change.
    """

    def __init__(self, harness: Harness, *, editable: bool) -> None:
        self.files: list[tuple[str, str, str]] = []
        """The kind, path and text of each."""
        self._editable = editable
        self._kept = kept = harness.kept
        _refuse_clashes(kept)
        embedded = kept.get("resources", {}).get("embedded", [])
        self._taken = {name for entry in embedded for name in embedded_names(entry)}
        names = [specialist.name for specialist in harness.specialists]
        for n, name in enumerate(names):
            check_name(name, names[:n])

        default, *others = harness.specialists
        sampling = _sampling(default)
        tables = {
            "model": {"id": harness.model, "max_tokens": sampling.pop("max_tokens")},
            "provider_options": sampling,
            "tools": self._tool_policy(default),
            "resources": self._system_prompt(default.prompt),
        }
        for name in ("model", "provider_options", "resources"):
            tables[name] |= kept.get(name, {})
        specialists = [self._specialist(default, "")]
        specialists += [self._specialist(other, f"specialists/{other.name}/") for other in others]
        self.document: Json = {
            "version": HCP_VERSION,
            **{name: table for name, table in tables.items() if table},
            **{name: value for name, value in kept.items() if name not in tables},
            "pawl": {"version": PAWL_VERSION, "specialists": specialists},
        }

    def _file(self, kind: str, path: str, text: str) -> str:
        while path in self._taken:
            path = f"pawl/{path}"
        self.files.append((kind, path, text))
        return path

    def _prompt(self, prompt: str, kind: str, folder: str) -> Json:
        if (text := resources.write_prompt(prompt)) is None:
            return {kind: prompt}
        return {f"{kind}_path": self._file(kind, f"{folder}prompt.md", text)}

    def _system_prompt(self, prompt: str) -> Json:
        run = self._kept.get("run")
        # A path would resolve against a folder that is not the harness's.
        if isinstance(run, dict) and normal(str(run.get("cwd", "."))) != ".":
            return {"system_prompt": prompt}
        return self._prompt(prompt, "system_prompt", "")

    def _tool_policy(self, default: Specialist) -> Json:
        policy = dict(self._kept.get("tools", {}))
        undefined = policy.pop("allow", [])
        names = [tool.name for tool in default.tools]
        if names and policy.get("enabled") is False:
            del policy["enabled"]
        # With no list, a tool that a person adds to tools.json is allowed at once.
        if undefined or (names and not self._editable):
            return {"allow": list(dict.fromkeys(names + undefined))} | policy
        return policy

    def _specialist(self, specialist: Specialist, folder: str) -> Json:
        apart = {"prompt", "tools", "examples", "constraint", "sampling"}
        table = specialist.model_dump(exclude_defaults=True, exclude=apart)
        if folder:
            table |= self._prompt(specialist.prompt, "prompt", folder)
        if specialist.tools:
            text = resources.write_tools(specialist.tools)
            table["tools_path"] = self._file("tools", f"{folder}tools.json", text)
            if self._editable:
                table |= {"listing": specialist.listing, "spelling": specialist.spelling}
        parts = {
            "sampling": _sampling(specialist) if folder else {},
            "examples": self._examples(specialist, folder),
            "constraint": self._constraint(specialist, folder),
        }
        return table | {name: part for name, part in parts.items() if part}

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
    sampling = specialist.sampling
    # Equal numbers get one spelling: 0, 0.0 and -0.0.
    floats = {"temperature": sampling.temperature + 0.0, "top_p": sampling.top_p + 0.0}
    return floats | sampling.model_dump(exclude_defaults=True, exclude=set(floats))


def _refuse_clashes(kept: Json) -> None:
    clashes: list[str] = [name for name in ("version", "pawl") if name in kept]
    for name, keys in _OWN.items():
        table = kept.get(name, {})
        own = isinstance(table, dict)
        clashes += [f"{name}.{key}" for key in keys if key in table] if own else [name]
    if clashes:
        cause = f"`{clashes[0]}` is written from the harness itself, and cannot be in `kept`"
        raise InputError(cause, mend="Set it on the harness or its default specialist.")
