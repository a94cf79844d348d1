"""Records a person's approvals and signatures. Names go in a blob, never in the ledger."""

import getpass
import os
from contextvars import ContextVar
from typing import Literal

from pawl.core.record import Record
from pawl.store.events import ApprovalEvent, LookEvent, ReleaseEvent, RollbackEvent
from pawl.store.history import LedgerEntry
from pawl.store.store import Store

USER_VARIABLE = "PAWL_USER"
"""The name that is recorded with an approval, an override or a change of the contract. If unset, it
is your login name. It is a record, and grants no rights."""

SIGNER = ContextVar("signer", default="")
"""Who acts through a server, by the name of their key."""


class Signature(Record):
    version: Literal[1]
    name: str
    reason: str = ""


def sign(store: Store, reason: str = "") -> str:
    """Stores the signature of whoever runs this process, and returns its digest."""
    try:
        name = SIGNER.get() or os.environ.get(USER_VARIABLE) or getpass.getuser()
    except (KeyError, OSError):  # A container's user often has no name.
        name = "unknown"
    name, reason = (text.encode(errors="replace").decode() for text in (name, reason))
    return store.put_record(Signature(version=1, name=name, reason=reason))


def record_approval(store: Store, pair: str, live: str) -> None:
    """Records that a person approves the change from `live` to `pair`."""
    event = ApprovalEvent(pair=pair, from_=live, person=sign(store))
    store.history.append(event, blobs=[event.person])


def in_force(store: Store) -> list[LedgerEntry[ApprovalEvent]]:
    """Returns the latest approval of each pair, unless it has lapsed.

    It lapses when `live` moves, and when the gate runs the pair on sealed tasks again, since the
    person has not seen that result.
    """
    found: dict[str, LedgerEntry[ApprovalEvent]] = {}
    given = {entry.seq: entry for entry in store.history.entries(ApprovalEvent)}
    kinds = (ApprovalEvent, LookEvent, ReleaseEvent, RollbackEvent)
    for entry in store.history.entries(*kinds) if given else ():
        if isinstance(event := entry.event, ApprovalEvent):
            found[event.pair] = given[entry.seq]
        elif isinstance(event, LookEvent):
            found = {pair: each for pair, each in found.items() if pair not in event.executors}
        else:
            found.clear()
    return list(found.values())


def is_approved(store: Store, pair: str, live: str) -> bool:
    """Returns whether a person's approval of the change from `live` to `pair` is in force."""
    return any((e.event.pair, e.event.from_) == (pair, live) for e in in_force(store))
