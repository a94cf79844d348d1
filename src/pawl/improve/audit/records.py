"""What the audit leaves in the journal."""

from pawl.core.record import Record
from pawl.improve.records import Flag


class Audited(Record):
    """Stage `audit`."""

    flags: tuple[Flag, ...] = ()
