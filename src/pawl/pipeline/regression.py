"""The regression set: tasks kept in git, on which any pull request may be gated."""

import json
from collections.abc import Iterator
from pathlib import Path

from pawl.core.errors import InputError
from pawl.core.progress import Progress
from pawl.core.tasks import CLEARED, FEEDBACK, Task
from pawl.core.users import OWNER
from pawl.gate.clauses.scores import points
from pawl.gate.contract import MEASURED, Contract
from pawl.gate.evidence import Noise
from pawl.gate.margins import RATE, choose_margin, stopped_loss
from pawl.gate.regression import PRACTICE, unlearnt
from pawl.project import contracts, intake
from pawl.project.config import Data
from pawl.project.sets import judging, load_set
from pawl.rollout.pairs import Pairs
from pawl.store import blobs
from pawl.store.disk import too_new, writing
from pawl.store.store import Store
from pawl.tasks.checkers.load import check_references
from pawl.tasks.groups import distinct
from pawl.tasks.readers.files import read_text

# Enough to prove the narrowest margin where a tenth of the answers differ.
_ENOUGH = 600


def write_regression(store: Store, root: Path, progress: Progress) -> tuple[Path, int]:
    """Writes the dev tasks to the contract's file, and practice tasks while those are too few.

    No release rests on either. Returns the file and the number of tasks.
    """
    contract = contracts.read(root)[0]
    if (file := root / contract.regression.file).exists() and not is_ours(file):
        mend = "Name another file, or remove this one."
        raise InputError("this file holds something else", file=file, mend=mend)
    if not (tasks := _for_git(load_set(store, "dev"))):
        raise InputError("there are no dev tasks", mend="Bring more rows with `pawl tasks add`.")
    further = distinct(_for_git(judging(load_set(store, "practice")))[: 2 * _ENOUGH])
    further = [
        task.model_copy(update={"fields": task.fields | {PRACTICE: "true"}})
        for task in further[: max(0, _ENOUGH - len(tasks))]
    ]
    pairs, live = Pairs(store), store.history.live()
    tasks = unlearnt(tasks + further, pairs, live, contract)
    with writing(file):
        file.write_bytes(b"".join(blobs.encode_tasks(tasks)))
    progress.note(_outlook(len({task.unit for task in distinct(tasks)}), contract))
    return file, len(tasks)


def _outlook(units: int, contract: Contract) -> str:
    """Says what the gate can do with so many tasks, before any model has been asked."""
    given, alpha = contract.regression.no_worse_than, contract.alpha
    if given is None:
        return f'To let harmless edits pass, write no_worse_than = "{MEASURED}" under [regression].'
    if not isinstance(given, str):
        if not (loss := stopped_loss(given, units, alpha)):
            return f"These are too few to prove a margin of {points(given)}, so no edit will pass."
        return f"A loss of {points(loss)} is stopped {RATE:.0%} of the time."
    quiet, noisy = (
        choose_margin(Noise(units=units, differing=count, size=1), units, alpha)
        for count in (0, units // 5)
    )
    least, more = (points(stopped_loss(margin, units, alpha)) for margin in (quiet, noisy))
    return (
        "Even a harmless edit of a prompt moves some scores. The gate will measure how many, and "
        f"allow a loss just large enough that {RATE:.0%} of such edits pass.\nIf they move none, "
        f"a real loss of {least} is stopped {RATE:.0%} of the time. If they move a fifth of the "
        f"scores, the loss must be {more} to be stopped as often."
    )


def _for_git(tasks: list[Task]) -> list[Task]:
    """Leaves out users' words that were not cleared of PII, and the digests of users' names."""
    kept, units = [], dict[str, str]()
    for task in tasks:
        if FEEDBACK not in task.fields:
            kept.append(task)
        elif CLEARED in task.fields:
            fields = {name: value for name, value in task.fields.items() if name != OWNER}
            unit = units.setdefault(task.unit, task.id)
            kept.append(task.model_copy(update={"fields": fields, "conversation": unit}))
    return kept


def read_regression(file: Path, data: Data, progress: Progress) -> list[Task]:
    """Reads a file from `write_regression`, or any file that `init` reads."""
    if not is_ours(file):
        tasks = intake.read_file(file, None, None, progress, like=data).tasks
        check_references(data.checker, tasks)
        # As at `init`, a system message or tools that the rows share are the harness's to give.
        return intake.SharedContext.find(tasks)[0].strip(tasks)
    lines, at = read_text(file).split("\n"), 1

    def numbered() -> Iterator[bytes]:
        nonlocal at
        for at, line in enumerate(lines[1:], 2):  # noqa: B007
            if line.strip():
                yield line.encode()

    try:
        if (version := json.loads(lines[0])["version"]) > blobs.TASKS_VERSION:
            raise too_new(file, version, blobs.TASKS_VERSION)
        return blobs.decode_tasks(numbered())
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        mend = "Remove the line, or write the file again with `pawl tasks regression`."
        raise InputError("this is not a task", file=file, line=at, mend=mend) from error


def is_ours(file: Path) -> bool:
    with file.open("rb") as stream:
        return f'{{"format":"{blobs.TASKS_FORMAT}"'.encode() in stream.read(64)
