"""Tracks which slot of the KV cache holds which token, so that prefixes are shared."""

from collections import OrderedDict
from collections.abc import Sequence

# A token is named by its parent's slot. A first token has no parent, and is named by its adapter.
_Edge = tuple[int | str | None, int]


class PrefixCache:
    """A tree of tokens with one slot for each node, and one root for each adapter.

    A sequence holds every slot on its path and lets go from the end. So a node always falls idle
    before its parent does, and the oldest idle node is a leaf that can be evicted.
    """

    def __init__(self, capacity: int, *, keep: int | None = None) -> None:
        """`keep` bounds the idle slots, so that memory follows the load and not the capacity."""
        self.capacity = capacity
        self.keep = capacity if keep is None else keep
        self._slots: dict[_Edge, int] = {}
        self._edges: list[_Edge] = []
        self._holders: list[int] = []
        self._idle: OrderedDict[int, None] = OrderedDict()

    @property
    def available(self) -> int:
        return self.capacity - len(self._edges) + len(self._idle)

    def match(self, adapter: str | None, tokens: Sequence[int], path: list[int], end: int) -> None:
        """Extends `path` over the tokens that are cached already, up to `end`."""
        while len(path) < end:
            slot = self._slots.get((path[-1] if path else adapter, tokens[len(path)]))
            if slot is None:
                return
            self._idle.pop(slot, None)
            self._holders[slot] += 1
            path.append(slot)

    def grow(self, adapter: str | None, tokens: Sequence[int], path: list[int], end: int) -> None:
        """Extends a matched `path` to `end` with new slots, which the caller must then fill."""
        while len(path) < end:
            edge = (path[-1] if path else adapter, tokens[len(path)])
            if len(self._edges) < self.capacity and len(self._idle) <= self.keep:
                slot = len(self._edges)
                self._edges.append(edge)
                self._holders.append(1)
            else:
                slot, _ = self._idle.popitem(last=False)
                del self._slots[self._edges[slot]]
                self._edges[slot], self._holders[slot] = edge, 1
            self._slots[edge] = slot
            path.append(slot)

    def release(self, path: list[int]) -> None:
        """Empties `path`. Its tokens stay cached until their slots are needed."""
        while path:
            slot = path.pop()
            self._holders[slot] -= 1
            if not self._holders[slot]:
                self._idle[slot] = None
