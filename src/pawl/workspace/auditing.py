"""`pawl audit`, for a pair that no generation has audited."""

import random
import time
from dataclasses import replace

from pawl.core.errors import InputError
from pawl.improve.attempt import Attempter
from pawl.improve.audit.audit import audit
from pawl.improve.audit.records import Audited
from pawl.improve.budget import UNLIMITED, Deadline
from pawl.improve.experience import Experience
from pawl.improve.journal import journals
from pawl.improve.records import Attempted
from pawl.improve.search.casebook import changed
from pawl.workspace.labs import make_lab
from pawl.workspace.meter import Meter
from pawl.workspace.runtime import Runtime

_TRIES = 3


def audit_now(runtime: Runtime, pair: str, count: int) -> Audited:
    """On practice tasks. It leaves episodes in the cache, and nothing that the loop learns from."""
    if count < 1:
        raise InputError(f"cannot audit on {count} tasks", mend="Give --tasks 1 or more.")
    meter = Meter(runtime.store, runtime.progress, time.monotonic())
    lab = make_lab(runtime, meter, like=pair)
    seed, given = runtime.config.seed, list(lab.practice.given.values())
    if not given:
        raise InputError("no practice task can be checked", mend="Add some: `pawl tasks add FILE`.")
    tasks = random.Random(seed).sample(given, min(count, len(given)))
    lab.progress.note(f"Attempting {len(tasks):,} practice tasks. Ctrl-C loses nothing.")
    endless = Deadline(lambda: meter.read().checks, UNLIMITED)
    brief = replace(lab, settings=changed(lab.settings, tries=min(lab.settings.tries, _TRIES)))
    attempts = list(Attempter(brief, pair, endless, endless, seed).run(tasks, patient=True))
    experience = Experience(lab.practice, journals(runtime.store))
    attempted = Attempted(attempts=tuple(attempts), checker=lab.practice.checker)
    experience.add_attempts(attempted, 0)
    return audit(lab, experience, pair, attempts, endless, endless)
