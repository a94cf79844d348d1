"""The core of the server: it takes requests from any thread, and gives back finished turns."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, Self

from pawl.agent.turns import TurnRequest, TurnResult
from pawl.core.errors import BusyError, InputError, ParameterError, StoreError
from pawl.project.runtime import Runtime
from pawl.serving import turns
from pawl.serving.engine_loop import settle
from pawl.serving.loading import LoadedPair, PairLoader, ReleaseWatcher
from pawl.serving.provider_fields import ProviderFields

log = logging.getLogger("pawl.serve")


class Service:
    """Serves the live pair. While it is open, nothing else may use the runtime's executors."""

    def __init__(self, runtime: Runtime) -> None:
        """Returns once the live pair is warm."""
        self.runtime, self.settings = runtime, runtime.config.serve
        self.choose: Callable[[TurnRequest, str], str] = lambda order, live: live
        """Picks the pair for a request that names none, given the live one."""
        self.own_corrections: turns.OwnCorrections = lambda request, specialist: []
        """Online learning sets it, to show a user's own corrections as few-shot examples."""
        self.on_finish: list[Callable[[TurnResult], None]] = []
        """Called for requests that are traffic, on a worker, before the client gets the end."""
        self.on_failure: list[Callable[[TurnRequest, str, BaseException], None]] = []
        """Called for the same requests, with their pair, if they fail by no fault of theirs."""
        self.on_stored: list[Callable[[TurnResult, StoreError | None], None]] = []
        """Called once a turn's memory and record are written, with the error if one was not."""
        self.on_load: list[Callable[[bool], None]] = []
        """Called with True when a turn comes to an idle service, and False when the last ends."""
        self.active = 0
        """Turns that run or wait. Shadows are not counted."""
        self._shadows, self._idle_since = 0, time.monotonic()
        self._lock = threading.RLock()
        self._provider_fields = ProviderFields()
        self._workers = ThreadPoolExecutor(2, "pawl-worker")
        self._loader = PairLoader(runtime)
        try:
            self.watcher = ReleaseWatcher(runtime.store, self._loader)
        except BaseException:
            self._loader.close()
            raise

    @property
    def live(self) -> str:
        """The pair that takes traffic now."""
        return self.watcher.loaded.pair

    @property
    def idle_seconds(self) -> float:
        return 0.0 if self.active else time.monotonic() - self._idle_since

    def warm(self, pair: str) -> None:
        """Waits until the pair can take traffic, or raises what keeps it from that."""
        self._loader.load(pair).result()

    def refresh(self) -> None:
        """Switches to the live pair now, without waiting for the next poll."""
        self.watcher.poll()

    def submit(self, order: TurnRequest, listen: turns.Listen | None = None) -> Future[TurnResult]:
        """Queues a turn on the pair that is chosen now. Cancelling the future frees its slot.

        `listen` is called on the executor's thread, and must not wait. Raises `BusyError`.
        """
        self._check(order)
        order = self._provider_fields.restore(order)
        pair, since = order.pair or self.choose(order, self.live), time.monotonic()
        result: Future[TurnResult] = Future()
        with self._lock:
            self._check_room(order)
            load = self._loader.hold(pair)
            self._count(order, 1)
        result.add_done_callback(lambda _: self._count(order, -1))

        def begin(load: Future[LoadedPair]) -> None:
            try:
                loaded = load.result()
                turn = loaded.engine.submit(
                    turns.run_turn(self.runtime, order, loaded, listen, since, self.own_corrections)
                )
            except Exception as error:
                self._loader.release(pair)
                self._fail(order, pair, error, result)
                return
            result.add_done_callback(lambda _: turn.cancel())
            turn.add_done_callback(partial(self._ended, order, pair, result))

        load.add_done_callback(begin)
        return result

    def close(self) -> None:
        """Stops serving. Turns that are still running fail."""
        self.watcher.stop()
        self._loader.close()
        self.watcher.join()
        self._workers.shutdown()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check(self, order: TurnRequest) -> None:
        messages, most = order.request.messages, self.settings.context_characters
        if not order.request.variables and all(message.role == "system" for message in messages):
            raise ParameterError("messages", "there is nothing to answer")
        if (size := sum(map(len, order.request.texts()))) > most:
            cause = f"the conversation has {size:,} characters, and the limit is {most:,}"
            raise turns.too_long(cause)

    def _check_room(self, order: TurnRequest) -> None:
        at_once = self.settings.at_once
        if order.shadow and self.active + self._shadows >= max(at_once // 2, 2):
            raise BusyError("the server is too busy to run a shadow turn")
        if self.active >= at_once + self.settings.queue:
            raise BusyError("the server's queue is full", mend="Try again in a moment.")

    def _count(self, order: TurnRequest, change: int) -> None:
        with self._lock:
            if order.shadow:
                self._shadows += change
                return
            self.active += change
            self._idle_since = time.monotonic()
            if self.active == (change > 0):
                _notify(self.on_load, change > 0)

    def _ended(
        self, order: TurnRequest, pair: str, result: Future[TurnResult], turn: Future[TurnResult]
    ) -> None:
        self._loader.release(pair)
        if turn.cancelled():
            return
        if error := turn.exception():
            self._workers.submit(self._fail, order, pair, error, result)
        else:
            self._workers.submit(self._finish, turn.result(), result)

    def _finish(self, finished: TurnResult, result: Future[TurnResult]) -> None:
        self._provider_fields.keep(finished)
        errors = _notify([partial(turns.remember, self.runtime)], finished)
        if finished.order.is_traffic:
            errors += _notify(self.on_finish, finished)
        _notify(
            self.on_stored, finished, next((e for e in errors if isinstance(e, StoreError)), None)
        )
        settle(result, finished)

    def _fail(
        self, order: TurnRequest, pair: str, error: BaseException, result: Future[Any]
    ) -> None:
        if order.is_traffic and not isinstance(error, InputError | BusyError):
            _notify(self.on_failure, order, pair, error)
        settle(result, error=error)


def _notify(listeners: list[Callable[..., None]], *news: object) -> list[Exception]:
    """Calls each listener and returns their errors, so that no answer is lost to one of them."""
    errors = []
    for listener in listeners:
        try:
            listener(*news)
        except Exception as error:
            log.error("listener_failed", exc_info=error)
            errors.append(error)
    return errors
