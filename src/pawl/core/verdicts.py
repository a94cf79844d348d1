"""The gate's verdicts, and the clauses and comparisons that they follow from."""

from collections.abc import Iterable
from typing import Literal

from pawl.core.executors import ExecutorIdentity
from pawl.core.record import Record

Outcome = Literal["pass", "fail", "inconclusive", "invalid"]
Basis = Literal["sealed", "regression", "dev", "none"]
Stop = Literal["", "gain", "futility"]
"""Why a look left sealed tasks unread: its gain was proven, or was out of reach."""
_STOPPED_EARLY: dict[Stop, str] = {
    "": "",
    "gain": " The gate stopped early, once the gain was proven, so the scores are rough and may "
    "run high.",
    "futility": " The gate stopped early, once a gain was out of reach, so the scores are rough "
    "and may run low.",
}
WORST_FIRST: tuple[Outcome, ...] = ("invalid", "fail", "inconclusive", "pass")


class Comparison(Record):
    """A paired test of two lists of scores."""

    verdict: Outcome
    """`pass` is a proven gain, `fail` a proven loss, and `inconclusive` neither."""
    n: int
    """How many tasks were compared."""
    before: float
    """The mean score before."""
    after: float
    """The mean score after."""
    gain: float
    """Their difference."""
    low: float
    """A lower bound on the true gain, one-sided at `alpha`."""
    high: float
    """An upper bound, likewise."""
    p_value: float
    """The p-value against the hypothesis of no gain."""
    alpha: float
    """The level of the test."""
    test: Literal["exact", "bounded-mean", "anytime"]
    """`exact` is the sign test for right-or-wrong scores, and `bounded-mean` the test for graded
    ones. `anytime` is the test of a run that stopped early."""
    better: int
    """On how many tasks the score rose."""
    worse: int
    """On how many it fell."""
    measure: Literal["score", "wins"] = "score"
    """With `wins`, a model judged, and `before` and `after` are the shares of tasks that each side
    won."""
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
    """The clause's name, such as `beats-live`."""
    verdict: Outcome
    """Its own outcome."""
    reason: str
    """That outcome, explained in words."""
    against: str | None = None
    """The pair that the candidate was compared with."""
    comparison: Comparison | None = None
    """The test behind it, if it has one."""
    applies: bool = True
    """A clause that does not apply passes, and its reason says why."""
    rule: Literal["gain", "margin", "no-proven-loss", "floor", "fact"] = "fact"
    """What was asked: a proven gain, a proven margin, no proven loss, a floor, or a plain fact."""
    threshold: float | None = None
    """What the gain had to stay above, or the floor."""


class Verdict(Record):
    """The gate's decision on one pair against a baseline."""

    verdict: Outcome
    """`pass`: every clause holds. `fail`: a loss is proven, or a rule is broken. `inconclusive`:
    something is unproven, or waits for a person. `invalid`: the measurement cannot be trusted."""
    pair: str
    """The digest of the candidate."""
    against: str
    """The digest of the baseline."""
    clauses: tuple[Clause, ...]
    """Each rule of the contract, with its outcome."""
    basis: Basis
    """The tasks that were run. Only a pass on sealed ones proves a gain."""
    tasks: int
    """On how many tasks the gain was tested. Repeats, and a conversation's turns, count once."""
    alpha: float
    """The level at which the gain was tested."""
    budget_left: float | None
    """What is left of the sealed tasks' error budget."""
    executor: ExecutorIdentity | None
    """What ran the model: its `base`, `tokenizer`, `template`, `dtype` and `engine`."""
    contract: str
    """The digest of the contract that was in force."""
    evidence: str
    """The digest of all that the clauses follow from."""
    stopped: Stop = ""
    """Why the gate stopped early: a `gain` was proven, or was out of reach (`futility`). It is
    empty if the gate did not stop early."""


def describe_basis(verdict: Verdict) -> str:
    """Says which tasks a verdict rests on, in the words that every page and command uses."""
    risk = f"The gate accepted a {_chance(verdict.alpha)} chance of a pass by luck."
    if verdict.budget_left is not None:
        risk += f" Later runs on these tasks may risk {_chance(verdict.budget_left)} in all."
    return {
        "sealed": f"Measured on {verdict.tasks:,} sealed tasks.{_STOPPED_EARLY[verdict.stopped]} "
        f"{risk}",
        "regression": f"Measured on {verdict.tasks:,} regression tasks, at a significance level of "
        f"{_chance(verdict.alpha)}. These tasks are reused, so they prove no gain.",
        "dev": f"Measured on {verdict.tasks:,} dev tasks only. No sealed task was used.",
        "none": "No task was run, so the sealed tasks' error budget is untouched.",
    }[verdict.basis]


def _chance(alpha: float) -> str:
    return f"{round(100 * alpha, 4):.3g}%"


def overall(clauses: Iterable[Clause]) -> Outcome:
    """Returns the worst of the clauses' outcomes, since every clause must hold."""
    return min((clause.verdict for clause in clauses), key=WORST_FIRST.index)
