"""Signals that need no reference."""

from typing import TYPE_CHECKING

from pawl.workspace.doors.opened import Opened

if TYPE_CHECKING:
    pass


class Signals(Opened):
    pass
