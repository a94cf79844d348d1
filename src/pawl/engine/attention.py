"""Attention over a batch's tree of tokens, as a function that transformers' models call."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pawl.engine.batches import Batch
from pawl.engine.tiles import plan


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
        stacks, order = plan(batch.spans)
        self._store = store
        self._slots = torch.tensor(batch.row_slots(), device=device)
        self._rows = [torch.from_numpy(s.rows).to(device).flatten() for s in stacks]
        self._keys = [torch.from_numpy(s.slots).to(device).flatten() for s in stacks]
        self._distances = [torch.from_numpy(s.distance).to(device) for s in stacks]
        self._order = torch.from_numpy(order).to(device)
        self._masks: dict[tuple[int, int | None], list[Tensor]] = {}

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
        heads, key_heads = q.shape[1], k.shape[1]
        group = heads // key_heads
        outputs = []
        masks = self._masks_for(group, window, q.dtype)
        for rows, keys, mask in zip(self._rows, self._keys, masks, strict=True):
            tiles = len(mask)
            # The query heads of a group become rows of one head, so that its keys are read once.
            qs = q.index_select(0, rows).view(tiles, -1, key_heads, group, q.shape[2])
            qs = qs.transpose(1, 2).flatten(2, 3)  # [tiles, key heads, queries * group, width]
            ks = k.index_select(0, keys).view(tiles, -1, *k.shape[1:]).transpose(1, 2)
            vs = v.index_select(0, keys).view(tiles, -1, *v.shape[1:]).transpose(1, 2)
            out = _product(qs, ks, vs, mask, scale, softcap)
            out = out.unflatten(2, (-1, group)).transpose(1, 2)
            outputs.append(out.reshape(len(rows), heads, -1))
        return (outputs[0] if len(outputs) == 1 else torch.cat(outputs)).index_select(
            0, self._order
        )

    def _masks_for(self, group: int, window: int | None, dtype: torch.dtype) -> list[Tensor]:
        if (group, window) not in self._masks:
            masks = []
            for distance in self._distances:
                unseen = (distance < 0) | (distance >= window) if window else distance < 0
                mask = torch.zeros_like(unseen, dtype=dtype).masked_fill_(unseen, -torch.inf)
                masks.append(mask.repeat_interleave(group, dim=1).unsqueeze(1))
            self._masks[group, window] = masks
        return self._masks[group, window]


def _product(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor, scale: float | None, softcap: float | None
) -> Tensor:
    if not softcap:
        return functional.scaled_dot_product_attention(q, k, v, attn_mask=mask, scale=scale)
    scores = q @ k.mT * (scale or q.shape[-1] ** -0.5)
    scores = torch.tanh(scores / softcap) * softcap + mask
    return scores.softmax(-1, dtype=torch.float32).to(v.dtype) @ v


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
