"""Real CPython under bubblewrap: the host's side of the talk with `worker`."""

import codecs
import json
import math
import os
import selectors
import socket
import time
from collections.abc import Collection
from typing import Any

from pawl.core.errors import OutageError
from pawl.sandbox import bubblewrap
from pawl.sandbox.results import HostCall, Kind, Limits, Result, stopped
from pawl.sandbox.values import MOST_SIZE, decode, encode

# JSON spells a character in up to twelve bytes.
_LONGEST_MESSAGE = 12 * MOST_SIZE
_PIECE = 1 << 16
_STARTING_SECONDS = 60
_GLANCE = 0.05


class _StoppedError(Exception):
    def __init__(self, kind: Kind) -> None:
        self.kind = kind


class CPython:
    def __init__(self, limits: Limits, seed: int) -> None:
        self._limits = limits
        self._functions: Collection[str] = ()
        self._printed = ""
        self._text = codecs.getincrementaldecoder("utf-8")("replace")
        self._patience: float = _STARTING_SECONDS
        self._deadline = math.inf
        """In the process's own processor time."""
        self._channel, theirs = socket.socketpair()
        with theirs:
            settings = theirs.fileno(), limits.memory_mb, seed
            code = f"from pawl.sandbox.worker import serve; serve{settings}"
            try:
                self._process = bubblewrap.Process(code, theirs.fileno())
            except OSError as error:
                self._channel.close()
                raise OutageError(f"bubblewrap does not start: {error}") from error
        self._output = self._process.output
        os.set_blocking(self._output.fileno(), False)
        try:
            self._receive()
        except _StoppedError:
            self.close()
            raise OutageError(f"bubblewrap does not start: {self._printed[-300:]}") from None

    def run(
        self, code: str, variables: dict[str, Any], functions: Collection[str]
    ) -> Result | HostCall:
        self._functions, self._printed, self._patience = functions, "", self._limits.patience
        self._deadline = self._process.seconds() + self._limits.seconds
        # Each variable has the room of a whole value.
        named = ["dict", *(part for k, v in variables.items() for part in (k, encode(v)))]
        return self._exchange([code, named, encode(list(functions))])

    def resume(self, value: Any, error: str | None) -> Result | HostCall:
        return self._exchange([encode(value), error])

    def close(self) -> None:
        self._process.end()
        self._channel.close()

    def _exchange(self, message: list[Any]) -> Result | HostCall:
        kind: Kind = "crash"
        try:
            self._channel.settimeout(max(self._patience, 0.001))
            self._channel.sendall(json.dumps(message).encode() + b"\n")
            match decode(json.loads(self._receive())):
                case ("done", value):
                    return Result("done", self._printed, value)
                case ("error", str(error)):
                    return Result("error", self._printed, error=error[:1100])
                case ("call", str(name), tuple(args), dict(kwargs)):
                    if name in self._functions and all(isinstance(key, str) for key in kwargs):
                        return HostCall(name, args, kwargs)
                    return self.resume(None, f"{name[:100]} cannot be called here")
                case ("memory",):
                    kind = "memory"
        except _StoppedError as stop:
            kind = stop.kind
        except TimeoutError:
            kind = "time"
        except (OSError, ValueError, RecursionError):
            pass
        return stopped(kind, self._limits, self._printed)

    def _receive(self) -> bytearray:
        line = bytearray()
        with selectors.DefaultSelector() as selector:
            selector.register(self._channel, selectors.EVENT_READ)
            selector.register(self._output, selectors.EVENT_READ)
            while not line.endswith(b"\n"):
                began = time.monotonic()
                ready = [key.fileobj for key, _ in selector.select(_GLANCE)]
                self._patience -= time.monotonic() - began
                if self._patience <= 0 or self._process.seconds() > self._deadline:
                    raise _StoppedError("time")
                if not self._read_output() and self._output in ready:
                    selector.unregister(self._output)
                if self._channel in ready:
                    if not (piece := self._channel.recv(_PIECE)):
                        raise _StoppedError("crash")
                    line += piece
                    if len(line) > _LONGEST_MESSAGE:
                        raise _StoppedError("crash")
        self._read_output()
        return line

    def _read_output(self) -> bool:
        """Takes all that has been printed so far, and says whether more can come."""
        try:
            while piece := os.read(self._output.fileno(), _PIECE):
                self._printed += self._text.decode(piece)
                if len(self._printed) > self._limits.output:
                    raise _StoppedError("output")
        except BlockingIOError:
            return True
        return False
