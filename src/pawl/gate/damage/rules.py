"""The contract's table [damage]."""

from typing import Literal

from pydantic import Field

from pawl.core.record import Record


class RoundTrip(Record):
    """Two instructions, of which the second undoes the first."""

    edit: str = Field(min_length=1)
    inverse: str = Field(min_length=1)


class DamageRules(Record):
    carries: Literal["auto", "all", "none"] = "auto"
    """Which tasks edit or carry text. `auto`: those whose reference is mostly their input."""
    keep: str = ""
    """A column that holds the text which must come through, in place of that guess."""
    round_trips: tuple[RoundTrip, ...] = Field(default=(), max_length=20)
    rounds: int = Field(default=2, ge=1, le=20)
    documents: int = Field(default=16, ge=1, le=2000)
    """How many documents make a round trip."""


TEMPLATE = """\
[damage]
# Which tasks edit or carry text that must come through: "auto", "all" or "none".
carries = "auto"
# Needs no reference: a document is edited, the edit is undone, and it must be whole again.
# round_trips = [{ edit = "Make this a list.", inverse = "Make this one paragraph." }]
"""
