"""The loop."""

import time
from typing import TYPE_CHECKING

from pawl.core.errors import InputError
from pawl.workspace import history, plans
from pawl.workspace.doors.opened import Opened
from pawl.workspace.history import GenerationRow

if TYPE_CHECKING:
    pass


class Loop(Opened):
    def improve(
        self, generations: int = 1, *, budget: str | float | None = None, restart: bool = False
    ) -> list[GenerationRow]:
        """Runs more generations and returns their rows of the log.

        After an interruption it finishes the stored plan instead, unless `restart` is set.
        `budget` is a time such as `"20m"`, or seconds.
        """
        started, seconds = time.monotonic(), plans.parse_budget(budget)
        if generations < 1:
            raise InputError(f"cannot run {generations} generations", mend="Ask for 1 or more.")
        from pawl.workspace.improving import improve

        with self._store.writer("improve"):
            done = len(history.log(self._store))
            if restart:
                plans.abandon(self._store, self._progress)
            improve(self._runtime, self._folder, generations, seconds, started)
            return history.log(self._store)[done:]
