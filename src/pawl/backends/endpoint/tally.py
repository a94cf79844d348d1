"""Counts the requests to each model at an endpoint, and how many of them the user was told of."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from pawl.backends.endpoint.spending import money, requests
from pawl.core.progress import Progress

# A run that outgrows its estimate is announced again with this much to spare, and so seldom.
_SPARE = 0.25


@dataclass
class Tally:
    """One model's requests, since the command began."""

    announced: int = 0
    """How many the user has been told of."""
    asked: int = 0
    """Those that were sent or wait to be. A request that is tried again counts once."""
    sent: int = 0
    """Every try."""
    cost: float = 0
    is_estimated: bool = False
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def add(self, *, sent: int = 0, cost: float = 0) -> None:
        with self._lock:
            self.sent, self.cost = self.sent + sent, self.cost + cost

    @property
    def so_far(self) -> int:
        return max(self.asked, self.sent)

    def cover(self, total: int, *, spare: bool = False) -> int:
        """Raises the announced number to `total`, and returns how many are yet to be told of."""
        if (more := total - self.announced) <= 0:
            return 0
        if spare:
            more = max(more, int(_SPARE * self.announced))
        self.announced += more
        return more


class Tallies:
    """The tally of each model, by its URL and its name."""

    def __init__(self) -> None:
        self._each: dict[tuple[str, str], Tally] = {}
        self.is_counting = False
        """Whether a command with an end is running. A server has none, and so has no estimate."""

    def of(self, url: str, model: str) -> Tally:
        return self._each.get((url, model)) or self._each.setdefault((url, model), Tally())

    @contextmanager
    def counting(self, progress: Progress) -> Iterator[None]:
        """Counts one command's requests, and says at its end, or its failure, what was sent."""
        if self.is_counting:
            yield
            return
        self._each, self.is_counting = {}, True
        try:
            yield
        finally:
            self.is_counting = False
            for (url, model), tally in self._each.items():
                tally.announced = min(tally.announced, tally.so_far)
                if tally.sent:
                    cost = f", for {money(tally.cost)}" if tally.cost else ""
                    progress.note(f"Sent {requests(tally.sent)} to {model} at {url}{cost}.")
