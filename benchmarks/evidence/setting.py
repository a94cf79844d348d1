"""What every run of a study is given, and the steps that they share."""

import json
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pawl import Workspace
from pawl.core.tasks import Task
from pawl.project.sets import load_set
from pawl.store.store import Store

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MEDIUM = "HuggingFaceTB/SmolLM2-360M-Instruct"
LARGE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
GRANITE = "ibm-granite/granite-4.0-350m"

Result = dict[str, Any]


@dataclass
class Notes:
    """Progress that keeps what the loop said."""

    said: list[str] = field(default_factory=list)
    _shown: float = 0

    def note(self, text: str) -> None:
        self.said.append(text)
        print(time.strftime("%T"), text, file=sys.stderr, flush=True)

    def update(self, doing: str, done: float, detail: str = "") -> None:
        if time.monotonic() - self._shown > 20:
            self._shown = time.monotonic()
            print(time.strftime("%T"), f"{doing} {done:.0%} {detail}", file=sys.stderr, flush=True)


@dataclass(frozen=True)
class Setting:
    data: Path
    work: Path
    """This run's own folder."""
    share: float
    """Of each budget, and of the rows that are scored."""
    test: bool
    reflector: str
    notes: Notes = field(default_factory=Notes)

    def scaled(self, amount: int, least: int = 1) -> int:
        return max(least, round(amount * self.share))

    def write(self, name: str, rows: list[Any]) -> Path:
        file = self.work / f"{name}.jsonl"
        file.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
        return file

    @contextmanager
    def timed(self) -> Iterator[None]:
        """Adds the processor's time to `cpu_seconds`, often enough to outlive a kill."""
        before, ended = self.cpu_seconds - time.process_time(), threading.Event()

        def keep() -> None:
            while True:
                last = ended.wait(10)
                (self.work / "cpu.new").write_text(f"{before + time.process_time():.1f}")
                (self.work / "cpu.new").replace(self.work / "cpu")
                if last:
                    return

        (keeper := threading.Thread(target=keep)).start()
        try:
            yield
        finally:
            ended.set()
            keeper.join()

    @property
    def cpu_seconds(self) -> float:
        return float(file.read_text()) if (file := self.work / "cpu").exists() else 0

    def workspace(self, improve: Result | None = None, **given: Any) -> Workspace:
        """Made on the first call. `improve` goes into that table of pawl.toml."""
        folder, ready = self.work / "workspace", self.work / "ready"
        if not ready.exists():
            if not (folder / "pawl.toml").exists():
                Workspace.init(folder, progress=self.notes, **given).close()
            # Fixed, so that runs side by side on one GPU do not size themselves by each other.
            set_keys(folder / "pawl.toml", "engine", {"cache_mb": 1536, "training_mb": 1536})
            set_keys(folder / "pawl.toml", "improve", improve or {})
            ready.touch()
        return Workspace(folder, progress=self.notes)

    def dealt(self, name: Literal["practice", "dev"]) -> list[Task]:
        """From the store, since the public surface gives out no hidden reference."""
        with closing(Store.open(self.work / "workspace/.pawl")) as store:
            return list(load_set(store, name))


def set_keys(file: Path, table: str, values: Result) -> None:
    lines = file.read_text(encoding="utf-8").splitlines()
    at = next(n for n, line in enumerate(lines) if line.startswith(f"[{table}]")) + 1
    lines[at:at] = [n for k, v in values.items() if (n := f"{k} = {json.dumps(v)}") not in lines]
    file.write_text("\n".join(lines) + "\n", encoding="utf-8")


def improve(workspace: Workspace, generations: int, after: int = 0, **limits: Any) -> None:
    """Runs the generations that follow the first `after`, unless they have run."""
    if len(workspace.log()) == after + 1 or workspace.status().interrupted:
        workspace.improve(generations, **limits)


def marks(workspace: Workspace, pair: str, file: Path) -> str:
    """A digit for each task, 1 where it was right, so that any two runs can be paired."""
    return "".join(str(int(task.score == 1)) for task in workspace.eval(file, pair).tasks)
