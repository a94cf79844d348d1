"""Four games of TextWorldExpress (Jansen and Côté 2023, Apache-2.0), with four tools on offer.

    pip install textworld-express  # It needs Java.
    pawl init games --env examples/textworld/games.py:Games --teach 40

Practice is the benchmark's `train` fold, dev and sealed share its `dev` fold, and only `pawl eval`
reads its `test` fold. A lost game scores 0.
"""

import json
import re
from collections import defaultdict
from functools import cache

from textworld_express import TextWorldExpressEnv
from tools import Notes, calculate, look_up

from pawl import Scenario

PARAMETERS = {
    "arithmetic": "",
    "sorting": "",
    "mapreader": "",
    "twc": "numLocations=1,numItemsToPutAway=1,includeDoors=0,limitInventorySize=0",
}
SUMS = {"add": "{0} + {1}", "subtract": "{1} - {0}", "multiply": "{0} * {1}", "divide": "{0} / {1}"}
_idle = defaultdict(list)


def tasks_of(*games):
    """The games take turns, so the first tasks of a set have as many of each."""
    seeds = {
        "practice": ("train", range(0, 400)),
        "dev": ("dev", range(10_000, 10_040)),
        "sealed": ("dev", range(10_040, 10_100)),
        "eval": ("test", range(20_000, 20_100)),
    }
    return {
        name: [(game, fold, seed) for seed in some for game in games]
        for name, (fold, some) in seeds.items()
    }


@cache
def _java():
    """Each `TextWorldExpressEnv` starts a JVM, so all games share one."""
    return TextWorldExpressEnv()


def _simulator(game):
    if _idle[game]:
        return _idle[game].pop()
    simulator = _java()._gateway.jvm.textworldexpress.runtime.PythonInterface()
    simulator.load(game, PARAMETERS[game])
    return simulator


class Games(Scenario):
    tasks = tasks_of(*PARAMETERS)

    def __init__(self, task, difficulty):
        self.game, self.fold, self.seed = task
        self.simulator, self.notes = _simulator(self.game), Notes()
        room = self._see(self.simulator.generateNewGameJSON(self.seed, self.fold, False))
        self.request = f"{self.simulator.getTaskDescription()}\n{room}"
        self.tools = [self.act, calculate, self.notes.sort_items, self.notes.find_way, look_up]

    def act(self, action: str) -> str:
        """Do something in the game, such as: take apple."""
        return self._see(self.simulator.stepJSON(action))

    def _see(self, response):
        self.state = state = json.loads(response)
        self.notes.read(state["observation"])
        return state["observation"].strip()

    def is_terminal(self):
        return self.state["tasksuccess"] or self.state["taskfailure"] or self.state["score"] >= 1

    def valid_actions(self):
        moves = [_call("act", action=each) for each in sorted(self.state["validActions"])]
        return moves + [{"name": tool.__name__} for tool in self.tools[1:]]

    def score(self, answer):
        return min(1, max(0, self.state["score"]))

    def fingerprint(self):
        """Many games of twc are alike. Practice keeps them all, so that the kinds take turns."""
        seen = [self.state[key] for key in ("look", "inventory", "score")]
        return json.dumps([*seen, self.seed if self.fold == "train" else None])

    def solution(self):
        """The game's gold path, with a tool called wherever its answer decides the next move."""
        self._see(self.simulator.generateNewGameJSON(self.seed, self.fold, True))
        goals = re.findall(r"(?:located|found) in the (.+?)[,.]", self.request)
        calls = [_call("sort_items")] if self.game == "sorting" else []
        for action in self.simulator.getGoldActionSequence():
            if action in ("look around", "task"):  # The request has both.
                continue
            if action.startswith("move "):
                calls.append(_call("find_way", goal=goals[0]))
            calls.append(_call("act", action=action))
            seen = self.act(action)
            if action == "take coin":
                goals.pop(0)
            elif action.startswith("take ") and self.game == "twc":
                calls.append(_call("look_up", thing=action.removeprefix("take ")))
            elif problem := re.search(r"problem: (\w+) (\d+) \w+ (\d+)", seen):
                kind, *numbers = problem.groups()
                calls.append(_call("calculate", expression=SUMS[kind].format(*numbers)))
        return calls

    def close(self):
        _idle[self.game].append(self.simulator)


class TwoGames(Games):
    """The two games in which cloning leaves the most to learn."""

    tasks = tasks_of("sorting", "twc")


def _call(name, **arguments):
    return {"name": name, "arguments": arguments}
