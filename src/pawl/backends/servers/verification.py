"""Checks that a server really runs the pair's base and adapters.

A model's fingerprint is its top log-probabilities after a few fixed prompts. The server's must be
near the embedded engine's for the same base, and each adapter must change it.

The limits allow for quantisation, so a light fine-tune of the base can pass for the base. The
distances have been measured from SmolLM2-135M alone.
"""

import math
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from statistics import fmean
from typing import TYPE_CHECKING, Literal, TypeVar

from pawl.backends.servers.protocol import (
    InferenceServer,
    OtherModelError,
    ServerInfo,
    ServerLostError,
    TopLogprobs,
)
from pawl.backends.settings import ServerSettings
from pawl.backends.transport import Retrier, StatusError
from pawl.core.digests import digest, short
from pawl.core.errors import InputError
from pawl.core.messages import user
from pawl.core.progress import Progress
from pawl.core.record import Record
from pawl.engine.chat import ChatTokenizer
from pawl.store.events import ProbesEvent
from pawl.store.store import Store

if TYPE_CHECKING:
    from pawl.engine.engine import Engine

_PROBES = (
    "Name a colour.",
    "Finish this line: The last tram had gone, and",
    "What would a badger put on a shopping list?",
    "Nenne ein schönes Wort.",
    "def merge(a, b):",
    "17 + 26?",
)
_REFERENCE_TOP = 50

# In nats. benchmarks/servers.py measures how far quantising moves a model.
OTHER_MODEL = 0.5
ALTERED = 0.1
_LEAST_EFFECT = 0.002
_ABOVE_NOISE = 3

T = TypeVar("T")


class LogprobFingerprint(Record):
    """A model's top log-probabilities after each probe."""

    version: Literal[1]
    odds: tuple[TopLogprobs, ...]


def server_fingerprint(
    server: InferenceServer, chat: ChatTokenizer, adapter: str | None
) -> LogprobFingerprint:
    return LogprobFingerprint(
        version=1, odds=tuple(server.top_logprobs(ids, adapter) for ids in _prompts(chat))
    )


def engine_fingerprint(engine: "Engine") -> LogprobFingerprint:
    odds = engine.top_logprobs(_prompts(engine.chat), _REFERENCE_TOP)
    return LogprobFingerprint(version=1, odds=tuple(odds))


def distance(found: LogprobFingerprint, known: LogprobFingerprint) -> float:
    """Returns the mean difference in log-probability, weighted by the found tokens' probability."""

    def at(ours: TopLogprobs, theirs: TopLogprobs) -> float:
        floor = min(theirs.values())
        gaps = [abs(value - theirs.get(token, min(floor, value))) for token, value in ours.items()]
        return fmean(gaps, [math.exp(value) for value in ours.values()])

    return fmean(at(*each) for each in zip(found.odds, known.odds, strict=True))


def has_effect(
    adapted: LogprobFingerprint, base: LogprobFingerprint, again: LogprobFingerprint
) -> bool:
    """Says whether an adapter moves the fingerprint by more than the server's own noise.

    `base` and `again` are two fingerprints of the bare base, which differ by that noise.
    """
    effect = max(distance(adapted, base), distance(base, adapted))
    return effect > max(_LEAST_EFFECT, _ABOVE_NOISE * distance(again, base))


def _prompts(chat: ChatTokenizer) -> list[list[int]]:
    return [chat.prompt_ids([user(text)], ()) for text in _PROBES]


@dataclass(frozen=True)
class ServerIdentity:
    """Names the server that runs one base, and records in the ledger each time that it changes."""

    store: Store
    title: str
    base: str
    model: str
    reference: Callable[[], LogprobFingerprint]
    """Gives the embedded engine's fingerprint of the base."""
    other_bases: Callable[[], Iterable[LogprobFingerprint]]
    """The same, for the workspace's other bases. A new revision may be close to the old."""
    progress: Progress

    def name(self, info: ServerInfo, fingerprint: LogprobFingerprint) -> str:
        """Returns the `engine` of the executor's identity. Raises `OtherModelError`.

        It includes the number of changes seen, so an old identity never comes back.
        """
        served = digest([info.engine, self.base])
        entries = self.store.history.entries(ProbesEvent)
        known = [entry.blobs[0] for entry in entries if entry.event.served == served]
        last = self.store.get_record(known[-1], LogprobFingerprint) if known else None
        if last is None or distance(fingerprint, last) > ALTERED:
            self._check(fingerprint)
            known.append(self.store.put_record(fingerprint))
            self.store.history.append(ProbesEvent(served=served), blobs=known[-1:])
            if last is not None:
                self.progress.note(
                    f"{self.title} has changed. Its cached replies will not be used again."
                )
        return f"{info.engine}-{len(known)}"

    def _check(self, fingerprint: LogprobFingerprint) -> None:
        apart = distance(fingerprint, self.reference())
        found = f"its log-probabilities are {apart:.2f} from those of {self.model}"
        nearer = (distance(fingerprint, other) < apart for other in self.other_bases())
        if apart > OTHER_MODEL or any(nearer):
            raise OtherModelError(
                f"{self.title} does not run the base {short(self.base)}: {found}",
                mend=f"Start it with {self.model}. If it has that, quantise it less.",
            )
        if apart > ALTERED:
            self.progress.note(f"The model of {self.title} seems quantised or altered: {found}.")


@dataclass
class Verified:
    """What has been checked of a server since it was last lost."""

    info: ServerInfo
    engine: str
    base: LogprobFingerprint
    adapters: set[str] = field(default_factory=set)


class ServerVerifier:
    """Verifies a server before it is used, and again whenever it was lost. Threads may share it."""

    def __init__(
        self,
        settings: ServerSettings,
        server: InferenceServer,
        chat: ChatTokenizer,
        identify: Callable[[ServerInfo, LogprobFingerprint], str],
    ) -> None:
        """`identify` names the engine, and raises if the base is not the one that it should be."""
        self.settings, self.server, self.chat, self._identify = settings, server, chat, identify
        self._lock = threading.Lock()
        self._verified: Verified | None = None
        mend = "`pawl doctor` checks it."
        self._retrier = Retrier(settings.retries, open_after=1, eager=True, mend=mend)

    def ensure(self, adapters: Iterable[str | None] = ()) -> Verified:
        """Verifies the base, and loads and verifies these adapters, unless that has been done."""
        needed = [adapter for adapter in dict.fromkeys(adapters) if adapter]
        if (verified := self._verified) and verified.adapters.issuperset(needed):
            return verified
        with self._lock:
            if (verified := self._verified) is None:
                info, base = self.server.describe(), self._first_probe()
                verified = self._verified = Verified(info, self._identify(info, base), base)
            if new := [adapter for adapter in needed if adapter not in verified.adapters]:
                self.server.load(new)
                # Against an older fingerprint, any change of the server would pass for an effect.
                again = self._probe(None)
                if distance(again, verified.base) > ALTERED:
                    raise ServerLostError(f"{self.settings.title} no longer computes as it did")
                for adapter in new:
                    self._verify_adapter(adapter, verified, again)
            return verified

    def invalidate(self) -> None:
        """Forgets what was verified, so that the next use checks it all again."""
        self._verified = None

    def with_retries(self, work: Callable[[], T], ended: threading.Event | None = None) -> T:
        """Calls `work` again while the server is lost, verifying it anew each time."""

        def attempt(tries: int) -> T:
            before = self._verified
            try:
                return work()
            except ServerLostError:
                if (
                    before is None or before is self._verified
                ):  # Else another has verified it since.
                    self.invalidate()
                raise

        return self._retrier.run(attempt, ended or threading.Event())

    def _first_probe(self) -> LogprobFingerprint:
        try:
            return self._probe(None)
        except StatusError as error:
            if error.status != 400:
                raise
            # As for ids past the end of its vocabulary.
            cause = f"{self.settings.title} does not take the base's tokens: {error.excerpt}"
            raise OtherModelError(cause, mend="Start it with the pair's base.") from error

    def _verify_adapter(self, adapter: str, verified: Verified, again: LogprobFingerprint) -> None:
        if not has_effect(self._probe(adapter), again, verified.base):
            raise InputError(
                f"the adapter {short(adapter)} has no effect on {self.settings.title}, so the base "
                "would answer in its name",
                mend="The server may not support LoRA on these layers: see its log. If the "
                "adapter has learnt next to nothing, run the pair without [server].",
            )
        verified.adapters.add(adapter)

    def _probe(self, adapter: str | None) -> LogprobFingerprint:
        return server_fingerprint(self.server, self.chat, adapter)
