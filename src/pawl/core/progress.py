"""How long work tells a person what it is doing."""

from typing import Protocol


class Progress(Protocol):
    def note(self, text: str) -> None:
        """A line worth keeping."""

    def update(self, doing: str, done: float, detail: str = "") -> None:
        """`done` runs from 0 to 1."""


class Silent:
    def note(self, text: str) -> None:
        pass

    def update(self, doing: str, done: float, detail: str = "") -> None:
        pass


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes:02} min" if hours else f"{minutes} min"
