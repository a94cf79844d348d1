"""Routes each turn to a specialist, and builds that specialist's view of the conversation.

A route follows from the pair and the messages alone, so it needs no session. In a view, a
specialist's own turns are whole and the others' are summarised. A summary is an extract made by
code, so no reply waits for a model to write one, and a view only ever grows at its end.
"""

import re
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from threading import Lock
from typing import TYPE_CHECKING, Protocol, cast

from pawl.core.digests import digest
from pawl.core.episodes import RouteReason
from pawl.core.errors import InputError
from pawl.core.executors import Embedder
from pawl.core.harness import Harness, ModelRef
from pawl.core.messages import Message, Request, Tool
from pawl.genui.surfaces import click_in, in_words, messages_in

if TYPE_CHECKING:
    from pawl.agent.routing.head import Head, RoutePrediction
    from pawl.agent.routing.own_tools import OwnTools


_CACHED_PREDICTIONS = 20_000
_AT_ONCE = 256
_LATEST = 128
"""Turns are left unread in blocks of so many, so that a view's beginning seldom changes."""

SUMMARY = 200
"""The length of the longest summary, in characters."""
_CHARACTERS_READ = 20_000
_CODE = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)
_DEFINED = re.compile(r"^(?:def|class|function) (\w+)", re.MULTILINE)

Exchange = Sequence[Message]
"""What the user said, and all that came before they spoke again."""


class HeadCache(Protocol):
    """Stores fitted heads, so that each is fitted once."""

    def get(self, key: str) -> bytes | None: ...

    def put(self, key: str, value: bytes) -> None: ...


@dataclass(frozen=True)
class Route:
    """The specialist that answers a turn, and why it was chosen."""

    specialist: str
    why: RouteReason
    earlier: tuple[str, ...] = ()
    """Who answered each turn before this one. Empty where no other did."""


class Router:
    """Routes requests among a harness's specialists. Its head is fitted when first needed."""

    def __init__(
        self,
        harness: Harness,
        embedders: Callable[[ModelRef], Embedder] | None,
        heads: HeadCache | None,
    ) -> None:
        """`heads` caches fitted heads."""
        self.harness, self._embedders, self._heads = harness, embedders, heads
        self.names = harness.names
        self._predictions: OrderedDict[str, RoutePrediction] = OrderedDict()
        """By the digest of a text, so that each turn of a long conversation is read once."""
        self._lock = Lock()

    def route(self, request: Request, pin: str = "") -> Route:
        return self.routes([request], pin)[0]

    def routes(self, requests: Sequence[Request], pin: str = "") -> list[Route]:
        """Routes the last turn of each request. `pin` names a specialist that must answer it."""
        if pin and pin not in self.names:
            mend = f"This pair has {', '.join(self.names)}."
            raise InputError(f"there is no specialist {pin[:80]!r}", mend=mend)
        if len(self.names) == 1:
            return [Route(self.names[0], "only")] * len(requests)
        each = [exchanges(request.messages) for request in requests]
        said = [[] if pin else list(map(_said, _latest(turns))) for turns in each]
        predictions = self._predict(text for texts in said for text in texts)
        return [
            self._follow(turns, [predictions[text] for text in texts], pin, request.tools)
            for request, turns, texts in zip(requests, each, said, strict=True)
        ]

    @cached_property
    def head(self) -> "Head":
        from pawl.agent.routing import fitting
        from pawl.agent.routing.head import Head

        key = digest([fitting.VERSION, identity(self.harness)])
        if self._heads is not None and (stored := self._heads.get(key)):
            return Head.from_bytes(stored)
        head = fitting.fit(self.harness.specialists, self._embedder, self.harness.router.version)
        if self._heads is not None:
            self._heads.put(key, head.to_bytes())
        return head

    def _follow(
        self,
        turns: Sequence[Exchange],
        latest: Sequence["RoutePrediction"],
        pin: str,
        tools: Sequence[Tool],
    ) -> Route:
        """Routes a conversation's turns in order, since each depends on the one before."""
        predictions = [*[None] * (len(turns) - len(latest)), *latest]
        own_tools = self._own_tools(tools) if latest else None
        names: list[str] = []
        drawn: dict[str, str] = {}
        why: RouteReason = "pinned" if pin else "unsure"
        for n, (turn, prediction) in enumerate(zip(turns, predictions, strict=True), 1):
            click = click_in(turn[0].content)
            if pin and n == len(turns):
                name, why = pin, "pinned"
            elif name := self._answered_by(turn) or (drawn.get(click.surface, "") if click else ""):
                why = "stayed"
            elif prediction is None:
                name = pin or self.names[0]
            else:
                name, why = self._choose(turn, prediction, names[-1] if names else None, own_tools)
            names.append(name)
            drawn |= dict.fromkeys(_surfaces(turn), name)
        *earlier, last = names or [pin or self.names[0]]
        return Route(last, why, tuple(earlier) if set(earlier) - {last} else ())

    def _own_tools(self, tools: Sequence[Tool]) -> "OwnTools | None":
        from pawl.agent.routing.own_tools import OwnTools

        return OwnTools(self.harness, tools) if tools and self.harness.router.version > 1 else None

    def _choose(
        self,
        turn: Exchange,
        prediction: "RoutePrediction",
        before: str | None,
        own_tools: "OwnTools | None",
    ) -> tuple[str, RouteReason]:
        from pawl.agent.routing.head import choose

        place, why = choose(prediction, None if before is None else self.names.index(before))
        if own_tools:
            place, why = own_tools.choose(self.head, _said(turn), prediction, (place, why))
        return self.names[place], cast(RouteReason, why)

    def _answered_by(self, turn: Exchange) -> str:
        """Names who answered a turn, if its messages say so or call a tool that only one has."""
        for message in turn:
            if message.specialist in self.names:
                return message.specialist
        called = {call.name for message in turn for call in message.calls}
        parts = self.harness.specialists if called else ()
        having = [s.name for s in parts if called & {*(t.name for t in s.tools), *(s.allow or ())}]
        return having[0] if len(having) == 1 else ""

    def _predict(self, texts: Iterable[str]) -> dict[str, "RoutePrediction"]:
        if not (keys := {text: digest(text) for text in texts}):
            return {}
        from pawl.agent.routing.head import own_words

        with self._lock:
            new = [text for text, key in keys.items() if key not in self._predictions]
            for start in range(0, len(new), _AT_ONCE):
                some = new[start : start + _AT_ONCE]
                own = [own_words(text) for text in some]
                vectors = self._embedder.embed(own) if self._embedder else None
                read = self.head.read(own, vectors, self.harness.router.caution)
                self._predictions.update(zip(map(keys.__getitem__, some), read, strict=True))
            found = {text: self._predictions[key] for text, key in keys.items()}
            while len(self._predictions) > _CACHED_PREDICTIONS:
                self._predictions.popitem(last=False)
        return found

    @cached_property
    def _embedder(self) -> Embedder | None:
        model = self.harness.router.embedder
        return self._embedders(model) if model and self._embedders else None


def exchanges(messages: Iterable[Message]) -> list[list[Message]]:
    """Splits messages into turns. Several user's messages in a row open a single turn."""
    found: list[list[Message]] = []
    for message in messages:
        if message.role == "user" and not (found and found[-1][-1].role == "user"):
            found.append([message])
        elif found and message.role != "system":
            found[-1].append(message)
    return found


def identity(harness: Harness) -> str:
    """Returns a digest of everything that the head is fitted from."""
    parts = [[s.name, s.description, s.routing] for s in harness.specialists]
    embedder, version = harness.router.embedder, harness.router.version
    return digest([parts, embedder and embedder.sha256, *([version] if version > 1 else [])])


def view(request: Request, route: Route) -> Request:
    """Returns the request as its specialist sees it. Only others' messages name a specialist."""
    own, messages = route.specialist, request.messages
    if not route.earlier and not any(message.specialist for message in messages):
        return request
    first = next((n for n, m in enumerate(messages) if m.role == "user"), len(messages))
    seen = [_unnamed(m) for n, m in enumerate(messages) if n < first or m.role == "system"]
    for n, turn in enumerate(exchanges(messages)):
        by = route.earlier[n] if n < len(route.earlier) else own
        seen += map(_unnamed, turn) if by == own else summarised_turn(turn, by)
    return request.model_copy(update={"messages": tuple(seen)})


def summarised_turn(turn: Exchange, by: str) -> Iterator[Message]:
    """Yields another specialist's turn as the user's messages and a summary of the answer."""
    for said in (message for message in turn if message.role == "user"):
        yield Message(role="user", content=in_words(said.content), specialist=by)
    yield Message(role="assistant", content=summary(turn), specialist=by)


def summary(turn: Exchange) -> str:
    """Summarises a turn by how its answer began, or the tools that it used, but no result."""
    replies = [message for message in turn if message.role == "assistant"]
    said = _brief(in_words(replies[-1].content)) if replies else ""
    calls = [call for reply in replies for call in reply.calls]
    if not said:
        used = (f"{c.name} ({', '.join(map(str, c.arguments.values()))})" for c in calls)
        said = f"I used {', '.join(used)}." if calls else "I gave no answer."
    return _cut(" ".join(said[: 4 * SUMMARY].split()))


def _latest(turns: Sequence[Exchange]) -> Sequence[Exchange]:
    return turns[max(0, len(turns) // _LATEST - 1) * _LATEST :]


def _said(turn: Exchange) -> str:
    return "\n".join(in_words(message.content) for message in turn if message.role == "user")


def _surfaces(turn: Exchange) -> list[str]:
    drawn = (messages_in(m.content) or () for m in turn if m.role == "assistant")
    made = (each.get("createSurface") for messages in drawn for each in messages)
    return [str(each.get("surfaceId")) for each in made if isinstance(each, dict)]


def _brief(text: str) -> str:
    """Replaces code with the names that it defines."""
    text = text[:_CHARACTERS_READ]
    if not (names := _DEFINED.findall(text)) and "```" not in text:
        return text
    prose = _CODE.sub(" ", text).strip() if "```" in text else ""
    return f"I wrote {', '.join(dict.fromkeys(names)) or 'some code'}. {prose}"


def _cut(text: str) -> str:
    if len(text) <= SUMMARY:
        return text
    if (end := max(text.rfind(mark, 0, SUMMARY) for mark in (". ", "! ", "? "))) > SUMMARY // 4:
        return text[: end + 1]
    return text[: SUMMARY - 3].rsplit(" ", 1)[0] + "..."


def _unnamed(message: Message) -> Message:
    return message.model_copy(update={"specialist": ""}) if message.specialist else message
