"""The one turn loop. What is gated is what is served, because both come through here."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pawl.core.digests import digest
from pawl.core.episodes import Step
from pawl.core.executors import Executor
from pawl.core.messages import Message, Request
from pawl.harness.agent import Agent

# Enough requests in the executor to keep its batches full, and few enough to keep memory flat.
_IN_FLIGHT = 256
_AT_ONCE = 32


@dataclass(frozen=True)
class Turn:
    index: int
    """The request's place among those given."""
    steps: tuple[Step, ...]
    answer: Message


def run_turns(
    agent: Agent, executor: Executor, requests: Iterable[tuple[Request, int]]
) -> Iterator[Turn]:
    """Answers requests, each with its seed, and yields the turns as they finish."""
    waiting = enumerate(requests)
    running: dict[int, tuple[int, Request]] = {}
    try:
        while True:
            while len(running) <= _IN_FLIGHT - _AT_ONCE and (
                group := list(itertools.islice(waiting, _AT_ONCE))
            ):
                asked = [request for _, (request, _) in group]
                seeds = [_stream(request, seed) for _, (request, seed) in group]
                for (index, (request, _)), prompt in zip(
                    group, agent.prompts(asked, seeds), strict=True
                ):
                    running[executor.submit(prompt)] = (index, request)
            if not running:
                return
            for ticket, step in executor.advance():
                index, request = running.pop(ticket)
                yield Turn(index, (step,), agent.read(request, step))
    finally:
        for ticket in running:
            executor.cancel(ticket)


def _stream(request: Request, seed: int) -> int:
    """Each request draws its own random numbers, whatever else is in its batch."""
    return int(digest([request.digest(), seed])[:15], 16)
