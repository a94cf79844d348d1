"""Records a person's approvals and signatures. Names go in a blob, never in the ledger."""

import getpass
import os
from contextvars import ContextVar
from typing import Literal

from pawl.core.record import Record
from pawl.store.events import ApprovalEvent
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


def approve(store: Store, pair: str, live: str) -> None:
    """Records a person's approval of one change. It lapses when another pair goes live."""
    if not is_approved(store, pair, live):
        event = ApprovalEvent(pair=pair, from_=live, person=sign(store))
        store.history.append(event, blobs=[event.person])


def is_approved(store: Store, pair: str, live: str) -> bool:
    """Returns whether a person has approved the change from `live` to `pair`."""
    return any((e.pair, e.from_) == (pair, live) for e in store.history.events(ApprovalEvent))
