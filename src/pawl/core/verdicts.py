"""The gate's verdicts, and the clauses and comparisons that they follow from."""

from collections.abc import Iterable
from typing import Literal

from pawl.core.executors import ExecutorIdentity
from pawl.core.record import Record

Outcome = Literal["pass", "fail", "inconclusive", "invalid"]
Basis = Literal["sealed", "regression", "dev", "none"]
Stop = Literal["", "gain", "futility"]
"""Why a look left sealed tasks unread: its gain was proven, or was out of reach."""
STOPPED_EARLY: dict[Stop, str] = {
    "": "",
    "gain": " It stopped early, with the gain proven, so the scores are rough and may run high.",
    "futility": " It stopped early, with a gain out of reach, so the scores are rough and may "
    "run low.",
}
"""The sentence that follows a verdict's count of tasks, wherever that is shown."""
WORST_FIRST: tuple[Outcome, ...] = ("invalid", "fail", "inconclusive", "pass")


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
    test: Literal["exact", "bounded-mean", "anytime"]
    better: int
    worse: int
    measure: Literal["score", "wins"] = "score"
    """`wins`: a model judged, so `before` and `after` are the shares of tasks that each won."""
    checked: "Comparison | None" = None
    """Beside wins: the checker's scores on the same tasks, as `pawl eval` gives them."""
    no_worse_than: float | None = None
    """With it, `verdict` says whether any loss is proven to be smaller than this."""

    @property
    def of_scores(self) -> "Comparison | None":
        """The comparison whose `before` and `after` may be shown as scores, if there is one."""
        return self if self.measure == "score" else self.checked

    @property
    def stopped_early(self) -> bool:
        """Whether the scores decided how many tasks were read, which biases the means."""
        return self.test == "anytime"


class Paired(Record):
    """Two pairs' scores on the same tasks, by opaque id. It holds no task's text."""

    units: tuple[str, ...]
    """For each task, the unit that it counts in: itself, or its conversation."""
    before: tuple[float | None, ...]
    after: tuple[float | None, ...]
    """`None` where no score could be given."""
    excused: tuple[int, ...] = ()
    """Places where the baseline did no harm only by doing nothing. They stand as ties."""
    wins: bool = False
    """Whether a model judged: 1 is a task won, and a tie is 0 for both."""
    checked: "Paired | None" = None
    """Beside wins: the checker's scores on the same tasks."""


class Clause(Record):
    """One rule of the contract, and whether the candidate met it."""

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
    """What the gain had to stay above, or the floor."""


class Verdict(Record):
    """The gate's decision on one pair against a baseline."""

    verdict: Outcome
    pair: str
    against: str
    """The baseline."""
    clauses: tuple[Clause, ...]
    basis: Basis
    """The tasks that were run. Only a pass on sealed ones proves a gain."""
    tasks: int
    """On which the gain was tested. Repeats and a conversation's turns count once."""
    alpha: float
    budget_left: float | None
    """Of those sealed tasks' error budget, after this look."""
    executor: ExecutorIdentity | None
    contract: str
    evidence: str
    """The digest of all that the clauses follow from."""
    stopped: Stop = ""
    """Why the look stopped early. Empty: it read every task that it set out to read."""


def overall(clauses: Iterable[Clause]) -> Outcome:
    """Returns the worst of the clauses' outcomes, since every clause must hold."""
    return min((clause.verdict for clause in clauses), key=WORST_FIRST.index)
