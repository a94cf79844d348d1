"""Samples tokens, and samples whole replies without replacement.

For the latter, the earlier replies form a trie. A new reply follows them up to a fork, and takes a
token there that none of them took. The fork is drawn by the probability mass that is left at it,
which the earlier replies' own probabilities tell, so the way to it needs no model. At temperature 1
this is exactly the model's distribution over all other replies. At 0 it is best-first search.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pawl.core.episodes import Step

BLOCK = 256


def sample(
    logits: NDArray[np.float32], temperature: float, top_p: float, random: np.random.Generator
) -> int:
    """Draws an index from logits whose largest is 0, with temperature and top-p."""
    return _index_at(logits, temperature, top_p, random.random(2) if temperature else ())


def _index_at(
    logits: NDArray[np.float32], temperature: float, top_p: float, points: Iterable[float]
) -> int:
    if temperature == 0:
        return int(logits.argmax())
    weights = np.exp(logits / temperature)
    if top_p < 1:
        total = weights.sum()
        # Weights below this sum to less than what top-p leaves out, and need no sorting.
        floor = min(1, total * (1 - top_p) / len(weights))
        ranked = np.sort(weights.compress(weights >= floor))[::-1]
        last = np.searchsorted(ranked.cumsum(dtype=np.float64), top_p * total)
        weights *= weights >= ranked[min(int(last), len(ranked) - 1)]
    # A block first, and then a token in it: a running sum over the whole vocabulary is slow.
    first, second = points
    start = BLOCK * _locate(np.add.reduceat(weights, range(0, len(weights), BLOCK)), first)
    return start + _locate(weights[start : start + BLOCK], second)


def draw(weights: NDArray[np.floating], random: np.random.Generator) -> int:
    """Draws an index in proportion to its weight."""
    return _locate(weights, random.random())


def _locate(weights: NDArray[np.floating], point: float) -> int:
    total = weights.cumsum(dtype=np.float64)
    return int(np.searchsorted(total, point * total[-1], side="right"))


class TokenChoice(NamedTuple):
    token: int
    logprob: float = 0.0
    rival: float = 0.0
    """The probability of the likeliest token that is still untaken in this place."""


class TokenDraw(NamedTuple):
    """All that decides a reply's next token, besides the logits."""

    allowed: NDArray[np.int64] | None
    """The tokens that the grammar allows, in order. None: all."""
    taken: list[int]
    """Those that avoided replies took here. They count in the probabilities, and are not drawn."""
    temperature: float
    top_p: float
    points: tuple[float, ...]
    """Two numbers in [0, 1) from the reply's own random stream."""


def choose_by_row(
    logits: NDArray[np.float32], columns: NDArray[np.int64] | None, draws: Sequence[TokenDraw]
) -> list[TokenChoice | None]:
    """Chooses a token from each row of logits, or None where all that it allows are taken.

    `logits` are those of `columns`, or of the whole vocabulary.
    """
    choices = []
    for row, each in zip(logits, draws, strict=True):
        if each.allowed is not None:
            row = row[each.allowed if columns is None else columns.searchsorted(each.allowed)]
        choices.append(_choose(row, each))
    return choices


def _choose(logits: NDArray[np.float32], wanted: TokenDraw) -> TokenChoice | None:
    tokens, taken = wanted.allowed, wanted.taken
    logits = logits - logits.max()
    total = float(np.log(np.exp(logits).sum()))
    if taken:
        logits[taken if tokens is None else np.isin(tokens, taken)] = -np.inf
        if (best := float(logits.max())) == -np.inf:
            return None
        logits, total = logits - best, total - best
    index = _index_at(logits, wanted.temperature, wanted.top_p, wanted.points)
    logprob, logits[index] = float(logits[index]) - total, -np.inf
    rival = math.exp(float(logits.max()) - total)
    return TokenChoice(index if tokens is None else int(tokens[index]), logprob, rival)


@dataclass
class TrieNode:
    logprob: float = 0.0
    """Of the token that leads here."""
    rival: float = 1.0
    children: dict[int, "TrieNode"] = field(default_factory=dict)
    left: float = 0.0
    """The logarithm of the share of the mass below here that is still to be had."""


class ReplyTrie:
    """The replies that must not be written again."""

    def __init__(self, steps: Iterable[Step], adapter: str | None, temperature: float) -> None:
        self.root = TrieNode()
        self._temperature = min(temperature, 1.0)
        self._texts: set[str] = set()
        for step in steps:
            self._texts.add(step.text.strip())
            # Of other weights' replies only the text holds.
            if step.rivals and step.adapter == adapter:
                self.close(list(map(TokenChoice, step.token_ids, step.logprobs, step.rivals)))

    @property
    def exhausted(self) -> bool:
        return self.root.left == -math.inf

    def holds(self, text: str) -> bool:
        """Says whether a text was already written, perhaps with other tokens."""
        return text.strip() in self._texts

    def close(self, choices: Sequence[TokenChoice]) -> None:
        """Excludes every reply that begins with these tokens."""
        path = [self.root]
        for token, logprob, rival in choices:
            path[-1].rival = min(path[-1].rival, rival)
            path.append(path[-1].children.setdefault(token, TrieNode(logprob)))
        path.pop().left = -math.inf
        for node in reversed(path):
            if node.left > -math.inf:
                node.left = self._weigh(node)[0]

    def sample_prefix(self, random: np.random.Generator) -> Iterator[TokenChoice]:
        """Draws a fork, and yields the tokens that lead to it."""
        node = self.root
        while node.children:
            way = draw(np.array(self._weigh(node)[1]), random)
            if not way:
                return
            token, child = list(node.children.items())[way - 1]
            yield TokenChoice(token, child.logprob, node.rival)
            node = child

    def _weigh(self, node: TrieNode) -> tuple[float, list[float]]:
        """Returns the mass left below a node, and the weights of forking here and of each child."""
        untaken = node.rival
        if self._temperature and untaken:
            # The rival is a floor: the probabilities of the others can round to a sum of one.
            untaken = max(untaken, 1 - sum(math.exp(n.logprob) for n in node.children.values()))
        ways = [math.log(untaken) if untaken else -math.inf]
        ways += [child.logprob + child.left for child in node.children.values()]
        best = max(ways)
        if not self._temperature or best == -math.inf:
            return best, [float(n == ways.index(best)) for n in range(len(ways))]
        weights = [math.exp((way - best) / self._temperature) for way in ways]
        return best + self._temperature * math.log(sum(weights)), weights
