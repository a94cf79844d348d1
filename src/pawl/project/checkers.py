"""Builds the checkers and model judges that score a workspace's tasks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

from pawl.core.errors import InputError
from pawl.core.executors import Executor
from pawl.core.tasks import Checker, Task
from pawl.gate.amendments import contract_in_force, files_in_force
from pawl.gate.calibration import calibrate, calibrate_grades
from pawl.gate.contract import DEFAULT_DOMAIN, JudgeRules, with_default_domain
from pawl.gate.evidence import Calibration
from pawl.gate.judges import Judges
from pawl.project import versions
from pawl.project.config import CONFIG, CONTRACT, Config, Data
from pawl.project.models import Models
from pawl.project.sets import NAMES, load_set
from pawl.rollout import rubric
from pawl.rollout.contradictions import EntailmentModel, ProseChecker, prose_references
from pawl.rollout.judge import ModelJudge, RubricChecker, answer_alike
from pawl.rollout.scoring import ByOwner
from pawl.store.cache import Cache
from pawl.store.events import CalibrationEvent
from pawl.store.store import Store
from pawl.tasks.checkers.load import load_checker
from pawl.tasks.checkers.table import JUDGE, runs_tests
from pawl.tasks.readers.preferences import PreferenceCase, read_cases

HOW_TO_JUDGE = (
    f'Set checker = "{JUDGE}" under [data] in {CONFIG}. Under [judges.default] in {CONTRACT}, '
    'write by = "model", model = "NAME" and rubric = "...". Then run `pawl contract accept` and '
    "`pawl judge calibrate`."
)


def checker_for(models: Models, *, sealed: bool = False, kept: Cache | None = None) -> Checker:
    """Returns a checker that scores each task by the checker of its specialist.

    `kept` caches a judge's replies, in place of the store's cache.
    """
    config, checker = models.config, partial(checker_of, models, sealed=sealed, kept=kept)
    first = checker(config.data)
    others = {name: checker(data) for name, data in config.specialists.items()}
    return ByOwner(first, others) if others else first


def checker_of(
    models: Models,
    data: Data,
    *,
    sealed: bool = False,
    kept: Cache | None = None,
    through: Callable[[Executor], Executor] = lambda executor: executor,
) -> Checker:
    """Returns the checker that `data` names. Prose that contradicts its reference scores 0.

    A judge is asked `through` a wrapper of its executor, such as one that counts tokens.
    """

    def model() -> EntailmentModel | None:
        if models.entailment is None:
            return None
        weights, load = models.entailment
        languages = models.config.entailment.languages
        return EntailmentModel(weights, languages, load, kept or _judgements(models, sealed))

    def has_prose() -> bool:
        names = NAMES[1:] if sealed else NAMES[:2]  # The loop reads nothing that is sealed.
        tasks = (task for name in names for task in load_set(models.store, name))
        return any(prose_references(task, data.checker) for task in tasks)

    named = _named_checker(models, data, sealed, kept)
    if isinstance(named, RubricChecker):
        judges = {d: replace(j, executor=through(j.executor)) for d, j in named.judges.items()}
        named = replace(named, judges=judges)
    return ProseChecker(named, data.checker, model, has_prose)


def panel_for(models: Models, rules: Mapping[str, JudgeRules]) -> Judges:
    """Returns the checker and judges that the gate uses under these rules."""
    domains = with_default_domain(rules)
    return Judges(
        rules=domains,
        checker=checker_for(models, sealed=True),
        domain=domains_of(models, domains),
        is_run=partial(_is_run, models.config),
        judge=partial(judge_for, models, sealed=True),
        is_candidate=cache(partial(is_own_model, models)),
        calibration=partial(_calibration, models),
    )


def judge_for(
    models: Models, rules: JudgeRules, *, sealed: bool, kept: Cache | None = None
) -> ModelJudge:
    """Returns the model judge that these rules name.

    Judgements of sealed answers have a cache of their own, which the loop is never handed.
    """
    if rules.by == "past":
        pair = versions.resolve(models.store, rules.ref)
        name = models.pairs.harness(pair).default.name
        executor, adapter = models.executor_for(pair), models.pairs.get(pair).adapters.get(name)
    else:
        executor, adapter = models.model(rules.model), None
    kept = kept or _judgements(models, sealed)
    return ModelJudge(executor, adapter, rules.rubric, rules.max_tokens, kept, models.progress)


def rubric_of(store: Store, specialist: str) -> str:
    """Returns the rubric of the model that judges a specialist's tasks, if a model does."""
    domains = with_default_domain(contract_in_force(store).judges)
    rules = domains.get(specialist, domains[DEFAULT_DOMAIN])
    return (rules.rubric.strip() or rubric.DEFAULT) if rules.by_a_model else ""


def domains_of(models: Models, domains: Mapping[str, JudgeRules]) -> Callable[[Task], str]:
    """Returns a function that tells which judge's domain a task is in.

    It reads the task alone: a candidate that could route a task could choose its own judge.
    """
    first = models.pairs.harness(versions.resolve(models.store, "g0")).default.name

    def domain_of(task: Task) -> str:
        name = task.owner or first
        return name if name in domains else DEFAULT_DOMAIN

    return domain_of


def is_own_model(models: Models, rules: JudgeRules, pair: str) -> bool:
    """Tells whether the judge is the pair's own model, which may not judge it.

    A past version must differ in its weights, and a third party's model in its base.
    """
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


def record_calibration(
    store: Store,
    rules: JudgeRules,
    judge: ModelJudge,
    cases: Sequence[PreferenceCase],
    *,
    grades: bool = False,
) -> Calibration:
    """Measures a judge on labelled cases, with its `grades` if asked, and records the result."""
    found = calibrate(judge, cases)
    if grades:
        found = found.model_copy(update={"grading": calibrate_grades(judge, cases)})
    file = files_in_force(store).get(rules.cases)
    store.history.append(CalibrationEvent(calibration=found.to_json(), file=file))
    return found


def cases_to_calibrate_on(models: Models, rules: JudgeRules) -> list[PreferenceCase]:
    """Returns the cases that the contract names, if this judge is yet to be tried on them."""
    if not rules.cases or _stored_calibration(models, rules):
        return []
    return read_cases(models.root / rules.cases)[0]


def without_sealed(models: Models, cases: list[PreferenceCase]) -> list[PreferenceCase]:
    """Drops the cases that are sealed tasks, since tuning a rubric on them would leak them."""
    if not cases:
        return cases
    sealed = {task.request.digest() for task in load_set(models.store, "sealed")}
    kept = [case for case in cases if case.request.digest() not in sealed]
    if dropped := len(cases) - len(kept):
        models.progress.note(f"Cases left out because they are sealed tasks: {dropped:,}.")
    return kept


def how_to_name_a_judge(domain: str) -> str:
    """Returns the advice on how to name a model judge for this domain."""
    return (
        f'Under [judges.{domain}], write by = "model", model = "NAME" and rubric = "...", '
        "then run `pawl contract accept`."
    )


def _judgements(models: Models, sealed: bool) -> Cache:
    return models.store.cache("sealed-judgements" if sealed else "judgements")


def _named_checker(models: Models, data: Data, sealed: bool, kept: Cache | None) -> Checker:
    if data.checker != JUDGE:
        return models.checker(data.checker)
    domains, judges = with_default_domain(contract_in_force(models.store).judges), {}
    for domain, rules in domains.items():
        if rules.by_a_model:
            judges[domain] = judge_for(models, rules, sealed=sealed, kept=kept)
        # Its grades would else reach the gate with no calibration asked of them.
        elif rules.by != "tools":
            cause = f"the checker is a judge, and the contract names no model for {domain!r}"
            raise InputError(cause, file=models.root / CONTRACT, mend=how_to_name_a_judge(domain))
    own = load_checker("exact", root=models.root)
    return RubricChecker(judges, domains_of(models, domains), own)


def _calibration(models: Models, rules: JudgeRules) -> Calibration | None:
    """Returns the latest calibration on the contract's cases, and makes one if none exists."""
    if cases := without_sealed(models, cases_to_calibrate_on(models, rules)):
        record_calibration(models.store, rules, judge_for(models, rules, sealed=True), cases)
    return _stored_calibration(models, rules)


def _stored_calibration(models: Models, rules: JudgeRules) -> Calibration | None:
    store, judge = models.store, judge_for(models, rules, sealed=True)
    wanted = judge.identity, files_in_force(store).get(rules.cases)
    for event in reversed(store.history.events(CalibrationEvent)):
        if (event.calibration["judge"], event.file) == wanted:
            return Calibration.model_validate(event.calibration)
    return None


def _is_run(config: Config, task: Task) -> bool:
    """Tells whether the task is scored by running something, and so needs no judge."""
    spec = task.checker or config.data_of(task.owner).checker
    return task.instance is not None or runs_tests(spec)
