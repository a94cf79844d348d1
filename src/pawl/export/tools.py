"""Finds the schemas of the tools that really run, which a harness does not hold.

They are those of the harness's Python functions and MCP servers, and of the environment.
"""

from dataclasses import dataclass

from pawl.agent.tools.actions import valid_actions
from pawl.core.errors import PawlError
from pawl.core.harness import Equipment, Specialist
from pawl.core.messages import Tool
from pawl.project.runtime import Runtime
from pawl.project.sets import load_set
from pawl.rollout.demonstrations import tool_lists
from pawl.rollout.episode import opened, users_code

FILE = "tools.json"


@dataclass(frozen=True)
class RealTools:
    """The tools that a pair is offered beside those that its harness declares."""

    tools: tuple[Tool, ...] = ()
    lost: tuple[str, ...] = ()
    """What an export cannot carry of them."""

    def of(self, specialist: Specialist) -> tuple[Tool, ...]:
        allow = specialist.allow
        return tuple(tool for tool in self.tools if allow is None or tool.name in allow)


def real_tools(runtime: Runtime, pair: str) -> RealTools:
    """Asks the pair's programs and the environment for their tools, in the order of a prompt."""
    equipment = runtime.pairs.harness(pair).equipment
    found = _of_programs(runtime, pair, equipment), _of_environment(runtime)
    named = {tool.name: tool for each in found for tool in each.tools}
    allowed = tuple(tool for name, tool in named.items() if equipment.allows(name))
    return RealTools(allowed, tuple(part for each in found for part in each.lost))


def _of_programs(runtime: Runtime, pair: str, equipment: Equipment) -> RealTools:
    if not (equipment.python or equipment.servers):
        return RealTools()
    try:
        return RealTools(runtime.toolbox(pair).tools)
    except PawlError as error:  # Such as a pair that is not trusted, or a server that is down.
        return _unread(runtime, "its Python tools and MCP servers", error)


def _of_environment(runtime: Runtime) -> RealTools:
    if not runtime.config.data.environment:
        return RealTools()
    drawn = [task for task in load_set(runtime.store, "practice") if task.instance]
    names_actions = False
    try:
        lists = tool_lists(runtime.environment, drawn)
        if drawn:
            with opened(runtime.environment, drawn[0]) as scenario, users_code("to name actions"):
                names_actions = valid_actions(scenario, lists[0]) is not None
    except PawlError as error:
        return _unread(runtime, "the environment's tools", error)
    lost = {
        "which of the environment's tools each task offers": any(e != lists[0] for e in lists),
        "the environment's valid actions": names_actions,
    }
    tools = tuple(tool for each in lists for tool in each)
    return RealTools(tools, tuple(part for part, is_lost in lost.items() if is_lost))


def _unread(runtime: Runtime, what: str, error: PawlError) -> RealTools:
    # The reason may name a path or an address, so it is not written into the export.
    runtime.progress.note(f"The schemas of {what} cannot be read: {error}")
    return RealTools(lost=(f"the schemas of {what}",))
