"""One generation of a plan: its start and budget, the loop, the gate, and its ledger entry."""

from dataclasses import dataclass
from functools import partial

from pawl.core.digests import short
from pawl.core.executors import Dtype
from pawl.core.record import Record
from pawl.core.verdicts import Verdict
from pawl.gate.gate import Gate
from pawl.improve.budget import UNLIMITED, Allowance, Deadline, Sealed, Unit
from pawl.improve.experience import Experience
from pawl.improve.generation import run_generation
from pawl.improve.journal import Journal, journals
from pawl.improve.lab import Lab
from pawl.improve.records import Candidates, Selected, Training
from pawl.improve.rounds import rounds
from pawl.improve.stages import Stages, Start
from pawl.workspace.folder import Folder
from pawl.workspace.meter import Meter, Reading
from pawl.workspace.outcomes import tell_outcome
from pawl.workspace.plans import Plan
from pawl.workspace.runtime import Runtime


class Begun(Start):
    used: Reading
    dtype: Dtype | None


class _Judged(Record):
    verdicts: list[str]
    """Digests, since the loop reads this journal."""


@dataclass(frozen=True)
class Run:
    runtime: Runtime
    folder: Folder
    gate: Gate
    lab: Lab
    plan: Plan
    meter: Meter
    journal: Journal

    def generation(self) -> str:
        """Returns why no other should follow, if none should."""
        store, number = self.runtime.store, self.journal.generation
        start = self.journal.once("start", Begun, self._begin)
        self.lab.dev.remember(self.journal)
        experience = Experience(self.lab.practice, journals(store))
        seed, is_last = self.runtime.config.seed + number, number == self.plan.last_generation
        allowance = self._allowance(start)
        stages = Stages(
            self.lab, experience, self.journal, allowance, start, self.plan.skip, seed, is_last
        )
        offer = run_generation(stages)
        self._keep(offer, experience)
        # Kept before anything is released, so that a resumed run cannot come to another verdict.
        judged = self.journal.once("gate", _Judged, lambda: self._judge(start.live, offer))
        verdicts = [store.get_record(name, Verdict) for name in judged.verdicts]
        released = bool(verdicts) and self.gate.release(verdicts[-1])
        if "gate" not in self.plan.skip:
            tell_outcome(self.meter, store, offer, verdicts, allowance.sealed.tasks)
        if released:
            self.folder.follow_live()
        stop = offer.stop
        if "gate" not in self.plan.skip and (outlook := self.gate.outlook()).smallest_gain is None:
            stop = f"nothing more can be proven. {outlook.text}"
        verdict = verdicts[-1 if released else 0] if verdicts else None
        self._record(start, offer, verdict, experience.difficulty, bool(stop))
        return stop

    def _begin(self) -> Begun:
        store, lab, dtype = self.runtime.store, self.lab, self.runtime.executor.identity.dtype
        best = alone = live = store.ledger.refs()["live"]
        for last in store.ledger.entries("generation")[-1:]:
            if (before := last.body["dtype"]) != dtype:
                self.meter.note(f"The dtype was {before} and is now {dtype}: baselines run again.")
            offer = store.get_record(last.body["candidates"], Candidates)
            # Once a person has moved `live`, their choice is what is built on.
            if last.body["live"] == live and not self.gate.is_barred(offer.best):
                best = offer.best
                alone = (
                    offer.harness_only
                    if lab.adapter(offer.harness_only) == lab.adapter(live)
                    else live
                )
        if edit := self.folder.committed_edit():
            self.meter.note(f"Building on your committed edit, {short(edit)}.")
        used = self.meter.read()
        return Begun(live=live, best=best, harness_only=alone, edit=edit, used=used, dtype=dtype)

    def _allowance(self, start: Begun) -> Allowance:
        plan, outlook, store = self.plan, self.gate.outlook(), self.runtime.store

        def share(unit: str) -> tuple[float, Deadline]:
            """An equal share, or less where an earlier generation has overrun its own."""
            whole, used = getattr(plan, unit) or UNLIMITED, getattr(start.used, unit)
            to_come = plan.last_generation - self.journal.generation + 1
            amount = min(whole / plan.generations, max(0, whole - used) / to_come)
            meter = partial(self.meter.spent, unit, taped=unit != "seconds" and whole != UNLIMITED)
            return amount, Deadline(meter, used + amount)

        offers = (
            store.get_record(entry.body["candidates"], Candidates)
            for entry in store.ledger.entries("generation")
            if entry.body["released"] and entry.body["pair"] == start.live
        )
        run_by_live = max((offer.sealed_tasks for offer in offers), default=0)
        sealed = Sealed(
            outlook.tasks, outlook.fewest, outlook.alpha, outlook.rewards_cheaper, run_by_live
        )
        unit: Unit = "tokens" if plan.tokens else "seconds"
        total, deadline = share(unit)
        return Allowance(total, unit, deadline, share("checks")[1], sealed)

    def _judge(self, live: str, offer: Candidates) -> _Judged:
        if "gate" in self.plan.skip:
            return _Judged(verdicts=[])
        verdicts = self.gate.choose(live, offer.harness_only, offer.trained, offer.sealed_tasks)
        return _Judged(verdicts=[verdict.digest() for verdict in verdicts])

    def _keep(self, offer: Candidates, experience: Experience) -> None:
        """Ties the pairs to the ledger, and tells the gate which made tasks were trained on."""
        store, pairs = self.runtime.store, self.runtime.pairs
        body = {"harness_only": offer.harness_only, "trained": offer.trained, "best": offer.best}
        if all(entry.body != body for entry in store.ledger.entries("candidates")):
            blobs = [blob for pair in body.values() if pair for blob in pairs.blobs(pair)]
            store.ledger.append("candidates", body, blobs=list(dict.fromkeys(blobs)))
        training, selected = (
            self.journal.recall("train", Training),
            self.journal.recall("select", Selected),
        )
        if training and training.result and selected:
            sampled = [each.task for done in rounds(self.journal) for each in done.attempts]
            names = dict.fromkeys([*(each.task for each in selected.trajectories), *sampled])
            made = map(experience.made.get, names)
            tasks = store.put_tasks(each.task for each in made if each)
            learnt = {"adapter": training.result.adapter, "start": training.start, "tasks": tasks}
            if all(entry.body != learnt for entry in store.ledger.entries("learnt")):
                store.ledger.append("learnt", learnt, blobs=[tasks])

    def _record(
        self,
        start: Begun,
        offer: Candidates,
        verdict: Verdict | None,
        difficulty: int,
        stopped: bool,
    ) -> None:
        store, used = self.runtime.store, self.meter.read()
        live, pair = store.ledger.refs()["live"], verdict.pair if verdict else offer.best
        weights = self.lab.adapter(pair) != self.lab.adapter(start.live)
        body = {
            "generation": self.journal.generation,
            "plan": self.plan.number,
            "pair": pair,
            "verdict": verdict and verdict.digest(),
            "released": live != start.live,
            "change": "weights" if weights else "none" if pair == start.live else "harness",
            "candidates": offer.digest(),
            "live": live,
            "dtype": start.dtype,
            "seconds": round(used.seconds - start.used.seconds, 1),
            "tokens": used.tokens - start.used.tokens,
            "checks": used.checks - start.used.checks,
            "difficulty": difficulty,
            "stopped": stopped,
        }
        store.ledger.append("generation", body, refs={f"g{self.journal.generation}": pair})
