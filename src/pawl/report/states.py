"""Works out what has become of each pair, for the commands, the console and the report alike."""

from functools import cache, cached_property

from pawl.gate import approvals
from pawl.gate.canary import all_canaries
from pawl.gate.release_line import release_line
from pawl.project.results import Approval, PairedGain, PairState
from pawl.report.timeline import (
    ScoreEstimate,
    VerdictSummary,
    stored_verdict_scores,
    verdict_summaries,
)
from pawl.store.events import GenerationEvent, InitEvent, ReleaseEvent, RollbackEvent, VerdictEvent
from pawl.store.store import Store


class PairStates:
    """A snapshot of the ledger. Make one for each page or command, and ask it everything."""

    def __init__(self, store: Store) -> None:
        self._store, self._current = store, cache(store.current)
        self.line = release_line(store)
        self.live, self.first = store.history.live(), store.history.first_pair()
        self._releases = [entry.event for entry in store.history.releases()]
        self._last_release = {self._scored_as(event.pair): event for event in self._releases}
        canaries = (each for each in all_canaries(store) if not each.is_shadow)
        self._canaries = {self._current(each.pair): each.state for each in canaries}

    def __call__(self, pair: str) -> PairState:
        """Returns what a pair is today."""
        if (pair := self._current(pair)) == self.live:
            return "live"
        if self._canaries.get(pair) == "open":
            return "in a canary"
        if pair in self.line.ever:
            return "replaced" if pair in self.line.standing else "rolled back"
        if self._canaries.get(pair) in ("rolled back", "stopped"):
            return "canary ended"
        return "waiting" if pair in self._earned else "not released"

    @cached_property
    def verdicts(self) -> dict[str, VerdictSummary]:
        """Every verdict by its digest, the oldest first."""
        name = self._scored_as

        def renamed(each: VerdictSummary) -> VerdictSummary:
            gains = tuple(
                gain.model_copy(update={"pair": name(gain.pair), "over": name(gain.over)})
                for gain in each.gains
            )
            pairs = {"pair": name(each.pair), "against": name(each.against), "gains": gains}
            return each.model_copy(update=pairs)

        return {each.name: renamed(each) for each in verdict_summaries(self._store)}

    def is_erased(self, pair: str) -> bool:
        """Tells whether an erasure has replaced this pair with one that its scores do not fit.

        Such a successor has other weights, or had been judged as a pair of its own.
        """
        return pair in self._erased and self._current(pair) != pair

    @property
    def awaiting(self) -> list[VerdictSummary]:
        """Lists the verdict of each candidate that has earned a release, and waits for a person."""
        return [verdict for pair, verdict in self._earned.items() if self(pair) == "waiting"]

    def can_approve(self, verdict: str) -> bool:
        """Tells whether to offer approval on a verdict. A former release is restored instead."""
        given = self.verdicts[verdict]
        is_open = given.pair in self._earned and self(given.pair) in ("waiting", "canary ended")
        return is_open and given.earned and given.against == self.live

    @cached_property
    def approvals(self) -> list[Approval]:
        """The approvals that are in force, of pairs that no user meets yet."""
        return [
            Approval(
                pair=self._current(entry.event.pair),
                person=self._store.get_record(entry.event.person, approvals.Signature).name,
                time=entry.time,
            )
            for entry in approvals.in_force(self._store)
            if self(entry.event.pair) not in ("live", "in a canary")
        ]

    def approval_of(self, pair: str) -> Approval | None:
        return next((each for each in self.approvals if each.pair == self._current(pair)), None)

    @property
    def restorable(self) -> list[str]:
        """Lists the former releases: those that stand, the latest first, then the undone ones."""
        former = [*reversed(self.line.standing), *reversed(self.line.rolled_back)]
        return [pair for pair in dict.fromkeys(former) if pair != self.live]

    @property
    def just_undone(self) -> str:
        """Returns the pair that was live until a rollback, if `live` has not moved since."""
        last = self._store.history.live_changes()[-1]
        if isinstance(last.event, RollbackEvent) and last.seq not in self.line.restores:
            return self._current(last.event.from_)
        return ""

    def release_on(self, verdict: str) -> ReleaseEvent | None:
        """Returns the latest release that rests on what this verdict measured.

        An approval gives a second verdict on the same measurement, and the release names that one.
        """
        return self._released_runs.get(self.verdicts[verdict].measurement)

    def verdict_of(self, generation: GenerationEvent) -> VerdictSummary | None:
        """Returns the verdict that released a generation's pair, or else the latest on it."""
        if generation.change == "none":
            return None
        pair = self._scored_as(generation.pair)
        latest = self._last_sealed.get(pair) or self.verdicts.get(generation.verdict or "")
        return self.released_by(pair) or latest

    def released_by(self, pair: str) -> VerdictSummary | None:
        """Returns the verdict of a pair's latest release."""
        release = self._last_release.get(pair)
        return self.verdicts.get(release.verdict) if release else None

    def measured(self, pair: str) -> VerdictSummary | None:
        """Returns the latest verdict that scored a pair on either side. Sealed comes before dev."""
        scored = (each for each in reversed(self.verdicts.values()) if each.scores)
        own = [each for each in scored if pair in (each.pair, each.against)]
        return max(own, key=lambda each: each.basis == "sealed", default=None)

    def estimate(self, verdict: VerdictSummary | None, pair: str) -> ScoreEstimate | None:
        """Returns a pair's score in a verdict, with its interval."""
        if verdict is None:
            return None
        scores = stored_verdict_scores(self._store, verdict.name)
        wanted = self._scored_as(pair)
        return next((s for name, s in scores.items() if self._scored_as(name) == wanted), None)

    def gains_since_first(self) -> list[PairedGain]:
        """Returns the live pair's gain over g0, if both have ever run the same tasks.

        Otherwise it returns the gain of each release between them, which cannot be added up.
        """
        own = (v for v in reversed(self.verdicts.values()) if v.pair == self.live != self.first)
        if direct := [gain for verdict in own if (gain := verdict.gain_over(self.first))]:
            return [max(direct, key=lambda gain: gain.on == "sealed")]
        steps, pair, releases = [], self.live, dict(self._last_release)
        while pair != self.first and (release := releases.pop(pair, None)):
            steps.append(self.verdicts.get(release.verdict))
            pair = self._scored_as(release.from_)
        return [step.scores for step in reversed(steps) if step and step.scores]

    def _scored_as(self, pair: str) -> str:
        """Returns the pair that holds this one's scores: its successor, if it only lost text."""
        return pair if self.is_erased(pair) else self._current(pair)

    @cached_property
    def _erased(self) -> set[str]:
        found, history = set[str](), self._store.history
        judged = history.entries(InitEvent, VerdictEvent)
        for erasure in reversed(history.erasures()):
            unlike = found | {each.event.pair for each in judged if each.seq < erasure.seq}
            blobs = erasure.event.blobs
            drops_adapters = None in blobs.values()  # All else has a successor.
            found |= {old for old, new in blobs.items() if drops_adapters or new in unlike}
        return found

    @cached_property
    def _earned(self) -> dict[str, VerdictSummary]:
        """By pair. A later run on sealed tasks, or a failure, takes back what it had earned."""
        last = {
            v.pair: v
            for v in self.verdicts.values()
            if v.against == self.live and (v.earned or v.outcome == "fail" or v.is_for_release)
        }
        return {pair: v for pair, v in last.items() if v.earned and not self.is_erased(pair)}

    @cached_property
    def _last_sealed(self) -> dict[str, VerdictSummary]:
        return {v.pair: v for v in self.verdicts.values() if v.is_for_release}

    @cached_property
    def _released_runs(self) -> dict[str, ReleaseEvent]:
        known = (event for event in self._releases if event.verdict in self.verdicts)
        return {self.verdicts[event.verdict].measurement: event for event in known}
