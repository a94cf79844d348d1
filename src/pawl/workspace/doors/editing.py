"""Pairs that come from a person, and pairs that leave."""

from pathlib import Path
from typing import TYPE_CHECKING

from pawl.workspace.doors.opened import File, Opened

if TYPE_CHECKING:
    pass


class Editing(Opened):
    def commit(self) -> str:
        """Makes a candidate of the files in `harness/` and the live weights."""
        with self._store.writer("commit"):
            return self._folder.commit()

    def export(self, ref: str, folder: File) -> None:
        """Writes the pair in a form that runs without Pawl."""
        from pawl.workspace.exporting import export

        export(self._runtime, self.resolve(ref), Path(folder))
