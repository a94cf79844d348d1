"""Starts this Python under bubblewrap, where it sees its own library and nothing else."""

import json
import os
import platform
import shutil
import signal
import struct
import subprocess
import sys
import sysconfig
from contextlib import suppress
from functools import cache
from pathlib import Path

# The calls that would get round a limit on one process's memory, or open a socket: clone, clone3,
# fork, vfork, memfd_create, memfd_secret, shmget, msgget, semget, unshare, io_uring_setup, socket.
_DENIED = {
    "x86_64": (0xC000003E, (56, 435, 57, 58, 319, 447, 29, 68, 64, 272, 425, 41)),
    "aarch64": (0xC00000B7, (220, 435, 279, 447, 194, 186, 190, 97, 425, 198)),
}
_SYSTEM_LIBRARIES = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache")


@cache
def fault() -> str:
    """Why this sandbox cannot be used, or nothing."""
    if sys.platform != "linux" or shutil.which("bwrap") is None:
        return "bubblewrap is not installed"
    if platform.machine() not in _DENIED:
        return f"bubblewrap is used on {' and '.join(_DENIED)} only"
    try:
        process = Process("import pawl.sandbox.worker")
    except OSError as error:
        return f"bubblewrap does not start: {error}"
    said = process.output.read().decode(errors="replace").strip()
    process.end()
    return f"bubblewrap does not start: {said[-300:]}" if said else ""


class Process:
    """`code` can import this package, and use the open `descriptors`."""

    def __init__(self, code: str, *descriptors: int) -> None:
        (rules, rules_end), (facts, facts_end) = os.pipe(), os.pipe()
        with os.fdopen(rules_end, "wb") as file:
            file.write(_filter())
        with os.fdopen(facts, "rb") as told:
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
            self._pid: int = json.loads(told.read() or "{}").get("child-pid", self._outer.pid)
        assert self._outer.stdout is not None
        self.output = self._outer.stdout
        """All that it prints, on either stream."""

    def seconds(self) -> float:
        """The processor time that it has used, which it cannot hide or reset."""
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
    """A seccomp program in classic BPF. Each row is (operation, skip if true, if false, value)."""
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
