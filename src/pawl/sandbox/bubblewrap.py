"""Runs real CPython under bubblewrap, where it sees its own library and nothing else.

The process has its own namespaces and no capabilities. The interpreter, the standard library and
the system's library folders are read-only, and it can write no file. It shares the machine's
kernel. The seccomp filter for ARM64 has not been run.
"""

import codecs
import json
import math
import os
import platform
import selectors
import shutil
import signal
import socket
import struct
import subprocess
import sys
import sysconfig
import time
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from pawl.core.errors import OutageError
from pawl.sandbox.results import HostCall, Kind, SandboxLimits, SandboxResult, stopped
from pawl.sandbox.values import MOST_SIZE, decode, encode

# The calls that would get round a limit on one process's memory, or open a socket: clone, clone3,
# fork, vfork, memfd_create, memfd_secret, shmget, msgget, semget, unshare, io_uring_setup, socket.
_DENIED = {
    "x86_64": (0xC000003E, (56, 435, 57, 58, 319, 447, 29, 68, 64, 272, 425, 41)),
    "aarch64": (0xC00000B7, (220, 435, 279, 447, 194, 186, 190, 97, 425, 198)),
}
_SYSTEM_LIBRARIES = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache")

# JSON spells a character in up to twelve bytes.
_LONGEST_MESSAGE = 12 * MOST_SIZE
_READ_BYTES = 1 << 16
_STARTING_SECONDS = 60
_POLL_SECONDS = 0.05


@cache
def fault() -> str:
    """Returns why this sandbox cannot be used, or an empty string if it can."""
    if sys.platform != "linux" or shutil.which("bwrap") is None:
        return "bubblewrap is not installed"
    if platform.machine() not in _DENIED:
        return f"bubblewrap is used on {' and '.join(_DENIED)} only"
    try:
        process = SandboxProcess("import pawl.sandbox.worker")
    except OSError as error:
        return f"bubblewrap does not start: {error}"
    said = process.output.read().decode(errors="replace").strip()
    process.end()
    return f"bubblewrap does not start: {said[-300:]}" if said else ""


class CPython:
    """A `SandboxBackend` that exchanges lines of JSON with `worker` inside the sandbox."""

    def __init__(self, limits: SandboxLimits, seed: int) -> None:
        self._limits = limits
        self._functions: Collection[str] = ()
        self._printed = ""
        self._text = codecs.getincrementaldecoder("utf-8")("replace")
        self._wall_seconds_left: float = _STARTING_SECONDS
        self._deadline = math.inf
        """In the process's own processor time."""
        self._channel, theirs = socket.socketpair()
        with theirs:
            settings = theirs.fileno(), limits.memory_mb, seed
            code = f"from pawl.sandbox.worker import serve; serve{settings}"
            try:
                self._process = SandboxProcess(code, theirs.fileno())
            except OSError as error:
                self._channel.close()
                raise OutageError(f"bubblewrap does not start: {error}") from error
        self._output = self._process.output
        os.set_blocking(self._output.fileno(), False)
        try:
            self._receive()
        except _LimitError:
            self.close()
            raise OutageError(f"bubblewrap does not start: {self._printed[-300:]}") from None

    def run(
        self, code: str, variables: dict[str, Any], functions: Collection[str]
    ) -> SandboxResult | HostCall:
        self._functions, self._printed, self._wall_seconds_left = (
            functions,
            "",
            self._limits.wall_seconds,
        )
        self._deadline = self._process.seconds() + self._limits.seconds
        # Each variable has the room of a whole value.
        named = ["dict", *(part for k, v in variables.items() for part in (k, encode(v)))]
        return self._exchange([code, named, encode(list(functions))])

    def resume(self, value: Any, error: str | None) -> SandboxResult | HostCall:
        return self._exchange([encode(value), error])

    def close(self) -> None:
        self._process.end()
        self._channel.close()

    def _exchange(self, message: list[Any]) -> SandboxResult | HostCall:
        kind: Kind = "crash"
        try:
            self._channel.settimeout(max(self._wall_seconds_left, 0.001))
            self._channel.sendall(json.dumps(message).encode() + b"\n")
            match decode(json.loads(self._receive())):
                case ("done", value):
                    return SandboxResult("done", self._printed, value)
                case ("error", str(error)):
                    return SandboxResult("error", self._printed, error=error[:1100])
                case ("call", str(name), tuple(args), dict(kwargs)):
                    if name in self._functions and all(isinstance(key, str) for key in kwargs):
                        return HostCall(name, args, kwargs)
                    return self.resume(None, f"{name[:100]} cannot be called here")
                case ("memory",):
                    kind = "memory"
        except _LimitError as stop:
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
                ready = [key.fileobj for key, _ in selector.select(_POLL_SECONDS)]
                self._wall_seconds_left -= time.monotonic() - began
                if self._wall_seconds_left <= 0 or self._process.seconds() > self._deadline:
                    raise _LimitError("time")
                if not self._read_output() and self._output in ready:
                    selector.unregister(self._output)
                if self._channel in ready:
                    if not (piece := self._channel.recv(_READ_BYTES)):
                        raise _LimitError("crash")
                    line += piece
                    if len(line) > _LONGEST_MESSAGE:
                        raise _LimitError("crash")
        self._read_output()
        return line

    def _read_output(self) -> bool:
        """Takes all that has been printed so far, and returns whether more can come."""
        try:
            while piece := os.read(self._output.fileno(), _READ_BYTES):
                self._printed += self._text.decode(piece)
                if len(self._printed) > self._limits.output:
                    raise _LimitError("output")
        except BlockingIOError:
            return True
        return False


class _LimitError(Exception):
    def __init__(self, kind: Kind) -> None:
        self.kind = kind


class SandboxProcess:
    """A sandboxed Python that runs `code`, which can import this package and use `descriptors`.

    It needs no supervisor: bubblewrap dies with its parent, and the code cannot start processes.
    """

    def __init__(self, code: str, *descriptors: int) -> None:
        (rules, rules_end), (facts, facts_end) = os.pipe(), os.pipe()
        with os.fdopen(rules_end, "wb") as file:
            file.write(_filter())
        with os.fdopen(facts, "rb") as info:
            try:
                self._outer = subprocess.Popen(
                    _command(code, "--seccomp", str(rules), "--info-fd", str(facts_end)),
                    # A fixed hash seed gives a set the same order in every run.
                    env={"PYTHONPATH": "/code", "PYTHONHASHSEED": "0"},
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    pass_fds=(rules, facts_end, *descriptors),
                    start_new_session=True,
                )
            finally:
                os.close(rules)
                os.close(facts_end)
            self._pid: int = json.loads(info.read() or "{}").get("child-pid", self._outer.pid)
        assert self._outer.stdout is not None
        self.output = self._outer.stdout
        """All that it prints, on either stream."""

    def seconds(self) -> float:
        """Returns the processor time that it has used, which it cannot hide or reset."""
        try:
            fields = Path(f"/proc/{self._pid}/stat").read_bytes().rpartition(b")")[2].split()
        except OSError:
            return 0
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def end(self) -> None:
        """Ends the inner process, so that bubblewrap reaps it and leaves no zombie."""
        if self._outer.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)
        self._outer.wait()
        self.output.close()


def _command(code: str, *options: str) -> list[str]:
    python = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
    library = Path(sysconfig.get_path("stdlib")).resolve()
    shared = sorted(library.parent.glob("*.so*")) if library.parent != Path("/usr/lib") else []
    command = [shutil.which("bwrap") or "bwrap", "--unshare-all", "--cap-drop", "ALL"]
    command += ["--as-pid-1", "--die-with-parent", "--new-session", "--hostname", "sandbox"]
    for path in (*_SYSTEM_LIBRARIES, python, library, *shared):
        command += ["--ro-bind-try", str(path), str(path)]
    if (packages := library / "site-packages").is_dir():
        command += ["--tmpfs", str(packages), "--remount-ro", str(packages)]
    command += ["--ro-bind", str(Path(__file__).parent), "/code/pawl/sandbox"]
    command += ["--dev-bind", "/dev/null", "/dev/null", "--remount-ro", "/", "--chdir", "/"]
    return [*command, *options, str(python), "-S", "-B", "-X", "utf8", "-c", code]


def _filter() -> bytes:
    """Builds the seccomp program.

    It is classic BPF, in which a row is (operation, skip if true, if false, value).
    """
    architecture, denied = _DENIED[platform.machine()]
    load, equal, at_least, give = 0x20, 0x15, 0x35, 0x06
    allow, refuse = 0x7FFF0000, 0x00050001
    rows = [
        (load, 0, 0, 4),
        (equal, 0, len(denied) + 3, architecture),
        (load, 0, 0, 0),
        (at_least, len(denied) + 1, 0, 0x40000000),  # The x32 calls have other numbers.
        *((equal, len(denied) - place, 0, call) for place, call in enumerate(denied)),
        (give, 0, 0, allow),
        (give, 0, 0, refuse),
    ]
    return b"".join(struct.pack("HBBI", *row) for row in rows)
