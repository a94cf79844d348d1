"""Lists the generations as they stand today: the rows of `pawl log`, and the curve's points."""

import json

from pawl.improve.records import Training
from pawl.improve.variety import Variety
from pawl.project.results import GenerationRow
from pawl.report.states import PairStates
from pawl.report.timeline import (
    GenerationPoint,
    VerdictSummary,
    most_reliable,
    points,
    stage_results,
)
from pawl.rollout.pairs import Pairs
from pawl.store.store import Store


def log(store: Store, states: PairStates) -> list[GenerationRow]:
    """Returns a row for `g0`, and one for each generation that has ended."""
    score, stopped_early = _sealed_score(states.measured(states.first), states.first)
    rows = [
        GenerationRow(
            generation=0,
            pair=states.first,
            verdict=None,
            released=True,
            change="start",
            score=score,
            stopped_early=stopped_early,
            seconds=0,
            time=store.history.init().time,
            state=states(states.first),
        )
    ]
    for entry in store.history.generations():
        ended, verdict = entry.event, states.verdict_of(entry.event)
        offer = json.loads(store.get(ended.candidates))
        pair, is_new = store.current(ended.pair), ended.change != "none"
        is_erased = is_new and states.is_erased(ended.pair)
        score, stopped_early = _sealed_score(states.measured(pair) if is_erased else verdict, pair)
        row = GenerationRow(
            generation=ended.generation,
            pair=pair,
            verdict=verdict.outcome if verdict else None,
            released=is_new and pair in states.line.ever,
            change=ended.change,
            trained=offer.get("trained"),
            best=offer.get("best"),
            score=score,
            stopped_early=stopped_early,
            seconds=ended.seconds,
            time=entry.time,
            tokens=ended.tokens,
            checks=ended.checks,
            difficulty=ended.difficulty,
            variety=Variety.model_validate(ended.variety) if ended.variety else None,
            state=states(pair) if is_new else None,
            gain=verdict.scores if verdict and not is_erased else None,
        )
        rows.append(row)
    return rows


def score_curve(store: Store, states: PairStates) -> list[GenerationPoint]:
    """Returns a point for each row of the log. It adds the scores on dev, and the intervals."""
    events = [None, *(entry.event for entry in store.history.generations())]
    curve = []
    for point, row, ended in zip(points(store), log(store, states), events, strict=False):
        score, alone = point.score, point.harness_only
        verdict = states.verdict_of(ended) if ended else None
        if ended is None:
            score = most_reliable([states.estimate(states.measured(row.pair), row.pair), score])
        elif states.is_erased(ended.pair):
            score, alone = states.estimate(states.measured(row.pair), row.pair), None
        elif verdict and (own := states.estimate(verdict, row.pair)):
            # From one verdict, so that the two scores are on the same tasks.
            without = verdict.harness_only or verdict.against
            score = own
            alone = states.estimate(verdict, without) if row.change == "weights" else own
        today = {
            "verdict": verdict.name if verdict else "",
            "outcome": row.verdict,
            "released": row.released,
            "state": row.state,
            "gain": row.gain,
            "score": score,
            "harness_only": alone,
        }
        curve.append(point.model_copy(update=today))
    return curve


def trained_in(store: Store, curve: list[GenerationPoint]) -> dict[int, list[int]]:
    """Lists, by generation, those whose training its weights hold and the live ones did not.

    A generation builds on the best weights so far, even if they were never released.
    """
    made: dict[str, tuple[int, str | None]] = {}
    for (_, generation), journal in stage_results(store).items():
        for stage, result in journal.items():
            is_training = stage.rpartition("/")[2] == "train"
            if is_training and (training := store.get_record(result, Training)).result:
                made[training.result.adapter] = generation, training.start
    pairs = Pairs(store)

    def history(pair: str) -> set[int]:
        found, waiting, unread = set(), [*pairs.get(pair).adapters.values()], dict(made)
        while waiting:
            if step := unread.pop(waiting.pop(), None):
                found.add(step[0])
                waiting.append(step[1] or "")
        return found

    weighted = (point for point in curve if point.change == "weights")
    return {p.generation: sorted(history(p.pair) - history(p.rival)) for p in weighted}


def _sealed_score(verdict: VerdictSummary | None, pair: str) -> tuple[float | None, bool]:
    """Returns a pair's score as candidate or as baseline, and whether the gate stopped early."""
    if verdict is None or (scores := verdict.scores) is None or scores.on != "sealed":
        return None, False
    return scores.after if verdict.pair == pair else scores.before, scores.stopped_early
