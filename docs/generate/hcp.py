"""The page on the harness's file, from its models and the docstrings of its readers."""

from collections.abc import Iterator

from pydantic import BaseModel

from docs.generate import fields
from docs.generate.markdown import entries, prose, table
from docs.generate.source import details, docstring, field_docs, place_of
from pawl.core import harness
from pawl.harness.hcp.equipment import _Tools
from pawl.harness.hcp.reader import _SAMPLING, FILE_KEYS

OPENING = """
# The harness file (HCP)

A harness is everything in a pair but its weights. It is stored in the Harness Configuration
Protocol (HCP), a TOML format whose public draft is `spec/hcp-RFC.md` in the GitHub repository
trotsky1997/ra. The draft's tables describe the default specialist, and what Pawl adds is under
`[pawl]`. This `harness/hcp.toml` sorts text into labels:

```toml
version = 1

[model]
id = "HuggingFaceTB/SmolLM2-135M-Instruct"
max_tokens = 32

[resources]
system_prompt_path = "prompt.md"

[pawl]
version = 1

[[pawl.specialists]]
name = "default"
examples = { path = "examples.jsonl", shown = 3 }
constraint = { kind = "labels", labels_path = "labels.txt" }
```

In a workspace the harness is a folder, and `pawl commit` makes a candidate of your edits. Reading a
harness runs nothing. Under `[pawl]`, an unknown key is an error. Elsewhere it is kept unchanged,
and `commit` and `import` tell you that it is not run.

[Agents](../guides/agents.md) shows how the parts work together.
"""
_READERS = (
    "reader:read_harness",
    "reader:_read_system_prompt",
    "reader:_read_default_skills",
    "equipment:_read_allowed_tools",
    "equipment:gather_servers",
    "reader:_check_workspace",
)
_PROVIDER = {
    "name": "model.provider",
    **{key: f"model.{key}" for key in ("api", "base_url_env", "api_key_env", "context_window")},
    **{key: f"provider_options.{key}" for key in ("tool_choice", "parallel_tool_calls")},
    "options": "provider_options",
}
_OF_A_SPECIALIST = {
    "[pawl.specialists.sampling]": harness.Sampling,
    "[pawl.specialists.examples]": harness.Examples,
    "[pawl.specialists.constraint]": harness.Constraint,
    "[pawl.specialists.limits]": harness.TurnLimits,
    "[pawl.specialists.context]": harness.ContextPolicy,
    "[pawl.specialists.repl]": harness.Repl,
    "[pawl.specialists.memory]": harness.MemoryPolicy,
    "[pawl.specialists.skills]": harness.Skills,
    "[pawl.specialists.runbook]": harness.Runbook,
    "[[pawl.specialists.runbook.states]]": harness.State,
    "[[pawl.specialists.runbook.states.exits]]": harness.Exit,
}


def page() -> Iterator[str]:
    yield OPENING
    yield "## The draft's tables"
    yield table(("Key", "Meaning"), (row for each in _READERS for row in _keys_read_by(each)))
    yield "### `[model]` and `[provider_options]`"
    rows = [
        *_untyped(_keys_read_by("reader:_read_model_id")),
        *fields.rows(harness.Sampling, {key: f"{at}.{key}" for key, at in _SAMPLING.items()}),
        *fields.rows(harness.Provider, _PROVIDER),
    ]
    yield table(fields.HEAD, sorted(rows, key=lambda row: not row[0].startswith("`model")))
    yield from _section("[mcp.servers.NAME]", harness.McpServer, "equipment:_read_server")
    yield from _section("[hooks.EVENT.NAME]", harness.Hook)
    yield from _section("[env]", harness.Env)
    yield "## Pawl's tables"
    yield from _section("[[pawl.specialists]]", harness.Specialist)
    for header, model in _OF_A_SPECIALIST.items():
        yield from _section(header, model)
    yield from _section("[pawl.tools]", _Tools)
    yield from _section("[pawl.router]", harness.Routing)
    yield from _section("[pawl.app]", harness.App)
    yield "## Files"
    yield prose(details("harness.hcp.storage"))
    yield from _file("examples.jsonl", harness.Example, "input answer messages variables")
    yield from _file("SKILL.md", harness.Skill, "name description steps")
    yield "## URLs and secrets"
    yield prose(details("harness.hcp.secrets"))


def _section(header: str, model: type[BaseModel], reader: str = "") -> Iterator[str]:
    others = [(f"`{key}`", meaning) for key, meaning in FILE_KEYS.get(model, {}).items()]
    others += _keys_read_by(reader) if reader else []
    yield f"### `{header}`"
    yield prose(docstring(place_of(model)), "Event")
    yield table(fields.HEAD, [*fields.rows(model), *_untyped(others)])


def _file(name: str, model: type[BaseModel], keys: str) -> Iterator[str]:
    yield f"### `{name}`"
    yield prose(docstring(place_of(model)))
    yield table(("Key", "Meaning"), [(f"`{key}`", field_docs(model)[key]) for key in keys.split()])


def _keys_read_by(function: str) -> list[tuple[str, str]]:
    return entries(details(f"harness.hcp.{function}"))


def _untyped(keys: list[tuple[str, str]]) -> list[tuple[str, ...]]:
    return [(key, "", "", meaning) for key, meaning in keys]
