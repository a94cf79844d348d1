"""Canaries: a candidate serves a share of the users, and their ratings decide on its release.

One runs at a time, until it is decided or `live` moves. The ratings are compared by a sequential
test, which stays valid however often it is read. Users come one at a time, each with one rating. A
round closes as soon as it has a user of each pair, and yields the difference of their means. A
mixture of betting martingales with a range of stakes is updated on each round. Under the null
hypothesis it ever reaches `1 / alpha` with a chance of at most `alpha` (Ville's inequality).
`betting.py` picks its stake in hindsight, and so is valid only at a sample size that was fixed
beforehand.

The promise is for one canary, so starting the same pair again is a second chance. Both sides of a
round rate at about the same time, so a trend in the ratings cancels out.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal

from pawl.core.digests import digest, short
from pawl.core.errors import InputError
from pawl.core.record import Json, Record
from pawl.core.verdicts import Verdict
from pawl.gate.contract import Contract
from pawl.store.events import (
    CanaryEndEvent,
    CanaryEvent,
    CanaryState,
    ContractEvent,
    ErasureEvent,
    LedgerEvent,
    ReleaseEvent,
    RollbackEvent,
)
from pawl.store.history import LedgerEntry
from pawl.store.store import Store

_ENDINGS = (CanaryEndEvent, ReleaseEvent, RollbackEvent, ContractEvent, ErasureEvent)


@dataclass(frozen=True)
class Canary:
    """A canary or a shadow, from the entry that began it to the one that ended it."""

    began: LedgerEntry[CanaryEvent]
    ended: LedgerEntry[LedgerEvent] | None = None

    @property
    def number(self) -> int:
        return self.began.seq

    @property
    def pair(self) -> str:
        return self.began.event.pair

    @property
    def against(self) -> str:
        return self.began.event.from_

    @property
    def margin(self) -> float:
        return self.began.event.margin or 0.0

    @property
    def is_shadow(self) -> bool:
        return self.began.event.mode == "shadow"

    @property
    def decision(self) -> CanaryEndEvent | ReleaseEvent | None:
        """The event that decided it. None while it runs, or if another change superseded it."""
        event = self.ended and self.ended.event
        if isinstance(event, CanaryEndEvent | ReleaseEvent) and event.canary == self.number:
            return event
        return None

    @property
    def state(self) -> CanaryState:
        if self.ended is None:
            return "open"
        return (self.decision.state if self.decision else None) or "superseded"

    def takes(self, unit: str) -> bool:
        """Returns whether this user meets the canary. Each canary draws its users afresh."""
        lot = int(digest([self.began.hash, unit])[:13], 16) / 16**13
        return bool(lot < self.began.event.share)


def all_canaries(store: Store) -> list[Canary]:
    """Lists every canary and shadow, oldest first."""
    found: list[Canary] = []
    began = {entry.seq: entry for entry in store.history.entries(CanaryEvent)}
    for entry in store.history.entries(CanaryEvent, *_ENDINGS) if began else ():
        if entry.seq in began:
            found.append(Canary(began[entry.seq]))
        elif found and found[-1].ended is None and _ends(entry.event, found[-1], store):
            found[-1] = replace(found[-1], ended=entry)
    return found


def running_canary(store: Store) -> Canary | None:
    """Returns the canary or shadow that has not ended, if there is one."""
    return next((canary for canary in all_canaries(store)[-1:] if canary.ended is None), None)


def record_canary(store: Store, verdict: Verdict, share: float, margin: float) -> Canary:
    """Begins a canary whose ratings may lose `margin`. With 0 they must win."""
    refuse_second(store)
    event = CanaryEvent(
        pair=verdict.pair,
        from_=verdict.against,
        mode="canary",
        share=share,
        verdict=verdict.digest(),
        margin=margin,
    )
    return Canary(store.history.append(event))


def begin_shadow(store: Store, pair: str, share: float) -> Canary:
    """Begins a shadow. No user sees its replies, so it needs no verdict."""
    refuse_second(store)
    event = CanaryEvent(pair=pair, from_=store.history.live(), mode="shadow", share=share)
    return Canary(store.history.append(event))


def explain_wait(store: Store, pair: str) -> str:
    """Tells a person why a pair that has passed is not live yet."""
    if (canary := running_canary(store)) and canary.pair == pair and not canary.is_shadow:
        return f"{short(pair)} is now a canary, as the contract asks. See `pawl canary show`."
    return f"The contract asks for a canary first: run `pawl canary start {short(pair)}`."


def refuse_second(store: Store) -> None:
    """Raises if a canary or a shadow is running."""
    if other := running_canary(store):
        raise InputError(
            f"the {other.began.event.mode} of {short(other.pair)} is still running",
            mend="Wait for its end, or run `pawl canary stop`.",
        )


def _ends(event: LedgerEvent, canary: Canary, store: Store) -> bool:
    if isinstance(event, ErasureEvent):
        return any(store.current(pair) != pair for pair in (canary.pair, canary.against))
    return True


Vote = tuple[bool, float]
"""Whether the user met the canary, and their rating."""

_STAKES = (0.05, 0.1, 0.2, 0.3, 0.45, 0.6, 0.75, 0.9)


class Ratings(Record):
    """The evidence of a canary. It names no user."""

    version: Literal[1]
    votes: tuple[Vote, ...]


class RatingsTest(Record):
    result: Literal["better", "worse", "open"]
    """`better`: proven to lose less than the margin, which may be 0."""
    seen: int
    """The votes that were read. The first proof ends the test."""
    p_better: float
    p_worse: float


def compare_ratings(votes: Iterable[Vote], alpha: float, margin: float = 0) -> RatingsTest:
    """Tests the votes in their order, and stops at the first proof either way."""
    better, worse, seen = _Martingale(), _Martingale(), 0
    for seen, gain in _rounds(votes):  # noqa: B007
        better.bet((gain + margin) / (1 - margin))
        worse.bet(-gain)
        if min(better.p_value, worse.p_value) <= alpha:
            break
    return RatingsTest(
        result="worse"
        if worse.p_value <= alpha
        else "better"
        if better.p_value <= alpha
        else "open",
        seen=seen,
        p_better=better.p_value,
        p_worse=worse.p_value,
    )


def _rounds(votes: Iterable[Vote]) -> Iterator[tuple[int, float]]:
    """Yields each round's difference of means. A trend in ratings cancels out in a round."""
    sides: tuple[list[float], list[float]] = ([], [])
    for count, (is_canary, rating) in enumerate(votes, 1):
        sides[is_canary].append(rating)
        if all(sides):
            yield count, fmean(sides[True]) - fmean(sides[False])
            sides = ([], [])


class _Martingale:
    def __init__(self) -> None:
        self._logs = [0.0] * len(_STAKES)
        self.p_value = 1.0

    def bet(self, gain: float) -> None:
        """Updates the martingale with a round's gain, which is never below -1."""
        self._logs = [w + math.log1p(s * gain) for w, s in zip(self._logs, _STAKES, strict=True)]
        self.p_value = min(self.p_value, 1 / max(1, sum(map(math.exp, self._logs)) / len(_STAKES)))


def current_test(canary: Canary, votes: Sequence[Vote], contract: Contract) -> RatingsTest:
    """Tests a running canary's votes under the contract."""
    return compare_ratings(votes, contract.alpha, canary.margin)


def is_due(canary: Canary, votes: Sequence[Vote], contract: Contract) -> bool:
    """Returns whether the ratings have decided, or enough users have rated to give up."""
    undecided = current_test(canary, votes, contract).result == "open"
    return not undecided or len(votes) >= contract.canary.max_users


def conclude(store: Store, canary: Canary, votes: Sequence[Vote], contract: Contract) -> None:
    """Promotes, rolls back or stops a canary that `is_due`. It needs the write lock."""
    found, margin = current_test(canary, votes, contract), canary.margin
    if found.result == "open":
        end_canary(store, canary, "stopped", f"The ratings decided nothing: {_seen(votes)}.", votes)
    elif found.result == "worse":
        votes, p_value = votes[: found.seen], found.p_worse
        reason = f"Its ratings are proven worse (p = {p_value:.2g}): {_seen(votes)}."
        end_canary(store, canary, "rolled back", reason, votes)
    else:
        votes, p_value = votes[: found.seen], found.p_better
        proven = f"to lose under {100 * margin:g} points" if margin else "better"
        reason = f"Its ratings are proven {proven} (p = {p_value:.2g}): {_seen(votes)}."
        end_canary(store, canary, "promoted", reason, votes)


def end_canary(
    store: Store,
    canary: Canary,
    state: CanaryState,
    reason: str,
    votes: Sequence[Vote],
    shadow: Json | None = None,
) -> None:
    """Records a canary's end. A promotion is one entry, which also moves `live`."""
    if running_canary(store) != canary:
        return
    evidence = store.put_record(Ratings(version=1, votes=tuple(votes)))
    if state == "promoted":
        release = ReleaseEvent(
            canary=canary.number,
            state=state,
            reason=reason,
            ratings=evidence,
            pair=canary.pair,
            from_=canary.against,
            verdict=canary.began.event.verdict or "",
        )
        store.history.append(release, blobs=[evidence], refs={"live": canary.pair})
    else:
        ending = CanaryEndEvent(
            canary=canary.number,
            state=state,
            reason=reason,
            ratings=evidence,
            pair=canary.pair,
            shadow=shadow or None,
        )
        store.history.append(ending, blobs=[evidence])


def mean_rating(votes: Sequence[Vote], *, canary: bool) -> tuple[int, float | None]:
    """Returns how many users rated that pair, and their mean."""
    given = [rating for is_canary, rating in votes if is_canary == canary]
    return len(given), fmean(given) if given else None


def _seen(votes: Sequence[Vote]) -> str:
    (users, score), (others, live) = (
        mean_rating(votes, canary=True),
        mean_rating(votes, canary=False),
    )
    return f"{score or 0:.1%} from {users:,} users, against {live or 0:.1%} from {others:,}"
