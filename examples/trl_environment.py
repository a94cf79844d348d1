"""Plays a class that was written for the `environment_factory` of TRL's `GRPOTrainer`.

    pawl init counting --env examples/trl_environment.py:Counting

As in TRL, `reset` is given a row of the data set and its text is appended to the prompt, the other
public methods are the tools, and `get_reward` is the score. TRL itself is not needed.

It follows the source of TRL 1.20.
"""

import inspect

from pawl import Scenario


class TrlScenario(Scenario):
    """Set `factory` to the class, and `tasks` to the data set's rows, as `list(dataset)`."""

    factory = None

    def __init__(self, row, difficulty):
        self.env = type(self).factory()
        names = [name for name, _ in inspect.getmembers(type(self.env), inspect.isfunction)]
        self.tools = [
            getattr(self.env, name)
            for name in names
            if name not in ("reset", "get_reward") and not name.startswith("_")
        ]
        prompt = row.get("prompt", "")
        *earlier, last = (
            [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        )
        observation = self.env.reset(**row) or ""
        self.request = [*earlier, last | {"content": last["content"] + observation}]

    def score(self, answer):
        """Override this where the reward is one of the trainer's `reward_funcs`."""
        return self.env.get_reward()


class Counter:
    def reset(self, target, **row):
        self.count, self.target = 0, target
        return f" Stop at {target}."

    def add(self, amount: int) -> int:
        """Add to the counter.

        Args:
            amount: How much to add.
        """
        self.count += amount
        return self.count

    def get_reward(self):
        return float(self.count == self.target)


class Counting(TrlScenario):
    factory = Counter
    tasks = tuple(
        {"prompt": [{"role": "user", "content": "Raise the counter."}], "target": target}
        for target in range(1, 201)
    )
