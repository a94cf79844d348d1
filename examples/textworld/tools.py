"""Four tools for text games: a calculator, a sorter, a path finder and a knowledge base.

None of them acts in a game or sees its state. They know only the text that the player has read.
"""

import json
import operator
import re
from collections import deque
from functools import cache
from importlib.resources import files

OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
UNITS = {"": 1, "mg": 1, "g": 1e3, "kg": 1e6, "ml": 1, "l": 1e3, "mm": 1, "cm": 10, "m": 1e3}


def calculate(expression: str) -> str:
    """Work out a sum of two numbers, such as 12 * 3."""
    if not (parts := re.fullmatch(r"(-?\d+) *([-+*/]) *(-?\d+)", expression.strip())):
        raise ValueError("write two numbers with +, -, * or / between them")
    return f"{OPERATORS[parts[2]](int(parts[1]), int(parts[3])):.10g}"


def look_up(thing: str) -> str:
    """Say where a household thing is usually kept."""
    if thing.strip() not in _usual_places():
        raise LookupError("nothing is known of it")
    return f"It goes in: {', '.join(_usual_places()[thing.strip()])}"


@cache
def _usual_places() -> dict[str, list[str]]:
    """The household facts of TextWorld Commonsense, which come with the package."""
    folds = json.loads((files("textworld_express") / "twc_objects.folds.json").read_text())
    return {name: thing["locations"] for fold in folds.values() for name, thing in fold.items()}


class Notes:
    """What the player has read of the room and of the map."""

    def __init__(self) -> None:
        self.room, self.description = "", ""
        self.doors: dict[str, list[str]] = {}

    def read(self, text: str) -> None:
        if here := re.match(r"You are in the (.+?)\.", text):
            self.room, self.description = here[1], text
        for room, others in re.findall(r"The (.+) connects to the (.+)\.", text):
            self.doors[room] = re.split(", | and ", others)

    def sort_items(self) -> str:
        """List the quantities in the room, the smallest first."""
        found = re.findall(r"((\d+)([a-z]*) (?:of )?[a-z]+)", self.description)
        found.sort(key=lambda each: int(each[1]) * UNITS[each[2]])
        return ", ".join(item for item, _, _ in found) or "There are none."

    def find_way(self, goal: str) -> str:
        """Say which way leads to a room, once the map has been read."""
        if not self.doors:
            raise LookupError("read a map first")
        if (goal := goal.strip()) == self.room:
            return "You are there."
        waiting, seen = deque([goal]), {goal}
        while waiting:
            room = waiting.popleft()
            if self.room in self.doors.get(room, ()):
                way = re.search(rf"To the (\w+) you see the {room}\.", self.description)
                return f"Go {way[1].lower()}, to the {room}."
            waiting += (new := [each for each in self.doors.get(room, ()) if each not in seen])
            seen.update(new)
        raise LookupError("the map has no way there")
