"""`pawl gate --against git:REVISION`: the gate on a pull request.

Only the candidate comes from the working tree. The baseline, the contract, the checker and the
tasks come from the base revision, so a change cannot loosen its own test. No store is needed.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from pawl.backends.endpoint.tally import Tallies
from pawl.core.digests import short
from pawl.core.errors import InputError
from pawl.core.harness import Harness
from pawl.core.progress import Progress
from pawl.core.tasks import Task
from pawl.core.verdicts import Verdict
from pawl.engine.files import locate
from pawl.engine.installed import require_engine
from pawl.engine.peft_layout import read_adapter
from pawl.gate import amendments
from pawl.gate.contract import MEASURED, Contract
from pawl.gate.regression import BrokenAnswer
from pawl.harness.trust import program_digest
from pawl.pipeline import regression
from pawl.pipeline.app_sides import AppSides, TwoFolderRuntime
from pawl.pipeline.gate import open_gate
from pawl.pipeline.git import Revision
from pawl.pipeline.sides import describe, read_sides
from pawl.project import calibration_file, contracts, sets
from pawl.project.apps import with_app
from pawl.project.bases import base_for
from pawl.project.candidates import NO_ADAPTERS, load_adapter
from pawl.project.config import CONFIG, CONTRACT, HARNESS, STORE, Config, read_toml
from pawl.project.models import Models
from pawl.project.runtime import Runtime
from pawl.project.templates import warn_of_braces
from pawl.project.trust import grant
from pawl.rollout.pairs import Pairs
from pawl.store.events import InitEvent
from pawl.store.store import Store
from pawl.tasks.groups import copies

ADAPTERS = "adapters"
"""Holds a PEFT folder for each specialist that has an adapter, as `export` writes them."""
_UNREAD = "unread"

RunOn = Callable[[Runtime], AbstractContextManager[Runtime]]
"""Gives the runtime that does the work, such as a cluster's, for this machine's."""


class BaseAndHead:
    """Makes the two pairs of a pull request from files alone."""

    def __init__(
        self,
        root: Path,
        base: Revision,
        config: Config,
        store: Store,
        pairs: Pairs,
        progress: Progress,
    ) -> None:
        self._root, self._base, self._store, self._pairs = root, base, store, pairs
        self._progress = progress
        if config.base.model and (folder := root / config.base.model).is_dir():
            # Weights are not in git. Both sides run those that are here.
            here = config.base.model_copy(update={"model": str(folder.absolute())})
            config = config.model_copy(update={"base": here})
        self.config = config

    def pairs_of(self, before: Harness, after: Harness) -> tuple[str, str]:
        """Returns the base's pair and the head's, or refuses a change that needs a review."""
        ours, theirs = self._root / ADAPTERS, self._base.take(ADAPTERS)
        if not theirs.exists() and self._base.ignores(ADAPTERS):
            self._progress.note(f"Git ignores {ADAPTERS}/, so both sides run what it holds here.")
            theirs = ours
        old, new = self._adapters(theirs, before), self._adapters(ours, after)
        if (before, old) == (after, new):
            same = self._pairs.put(self._endpoint(before) or _UNREAD, before, old)
            return same, same
        if not self._endpoint(after) and after.model != before.model:
            raise InputError(
                f"the base is frozen: this workspace runs {before.model}",
                file=self._root / HARNESS,
                mend="Restore model.id.",
            )
        # An application's code is what the pull request is about, so that may differ.
        others = [with_app(h, None) if self.config.app else h for h in (before, after)]
        if program_digest(others[1]) not in (None, program_digest(others[0])):
            raise InputError(
                f"this harness runs programs or names a server that {self._base.name} does not",
                file=self._root / HARNESS,
                mend="A person must review that. Merge it apart from the rest of the change.",
            )
        grant(self._store, before)
        grant(self._store, after)
        return self._pair(before, old, theirs), self._pair(after, new, ours)

    def _pair(self, harness: Harness, adapters: dict[str, str], folder: Path) -> str:
        if endpoint := self._endpoint(harness):
            if adapters:
                raise InputError(
                    NO_ADAPTERS, file=folder, mend="Serve it, and name it as model.id."
                )
            return self._pairs.put(endpoint, harness, {})
        require_engine(f"The model {harness.model!r}")
        files = locate(self.config.base.model, revision=self.config.base.revision or None)
        for name in adapters:
            load_adapter(folder / name, files)
        if not adapters and folder == self._root / ADAPTERS:
            self._progress.note(f"There is no {ADAPTERS}/, so the harness runs on the bare base.")
        return self._pairs.put(files.digest, harness, adapters)

    def _endpoint(self, harness: Harness) -> str:
        """Returns the harness's endpoint, or nothing for a pair on the embedded engine."""
        name, base = harness.equipment.provider.name, base_for(harness, "", self.config.endpoints)
        if not base and not self.config.base.model:
            raise InputError(
                f"model.provider is {name!r}, and {CONFIG} on {self._base.name} has no such "
                "endpoint",
                file=self._root / HARNESS,
                mend="A pull request cannot send data or keys to a new place. Merge the endpoint's "
                "table first.",
            )
        return base

    def _adapters(self, folder: Path, harness: Harness) -> dict[str, str]:
        names = [specialist.name for specialist in harness.specialists]
        found = sorted(path for path in folder.glob("*") if path.is_dir() or "adapter" in path.name)
        if stray := [path for path in found if path.name not in names]:
            mend = f"An adapter's files go in {ADAPTERS}/{names[0]}/."
            raise InputError("this is no specialist's adapter", file=stray[0], mend=mend)
        return {path.name: self._store.put_adapter(read_adapter(path)) for path in found}


@dataclass(frozen=True)
class PullRequestResult:
    """The verdict on a pull request, and whether it should stop the merge."""

    verdict: Verdict
    blocks: bool
    difference: Sequence[str]
    """Between the two harnesses, as the lines of a diff."""
    broken: Sequence[BrokenAnswer]
    """For the comment. Empty unless it is known that none of the tasks is sealed."""


def gate_change(
    root: Path, revision: str, margin: float | None, progress: Progress, run_on: RunOn = nullcontext
) -> PullRequestResult:
    """Judges the working tree's pair against that of a git revision, in a scratch store."""
    if not (root / CONFIG).is_file():
        mend = "Name the workspace's folder with -C DIR."
        raise InputError(f"no workspace is here: {CONFIG} is missing", file=root, mend=mend)
    with TemporaryDirectory(prefix="pawl-", ignore_cleanup_errors=True) as scratch:
        base = Revision(root, revision, Path(scratch))
        try:
            with closing(Store.create(Path(scratch) / STORE)) as store:
                return _judge(root, base, store, margin, progress, run_on)
        except InputError as error:
            error.file = error.file and base.spell(error.file)
            raise


def _judge(
    root: Path,
    base: Revision,
    store: Store,
    margin: float | None,
    progress: Progress,
    run_on: RunOn,
) -> PullRequestResult:
    config, contract = _take_rules(base, progress)
    pairs = Pairs(store)
    sides = BaseAndHead(root, base, config, store, pairs, progress)
    before, after = read_sides(root, base, config)
    warn_of_braces(after, progress)
    app = config.app and AppSides(root, base, config.app, store)
    if app:
        before, after = app.harnesses(before, after, progress)
    baseline, pair = sides.pairs_of(before, after)
    empty, blobs = sets.put_sets(store, dict.fromkeys(sets.NAMES, ()))
    terms = amendments.terms(store, *contracts.read(base.root))
    event = InitEvent(
        sets=empty, contract=terms.contract, files=terms.files, person=terms.person, pair=baseline
    )
    store.history.append(event, blobs=blobs, refs={"live": baseline, "g0": baseline})
    calibration_file.restore(base.take(calibration_file.CALIBRATION), store)

    # A store that came with the branch would be the pull request's word.
    own = root / STORE if (root / STORE).is_dir() and not base.tracks(STORE) else None
    tallies = Tallies()

    def models(folder: Path, settings: Config) -> Models:
        made = Models(folder, store, pairs, progress)
        made.config, made.spending_in, made.tallies = settings, own or store.path, tallies
        return made

    if app:  # An application's episodes are played on this machine.
        head = Runtime(models(root, sides.config.model_copy(update={"app": app.settings})))
        runtime: Runtime = TwoFolderRuntime(models(base.root, sides.config), head, pair)
        run_on = nullcontext
    else:
        runtime = Runtime(models(base.root, sides.config))
    asked = margin or contract.regression.no_worse_than
    with closing(runtime), tallies.counting(progress):
        tasks = [] if pair == baseline else _tasks(base, contract, runtime, own)
        with run_on(runtime) as running:
            result = open_gate(running).regression(pair, baseline, tasks, asked)
    outcome = result.verdict.verdict
    if asked is None and outcome == "inconclusive":
        progress.note(
            "This contract asks a pull request for a proven gain. To let harmless edits pass, "
            f'merge no_worse_than = "{MEASURED}" under [regression] in {CONTRACT}.'
        )
    excused = outcome == "inconclusive" and not contract.regression.inconclusive_blocks
    blocks = outcome != "pass" and not excused
    broken = result.broken
    if broken and own is None and not regression.is_ours(base.take(contract.regression.file)):
        progress.note(
            f"The comment shows no tasks, because rows of {contract.regression.file} may be sealed "
            "and a checkout with no store cannot tell which. To see the broken answers, use the "
            "file that `pawl tasks regression` writes."
        )
        broken = ()
    return PullRequestResult(result.verdict, blocks, describe(before, after), broken)


def _take_rules(base: Revision, progress: Progress) -> tuple[Config, Contract]:
    """Copies the base's rules, and tells the user which of them the working tree has edited."""
    for name in (CONFIG, CONTRACT, HARNESS):
        if not base.take(name).exists():
            raise InputError(
                f"{base.name} has no {name} in this folder, so there is nothing to compare with",
                mend=f"Merge {CONFIG}, {CONTRACT}, {HARNESS}/ and the regression file first.",
            )
    config = read_toml(base.root / CONFIG, Config)
    contract = read_toml(base.root / CONTRACT, Contract)
    checkers = (data.checker for data in (config.data, *config.specialists.values()))
    specs = (spec.rpartition(":")[0] for spec in (*checkers, config.data.environment))
    programs = [file for file in specs if file.endswith(".py")]
    for file in programs:
        base.take(str(Path(file).parent))  # It may import what stands beside it.
    rules = [CONFIG, CONTRACT, *programs, *contract.files, contract.regression.file]
    rules.append(calibration_file.CALIBRATION)
    for name in rules:
        base.take(name)
    progress.note(f"The baseline and the rules are those of {base.name} ({short(base.commit)}).")
    if edited := [name for name in rules if base.differs(name)]:
        progress.note(f"Edits that count only once they are merged: {', '.join(edited)}.")
    if base.is_ahead():
        progress.note(f"{base.name} has commits that this branch lacks. Merge them in first.")
    return config, contract


def _tasks(base: Revision, contract: Contract, runtime: Runtime, own: Path | None) -> list[Task]:
    file = base.take(contract.regression.file)
    if not file.is_file():
        raise InputError(
            f"{base.name} has no regression file {contract.regression.file}",
            mend="Write one with `pawl tasks regression`, or name your own under [regression] in "
            f"{CONTRACT}, and merge that first.",
        )
    tasks = regression.read_regression(file, runtime.config.data, runtime.progress)
    if own is None:
        return tasks
    with closing(Store.open(own)) as store:
        sealed = sets.load_set(store, "sealed")
    both, hidden = [*sealed, *tasks], {task.id for task in sealed}
    if not regression.is_ours(file):  # The split has kept their near duplicates out of ours.
        hidden |= {both[n].id for group in copies(both) if group[0] < len(sealed) for n in group}
    if found := sum(task.id in hidden for task in tasks):
        runtime.progress.note(
            f"Warning: {found:,} regression tasks are sealed in this workspace, and are left out. "
            "A checkout with no store cannot know that. `pawl tasks regression` writes a file "
            "that holds none."
        )
    return [task for task in tasks if task.id not in hidden]
