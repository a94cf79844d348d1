"""Verdicts and their evidence."""

from typing import Literal

from pawl.core.record import Record

Outcome = Literal["pass", "fail", "inconclusive", "invalid"]


class Comparison(Record):
    """A paired test of two lists of scores."""

    verdict: Outcome
    n: int
    before: float
    after: float
    gain: float
    low: float
    high: float
    """`low` and `high` bound the true gain, each one-sided at `alpha`."""
    p_value: float
    """Against "no gain"."""
    alpha: float
    test: Literal["exact", "bounded-mean"]
    better: int
    worse: int


class Paired(Record):
    """Two pairs' scores on the same tasks, by opaque id. It holds no task's text."""

    units: tuple[str, ...]
    """For each task, the unit that it counts in: itself, or its conversation."""
    before: tuple[float | None, ...]
    after: tuple[float | None, ...]
    """`None` where no score could be given."""


class Clause(Record):
    name: str
    verdict: Outcome
    reason: str
    against: str | None = None
    comparison: Comparison | None = None
    applies: bool = True
    """A clause that does not apply passes, and its reason says why."""
    rule: Literal["gain", "margin", "no-proven-loss", "floor", "fact"] = "fact"
    """What was asked: a proven gain, a proven margin, no proven loss, a floor, or a plain fact."""
    threshold: float | None = None


class Verdict(Record):
    verdict: Outcome
    pair: str
    clauses: tuple[Clause, ...]
    contract: str
    sealed: str
    checker: str
    executor: str
    evidence: str
    """The digest of the `Evidence`."""


class Evidence(Record):
    """Scores by opaque id, enough to compute a verdict again. It holds no task's text."""

    units: tuple[str, ...]
    """For each task, the unit that it counts in: itself, or its conversation."""
    scores: dict[str, tuple[float | None, ...]]
    """By pair, in the order of `units`. `None` where no score could be given."""
