"""The page on limits, from the constants and their docstrings. A docstring opens with its unit."""

from collections.abc import Iterator
from typing import Any

from docs.generate.markdown import table
from docs.generate.source import attribute_docs, constant

OPENING = """
# Limits

These limits are fixed. Input that exceeds one is refused with an error, unless its row says what
happens instead. The limits that you can change are among the [settings](settings.md) and in
[the harness](hcp.md#pawlspecialistslimits).
"""
# By heading, the modules with the names of their constants.
LIMITS = {
    "Files of tasks": {
        "tasks.readers.files": "MAX_FILE_BYTES MAX_TEXT_BYTES",
        "tasks.readers.rows": "MAX_ROWS",
        "tasks.readers.layouts": "MAX_COLUMNS",
        "tasks.readers.spreadsheets": "MAX_CELL",
        "tasks.readers.messages": "MAX_MESSAGES",
        "core.safe_json": "MAX_DEPTH",
        "tasks.readers.task_files": "_SAMPLE",
        "tasks.splits": "_MOST_SEALED",
        "tasks.readers.preferences": "MAX_CASES",
        "gate.guards.refusals": "MAX_REQUESTS",
        "tasks.readers.scores": "MAX_PART_BYTES",
    },
    "Scoring": {
        "tasks.checkers.function": "SECONDS _LONGEST_FEEDBACK",
        "tasks.checkers.text": "SECONDS MOST_STEPS MOST_DEPTH",
        "tasks.checkers.mathematics": "LONGEST_RESULT",
        "tasks.checkers.symbolic": "SECONDS _MOST_BYTES",
        "tasks.checkers.unit_tests": "MOST_CHARACTERS LIMITS MOST_MESSAGES",
        "sandbox.values": "MOST_DEPTH MOST_SIZE",
        "rollout.rubric": "_MOST_CRITERIA",
        "rollout.contradictions": "_MOST_SENTENCES",
        "pipeline.evaluate": "MOST_REPEATS",
    },
    "Environments, applications and your own code": {
        "tasks.environments": "MOST_TASKS MOST_DIFFICULTIES SECONDS",
        "rollout.episode": "_ENVIRONMENT_SECONDS",
        "agent.tools.actions": "MOST_ACTIONS",
        "tasks.scenario_state": "MOST_VALUES",
        "app.source": "MAX_FILES",
        "app.processes": "MAX_MESSAGE",
        "app.pool": "_LOADING_SECONDS",
        "pipeline.extensions": "_SECONDS _MOST_PROPOSALS",
    },
    "The harness and the agent": {
        "harness.hcp.text": "MAX_BYTES",
        "harness.hcp.files": "MAX_FILES",
        "core.toml": "MAX_DEPTH",
        "harness.hcp.skills": "MAX_CHARACTERS",
        "improve.example_pool": "MAX_POOL MAX_EPISODES MAX_CHARACTERS",
        "core.quotes": "MAX_QUOTABLE",
        "agent.tools.mcp_toolbox": "START_SECONDS MAX_TOOLS MAX_CHARACTERS",
        "agent.tools.hooks": "MAX_OUTPUT",
        "agent.loop": "_MAX_CALLS_FROM_CODE",
        "agent.retrieval": "MAX_MEMORY",
        "project.memory": "_MOST_TOOLS",
        "store.users": "MAX_SNAPSHOT_BYTES",
        "genui.surfaces": "MOST_CHARACTERS",
        "genui.outlines": "MOST_WIDGETS MOST_DEPTH",
    },
    "The server": {
        "openai_api.parameters": "MAX_MESSAGES MAX_TOOLS MAX_SCHEMA MAX_VARIABLES "
        "THINKING_FOR_EFFORT",
        "core.safe_json": "MAX_DEPTH",
        "core.users": "_MAX_NAME",
        "server.guard": "BODY_SECONDS",
        "server.runner": "HEADER_SECONDS READ_SECONDS _FILES",
        "server.streaming": "_KEEP_ALIVE_SECONDS",
        "serving.responses": "MAX_TURNS _RECENT _RECENT_SECONDS",
        "serving.provider_fields": "_SECONDS",
        "online.episodes": "SECONDS",
        "online.recorder": "MAX_CHARACTERS MAX_CORRECTION MAX_COMMENT",
        "online.users": "_LATEST _SHOWN",
    },
    "Registries, clusters and reports": {
        "registry.registry": "MAX_FILE MAX_CARD",
        "ray.bundles": "MOST_BYTES",
        "backends.servers.llama": "_MAX_CONTEXT _MAX_OTHER_ADAPTERS",
        "report.report": "MOST_BYTES",
    },
}
_BYTES = {"GiB": 2**30, "MiB": 2**20, "KiB": 2**10}


def page() -> Iterator[str]:
    yield OPENING
    for heading, modules in LIMITS.items():
        rows = [_row(module, name) for module, names in modules.items() for name in names.split()]
        yield f"## {heading}"
        yield table(("At most", "Of what"), rows)


def _row(module: str, name: str) -> tuple[str, str]:
    meaning, value = attribute_docs(module)[name], constant(module, name)
    for unit, size in _BYTES.items() if meaning.startswith("Bytes") else ():
        if value % size == 0:
            return f"{value // size:,} {unit}", meaning
    return _number(value), meaning


def _number(value: Any) -> str:
    if isinstance(value, dict):
        return "; ".join(f"`{key}` {_number(each)}" for key, each in value.items())
    return f"{value:,}".removesuffix(".0")
