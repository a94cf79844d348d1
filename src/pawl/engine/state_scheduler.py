"""Schedules sequences that each have a state of their own. It has no tensors.

A recurrent state cannot be wound back, so a prefix is shared only if its state was kept on the way.
A tree of recent prompts shows where they part. A sequence stops at each such fork, and leaves a
snapshot there for the others to start from.
"""

import sys
from collections import OrderedDict, deque
from dataclasses import dataclass, field, replace

from pawl.engine.model_cache import State, StateBatch, StateLayout, StateSpan
from pawl.engine.prefix_cache import PrefixCache
from pawl.engine.scheduler import Sequence

_REMEMBERED_TOKENS = 65536
# A snapshot must spare at least this many tokens, since it costs a pass and a copy.
_LEAST_SHARED = 16
# Fewer tokens than this go in beside the other rows' single ones, and take no pass of their own.
_LEAST_CHUNK = 8
# Recurrent kernels pad a chunk to whole blocks, so a short one costs as much as this many tokens.
_CHUNK_COST = 16
# Rows shorter than this may run together. Longer ones are padded to twice their length at most.
_SHORT = 512


@dataclass(eq=False)
class _Running:
    sequence: Sequence
    state: State = field(default_factory=State)
    turn: int = 0
    """The number of its last pass."""


class StateScheduler:
    """Admits sequences in order while their states fit `memory`, and runs like ones together.

    Room for a sequence's longest reply is set aside when it is admitted, so none is preempted.
    Snapshots have the rest, which is a quarter or more unless one sequence alone needs it.
    """

    def __init__(self, layout: StateLayout, memory: int, *, max_rows: int, max_tokens: int) -> None:
        self._layout, self._memory = layout, memory
        self._max_rows, self._max_tokens = max_rows, max_tokens
        self._waiting: deque[Sequence] = deque()
        self._running: dict[Sequence, _Running] = {}
        self._prompts = PrefixCache(sys.maxsize, keep=_REMEMBERED_TOKENS)
        # Both are by the slot of a prefix's last token in `_prompts`.
        self._forks: set[int] = set()
        self._snapshots: OrderedDict[int, State] = OrderedDict()
        self._turn = 0

    @property
    def capacity(self) -> int:
        """The length of the longest sequence that fits."""
        room, each = self._memory - self._layout.fixed_bytes, self._layout.token_bytes
        return 0 if room < 0 else room // each if each else sys.maxsize

    def add(self, sequence: Sequence) -> None:
        self._waiting.append(sequence)

    def remove(self, sequence: Sequence) -> None:
        self._prompts.release(sequence.slots)
        if not self._running.pop(sequence, None):
            self._waiting.remove(sequence)

    def restart(self) -> None:
        """Requeues every sequence after a pass that failed, whose states may be half written."""
        for sequence in reversed(self._running):
            self._prompts.release(sequence.slots)
            self._waiting.appendleft(sequence)
        self._running.clear()
        self._snapshots.clear()

    def narrow(self, longest: int) -> bool:
        """Halves the passes, and the memory down to `longest` tokens. False if neither shrinks."""
        before = (self._max_tokens, self._memory)
        self._max_rows = max(1, self._max_rows // 2)
        self._max_tokens = min(self._max_tokens, max(16, self._max_tokens // 2))
        self._memory = max(self._memory // 2, self._layout.bytes_for(longest))
        return (self._max_tokens, self._memory) != before

    def schedule(self) -> tuple[StateBatch, list[Sequence]]:
        """Returns the next batch, and the sequences that get logits from it, in their order."""
        self._take_snapshots()
        self._admit()
        self._evict()
        widths = self._widths()
        # Whichever has waited longest runs, with all that are like it.
        queue = sorted(widths, key=lambda row: row.turn)
        kind = self._kind(queue[0], widths[queue[0]])
        rows = [row for row in queue if self._kind(row, widths[row]) == kind]
        if min(widths[row] for row in rows) > 1 or not self._layout.joins:
            room = self._max_tokens // max(widths[queue[0]], _CHUNK_COST)
            rows = rows[: max(1, room) if self._layout.joins else 1]
        width = min(widths[row] for row in rows)
        rows.sort(key=lambda row: (row.sequence.adapter or "", row.sequence.ticket))
        self._turn += 1
        batch, ready = StateBatch([], []), []
        for n, row in enumerate(rows):
            sequence, start, row.turn = row.sequence, row.state.length, self._turn
            tokens = sequence.tokens[start : start + width]
            batch.spans.append(StateSpan(sequence.adapter, tokens, row.state))
            if start + width == len(sequence.tokens):
                batch.wanted.append(n)
                ready.append(sequence)
        return batch, ready

    def _kind(self, row: _Running, width: int) -> tuple[object, ...]:
        """Returns what the rows of one batch have in common."""
        length = row.state.length
        adapter = None if self._layout.mixes_adapters else row.sequence.adapter
        sizes = (width // _LEAST_CHUNK).bit_length(), (length // _SHORT).bit_length()
        whole = 0 if self._layout.chunks else width
        return length > 0, adapter, whole, *sizes

    def _widths(self) -> dict[_Running, int]:
        """Returns how many tokens each row can run now. Of those before one fork, one runs."""
        widths: dict[_Running, int] = {}
        claimed: set[int] = set()
        for row in sorted(self._running.values(), key=lambda row: -row.state.length):
            slots, start, end = row.sequence.slots, row.state.length, len(row.sequence.tokens)
            ahead = range(max(start, self._shares_from(row.sequence)), len(slots))
            fork = next((n for n in ahead if slots[n] in self._forks), None)
            if fork is not None:
                if slots[fork] in claimed:
                    continue
                claimed.add(slots[fork])
                end = fork + 1
            if self._layout.chunks:
                widths[row] = min(end - start, self._max_tokens)
            else:
                widths[row] = 1 if start else end
        return widths

    def _shares_from(self, sequence: Sequence) -> int:
        """Returns the first position at which a snapshot is of use to a sequence.

        If what follows a snapshot must run token by token, only one near the prompt's end is.
        """
        return 0 if self._layout.chunks else len(sequence.slots) * 4 // 5

    def _admit(self) -> None:
        reserved = self._reserved()
        while self._waiting and len(self._running) < self._max_rows:
            reserved += self._layout.bytes_for(self._waiting[0].limit)
            if self._running and reserved > self._memory * 3 // 4:
                return
            sequence = self._waiting.popleft()
            self._note_prompt(sequence)
            self._running[sequence] = _Running(sequence, self._use_snapshots(sequence))

    def _note_prompt(self, sequence: Sequence) -> None:
        """Adds a prompt to the tree, and marks the fork where it leaves the earlier ones."""
        # The last token is left out: it has to run for its logits.
        slots, end = sequence.slots, sequence.prompt_tokens - 1
        self._prompts.match(sequence.adapter, sequence.tokens, slots, end)
        shared = len(slots)
        if shared >= _LEAST_SHARED and self._forks.isdisjoint(slots[-_LEAST_SHARED:]):
            self._forks.add(slots[-1])
        self._prompts.grow(sequence.adapter, sequence.tokens, slots, end)
        for slot in self._forks.intersection(slots[shared:]):  # It stood for another prefix.
            self._forks.remove(slot)
            self._snapshots.pop(slot, None)

    def _use_snapshots(self, sequence: Sequence) -> State:
        """Marks the snapshots of a prompt's prefixes as used, and returns the longest."""
        slots = sequence.slots[self._shares_from(sequence) :]
        kept = [slot for slot in slots if slot in self._snapshots]
        for slot in reversed(kept):  # A shorter prefix serves more prompts, and is evicted later.
            self._snapshots.move_to_end(slot)
        return replace(self._snapshots[kept[-1]]) if kept else State()

    def _take_snapshots(self) -> None:
        """Keeps the state of each row that has just reached a fork, and gives it to any behind."""
        for row in self._running.values():
            slots, length = row.sequence.slots, row.state.length
            if row.turn != self._turn or not 0 < length <= len(slots):
                continue
            if (fork := slots[length - 1]) not in self._forks:
                continue
            self._snapshots[fork] = row.state.snapshot()
            self._use_snapshots(row.sequence)
            for sequence, other in self._running.items():
                behind = max(other.state.length, self._shares_from(sequence)) < length
                if behind and fork in sequence.slots[length - 1 : length]:
                    other.state = row.state.snapshot()

    def _evict(self) -> None:
        sizes = (self._layout.bytes_for(state.length) for state in self._snapshots.values())
        excess = self._reserved() + sum(sizes) - self._memory
        while excess > 0 and self._snapshots:
            excess -= self._layout.bytes_for(self._snapshots.popitem(last=False)[1].length)

    def _reserved(self) -> int:
        return sum(self._layout.bytes_for(sequence.limit) for sequence in self._running)
