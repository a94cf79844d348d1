"""llama-server on loopback, as a user would start it."""

import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

MODEL = "smollm2"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def server_version() -> str:
    said = subprocess.run(["llama-server", "--version"], capture_output=True, text=True)
    return next(line for line in (said.stdout + said.stderr).splitlines() if "version" in line)


@contextmanager
def serving(gguf: Path, port: int, options: str = "-np 8") -> Iterator[None]:
    fixed = f"--host 127.0.0.1 --port {port} --alias {MODEL} -t 1 -c 4096 --chat-template chatml"
    command = ["llama-server", "-m", str(gguf), *fixed.split(), *options.split()]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        for _ in range(600):
            with suppress(OSError), direct.open(f"http://127.0.0.1:{port}/health"):
                break
            time.sleep(0.1)
        else:
            raise RuntimeError("llama-server did not start")
        yield
    finally:
        process.kill()
        process.wait()
