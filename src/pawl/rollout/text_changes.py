"""Finds what an answer did to text that it should have kept: passages deleted and facts altered.

It reads words, and uses no model. Names are known by their capitals, so German nouns count, and
names in a script without capitals do not. Changed units, signs such as `$` and ordinary words such
as `more` and `less` are not seen.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from rapidfuzz.distance import Levenshtein

from pawl.tasks.duplicates import SMALL_WORDS, folded
from pawl.tasks.words import NUMBER_WORDS, UNSPACED, ngrams

Fact = Literal["number", "name", "negation"]

_TOKEN = re.compile(
    rf"""[{UNSPACED}]
       | (?:(?<![\w)-])[-−])? \d+ (?:[.,:]\d+)*
       | (?i: can(?=not\b) | [a-z]{{2,6}}(?=n['’]t\b) | n['’]t\b)
       | [^\W\d_{UNSPACED}]+""",
    re.VERBOSE,
)
_THOUSANDS = re.compile(r",(?=\d{3}(?!\d))")
_NEGATIONS = """not no never none neither nor without nobody nothing nowhere
    nicht kein keine nie ohne pas jamais sans nunca não non не нет 不 没 無"""
_NEGATION = frozenset(map(folded, _NEGATIONS.split()))
_SAME = {"n't": "not", "n’t": "not", "ca": "can", "wo": "will"} | {
    word: str(number) for word, number in NUMBER_WORDS.items()
}
_SENTENCE_ENDS = re.compile(r"[.!?:\n\"“*#>|•-]")
_OPENERS = """he she they his her their who what when where why how which if as but or because while
    after before since until although though however therefore thus moreover besides meanwhile
    each every all both many most much few several other another on by from during over under
    now next first last later today here yes let dear"""
_USUAL = SMALL_WORDS | frozenset(_OPENERS.split())
_TITLES = frozenset(("mr", "mrs", "ms", "dr", "prof", "st"))

Span = tuple[int, int]

PASSAGE = 4
"""This many words lost in one place are a visible deletion."""
_LOST_IN_ALL = 0.25
_SLIP = 3
"""A difference of this many words or fewer leaves the surface intact."""


class Token(NamedTuple):
    """A word with its place in the text, and the kind of fact that it states, if any."""

    key: str
    """The same for `1,000` and `1000`, `Two` and `2`, `n't` and `not`."""
    start: int
    end: int
    fact: Fact | None
    may_be_name: bool
    """It has a capital that may be only the sentence's, and is no usual opening word."""


def tokens(text: str) -> list[Token]:
    """Splits a text into words, and marks the numbers, names and negations."""
    matches = list(_TOKEN.finditer(text))
    keys = [folded(match[0]) for match in matches]
    # A capital at the start of a sentence says nothing, unless the word has one elsewhere too.
    names = {
        keys[at]
        for at, match in enumerate(matches)
        if at and match[0][0].isupper() and keys[at] not in SMALL_WORDS
        if keys[at - 1] in _TITLES
        or not _SENTENCE_ENDS.search(text, matches[at - 1].end(), match.start())
    }
    lower = {key for key, match in zip(keys, matches, strict=True) if match[0].islower()}
    found = []
    for match, plain in zip(matches, keys, strict=True):
        key = _SAME.get(plain, plain)
        fact: Fact | None = None
        if key[-1:].isdecimal():
            key, fact = _THOUSANDS.sub("", key).replace("−", "-"), "number"
        elif key in _NEGATION:
            key, fact = "not", "negation"
        elif plain in names and match[0][0].isupper():
            fact = "name"
        odd = not fact and match[0].istitle() and plain not in lower and plain not in _USUAL
        found.append(Token(key, match.start(), match.end(), fact, odd or fact == "name"))
    return found


def shared(text: Sequence[Token], other: Sequence[Token], length: int) -> list[bool]:
    """For each word, whether it stands in a run of `length` words that `other` has too."""
    length = max(1, min(length, len(text)))
    theirs = set(ngrams([token.key for token in other], length))
    marks = [False] * len(text)
    for at, run in enumerate(ngrams([token.key for token in text], length)):
        if run in theirs:
            marks[at : at + length] = [True] * length
    return marks


@dataclass(frozen=True)
class TextChange:
    kind: Literal["deleted"] | Fact
    expected: Span
    """Characters of the text that was expected."""
    answer: Span
    """Characters of the answer. Empty where nothing stands in its place."""


@dataclass(frozen=True)
class Damage:
    """The changes that an answer made to text that it should have kept."""

    changes: tuple[TextChange, ...]
    stayed: float
    """The share of what should have stayed that did."""

    @property
    def deleted(self) -> bool:
        return any(change.kind == "deleted" for change in self.changes)

    @property
    def altered(self) -> bool:
        return any(change.kind != "deleted" for change in self.changes)

    @property
    def is_recognisable(self) -> bool:
        return self.stayed >= 0.5


def damage(source: str, expected: str, answer: str) -> Damage:
    """Finds what is lost from `answer` of the text that `source` and `expected` share."""
    given, wanted, got = tokens(source), tokens(expected), tokens(answer)
    kept, copied = shared(wanted, given, 2), shared(got, given, 2)
    blocks = list(_differences(wanted, got))
    elsewhere = Counter(token.key for _, new in blocks for token in got[new])
    changes, losses, lost_in_all = [], [], 0
    for old, new in blocks:
        gone = [token for token, keep in zip(wanted[old], kept[old], strict=True) if keep]
        lost = list(_not_among(gone, elsewhere))
        lost_in_all += len(lost)
        place = _span(wanted, old, expected), _span(got, new, answer)
        losses += [TextChange("deleted", *place)] * bool(lost)
        if sum(not token.fact for token in lost) >= PASSAGE or len(lost) - len(got[new]) >= PASSAGE:
            changes.append(losses[-1])
            continue
        if max(len(wanted[old]), len(got[new])) <= _SLIP:
            inside = old.start > 0 and old.stop < len(wanted)
            fresh = [t for t, copy in zip(got[new], copied[new], strict=True) if not copy]
            lost += _swapped(gone, got[new])
            if inside and _negations(fresh) > _negations(wanted[old]):
                changes.append(TextChange("negation", *place))
        changes += (
            TextChange(fact, *place) for fact in dict.fromkeys(t.fact for t in lost) if fact
        )
    stayed = 1 - lost_in_all / max(1, sum(kept))
    if stayed < 0.5:  # No surface is left for an alteration to hide under.
        return Damage(tuple(losses), stayed)
    if not changes and lost_in_all >= max(PASSAGE, _LOST_IN_ALL * sum(kept)):
        changes = losses
    return Damage(tuple(changes), stayed)


def lost_facts(source: str, expected: str, answer: str) -> Damage:
    """Finds the numbers and names lost from a text that was reworded, as by a translation."""
    given, wanted, got = tokens(source), tokens(expected), tokens(answer)
    known, said = {token.key for token in given}, {token.key for token in got}
    facts = [t for t in wanted if t.fact in ("number", "name") and t.key in known]
    known.update(token.key for token in wanted)
    invented = {token.fact: token for token in got if token.fact and token.key not in known}
    changes = [
        TextChange(fact.fact, (fact.start, fact.end), (other.start, other.end))
        if fact.fact and (other := invented.get(fact.fact))
        else TextChange("deleted", (fact.start, fact.end), (len(answer), len(answer)))
        for fact in facts
        if fact.key not in said
    ]
    return Damage(tuple(changes), 1 - len(changes) / max(1, len(facts)))


def _differences(wanted: Sequence[Token], got: Sequence[Token]) -> Iterator[tuple[slice, slice]]:
    """Yields the places where two texts differ, as slices of the words of each."""
    numbers: dict[str, int] = {}
    a, b = ([numbers.setdefault(t.key, len(numbers)) for t in side] for side in (wanted, got))
    i = j = 0
    for match in Levenshtein.editops(a, b).as_matching_blocks():
        if (match.a, match.b) != (i, j):
            yield slice(i, match.a), slice(j, match.b)
        i, j = match.a + match.size, match.b + match.size


def _not_among(gone: Sequence[Token], found: Counter[str]) -> Iterator[Token]:
    """Yields the words that `found` lacks. Each of `found` accounts for one, and is used up."""
    for token in gone:
        if found[token.key] > 0:
            found[token.key] -= 1
        else:
            yield token


def _swapped(gone: Sequence[Token], new: Sequence[Token]) -> list[Token]:
    """Returns the facts that have another of their kind in their place."""
    kinds, keys = {token.fact for token in new}, {token.key for token in new}
    if len(gone) == len(new) == 1 and gone[0].may_be_name and new[0].may_be_name:
        return [gone[0]._replace(fact="name")]
    return [t for t in gone if t.fact and t.key not in keys and t.fact in kinds]


def _negations(some: Sequence[Token]) -> int:
    return sum(token.fact == "negation" for token in some)


def _span(side: Sequence[Token], part: slice, text: str) -> Span:
    start = side[part.start].start if part.start < len(side) else len(text)
    return start, side[part.stop - 1].end if part.stop > part.start else start
