"""Runs canaries and shadows: starts and stops them, routes their traffic, and reports on them.

The statistics that decide a canary are the gate's.
"""

import logging
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import TYPE_CHECKING

from pawl.agent.turns import TurnRequest, TurnResult
from pawl.core.digests import short
from pawl.core.errors import BusyError, InputError, PawlError
from pawl.core.messages import same_answer
from pawl.core.progress import Silent
from pawl.core.record import Json, Record
from pawl.core.tasks import UNCHECKED
from pawl.core.verdicts import Verdict
from pawl.gate import releases
from pawl.gate.amendments import contract_in_force
from pawl.gate.canary import (
    Canary,
    Ratings,
    Vote,
    all_canaries,
    begin_shadow,
    conclude,
    current_test,
    end_canary,
    is_due,
    mean_rating,
    refuse_second,
    running_canary,
)
from pawl.online.recorder import Recorder, visitor
from pawl.online.traffic import TrafficStore
from pawl.project import plans
from pawl.project.folder import HarnessFolder
from pawl.serving.keys import Keys
from pawl.serving.service import Service
from pawl.store.events import CanaryEndEvent, CanaryMode, CanaryState
from pawl.store.store import Store

if TYPE_CHECKING:
    from pawl.project.runtime import Runtime

_SUPERSEDED = {
    "contract": "The contract changed.",
    "erasure": "An erasure replaced one of its pairs.",
}

_FAILURES = 5
"""So many turns in a row that fail on the canary, while the live pair answers, roll it back."""

log = logging.getLogger("pawl.serve")


class ShadowReport(Record):
    """Compares a shadow's replies with the live pair's, and with users' feedback."""

    turns: int = 0
    failed: int = 0
    agreed: int = 0
    """Turns on which it gave the live pair's answer."""
    corrected: int = 0
    mended: int = 0
    """Of the turns that users corrected, those on which it gave their answer."""
    liked: int = 0
    kept: int = 0
    """Of the turns that users liked, those on which it gave the same answer."""
    seconds: float = 0
    live_seconds: float = 0


class CanaryReport(Record):
    """Describes one canary or shadow, as `pawl canary show` prints it."""

    number: int
    pair: str
    """The digest of the pair on trial."""
    against: str
    """The digest of the pair that was live."""
    mode: CanaryMode
    """Whether users see its answers."""
    share: float
    """Its share of the users."""
    began: str
    """When it began."""
    state: CanaryState
    """Whether it is still open, or how it ended."""
    reason: str
    """Why it ended."""
    users: int
    """How many of its users have rated."""
    live_users: int
    """How many of the live pair's users have."""
    score: float | None
    """Its users' mean rating."""
    live_score: float | None
    """The mean rating of the live pair's users."""
    shadow: ShadowReport | None


def start(runtime: "Runtime", pair: str, share: float | None, *, shadow: bool) -> Verdict | None:
    """Starts a canary, which the gate must admit, or a shadow, which needs no verdict.

    The caller holds the write lock.
    """
    store = runtime.store
    if share is not None and not (0 < share < 1 or (shadow and share == 1)):
        raise InputError(f"the share is {share!r}", mend="Give one between 0 and 1, as in 0.1.")
    if pair == store.history.live():
        raise InputError(f"{short(pair)} is live already", mend="Name a candidate.")
    Recorder(store, runtime.config).require_recording()
    refuse_second(store)
    if shadow and runtime.config.app:
        mend = "Leave out --shadow, to give it a share of the episodes."
        raise InputError("an application runs in your own process, so it has no shadow", mend=mend)
    if shadow:
        begin_shadow(store, pair, share or contract_in_force(store).canary.share)
        return None
    if not any(not key.revoked and (key.trusted or key.user) for key in Keys(store.path).all()):
        runtime.progress.note(
            "No key is trusted to name its users, so each key's ratings count as one, and will "
            "decide nothing. For your own backend: `pawl keys add NAME --trust-users`."
        )
    verdict = _gate_for_canary(runtime, pair)
    releases.begin_canary(store, verdict, share)
    return verdict


def offer_to_users(runtime: "Runtime", pair: str) -> None:
    """Starts a canary for an unproven pair, if the contract lets users' ratings decide."""
    if contract_in_force(runtime.store).canary.admits == "safe":
        try:
            start(runtime, pair, None, shadow=False)
        except InputError as refusal:
            runtime.progress.note(refusal.cause)


def stop(store: Store) -> None:
    """Ends the running canary or shadow, with no release."""
    if (canary := running_canary(store)) is None:
        raise InputError("no canary or shadow is running", mend="See `pawl canary show`.")
    with closing(TrafficStore(store.path)) as traffic:
        shadow = _shadow_report(traffic, canary).to_json() if canary.is_shadow else None
        end_canary(store, canary, "stopped", "A person stopped it.", votes(traffic, canary), shadow)


def votes(traffic: TrafficStore, canary: Canary) -> list[Vote]:
    """Returns each user's first rating, with whether it was of the canary's pair."""
    given = [] if canary.is_shadow else traffic.votes(canary.number)
    return [(pair == canary.pair, rating) for pair, rating in given]


def reports(store: Store) -> list[CanaryReport]:
    """Reports on every canary and shadow, the oldest first."""
    with closing(TrafficStore(store.path)) as traffic:
        return [_report(store, traffic, canary) for canary in all_canaries(store)]


def _gate_for_canary(runtime: "Runtime", pair: str) -> Verdict:
    from pawl.pipeline.gate import open_gate, rivals

    gate, live = open_gate(runtime), runtime.store.history.live()
    if gate.contract.canary.admits == "safe":
        return gate.judge_safety(pair, live, scored=runtime.config.data.checker != UNCHECKED)
    return gate.judge(pair, rivals(runtime.store, runtime.pairs, pair, live))


def _report(store: Store, traffic: TrafficStore, canary: Canary) -> CanaryReport:
    given, shadow = (
        votes(traffic, canary),
        _shadow_report(traffic, canary) if canary.is_shadow else None,
    )
    if canary.ended is None:
        found = current_test(canary, given, contract_in_force(store))
        reason = f"So far p = {found.p_better:.2g} to promote, {found.p_worse:.2g} to roll back."
        reason = "No user sees its replies." if shadow else reason
    elif decision := canary.decision:
        given, reason = (
            [*store.get_record(decision.ratings or "", Ratings).votes],
            decision.reason or "",
        )
        if shadow and isinstance(decision, CanaryEndEvent):  # A shadow is never released.
            shadow = ShadowReport.model_validate(decision.shadow or {})
    else:
        reason = _SUPERSEDED.get(canary.ended.event.kind, "Another pair went live.")
    (users, score), (others, live) = (mean_rating(given, canary=each) for each in (True, False))
    return CanaryReport(
        number=canary.number,
        pair=canary.pair,
        against=canary.against,
        mode=canary.began.event.mode,
        share=canary.began.event.share,
        began=canary.began.time,
        state=canary.state,
        reason=reason,
        users=users,
        live_users=others,
        score=score,
        live_score=live,
        shadow=shadow,
    )


def _shadow_report(traffic: TrafficStore, canary: Canary) -> ShadowReport:
    counts, times = dict.fromkeys(ShadowReport.model_fields, 0), []
    for stored in traffic.where("canary = ? AND shadow IS NOT NULL", canary.number):
        assert stored.shadow is not None
        counts["turns"] += 1
        if (reply := stored.shadow.reply) is None:
            counts["failed"] += 1
            continue
        times.append((stored.shadow.seconds, stored.turn.seconds))
        counts["agreed"] += same_answer(reply, stored.turn.reply)
        if reference := stored.reference:
            asked, met = ("corrected", "mended") if stored.is_corrected else ("liked", "kept")
            counts[asked] += 1
            counts[met] += same_answer(reply, reference)
    own, live = (round(fmean(each), 3) for each in zip(*times or [(0, 0)], strict=True))
    return ShadowReport.model_validate(counts | {"seconds": own, "live_seconds": live})


class CanaryRouter:
    """Sends a share of a server's traffic to the canary, and records every turn."""

    def __init__(self, service: Service, recorder: Recorder) -> None:
        self._service, self._recorder, self._store = service, recorder, service.runtime.store
        self.canary: Canary | None = None
        """The one that the ledger has open."""
        self._active: Canary | None = None
        """The same, while it is warm and takes traffic."""
        self._head: object = None
        self._fault, self._failures, self._live_answers = "", 0, True
        self._counted: object = None
        self._writer = ThreadPoolExecutor(1, "pawl-shadows")
        service.choose = self._choose
        service.on_finish.append(self._finished)
        service.on_failure.append(self._failed)

    def close(self) -> None:
        self._active = None
        self._writer.shutdown()

    def assign(self, episode: TurnRequest) -> tuple[str, int]:
        """Returns the pair for an application's episode, and the canary in which it votes, or 0."""
        return self._assign(episode, self._service.live)

    def tick(self) -> None:
        """Follows the ledger, and promotes or rolls back the canary once that is due."""
        self._follow()
        if (canary := self.canary) is None:
            return
        traffic, contract = self._recorder.traffic, contract_in_force(self._store)
        count = traffic.query("SELECT count(*) FROM votes WHERE canary = ?", canary.number)
        if not self._fault and count == self._counted:
            return
        given = votes(traffic, canary)
        if not self._fault and not is_due(canary, given, contract):
            self._counted = count
            return
        if self._fault or current_test(canary, given, contract).result != "better":
            self._active = None  # At once: the ledger may be another writer's for a while.
        with suppress(BusyError), self._store.writer("canary"):
            if self._fault:
                end_canary(self._store, canary, "rolled back", self._fault, given)
            else:
                conclude(self._store, canary, given, contract)
            self._after_ending()

    def _after_ending(self) -> None:
        runtime, last = self._service.runtime, all_canaries(self._store)[-1]
        if last.state == "promoted":
            self._service.refresh()
            plans.abandon(self._store, Silent())
            HarnessFolder(runtime.root, self._store, runtime.pairs, Silent()).follow_live()
        fields: Json = {"pair": last.pair, "state": last.state}
        fields |= {"reason": last.decision.reason if last.decision else ""} if last.ended else {}
        level = logging.INFO if last.state == "promoted" else logging.WARNING
        log.log(level, "canary_ended", extra={"fields": fields})

    def _follow(self) -> None:
        """Notices that a canary has begun or ended, and loads a new one's pair."""
        if (head := self._store.history.head()) == self._head:
            return
        canary, self._head = running_canary(self._store), head
        if canary == self.canary:
            return
        self.canary, self._active, self._fault, self._failures = canary, None, "", 0
        self._counted = None
        if canary is None:
            return
        try:
            self._service.warm(canary.pair)
        except Exception as error:
            self._fault = "It failed to load. The server's log has the cause."
            fault = str(error) if isinstance(error, PawlError) else type(error).__name__
            log.error("canary_failed_to_load", extra={"fields": {"fault": fault}})
        else:
            self._active = canary if self._recorder.settings.record else None
            log.info("canary_began", extra={"fields": canary.began.event.to_json()})

    def _choose(self, order: TurnRequest, live: str) -> str:
        return self._assign(order, live)[0]

    def _assign(self, order: TurnRequest, live: str) -> tuple[str, int]:
        canary = self._active
        if canary is None or canary.is_shadow or canary.against != live:
            return live, 0
        taken = canary.takes(visitor(order.user, order.request))
        return canary.pair if taken else live, canary.number

    def _finished(self, finished: TurnResult) -> None:
        canary, order = self._active, finished.order
        if canary and finished.pair == canary.pair:
            self._failures = 0
        elif canary:
            self._live_answers = True
        if order.episode is not None:
            self._recorder.record_call(finished)
            return
        if canary is None:
            self._recorder.record(finished)
            return
        taken = canary.takes(visitor(order.user, order.request))
        meant = canary.pair if taken and not canary.is_shadow else canary.against
        counts = finished.pair == meant and (taken or not canary.is_shadow)
        # A rating of a fallback model's answer, or of the user's own correction, is of no pair.
        counts = counts and {"model", "corrections"}.isdisjoint(finished.outside)
        recorded = self._recorder.record(finished, canary.number if counts else 0)
        # A shadow runs no hooks, so it must not meet what one has turned away.
        if counts and canary.is_shadow and recorded and not finished.is_blocked:
            with suppress(BusyError):  # A shadow never takes a user's place.
                turn = self._service.submit(replace(order, pair=canary.pair, shadow=True))
                turn.add_done_callback(partial(self._shadowed, order.id))

    def _shadowed(self, name: str, turn: Future[TurnResult]) -> None:
        if self._active and not turn.cancelled():
            finished = None if turn.exception() else turn.result()
            self._writer.submit(self._recorder.shadow, name, finished)

    def _failed(self, order: TurnRequest, pair: str, error: BaseException) -> None:
        if (canary := self._active) is None or pair != canary.pair:
            self._live_answers = False
        elif self._live_answers:
            self._failures += 1
            if self._failures >= _FAILURES:
                self._fault = f"It failed {_FAILURES} turns in a row while the live pair answered."
                self._active = None
