"""Tracks whether the server can write to its store, for `/health` and for feedback."""

import os
import threading
import time
from collections import OrderedDict
from pathlib import Path

from pawl.agent.turns import TurnResult
from pawl.core.errors import StoreError
from pawl.online.recorder import turn_id
from pawl.openai_api.errors import ApiError
from pawl.store.disk import Staging, writing

_TEST_BYTES = 65_536
_TEST_EVERY = 1.0
_HOLD_SECONDS = 30.0
_REMEMBERED = 50_000


class StoreHealth:
    """Remembers failed writes, and notices when the store works again.

    A load balancer sends no turns to an unhealthy server, so a fault has to clear without any.

    A full disk is found, and found fixed, by a test write. A fault that the test does not show,
    such as a damaged database, stands until a turn is recorded or for `_HOLD_SECONDS`.
    """

    def __init__(self, store: Path, *, records: bool) -> None:
        self._staging, self._records = Staging(store / "tmp"), records
        self._lock = threading.Lock()
        self._disk_fault, self._tested_at = "", -_TEST_EVERY
        self._other_fault, self._held_until = "", 0.0
        self._unrecorded: OrderedDict[str, str] = OrderedDict()

    def fault(self) -> str:
        """Returns why the store cannot be written, or an empty string if it can."""
        with self._lock:
            is_due = self._records and time.monotonic() >= self._tested_at + _TEST_EVERY
            if is_due or self._disk_fault:
                self._test()
            is_held = time.monotonic() < self._held_until
            return self._disk_fault or (self._other_fault if is_held else "")

    def stored(self, turn: TurnResult, error: StoreError | None) -> None:
        """Notes whether a finished turn was written."""
        if error is not None:
            self.lost(turn.order.id, error)
        elif self._records and turn.order.recorded and (turn.order.episode or not turn.order.pair):
            self._held_until = 0.0

    def lost(self, turn: str, error: StoreError) -> None:
        """Notes that a turn or an episode could not be recorded."""
        self.failed(error)
        with self._lock:
            self._unrecorded[turn] = error.cause
            if len(self._unrecorded) > _REMEMBERED:
                self._unrecorded.popitem(last=False)

    def failed(self, error: StoreError) -> None:
        """Notes a write that failed."""
        with self._lock:
            self._test()
            if not self._disk_fault:
                self._other_fault, self._held_until = error.cause, time.monotonic() + _HOLD_SECONDS

    def explain_missing(self, response_id: str) -> ApiError | None:
        """Returns the error for a response that is missing, if the store may be to blame."""
        if cause := self._unrecorded.get(turn_id(response_id)):
            message = f"This response was not recorded, so it cannot be rated. The store: {cause}."
            return ApiError(507, message, "id", "response_not_recorded")
        if cause := self.fault():  # Another server of this workspace may have lost it.
            message = f"This response is not in the store, which is failing: {cause}."
            return ApiError(503, message, "id", "store_failed")
        return None

    def _test(self) -> None:
        try:
            with writing(self._staging.folder), self._staging.draft() as file:
                file.write(os.urandom(_TEST_BYTES))  # Zeros take no room on some file systems.
                file.flush()
        except StoreError as error:
            self._disk_fault = error.cause
        else:
            self._disk_fault = ""
        self._tested_at = time.monotonic()
