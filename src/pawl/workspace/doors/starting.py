"""Bringing data in."""

from pathlib import Path
from typing import TYPE_CHECKING, Self

from pawl.core.errors import InputError
from pawl.core.progress import Progress, Silent
from pawl.core.tasks import SetName
from pawl.workspace.doors.opened import File, Opened, optional_path

if TYPE_CHECKING:
    pass


class Starting(Opened):
    @classmethod
    def init(
        cls,
        path: File,
        data: File,
        *,
        input: str | None = None,
        target: str | None = None,
        sealed: File | None = None,
        prompt: File | None = None,
        tools: File | None = None,
        schema: File | None = None,
        adapter: File | None = None,
        checker: str | None = None,
        teach: int | None = None,
        specialist: str = "default",
        base: File | None = None,
        endpoint: str | None = None,
        model: str | None = None,
        key_env: str | None = None,
        seed: int = 0,
        progress: Progress | None = None,
    ) -> Self:
        """Makes a workspace whose `g0` is the given prompt, tools, and adapter or endpoint."""
        from pawl.tasks.reading.read import collector_paused
        from pawl.workspace import creation

        given = creation.Beginning(
            data=Path(data),
            input=input,
            target=target,
            sealed=optional_path(sealed),
            prompt=optional_path(prompt),
            tools=optional_path(tools),
            schema=optional_path(schema),
            adapter=optional_path(adapter),
            checker=checker,
            teach=teach,
            specialist=specialist,
            base=None if base is None else str(base),
            endpoint=endpoint,
            model=model,
            key_env=key_env,
            seed=seed,
        )
        with collector_paused():
            creation.create(Path(path), given, progress or Silent())
        return cls(path, progress=progress)

    def write_regression(self) -> tuple[Path, int]:
        """Writes the dev tasks to the contract's regression file. Returns it, and their number."""
        from pawl.workspace import contracts, regression

        file = self.path / contracts.read(self.path)[0].regression.file
        return file, regression.write_regression(self._store, file)

    def add_tasks(
        self,
        file: File,
        *,
        input: str | None = None,
        target: str | None = None,
        teach: int | None = None,
        specialist: str | None = None,
    ) -> dict[SetName, int]:
        """Returns how many tasks joined each set. Those that are there already never move."""
        from pawl.workspace import adding

        name = self._pairs.harness(self.resolve("live")).default.name
        if specialist not in (None, name):
            cause = f"a workspace has one specialist, and this one's is {name!r}"
            raise InputError(cause, mend=f"For {specialist!r}, make another with `pawl init`.")
        with self._store.writer("tasks add"):
            tasks = self._read(file, input, target)
            return adding.add(self._runtime, tasks, teach)
