"""Finds requests that are the same but for how they were typed.

No likeness is measured, because a threshold on likeness joins "an alarm for 7" to "an alarm for
8" and chains templated rows into one group. Each text is reduced to a few keys that leave out
what does not matter, and texts that share a key are duplicates. That takes linear time.

The limits:

- Paraphrases are not found, nor two typos in one request, nor a typo beside another number.
- A typo that makes a common word (`for`, `or`) is missed. So is a changed letter in a rare word of
  up to four letters, which is taken for another word, as `Iran` and `Iraq` are.
- Two longer rare words that are one letter apart (`Maria`, `Mario`) are taken for a typo.
- A request's tools are not compared. All of its messages are, the system message too.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from hashlib import blake2b
from itertools import chain, combinations, islice
from typing import NamedTuple

from pawl.core.messages import Request
from pawl.tasks.readers.names import is_bookkeeping

# Negations, question words and opposites such as on and off change a request, so are not here.
_SMALL = """a an the this that these those some any i im ive me my we our you your it its
    is are am was were be been do does did have has had can could would will shall should
    to of for at in with about and so just also really very actually still even then there
    please pls plz kindly thanks thank thx hi hello hey ok okay oh um uh well"""
SMALL_WORDS = frozenset(_SMALL.split())
RARE = 2
"""A word in this many sentences or fewer may be a typo."""
CROWD = 50
"""More texts than this under one key are a template, whose content is what the key leaves out."""
_FEWEST_WORDS_FOR_TYPO = 4
_MOST_MEANINGS = 12
_MOST_RESPELLINGS = 32

_BETWEEN_DIGITS = re.compile(rb" (?<=[0-9] )(?=[0-9])")
_ACCENTS = re.compile(r"(?<=[A-Za-z])[\u0300-\u036f]+|[\u00ad\u200b\ufeff]")
_APOSTROPHES = re.compile(r"['’`](?=[a-z])(?<=[a-z].)")
# What a help desk puts before or after a message: "Ticket 4821:", "[#4821]", "(ref. AB-12)".
_ID = r"""(?: (?:support[ ])? (?:ticket|case|issue|incident|ref|reference|message|msg|request|id)
    \.?[ ]? (?:(?:id|no|nr|number)\.?)? [ ]?[:\#]?[ ]?\#? | \# ) (?=[\w-]{0,40}\d) [\w-]{1,40}"""
_HEADER = re.compile(
    rf"^{_ID}(?:[ ]?[:|]|[ ][-–—][ ]|\.?\n) | [\[(](?:{_ID}|[a-z]+-\d+)[\])]",
    re.VERBOSE | re.MULTILINE,
)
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


_Text = list[_Sentence]


def request_text(request: Request) -> str:
    """Returns the text of a request's variables and messages. A row's id or date is left out."""
    values = (text for name, text in request.variables.items() if not is_bookkeeping(name))
    return "\n".join([*values, *(message.text() for message in request.messages)])


def duplicate_pairs(texts: Iterable[str]) -> Iterator[tuple[int, int]]:
    """Yields pairs of indices into `texts`, enough to connect each group of duplicates."""
    read: dict[str, _Sentence] = {}
    firsts: dict[bytes, int] = {}
    parsed: list[tuple[int, _Text]] = []
    for place, raw in enumerate(texts):
        plain = folded(raw)
        first = firsts.setdefault(
            _key(b" ".join(plain.encode(errors="surrogatepass").split())), place
        )
        if first != place:
            yield first, place
        plain = without_ids(plain)
        parts = plain.replace(". ", ".\n").replace(": ", ":\n").replace("? ", "?\n").split("\n")
        parsed.append((first, [read.get(p) or read.setdefault(p, _read(p)) for p in parts]))
    sentences = Counter(chain.from_iterable(text for _, text in parsed))
    del read, firsts

    sharing: defaultdict[bytes, list[int]] = defaultdict(list)
    for place, text in parsed:
        for key in _keys(text):
            sharing[key].append(place)
    for places in sharing.values():
        if len(places) > CROWD and len(set(places)) > CROWD:
            places.clear()
        yield from ((places[0], other) for other in places[1:])

    # A fixed text must meet a text as it was typed: two words near a third are not each other.
    meant = _likely_typos(sentences)
    suspect = {
        sentence
        for sentence, uses in sentences.items()
        if uses <= CROWD and not meant.keys().isdisjoint(sentence.words.split())
    }
    for place, text in parsed:
        if suspect.isdisjoint(text) or _length(text) < _FEWEST_WORDS_FOR_TYPO:
            continue
        for respelled, is_small in islice(_respellings(text, suspect, meant), _MOST_RESPELLINGS):
            # "Ohio or GA" corrected to "Ohio or a" must not lose the word altogether.
            for key in _keys(respelled, small_words_count=is_small):
                if sharing.get(key):
                    yield sharing[key][0], place


def folded(text: str) -> str:
    """Returns a text without case, Latin accents or variant forms of a character."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text)))
    return text.casefold().strip()


def without_ids(plain: str) -> str:
    """Removes from a folded text the ids that a help desk put on it, if a message is left."""
    bare = _HEADER.sub("", plain)
    return bare if bare != plain and len(bare.split()) > 1 else plain


def _read(sentence: str) -> _Sentence:
    bare = sentence.replace(", ", " ").replace("'", "").rstrip(".?!:")
    if bare.replace(" ", "").isalpha():  # Most sentences need no pattern.
        return _sentence(bare.split())
    return _sentence([token.strip() for token in _TOKEN.findall(_APOSTROPHES.sub("", sentence))])


def _sentence(words: list[str]) -> _Sentence:
    return _Sentence(" ".join(words), " ".join([w for w in words if w not in SMALL_WORDS]))


def _length(text: _Text) -> int:
    return sum(sentence.words.count(" ") + 1 for sentence in text)


def _key(text: bytes) -> bytes:
    return blake2b(text, digest_size=12).digest()


def _keys(text: _Text, *, small_words_count: bool = False) -> Iterator[bytes]:
    """Yields a key for all the words, and one for the words that are not stop words."""
    words = " ".join([s.words for s in text if s.words])
    content = " ".join([s.content for s in text if s.content])
    if words:
        yield _key(_unspaced(words))
    # One word is too little to tell "who is it" from "who are you".
    if content != words and " " in content and not small_words_count:
        yield _key(_unspaced(content))


def _unspaced(words: str) -> bytes:
    """Joins words so that `top up` is `topup`, but `1 23` is not `12 3`."""
    return _BETWEEN_DIGITS.sub(b"_", words.encode(errors="surrogatepass")).translate(None, b" ")


def _respellings(
    text: _Text, suspect: set[_Sentence], meant: dict[str, list[str]]
) -> Iterator[tuple[_Text, bool]]:
    """Yields the text with one likely typo fixed, and whether that made a stop word."""
    typos = [
        (at, n, words)
        for at, sentence in enumerate(text)
        if sentence in suspect
        for words in [sentence.words.split()]
        for n, word in enumerate(words)
        if word in meant
    ]
    for rank in range(_MOST_MEANINGS):
        for at, n, words in typos:
            for other in meant[words[n]][rank : rank + 1]:
                corrected = _sentence([*words[:n], other, *words[n + 1 :]])
                yield [*text[:at], corrected, *text[at + 1 :]], other in SMALL_WORDS


def _likely_typos(sentences: Collection[_Sentence]) -> dict[str, list[str]]:
    """Maps each word that looks mistyped to the words that may be meant, commonest first.

    The texts are their own dictionary: a typo is one edit from a word that is more common.
    """
    counts = Counter(chain.from_iterable({*sentence.words.split()} for sentence in sentences))
    seldom = len(sentences) / 100
    meant: defaultdict[str, list[str]] = defaultdict(list)
    rare_pairs: list[tuple[str, str]] = []
    rare_neighbours: Counter[str] = Counter()
    for family in _one_edit_apart(filter(_is_spelled, counts)):
        rare = [word for word in family if counts[word] <= RARE]
        for word in rare:
            rare_neighbours[word] += len(rare) - 1
        if len(rare) <= 3:
            rare_pairs += combinations(rare, 2)
        for of in (word for word in family if counts[word] > RARE):
            most = max(RARE, min(seldom, counts[of] / 10))
            for word in (word for word in family if counts[word] <= most):
                meant[word].append(of)
    for a, b in rare_pairs:
        # "Iran" and "Iraq" are two words, and a family of rare words is a list of codes.
        telling = len(a) > 4 or len(a) != len(b) or sorted(a) == sorted(b)
        if telling and max(rare_neighbours[a], rare_neighbours[b]) <= 2:
            meant[a].append(b)
            meant[b].append(a)
    return {
        word: sorted({*others}, key=lambda other: (-counts[other], other))[:_MOST_MEANINGS]
        for word, others in meant.items()
    }


def _is_spelled(word: str) -> bool:
    # In the scripts past this point a character is a syllable or a word.
    return len(word) <= 24 and word.isalpha() and max(word) < "\u3000"


def _one_edit_apart(words: Iterable[str]) -> Iterator[list[str]]:
    """Yields families of words that differ by one letter added, changed or swapped."""
    by_length: defaultdict[int, set[str]] = defaultdict(set)
    for word in words:
        by_length[len(word)].add(word)
    for length, same in by_length.items():
        shorter, listed = by_length.get(length - 1, set()), list(same)
        for at in range(length):
            rests = [word[:at] + word[at + 1 :] for word in listed]
            shared = {rest for rest, n in Counter(rests).items() if n > 1 and rest}
            changed = defaultdict(list)
            for word, rest in zip(listed, rests, strict=True):
                if rest in shared:
                    changed[rest].append(word)
                # A doubled letter is dropped once, not at each of its places.
                if rest in shorter and word[at] != rest[at : at + 1]:
                    yield [word, rest]
                if rest[at : at + 1] > word[at]:
                    swapped = rest[: at + 1] + word[at] + rest[at + 1 :]
                    if swapped in same:
                        yield [word, swapped]
            yield from changed.values()
