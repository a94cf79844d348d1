"""Checks whether an answer in prose contradicts its references, and scores it 0 if so.

Word rules are exact about quantities, where an entailment model is weak. The model reads everything
else, one sentence of the answer at a time, so that one wrong sentence cannot hide among right ones.
"""

import json
import re
import textwrap
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from pawl.core.digests import digest
from pawl.core.messages import DECLINE, Message
from pawl.core.model_output import with_bare_references
from pawl.core.progress import Progress, Silent
from pawl.core.tasks import Checker, Task
from pawl.rollout.text_changes import damage, tokens
from pawl.store.cache import Cache
from pawl.tasks.checkers.table import checker_kind
from pawl.tasks.words import content_words, words

# A few words fit several languages about as well. This is a difference of log-likelihoods.
_AS_LIKELY = 10

# Raise this whenever a rule or a threshold changes: it is part of the checker's identity.
VERSION = 1

Finding = Literal["consistent", "contradicts", "unverified"]
"""`unverified`: word rules found nothing, and no model could read the answer."""

T = TypeVar("T")
Asking = Generator[list[tuple[str, str]], list["Inference"], T]
"""Work that yields premises with hypotheses, and is sent what the model makes of them."""

_CONTRADICTS, _ENTAILS, _SURELY = 0.8, 0.5, 0.9
_NEAR_COPY = 0.7
"""Two sentences that share this much of the longer one's words are near copies."""
_LONGEST_SENTENCE, _LONGEST_PREMISE = 400, 600  # In characters.
_MOST_SENTENCES = 100
"""Sentences of an answer that are checked for contradictions. A longer answer counts as
unverified."""
_MOST_REFERENCES = 4

_SENTENCE_END = re.compile(
    r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b[DM]r\.)(?<!\.[a-z]\.)(?<!^\d\.)\s+|(?<=[。！？])|\s*\n\s*",
    re.MULTILINE,
)
_CURRENCY = re.compile(r"[$€£¥₹]")
_PLAIN_DECIMAL = re.compile(r"[.:]00?$")

_TOGETHER = 64


class Classifier(Protocol):
    def classify(self, pairs: Sequence[tuple[str, str]]) -> list[tuple[float, float]]:
        """For each premise and hypothesis, the probabilities of entailment and contradiction."""


class Inference(NamedTuple):
    entailment: float
    contradiction: float


@dataclass(frozen=True)
class EntailmentModel:
    """An entailment model behind a cache, with the languages that it may be asked about."""

    weights: str
    """The digest of the model's files."""
    languages: tuple[str, ...]
    """ISO 639-1 codes."""
    load: Callable[[], Classifier]
    """Called only for a pair of texts that the cache lacks."""
    cache: Cache

    @property
    def identity(self) -> str:
        return digest([self.weights, sorted(self.languages)])

    def knows(self, text: str) -> bool:
        """Whether the text is in one of the model's languages."""
        import py3langid

        ranked = py3langid.rank(text)
        least = ranked[0][1] - _AS_LIKELY
        return any(name in self.languages and fit >= least for name, fit in ranked)

    def infer(self, pairs: Sequence[tuple[str, str]]) -> list[Inference]:
        """For each premise and hypothesis, what the model makes of them."""
        keys = [digest(["entailment", self.weights, *pair]) for pair in pairs]
        found = dict(zip(keys, self.cache.get_many(keys), strict=True))
        if new := {key: pair for key, pair in zip(keys, pairs, strict=True) if not found[key]}:
            rows = self.load().classify(list(new.values()))
            stored = {key: json.dumps(row).encode() for key, row in zip(new, rows, strict=True)}
            self.cache.put_many(stored)
            found.update(stored)
        return [Inference(*json.loads(found[key] or b"")) for key in keys]


@dataclass(frozen=True)
class ProseChecker:
    """Wraps any checker. An answer scored by similarity gets 0 if it contradicts its references."""

    inner: Checker
    spec: str
    """The spec that `inner` was made from."""
    model: Callable[[], EntailmentModel | None]
    """It may download the model, so it is called only once there is prose to check."""
    has_prose: Callable[[], bool]
    """Whether any of the workspace's dev or sealed tasks is scored by likeness."""

    @cached_property
    def identity(self) -> str:
        if not self.has_prose():
            return self.inner.identity
        model = self.model()
        return digest(["prose", VERSION, self.inner.identity, model and model.identity])

    def score(self, task: Task, answer: Message) -> float:
        [finding] = self.findings([(task, answer)], Silent())
        return 0.0 if finding == "contradicts" else self.inner.score(task, answer)

    def findings(
        self, answers: Sequence[tuple[Task, Message]], progress: Progress
    ) -> list[Finding | None]:
        """For each answer, whether it contradicts its references. None: the task is not prose."""
        found: list[Finding | None] = [None] * len(answers)
        prose = []
        for index, (task, answer) in enumerate(answers):
            if not (references := prose_references(task, self.spec)):
                continue
            # `tool-call` scores an answer that calls a tool by its calls, and ignores its text.
            ignored = answer.calls and checker_kind(task.checker or self.spec).compares_calls
            if ignored or answer.content in references:
                found[index] = "consistent"
            else:
                prose.append((index, (references, answer.content)))
        for start in range(0, len(prose), _TOGETHER):
            indices, texts = zip(*prose[start : start + _TOGETHER], strict=True)
            for index, finding in zip(indices, check_answers(texts, self.model()), strict=True):
                found[index] = finding
            done = start + len(indices)
            progress.update("Checking the answers", done / len(prose), f"{done}/{len(prose)}")
        return found


def prose_references(task: Task, spec: str) -> list[str]:
    """Returns the references that the task's checker, or else `spec`, compares by similarity."""
    kind = task.checker or spec
    takes_any_words = checker_kind(kind).compares_calls  # Where the reference is `DECLINE`.
    only_calls = all(r.calls or (takes_any_words and r.content == DECLINE) for r in task.references)
    if task.instance or only_calls or not checker_kind(kind).compares_prose:
        return []
    return [each.content for each in with_bare_references(task).references if not each.calls]


def check_answers(
    answers: Sequence[tuple[Sequence[str], str]], model: EntailmentModel | None
) -> list[Finding]:
    """For each answer, which comes after its references, whether it contradicts them.

    The checks advance together, because the model is several times faster on a batch.
    """
    checks = [_check(references, answer, model) for references, answer in answers]
    findings: dict[int, Finding] = {}
    replies: dict[int, Any] = dict.fromkeys(range(len(checks)))
    while replies:
        asked = {}
        for index, reply in replies.items():
            try:
                asked[index] = checks[index].send(reply)
            except StopIteration as end:
                findings[index] = end.value
        pairs = [pair for some in asked.values() for pair in some]
        inferred = iter(model.infer(pairs) if model else ())
        replies = {index: list(islice(inferred, len(some))) for index, some in asked.items()}
    return [findings[index] for index in range(len(checks))]


def _check(
    references: Sequence[str], answer: str, model: EntailmentModel | None
) -> Asking[Finding]:
    """Compares the answer with the reference that is closest to it in words."""
    said = sentences(answer)
    if any(not _new_sentences(said, reference) for reference in references):
        return "consistent"
    closest, *others = sorted(references, key=lambda text: -_overlap(text, answer))
    every_new = _new_sentences(said, closest)
    new = every_new[:_MOST_SENTENCES]
    if any(_changes_a_quantity(closest, sentence) for sentence in new) and not any(
        _quantities(answer).keys() <= _quantities(other).keys() for other in others
    ):
        return "contradicts"
    if model is None or not (model.knows(closest) and model.knows(answer)):
        changed = any(_changes_a_name_or_negation(closest, sentence) for sentence in new)
        return "contradicts" if changed and not others else "unverified"
    if not (yield from _contradicts(closest, answer, new)):
        return "consistent" if new == every_new else "unverified"
    # References may be different right answers, and to agree with any one is enough.
    for other in others[: _MOST_REFERENCES - 1]:
        inferred = yield [(_premise(other, each), each) for each in said[:_MOST_SENTENCES]]
        if all(each.entailment >= _SURELY for each in inferred):
            return "consistent"
    return "contradicts"


@lru_cache(maxsize=1024)
def sentences(text: str) -> tuple[str, ...]:
    """Returns the distinct sentences and lines of a text. Very long ones are cut into pieces."""
    pieces = (
        piece
        for sentence in _SENTENCE_END.split(text)
        for piece in textwrap.wrap(sentence, _LONGEST_SENTENCE)
    )
    return tuple(dict.fromkeys(piece for piece in pieces if words(piece)))


def _new_sentences(said: Sequence[str], reference: str) -> list[str]:
    """Returns the sentences that the reference lacks, apart from case and the closing mark."""
    known = set(map(_plain, sentences(reference)))
    return [sentence for sentence in said if _plain(sentence) not in known]


def _plain(sentence: str) -> str:
    return " ".join(sentence.casefold().split()).rstrip(".!。")


@lru_cache(maxsize=4096)
def _word_set(text: str) -> frozenset[str]:
    return frozenset(words(text))


def _overlap(one: str, other: str) -> float:
    ours, theirs = _word_set(one), _word_set(other)
    return len(ours & theirs) / max(1, len(ours), len(theirs))


def _near_copy(reference: str, sentence: str) -> str | None:
    """Returns the sentence of the reference that this one nearly repeats, if any."""
    closest = max(sentences(reference), key=lambda each: _overlap(each, sentence), default="")
    return closest if _overlap(closest, sentence) >= _NEAR_COPY else None


def _quantities(text: str) -> dict[str, set[str]]:
    """Maps each number to its units: the currency signs before it, or the words after it."""
    found: dict[str, set[str]] = {}
    every = tokens(text)
    for at, token in enumerate(every):
        if token.fact == "number":
            units = _CURRENCY.findall(text[max(0, token.start - 1) : token.end + 2])
            if not units and text[token.end : token.end + 1] == "%":
                units = ["%"]
            for after in every[at + 1 : at + 2] if not units else ():
                if not text[token.end : after.start].strip(" -"):
                    units = [word.removesuffix("s") for word in content_words(after.key)]
            found.setdefault(_PLAIN_DECIMAL.sub("", token.key), set()).update(units)
    return found


def _changes_a_quantity(reference: str, sentence: str) -> bool:
    """Whether a near copy has another number of the same unit, or another currency."""
    if (original := _near_copy(reference, sentence)) is None:
        return False
    expected, given = _quantities(original), _quantities(sentence)
    lost = {unit for number in expected.keys() - given.keys() for unit in expected[number]}
    if any(given[number] & lost for number in given.keys() - _quantities(reference).keys()):
        return True
    ours, theirs = (set(_CURRENCY.findall(text)) for text in (original, sentence))
    return bool(ours - theirs and theirs - set(_CURRENCY.findall(reference)))


def _changes_a_name_or_negation(reference: str, sentence: str) -> bool:
    """Whether a near copy has one fact in place of another, or has gained or lost a negation."""
    if (original := _near_copy(reference, sentence)) is None:
        return False
    ours, theirs = tokens(original), tokens(sentence)
    negations = [sum(token.fact == "negation" for token in side) % 2 for side in (ours, theirs)]
    # With an opposite, as in "not closed" for "open", a negation may change nothing.
    others = [{token.key for token in side if token.fact != "negation"} for side in (ours, theirs)]
    if negations[0] != negations[1] and (others[0] <= others[1] or others[1] <= others[0]):
        return True
    known = {token.key for token in tokens(reference)}
    new = {token.fact for token in theirs if token.key not in known}
    changes = damage(original, original, sentence).changes
    return "name" in new and any(change.kind == "name" for change in changes)


def _contradicts(reference: str, answer: str, said: Sequence[str]) -> Asking[bool]:
    """Asks the model in both directions. `said` are the sentences that the reference lacks."""
    forward = yield [(_premise(reference, sentence), sentence) for sentence in said]
    if any(each.contradiction >= _CONTRADICTS for each in forward):
        return True
    expected = _new_sentences(sentences(reference), answer)[:_MOST_SENTENCES]
    reverse = yield [(_premise(answer, sentence), sentence) for sentence in expected]
    if any(each.contradiction >= _CONTRADICTS for each in reverse):
        return True
    # Likeness would reward a near copy of a sentence that says something else, such as another
    # name, which the model may call neutral. One that only adds a detail entails it.
    backward = yield [
        (sentence, original)
        for sentence, inferred in zip(said, forward, strict=True)
        if inferred.entailment < _ENTAILS and (original := _near_copy(reference, sentence))
    ]
    return any(each.entailment < _ENTAILS for each in backward)


def _premise(text: str, sentence: str) -> str:
    """Returns the text or, of a long one, the sentences that are closest to this one, in order."""
    every = sentences(text)
    kept = set(_fitting(sorted(every, key=lambda each: -_overlap(each, sentence))))
    return " ".join(each for each in every if each in kept)


def _fitting(ranked: Sequence[str]) -> Iterator[str]:
    room = _LONGEST_PREMISE
    for sentence in ranked:
        if (room := room - len(sentence)) < 0:
            return
        yield sentence
