"""Finds requests that are the same but for how they were typed.

No likeness is measured, because a threshold on likeness joins "an alarm for 7" to "an alarm for
8" and chains templated rows into one group. Each text is reduced to a few keys that leave out
what does not matter, and texts that share a key are duplicates. That takes linear time.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from hashlib import blake2b
from itertools import chain, islice
from typing import NamedTuple

from pawl.core.messages import Request

# Negations, question words and opposites such as on and off change a request, so are not here.
_SMALL = """a an the this that these those some any i im ive id me my we us our you your it its
    is are am was were be been do does did have has had can could would will shall should may
    to of for at in with about and so just also really very actually still even then there
    please pls plz kindly thanks thank thx hi hello hey ok okay oh um uh well"""
SMALL_WORDS = frozenset(_SMALL.split())
RARE = 2
"""A word in this many sentences or fewer may be a typo."""
CROWD = 50
"""More texts than this under one key are a template, whose content is what the key leaves out."""
_FEWEST_WORDS_FOR_TYPO = 4
_MOST_RESPELLINGS = 24

_SENTENCE_END = re.compile(r"(?<=[.?!:]) |\n")
_APOSTROPHES = re.compile(r"(?<=[a-z])['’`](?=[a-z])")
_TOKEN = re.compile(
    r"""[^\W\d_]+ (?:\d\w*|\#)?
      | (?:(?<![\w.])[-.])? \d\w* (?:[.,:]\d+)*
      | (?<=[\d)]) [ ]?[-*/](?=[ ]?[-\d(])
      | [^\w\s!"\#&'()*,\-./:;?@\[\\\]`{}¡¿«»\u2010-\u2027、。「」،؟।]""",
    re.VERBOSE,
)


class _Sentence(NamedTuple):
    """Shared instructions are read once, because texts are handled by the sentence."""

    words: str
    """With a space between them."""
    content: str
    """Without the small words."""


def request_text(request: Request) -> str:
    return "\n".join(message.text() for message in request.messages)


def duplicate_pairs(texts: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Pairs of places in `texts`, enough to connect each group of duplicates."""
    read: dict[str, _Sentence] = {}
    places: dict[bytes, int] = {}
    parsed: dict[int, list[_Sentence]] = {}
    for place, text in enumerate(texts):
        text = unicodedata.normalize("NFKC", text).casefold()
        first = places.setdefault(_key(" ".join(text.split())), place)
        if first != place:
            yield first, place
        parsed[place] = [
            read.get(part) or read.setdefault(part, _read(part))
            for part in _SENTENCE_END.split(text)
        ]
    sentences = set(read.values())
    firsts = set(places.values())
    del read, places
    meant = _likely_typos(Counter(chain.from_iterable({*s.words.split()} for s in sentences)))
    suspect = {s for s in sentences if not meant.keys().isdisjoint(s.words.split())}
    sharing: defaultdict[bytes, list[int]] = defaultdict(list)
    for place in firsts:
        for key in set(_keys(parsed[place], suspect, meant)):
            sharing[key].append(place)
    for members in sharing.values():
        if len(members) <= CROWD:
            yield from ((members[0], other) for other in members[1:])


def _read(sentence: str) -> _Sentence:
    return _sentence([token.strip() for token in _TOKEN.findall(_APOSTROPHES.sub("", sentence))])


def _sentence(words: list[str]) -> _Sentence:
    return _Sentence(" ".join(words), " ".join([w for w in words if w not in SMALL_WORDS]))


def _key(text: str) -> bytes:
    return blake2b(text.encode(errors="surrogatepass"), digest_size=12).digest()


def _keys(
    text: list[_Sentence], suspect: set[_Sentence], meant: dict[str, list[str]]
) -> Iterator[bytes]:
    words = " ".join([s.words for s in text if s.words])
    if words:
        yield _key(_unspaced(words))
    yield from _content_key(text)
    if words.count(" ") + 1 >= _FEWEST_WORDS_FOR_TYPO and not suspect.isdisjoint(text):
        for respelled in islice(_respellings(text, suspect, meant), _MOST_RESPELLINGS):
            yield from _content_key(respelled)


def _content_key(text: Iterable[_Sentence]) -> Iterator[bytes]:
    content = " ".join([s.content for s in text if s.content])
    if " " in content:  # One word is too little to tell "who is it" from "who are you".
        yield _key(_unspaced(content))


def _unspaced(words: str) -> str:
    """`top up` is `topup`, but `1 23` is not `12 3`."""
    return re.sub(r" (?=\d)", "_", words).replace(" ", "")


def _respellings(
    text: list[_Sentence], suspect: set[_Sentence], meant: dict[str, list[str]]
) -> Iterator[list[_Sentence]]:
    """The text with every likely typo mended, then with each one mended in each way."""
    yield [
        _sentence([meant[w][0] if w in meant else w for w in s.words.split()])
        if s in suspect
        else s
        for s in text
    ]
    for at, sentence in enumerate(text):
        words = sentence.words.split() if sentence in suspect else []
        for n, word in enumerate(words):
            for other in meant.get(word, ()):
                yield [*text[:at], _sentence([*words[:n], other, *words[n + 1 :]]), *text[at + 1 :]]


def _likely_typos(counts: Counter[str]) -> dict[str, list[str]]:
    """For each word that looks mistyped, the words that may be meant, commonest first.

    The texts are their own dictionary: a typo is one edit from a word that is more common.
    """
    near: defaultdict[str, set[str]] = defaultdict(set)
    # In the scripts past this point a character is a syllable or a word.
    for a, b in _one_edit_apart([w for w in counts if _is_spelled(w)]):
        near[a].add(b)
        near[b].add(a)
    rare_near = {word: sum(counts[other] <= RARE for other in near[word]) for word in near}

    def is_typo(word: str, of: str) -> bool:
        if counts[of] > RARE:
            return counts[word] <= RARE or counts[of] >= 10 * counts[word]
        # Both are rare. "Iran" and "Iraq" are two words, and a family of them is a list of codes.
        telling = max(len(word), len(of)) > 4 or len(word) != len(of) or set(word) == set(of)
        alone = rare_near[word] <= 2 and rare_near[of] <= 2
        return telling and alone and (counts[word], of) < (counts[of], word)

    meant = {}
    for word, others in near.items():
        if found := [other for other in others if is_typo(word, other)]:
            meant[word] = sorted(found, key=lambda other: (-counts[other], other))[:6]
    return meant


def _is_spelled(word: str) -> bool:
    return len(word) <= 24 and word.isalpha() and max(word) < "\u3000"


def _one_edit_apart(words: list[str]) -> Iterator[tuple[str, str]]:
    """Words that differ by one letter added, changed, or swapped with the next."""
    known = set(words)
    for at in range(max(map(len, words), default=0)):
        words = [word for word in words if len(word) > at]
        alike: defaultdict[str, list[str]] = defaultdict(list)
        for word in words:
            rest = word[:at] + word[at + 1 :]
            if rest:
                alike[rest].append(word)
            if rest in known:
                yield word, rest
            swapped = rest[: at + 1] + word[at] + rest[at + 1 :]
            if swapped > word and swapped in known:
                yield word, swapped
        for family in alike.values():
            yield from ((a, b) for n, a in enumerate(family) for b in family[:n])
