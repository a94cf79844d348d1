"""`pawl.Workspace`: everything that the command line does, as methods."""

import time
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Self

from pawl.core.errors import InputError
from pawl.core.progress import Progress, Silent
from pawl.core.tasks import SetName, Task
from pawl.core.verdicts import Verdict
from pawl.harness.diff import diff_harness
from pawl.store.store import Store
from pawl.trial.pairs import Pairs
from pawl.workspace import history, plans, sets
from pawl.workspace.config import CONFIG, DEFAULT_BASE, STORE, Config, read_toml
from pawl.workspace.folder import Folder
from pawl.workspace.history import GenerationRow
from pawl.workspace.results import Answer, Evaluation, Shown, Status, outline

if TYPE_CHECKING:
    from pawl.workspace.runtime import Runtime

File = str | PathLike[str]


class Workspace:
    """A folder made by `init`. A `ref` is `live`, `g0`, `g1` ... or the start of a digest."""

    def __init__(self, path: File = ".", *, progress: Progress | None = None) -> None:
        self.path = Path(path).absolute()
        self._progress = progress or Silent()
        if not (self.path / CONFIG).is_file():
            mend = "Make one with `pawl init DIR --data FILE`, or name one with -C DIR."
            raise InputError(f"no workspace is here: {CONFIG} is missing", file=path, mend=mend)
        self._store = Store.open(self.path / STORE)
        if self._store.ledger.ref("live") is None:
            raise InputError("`init` did not finish here", file=path, mend="Run it again.")
        self._pairs = Pairs(self._store)
        self._folder = Folder(self.path, self._store, self._pairs, self._progress)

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
        base: File = DEFAULT_BASE,
        seed: int = 0,
        progress: Progress | None = None,
    ) -> Self:
        """Makes a workspace whose `g0` is the prompt, tools and adapter that are given."""
        from pawl.tasks.reading.read import collector_paused
        from pawl.workspace import creation

        given = creation.Beginning(
            data=Path(data),
            input=input,
            target=target,
            sealed=_path(sealed),
            prompt=_path(prompt),
            tools=_path(tools),
            schema=_path(schema),
            adapter=_path(adapter),
            checker=checker,
            teach=teach,
            specialist=specialist,
            base=str(base),
            seed=seed,
        )
        with collector_paused():
            creation.create(Path(path), given, progress or Silent())
        return cls(path, progress=progress)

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

        name = self.show().specialists[0].name
        if specialist not in (None, name):
            cause = f"a workspace has one specialist, and this one's is {name!r}"
            raise InputError(cause, mend=f"For {specialist!r}, make another with `pawl init`.")
        with self._store.writer("tasks add"):
            tasks = self._read(file, input, target)
            return adding.add(self._runtime, tasks, teach)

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
            done = len(self.log())
            if restart:
                plans.abandon(self._store, self._progress)
            improve(self._runtime, self._folder, generations, seconds, started)
            return self.log()[done:]

    def eval(
        self, data: File, ref: str = "live", *, input: str | None = None, target: str | None = None
    ) -> Evaluation:
        """Scores a pair on a file, which is read as at `init`."""
        from pawl.workspace.evaluating import evaluate

        return evaluate(self._runtime, self.resolve(ref), self._read(data, input, target))

    def ask(self, text: str, ref: str = "live", *, seed: int = 0) -> Answer:
        from pawl.workspace.evaluating import ask

        return ask(self._runtime, self.resolve(ref), text, seed)

    def gate(self, ref: str, *, against: str = "live") -> Verdict:
        """Judges a pair on the whole sealed set. It does not move `live`."""
        from pawl.workspace.gating import rivals

        pair, baseline = self.resolve(ref), self.resolve(against)
        with self._store.writer("gate"):
            return self._runtime.gate().judge(
                pair, rivals(self._store, self._pairs, pair, baseline)
            )

    def release(self, ref: str) -> Verdict:
        """Judges a pair against the live one, and makes it live if it passes."""
        with self._store.writer("release"):
            verdict = self.gate(ref)
            if self._runtime.gate().release(verdict):
                self._after_moving_live()
            return verdict

    def commit(self) -> str:
        """Makes a candidate of the files in `harness/` and the live weights."""
        with self._store.writer("commit"):
            return self._folder.commit()

    def rollback(self, ref: str | None = None) -> str:
        """Makes the release before this one live again, or `ref` if it has ever been live."""
        with self._store.writer("rollback"):
            pair = history.rollback(self._store, ref)
            self._after_moving_live()
            return pair

    def export(self, ref: str, folder: File) -> None:
        """Writes the pair in a form that runs without Pawl."""
        from pawl.workspace.exporting import export

        export(self._runtime, self.resolve(ref), Path(folder))

    def resolve(self, ref: str) -> str:
        """The digest of the pair that `ref` names."""
        return history.resolve(self._store, ref)

    def log(self) -> list[GenerationRow]:
        return history.log(self._store)

    def status(self) -> Status:
        live = self.resolve("live")
        return Status(
            live=live,
            base=self._pairs.harness(live).model,
            checker=read_toml(self.path / CONFIG, Config).data.checker,
            generations=len(self._store.ledger.entries("generation")),
            tasks=sets.sizes(self._store),
            edited=self._folder.is_edited(),
            interrupted=plans.unfinished(self._store) is not None,
        )

    def show(self, ref: str = "live") -> Shown:
        pair = self.resolve(ref)
        parts, harness = self._pairs.get(pair), self._pairs.harness(pair)
        return Shown(
            pair=pair,
            model=harness.model,
            base=parts.base,
            specialists=tuple(outline(s, parts.adapters.get(s.name)) for s in harness.specialists),
            verdicts=tuple(history.verdicts_on(self._store, pair)),
        )

    def diff(self, before: str = "live", after: str | None = None) -> list[str]:
        """What differs, a line each. Without `after`: the files in `harness/`."""
        if after is None:
            return diff_harness(self._pairs.harness(self.resolve(before)), self._folder.read())
        return self._pairs.diff(self.resolve(before), self.resolve(after))

    def verify(self) -> list[str]:
        """What is wrong with the store or with a verdict. Empty when all is whole."""
        from pawl.workspace.gating import recheck

        return self._store.verify() or recheck(self._store)

    def close(self) -> None:
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def _runtime(self) -> "Runtime":
        from pawl.workspace.runtime import Runtime

        return Runtime(self.path, self._store, self._pairs, self._progress)

    def _read(self, file: File, input: str | None, target: str | None) -> list[Task]:
        from pawl.workspace import adding

        return adding.read(self._runtime, Path(file), input, target)

    def _after_moving_live(self) -> None:
        plans.abandon(self._store, self._progress)
        self._folder.follow_live()


def _path(file: File | None) -> Path | None:
    return None if file is None else Path(file)
