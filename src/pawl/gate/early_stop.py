"""Reads a look's sealed tasks in rounds, and stops as soon as the rest cannot matter.

A look stops early only to pass, or for futility. A guard that does not hold on its sample is no
verdict yet: the look then reads everything, and is decided on that.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from pawl.core.verdicts import Stop, overall
from pawl.gate.clauses import guards, stopping
from pawl.gate.clauses.decide import is_proven, measured
from pawl.gate.clauses.large_losses import GRAVE_ON_ANY_TASK
from pawl.gate.contract import Contract
from pawl.gate.eval_set import EvalSet
from pawl.gate.evaluator import Evaluator
from pawl.gate.evidence import Evidence, Findings, Guard, Stopping
from pawl.gate.guard_sample import GuardSample


def read_sealed(
    evaluator: Evaluator, evidence: Evidence, eval_set: EvalSet, *, to_the_end: bool = False
) -> Findings:
    """Measures the question of `evidence`, at its level, on as many of the tasks as that takes."""
    if not stopping.may_stop(len(eval_set.fresh_units), evidence.question, evaluator.contract):
        return evaluator.evaluate(evidence.question, eval_set, "sealed")
    with evaluator.remembering() as remembering:
        look = _Look(remembering, evaluator.contract, evidence, eval_set.shuffled())
        return (None if to_the_end else look.stop_early()) or look.read_all()


@dataclass(frozen=True)
class _Look:
    evaluator: Evaluator
    contract: Contract
    evidence: Evidence
    eval_set: EvalSet

    @property
    def units(self) -> int:
        return len(self.eval_set.fresh_units)

    def read_all(self) -> Findings:
        return self._evaluate(
            self.eval_set, dict.fromkeys(self.evidence.question.rivals, self.units), ""
        )

    def stop_early(self) -> Findings | None:
        """Returns the findings on a part of the tasks, or None if it takes all to decide."""
        question, (counts, futile) = self.evidence.question, self._read_contests()
        if min(counts.values()) == self.units:
            return None
        first = next(iter(question.rivals))
        strata = self.evaluator.strata(question, self.eval_set)
        sample = GuardSample(self.eval_set, strata, counts[first], self.contract.slices.fewest)
        while True:
            part = sample.tasks()
            # Slices are the usual doubt, and cost far less to measure than all the guards.
            if not futile and sample.widen(self.evaluator.slices(question, part)):
                continue
            if part.fresh == self.eval_set.fresh:
                counts[first] = self.units
            if not part.unread and min(counts.values()) == self.units:
                return None
            findings = self._evaluate(part, counts, "futility" if futile else "gain")
            # Nothing is released after a stop for futility, so no doubt needs to be cleared.
            if futile or not part.unread or not self._widen(sample, findings):
                return findings if self._may_end(findings) else None

    def _read_contests(self) -> tuple[dict[str, int], bool]:
        """Returns the units that each contest read, and whether one was given up.

        A rival is run only until it is beaten, so one with a long prompt costs little.
        """
        question, alpha = self.evidence.question, self.evidence.alpha
        going, counts = dict(question.rivals), dict.fromkeys(question.rivals, self.units)
        first = next(iter(going))
        for count in stopping.checkpoints(self.units, is_baseline=False):
            reasons = {
                name: stopping.reason_to_stop(
                    self.evaluator.contest(question, rival, self.eval_set.first(count)),
                    self.units,
                    alpha,
                    self.contract,
                )
                for name, rival in going.items()
                if name != first or count >= stopping.FEWEST_READ
            }
            futile = "futility" in reasons.values()
            for name in (name for name, reason in reasons.items() if reason or futile):
                counts[name] = count
                del going[name]
            if not going:
                return counts, futile
        return counts, False

    def _widen(self, sample: GuardSample, findings: Findings) -> bool:
        """Takes more tasks if the sample cannot answer for all, and says whether it did."""
        found: list[Guard] = [guard for each in findings.guards.values() for guard in each]
        cost, units = self.contract.cost, set(self.eval_set.units)
        on_tasks = (guard for guard in found if not units.isdisjoint(guard.scores.units))
        if (
            any((cost.max_tokens, cost.max_steps, cost.max_seconds))
            or (findings.prose and findings.prose.others)  # That test is for a fixed number.
            or any(guards.needs_every_task(guard, self.contract) for guard in on_tasks)
            or self._harms_gravely(findings)
        ):
            sample.take_all()
            return True
        return sample.widen(g for g in found if not g.name.startswith(guards.SKILLS))

    def _harms_gravely(self, findings: Findings) -> bool:
        """Runs the candidate on every task, where one harm in all would hold the release.

        Unless it does that harm, nothing that a rival does on the other tasks can matter.
        """
        return any(
            self.evaluator.harms_gravely(self.evidence.question, rival, self.eval_set)
            for rival, found in findings.guards.items()
            if any(guard.name in GRAVE_ON_ANY_TASK for guard in found)
        )

    def _may_end(self, findings: Findings) -> bool:
        evidence = self.evidence.model_copy(update={"findings": findings})
        if not stopping.replays(evidence, self.contract):
            return False
        clauses = measured(evidence, self.contract)
        if findings.stopped == "gain":
            return is_proven(tuple(clauses))
        # Only the e-process can prove a loss at a point that the scores chose.
        lost = any(c.verdict == "fail" and c.name in findings.contests for c in clauses)
        return overall(clauses) == ("fail" if lost else "inconclusive")

    def _evaluate(self, part: EvalSet, counts: Mapping[str, int], stopped: Stop) -> Findings:
        tested = {name: self.eval_set.first(count) for name, count in counts.items()}
        findings = self.evaluator.evaluate(self.evidence.question, part, "sealed", tested=tested)
        return findings.model_copy(update={"stopping": Stopping(units=self.units, stopped=stopped)})
