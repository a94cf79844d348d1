"""Runs a model behind an OpenAI-compatible endpoint as an executor, and tracks its identity."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

from pawl.backends.endpoint import fingerprint
from pawl.backends.endpoint.client import EndpointClient
from pawl.backends.endpoint.fingerprint import (
    Fingerprint,
    ModelNames,
    Round,
    is_same_family,
    other_model_error,
)
from pawl.backends.endpoint.reply import DECLINED, DIALECT
from pawl.backends.endpoint.request import ChatRequest, build_request
from pawl.backends.endpoint.spending import requests
from pawl.backends.endpoint.thinking import ThinkingClient
from pawl.backends.endpoint.workarounds import NO_TEMPERATURE
from pawl.backends.transport import RequestPool
from pawl.core.digests import digest
from pawl.core.episodes import Step
from pawl.core.errors import InputError, OutageError, RefusedError, ReplyError
from pawl.core.executors import BaseExecutor, Capabilities, Executor, ExecutorIdentity, Prompt
from pawl.core.progress import Progress
from pawl.store.events import ProbesEvent
from pawl.store.store import Store

_MAX_NOTES_OF_OTHER_MODELS = 20
_DECLINED_NOTE = (
    "or its provider's filter declines some tasks. Each is scored as a refusal to answer"
)
# Every model of theirs takes the setting, and some think only when it is set.
_THINK_ON_REQUEST = ("claude", "openrouter")


class KnownModel(Protocol):
    """What an executor needs to know of the model behind its endpoint."""

    @property
    def is_measured(self) -> bool:
        """Whether the identity was asked for, as it is before any reply is scored or cached."""

    def identity(self) -> ExecutorIdentity: ...

    def check_identity(self) -> ExecutorIdentity: ...

    def answers_as(self, reported: str) -> bool:
        """Says whether a reply that names `reported` is this model's."""


class EndpointExecutor(BaseExecutor):
    """Sends prompts to one model at an endpoint, and shows their cost before the first leaves."""

    def __init__(
        self, client: EndpointClient, model: str, known: KnownModel, notes: Progress
    ) -> None:
        self._client, self._model, self.known, self._notes = client, model, known, notes
        self._others_noted: set[str] = set()
        self._to_note: set[str] = set()
        self._noted: set[str] = set()
        self._thinking = ThinkingClient(client, known.answers_as)
        self._pool = RequestPool(self._send, client.settings.concurrency)
        self._has_announced = False
        self._expected = 0
        """The size of the batch that is about to be submitted."""

    @property
    def identity(self) -> ExecutorIdentity:
        return self.known.identity()

    @property
    def dialect(self) -> Capabilities:
        """Says what the model takes, as far as the endpoint has shown it yet."""
        settings = self._client.settings
        plain = ChatRequest(settings.extra | {"model": self._model})
        refused = NO_TEMPERATURE in self._client.learned.get(plain.mode, ())
        return replace(
            DIALECT,
            takes_temperature=not refused and "temperature" not in settings.omit,
            thinking="optional" if settings.provider_name in _THINK_ON_REQUEST else "none",
        )

    def check_identity(self) -> ExecutorIdentity:
        return self.known.check_identity()

    def expect_requests(self, count: int) -> None:
        self._expected = count

    def submit(self, prompt: Prompt) -> int:
        if prompt.adapter is not None:
            raise InputError(
                f"the endpoint {self._client.name!r} cannot run an adapter of this workspace",
                mend="Serve the adapter there, and give its name as the model.",
            )
        self._client.tally(self._model).asked += 1
        return self._pool.submit(build_request(prompt, self._model, self._client.settings))

    def cancel(self, ticket: int) -> None:
        self._pool.cancel(ticket)

    def advance(self) -> list[tuple[int, Step | OutageError]]:
        if self._pool.waiting:
            self._announce()
        finished: list[tuple[int, Step | OutageError]] = []
        for ticket, result in self._pool.advance():
            if isinstance(result, _Rejected):
                error = result.error
                raise ReplyError(ticket, error.cause, mend=error.mend) from error
            if isinstance(result, Step) and result.other_model:
                result = self._from_other_model(result)
            finished.append((ticket, result))
        for note in sorted(self._to_note - self._noted):
            self._noted.add(note)
            self._notes.note(f"{self._model} {note}.")
        return finished

    def _announce(self) -> None:
        """Tells the user of the waiting requests, as far as no estimate has."""
        client, waiting, expected = self._client, len(self._pool.waiting), self._expected
        tally, self._expected = client.tally(self._model), 0
        if self._has_announced and not (expected or client.tallies.is_counting):
            tally.cover(tally.so_far)  # Turns that are served one by one get a single note.
            return
        is_again = self._has_announced and not expected
        total = max(tally.asked, tally.sent + waiting) + max(0, expected - waiting)
        if more := tally.cover(total, spare=is_again or tally.is_estimated):
            bodies = [request.body for request in self._pool.waiting.values()]
            cost = client.cap.forecast(bodies, more, "more " * (is_again or tally.is_estimated))
            self._notes.note(f"Sending to {self._model} at {client.settings.url}: {cost}")
        self._has_announced = True

    def _from_other_model(self, step: Step) -> Step | OutageError:
        """Handles a reply from a gateway's fallback model, which may be served but never scored."""
        error = other_model_error(self._client.name, self._model, step.other_model)
        if (
            step.other_model not in self._others_noted
            and len(self._others_noted) < _MAX_NOTES_OF_OTHER_MODELS
        ):
            self._others_noted.add(step.other_model)
            self._notes.note(str(error))
        return error if self.known.is_measured else step

    def _send(self, request: ChatRequest, cancelled: threading.Event) -> "Step | _Rejected":
        try:
            step = self._thinking.complete(request, cancelled)
        except InputError as error:
            return _Rejected(error)
        self._to_note |= {each.note for each in self._client.learned[request.mode] if each.note}
        if step.text.startswith(DECLINED):
            # It must not pass for a written task, a summary or what a simulated user says.
            if request.is_auxiliary:
                raise RefusedError(f"The provider of {self._model} declined a request.")
            if self.known.is_measured:
                self._to_note.add(_DECLINED_NOTE)
        return step


class _Rejected(NamedTuple):
    """A request stopped by its key or the cap. That ends a rollout, but only one served turn."""

    error: InputError


class EndpointModel:
    """One model at an endpoint. Its fingerprints are kept in the ledger, to notice a change."""

    def __init__(
        self, client: EndpointClient, model: str, store: Store, progress: Progress
    ) -> None:
        self._client, self._model, self._store, self._progress = client, model, store, progress
        settings = client.settings
        named = [settings.url, model, settings.extra, settings.omit, fingerprint.PROBES]
        self.name = digest(named + ([settings.provider] if settings.provider else []))
        self.is_measured = False
        self._aliases = settings.aliases.get(model, ())
        self._names: ModelNames | None = None
        self.executor = self.another_executor()

    probes_in_a_round = len(fingerprint.PROBES)

    def announce(self, counts: Mapping[str, int], *, read: float, written: float) -> None:
        """Tells the user of the requests ahead, by purpose, unless an estimate covers them."""
        client, tally = self._client, self._client.tally(self._model)
        ahead, sent = sum(counts.values()), tally.so_far * client.tallies.is_counting
        if tally.cover(tally.so_far + ahead) or not tally.is_estimated:
            parts = [f"{count:,} for {purpose}" for purpose, count in counts.items()]
            parts += [f"{sent:,} sent already"] if sent else []
            self._progress.note(
                f"Estimate for {self._model} at {client.settings.url}: up to "
                f"{requests(sent + ahead)} ({', '.join(parts)}). "
                + client.cap.price(self._model, read, written)
            )
        tally.is_estimated = True

    def runs(self, executor: Executor) -> bool:
        return isinstance(executor, EndpointExecutor) and executor.known is self

    def another_executor(self) -> Executor:
        """Makes an executor with tickets of its own, which can work beside the others."""
        return EndpointExecutor(self._client, self._model, self, self._progress)

    def identity(self) -> ExecutorIdentity:
        """Returns the identity, after probing the model if this process has not yet.

        It includes the number of changes seen, so an old identity never comes back.
        """
        if not self.is_measured:
            self._probe()
        return self._named(f"endpoint-{self.name[:12]}-{len(self.fingerprints())}")

    def check_identity(self) -> ExecutorIdentity:
        """Probes the model now. If it does not answer, the identity names no engine."""
        try:
            self._probe()
        except OutageError as error:
            self._progress.note(str(error))
            return self._named("")
        return self.identity()

    def answers_as(self, reported: str) -> bool:
        """Says whether a reply that names `reported` is from the model that was last probed."""
        if self._names and self._names.answers(reported):
            return True
        if self.is_measured:
            return False
        # A server never probes, and another process may have found a new version meanwhile.
        known = self.fingerprints()
        self._names = self._names_in(self._rounds(known)) if known else None
        return self._names is None or self._names.answers(reported)

    def _named(self, engine: str) -> ExecutorIdentity:
        return ExecutorIdentity(
            base=self._model, tokenizer="", template="", dtype=None, engine=engine
        )

    def _probe(self) -> None:
        """Asks one round of probes, and more only if it looks unlike the stored fingerprint."""
        known = self.fingerprints()
        self._announce_probes(1 if known else fingerprint.ROUNDS)
        old = self._rounds(known)
        new = [self._ask(old)]
        if not old or not fingerprint.looks_the_same(old, new[0]):
            if old:
                self._announce_probes(fingerprint.ROUNDS - 1)
            new += [self._ask(old) for _ in range(fingerprint.ROUNDS - 1)]
            if not old or fingerprint.has_changed(old, new):
                self._record(Fingerprint(version=1, rounds=tuple(new)), known)
                old = tuple(new)
        self._names, self.is_measured = self._names_in(old), True

    def _ask(self, old: Sequence[Round]) -> Round:
        """Asks one round of probes. Raises `OutageError` if a fallback answered most of it."""
        samples, names = fingerprint.ask_probes(self._client, self._model), self._names_in(old)
        others = [sample.model for sample in samples if not names.may_become(sample.model)]
        if old and len(others) > len(samples) / 2:
            raise other_model_error(self._client.name, self._model, others[0])
        return samples

    def _rounds(self, known: list[str]) -> tuple[Round, ...]:
        return self._store.get_record(known[-1], Fingerprint).rounds if known else ()

    def _names_in(self, rounds: Sequence[Round]) -> ModelNames:
        reported = (sample.model for samples in rounds for sample in samples)
        return ModelNames.from_probes(self._model, reported, self._aliases)

    def fingerprints(self) -> list[str]:
        """Returns the digests of the stored fingerprints, the latest last."""
        entries = self._store.history.entries(ProbesEvent)
        return [entry.blobs[0] for entry in entries if entry.event.served == self.name]

    def _record(self, fingerprint: Fingerprint, known: list[str]) -> None:
        if self.fingerprints() == known:  # Else another process has just seen the same.
            blob = self._store.put_record(fingerprint)
            self._store.history.append(ProbesEvent(served=self.name), blobs=[blob])
        names = self._names_in(fingerprint.rounds).probed
        if unlike := [name for name in names if not is_same_family(name, self._model)]:
            self._progress.note(f"The endpoint answers for {self._model} as {unlike[0][:200]!r}.")
        if known:
            self._progress.note(
                f"The model behind {self._model} at {self._client.settings.url} has changed. "
                "Its cached replies will not be used again."
            )

    def _announce_probes(self, rounds: int) -> None:
        settings, tally = self._client.settings, self._client.tally(self._model)
        bodies = [request.body for request in fingerprint.probe_requests(self._client, self._model)]
        tally.asked = tally.so_far + rounds * len(bodies)
        if more := tally.cover(tally.asked):
            cost = self._client.cap.forecast(bodies, more, "more " * tally.is_estimated)
            self._progress.note(
                f"Probing {self._model} at {settings.url}, with none of your data: {cost}"
            )
        if self.is_measured:
            return
        if settings.key_variable and settings.url.startswith("http:") and not settings.is_local:
            self._progress.note(f"Warning: over http, {settings.key_variable} travels unencrypted.")
