"""Compares two LaTeX expressions with math-verify, in a process of its own.

The library's time limits are signals, which reach only the main thread and cannot interrupt
arithmetic such as `9^{9^{9^9}}`. A child process can always be ended.

math-verify rounds decimals to six places.
"""

import atexit
import faulthandler
import json
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

from pawl.core.errors import OutageError
from pawl.sandbox.supervisor import SupervisedProcess

SECONDS = 10.0
"""Seconds for `math` to compare two expressions. An answer that needs more scores 0."""
_MOST_BYTES = 2**30
"""Bytes of memory for that comparison, on Linux."""

_lock = threading.Lock()
_child: SupervisedProcess | None = None


def equal(expected: str, given: str) -> bool:
    """Returns whether the two are equal. They are not if that cannot be shown within the limits."""
    global _child
    with _lock:
        if _child is None or _child.poll() is not None:
            stop()
            _child = _start()
        assert _child.stdin and _child.stdout
        reply = b""
        try:
            _child.stdin.write(json.dumps([expected, given, SECONDS]).encode() + b"\n")
            _child.stdin.flush()
            reply = _child.stdout.readline()
            # The time limit exits with 1. Any other end is not the answer's doing.
            if not reply and _child.wait() != 1:
                raise BrokenPipeError
        except OSError:
            raise OutageError("the process that compares mathematics was stopped") from None
        finally:
            if not reply:
                stop()
        return reply.strip() == b"True"


@atexit.register
def stop() -> None:
    """Ends the child process. The next comparison starts another."""
    global _child
    child, _child = _child, None
    if child:
        with suppress(OSError), child:
            child.stop()


def _start() -> SupervisedProcess:
    pipe = subprocess.PIPE
    command = [sys.executable, "-P", "-m", __name__]
    child = SupervisedProcess(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
    if child.stdout and child.stdout.readline():
        return child
    child.communicate()
    raise OutageError("math-verify does not load", mend="Run `pip install math-verify`.")


def _serve() -> None:
    """Answers one comparison for each line of standard input."""
    _compare("\\frac{1}{2}", "x")  # Loading is not charged to the first answer.
    if sys.platform == "linux":
        import resource

        with open("/proc/self/statm") as usage:  # noqa: PTH123
            most = int(usage.read().split()[0]) * resource.getpagesize() + _MOST_BYTES
        with suppress(ValueError):  # The limit in force is lower already.
            resource.setrlimit(resource.RLIMIT_AS, (most, most))
    print("ready", flush=True)
    for line in sys.stdin:
        expected, given, seconds = json.loads(line)
        # This watchdog is a thread in C, so it runs while Python's arithmetic holds the GIL.
        faulthandler.dump_traceback_later(seconds, exit=True)
        same = _compare(expected, given)
        faulthandler.cancel_dump_traceback_later()
        print(same, flush=True)


def _compare(expected: str, given: str) -> bool:
    from math_verify import LatexExtractionConfig, parse, verify

    def read(latex: str) -> Any:
        return parse(f"\\boxed{{{latex}}}", [LatexExtractionConfig()], parsing_timeout=None)

    wanted, found = read(expected), read(given)
    # The library rounds decimals to six places, where all small numbers would be equal.
    tiny = any(getattr(each, "is_Float", False) and abs(each) < 1e-3 for each in (*wanted, *found))
    return bool(verify(wanted, found, float_rounding=30 if tiny else 6, timeout_seconds=None))


if __name__ == "__main__":
    _serve()
