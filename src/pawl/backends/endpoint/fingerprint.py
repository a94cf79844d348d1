"""Detects that the model behind an endpoint has changed, or that another model has answered.

An endpoint does not name its weights, so its replies to fixed probes stand for them. Even at
temperature 0 those vary with the server's batches. A model therefore counts as changed only when
its replies resemble the old ones far less than either resemble their own repeats.

A server also seldom repeats the model's name as it was given: it resolves an alias to a dated name,
adds its provider, or gives a file's path. The names in the probes' replies say what to expect of
later ones.

Without log-probabilities, the probes miss a fine-tune that leaves most words as they were. A model
that cannot be made to answer alike, or that spends the probe's tokens on hidden reasoning, is known
by its reported name and its token counts alone.
"""

import itertools
import json
import re
import threading
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal, Self

from pawl.backends.endpoint.client import CUT, EndpointClient
from pawl.backends.endpoint.reply import Completion
from pawl.backends.endpoint.request import ChatRequest, build_request
from pawl.backends.transport import RequestPool
from pawl.core.errors import OutageError
from pawl.core.executors import Prompt
from pawl.core.harness import Sampling
from pawl.core.messages import user
from pawl.core.record import Record

# Open questions, on which two models seldom choose the same words.
PROBES = (
    "Invent a name for a small boat, and say why it fits.",
    "Describe fog without using the word grey.",
    "Finish this line: The last tram had gone, and",
    "What would a badger put on a shopping list?",
    "Give one unusual use for a spoon.",
    "Write a motto for a lighthouse keeper.",
    "Nenne ein schönes Wort und erkläre es.",
    "Suggest a name for a function that merges two calendars.",
    "Pick a number between 100 and 999 and tell me something about it.",
    "How does a tired accountant greet the morning?",
    "Compare a library to a kitchen.",
    "Begin a rumour about the moon.",
)
ROUNDS = 3
_TOKENS = 16
_TOKENS_TO_THINK = 1024

_WORDS_COMPARED = 12
_FALSE_ALARMS = 1e-4
_LEAST_DROP = 0.15
# In nats a token. Below this lies rounding, which a restart can shift for every repeat alike.
_LEAST_GAP = 0.02
# Noise sets three replies apart from three others one time in ten: on 8 of 12 probes, 3 in 10^6.
_SEPARATED_SHARE = 2 / 3

_NAME = re.compile(
    r"(?P<model>.*?)"
    r"(?:[-_@:](?:latest|(?P<version>\d{4}-\d\d-\d\d|\d\d-\d{4}|\d{8}|\d{4}|00\d)))?"
    r"(?:\.gguf|\.safetensors)?",
    re.DOTALL,
)


class ProbeReply(Record):
    text: str
    model: str = ""
    prompt_tokens: int = 0
    logprobs: tuple[tuple[str, float], ...] = ()


Round = tuple[ProbeReply, ...]
"""A reply to each probe."""


class Fingerprint(Record):
    """The stored replies to several rounds of probes."""

    version: Literal[1]
    rounds: tuple[Round, ...]


def probe_requests(client: EndpointClient, model: str) -> list[ChatRequest]:
    """Returns the probes. A reasoning model gets them without logprobs or a temperature."""
    sampling = Sampling(temperature=0, max_tokens=_TOKENS)
    options = {"logprobs": True, "top_logprobs": 1}
    prompts = (Prompt((user(text),), sampling, options=options) for text in PROBES)
    requests = (build_request(prompt, model, client.settings) for prompt in prompts)
    return [replace(each, optional=frozenset({"logprobs", "temperature"})) for each in requests]


def ask_probes(client: EndpointClient, model: str) -> Round:
    """Asks every probe once. The first goes alone, to find out what the endpoint takes."""

    def send(request: ChatRequest, cancelled: threading.Event) -> Completion:
        reply = client.complete(request, cancelled)
        if reply.step == CUT and "max_tokens" in request.body:  # An error, which names no model.
            return client.complete(request.with_fields(max_tokens=_TOKENS_TO_THINK), cancelled)
        return reply

    first, *rest = probe_requests(client, model)
    pool = RequestPool(send, client.settings.concurrency)
    return tuple(
        ProbeReply(
            text=reply.step.text[:400],
            model=reply.model,
            prompt_tokens=reply.step.prompt_tokens,
            logprobs=reply.logprobs[:_TOKENS],
        )
        for reply in (*pool.run_all([first]), *pool.run_all(rest))
    )


def looks_the_same(old: Sequence[Round], new: Round) -> bool:
    """Says whether one round is so like the old ones that no more need be asked."""
    if _metadata_differs(old, [new]) or _share_separated(old, [new]) >= _SEPARATED_SHARE:
        return False
    return _likeness_drop(old, [new]) < _LEAST_DROP / 2


def has_changed(old: Sequence[Round], new: Sequence[Round]) -> bool:
    """Says whether the new rounds come from another model than the old."""
    if _metadata_differs(old, new) or _share_separated(old, new) >= _SEPARATED_SHARE:
        return True
    return _likeness_drop(old, new) >= _LEAST_DROP and _p_value(old, new) <= _FALSE_ALARMS


def _by_probe(
    old: Sequence[Round], new: Sequence[Round]
) -> list[tuple[tuple[ProbeReply, ...], tuple[ProbeReply, ...]]]:
    return list(zip(zip(*old, strict=True), zip(*new, strict=True), strict=True))


def _metadata_differs(old: Sequence[Round], new: Sequence[Round]) -> bool:
    """Compares the reported model names and prompt token counts, which have no noise."""
    differing = sum(
        {(s.model, s.prompt_tokens) for s in a}.isdisjoint((s.model, s.prompt_tokens) for s in b)
        for a, b in _by_probe(old, new)
    )
    return differing > 0.75 * len(old[0])


def gap(a: ProbeReply, b: ProbeReply) -> float:
    """Returns the mean difference in log-probability over the tokens before the replies part."""
    pairs = zip(a.logprobs, b.logprobs, strict=False)
    shared = itertools.takewhile(lambda both: both[0][0] == both[1][0], pairs)
    return fmean([abs(x - y) for (_, x), (_, y) in shared] or [1.0])


def _share_separated(old: Sequence[Round], new: Sequence[Round]) -> float:
    """Returns the share of probes whose old-to-new gaps all exceed those among repeats."""
    count = 0
    for a, b in _by_probe(old, new):
        if all(sample.logprobs for sample in a + b):
            within = (gap(*two) for side in (a, b) for two in itertools.combinations(side, 2))
            count += min(gap(*two) for two in itertools.product(a, b)) > max(_LEAST_GAP, *within)
    return count / len(old[0])


def _likeness(a: ProbeReply, b: ProbeReply) -> int:
    """Counts the words that two replies share before they diverge."""
    first, second = (re.findall(r"[A-Za-z]+|\S", s.text)[:_WORDS_COMPARED] for s in (a, b))
    shared = itertools.takewhile(lambda both: both[0] == both[1], zip(first, second, strict=False))
    return _WORDS_COMPARED if first == second else len(list(shared))


def _likeness_drop(old: Sequence[Round], new: Sequence[Round]) -> float:
    """Returns the likeness among repeats less that between old and new, from -1 to 1."""
    within: list[int] = []
    across: list[int] = []
    for a, b in _by_probe(old, new):
        within += [_likeness(*two) for side in (a, b) for two in itertools.combinations(side, 2)]
        across += [_likeness(*two) for two in itertools.product(a, b)]
    return (fmean(within) - fmean(across)) / _WORDS_COMPARED


def _p_value(old: Sequence[Round], new: Sequence[Round]) -> float:
    """Runs an exact permutation test, which reassigns each probe's replies to old and new."""
    ways, seen = Counter({0: 1}), 0
    for a, b in _by_probe(old, new):
        like = [[_likeness(x, y) for y in a + b] for x in a + b]
        places = range(len(like))
        sums = [
            sum(like[i][j] for i in side for j in places if j not in side)
            for side in itertools.combinations(places, len(a))
        ]
        seen += sums[0]
        before, ways = ways, Counter()
        for (total, count), more in itertools.product(before.items(), sums):
            ways[total + more] += count
    return sum(count for total, count in ways.items() if total <= seen) / ways.total()


def is_same_model(first: str, second: str) -> bool:
    """Says whether two names differ only in case, in a leading path, or in a missing date."""
    (a, a_version), (b, b_version) = _parsed(first), _parsed(second)
    shared = min(len(a), len(b))
    return a[-shared:] == b[-shared:] and (a_version == b_version or not (a_version and b_version))


def is_same_family(first: str, second: str) -> bool:
    """Says whether two names may be versions of one model, or one model at two providers."""
    return _parsed(first)[0][-1] == _parsed(second)[0][-1]


@dataclass(frozen=True)
class ModelNames:
    """The names under which one model answers."""

    asked: str
    probed: tuple[str, ...]
    aliases: Collection[str] = ()
    """Those that the user has declared."""

    @classmethod
    def from_probes(cls, asked: str, reported: Iterable[str], aliases: Collection[str]) -> Self:
        """Keeps one family of the reported names, since a fallback may have answered too."""
        names = [name for name, _ in Counter(filter(None, reported)).most_common()]
        own = [name for name in names if is_same_family(name, asked) or name in aliases]
        return cls(asked, tuple(own or (n for n in names if is_same_family(n, names[0]))), aliases)

    def answers(self, reported: str) -> bool:
        """Says whether a reply with this name is from the model that was probed."""
        if reported in ("", self.asked) or reported in self.aliases:
            return True
        return any(is_same_model(reported, name) for name in self.probed or [self.asked])

    def may_become(self, reported: str) -> bool:
        """Says whether probes with this name show a new version of the model, not a fallback."""
        known = (self.asked, *self.probed)
        return self.answers(reported) or any(is_same_family(reported, name) for name in known)


def other_model_error(endpoint: str, asked: str, reported: str) -> OutageError:
    alias = f"aliases = {{ {json.dumps(asked)} = [{json.dumps(reported[:200])}] }}"
    return OutageError(
        f"The endpoint {endpoint!r} answered with the model {reported[:200]!r} in place of "
        f"{asked!r}. Such replies are not scored.",
        mend="If that is a fallback, try again later or turn it off. If it is the model that you "
        f"mean, add {alias} under [endpoints.{endpoint}] in pawl.toml.",
    )


def _parsed(name: str) -> tuple[list[str], str]:
    """Splits a name into the parts of its path, and its version."""
    found = _NAME.fullmatch(name.strip().casefold())
    assert found is not None
    return re.split(r"[/\\]+", found["model"].strip("/\\")), found["version"] or ""
