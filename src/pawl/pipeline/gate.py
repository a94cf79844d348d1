"""Builds the gate for a workspace, and asks it about a person's candidate."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

from pawl.backends.settings import Price
from pawl.core.digests import short
from pawl.core.errors import InputError
from pawl.core.progress import Progress
from pawl.core.tasks import Task
from pawl.core.verdicts import Basis, Verdict
from pawl.gate import releases
from pawl.gate.evaluator import Evaluator
from pawl.gate.evidence import BEATS_BASELINE, BEATS_HARNESS_ONLY, BEATS_LIVE
from pawl.gate.gate import NO_CHECK, PERSON, Gate
from pawl.pipeline.gate_requests import announce_gate
from pawl.project import contracts, renewal, sets, versions
from pawl.project.bases import endpoint_of
from pawl.project.checkers import panel_for
from pawl.project.runtime import Runtime
from pawl.rollout.pairs import Pairs
from pawl.rollout.runner import RolloutRunner
from pawl.store.events import CandidatesEvent, LearntEvent
from pawl.store.store import Store
from pawl.tasks.checkers.table import checker_kind
from pawl.tasks.groups import distinct_among


def open_gate(runtime: Runtime, progress: Progress | None = None) -> Gate:
    """Returns the gate, with the accepted contract, the sealed tasks and its own runtime."""
    runtime = runtime.for_gate()
    store, progress = runtime.store, progress or runtime.progress
    contract = contracts.accepted(runtime.root, store)
    panel = panel_for(runtime.models, contract.judges)

    def runner(pair: str, basis: Basis) -> RolloutRunner:
        made = runtime.runner("episodes" if basis == "dev" else "sealed", progress, like=pair)
        return made.recording(store, "dev" if basis == "dev" else "sealed")

    def can_cross_check(task: Task) -> bool:
        spec = task.checker or runtime.config.data_of(task.owner).checker
        return not checker_kind(spec).is_slow

    practice = cache(partial(sets.load_set, store, "practice"))

    @cache
    def dev() -> list[Task]:
        return distinct_among(list(filter(panel.admits, sets.load_set(store, "dev"))), practice)

    evaluator = Evaluator(
        contract=contract,
        pairs=runtime.pairs,
        judges=panel,
        runner=runner,
        executors=runtime.models.check_executors,
        practice=practice,
        learnt=partial(_learnt, store, runtime.pairs),
        root=runtime.root,
        router=lambda pair: runtime.mixture(pair).router,
        dev=dev,
        can_cross_check=can_cross_check,
        price=partial(_price, runtime),
    )

    def renewed() -> Gate | None:
        if not renewal.is_possible(runtime, contract):
            return None
        renewal.renew(runtime, contract, progress)
        batches = sets.batches(store, contract, panel.admits)
        if [batch.seq for batch in batches] == [batch.seq for batch in gate.batches]:
            return None
        return replace(gate, batches=batches, renewed=lambda: None)

    gate = Gate(
        store=store,
        contract=contract,
        evaluator=evaluator,
        batches=sets.batches(store, contract, panel.admits),
        dev=dev,
        pinned=lambda: {ref: versions.resolve(store, ref) for ref in contract.pinned},
        progress=progress,
        renewed=renewed,
        announce=partial(announce_gate, runtime.models, evaluator),
    )
    return gate


def open_gate_for_generation(runtime: Runtime, progress: Progress, *, renews: bool) -> Gate:
    """Returns a gate whose sealed tasks stay as they are, since a generation plans by them.

    With `renews`, an environment first draws fresh ones if they are needed.
    """
    gate = open_gate(runtime, progress)
    return (gate.renewed() if renews else None) or replace(gate, renewed=lambda: None)


def judge_and_release(
    runtime: Runtime, pair: str, *, anyway: bool = False, override: str | None = None
) -> Verdict:
    """Judges a pair against the live one, and makes it live if it passes.

    The caller holds the write lock. `override` is a person's reason to release it even if the
    verdict is inconclusive.
    """
    store, gate = runtime.store, open_gate(runtime)
    live, futility = store.history.live(), NO_CHECK if anyway else PERSON
    verdict = gate.judge(pair, rivals(store, runtime.pairs, pair, live), futility=futility)
    if override and verdict.verdict == "inconclusive" and verdict.pair != live:
        # Judging may have sealed fresh tasks, which `gate` does not hold.
        return open_gate(runtime).override(verdict, override)
    releases.release(store, verdict)
    return verdict


def judge_for_approval(
    runtime: Runtime, pair: str, confirm: Callable[[str], bool] | None
) -> Verdict:
    """Returns a verdict on a pair that is up to date, for a person to approve.

    If judging it again would spend from the error budget, `confirm` is told so and must agree.
    """

    def ask() -> None:
        cause = (
            "the verdict on this pair is out of date: the sealed tasks, the contract, the "
            "checker or the executor have changed since, or it read only some of the tasks. "
            "Judging it again spends from the sealed tasks' error budget"
        )
        if confirm is None or not confirm(f"{cause[0].upper()}{cause[1:]}."):
            mend = f"Nothing was approved. `pawl gate {short(pair)}` judges it again."
            raise InputError(cause, mend=mend)

    store, live = runtime.store, runtime.store.history.live()
    return open_gate(runtime).judge(
        pair, rivals(store, runtime.pairs, pair, live), before_another_look=ask
    )


def rivals(store: Store, pairs: Pairs, pair: str, baseline: str) -> dict[str, str]:
    """Maps each clause to the pair that the candidate must beat for it.

    New weights must also beat the best harness that is known without them.
    """
    found = {BEATS_LIVE if baseline == store.history.live() else BEATS_BASELINE: baseline}
    new, old = pairs.get(pair), pairs.get(baseline)
    if new.adapters == old.adapters or new.base != old.base:
        return found

    def names(of: str) -> set[str]:
        return {part.name for part in pairs.harness(of).specialists}

    # A search from before a specialist joined says nothing of what its harness can do alone.
    searched = [
        event
        for event in store.history.events(CandidatesEvent)
        if pairs.get(event.harness_only).adapters == old.adapters
        and names(event.harness_only) >= names(pair)
    ]
    beside = [e for e in searched if e.trained and pairs.get(e.trained).adapters == new.adapters]
    if best := (beside or searched)[-1:]:
        alone = best[0].harness_only
    else:
        alone = pairs.put(old.base, pairs.harness(pair), old.adapters)
    return found if alone == baseline else found | {BEATS_HARNESS_ONLY: alone}


def _price(runtime: Runtime, pair: str) -> Price | None:
    """Returns the price in pawl.toml of a pair's model. It is not for a URL of the harness's."""
    settings = runtime.config.endpoints.get(endpoint_of(runtime.pairs.get(pair).base) or "")
    harness = runtime.pairs.harness(pair)
    if settings is None or harness.equipment.provider.base_url_env:
        return None
    own = settings.for_model(harness.model)
    return Price(input=own.input_price or 0, output=own.output_price or 0) if own.priced else None


def _learnt(store: Store, pairs: Pairs, pair: str) -> Sequence[Task]:
    """Returns the extra tasks that a pair's adapters, and their ancestors, were trained on."""
    line, lists = set(pairs.get(pair).adapters.values()), []
    for event in reversed(store.history.events(LearntEvent)):
        if event.adapter in line:
            line.add(event.start or "")
            lists.append(event.tasks)
    return [task for name in dict.fromkeys(lists) for task in store.get_tasks(name)]
