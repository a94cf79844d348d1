"""The result of each stage of a generation, as the journal stores it.

A release is traced through these. Tasks are named by `Task.id`, and episodes by their digest. No
record holds a hidden reference. Records are hashed, so their fields keep their names and order.
"""

from collections.abc import Mapping
from typing import Literal

from pawl.core.episodes import Episode
from pawl.core.executors import TrainResult
from pawl.core.messages import Message
from pawl.core.record import Record
from pawl.core.tasks import Task
from pawl.tasks import pii

Origin = Literal["generator", "values", "distractor", "joined", "model"]

TrajectoryKind = Literal["taught", "made", "hard", "easy", "improved"]

Cause = Literal["task", "router", "harness", "model"]
PRESUMED = "presumed"
"""The evidence for a cause that no experiment tested, and that the episode does not show."""

_LINES_OF_FEEDBACK = 12
_LONGEST = 300


class StartingPairs(Record):
    """The pairs that a generation begins with."""

    live: str
    best: str
    """The best so far on dev, released or not. It makes the attempts, and is built on."""
    harness_only: str
    """The best so far with the live weights."""
    edit: str | None
    """A person's committed edit of the live harness, which is built on in place of `best`."""


class SyntheticTask(Record):
    """A practice task that the loop made. It never enters dev or sealed."""

    task: Task
    origin: Origin
    sources: tuple[str, ...] = ()
    """The tasks that it was made from."""


class Discovered(Record):
    """The result of the stage `discover`."""

    queue: tuple[str, ...] = ()
    """The tasks to attempt, the most promising first."""
    made: tuple[SyntheticTask, ...] = ()
    rejected: dict[str, int] = {}
    """How many synthetic tasks each filter discarded."""
    met_on_dev: dict[str, tuple[str, ...]] = {}
    """The digests of the dev requests that each family of synthetic tasks has hit."""
    difficulty: int = 0
    """What the generator was mostly asked for. 0: there is none."""
    diversity: float = 0
    """The synthetic tasks' variety of wording, where that of the user's own tasks is 1."""


class Attempt(Record):
    """One try at a practice task. The episode names the task, and the pair that made it."""

    episode: Episode
    score: float | None
    """None: the checker gave no score."""
    passed: bool = False
    signal: str = ""
    """The self-check that gave the score. Empty: the checker did."""
    improved: bool = False
    """It is the best try at a task that no try passed, and it beat the first."""
    teacher: bool = False
    """Whether the teacher made it, and not the pair."""

    @property
    def is_learnable(self) -> bool:
        """Whether it may be trained on, and so is audited."""
        return self.passed or self.improved

    @property
    def task(self) -> str:
        return self.episode.task


class Attempted(Record):
    """The result of the stage `attempt`."""

    attempts: tuple[Attempt, ...] = ()
    """In the order in which they were made, so a task's first is what the pair would serve."""
    checker: str = ""
    """Its identity. Under another checker these scores are forgotten."""


class SuccessFlag(Record):
    """The audit's reason to distrust a passing attempt. Nothing flagged is trained on."""

    task: str
    episode: str
    kind: str
    reason: str


class Measured(Record):
    """A pair's scores and cost on the first tasks of dev."""

    pair: str
    scores: tuple[float, ...]
    seconds: float
    """For each task."""
    tokens: float
    """For each task."""
    steps: float = 1
    """For each task."""
    grading: float = 0
    """For each task: about how many tokens a judge takes to grade its answer."""

    def cost(self, unit: str) -> float:
        """Returns what a task costs with its score, in `seconds` or in `tokens`."""
        return self.seconds if unit == "seconds" else self.tokens + self.grading

    @property
    def score(self) -> float:
        return sum(self.scores) / len(self.scores)


class RankedPair(Record):
    """A pair that was compared with others on dev."""

    description: str
    measured: Measured


class SearchResult(Record):
    """The result of the stages `search`, `harness-only` and `fit`: pairs ranked on dev."""

    field: tuple[RankedPair, ...]
    """Each pair that ran, on as many tasks as it lasted. The winner is first."""
    untried: int = 0
    """Pairs that the budget left no room for."""

    @property
    def winner(self) -> Measured:
        return self.field[0].measured


class Trajectory(Record):
    """Names one thing to train on: a passing attempt, or a reference that may be read.

    It holds only ids. `train.examples_of` gives the training examples that it stands for.
    """

    task: str
    kind: TrajectoryKind
    """`hard`: an attempt that passed after the first had failed. `easy`: a first attempt.
    `improved`: one that beat the first, and did not pass."""
    episode: str = ""
    pair: str = ""
    """The pair that made the episode. Both are empty for a reference."""
    replayed: bool = False
    """It is from an earlier generation."""


class Selected(Record):
    """The result of the stage `select`."""

    trajectories: tuple[Trajectory, ...] = ()
    left_out: dict[str, int] = {}
    """How many, by reason."""
    made: tuple[SyntheticTask, ...] = ()
    """This generation's hard tasks, with new values."""
    mended: tuple[str, ...] = ()
    """Hard tasks that the changed harness passes at once. From now on they count as easy."""


class Training(Record):
    """The result of the stage `train`."""

    result: TrainResult | None = None
    pair: str | None = None
    start: str | None = None
    """The adapter that it went on from."""
    method: str = ""
    skipped: str = ""
    """Why there are no new weights."""


class GateOffer(Record):
    """The result of the stage `offer`: what goes to the gate."""

    harness_only: str
    """The best pair found with the live weights. It may be the live pair itself."""
    trained: str | None
    """A pair with new weights, if one did better than that on dev."""
    sealed_tasks: int
    """How many the gate has time for."""
    best: str = ""
    """What the next generation builds on, released or not."""
    held_back: str = ""
    """Why a better pair is not offered yet."""
    stop: str = ""
    """Why another generation would be in vain."""
    gate_seconds: float = 0
    """What a budget in time is charged for the gate, however long it then takes."""
    is_late: bool = False
    """Whether the budget has no time left for the gate."""


class AuditSample(Record):
    """A task and an answer to it, cut short for showing."""

    task: str
    input: str
    answer: str = ""
    right: str = ""
    """A taught reference, or else an answer that passed."""
    feedback: str = ""
    """The judge's reasons for the answer's score, or the checker's own feedback."""


class FailureCluster(Record):
    """Failures of one cause that look alike."""

    cause: Cause
    what: str
    mend: str
    tasks: tuple[str, ...]
    evidence: dict[str, int]
    """Why this is their cause, and for how many."""
    samples: tuple[AuditSample, ...]
    specialist: str = ""
    """In a mixture: whose tasks they are."""
    tasks_by_evidence: dict[str, tuple[str, ...]] = {}
    """Which tasks each kind of `evidence` holds for. Empty in an audit that has only the counts."""

    @property
    def presumed(self) -> int:
        """How many of its tasks have this cause only by presumption."""
        if self.tasks_by_evidence:
            return len(self.tasks_by_evidence.get(PRESUMED, ()))
        return min(self.evidence.get(PRESUMED, 0), len(self.tasks))

    @property
    def qualified_cause(self) -> str:
        """The cause as people are told it, such as `harness (12 presumed)`."""
        return self.cause + presumption(self.presumed, len(self.tasks))

    def evidence_by_task(self) -> dict[str, str]:
        """Returns why each task has this cause. With counts alone, any may be a presumed one."""
        if self.tasks_by_evidence:
            return {task: why for why, some in self.tasks_by_evidence.items() for task in some}
        return dict.fromkeys(self.tasks, PRESUMED if self.presumed else " or ".join(self.evidence))


def presumption(presumed: int, total: int) -> str:
    """Returns the words to put after a cause, if it is only presumed for some of its tasks."""
    if not presumed:
        return ""
    return f" ({PRESUMED})" if presumed == total else f" ({presumed:,} {PRESUMED})"


class Suspicion(Record):
    """Successes that were flagged for one kind of reason."""

    kind: str
    what: str
    mend: str
    flagged: int
    """0: it is the checker's fault alone, and the answers may be right."""
    samples: tuple[AuditSample, ...]


class SuspectReference(Record):
    """A taught reference that looks wrong."""

    sample: AuditSample
    reasons: tuple[str, ...]


class Ablation(Record):
    """How failed tasks did under another harness."""

    harness: str
    tried: int
    passed: int


class Audited(Record):
    """The result of the stage `audit`."""

    pair: str = ""
    tasks: int = 0
    successes: int = 0
    """Tries that passed."""
    probed: int = 0
    """Successes whose answer was also checked on other tasks."""
    checks: int = 0
    """How many scores that took."""
    clusters: tuple[FailureCluster, ...] = ()
    """Of the tasks whose first try failed. The largest is first."""
    experiments: tuple[Ablation, ...] = ()
    suspicions: tuple[Suspicion, ...] = ()
    flags: tuple[SuccessFlag, ...] = ()
    doubts: tuple[SuspectReference, ...] = ()


def merge_audits(audits: Mapping[str, Audited]) -> Audited:
    """Joins the audits of several specialists, given by name, into one."""
    if len(found := [*audits.values()]) == 1 and "" in audits:
        return found[0]
    named = (c.model_copy(update={"specialist": n}) for n, a in audits.items() for c in a.clusters)
    return Audited(
        pair=found[0].pair,
        tasks=sum(each.tasks for each in found),
        successes=sum(each.successes for each in found),
        probed=sum(each.probed for each in found),
        checks=sum(each.checks for each in found),
        clusters=tuple(sorted(named, key=lambda cluster: -len(cluster.tasks))),
        experiments=tuple(one for each in found for one in each.experiments),
        suspicions=tuple(one for each in found for one in each.suspicions),
        flags=tuple(one for each in found for one in each.flags),
        doubts=tuple(one for each in found for one in each.doubts),
    )


def sample(
    task: Task, answer: Message | None, right: Message | None = None, feedback: str = ""
) -> AuditSample:
    """Returns a task and an answer to it, cut short for showing."""
    return AuditSample(
        task=task.id,
        input=_cut(task.request.user_text()),
        answer=_cut(answer.text()) if answer else "",
        right=_cut(right.text()) if right else "",
        feedback="\n".join(map(_cut, feedback.splitlines()[:_LINES_OF_FEEDBACK])),
    )


def _cut(text: str) -> str:
    """Shortens a text, but never inside PII, whose stump nobody could find and mask."""
    if len(text) <= _LONGEST:
        return text
    split = (found.start for found in pii.find_pii(text[: 2 * _LONGEST]) if found.end > _LONGEST)
    return f"{text[: min([_LONGEST, *split])]}…"
