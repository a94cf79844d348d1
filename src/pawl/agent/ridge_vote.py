"""Weighs the votes of a request's nearest examples by kernel ridge regression.

In a plain vote, ten near copies of one example count ten times, and a label's likeness to its
neighbours counts for nothing. Regression discounts what the voters have in common, so the words
that tell two close labels apart decide. It is solved anew over each request's own neighbours
(local learning; Bottou and Vapnik 1992). So nothing is fitted or stored: an example counts as soon
as it is added, and leaves no trace once it is erased.

An export carries this file, so it imports nothing of Pawl but the router's head, which goes too.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import vstack

from pawl.agent.routing.head import terms_of, weigh

VOTERS = 100
_WORDS_SHARE = 0.3
"""Of the similarity, where there are embeddings. They give the rest."""
_SHARPNESS = 2.0
_PENALTY = 0.1
_CHARACTERS_READ = 4000
_AT_ONCE = 500


class RidgeVote:
    """Compares texts with a pool of examples, by their words, spelling and meaning."""

    def __init__(self, texts: Sequence[str], vectors: Any) -> None:
        """`vectors` are the embeddings of the pool's `texts`, or None."""
        holders = Counter(term for text in texts for term in _terms(text))
        self._columns = {term: n for n, term in enumerate(sorted(holders))}
        counts = np.array([holders[term] for term in self._columns], np.float32)
        self._rarity = 1 + np.log(len(texts) / counts)
        self._words, self._vectors = self._tf_idf(texts), vectors
        self._postings = self._words.T.tocsr()

    def similarities(self, texts: Sequence[str], vectors: Any) -> Any:
        """Returns [texts, examples]. `vectors` are the embeddings of these texts, or None."""
        words = (self._tf_idf(texts) @ self._postings).toarray()
        return words if vectors is None else _blend(words, vectors @ self._vectors.T)

    def weights(self, voters: Sequence[int], similarities: Sequence[float]) -> list[float]:
        """Returns the weight of each of these examples, given a request's similarity to it.

        A weight may be negative. Those of one label add up to about its probability.
        """
        words = self._words[list(voters)]
        alike = (words @ words.T).toarray()
        if self._vectors is not None:
            vectors = self._vectors[list(voters)]
            alike = _blend(alike, vectors @ vectors.T)
        gram = _kernel(alike) + _PENALTY * np.eye(len(voters))
        return [float(weight) for weight in np.linalg.solve(gram, _kernel(similarities))]

    def _tf_idf(self, texts: Sequence[str]) -> Any:
        # In blocks, since the terms of a whole pool would take much memory.
        blocks = (texts[start : start + _AT_ONCE] for start in range(0, len(texts), _AT_ONCE))
        weighed = [weigh([*map(_terms, each)], self._columns, self._rarity) for each in blocks]
        return vstack(weighed, format="csr")


def _terms(text: str) -> set[str]:
    return terms_of(text[:_CHARACTERS_READ])


def _blend(by_words: Any, by_meaning: Any) -> Any:
    return _WORDS_SHARE * by_words + (1 - _WORDS_SHARE) * by_meaning


def _kernel(similarity: Any) -> Any:
    """Between unit vectors, this is the Gaussian kernel."""
    return np.exp(_SHARPNESS * (np.asarray(similarity, np.float64) - 1))
