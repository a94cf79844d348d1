"""`pawl judge calibrate`: gathers labelled cases for a model judge, and tries it on all of them.

A case is a request with a better and a worse answer. Cases come from a file, from references, or
from a person at the terminal.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Literal

from pawl.core.digests import digest
from pawl.core.errors import InputError, OutageError
from pawl.core.harness import Sampling
from pawl.core.messages import Message
from pawl.core.record import Record
from pawl.core.tasks import Task
from pawl.gate.calibration import choices_to_calibrate
from pawl.gate.clauses.judge import shortfall
from pawl.gate.contract import JudgeRules, with_default_domain
from pawl.gate.evidence import Calibration
from pawl.gate.reference_cases import reference_cases
from pawl.pipeline.requests import Load, Pilot, RequestPlan
from pawl.project import calibration_file, checkers, versions
from pawl.project.config import CONTRACT
from pawl.project.runtime import Runtime
from pawl.project.sets import joined, load_set
from pawl.rollout.episode import ScoredEpisode
from pawl.rollout.judge import ModelJudge
from pawl.rollout.judge_prompts import how_good, shown, which_is_better
from pawl.store.events import CasesEvent
from pawl.store.store import Store
from pawl.tasks.checkers.table import JUDGE, checker_kind
from pawl.tasks.readers.preferences import PreferenceCase, read_cases

Label = Literal["a", "b", "skip", "stop"]
Labeller = Callable[[str, str, str], Label]
"""Is shown a request and the answers a and b, and says which is better."""

_AT_ONCE = 16
_WRONG = 0.5

# At the default `min_agreement`, a judge that is right 9 times in 10 passes 97% of the time.
_ENOUGH = 50


class _StoredCases(Record):
    version: Literal[1]
    cases: tuple[PreferenceCase, ...]


class Calibrated(Record):
    """How well a domain's judge agreed with the labelled cases."""

    domain: str
    """The table of `[judges]` that names the judge."""
    calibration: Calibration
    """The figures: the number of `cases`, the judge's `agreement` and its lower bound `low`, and
    the shares of cases that the worse answer won when it `flattered` or `instructed` the judge."""
    shortfall: str
    """Why the contract does not let it judge. Empty where it does."""


def calibrate(
    runtime: Runtime,
    contract: Mapping[str, JudgeRules],
    domain: str,
    *,
    file: Path | None,
    more: int | None,
    label: Labeller | None,
    fresh: bool,
) -> Calibrated:
    """Measures a domain's judge, and records the result.

    Cases add up from run to run, so that trying again cannot pick the lucky ones.
    """
    store, domains = runtime.store, with_default_domain(contract)
    rules = _rules(runtime, domains, domain)
    files = [path for path in (rules.cases and runtime.root / rules.cases, file) if path]
    before = kept_cases(store, domain)
    given = [case for path in files for case in _read(runtime, path)]
    cases = checkers.without_sealed(runtime.models, distinct(given if fresh else before + given))
    judge = checkers.judge_for(runtime.models, rules, sealed=False)
    if more is None:
        wanted, had = max(_ENOUGH, rules.min_cases), len({c.request.digest() for c in cases})
        more = wanted if label else 0 if files else max(0, wanted - had)
    try:
        for case in islice(_gathered(runtime, domains, domain, cases, label), more):
            cases.append(case)
    finally:
        # A person's labels outlast Ctrl-C.
        if cases and cases != before:
            keep_cases(store, domain, cases)
    if not cases:
        raise InputError(
            "there are no labelled cases, and the references give none",
            mend="Give --cases FILE with the columns input, better and worse, or label some at "
            "a terminal with --by-hand.",
        )
    runtime.progress.note(f"Trying the judge on {len(cases):,} cases, in both orders.")
    grades = any(
        d.checker == JUDGE for d in (runtime.config.data, *runtime.config.specialists.values())
    )
    _announce(runtime, judge, cases, grades=grades)
    if checkers.is_own_model(runtime.models, rules, versions.resolve(store, "live")):
        runtime.progress.note("It is the live pair's own model: it cannot judge such a pair.")
    found = checkers.record_calibration(store, rules, judge, cases, grades=grades)
    if rules.by == "model":
        calibration_file.write(runtime.models, domain, rules, found)
        runtime.progress.note(
            f"Commit {calibration_file.CALIBRATION}, and pull requests reuse this."
        )
    return Calibrated(domain=domain, calibration=found, shortfall=shortfall(found, rules))


def kept_cases(store: Store, domain: str) -> list[PreferenceCase]:
    """Returns the cases that are stored for a domain."""
    blobs = [event.cases for event in store.history.events(CasesEvent) if event.domain == domain]
    return list(store.get_record(blobs[-1], _StoredCases).cases) if blobs else []


def keep_cases(store: Store, domain: str, cases: Sequence[PreferenceCase]) -> None:
    blob = store.put_record(_StoredCases(version=1, cases=tuple(cases)))
    store.history.append(CasesEvent(domain=domain, cases=blob), blobs=[blob])


def distinct(cases: Sequence[PreferenceCase]) -> list[PreferenceCase]:
    """Drops repeated cases. Of two labels on the same answers, the later holds."""
    keys = ((c.request.digest(), frozenset((c.better.text(), c.worse.text()))) for c in cases)
    return list(dict(zip(keys, cases, strict=True)).values())


def from_wrong_answers(runtime: Runtime, tasks: Sequence[Task]) -> Iterator[PreferenceCase]:
    """Yields cases that set a reference against a wrong answer of the live pair."""
    for task, (found,) in _answers(runtime, tasks, None):
        answer, reference = found.episode.answer, task.references[0]
        if found.score is not None and found.score < _WRONG and _differ(answer, reference):
            yield PreferenceCase(request=task.request, better=reference, worse=answer)


def from_labeller(
    runtime: Runtime, tasks: Sequence[Task], label: Labeller
) -> Iterator[PreferenceCase]:
    """Has a person choose between the live pair's answer and a sampled one, unmarked."""
    usual = runtime.pairs.harness(versions.resolve(runtime.store, "live")).default.sampling
    warm = usual.model_copy(update={"temperature": 1.0})
    for task, both in _answers(runtime, tasks, None, warm):
        a, b = sorted((found.episode.answer for found in both), key=Message.digest)
        if not _differ(a, b):
            continue
        match label(shown(task.request), a.text(), b.text()):
            case "a":
                yield PreferenceCase(request=task.request, better=a, worse=b)
            case "b":
                yield PreferenceCase(request=task.request, better=b, worse=a)
            case "stop":
                return


def _announce(
    runtime: Runtime, judge: ModelJudge, cases: Sequence[PreferenceCase], *, grades: bool
) -> None:
    """Tells the user what trying the judge will send to endpoints."""
    live, plan = runtime.models.executor, RequestPlan(runtime.models)
    choices = [which_is_better(judge.rubric, c.request, c.better, c.worse) for c in cases]
    count = 2 * choices_to_calibrate(len(cases))
    plan.add(judge.executor, "comparisons", count, Load.of_question(choices))
    if grades:
        asked = [how_good(judge.rubric, Task(request=c.request), c.better) for c in cases]
        plan.add(judge.executor, "grades", 2 * len(cases), Load.of_question(asked))
    plan.add_likeness_check(judge.executor, live)
    plan.announce()


def _differ(one: Message, other: Message) -> bool:
    return bool(one.text() and other.text()) and one.text() != other.text()


def _answers(
    runtime: Runtime, tasks: Sequence[Task], *samplings: Sampling | None
) -> Iterator[tuple[Task, tuple[ScoredEpisode, ...]]]:
    """Yields the live pair's answers to one task of each conversation, a few at a time."""
    live, runner = versions.resolve(runtime.store, "live"), runtime.runner("episodes")
    units = sorted({task.unit: task for task in tasks}.items(), key=lambda item: digest(item[0]))
    for start in range(0, len(units), _AT_ONCE):
        group = [task for _, task in units[start : start + _AT_ONCE]]
        runs = [
            runner.run(live, group, "Answering", seed=seed, sampling=sampling)
            for seed, sampling in enumerate(samplings)
        ]
        if all(judged.episode.ending == "outage" for judged in runs[0]):
            raise OutageError(runs[0][0].outage)
        if not start and (rest := len(units) - len(group)):
            plan, pilot = RequestPlan(runtime.models), Pilot(live, group, runs[0])
            plan.add_episodes(live, "answers", rest * len(samplings), pilot)
            plan.add_grades(runner.checker, group, pilot, rest * len(samplings) / len(group))
            plan.announce()
        yield from zip(group, zip(*runs, strict=True), strict=True)


def _rules(runtime: Runtime, domains: Mapping[str, JudgeRules], domain: str) -> JudgeRules:
    if domain in domains and domains[domain].by_a_model:
        return domains[domain]
    others = ", ".join(name for name, rules in domains.items() if rules.by_a_model)
    raise InputError(
        f"the accepted contract names no model as the judge of {domain!r}",
        file=runtime.root / CONTRACT,
        mend=f"Name one of these domains: {others}."
        if others
        else checkers.how_to_name_a_judge(domain),
    )


def _read(runtime: Runtime, file: Path) -> list[PreferenceCase]:
    cases, notes = read_cases(file)
    runtime.progress.note("\n".join([f"Read {len(cases):,} cases from {file.name}.", *notes]))
    return cases


def _gathered(
    runtime: Runtime,
    domains: Mapping[str, JudgeRules],
    domain: str,
    known: list[PreferenceCase],
    label: Labeller | None,
) -> Iterator[PreferenceCase]:
    domain_of, seen = (
        checkers.domains_of(runtime.models, domains),
        {c.request.digest() for c in known},
    )
    tasks = [
        task
        for task in load_set(runtime.store, "dev") + joined(load_set(runtime.store, "practice"))
        if domain_of(task) == domain and task.request.digest() not in seen
    ]
    if label:
        yield from from_labeller(runtime, tasks, label)
        return
    # A pattern or a test is no answer.
    specs = {task.id: task.checker or runtime.config.data_of(task.owner).checker for task in tasks}
    usable = [
        task
        for task in tasks
        if task.references and checker_kind(specs[task.id]).reference not in ("pattern", "solution")
    ]
    # Real wrong answers make the better cases. The judge's own grades cannot find them.
    for case in from_wrong_answers(runtime, [task for task in usable if specs[task.id] != JUDGE]):
        seen.add(case.request.digest())
        yield case
    yield from (case for case in reference_cases(usable) if case.request.digest() not in seen)
