"""Estimates the requests of `pawl improve`: its stages, its other models, and its gate."""

from collections.abc import Mapping

from pawl.gate.gate import LOOP, Gate
from pawl.improve.context import LoopContext
from pawl.improve.discover import MOST_WRITTEN
from pawl.improve.reflective_search import MINIBATCH, most_rounds
from pawl.pipeline.gate_requests import add_judging, uses_endpoints
from pawl.pipeline.reflector import SELF
from pawl.pipeline.requests import PILOT, Load, Pilot, RequestPlan
from pawl.project.models import Models
from pawl.project.plans import RunConfig

_REFLECTION, _WRITING = Load(1, 4000, 500), Load(1, 150, 60)


def announce_improve(
    models: Models,
    gate: Gate,
    asked: RunConfig,
    episodes: Mapping[str, float],
    contexts: Mapping[str, LoopContext],
    sealed: int,
) -> None:
    """Tells the user what the run will send to endpoints.

    A generation plays so many `episodes` for each specialist, and gates on so many `sealed` tasks.
    """
    evaluator, live, settings = gate.evaluator, models.store.history.live(), models.config.improve
    others = {settings.reflector, settings.writer} & models.config.endpoints.keys()
    if not ((others or uses_endpoints(models, evaluator, [live])) and (dev := gate.dev())):
        return
    runner = evaluator.runner(live, "dev")
    # The run's own timing has played the first of these, and its limits may allow no more.
    unplayed = runner.uncached(live, dev[:PILOT])
    few = [task for task in dev[:PILOT] if task not in unplayed] or dev[:1]
    pilot = Pilot(live, few, runner.run(live, few, "Estimating"))
    plan = RequestPlan(models, asked.generations)

    def add_other(name: str, purpose: str, count: int, each: Load) -> None:
        if name in others or name == SELF:
            executor = models.model(name) if name in others else runner.executor
            plan.add(executor, purpose, count, each, probed=False)

    for name, count in episodes.items():
        ctx = contexts[name]
        if settings.reflector and asked.switches.changes_harness:
            rounds = max(map(most_rounds, models.pairs.harness(live).specialists))
            add_other(settings.reflector, "reflection", rounds + 1, _REFLECTION)
            count += rounds * MINIBATCH
        if asked.switches.makes_tasks and not all(t.instance for t in ctx.practice.given.values()):
            add_other(settings.writer, "new tasks", min(MOST_WRITTEN, settings.tasks), _WRITING)
        plan.add_episodes(live, "answers", count, pilot)
        tasks = list(ctx.practice.given.values())[:PILOT] or few
        plan.add_grades(runner.checker, tasks, pilot, count / len(tasks))
    if sealed:
        read = [task for batch in gate.batches for task in batch.tasks][: sealed + sealed // 2]
        tasks = [*dev[: min(LOOP.tasks, sealed)], *read]
        # The live pair stands for the candidates, which do not exist yet.
        offered = asked.switches.changes_harness + (asked.switches.trains and models.can_train)
        pairs = [live] * (1 + offered) + [pair for pair in gate.pinned().values() if pair != live]
        times = len(pairs) * gate.contract.tasks.repeats
        plan.add_episodes(live, "answers", times * len(tasks), pilot)
        plan.add_grades(runner.checker, tasks, pilot, times)
        add_judging(plan, models, evaluator, pairs, tasks, pilot)
        plan.add_identity_checks(runner.executor, 1)
    plan.announce()
