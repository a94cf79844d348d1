"""Tools as the turn loop sees them.

A `Toolbox` runs a harness's real tools and hooks. A `ToolPolicy` decides which of them an episode
may call, and simulates the rest. A `FunctionTool` makes a tool of a Python function, and a
`SchemaTool` of a scenario's JSON Schema.
"""

import inspect
import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, Protocol, get_type_hints

import docstring_parser
from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_jsonable_python

from pawl.agent.schemas import is_schema
from pawl.agent.tools.actions import valid_actions
from pawl.core.awaiting import awaited
from pawl.core.episodes import CallOutcome, ValidActions
from pawl.core.errors import InputError
from pawl.core.harness import HookEvent
from pawl.core.messages import Call, Tool
from pawl.core.record import Json
from pawl.core.scenarios import declared_tool, ends_itself, fault
from pawl.core.tasks import Recording, Scenario

AT_ONCE = "pawl/at_once"
"""In the `_meta` of a server's list of tools: the calls that it works on together."""

# Reading a signature takes a millisecond, and an environment's methods are bound for each episode.
_described: dict[object, tuple[Tool, Any, dict[str, inspect.Parameter]]] = {}
_MOST_DESCRIBED = 4096
_ASKING_SECONDS = 120


@dataclass(frozen=True)
class ToolResult:
    """What a call gave. A tool's own error is a result too, for the model to read."""

    text: str
    error: bool = False
    value: Any = None
    """The same as a JSON value, where the tool gave one."""
    reward: float | None = None
    """What the call earned, in an environment that rewards each step."""


@dataclass(frozen=True)
class HookDecision:
    """What the hooks of an event decided."""

    blocked: bool = False
    text: str = ""
    """For the model: why it was blocked, or else what the hooks add."""


class Toolbox(Protocol):
    """Runs a harness's real tools and hooks. No method waits for one.

    A future raises `OutageError` where a server died or hung, or a hook gave no answer. Such a
    server is started again for the next call.
    """

    @property
    def tools(self) -> tuple[Tool, ...]:
        """The tools that the harness allows."""

    @property
    def identity(self) -> str:
        """A digest of what it depends on outside the pair: addresses, variables, imported code."""

    def start(self, call: Call, seconds: float) -> Future[ToolResult]:
        """Starts a call. It runs no hook, and does not ask whether the tool is marked safe.

        A server takes one call at a time, and `seconds` count from when this one's turn comes.
        Cancelling the future withdraws a call that has not begun.
        """

    def widen(self, calls: int) -> None:
        """Lets this many calls go to a server together. If it dies, they all have an outage."""

    def hook(
        self, event: HookEvent, *, call: Call | None = None, text: str = ""
    ) -> Future[HookDecision] | None:
        """Starts an event's hooks, if any. `text` is the user's message, a result or the answer."""

    def close(self) -> None:
        """Ends every process that it started."""


class NoTools:
    """The toolbox of a harness that starts nothing."""

    tools: tuple[Tool, ...] = ()
    identity = ""

    def start(self, call: Call, seconds: float) -> Future[ToolResult]:
        done: Future[ToolResult] = Future()
        done.set_result(unknown(call))
        return done

    def widen(self, calls: int) -> None:
        pass

    def hook(self, event: HookEvent, *, call: Call | None = None, text: str = "") -> None:
        return None

    def close(self) -> None:
        pass


def unknown(call: Call) -> ToolResult:
    """Returns the result of calling a tool that does not exist."""
    return ToolResult(f"There is no tool named {call.name!r}.", error=True)


class FunctionTool:
    """A Python function as a tool, described by its signature and its docstring."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        key = (getattr(function, "__func__", function), inspect.ismethod(function))
        if (found := _described.get(key)) is None:
            if len(_described) >= _MOST_DESCRIBED:
                _described.clear()
            found = _described[key] = _describe(function)
        self.tool, self._model, self._parameters = found

    def call(self, arguments: Json, wait: Callable[[Any], Any] = awaited) -> ToolResult:
        """Calls the function. Wrong arguments and exceptions become results for the model.

        `wait` runs the coroutine of an async one.
        """
        try:
            checked = self._model.model_validate(arguments)
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, f['loc']))}: {f['msg']}" for f in error.errors())
            return ToolResult(f"Wrong arguments. {'; '.join(faults)}", error=True)
        given = [(p, getattr(checked, key)) for key, p in self._parameters.items()]
        bound = partial(
            self._function,
            *(value for p, value in given if p.kind is p.POSITIONAL_ONLY),
            **{p.name: value for p, value in given if p.kind is not p.POSITIONAL_ONLY},
        )
        return _result_of(bound, wait)


class SchemaTool:
    """A scenario's tool that is given as JSON Schema, and run by its `call_tool`."""

    def __init__(self, scenario: Scenario, given: Mapping[str, Any]) -> None:
        self._scenario, self.tool = scenario, declared_tool(scenario, given)
        if not is_schema(self.tool.parameters):
            cause = f"gives {self.tool.name} parameters that are not a valid JSON Schema"
            mend = "Find the mistake with jsonschema.Draft202012Validator.check_schema."
            raise fault(scenario, "__init__", cause, mend)

    def call(self, arguments: Json) -> ToolResult:
        """Runs a call that the loop has checked. A copy goes in, since the episode keeps it."""
        bound = partial(self._scenario.call_tool, self.tool.name, deepcopy(arguments))
        return _result_of(bound, awaited)


def _result_of(bound: Callable[[], Any], wait: Callable[[Any], Any]) -> ToolResult:
    try:
        value = wait(value) if inspect.iscoroutine(value := bound()) else value
        value = to_jsonable_python(value, fallback=str, inf_nan_mode="strings")
    except (Exception, SystemExit) as error:
        return ToolResult(f"{type(error).__name__}: {error}", error=True)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return ToolResult(text, value=value)


class _Untitled(GenerateJsonSchema):
    """Writes schemas without titles, which only repeat a name and cost tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: Json, parent_key: str | None = None) -> Json:
        return value


def _describe(function: Callable[..., Any]) -> tuple[Tool, Any, dict[str, inspect.Parameter]]:
    name = getattr(function, "__name__", type(function).__name__)
    doc = docstring_parser.parse(inspect.getdoc(function) or "")
    words = {parameter.arg_name: parameter.description for parameter in doc.params}
    try:
        hints = get_type_hints(function, include_extras=True)
        # Under aliases, since a parameter may be called `json`, `model_id` or `_id`.
        parameters = {
            f"p{n}": p
            for n, p in enumerate(inspect.signature(function).parameters.values())
            if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        }
        fields: Json = {}
        for key, p in parameters.items():
            said: Json = {"description": words[p.name]} if words.get(p.name) else {}
            default = ... if p.default is p.empty else p.default
            fields[key] = (hints.get(p.name, Any), Field(default, alias=p.name, **said))
        model = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
        schema = model.model_json_schema(schema_generator=_Untitled)
    except (PydanticUserError, NameError, TypeError, ValueError) as error:
        code = getattr(function, "__code__", None)
        raise InputError(
            f"{name} cannot be a tool: {str(error).splitlines()[0].split('. ')[0]}",
            file=code and code.co_filename,
            line=code and code.co_firstlineno,
            mend="Give its parameters types that JSON can hold, or start its name with `_`.",
        ) from None
    del schema["title"]
    return (
        Tool(name=name, description=(doc.description or "").strip(), parameters=schema),
        model,
        parameters,
    )


Mode = Literal["serve", "practise", "decide"]
"""`serve` calls real tools. `practise` calls only those marked safe. `decide` calls none, and
takes the first call as the answer."""

Guard = Callable[[str, float], AbstractContextManager[None]]
"""Wraps an environment's own code, given what it is doing and the seconds that it may take."""


@dataclass
class ToolPolicy:
    """Decides, for one episode, which calls reach real tools and which are simulated."""

    mode: Mode
    toolbox: Toolbox = field(default_factory=NoTools)
    recorded: Sequence[Recording] | None = None
    hooks: bool = True
    _functions: Sequence[FunctionTool | SchemaTool] = ()
    _faults: Mapping[str, int] = field(default_factory=dict)
    _scenario: Scenario | None = None
    _guard: Guard = lambda doing, seconds: nullcontext()
    _made: Counter[str] = field(default_factory=Counter)
    _replayed: set[int] = field(default_factory=set)

    @property
    def tools(self) -> tuple[Tool, ...]:
        return (*self.toolbox.tools, *(function.tool for function in self._functions))

    @property
    def has_client(self) -> bool:
        """Whether a call can be returned for a client to run. Environments and logs have none."""
        return not self._functions and self.recorded is None

    def enter(self, scenario: Scenario, guard: Guard) -> None:
        """Adds a scenario's tools. They act only on its own state, so they are always run."""
        self._functions = [
            SchemaTool(scenario, each) if isinstance(each, Mapping) else FunctionTool(each)
            for each in scenario.tools
        ]
        self._scenario, self._faults, self._guard = scenario, scenario.faults, guard

    @property
    def is_done(self) -> bool:
        """Whether the scenario has ended the episode."""
        if self._scenario is None or not ends_itself(self._scenario):
            return False
        with self._guard("to say whether it is done", _ASKING_SECONDS):
            return bool(awaited(self._scenario.is_terminal()))

    def valid_actions(self) -> ValidActions | None:
        """Asks the scenario which calls are valid now. None: it does not say."""
        if self._scenario is None:
            return None
        with self._guard("to list its actions", _ASKING_SECONDS):
            return valid_actions(self._scenario, [each.tool for each in self._functions])

    def runs(self, name: str) -> bool:
        """Whether this tool is run here, and not by a client."""
        return self.mode != "decide" and any(tool.name == name for tool in self.tools)

    def simulate(
        self, call: Call, safe: Sequence[str], seconds: float
    ) -> tuple[ToolResult, CallOutcome] | None:
        """Answers a call from the scenario or a recording. None means: call the real tool."""
        for function in self._functions:
            if function.tool.name == call.name:
                self._made[call.name] += 1
                if self._made[call.name] <= self._faults.get(call.name, 0):
                    return ToolResult(
                        f"{call.name} is unavailable. Try again.", error=True
                    ), "fault"
                before = self._reward_so_far()
                with self._guard(f"in {call.name}", seconds):
                    result = function.call(call.arguments)
                if before is not None and (after := self._reward_so_far()) is not None:
                    result = replace(result, reward=round(after - before, 9))
                return result, "error" if result.error else "ok"
        if (recording := self._recording(call)) is not None:
            return ToolResult(recording.result), "replayed"
        if self.runs(call.name) and (self.mode == "serve" or call.name in safe):
            return None
        return ToolResult(
            f"No result of this call of {call.name} was recorded.", True
        ), "unrecorded"

    def _reward_so_far(self) -> float | None:
        return None if self._scenario is None else self._scenario._reward_so_far()

    def _recording(self, call: Call) -> Recording | None:
        """Finds a call's recorded result. Repeats get theirs in order, and then the last again."""
        recorded = self.recorded or ()
        same = [
            n
            for n, each in enumerate(recorded)
            if (each.call.name, each.call.arguments) == (call.name, call.arguments)
        ]
        if not same:
            return None
        self._replayed.add(n := next((n for n in same if n not in self._replayed), same[-1]))
        return recorded[n]
