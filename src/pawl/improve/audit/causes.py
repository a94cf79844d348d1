"""Puts each failure down to the task, the harness or the model, and clusters those alike."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from pawl.core.messages import Message
from pawl.core.tasks import Task
from pawl.improve.audit.experiments import Findings
from pawl.improve.audit.records import Cluster, sample
from pawl.improve.audit.symptoms import Symptom
from pawl.improve.records import Attempt

_SAMPLES = 3
_DOUBTED = Symptom("the reference looks wrong", "Mend it in your data, if it is.", "task")


@dataclass(frozen=True)
class Failure:
    """A task whose first try failed."""

    task: Task
    attempt: Attempt
    right: Message | None
    symptom: Symptom
    ever_passed: bool


def clusters(
    failures: Iterable[Failure], findings: Findings, doubted: Collection[str]
) -> tuple[Cluster, ...]:
    alike: defaultdict[Symptom, list[tuple[Failure, str]]] = defaultdict(list)
    for failure in failures:
        symptom, evidence = _blame(failure, findings, doubted)
        alike[symptom].append((failure, evidence))
    return tuple(
        Cluster(
            cause=symptom.cause,
            what=symptom.what,
            mend=symptom.mend,
            tasks=tuple(failure.task.id for failure, _ in members),
            evidence=dict(Counter(evidence for _, evidence in members).most_common()),
            samples=tuple(
                sample(each.task, each.attempt.episode.answer, each.right)
                for each, _ in members[:_SAMPLES]
            ),
        )
        for symptom, members in sorted(alike.items(), key=lambda each: -len(each[1]))
    )


def _blame(failure: Failure, findings: Findings, doubted: Collection[str]) -> tuple[Symptom, str]:
    """What an experiment showed goes before what the failure looks like."""
    name, symptom = failure.task.id, failure.symptom
    if name in doubted:
        return _DOUBTED, "other references disagree"
    if harness := findings.mended.get(name):
        return _of_the_harness(symptom, harness), f"passed {harness}"
    if symptom.cause == "harness" and name in findings.cramped:
        return Symptom(symptom.what, "Teach shorter answers."), "failed with more room too"
    if symptom.cause != "model":
        return symptom, "seen in the episode"
    if findings.better and name not in findings.tried:
        return _of_the_harness(symptom, findings.better), "presumed"
    if failure.ever_passed or name in findings.lucky:
        return symptom, "passed on another try"
    return symptom, "failed under other harnesses too" if name in findings.tried else "presumed"


def _of_the_harness(symptom: Symptom, better: str) -> Symptom:
    """Failures with one mend are one cluster, however they look."""
    if symptom.cause == "harness":
        return symptom
    return Symptom(f"fails where it passes {better}", f"Try the harness {better}.", "harness")
