"""Runs an export's weights, read back from its folder, as an executor."""

import itertools
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from pawl.backends.servers.executor import ServerExecutor, open_server
from pawl.backends.servers.llama import find_program
from pawl.backends.settings import ServerSettings
from pawl.core.episodes import Step
from pawl.core.errors import InputError, OutageError, ReplyError
from pawl.core.executors import BaseExecutor, Executor, Prompt
from pawl.core.pairs import Adapter
from pawl.engine.engine import Engine
from pawl.engine.files import ModelFiles, locate
from pawl.engine.peft_layout import read_adapter
from pawl.export.forms import BASE_GGUF, Manifest, merged_gguf
from pawl.project.models import Models


@contextmanager
def open_export(models: Models, manifest: Manifest, folder: Path, name: str) -> Iterator[Executor]:
    """Yields an executor for the export. `name` keeps its cached replies apart from all others."""
    parts = models.pairs.get(manifest.pair)
    owners = {digest: owner for owner, digest in parts.adapters.items()}
    names = {parts.adapters.get(s): s for s in models.pairs.harness(manifest.pair).names}
    base, files = models.files_of(parts.base), _PeftAdapters(folder, owners)
    if manifest.form == "merged":
        merged = {a: _existing(folder / "models" / owner) for a, owner in names.items()}
        engines = {
            a: Engine(locate(str(f)), files, models.config.engine.in_floats())
            for a, f in merged.items()
        }
        yield _ExportExecutor(engines, name, merged=True)
    elif manifest.form == "ollama" and manifest.version > 1:
        with ExitStack() as stack:
            servers = {
                a: stack.enter_context(_llama_server(models, base, folder, merged_gguf(owner), {}))
                for a, owner in names.items()
            }
            yield _ExportExecutor(servers, name, merged=True)
    elif manifest.form in ("gguf", "ollama"):
        with _llama_server(models, base, folder, BASE_GGUF, owners) as server:
            yield _ExportExecutor(dict.fromkeys([None, *owners], server), name)
    else:
        yield _ExportExecutor(
            dict.fromkeys([None, *owners], Engine(base, files, models.config.engine.in_floats())),
            name,
        )


@contextmanager
def _llama_server(
    models: Models, base: ModelFiles, folder: Path, model: str, owners: Mapping[str, str]
) -> Iterator[ServerExecutor]:
    """Starts llama-server on the export's file `model`, with the adapters of `owners`."""
    if not (settings := models.config.server) or settings.url:
        settings = ServerSettings(kind="llama-server")
    find_program(settings)
    model_file = _existing(folder / model)
    with tempfile.TemporaryDirectory() as scratch:
        server = open_server(
            settings,
            base,
            _GgufAdapters(folder, owners),
            folder=Path(scratch),
            gguf=lambda: model_file,
            identify=lambda description, _: description.engine,
            convert=lambda adapter, file: file.write_bytes(adapter.weights),
        )
        try:
            _start(server, owners, folder)
            yield server
        finally:
            server.unload()


def _start(server: ServerExecutor, adapters: Iterable[str], folder: Path) -> None:
    try:
        server.prepare(adapters)
    except InputError as error:
        mend = "Check the GGUF files, or export again."
        raise InputError(error.cause, file=folder, mend=mend) from error


def _existing(path: Path) -> Path:
    if not path.exists():
        raise InputError("the export lacks this", file=path, mend="Restore it, or export again.")
    return path.absolute()


class _PeftAdapters:
    """Reads the export's adapters, under the digests of those that they were made from."""

    def __init__(self, folder: Path, owners: Mapping[str, str]) -> None:
        self._folder, self._owners = folder / "adapters", owners

    def get_adapter(self, digest: str) -> Adapter:
        return read_adapter(self._folder / self._owners[digest])

    def put_adapter(self, adapter: Adapter) -> str:
        raise InputError("an export is only read")


class _GgufAdapters(_PeftAdapters):
    def get_adapter(self, digest: str) -> Adapter:
        return Adapter({}, _existing(self._folder / f"{self._owners[digest]}.gguf").read_bytes())


class _ExportExecutor(BaseExecutor):
    """Sends each prompt to the executor for its adapter."""

    def __init__(
        self, executors: Mapping[str | None, Executor], name: str, *, merged: bool = False
    ) -> None:
        """`executors` are by adapter. `merged` means that each one's base has its adapter in it."""
        self._executors, self._merged = executors, merged
        first = next(iter(executors.values()))
        self.dialect, identity = first.dialect, first.identity
        self.identity = identity.model_copy(update={"engine": f"{identity.engine}-{name}"})
        self._tickets = itertools.count()
        self._open: dict[tuple[Executor, int], int] = {}

    def submit(self, prompt: Prompt) -> int:
        executor = self._executors[prompt.adapter]
        inner = executor.submit(replace(prompt, adapter=None) if self._merged else prompt)
        self._open[executor, inner] = ticket = next(self._tickets)
        return ticket

    def advance(self) -> Sequence[tuple[int, Step | OutageError]]:
        busy = dict.fromkeys(executor for executor, _ in self._open)
        for executor in busy:
            try:
                finished = executor.advance()
            except ReplyError as error:
                error.ticket = self._open[executor, error.ticket]
                raise
            if finished:  # At once, or a fault of the next executor would drop them.
                return [(self._open.pop((executor, n)), step) for n, step in finished]
        return []

    def cancel(self, ticket: int) -> None:
        for executor, inner in [key for key, value in self._open.items() if value == ticket]:
            executor.cancel(inner)
            del self._open[executor, inner]
