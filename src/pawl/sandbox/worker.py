"""Runs inside bubblewrap, with the standard library alone. The host trusts nothing that it says."""

import ast
import json
import os
import random
import resource
import sys
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

from pawl.sandbox.values import decode, encode

_FILE = "<code>"


class _Channel:
    def __init__(self, descriptor: int) -> None:
        self._incoming = os.fdopen(descriptor, "rb")
        self._outgoing = os.fdopen(descriptor, "wb", closefd=False)
        self._streams = sys.stdout, sys.stderr

    def ask(self, *message: object) -> Any:
        line = json.dumps(encode(message)).encode() + b"\n"
        for stream in self._streams:
            if not stream.closed:
                stream.flush()
        self._outgoing.write(line)
        self._outgoing.flush()
        if not (reply := self._incoming.readline()):
            os._exit(0)
        return [decode(part) for part in json.loads(reply)]


def serve(descriptor: int, memory_mb: int, seed: int) -> None:
    # The interpreter's own libraries take about 32 MB of address space.
    memory = (memory_mb + 32) << 20
    for limit, most in (("AS", memory), ("NOFILE", 64), ("FSIZE", 0), ("CORE", 0)):
        resource.setrlimit(getattr(resource, f"RLIMIT_{limit}"), (most, most))
    os.environ.clear()
    random.seed(seed)
    vars(time)["sleep"] = lambda seconds: None
    channel = _Channel(descriptor)
    sys.modules["__main__"] = module = ModuleType("__main__")
    names = vars(module)
    outcome: tuple[object, ...] = ("ready",)
    while True:
        try:
            code, variables, functions = channel.ask(*outcome)
        except ValueError as error:
            outcome = ("error", f"ValueError: {error}")
            continue
        names.update(variables)
        for name in functions:
            names.setdefault(name, _host_function(name, channel))
        outcome = _run(code, names)


def _run(code: str, names: dict[str, Any]) -> tuple[object, ...]:
    try:
        tree = ast.parse(code, _FILE)
        last = tree.body[-1] if tree.body else None
        if isinstance(last, ast.Expr):
            tree.body.pop()
        exec(compile(tree, _FILE, "exec"), names)
        if isinstance(last, ast.Expr):
            return "done", eval(compile(ast.Expression(last.value), _FILE, "eval"), names)
        return "done", None
    except MemoryError:
        names.clear()
        return ("memory",)
    except BaseException as error:
        return "error", _describe(error)


def _describe(error: BaseException) -> str:
    line, text = (error.lineno, error.msg) if isinstance(error, SyntaxError) else (None, str(error))
    trace = error.__traceback__
    while trace is not None:
        if trace.tb_frame.f_code.co_filename == _FILE:
            line = trace.tb_lineno
        trace = trace.tb_next
    named = f"{type(error).__name__}: {text}" if text else type(error).__name__
    return named[:1000] + (f" (line {line})" if line else "")


def _host_function(name: str, channel: _Channel) -> Callable[..., Any]:
    def function(*args: object, **kwargs: object) -> Any:
        value, error = channel.ask("call", name, args, kwargs)
        if error is not None:
            raise RuntimeError(error)
        return value

    return function
