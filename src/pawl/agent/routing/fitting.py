"""Fits a router's head to the specialists' routing examples. The same ones give the same head.

The head also learns to tell a follow-up from a new topic, from synthetic turns. A follow-up relies
on what came before: it points back, corrects, or leaves most of a sentence out.
"""

import itertools
import random
import re
import string
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import minimize

from pawl.agent.routing.head import Head, own_words, shapes_of, terms_of, weigh
from pawl.core.executors import Embedder
from pawl.core.harness import Specialist

# Each capital word stands for one of its own choices. PART is a few words of a routing example,
# WORD is one of them, and ODD is a word that no specialist knows.
_GRAMMAR = {
    "FOLLOW": """\
REPLY|REPLY, ASK|LEAD REPLY|ASK|LEAD ASK|ORDER|LEAD ORDER|POLITE ORDER|ORDER please
REMARK|LEAD REMARK|SLOT|SLOT|SLOT|LEAD SLOT|LEAD SLOT|LEAD SLOT|POLITE CHANGE|REMARK, ORDER""",
    "SLOT": """\
and THING|and PREP THING|what about THING|how about THING|what about PREP THING|THING instead
i meant THING|not THING|THING too|THING as well|PREP THING|same PREP THING
the same but THING|or THING|just THING|only THING|THING then|THING please|what if it's THING
is IT THING|THING is better
does IT include THING|can IT be THING|i'd prefer THING|i said THING|IT should be THING
THING would do|CHANGE|CHANGE|CHANGE|CHANGE|and BACK|what about BACK|BACK|not BACK""",
    "CHANGE": """\
make IT THING|VERB IT PREP THING|VERB THING instead|VERB THING too|add THING to IT|go with THING
do the same PREP THING|take THING out of IT|VERB IT again PREP THING|use THING|try THING""",
    "ORDER": """\
VERB IT|VERB IT again|VERB IT once more|VERB BACK|make IT MORE|MORE|a little MORE|VERB IT MORE
go on|go ahead|keep going|continue|try again|tell me more|give me another|show me a few more
VERB IT PARTICLE|say IT differently|give me an example of IT|start over|do IT|VERB IT for me""",
    "ASK": """\
why|why not|how so|really|are you sure|what else|anything else|and then|and after that|what next
WH is IT|WH was IT again|WH does IT work|what does IT mean|is IT QUALITY|is IT MORE|which one
which of them is QUALITY|is there a MORE one|is there another way|any others|what do you mean
how much is IT|how long will IT take|WH do i VERB IT|can i VERB IT later|should i VERB IT
did IT work|what if IT fails|WH would you VERB IT|are you sure about IT|such as|is IT all""",
    "REMARK": """\
IT is QUALITY|that's QUALITY|that's not QUALITY|IT looks QUALITY|IT sounds QUALITY|IT didn't work
IT still fails|i got an error|that's not what i meant|i don't get IT|i like BACK|i need IT MORE
IT isn't QUALITY|IT doesn't help|i don't want IT|i already tried IT|i want BACK""",
    "STRANGER": "COURTESY|COURTESY|COURTESY|LEAD OWN|OWN|OWN|OWN|OWN|OWN",
    "OWN": """\
WH is NOUN|WH is NOUN PREP NOUN|who ODD NOUN of NOUN|WH do you ODD|WH do you ODD PREP NOUN
do you ODD NOUN|are you ODD|what are your ODD|what is your ODD ODD|tell me about NOUN|i ODD NOUN
WH do i ODD NOUN|POLITE ODD NOUN PREP NOUN|ODD NOUN PREP NOUN|ODD NOUN for me|i am ODD PREP NOUN
how many ODD are PREP NOUN|which ODD has NOUN|is NOUN ODD|can i ODD you NOUN|you are so ODD""",
    "NOUN": "the ODD|the ODD ODD|a ODD|my ODD|your ODD|ODD|ODD ODD|some ODD",
    "COURTESY": """\
thanks|thanks|thank you|thank you|thank you very much|thanks a lot|thanks for IT|cheers
thank you for your help|hello|hi|hi there|hey
good morning|good night|bye|goodbye|see you|see you later|have a nice day|nice talking to you""",
    "REPLY": "yes|no|yes please|no thanks|ok|sure|yeah|nope|right|correct|please do|both|neither",
    "LEAD": """\
and|also|now|ok|okay,|ok, and|actually|thanks.|great,|oh|oh and|but|no,|yes.|sorry,|next,|so|then
well,|hm,|um|right,|good.|by the way,|one more thing:|never mind,|hold on,|hey,""",
    "POLITE": "can you|could you|please|would you|can we|let's|now|just|i'd like you to",
    "BACK": """\
the first one|the second one|the last one|the other one|the others|the rest|that one|this one
another one|the next one|a MORE one|the one before|those|the same|all of them|the first part""",
    "VERB": """\
change|fix|redo|undo|cancel|remove|keep|move|send|show|check|explain|repeat|rewrite|shorten|do
replace|update|save|use|try|read|put|set|turn|run|sort|confirm|clarify|summarize|delete|test""",
    "THING": """\
PART|PART|PART|PART|ODD|ODD|WORD|WORD|the WORD one|my WORD|a MORE one|0|0 of them|0 am|two|four
today|tomorrow|yesterday|next week|last month|this weekend|friday|sunday|the morning|later""",
    "MORE": "shorter|longer|simpler|bigger|faster|cheaper|earlier|later|better|clearer|more formal",
    "QUALITY": "wrong|right|good|fine|enough|free|true|best|safe|too long|odd|ready|possible|ok",
    "IT": "it|it|it|that|that|that|this|them|those",
    "PREP": "for|for|to|to|with|in|on|at|from|without|by",
    "PARTICLE": "back|up|out|over|off|through",
    "WH": "why|how|when|where|what",
}
_CHOICES = {name: re.split(r"[|\n]", text) for name, text in _GRAMMAR.items()}
_FOLLOW_UPS, _NEW_TOPICS, _STRANGERS = 2500, 1000, 900

# Raised whenever the same examples would give another head.
VERSION = 3
FEWEST = 10
"""With fewer examples, a specialist is told by likeness to them and to its description."""
_MOST_TERMS = 60_000
_PENALTY = 0.5
_STRANGER = 0.1
"""How much a made-up request weighs against each specialist. It may by chance be that one's."""
_STEPS = 80
_SAMPLED = 500
_EMBEDDED_FOLLOW_UPS = 1500


def fit(specialists: Sequence[Specialist], embedder: Embedder | None, version: int = 1) -> Head:
    """Fits a linear classifier for each specialist, and one for follow-ups.

    `version` is that of the harness's router.
    """
    groups = [texts_of(specialist) for specialist in specialists]
    follow, moving, strangers = made_turns(groups)
    texts = [*itertools.chain.from_iterable(groups), *strangers, *moving, *follow]
    terms = [terms_of(text) for text in texts]
    sizes = np.array([len(group) for group in groups])
    known, owners = sizes.sum(), np.repeat(np.arange(len(groups)), sizes)
    described = np.array([len(specialist.routing) < FEWEST for specialist in specialists])
    # A turn is not like a description for being as long.
    for n in np.flatnonzero(described[owners]):
        terms[n] = {term for term in terms[n] if not term.startswith("~")}
    holders = Counter(itertools.chain.from_iterable(terms))
    kept = sorted(holders, key=lambda term: (-holders[term], term))[:_MOST_TERMS]
    rarity = 1 + np.log(len(texts) / np.array([holders[term] for term in kept], np.float32))
    words = weigh(terms, {term: n for n, term in enumerate(kept)}, rarity)

    meant = embedder.embed(texts[:known]) if embedder else np.empty((known, 0), np.float32)
    # The default gets what fits no other. Its bare name would only draw the others' turns.
    if not (specialists[0].routing or specialists[0].description):
        meant[0], words.data[: words.indptr[1]] = 0, 0
    signs = -np.ones((len(texts), len(groups) + 1), np.float32)
    signs[np.arange(known), owners] = signs[-len(follow) :, -1] = 1
    weights = np.zeros_like(signs)
    # Else a specialist with few examples would be outvoted by one with many.
    weights[:known] = np.minimum(sizes.max() / sizes, 30)[owners, None]
    weights[known : known + len(strangers)] = _STRANGER
    # All that is no follow-up weighs half as much as all that is, in a mixture of any size.
    weights[known:, -1] = 1
    weights[: -len(follow), -1] *= len(follow) / 2 / weights[: -len(follow), -1].sum()
    shapes = shapes_of(texts)
    vectors = np.hstack([shapes, np.pad(meant, ((0, len(texts) - known), (0, 0)))])
    # Here a follow-up is told by its form alone, since most of the made turns are not embedded.
    free = np.ones((vectors.shape[1], signs.shape[1]), np.float32)
    free[shapes.shape[1] :, -1] = 0
    by_term, dense = _separate(words, vectors, free, signs, weights)
    follow_ups = follow_weights = None
    if embedder and version > 1:
        follow_ups = embedder.embed(follow[:_EMBEDDED_FOLLOW_UPS])
        follow_weights = _discriminant(follow_ups, meant)
    examples, starts = meant if embedder else words[:known], np.cumsum(sizes) - sizes
    return Head(
        terms=kept,
        rarity=rarity,
        by_term=by_term,
        by_meaning=dense[shapes.shape[1] :],
        by_shape=dense[: shapes.shape[1]],
        examples=examples,
        starts=starts,
        described=described,
        sparse=np.array([_sparse(examples[a : a + n]) for a, n in zip(starts, sizes, strict=True)]),
        follow_ups=follow_ups,
        follow_weights=follow_weights,
    )


def texts_of(specialist: Specialist) -> list[str]:
    """Returns a specialist's training texts: its examples and, if few, its description."""
    texts = list(specialist.routing)
    if len(texts) < FEWEST:
        texts.append(specialist.description or specialist.name)
    return [own_words(text) for text in texts]


def _sparse(examples: Any) -> float:
    """Measures how similar a specialist's most isolated examples are to their nearest."""
    alike = examples[:_SAMPLED] @ examples.T
    alike = alike if isinstance(alike, np.ndarray) else alike.toarray()
    np.fill_diagonal(alike, 0)
    return round(float(np.quantile(alike.max(axis=1), 0.02)), 3)


def _discriminant(positive: Any, negative: Any) -> Any:
    """Fits a ridge regression onto 1 and -1, with both sets of one weight. The bias is last."""
    ones, others = (np.pad(x, ((0, 0), (0, 1)), constant_values=1) for x in (positive, negative))
    moments = ones.T @ ones / len(ones) + others.T @ others / len(others)
    return np.linalg.solve(moments + 1e-3 * np.eye(len(moments)), ones.mean(0) - others.mean(0))


def _separate(words: Any, vectors: Any, free: Any, signs: Any, weights: Any) -> tuple[Any, Any]:
    """Fits a linear SVM for each column against the rest. `free` masks its weights."""
    width, backwards = words.shape[1], words.T.tocsr()

    def parts(flat: Any) -> tuple[Any, Any]:
        table = flat.astype(np.float32).reshape(-1, signs.shape[1])
        return table[:width], table[width:]

    def loss(flat: Any) -> tuple[float, Any]:
        by_term, dense = parts(flat)
        short = np.maximum(0, 1 - signs * (words @ by_term + vectors @ dense))
        slope = -2 * weights * signs * short
        gradient = np.vstack([backwards @ slope, free * (vectors.T @ slope)]).ravel()
        value = (weights * short**2).sum(dtype=np.float64) + _PENALTY * flat @ flat
        return float(value), gradient + 2 * _PENALTY * flat

    start = np.zeros((width + vectors.shape[1]) * signs.shape[1])
    options = {"maxiter": _STEPS, "maxcor": 5}
    return parts(minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x)


def made_turns(examples: Sequence[Sequence[str]]) -> tuple[list[str], list[str], list[str]]:
    """Generates follow-ups, new topics that begin like them, and requests for no specialist."""
    chance = random.Random(0)

    def example() -> str:
        return chance.choice(chance.choice(examples))

    def made(name: str) -> str:
        if name in _CHOICES:
            return re.sub(r"[A-Z]{2,}", lambda found: made(found[0]), chance.choice(_CHOICES[name]))
        if name == "ODD":
            return "".join(chance.choices(string.ascii_lowercase, k=chance.randint(4, 7)))
        words = example().split()[:30] or [""]
        if name == "WORD":
            return chance.choice(words[len(words) // 2 :])
        end = len(words) if chance.random() < 0.7 else chance.randint(1, len(words))
        return " ".join(words[max(0, end - chance.choice((1, 1, 2, 2, 3))) : end])

    follow = [made("FOLLOW") for _ in range(_FOLLOW_UPS)]
    moving = [f"{made('LEAD')} {example()}" for _ in range(_NEW_TOPICS)]
    return follow, moving, [made("STRANGER") for _ in range(_STRANGERS)]
