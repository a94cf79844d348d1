"""Who scores a workspace's tasks."""

from collections.abc import Mapping
from functools import cache, partial

from pawl.core.tasks import Checker, Task
from pawl.gate.judges.panel import Panel
from pawl.gate.judges.rules import DEFAULT, JudgeRules, complete
from pawl.gate.judges.standing import Calibration
from pawl.store.store import Store
from pawl.tasks.checkers.load import load_checker
from pawl.trial.judging.judge import ModelJudge
from pawl.trial.judging.likeness import answer_alike
from pawl.workspace import history
from pawl.workspace.models import Models

JUDGE = "judge"
"""The checker that is the contract's model judge."""
OPEN, SEALED = "judgements", "sealed-judgements"


def checker_for(models: Models, *, sealed: bool = False) -> Checker:
    return load_checker(models.config.data.checker, root=models.root)


def panel_for(models: Models, rules: Mapping[str, JudgeRules]) -> Panel:
    domains = complete(rules)
    spec = models.config.data.checker
    return Panel(
        rules=domains,
        checker=checker_for(models, sealed=True).identity,
        graded=spec == JUDGE,
        domain=partial(domain_of, domains, _first_specialist(models)),
        is_run=partial(_is_run, spec),
        judge=cache(partial(judge_for, models, sealed=True)),
        is_candidate=cache(lambda domain, pair: is_own_model(models, domains, domain, pair)),
        calibration=partial(last_calibration, models.store),
    )


def judge_for(models: Models, rules: JudgeRules, *, sealed: bool) -> ModelJudge:
    """Judgements of sealed answers have a cache of their own, which the loop is never handed."""
    if rules.by == "past":
        pair = history.resolve(models.store, rules.ref)
        name = models.pairs.harness(pair).default.name
        executor, adapter = models.executor_for(pair), models.pairs.get(pair).adapters.get(name)
    else:
        executor, adapter = models.model(rules.model), None
    kept = models.store.cache(SEALED if sealed else OPEN)
    return ModelJudge(executor, adapter, rules.rubric, rules.max_tokens, kept, models.progress)


def domain_of(domains: Mapping[str, JudgeRules], first: str, task: Task) -> str:
    """From the task alone: a candidate that could route a task could choose its judge."""
    name = task.fields.get("pawl.specialist", first)
    return name if name in domains else DEFAULT


def is_own_model(models: Models, domains: Mapping[str, JudgeRules], domain: str, pair: str) -> bool:
    """A past version must differ in its weights, and a third party in its base."""
    rules = domains[domain]
    judge, own = judge_for(models, rules, sealed=False), models.executor_for(pair)
    if judge.executor.identity.base != own.identity.base:
        # Two local models are named by their weights. A server's model has only a name.
        local = judge.executor.identity.dtype and own.identity.dtype
        if local or not answer_alike(judge.executor, own):
            return False
    if rules.by == "model":
        return True
    adapters = models.pairs.get(pair).adapters
    return judge.adapter in (adapters.get(s.name) for s in models.pairs.harness(pair).specialists)


def last_calibration(store: Store, judge: str) -> Calibration | None:
    bodies = (entry.body["calibration"] for entry in reversed(store.ledger.entries("calibration")))
    return next((Calibration.model_validate(b) for b in bodies if b["judge"] == judge), None)


def _first_specialist(models: Models) -> str:
    return models.pairs.harness(history.resolve(models.store, "live")).default.name


def _is_run(spec: str, task: Task) -> bool:
    return task.instance is not None or (task.checker or spec).partition(":")[0] == "tests"
