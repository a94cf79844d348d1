"""Provides `Views`, the read-only queries behind the console and the report."""

from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from pawl.core.digests import short
from pawl.core.episodes import Episode
from pawl.core.harness import Harness
from pawl.core.messages import Message
from pawl.core.progress import Progress
from pawl.core.tasks import Task
from pawl.core.verdicts import Comparison, Verdict
from pawl.gate.amendments import contract_in_force
from pawl.gate.canary import running_canary
from pawl.gate.release_line import release_line
from pawl.gate.verdicts import read_verdict
from pawl.harness.diff import diff_harness
from pawl.online.canaries import CanaryReport, reports
from pawl.pipeline.meter import Heartbeat, last_heartbeat
from pawl.project import plans, sets, versions
from pawl.project.folder import open_store
from pawl.project.lineage import Audit, last_audit
from pawl.project.models import Models
from pawl.project.results import PairedGain
from pawl.project.runtime import Runtime
from pawl.report.episode_index import DiffSpan, EpisodeIndex, diff_spans
from pawl.report.generations import score_curve, trained_in
from pawl.report.references import References
from pawl.report.sealed import SealedRead, SealedStatus, sealed_reads, sealed_status
from pawl.report.states import PairStates
from pawl.report.timeline import (
    AuditLogEntry,
    GenerationPoint,
    PairNames,
    ScoreEstimate,
    VerdictSummary,
    audit_log,
    last_change,
    most_reliable,
    stage_results,
    verdict_summaries,
)
from pawl.report.verdicts import SPECIALIST, VerdictView, verdict_view
from pawl.rollout.answers import AnswerLog, HeldOutSet, StoredAnswer
from pawl.rollout.pairs import Pairs
from pawl.store.events import (
    CommitEvent,
    CorrectionEvent,
    ImportEvent,
    InitEvent,
    OpenedEvent,
    TasksEvent,
    VerdictEvent,
)
from pawl.store.lock import current_writer
from pawl.store.store import Store

STEPS = ("discover", "attempt", "audit", "search", "select", "train", "gate")


@dataclass(frozen=True)
class Overview:
    """Holds the front page: whether the pair is improving, and what it still gets wrong."""

    points: list[GenerationPoint]
    live: ScoreEstimate | None
    gains: list[PairedGain]
    """The live pair's over g0, or else that of each release between them."""
    specialists: dict[str, Comparison]
    """The live mixture's, against the pair that it replaced."""
    stopped_early: bool
    """Whether those scores are from a look that stopped early."""
    sealed_status: SealedStatus
    audit_log: list[AuditLogEntry]
    states: PairStates
    trained_in: dict[int, list[int]]
    """By generation: those whose training its weights hold, and the live ones did not."""
    sealed_changed: bool
    """Whether the gate's runs have read different batches of sealed tasks."""
    audit: Audit | None
    """The live pair's latest, or else the latest of any pair."""
    canary: CanaryReport | None
    """The one that is open."""

    @property
    def untrained(self) -> ScoreEstimate | None:
        """Returns the best harness's score before any training, if later generations followed."""
        first = next((p for p in self.points if p.change == "weights" and p.released), None)
        return first.harness_only if first and first is not self.points[-1] else None


def overview(store: Store) -> Overview:
    states = PairStates(store)
    live, curve = states.live, score_curve(store, states)
    on_curve = (point.score for point in curve if point.state == "live")
    summary = states.released_by(live)
    released = read_verdict(store, summary.name) if summary else None
    return Overview(
        points=curve,
        live=most_reliable([*on_curve, states.estimate(states.measured(live), live)]),
        gains=states.gains_since_first(),
        specialists=_specialists(released),
        stopped_early=bool(released and released.stopped),
        sealed_status=sealed_status(store),
        audit_log=audit_log(store),
        states=states,
        trained_in=trained_in(store, curve),
        sealed_changed=len({tuple(look.event.batches) for look in store.history.looks()}) > 1,
        audit=last_audit(store, live) or last_audit(store, None),
        canary=reports(store)[-1] if running_canary(store) else None,
    )


def _specialists(verdict: Verdict | None) -> dict[str, Comparison]:
    clauses = verdict.clauses if verdict else ()
    own = (clause for clause in clauses if clause.name.startswith(SPECIALIST))
    results = ((c.name, c.comparison and c.comparison.of_scores) for c in own)
    return {name.removeprefix(SPECIALIST): result for name, result in results if result}


@dataclass(frozen=True)
class RunningGeneration:
    """Describes the generation that is running, as another process sees it."""

    generation: int
    last: int
    """The generation that the plan ends with."""
    specialist: str
    step: int
    """The place in `STEPS` of the one that is under way."""
    beat: Heartbeat
    budget: float | None
    """Seconds, for the whole plan."""
    stopped: bool
    """It was interrupted, and waits to be resumed."""


def running(store: Store) -> RunningGeneration | None:
    if (plan := plans.unfinished(store)) is None:
        return None
    number = len(store.history.generations()) + 1
    so_far = [name.rpartition("/") for name in stage_results(store).get((plan.number, number), {})]
    # In a mixture the specialists take turns, and then the whole is offered to the gate.
    specialist = so_far[-1][0] if so_far else ""
    ended = {"train" if step == "offer" else step for own, _, step in so_far if own == specialist}
    return RunningGeneration(
        generation=number,
        last=plan.last_generation,
        specialist=specialist,
        step=max((at for at, step in enumerate(STEPS[:-1], 1) if step in ended), default=0),
        beat=last_heartbeat(store, plan.number),
        budget=plan.seconds,
        stopped=not current_writer(store.path),
    )


@dataclass(frozen=True)
class ShownAnswer:
    """Holds a pair's stored answer to one task."""

    stored: StoredAnswer
    is_stale: bool
    """The task has been corrected since, so its answer stands and its score does not."""

    @property
    def score(self) -> float | None:
        return None if self.is_stale else self.stored[1]

    @property
    def is_pinned(self) -> bool:
        return bool(self.stored[2].get("route") == "pinned")

    @property
    def answer(self) -> Message:
        return Message.model_validate(self.stored[2]["answer"])

    @property
    def episode(self) -> Episode:
        return Episode.model_validate(self.stored[2])


@dataclass(frozen=True)
class AnswerPair:
    """Holds two pairs' answers to one task."""

    id: str
    task: Task
    before: ShownAnswer
    after: ShownAnswer


@dataclass(frozen=True)
class SideBySide:
    """Compares two pairs on the dev tasks that both have answered."""

    groups: dict[str, list[AnswerPair]]
    """`broken`, `mended`, `wrong` (as short of a full score as before) and `right`."""
    before: float
    after: float
    """The two mean scores."""
    unrun: list[Task]
    """Dev tasks that one of the pairs has not been served, or not since they were corrected."""

    @property
    def n(self) -> int:
        return sum(map(len, self.groups.values()))

    @property
    def pinned(self) -> int:
        """Counts the tasks on which one of the pairs was not routed."""
        rows = (both for group in self.groups.values() for both in group)
        return sum(both.before.is_pinned or both.after.is_pinned for both in rows)


class TaskAnswers:
    """Holds a set's tasks by id, and looks up each pair's answers to them."""

    def __init__(self, store: Store, pairs: Pairs, name: HeldOutSet, tasks: list[Task]) -> None:
        self._store, self._pairs = store, pairs
        self.name: HeldOutSet = name
        self.tasks = {task.id: task for task in tasks}
        self._digests = {name: task.digest() for name, task in self.tasks.items()}

    def answered(self, pair: str) -> dict[str, ShownAnswer]:
        return {
            name: ShownAnswer(stored, is_stale=stored[0] != self._digests[name])
            for name, stored in AnswerLog(self._store, self.name).read(self._pairs, pair).items()
            if name in self.tasks
        }


def side_by_side(dev: TaskAnswers, before: str, after: str) -> SideBySide:
    old, new = dev.answered(before), dev.answered(after)
    groups: dict[str, list[AnswerPair]] = {
        name: [] for name in ("broken", "mended", "wrong", "right")
    }
    n, sums = 0, (0.0, 0.0)
    for name, task in dev.tasks.items():
        if name in old and name in new:
            a, b = old[name].score, new[name].score
            if a is not None and b is not None:
                group = "broken" if b < a else "mended" if b > a else "right" if b == 1 else "wrong"
                groups[group].append(AnswerPair(name, task, old[name], new[name]))
                n, sums = n + 1, (sums[0] + a, sums[1] + b)
    for group in ("broken", "mended"):
        groups[group].sort(
            key=lambda both: -abs((both.after.score or 0) - (both.before.score or 0))
        )
    served = [{n for n, a in s.items() if not (a.is_stale or a.is_pinned)} for s in (old, new)]
    unrun = [task for name, task in dev.tasks.items() if not all(name in s for s in served)]
    return SideBySide(groups, sums[0] / max(n, 1), sums[1] / max(n, 1), unrun)


class Views:
    """Reads a workspace for display. Threads may share it, and it reads no unopened sealed task."""

    def __init__(self, path: str | Path = ".") -> None:
        self.path = Path(path).absolute()
        self._store = open_store(path)
        self._pairs = Pairs(self._store)
        self.index = EpisodeIndex(self._store)
        self.references = References(self._store)
        self._held = lru_cache(maxsize=2)(self._load)

    def close(self) -> None:
        self.index.close()
        self._store.close()

    def head(self) -> int:
        """Returns a number that grows with every entry of the ledger."""
        return self._store.history.head()[0]

    def names(self) -> PairNames:
        return PairNames(self._store)

    def pairs(self) -> list[str]:
        """Lists the generations' pairs in order, then all others that were judged or committed."""
        names = self.names()
        others = (
            e.pair for e in self._store.history.events(VerdictEvent, CommitEvent, ImportEvent)
        )
        return list(
            dict.fromkeys([*names.generations, names.live, *map(self._store.current, others)])
        )

    def resolve(self, ref: str) -> str:
        """Returns the digest that a ref names. Any pair that a page lists can be named."""
        found = {
            pair
            for pair in (*self.pairs(), *release_line(self._store).ever)
            if pair.startswith(ref)
        }
        return found.pop() if len(found) == 1 else versions.resolve(self._store, ref)

    def resolve_two(self, before: str, after: str) -> tuple[str, str]:
        """Resolves two refs. They default to the latest candidate's rival, and that candidate."""
        known = self.pairs()
        judged = [(v.against, v.pair) for v in self.verdicts() if v.against != v.pair]
        old, new = judged[-1] if judged else (known[0], known[-1])
        return self.resolve(before or old), self.resolve(after or new)

    def states(self) -> PairStates:
        return PairStates(self._store)

    def overview(self) -> Overview:
        return overview(self._store)

    def sealed_status(self) -> SealedStatus:
        return sealed_status(self._store)

    def sealed_reads(self) -> list[SealedRead]:
        return sealed_reads(self._store, self.states())

    def running(self) -> RunningGeneration | None:
        return running(self._store)

    def verdicts(self) -> list[VerdictSummary]:
        return verdict_summaries(self._store)

    def verdict_view(self, name: str, states: PairStates | None = None) -> VerdictView:
        return verdict_view(self._store, name, self.names(), states or self.states())

    def harness(self, pair: str) -> Harness:
        return self._pairs.harness(pair)

    def changes(self, before: str, after: str) -> list[str]:
        return self._pairs.diff(before, after)

    def diff_harnesses(self, before: str, after: str) -> list[str]:
        return diff_harness(self.harness(before), self.harness(after))

    def adapters(self, pair: str) -> dict[str, str]:
        return self._pairs.get(pair).adapters

    def compare(self, before: str, after: str) -> SideBySide:
        return side_by_side(self.held("dev"), before, after)

    def run_on_dev(self, before: str, after: str, most: int, progress: Progress) -> None:
        """Runs both pairs on dev tasks that they lack. It is the one method that loads a model."""
        tasks = self.compare(before, after).unrun[:most]
        with closing(Runtime(Models(self.path, self._store, self._pairs, progress))) as runtime:
            for pair in (before, after):
                runner = runtime.runner("episodes", like=pair).recording(self._store, "dev")
                runner.run(pair, tasks, f"Running {short(pair)} on dev")

    def held(self, name: HeldOutSet) -> TaskAnswers:
        """Returns the dev tasks, or the sealed tasks that have been opened."""
        return self._held(
            name, last_change(self._store, InitEvent, TasksEvent, CorrectionEvent, OpenedEvent)
        )

    def answered(self, name: HeldOutSet, pair: str) -> dict[str, ShownAnswer]:
        return self.held(name).answered(pair)

    def corrected(self) -> dict[str, Task]:
        """Returns the practice tasks that a person has corrected, by id."""
        return sets.corrections(self._store, "practice")

    def diff_spans(self, task: Task, answer: Message) -> list[DiffSpan]:
        return diff_spans(task, answer, contract_in_force(self._store).damage)

    def _load(self, name: HeldOutSet, _: str) -> TaskAnswers:
        tasks = sets.load_set(self._store, name) if name == "dev" else sets.opened(self._store)
        return TaskAnswers(self._store, self._pairs, name, tasks)
