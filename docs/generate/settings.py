"""The page on settings, from the models of the two files and the constants that name variables."""

from collections.abc import Iterator

from docs.generate import fields
from docs.generate.markdown import link, prose, table
from docs.generate.source import attribute_docs, constant, docstring, place_of
from pawl.gate.contract import Contract
from pawl.project.config import CONFIG, CONTRACT, Config

FILES = {CONFIG: Config, CONTRACT: Contract}
VARIABLES = (
    "gate.approvals:USER_VARIABLE",
    "registry.registry:VARIABLE",
    "project.models:ENTAILMENT_VARIABLE",
    "project.trust:STATE_VARIABLE",
    "ray.connection:_ADDRESS",
    "ray.connection:_TOKEN",
    "agent.tools.variables:WORKSPACE",
)
OPENING = """
# Settings

A workspace has two files of settings, which `pawl init` writes: [`pawl.toml`](#pawltoml) and
[`contract.toml`](#contracttoml). A few [environment variables](#environment-variables) apply too.
Prompts, tools and sampling belong to the pair, and are set in [its harness](hcp.md).

```toml
# pawl.toml
[improve]
tries = 4

# contract.toml
[margins]
"slice:*" = 0.1
```

The default is what applies when a key is left out. Where none is shown, the key is then empty or
unset. The [glossary](../concepts.md#glossary) explains the terms.
"""


def page() -> Iterator[str]:
    yield OPENING
    for file, root in FILES.items():
        # A model that two tables share is described under the first.
        tables = {}
        for header, model in fields.tables_in(root):
            tables.setdefault(model, f"`{header}`")
        yield f"## {file}"
        yield prose(docstring(place_of(root)))
        yield f"Its tables are {', '.join(map(link, tables.values()))}. These keys are at its top:"
        yield table(fields.HEAD, fields.rows(root))
        for model, header in tables.items():
            yield f"### {header}"
            yield prose(docstring(place_of(model)))
            yield table(fields.HEAD, fields.rows(model))
    yield "## Environment variables"
    yield table(("Variable", "Meaning"), map(_variable, VARIABLES))


def _variable(place: str) -> tuple[str, str]:
    module, name = place.split(":")
    return f"`{constant(module, name)}`", attribute_docs(module)[name]
