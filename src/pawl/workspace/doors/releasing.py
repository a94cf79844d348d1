"""The gate, and what moves `live`."""

from typing import TYPE_CHECKING

from pawl.core.verdicts import Verdict
from pawl.workspace import history
from pawl.workspace.doors.opened import Opened

if TYPE_CHECKING:
    pass


class Releasing(Opened):
    def gate(self, ref: str, *, against: str = "live") -> Verdict:
        """Judges a pair on the whole sealed set. It does not move `live`."""
        from pawl.workspace.gating import open_gate, rivals

        pair, baseline = self.resolve(ref), self.resolve(against)
        with self._store.writer("gate"):
            return open_gate(self._runtime).judge(
                pair, rivals(self._store, self._pairs, pair, baseline)
            )

    def release(self, ref: str) -> Verdict:
        """Judges a pair against the live one, and makes it live if it passes."""
        from pawl.workspace.gating import open_gate

        with self._store.writer("release"):
            verdict = self.gate(ref)
            if open_gate(self._runtime).release(verdict):
                self._after_moving_live()
            return verdict

    def rollback(self, ref: str | None = None) -> str:
        """Makes the release before this one live again, or `ref` if it has ever been live."""
        with self._store.writer("rollback"):
            pair = history.rollback(self._store, ref)
            self._after_moving_live()
            return pair

    def verify(self) -> list[str]:
        """What is wrong with the store or with a verdict. Empty when all is whole."""
        from pawl.workspace.gating import recheck

        return self._store.verify() or recheck(self._store)
