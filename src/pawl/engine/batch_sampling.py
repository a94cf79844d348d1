"""Samples a token for every row of a batch at once, on the device that holds the logits.

It chooses the tokens that `sampling.choose_by_row` does, from the same random numbers. So a seed
gives one reply on any device and in any batch, but for rounding.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from pawl.engine.grammar import Tokens
from pawl.engine.sampling import BLOCK, TokenChoice, TokenDraw, choose_by_row


def choose(
    logits: Tensor, columns: Tokens | None, draws: Sequence[TokenDraw]
) -> list[TokenChoice | None]:
    """Chooses each row's token, in the way that is faster on the logits' device."""
    # A processor is faster with one row at a time, which fits its cache. MPS has no float64.
    if logits.is_cuda and draws:
        return choose_at_once(logits, columns, draws)
    return choose_by_row(logits.float().cpu().numpy(), columns, draws)


def choose_at_once(
    logits: Tensor, columns: Tokens | None, draws: Sequence[TokenDraw]
) -> list[TokenChoice | None]:
    """Does what `choose_by_row` does. Only a few numbers of each row leave the device."""
    device, allowed = logits.device, _allowed(draws, columns, logits)
    logits = logits.float().masked_fill(~allowed, -torch.inf)
    total = logits.logsumexp(-1, keepdim=True)
    logits[_taken(draws, columns)] = -torch.inf
    best, index = logits.max(-1, keepdim=True)
    if rows := [n for n, draw in enumerate(draws) if draw.points]:
        at = torch.tensor(rows, device=device)
        index[at] = _draw(logits[at] - best[at], allowed[at], [draws[n] for n in rows])
    logprobs = logits.gather(1, index) - total
    rivals = (logits.scatter_(1, index, -torch.inf).amax(-1, keepdim=True) - total).exp()
    found = torch.cat([x.double() for x in (best, index, logprobs, rivals)], 1).tolist()
    return [
        None
        if most == -math.inf
        else TokenChoice(int(place if columns is None else columns[int(place)]), logprob, rival)
        for most, place, logprob, rival in found
    ]


def _draw(logits: Tensor, allowed: Tensor, draws: Sequence[TokenDraw]) -> Tensor:
    """Draws a column, as [rows, 1], from logits whose largest in each row is 0."""
    given = [(draw.temperature, draw.top_p, *draw.points) for draw in draws]
    numbers = torch.tensor(given, dtype=torch.float64, device=logits.device)
    temperature, top_p, first, second = numbers.split(1, dim=1)
    weights = logits.div_(temperature.float()).exp_()
    if any(draw.top_p < 1 for draw in draws):
        ranked = weights.sort(descending=True).values
        sums = ranked.cumsum(-1, dtype=torch.float64)
        last = torch.searchsorted(sums, top_p * sums[:, -1:]).clamp_(max=ranked.shape[1] - 1)
        weights *= weights >= ranked.gather(1, last) * (top_p < 1)
    sums = pad(weights, (1, 0)).cumsum(-1, dtype=torch.float64)  # Of the columns before each.

    def locate(start: Tensor, end: Tensor, point: Tensor) -> Tensor:
        mass = torch.minimum(start + point * (end - start), end.nextafter(start))
        return (torch.searchsorted(sums, mass, right=True) - 1).clamp_(0, weights.shape[1] - 1)

    # Blocks are counted in the row's own allowed tokens, since the columns depend on its batch.
    blocks = (allowed.cumsum(-1, dtype=torch.int32) - 1) // BLOCK
    block = blocks.gather(1, locate(sums[:, :1], sums[:, -1:], first))
    start, end = (sums.gather(1, torch.searchsorted(blocks, block + n)) for n in (0, 1))
    return locate(start, end, second)


def _allowed(draws: Sequence[TokenDraw], columns: Tokens | None, logits: Tensor) -> Tensor:
    """Marks each row's allowed columns. Rows that share an array, or have none, share the work."""
    distinct = {id(draw.allowed): draw.allowed for draw in draws}
    marks = np.zeros((len(distinct), logits.shape[1]), np.bool_)
    for line, tokens in zip(marks, distinct.values(), strict=True):
        if tokens is None:
            line[:] = True
        else:
            line[tokens if columns is None else columns.searchsorted(tokens)] = True
    lines = {key: n for n, key in enumerate(distinct)}
    return torch.from_numpy(marks).to(logits.device)[[lines[id(draw.allowed)] for draw in draws]]


def _taken(draws: Sequence[TokenDraw], columns: Tokens | None) -> tuple[Tensor, Tensor]:
    """Returns the rows and the columns of the tokens that must not be drawn."""
    pairs = [(n, token) for n, draw in enumerate(draws) for token in draw.taken]
    rows, tokens = np.array(pairs, np.int64).reshape(-1, 2).T
    if columns is not None:  # A reply under another grammar may have taken a token outside them.
        inside = np.isin(tokens, columns)
        rows, tokens = rows[inside], columns.searchsorted(tokens[inside])
    return torch.tensor(rows), torch.tensor(tokens)
