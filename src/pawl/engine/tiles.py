"""Cuts a batch's attention into a few dense products.

A tile is some queries against the union of their keys, under a mask. Sequences with a long
common prefix share a tile, so that the prefix is read once for all of them. Tiles of like shape
are padded into a stack, which is one call of the attention kernel.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from pawl.engine.batches import Span

# Costs, in units of one query against one key.
_READ = 4  # fetching a key
_CALL = 2000  # one more stack

_MAX_QUERIES = 96  # Longer spans are cut, so that early queries skip the keys after them.
_LONG_PREFIX = 64

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Stack:
    rows: Indices  # [tiles, queries]
    slots: Indices  # [tiles, keys]
    distance: Indices  # [tiles, queries, keys]: how far back the key is; negative if unseen


@dataclass(frozen=True)
class _Piece:
    slots: Indices
    first_row: int
    queries: int


@dataclass
class _Tile:
    """In tree order, each piece adds the keys that it does not share with the piece before."""

    pieces: list[tuple[_Piece, int]] = field(default_factory=list)
    queries: int = 0
    keys: int = 0

    def add(self, piece: _Piece, shared: int) -> None:
        self.pieces.append((piece, shared))
        self.queries += piece.queries
        self.keys += len(piece.slots) - shared


def plan(spans: Sequence[Span]) -> tuple[list[Stack], Indices]:
    """The stacks, and where each row of the batch is among their queries, laid end to end."""
    groups = list(_group(_tiles(spans)))
    stacks = [_stack(group) for group in groups]
    _, order = np.unique(np.concatenate([s.rows.ravel() for s in stacks]), return_index=True)
    return stacks, order


def common_past(spans: Sequence[Span]) -> int:
    """The length of the computed prefix that all spans share, or 0 if too little is shared."""
    first, last = min(span.slots for span in spans), max(span.slots for span in spans)
    pairs = zip(first[: min(span.start for span in spans)], last, strict=False)
    length = sum(a == b for a, b in pairs)
    return length if length >= _LONG_PREFIX and len(spans) > 1 else 0


def _cost(queries: int, keys: int) -> int:
    return keys * (queries + _READ)


def _pieces(spans: Sequence[Span]) -> Iterator[_Piece]:
    first_rows = np.cumsum([0] + [span.end - span.start for span in spans]).tolist()
    for n in sorted(range(len(spans)), key=lambda n: spans[n].slots):
        span, slots = spans[n], np.asarray(spans[n].slots, dtype=np.int64)
        for start in range(span.start, span.end, _MAX_QUERIES):
            end = min(span.end, start + _MAX_QUERIES)
            yield _Piece(slots[:end], first_rows[n] + start - span.start, end - start)


def _tiles(spans: Sequence[Span]) -> list[_Tile]:
    tiles: list[_Tile] = []
    for piece in _pieces(spans):
        shared = _worth_sharing(tiles[-1], piece) if tiles else 0
        if not shared:
            tiles.append(_Tile())
        tiles[-1].add(piece, shared)
    return tiles


def _worth_sharing(tile: _Tile, piece: _Piece) -> int:
    """How many keys the piece shares with the tile, or 0 if it is cheaper in a new one."""
    last = tile.pieces[-1][0].slots
    length = min(len(last), len(piece.slots))
    # Paths in a tree never meet again once they part, so the equal places are a prefix.
    shared = int((last[:length] == piece.slots[:length]).sum())
    before = _cost(tile.queries, tile.keys)
    added = _cost(tile.queries + piece.queries, tile.keys + len(piece.slots) - shared) - before
    alone = _cost(piece.queries, len(piece.slots))
    return shared if added < min(alone, before / tile.queries * piece.queries) else 0


def _group(tiles: list[_Tile]) -> Iterator[list[_Tile]]:
    group: list[_Tile] = []
    queries = keys = useful = 0
    for tile in sorted(tiles, key=lambda tile: (tile.queries, tile.keys)):
        own = _cost(tile.queries, tile.keys)
        padded = (len(group) + 1) * _cost(max(queries, tile.queries), max(keys, tile.keys))
        if group and padded - useful - own > _CALL + (useful + own) // 8:
            yield group
            group, queries, keys, useful = [], 0, 0, 0
        group.append(tile)
        queries, keys, useful = max(queries, tile.queries), max(keys, tile.keys), useful + own
    yield group


def _stack(tiles: list[_Tile]) -> Stack:
    queries, keys = max(t.queries for t in tiles), max(t.keys for t in tiles)
    rows = np.empty((len(tiles), queries), np.int64)
    slots = np.empty((len(tiles), keys), np.int64)
    distance = np.full((len(tiles), queries, keys), -1, np.int64)
    for n, tile in enumerate(tiles):
        query = key = 0
        columns = np.empty(0, np.int64)
        for piece, shared in tile.pieces:
            length, fresh = len(piece.slots), len(piece.slots) - shared
            slots[n, key : key + fresh] = piece.slots[shared:]
            columns = np.concatenate([columns[:shared], np.arange(key, key + fresh)])
            own = slice(query, query + piece.queries)
            rows[n, own] = np.arange(piece.first_row, piece.first_row + piece.queries)
            positions = np.arange(length)
            distance[n, own][:, columns] = positions[-piece.queries :, None] - positions
            query, key = query + piece.queries, key + fresh
        # Padding repeats real entries: a slot that was never filled could hold NaN.
        rows[n, query:], distance[n, query:] = rows[n, 0], distance[n, 0]
        slots[n, key:] = slots[n, 0]
    return Stack(rows, slots, distance)
