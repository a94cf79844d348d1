"""Attention that reads keys and values where they lie, with an online softmax.

A query takes its keys in order of position, in blocks that begin at fixed positions, so its result
is the same in prefill, in decoding and in training. Several rows go through each block together,
and those that share a prefix then find it in the first-level cache.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pawl.engine.batches import TokenSpan
from pawl.engine.kernels import jit
from pawl.engine.kernels.attention_gradient import Tree, gradients, tree_of
from pawl.engine.kernels.attention_layer import Layer
from pawl.engine.kernels.floats import exp, lanes_for
from pawl.engine.kernels.jit import FLOAT, Floats, Longs, Pointer, Value, Variable, loop

_KEYS = 32
_ROWS = 8
_UNSEEN = -1e30


class PagedAttention:
    """The attention of one batch, for every layer."""

    def __init__(self, spans: Sequence[TokenSpan]) -> None:
        self._spans = spans
        self._slots = torch.from_numpy(np.concatenate([span.slots for span in spans]))
        starts = np.cumsum([0] + [span.end for span in spans]).tolist()
        # For each row: where its sequence's slots begin, and how many keys come up to it.
        self._table = torch.tensor(
            [
                (start, position + 1)
                for span, start in zip(spans, starts, strict=False)
                for position in range(span.start, span.end)
            ]
        )
        self._last_slot = int(self._slots.max())

    def __call__(
        self,
        q: Tensor,  # [rows, heads, width]
        keys: Tensor,  # [slots, key heads, width]
        values: Tensor,
        scale: float | None,
        window: int | None,
        softcap: float | None,
    ) -> Tensor:
        (rows, heads, width), (slots, key_heads, value_width) = q.shape, values.shape
        assert rows == self._table.shape[0] and self._last_slot < slots
        assert keys.shape == (slots, key_heads, width) and heads % key_heads == 0
        layer = Layer(heads, key_heads, width, value_width, scale or width**-0.5, window, softcap)
        given = (q.contiguous(), keys.contiguous(), values.contiguous(), self._slots, self._table)
        if torch.is_grad_enabled():
            return _Attend.apply(layer, self._tree, *given)  # type: ignore[no-any-return]
        return _attend(layer, *given)[0]

    @cached_property
    def _tree(self) -> Tree:
        return tree_of(self._spans)


def _attend(layer: Layer, q: Tensor, *others: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the outputs, and each query's highest score and sum of weights."""
    rows = q.shape[0]
    out, sums = q.new_zeros(rows, layer.heads, layer.value_width), q.new_empty(rows, layer.heads, 2)
    _forward_kernel(layer)(layer.key_heads * -(-rows // _ROWS), q, *others, out, sums, rows)
    return out, sums


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layer: Layer, tree: Tree, *given: Tensor) -> Tensor:
        out, sums = _attend(layer, *given)
        ctx.layer, ctx.tree = layer, tree
        ctx.save_for_backward(*given[:3], out, sums)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *gradients(ctx.layer, ctx.tree, grad, *ctx.saved_tensors), None, None


@dataclass(frozen=True)
class _Block:
    """The keys that one row sees, of those from position `start` to the next multiple of 32."""

    row: Value
    slots: Pointer
    start: Value
    low: Value
    high: Value

    def each_key(self) -> Iterator[tuple[Value, Value]]:
        """Records a loop over the keys, and yields each one's lane in the block and its slot."""
        for position in loop(self.low, self.high):
            yield position - self.start, (self.slots + position).load()

    def seen(self) -> Value:
        """Returns 1 in the lanes of these keys, and 0 in the others."""
        lanes = jit.constant(range(_KEYS))
        after = lanes - (self.low - self.start - 1).to(FLOAT)
        return after.min((self.high - self.start).to(FLOAT) - lanes).max(0).min(1)


def _blocks(
    layer: Layer, slots: Longs, table: Longs, first: Value, last: Value
) -> Iterator[_Block]:
    """Records loops over the blocks of keys, and within each over the rows that see any."""
    longest = Variable(first * 0)
    for row in loop(first, last):
        longest.value = longest.value.max((table + row * 2 + 1).load())
    for start in loop(0, longest.value, _KEYS):
        for row in loop(first, last):
            length = (table + row * 2 + 1).load()
            low = start.max(length - layer.window) if layer.window else start
            for _ in loop(low, high := length.min(start + _KEYS), _KEYS):  # Once, or not at all.
                yield _Block(row, slots + (table + row * 2).load(), start, low, high)


def _dot(first: Pointer, second: Pointer, width: int) -> Value:
    lanes = lanes_for(width)
    total = first.load(lanes) * second.load(lanes)
    for at in range(lanes, width, lanes):
        total = jit.fma((first + at).load(lanes), (second + at).load(lanes), total)
    return total.reduce(Value.__add__)


def _parts(width: int) -> list[tuple[int, int]]:
    """Cuts a head into vectors that fit the registers, each given by its start and its lanes."""
    lanes = lanes_for(width, 64)
    return [(at, lanes) for at in range(0, width, lanes)]


@cache
def _forward_kernel(layer: Layer) -> jit.Kernel:
    width, value_width = layer.width, layer.value_width

    def attend(
        job: Value,
        q: Floats,
        keys: Floats,
        values: Floats,
        slots: Longs,
        table: Longs,
        out: Floats,
        sums: Floats,
        rows: Value,
    ) -> None:
        tiles = (rows + _ROWS - 1) // _ROWS
        key_head, first = job // tiles, job % tiles * _ROWS
        last, products = rows.min(first + _ROWS), jit.scratch(layer.group * _KEYS)

        def key(slot: Value) -> Pointer:
            return keys + (slot * layer.key_heads + key_head) * width

        def value(slot: Value) -> Pointer:
            return values + (slot * layer.key_heads + key_head) * value_width

        def first_query(row: Value) -> Value:
            return row * layer.heads + key_head * layer.group

        def queries() -> Iterator[Value]:
            for row in loop(first, last):
                yield from loop(first_query(row), first_query(row) + layer.group)

        for query in queries():
            (sums + query * 2).store(jit.constant([_UNSEEN, 0]))
        for block in _blocks(layer, slots, table, first, last):
            # Unseen lanes are multiplied by zero, which would keep a NaN that another row left.
            products.store(jit.constant(0, layer.group * _KEYS))
            for lane, slot in block.each_key():
                for at in range(0, value_width, 16):
                    (value(slot) + at).prefetch()
                for member in range(layer.group):
                    own_q = q + (first_query(block.row) + member) * width
                    (products + member * _KEYS + lane).store(_dot(own_q, key(slot), width))
            seen = block.seen()
            for head in loop(0, layer.group):
                query, weights = first_query(block.row) + head, products + head * _KEYS
                peak, total = sums + query * 2, sums + query * 2 + 1
                scores = layer.scores(weights.load(_KEYS)) * seen - (seen - 1) * _UNSEEN
                highest = scores.reduce(Value.max).max(peak.load())
                fade = exp(peak.load() - highest)
                weights.store(exp(scores - highest) * seen)
                peak.store(highest)
                total.store(total.load() * fade + weights.load(_KEYS).reduce(Value.__add__))
                for at, lanes in _parts(value_width):
                    mixed = Variable((out + query * value_width + at).load(lanes) * fade)
                    for lane, slot in block.each_key():
                        part = (value(slot) + at).load(lanes)
                        mixed.value = jit.fma(part, (weights + lane).load(), mixed.value)
                    (out + query * value_width + at).store(mixed.value)
        for query in queries():
            inverse = jit.constant(1) / (sums + query * 2 + 1).load()
            for at, lanes in _parts(value_width):
                place = out + query * value_width + at
                place.store(place.load(lanes) * inverse)

    return jit.Kernel(attend)
