"""Judges candidates under the contract, and moves `live`."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist, pstdev
from typing import Literal

from pawl.core.digests import digest, short
from pawl.core.errors import InputError
from pawl.core.progress import Progress
from pawl.core.record import Json
from pawl.core.tasks import Task
from pawl.core.verdicts import Basis, Verdict, overall
from pawl.gate import releases, routing
from pawl.gate.budget import Batch, Look, Power, fewest_tasks, next_look, power_of
from pawl.gate.clauses import judge, scores, stopping
from pawl.gate.clauses.decide import conditions
from pawl.gate.clauses.savings import is_priced_lower, margin_for
from pawl.gate.contract import MEASURED, Contract
from pawl.gate.early_stop import read_sealed
from pawl.gate.eval_set import EvalSet, choose_tasks
from pawl.gate.evaluator import Evaluator
from pawl.gate.evidence import (
    BEATS_BASELINE,
    BEATS_HARNESS_ONLY,
    BEATS_LIVE,
    VERSION,
    Evidence,
    Facts,
    Question,
)
from pawl.gate.margins import choose_margin
from pawl.gate.noise import harmless_edits, measure_noise
from pawl.gate.regression import RegressionResult, broken_answers, unlearnt
from pawl.gate.statistics import checked_margin
from pawl.gate.verdicts import Verdicts
from pawl.store.events import LookEvent
from pawl.store.history import LedgerEntry
from pawl.store.store import Store
from pawl.tasks.groups import distinct, distinct_among


@dataclass(frozen=True)
class FutilityCheck:
    """How many dev tasks are run first, to spare the sealed ones a candidate that cannot pass."""

    tasks: int
    doubt: float
    """The chance of turning away a candidate that the look would pass half of the time."""
    explains: bool
    """Whether a candidate that is turned away meets the guards on dev, for a person to read."""


# The loop can build on a candidate that was turned away. A person would have to ask again.
LOOP = FutilityCheck(tasks=64, doubt=0.2, explains=False)
PERSON = FutilityCheck(tasks=128, doubt=0.05, explains=True)
NO_CHECK = FutilityCheck(tasks=0, doubt=0, explains=True)

_NOT_RUN = "No task was run, because another clause of this verdict has to be met first."


@dataclass(frozen=True)
class Gate:
    """Takes a question through facts, a futility check on dev and the sealed tasks to a verdict."""

    store: Store
    contract: Contract
    evaluator: Evaluator
    batches: Sequence[Batch]
    """Oldest first."""
    dev: Callable[[], Sequence[Task]]
    pinned: Callable[[], dict[str, str]]
    progress: Progress
    renewed: Callable[[], "Gate | None"] = lambda: None
    """Seals fresh tasks, if they are needed and can be drawn, and returns the gate with them."""
    announce: Callable[[Question, Sequence[tuple[Basis, Sequence[Task]]]], None] = lambda *_: None
    """Tells the user what it may cost to judge a question on these sets of tasks."""

    def outlook(self) -> Power:
        """Returns what the next look can prove."""
        return power_of(self.batches, self.store.history.charges(), self.contract)

    def judge(
        self,
        pair: str,
        rivals: Mapping[str, str],
        *,
        margin: float | None = None,
        tasks: int | None = None,
        futility: FutilityCheck = PERSON,
        is_fast: bool = False,
        before_another_look: Callable[[], None] = lambda: None,
    ) -> Verdict:
        """Judges `pair` on the sealed tasks against `rivals`, the pairs to beat by clause.

        `tasks` is how many there is time for. `before_another_look` is called before the budget
        is spent on a change that has had a look already, and may raise to prevent that.
        """
        question = Question(
            pair=pair,
            rivals=dict(rivals),
            pinned=self.pinned(),
            margin=checked_margin(margin),
            purpose="fast" if is_fast else "release",
        )
        if pair == question.baseline:
            return self._unchanged(question, "none")
        question = self._with_prices(question)
        sealed = [task for batch in self.batches for task in batch.tasks]
        # Short of time, a look reads half as many older tasks as fresh ones.
        most = sealed if tasks is None else sealed[: tasks + tasks // 2]
        first = self.dev()[: min(futility.tasks, len(most))] if futility.tasks else ()
        self.announce(question, [("dev", first), ("sealed", most)])
        facts, leaked = self._facts(question, sealed)
        evidence = self._evidence(question, "none", facts)
        if not self._conditions_hold(evidence):
            return self._unmeasured(evidence, _NOT_RUN)
        asked = self._question_key(question, facts)
        if stored := self._verdicts.recall(asked, whole=tasks is None):
            self.progress.note("This was asked before, so the stored verdict is given again.")
            return stored
        if gate := self.renewed():  # Only now: fresh tasks would put a stored verdict out of date.
            return gate.judge(
                pair,
                rivals,
                margin=margin,
                tasks=tasks,
                futility=futility,
                is_fast=is_fast,
                before_another_look=before_another_look,
            )
        look = next_look(self.batches, self.store.history.charges(), self.contract)
        if look is None:
            return self._stop_before_sealed(evidence, self.outlook().text, futility)
        if self._verdicts.earlier(pair, question.baseline):
            before_another_look()
        fewest = fewest_tasks(look.alpha, self.contract)
        eval_set = choose_tasks(
            look, lambda task: not leaked or task.id not in leaked, tasks, fewest
        )
        if not eval_set.fresh:
            return self._unmeasured(
                evidence,
                "Every sealed task appears in its training data or its harness.",
            )
        if reason := self._check_futility(evidence, eval_set, look, futility):
            return self._stop_before_sealed(evidence, reason, futility)
        evidence = self._measured(evidence, eval_set, "sealed", look.alpha)
        whole = len(eval_set.tasks) + len(leaked) >= len(sealed)
        return self._verdicts.spend(asked, evidence, look, whole=whole)

    def regression(
        self,
        pair: str,
        baseline: str,
        tasks: Sequence[Task],
        margin: float | Literal["measured"] | None,
    ) -> RegressionResult:
        """Judges on tasks that may be reused. It spends nothing and releases nothing."""
        given = None if isinstance(margin, str) else checked_margin(margin)
        question = Question(pair=pair, rivals={BEATS_BASELINE: baseline}, margin=given)
        if pair == baseline:
            question = question.model_copy(update={"margin": given or 0})
            return RegressionResult(self._unchanged(question, "regression"))
        tasks = distinct(list(filter(self.evaluator.judges.admits, tasks)))
        fit = unlearnt(tasks, self.evaluator.pairs, baseline, self.contract)
        if not (own := unlearnt(fit, self.evaluator.pairs, pair, self.contract)):
            raise InputError("no regression task is left that the contract's judge can judge")
        if left_out := len(tasks) - len(own):
            self.progress.note(
                f"{left_out:,} practice tasks are left out, since a pair has an adapter or holds "
                "some of them."
            )
        # Together, the edits that measure the noise cost what one more rival would.
        edits = harmless_edits(self.evaluator.pairs, baseline)[:1] if margin == MEASURED else []
        planned = question.model_copy(update={"pinned": {e: e for e in edits}})
        self.announce(planned, [("regression", fit)])
        facts, leaked = self._facts(question, own)
        evidence = self._evidence(question, "regression", facts)
        if not self._conditions_hold(evidence):
            return RegressionResult(self._unmeasured(evidence, _NOT_RUN))
        if margin == MEASURED:
            question = self._with_measured_margin(question, fit)
            evidence = self._evidence(question, "regression", facts)
        own = [task for task in own if task.id not in leaked]
        evidence = self._measured(evidence, EvalSet.of(own), "regression", evidence.alpha)
        if (verdict := self._verdicts.give(evidence)).verdict == "invalid":
            return RegressionResult(verdict)
        assert evidence.findings is not None
        contest = evidence.findings.contests[BEATS_BASELINE]
        return RegressionResult(verdict, broken_answers(self.evaluator, question, own, contest))

    def judge_fast(
        self, pair: str, live: str, older: Sequence[Task], fresh: Sequence[Task]
    ) -> Verdict:
        """Judges a few-shot update, as the contract's `[fast]` asks.

        `fresh` are the dev tasks from feedback. The live pair fails the corrected ones by
        construction, so they are a slice of their own, where a gain cannot hide a loss on the
        others.
        """
        rules = self.contract.fast
        if rules.shows == "gain":
            return self.judge(pair, {BEATS_LIVE: live}, futility=LOOP, is_fast=True)
        question = Question(
            pair=pair,
            rivals={BEATS_LIVE: live},
            pinned=self.pinned() | {releases.LAST_PROVEN: releases.last_proven(self.store)},
            margin=rules.no_worse_than,
            purpose="fast",
        )
        fresh = fresh[: max(rules.tasks // 2, rules.tasks - len(older))]
        return self._on_dev(question, older[: rules.tasks - len(fresh)], fresh)

    def judge_safety(self, pair: str, live: str, *, scored: bool) -> Verdict:
        """Runs the guards on dev, for a canary whose ratings will decide.

        `scored` says that there is a checker.
        """
        seats = self.evaluator.judges.standing(pair)
        question = Question(
            pair=pair,
            rivals={BEATS_LIVE: live},
            pinned=self.pinned(),
            purpose="canary",
            scored=scored and judge.clause(seats, self.contract.judges).verdict == "pass",
        )
        self.refuse_loser(pair, live)
        return self._on_dev(question, self.dev()[: PERSON.tasks])

    def choose(
        self, live: str, harness_only: str, trained: str | None, tasks: int
    ) -> list[Verdict]:
        """Judges a generation's new weights and, unless they pass, its harness alone."""
        candidates: list[tuple[str, dict[str, str]]] = []
        if trained is not None:
            alone = {} if harness_only == live else {BEATS_HARNESS_ONLY: harness_only}
            candidates.append((trained, {BEATS_LIVE: live} | alone))
        if harness_only != live:
            candidates.append((harness_only, {BEATS_LIVE: live}))
        if candidates and self._verdicts.measured_on(live) not in (
            None,
            self.evaluator.executors([live])[live],
        ):
            self.progress.note("The executor has changed, so the baselines are run again on it.")
            self.run_baselines(live, tasks)
        verdicts: list[Verdict] = []
        for pair, rivals in candidates:
            if not self.is_barred(pair):
                verdicts.append(self.judge(pair, rivals, tasks=tasks, futility=LOOP))
                if verdicts[-1].verdict == "invalid" or releases.is_earned(verdicts[-1]):
                    break
        return verdicts

    def run_baselines(self, live: str, tasks: int | None = None) -> list[str]:
        """Runs the live and pinned pairs on the executor that is here now. It shows no score."""
        pairs = list(dict.fromkeys([live, *self.pinned().values()]))
        executors = self.evaluator.executors(pairs)
        if look := next_look(self.batches, self.store.history.charges(), self.contract):
            eval_set = choose_tasks(look, lambda _: True, tasks, 1)
            question = Question(pair=live, rivals={})
            if stopping.may_stop(len(eval_set.fresh_units), question, self.contract):
                # No more is sure to be read.
                eval_set = eval_set.shuffled().first(stopping.FEWEST_READ)
            for pair in pairs:
                part = eval_set if pair == live else eval_set.for_pinned()
                self.evaluator.run(pair, part.tasks, "sealed")
        self._verdicts.note_baselines(executors)
        return pairs

    def release(self, verdict: Verdict) -> bool:
        """Makes the pair live if the verdict allows it, and returns whether it is."""
        return releases.release(self.store, verdict)

    def override(self, verdict: Verdict, reason: str) -> Verdict:
        """Releases an inconclusive candidate on a person's word, and returns its last verdict.

        If its look stopped for futility, that is finished first, and may yet pass or fail.
        """
        if verdict.stopped == "futility":
            if (finished := self._finish(self._verdicts.look_of(verdict))) is None:
                raise InputError(
                    f"the verdict on {short(verdict.pair)} is out of date",
                    mend="Nothing was released. Run the command again.",
                )
            verdict = finished
        if verdict.verdict == "inconclusive":
            self.refuse_loser(verdict.pair, verdict.against)
            releases.override(self.store, verdict, reason)
        else:
            self.release(verdict)
        return verdict

    def refuse_loser(self, pair: str, live: str) -> None:
        """Raises if this change has ever failed on sealed tasks. Asking again cannot undo that."""
        if stopped := self._verdicts.unfinished(pair, live):
            self._finish(stopped)
        if failed := self._verdicts.lost(pair, live):
            raise InputError(
                f"{short(pair)} has failed {', '.join(failed)} on the sealed tasks",
                mend="Only what is unproven can go further. `pawl show` has that verdict.",
            )

    def is_barred(self, pair: str) -> bool:
        """Returns whether the pair was rolled back, so that only a person may release it."""
        return releases.is_barred(self.store, pair)

    @cached_property
    def _verdicts(self) -> Verdicts:
        return Verdicts(self.store, self.contract)

    def _with_measured_margin(self, question: Question, tasks: Sequence[Task]) -> Question:
        """Adds the margin that the baseline and its tasks call for. The candidate has no say."""
        self.progress.note("Trying harmless edits of the baseline, to choose the margin.")
        noise = measure_noise(self.evaluator, question.baseline, tasks)
        margin = choose_margin(noise, len({task.unit for task in tasks}), self.contract.alpha)
        return question.model_copy(update={"margin": margin, "noise": noise})

    def _with_prices(self, question: Question) -> Question:
        """Adds what decides whether a saving earns a margin, before any task is run."""
        rules = self.contract.cost
        if rules.cheaper_model_margin is None or BEATS_LIVE not in question.rivals:
            return question
        sides = [question.pair, *question.rivals.values()]
        found = {pair: price for pair in sides if (price := self.evaluator.price(pair))}
        priced = question.model_copy(update={"prices": found if found.keys() == {*sides} else {}})
        if is_priced_lower(priced) and question.margin == rules.cheaper_model_margin:
            # Asked as the contract's own question, the same look can release it.
            priced = priced.model_copy(update={"margin": None})
        if priced.margin is not None or not (is_priced_lower(priced) or rules.cheaper_by):
            return question
        replaced = releases.replaced_by_cheaper(self.store)
        held = {short(pair): pair for pair in replaced if pair not in question.pairs}
        return priced.model_copy(update={"pinned": question.pinned | held})

    def _finish(self, stopped: LedgerEntry[LookEvent]) -> Verdict | None:
        """Reads the rest of a look that stopped for futility, at its level and at no cost.

        Unless it is still the same question on the same tasks, it can only show a loss.
        """
        begun = self.store.get_record(stopped.event.evidence, Evidence)
        question = begun.question.model_copy(update={"pinned": self.pinned()})
        facts, leaked = self._facts(
            question, [task for each in self.batches for task in each.tasks]
        )
        older = [batch for batch in self.batches if batch.seq < stopped.event.oldest]
        look = Look(self.batches[len(older) :], older, begun.alpha, spend=0)
        eval_set = choose_tasks(look, lambda task: task.id not in leaked, None, 1)
        if not eval_set.fresh:
            return None
        self.progress.note("The gate had stopped early on this pair, so it runs the rest first.")
        evidence = self._evidence(question, "none", facts)
        evidence = self._measured(evidence, eval_set, "sealed", look.alpha, to_the_end=True)
        asked = self._question_key(question, facts)
        is_same = stopped.event.whole and asked == stopped.event.asked
        verdict = self._verdicts.finish(stopped, evidence, asked if is_same else "")
        if faults := [clause.reason for clause in verdict.clauses if clause.verdict == "invalid"]:
            raise InputError(
                f"the test of {short(question.pair)} could not be finished. {' '.join(faults)}",
                mend="Nothing was released. Fix that, and run the command again.",
            )
        return verdict if is_same else None

    def _facts(self, question: Question, tasks: Sequence[Task]) -> tuple[Facts, set[str]]:
        leaked = self.evaluator.leaked(question.pair, tasks)
        found: Json = {
            "leaked": sum(task.id in leaked for task in tasks) if leaked else 0,
            "searched": len(tasks),
            "measured_on": self._verdicts.measured_on(question.baseline),
        }
        old, new = map(self.evaluator.router, (question.baseline, question.pair))
        if len(new.names) > 1:
            found["taken"] = routing.rerouted_turns(old, new, self.dev())
        return self.evaluator.facts(question).model_copy(update=found), leaked

    def _evidence(self, question: Question, basis: Basis, facts: Facts | None) -> Evidence:
        return Evidence(
            version=VERSION, question=question, basis=basis, alpha=self.contract.alpha, facts=facts
        )

    def _conditions_hold(self, evidence: Evidence) -> bool:
        assert evidence.facts is not None
        return overall(conditions(evidence, evidence.facts, self.contract)) == "pass"

    def _question_key(self, question: Question, facts: Facts) -> str:
        """Digests all that the answer depends on, so that no question is asked twice."""
        executors = [identity.digest() for identity in facts.executors.values()]
        batches = [batch.digest for batch in self.batches]
        rules = [VERSION, self.contract.digest(), self.evaluator.identity]
        return digest([question.digest(), *rules, executors, batches])

    def _measured(
        self,
        evidence: Evidence,
        eval_set: EvalSet,
        basis: Basis,
        alpha: float,
        *,
        to_the_end: bool = False,
    ) -> Evidence:
        evidence = evidence.model_copy(update={"basis": basis, "alpha": alpha})
        assert evidence.facts is not None
        if basis == "sealed":
            findings = read_sealed(self.evaluator, evidence, eval_set, to_the_end=to_the_end)
        elif evidence.question.scored:
            findings = self.evaluator.evaluate(evidence.question, eval_set, basis)
        else:
            findings = self.evaluator.evaluate_behaviour(evidence.question, eval_set.tasks)
        if self.evaluator.executors(evidence.question.pairs) != evidence.facts.executors:
            findings = findings.model_copy(update={"drifted": True})
        return evidence.model_copy(update={"findings": findings})

    def _on_dev(self, question: Question, *files: Sequence[Task]) -> Verdict:
        """Judges on dev tasks, which spends nothing."""
        tasks = [task for file in files for task in file]
        self.announce(question, [("dev", tasks)])
        facts, leaked = self._facts(question, tasks)
        evidence = self._evidence(question, "none", facts)
        read = {
            id(task)
            for task in distinct_among(tasks, self.evaluator.practice)
            if task.id not in leaked
        }
        kept = [(t, n) for n, file in enumerate(files, 1) for t in file if id(t) in read]
        if not kept:
            raise InputError("there is no dev task to run it on", mend="Run `pawl tasks add FILE`.")
        if not self._conditions_hold(evidence):
            return self._unmeasured(evidence, _NOT_RUN)
        eval_set = EvalSet([task for task, _ in kept], [file for _, file in kept], len(kept))
        evidence = self._measured(evidence, eval_set, "dev", evidence.alpha)
        if question.purpose == "canary":
            return self._unmeasured(evidence, "Its ratings will decide.")
        return self._verdicts.give(evidence)

    def _check_futility(
        self, evidence: Evidence, eval_set: EvalSet, look: Look, futility: FutilityCheck
    ) -> str:
        most = eval_set.fresh // 4 if eval_set.hurried else eval_set.fresh
        if not (dev := self.dev()[: min(futility.tasks, most)]):
            return ""
        findings = self.evaluator.evaluate(evidence.question, EvalSet.of(dev), "dev", guarded=False)
        on_dev = evidence.model_copy(update={"findings": findings})
        units = min(look.units, eval_set.fresh)
        return _futility(on_dev, units, look.alpha, futility.doubt, self.contract)

    def _stop_before_sealed(
        self, evidence: Evidence, reason: str, futility: FutilityCheck
    ) -> Verdict:
        if futility.explains and (dev := self.dev()[: PERSON.tasks]):
            evidence = self._measured(evidence, EvalSet.of(dev), "dev", evidence.alpha)
        return self._unmeasured(evidence, reason)

    def _unchanged(self, question: Question, basis: Basis) -> Verdict:
        reason = f"{short(question.pair)} is the baseline itself."
        return self._unmeasured(self._evidence(question, basis, None), reason)

    def _unmeasured(self, evidence: Evidence, reason: str) -> Verdict:
        return self._verdicts.give(evidence.model_copy(update={"withheld": reason}))


def _futility(on_dev: Evidence, units: int, alpha: float, doubt: float, contract: Contract) -> str:
    """Says why a look at `units` tasks and `alpha` would be wasted. Empty if it might pass.

    A candidate goes on while its upper bound on dev, one-sided at `doubt`, is a gain that the look
    would prove half of the time.
    """
    assert on_dev.findings is not None
    for name, rival in on_dev.question.rivals.items():
        paired = on_dev.findings.contests[name]
        if scores.too_many_unscored(paired, 0.5):
            continue
        gains = scores.gains(paired)
        noise = -NormalDist().inv_cdf(alpha) * pstdev(gains) / math.sqrt(units)
        least = max(noise, -math.log(alpha) / units) - (margin_for(rival, on_dev, contract) or 0)
        if (most := scores.test(paired, doubt).high) < least:
            return (
                f"Dev shows that it cannot pass {name}: it would have to gain about "
                f"{scores.points(least)} to pass on this many sealed tasks, and its dev scores "
                f"allow {scores.points(most)} at best. So no sealed task was run. To run them, "
                "give --anyway to `pawl gate` or `pawl release`."
            )
    return ""
