"""`pawl improve`: the loop offers, the gate decides, and the ledger records both."""

from dataclasses import dataclass
from functools import partial

from pawl.core.digests import short
from pawl.core.executors import Dtype
from pawl.core.progress import duration
from pawl.core.record import Record
from pawl.core.verdicts import Verdict
from pawl.gate.gate import Gate
from pawl.gate.statistics import smallest_gain
from pawl.improve.budget import FEWEST_SEALED, UNLIMITED, Allowance, Deadline
from pawl.improve.estimate import estimate
from pawl.improve.generation import Candidates, Generation
from pawl.improve.journal import Journal
from pawl.improve.lab import Lab
from pawl.store.store import Store
from pawl.trial.pairs import Pairs
from pawl.workspace import plans
from pawl.workspace.folder import Folder
from pawl.workspace.gating import open_gate
from pawl.workspace.labs import make_lab
from pawl.workspace.plans import Plan, Stopwatch
from pawl.workspace.runtime import Runtime


class _Start(Record):
    live: str
    spent: float
    seconds: float | None
    dtype: Dtype
    edit: str | None


class _Judged(Record):
    verdicts: list[Verdict]


def improve(
    runtime: Runtime, folder: Folder, generations: int, budget: float | None, started: float
) -> None:
    store = runtime.store
    watch = Stopwatch(store, runtime.progress, started)
    first = len(store.ledger.entries("generation")) + 1
    if plan := plans.unfinished(store):
        watch.follow(plan)
        left = "" if plan.budget is None else f", with {duration(watch.left)} of its budget left"
        watch.note(f"Resuming the interrupted run{left}. `--restart` drops it instead.")
    else:
        # No plan is stored until the estimate is out, so that whoever balks at it is not bound.
        _announce(make_lab(runtime, watch), open_gate(runtime, watch), generations, budget)
        plan = plans.begin(store, generations, budget)
        watch.follow(plan)
    for number in range(first, plan.last_generation + 1):
        watch.note(f"Generation {number}")
        journal = Journal(store, plan.number, number)
        # A generation ends in the dtype that it began in, even on another processor.
        begun = journal.recall("start", _Start)
        runtime.hold_dtype(begun.dtype if begun else None)
        try:
            gate, lab = open_gate(runtime, watch), make_lab(runtime, watch)
            run = _Run(
                store,
                runtime.pairs,
                folder,
                gate,
                lab,
                plan,
                watch,
                runtime.config.seed,
                runtime.executor.identity.dtype,
            )
            run.generation(number, journal)
        finally:
            runtime.hold_dtype(None)


def _announce(lab: Lab, gate: Gate, generations: int, budget: float | None) -> None:
    note, sealed = lab.progress.note, len(gate.sealed)
    each = estimate(lab, gate.store.ledger.refs()["live"], sealed)
    note(
        f"Estimate for a full generation: {duration(each.total)} (search {duration(each.search)}, "
        f"training {duration(each.training)}, gate {duration(each.gate)})."
    )
    if budget is None:
        note(f"In all about {duration(generations * each.total)}. --budget sets a limit.")
    elif generations * each.total > budget:
        note(f"Each stage will be cut to fit the budget of {duration(budget)}.")
    note("Ctrl-C is safe: the same command resumes.")
    units = len({task.unit for task in gate.sealed})
    if units < gate.contract.min_tasks or smallest_gain(units, gate.contract.alpha) is None:
        note("The sealed set is too small to release anything. `pawl tasks add` adds to it.")


@dataclass(frozen=True)
class _Run:
    store: Store
    pairs: Pairs
    folder: Folder
    gate: Gate
    lab: Lab
    plan: Plan
    watch: Stopwatch
    seed: int
    dtype: Dtype

    def generation(self, number: int, journal: Journal) -> None:
        start = journal.once("start", _Start, lambda: self._start(number))
        generation = Generation(
            self.lab,
            journal,
            self._allowance(start),
            start.live,
            start.edit,
            self._unreleased(start.live),
            self.seed + number,
        )
        offer = generation.run()
        self._keep(offer)
        judge = partial(self.gate.choose, start.live, offer.harness_only, offer.trained)
        # Kept before anything is released, so that a resumed run cannot come to another verdict.
        verdicts = journal.once(
            "gate", _Judged, lambda: _Judged(verdicts=judge(offer.sealed_tasks))
        ).verdicts
        released = bool(verdicts) and self.gate.release(verdicts[-1])
        self._tell(verdicts, offer, released)
        if released:
            self.folder.follow_live()
        self._record(number, start, offer, verdicts[-1 if released else 0] if verdicts else None)

    def _start(self, number: int) -> _Start:
        share = self.watch.left / (self.plan.last_generation - number + 1)
        dtype = self.dtype
        for last in self.store.ledger.entries("generation")[-1:]:
            if (before := last.body["dtype"]) != dtype:
                self.watch.note(f"The dtype was {before} and is now {dtype}: baselines run again.")
        if edit := self.folder.committed_edit():
            self.watch.note(f"Building on your committed edit, {short(edit)}.")
        return _Start(
            edit=edit,
            dtype=dtype,
            live=self.store.ledger.refs()["live"],
            spent=self.watch.spent,
            seconds=None if share == UNLIMITED else share,
        )

    def _allowance(self, start: _Start) -> Allowance:
        seconds = UNLIMITED if start.seconds is None else start.seconds
        deadline = Deadline.after(seconds - (self.watch.spent - start.spent))
        sealed = len(self.gate.sealed)
        fewest = min(sealed, max(FEWEST_SEALED, self.gate.contract.min_tasks))
        return Allowance(seconds, deadline, sealed, fewest)

    def _unreleased(self, live: str) -> Candidates | None:
        """The last generation's candidates, if they were made from the weights that are live."""
        for entry in self.store.ledger.entries("generation")[-1:]:
            offer = self.store.get_record(entry.body["candidates"], Candidates)
            if entry.body["live"] == live != offer.trained:
                return offer
        return None

    def _keep(self, offer: Candidates) -> None:
        body = {"harness_only": offer.harness_only, "trained": offer.trained}
        if all(entry.body != body for entry in self.store.ledger.entries("candidates")):
            blobs = [blob for pair in body.values() if pair for blob in self.pairs.blobs(pair)]
            self.store.ledger.append("candidates", body, blobs=blobs)

    def _record(
        self, number: int, start: _Start, offer: Candidates, verdict: Verdict | None
    ) -> None:
        live = self.store.ledger.refs()["live"]
        pair = verdict.pair if verdict else live
        body = {
            "generation": number,
            "pair": pair,
            "verdict": verdict and verdict.digest(),
            "released": live != start.live,
            "change": "weights" if pair == offer.trained else "harness" if verdict else "none",
            "candidates": offer.digest(),
            "live": live,
            "dtype": start.dtype,
            "seconds": round(self.watch.spent - start.spent, 1),
        }
        self.store.ledger.append("generation", body, refs={f"g{number}": pair})

    def _tell(self, verdicts: list[Verdict], offer: Candidates, released: bool) -> None:
        note = self.watch.note
        for verdict in verdicts:
            what = "New weights" if verdict.pair == offer.trained else "The harness alone"
            note(f"{what} ({short(verdict.pair)}): {verdict.verdict}")
            for clause in verdict.clauses:
                note(f"  {clause.name}: {clause.reason}")
        if verdicts and offer.sealed_tasks < len(self.gate.sealed):
            note(
                f"The budget left time for only part of the {len(self.gate.sealed):,} sealed tasks."
            )
            if verdicts[0].verdict == "inconclusive":
                note(f"`pawl release {short(verdicts[0].pair)}` judges it again, on all of them.")
        for pair in (offer.trained, offer.harness_only):
            if pair and pair != self.store.ledger.ref("live") and self.gate.is_barred(pair):
                note(f"{short(pair)} was rolled back once, so only `pawl release` can release it.")
        if not verdicts:
            note("Nothing new did better than the live pair on dev, so nothing went to the gate.")
        elif not released:
            note("Not released. The live pair stays.")
        elif verdicts[-1].pair == offer.trained:
            note(f"Released {short(verdicts[-1].pair)}, with new weights.")
        else:
            note(
                f"Released {short(verdicts[-1].pair)}: the harness alone won, with no new weights."
            )
