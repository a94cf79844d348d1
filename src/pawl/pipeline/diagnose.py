"""`pawl audit` and `pawl gap`: the loop's diagnostics, run outside a generation."""

import random
import time
from collections.abc import Sequence
from dataclasses import replace

from pawl.core.errors import InputError, OutageError
from pawl.core.tasks import Task
from pawl.improve.attempt import AttemptRunner
from pawl.improve.audit.audit import audit_attempts
from pawl.improve.budget import UNLIMITED, Deadline
from pawl.improve.context import LoopContext
from pawl.improve.experience import Experience
from pawl.improve.journal import journals_of
from pawl.improve.proposals import changed
from pawl.improve.records import Attempted, Audited, merge_audits
from pawl.improve.self_checks import SIGNALS, Gap
from pawl.pipeline.contexts import make_contexts, self_checks
from pawl.pipeline.meter import Meter
from pawl.project import owners
from pawl.project.runtime import Runtime

_TRIES = 3
# An episode of many steps costs as much as several answers.
_TASKS, _EPISODES = 64, 16

_MOST_TRIES = 64


class SignalGap(Gap):
    """A self-check's gap, with what the contract makes of it."""

    allowed: bool
    """Whether the contract trusts the signal in this domain."""
    trusted: bool
    """Whether it is allowed and its gap is proven above zero, so that it may reward training."""


def audit_now(runtime: Runtime, pair: str, count: int | None) -> Audited:
    """Attempts some practice tasks and audits them. It leaves nothing that the loop learns from."""
    if count is not None and count < 1:
        raise InputError(f"cannot audit on {count} tasks", mend="Give --tasks 1 or more.")
    meter = Meter(runtime.store, runtime.progress, time.monotonic())
    contexts = make_contexts(runtime, meter, pair, like=pair)
    if count is None:
        given = (task for ctx in contexts.values() for task in ctx.practice.given.values())
        count = (
            _EPISODES if any(task.instance and task.instance.state for task in given) else _TASKS
        )
    each = max(1, count // len(contexts))
    found = {name: _audit(runtime, meter, ctx, pair, each) for name, ctx in contexts.items()}
    return merge_audits(found) if len(found) > 1 else found.popitem()[1]


def gaps(
    runtime: Runtime, pair: str, given: Sequence[Task] | None, count: int, tries: int
) -> list[SignalGap]:
    """Measures every self-check's gap for a pair, on the given tasks or else on dev."""
    if not 2 <= tries <= _MOST_TRIES:
        raise InputError(f"cannot take {tries} tries", mend=f"Give from 2 to {_MOST_TRIES}.")
    if count < 1:
        raise InputError(f"cannot measure on {count} tasks", mend="Give 1 or more.")
    owner = given[0].owner if given else ""
    checks = self_checks(runtime, runtime.progress, like=pair, specialist=owner)
    tasks = (checks.checked() if given is None else given)[:count]
    found = checks.gaps(pair, tasks, SIGNALS, tries, runtime.config.seed)
    if not found[0].answers:
        raise OutageError(f"the checker scored no answer to {len(tasks):,} tasks")
    return [
        SignalGap(
            **gap.model_dump(),
            allowed=gap.signal in checks.allowed,
            trusted=gap.signal in checks.allowed and gap.is_proven,
        )
        for gap in found
    ]


def _audit(runtime: Runtime, meter: Meter, ctx: LoopContext, pair: str, count: int) -> Audited:
    seed, given = runtime.config.seed, list(ctx.practice.given.values())
    if not given:
        raise InputError("no practice task can be checked", mend="Add some: `pawl tasks add FILE`.")
    tasks = random.Random(seed).sample(given, min(count, len(given)))
    ctx.progress.note(f"Attempting {len(tasks):,} practice tasks. Ctrl-C loses nothing.")
    endless = Deadline(lambda: meter.read().checks, UNLIMITED)
    brief = replace(ctx, settings=changed(ctx.settings, tries=min(ctx.settings.tries, _TRIES)))
    attempts = list(AttemptRunner(brief, pair, endless, endless, seed).run(tasks))
    past = journals_of(runtime.store, ctx.name, owners.first(runtime.store, runtime.pairs))
    experience = Experience(ctx.practice, past)
    attempted = Attempted(attempts=tuple(attempts), checker=ctx.practice.checker)
    experience.add_attempts(attempted, 0)
    return audit_attempts(ctx, experience, pair, attempts, endless, endless)
