"""Makes a new workspace. Everything is read and checked before anything is written.

`create` reads or draws the first tasks, builds the first harness from them, and stores both as
`g0`. A specialist that is added later goes through the same steps.
"""

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from pawl.backends.settings import EndpointSettings
from pawl.core.digests import digest
from pawl.core.episodes import Episode
from pawl.core.errors import InputError
from pawl.core.executors import Executor
from pawl.core.harness import Equipment, Harness, Specialist
from pawl.core.messages import Tool
from pawl.core.progress import Progress
from pawl.core.record import Json
from pawl.core.safe_json import JsonError, parse_json
from pawl.core.scenarios import ends_itself
from pawl.core.tasks import UNCHECKED, SetName, Task
from pawl.engine.files import ModelFiles, locate
from pawl.engine.installed import has_engine, require_engine
from pawl.engine.settings import FIRST_SETTINGS
from pawl.engine.suggest import propose_base
from pawl.gate.contract import Source
from pawl.harness.hcp.equipment import python_tools
from pawl.harness.hcp.files import check_name
from pawl.harness.hcp.storage import write_folder
from pawl.improve.first_harness import first_specialist, with_episode_limits, without_constraints
from pawl.project import apps, bases, contracts, intake, templates, trust
from pawl.project.app_init import first_app, plain_specialist
from pawl.project.candidates import NO_ADAPTERS, SERVE_IT, load_adapter
from pawl.project.config import (
    CONFIG,
    CONTRACT,
    DEFAULT_BASE,
    HARNESS,
    STORE,
    AppSettings,
    Base,
    Config,
    Data,
    config_text,
)
from pawl.project.intake import SharedContext
from pawl.project.sets import describe, put_sets
from pawl.project.solutions import teach_solutions
from pawl.project.transcripts import demonstrations_in
from pawl.rollout.demonstrations import from_transcript, tools_of
from pawl.rollout.episode import opened
from pawl.rollout.pairs import Pairs
from pawl.store.disk import writing
from pawl.store.events import InitEvent
from pawl.store.store import Store
from pawl.tasks.checkers.detect import answer_shape, pick_checker
from pawl.tasks.checkers.load import check_references, load_checker
from pawl.tasks.checkers.table import (
    ENVIRONMENT,
    JUDGE,
    checker_kind,
)
from pawl.tasks.checkers.unit_tests import failing_solutions
from pawl.tasks.environments import load_environment
from pawl.tasks.readers.files import read_text
from pawl.tasks.readers.messages import read_tools
from pawl.tasks.splits import split


@dataclass(frozen=True)
class InitOptions:
    """The arguments of `init`. A specialist that is added later takes some of them."""

    specialist: str
    data: Path | None = None
    env: str | None = None
    draw: int | None = None
    input: str | None = None
    target: str | None = None
    sealed: Path | None = None
    prompt: Path | None = None
    tools: Path | None = None
    schema: Path | None = None
    adapter: Path | None = None
    checker: str | None = None
    teach: int | None = None
    description: str = ""
    max_tokens: int | None = None
    base: str | None = None
    endpoint: str | None = None
    model: str | None = None
    key_env: str | None = None
    seed: int = 0
    executor: Executor | None = None
    """The caller's own. With it, a workspace needs no `base`."""
    app: str | None = None
    app_command: str | None = None
    prompts: Path | None = None
    app_files: tuple[Path, ...] = ()
    variables: tuple[str, ...] = ()
    """Columns that the prompt does not name, and that a later template may."""


@dataclass(frozen=True)
class InitialTasks:
    """A specialist's first tasks, in their sets, with what was learnt from reading them."""

    data: Data
    sets: dict[SetName, list[Task]]
    source: Source
    """Of the sealed set."""
    shape: str
    """The checker whose kind of answer the first harness is made for."""
    shared: SharedContext
    system: str = ""
    tools: tuple[Tool, ...] = ()
    """`system` and `tools` are what the rows shared."""
    acts: bool = False
    """Whether the tasks bring tools that really run."""
    demonstrations: tuple[Episode, ...] = ()
    is_game: bool = False
    """Whether the environment ends its episodes itself."""


def create(root: Path, given: InitOptions, progress: Progress) -> None:
    """Makes the workspace at `root`. An interrupted call can simply be repeated."""
    _refuse_overwriting(root)
    check_name(given.specialist)
    served = _endpoint(given)
    app, app_data = _app_settings(root, given), list[bytes]()
    material = initial_tasks(root, given, progress)
    if app:
        own = plain_specialist(given.specialist, given.max_tokens, is_served=bool(served))
        first = first_app(root, app, own, given.model or "", progress)
        harness, app_data = first.harness, first.data
    else:
        harness = first_harness(given, material, progress)
    if served:
        [(name, settings)] = served.items()
        weights, base, adapter = bases.endpoint_base(name), Base(), None
        harness = bases.on_endpoint(harness, name, harness.model)
        progress.note(f"Tasks will be sent to {harness.model} at {settings.url}. None is sent yet.")
    elif given.executor and not given.base:
        if given.adapter:
            mend = "Give base= too, so that the adapter can be checked against it."
            raise InputError("an adapter needs a base", file=given.adapter, mend=mend)
        model = given.executor.identity.base
        weights, base, adapter = digest(["executor", model]), Base(), None
        harness = harness.model_copy(update={"model": model})
    else:
        if not given.base:
            progress.note(propose_base(DEFAULT_BASE))
        files = locate(model := given.base or DEFAULT_BASE)
        weights, folder = files.digest, files.folder.resolve()
        if given.base and has_engine() and not given.executor:
            _describe_base(model, files, progress)
        adapter = load_adapter(given.adapter, files) if given.adapter else None
        base = Base(model=model if files.revision else str(folder), revision=files.revision or "")
        harness = harness.model_copy(update={"model": model if files.revision else folder.name})

    with closing(Store.create(root / STORE)) as store, store.writer("init"):
        pairs = Pairs(store)
        for content in app_data:
            store.put(content)
        adapters = {given.specialist: store.put_adapter(adapter)} if adapter else {}
        pair = pairs.put(weights, harness, adapters)
        sets, blobs = put_sets(store, material.sets, material.source)
        write_folder(harness, root / HARNESS)
        with writing(root):
            config = Config(
                version=1, seed=given.seed, base=base, data=material.data, endpoints=served, app=app
            )
            (root / CONFIG).write_text(config_text(config), encoding="utf-8")
        own_sealed = given.sealed is not None
        terms = contracts.begin(root, store, own_sealed=own_sealed)
        # Last, and in one transaction: until this entry exists, `init` can simply be run again.
        store.history.append(
            InitEvent(
                sets=sets,
                contract=terms.contract,
                files=terms.files,
                person=terms.person,
                pair=pair,
                shared=material.shared.to_json(),
                own_sealed=own_sealed,
            ),
            blobs=[*blobs, terms.contract, terms.person, *pairs.blobs(pair)],
            refs={"live": pair, "g0": pair, "folder": pair},
        )
        trust.grant(store, harness)  # To name a file of tools here is to trust it.
        progress.note(describe(store))


def _describe_base(name: str, files: ModelFiles, progress: Progress) -> None:
    """Says how the engine will run the base that the user chose, and what it cannot do."""
    found = ["its config.json has no model_type, so the embedded engine cannot run it"]
    if "model_type" in read_text(files.folder / "config.json"):
        from pawl.engine.abilities import describe as abilities_of

        try:
            abilities = abilities_of(files.folder, FIRST_SETTINGS)
            found = [f"{a.name}: {a.found}. {a.mend}".strip() for a in abilities]
        except InputError as error:  # The caller may yet bring an executor of their own.
            found = [f"the embedded engine cannot run it: {error.cause}"]
    progress.note("\n  ".join([f"Base: {name}", *found]))


def initial_tasks(root: Path, given: InitOptions, progress: Progress) -> InitialTasks:
    """Reads the first tasks from a file, or draws them from an environment."""
    if given.data is not None and given.env is None:
        if given.draw is not None:
            raise InputError("--draw goes with --env", mend="Leave it out.")
        return tasks_from_file(root, given.data, given, progress)
    if given.env is not None:
        return _tasks_from_environment(root, given.env, given, progress)
    raise InputError(
        "tasks come from a file or from an environment",
        mend="Give --data FILE or --env FILE.py:NAME.",
    )


def tasks_from_file(
    root: Path,
    file: Path,
    given: InitOptions,
    progress: Progress,
    deal: Callable[[Sequence[Task], Data], dict[SetName, list[Task]]] | None = None,
) -> InitialTasks:
    """Reads a file of tasks, chooses their checker, and splits them into sets.

    `deal` replaces the split, in a workspace that already has tasks.
    """
    checker = given.checker or ""
    if checker not in ("", JUDGE):
        load_checker(checker, root=Path())
    named = tuple(dict.fromkeys([*templates.columns_named(given.prompt), *given.variables]))
    is_app = bool(given.app or given.app_command)
    with templates.blaming(given.prompt):
        like = Data(checker=checker, variables=is_app or named or False)
        reading = intake.read_file(file, given.input, given.target, progress, like=like)
    if checker == UNCHECKED:  # Nobody has vouched for the replies in a log.
        bare = [task.model_copy(update={"references": ()}) for task in reading.tasks]
        reading = replace(reading, tasks=bare)
    checker, why = (checker, "") if checker else pick_checker(reading.tasks, reading.target or "")
    progress.note(f"Checker: {checker}. {why}".strip())
    data = Data(
        checker=_seen_from(root, checker),
        input=reading.input or "",
        target=reading.target or "",
        variables=is_app or tuple(reading.tasks[0].request.variables) or False,
    )
    if is_app and (fields := ", ".join(reading.tasks[0].request.variables)):
        progress.note(f"The application's `fields`: {fields}. None must give the answer away.")
    shared, system, tools = SharedContext.find(reading.tasks)
    if deal:
        check_references(data.checker, reading.tasks)
        sets = deal(shared.strip(reading.tasks), data)
    else:
        sets = _split(shared, reading.tasks, given, data, progress)
    _note_outside("checker", data.checker, progress)
    if checker == UNCHECKED:
        progress.note(
            f'So that ratings can release a pair, set admits = "safe" under [canary] in {CONTRACT}.'
        )
    if checker == JUDGE:
        progress.note(
            f"Name the judge and its rubric under [judges.default] in {CONTRACT}. Then run "
            "`pawl contract accept` and `pawl judge calibrate`."
        )
    if (sandbox := checker_kind(checker).sandbox) and (
        warning := failing_solutions(sandbox, sets["practice"])
    ):
        progress.note(warning)
    shape = answer_shape(checker, reading.tasks, data.target)
    return InitialTasks(
        data, sets, "file" if given.sealed else "split", shape, shared, system, tools
    )


def first_harness(given: InitOptions, material: InitialTasks, progress: Progress) -> Harness:
    """Builds a specialist's harness from the user's prompt and tools, and its tasks."""
    tools, equipment = material.tools, Equipment()
    if given.tools and given.tools.suffix == ".py":
        tools, equipment = (), python_tools(given.tools)
    elif given.tools:
        tools = read_tools(given.tools)
    specialist = first_specialist(
        given.specialist,
        [task for task in material.sets["practice"] if task.taught],
        material.shape,
        prompt=material.system.strip(),
        tools=tools,
        schema=_read_schema(given.schema) if given.schema else None,
        acts=material.acts or bool(equipment.python),
    )
    if given.prompt:
        others = [name for task in material.sets["practice"][:1] for name in task.fields]
        specialist = templates.with_prompt(
            specialist, given.prompt, material.data, progress, others
        )
    if material.acts:
        specialist = with_episode_limits(
            specialist, material.demonstrations, is_game=material.is_game
        )
    if given.endpoint:
        specialist = without_constraints(specialist)
    own: Json = {"description": given.description.strip()}
    if given.max_tokens is not None:
        if given.max_tokens < 1:
            raise InputError(f"--max-tokens cannot be {given.max_tokens}", mend="Give 1 or more.")
        own["sampling"] = specialist.sampling.model_copy(update={"max_tokens": given.max_tokens})
    specialist = specialist.model_copy(update=own)
    for what, found, file in (
        ("system message", material.system, given.prompt),
        ("tools", material.tools, given.tools),
    ):
        if found:
            fate = f"{file.name} takes its place" if file else "it moved into the harness"
            progress.note(f"The rows share their {what}: {fate}.")
    progress.note(_describe_output(specialist, bool(specialist.tools or equipment.python)))
    intake.review(specialist, material.sets, progress)
    return Harness(model=given.model or "", specialists=(specialist,), equipment=equipment)


def _tasks_from_environment(
    root: Path, spec: str, given: InitOptions, progress: Progress
) -> InitialTasks:
    for flag in ("sealed", "tools", "checker", *(() if given.data else ("input", "target"))):
        if getattr(given, flag) is not None:
            mend = "Leave it out. An environment gives the tasks, their tools and their scores."
            raise InputError(f"--{flag} does not go with --env", mend=mend)
    if given.variables:
        raise InputError("--var does not go with --env", mend="Leave it out.")
    environment = load_environment(spec, Path(), known_as=_seen_from(root, spec))
    sets = intake.draw_first_sets(environment, given.draw, given.seed, progress)
    acts = bool(tools_of(environment, sets["practice"][0]))
    with opened(lambda _: environment, sets["practice"][0]) as scenario:
        is_game = ends_itself(scenario)
    teach = 0 if given.app or given.app_command else given.teach
    sets["practice"], shown = teach_solutions(environment, sets["practice"], teach, progress)
    if given.data:
        columns = given.input, given.target
        read = demonstrations_in(given.data, *columns, lambda _: environment, sets, progress)
        sets["practice"] += read
        shown += (from_transcript(task, ()) for task in read)
    data = Data(checker=ENVIRONMENT, environment=_seen_from(root, spec))
    _note_outside("environment", data.environment, progress)
    material = InitialTasks(data, sets, "environment", ENVIRONMENT, SharedContext(), acts=acts)
    return replace(material, demonstrations=tuple(shown), is_game=is_game)


def _split(
    shared: SharedContext, tasks: Sequence[Task], given: InitOptions, data: Data, progress: Progress
) -> dict[SetName, list[Task]]:
    own: list[Task] = []
    if given.sealed:
        own = shared.strip(intake.read_file(given.sealed, None, None, progress, like=data).tasks)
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


def _seen_from(root: Path, spec: str) -> str:
    """Rewrites a `FILE.py:NAME` from the current folder as one from the workspace."""
    file, _, name = spec.rpartition(":")
    if not file.endswith(".py"):
        return spec
    return f"{Path(os.path.relpath(Path(file).resolve(), root.resolve())).as_posix()}:{name}"


def _note_outside(what: str, spec: str, progress: Progress) -> None:
    if spec.startswith("../"):
        progress.note(f"The {what} is outside the workspace. {CONFIG} says where it is.")


def _app_settings(root: Path, given: InitOptions) -> AppSettings | None:
    """Returns where the user's application is, if any, and refuses flags that clash with it."""
    if given.app is None and given.app_command is None:
        if given.prompts or given.app_files:
            mend = "Give --app FILE.py:NAME. One system prompt or template goes under --prompt."
            raise InputError("--prompts and --app-file go with an application", mend=mend)
        return None
    if given.app is not None and given.app_command is not None:
        raise InputError("--app and --app-command do not go together", mend="Give one.")
    for flag in ("prompt", "tools", "schema", *(("data", "teach") if given.env else ())):
        if getattr(given, flag) is not None:
            mend = "Leave it out. The application makes its own calls, with --prompts DIR."
            beside = " and --env" * (flag in ("data", "teach"))
            raise InputError(f"--{flag} does not go with an application{beside}", mend=mend)
    return apps.settings_for(root, given.app, given.app_command, given.prompts, given.app_files)


def _endpoint(given: InitOptions) -> dict[str, EndpointSettings]:
    """Returns the endpoint that `g0` runs on, if any, and refuses flags that clash with it."""
    if given.endpoint is None:
        if given.model or given.key_env:
            mend = "Give --endpoint URL. For weights on this machine, give --base MODEL."
            raise InputError("--model and --key-env go with an endpoint", mend=mend)
        require_engine("A workspace with no endpoint")
        return {}
    if given.executor:
        raise InputError("an executor and an endpoint do not go together", mend="Give one.")
    if given.adapter:
        raise InputError(NO_ADAPTERS, file=given.adapter, mend=SERVE_IT)
    if given.base or given.schema:
        raise InputError(
            "--base and --schema are for the embedded engine, and do not go with --endpoint",
            mend="Leave them out. A response_format goes under [provider_options] in harness/.",
        )
    return dict([bases.find_or_name(given.endpoint, given.key_env, {})])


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


def _read_schema(file: Path) -> Json:
    try:
        schema = parse_json(read_text(file), max_depth=100)
    except JsonError as error:
        cause = f"not JSON: {error}"
        raise InputError(cause, file=file, line=error.line, mend="Fix it.") from error
    if not isinstance(schema, dict):
        raise InputError("a JSON Schema is an object", file=file, mend='Begin with {"type": ...')
    return schema


def _describe_output(specialist: Specialist, has_tools: bool) -> str:
    constraint = specialist.constraint
    decline = f", or {constraint.decline!r} where none fits" if constraint.decline else ""
    words = " or words" if constraint.allow_text else decline
    return (
        "Output: "
        + {
            "none": "free text" + (", or calls to the tools." if has_tools else "."),
            "labels": f"one of {len(constraint.labels):,} labels.",
            "json": "JSON that follows the schema in the harness.",
            "a2ui": "an A2UI surface, which the model writes as an outline.",
            "tools": f"calls to {len(specialist.tools) or 'the'} tools{words}.",
        }[constraint.kind]
    )
