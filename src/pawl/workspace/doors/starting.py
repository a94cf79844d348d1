"""Bringing data in."""

from pathlib import Path
from typing import Literal, Self

from pawl.core.errors import InputError
from pawl.core.progress import Progress, Silent
from pawl.core.tasks import SetName
from pawl.workspace.doors.opened import File, Opened, optional_path


class Starting(Opened):
    @classmethod
    def init(
        cls,
        path: File,
        data: File | None = None,
        *,
        env: str | None = None,
        draw: int | None = None,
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
        """Makes a workspace whose `g0` is the given prompt, tools, and adapter or endpoint.

        Its tasks are read from `data`, or `draw` of them are drawn from `env`, as `FILE.py:NAME`.
        """
        from pawl.tasks.reading.read import collector_paused
        from pawl.workspace import beginning, creation

        given = beginning.Beginning(
            data=optional_path(data),
            env=env,
            draw=draw,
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
        file: File | None = None,
        *,
        draw: int | None = None,
        source: Literal["split", "file", "correction"] = "split",
        input: str | None = None,
        target: str | None = None,
        teach: int | None = None,
        specialist: str | None = None,
        unchecked: bool = False,
    ) -> dict[SetName, int]:
        """Returns how many tasks joined each set. Those that are there already never move.

        They come from `file`, or `draw` of them from the environment. With the source `file` all
        are sealed, and with `correction` they are marked as answers that a person put right.
        `unchecked` tasks are inputs alone, and all go to practice.
        """
        from pawl.workspace import adding, drawing
        from pawl.workspace.unchecked import add as add_unchecked

        name = self._pairs.harness(self.resolve("live")).default.name
        if specialist not in (None, name):
            cause = f"a workspace has one specialist, and this one's is {name!r}"
            raise InputError(cause, mend=f"For {specialist!r}, make another with `pawl init`.")
        with self._store.writer("tasks add"):
            if unchecked:
                if file is None or (draw, target, teach, source) != (None, None, None, "split"):
                    mend = "Give a FILE, and no other flag than --input."
                    raise InputError("unchecked tasks are inputs from a file", mend=mend)
                return add_unchecked(self._runtime, Path(file), input)
            if file is not None and draw is None:
                return adding.add(self._runtime, self._read(file, input, target), teach, source)
            if draw is None or (file, input, target, teach, source) != (*[None] * 4, "split"):
                mend = "Give either a FILE, or --draw N with none of the flags for files."
                raise InputError("tasks come from a file or from the environment", mend=mend)
            return drawing.add(self._runtime, draw)
