"""Checks a workspace's `[server]` before a run, and removes erased adapters from it."""

from collections.abc import Collection
from contextlib import closing, suppress
from pathlib import Path

from pawl.backends.servers.adapters import adapters_folder, default_folder, delete_adapter
from pawl.backends.settings import ServerSettings
from pawl.core.errors import PawlError
from pawl.engine.installed import require_engine
from pawl.improve.settings import StageSwitches
from pawl.project.config import CONFIG, Config, read_toml
from pawl.project.models import Models
from pawl.store.store import Store


def require_abilities(models: Models, switches: StageSwitches) -> None:
    """Refuses a run before any work is done, if the server cannot do what its stages need."""
    live = models.pairs.get(models.store.history.live())
    if (server := models.server_for(live.base)) is None:
        return
    if switches.trains:
        server.require("load a new adapter", "training", "Or run `pawl improve --skip train`.")
    if switches.changes_harness and not switches.pasteable:
        server.require("enforce a constraint", "the search for a harness", "Or skip search.")


def forget(root: Path, store: Store, adapters: Collection[str]) -> None:
    """Deletes these adapters' copies on this machine, and has vLLM unload them.

    A copy that `upload` sent to another machine is out of reach.
    """
    settings = read_toml(root / CONFIG, Config).server
    for digest in adapters:
        for folder in {default_folder(store), adapters_folder(root, store, settings)}:
            delete_adapter(folder, digest)
    if adapters and settings and settings.kind == "vllm":
        with suppress(PawlError):  # One that is down forgets them all.
            _unload(settings, adapters)


def _unload(settings: ServerSettings, adapters: Collection[str]) -> None:
    require_engine(f"[server] in {CONFIG}")
    from pawl.backends.servers import vllm
    from pawl.backends.servers.protocol import connect_to

    with closing(connect_to(settings)) as connection:
        vllm.unload_adapters(connection, adapters)
