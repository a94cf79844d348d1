"""Computes attention over a batch's tree of tokens, as a function that transformers' models call.

The work is first cut into a few dense products. A tile is some queries against the union of their
keys, under a mask. Sequences with a long common prefix share a tile, so that the prefix is read
once for all of them. Tiles of like shape are padded into a stack, which is one call of the
attention kernel.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from pawl.engine.batches import PackedBatch, TokenSpan
from pawl.engine.kernels.attention import PagedAttention

# Costs, in units of one query against one key.
_READ = 4  # fetching a key
_CALL = 2000  # one more stack

_MAX_QUERIES = 96  # Longer spans are cut, so that early queries skip the keys after them.
_LONG_PREFIX = 64

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Stack:
    """Tiles padded to one shape."""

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
    """Pieces in tree order. Each adds the keys that it does not share with the one before."""

    pieces: list[tuple[_Piece, int]] = field(default_factory=list)
    queries: int = 0
    keys: int = 0

    def add(self, piece: _Piece, shared: int) -> None:
        self.pieces.append((piece, shared))
        self.queries += piece.queries
        self.keys += len(piece.slots) - shared


def plan(spans: Sequence[TokenSpan]) -> tuple[list[Stack], Indices]:
    """Returns the stacks, and where each row of the batch is among all their queries."""
    groups = list(_group(_tiles(spans)))
    stacks = [_stack(group) for group in groups]
    _, order = np.unique(np.concatenate([s.rows.ravel() for s in stacks]), return_index=True)
    return stacks, order


def common_past(spans: Sequence[TokenSpan]) -> int:
    """Returns the length of the cached prefix that all spans share, or 0 if it is short."""
    first, last = min(span.slots for span in spans), max(span.slots for span in spans)
    pairs = zip(first[: min(span.start for span in spans)], last, strict=False)
    length = sum(a == b for a, b in pairs)
    return length if length >= _LONG_PREFIX and len(spans) > 1 else 0


def _cost(queries: int, keys: int) -> int:
    return keys * (queries + _READ)


def _pieces(spans: Sequence[TokenSpan]) -> Iterator[_Piece]:
    first_rows = np.cumsum([0] + [span.end - span.start for span in spans]).tolist()
    for n in sorted(range(len(spans)), key=lambda n: spans[n].slots):
        span, slots = spans[n], np.asarray(spans[n].slots, dtype=np.int64)
        for start in range(span.start, span.end, _MAX_QUERIES):
            end = min(span.end, start + _MAX_QUERIES)
            yield _Piece(slots[:end], first_rows[n] + start - span.start, end - start)


def _tiles(spans: Sequence[TokenSpan]) -> list[_Tile]:
    tiles: list[_Tile] = []
    for piece in _pieces(spans):
        shared = _worth_sharing(tiles[-1], piece) if tiles else 0
        if not shared:
            tiles.append(_Tile())
        tiles[-1].add(piece, shared)
    return tiles


def _worth_sharing(tile: _Tile, piece: _Piece) -> int:
    """Returns how many keys the piece shares with the tile, or 0 if a new tile is cheaper."""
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


class KeyValues:
    """The KV cache: each layer's keys and values, by slot. Unwritten pages take no memory."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._layers: dict[nn.Module, tuple[Tensor, Tensor]] = {}

    def write(self, layer: nn.Module, slots: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        if layer not in self._layers:
            self._layers[layer] = (
                k.new_empty((self.capacity, *k.shape[1:])),
                v.new_empty((self.capacity, *v.shape[1:])),
            )
        keys, values = self._layers[layer]
        return keys.index_copy_(0, slots, k), values.index_copy_(0, slots, v)

    def bytes_per_token(self) -> int:
        return sum(k[0].nbytes + v[0].nbytes for k, v in self._layers.values())


class Attention:
    """One batch's attention. Without a `store`, slot n is row n and gradients flow."""

    def __init__(
        self,
        batch: PackedBatch,
        store: KeyValues | None,
        device: torch.device,
        *,
        paged: bool = False,
    ) -> None:
        """`paged`: uses the CPU kernel whose results do not depend on the batch."""
        self._paged = PagedAttention(batch.spans) if paged else None
        self._spans, self._store, self._device = batch.spans, store, device
        self._slots = torch.tensor(batch.row_slots(), device=device)
        # Only the CPU's kernel hands back the sums that two parts are joined by.
        length = common_past(batch.spans) if store is not None and device.type == "cpu" else 0
        self._prefix = torch.tensor(batch.spans[0].slots[:length]) if length else None

    def __call__(
        self,
        layer: nn.Module,
        q: Tensor,  # [rows, heads, width]
        k: Tensor,  # [rows, key heads, width]
        v: Tensor,
        *,
        scale: float | None,
        window: int | None = None,
        softcap: float | None = None,
        sinks: Tensor | None = None,  # [heads]: a score that takes weight and has no value
    ) -> Tensor:
        if self._store is not None:
            k, v = self._store.write(layer, self._slots, k, v)
        if self._paged and sinks is None:
            return self._paged(q, k, v, scale, window, softcap)
        if self._prefix is None or window or softcap or k.shape[-1] != v.shape[-1]:
            whole = partial(_product, scale=scale, cap=softcap, sinks=sinks)
            [out] = self._whole.apply(whole, q, k, v, window)
            return out
        # All rows meet the prefix that they share in one dense product, and the rest in tiles.
        product = partial(_product_with_sums, scale=scale)
        prefix = product(
            _by_group(q, k.shape[1], 1), *(_gather(x, self._prefix, 1) for x in (k, v))
        )
        prefix_out, prefix_sum = (_by_row(x, q.shape[1]) for x in prefix)
        own_out, own_sum = self._branches.apply(product, q, k, v, None)
        out = torch.lerp(own_out, prefix_out, torch.sigmoid(prefix_sum - own_sum).to(q.dtype))
        if sinks is not None:
            out *= torch.sigmoid(torch.logaddexp(prefix_sum, own_sum) - sinks[:, None])
        return out

    @cached_property
    def _whole(self) -> "_Tiles":
        return _Tiles(self._spans, self._device)

    @cached_property
    def _branches(self) -> "_Tiles":
        cut = 0 if self._prefix is None else len(self._prefix)
        spans = [TokenSpan(s.adapter, (), s.slots[cut:], s.start - cut) for s in self._spans]
        return _Tiles(spans, self._device)


class _Tiles:
    """A plan of tiles, as tensors."""

    def __init__(self, spans: Sequence[TokenSpan], device: torch.device) -> None:
        stacks, order = plan(spans)
        self._rows = [torch.from_numpy(s.rows).to(device).flatten() for s in stacks]
        self._keys = [torch.from_numpy(s.slots).to(device).flatten() for s in stacks]
        self._distances = [torch.from_numpy(s.distance).to(device) for s in stacks]
        self._order = torch.from_numpy(order).to(device)
        self._in_order = len(stacks) == 1 and stacks[0].rows.ravel().tolist() == [
            *range(len(order))
        ]
        self._masks: dict[tuple[int, int | None], list[Tensor]] = {}

    def apply(
        self,
        product: Callable[..., list[Tensor]],
        q: Tensor,
        k: Tensor,
        v: Tensor,
        window: int | None,
    ) -> list[Tensor]:
        """Runs `product` on each stack, and returns its results as [rows, heads, width]."""
        heads, key_heads, results = q.shape[1], k.shape[1], []
        masks = self._masks_for(heads // key_heads, window, q.dtype)
        for rows, keys, mask in zip(self._rows, self._keys, masks, strict=True):
            queries = _by_group(
                q if self._in_order else q.index_select(0, rows), key_heads, len(mask)
            )
            made = product(queries, _gather(k, keys, len(mask)), _gather(v, keys, len(mask)), mask)
            results.append([_by_row(x, heads) for x in made])
        if self._in_order:
            return results[0]
        joined = (p[0] if len(p) == 1 else torch.cat(p) for p in zip(*results, strict=True))
        return [x.index_select(0, self._order) for x in joined]

    def _masks_for(self, group: int, window: int | None, dtype: torch.dtype) -> list[Tensor]:
        if (group, window) not in self._masks:
            masks = []
            for distance in self._distances:
                unseen = (distance < 0) | (distance >= window) if window else distance < 0
                mask = torch.zeros_like(unseen, dtype=dtype).masked_fill_(unseen, -torch.inf)
                masks.append(mask.repeat_interleave(group, dim=1).unsqueeze(1))
            self._masks[group, window] = masks
        return self._masks[group, window]


def _by_group(q: Tensor, key_heads: int, tiles: int) -> Tensor:
    """Reshapes queries to [tiles, key heads, queries * group, width].

    The query heads of a group become rows of one head, so that its keys are read once.
    """
    grouped = q.reshape(tiles, -1, key_heads, q.shape[1] // key_heads, q.shape[2])
    return grouped.transpose(1, 2).flatten(2, 3)


def _by_row(x: Tensor, heads: int) -> Tensor:
    """Undoes `_by_group`."""
    grouped = x.reshape(*x.shape[:2], -1, heads // x.shape[1], x.shape[-1])
    return grouped.transpose(1, 2).reshape(-1, heads, x.shape[-1])


def _gather(x: Tensor, slots: Tensor, tiles: int) -> Tensor:
    """Gathers keys or values as [tiles, key heads, keys, width]."""
    return x.index_select(0, slots).view(tiles, -1, *x.shape[1:]).transpose(1, 2)


def _product(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor,
    *,
    scale: float | None,
    cap: float | None,
    sinks: Tensor | None,
) -> list[Tensor]:
    if not cap and sinks is None:
        return [functional.scaled_dot_product_attention(q, k, v, attn_mask=mask, scale=scale)]
    scores = q @ k.mT * (scale or q.shape[-1] ** -0.5)
    scores = (torch.tanh(scores / cap) * cap if cap else scores) + mask
    if sinks is not None:
        by_group = sinks.view(q.shape[1], -1, 1).to(scores.dtype)
        column = by_group.repeat(len(q), 1, q.shape[2] // by_group.shape[1], 1)
        scores = torch.cat([scores, column], -1)
    return [scores.softmax(-1, dtype=torch.float32)[..., : k.shape[2]].to(v.dtype) @ v]


def _product_with_sums(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, *, scale: float | None
) -> list[Tensor]:
    """Returns the output, and the logarithm of each query's sum of weights."""
    kernel = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    out, sums = kernel(q, k, v, attn_mask=mask, scale=scale)
    return [out, sums.unsqueeze(-1)]


def packed_attention(
    module: Any,
    query: Tensor,  # [1, heads, rows, width]
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    pawl_attention: Attention,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    """Adapts `Attention` to the signature of transformers' `AttentionInterface`."""
    if attention_mask is not None:
        raise NotImplementedError("a model with its own mask")
    q, k, v = (x[0].transpose(0, 1) for x in (query, key, value))
    out = pawl_attention(
        module, q, k, v, scale=scaling, window=sliding_window, softcap=softcap, sinks=s_aux
    )
    return out.unsqueeze(0), None
