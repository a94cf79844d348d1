"""Packages one specialist of a pair as the card and the files that a registry holds.

Sealed tasks, secrets, PII and users' words are screened out first.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from pydantic import ValidationError

from pawl.core.digests import digest_bytes
from pawl.core.errors import InputError
from pawl.core.harness import Equipment, Examples, Harness, Specialist
from pawl.core.tasks import CLEARED, Task
from pawl.core.users import is_from_user
from pawl.engine import peft_layout
from pawl.gate.leaks import leaked
from pawl.harness.hcp.equipment import imported_beside
from pawl.harness.hcp.files import INDEX, check_name
from pawl.harness.hcp.storage import dump_hcp
from pawl.project import lineage as past
from pawl.project import versions
from pawl.project.bases import endpoint_of
from pawl.project.lineage import lineage
from pawl.project.runtime import Runtime
from pawl.project.sets import NAMES, load_set, withdrawn
from pawl.project.specialists import routing_examples
from pawl.project.text_matcher import TextMatcher, harness_instructions, texts_of
from pawl.registry.registry import Card, Claim, FileInfo
from pawl.store.events import LearntEvent
from pawl.tasks import pii
from pawl.tasks.duplicates import duplicate_pairs

_ALLOW = "If it may be published, give --allow-personal-data."
_WORDS = "users' own words"


@dataclass(frozen=True)
class PublishOptions:
    """The arguments of `pawl publish`."""

    specialist: str
    name: str
    owner: str
    licence: str
    description: str
    with_tools: bool
    allow_personal: bool


def package(runtime: Runtime, pair: str, options: PublishOptions) -> tuple[Card, dict[str, bytes]]:
    """Returns a specialist's card and files, or raises `InputError` if it may not be published."""
    parts, whole = runtime.pairs.get(pair), runtime.pairs.harness(pair)
    if endpoint_of(parts.base):
        mend = "Share its harness with `pawl export`."
        raise InputError(
            "a specialist is published for a base, and this runs on an endpoint", mend=mend
        )
    if whole.equipment.app:
        mend = "`pawl export` writes its prompts and its adapter."
        raise InputError("an application's pair is of no use without its code", mend=mend)
    if not options.specialist and len(whole.names) > 1:
        mend = f"Name one of {', '.join(whole.names)}."
        raise InputError("it is not clear which specialist to publish", mend=mend)
    own = whole.named(options.specialist)
    check_name(name := options.name or own.name)
    changes = {
        "name": name,
        "description": options.description.strip() or own.description,
        "routing": own.routing or routing_examples(runtime.store, own.name),
    }
    part, equipment = own.model_copy(update=changes), _equipment(runtime, whole, own, options)
    alone = Harness(model=whole.model, specialists=(part,), equipment=equipment)
    alone = screen_harness(runtime, alone, allow_personal=options.allow_personal)
    if not (alone.default.routing or part.description):
        raise InputError(f"nothing says which turns are for {name}", mend="Give --description.")
    files = {INDEX: dump_hcp(alone)}
    if digest := parts.adapters.get(own.name):
        screen_adapter(runtime, name, digest, allow_personal=options.allow_personal)
        adapter = runtime.store.get_adapter(digest)
        # It may have named a folder on the machine where it was trained.
        config = adapter.config | {"base_model_name_or_path": whole.model}
        files[peft_layout.CONFIG] = (json.dumps(config, indent=2) + "\n").encode()
        files[peft_layout.WEIGHTS] = adapter.weights
    try:
        card = Card(
            format=1,
            name=name,
            description=part.description,
            owner=options.owner.strip(),
            licence=options.licence.strip(),
            model=whole.model,
            base=parts.base,
            files={
                f: FileInfo(sha256=digest_bytes(data), size=len(data)) for f, data in files.items()
            },
            evidence=_claim(runtime, pair, own.name, alone=len(whole.names) == 1),
            published=datetime.now(UTC).isoformat(timespec="seconds"),
        )
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"the {fault['loc'][0]} cannot be used", mend=f"{fault['msg']}.") from None
    return card, files


def _equipment(
    runtime: Runtime, whole: Harness, part: Specialist, options: PublishOptions
) -> Equipment:
    """Returns the Python tools to publish. Hooks, servers and variables are never published."""
    had = whole.equipment
    if options.with_tools and not had.python:
        raise InputError("this pair has no Python tools", mend="Leave out --with-tools.")
    staying = had.servers or had.hooks or (had.python and not options.with_tools)
    if staying and part.allow != ():
        runtime.progress.note(
            "MCP servers and hooks stay here, and so do Python tools without --with-tools."
        )
    if not options.with_tools:
        return Equipment()
    carried, needed = {file.path: file for file in had.files}, list(had.python)
    for path in needed:  # It grows, until every import is followed.
        found = dict.fromkeys(imported_beside(carried[path], carried.__contains__))
        needed += [module for module in found if module not in needed]
    return Equipment(python=had.python, files=tuple(carried[path] for path in sorted(needed)))


def _claim(runtime: Runtime, pair: str, name: str, *, alone: bool) -> Claim | None:
    """Returns the scores of the latest verdict on sealed tasks that measured this specialist."""
    for verdict in reversed(versions.verdicts_on(runtime.store, pair)):
        own = (c for c in verdict.clauses if c.name == f"slice:specialist={name}")
        clause = verdict.clauses[0] if alone else next(own, None)
        seen = clause.comparison.of_scores if clause and clause.comparison else None
        if verdict.basis == "sealed" and seen:
            return Claim(
                verdict=verdict.verdict,
                tasks=seen.n,
                before=seen.before,
                after=seen.after,
                p_value=seen.p_value,
                stopped_early=bool(verdict.stopped),
            )
    return None


def screen_harness(runtime: Runtime, harness: Harness, *, allow_personal: bool) -> Harness:
    """Drops the examples that may not be published, and refuses such text anywhere else."""
    sealed = load_set(runtime.store, "sealed")
    theirs = TextMatcher(()) if allow_personal else _users_words(runtime)
    part = _without_rows(runtime, harness.default, sealed, theirs, allow_personal=allow_personal)
    bare = part.model_copy(update={"routing": (), "examples": Examples()})
    if count := len(leaked(sealed, [], harness.with_specialist(bare))):
        raise InputError(
            f"{part.name} is not published: {count:,} sealed tasks appear in its instructions",
            mend="Take them out of harness/, commit, and publish that pair.",
        )
    kinds = _pii_kinds(texts := [*harness_instructions(harness)])
    kinds += [_WORDS] * any(theirs.redact(text, prose=True) != text for text in texts)
    if "secret" in kinds or (kinds and not allow_personal):
        raise InputError(
            f"{part.name} is not published: its instructions or tools hold: {', '.join(kinds)}",
            mend="Take it out of harness/, and commit. " + _ALLOW * ("secret" not in kinds),
        )
    return harness.with_specialist(part)


def screen_adapter(runtime: Runtime, name: str, adapter: str, *, allow_personal: bool) -> None:
    """Refuses an adapter that was trained on what may not be published: it could repeat it."""
    store, tasks = runtime.store, past.TaskIndex(runtime.store)
    line = list(lineage(store, adapter))
    names = {weights.adapter for weights in line}
    if any(not names.isdisjoint(entry.event.trained_on) for entry in store.history.erasures()):
        mend = "Run `pawl erase --weights`, and train it again."
        raise InputError(f"{name} is not published: it was trained on erased tasks", mend=mend)
    rows = [tasks[each.task] for weights in line for each in weights.trajectories]
    for training in (e for e in store.history.events(LearntEvent) if e.adapter in names):
        rows += store.get_tasks(training.tasks)
    unmasked = (task for task in rows if CLEARED not in task.fields)  # Those hold substitutes.
    kinds = _pii_kinds(text for task in unmasked for text in texts_of(task))
    kinds += [_WORDS] * any(map(is_from_user, rows))
    if "secret" in kinds or (kinds and not allow_personal):
        erase = "Erase them with `pawl erase --weights --text TEXT`, and train it again."
        raise InputError(
            f"{name} is not published: it was trained on rows that hold: {', '.join(kinds)}",
            mend=erase if "secret" in kinds else _ALLOW,
        )


def _without_rows(
    runtime: Runtime,
    part: Specialist,
    sealed: list[Task],
    theirs: TextMatcher,
    *,
    allow_personal: bool,
) -> Specialist:
    said = list(dict.fromkeys([*part.routing, *(e.input for e in part.examples.pool)]))
    secret = [task.request.user_text() for task in sealed]
    pairs = (sorted(pair) for pair in duplicate_pairs([*secret, *said]))
    copies = {*secret, *(said[b - len(secret)] for a, b in pairs if a < len(secret) <= b)}

    def may_leave(*texts: str) -> bool:
        kinds = _pii_kinds(texts)
        held = "secret" in kinds or (kinds and not allow_personal)
        return not (held or texts[0] in copies or any(map(theirs.is_quoted, texts)))

    routing = tuple(filter(may_leave, part.routing))
    pool = tuple(e for e in part.examples.pool if may_leave(*e.texts()))
    if out := len(part.routing) + len(part.examples.pool) - len(routing) - len(pool):
        runtime.progress.note(
            f"Left out {out:,} examples that are like a sealed task, came from a user, or hold "
            "personal data."
        )
    examples = part.examples.model_copy(update={"pool": pool})
    return part.model_copy(update={"routing": routing, "examples": examples})


def _users_words(runtime: Runtime) -> TextMatcher:
    """Returns a matcher of what only users have said, even in feedback that they took back."""
    store, theirs = runtime.store, TextMatcher(())
    every = [task for name in NAMES for task in (*load_set(store, name), *withdrawn(store, name))]
    theirs.add([task for task in every if is_from_user(task)])
    theirs.spare(text for task in every if not is_from_user(task) for text in texts_of(task))
    theirs.spare(harness_instructions(runtime.pairs.harness(store.history.first_pair())))
    return theirs


def _pii_kinds(texts: Iterable[str]) -> list[str]:
    return sorted({found.kind for text in texts for found in pii.find_pii(text)})
