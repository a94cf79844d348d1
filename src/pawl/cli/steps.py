"""An episode's events, a line each, as they happen."""

from typing import TYPE_CHECKING

from pawl.cli.terminal import progress

if TYPE_CHECKING:
    from pawl.core.episodes import Event

_WIDTH = 160


def show_step(event: "Event") -> None:
    if line := " ".join(_words(event)[: 4 * _WIDTH].split()):
        line = line if len(line) <= _WIDTH else line[: _WIDTH - 3] + "..."
        progress.note(f"  {event.level:<8}{'  ' * event.depth}{line}")


def _words(event: "Event") -> str:
    """Nothing for what the person has typed, or is about to read as the answer."""
    if event.message is not None:
        return event.message.text() if event.message.calls or event.depth else ""
    if event.call is not None:
        outcome = "" if event.outcome == "ok" else f" ({event.outcome})"
        return f"{event.call.name}{outcome} -> {event.text}"
    if event.kind == "user":
        return ""
    named = event.kind in ("state", "skill", "variable", "saved")
    return f"{event.kind}: {event.name if named else event.text}"
