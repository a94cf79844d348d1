"""Rows of tokens, and what is asked of their logits: to imitate, or to follow an advantage."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pawl.engine.constraints import Tokens

# How far a token's probability may move from what it was when it was sampled.
CLIP = 0.2


@dataclass(frozen=True)
class Policy:
    """The choices that a sampled reply made. Forced tokens are none, and carry no loss."""

    advantage: float
    places: list[int]
    logprobs: list[float]
    allowed: list[Tokens | None]


@dataclass(frozen=True)
class Row:
    tokens: list[int]
    start: int
    """Loss falls on the tokens from here on. It is placed by position, never by a token's id."""
    policy: Policy | None = None

    @property
    def places(self) -> Sequence[int]:
        return self.policy.places if self.policy else range(self.start, len(self.tokens))

    @property
    def allowed(self) -> list[Tokens | None]:
        return self.policy.allowed if self.policy else [None] * len(self.places)


def loss_and_slope(
    logits: Tensor, rows: Sequence[Row], columns: Tokens | None
) -> tuple[float, Tensor]:
    """The summed loss and its gradient, in one buffer where autograd would use four.

    `logits` is [the rows' places, `columns` or the vocabulary].
    """
    targets = np.array([row.tokens[place] for row in rows for place in row.places])
    chosen = torch.from_numpy(targets if columns is None else columns.searchsorted(targets))
    cells = (torch.arange(len(targets), device=logits.device), chosen.to(logits.device))
    if any(row.policy for row in rows):
        logits = logits.masked_fill(_barred(rows, columns, logits), -torch.inf)
    slope = logits.log_softmax(-1, dtype=torch.float32)
    loss, weights = _terms(slope[cells].cpu(), rows)
    slope.exp_()[cells] -= 1
    return loss, slope.mul_(weights.to(slope.device)[:, None])


def _terms(logprobs: Tensor, rows: Sequence[Row]) -> tuple[float, Tensor]:
    """The summed loss, and how fast it falls with each token's log-probability."""
    loss, weights = 0.0, []
    for row, own in zip(rows, logprobs.split([len(row.places) for row in rows]), strict=True):
        if row.policy is None:
            loss -= own.sum().item()
            weights.append(torch.ones_like(own))
            continue
        ratio = (own - torch.tensor(row.policy.logprobs)).exp()
        gain = ratio * row.policy.advantage
        clipped = ratio.clamp(1 - CLIP, 1 + CLIP) * row.policy.advantage
        loss -= torch.minimum(gain, clipped).sum().item()
        weights.append(gain * (gain <= clipped))
    return loss, torch.cat(weights)


def _barred(rows: Sequence[Row], columns: Tokens | None, logits: Tensor) -> Tensor:
    barred = np.ones(logits.shape, np.bool_)
    for line, tokens in zip(barred, (a for row in rows for a in row.allowed), strict=True):
        if tokens is None:
            line[:] = False
        else:
            line[tokens if columns is None else columns.searchsorted(tokens)] = False
    return torch.from_numpy(barred).to(logits.device)
