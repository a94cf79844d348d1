"""Harnesses worth trying. They are proposed by code, so they work with the smallest model."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from pawl.core.executors import Dialect
from pawl.core.harness import Examples, Specialist
from pawl.core.record import Record
from pawl.core.tasks import Task
from pawl.harness.quotes import is_quote, quotable

R = TypeVar("R", bound=Record)
Proposal = tuple[str, Specialist]

# With this many lessons for each tool, the weights can hold what a list of tools would say.
_LESSONS_FOR_A_TOOL = 8
_QUOTED_SHARE = 0.98
_QUOTED_SEEN = 5


def for_fixed_weights(
    now: Specialist, examples: Examples, taught: Sequence[Task], dialect: Dialect
) -> Iterator[Proposal]:
    """The most promising first."""
    if now.constraint.kind == "labels" and examples.pool:
        yield "the nearest examples' vote", _voting(now, examples, 1.0)
        if examples.embedder:
            by_words = _with(examples, embedder=None)
            yield "the vote of examples with the same words", _voting(now, by_words, 1.0)
        yield "3 examples and a shortlist", _showing(_voting(now, examples, 0.3), examples, 3)
    if now.constraint.kind == "tools":
        brief = _with(_compact(now, taught, dialect), listing="signatures")
        if examples.pool:
            yield "brief calls and 3 examples", _showing(brief, examples, 3)
        yield "brief calls", brief
    if examples.pool:
        yield "3 examples", _showing(now, examples, 3)
        yield "1 example", _showing(now, examples, 1)


def for_training(now: Specialist, taught: Sequence[Task], dialect: Dialect) -> Specialist:
    """The shortest harness that training can make up for: tokens are what training costs."""
    lean = _with(now, examples=Examples(), constraint=_with(now.constraint, shortlist=0))
    if now.constraint.kind != "tools":
        return lean
    calls = Counter(call.name for task in taught for call in task.references[0].calls)
    if all(calls[tool.name] >= _LESSONS_FOR_A_TOOL for tool in now.tools):
        # Left with no system message, many templates put in a longer one of their own.
        lean = _with(lean, listing="none", prompt=now.prompt or "Use your tools.")
    elif dialect.calls is None:
        lean = _with(lean, listing="signatures")
    return _compact(lean, taught, dialect)


def for_trained_weights(lean: Specialist, examples: Examples) -> Iterator[Proposal]:
    if lean.constraint.kind == "labels" and examples.pool:
        for share in (0.2, 0.5, 0.03):
            yield f"a shortlist at {share:g}", _voting(lean, examples, share)
    if lean.constraint.quoted:
        yield "free arguments", _with(lean, constraint=_with(lean.constraint, quoted=()))
    if examples.pool:
        yield "1 example", _showing(lean, examples, 1)


def _compact(now: Specialist, taught: Sequence[Task], dialect: Dialect) -> Specialist:
    spelling = "lines" if dialect.calls is None else now.spelling
    constraint = _with(now.constraint, quoted=_quoted_arguments(taught))
    return _with(now, spelling=spelling, constraint=constraint)


def _quoted_arguments(taught: Sequence[Task]) -> tuple[str, ...]:
    """The arguments whose values nearly always repeat the user's words."""
    seen = defaultdict(list)
    for task in taught:
        said = quotable(task.request)
        for call in task.references[0].calls:
            for key, value in call.arguments.items():
                seen[f"{call.name}.{key}"].append(is_quote(value, said))
    return tuple(
        name
        for name, quotes in sorted(seen.items())
        if len(quotes) >= _QUOTED_SEEN and sum(quotes) >= _QUOTED_SHARE * len(quotes)
    )


def _voting(now: Specialist, examples: Examples, share: float) -> Specialist:
    return _with(now, examples=examples, constraint=_with(now.constraint, shortlist=share))


def _showing(now: Specialist, examples: Examples, count: int) -> Specialist:
    return _with(now, examples=_with(examples, shown=count))


def _with(record: R, **changes: Any) -> R:
    return record.model_copy(update=changes)
