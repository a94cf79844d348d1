"""Makes a candidate from a specialist in a registry, or from an adapter on the Hugging Face Hub.

What is downloaded is checked first, and gets no right that it was not granted here. This
workspace's own gate then decides whether it goes live.
"""

import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Literal

from pawl.core.digests import digest_bytes, short
from pawl.core.errors import InputError
from pawl.core.harness import Equipment, Harness, Specialist
from pawl.core.pairs import Adapter
from pawl.core.prompts import variables_of
from pawl.core.record import Record
from pawl.engine.installed import require_engine
from pawl.engine.peft_layout import CONFIG, WEIGHTS, parse_adapter, refuse_pickles
from pawl.harness.hcp.files import INDEX, check_name
from pawl.harness.hcp.storage import load_hcp
from pawl.project import intake, owners, sets, specialists, trust
from pawl.project.config import Data
from pawl.project.init import InitialTasks, InitOptions, first_harness
from pawl.project.intake import SharedContext, read_for_specialist
from pawl.project.runtime import Runtime
from pawl.project.specialists import function_names, merge_equipment
from pawl.registry.registry import MAX_CARD, MAX_FILE, Card, Published, Registry, open_registry
from pawl.store.events import ImportEvent


@dataclass(frozen=True)
class Download:
    """What was downloaded, checked as far as it can be without the model."""

    ref: str
    name: str
    adapter: Adapter | None
    harness: Harness | None = None
    """With its one specialist. None: an adapter came alone."""
    published: Published | None = None


class Pulled(Record):
    """The candidate that `pawl pull` made."""

    pair: str
    """The digest of the candidate."""
    specialist: str
    """The specialist's name in it."""
    source: str
    """Where it came from."""
    sealed: int
    """How many sealed tasks this workspace has for it. With none, the gate can prove no gain."""


class _Source(Record):
    version: Literal[1]
    source: str
    card: Card | None = None


def pull(
    runtime: Runtime,
    source: str,
    registry: str | PathLike[str] | None,
    given: InitOptions,
    *,
    allow_code: bool,
) -> Pulled:
    """Downloads `source` and makes the candidate. With no `given.specialist`, it keeps its name."""
    live, note = runtime.store.history.live(), runtime.progress.note
    base, before = runtime.pairs.get(live).base, runtime.pairs.harness(live)
    if not runtime.models.can_train:
        mend = "Make a workspace with --base."
        raise InputError("a specialist is for a base, and this runs on an endpoint", mend=mend)
    if given.data is None and (given.sealed or given.input or given.target or given.checker):
        cause = "--sealed, --input, --target and --checker go with tasks"
        raise InputError(cause, mend="Give --data.")
    if "/" in source and (source.startswith((".", "/", "~")) or "://" in source):
        mend = "Name a registry with --registry. For a PEFT folder, use `pawl commit --adapter`."
        raise InputError("a source is a name, and not a path or a URL", mend=mend)
    if "/" in source:
        download = from_hub(source, before.model)
    else:
        download = from_registry(open_registry(registry), source, base, before.model)
    given = replace(given, specialist=given.specialist or download.name)
    if given.prompt and (download.harness or given.specialist in before.names):
        mend = "Leave it out. Once it is live, its prompt is edited in harness/."
        raise InputError("--prompt is for a new adapter that has no harness", mend=mend)
    with runtime.store.writer("registry pull"):
        pulled = _make_candidate(runtime, download, given, allow_code=allow_code)
    if pulled.specialist in before.names:
        note(f"It takes the place of your {pulled.specialist}. --as adds it.")
    if trust.awaits_trust(runtime.store, runtime.pairs.harness(pulled.pair)):
        note(f"Nothing of it runs before `pawl trust {short(pulled.pair)}`.")
    return pulled


def _make_candidate(
    runtime: Runtime, download: Download, given: InitOptions, *, allow_code: bool
) -> Pulled:
    """Adds a download to the live pair as a candidate. `given` names it, and may bring tasks."""
    store, name, live = runtime.store, given.specialist, runtime.store.history.live()
    parts, before = runtime.pairs.get(live), runtime.pairs.harness(live)
    check_name(name, [other for other in before.names if other != name])
    is_new = name not in before.names
    if not is_new and given.data is not None:
        mend = f"Add them with `pawl tasks add FILE --specialist {name}`, and leave out --data."
        raise InputError(f"{name} is here already, and has its own tasks", mend=mend)
    if is_new and not (download.harness or given.data or given.description.strip()):
        mend = "Give --data FILE with your own tasks for it, or --description TEXT."
        raise InputError(f"nothing says which turns are for {name}", mend=mend)
    with refusing(download.ref):
        if download.harness:
            alone = check_rights(download.harness, allow_code=allow_code)
            harness = add_to_harness(runtime, before, alone, name)
        if download.adapter:
            admit(runtime, download)
    if download.harness and given.data:
        given = replace(given, variables=tuple(variables_of(harness.named(name))))
    # Only now is anything written, so that what is refused leaves no trace.
    material = specialists.add_specialist_tasks(runtime, given) if given.data else None
    if given.sealed:
        held_out = read_for_specialist(runtime, given.sealed, given.input, given.target, name)
        intake.add_to_sets(runtime, held_out, None, "file", specialist=name)
    if not download.harness:
        harness = _harness_for_adapter(runtime, before, given, material) if is_new else before
    elif given.description.strip():
        described = {"description": given.description.strip()}
        harness = harness.with_specialist(harness.named(name).model_copy(update=described))
    adapters = {other: adapter for other, adapter in parts.adapters.items() if other != name}
    adapters |= {name: store.put_adapter(download.adapter)} if download.adapter else {}
    pair = runtime.pairs.put(
        parts.base, specialists.with_routing_examples(runtime, harness), adapters
    )
    _record(runtime, download, pair, live)
    sealed = owners.by_owner(sets.load_set(store, "sealed"), owners.first(store, runtime.pairs))
    return Pulled(pair=pair, specialist=name, source=download.ref, sealed=len(sealed[name]))


def admit(runtime: Runtime, download: Download) -> None:
    """Tries the adapter on the base, and raises `InputError` if it does not work there."""
    require_engine("An adapter")
    from pawl.engine import lora

    assert download.adapter is not None
    runtime.progress.update("Trying the adapter", 0)
    lora.check_adapter(download.adapter, runtime.models.base)


def _harness_for_adapter(
    runtime: Runtime, before: Harness, given: InitOptions, material: InitialTasks | None
) -> Harness:
    """Gives an adapter that came alone the harness that `init` would give it."""
    nothing = InitialTasks(
        Data(checker=""), {name: [] for name in sets.NAMES}, "split", "none", SharedContext()
    )
    alone = first_harness(given, material or nothing, runtime.progress)
    return add_to_harness(runtime, before, alone, given.specialist)


def _record(runtime: Runtime, download: Download, pair: str, live: str) -> None:
    """Appends the import. Its source and owner go into a blob, since the ledger holds no name."""
    store = runtime.store
    card = download.published.card if download.published else None
    source = store.put_record(_Source(version=1, source=download.ref, card=card))
    event = ImportEvent(pair=pair, from_=live, source=source)
    if pair != live and event not in store.history:
        store.history.append(event, blobs=[*runtime.pairs.blobs(pair), source])


@contextmanager
def refusing(ref: str) -> Iterator[None]:
    """Adds to any `InputError` that `ref` is refused because of it."""
    try:
        yield
    except InputError as error:
        cause = f"{ref} is refused: {error.cause}"
        raise InputError(cause, file=error.file, line=error.line, mend=error.mend) from error


def from_registry(registry: Registry, ref: str, base: str, model: str) -> Download:
    """Downloads a specialist that was published for this base, and checks its files."""
    found = registry.find(ref)
    card = found.card
    with refusing(found.ref):
        if card.base != base:
            raise _another_base(f"{card.model} ({short(card.base)})", f"{model} ({short(base)})")
        refuse_pickles(card.files)
        if set(card.files) not in ({INDEX}, {INDEX, CONFIG, WEIGHTS}):
            raise InputError(f"its files must be {INDEX}, alone or with {CONFIG} and {WEIGHTS}")
    files = {name: registry.fetch(found, name) for name in card.files}
    with refusing(found.ref):
        adapter = parse_adapter(files[CONFIG], files[WEIGHTS]) if WEIGHTS in files else None
        harness = load_hcp(files[INDEX])
        if len(harness.specialists) != 1:
            raise InputError(f"it holds {len(harness.specialists)} specialists, and not one")
    return Download(found.ref, card.name, adapter, harness, found)


def from_hub(ref: str, model: str) -> Download:
    """Downloads PEFT's two files, and no other, from `OWNER/REPOSITORY[@REVISION]`."""
    repository, _, revision = ref.partition("@")
    with refusing(ref):
        commit, files = _hub_files(repository, revision or None)
        adapter = parse_adapter(files[CONFIG], files[WEIGHTS])
        # The Hub gives a base's name and no digest. A mirror keeps the name's last part.
        named = str(adapter.config.get("base_model_name_or_path") or model).rstrip("/")
        if named.rpartition("/")[2].casefold() != model.rpartition("/")[2].casefold():
            raise _another_base(named[:200], model)
    return Download(f"{repository}@{commit[:12]}", repository.rpartition("/")[2][:64], adapter)


def _hub_files(repository: str, revision: str | None) -> tuple[str, dict[str, bytes]]:
    from huggingface_hub import HfApi

    hub, files = HfApi(), {}
    with _asking_the_hub():
        info = hub.model_info(repository, revision=revision, files_metadata=True)
    listed = {each.rfilename: each for each in info.siblings or ()}
    _require_peft(listed)
    for name, most in ((CONFIG, 16 * MAX_CARD), (WEIGHTS, MAX_FILE)):
        if (listed[name].size or 0) > most:
            raise InputError(f"{name} has over {most // 2**20:,} MB")
        with tempfile.TemporaryDirectory() as folder, _asking_the_hub():
            path = hub.hf_hub_download(repository, name, revision=info.sha, cache_dir=folder)
            files[name] = Path(str(path)).read_bytes()
        if (large := listed[name].lfs) and large.sha256 != digest_bytes(files[name]):
            cause = f"it was altered after publishing, and {name} does not match the Hub's digest"
            raise InputError(cause, mend="Try again. If it stays so, tell its owner.")
    return str(info.sha), files


def _require_peft(names: Collection[str]) -> None:
    if WEIGHTS not in names:
        refuse_pickles(name for name in names if name.startswith("adapter_model"))
    if CONFIG not in names or WEIGHTS not in names:
        mend = "For a whole model, make a workspace with --base."
        raise InputError(
            f"it is no PEFT adapter, with {CONFIG} and {WEIGHTS} at its top", mend=mend
        )


@contextmanager
def _asking_the_hub() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The client raises errors from several libraries.
        cause = f"the Hugging Face Hub did not give it ({type(error).__name__})"
        raise InputError(cause, mend="Check the name, your login and the network.") from error


def _another_base(theirs: str, ours: str) -> InputError:
    return InputError(
        f"it is for another base, {theirs}, and this workspace runs {ours}",
        mend="An adapter works only on the weights that it was trained on. Ask for one for these.",
    )


def check_rights(alone: Harness, *, allow_code: bool) -> Harness:
    """Refuses a harness that would run code without `allow_code`, or that brings more than tools.

    Hooks, servers and variables would reach every specialist here, so none may come.
    """
    given = alone.equipment
    if given != Equipment(python=given.python, files=given.files):
        extra = ", ".join(sorted(given.to_json().keys() - {"python", "files"}))
        raise InputError(f"it brings what no specialist may: {extra}")
    if not allow_code and (code := "; ".join(_code(alone))):
        raise InputError(
            f"it would run code: {code}",
            mend="If you want that, give --allow-code. Python tools then still need `pawl trust`.",
        )
    return alone.model_copy(update={"kept": {}})


def add_to_harness(runtime: Runtime, before: Harness, alone: Harness, name: str) -> Harness:
    """Adds the specialist to `before`. It may call its own functions, and none that are here.

    A new version also keeps the tools that the one before it had been allowed.
    """
    part = _with_our_embedder(runtime, alone.default.model_copy(update={"name": name}))
    alone, brought = (
        alone.model_copy(update={"specialists": (part,)}),
        function_names(alone.equipment),
    )
    had = before.named(name).allow if name in before.names else ()
    ours = _without_own(before.equipment, alone.equipment, had)
    if taken := set(brought) & {*function_names(ours), *ours.safe}.difference(had or ()):
        raise InputError(f"a tool here is also named {min(taken)}")
    before = before.model_copy(update={"equipment": ours})
    harness = merge_equipment(before, alone, has_environment=bool(runtime.config.data.environment))
    own = (tool for tool in brought if part.allow is None or tool in part.allow)
    allow = None if had is None else tuple(dict.fromkeys([*had, *own]))
    return harness.with_specialist(part.model_copy(update={"allow": allow}))


def _without_own(ours: Equipment, brought: Equipment, had: tuple[str, ...] | None) -> Equipment:
    """Drops the modules that a new version replaces: those whose every function it could call."""

    def is_replaced(path: str) -> bool:
        offered = function_names(ours.model_copy(update={"python": (path,)}))
        return path in brought.python and (had is None or set(offered) <= set(had))

    going = set(filter(is_replaced, ours.python))
    files = tuple(file for file in ours.files if file.path not in going)
    python = tuple(path for path in ours.python if path not in going)
    return ours.model_copy(update={"python": python, "files": files})


def _code(alone: Harness) -> Iterator[str]:
    """Describes each way in which the specialist would run code."""
    part = alone.default
    yield from (f"the Python file {file.path}" for file in alone.equipment.files)
    if part.repl.enabled or part.repl.tools:
        yield "a REPL, in the sandbox"
    if any(way.holds for state in part.runbook.states for way in state.exits):
        yield "a runbook's checks, in the sandbox"


def _with_our_embedder(runtime: Runtime, part: Specialist) -> Specialist:
    """Swaps in this workspace's embedder, so that a stranger's file cannot start a download."""
    if (theirs := part.examples.embedder) is None:
        return part
    if (ours := runtime.models.preferred_embedder()) is None or ours.sha256 != theirs.sha256:
        by = ours.id if ours else "their words"
        runtime.progress.note(
            f"Its few-shot examples were retrieved by {theirs.id}. Here they are by {by}."
        )
    return part.model_copy(update={"examples": part.examples.model_copy(update={"embedder": ours})})
