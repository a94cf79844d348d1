"""The interface that vLLM and llama-server share, and the connection that both use."""

import json
import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol

import httpx2
import numpy as np

from pawl.backends.settings import ServerSettings
from pawl.backends.transport import StatusError, TransientError, Transport, read_key, stream_data
from pawl.core import model_output
from pawl.core.episodes import Finish, Step
from pawl.core.errors import InputError, OutageError
from pawl.core.executors import Prompt
from pawl.core.record import Json
from pawl.engine.chat import ChatTokenizer
from pawl.engine.decoding import MAX_TOKENS, Detokenizer
from pawl.engine.thinking import Thought

Ability = Literal["enforce a constraint", "load a new adapter"]
TopLogprobs = dict[int, float]
"""The log-probabilities of the likeliest next tokens."""


class OtherModelError(InputError):
    """The server runs another model than the base."""


class ServerLostError(TransientError):
    """The server is down, or may have been restarted. Nothing that was known of it still holds."""


class BrokenReplyError(ServerLostError):
    """The server is up, but gave up in the middle of a reply."""


@dataclass(frozen=True)
class ServerInfo:
    """What a server says about itself."""

    engine: str
    """The server and its version."""
    context: int
    """The most tokens in a prompt and its reply."""
    lacks: dict[Ability, str] = field(default_factory=dict)
    """What it cannot do, each with how to fix that."""


class PartialReply:
    """A reply that a server is generating. Pawl decides where it ends, as the engine would."""

    def __init__(
        self,
        prompt: Prompt,
        prompt_ids: list[int],
        chat: ChatTokenizer,
        context: int,
        ended: threading.Event,
    ) -> None:
        """`ended` is set once nobody waits for the reply."""
        self.prompt, self.prompt_ids, self.chat = prompt, prompt_ids, chat
        self.temperature = prompt.sampling.temperature or 0.0
        self.top_p = prompt.sampling.top_p or 1.0
        self.random = np.random.default_rng(prompt.seed)
        self.tokens: list[int] = []
        self.finish: Finish | None = "context" if len(prompt_ids) >= context else None
        self._logprobs: list[float] = []
        self.thought = Thought(chat, prompt, prompt.watch_thinking)
        self._context = context
        self._detokenizer = Detokenizer(replace(prompt, avoid=()))
        self._ended = ended

    @property
    def room(self) -> int:
        """The number of tokens that may still be added."""
        thought = self.thought
        thinking = thought.length if thought.is_over else self.chat.thinking_room(self.prompt)
        most = thinking + (self.prompt.sampling.max_tokens or MAX_TOKENS)
        return min(most, self._context - len(self.prompt_ids)) - len(self.tokens)

    def seed(self) -> int:
        """Draws a seed for the server's sampler from the prompt's own random stream."""
        return int(self.random.integers(2**31))

    def append(self, token: int, logprob: float) -> None:
        if self._ended.is_set():
            raise OutageError("the request was cancelled")
        self.tokens.append(token)
        self._logprobs.append(min(0.0, logprob))
        if not self.thought.is_over:
            self.thought.take(token)
        elif token in self.chat.stops or self._detokenizer.add(self.chat.bytes_of(token)):
            self.finish = "stop"
        if self.finish is None and not self.room:
            self.finish = "length"

    def step(self, seconds: float) -> Step:
        assert self.finish is not None
        spoken = [
            token for token in self.tokens[self.thought.length :] if token not in self.chat.stops
        ]
        return Step(
            text=model_output.before_stop(self.chat.text(spoken), self.prompt.stop),
            finish=self.finish,
            prompt_tokens=len(self.prompt_ids),
            token_ids=tuple(self.tokens),
            logprobs=tuple(self._logprobs),
            adapter=self.prompt.adapter,
            seconds=seconds,
            thinking=self.thought.text,
            thinking_tokens=self.thought.length,
        )


class InferenceServer(Protocol):
    """What Pawl needs of a server. Any method may raise `ServerLostError`."""

    def describe(self) -> ServerInfo:
        """Queries the server. It is called before all else, and again after the server was lost."""

    def load(self, adapters: Sequence[str]) -> None:
        """Makes the server hold these adapters, given by digest."""

    def top_logprobs(self, ids: list[int], adapter: str | None) -> TopLogprobs:
        """Computes the likeliest next tokens after `ids`, without using any cache."""

    def generate(self, reply: PartialReply) -> None:
        """Appends tokens to the reply until it is finished."""

    def unload(self) -> None:
        """Frees what memory it can. The next request takes it again."""


class ServerConnection:
    """Sends JSON requests to an inference server. Threads may share it.

    A failure is raised as `ServerLostError` if it is worth a retry, and else as `StatusError`.
    """

    def __init__(self, settings: ServerSettings, key: str) -> None:
        self._title = settings.title
        self.transport = Transport(
            settings.title,
            settings.url,
            key,
            timeout=settings.timeout,
            is_local=settings.is_local,
            keepalive=2,  # A kept connection that the server has closed would pass for a restart.
        )

    def ask(self, path: str, body: Json | None = None) -> Any:
        """Returns the answer as JSON, or as text if it is not JSON."""
        with self._request(path, body) as response:
            response.read()
        try:
            return response.json()
        except ValueError:
            return response.text

    def events(self, path: str, body: Json) -> Generator[Json]:
        """Yields a streamed answer's events. Closing the generator stops the server's work."""
        with self._request(path, body | {"stream": True}) as response:
            for data in stream_data(response):
                with self.parsing():
                    event = json.loads(data)
                    if error := event.get("error"):
                        said = self.transport.quote(error)
                        raise BrokenReplyError(f"{self._title} failed: {said}")
                yield event

    @contextmanager
    def parsing(self) -> Iterator[None]:
        """Turns a failure to pick an answer apart into an error about the server's version."""
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise InputError(
                f"the answers of {self._title} are not those of a version that Pawl knows",
                mend="Check kind and url under [server] in pawl.toml, and the versions in "
                "docs/guides/models.md.",
            ) from error

    def close(self) -> None:
        self.transport.close()

    @contextmanager
    def _request(self, path: str, body: Json | None) -> Iterator[httpx2.Response]:
        try:
            with self.transport.request(path, body) as response:
                yield response
        except httpx2.HTTPError as error:
            cause = str(error) or type(error).__name__
            raise ServerLostError(f"{self._title} does not answer ({cause})") from error
        except StatusError as error:
            if error.status in (401, 403):
                raise InputError(
                    f"{self._title} answers HTTP {error.status}",
                    mend="Name the variable with its key, as key_env under [server] in pawl.toml.",
                ) from error
            if error.status in (408, 429) or error.status >= 500:
                kind = BrokenReplyError if error.status == 500 else ServerLostError
                raise kind(error.cause) from error
            raise


def connect_to(settings: ServerSettings) -> ServerConnection:
    """Makes the connection to a server that the user runs, with the key that `settings` names."""
    return ServerConnection(settings, read_key(settings.key_env, settings.title, "server"))
