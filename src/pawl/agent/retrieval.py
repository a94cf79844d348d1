"""Retrieves few-shot examples and memories: by embeddings, or without an embedder by TF-IDF."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from pawl.core.executors import Embedder
from pawl.core.harness import Example
from pawl.core.users import Memory

VOTERS = 20
# A neighbour that is this much less similar than the nearest has 1/e of its vote.
VOTE_SCALE = 0.05

MAX_MEMORY = 1000
"""Characters in one memory."""

Neighbours = list[tuple[Example, float]]
"""Few-shot examples with their similarity to a request, the nearest first."""
Votes = list[tuple[Example, float]]
"""Examples with the weight that each gives to its answer."""


class TextIndex:
    """Finds the texts of a fixed list that are nearest to a query."""

    def __init__(self, texts: Sequence[str], embedder: Embedder | None) -> None:
        self._vectors_of = embedder.embed if embedder else _TfIdf(texts).vectors
        self._columns = self._vectors_of(texts).T

    def nearest(self, texts: Sequence[str], count: int) -> list[list[tuple[int, float]]]:
        """For each query, returns indices with their cosine similarity, the nearest first."""
        similarity: Any = self._vectors_of(texts) @ self._columns
        if not isinstance(similarity, np.ndarray):
            similarity = similarity.toarray()
        return _ranked(similarity, count)


class ExampleIndex:
    """Finds the examples of a pool whose inputs are nearest to a request, and counts their vote."""

    def __init__(self, pool: Sequence[Example], embedder: Embedder | None) -> None:
        self._pool = pool
        self._ranking = TextIndex([example.input for example in pool], embedder)

    def nearest(self, texts: Sequence[str], count: int) -> list[Neighbours]:
        """Returns `count` examples for each text, or as many as vote if that is more."""
        rows = self._ranking.nearest(texts, max(count, VOTERS))
        return [[(self._pool[n], similarity) for n, similarity in row] for row in rows]

    def votes(self, neighbours: Neighbours) -> Votes:
        return plain_votes(neighbours)


class RidgeIndex:
    """The same as `ExampleIndex`, for the vote that `ridge_vote` describes."""

    def __init__(self, pool: Sequence[Example], embedder: Embedder | None) -> None:
        from pawl.agent import ridge_vote

        texts = [example.input for example in pool]
        self._pool, self._embedder, self._voters = pool, embedder, ridge_vote.VOTERS
        self._places = {id(example): n for n, example in enumerate(pool)}
        self._ridge = ridge_vote.RidgeVote(texts, self._embed(texts))

    def nearest(self, texts: Sequence[str], count: int) -> list[Neighbours]:
        similarity = self._ridge.similarities(texts, self._embed(texts))
        rows = _ranked(similarity, max(count, self._voters))
        return [[(self._pool[n], similarity) for n, similarity in row] for row in rows]

    def votes(self, neighbours: Neighbours) -> Votes:
        """A user's own correction is not in the pool. It has a whole vote if it is as similar as
        the nearest example, and more or less by the same scale as in the plain vote.
        """
        pooled = [each for each in neighbours if id(each[0]) in self._places][: self._voters]
        if not pooled:
            return plain_votes(neighbours)
        examples, similarities = zip(*pooled, strict=True)
        weights = self._ridge.weights([self._places[id(e)] for e in examples], similarities)
        own = [(e, s - similarities[0]) for e, s in neighbours if id(e) not in self._places]
        return [*zip(examples, weights, strict=True), *plain_votes(own)]

    def _embed(self, texts: Sequence[str]) -> Any:
        return self._embedder.embed(texts) if self._embedder else None


def plain_votes(neighbours: Neighbours) -> Votes:
    return [(example, math.exp(alike / VOTE_SCALE)) for example, alike in neighbours[:VOTERS]]


def shortlist(votes: Votes, labels: Sequence[str], share: float) -> list[str]:
    """Returns the labels with at least `share` of the top vote, or all if none has a vote."""
    totals = dict.fromkeys(labels, 0.0)
    for example, weight in votes:
        if (label := example.answer.content.strip()) in totals:
            totals[label] += weight
    top = max(totals.values())
    return [label for label, total in totals.items() if max(total, 0) >= share * top]


def recall(memories: Sequence[Memory], said: str, count: int) -> list[Memory]:
    """Returns the memories that share the rarest words with `said`, the newer first among equals.

    No embedder is used, so no vector of a deleted memory is left in a cache.
    """
    newest = memories[::-1]
    if len(newest) <= count:
        return list(newest)
    [nearest] = TextIndex([memory.text for memory in newest], None).nearest([said], count)
    return [newest[n] for n, similarity in nearest if similarity > 0]


def highest(row: Any, count: int) -> Any:
    """Returns the indices of the `count` highest values, and among equals the first."""
    floor = np.partition(row, -count)[-count] if 0 < count < len(row) else -np.inf
    places = np.flatnonzero(row >= floor)
    return places[np.argsort(-row[places], kind="stable")[:count]]


def _ranked(similarity: Any, count: int) -> list[list[tuple[int, float]]]:
    # Rounded, so that ties fall to the pool's order and not to the batch's last bits.
    similarity = similarity.astype(np.float64).round(4)
    return [[(int(n), float(row[n])) for n in highest(row, count)] for row in similarity]


class _TfIdf:
    """TF-IDF over words and pairs of words.

    The router has its own, in `routing/head.py`. That one adds character n-grams, folds digits and
    counts unknown terms, so to share either would change how an unchanged pair answers.
    """

    def __init__(self, texts: Sequence[str]) -> None:
        frequencies = Counter(term for text in texts for term in dict.fromkeys(_terms(text)))
        self._column = {term: n for n, term in enumerate(frequencies)}
        self._idf = [1 + math.log(len(texts) / count) for count in frequencies.values()]

    def vectors(self, texts: Sequence[str]) -> Any:
        from scipy.sparse import csr_array

        values: list[float] = []
        columns: list[int] = []
        ends = [0]
        for text in texts:
            known = sorted({self._column[t] for t in _terms(text) if t in self._column})
            length = math.hypot(*(self._idf[n] for n in known))
            values += (self._idf[n] / length for n in known)
            columns += known
            ends.append(len(columns))
        return csr_array((values, columns, ends), shape=(len(texts), len(self._column) + 1))


def _terms(text: str) -> list[str]:
    words = re.findall(r"\w+", text.casefold())
    return [*words, *map(" ".join, itertools.pairwise(words))]
