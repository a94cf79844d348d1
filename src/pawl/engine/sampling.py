"""Drawing one token from logits whose largest is 0."""

import numpy as np
from numpy.typing import NDArray

_BLOCK = 256


def sample(
    logits: NDArray[np.float32], temperature: float, top_p: float, random: np.random.Generator
) -> int:
    if temperature == 0:
        return int(logits.argmax())
    weights = np.exp(logits / temperature)
    if top_p < 1:
        ranked = np.sort(weights)[::-1]
        last = np.searchsorted(ranked.cumsum(dtype=np.float64), top_p * ranked.sum())
        weights[weights < ranked[min(int(last), len(ranked) - 1)]] = 0
    # A block first, and then a token in it: a running sum over the whole vocabulary is slow.
    start = _BLOCK * draw(np.add.reduceat(weights, range(0, len(weights), _BLOCK)), random)
    return start + draw(weights[start : start + _BLOCK], random)


def draw(weights: NDArray[np.floating], random: np.random.Generator) -> int:
    total = weights.cumsum(dtype=np.float64)
    return int(np.searchsorted(total, random.random() * total[-1], side="right"))
