"""Pairs that come from a person, and pairs that leave."""

from pathlib import Path
from typing import TYPE_CHECKING

from pawl.core.errors import InputError
from pawl.workspace.doors.opened import File, Opened, optional_path

if TYPE_CHECKING:
    pass


class Editing(Opened):
    def commit(
        self,
        *,
        prompt: File | None = None,
        adapter: File | None = None,
        trained_on: File | None = None,
        endpoint: str | None = None,
        model: str | None = None,
        key_env: str | None = None,
    ) -> str:
        """Makes a candidate of the files in `harness/` and the live weights.

        What is given takes their place in the candidate, and the files stay as they are.
        `trained_on` names the adapter's training rows, which the gate searches for sealed tasks.
        """
        from pawl.workspace.candidates import Brought, commit_brought

        given = Brought(optional_path(prompt), optional_path(adapter), endpoint, model, key_env)
        if trained_on is not None and adapter is None:
            raise InputError("--trained-on goes with an adapter", mend="Give --adapter DIR.")
        with self._store.writer("commit"):
            if given == Brought():
                return self._folder.commit()
            learnt = [] if trained_on is None else self._read(trained_on, None, None)
            return commit_brought(self._runtime, *self._folder.candidate(), given, learnt)

    def export(self, ref: str, folder: File) -> None:
        """Writes the pair in a form that runs without Pawl."""
        from pawl.workspace.exporting import export

        export(self._runtime, self.resolve(ref), Path(folder))
