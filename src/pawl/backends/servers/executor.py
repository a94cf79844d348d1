"""Runs a pair's own base and adapters on an inference server, as an executor."""

import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pawl.backends.servers.adapters import AdapterDir
from pawl.backends.servers.llama import LlamaProcess, LlamaServer
from pawl.backends.servers.protocol import (
    Ability,
    InferenceServer,
    PartialReply,
    ServerInfo,
    ServerLostError,
    connect_to,
)
from pawl.backends.servers.verification import LogprobFingerprint, ServerVerifier, Verified
from pawl.backends.servers.vllm import Vllm
from pawl.backends.settings import ServerSettings
from pawl.backends.transport import RequestPool
from pawl.core.episodes import Step
from pawl.core.errors import InputError, OutageError, ReplyError
from pawl.core.executors import Adapters, BaseExecutor, ExecutorIdentity, Prompt
from pawl.core.pairs import Adapter
from pawl.engine import gguf_writer, peft_layout, weights
from pawl.engine.chat import ChatTokenizer
from pawl.engine.files import ModelFiles
from pawl.engine.weights import model_config


@dataclass
class _Request:
    prompt: Prompt
    ids: list[int]
    engine: str
    ticket: int = 0
    has_emitted: bool = False
    """Whether a watcher has seen any of the reply, which then cannot begin again."""


class ServerExecutor(BaseExecutor):
    """Tokenises prompts as the embedded engine does, and has a verified server complete them."""

    def __init__(self, verifier: ServerVerifier, base: str, context: int) -> None:
        self._verifier, self._base, self._context = verifier, base, context
        self._chat, self.settings = verifier.chat, verifier.settings
        self.dialect = self._chat.dialect
        self._tokenizer, self._template = self._chat.digests()
        self._pool = RequestPool(self._send, self.settings.at_once)
        self._preloading: list[str] = []
        self._engine = ""
        """The engine's name when the caller last asked for it. Replies are cached under that."""

    @property
    def identity(self) -> ExecutorIdentity:
        self._engine = self.prepare(self._preloading).engine
        return self._named(self._engine)

    def check_identity(self) -> ExecutorIdentity:
        """Probes a user's server now. If it does not answer, the identity names no engine."""
        if self.settings.url:
            self._verifier.invalidate()
        try:
            return self.identity
        except OutageError:
            return self._named("")

    def preload(self, adapters: Iterable[str]) -> None:
        """Has these adapters loaded together when the identity is next asked for, before a run."""
        self._preloading = list(adapters)

    def prepare(self, adapters: Iterable[str] = ()) -> Verified:
        """Checks the base, and loads and probes these adapters, unless that has been done."""
        needed = list(adapters)
        return self._verifier.with_retries(lambda: self._verifier.ensure(needed))

    def require(self, ability: Ability, doing: str, otherwise: str = "") -> None:
        """Raises `InputError` if the server lacks an ability. `otherwise` adds a further fix."""
        self._require(self.prepare(), ability, doing, otherwise)

    def unload(self) -> None:
        """Ends the server, if Pawl started it."""
        if not self.settings.url:
            self._verifier.server.unload()
            self._verifier.invalidate()

    def submit(self, prompt: Prompt) -> int:
        ids = self._chat.encode(prompt)
        request = _Request(prompt, ids, self._engine)
        request.ticket = self._pool.submit(request)
        return request.ticket

    def cancel(self, ticket: int) -> None:
        self._pool.cancel(ticket)

    def advance(self) -> list[tuple[int, Step | OutageError]]:
        return self._pool.advance()

    def _send(self, request: _Request, ended: threading.Event) -> Step:
        try:
            return self._verifier.with_retries(lambda: self._generate(request, ended), ended)
        except InputError as error:
            raise ReplyError(request.ticket, error.cause, mend=error.mend) from error

    def _generate(self, request: _Request, ended: threading.Event) -> Step:
        prompt, verified = request.prompt, self._verifier.ensure([request.prompt.adapter])
        if request.engine not in ("", verified.engine):
            self._engine = verified.engine
            raise InputError(
                f"{self.settings.title} came back as {verified.engine}, and was {request.engine}",
                mend="Run the command again. Replies cached from the old version are not reused.",
            )
        if prompt.grammar:
            self._require(verified, "enforce a constraint", "this pair")

        def emit(watch: Callable[[str], None], piece: str) -> None:
            request.has_emitted = True
            watch(piece)

        prompt = replace(
            prompt,
            watch=prompt.watch and partial(emit, prompt.watch),
            watch_thinking=prompt.watch_thinking and partial(emit, prompt.watch_thinking),
        )
        context, started = min(self._context, verified.info.context), time.monotonic()
        reply = PartialReply(prompt, request.ids, self._chat, context, ended)
        try:
            if reply.finish is None:
                self._verifier.server.generate(reply)
        except ServerLostError as error:
            if not request.has_emitted:
                raise
            self._verifier.invalidate()
            raise OutageError(error.cause) from error
        return reply.step(time.monotonic() - started)

    def _require(
        self, verified: Verified, ability: Ability, doing: str, otherwise: str = ""
    ) -> None:
        if mend := verified.info.lacks.get(ability):
            cause = f"{self.settings.title} cannot {ability}, which {doing} needs"
            raise InputError(cause, mend=f"{mend} {otherwise}".strip())

    def _named(self, engine: str) -> ExecutorIdentity:
        return ExecutorIdentity(
            base=self._base,
            tokenizer=self._tokenizer,
            template=self._template,
            dtype=None,
            engine=engine,
        )


def open_server(
    settings: ServerSettings,
    base: ModelFiles,
    adapters: Adapters,
    *,
    folder: Path,
    gguf: Callable[[], Path],
    identify: Callable[[ServerInfo, LogprobFingerprint], str],
    convert: Callable[[Adapter, Path], object] | None = None,
) -> ServerExecutor:
    """Makes the executor for `[server]` and a base, without contacting the server yet.

    `convert` writes an adapter's files into `folder`, and `gguf` gives the base's file for a
    llama-server that Pawl starts. `identify` is as for `ServerVerifier`.
    """
    config = model_config(base.folder)
    chat = ChatTokenizer(base.folder, config.vocab_size)
    context = getattr(config, "max_position_embeddings", None) or 8192
    server: InferenceServer
    if settings.kind == "vllm":
        adapter_dir = AdapterDir(
            settings, folder, adapters, convert or partial(_as_peft, base.folder)
        )
        server = Vllm(settings, connect_to(settings), adapter_dir)
    else:
        convert = convert or partial(gguf_writer.write_adapter, config)
        target = connect_to(settings) if settings.url else LlamaProcess(settings, gguf, context)
        server = LlamaServer(
            settings, target, AdapterDir(settings, folder, adapters, convert, ".gguf"), chat
        )
    return ServerExecutor(ServerVerifier(settings, server, chat, identify), base.digest, context)


def _as_peft(base: Path, adapter: Adapter, folder: Path) -> None:
    peft_layout.write_adapter(weights.at_scale_one(adapter, base), folder)
