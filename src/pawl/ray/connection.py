"""Joins a Ray cluster, or starts one for `--ray local`, and finds how many workers it can hold."""

import json
import logging
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pawl.core.errors import InputError, OutageError
from pawl.project.config import RaySettings
from pawl.ray.jobs import JobBatch, WorkerReport
from pawl.ray.worker import RayWorker, WorkerConfig
from pawl.sandbox.supervisor import SupervisedProcess

RAY = "2.61"
"""The series whose private classes were read, and seen to ask nothing of any other host."""
_ADDRESS = "RAY_ADDRESS"
"""The cluster that `--ray auto` joins, as `HOST:PORT`."""
_TOKEN = "RAY_AUTH_TOKEN"
"""The secret of your own Ray cluster, which must be the same on every node."""
_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_ENVIRONMENT = {
    # Whatever its name says, this keeps every part of Ray on 127.0.0.1, on any system.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "GLOO_SOCKET_IFNAME": _LOOPBACK,
    "NCCL_SOCKET_IFNAME": _LOOPBACK,
}
# Ray's sockets lie in this folder, and the path of a socket has about a hundred bytes.
_LONGEST_FOLDER = 24
_BUSY = (
    "Ray gives a node 30 s to start. If this machine is very busy, try again when it is less so."
)

LOCAL = "local"
_ADDRESSES = "Give `local`, `auto`, or the HOST:PORT that `ray start --head` printed."


@dataclass(frozen=True)
class ClusterLink:
    """A joined cluster, and the size and needs of its workers."""

    size: int
    """Of a pool."""
    room: int
    """For workers in all."""
    cpus: int
    gpus: float
    wait: float

    def start_worker(self, worker_config: WorkerConfig) -> "ActorHandle":
        import ray

        kind = ray.remote(num_cpus=self.cpus, num_gpus=self.gpus)(RayWorker)
        return ActorHandle(kind.remote(worker_config))


class ActorHandle:
    """The `WorkerHandle` of a Ray actor."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle

    def turn(self, batch: JobBatch) -> Future[WorkerReport]:
        future: Future[WorkerReport] = self._handle.turn.remote(batch).future()
        return future

    def leave(self) -> Future[None]:
        future: Future[None] = self._handle.close.remote().future()
        return future

    def kill(self) -> None:
        import ray

        ray.kill(self._handle)


@contextmanager
def connect(address: str, settings: RaySettings) -> Iterator[ClusterLink]:
    """Joins the cluster at `address`, which may be `local` or `auto`, for as long as this lasts."""
    if find_spec("ray") is None:
        mend = "Install it with: pip install 'pawl-loop[ray]'"
        raise InputError("--ray needs Ray, which is not installed", mend=mend)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    workers = settings.workers or max(1, (cores or 1) // settings.cpus)
    if address not in (LOCAL, "auto"):
        _check_reachable(address)
    with ExitStack() as stack:
        import ray

        # Ray tells of a lost worker on standard output, which is for --json alone.
        stack.enter_context(redirect_stdout(sys.stderr))
        if ray.is_initialized():
            if address != "auto":
                mend = 'Give ray="auto" to use that cluster.'
                raise InputError("this process is already connected to Ray", mend=mend)
        elif address == LOCAL:
            # Twice the room, so that GRPO's players and trainers need not take turns to load.
            own = stack.enter_context(local_cluster(2 * workers * settings.cpus))
            stack.enter_context(_joined(own))
        else:
            stack.enter_context(_joined(address))
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        yield fit(settings, nodes, workers if address == LOCAL else 0)


def fit(settings: RaySettings, nodes: list[dict[str, float]], most: int = 0) -> ClusterLink:
    """Counts the workers that the nodes hold. More may be asked for, since a cluster may grow."""
    gpus = settings.gpus
    if gpus is None:
        gpus = 1 if any(node.get("GPU") for node in nodes) else 0
    room = 0
    for node in nodes:
        by_cpus = int(node.get("CPU", 0) // settings.cpus)
        room += min(by_cpus, int(node.get("GPU", 0)) * int(1 / gpus)) if gpus else by_cpus
    size = min(most, room) if most else settings.workers or room
    if not size:
        raise InputError(
            f"no node of the cluster has room for a worker with cpus = {settings.cpus} and "
            f"gpus = {gpus:g}",
            mend="Lower those under [ray] in pawl.toml. If the cluster autoscales, set workers.",
        )
    return ClusterLink(size, room, settings.cpus, gpus, settings.wait)


@contextmanager
def local_cluster(cpus: int) -> Iterator[str]:
    """Starts a cluster on loopback and yields its address. This process alone holds its token."""
    if not (found := version("ray")).startswith(f"{RAY}."):
        raise InputError(
            f"a local cluster needs Ray {RAY}, and {found} is installed",
            mend="Run pip install 'pawl-loop[ray]', or start a cluster and give its address.",
        )
    from ray._private import ray_constants
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    # Whoever can reach Ray can run code in it, and other accounts can reach loopback.
    token, before = secrets.token_hex(32), os.environ.get(_TOKEN)
    # Ray would else put this machine's public address in the place of 127.0.0.1.
    was_open, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        os.environ[_TOKEN] = token
        AuthenticationTokenLoader.instance().reset_cache()
        with local_node(cpus) as address:
            yield address
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = was_open
        del os.environ[_TOKEN]
        os.environ.update({} if before is None else {_TOKEN: before})
        AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def local_node(cpus: int, head: str = "") -> Iterator[str]:
    """Starts a node and yields its address. However this process ends, the node ends too."""
    parent = tempfile.gettempdir()
    folder = tempfile.mkdtemp(
        prefix="pawl-", dir=parent if len(parent) < _LONGEST_FOLDER else "/tmp"
    )
    command = [sys.executable, "-P", "-m", "pawl.ray.node", folder, str(cpus), head]
    try:
        with (
            tempfile.TemporaryFile() as errors,
            SupervisedProcess(
                command,
                scratch=folder,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env=os.environ | _ENVIRONMENT | {"TMPDIR": folder},
            ) as process,
        ):
            assert process.stdin and process.stdout
            try:
                if not (line := process.stdout.readline()):
                    errors.seek(0)
                    said = errors.read().decode(errors="replace").strip().splitlines() or ["?"]
                    raise OutageError(f"Ray did not start: {said[-1][:500]}", mend=_BUSY)
                yield json.loads(line)
            finally:
                process.stdin.close()
                process.wait()
    finally:
        shutil.rmtree(Path(folder), ignore_errors=True)


@contextmanager
def _joined(address: str) -> Iterator[None]:
    import ray

    if address == "auto" and (named := os.environ.get(_ADDRESS) or "auto") != "auto":
        # Ray would take `local` there as an order to start a node of its own, with the dashboard.
        try:
            _check_reachable(named)
        except InputError as error:
            mend = "Unset it, or set it to the HOST:PORT that `ray start --head` printed."
            raise InputError(f"RAY_ADDRESS: {error.cause}", mend=mend) from None
    on_term = signal.getsignal(signal.SIGTERM)
    try:
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (ConnectionError, RuntimeError, ValueError) as error:
            cause = f"Ray could not join {address}: {' '.join(str(error).split())[:500]}"
            mend = "Run Pawl on a node of the cluster, with the cluster's Python, Ray and token."
            raise InputError(cause, mend=mend) from error
        yield
    finally:
        ray.shutdown()
        if on_term is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_term)


def _check_reachable(address: str) -> None:
    """Refuses a dead address at once. Ray itself tries for minutes before it says so."""
    if "://" in address:
        mend = f"Run Pawl on a node of the cluster. {_ADDRESSES}"
        raise InputError(f"{address[:80]!r} is the address of a Ray client or dashboard", mend=mend)
    try:
        parts = urlsplit(f"//{address}")
        if not parts.hostname or not parts.port:
            raise ValueError(address)
        socket.create_connection((parts.hostname, parts.port), timeout=10).close()
    except ValueError:
        raise InputError(f"{address[:80]!r} is no address", mend=_ADDRESSES) from None
    except OSError as error:
        cause = f"no Ray cluster answers at {address}: {error.strerror or error}"
        raise InputError(cause, mend=_ADDRESSES) from None
