"""Starts child processes so that none of them, or of their descendants, outlives Pawl.

A command runs under a small supervisor process, which is this file run by its path (so it imports
nothing of Pawl): `supervisor.py PARENT SCRATCH COMMAND...`. The supervisor ends the command's
whole process tree when the command exits, when it is told to stop, and when its parent is gone,
even by SIGKILL. It passes on the standard streams and the exit code. Only POSIX has a supervisor.

A descendant that leaves the process group is ended on Linux, and escapes on macOS.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

GRACE = 0.3
"""The seconds between SIGTERM and SIGKILL."""
_POLL_SECONDS = 0.2
_SET_CHILD_SUBREAPER = 36


class SupervisedProcess(subprocess.Popen[bytes]):
    """A `Popen` under a supervisor. Its `pid` is the supervisor's.

    It has a session of its own, so Ctrl-C reaches only Pawl, which ends its children in order.
    The folder `scratch` is removed after the last of the processes has ended.
    """

    def __init__(self, command: Sequence[str], *, scratch: str = "", **options: Any) -> None:
        super().__init__(supervised(command, scratch), start_new_session=True, **options)

    def stop(self) -> None:
        """Ends the command and all its descendants, and waits until they are gone."""
        self.terminate()
        self.wait()


def supervised(command: Sequence[str], scratch: str = "") -> list[str]:
    """Returns the command line that supervises `command`, for a library that starts it itself."""
    if os.name != "posix":
        return list(command)
    return [sys.executable, "-I", "-S", __file__, str(os.getpid()), scratch, *command]


def _main(parent: int, scratch: str, command: list[str]) -> int:
    """Forks the supervisor into a process group of its own, and passes signals on to it.

    The MCP SDK kills the first process's group if it is slow to end, which would else leave no
    one to clean up.
    """
    front = os.getpid()
    if (supervisor := os.fork()) == 0:
        os.setpgid(0, 0)
        code = _supervise(front, command)
        if scratch:
            import shutil

            shutil.rmtree(scratch, ignore_errors=True)
        return code
    _close_pipes()
    signal.signal(signal.SIGTERM, lambda *_: _signal(supervisor, signal.SIGTERM))

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_POLL_SECONDS)
        _signal(supervisor, signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
    return _exit_code(os.waitpid(supervisor, 0)[1])


def _supervise(parent: int, command: list[str]) -> int:
    """Runs the command, kills whatever it leaves behind, and returns its exit code."""
    if sys.platform == "linux":
        import ctypes

        # A process that leaves its group, as a daemon does, then falls to this one.
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    try:
        child = subprocess.Popen(command, process_group=0)
    except OSError as error:
        print(f"cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        return 127
    _close_pipes()

    def watch() -> None:
        while os.getppid() == parent and not stop.wait(_POLL_SECONDS):
            pass
        _signal(-child.pid, signal.SIGTERM)
        time.sleep(GRACE)
        _signal(-child.pid, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
    while (ended := os.wait())[0] != child.pid:
        pass
    _signal(-child.pid, signal.SIGKILL)
    with suppress(ChildProcessError):
        while True:
            os.waitpid(-1, os.WNOHANG)
            for orphan in _children():
                _signal(orphan, signal.SIGKILL)
            os.wait()
    return _exit_code(ended[1])


def _close_pipes() -> None:
    """Leaves the command alone in holding its pipes, so that they close when it ends."""
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(nothing, 1)


def _exit_code(status: int) -> int:
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code


def _children() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        with suppress(OSError), open(f"/proc/{name}/stat", "rb") as stat:  # noqa: PTH123
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(name))
    return found


def _signal(process: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(process, number)


if __name__ == "__main__":
    sys.exit(_main(int(sys.argv[1]), sys.argv[2], sys.argv[3:]))
