"""The gradient of attention, as products of square tiles of queries and keys.

A training batch is a tree of tokens, in which slot n is row n and a row sees its ancestors. Tiles
in which no row sees any key are left out, so unrelated sequences cost nothing for each other.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from pawl.engine.batches import TokenSpan
from pawl.engine.kernels import jit
from pawl.engine.kernels.attention_layer import Layer
from pawl.engine.kernels.floats import exp, lanes_for
from pawl.engine.kernels.jit import Floats, Longs, Pointer, Value, Variable, loop

_TILE = 32
# A product keeps so many rows of its result in registers.
_HELD = 4
# A smaller weight adds nothing to a float, and its products would be slow subnormal numbers.
_FAINTEST = -30


@dataclass(frozen=True)
class Tree:
    """Which rows of a batch see which."""

    places: Tensor
    """[3, rows]: a row's place in depth-first order, its last descendant's, and its depth."""
    tiles: Tensor
    """[pairs, 2]: the first query and first key of each tile in which some key may be seen."""


def tree_of(spans: Sequence[TokenSpan]) -> Tree:
    """Returns the tree of a batch that `batches.pack` laid out."""
    parents, depths = list[int](), list[int]()
    for span in spans:
        for depth in range(span.start, span.end):
            assert span.slots[depth] == len(parents)
            parents.append(span.slots[depth - 1] if depth else -1)
            depths.append(depth)
    sizes = [1] * (len(parents) + 1)  # The last is that of the roots' parent, -1.
    for row in reversed(range(len(parents))):
        sizes[parents[row]] += sizes[row]
    first, free = list[int](), [0] * len(sizes)
    for row, parent in enumerate(parents):
        first.append(free[parent])
        free[parent] += sizes[row]
        free[row] = first[row] + 1
    last = [place + size - 1 for place, size in zip(first, sizes, strict=False)]
    # Padding sees nothing, and nothing sees it.
    spare = -len(parents) % _TILE
    rows = [first + [len(parents)] * spare, last + [-1] * spare, depths + [0] * spare]
    places = torch.tensor(rows, dtype=torch.float32)
    starts, ends = places[:2].unflatten(1, (-1, _TILE))
    meet = (starts.amax(1)[:, None] >= starts.amin(1)) & (starts.amin(1)[:, None] <= ends.amax(1))
    return Tree(places, (meet.tril().nonzero() * _TILE).contiguous())


def gradients(
    layer: Layer,
    tree: Tree,
    grad: Tensor,  # [rows, heads, value width]
    q: Tensor,
    keys: Tensor,
    values: Tensor,
    out: Tensor,
    sums: Tensor,  # [rows, heads, 2]: each query's highest score and sum of weights
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the gradients of the queries, the keys and the values."""
    rows, padded = len(q), tree.places.shape[1]

    def by_head(x: Tensor) -> Tensor:
        laid_out = x.new_zeros(x.shape[1], padded, x.shape[2])
        laid_out[:, :rows] = x.transpose(0, 1)
        return laid_out

    statistics = torch.stack([sums[..., 0], 1 / sums[..., 1], (grad * out).sum(-1)], -1)
    given = [by_head(x) for x in (q, keys, grad, statistics)]
    given += [x.unflatten(1, (-1, _TILE)).mT.contiguous() for x in (given[1], by_head(values))]
    # Each query head has sums of its own for keys and values, so that no two jobs share one.
    found = [x.new_zeros(layer.heads, padded, x.shape[-1]) for x in (q, keys, values)]
    _kernel(layer)(layer.heads, *given, *found, tree.places, tree.tiles, len(tree.tiles), padded)
    of_keys, of_values = (x.unflatten(0, (layer.key_heads, -1)).sum(1) for x in found[1:])
    return (
        found[0][:, :rows].transpose(0, 1),
        of_keys[:, :rows].transpose(0, 1),
        of_values[:, :rows].transpose(0, 1),
    )


def _multiply(
    into: Pointer,
    left: Pointer,
    right: Pointer,
    inner: int,
    width: int,
    *,
    adds: bool,
    transposed: bool = False,
) -> None:
    """Records `into = left @ right`, or `+=`, for [_TILE, inner] and [inner, width] matrices."""
    lanes = lanes_for(width)
    down, along = (1, _TILE) if transposed else (inner, 1)
    for row in loop(0, _TILE, _HELD):
        for at in loop(0, width, lanes):
            places = [into + (row + n) * width + at for n in range(_HELD)]
            totals = [Variable(p.load(lanes) if adds else jit.constant(0, lanes)) for p in places]
            for k in loop(0, inner):
                part = (right + k * width + at).load(lanes)
                for n, total in enumerate(totals):
                    factor = (left + row * down + k * along + n * down).load()
                    total.value = jit.fma(part, factor, total.value)
            for place, total in zip(places, totals, strict=True):
                place.store(total.value)


@cache
def _kernel(layer: Layer) -> jit.Kernel:
    width, value_width = layer.width, layer.value_width

    def attend_backward(
        head: Value,
        q: Floats,
        keys: Floats,
        grad: Floats,
        statistics: Floats,
        keys_across: Floats,
        values_across: Floats,
        q_grad: Floats,
        key_grad: Floats,
        value_grad: Floats,
        places: Floats,
        tiles: Longs,
        count: Value,
        rows: Value,
    ) -> None:
        weights, slopes = jit.scratch(_TILE * _TILE), jit.scratch(_TILE * _TILE)
        for tile in loop(0, count):
            first_row, first_key = (tiles + tile * 2).load(), (tiles + tile * 2 + 1).load()
            query, own_key = head * rows + first_row, head * rows + first_key
            key = head // layer.group * rows + first_key
            own_q, own_grad = q + query * width, grad + query * value_width
            _multiply(weights, own_q, keys_across + key * width, width, _TILE, adds=False)
            across = values_across + key * value_width
            _multiply(slopes, own_grad, across, value_width, _TILE, adds=False)
            for row in loop(0, _TILE):
                start, end, depth = ((places + rows * n + first_key).load(_TILE) for n in range(3))
                place, own_depth = ((places + rows * n + first_row + row).load() for n in (0, 2))
                room = (place - start).min(end - place) + 1
                room = room.min(depth - own_depth + layer.window) if layer.window else room
                peak, inverse, mean = (
                    (statistics + (query + row) * 3 + n).load() for n in range(3)
                )
                scores = layer.scores((weights + row * _TILE).load(_TILE))
                weight = exp((scores - peak).min(0).max(_FAINTEST)) * room.max(0).min(1) * inverse
                slope = weight * ((slopes + row * _TILE).load(_TILE) - mean) * layer.scale
                if layer.softcap:
                    slope -= slope * scores * scores / layer.softcap**2
                (weights + row * _TILE).store(weight)
                (slopes + row * _TILE).store(slope)
            _multiply(q_grad + query * width, slopes, keys + key * width, _TILE, width, adds=True)
            into = key_grad + own_key * width
            _multiply(into, slopes, own_q, _TILE, width, adds=True, transposed=True)
            into = value_grad + own_key * value_width
            _multiply(into, weights, own_grad, _TILE, value_width, adds=True, transposed=True)

    return jit.Kernel(attend_backward)
