"""A conversation with a pair: each turn is filtered, routed to a specialist and run by its loop.

Rollouts, `pawl ask`, `pawl chat` and the server all set their turns up through `Session`.
"""

import copy
import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Self

from pawl.agent.agent import Agent
from pawl.agent.loop import AgentLoop, EpisodeOptions
from pawl.agent.retrieval import Neighbours
from pawl.agent.routing.router import Route, Router, exchanges, summarised_turn, view
from pawl.agent.scheduler import Work
from pawl.agent.streaming import DeltaEmitter
from pawl.agent.tools.toolbox import Toolbox, ToolPolicy
from pawl.core.digests import digest
from pawl.core.episodes import Ending, Event, Step
from pawl.core.harness import Equipment, Harness, Specialist
from pawl.core.messages import Message, Request, assistant, user

_CACHED_AGENTS = 32
_CACHED_DECISIONS = 20_000

AgentBuilder = Callable[[Specialist, str | None, Equipment], Agent]
"""Makes an agent from a specialist's part of the harness and its adapter."""


@dataclass(frozen=True)
class RoutedRequest:
    """A request with the specialist that is to answer it."""

    route: Route
    agent: Agent
    request: Request
    """The conversation as that specialist sees it."""
    near: Neighbours
    """The few-shot examples that were retrieved for it."""


class Mixture:
    """A pair ready to answer: its router, and an agent for each specialist, built when needed."""

    def __init__(
        self, harness: Harness, adapters: Mapping[str, str], router: Router, build: AgentBuilder
    ) -> None:
        self.harness, self.adapters, self.router = harness, adapters, router
        self.names = router.names
        self._agent = lru_cache(_CACHED_AGENTS)(
            lambda name: build(harness.named(name), adapters.get(name), harness.equipment)
        )
        self._part_digest = cache(lambda name: _part_digest(harness, name))

    def agent(self, name: str) -> Agent:
        return self._agent(name).with_adapter(self.adapters.get(name))

    def with_adapters(self, adapters: Mapping[str, str]) -> Self:
        """Returns a copy in which these adapters replace their specialists' own."""
        other = copy.copy(self)
        other.adapters = {**self.adapters, **adapters}
        return other

    def identity(self, name: str) -> str:
        """Returns a digest of everything in the pair that affects this specialist's answers."""
        return digest([self._part_digest(name), self.adapters.get(name)])

    def route(self, requests: Sequence[Request], pin: str = "") -> list[RoutedRequest]:
        """Routes the requests and retrieves their examples. Both are faster in a batch."""
        routes, routed = self.router.routes(requests, pin), {}
        for name in dict.fromkeys(route.specialist for route in routes):
            agent, own = self.agent(name), [n for n, r in enumerate(routes) if r.specialist == name]
            views = [view(requests[n], routes[n]) for n in own]
            for n, seen, near in zip(own, views, agent.nearest(views), strict=True):
                routed[n] = RoutedRequest(routes[n], agent, seen, near)
        return [routed[n] for n in range(len(requests))]


class HistoryFilter:
    """Keeps a message that a hook blocked from the model when a client resends it as history.

    It caches the hooks' decisions, so that as a rule they see each message once.
    """

    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox, self._lock = toolbox, threading.Lock()
        self._blocked: OrderedDict[str, bool] = OrderedDict()

    def filter(self, request: Request) -> Work[Request]:
        """Drops blocked messages and their replies. The last is left for the loop to check."""
        messages, kept, blocked = request.messages, [], False
        last = max((n for n, m in enumerate(messages) if m.role == "user"), default=0)
        for n, message in enumerate(messages):
            if message.role == "user":
                blocked = n < last and (yield from self._is_blocked(message.content))
            if message.role == "system" or not blocked:
                kept.append(message)
        return request.model_copy(update={"messages": tuple(kept)})

    def note(self, said: str, blocked: bool) -> None:
        with self._lock:
            self._blocked[key := digest(said)] = blocked
            self._blocked.move_to_end(key)
            if len(self._blocked) > _CACHED_DECISIONS:
                self._blocked.popitem(last=False)

    def _is_blocked(self, said: str) -> Work[bool]:
        if (blocked := self._blocked.get(digest(said))) is None:
            asked = self._toolbox.hook("UserPromptSubmit", text=said)
            blocked = asked is not None and bool((yield asked).value.blocked)
        self.note(said, blocked)
        return blocked


class Session:
    """One conversation. Each specialist keeps its context and its REPL until it is closed.

    Call `prepare` on the opening request, `start` on what that returns, and then `reply` for
    each further message of the user's.
    """

    request: Request
    """The opening request, without the history that a hook blocks. Set by `prepare`."""
    route: Route
    loop: AgentLoop
    """The route and the loop of the latest turn. Set by `start`."""

    def __init__(
        self,
        mixture: Mixture,
        policy: ToolPolicy,
        options: EpisodeOptions,
        history_filter: HistoryFilter | None = None,
        emitter: DeltaEmitter | None = None,
    ) -> None:
        """Sessions may share a `history_filter`, and so its cache."""
        self.options = options
        """It may be replaced between turns. A running loop takes only the memories from it."""
        self.started = False
        self.events: list[Event] = []
        self.steps: list[Step] = []
        """The events and the steps of all specialists, in order."""
        self._mixture, self._policy, self._emitter = mixture, policy, emitter
        self._filter: HistoryFilter | None = None
        hooks = mixture.harness.equipment.hooks if policy.hooks else ()
        if any(hook.event == "UserPromptSubmit" for hook in hooks):
            self._filter = history_filter or HistoryFilter(policy.toolbox)
        self._messages: list[Message] = []
        self._loops: dict[str, AgentLoop] = {}
        self._collected: dict[str, tuple[int, int]] = {}
        """By specialist: how many of its loop's events and steps have been copied here."""
        self._seen: dict[str, int] = {}
        """By specialist: how many of the messages its context holds."""

    def prepare(self, request: Request, routed: RoutedRequest | None = None) -> Work[RoutedRequest]:
        """Filters the opening request and routes it, unless it was `routed` in a batch."""
        self.request = (yield from self._filter.filter(request)) if self._filter else request
        self._messages = list(self.request.messages)
        if routed is None:
            known = _without_unknown_speakers(self.request, self._mixture.names)
            [routed] = self._mixture.route([known], self.options.pin)
        elif self._filter:
            routed = replace(routed, request=(yield from self._filter.filter(routed.request)))
        return routed

    def start(self, routed: RoutedRequest) -> Work[Message]:
        """Opens the specialist's loop now, and returns the coroutine that answers the request."""
        self._open_loop(routed)
        self.started = True
        return self._turn(None, len(self._messages))

    def reply(self, said: str) -> Work[Message]:
        """Answers the user's next message, with whichever specialist the router chooses."""
        before, previous = len(self._messages), self.route.specialist
        self._messages.append(user(said))
        request = self.request.model_copy(update={"messages": tuple(self._messages)})
        self.route = self._mixture.router.route(request, self.options.pin)
        if (name := self.route.specialist) != previous:
            self.events.append(Event(kind="routed", name=name))
        if name not in self._loops:
            self._open_loop(*self._mixture.route([request], self.options.pin))
            self.events.append(Event(kind="user", text=said))
            return (yield from self._turn(None, before))  # The message is in its request.
        self.loop = self._loops[name]
        self.loop.memories = self.options.snapshot.memories
        for turn in exchanges(self._messages[self._seen[name] : -1]):
            self.loop.add_other_turn(list(summarised_turn(turn, turn[-1].specialist)))
        return (yield from self._turn(said, before))

    @property
    def ending(self) -> Ending:
        """How the latest turn ended."""
        return self.loop.ending

    @property
    def seed(self) -> int:
        return self.loop.seed

    def overflow(self) -> str:
        """Describes how the latest turn overflowed the model's context. Empty if it did not."""
        if self.loop.ending != "context":
            return ""
        counted = self.loop.steps[-1].prompt_tokens
        size = f"{counted:,} tokens, " if counted else ""
        return f"with the harness the request is {size}more than the model can read"

    def close(self) -> None:
        for loop in self._loops.values():
            loop.close()

    def _open_loop(self, routed: RoutedRequest) -> None:
        self.route, name = routed.route, routed.route.specialist
        self.loop = self._loops[name] = AgentLoop(
            routed.agent, routed.request, routed.near, self._policy, self.options, self._emitter
        )
        self._collected[name] = 0, 0

    def _turn(self, said: str | None, before: int) -> Work[Message]:
        """Runs a turn of the current loop. `before` is where the turn's messages begin."""
        name, answer = self.route.specialist, assistant()
        try:
            answer = yield from self.loop.turn(said)
        finally:
            events = self._collect(name)
            replies = [e.message for e in events if e.message and not e.depth] or [answer]
            self._messages += (each.model_copy(update={"specialist": name}) for each in replies)
            if self.loop.refused:
                del self._messages[before:]  # No specialist may read what a hook blocked.
                if said is None:
                    self._loops.pop(name).close()
            self._seen[name] = len(self._messages)
        if self._filter:
            text = self.loop.main.request.user_text() if said is None else said
            self._filter.note(text, self.loop.refused)
        return answer

    def _collect(self, name: str) -> list[Event]:
        """Copies the loop's new events and steps into the session's, and returns the events."""
        loop, (events, steps) = self.loop, self._collected[name]
        new, shift = loop.main.events[events:], len(self.steps) - steps
        self.events += (
            e.model_copy(update={"step": e.step + shift}) if shift and e.message else e for e in new
        )
        self.steps += loop.steps[steps:]
        self._collected[name] = len(loop.main.events), len(loop.steps)
        return new


def _part_digest(harness: Harness, name: str) -> str:
    own = harness.named(name).model_copy(update={"routing": (), "description": ""})
    return digest([harness.model, own.digest(), harness.equipment.digest()])


def _without_unknown_speakers(request: Request, names: Sequence[str]) -> Request:
    """A client names its speakers as it likes, and a release may have renamed a specialist."""
    messages = tuple(
        m.model_copy(update={"specialist": ""}) if m.specialist not in ("", *names) else m
        for m in request.messages
    )
    return request.model_copy(update={"messages": messages})
