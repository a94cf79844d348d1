"""Estimates the requests of one run of the gate: answers, judgements, calibration and probes."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from pawl.core.errors import OutageError
from pawl.core.tasks import Task
from pawl.core.verdicts import Basis
from pawl.gate.calibration import choices_to_calibrate
from pawl.gate.evaluator import Evaluator
from pawl.gate.evidence import Question
from pawl.pipeline.requests import PILOT, Pilot, RequestPlan
from pawl.pipeline.sealed_info import count_probes
from pawl.project import checkers
from pawl.project.models import Models

_Sets = Sequence[tuple[Basis, Sequence[Task]]]


def announce_gate(models: Models, evaluator: Evaluator, question: Question, tasks: _Sets) -> None:
    """Tells the user the most that the gate will send to judge on these sets of tasks."""
    if not (any(some for _, some in tasks) and uses_endpoints(models, evaluator, question.pairs)):
        return
    with suppress(OutageError):  # The verdict will say which endpoint does not answer.
        _plan(models, evaluator, question, tasks).announce()


def _plan(models: Models, evaluator: Evaluator, question: Question, tasks: _Sets) -> RequestPlan:
    every = [task for _, some in tasks for task in some]
    # Only the baseline runs yet. The contract may forbid the candidate to run at all.
    on_dev: tuple[Basis, Sequence[Task]] = "dev", evaluator.dev()
    basis, pool = on_dev if evaluator.dev() else tasks[-1]
    pilot = Pilot(question.baseline, every[:PILOT])
    if basis != "sealed":
        runner, few = evaluator.runner(question.baseline, basis), pool[:PILOT]
        pilot = Pilot(question.baseline, few, runner.run(question.baseline, few, "Estimating"))
    plan = RequestPlan(models)
    for pair in question.pairs:
        for basis, some in tasks:
            runner = evaluator.runner(pair, basis)
            for seed in range(evaluator.contract.tasks.repeats):
                new = runner.uncached(pair, some, seed)
                plan.add_episodes(pair, "answers", len(new), pilot)
                plan.add_grades(runner.checker, new, pilot)
    add_judging(plan, models, evaluator, question.pairs, every, pilot)
    return plan


def uses_endpoints(models: Models, evaluator: Evaluator, pairs: Sequence[str]) -> bool:
    """Tells whether any of these pairs, or any judge, runs at an endpoint."""
    judges = {rules.model for rules in evaluator.contract.judges.values()}
    return bool(judges & models.config.endpoints.keys()) or any(map(models.endpoint_name, pairs))


def add_judging(
    plan: RequestPlan,
    models: Models,
    evaluator: Evaluator,
    pairs: Sequence[str],
    tasks: Sequence[Task],
    pilot: Pilot,
) -> None:
    """Adds all that the gate sends but the answers to its tasks, and their grades.

    The first of `pairs` is the candidate.
    """
    probes, panel = count_probes(evaluator, pairs[0], tasks), evaluator.judges
    for pair in pairs:
        plan.add_episodes(pair, "probes of the guards", probes, pilot)
    # Once before the tasks are run, and once after.
    for executor in dict.fromkeys(map(models.executor_for, pairs)):
        plan.add_identity_checks(executor, 2)
    counts = Counter(map(panel.rules_of, tasks))
    contests = (len(pairs) - 1) * evaluator.contract.tasks.repeats
    for rules in dict.fromkeys(rules for rules in panel.rules.values() if rules.by_a_model):
        judge = panel.judge(rules)
        plan.add_comparisons(judge, "comparisons", contests * counts[rules], pilot)
        cases = len(checkers.cases_to_calibrate_on(models, rules))
        plan.add_comparisons(judge, "calibration", choices_to_calibrate(cases), pilot)
        plan.add_likeness_check(judge.executor, models.executor_for(pairs[0]))
