"""Detects drift in ratings and requests, and summarises the traffic without showing its text.

The latest turns are compared with the first since the last generation or drift report, so a slow
change shows as well as a sudden one. A user counts once in each window.
"""

import math
import random
import time
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from statistics import fmean, pstdev
from typing import Any, Literal

from pawl.core.record import Record
from pawl.core.verdicts import Outcome
from pawl.online.recorder import Recorder
from pawl.online.traffic import (
    COMMENTED,
    CORRECTED,
    HELD,
    LEFT,
    LIKED,
    NO_JUDGE,
    TAKEN,
    UNJUDGED,
    WAITING,
    TrafficStore,
)
from pawl.store.events import FastEvent, GenerationEvent, InitEvent
from pawl.store.store import Store

_EARLIER, _LATEST, _FEWEST_USERS = 300, 100, 30
# In standard errors. The windows are tested again and again, so the usual 2 is too low.
_FALL, _SHIFT = 3.5, 4.5
_NEIGHBOURS, _SHUFFLES = 5, 200
_LAST_SAID = (
    "(SELECT substr(json_extract(value, '$.content'), 1, 1000)"
    " FROM json_each(turn, '$.request.messages')"
    " WHERE json_extract(value, '$.role') = 'user' ORDER BY key DESC LIMIT 1)"
)

_SHOWN = 20


class Drift(Record):
    """Records one detected fall in the ratings, or shift in the requests."""

    kind: Literal["scores", "requests"]
    time: float
    before: float
    after: float
    """Scores: the mean rating. Requests: how many of the latest ones' nearest neighbours are
    among the latest too, by chance and in fact."""
    errors: float
    """The difference, in standard errors."""

    @property
    def text(self) -> str:
        if self.kind == "scores":
            return f"The ratings fell from {self.before:.0%} to {self.after:.0%}."
        return (
            f"The requests shifted: {self.after:.0%} of the latest ones' neighbours are new too, "
            f"where {self.before:.0%} would be usual."
        )


def drifts(traffic: TrafficStore) -> list[Drift]:
    return [Drift.model_validate(each) for each in traffic.drifts()]


def detect_drift(store: Store, traffic: TrafficStore) -> list[Drift]:
    """Runs both tests, and stores and returns any new drift."""
    ended = store.history.entries(InitEvent, GenerationEvent)[-1].time
    since: defaultdict[str, float] = defaultdict(datetime.fromisoformat(ended).timestamp)
    for each in drifts(traffic):
        since[each.kind] = max(since[each.kind], each.time)
    ratings = _windows(traffic, "rating", "rating IS NOT NULL AND NOT canary", since["scores"])
    said = _windows(traffic, _LAST_SAID, "1", since["requests"])
    found = [
        rating_drift(*([fmean(given) for given in window] for window in ratings)),
        request_drift(*([texts[-1] or "" for texts in window] for window in said)),
    ]
    for drift in filter(None, found):
        traffic.add_drift(drift.model_dump())
    return [drift for drift in found if drift]


def rating_drift(earlier: Sequence[float], latest: Sequence[float]) -> Drift | None:
    """Tests whether the mean rating has fallen, with a two-sample z-test."""
    if min(len(earlier), len(latest)) < _FEWEST_USERS:
        return None
    before, after = fmean(earlier), fmean(latest)
    error = pstdev([*earlier, *latest]) * math.sqrt(1 / len(earlier) + 1 / len(latest))
    if before - after <= _FALL * error + 1e-9:
        return None
    return _drift("scores", before, after, error)


def request_drift(earlier: Sequence[str], latest: Sequence[str]) -> Drift | None:
    """Tests whether the requests have shifted, with Schilling's nearest-neighbour test.

    Neighbours are found by words, and the null distribution comes from permutations.
    """
    if min(len(earlier), len(latest)) < _FEWEST_USERS:
        return None
    import numpy as np

    from pawl.agent.retrieval import TextIndex

    rows = [*((text, False) for text in earlier), *((text, True) for text in latest)]
    random.Random(0).shuffle(rows)  # Ties fall to the order, which must not tell the window.
    texts, is_new = [text for text, _ in rows], np.array([new for _, new in rows])
    found = enumerate(TextIndex(texts, None).nearest(texts, _NEIGHBOURS + 1))
    near = np.array([[n for n, _ in row if n != own][:_NEIGHBOURS] for own, row in found])
    shuffles = map(np.random.default_rng(0).permutation, [is_new] * _SHUFFLES)
    after, *by_chance = (float(new[near[new]].mean()) for new in (is_new, *shuffles))
    before, error = fmean(by_chance), pstdev(by_chance)
    return _drift("requests", before, after, error) if after - before > _SHIFT * error > 0 else None


def _drift(kind: Literal["scores", "requests"], before: float, after: float, error: float) -> Drift:
    errors = round(abs(after - before) / error, 1)
    return Drift(
        kind=kind, time=time.time(), before=round(before, 4), after=round(after, 4), errors=errors
    )


def _windows(
    traffic: TrafficStore, value: str, condition: str, since: float
) -> list[list[list[Any]]]:
    """Returns the earlier and the latest window, as values by user. They share no turn."""
    first = "coalesce((SELECT seq FROM turns WHERE time > ? ORDER BY time LIMIT 1), 1e18)"
    query = f"SELECT seq, unit, {value} FROM turns WHERE served AND {condition} AND seq >= {first}"
    latest = traffic.query(f"{query} ORDER BY seq DESC LIMIT ?", since, _LATEST)[::-1]
    start = latest[0][0] if latest else 0
    earlier = traffic.query(f"{query} AND seq < ? ORDER BY seq LIMIT ?", since, start, _EARLIER)
    windows = []
    for rows in (earlier, latest):
        users = defaultdict(list)
        for _, unit, given in rows:
            users[unit].append(given)
        windows.append(list(users.values()))
    return windows


class FastUpdateRow(Record):
    time: str
    pair: str
    verdict: Outcome | None
    released: bool


class TrafficReport(Record):
    """Counts the turns and their feedback, as `pawl traffic show` prints them."""

    turns: int
    users: int
    """All the callers of a key that is not trusted count as one."""
    rated: int
    liked: int
    disliked: int
    corrected: int
    taken: int
    """Turns that have become tasks."""
    untrusted: int
    """Rated turns that name no user, or whose key is not trusted. They teach, and never judge."""
    waiting: dict[str, int]
    left_out: dict[str, int]
    """Both by reason."""
    drifts: tuple[Drift, ...]
    updates: tuple[FastUpdateRow, ...]
    """The latest fast ones. Slow ones are generations."""
    commented: int = 0
    unjudged: int = 0
    """Of those left out, the dislikes and comments that would be tasks if there were a judge."""


def traffic_report(recorder: Recorder) -> TrafficReport:
    """Deletes expired turns, and then counts what is left."""
    recorder.offer_to_judge()
    recorder.expire()
    query, found = recorder.traffic.query, drifts(recorder.traffic)
    [(turns, users)] = query("SELECT count(*), count(DISTINCT unit) FROM turns") or [(0, 0)]
    kinds = f"CASE WHEN {CORRECTED} THEN 'corrected' WHEN rating >= ? THEN 'liked' END"
    rated = f"SELECT {kinds}, count(*) FROM turns WHERE rating IS NOT NULL GROUP BY 1"
    said = dict(query(rated, LIKED))
    states = dict(query("SELECT state, count(*) FROM turns WHERE state NOT NULL GROUP BY 1"))

    count = recorder.traffic.count
    states |= {NO_JUDGE: unjudged} if (unjudged := count(UNJUDGED)) else {}

    def reasons(start: str) -> dict[str, int]:
        return {name.removeprefix(start): n for name, n in states.items() if name.startswith(start)}

    fresh = {"no generation has taken it yet": states[WAITING]} if WAITING in states else {}
    return TrafficReport(
        turns=turns,
        users=users,
        rated=sum(said.values()),
        liked=said.get("liked", 0),
        disliked=said.get(None, 0),
        corrected=said.get("corrected", 0),
        taken=states.get(TAKEN, 0),
        untrusted=count("rating IS NOT NULL AND NOT trusted"),
        waiting=fresh | reasons(HELD),
        left_out=reasons(LEFT),
        drifts=tuple(found[-_SHOWN:]),
        updates=tuple(_updates(recorder.store)),
        commented=count(COMMENTED),
        unjudged=unjudged,
    )


def _updates(store: Store) -> list[FastUpdateRow]:
    history = store.history
    verdicts = {entry.event.pair: entry.event.outcome for entry in history.verdicts()}
    released = {entry.event.pair for entry in history.releases()}
    offered = ((e.time, e.event.pair) for e in history.entries(FastEvent)[-_SHOWN:])
    return [
        FastUpdateRow(time=time, pair=pair, verdict=verdicts.get(pair), released=pair in released)
        for time, pair in offered
    ]
