"""What went wrong, and where a release came from."""

from typing import TYPE_CHECKING

from pawl.workspace.doors.opened import Opened

if TYPE_CHECKING:
    pass


class Auditing(Opened):
    pass
