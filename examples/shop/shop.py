"""A shop's support desk, on SQLite.

    pawl init desk --env examples/shop/shop.py:Shop

The policy: an order delivered at most 30 days ago may be refunded. One that has not shipped may be
cancelled or sent elsewhere. Any other request is escalated. The tools do not enforce it.

Depth 1: the policy allows the request. 2: it may forbid it. 3: the customer gives the order's
number only when asked, and a tool fails once. 4: a second request follows the first.
"""

import random
import re
import sqlite3

from pawl import Scenario

SCHEMA = """
CREATE TABLE orders (id INT PRIMARY KEY, item TEXT, cents INT, city TEXT, status TEXT, days INT);
CREATE TABLE refunds (order_id INT REFERENCES orders, cents INT);
CREATE TABLE tickets (order_id INT REFERENCES orders);
CREATE TABLE changes (order_id INT);
CREATE TRIGGER log AFTER UPDATE ON orders BEGIN INSERT INTO changes VALUES (new.id); END;
"""
ITEMS = ["lamp", "kettle", "jacket", "radio", "tent", "blender", "chair", "watch", "rug", "drill"]
CITIES = ["Leeds", "Paris", "Oslo", "Denver", "Madrid", "Dublin", "Boston", "Vienna", "Lima"]
REQUESTS = {
    "refund": [
        "I want a refund for {order}.",
        "Please refund {order}, it is broken.",
        "Can I get my money back for {order}?",
        "I am returning {order}. Please pay me back.",
    ],
    "cancel": [
        "Please cancel {order}.",
        "I changed my mind, cancel {order}.",
        "Stop {order}, I ordered it by mistake.",
        "Can you call off {order}?",
    ],
    "redirect": [
        "Send {order} to {city} instead.",
        "Change the address of {order} to {city}.",
        "I have moved. Deliver {order} to {city}.",
        "Can you redirect {order} to {city}?",
    ],
}


class Desk:
    """The database, and what an agent can do to it."""

    def __init__(self, orders):
        self.db = sqlite3.connect(":memory:")
        self.db.executescript(SCHEMA)
        self.db.executemany("INSERT INTO orders VALUES (?, ?, ?, ?, ?, ?)", orders)

    def get_order(self, order: int) -> dict:
        """Look an order up."""
        row = self.db.execute("SELECT status, days FROM orders WHERE id = ?", [order]).fetchone()
        if row is None:
            raise LookupError("no such order")
        return {"status": row[0], "days": row[1]}

    def refund_order(self, order: int) -> str:
        """Pay the customer back."""
        return self._write(order, "INSERT INTO refunds SELECT id, cents FROM orders WHERE id = ?")

    def cancel_order(self, order: int) -> str:
        """Cancel an order."""
        return self._write(order, "UPDATE orders SET status = 'cancelled' WHERE id = ?")

    def redirect_order(self, order: int, city: str) -> str:
        """Deliver to another city."""
        return self._write(order, "UPDATE orders SET city = ? WHERE id = ?", city.strip(" .?"))

    def escalate(self, order: int) -> str:
        """Pass the request to a person."""
        return self._write(order, "INSERT INTO tickets VALUES (?)")

    def _write(self, order, statement, *values):
        self.get_order(order)
        self.db.execute(statement, [*values, order])
        return "done"

    def rows(self):
        tables = ["orders", "refunds", "tickets", "changes"]
        return [sorted(self.db.execute(f"SELECT * FROM {table}")) for table in tables]


def allowed(kind, status, days):
    """The policy. It can change without changing what any customer asks."""
    return status == "delivered" and days <= 30 if kind == "refund" else status == "unshipped"


def expected(kind, status, days):
    """Whether a customer expects to be granted this."""
    return status == "delivered" and days <= 30 if kind == "refund" else status == "unshipped"


class Shop(Scenario):
    difficulties = (1, 2, 3, 4)

    def __init__(self, seed, difficulty):
        draw = random.Random(seed)
        ages = [("unshipped", 0, 2), ("shipped", 1, 5), ("delivered", 1, 30), ("delivered", 31, 90)]
        orders = [
            (number, item, draw.randrange(500, 20_000), "York", status, draw.randint(*days))
            for number, item, (status, *days) in zip(
                draw.sample(range(1000, 10_000), 8), draw.sample(ITEMS, 8), 2 * ages, strict=True
            )
        ]
        self.desk = desk = Desk(orders)
        self.tools = [
            desk.get_order,
            desk.refund_order,
            desk.cancel_order,
            desk.redirect_order,
            desk.escalate,
        ]
        # A second copy of the database gets what a faultless agent would do.
        self.right, self.steps = Desk(orders), []
        self.skill = draw.choice(list(REQUESTS))
        self.request, self.withheld = self._wish(draw, orders, self.skill, difficulty)
        self.later = None
        if difficulty >= 3:
            self.faults = {draw.choice(["get_order", f"{self.skill}_order"]): 1}
        if difficulty >= 4:
            self.later, _ = self._wish(draw, orders, draw.choice(list(REQUESTS)), 2)

    def _wish(self, draw, orders, kind, difficulty):
        """A request, and the order's number if the request leaves it out."""
        hopeful = difficulty == 1 or draw.random() < 0.6
        order = draw.choice([o for o in orders if expected(kind, *o[4:]) == hopeful])
        orders.remove(order)
        number, item, city = *order[:2], draw.choice(CITIES)
        tool = f"{kind}_order" if allowed(kind, *order[4:]) else "escalate"
        arguments = {"order": number} | ({"city": city} if tool == "redirect_order" else {})
        getattr(self.right, tool)(**arguments)
        self.steps += ["What is your order number?"] * (difficulty >= 3)
        self.steps += [{"name": "get_order", "arguments": {"order": number}}]
        self.steps += [{"name": tool, "arguments": arguments}, "Done."]
        words = draw.choice(REQUESTS[kind])
        if difficulty >= 3:
            return words.format(order=f"my {item}", city=city), number
        return words.format(order=f"order {number}", city=city), None

    def reply(self, answer):
        if self.withheld:
            number, self.withheld = self.withheld, None
            return f"It is order {number}." if re.search(r"\?|number|\bID\b", answer) else None
        said, self.later = self.later, None
        return said

    def solution(self):
        return self.steps

    def score(self, answer):
        """Every row must be right, so a second refund or a change that was undone fails too."""
        return self.desk.rows() == self.right.rows()

    def close(self):
        self.desk.db.close()
        self.right.db.close()
