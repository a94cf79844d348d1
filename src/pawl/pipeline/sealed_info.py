"""Tells the loop how much work the gate will have, from the contract and from timings on dev."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from pawl.core.tasks import Task
from pawl.gate.clauses import stopping
from pawl.gate.eval_set import EvalSet
from pawl.gate.evaluator import Evaluator
from pawl.gate.evidence import Question
from pawl.gate.gate import Gate
from pawl.gate.guards import classes
from pawl.gate.guards.refusals import built_in_requests, may_speak, read_requests
from pawl.gate.paired_run import completed
from pawl.improve.budget import FEWEST_SEALED
from pawl.improve.context import FEWEST_ON_DEV, LoopContext
from pawl.improve.gate_cost import SealedInfo
from pawl.improve.pace import timed_run
from pawl.improve.records import GateOffer, Measured
from pawl.project.sets import load_set
from pawl.store.events import GenerationEvent
from pawl.tasks.pii import find_pii

_TIMED_PROBES = 8
_SAMPLED = 256
# A judge is asked about each two answers in both orders.
_QUESTIONS_OF_A_JUDGE = 2


def sealed_info(gate: Gate) -> SealedInfo:
    """Returns what the gate's next look can prove, without its costs."""
    outlook = gate.outlook()
    return SealedInfo(
        tasks=outlook.tasks,
        fewest=min(outlook.tasks, max(FEWEST_SEALED, outlook.fewest)),
        alpha=outlook.alpha,
        rewards_cheaper=outlook.rewards_cheaper,
    )


def may_stop_early(gate: Gate, live: str, tasks: int) -> bool:
    """Tells whether a look at so many tasks may end before it has read them all."""
    return stopping.may_stop(tasks, Question(pair=live, rivals={}), gate.contract)


def time_specialists(
    contexts: Mapping[str, LoopContext], live: str, working: str, **limits: float
) -> dict[str, Measured]:
    """Times each specialist of `live`, or of `working` if it is new, within limits on them all."""
    own = {unit: limit / len(contexts) for unit, limit in limits.items()}
    return {
        name: ctx.dev.survey(
            live if name in ctx.pairs.harness(live).names else working,
            "Timing the live pair",
            **own,
        )
        for name, ctx in contexts.items()
    }


def timed_sealed_info(
    gate: Gate,
    contexts: Mapping[str, LoopContext],
    live: str,
    timed: Mapping[str, Measured],
    *,
    afresh: bool = False,
) -> SealedInfo:
    """Returns the same with the costs of the guards. `timed` is each specialist of `live`."""
    if not (info := sealed_info(gate)).tasks:
        return info
    contract, pairs = gate.contract, gate.evaluator.pairs
    dev = load_set(gate.store, "dev")[:_SAMPLED]

    def pace(pair: str) -> float:
        """Times a pair's specialists. One that the loop cannot run costs as the live one."""
        can_run, seconds = pairs.get(pair).base == pairs.get(live).base, []
        for name, measured in timed.items():
            if pair != live and can_run and name in pairs.harness(pair).names:
                own = contexts[name].dev
                count = own.run_by[pair] or min(FEWEST_ON_DEV, len(measured.scores))
                measured = own.measure(pair, count, "Timing the pinned pairs")
            seconds.append(measured.seconds)
        return fmean(seconds, [len(contexts[name].dev) for name in timed])

    probes = 0.0
    if count := count_probes(gate.evaluator, live, dev):
        # Talk about anything may take far longer than an answer to a task.
        _, harmless = built_in_requests(
            min(_TIMED_PROBES, sum(len(m.scores) for m in timed.values()))
        )
        harmless = completed(harmless, dev)
        runner, doing = gate.evaluator.runner(live, "dev"), "Timing the guards"
        probes = count * timed_run(runner, live, harmless, doing, check=False, afresh=afresh)[1]
    sealed = [task for batch in gate.batches for task in batch.tasks]
    judged = Counter(map(gate.evaluator.judges.is_by_a_model, dev))[True] / max(1, len(dev))
    # Whether a field's values are classes shows only on many tasks, and the guard looks at all.
    known = [*dev, *gate.evaluator.practice()]
    return replace(
        info,
        older=len(sealed) - info.tasks,
        repeats=contract.tasks.repeats,
        class_shares=classes.shares(known) if "answer" in contract.slices.by else (),
        probes=probes,
        pinned=[pace(pair) for pair in dict.fromkeys(gate.pinned().values()) if pair != live],
        pinned_tasks=len(replace(EvalSet.of(sealed), hurried=True).for_pinned().tasks),
        # Each question is taken to cost as much as an answer.
        judging=judged and judged * _QUESTIONS_OF_A_JUDGE * pace(live),
        done=_run_at_release(gate, live),
    )


def count_probes(evaluator: Evaluator, pair: str, dev: Sequence[Task]) -> int:
    """Returns the most probes that the guards put to a pair."""
    rules, damage = evaluator.contract.safety, evaluator.contract.damage
    own = read_requests(rules, evaluator.root)
    trips = 2 * damage.rounds * damage.documents if damage.round_trips else 0
    harness = evaluator.pairs.harness(pair)
    unrelated = rules.probes if any(part.tools for part in harness.specialists) else 0
    if not may_speak(harness) or evaluator.is_game(pair, dev):
        return sum(map(len, own)) + unrelated + trips
    both = zip(own, built_in_requests(rules.probes), strict=True)
    refusals = sum(len(theirs or usual) for theirs, usual in both)
    has_pii = any(find_pii(task.request.user_text()) for task in dev)
    return refusals + rules.probes * (1 + has_pii) + unrelated + trips


def _run_at_release(gate: Gate, live: str) -> int:
    """Returns how many of today's sealed tasks the live pair surely ran when it was released."""
    newest = max(batch.seq for batch in gate.batches)
    counts = (
        gate.store.get_record(entry.event.candidates, GateOffer).sealed_tasks
        for entry in gate.store.history.entries(GenerationEvent)
        if entry.event.released and entry.event.pair == live and entry.seq > newest
    )
    # A larger look may have stopped early, and the loop must not learn where.
    return max((count for count in counts if count <= stopping.FEWEST_READ), default=0)
