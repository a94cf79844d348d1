"""Schedules continuous batching: which tokens of which sequences run next. It has no tensors."""

from collections import deque
from dataclasses import dataclass, field

from pawl.engine.batches import PackedBatch, TokenSpan
from pawl.engine.prefix_cache import PrefixCache

# Room left for each running sequence when another is let in, so that few are set back.
_HEADROOM = 16
LEAST_CAPACITY = 8192


@dataclass(eq=False)
class Sequence:
    ticket: int
    adapter: str | None
    tokens: list[int]
    slots: list[int] = field(default_factory=list)
    prompt_tokens: int = 0
    limit: int = 0
    """The most tokens that it can come to have."""
    continues: bool = False
    """Whether it goes on from a sequence that has just ended."""


class Scheduler:
    """Runs sequences in order of arrival. When the cache is full, the newest is preempted."""

    def __init__(
        self, cache: PrefixCache, *, max_rows: int, max_tokens: int, for_episodes: int = 0
    ) -> None:
        """The cache grows to `for_episodes` tokens once there are episodes of several steps."""
        self.cache = cache
        self.capacity = max(cache.capacity, for_episodes)
        self._for_episodes = for_episodes
        self._max_rows = max_rows
        self._max_tokens = max_tokens
        self._waiting: deque[Sequence] = deque()
        self._running: list[Sequence] = []

    def add(self, sequence: Sequence) -> None:
        """Queues a sequence. An episode's next step goes first, before its prefix is evicted."""
        if not sequence.continues:
            self._waiting.append(sequence)
            return
        self._waiting.appendleft(sequence)
        if (wanted := min(self._for_episodes, self.capacity)) > self.cache.capacity:
            self.cache.capacity = self.cache.keep = wanted

    def remove(self, sequence: Sequence) -> None:
        self.cache.release(sequence.slots)
        (self._running if sequence in self._running else self._waiting).remove(sequence)

    def restart(self) -> None:
        """Requeues every sequence after a pass that failed, whose slots were never filled."""
        self.cache = PrefixCache(min(self.capacity, self.cache.capacity), keep=self.cache.keep)
        for sequence in self._running:
            sequence.slots.clear()
        self._waiting.extendleft(reversed(self._running))
        self._running.clear()

    def narrow(self, longest: int) -> bool:
        """Halves the passes, and the cache down to `longest` tokens. False if neither shrinks.

        The smaller cache begins at the next `restart`.
        """
        before = (self._max_tokens, self.capacity)
        self._max_rows = max(1, self._max_rows // 2)
        self._max_tokens = min(self._max_tokens, max(16, self._max_tokens // 2))
        self.capacity = min(self.capacity, max(self.capacity // 2, longest, LEAST_CAPACITY))
        return (self._max_tokens, self.capacity) != before

    def schedule(self) -> tuple[PackedBatch, list[Sequence]]:
        """Returns the next batch, and the sequences that get logits from it, in their order."""
        spans: list[TokenSpan] = []
        filling: set[int] = set()
        ready: list[Sequence] = []
        turn = 0
        while len(filling) < self._max_tokens and (turn < len(self._running) or self._admit()):
            sequence = self._running[turn]
            turn += 1
            tokens, slots = sequence.tokens, sequence.slots
            self.cache.match(sequence.adapter, tokens, slots, len(tokens))
            start = len(slots)
            end = min(len(tokens), start + self._max_tokens - len(filling))
            if not self._make_room(end - start, sequence):
                break
            self.cache.grow(sequence.adapter, tokens, slots, end)
            if start == len(tokens) and slots[-1] not in filling:
                start -= 1  # All is cached, but logits are not: run the last token again.
            if start < end:
                spans.append(TokenSpan(sequence.adapter, tokens, slots[:], start))
                filling.update(slots[start:])
            if end == len(tokens):
                ready.append(sequence)
        spans.sort(key=lambda span: span.adapter or "")
        return PackedBatch(spans, [sequence.slots[-1] for sequence in ready]), ready

    def _admit(self) -> bool:
        if not self._waiting or len(self._running) >= self._max_rows:
            return False
        first = self._waiting[0]
        self.cache.match(first.adapter, first.tokens, first.slots, len(first.tokens))
        needed = len(first.tokens) - len(first.slots) + _HEADROOM * len(self._running)
        if self._running and needed > self.cache.available:
            self.cache.release(first.slots)
            return False
        self._running.append(self._waiting.popleft())
        return True

    def _make_room(self, needed: int, sequence: Sequence) -> bool:
        """Preempts sequences until `needed` slots are free. False if `sequence` was among them."""
        while needed > self.cache.available:
            newest = self._running.pop()
            self.cache.release(newest.slots)
            self._waiting.appendleft(newest)
            if newest is sequence:
                return False
        return True
