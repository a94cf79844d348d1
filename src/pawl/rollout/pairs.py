"""Loads stored pairs as mixtures that can answer, and caches the embeddings that they use."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from pawl.core.digests import digest, short
from pawl.core.executors import Capabilities, Embedder
from pawl.core.harness import Equipment, Harness, ModelRef, Specialist
from pawl.core.pairs import Pair
from pawl.harness.diff import diff_harness
from pawl.harness.hcp.storage import dump_hcp, load_hcp
from pawl.store.cache import Cache
from pawl.store.store import Store

# Commands that only read pairs must start fast, so the agent and numpy are imported late.
if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from pawl.agent.routing.router import HeadCache
    from pawl.agent.session import Mixture


class Pairs:
    """Reads and writes the pairs in a store, by digest."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._harness = lru_cache(maxsize=8)(lambda digest: load_hcp(store.get(digest)))

    def put(self, base: str, harness: Harness, adapters: dict[str, str]) -> str:
        """Stores a pair, and returns its digest."""
        named = self._store.put(dump_hcp(harness))
        own = {name: adapters[name] for name in sorted(adapters) if name in harness.names}
        pair = Pair(base=base, harness=named, adapters=own)
        return self._store.put_record(pair)

    def get(self, digest: str) -> Pair:
        return self._store.get_record(digest, Pair)

    def harness(self, digest: str) -> Harness:
        """Returns the harness of the pair with this digest."""
        return self._harness(self.get(digest).harness)

    def blobs(self, digest: str) -> list[str]:
        """Lists every blob that the pair needs, its own included."""
        pair = self.get(digest)
        weights = [blob for a in pair.adapters.values() for blob in self._store.adapter_blobs(a)]
        app = self._harness(pair.harness).equipment.app
        return [digest, pair.harness, *weights, *(app.data.values() if app else ())]

    def diff(self, before: str, after: str) -> list[str]:
        """Describes what changed between two pairs, a line for each change."""
        old, new = self.get(before).adapters, self.get(after).adapters
        adapters = [
            f"adapter {name}: {short(old.get(name, 'none'))} -> {short(new.get(name, 'none'))}"
            for name in old | new
            if old.get(name) != new.get(name)
        ]
        return adapters + diff_harness(self.harness(before), self.harness(after))

    def mixture(
        self,
        digest: str,
        dialect: Callable[[], Capabilities],
        embedders: Callable[[ModelRef], Embedder],
        heads: "HeadCache | None" = None,
    ) -> "Mixture":
        """Returns the pair ready to answer. Nothing is loaded until a turn needs it."""
        from pawl.agent import agent
        from pawl.agent.routing.router import Router
        from pawl.agent.session import Mixture

        def build(specialist: Specialist, adapter: str | None, equipment: Equipment) -> agent.Agent:
            checks = (way.holds for state in specialist.runbook.states for way in state.exits)
            if specialist.repl.enabled or specialist.repl.tools or any(checks):
                from pawl.sandbox.session import choose

                choose()  # With no sandbox, refuse before the first call of the model.
            return agent.Agent(specialist, adapter, dialect(), embedders, equipment)

        harness = self.harness(digest)
        return Mixture(harness, self.get(digest).adapters, Router(harness, embedders, heads), build)


_caching = ContextVar("caching", default=True)


@contextmanager
def uncached_embeddings() -> Iterator[None]:
    """Keeps new vectors out of the cache. A user's would outlive the erasure of their words."""
    before = _caching.set(False)
    try:
        yield
    finally:
        _caching.reset(before)


class CachedEmbedder:
    """An embedder that computes each text's vector once."""

    def __init__(self, name: str, load: Callable[[], Embedder], vectors: Cache) -> None:
        """`load` is called only when a text is new."""
        self._name = name
        self._load = cache(load)
        self._vectors = vectors

    def embed(self, texts: Sequence[str]) -> "NDArray[np.float32]":
        import numpy as np

        keys = {text: digest([self._name, text]) for text in texts}
        found = {text: data for text, key in keys.items() if (data := self._vectors.get(key))}
        if new := [text for text in keys if text not in found]:
            for text, vector in zip(new, self._load().embed(new), strict=True):
                found[text] = vector.astype("<f4").tobytes()
                if _caching.get():
                    self._vectors.put(keys[text], found[text])
        return np.stack([np.frombuffer(found[text], "<f4") for text in texts])
