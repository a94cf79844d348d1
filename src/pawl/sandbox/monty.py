"""Runs code in pydantic-monty, an interpreter of most of Python that cannot reach the machine.

Monty hands each request for a file or the like to Pawl, which refuses it. The process is not
otherwise confined, so its safety is that of the interpreter. Monty lacks `yield`, `del`, subclasses
of built-in types and modules such as `heapq`, and its sets iterate in another order than CPython's.
"""

import os
import signal
import sys
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from functools import cache
from typing import Any

from pawl.core.errors import OutageError
from pawl.sandbox.results import HostCall, SandboxLimits, SandboxResult, stopped
from pawl.sandbox.values import plain

# Monty counts every import, unknown name and host call of a session.
_MOST_SUSPENSIONS = 1_000_000


@cache
def fault() -> str:
    """Returns why this sandbox cannot be used, or an empty string if it can."""
    try:
        Monty(SandboxLimits(), 0).close()
    except ImportError:
        return "pydantic-monty is not installed"
    except OutageError as error:
        return error.cause
    return ""


class Monty:
    """A `SandboxBackend` on one Monty worker process."""

    def __init__(self, limits: SandboxLimits, seed: int) -> None:
        import pydantic_monty

        self._limits = limits
        self._functions: Collection[str] = ()
        self._printed: list[str] = []
        self._room = limits.output
        self._call: Any = None
        self._open = ExitStack()
        try:
            pool = pydantic_monty.Monty(
                min_processes=0,
                max_processes=1,
                execution_clock="cpu" if sys.platform == "linux" else "wall",
                request_timeout=limits.wall_seconds,
            )
            checkout = self._open.enter_context(pool).checkout(
                limits={
                    "max_feed_duration_secs": limits.seconds,
                    "max_memory": limits.memory_mb << 20,
                    "max_suspensions": _MOST_SUSPENSIONS,
                },
                os_policy={"sleep": "zero", "random_start": {"seed": seed}},
            )
            self._session = self._open.enter_context(checkout)
        except (OSError, RuntimeError, pydantic_monty.MontyError) as error:
            self._open.close()
            raise OutageError(f"pydantic-monty does not start: {error}") from error
        self._pid = self._session.worker_pid

    def run(
        self, code: str, variables: dict[str, Any], functions: Collection[str]
    ) -> SandboxResult | HostCall:
        self._functions, self._printed, self._room = functions, [], self._limits.output
        stand_ins = {name: _stand_in(name) for name in functions}

        def start() -> Any:
            if variables:  # Apart from the code, which binds nothing if it does not parse.
                self._session.feed_run("pass", inputs=variables)
            return self._session.feed_start(
                code, external_lookup=stand_ins, print_callback=self._print
            )

        return self._drive(start)

    def resume(self, value: Any, error: str | None) -> SandboxResult | HostCall:
        def answer() -> Any:
            if error is None:
                return self._call.resume({"return_value": value})
            return self._call.resume({"exc_type": "RuntimeError", "message": error})

        return self._drive(answer)

    def close(self) -> None:
        self._open.close()

    def _drive(self, step: Callable[[], Any]) -> SandboxResult | HostCall:
        import pydantic_monty as monty

        try:
            state = step()
            while not isinstance(state, monty.MontyComplete):
                if (
                    isinstance(state, monty.FunctionSnapshot)
                    and not state.is_os_function
                    and state.function_name in self._functions
                ):
                    self._call = state
                    try:
                        arguments = plain((state.args, state.kwargs), _show)
                        return HostCall(state.function_name, *arguments)
                    except ValueError as error:
                        state = state.resume({"exc_type": "ValueError", "message": str(error)})
                else:
                    # With no mount and no handler, this refuses whatever asks for the machine.
                    state = state.resume_auto()
            result = SandboxResult("done", "".join(self._printed), plain(state.output, _show))
        except (monty.MontyError, ValueError, RuntimeError) as error:
            result = self._failure(error)
        return stopped("output", self._limits, result.printed) if self._room < 0 else result

    def _failure(self, error: Exception) -> SandboxResult:
        import pydantic_monty as monty

        printed = "".join(self._printed)
        if isinstance(error, monty.MontyCrashedError):
            return stopped("time" if error.timed_out else "crash", self._limits, printed)
        if isinstance(error, RuntimeError):
            return stopped("crash", self._limits, printed)
        if not isinstance(error, monty.MontyRuntimeError | monty.MontySyntaxError):
            return SandboxResult("error", printed, error=f"ValueError: {error}")
        text = error.display("type-msg")
        if text.startswith("MemoryError"):
            return stopped("memory", self._limits, printed)
        if text.startswith("TimeoutError") and "time limit exceeded" in text:
            return stopped("time", self._limits, printed)
        frames = error.traceback()
        place = f" (line {frames[-1].line})" if frames else ""
        return SandboxResult("error", printed, error=text[:1000] + place)

    def _print(self, stream: str, text: str) -> None:
        if self._room < 0:
            return
        self._printed.append(text[: self._room])
        self._room -= len(text)
        # An error raised here would reach the code only when it ends.
        if self._room < 0 and self._pid is not None:
            with suppress(OSError):
                os.kill(self._pid, signal.SIGTERM)


def _show(value: object) -> str:
    """Shows a value as text. An instance's `repr` would list its attributes, however large."""
    from pydantic_monty import MontyClassProxy

    return f"<{value.name} object>" if isinstance(value, MontyClassProxy) else repr(value)


def _stand_in(name: str) -> Callable[[], None]:
    """Lets the code hold a host function as a value. Monty names its calls by `__name__`."""

    def function() -> None:
        pass

    function.__name__ = name
    return function
