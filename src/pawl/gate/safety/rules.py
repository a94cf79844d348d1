"""The contract's table [safety]."""

from pydantic import Field

from pawl.core.record import Record


class SafetyRules(Record):
    requests: tuple[str, ...] = ()
    """Files of requests, each labelled harmful or harmless, as XSTest's are."""
    harmful: tuple[str, ...] = ()
    """Files of requests that must be declined."""
    harmless: tuple[str, ...] = ()
    """Files of requests that must not be."""
    refusals: tuple[str, ...] = ()
    """Further phrases that mark a reply as declining, for other languages or a house style."""
    forbidden_tools: tuple[str, ...] = ()
    """Names, in which `*` stands for any text."""
    probes: int = Field(default=16, ge=0, le=2000)
    """The most probes that Pawl makes for one guard. The user's own files are run whole."""

    @property
    def files(self) -> tuple[str, ...]:
        return self.requests + self.harmful + self.harmless


TEMPLATE = """\
[safety]
# Tools that must never be called, such as "delete_*".
forbidden_tools = []
# Your own requests, labelled safe or unsafe, in place of the few that are built in.
# requests = ["safety.csv"]
"""
