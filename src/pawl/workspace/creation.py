"""`pawl init`. Everything is read and checked before anything is written."""

import json
import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from pawl.core.errors import InputError
from pawl.core.harness import Harness, Specialist
from pawl.core.progress import Progress
from pawl.core.record import Json
from pawl.core.tasks import SetName, Task
from pawl.engine.endpoint.settings import EndpointSettings
from pawl.engine.files import locate
from pawl.engine.installed import require_engine
from pawl.harness.first import as_brought, first_specialist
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
from pawl.workspace import contracts, endpoints, intake
from pawl.workspace.candidates import NO_ADAPTERS, SERVE_IT, admitted
from pawl.workspace.config import (
    CONFIG,
    CONTRACT,
    DEFAULT_BASE,
    HARNESS,
    STORE,
    Base,
    Config,
    Data,
    config_text,
)
from pawl.workspace.intake import Shared
from pawl.workspace.sets import describe, store_sets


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
    base: str | None
    endpoint: str | None
    model: str | None
    key_env: str | None
    seed: int


def create(root: Path, given: Beginning, progress: Progress) -> None:
    _refuse_overwriting(root)
    check_name(given.specialist)
    served = _endpoint(given)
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
    if served:
        specialist = as_brought(specialist)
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
    harness = Harness(model=given.model or "", specialists=(specialist,))
    if served:
        [(name, settings)] = served.items()
        weights, base, adapter = endpoints.base_of(name), Base(), None
        harness = endpoints.on_endpoint(harness, name, harness.model)
        progress.note(f"Tasks will be sent to {harness.model} at {settings.url}. None is sent yet.")
    else:
        files = locate(model := given.base or DEFAULT_BASE)
        weights, folder = files.digest, files.folder.resolve()
        adapter = admitted(given.adapter, files) if given.adapter else None
        base = Base(model=model if files.revision else str(folder), revision=files.revision or "")
        harness = harness.model_copy(update={"model": model if files.revision else folder.name})

    with closing(Store.create(root / STORE)) as store, store.writer("init"):
        pairs = Pairs(store)
        adapters = {specialist.name: store.put_adapter(adapter)} if adapter else {}
        pair = pairs.put(weights, harness, adapters)
        body, blobs = store_sets(store, sets, "file" if given.sealed else "split")
        write_folder(harness, root / HARNESS)
        with writing(root):
            config = Config(version=1, seed=given.seed, base=base, data=data, endpoints=served)
            (root / CONFIG).write_text(config_text(config), encoding="utf-8")
        terms, kept = contracts.begin(root, store, own_sealed=given.sealed is not None)
        body |= terms
        body |= {"pair": pair, "shared": shared.to_json(), "own_sealed": given.sealed is not None}
        # Last, and in one transaction: until this entry stands, `init` can simply be run again.
        store.ledger.append(
            "init",
            body,
            blobs=[*blobs, *kept, *pairs.blobs(pair)],
            refs={"live": pair, "g0": pair, "folder": pair},
        )
        progress.note(describe(store))


def _endpoint(given: Beginning) -> dict[str, EndpointSettings]:
    """The one that `g0` runs on, if any."""
    if given.endpoint is None:
        if given.model or given.key_env:
            mend = "Give --endpoint URL. For weights on this machine, give --base MODEL."
            raise InputError("--model and --key-env go with an endpoint", mend=mend)
        require_engine("A workspace with no endpoint")
        return {}
    if given.adapter:
        raise InputError(NO_ADAPTERS, file=given.adapter, mend=SERVE_IT)
    if given.base or given.schema:
        raise InputError(
            "--base and --schema are for the embedded engine, and do not go with --endpoint",
            mend="Leave them out. A response_format goes under [provider_options] in harness/.",
        )
    return dict([endpoints.find_or_name(given.endpoint, given.key_env, {})])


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
            "none": "free text" + (", or calls to the tools." if specialist.tools else "."),
            "labels": f"one of {len(constraint.labels):,} labels.",
            "json": "JSON that follows the schema in the harness.",
            "tools": f"calls to {len(specialist.tools) or 'the'} tools{words}.",
        }[constraint.kind]
    )
