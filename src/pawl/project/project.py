"""`Project` opens a workspace's folder, and answers the questions that need no model."""

from os import PathLike
from pathlib import Path

from pawl.core.progress import Progress, Silent
from pawl.harness.diff import diff_harness
from pawl.project import plans, sets, versions
from pawl.project.config import CONFIG, Config, read_toml
from pawl.project.folder import HarnessFolder, open_store
from pawl.project.personal import count_inactive
from pawl.project.results import PairSummary, Status, describe_router, summarise_specialist
from pawl.rollout.pairs import Pairs

StrPath = str | PathLike[str]


class Project:
    """An open workspace: its store, its pairs and the editable `harness/` folder."""

    def __init__(self, path: StrPath, progress: Progress | None = None) -> None:
        self.root, self.progress = Path(path).absolute(), progress or Silent()
        self.store = open_store(path)
        self.pairs = Pairs(self.store)
        self.folder = HarnessFolder(self.root, self.store, self.pairs, self.progress)
        self.folder.recover()

    def close(self) -> None:
        self.store.close()

    def resolve(self, ref: str) -> str:
        """Returns the digest of the pair that `ref` names."""
        return versions.resolve(self.store, ref)

    def status(self, unapproved: int = 0) -> Status:
        """Says what is live and what waits. `unapproved` counts the feedback that waits."""
        live = self.store.history.live()
        names, coming = (self.pairs.harness(p).names for p in (live, self.folder.working()))
        tasks: dict[str, int] = {str(name): n for name, n in sets.sizes(self.store).items()}
        return Status(
            specialists=tuple(names),
            waiting=tuple(name for name in coming if name not in names),
            live=live,
            base=self.pairs.harness(live).model,
            checker=read_toml(self.root / CONFIG, Config).data.checker,
            generations=len(self.store.history.generations()),
            tasks=tasks | ({"unapproved": unapproved} if unapproved else {}),
            edited=self.folder.is_edited() or self.folder.has_app_edits(),
            interrupted=plans.unfinished(self.store) is not None,
            silent=count_inactive(self.store, self.pairs),
        )

    def show(self, ref: str = "live") -> PairSummary:
        """Summarises a pair's harness, adapters and verdicts."""
        pair = self.resolve(ref)
        parts, harness = self.pairs.get(pair), self.pairs.harness(pair)
        return PairSummary(
            pair=pair,
            model=harness.model,
            base=parts.base,
            router=describe_router(harness),
            specialists=tuple(
                summarise_specialist(s, parts.adapters.get(s.name)) for s in harness.specialists
            ),
            verdicts=tuple(versions.verdicts_on(self.store, pair)),
        )

    def diff(self, before: str = "live", after: str | None = None) -> list[str]:
        """Lists what differs between two pairs, or between one and the files in `harness/`."""
        if after is None:
            return diff_harness(self.pairs.harness(self.resolve(before)), self.folder.read())
        return self.pairs.diff(self.resolve(before), self.resolve(after))
