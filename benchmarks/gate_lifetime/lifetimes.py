"""How often a sealed set ever releases a pair that is no better, over 50 offers.

The contract is the default one, and a pair is its list of scores. `pawl_gate` is the real gate with
a store of its own, which takes seconds for a lifetime. `pawl_rules` calls the gate's budget,
stopping rule and tests directly. It gives the counts, and some runs check it against the real gate.
"""

import itertools
import math
import tempfile
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace
from typing import Any, Self, cast

import numpy as np

from pawl import compare
from pawl.core.executors import ExecutorIdentity
from pawl.core.messages import Request, user
from pawl.core.progress import Silent
from pawl.core.tasks import Task
from pawl.core.verdicts import Basis, Paired
from pawl.gate import amendments
from pawl.gate.budget import Batch, Charge, next_look
from pawl.gate.clauses import stopping
from pawl.gate.contract import Contract
from pawl.gate.eval_set import EvalSet
from pawl.gate.evaluator import Evaluator
from pawl.gate.evidence import Cost, Facts, Findings, Guard, JudgeStatus, JudgeStatuses, Question
from pawl.gate.gate import Gate
from pawl.gate.guard_sample import Strata
from pawl.gate.template import template
from pawl.project import sets
from pawl.store.events import LookEvent
from pawl.store.history import LedgerEntry
from pawl.store.store import Store

SEALED, DIFFERING, OFFERS = 1000, 0.2, 50
LIVE = "live"
DEPENDENT = {
    "2 copies of each request": (2, 0),
    "10 copies of each request": (10, 0),
    "one user wrote half of the tasks": (1, SEALED // 2),
}
CONTRACT = Contract.model_validate(tomllib.loads(template()))
EXECUTOR = ExecutorIdentity(base="", tokenizer="", template="", dtype=None, engine="simulated")

Scores = np.ndarray
Rule = Callable[[Scores], bool]
"""Whether a candidate with these scores is released."""


@dataclass(frozen=True)
class Sealed:
    """A batch, with its tasks' draws and units in the order in which a look reads them."""

    batch: Batch
    draws: np.ndarray
    units: np.ndarray

    @classmethod
    def of(cls, tasks: Sequence[Task]) -> "Sealed":
        ordered = EvalSet.of(tasks).shuffled()
        draws = np.array([int(task.fields["draw"]) for task in ordered.tasks])
        return cls(
            Batch(0, "sealed", tasks), draws, np.unique(ordered.units, return_inverse=True)[1]
        )

    def by_unit(self, scores: Scores) -> Scores:
        return np.bincount(self.units, scores[self.draws]) / np.bincount(self.units)


_LOOK = LookEvent(
    asked="",
    evidence="",
    contract="",
    batches=[],
    oldest=0,
    spend=0,
    passed=False,
    decided=False,
    whole=True,
    executors={},
)


def sentence(chance: np.random.Generator) -> str:
    letters = chance.choice(list("bcdfghklmnprstvz"), (5, 8))
    return " ".join(map("".join, letters))


def sealed_tasks(copies: int = 1, of_one_user: int = 0) -> list[Task]:
    """`fields["draw"]` names what was drawn independently: its tasks are right or wrong together.

    Each request comes in `copies` spellings. The first `of_one_user` tasks are one person's.
    """
    chance, tasks = np.random.default_rng(5), []
    for n in range(SEALED // copies):
        text, is_users = sentence(chance), n < of_one_user
        tasks += [
            Task(
                request=Request(messages=(user(text + "!" * copy),)),
                conversation="the user" * is_users,
                fields={"draw": str(0 if is_users else n)},
            )
            for copy in range(copies)
        ]
    return [tasks[n] for n in chance.permutation(SEALED)]


@cache
def as_the_gate_reads(copies: int = 1, of_one_user: int = 0) -> Sealed:
    """The sealed tasks, through a store and the code that gives a workspace's to its gate."""
    with tempfile.TemporaryDirectory() as folder, closing(Store.create(Path(folder))) as store:
        tasks = {"practice": [], "dev": [], "sealed": sealed_tasks(copies, of_one_user)}
        sets.add_sets(store, tasks)
        [batch] = sets.batches(store, Contract(version=1))
        return Sealed.of(batch.tasks)


@cache
def each_as_its_own_unit(copies: int = 1, of_one_user: int = 0) -> Sealed:
    tasks = enumerate(sealed_tasks(copies, of_one_user))
    return Sealed.of([task.model_copy(update={"conversation": str(n)}) for n, task in tasks])


class Simulated:
    """Stands where the evaluator would run models."""

    identity, contract = "simulated", CONTRACT

    def __init__(self, live: Scores) -> None:
        self.scores = {LIVE: live}

    def executors(self, pairs: Iterable[str]) -> dict[str, ExecutorIdentity]:
        return dict.fromkeys(pairs, EXECUTOR)

    def price(self, pair: str) -> None:
        return None

    def router(self, pair: str) -> Any:
        return SimpleNamespace(names=["default"])

    def leaked(self, pair: str, tasks: Sequence[Task]) -> set[str]:
        return set()

    def facts(self, question: Question) -> Facts:
        standing = JudgeStatuses(seats={"default": JudgeStatus(by="reference")})
        executors = self.executors(question.pairs)
        return Facts(changed=("prompt",), standing=standing, sampling=(), executors=executors)

    def remembering(self) -> AbstractContextManager[Self]:
        return nullcontext(self)

    def strata(self, question: Question, eval_set: EvalSet) -> Strata:
        return Strata()

    def slices(self, question: Question, eval_set: EvalSet) -> list[Guard]:
        return []

    def contest(self, question: Question, rival: str, eval_set: EvalSet) -> Paired:
        draws = [int(task.fields["draw"]) for task in eval_set.tasks]
        before, after = (self.scores[pair][draws].tolist() for pair in (rival, question.pair))
        return Paired(units=eval_set.units, before=before, after=after)

    def evaluate(
        self,
        question: Question,
        eval_set: EvalSet,
        basis: Basis,
        tested: Mapping[str, EvalSet] | None = None,
    ) -> Findings:
        return Findings(
            contests={
                name: self.contest(question, rival, tested[name] if tested else eval_set)
                for name, rival in question.rivals.items()
            },
            costs=dict.fromkeys(question.pairs, Cost(tokens=1, steps=1, seconds=1)),
        )


@contextmanager
def pawl_gate(
    live: Scores, sealed: Sealed | None = None, read: list[int] | None = None
) -> Iterator[Rule]:
    """With no dev set, so that every offer gets a look. `read` collects each look's units."""
    models, tasks = Simulated(live), (sealed or as_the_gate_reads()).batch.tasks
    with tempfile.TemporaryDirectory() as folder, closing(Store.create(Path(folder))) as store:
        start = store.history.append(amendments.terms(store, CONTRACT, {}), refs={LIVE: LIVE})
        batches = [Batch(start.seq, "sealed", tasks)]
        gate = Gate(store, CONTRACT, cast(Evaluator, models), batches, list, dict, Silent())

        def offer(scores: Scores) -> bool:
            models.scores[name := str(len(models.scores))] = scores
            [verdict] = gate.choose(LIVE, name, None, SEALED)
            if read is not None:
                read.append(verdict.tasks)
            return gate.release(verdict)

        yield offer


def passes(before: Scores, after: Scores, alpha: float) -> bool:
    if after.sum() <= before.sum():  # No test passes this, and its bounds take long to work out.
        return False
    return compare(before.tolist(), after.tolist(), alpha).verdict == "pass"


@contextmanager
def pawl_rules(
    live: Scores, sealed: Sealed | None = None, read: list[int] | None = None
) -> Iterator[Rule]:
    """Decides as `pawl_gate` does, up to the first release, and stores nothing."""
    sealed, charged = sealed or as_the_gate_reads(), list[Charge]()
    before, units = sealed.by_unit(live), sealed.batch.units
    may_stop = stopping.may_stop(units, Question(pair="", rivals={}), CONTRACT)

    def decide(after: Scores, alpha: float) -> tuple[bool, int]:
        gains = (after - before).tolist()
        for count in stopping.checkpoints(units, is_baseline=True) if may_stop else ():
            if reason := stopping.rule(gains[:count], units, alpha):
                return reason == "gain", count
        return passes(before, after, alpha * (1 - stopping.EARLY_SHARE * may_stop)), units

    def offer(scores: Scores) -> bool:
        look = next_look([sealed.batch], charged, CONTRACT)
        assert look is not None, "the budget must last for every offer"
        passed, count = decide(sealed.by_unit(scores), look.alpha)
        if read is not None:
            read.append(count)
        charged.append(
            LedgerEntry(replace(_LOOK, spend=look.spend, passed=passed), 1, "", (), {}, "")
        )
        return passed

    yield offer


@contextmanager
def higher_score(live: Scores) -> Iterator[Rule]:
    yield lambda scores: scores.mean() > live.mean()


@contextmanager
def one_standard_error(live: Scores) -> Iterator[Rule]:
    yield lambda scores: (scores - live).mean() > (scores - live).std(ddof=1) / math.sqrt(SEALED)


@contextmanager
def fresh_test_each_time(live: Scores) -> Iterator[Rule]:
    yield lambda scores: passes(live, scores, 0.05)


def no_gain(live: Scores, chance: np.random.Generator) -> Iterator[Scores]:
    """Each offer follows a refusal, which is all that the proposer is told.

    Half of the live pair's answers are right, so a change to tasks that are chosen blind has no
    true gain. A refusal hints that the changed tasks held more losses than wins. So the proposer
    changes other tasks next, and when it has tried them all, those refused least often.
    """
    refused = np.zeros(SEALED)
    while True:
        changed = np.argsort(refused + chance.random(SEALED))[: int(DIFFERING * SEALED)]
        scores = live.copy()
        scores[changed] = 1 - scores[changed]
        yield scores
        refused[changed] += 1


def true_gain(live: Scores, gain: float, chance: np.random.Generator) -> Scores:
    flips = np.where(live == 0, DIFFERING + gain, DIFFERING - gain) > chance.random(SEALED)
    return np.where(flips, 1 - live, live)


def lifetime(rule: Any, seed: int) -> bool:
    chance = np.random.default_rng([0, seed])
    live = chance.integers(2, size=SEALED).astype(float)
    with rule(live) as offer:
        return any(map(offer, itertools.islice(no_gain(live, chance), OFFERS)))


def honest(rule: Any, gain: float, refusals: int, seed: int) -> bool | None:
    """Whether a true gain passes after so many refusals. None where one of those was released."""
    chance = np.random.default_rng([1, seed])
    live = chance.integers(2, size=SEALED).astype(float)
    with rule(live) as offer:
        if any(map(offer, itertools.islice(no_gain(live, chance), refusals))):
            return None
        return bool(offer(true_gain(live, gain, chance)))


def honest_gains(count: int) -> dict[str, Any]:
    """How often a true gain passes, and how many tasks its look reads."""
    result = {}
    for gain, refusals in ((0, 0), (0.05, 0), (0.10, 0), (0.20, 0), (0.10, 4), (0.065, 19)):
        outcomes, counts = [], []
        for seed in range(count // 4 if refusals else count):
            read: list[int] = []
            if (passed := honest(partial(pawl_rules, read=read), gain, refusals, seed)) is not None:
                outcomes.append(passed)
                counts.append(read[-1])
        result[f"{gain:+.1%} after {refusals} refusals"] = {
            "offered": len(outcomes),
            "passed": sum(outcomes),
            "mean_tasks_read": round(fmean(counts)),
        }
    return result


def agrees(run: Callable[[Any], object], sealed: Sealed | None = None) -> bool:
    """Whether the real gate and its rules come to one outcome, and stop each look alike."""
    read: tuple[list[int], list[int]] = [], []
    rules = zip((pawl_gate, pawl_rules), read, strict=True)
    real, direct = (run(partial(rule, sealed=sealed, read=own)) for rule, own in rules)
    return real == direct and read[0] == read[1]


def against_the_real_gate(count: int) -> dict[str, int]:
    found = [agrees(partial(lifetime, seed=seed)) for seed in range(count // 200)]
    found += [agrees(partial(lifetime, seed=0), as_the_gate_reads(*c)) for c in DEPENDENT.values()]
    found += [agrees(partial(honest, gain=0.05, refusals=0, seed=n)) for n in range(count // 20)]
    return {"runs": len(found), "alike": sum(found)}


def single_tests(runs: int) -> dict[str, float]:
    """The share of comparisons that `pawl.compare` passes."""
    chance = np.random.default_rng(2)

    def binary(count: int, gain: float) -> bool:
        live = chance.integers(2, size=SEALED).astype(float)
        new = true_gain(live, gain, chance)
        return compare(live[:count].tolist(), new[:count].tolist()).verdict == "pass"

    def ruined(count: int) -> bool:
        """Better by 0.02 on most tasks and ruined on one in 46, which is no gain on average."""
        new = np.where(chance.random(count) < 0.02 / 0.92, 0, 0.92)
        return compare([0.9] * count, new.tolist()).verdict == "pass"

    def prose(count: int, gain: float, spread: float) -> bool:
        new = np.clip(0.45 + chance.normal(gain, spread, count), 0, 1)
        return compare([0.45] * count, new.tolist()).verdict == "pass"

    cases: dict[str, Callable[[], bool]] = {
        "+5 points, 1000 tasks": lambda: binary(1000, 0.05),
        "no gain, 30 tasks": lambda: binary(30, 0),
        "no gain, 1000 tasks": lambda: binary(1000, 0),
    }
    for n in (30, 150, 600):
        cases[f"ruined on a few, {n} tasks"] = lambda n=n: ruined(n)
    for n, gain, spread in ((30, 0.1, 0.1), (50, 0.1, 0.15), (150, 0.03, 0.08), (600, 0.02, 0.15)):
        cases[f"gain {gain}, deviation {spread}, {n} tasks"] = lambda a=(n, gain, spread): prose(*a)
    return {name: sum(case() for _ in range(runs)) / runs for name, case in cases.items()}


def dependent(count: int) -> dict[str, Any]:
    """Lifetimes with a false release, where tasks are not independent."""

    def released(sealed: Sealed, lifetimes: int) -> dict[str, int]:
        rule = partial(pawl_rules, sealed=sealed)
        return {
            "lifetimes": lifetimes,
            "released": sum(lifetime(rule, n) for n in range(lifetimes)),
        }

    return {
        name: {
            "pawl_rules": released(as_the_gate_reads(*case), count),
            "each_task_counted": released(each_as_its_own_unit(*case), max(1, count // 5)),
        }
        for name, case in DEPENDENT.items()
    }


def false_releases(count: int) -> dict[str, int]:
    rules = (pawl_rules, fresh_test_each_time, one_standard_error, higher_score)
    released = {rule.__name__: sum(lifetime(rule, n) for n in range(count)) for rule in rules}
    return {"lifetimes": count} | released
