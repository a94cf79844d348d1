"""Starts this Python under bubblewrap, where it sees its own library and nothing else."""

import os
import platform
import shutil
import struct
import subprocess
import sys
import sysconfig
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
    with start("import pawl.sandbox.worker") as process:
        said = process.communicate()[0].decode(errors="replace").strip()
    return f"bubblewrap does not start: {said[-300:]}" if process.returncode else ""


def start(code: str, *descriptors: int) -> "subprocess.Popen[bytes]":
    """`code` can import this package, and use the open `descriptors`. Its output is one pipe."""
    python = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
    library = Path(sysconfig.get_path("stdlib")).resolve()
    shared = sorted(library.parent.glob("*.so*")) if library.parent != Path("/usr/lib") else []
    command = [shutil.which("bwrap") or "bwrap", "--unshare-all", "--cap-drop", "ALL"]
    command += ["--die-with-parent", "--new-session", "--hostname", "sandbox"]
    for path in (*_SYSTEM_LIBRARIES, python, library, *shared):
        command += ["--ro-bind-try", str(path), str(path)]
    if (packages := library / "site-packages").is_dir():
        command += ["--tmpfs", str(packages), "--remount-ro", str(packages)]
    command += ["--ro-bind", str(Path(__file__).parent), "/code/pawl/sandbox"]
    command += ["--dev-bind", "/dev/null", "/dev/null", "--remount-ro", "/", "--chdir", "/"]
    rules, writer = os.pipe()
    try:
        with os.fdopen(writer, "wb") as file:
            file.write(_filter())
        return subprocess.Popen(
            [*command, "--seccomp", str(rules), python, "-S", "-B", "-X", "utf8", "-c", code],
            # A fixed hash seed gives a set the same order in every run.
            env={"PYTHONPATH": "/code", "PYTHONHASHSEED": "0"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=(rules, *descriptors),
            start_new_session=True,
        )
    finally:
        os.close(rules)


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
