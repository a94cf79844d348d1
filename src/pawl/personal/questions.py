"""Generates questions about a user's facts, by rule, and supplies unrelated general questions.

A small model recalls a fact only in the ways in which it was asked for it, so each fact is asked in
many. The general questions keep the adapter from answering everything with a fact. The rules are
for English.
"""

import random
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pawl.core.digests import digest
from pawl.core.executors import Embedder
from pawl.project.runtime import Runtime
from pawl.rollout.pairs import uncached_embeddings
from pawl.tasks.duplicates import SMALL_WORDS
from pawl.tasks.words import NUMBER_WORDS, content_words, words

_WORD = re.compile(r"[\w'’]+")
_SUBJECT = re.compile(r"(?:please )?(?:remember|note)(?: that|:|,)? |(?=the user)", re.IGNORECASE)
_AS_THE_USER = {"the user's": "my", "the user is": "I am", "the user has": "I have"}
_TO_THEM = {
    "i am": "you are",
    "i was": "you were",
    "i'm": "you're",
    "i've": "you've",
    "i'd": "you'd",
    "i'll": "you'll",
    "i": "you",
    "my": "your",
    "mine": "yours",
    "me": "you",
    "myself": "yourself",
    "we": "you",
    "our": "your",
}
_PERSON = re.compile(rf"\b({'|'.join(_TO_THEM)})(?![\w'])", re.IGNORECASE)
_BARE = frozenset(words("i im ive my me our we am is are was were has have had user users"))

_REHEARSED = """\
Hello there.
Thanks, that helps.
Who are you?
Good night!
What is a volcano?
Who painted the Mona Lisa?
Where is the Sahara?
When did the Second World War end?
How does a fridge work?
Which ocean is the deepest?
How many days are in a leap year?
What is the capital of Canada?
What do bears eat?
Why do leaves fall?
Tell me a joke.
Write a line of poetry about rain.
Name a famous scientist.
Tell me about the moon.
How do I tie a tie?
What should I cook tonight?
My printer is jammed. What can I do?
How can I sleep better?
I feel tired today.
Do you know a good board game?
What is 12 times 3?
Translate "good morning" into French.
Explain gravity to a child.
What colour is a ripe lemon?
Which language is spoken in Mexico?
Can you help me write an email?
How do I make my password stronger?
Remind me, what is a noun?
Quick question. How hot is the sun?
Hey, what's a good name for a boat?
Where can I learn to draw?
Is a whale a fish?"""

_CHECKED = """\
What is the capital of Italy?|Rome
What is the capital of Japan?|Tokyo
What is the capital of Germany?|Berlin
Which city is the capital of Spain?|Madrid
In which country is the Eiffel Tower?|France
In which country are the pyramids of Giza?|Egypt
On which continent is Kenya?|Africa
Where do kangaroos live?|Australia
Who wrote Romeo and Juliet?|Shakespeare
Who came up with the theory of relativity?|Einstein
Who was the first person to walk on the moon?|Armstrong
Who was the first president of the United States?|Washington
Which planet is the largest?|Jupiter
Which planet is called the red planet?|Mars
What is the highest mountain on Earth?|Everest
Which is the largest ocean?|Pacific
What is water made of?|hydrogen
Which gas do plants take from the air?|dioxide
What is the chemical symbol for gold?|Au
Which organ pumps blood?|heart
What colour is grass?|green
What colour is snow?|white
What do cows give us to drink?|milk
What is a baby cat called?|kitten
What is the opposite of hot?|cold
What is the plural of mouse?|mice
Which language is spoken in Brazil?|Portuguese
What is the currency of Japan?|yen
Which fruit is wine made from?|grape
What is paper made from?|wood
Which month comes after March?|April
Which day comes after Monday?|Tuesday
What is 2 plus 2?|4
What is frozen water called?|ice
Which animal has a trunk?|elephant
What do I use to unlock a door?|key
What should I carry when it rains?|umbrella
Which instrument has black and white keys?|piano
What does CPU stand for?|processing
Which company makes the iPhone?|Apple"""

_FORMS = """\
what is {}?
what does the word {} mean?
what is {} known for?
where does {} come from?
which country is famous for {}?
who discovered {}?
who is the best known name in {}?
what is {} made of?
what colour is {}?
which is the largest {} in the world?
what is another word for {}?
what is the history of {}?
when was {} first used?
how many kinds of {} are there?
why do people like {}?
how does {} work?
tell me a fact about {}.
what is a small {} called?
which animal likes {}?
in which city can {} be seen?
how can I learn more about {}?
what should I read about {}?"""

_TOPICS = """Canada India Peru Norway Greece China Mexico Sweden Turkey London Venice Moscow Sydney
    Beethoven Picasso Napoleon Darwin Newton Dickens Plato Saturn Venus iron salt oxygen glass
    cheese coffee rice honey silk wool chess tennis jazz opera algebra electricity thunder
    lions sharks owls bees horses roses oaks deserts rivers islands castles bridges trains
    money law medicine democracy Latin Python the-internet the-Nile the-Alps the-Olympics"""

FORMS = tuple(_FORMS.splitlines())
TOPICS = tuple(topic.replace("-", " ") for topic in _TOPICS.split())
REHEARSED = tuple(_REHEARSED.splitlines())
"""The adapter is trained on the start of what the shared specialist replies to these."""
CHECKED = {asked: word for asked, _, word in (n.partition("|") for n in _CHECKED.splitlines())}
"""The adapter is gated on these. Each has a word that the right answer contains."""

_WH = ("what", "what", "what", "which", "who", "where", "when", "how")
_OF_A_THING = (
    "{wh} is {}?",
    "{wh}'s {}?",
    "{wh} was {} again?",
    "tell me {}.",
    "do you know {}?",
    "can you say {wh} {} is?",
    "what did I tell you about {}?",
    "I need {}.",
    "name {}.",
    "{}?",
)
_OF_WORDS = (
    "{wh} {} do I have?",
    "{wh} is my {}?",
    "{wh} do I {}?",
    "{wh} did I {}?",
    "what kind of {} is mine?",
    "which {} did I mention?",
    "what do you know about me and {}?",
    "is there a {} that I told you about?",
    "do I have any {}?",
    "how many {} have I got?",
    "{}: what did I say?",
    "am I {}?",
    "{wh} {} do I {verb}?",
    "{wh} {} do I {verb}?",
    "{wh} do I {verb} for {}?",
    "{wh} should I {verb} when it comes to {}?",
    "{wh} is the {} that I {verb}?",
    "{wh}'s the one I {verb}, as for {}?",
    "about the {}, {wh} was it?",
)
_VERBS = ("have", "like", "use", "get", "own", "keep", "want", "pick", "prefer", "know", "choose")
_ENDINGS = (*("",) * 6, " these days", " again", " usually", " at the moment", ", please")
_OPENINGS = (
    *("",) * 8,
    "Remind me, ",
    "I forgot: ",
    "Quick question. ",
    "Hey, ",
    "Do you remember, ",
    "Someone asked me today: ",
    "I'm filling in a form. ",
)
_CLAUSE = re.compile(r"(.+?) (?:is|are|was|were) (?:(called|named) )?\S", re.IGNORECASE)
_TRIES = 20

_EACH = 16

_WORDS = 12_000


@dataclass(frozen=True)
class Fact:
    """Holds one memory as a statement that can be asked about and said back."""

    said: str
    """In the user's own person, with no full stop."""

    @classmethod
    def of(cls, memory: str) -> "Fact":
        """Rewrites a memory in the first person."""
        text = " ".join(memory.replace("’", "'").split()).rstrip(".!")
        if found := _SUBJECT.match(text):
            text = text[found.end() :]
        for third, first in _AS_THE_USER.items():
            text = re.sub(rf"\b{third}\b", first, text, flags=re.IGNORECASE)
        return cls(text or memory)

    @property
    def answer(self) -> str:
        """States the whole fact, so that the model names its subject before it needs the value."""
        text = _PERSON.sub(lambda found: _TO_THEM[found[0].lower()], self.said)
        return f"{text[0].upper()}{text[1:]}."

    @property
    def keys(self) -> list[str]:
        """Returns the fact's content words, as they were written."""
        return [word for word in _WORD.findall(self.said) if _key_words(word)]

    @property
    def subject(self) -> list[str]:
        """Returns the keys without the value: its names and numbers, or else its last key."""
        plain = [key for key in self.keys if key.islower() or self.said.startswith(key)]
        plain = [key for key in plain if key not in NUMBER_WORDS or key not in self.keys[-2:]]
        return plain if 0 < len(plain) < len(self.keys) else self.keys[:-1] or self.keys

    def is_in(self, reply: str, question: str) -> bool:
        """Tells whether a reply has every key word that the question did not give away."""
        needed = _key_words(self.said) - _key_words(question)
        return (needed or _key_words(self.said)) <= set(words(reply))


def _key_words(text: str) -> set[str]:
    return set(content_words(text)) - _BARE


class QuestionGenerator:
    """Makes seeded, endless streams of questions."""

    def __init__(self, facts: Sequence[Fact], related: Mapping[Fact, Sequence[str]]) -> None:
        """Takes, in `related`, words that are not in a fact and that point to it alone."""
        self._related = related
        self._facts_by_word: dict[str, set[Fact]] = defaultdict(set)
        for fact in facts:
            for word in (*words(fact.said), *related.get(fact, ())):
                self._facts_by_word[word].add(fact)

    def questions(self, fact: Fact, seed: str, nearest: int | None = None) -> Iterator[str]:
        """Yields questions about a fact, using only its `nearest` related words.

        A question that fits another fact as well is drawn again, a limited number of times.
        """
        rng, related = random.Random(seed), self._related.get(fact, ())[:nearest]
        while True:
            for _ in range(_TRIES):
                question, cues = _draw(fact, related, rng)
                candidates = [
                    self._facts_by_word[word] for word in words(cues) if word in self._facts_by_word
                ]
                if candidates and set.intersection(*candidates) <= {fact}:
                    break
            yield _with_filler(question, rng)

    def others(self, seed: str) -> Iterator[str]:
        """Yields general questions. Many use a fact's words without being about the user."""
        rng, near = random.Random(seed), [word for word in self._facts_by_word if len(word) > 3]
        while True:
            topic = rng.choice(near if near and rng.random() < 0.4 else TOPICS)
            yield _with_filler(rng.choice(FORMS).format(topic), rng)


def _draw(fact: Fact, related: Sequence[str], rng: random.Random) -> tuple[str, str]:
    wh, roll = rng.choice(_WH), rng.random()
    if roll < 0.3:
        return _asked_plainly(fact, wh, rng)
    # A question seldom holds the value, and one that does lets the model copy it.
    keys = (fact.subject if roll < 0.97 else fact.keys) or fact.said.split()
    places = sorted(rng.sample(range(len(keys)), min(rng.randint(1, 2), len(keys))))
    cues = [keys[n] for n in places]
    if related and roll < 0.85:
        near = rng.choices(related, [1 / (4 + rank) for rank in range(len(related))], k=2)
        cues = rng.choice((near[:1], near, [near[0], cues[0]], [cues[0], near[0]]))
    text = " ".join(dict.fromkeys(cues))
    return rng.choice(_OF_WORDS).format(text, wh=wh, verb=rng.choice(_VERBS)), text


def _with_filler(question: str, rng: random.Random) -> str:
    opening = rng.choice(_OPENINGS)
    if not opening.endswith((", ", ": ")):
        question = question[0].upper() + question[1:]
    return f"{opening}{question[:-1]}{rng.choice(_ENDINGS)}{question[-1]}"


def _asked_plainly(fact: Fact, wh: str, rng: random.Random) -> tuple[str, str]:
    parts = fact.said.split()
    if parts[0] in ("I", "We") and len(parts) > 2:
        helper = parts[1] if parts[1] in ("am", "was", "are", "were", "can") else ""
        rest = parts[2 if helper else 1 :]
        most = max(1, len(rest) - 1)
        cues = " ".join(rest[: min(rng.randint(1, most), rng.randint(1, most))])
        return f"{wh} {helper or rng.choice(('do', 'do', 'did'))} I {cues}?", cues
    if clause := _CLAUSE.match(fact.said):
        thing = re.sub(r"^(My|The|Our)\b", lambda found: found[0].lower(), clause[1])
        if clause[2]:
            thing = rng.choice((f"the name of {thing}", f"{thing}'s name", f"{thing} {clause[2]}"))
        return rng.choice(_OF_A_THING).format(thing, wh=wh), thing
    cues = " ".join(parts[: rng.randint(len(parts) // 2, len(parts) - 1) or 1])
    return f"{cues} {wh}?", cues


def related_words(
    facts: Sequence[Fact],
    vocabulary: Sequence[str],
    vectors: NDArray[np.float32],
    embedder: Embedder,
) -> dict[Fact, list[str]]:
    """Returns, for each fact, the words nearest in meaning that no other fact is nearer to.

    `vectors` are the vocabulary's.
    """
    # A rare value pulls in words that are merely spelled like it, so the subject counts too.
    subjects = [" ".join(fact.subject) or fact.said for fact in facts]
    meant = embedder.embed([fact.said for fact in facts]) + embedder.embed(subjects)
    nearness = meant @ vectors.T  # [facts, words]
    nearest = nearness.argmax(0)
    said = {word for fact in facts for word in words(fact.said)}
    found = {}
    for n, fact in enumerate(facts):
        ranked = (vocabulary[w] for w in np.argsort(-nearness[n])[: 4 * _EACH] if nearest[w] == n)
        found[fact] = [word for word in ranked if word not in said][:_EACH]
    return found


def related_to(runtime: Runtime, facts: Sequence[Fact]) -> dict[Fact, list[str]]:
    """Finds related words in the base model's vocabulary. Without an embedder there are none."""
    if not facts or (model := runtime.models.preferred_embedder()) is None:
        return {}
    # A tokenizer numbers the commonest first, and marks a word's start with one of these signs.
    tokens = sorted(
        runtime.models.engine.chat.tokenizer.get_vocab().items(), key=lambda each: each[1]
    )
    whole = (found[1] for token, _ in tokens if (found := re.fullmatch("[Ġ▁]([a-z]{3,})", token)))
    if not (words := [word for word in whole if word not in SMALL_WORDS][:_WORDS]):
        return {}
    embedder, cache = runtime.models.embedder(model), runtime.store.cache("embeddings")
    key = digest(["vocabulary", model.sha256, words])
    with uncached_embeddings():
        if (stored := cache.get(key)) is None:
            runtime.progress.update("Finding related words", 0)
            cache.put(key, stored := embedder.embed(words).astype("<f4").tobytes())
        vectors = np.frombuffer(stored, "<f4").reshape(len(words), -1)
        return related_words(facts, words, vectors, embedder)
