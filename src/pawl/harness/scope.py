"""Finds which parts of a harness a candidate changes, and which changes need a person's approval.

A change needs approval if it lets the agent do something that it could not do before. In doubt, it
does.
"""

import json
from collections.abc import Iterator, Mapping
from functools import partial

from pawl.core.harness import Equipment, Exit, Harness, Runbook, Specialist
from pawl.core.record import Record

_ANSWER_ONLY = {"name", "context_window", "tool_choice", "parallel_tool_calls"}
# Only a person changes an application, and it runs only once they have trusted it.
_KNOWN = {"python", "servers", "hooks", "files", "env", "allow", "safe", "provider", "app"}
_STATE_KNOWN = {"name", "instructions", "tools", "exits", "speaks", "replies", "skill"}


def changed_parts(before: Harness, after: Harness) -> set[str]:
    """Returns the names, from `PARTS`, of the parts that differ.

    A specialist that is added or removed changes `specialists`, and each part in which it is not
    blank.
    """
    parts = {*_changed(before, after), *_changed(before.equipment, after.equipment)}
    old, new = ({s.name: s for s in harness.specialists} for harness in (before, after))
    if list(old) != list(new):
        parts.add("specialists")
    for name in old | new:
        blank = Specialist(name=name, sampling=before.default.sampling)
        parts.update(_changed(old.get(name, blank), new.get(name, blank)))
    return parts


def wider_rights(before: Harness, after: Harness) -> list[str]:
    """Describes each change that lets the agent do more, or that touches a safeguard."""
    found = list(equipment_rights(before.equipment, after.equipment))
    old = {specialist.name: specialist for specialist in before.specialists}
    for specialist in after.specialists:
        # What a new specialist now answers, the default one answered before.
        changes = specialist_rights(old.get(specialist.name, before.default), specialist)
        whose = f"{specialist.name}: " if len(after.specialists) > 1 else ""
        found += [whose + change for change in changes]
    if after.default.name != before.default.name and after.default.name in old:
        changes = specialist_rights(before.default, after.default)
        found += [f"with {after.default.name} as the default: {change}" for change in changes]
    return found


def _changed(before: Record, after: Record) -> Iterator[str]:
    for field in type(before).model_fields.keys() - _NESTED:
        if getattr(before, field) is getattr(after, field):
            continue
        # As text, because the order of a schema's keys reaches the model.
        old, new = (r.model_dump(include={field}, exclude_defaults=True) for r in (before, after))
        spell = partial(json.dumps, default=str, sort_keys=field == "kept")
        if spell(old) != spell(new):
            yield _PART_OF.get(field, field)


def equipment_rights(before: Equipment, after: Equipment) -> Iterator[str]:
    """Yields the wider rights that come from tools, servers, hooks, files and variables."""
    yield from (
        f"the functions of {p} become tools" for p in after.python if p not in before.python
    )
    yield from _compare(
        "the MCP server", *({s.name: s for s in e.servers} for e in (before, after))
    )
    old, new = ({f"{h.event}.{h.name}": h for h in e.hooks} for e in (before, after))
    yield from _compare("the hook", old, new)
    yield from (f"the hook {name} is removed" for name in old if name not in new)
    if old == new and list(old) != list(new):
        yield "the hooks run in another order"
    files = [{file.path: file for file in e.files} for e in (before, after)]
    yield from _compare("the source file", *files)
    if after.starts_anything:
        yield from (f"the source file {p} is removed" for p in files[0] if p not in files[1])
    yield from _env(before, after)
    if before.allow is not None and after.allow is None:
        yield "every tool is allowed, where a list limited them"
    yield from (f"the tool {t} is allowed" for t in after.allow or () if not before.allows(t))
    yield from (f"the tool {t} is marked safe" for t in after.safe if t not in before.safe)
    was, now = (e.provider.model_dump(exclude=_ANSWER_ONLY) for e in (before, after))
    yield from (f"the provider's {key} is changed" for key in was if was[key] != now[key])
    for field in sorted(Equipment.model_fields.keys() - _KNOWN):
        if getattr(before, field) != getattr(after, field):
            yield f"the equipment's {field} is changed"


def specialist_rights(before: Specialist, after: Specialist) -> Iterator[str]:
    """Yields the wider rights that come from one specialist's settings."""
    tools = ({tool.name: _bare(tool.parameters) for tool in s.tools} for s in (before, after))
    yield from _compare("the tool", *tools)
    if before.allow is not None and after.allow is None:
        yield "it may use every tool, where a list limited them"
    elif before.allow is not None:
        yield from (f"it may use {t}" for t in after.allow or () if t not in before.allow)
    if after.repl.enabled:
        if not before.repl.enabled:
            yield "the REPL is turned on"
        if after.repl.saving > before.repl.saving:
            yield "the agent may save functions as tools"
        if after.repl.subagents > before.repl.subagents:
            yield "the agent may call more subagents"
    saved = ({tool.name: tool.source for tool in s.repl.tools} for s in (before, after))
    yield from _compare("the shared function", *saved)
    if after.memory.enabled > before.memory.enabled:
        yield "memory is turned on"
    elif after.memory.enabled and after.memory.writes not in (before.memory.writes, "none"):
        yield "more is written to memory"
    for limit, most in after.limits:
        if most > getattr(before.limits, limit):
            yield f"the limit on {limit} rises from {getattr(before.limits, limit):g} to {most:g}"
    yield from _runbook(before.runbook, after.runbook)


def _compare(what: str, old: Mapping[str, object], new: Mapping[str, object]) -> Iterator[str]:
    for name, value in new.items():
        if name not in old or old[name] != value:
            yield f"{what} {name} is {'changed' if name in old else 'new'}"


def _bare(schema: object) -> object:
    """Returns a schema without the words that only describe it."""
    if not isinstance(schema, dict):
        return schema
    words = {key for key in ("description", "title") if isinstance(schema.get(key), str)}
    return {key: _bare(value) for key, value in schema.items() if key not in words}


def _env(before: Equipment, after: Equipment) -> Iterator[str]:
    old, new = (
        dict.fromkeys((*e.env.required, *e.env.optional, *e.env.passthrough)) | e.env.set
        for e in (before, after)
    )
    yield from _compare("the environment variable", old, new)
    # A variable that is taken away may have been a safeguard, such as READ_ONLY.
    yield from (f"the environment variable {name} is removed" for name in old if name not in new)
    if (before.env.files, before.env.override) != (after.env.files, after.env.override):
        yield "environment variables come from other files"


def _runbook(before: Runbook, after: Runbook) -> Iterator[str]:
    if not before.states:
        return
    if not after.states:
        yield "the runbook is removed"
        return
    if after.states[0].name != before.states[0].name:
        yield f"the runbook starts in {after.states[0].name}, not {before.states[0].name}"
    old = {state.name: state for state in before.states}
    for state in after.states:
        where = f"the runbook's state {state.name}"
        if (was := old.get(state.name)) is None:
            yield f"{where} is new"
            continue
        yield from (f"{where} allows {tool}" for tool in state.tools if tool not in was.tools)
        if not _as_strict(was.exits, state.exits):
            yield f"{where} has a check that is loosened, changed or removed"
        freer = was.replies and not (state.replies and set(state.replies) <= set(was.replies))
        if state.may_speak and (freer or not was.may_speak):
            yield f"{where} lets the agent say more"
        if was.model_dump(exclude=_STATE_KNOWN) != state.model_dump(exclude=_STATE_KNOWN):
            yield f"{where} has another rule"


def _as_strict(before: tuple[Exit, ...], after: tuple[Exit, ...]) -> bool:
    """Returns whether a state's exits are at least as strict as before.

    Only the last can be tightened, since what an earlier exit lets by reaches the next.
    """
    if len(before) != len(after) or before[:-1] != after[:-1]:
        return False
    return all(getattr(after[-1], key) == v for way in before[-1:] for key, v in way if v)


# A field that is not named here is a part of its own, so a later one cannot escape.
_PART_OF = {
    "name": "specialists",
    "description": "specialists",
    "routing": "router",
    "listing": "tools",
    "spelling": "tools",
    "python": "tools",
    "servers": "tools",
    "files": "tools",
    "allow": "tools",
    "safe": "tools",
    "provider": "model",
    "prompts": "prompt",
    "thinking_tokens": "sampling",
    "template": "prompt",
    "template_input": "prompt",
    "template_form": "prompt",
}
_NESTED = {"specialists", "equipment"}

PARTS: tuple[str, ...] = tuple(
    dict.fromkeys(
        _PART_OF.get(field, field)
        for cls in (Harness, Specialist, Equipment)
        for field in cls.model_fields
        if field not in _NESTED
    )
)
