"""Pawl's side of the processes in `worker.py`: starting them, talking to them and ending them."""

import itertools
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pawl.core.errors import InputError, OutageError
from pawl.core.record import Json
from pawl.sandbox.supervisor import SupervisedProcess

MAX_MESSAGE = 16 * 2**20
"""Bytes in an application's answer."""
_TICK, _IDLE_TICKS = 0.5, 20
_DEFAULT_VARIABLES = {
    "OPENAI_API_KEY": "unused",  # Clients refuse to start without one.
    "OPENAI_AGENTS_DISABLE_TRACING": "1",  # That SDK would upload every task, sealed ones too.
    "OMP_NUM_THREADS": "1",  # Many workers run at once.
}


@dataclass(frozen=True)
class Crash:
    """How an application failed."""

    kind: str
    """Such as an exception's class. It holds nothing of a task."""
    report: str = ""
    file: str = ""
    line: int | None = None

    @property
    def summary(self) -> str:
        return f"{self.kind} at {self.file}, line {self.line}" if self.file else self.kind


class Inbox:
    """What reaches an episode from other threads, in order."""

    def __init__(self) -> None:
        self._items = deque[object]()
        self._waiting: Future[object] | None = None
        self._deadline = 0.0
        self._is_watched = False
        self._lock = threading.RLock()

    def put(self, item: object) -> None:
        with self._lock:
            waiting, self._waiting = self._waiting, None
            if waiting and waiting.set_running_or_notify_cancel():
                waiting.set_result(item)
            else:
                self._items.append(item)

    def next(self, seconds: float) -> Future[object]:
        """Returns the next item to come. It is None if none comes in time."""
        future: Future[object] = Future()
        with self._lock:
            if self._items:
                future.set_result(self._items.popleft())
                return future
            self._waiting, self._deadline = future, time.monotonic() + seconds
            if not self._is_watched:  # One thread serves many waits, which are mostly short.
                self._is_watched = True
                threading.Thread(target=self._watch, daemon=True).start()
        return future

    def _watch(self) -> None:
        idle = 0
        while True:
            time.sleep(_TICK)
            with self._lock:
                if self._waiting and time.monotonic() > self._deadline:
                    self.put(None)
                idle = 0 if self._waiting else idle + 1
                if idle > _IDLE_TICKS:
                    self._is_watched = False
                    return


class Worker:
    """One worker process. Its messages come to `inbox` as JSON, and its end as a `Crash`."""

    def __init__(self, channel: socket.socket, kill: Callable[[], None]) -> None:
        self.inbox = Inbox()
        self.is_alive = True
        self._channel, self._kill = channel, kill
        threading.Thread(target=self._listen, daemon=True).start()

    def send(self, message: Json) -> None:
        with suppress(OSError):  # Its end reaches the inbox.
            self._channel.sendall(json.dumps(message).encode() + b"\n")

    def stop(self) -> None:
        """Kills it, with the processes that it has started."""
        self.is_alive = False
        self._kill()
        with suppress(OSError):
            self._channel.shutdown(socket.SHUT_RDWR)
        self._channel.close()

    def _listen(self) -> None:
        line = b""
        with suppress(OSError), self._channel.makefile("rb") as lines:
            while (line := lines.readline(MAX_MESSAGE)).endswith(b"\n"):
                self.inbox.put(json.loads(line))
        self.is_alive = False
        is_cut = len(line) == MAX_MESSAGE
        self.inbox.put(Crash("an answer of over 16 MB" if is_cut else "the end of its process"))


class ForkServer:
    """Starts workers. None of them, or of their descendants, outlives it or Pawl."""

    def __init__(self) -> None:
        if not hasattr(os, "fork"):
            raise InputError("an application needs Linux or macOS", mend="On Windows, use WSL.")
        self.scratch = Path(tempfile.mkdtemp(prefix="pawl-app-")).resolve()
        """A private folder, which is removed after the last of the processes has ended."""
        self._control, theirs = socket.socketpair()
        self._numbers, self._lock = itertools.count(), threading.Lock()
        exempt = filter(None, (os.environ.get("no_proxy", os.environ.get("NO_PROXY")), "127.0.0.1"))
        direct = dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(exempt))
        with theirs:
            # What an application prints may quote sealed tasks, so it is shown to nobody.
            self._process = SupervisedProcess(
                [sys.executable, "-P", str(Path(__file__).with_name("worker.py"))],
                scratch=str(self.scratch),
                stdin=theirs,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=_DEFAULT_VARIABLES | dict(os.environ) | direct,
            )

    def start(self, order: Json) -> Worker:
        """Forks a worker, which loads the application and then says that it is ready."""
        number, (ours, theirs) = next(self._numbers).to_bytes(8), socket.socketpair()

        def kill() -> None:
            with self._lock, suppress(OSError):
                self._control.sendall(number)

        try:
            with self._lock, theirs:
                socket.send_fds(self._control, [number], [theirs.fileno()])
        except OSError as error:
            ours.close()
            raise OutageError("the process that starts the application has ended") from error
        worker = Worker(ours, kill)
        worker.send(order)
        return worker

    def close(self) -> None:
        self._control.close()
        self._process.stop()
