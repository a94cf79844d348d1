"""Replays releases and rollbacks, to tell which releases stand and which a person has undone."""

from dataclasses import dataclass, field

from pawl.store.events import RollbackEvent
from pawl.store.store import Store


@dataclass(frozen=True)
class ReleaseLine:
    """What has been live. A pair is named as it is after every erasure."""

    standing: list[str] = field(default_factory=list)
    """The releases that no rollback has undone, oldest first. The last is live."""
    ever: dict[str, int] = field(default_factory=dict)
    """Every pair that has been live, with the `seq` of its latest release."""
    undone: dict[str, list[int]] = field(default_factory=dict)
    """Every pair that a rollback has left or passed over, with the `seq` of each such rollback."""
    restores: set[int] = field(default_factory=set)
    """The `seq` of each rollback that went forward, to a pair that had been undone."""

    @property
    def rolled_back(self) -> list[str]:
        """Lists the pairs that are undone today, oldest first."""
        return sorted(self.undone.keys() - {*self.standing}, key=self.ever.__getitem__)


def release_line(store: Store) -> ReleaseLine:
    """Reads the ledger. Going back to a pair undoes every release that came after its own."""
    line, released = ReleaseLine(), list[tuple[int, str]]()
    for entry in store.history.live_changes():
        pair = store.current(entry.event.pair)
        if isinstance(entry.event, RollbackEvent):
            places = (seq for seq, each in released if each == pair)
            own = max(places, default=line.ever.setdefault(pair, entry.seq))
            later = {each for seq, each in released if seq > own}
            # An erasure can make one pair of the two.
            if not later and store.current(entry.event.from_) != pair:
                line.restores.add(entry.seq)
            for each in later:
                line.undone.setdefault(each, []).append(entry.seq)
            released = [each for each in released if each[0] < own]
        else:
            own = line.ever[pair] = entry.seq
        released.append((own, pair))
    line.standing.extend(pair for _, pair in released)
    return line
