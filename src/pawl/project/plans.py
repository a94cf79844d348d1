"""The plan of a call of `improve`, stored so that it can be finished after an interruption."""

import math
import re
from collections.abc import Iterable

from pawl.core.errors import InputError
from pawl.core.progress import Progress
from pawl.core.record import Record
from pawl.improve.settings import STAGES, Stage, StageSwitches
from pawl.store.events import AbandonEvent, GenerationEvent, PlanEvent
from pawl.store.store import Store

TRAINING = "training"
"""The scratch folder of the plan's checkpoint."""

_UNITS = {"h": 3600, "m": 60, "s": 1}
_PART = r"(\d{1,6}(?:\.\d+)?)\s*(h|m|s)(?:ours?|rs?|in(?:ute)?s?|ec(?:ond)?s?)?\s*"
_COUNT = r"(\d{1,15}(?:\.\d+)?)\s*([km]?)"
_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6}


class RunConfig(Record):
    """What a person asked for. The limits are for all its generations together."""

    generations: int
    seconds: float | None = None
    tokens: int | None = None
    checks: int | None = None
    skip: tuple[Stage, ...] = ()
    specialist: str = ""
    """The only one to work on. Empty: wherever the failures are."""
    pasteable: bool = False
    """Whether only the text of prompts may change."""

    @property
    def switches(self) -> StageSwitches:
        return StageSwitches(self.skip, self.pasteable)


class Plan(RunConfig):
    """A stored `RunConfig`. Its number is that of its entry in the ledger."""

    number: int
    last_generation: int


def run_config(
    generations: int,
    budget: str | float | None,
    tokens: str | int | None,
    checks: str | int | None,
    skip: str | Iterable[str],
    specialist: str = "",
    pasteable: bool = False,
) -> RunConfig:
    """Reads and checks the arguments of `improve`."""
    if generations < 1:
        raise InputError(f"cannot run {generations} generations", mend="Ask for 1 or more.")
    if budget is not None and tokens is not None:
        raise InputError("a budget is in time or in tokens", mend="Give --budget or --tokens.")
    names = {
        n.strip() for each in ([skip] if isinstance(skip, str) else skip) for n in each.split(",")
    }
    if unknown := sorted(names - {*STAGES, ""}):
        raise InputError(
            f"there is no stage {unknown[0]!r}", mend=f"Skip any of: {', '.join(STAGES)}."
        )
    if pasteable:
        names.add("train")
    return RunConfig(
        generations=generations,
        seconds=parse_budget(budget),
        tokens=_count(tokens, "tokens"),
        checks=_count(checks, "checker calls"),
        skip=tuple(stage for stage in STAGES if stage in names),
        specialist=specialist,
        pasteable=pasteable,
    )


def unfinished(store: Store) -> Plan | None:
    """Returns the plan that was interrupted, if there is one.

    A plan ends with its last generation, when it stops early, or when a person moves `live`.
    """
    plan = None
    for entry in store.history.entries(PlanEvent, GenerationEvent, AbandonEvent):
        if isinstance(event := entry.event, PlanEvent):
            plan = Plan(number=entry.seq, **event.to_json())
        elif plan and (isinstance(event, AbandonEvent) or _ends(plan, event)):
            plan = None
    return plan


def begin(store: Store, asked: RunConfig) -> Plan:
    """Stores a new plan."""
    for stale in store.scratch(TRAINING).iterdir():
        stale.unlink()  # A new plan never resumes an old one's training.
    last = len(store.history.generations()) + asked.generations
    event = PlanEvent.from_json(asked.to_json() | {"last_generation": last})
    return Plan(number=store.history.append(event).seq, **event.to_json())


def abandon(store: Store, progress: Progress) -> None:
    """Drops the interrupted plan, if there is one."""
    if plan := unfinished(store):
        store.history.append(AbandonEvent(plan=plan.number))
        progress.note("The interrupted run was dropped.")


def parse_budget(budget: str | float | None) -> float | None:
    """Returns seconds, from a number of them or from text such as `90s`, `20m` or `1h30m`."""
    seconds = budget
    if isinstance(budget, str) and re.fullmatch(f"(?:{_PART})+", text := budget.strip().lower()):
        seconds = sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text))
    if seconds is not None and (isinstance(seconds, str) or not 0 < seconds < math.inf):
        raise InputError(
            f"{budget!r} is not a budget", mend="Give a time, as in 90s, 20m or 1h30m."
        )
    return seconds


def _ends(plan: Plan, ended: GenerationEvent) -> bool:
    return ended.stopped or ended.generation >= plan.last_generation


def _count(given: str | int | None, what: str) -> int | None:
    if given is None:
        return None
    found = re.fullmatch(_COUNT, re.sub(r"[,_](?=\d{3})", "", str(given).strip().lower()))
    if not found or (count := round(float(found[1]) * _MULTIPLES[found[2]])) < 1:
        raise InputError(
            f"{given!r} is not a number of {what}", mend="Give one as in 5000, 500k or 2M."
        )
    return count
