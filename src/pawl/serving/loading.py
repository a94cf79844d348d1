"""Loads and warms pairs beside those that take traffic, and swaps in each new release."""

import logging
import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace

from pawl.agent.scheduler import Work
from pawl.agent.session import HistoryFilter
from pawl.agent.tools.toolbox import Toolbox
from pawl.backends.endpoint.request import SHORT_REPLY
from pawl.core.errors import BusyError, PawlError
from pawl.core.executors import Capabilities, Executor, Prompt
from pawl.core.messages import Request, user
from pawl.core.prompts import prompt_texts
from pawl.gate.amendments import contract_in_force
from pawl.gate.verdicts import Verdicts
from pawl.project.personal import count_inactive
from pawl.project.runtime import Runtime
from pawl.rollout.pairs import Pairs, uncached_embeddings
from pawl.serving.engine_loop import EngineLoop
from pawl.store.store import Store

_MAX_LOADED = 8
_GREETING = Request(messages=(user("Hello"),))

log = logging.getLogger("pawl.serve")

_POLL_SECONDS = 0.25
_FIRST_RETRY, _LAST_RETRY = 2.0, 60.0


@dataclass(frozen=True)
class LoadedPair:
    """A pair whose model is warm and whose tools are running."""

    pair: str
    specialists: tuple[str, ...]
    engine: EngineLoop
    toolbox: Toolbox
    history_filter: HistoryFilter
    time: int
    prompts: dict[str, str]
    """Its first specialist's, by name."""
    is_app: bool
    """Whether it is the pair of a user's application, whose calls are all that it answers."""


class PairLoader:
    """Loads and unloads pairs on one thread, since a runtime builds its parts on first use."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._settings = runtime, runtime.config.serve
        self._thread = ThreadPoolExecutor(1, "pawl-loader")
        self._lock, self._closed = threading.RLock(), False
        self._loads: OrderedDict[str, Future[LoadedPair]] = OrderedDict()
        self._holds, self._retired = Counter[str](), set[str]()
        # These three are the loading thread's own.
        self._engines: dict[Executor, EngineLoop] = {}
        self._filters: dict[Toolbox, HistoryFilter] = {}
        self._used: set[tuple[str, Toolbox | Executor]] = set()
        """What was started for each pair, even by a load that then failed. Pairs share these."""

    def load(self, pair: str, *, again: bool = False) -> Future[LoadedPair]:
        """Loads a pair unless it is loaded, or with `again` warms it anew. No failure is kept."""
        with self._lock:
            if self._closed:
                raise BusyError("the server is stopping")
            known = self._loads.get(pair)
            if known is None or (known.done() and (again or known.exception())):
                known = self._loads[pair] = self._thread.submit(self._load, pair)
            self._loads.move_to_end(pair)
            self._drop(list(self._loads)[:-_MAX_LOADED])
            return known

    def hold(self, pair: str) -> Future[LoadedPair]:
        """Loads a pair, and keeps it loaded until `release`."""
        with self._lock:
            load = self.load(pair)
            self._holds[pair] += 1
            return load

    def release(self, pair: str) -> None:
        with self._lock:
            self._holds -= Counter([pair])
            self._drop(self._retired & {pair})

    def retire(self) -> None:
        """Unloads each pair as soon as nothing holds it."""
        with self._lock:
            self._retired = set(self._loads)
            self._drop(self._retired)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for engine in list(self._engines.values()):
            engine.close()
        self._thread.shutdown()
        for engine in self._engines.values():
            engine.close()

    def _drop(self, pairs: Iterable[str]) -> None:
        if (free := {pair for pair in pairs if not self._holds[pair]}) and not self._closed:
            self._retired -= free
            for pair in free:
                del self._loads[pair]
            self._thread.submit(self._unload)

    def _unload(self) -> None:
        """Ends the tools, and frees the models, that no loaded pair uses."""
        before = {part for _, part in self._used}
        with self._lock:
            self._used = {(pair, part) for pair, part in self._used if pair in self._loads}
        unused = before - {part for _, part in self._used}
        try:
            for toolbox in [each for each in self._filters if each in unused]:
                del self._filters[toolbox]
                self._runtime.end_tools(toolbox)
            for executor in [each for each in self._engines if each in unused]:
                self._engines.pop(executor).close()
                self._runtime.models.unload(executor)
        except Exception as error:
            log.error("unloading_failed", exc_info=error)

    def _load(self, pair: str) -> LoadedPair:
        runtime = self._runtime
        toolbox = runtime.toolbox(pair)
        self._used.add((pair, toolbox))
        history_filter = self._filters.setdefault(toolbox, HistoryFilter(toolbox))
        toolbox.widen(self._settings.tool_calls)
        executor = runtime.models.executor_for(pair)
        self._used.add((pair, executor))
        if executor not in self._engines:
            self._engines[executor] = EngineLoop(executor, self._settings.at_once)
        engine, mixture = self._engines[executor], runtime.mixture(pair)
        agents = [mixture.agent(name) for name in mixture.names]
        mixture.router.route(_GREETING)  # Fits the router.
        prompts = []
        with uncached_embeddings():
            for agent in agents:
                [near] = agent.nearest([_GREETING])
                prompts.append(agent.prompt(agent.begin(_GREETING, near, toolbox.tools), 0))
        # An endpoint holds no prefix or adapter of ours, and charges for each request.
        for prompt in prompts if executor.dialect.grammars else prompts[:1]:
            engine.submit(_first_token(prompt, executor.dialect), first=True).result()
        _warn_of_another_dtype(runtime.store, pair, executor)
        return LoadedPair(
            *(pair, tuple(mixture.names), engine, toolbox, history_filter, int(time.time())),
            prompts=prompt_texts(mixture.harness.default),
            is_app=mixture.harness.equipment.app is not None,
        )


class ReleaseWatcher:
    """Follows `live`. A new pair takes traffic once it is warm, and till then the last one does."""

    def __init__(self, store: Store, loader: PairLoader) -> None:
        """Waits for the live pair, and raises what keeps it from loading."""
        self._store, self._loader = store, loader
        self.wanted = store.history.live()
        self.loaded: LoadedPair = loader.hold(self.wanted).result()
        self.fault = ""
        """Why the pair that is wanted is not the one that is served."""
        self.switches = 0
        self._retry_at, self._pause = 0.0, _FIRST_RETRY
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="pawl-release-watcher", daemon=True)
        self._thread.start()

    def poll(self) -> None:
        """Reads `live`, and switches to its pair if that has changed."""
        with self._lock:
            try:
                self._follow(self._store.history.live())
            except Exception as error:
                self._report_failure(error)

    def stop(self) -> None:
        self._stop.set()

    def join(self) -> None:
        self._thread.join()

    def _run(self) -> None:
        while not self._stop.wait(_POLL_SECONDS):
            self.poll()

    def _follow(self, live: str) -> None:
        if live != self.wanted:
            self.wanted, self._retry_at, self._pause = live, 0.0, _FIRST_RETRY
        if live == self.loaded.pair:
            self.fault = ""
        elif time.monotonic() >= self._retry_at:
            before, began = self.loaded.pair, time.monotonic()
            self._loader.load(live, again=True).result()
            self.loaded, self.fault = self._loader.hold(live).result(), ""
            self._loader.release(before)
            self._loader.retire()
            self.switches += 1
            fields = {"pair": live, "from": before, "seconds": round(time.monotonic() - began, 3)}
            log.info("live_switched", extra={"fields": fields})
            if count := count_inactive(self._store, Pairs(self._store)):
                log.warning("personal_adapters_silent", extra={"fields": {"users": count}})

    def _report_failure(self, error: Exception) -> None:
        if self._stop.is_set() or time.monotonic() < self._retry_at:
            return
        known = isinstance(error, PawlError)
        self.fault = str(error) if known else f"{type(error).__name__}: {error}"
        self._retry_at = time.monotonic() + self._pause
        self._pause = min(2 * self._pause, _LAST_RETRY)
        fields = {"live": self.wanted, "serving": self.loaded.pair, "fault": self.fault}
        log.error("live_failed_to_load", extra={"fields": fields}, exc_info=not known)


def _warn_of_another_dtype(store: Store, pair: str, executor: Executor) -> None:
    """The dtype follows the processor, so moving a workspace can change its answers."""
    gated = Verdicts(store, contract_in_force(store)).measured_on(pair)
    if gated and gated.dtype and (served := executor.identity.dtype) not in (None, gated.dtype):
        mend = f'Set dtype = "{gated.dtype}" under [engine] in pawl.toml, or run `pawl baseline`.'
        fields = {"pair": pair, "gated": gated.dtype, "served": served, "mend": mend}
        log.warning("dtype_differs_from_gate", extra={"fields": fields})


def _first_token(prompt: Prompt, dialect: Capabilities) -> Work[None]:
    """Loads the adapter, compiles the grammar and caches the prefix. No tool or hook is run."""
    thinks = (
        dialect.thinking == "always" if prompt.thinking_tokens is None else prompt.thinking_tokens
    )
    if thinks and dialect.grammars:
        prompt = replace(prompt, thinking_tokens=1)
    limit = 1 if dialect.grammars else SHORT_REPLY
    yield replace(prompt, sampling=prompt.sampling.model_copy(update={"max_tokens": limit}))
