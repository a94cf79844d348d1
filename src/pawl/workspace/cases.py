"""The labelled cases of a domain's judge: those that are kept, and new ones from its tasks."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from pawl.core.digests import digest
from pawl.core.messages import Message
from pawl.core.record import Record
from pawl.core.tasks import Task
from pawl.store.store import Store
from pawl.tasks.reading.cases import Case
from pawl.trial.judging.prompts import shown
from pawl.trial.trial import Judged
from pawl.workspace import history
from pawl.workspace.runtime import Runtime

Label = Literal["a", "b", "skip", "stop"]
Labeller = Callable[[str, str, str], Label]
"""Is shown a request and the answers a and b, and says which is better."""

_AT_ONCE = 16
_WRONG = 0.5


class _Kept(Record):
    version: Literal[1]
    cases: tuple[Case, ...]


def kept_cases(store: Store, domain: str) -> list[Case]:
    blobs = [e.body["cases"] for e in store.ledger.entries("cases") if e.body["domain"] == domain]
    return list(store.get_record(blobs[-1], _Kept).cases) if blobs else []


def keep_cases(store: Store, domain: str, cases: Sequence[Case]) -> None:
    blob = store.put_record(_Kept(version=1, cases=tuple(cases)))
    store.ledger.append("cases", {"domain": domain, "cases": blob}, blobs=[blob])


def distinct(cases: Sequence[Case]) -> list[Case]:
    """Of two labels on the same answers, the later holds."""
    keys = ((c.request.digest(), frozenset((c.better.text(), c.worse.text()))) for c in cases)
    return list(dict(zip(keys, cases, strict=True)).values())


def from_references(runtime: Runtime, tasks: Sequence[Task]) -> Iterator[Case]:
    """A reference, against an answer of the live pair that the checker marks as wrong."""
    # A pattern is no answer that a judge could read.
    spec = runtime.config.data.checker
    usable = [task for task in tasks if task.references and (task.checker or spec) != "regex"]
    for task, (found,) in _answers(runtime, usable, [history.resolve(runtime.store, "live")]):
        answer, reference = found.episode.answer, task.references[0]
        if found.score is not None and found.score < _WRONG and _differ(answer, reference):
            yield Case(request=task.request, better=reference, worse=answer)


def from_a_person(runtime: Runtime, tasks: Sequence[Task], label: Labeller) -> Iterator[Case]:
    """The live pair's answer and a sampled one. The person is not told which is which."""
    live = history.resolve(runtime.store, "live")
    for task, both in _answers(runtime, tasks, [live, _sampling_twin(runtime, live)]):
        a, b = sorted((found.episode.answer for found in both), key=Message.digest)
        if not _differ(a, b):
            continue
        match label(shown(task.request), a.text(), b.text()):
            case "a":
                yield Case(request=task.request, better=a, worse=b)
            case "b":
                yield Case(request=task.request, better=b, worse=a)
            case "stop":
                return


def _differ(one: Message, other: Message) -> bool:
    return bool(one.text() and other.text()) and one.text() != other.text()


def _answers(
    runtime: Runtime, tasks: Sequence[Task], pairs: Sequence[str]
) -> Iterator[tuple[Task, tuple[Judged, ...]]]:
    """One task of each conversation, a few at a time: the caller may need no more."""
    units = sorted({task.unit: task for task in tasks}.items(), key=lambda item: digest(item[0]))
    for start in range(0, len(units), _AT_ONCE):
        group = [task for _, task in units[start : start + _AT_ONCE]]
        runs = [
            runtime.trial("episodes", like=pair).run(pair, group, "Answering") for pair in pairs
        ]
        yield from zip(group, zip(*runs, strict=True), strict=True)


def _sampling_twin(runtime: Runtime, pair: str) -> str:
    parts, harness = runtime.pairs.get(pair), runtime.pairs.harness(pair)
    for specialist in harness.specialists:
        sampling = specialist.sampling.model_copy(update={"temperature": 1.1})
        harness = harness.with_specialist(specialist.model_copy(update={"sampling": sampling}))
    return runtime.pairs.put(parts.base, harness, parts.adapters)
