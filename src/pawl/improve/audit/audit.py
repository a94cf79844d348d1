"""Finds the cause of each failure: the task, the router, the harness or the model.

A failure's symptom gives a first guess. Ablations then try failed tasks under other harnesses, with
the same weights. Failures with one cause and one fix are clustered.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from statistics import fmean

from pawl.core.episodes import Episode
from pawl.core.harness import Examples, Skills, Specialist
from pawl.core.messages import Message
from pawl.core.tasks import Task
from pawl.improve import example_pool
from pawl.improve.audit.environments import EnvironmentProbe
from pawl.improve.audit.episodes import departure, episode_symptom, tools_called
from pawl.improve.audit.references import suspect_references
from pawl.improve.audit.reward_hacking import (
    CheckerProbe,
    Successes,
    SuspectSuccess,
    flags,
    suspect_successes,
    suspicions,
)
from pawl.improve.audit.symptoms import Symptom, all_it_did, symptom
from pawl.improve.budget import Deadline
from pawl.improve.context import LoopContext
from pawl.improve.experience import Experience
from pawl.improve.proposals import changed
from pawl.improve.records import PRESUMED, Ablation, Attempt, Audited, FailureCluster, sample
from pawl.rollout.loopholes import has_tools

_MOST_TASKS, _AT_ONCE = 32, 4
# A harness that has fixed none of so many is given up.
_HOPELESS = 12
# One harness is tried on about so many steps, and on `_FEWEST_TASKS` long episodes at least.
_MOST_STEPS, _FEWEST_TASKS = 128, 4
_STEP_LIMIT = 1000
_POOL = 300
# Any change shakes a few answers loose. A harness is to blame only if another does better than
# this, and better than a second try under the same one.
_LUCK = 0.15
_ROOM = "with twice the room"
_WHOLE = "with its whole history"

_SAMPLES = 3
_DOUBTED = Symptom("the reference looks wrong", "Fix it in your data, if it is.", "task")

_ROUTING_TRIED, _ROUTING_SAMPLES = 32, 3
_ROUTING_FIX = "`pawl improve` teaches it these. If two specialists' tasks overlap, make them one."

# Probes and experiments each get this share of the attempts' calls of the checker.
_CHECKS, _FEWEST_CHECKS = 0.05, 64


@dataclass
class AblationResults:
    """What the failed tasks did under other harnesses."""

    experiments: list[Ablation] = field(default_factory=list)
    tried: set[str] = field(default_factory=set)
    fixed: dict[str, str] = field(default_factory=dict)
    """For each task that the harness is to blame for: the one under which it passes."""
    better: str = ""
    """A harness that fixed most of a sample of the failures."""
    lucky: set[str] = field(default_factory=set)
    """Passed under another harness, which did no better than chance."""
    cramped: set[str] = field(default_factory=set)
    """Ran out of room or lost its history, and failed with more room too."""


@dataclass(frozen=True)
class FailedTask:
    """A task whose first try failed."""

    task: Task
    attempt: Attempt
    answer: Message
    """In an environment: the step at which it left a passing episode, where one is known."""
    right: Message | None
    symptom: Symptom
    ever_passed: bool
    feedback: str = ""


def audit_attempts(
    ctx: LoopContext,
    experience: Experience,
    pair: str,
    attempts: Sequence[Attempt],
    deadline: Deadline,
    checks: Deadline,
) -> Audited:
    """Audits a pair's attempts: its failures, its successes and the references that it met."""
    practice, harness, tries = ctx.practice, ctx.pairs.harness(pair), defaultdict(list)
    for attempt in attempts:
        if not attempt.teacher:
            tries[attempt.task].append(attempt)
    failed = {name: a[0] for name, a in tries.items() if not (a[0].passed or a[0].signal)}
    allowed = int(min(max(_FEWEST_CHECKS, _CHECKS * len(attempts)), checks.left / 4))

    doubted = suspect_references(practice.taught, failed) if deadline.left else []

    successes = [(practice.tasks[a.task], a) for a in attempts if a.is_learnable]
    replays = EnvironmentProbe(ctx, pair, attempts, deadline, checks)
    # GRPO learns from every score, and not only from the best.
    rewarded = [(practice.tasks[a.task], a) for a in attempts if a.score]
    suspects = replays.suspects(rewarded if ctx.settings.method == "grpo" else successes)
    suspects += [
        suspect
        for suspect in suspect_successes(_others(successes, suspects), practice.taught, harness)
        if suspect.kind != "ungrounded"
        or not has_tools(suspect.task, suspect.attempt.episode)
        or replays.is_made_up(suspect)
    ]
    clean = [(task, a) for task, a in _others(successes, suspects) if a.passed and not a.signal]
    probe = CheckerProbe(practice, clean, failed, deadline, checks)
    suspects += probe.suspects(allowed)

    flagged = {suspect.task.id for suspect in suspects if suspect.flagged}
    failures = list(_failures(ctx, experience, pair, failed, flagged))
    routed = tuple(
        misrouted(ctx, pair, [each[0] for each in tries.values()], replace(deadline, unless=checks))
    )
    seconds = [tries[name][1].passed for name in failed if len(tries[name]) > 1]
    ablations = run_ablations(
        ctx,
        pair,
        [(each.task, each.attempt) for each in failures if each.symptom.cause != "task"],
        [task for task in experience.worked() if task.id not in flagged],
        sum(seconds) / max(1, len(seconds)),
        replace(deadline, unless=checks.within(allowed)),
    )
    found = clusters(failures, ablations, {doubt.sample.task for doubt in doubted})
    found += routed
    return Audited(
        pair=pair,
        tasks=len(tries),
        successes=len(successes),
        probed=probe.probed + replays.probed,
        checks=probe.checks + replays.checks,
        clusters=tuple(sorted(found, key=lambda cluster: -len(cluster.tasks))),
        experiments=tuple(ablations.experiments),
        suspicions=suspicions(suspects),
        flags=flags(suspects),
        doubts=tuple(doubted),
    )


def _others(successes: Successes, suspects: Iterable[SuspectSuccess]) -> Successes:
    """Returns the successes that are not flagged already."""
    flagged = {id(suspect.attempt) for suspect in suspects if suspect.flagged}
    return [(task, attempt) for task, attempt in successes if id(attempt) not in flagged]


def _failures(
    ctx: LoopContext,
    experience: Experience,
    pair: str,
    failed: Mapping[str, Attempt],
    flagged: Collection[str],
) -> Iterator[FailedTask]:
    """Describes each failure, beside a right answer or a passing episode where one is known."""
    practice, specialist = ctx.practice, ctx.specialist(pair)
    passes = {n: s.attempt for n, s in experience.solutions().items() if n not in flagged}
    shown = practice.demonstrations
    # A tool that passes of many tasks call is likely to be needed for the others too.
    called = [tools_called(e) for e in (*shown.values(), *(a.episode for a in passes.values()))]
    needed = {tool for tool, n in Counter(chain(*called)).items() if 2 * n > len(called)}
    for name, first in failed.items():
        task, passed, answer = practice.tasks[name], passes.get(name), first.episode.answer
        found = practice.answers.get(name, passed.episode.answer if passed else None)
        right = next(iter(task.references), found)
        if task.instance and (task.instance.state or first.episode.tools):
            passing = [each for each in (passed and passed.episode, shown.get(name)) if each]
            left = departure(first.episode, passing)
            looks = episode_symptom(first.episode, left, needed, specialist)
            answer, right = left.shown(first.episode) if left else (all_it_did(first.episode), None)
        else:
            looks = symptom(task, first, right, specialist, enforced=ctx.dialect.grammars)
        by_itself = passed is not None and not passed.teacher
        yield FailedTask(task, first, answer, right, looks, by_itself, practice.feedback(first))


def run_ablations(
    ctx: LoopContext,
    pair: str,
    failures: Sequence[tuple[Task, Attempt]],
    worked: Sequence[Task],
    second_tries: float,
    deadline: Deadline,
) -> AblationResults:
    """Tries a sample of the failures under other harnesses, until the deadline.

    `second_tries` is the share of plain retries that passed, which a harness must beat.
    """
    failures = random.Random(0).sample(failures, len(failures))
    steps = fmean([max(1, len(attempt.episode.steps)) for _, attempt in failures] or [1])
    most = int(min(_MOST_TASKS, max(_FEWEST_TASKS, _MOST_STEPS / steps)))
    # A harness that only gives more room is tried on the episodes that lacked it.
    lacking = {
        _ROOM: [task for task, attempt in failures if _is_cramped(attempt.episode)][:most],
        _WHOLE: [task for task, attempt in failures if _was_compacted(attempt.episode)][:most],
    }
    chosen, found = [task for task, _ in failures[:most]], AblationResults()
    held_out = {task.id for task in chosen}
    shown = [task for task in worked if task.id not in held_out][:_POOL]
    for name, specialist in _harnesses(ctx, ctx.specialist(pair), shown, deadline):
        tasks = [t for t in lacking.get(name, chosen) if t.id not in found.fixed]
        attempts: list[Attempt] = []
        for some in deadline.batches(tasks, _AT_ONCE):
            attempts += ctx.practice.attempt(
                ctx.vary(pair, specialist), some, f"Trying failures {name}"
            )
            if len(attempts) >= _HOPELESS and not any(attempt.passed for attempt in attempts):
                break
        if not attempts:
            continue
        passed = [attempt.task for attempt in attempts if attempt.passed]
        found.experiments.append(Ablation(harness=name, tried=len(attempts), passed=len(passed)))
        found.tried |= {attempt.task for attempt in attempts}
        if name in lacking:
            # A history that the model's own context cannot hold was not given back.
            whole = (a for a in attempts if name == _ROOM or not _was_compacted(a.episode))
            found.cramped |= {attempt.task for attempt in whole if not attempt.passed}
        if name in lacking or len(passed) > max(1, max(_LUCK, second_tries) * len(attempts)):
            found.fixed |= dict.fromkeys(passed, name)
            if name not in lacking and 2 * len(passed) > len(attempts) >= _HOPELESS:
                found.better = found.better or name
        else:
            found.lucky.update(passed)
    return found


def clusters(
    failures: Iterable[FailedTask], ablations: AblationResults, doubted: Collection[str]
) -> tuple[FailureCluster, ...]:
    """Groups the failures by their cause and symptom, the largest group first."""
    alike: defaultdict[Symptom, list[tuple[FailedTask, str]]] = defaultdict(list)
    for failure in failures:
        symptom, evidence = _blame(failure, ablations, doubted)
        alike[symptom].append((failure, evidence))
    return tuple(
        FailureCluster(
            cause=symptom.cause,
            what=symptom.what,
            mend=symptom.mend,
            tasks=tuple(failure.task.id for failure, _ in members),
            evidence=dict(Counter(evidence for _, evidence in members).most_common()),
            samples=tuple(
                sample(each.task, each.answer, each.right, each.feedback)
                for each, _ in members[:_SAMPLES]
            ),
            tasks_by_evidence={
                why: tuple(each.task.id for each, own in members if own == why)
                for why in dict.fromkeys(why for _, why in members)
            },
        )
        for symptom, members in sorted(alike.items(), key=lambda each: -len(each[1]))
    )


def misrouted(
    ctx: LoopContext, pair: str, firsts: Sequence[Attempt], deadline: Deadline
) -> Iterator[FailureCluster]:
    """Yields the tasks that their own specialist passes, and that fail as they are routed.

    `firsts` are that specialist's first tries.
    """
    practice, passed = ctx.practice, {a.task: a for a in firsts if a.passed and not a.signal}
    elsewhere = practice.misrouted(pair, [practice.tasks[name] for name in passed])
    count = int(min(_ROUTING_TRIED, deadline.room()))
    tried = [practice.tasks[name] for name in elsewhere][:count]
    served = {a.task: a for a in practice.served(pair, tried, "Trying tasks as they are routed")}
    by_taker = defaultdict(list)
    for name, taker in elsewhere.items():
        if name not in served or not served[name].passed:
            by_taker[taker].append(name)
    for taker, names in by_taker.items():
        if failed := [name for name in names if name in served]:
            evidence = {"passed with its own specialist": tuple(failed)}
            if left := tuple(name for name in names if name not in served):
                evidence[PRESUMED] = left
            yield FailureCluster(
                cause="router",
                what=f"is sent to {taker}",
                mend=_ROUTING_FIX,
                tasks=tuple(names),
                evidence={why: len(some) for why, some in evidence.items()},
                samples=tuple(
                    sample(practice.tasks[n], served[n].episode.answer, passed[n].episode.answer)
                    for n in failed[:_ROUTING_SAMPLES]
                ),
                tasks_by_evidence=evidence,
            )


def _harnesses(
    ctx: LoopContext, now: Specialist, worked: Sequence[Task], deadline: Deadline
) -> Iterator[tuple[str, Specialist]]:
    """Yields the harnesses to try. A runbook holds a person's policy, so each of them keeps it."""
    tokens, constraint = now.sampling.max_tokens, now.constraint
    longer = changed(now.sampling, max_tokens=tokens and 2 * tokens)
    limits = changed(now.limits, steps=min(2 * now.limits.steps, _STEP_LIMIT))
    yield _ROOM, changed(now, sampling=longer, limits=limits)
    if now.context.tokens:
        yield _WHOLE, changed(now, context=changed(now.context, tokens=0))
    if ctx.dialect.grammars and (constraint.shortlist or constraint.quoted):
        looser = changed(constraint, shortlist=0, quoted=())
        yield "with a looser constraint", changed(now, constraint=looser)
    if now.sampling.temperature:
        yield "without sampling", changed(now, sampling=changed(now.sampling, temperature=0))
    if now.skills.library and not any(state.skill for state in now.runbook.states):
        yield "without the skills", changed(now, skills=Skills())
    if now.examples.shown:
        yield "without the examples", changed(now, examples=changed(now.examples, shown=0))
    elif found := example_pool.gather(replace(ctx, embedder=lambda: None), worked, deadline).pool:
        yield "with 3 examples", changed(now, examples=Examples(pool=found, shown=3))


def _was_compacted(episode: Episode) -> bool:
    return any(event.kind == "compacted" for event in episode.events)


def _is_cramped(episode: Episode) -> bool:
    return episode.ending == "steps" or any(step.finish == "length" for step in episode.steps)


def _blame(
    failure: FailedTask, ablations: AblationResults, doubted: Collection[str]
) -> tuple[Symptom, str]:
    """Returns a failure's cause and the evidence. An ablation counts for more than a symptom."""
    name, symptom = failure.task.id, failure.symptom
    if name in doubted:
        return _DOUBTED, "other references disagree"
    if harness := ablations.fixed.get(name):
        return _of_the_harness(symptom, harness), f"passed {harness}"
    acts = has_tools(failure.task, failure.attempt.episode)
    if symptom.cause == "harness" and name in ablations.cramped and (symptom.presumed or not acts):
        mend = "Teach more solutions." if acts else "Teach shorter answers."
        return Symptom(symptom.what, mend), "failed with more room too"
    if symptom.cause != "model":
        return symptom, PRESUMED if symptom.presumed else "seen in the episode"
    if ablations.better and name not in ablations.tried:
        return _of_the_harness(symptom, ablations.better), PRESUMED
    if failure.ever_passed or name in ablations.lucky:
        return symptom, "passed on another try"
    return symptom, "failed under other harnesses too" if name in ablations.tried else PRESUMED


def _of_the_harness(symptom: Symptom, better: str) -> Symptom:
    """Blames the harness. Failures with one fix are one cluster, however they look."""
    if symptom.cause == "harness":
        return symptom
    return Symptom(f"fails where it passes {better}", f"Try the harness {better}.", "harness")
