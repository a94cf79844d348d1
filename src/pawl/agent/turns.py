"""What a client asks of a pair for one turn, and how that turn ended."""

import secrets
from dataclasses import dataclass, field

from pawl.agent.routing.router import Route
from pawl.core.episodes import Ending, Event, Finish, Step
from pawl.core.harness import Overrides
from pawl.core.messages import Message, Request


@dataclass(frozen=True)
class TurnRequest:
    """A client's request, with who sent it and the parameters that came with it."""

    request: Request
    id: str = field(default_factory=lambda: secrets.token_hex(16))
    user: str | None = None
    key: str = ""
    """The name of the API key that it came with."""
    trusted: bool = False
    """Whether a person vouches for the key's `user`: it is bound to one, or is trusted."""
    pair: str | None = None
    """None: the service chooses."""
    specialist: str | None = None
    """None: the router chooses."""
    seed: int = 0
    overrides: Overrides = field(default_factory=Overrides)
    recorded: bool = True
    """False: the caller asks that it be kept out of the traffic."""
    shadow: bool = False
    """True: nobody waits for it. It calls only tools that are marked safe, and writes no memory."""
    episode: str | None = None
    """For a call that the user's application made: its episode's id, or empty outside any."""

    @property
    def is_traffic(self) -> bool:
        """Whether a user waits for it in production, unlike a shadow or a trial of some pair."""
        return self.pair is None or self.episode is not None


@dataclass(frozen=True)
class TurnResult:
    """A finished turn. Unlike an episode, it belongs to no task and has no score."""

    order: TurnRequest
    pair: str
    specialist: str
    message: Message
    finish: Finish = "stop"
    ending: Ending = "answered"
    events: tuple[Event, ...] = ()
    steps: tuple[Step, ...] = ()
    seconds: float = 0
    """The time since the request arrived."""
    outside: tuple[str, ...] = ()
    """What the caller changed from that which was gated, and `model` if a fallback answered."""
    route: Route | None = None
    thinking: str = ""
    """What the model thought on the way, as far as the client may see it."""

    @property
    def prompt_tokens(self) -> int:
        return sum(step.prompt_tokens for step in self.steps)

    @property
    def reply_tokens(self) -> int:
        return sum(step.tokens for step in self.steps) - self.prompt_tokens

    @property
    def thinking_tokens(self) -> int:
        return sum(step.thinking_tokens for step in self.steps)

    @property
    def is_blocked(self) -> bool:
        """Whether a hook blocked the request before the model read it."""
        return not self.steps and self.ending == "answered"
