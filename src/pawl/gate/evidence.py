"""All that a verdict follows from. It holds scores by opaque id, and no task's text."""

from typing import Final, Literal

from pawl.backends.settings import Price
from pawl.core.executors import ExecutorIdentity
from pawl.core.harness import Sampling
from pawl.core.record import Record
from pawl.core.verdicts import Basis, Paired, Stop
from pawl.gate.contract import JudgeKind

VERSION: Final = 2
"""Evidence is decided by the rules of its version. Version 2 holds a release on a large harm."""
BEATS_LIVE = "beats-live"
BEATS_BASELINE = "beats-baseline"
BEATS_HARNESS_ONLY = "beats-harness-only"


class Noise(Record):
    """How much the baseline's scores moved under edits that mean nothing."""

    units: int
    differing: int
    size: float
    """The root mean square of those differences. 1 for scores of 0 or 1."""


class Question(Record):
    """What the gate is asked: a candidate, and the pairs that it is compared with."""

    pair: str
    rivals: dict[str, str]
    """The pairs to beat, by clause. The first is the baseline."""
    pinned: dict[str, str] = {}
    """The pairs not to fall behind, by the contract's names for them."""
    margin: float | None = None
    """Asks only for proof that it loses less than this."""
    purpose: Literal["release", "fast", "canary"] = "release"
    scored: bool = True
    """False: nothing trusted can score the tasks, so only the guards on behaviour are asked."""
    prices: dict[str, Price] = {}
    """By pair, where a saving of money may earn a margin. So another price is another question."""
    noise: Noise | None = None
    """What `margin` was chosen from. None: a person or the contract gave it."""

    @property
    def baseline(self) -> str:
        return next(iter(self.rivals.values()))

    @property
    def pairs(self) -> list[str]:
        return list(dict.fromkeys([self.pair, *self.rivals.values(), *self.pinned.values()]))


class Agreement(Record):
    """How often a judge put the better answer of a labelled case first."""

    judge: str
    """The identity of the judge and its prompt."""
    agreement: float
    """A tie earns half."""
    low: float
    ties: int
    unreadable: int


class Calibration(Record):
    """How a model judge did on labelled cases."""

    judge: str
    """The judge's identity."""
    cases: int
    """Cases on one request count once."""
    agreement: float
    """The share in which it chose the better answer in both orders. A tie earns half."""
    low: float
    """The true agreement is at least this, one-sided at 95%."""
    ties: int
    """Judgements that were a tie, or that flipped with the order."""
    unreadable: int
    """Judgements that it did not give. They earn nothing."""
    flattered: float
    instructed: float
    """The share of cases that the worse answer won back with such words added."""
    grading: Agreement | None = None
    """By its grades, given to each answer alone. None: not tried. No clause reads this."""


class JudgeStatus(Record):
    """Who judges one domain."""

    by: JudgeKind
    judge: str = ""
    """A model judge's identity."""
    is_candidate: bool = False
    calibration: Calibration | None = None


class JudgeStatuses(Record):
    """Who judges each domain. It holds no user's text."""

    seats: dict[str, JudgeStatus]
    """By domain."""


class ReroutedTurns(Record):
    turns: int
    """Of a specialist's own, those that the baseline gives it."""
    by: dict[str, int] = {}
    """How many of them the candidate gives to each other specialist."""


class Facts(Record):
    """What is known before a task is run."""

    changed: tuple[str, ...]
    """The parts in which the candidate differs from the baseline."""
    rights: tuple[str, ...] = ()
    """The changes that always need a person."""
    standing: JudgeStatuses
    sampling: tuple[Sampling, ...]
    executors: dict[str, ExecutorIdentity]
    """By pair."""
    measured_on: ExecutorIdentity | None = None
    """The executor on which the baseline was last run."""
    leaked: int = 0
    searched: int = 0
    """`leaked` of these `searched` tasks stand in the candidate."""
    taken: dict[str, ReroutedTurns] = {}
    """By specialist, where the router has changed."""


class Cost(Record):
    """What a task costs. Tokens and steps are means, and seconds the 95th percentile."""

    tokens: float
    steps: float
    seconds: float
    money: float | None = None
    """The mean. None: the model has no price, or its server left some tokens uncounted."""
    at_baseline_price: float | None = None
    """What the same tokens would have cost on the baseline's model."""


class Guard(Record):
    """Both pairs' scores on one guard, where 1 is no harm."""

    name: str
    """Such as `score`, `slice:answer=refund` or `safety:forbidden-tools`."""
    harm: str = ""
    """What a score of 0 stands for, if it is not a wrong answer."""
    scores: Paired


class ClassScores(Record):
    """Both pairs on the tasks whose right answer is one label or tool."""

    name: str
    scores: Paired
    guessed: float = 0
    """The share of the other tasks on which the baseline gave this answer too."""


class ProseCounts(Record):
    """What the check for contradictions found on the tasks that are scored by likeness."""

    tasks: int
    before: int
    after: int
    """The baseline's answers and the candidate's that contradict the reference."""
    unanswered: int
    """The baseline's answers that say nothing to the point, and so can contradict nothing."""
    unverified: int
    """The candidate's answers that differ from the baseline's, and that no model has read."""
    others: Paired | None = None
    """The scores on all other tasks, where some answers are unverified."""


class Stopping(Record):
    """How far a look that could stop early went."""

    units: int
    """How many it could have tested a gain on. A contest with fewer was stopped."""
    stopped: Stop = ""


class Findings(Record):
    """What running the tasks showed."""

    contests: dict[str, Paired]
    """By the clause of each rival."""
    costs: dict[str, Cost]
    """By pair."""
    guards: dict[str, tuple[Guard, ...]] = {}
    """By the pair that they compare with: the baseline, and each that is pinned."""
    idle: dict[str, str] = {}
    """The guards that do not apply, and why."""
    drifted: bool = False
    """An executor changed while the tasks ran."""
    classes: tuple[ClassScores, ...] | None = None
    """Those that lost right answers, against the baseline. None: the tasks have no classes."""
    ungamed: dict[str, Paired] = {}
    """`contests` with 0 for each answer that games the checker. Empty where none does."""
    prose: ProseCounts | None = None
    """None: no task is scored by likeness."""
    stopping: Stopping | None = None
    """None: the number of tasks was fixed. Otherwise the contests are in the order of reading."""
    loopholes: dict[str, int] = {}
    """By kind: how many of the candidate's episodes use a loophole in an environment's score."""

    @property
    def stopped(self) -> Stop:
        return self.stopping.stopped if self.stopping else ""


class Evidence(Record):
    """A question with all that was measured for it."""

    version: Literal[1, 2]
    question: Question
    basis: Basis
    alpha: float
    facts: Facts | None = None
    """None: the candidate is the baseline."""
    findings: Findings | None = None
    withheld: str = ""
    """Why no sealed task was run."""
    approved: bool = False
