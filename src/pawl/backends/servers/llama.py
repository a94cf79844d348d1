"""Drives llama.cpp's server through `/completion`, and starts one if `[server]` has no url.

Prompts go as token ids. The server takes adapters only as it starts, so Pawl restarts its own to
add one. It cannot read Pawl's grammars, so `constrained` enforces them from here.

The server's cache in RAM ignores which adapter computed a prefix. So Pawl's own server runs without
it, and each request to another names its slot.
"""

import os
import random
import secrets
import shutil
import socket
import subprocess
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path, PureWindowsPath

from pawl.backends.servers.adapters import AdapterDir, adapter_name
from pawl.backends.servers.constrained import TOP, ConstrainedDecoder, TokenStream
from pawl.backends.servers.protocol import (
    Ability,
    BrokenReplyError,
    PartialReply,
    ServerConnection,
    ServerInfo,
    ServerLostError,
    TopLogprobs,
)
from pawl.backends.settings import ServerSettings
from pawl.core.digests import short
from pawl.core.errors import InputError
from pawl.core.record import Json
from pawl.engine.chat import ChatTokenizer
from pawl.sandbox.supervisor import SupervisedProcess

FLAGS = ("--cache-ram", "0", "--no-webui", "--offline")
"""Its RAM cache is off, since it would hand one adapter's cached prefix to another."""
_MAX_CONTEXT = 8192
"""Tokens of context for each slot of a llama-server that Pawl starts, unless `command` gives
`-c`."""

_PROBE_TOP = 5
_MAX_OTHER_ADAPTERS = 32
"""Earlier adapters that such a server keeps when it restarts for a new one."""
_MIN_LOGPROB = -100.0
"""The server gives a probability that has underflowed as the lowest float, or as null."""
_LET_PAWL = "It takes adapters only as it starts. Leave url out of [server], and Pawl starts it."


class Slots:
    """Assigns the server's slots to requests, so that a reply keeps its prefix between its parts.

    A slot that the server chose could be filled from a cache that ignores which adapter wrote it.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._last: dict[int, str | None] = {}
        """Each slot's latest adapter."""
        self._taken: set[int] = set()
        self._closed = False

    def resize(self, count: int) -> None:
        with self._changed:
            # Shuffled, so that two processes do not queue for the same slot while others idle.
            self._last = dict.fromkeys(random.sample(range(count), count))
            self._changed.notify_all()

    @contextmanager
    def one(self, adapter: str | None) -> Iterator[int]:
        """Takes a free slot, preferring one that last ran this adapter."""
        with self._changed:
            self._changed.wait_for(lambda: not self._closed and self._last.keys() - self._taken)
            free = (slot for slot in self._last if slot not in self._taken)
            slot = min(free, key=lambda each: self._last[each] != adapter)
            self._last[slot] = adapter
            self._taken.add(slot)
        try:
            yield slot
        finally:
            with self._changed:
                self._taken.remove(slot)
                self._changed.notify_all()

    @contextmanager
    def all(self) -> Iterator[None]:
        """Takes every slot: it waits for running replies to end, and lets none begin."""
        with self._changed:
            self._closed = True
            try:
                self._changed.wait_for(lambda: not self._taken)
                yield
            finally:
                self._closed = False
                self._changed.notify_all()


class LlamaProcess:
    """A llama-server that Pawl runs itself, on loopback and with a random key."""

    def __init__(self, settings: ServerSettings, base: Callable[[], Path], context: int) -> None:
        self._settings, self._base, self._context = settings, base, min(context, _MAX_CONTEXT)
        self._key = secrets.token_hex()
        self._running: SupervisedProcess | None = None
        self._end: Callable[[], object] = lambda: None
        self.connection = ServerConnection(settings, self._key)

    @property
    def is_running(self) -> bool:
        return self._running is not None and self._running.poll() is None

    def start(self, adapters: Sequence[str]) -> None:
        """Starts the server with these adapter files, in place of the one that runs."""
        self.stop()
        program, slots = find_program(self._settings), self._settings.at_once
        words = [program, "-m", str(self._base()), "-np", str(slots), *FLAGS]
        words += ["-c", str(slots * self._context), *self._settings.command[1:]]
        for file in adapters:
            words += ["--lora", '"{}"'.format(file.replace('"', '""'))]  # It is read as CSV.
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.connection.transport.url = f"http://127.0.0.1:{port}"
        with tempfile.TemporaryFile() as log:
            self._running = server = SupervisedProcess(
                [*words, "--host", "127.0.0.1", "--port", str(port)],
                env=os.environ | {"LLAMA_API_KEY": self._key},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
            self._end = weakref.finalize(self, server.stop)
            if not self._wait_until_healthy():
                self.stop()
                log.seek(0)
                last = log.read().decode(errors="replace").strip().splitlines()[-6:]
                raise InputError(
                    "llama-server did not start. It said:\n" + "\n".join(last),
                    mend="Check command and gguf under [server] in pawl.toml. A large model may "
                    "need a longer timeout there.",
                )

    def stop(self) -> None:
        self._end()

    def _wait_until_healthy(self) -> bool:
        deadline = time.monotonic() + self._settings.timeout
        while self.is_running and time.monotonic() < deadline:
            with suppress(ServerLostError):
                return bool(self.connection.ask("/health"))
            time.sleep(0.05)
        return False


class LlamaServer:
    """An `InferenceServer` for llama-server, whether Pawl or the user runs it."""

    def __init__(
        self,
        settings: ServerSettings,
        target: ServerConnection | LlamaProcess,
        adapter_dir: AdapterDir,
        chat: ChatTokenizer,
    ) -> None:
        self._title, self._adapter_dir, self._chat = settings.title, adapter_dir, chat
        self._process = target if isinstance(target, LlamaProcess) else None
        self._connection = target.connection if isinstance(target, LlamaProcess) else target
        self._slots = Slots()
        self._wanted: list[str] = []
        """The adapters to start Pawl's own server with, the latest last."""
        self._held: list[str] = []
        """The names of those that it holds, each at the place of its id."""
        self._model: object = None

    def describe(self) -> ServerInfo:
        if self._process and not self._process.is_running:
            self._restart()
        self._model, self._held = self._list_loaded()
        with self._connection.parsing():
            props = self._connection.ask("/props")
            self._slots.resize(int(props["total_slots"]))
            # Two files of one model, quantised differently, differ in size.
            size = self._connection.ask("/v1/models")["data"][0]["meta"]["size"]
            engine = f"llama-server-{props['build_info']}-{size // 2**20}mb"
            context = int(props["default_generation_settings"]["n_ctx"]) - 1
        lacks: dict[Ability, str] = {} if self._process else {"load a new adapter": _LET_PAWL}
        return ServerInfo(engine, context, lacks)

    def load(self, adapters: Sequence[str]) -> None:
        if all(adapter_name(digest) in self._held for digest in adapters):
            return
        if self._process:
            others = [digest for digest in self._wanted if digest not in adapters]
            for digest in adapters:
                self._adapter_dir.put(digest)  # One that cannot be written never joins the list.
            self._wanted = [*others[-_MAX_OTHER_ADAPTERS:], *adapters]
            self._restart()
        self._model, self._held = self._list_loaded()
        if missing := [digest for digest in adapters if adapter_name(digest) not in self._held]:
            raise InputError(
                f"{self._title} does not hold the adapter {', '.join(map(short, missing))}",
                mend=f"Start it with --lora {','.join(map(self._adapter_dir.put, missing))}\n"
                "Or leave url out of [server], and Pawl starts it.",
            )

    def top_logprobs(self, ids: list[int], adapter: str | None) -> TopLogprobs:
        with self._slots.one(adapter) as slot:
            return self._top_logprobs(
                self._request_fields(slot, adapter) | {"cache_prompt": False}, ids, _PROBE_TOP
            )

    def generate(self, reply: PartialReply) -> None:
        with self._slots.one(reply.prompt.adapter) as slot:
            # Ids are places in a list, and mean other adapters after a restart with other files.
            if not self._process and self._list_loaded() != (self._model, self._held):
                raise ServerLostError(f"{self._title} has been restarted")
            common = self._request_fields(slot, reply.prompt.adapter)
            ConstrainedDecoder(
                reply, partial(self._stream, common, reply), partial(self._top_logprobs, common)
            ).run()

    def unload(self) -> None:
        if self._process:
            self._process.stop()

    def _restart(self) -> None:
        assert self._process is not None
        self._wanted = [digest for digest in self._wanted if self._adapter_dir.holds(digest)]
        files = [self._adapter_dir.put(digest) for digest in self._wanted]
        with self._slots.all():
            self._held = []
            self._process.start(files)
            self._held = [adapter_name(digest) for digest in self._wanted]

    def _list_loaded(self) -> tuple[object, list[str]]:
        """Returns what identifies the server's model, and its adapters' names in order."""
        with self._connection.parsing():
            model, held = (
                self._connection.ask("/v1/models")["data"][0],
                self._connection.ask("/lora-adapters"),
            )
            return (model["id"], model["meta"]), [PureWindowsPath(a["path"]).stem for a in held]

    def _request_fields(self, slot: int, adapter: str | None) -> Json:
        """Returns the fields of every request. Each adapter gets a scale, or it might stay on."""
        name = adapter and adapter_name(adapter)
        if name and name not in self._held:
            raise ServerLostError(f"{self._title} no longer holds the adapter")
        on = self._held.index(name) if name else None
        scales = [{"id": n, "scale": float(n == on)} for n in range(len(self._held))]
        return {"id_slot": slot, "lora": scales, "cache_prompt": True, "temperature": 0}

    def _top_logprobs(self, common: Json, ids: list[int], count: int) -> TopLogprobs:
        """Gets the `count` likeliest next tokens.

        The reply is biased to end at once, since the server fails on a token that is not text.
        """
        ending = {"logit_bias": [[self._chat.end_of_turn, 1e4]], "samplers": ["temperature"]}
        body = common | ending | {"prompt": ids, "n_predict": 1, "n_probs": count}
        answer = self._connection.ask("/completion", body)
        with self._connection.parsing():
            return _read_logprobs(answer["completion_probabilities"][0]["top_logprobs"])

    def _stream(self, common: Json, reply: PartialReply, ids: list[int], most: int) -> TokenStream:
        """Yields up to `most` unconstrained tokens after `ids`."""
        body = common | {
            "prompt": ids,
            "n_predict": most,
            "n_probs": TOP,
            "samplers": ["temperature", "top_p"],
            "temperature": reply.temperature,
            "top_p": reply.top_p,
            "seed": reply.seed(),
        }
        received = 0
        try:
            with closing(self._connection.events("/completion", body)) as events:
                for event in events:
                    with self._connection.parsing():
                        ended, count = event["stop"], event["tokens_predicted"]
                        written = () if ended else event.get("completion_probabilities", ())
                        logprobs = [
                            (w["id"], _read_logprobs([*w["top_logprobs"], w])) for w in written
                        ]
                    # It sends no event for a token that ends inside a character.
                    if count != received + len(logprobs) or (ended and not received):
                        break
                    yield from logprobs
                    received = count
                    if ended:
                        return
                else:
                    raise ServerLostError(f"{self._title} broke a reply off")
        except BrokenReplyError:
            pass  # As it does on bytes that are not UTF-8. Any other fault meets the next request.
        yield None, {}


def find_program(settings: ServerSettings) -> str:
    if program := shutil.which(Path(settings.command[0]).expanduser()):
        return program
    raise InputError(
        f"{settings.command[0]} is not installed",
        mend="Install llama.cpp (conda install -c conda-forge llama.cpp, or brew install "
        "llama.cpp), or give its path as command under [server] in pawl.toml.",
    )


def _read_logprobs(tokens: list[Json]) -> TopLogprobs:
    return {
        int(each["id"]): _MIN_LOGPROB
        if each["logprob"] is None
        else max(_MIN_LOGPROB, each["logprob"])
        for each in tokens
    }
