"""Pawl improves an LLM application as one versioned pair, behind a gate."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pawl.core.errors import PawlError
    from pawl.core.tasks import Scenario
    from pawl.gate.statistics import compare
    from pawl.tasks.gym import GymScenario
    from pawl.workspace import Workspace

__all__ = ["GymScenario", "PawlError", "Scenario", "Workspace", "compare"]

_HOMES = {
    "GymScenario": "pawl.tasks.gym",
    "PawlError": "pawl.core.errors",
    "Scenario": "pawl.core.tasks",
    "Workspace": "pawl.workspace",
    "compare": "pawl.gate.statistics",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `pawl --help` loads nothing that it does not need."""
    if name not in _HOMES:
        raise AttributeError(f"module 'pawl' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
