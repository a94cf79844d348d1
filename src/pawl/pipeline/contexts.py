"""Builds the `LoopContext` of each specialist: all that the loop may touch, metered."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

from pawl.agent.scheduler import ask
from pawl.core.episodes import Step
from pawl.core.errors import InputError
from pawl.core.executors import ALL_SAMPLING, Executor, Prompt
from pawl.core.harness import Sampling
from pawl.core.messages import user
from pawl.core.model_output import split_thinking
from pawl.core.progress import Progress
from pawl.core.tasks import FEEDBACK, UNCHECKED, Task
from pawl.gate.amendments import contract_in_force
from pawl.gate.contract import DEFAULT_DOMAIN
from pawl.improve.context import DevSet, LoopContext, PracticeSet
from pawl.improve.journal import journals_of
from pawl.improve.self_checks import SelfChecks
from pawl.pipeline import extensions
from pawl.pipeline.cold_start import ways_out
from pawl.pipeline.meter import Meter
from pawl.pipeline.reflector import SELF, ask_reflector
from pawl.pipeline.teacher import ModelTeacher
from pawl.project import owners
from pawl.project.checkers import HOW_TO_JUDGE, checker_of, rubric_of
from pawl.project.runtime import Runtime
from pawl.project.sets import NAMES, joined, load_set
from pawl.rollout.episode import with_replays

_WRITING = Sampling(temperature=1, top_p=0.95, max_tokens=128)


def make_contexts(
    runtime: Runtime, meter: Meter, pair: str, *, like: str = ""
) -> dict[str, LoopContext]:
    """Returns a context for each of the pair's specialists that has tasks."""
    first, dev = owners.first(runtime.store, runtime.pairs), load_set(runtime.store, "dev")
    tasked = {*owners.by_owner(checkable(runtime, dev), first)}
    tasked |= {first} if runtime.config.data.checker != UNCHECKED else set()
    if not (names := [name for name in runtime.pairs.harness(pair).names if name in tasked]):
        raise InputError(
            "nothing can score an answer: there is no checker, and no liked or corrected turn "
            "has reached dev",
            mend=f"A judge needs no references, and learns from dislikes too. {HOW_TO_JUDGE} "
            "With a log, `pawl init NEW --data LOG --checker judge` also keeps all its likes, to "
            "calibrate the judge on.",
        )
    return {name: make_context(runtime, meter, like=like, specialist=name) for name in names}


def make_context(
    runtime: Runtime, meter: Meter, *, like: str = "", specialist: str = ""
) -> LoopContext:
    """Returns one specialist's context, or the first's, on the executor of `like` or of `live`."""
    store, settings = runtime.store, runtime.config.improve
    first = owners.first(store, runtime.pairs)
    name = specialist or first
    runner = meter.runner(runtime.runner("episodes", meter.progress, like=like))
    checker = checker_of(runtime.models, runtime.config.data_of(name), through=meter.executor)
    runner = replace(runner, pin=name, checker=checker)
    practice, held = (owners.by_owner(load_set(store, s), first)[name] for s in NAMES[:2])
    practice = joined(practice)
    if not runtime.config.has_judge(name):  # Nothing else scores feedback that has no reference.
        practice = [task for task in practice if task.references or FEEDBACK not in task.fields]
    if runtime.config.data_of(name).checker == UNCHECKED:
        practice = [t.model_copy(update={"checker": t.checker or UNCHECKED}) for t in practice]
        held = checkable(runtime, held)
    practice = with_replays(practice) if settings.replay else practice
    signals = self_checks(runtime, meter.progress, specialist=name)
    dev = DevSet(runner.recording(store, "dev"), held, journals_of(store, name, first))
    # A generator's tasks are of one kind, that of the workspace's first file.
    maker = (
        extensions.generator(runtime, settings.generator, like=practice[0])
        if name == first
        else None
    )
    proposers = [extensions.proposer(runtime.root, spec) for spec in settings.proposers]
    reflect = partial(ask_reflector, runtime, meter, settings.reflector)
    return LoopContext(
        practice=PracticeSet(
            runner,
            practice,
            settings.pass_mark or 1,
            rubric_of(store, name),
            is_app=runtime.config.app is not None,
        ),
        dev=dev,
        pairs=runtime.pairs,
        trainer=meter.trainer(runtime.models.trainer()) if runtime.models.can_train else None,
        dialect=runner.executor.dialect,
        embedders=runtime.models.embedder,
        embedder=cache(runtime.models.preferred_embedder),
        generator=maker,
        writer=partial(_write, runtime, meter, name, settings.writer) if settings.writer else None,
        proposers=proposers,
        signals=replace(signals, runner=runner),
        settings=settings,
        progress=meter.progress,
        name=name,
        reflector=reflect if settings.reflector else None,
        teacher=ModelTeacher(runtime, meter, runner) if settings.teacher else None,
        ways_out=partial(ways_out, runtime, practice),
    )


def checkable(runtime: Runtime, tasks: Iterable[Task]) -> list[Task]:
    """Keeps the tasks that have a checker: the workspace's, or their own as feedback has."""
    first = owners.first(runtime.store, runtime.pairs)
    usual = cache(lambda name: runtime.config.data_of(name or first).checker)
    return [task for task in tasks if (task.checker or usual(task.owner)) != UNCHECKED]


def self_checks(
    runtime: Runtime, progress: Progress, *, like: str = "", specialist: str = ""
) -> SelfChecks:
    """Returns a specialist's self-checks, with the signals that the contract trusts for it."""
    store, first = runtime.store, owners.first(runtime.store, runtime.pairs)
    domain, trusted = specialist or first, contract_in_force(store).signals
    return SelfChecks(
        runner=replace(runtime.runner("episodes", progress, like=like), pin=domain),
        pairs=runtime.pairs,
        checked=lambda: owners.by_owner(load_set(store, "dev"), first)[domain],
        allowed=tuple(dict.fromkeys(trusted.get(domain, trusted.get(DEFAULT_DOMAIN, ())))),
    )


def _write(
    runtime: Runtime,
    meter: Meter,
    whose: str,
    name: str,
    pair: str,
    asked: Sequence[str],
    seed: int,
) -> Iterator[str]:
    executor = runtime.models.executor_for(pair) if name == SELF else runtime.models.model(name)
    specialist = runtime.pairs.harness(pair).named(whose)
    # An adapter that has learnt to answer in labels or calls can no longer write a request.
    speaks = name == SELF and specialist.constraint.kind == "none"
    adapter = runtime.pairs.get(pair).adapters.get(specialist.name) if speaks else None
    prompts = (
        Prompt((user(text),), _WRITING, adapter=adapter, seed=seed + n, adjustable=ALL_SAMPLING)
        for n, text in enumerate(asked)
    )
    return _replies(meter.executor(executor), prompts)


def _replies(executor: Executor, prompts: Iterable[Prompt]) -> Iterator[str]:
    """Yields the replies in order. One that was cut short, or that never came, is empty."""
    for _, reply in sorted(ask(executor, prompts), key=lambda each: each[0]):
        text = reply.text if isinstance(reply, Step) and reply.finish == "stop" else ""
        yield split_thinking(text).answer
