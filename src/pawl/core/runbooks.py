"""A runbook: the state machine that the runtime holds an agent to."""

import ast
import builtins
import re
from functools import lru_cache
from typing import Self

from pydantic import field_validator, model_validator

from pawl.core.record import Record


class Exit(Record):
    """A way out of a state, and its check. Every part of the check that is given must hold."""

    to: str
    called: str = ""
    """This tool has just been called, and gave no error."""
    result: str = ""
    """A regular expression found in the result of the call just made."""
    said: str = ""
    """A regular expression found in the last thing that the user said."""
    holds: str = ""
    """A Python expression of `arguments`, `result` and `said`, run in the sandbox."""

    @field_validator("result", "said")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        try:
            re.compile(pattern)
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from None
        return pattern

    @field_validator("holds")
    @classmethod
    def _parses(cls, expression: str) -> str:
        try:
            unknown = _names_read(expression) - {"arguments", "result", "said", *dir(builtins)}
        except (SyntaxError, RecursionError, MemoryError) as error:
            raise ValueError(f"not a Python expression: {error}") from None
        if unknown:  # It would raise, and so let every call through to the next exit.
            raise ValueError(f"a check can read arguments, result and said, not {min(unknown)}")
        return expression

    @model_validator(mode="after")
    def _has_a_check(self) -> Self:
        if not (self.called or self.result or self.said or self.holds):
            raise ValueError("an exit needs a check: called, result, said or holds")
        return self

    @property
    def reads_a_call(self) -> bool:
        return bool(self.called or self.result or _names_read(self.holds) & {"arguments", "result"})

    @property
    def reads_the_user(self) -> bool:
        return bool(self.said) or "said" in _names_read(self.holds)


@lru_cache(maxsize=1024)
def _names_read(expression: str) -> frozenset[str]:
    """Those that the expression does not bind itself."""
    nodes = list(ast.walk(ast.parse(expression.strip() or "0", mode="eval")))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    bound = {node.arg for node in nodes if isinstance(node, ast.arg)}
    bound |= {name.id for name in names if isinstance(name.ctx, ast.Store)}
    return frozenset(name.id for name in names if name.id not in bound)


class State(Record):
    name: str
    instructions: str = ""
    tools: tuple[str, ...] = ()
    """The only tools that are shown, and the only ones that run."""
    exits: tuple[Exit, ...] = ()
    """Tried in order after each call and each thing that the user says. One is taken at most."""
    speaks: bool = False
    """Whether the agent may answer in words here. It always may with no tools or no exits."""
    replies: tuple[str, ...] = ()
    """If any are given, words must be one of these."""
    skill: str = ""
    """Loaded on the way in."""

    @property
    def may_speak(self) -> bool:
        return self.speaks or bool(self.replies) or not (self.tools and self.exits)


class Runbook(Record):
    states: tuple[State, ...] = ()
    """An episode starts in the first."""

    @model_validator(mode="after")
    def _is_connected(self) -> Self:
        names = [state.name for state in self.states]
        for state in self.states:
            if names.count(state.name) > 1:
                raise ValueError(f"two states are named {state.name}")
            for way in state.exits:
                if way.to not in names:
                    raise ValueError(f"{state.name} has an exit to {way.to}, which is no state")
                if way.called and way.called not in state.tools:
                    raise ValueError(f"{state.name} waits for {way.called}, but does not allow it")
        return self
