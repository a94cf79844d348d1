"""A model behind an endpoint, and which model the probes say it is."""

from pawl.core.digests import digest
from pawl.core.errors import OutageError
from pawl.core.executors import Executor, ExecutorIdentity
from pawl.core.progress import Progress
from pawl.engine.endpoint import drift, probes
from pawl.engine.endpoint.client import Client
from pawl.engine.endpoint.executor import EndpointExecutor
from pawl.engine.endpoint.probes import Fingerprint
from pawl.store.store import Store


class Served:
    def __init__(self, client: Client, model: str, store: Store, progress: Progress) -> None:
        self._client, self._model, self._store, self._progress = client, model, store, progress
        settings = client.settings
        self._name = digest([settings.url, model, settings.extra, settings.omit, probes.PROBES])
        self._checked = False
        self.executor = self.another_executor()

    def another_executor(self) -> Executor:
        return EndpointExecutor(self._client, self._model, self.identity, self._progress)

    def identity(self) -> ExecutorIdentity:
        """Probed once in a process. The count of changes only grows, so no identity comes back."""
        if not self._checked:
            self._probe()
        return self._named(f"endpoint-{self._name[:12]}-{len(self._fingerprints())}")

    def check(self) -> ExecutorIdentity:
        """Probes now. With no answer the identity names no engine, and the gate says `invalid`."""
        try:
            self._probe()
        except OutageError as error:
            self._progress.note(str(error))
            return self._named("")
        return self.identity()

    def _named(self, engine: str) -> ExecutorIdentity:
        return ExecutorIdentity(
            base=self._model, tokenizer="", template="", dtype=None, engine=engine
        )

    def _probe(self) -> None:
        known = self._fingerprints()
        if not self._checked:
            self._announce(1 if known else probes.ROUNDS)
        old = self._store.get_record(known[-1], Fingerprint).rounds if known else ()
        new = [probes.ask(self._client, self._model)]
        if not old or not drift.looks_the_same(old, new[0]):
            new += [probes.ask(self._client, self._model) for _ in range(probes.ROUNDS - 1)]
            if not old or drift.has_changed(old, new):
                self._record(Fingerprint(version=1, rounds=tuple(new)), known)
        self._checked = True

    def _fingerprints(self) -> list[str]:
        entries = self._store.ledger.entries("probes")
        return [entry.blobs[0] for entry in entries if entry.body["served"] == self._name]

    def _record(self, fingerprint: Fingerprint, known: list[str]) -> None:
        if self._fingerprints() == known:  # Else another process has just seen the same.
            blob = self._store.put_record(fingerprint)
            self._store.ledger.append("probes", {"served": self._name}, blobs=[blob])
        if known:
            self._progress.note(
                f"The model behind {self._model} at {self._client.settings.url} has changed. "
                "What it answered before is not used again."
            )

    def _announce(self, rounds: int) -> None:
        settings = self._client.settings
        bodies = probes.bodies(self._client, self._model)
        cost = self._client.budget.forecast(bodies, rounds * len(bodies))
        self._progress.note(
            f"Probing {self._model} at {settings.url}, with none of your data: {cost}"
        )
        if settings.key_variable and settings.url.startswith("http:") and not settings.is_local:
            self._progress.note(f"Warning: over http, {settings.key_variable} travels unencrypted.")
