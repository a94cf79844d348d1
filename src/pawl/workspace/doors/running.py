"""Running a pair."""

from typing import TYPE_CHECKING

from pawl.workspace.doors.opened import File, Opened
from pawl.workspace.results import Answer, Evaluation

if TYPE_CHECKING:
    pass


class Running(Opened):
    def eval(
        self, data: File, ref: str = "live", *, input: str | None = None, target: str | None = None
    ) -> Evaluation:
        """Scores a pair on a file, which is read as at `init`."""
        from pawl.workspace.evaluating import evaluate

        return evaluate(self._runtime, self.resolve(ref), self._read(data, input, target))

    def ask(self, text: str, ref: str = "live", *, seed: int = 0) -> Answer:
        from pawl.workspace.evaluating import ask

        return ask(self._runtime, self.resolve(ref), text, seed)
