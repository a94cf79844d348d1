"""Attention over a batch's tree of tokens, as a function that transformers' models call."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pawl.engine.batches import Batch, Span
from pawl.engine.tiles import common_past, plan


class KeyValues:
    """Each layer's keys and values, by slot. Pages that are never written take no memory."""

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

    def __init__(self, batch: Batch, store: KeyValues | None, device: torch.device) -> None:
        self._spans, self._store, self._device = batch.spans, store, device
        self._slots = torch.tensor(batch.row_slots(), device=device)
        # Only the CPU's kernel hands back the sums that two parts are joined by.
        length = common_past(batch.spans) if store is not None and device.type == "cpu" else 0
        self._stem = torch.tensor(batch.spans[0].slots[:length]) if length else None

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
    ) -> Tensor:
        if self._store is not None:
            k, v = self._store.write(layer, self._slots, k, v)
        if self._stem is None or window or softcap or k.shape[-1] != v.shape[-1]:
            [out] = self._whole.apply(partial(_product, scale=scale, cap=softcap), q, k, v, window)
            return out
        # All rows meet the prefix that they share in one dense product, and the rest in tiles.
        product = partial(_product_with_sums, scale=scale)
        stem = product(_by_group(q, k.shape[1], 1), *(_gather(x, self._stem, 1) for x in (k, v)))
        stem_out, stem_sum = (_by_row(x, q.shape[1]) for x in stem)
        own_out, own_sum = self._branches.apply(product, q, k, v, None)
        return torch.lerp(own_out, stem_out, torch.sigmoid(stem_sum - own_sum).to(q.dtype))

    @cached_property
    def _whole(self) -> "_Tiles":
        return _Tiles(self._spans, self._device)

    @cached_property
    def _branches(self) -> "_Tiles":
        cut = 0 if self._stem is None else len(self._stem)
        spans = [Span(s.adapter, (), s.slots[cut:], s.start - cut) for s in self._spans]
        return _Tiles(spans, self._device)


class _Tiles:
    """A plan of tiles, as tensors."""

    def __init__(self, spans: Sequence[Span], device: torch.device) -> None:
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
        """Each of the product's results, as [rows, heads, width]."""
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
    """[tiles, key heads, queries * group, width]

    The query heads of a group become rows of one head, so that its keys are read once.
    """
    grouped = q.reshape(tiles, -1, key_heads, q.shape[1] // key_heads, q.shape[2])
    return grouped.transpose(1, 2).flatten(2, 3)


def _by_row(x: Tensor, heads: int) -> Tensor:
    """Undoes `_by_group`."""
    grouped = x.reshape(*x.shape[:2], -1, heads // x.shape[1], x.shape[-1])
    return grouped.transpose(1, 2).reshape(-1, heads, x.shape[-1])


def _gather(x: Tensor, slots: Tensor, tiles: int) -> Tensor:
    """[tiles, key heads, keys, width]"""
    return x.index_select(0, slots).view(tiles, -1, *x.shape[1:]).transpose(1, 2)


def _product(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor, *, scale: float | None, cap: float | None
) -> list[Tensor]:
    if not cap:
        return [functional.scaled_dot_product_attention(q, k, v, attn_mask=mask, scale=scale)]
    scores = q @ k.mT * (scale or q.shape[-1] ** -0.5)
    scores = torch.tanh(scores / cap) * cap + mask
    return [scores.softmax(-1, dtype=torch.float32).to(v.dtype) @ v]


def _product_with_sums(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, *, scale: float | None
) -> list[Tensor]:
    """The output, and the logarithm of each query's sum of weights."""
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
    **others: Any,
) -> tuple[Tensor, None]:
    """The signature of transformers' `AttentionInterface`."""
    if attention_mask is not None or others.get("s_aux") is not None:
        raise NotImplementedError("a model with its own mask, or with attention sinks")
    q, k, v = (x[0].transpose(0, 1) for x in (query, key, value))
    out = pawl_attention(module, q, k, v, scale=scaling, window=sliding_window, softcap=softcap)
    return out.unsqueeze(0), None
