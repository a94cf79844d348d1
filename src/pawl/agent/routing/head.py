"""A fitted router's head, which predicts the specialist for one message of a user's.

An export carries this file as it is, so it imports nothing of Pawl.
"""

import io
import itertools
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

_ENDS = 500
"""Of a longer text, so many characters are read at each end."""
_MOST_PREFIX = 20_000
_PREFIX = re.compile(
    r"""(?:\s*+(?:
        <([\w-]{1,40})>.*?</\1>
      | \[[^\]\n]{0,60}\d[^\]\n]{0,60}\]
      | [^\n]{0,80}\bmetadata\b[^\n]{0,40}:\s*```.*?```
    ))+""",
    re.DOTALL | re.VERBOSE | re.IGNORECASE,
)
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+")
_BACK = re.compile("its?|thats?|this|them|those|these|ones?|same|other|instead|then")
_SHAPES = 16
_HOPELESS = -0.7
"""With no better margin, no specialist is the likeliest."""
_SHORT = 4
"""Words. So few, that fit no specialist, are seldom a new topic."""
_LIKENESS = 4.0
"""How much the similarity of a specialist's nearest example counts, beside its margin."""


@dataclass(frozen=True)
class Scale:
    """The thresholds of similarity, which runs higher between embeddings than in TF-IDF."""

    familiar: float
    """An example so alike adds no doubt. Less is asked where examples lie far apart."""
    weight: float
    described: float
    """A description must be so alike to take a turn."""
    handicap: float
    """A description is less like a request than another request is, by about this."""


BY_MEANING = Scale(familiar=0.5, weight=3.0, described=0.13, handicap=0.35)
BY_WORDS = Scale(familiar=0.15, weight=2.0, described=0.04, handicap=0.3)


@dataclass(frozen=True)
class RoutePrediction:
    """What the head makes of one message."""

    place: int
    """Of the likeliest specialist."""
    sure: bool
    follows: bool
    """Whether it makes sense only after the turn before."""
    ranking: tuple[int, ...]
    """The places of all specialists, by their margins."""


def own_words(text: str) -> str:
    """Strips the stamps that some clients put first, which would make all turns look alike."""
    if found := _PREFIX.match(text[:_MOST_PREFIX]):
        text = text[found.end() :].strip() or text
    return text if len(text) <= 2 * _ENDS else f"{text[:_ENDS]} {text[-_ENDS:]}"


def words_of(text: str) -> list[str]:
    return _WORD.findall(re.sub(r"\d+", "0", text.casefold().replace("'", "").replace("’", "")))


def terms_of(text: str) -> set[str]:
    """Returns a text's words, word pairs, character 4-grams (`#`) and length (`~`)."""
    words = words_of(text)
    pairs = map(" ".join, itertools.pairwise(["^", *words, "$"]))
    marked = [f" {word} " for word in words]
    letters = (f"#{word[n : n + 4]}" for word in marked for n in range(len(word) - 3))
    return {*words, *pairs, *letters, f"~{min(len(words), 12)}"}


def shapes_of(texts: Sequence[str]) -> Any:
    """Encodes each text's length and whether it points back, as a [texts, shapes] array."""
    found = np.zeros((len(texts), _SHAPES), np.float32)
    for row, words in zip(found, map(words_of, texts), strict=True):
        row[2 * min(len(words) // 2, _SHAPES // 2 - 1) + any(map(_BACK.fullmatch, words))] = 1
    return found


def weigh(terms: Sequence[set[str]], columns: dict[str, int], rarity: Any) -> Any:
    """Returns [texts, terms] of TF-IDF. An unknown term counts in the norm as the rarest would."""
    rows = [sorted(columns[term] for term in each if term in columns) for each in terms]
    sizes = np.array([len(row) for row in rows])
    places = np.fromiter(itertools.chain.from_iterable(rows), np.int32)
    owners, values = np.repeat(np.arange(len(rows)), sizes), rarity[places]
    unknown = (np.array([len(each) for each in terms]) - sizes) * rarity.max() ** 2
    lengths = np.sqrt(np.bincount(owners, values**2, len(rows)) + unknown)
    data = (values / lengths[owners]).astype(np.float32)
    return csr_array((data, places, np.cumsum([0, *sizes])), shape=(len(rows), len(rarity)))


@dataclass(frozen=True)
class Head:
    """The weights of a fitted router."""

    terms: list[str]
    rarity: Any
    by_term: Any
    """[terms, specialists + 1]. The last column is for follow-ups."""
    by_meaning: Any
    """[width, specialists + 1]. The width is 0 with no embedder."""
    by_shape: Any
    examples: Any
    """[examples, width], or else sparse [examples, terms]. Each specialist's stand together."""
    starts: Any
    described: Any
    """For each specialist: whether it has too few examples to be told by more than likeness."""
    sparse: Any
    """For each specialist: how alike its loneliest examples are to their nearest."""
    follow_ups: Any = None
    """[follow-ups, width]. Only a router of version 2 with an embedder has them."""
    follow_weights: Any = None
    """[width + 1]. They tell those follow-ups from the examples by meaning. The bias is last."""

    def read(self, texts: Sequence[str], vectors: Any, caution: float) -> list[RoutePrediction]:
        """Predicts for each text, as `own_words` gives it. `vectors` are embeddings, or None."""
        scale = BY_WORDS if vectors is None else BY_MEANING
        # Each example beside a description makes the contest more even.
        handicaps = scale.handicap / np.sqrt(self._sizes)
        familiar, found = np.minimum(scale.familiar, self.sparse), []
        measured = zip(texts, *self.measure(texts, vectors), strict=True)
        for n, (text, margins, alike) in enumerate(measured):
            nearest = np.where(self.described, -9, alike).max()
            fits = np.where(self.described, -9, margins[:-1])
            place, (second, fit) = int(fits.argmax()), np.sort(fits)[-2:]
            own = alike[place]
            if self.follow_ups is None:
                lead = fit - max(second, -1)
                sure = fit + lead / 2 + scale.weight * (nearest - familiar[place]) > caution
            else:
                sure = fit + _LIKENESS * own - self._bars[place] > caution
            place = place if sure or fit > _HOPELESS else 0
            claims = self.described & (alike >= np.maximum(scale.described, nearest - handicaps))
            if claims.any():
                place, sure = int((claims * (alike + handicaps)).argmax()), True
                # A faint likeness is enough for a new topic, but not to outweigh a follow-up.
                fit, own = min(1, alike[place] / scale.described - 1), alike[place]
            # The better it fits a specialist, the more it must look like a follow-up to be one.
            if self.follow_ups is None:
                follows = margins[-1] > 0.6 * max(fit, -0.2) - 0.3
                follows |= not sure and len(words_of(text)) <= _SHORT and margins[-1] > -0.55
            else:
                follows = self._follows(vectors[n], margins[-1], max(fit, -1), own)
            ranking = tuple(int(each) for each in np.argsort(-fits, kind="stable"))
            found.append(RoutePrediction(place, bool(sure), bool(follows), ranking))
        return found

    def overlap(self, text: str, others: Sequence[set[str]]) -> float:
        """Returns the largest share of a text's words that one of these sets of terms holds.

        A word counts by its letters too, and the more the rarer it is.
        """
        rarest = self.rarity.max()
        weights = {
            term: (self.rarity[self._columns[term]] if term in self._columns else rarest) ** 2
            for term in sorted(terms_of(text))
            if not (term.startswith("~") or (" " in term and not term.startswith("#")))
        }
        held = (sum(w for term, w in weights.items() if term in other) for other in others)
        return float(max(held, default=0) / (sum(weights.values()) or 1))

    def _follows(self, vector: Any, form: float, fit: float, own: float) -> bool:
        """Weighs a turn's likeness to follow-ups against its fit to the likeliest specialist.

        The weights are those of a logistic regression on three mixtures' validation turns.
        """
        # A greeting or thanks is as short and vague as a follow-up, and only its form differs.
        if fit <= _HOPELESS and form < -0.8:
            return False
        meaning = (vector @ self.follow_weights[:-1] + self.follow_weights[-1]).round(3)
        nearest = np.sort(self.follow_ups @ vector)[-5:].mean().round(3)
        return bool(2.8 * (form + 0.7 * meaning) + 11.6 * nearest - 1.8 * fit - 2.4 * own > 2.0)

    def measure(self, texts: Sequence[str], vectors: Any) -> tuple[Any, Any]:
        """Returns the classifiers' margins, and the similarity of each specialist's nearest
        example.
        """
        words = weigh([terms_of(text) for text in texts], self._columns, self.rarity)
        margins = words @ self.by_term + shapes_of(texts) @ self.by_shape
        if vectors is None:
            alike = (words @ self._postings).toarray()
        else:
            margins, alike = margins + vectors @ self.by_meaning, vectors @ self.examples.T
        # Rounded, so that a text's batch does not decide a close call.
        return margins.round(3), np.maximum.reduceat(alike, self.starts, axis=1).round(3)

    def to_bytes(self) -> bytes:
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays = {name: array for name, array in arrays.items() if array is not None}
        arrays["terms"] = np.frombuffer(json.dumps(self.terms).encode(), np.uint8)
        if not isinstance(sparse := self.examples, np.ndarray):
            arrays |= {"examples": sparse.data, "places": sparse.indices, "ends": sparse.indptr}
        np.savez(file := io.BytesIO(), **arrays)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        arrays = dict(np.load(io.BytesIO(data), allow_pickle=False))
        arrays["terms"] = json.loads(arrays["terms"].tobytes())
        if "ends" in arrays:
            parts = arrays["examples"], arrays.pop("places"), arrays.pop("ends")
            arrays["examples"] = csr_array(parts, shape=(len(parts[2]) - 1, len(arrays["terms"])))
        return cls(**arrays)

    @cached_property
    def _sizes(self) -> Any:
        return np.diff([*self.starts, self.examples.shape[0]])

    @cached_property
    def _bars(self) -> Any:
        """For each specialist, the score at which a turn is surely its own.

        The more examples it has, the nearer any text comes to one of them, so the more is asked.
        Less is asked where its examples lie far apart.
        """
        return np.minimum(0.7 * np.log10(self._sizes) - 0.1, _LIKENESS * self.sparse + 0.7)

    @cached_property
    def _columns(self) -> dict[str, int]:
        return {term: n for n, term in enumerate(self.terms)}

    @cached_property
    def _postings(self) -> Any:
        return self.examples.T.tocsr()


def choose(reading: RoutePrediction, before: int | None) -> tuple[int, str]:
    """Returns the specialist's index and why, given who answered before. The default is 0."""
    if before is not None and (reading.follows or (not reading.sure and reading.place == before)):
        return before, "stayed"
    return (reading.place, "matched") if reading.sure else (0, "unsure")
