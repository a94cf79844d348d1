"""How long work tells a person what it is doing."""

from typing import Protocol


class Progress(Protocol):
    """Receives the messages of long work. Any object with these two methods will do."""

    def note(self, text: str) -> None:
        """Reports a line that is worth keeping."""

    def update(self, doing: str, done: float, detail: str = "") -> None:
        """Reports the current step, and the share of it that is done, from 0 to 1."""


class Silent:
    """A `Progress` that shows nothing."""

    def note(self, text: str) -> None:
        pass

    def update(self, doing: str, done: float, detail: str = "") -> None:
        pass


def duration(seconds: float) -> str:
    """Formats seconds for people, as in `45 s` or `1 h 05 min`."""
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes:02} min" if hours else f"{minutes} min"
