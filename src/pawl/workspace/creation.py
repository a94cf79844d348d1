"""`pawl init`. Everything is read and checked before anything is written."""

import json
import os
import tomllib
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from pawl.core.errors import InputError
from pawl.core.harness import Harness, Specialist
from pawl.core.progress import Progress
from pawl.core.record import Json
from pawl.core.tasks import SetName, Task
from pawl.engine.files import locate
from pawl.engine.peft_layout import read_adapter
from pawl.gate import contract
from pawl.harness.first import first_specialist
from pawl.harness.hcp.folder import write_folder
from pawl.harness.hcp.names import check_name
from pawl.store.disk import writing
from pawl.store.store import Store
from pawl.tasks.checkers.load import BUILT_IN, check_references, load_checker
from pawl.tasks.checkers.pick import pick_checker
from pawl.tasks.reading.text import read_text
from pawl.tasks.reading.tools import read_tools
from pawl.tasks.splits import split
from pawl.trial.pairs import Pairs
from pawl.workspace import intake
from pawl.workspace.config import CONFIG, CONTRACT, HARNESS, STORE, Base, Config, Data, config_text
from pawl.workspace.intake import Shared
from pawl.workspace.sets import store_sets


@dataclass(frozen=True)
class Beginning:
    """What the user brings."""

    data: Path
    input: str | None
    target: str | None
    sealed: Path | None
    prompt: Path | None
    tools: Path | None
    schema: Path | None
    adapter: Path | None
    checker: str | None
    teach: int | None
    specialist: str
    base: str
    seed: int


def create(root: Path, given: Beginning, progress: Progress) -> None:
    _refuse_overwriting(root)
    check_name(given.specialist)
    reading = intake.read(given.data, given.input, given.target, progress)
    picked, why = pick_checker(reading.tasks)
    progress.note(f"Checker: {given.checker}." if given.checker else f"Checker: {picked}. {why}")
    data = Data(
        checker=_checker_from(root, given.checker) if given.checker else picked,
        input=reading.input or "",
        target=reading.target or "",
    )
    shared, system, tools = Shared.find(reading.tasks)
    sets = _split(shared, reading.tasks, given, data, progress)
    specialist = first_specialist(
        given.specialist,
        [task for task in sets["practice"] if task.taught],
        picked if data.checker not in BUILT_IN and picked in ("label", "json") else data.checker,
        prompt=(read_text(given.prompt) if given.prompt else system).strip(),
        tools=read_tools(given.tools) if given.tools else tools,
        schema=_read_schema(given.schema) if given.schema else None,
    )
    for what, found, own in (
        ("system message", system, given.prompt),
        ("tools", tools, given.tools),
    ):
        if found:
            fate = f"{own.name} takes its place" if own else "it moved into the harness"
            progress.note(f"The rows share their {what}: {fate}.")
    progress.note(_describe(specialist))
    intake.review(specialist, sets, progress)
    if data.checker.startswith("../"):
        progress.note(f"The checker is outside the workspace. {CONFIG} says where it is.")
    adapter = read_adapter(given.adapter) if given.adapter else None
    files = locate(given.base)
    if adapter is not None:
        from pawl.engine.admission import admit

        admit(adapter, files, file=given.adapter)
    folder = files.folder.resolve()
    base = Base(model=given.base if files.revision else str(folder), revision=files.revision or "")
    harness = Harness(
        model=given.base if files.revision else folder.name, specialists=(specialist,)
    )

    with closing(Store.create(root / STORE)) as store, store.writer("init"):
        pairs = Pairs(store)
        adapters = {specialist.name: store.put_adapter(adapter)} if adapter else {}
        pair = pairs.put(files.digest, harness, adapters)
        body, blobs = store_sets(store, sets)
        write_folder(harness, root / HARNESS)
        with writing(root):
            config = Config(version=1, seed=given.seed, base=base, data=data)
            (root / CONFIG).write_text(config_text(config), encoding="utf-8")
            (root / CONTRACT).write_text(contract.TEMPLATE, encoding="utf-8")
        body |= {"pair": pair, "shared": shared.to_json(), "own_sealed": given.sealed is not None}
        # Last, and in one transaction: until this entry stands, `init` can simply be run again.
        store.ledger.append(
            "init",
            body,
            blobs=[*blobs, *pairs.blobs(pair)],
            refs={"live": pair, "g0": pair, "folder": pair},
        )
    alpha = tomllib.loads(contract.TEMPLATE)["alpha"]
    progress.note(intake.describe_sets(sets, alpha))


def _refuse_overwriting(root: Path) -> None:
    if root.exists() and not root.is_dir():
        raise InputError("this is a file, not a folder", file=root, mend="Name a folder.")
    if (root / STORE).exists():
        Store.create(root / STORE).close()  # Refuses, unless an `init` was cut short here.
    elif taken := [name for name in (CONFIG, CONTRACT, HARNESS) if (root / name).exists()]:
        raise InputError(
            f"`init` would overwrite {', '.join(taken)}",
            file=root,
            mend=f"Choose another folder. If this is a clone, copy {STORE}/ from the original.",
        )


def _split(
    shared: Shared, tasks: Sequence[Task], given: Beginning, data: Data, progress: Progress
) -> dict[SetName, list[Task]]:
    own: list[Task] = []
    if given.sealed:
        own = shared.strip(intake.read(given.sealed, None, None, progress, like=data).tasks)
        own.sort(key=lambda task: task.id)  # A file is often grouped by its answers.
    check_references(data.checker, [*tasks, *own])
    dealt = split(shared.strip(tasks), {"sealed": own}, seed=given.seed, seal=not own)
    for note in dealt.notes:
        progress.note(note)
    return {
        "practice": intake.mark_taught(dealt.sets["practice"], data.checker, given.teach),
        "dev": dealt.sets["dev"],
        "sealed": own or dealt.sets["sealed"],
    }


def _checker_from(root: Path, spec: str) -> str:
    """A checker's file is given from the current folder, and kept as seen from the workspace."""
    load_checker(spec, root=Path())
    if spec in BUILT_IN:
        return spec
    file, _, name = spec.rpartition(":")
    return f"{Path(os.path.relpath(Path(file).resolve(), root.resolve())).as_posix()}:{name}"


def _read_schema(file: Path) -> Json:
    try:
        schema = json.loads(read_text(file))
    except (ValueError, RecursionError) as error:
        line = getattr(error, "lineno", None)
        raise InputError(f"not JSON: {error}", file=file, line=line, mend="Mend it.") from error
    if not isinstance(schema, dict):
        raise InputError("a JSON Schema is an object", file=file, mend='Begin with {"type": ...')
    return schema


def _describe(specialist: Specialist) -> str:
    constraint = specialist.constraint
    words = " or words" if constraint.allow_text else ""
    return (
        "Output: "
        + {
            "none": "free text.",
            "labels": f"one of {len(constraint.labels):,} labels.",
            "json": "JSON that follows the schema in the harness.",
            "tools": f"calls to {len(specialist.tools) or 'the'} tools{words}.",
        }[constraint.kind]
    )
