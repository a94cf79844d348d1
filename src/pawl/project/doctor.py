"""The checks of `pawl doctor`. Each runs whatever the others found.

The machine, the engine and the sandboxes need no workspace. The model, its server and the endpoints
are checked where there is one.
"""

import os
import platform
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Literal

from pawl.agent.scheduler import ask
from pawl.core.episodes import Step
from pawl.core.errors import InputError, PawlError
from pawl.core.executors import Executor, Prompt
from pawl.core.harness import Sampling
from pawl.core.messages import user
from pawl.core.progress import Progress
from pawl.core.record import Record
from pawl.engine import suggest
from pawl.engine.installed import has_engine
from pawl.engine.peft_layout import why_not_plain
from pawl.engine.settings import FIRST_SETTINGS, EngineSettings
from pawl.engine.suggest import propose_base
from pawl.project.bases import endpoint_of
from pawl.project.config import CONFIG, DEFAULT_BASE, STORE, Config, read_toml
from pawl.project.models import Models
from pawl.rollout.pairs import Pairs
from pawl.sandbox.session import Backend, SandboxSession
from pawl.store.store import Store

GB = 2**30
_LEAST_DISK = 2 * GB
_CGROUP = Path("/sys/fs/cgroup/memory.max")
_HELLO = Prompt((user("Hello"),), Sampling(max_tokens=4), adjustable=("max_tokens",))
# Beside the weights, training holds activations, an adapter and its optimiser.
_ROOM_TO_TRAIN = 2


class Diagnosis(Record):
    """The result of one check."""

    name: str
    state: Literal["ok", "warn", "fail"]
    """`warn`: some work cannot be done, or will be slow. `fail`: the workspace cannot run."""
    found: str
    mend: str = ""


def diagnose(root: Path, progress: Progress) -> Iterator[Diagnosis]:
    """Runs every check, and yields each result as soon as it is known."""
    if not root.is_dir():
        raise InputError("there is no such folder", file=root, mend="Name one with -C DIR.")
    yield from guarded("hardware", partial(check_hardware, root))
    yield from guarded("sandbox", check_sandboxes)
    config = None
    if not (root / CONFIG).is_file():
        yield ok("workspace", "none is here, so no model or endpoint was checked")
        if has_engine():
            yield ok("model", propose_base(DEFAULT_BASE))
    else:
        try:
            config = read_toml(root / CONFIG, Config)
        except PawlError as error:
            yield failed("workspace", error)
    if config is None or config.base.model:
        settings = config.engine if config else FIRST_SETTINGS
        yield from guarded("engine", partial(check_engine, settings))
    if config:
        yield from guarded("workspace", partial(_check_workspace, root.absolute(), progress))


def _check_workspace(root: Path, progress: Progress) -> Iterator[Diagnosis]:
    with closing(Store.open(root / STORE)) as store:
        if (live := store.history.ref("live")) is None:
            raise InputError("`init` did not finish here", file=root, mend="Run it again.")
        with closing(Models(root, store, Pairs(store), progress)) as models:
            if server := models.config.server:  # A person is waiting.
                hasty = server.model_copy(update={"retries": 0})
                models.config = models.config.model_copy(update={"server": hasty})
            yield ok("workspace", str(root))
            yield from guarded("model", partial(check_model, models, live))
            yield from guarded("server", partial(check_server, models, live))
            for name in models.config.endpoints:
                look = partial(check_endpoint, models, live, name)
                yield from guarded(f"endpoint {name}", look)


def check_hardware(folder: Path) -> Iterator[Diagnosis]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    parts = [f"{platform.system()} {platform.machine()}", f"{cores} core{'s' * (cores != 1)}"]
    parts += [f"{memory_bytes() / GB:.0f} GB of memory"] if memory_bytes() else []
    parts += [f"{gpu[0]} with {gpu[1]:.0f} GB"] if (gpu := suggest.gpu()) else ["no NVIDIA GPU"]
    yield ok("hardware", ", ".join(parts))
    free = shutil.disk_usage(folder).free
    found = f"{free / GB:.1f} GB free"
    mend = "Free some. Models, episodes and checkpoints need a few GB."
    yield ok("disk", found) if free >= _LEAST_DISK else warn("disk", found, mend)


def check_engine(settings: EngineSettings) -> Iterator[Diagnosis]:
    if not has_engine():
        mend = "Endpoints need none. For your own weights: pip install 'pawl-loop-light[engine]'"
        yield warn("engine", "not installed", mend)
        return
    from pawl.engine.hardware import choose_device, choose_dtype

    device = choose_device(settings)
    dtype = choose_dtype(settings, device)
    found = f"torch {version('torch')} on {device}, in {dtype}"
    if dtype == "int8" and settings.dtype == "auto":
        found += " if the model suits that"
    if device.type == "cpu" and settings.device == "auto" and suggest.gpu():
        mend = "Install a CUDA build of torch that this driver supports: see pytorch.org."
        yield warn("engine", f"{found}: it cannot use the GPU", mend)
    else:
        yield ok("engine", found)


def check_sandboxes() -> Iterator[Diagnosis]:
    """Runs a line of code in each sandbox. Only tools or checkers that run code need one."""
    uses: dict[Backend, str] = {"monty": "a model's code", "bubblewrap": "code that needs CPython"}
    for backend, use in uses.items():
        try:
            with SandboxSession(backend=backend) as session:
                result = session.run("print(6 * 7)")
        except PawlError as error:
            yield warn(f"sandbox {backend}", error.cause, error.mend or "")
            continue
        if getattr(result, "printed", "").strip() == "42":
            yield ok(f"sandbox {backend}", f"runs {use}")
        else:
            yield warn(
                f"sandbox {backend}", f"a line of code gave {result}", "See docs/guides/scoring.md."
            )


def check_model(models: Models, live: str) -> Iterator[Diagnosis]:
    """Checks that the base is the live pair's, fits and answers, and says what it can do."""
    parts = models.pairs.get(live)
    if endpoint_of(parts.base):
        return
    name, files = models.place_of(parts.base).model, models.files_of(parts.base)
    size = sum(file.stat().st_size for file in files.folder.glob("*.safetensors"))
    found = f"{name}, {size / GB:.1f} GB, has the live pair's digest"
    loaded = None
    is_held_whole = not (models.config.engine.four_bit or suggest.gpu())
    if is_held_whole and 0 < memory_bytes() < _ROOM_TO_TRAIN * size:
        mend = "Set four_bit = true under [engine], or train on a cluster with --ray."
        yield warn("model", f"{found}, and is large for this machine's memory", mend)
    elif models.config.server:
        yield ok("model", found)
    else:
        engine = models.engine_for(parts.base)
        engine.load(parts.adapters.values())
        yield _answers("model", engine, f"{found}, and answers in {engine.identity.dtype}")
        loaded = engine.network
    from pawl.engine.abilities import describe

    for each in describe(files.folder, models.config.engine, loaded):
        yield warn(each.name, each.found, each.mend) if each.mend else ok(each.name, each.found)
    for specialist, adapter in parts.adapters.items():
        if fault := why_not_plain(models.store.get_adapter(adapter).config):
            mend = "Save it from peft as plain LoRA, and run `pawl commit --adapter DIR`."
            yield warn(f"adapter {specialist}", fault, mend)


def check_server(models: Models, live: str) -> Iterator[Diagnosis]:
    """Checks that the server of `[server]` runs the base and loads the live adapters."""
    if models.config.server is None:
        return
    parts, title = models.pairs.get(live), models.config.server.title
    if endpoint_of(parts.base):
        yield warn("server", "the live pair runs on an endpoint", "Remove [server], which is idle.")
        return
    if (executor := models.server_for(parts.base)) is None:
        mend = "Start it with that base. Until then the embedded engine runs the pair."
        yield warn("server", f"{title} does not run the live pair's base", mend)
        return
    verified = executor.prepare()
    found = f"{title} ({verified.engine}) runs the base, in {verified.info.context:,} tokens"
    yield _answers("server", executor, found)
    for ability, mend in verified.info.lacks.items():
        yield warn("server", f"it cannot {ability}", mend)
    if parts.adapters:
        executor.prepare(parts.adapters.values())
        yield ok("server", f"each adapter is loaded and has an effect: {', '.join(parts.adapters)}")


def check_endpoint(models: Models, live: str, name: str) -> Iterator[Diagnosis]:
    """Sends an endpoint one request of a few tokens, with none of the user's data."""
    from pawl.backends.endpoint.client import EndpointClient
    from pawl.backends.endpoint.request import build_request
    from pawl.backends.endpoint.spending import Spending

    settings = models.config.endpoints[name].model_copy(update={"retries": 0})
    client = EndpointClient(name, settings, Spending(models.spending_in, name))
    is_live = endpoint_of(models.pairs.get(live).base) == name
    if not (asked := models.pairs.harness(live).model if is_live else settings.model):
        mend = f'To have it asked, add model = "NAME" under [endpoints.{name}].'
        yield warn(f"endpoint {name}", "not asked, since it names no model", mend)
        return
    reply = client.complete(build_request(_HELLO, asked, settings), threading.Event())
    yield ok(f"endpoint {name}", f"{asked} at {settings.url} answers in {reply.step.seconds:.1f} s")
    if settings.key_variable and settings.url.startswith("http:") and not settings.is_local:
        yield warn(f"endpoint {name}", "its key travels unencrypted", "Use an https address.")


def ok(name: str, found: str) -> Diagnosis:
    return Diagnosis(name=name, state="ok", found=found)


def warn(name: str, found: str, mend: str) -> Diagnosis:
    return Diagnosis(name=name, state="warn", found=found, mend=mend)


def failed(name: str, error: PawlError) -> Diagnosis:
    found = str(error).removesuffix(error.mend or "").strip()
    return Diagnosis(name=name, state="fail", found=found, mend=error.mend or "")


def guarded(name: str, look: Callable[[], Iterable[Diagnosis]]) -> Iterator[Diagnosis]:
    """Runs one check, and turns any error into a failed result, so that the next still runs."""
    try:
        yield from look()
    except PawlError as error:
        yield failed(name, error)
    except OSError as error:
        yield Diagnosis(name=name, state="fail", found=str(error))
    except ImportError as error:
        mend = "Install Pawl again, in a fresh virtual environment."
        yield Diagnosis(name=name, state="fail", found=f"an import fails: {error}", mend=mend)
    except Exception as error:  # A driver or a damaged file fails in its own way.
        yield Diagnosis(name=name, state="fail", found=f"{type(error).__name__}: {error}")


def memory_bytes() -> int:
    """Returns the machine's memory, within a container's limit, or 0 if it is unknown."""
    if not hasattr(os, "sysconf"):
        return 0
    whole, file = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), _CGROUP
    limit = file.read_text().strip() if file.is_file() else ""
    return min(whole, int(limit)) if limit.isdigit() else whole


def _answers(name: str, executor: Executor, found: str) -> Diagnosis:
    [(_, reply)] = ask(executor, [_HELLO])
    return ok(name, found) if isinstance(reply, Step) else failed(name, reply)
