"""`pawl eval`: scores a pair on a file of tasks, or on fresh tasks from its environment."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from math import comb
from statistics import fmean

from pawl.core.digests import short
from pawl.core.episodes import skill_use
from pawl.core.errors import InputError, OutageError
from pawl.core.tasks import Environment, Task
from pawl.core.users import MemorySnapshot
from pawl.gate import budget
from pawl.gate.amendments import contract_in_force
from pawl.gate.statistics import interval
from pawl.pipeline.requests import PILOT, Pilot, RequestPlan
from pawl.project import memory, owners
from pawl.project.bases import endpoint_of
from pawl.project.results import EvaluatedEpisode, Evaluation, SpecialistScore
from pawl.project.runtime import Runtime
from pawl.project.sets import NAMES, batches, describe, load_set
from pawl.project.transcripts import not_demonstrated
from pawl.rollout.episode import ScoredEpisode
from pawl.rollout.judge import grader_of
from pawl.rollout.runner import RolloutRunner
from pawl.tasks.environments import TaskSampler
from pawl.tasks.groups import copies, scenario_key

MOST_REPEATS = 100
"""Runs of each task under `pawl eval --repeats`."""
_FRESH_TASKS = 100


def evaluate(
    runtime: Runtime,
    pair: str,
    tasks: Sequence[Task],
    repeats: int = 1,
    snapshot: MemorySnapshot | None = None,
    pin: str = "",
) -> Evaluation:
    """Runs the pair on each task `repeats` times, and sums up its scores and costs."""
    if not 1 <= repeats <= MOST_REPEATS:
        raise InputError(f"{repeats} repeats cannot be run", mend=f"Give 1 to {MOST_REPEATS}.")
    harness, note = runtime.pairs.harness(pair), runtime.progress.note
    parts = [harness.named(pin)] if pin else harness.specialists
    if repeats > 1 and all(part.sampling.temperature == 0 for part in parts):
        note("At temperature 0 the repeats differ only if the tools or the executor do.")
    if snapshot and snapshot.memories and not any(part.memory.enabled for part in parts):
        note("This pair has memory turned off, so it recalls nothing of the snapshot.")
    cache = "sealed" if _reads_sealed(runtime, pair, tasks) else "episodes"
    runner = runtime.runner(memory.EPISODES if snapshot else cache, like=pair)
    runner = replace(runner, pin=pin)
    doing = f"Evaluating {short(pair)}"
    _announce(runtime, runner, pair, tasks, repeats, snapshot)
    runs = [
        runner.run(pair, tasks, doing, seed=seed, snapshot=snapshot, lean=True)
        for seed in range(repeats)
    ]
    met = [(task, judged) for run in runs for task, judged in zip(tasks, run, strict=True)]
    judged = [each for _, each in met]
    given = ([j.score for j in each if j.score is not None] for each in zip(*runs, strict=True))
    scores = [each for each in given if each]
    for part in (part for part in parts if part.runbook.states or harness.equipment.hooks):
        if own := [(task, j.episode) for task, j in met if j.episode.specialist == part.name]:
            tools = [tool for task, e in own for tool in (*e.tools, *task.request.tools)]
            runtime.tell_of_missing(pair, part.name, tools)
    _tell_of_gaps(runtime, judged, bool(scores))
    run = [j.episode for j in judged if j.episode.ending != "outage"]
    cut = sum(any(s.finish in ("length", "context") for s in e.steps[-1:]) for e in run)
    if cut:
        note(f"Answers cut short by max_tokens or the model's context: {cut:,}.")
    low, high = interval(_by_unit(tasks, runs))
    skills = skill_use((task, each.episode) for task, each in met)
    return Evaluation(
        pair=pair,
        n=len(scores),
        score=fmean(map(fmean, scores)),
        low=low,
        high=high,
        unscored=sum(bool(j.outage) for j in judged),
        cut=cut,
        diverged=sum(j.diverged for j in judged),
        stopped=sum(e.ending in ("steps", "time", "looped") for e in run),
        pass_k=pass_k(scores),
        steps=fmean(len(episode.steps) for episode in run),
        tokens=fmean(episode.tokens for episode in run),
        seconds=fmean(j.seconds for j in judged),
        cost=_cost(runtime, pair, judged),
        load_rate=skills.load_rate,
        following_rate=skills.following_rate,
        specialists=_shares(runtime, met),
        routes=Counter(j.episode.route for j in judged),
        tasks=tuple(
            EvaluatedEpisode(
                id=task.id,
                input=task.request.user_text(),
                specialist=j.episode.specialist,
                route=j.episode.route,
                answer=j.episode.answer,
                score=j.score,
                seed=j.episode.seed,
                difficulty=task.difficulty,
                ending=j.episode.ending,
                events=j.episode.events,
            )
            for task, j in met
        ),
    )


def fresh_tasks(runtime: Runtime, count: int | None) -> list[Task]:
    """Draws tasks from the workspace's environment that are in none of its sets."""
    if (environment := runtime.own_environment()) is None:
        cause = "`eval` needs a file, since this workspace has no environment to draw tasks from"
        raise InputError(cause, mend="Give --data FILE.")
    known = [task for name in NAMES for task in load_set(runtime.store, name)]
    if environment.listed is not None:
        return _listed_tasks(runtime, environment, known, count)
    drawn = TaskSampler(environment, runtime.config.seed, known).draw("eval", count or _FRESH_TASKS)
    return not_demonstrated(runtime, drawn)


def _listed_tasks(
    runtime: Runtime, environment: Environment, known: Sequence[Task], count: int | None
) -> list[Task]:
    """Returns the start of the environment's `eval` list. None is left out: it is a benchmark."""
    if not (names := (environment.listed or {}).get("eval", ())[:count]):
        raise InputError(
            "the environment's `tasks` have no list for `eval`",
            file=runtime.root / runtime.config.data.environment.rpartition(":")[0],
            mend='Keep some items apart for it: tasks = {"practice": [...], "eval": [...]}.',
        )
    if count and len(names) < count:
        runtime.progress.note(f"The `eval` list has only {len(names):,} tasks.")
    tasks = [environment.listed_task(name) for name in names]
    starts = {scenario_key(task) for task in known if task.instance}
    unmet = not_demonstrated(runtime, [task for task in tasks if scenario_key(task) not in starts])
    if met := len(tasks) - len(unmet):
        runtime.progress.note(
            f"Warning: {met:,} of these {len(tasks):,} tasks start as a practice, dev or sealed "
            "task does, so the score may be too high."
        )
    return tasks


def pass_k(scores: Sequence[Sequence[float]]) -> dict[int, float]:
    """Estimates, for each k and without bias, the chance that k attempts at a task all score 1."""
    tallies = [(sum(score == 1 for score in each), len(each)) for each in scores]
    return {
        k: fmean(comb(passed, k) / comb(tried, k) for passed, tried in tallies if tried >= k)
        for k in range(1, max(tried for _, tried in tallies) + 1)
    }


def _announce(
    runtime: Runtime,
    runner: RolloutRunner,
    pair: str,
    tasks: Sequence[Task],
    repeats: int,
    snapshot: MemorySnapshot | None,
) -> None:
    """Runs the first few tasks, and tells the user what the rest will send to endpoints."""
    models, few = runtime.models, tasks[:PILOT]
    judges = filter(None, (grader_of(runner.checker, task) for task in tasks))
    executors = [runner.executor, *(judge.executor for judge in islice(judges, 1))]
    if not any(map(models.endpoint_behind, executors)) or repeats * len(tasks) <= PILOT:
        return
    pilot = Pilot(pair, few, runner.run(pair, few, "Estimating", snapshot=snapshot, lean=True))
    plan = RequestPlan(models)
    for seed in range(repeats):
        new = tasks[0 if seed else PILOT :] if snapshot else runner.uncached(pair, tasks, seed)
        plan.add_episodes(pair, "answers", len(new), pilot)
        plan.add_grades(runner.checker, new, pilot)
    plan.announce()


def _by_unit(tasks: Sequence[Task], runs: Sequence[Sequence[ScoredEpisode]]) -> list[float]:
    """Returns the mean score of each conversation or group of near duplicates."""
    units: dict[str, list[float]] = defaultdict(list)
    for group in copies(tasks):
        scores = (run[place].score for run in runs for place in group)
        units[tasks[group[0]].unit] += [score for score in scores if score is not None]
    return [fmean(scores) for scores in units.values() if scores]


def _shares(
    runtime: Runtime, met: Sequence[tuple[Task, ScoredEpisode]]
) -> dict[str, SpecialistScore]:
    first, own = owners.first(runtime.store, runtime.pairs), defaultdict(list)
    for task, judged in met:
        own[task.owner or first].append(judged)
    answered, shares = Counter(judged.episode.specialist for _, judged in met), {}
    for name in sorted({*own, *answered}):
        scores = [j.score for j in own[name] if j.score is not None]
        reached = [j.episode.specialist == name for j in own[name]]
        shares[name] = SpecialistScore(
            answered=answered[name],
            n=len(scores),
            score=fmean(scores) if scores else None,
            routed=fmean(reached) if reached else None,
        )
    return shares


def _reads_sealed(runtime: Runtime, pair: str, tasks: Sequence[Task]) -> bool:
    """Tells whether any task is sealed. If so, the error budget pays before a score is seen."""
    store = runtime.store
    sealed = load_set(store, "sealed")
    both, given = [*tasks, *sealed], len(tasks)
    shared = (group for group in copies(both) if group[0] < given)
    if not (exposed := {both[place].id for group in shared for place in group if place >= given}):
        return False
    contract = contract_in_force(store)
    if budget.charge_exposure(store, contract, batches(store, contract), pair, exposed):
        runtime.progress.note(
            "This file holds sealed tasks. Their score could be used to choose among pairs, so it "
            f"is charged to their error budget like a run of the gate. {describe(store)}"
        )
    return True


def _tell_of_gaps(runtime: Runtime, judged: Sequence[ScoredEpisode], any_scored: bool) -> None:
    of, gaps = f"of {len(judged):,}", []
    if outages := [j.outage for j in judged if j.outage]:
        gaps.append(f"There was no score for {len(outages):,} {of} tasks. {outages[0]}")
    if diverged := [j.episode for j in judged if j.diverged]:
        calls = (e.call for e in diverged[0].events if e.call and e.outcome == "unrecorded")
        gaps.append(
            f"{len(diverged):,} {of} episodes diverged, and count as neither right nor wrong: they "
            f"made a call, such as one of {next(calls).name}, that had no recording and is not "
            "marked safe. If it is harmless, list it in pawl.tools.safe of harness/hcp.toml."
        )
    if not any_scored:
        raise OutageError(" ".join(gaps) or "There is no task to score.")
    for gap in gaps:
        runtime.progress.note(gap)


def _cost(runtime: Runtime, pair: str, judged: Sequence[ScoredEpisode]) -> float | None:
    settings = runtime.config.endpoints.get(endpoint_of(runtime.pairs.get(pair).base) or "")
    settings = settings and settings.for_model(runtime.pairs.harness(pair).model)
    if settings is None or not settings.priced:
        return None
    steps = [step for each in judged for step in each.episode.steps]
    read = sum(step.prompt_tokens for step in steps)
    return settings.cost(read, sum(step.tokens for step in steps) - read) / len(judged)
