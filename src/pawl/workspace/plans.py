"""A call of `improve`, stored so that it can be finished after an interruption."""

import re
import time
from dataclasses import dataclass

from pawl.core.errors import InputError
from pawl.core.progress import Progress
from pawl.improve.budget import UNLIMITED
from pawl.store.store import Store

TRAINING = "training"
"""The scratch folder of the plan's checkpoint."""

_UNITS = {"h": 3600, "m": 60, "s": 1}
_PART = r"(\d{1,6}(?:\.\d+)?)\s*(h|m|s)(?:ours?|rs?|in(?:ute)?s?|ec(?:ond)?s?)?\s*"


@dataclass(frozen=True)
class Plan:
    number: int
    last_generation: int
    budget: float | None


def unfinished(store: Store) -> Plan | None:
    """A plan ends with its last generation, or when a person moves `live` under it."""
    plan, done = None, 0
    for entry in store.ledger.entries("plan", "generation", "abandon"):
        if entry.kind == "plan":
            plan = Plan(entry.seq, entry.body["last_generation"], entry.body["budget"])
        elif entry.kind == "abandon":
            plan = None
        else:
            done = entry.body["generation"]
    return plan if plan and done < plan.last_generation else None


def begin(store: Store, generations: int, budget: float | None) -> Plan:
    for stale in store.scratch(TRAINING).iterdir():
        stale.unlink()  # A new plan never resumes an old one's training.
    last = len(store.ledger.entries("generation")) + generations
    entry = store.ledger.append("plan", {"last_generation": last, "budget": budget})
    return Plan(entry.seq, last, budget)


def abandon(store: Store, progress: Progress) -> None:
    if plan := unfinished(store):
        store.ledger.append("abandon", {"plan": plan.number})
        progress.note("The interrupted run was dropped. The next `improve` starts afresh.")


def parse_budget(budget: str | float | None) -> float | None:
    """Seconds, from a number of them or from text such as `90s`, `20m` or `1h30m`."""
    seconds = budget
    if isinstance(budget, str) and re.fullmatch(f"(?:{_PART})+", text := budget.strip().lower()):
        seconds = sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text))
    if seconds is not None and (isinstance(seconds, str) or not 0 < seconds < UNLIMITED):
        raise InputError(
            f"{budget!r} is not a budget", mend="Give a time, as in 90s, 20m or 1h30m."
        )
    return seconds


class Stopwatch:
    """The time that a plan has taken, over all its runs. It beats with the work's progress."""

    def __init__(self, store: Store, progress: Progress, started: float) -> None:
        self._cache, self._key = store.cache("plans"), ""
        self._budget = UNLIMITED
        self._progress = progress
        self._started = started
        self._saved = 0.0

    def follow(self, plan: Plan) -> None:
        self._key = str(plan.number)
        self._budget = UNLIMITED if plan.budget is None else plan.budget
        self._started -= float(self._cache.get(self._key) or 0)

    @property
    def spent(self) -> float:
        return time.monotonic() - self._started

    @property
    def left(self) -> float:
        return max(0.0, self._budget - self.spent)

    def note(self, text: str) -> None:
        self._progress.note(text)

    def update(self, doing: str, done: float, detail: str = "") -> None:
        if self._key and self.spent - self._saved > 1:
            self._saved = self.spent
            self._cache.put(self._key, repr(self._saved).encode())
        self._progress.update(doing, done, detail)
