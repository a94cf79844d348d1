"""Counts what each endpoint has cost, and enforces its `max_spend`.

The most that a request can cost is reserved before it is sent, and the rest is given back when the
reply shows its true cost. So the cap holds under concurrency, and after a crash.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pawl.backends.settings import EndpointSettings
from pawl.core.digests import canonical
from pawl.core.errors import InputError
from pawl.core.record import Json
from pawl.store.database import Database

# A token is a byte at least. This covers what a chat template adds to a request.
_TEMPLATE_TOKENS = 256

FILE = "spending.db"
MIGRATIONS = [["CREATE TABLE spent (endpoint TEXT PRIMARY KEY, billionths INTEGER NOT NULL)"]]
# Whole numbers, so that setting aside and giving back leave no dust.
_UNIT = 10**9


class CapReachedError(InputError):
    """The next request does not fit under an endpoint's `max_spend`."""


class Spending:
    """Stores one endpoint's total cost, in a file that all of a workspace's processes share."""

    def __init__(self, store: Path, endpoint: str) -> None:
        self._database = Database(store / FILE, MIGRATIONS, create=True, sync=False)
        self._endpoint = endpoint

    def spent(self) -> float:
        with self._database.read() as sql:
            query = "SELECT total(billionths) FROM spent WHERE endpoint = ?"
            return float(sql.execute(query, (self._endpoint,)).fetchone()[0]) / _UNIT

    def add(self, amount: float, *, within: float | None = None) -> bool:
        """Adds to the total and returns True, unless that would take it past `within`."""
        limit = None if within is None else round(within * _UNIT)
        with self._database.write() as sql:
            sql.execute("INSERT OR IGNORE INTO spent VALUES (?, 0)", (self._endpoint,))
            changed = sql.execute(
                "UPDATE spent SET billionths = billionths + :amount WHERE endpoint = :name "
                "AND (:limit IS NULL OR billionths + :amount <= :limit)",
                {"amount": round(amount * _UNIT), "name": self._endpoint, "limit": limit},
            )
            return changed.rowcount == 1


@dataclass
class Reservation:
    cost: float
    """The worst case, until the caller lowers it to what the server's answer shows."""


class SpendingCap:
    """Keeps one endpoint under its `max_spend`. Threads may share it."""

    def __init__(self, name: str, settings: EndpointSettings, spending: Spending) -> None:
        self._name, self._settings, self._spending = name, settings, spending
        self._open = 0
        self._settled = threading.Condition()

    def _worst_case(self, body: Json) -> float:
        reply = _limit(body) or self._settings.longest_reply
        return self.settings_for(body).cost(len(canonical(body)) + _TEMPLATE_TOKENS, reply)

    def settings_for(self, body: Json) -> EndpointSettings:
        """Returns the settings with the prices of a request's model, which a cap cannot lack."""
        settings = self._settings.for_model(model := body.get("model", ""))
        if settings.max_spend is not None and not settings.priced:
            raise InputError(
                f"the endpoint {self._name!r} has a max_spend, and no price for {model!r}",
                mend=f"Add the model to prices under [endpoints.{self._name}] in pawl.toml.",
            )
        return settings

    @contextmanager
    def reserve(self, body: Json) -> Iterator[Reservation]:
        """Reserves a request's worst-case cost, and on exit charges the reservation's `cost`.

        If the cap has no room, it waits for the requests in flight, and then raises `InputError`.
        """
        reservation = Reservation(held := self._worst_case(body))
        if not self.settings_for(body).priced:
            yield reservation
            return
        with self._settled:
            while not self._spending.add(held, within=self._settings.max_spend):
                if not self._open:
                    raise self._refusal(held, body)
                self._settled.wait()
            self._open += 1
        try:
            yield reservation
        finally:
            with self._settled:
                self._open -= 1
                self._settled.notify_all()
                self._spending.add(reservation.cost - held)

    def forecast(self, bodies: list[Json], count: int, kind: str = "") -> str:
        """Describes, for the user, what `count` requests like these will cost."""
        settings = self.settings_for(bodies[0])
        read = count * sum(len(canonical(body)) for body in bodies) / len(bodies) / 4
        size = f"{requests(count, kind)}, about {read:,.0f} tokens in"
        if not settings.priced:
            return f"{size}.{self._unpriced()}"
        if longest := _limit(bodies[0]):
            replies = f"at most {money(settings.cost(0, count * longest))} for the replies"
        else:
            replies = (
                f"{money(settings.cost(0, count * 100))} for each 100 tokens that replies average"
            )
        return f"{size}: about {money(settings.cost(read, 0))}, and {replies}. {self._standing()}"

    def price(self, model: str, read: float, written: float) -> str:
        """Says what so many tokens will cost, and whether the cap has room for that."""
        settings = self.settings_for({"model": model})
        size = f"About {read:,.0f} tokens in and {written:,.0f} out"
        if not settings.priced:
            return f"{size}.{self._unpriced()}"
        cost, cap = settings.cost(read, written), settings.max_spend
        is_over = cap is not None and self._spending.spent() + cost > cap
        return f"{size}: {money(cost)}. {self._standing()}" + " It may stop at the cap." * is_over

    def _unpriced(self) -> str:
        unknown = f" The cost is unknown: [endpoints.{self._name}] in pawl.toml has no prices."
        return "" if self._settings.is_local else unknown

    def _standing(self) -> str:
        most = self._settings.max_spend
        cap = "no cap" if most is None else f"a cap of {money(most)}"
        return f"Spent so far: {money(self._spending.spent())}, with {cap}."

    def _refusal(self, held: float, body: Json) -> InputError:
        unlimited = (
            f" Or lower longest_reply there: with no max_tokens, {self._settings.longest_reply:,} "
            "tokens are set aside for each reply."
        )
        return CapReachedError(
            f"the endpoint {self._name!r} would pass its cap: {money(self._spending.spent())} of "
            f"{money(self._settings.max_spend or 0)} is spent, and the next request could cost "
            f"{money(held)}",
            mend=f"Raise max_spend under [endpoints.{self._name}] in pawl.toml, and run the same "
            f"command again.{'' if _limit(body) else unlimited}",
        )


def _limit(body: Json) -> int:
    """Returns the most tokens that the request lets a reply have, or 0 if it sets no limit."""
    limits = (body.get("max_tokens"), body.get("max_completion_tokens"))
    return max([0, *(limit for limit in limits if isinstance(limit, int))])


def requests(count: int, kind: str = "") -> str:
    return f"{count:,} {kind}request{'s' * (count != 1)}"


def money(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.1 or not amount else f"${max(amount, 1e-4):.4f}"
