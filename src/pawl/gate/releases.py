"""Moving `live` forward: on a pass, or on a person's word."""

from pawl.core.verdicts import Verdict
from pawl.gate.clauses.decide import is_proven
from pawl.gate.people import sign
from pawl.store.store import Store


def is_earned(verdict: Verdict) -> bool:
    """Whether the sealed tasks proved all that was asked. A person may still have to approve."""
    return verdict.basis == "sealed" and is_proven(verdict.clauses)


def release(store: Store, verdict: Verdict) -> bool:
    """Makes the pair live if it passed against the pair that is live now."""
    live = store.ledger.ref("live")
    if verdict.verdict == "pass" and is_earned(verdict) and verdict.against == live:
        body = {"pair": verdict.pair, "from": live, "verdict": verdict.digest()}
        store.ledger.append("release", body, refs={"live": verdict.pair})
    return verdict.verdict == "pass" and store.ledger.ref("live") == verdict.pair


def override(store: Store, verdict: Verdict, reason: str) -> None:
    """A person releases what is unproven. What is proven worse or unmeasurable, nobody can."""
    assert verdict.verdict == "inconclusive"
    person = sign(store, reason)
    body = {"pair": verdict.pair, "from": verdict.against, "verdict": verdict.digest()}
    store.ledger.append(
        "release", body | {"override": person}, blobs=[person], refs={"live": verdict.pair}
    )


def is_barred(store: Store, pair: str) -> bool:
    """What a person has rolled back, only a person may release again."""
    return any(entry.body["from"] == pair for entry in store.ledger.entries("rollback"))
