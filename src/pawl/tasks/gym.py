"""`GymScenario`: a text environment with Gymnasium's `reset` and `step`, as a scenario."""

import math
from collections.abc import Collection, Mapping, Sequence
from numbers import Integral
from typing import Any

from pawl.core.errors import InputError
from pawl.core.scenarios import ROUNDING, fault
from pawl.core.tasks import Scenario

ACTION_KEYS = ("valid_actions", "validActions", "admissible_commands", "admissible_actions")
"""Where environments list, in `info`, the actions that are valid now."""
_WRAP = "Wrap it in a class whose observations and actions are texts, as Gymnasium has them."


class GymScenario(Scenario):
    """A scenario that plays a Gymnasium-style text environment, through the one tool `act`.

    The episode ends when it is terminated or truncated. The score is the sum of its rewards,
    scaled from `reward_range`.

    The request is `instructions` and then the first observation. An item of `tasks` goes to `reset`
    as the seed if it is a whole number, and as `options` if it is a dict. Valid actions are read
    from `valid_actions`, `validActions`, `admissible_commands` or `admissible_actions` in the
    latest `info`. To score otherwise, override `score` and read `self.reward` or `self.info`.
    """

    instructions: str = ""
    """What the agent is told before the first observation."""

    def __init__(self, seed: Any, difficulty: int) -> None:
        self.env = self.make(seed, difficulty)
        self.done, self.reward, self.tools = False, 0.0, [self.act]
        self._broken: InputError | None = None
        if isinstance(self.env, type):
            raise self._fault("is a class", "Return an instance of it.")
        if not (hasattr(self.env, "reset") and hasattr(self.env, "step")):
            raise self._fault(f"is {self.env!r:.60}", "Return an object with reset and step.")
        try:
            self.request = "\n\n".join(filter(None, (self.instructions, self._reset(seed))))
        except BaseException:
            self.close()
            raise

    def make(self, seed: Any, difficulty: int) -> Any:
        """Returns a new object with Gymnasium's `reset` and `step`, which give and take texts.

        `seed` is an item of `tasks`, where the class has those.
        """
        mend = "Add one that returns a new environment, as gymnasium.make does."
        raise InputError(f"{type(self).__name__} has no make(self, seed, difficulty)", mend=mend)

    def act(self, action: str) -> str:
        """Take an action, and see what happens."""
        given = self.env.step(action)
        try:
            return self._read_step(given)
        except InputError as error:  # Raised here, it would be told to the model as a result.
            self.done, self._broken = True, error
            raise

    def is_terminal(self) -> bool:
        """Whether the episode was terminated or truncated."""
        return self.done

    def valid_actions(self) -> Sequence[Mapping[str, Any]]:
        """Those that the latest `info` lists, or else any."""
        calls = [{"name": "act", "arguments": {"action": each}} for each in self._valid]
        others = [
            tool.get("function", tool)["name"] if isinstance(tool, Mapping) else tool.__name__
            for tool in self.tools
        ]
        return [*calls, *({"name": name} for name in others if name != "act" or not calls)]

    def score(self, answer: str) -> float:
        """The sum of the rewards."""
        if self._broken:
            raise self._broken
        low, high = self.reward_range
        if not low - ROUNDING <= self.reward <= high + ROUNDING:
            mend = "Set reward_range to the worst and the best sum that an episode can have."
            what = f"gave rewards that add up to {self.reward:g}, not {low:g} to {high:g}"
            raise self._fault(what, mend)
        return self.reward

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()

    def _reward_so_far(self) -> float:
        return self.reward

    def _reset(self, seed: Any) -> str:
        if hasattr(space := getattr(self.env, "action_space", None), "n"):
            raise self._fault(f"has the actions {space}, which are not texts", _WRAP)
        if isinstance(seed, Integral):
            given = self.env.reset(seed=int(seed))
        else:
            given = self.env.reset(seed=0, **({"options": seed} if isinstance(seed, dict) else {}))
        if not isinstance(given, tuple | list) or len(given) != 2:
            raise self._fault(f"gave {given!r:.60} from reset, not (observation, info)", _WRAP)
        return self._observe(*given)

    def _read_step(self, given: Any) -> str:
        if not isinstance(given, tuple | list) or len(given) != 5:
            wanted = "(observation, reward, terminated, truncated, info)"
            raise self._fault(f"gave {given!r:.60} from step, not {wanted}", _WRAP)
        observation, reward, terminated, truncated, info = given
        if not hasattr(reward, "__float__") or not math.isfinite(reward):
            raise self._fault(f"gave the reward {reward!r:.60}", "Return a finite number.")
        self.reward += float(reward)
        self.done = bool(terminated or truncated)
        return self._observe("" if self.done and observation is None else observation, info)

    def _observe(self, observation: Any, info: Any) -> str:
        if not isinstance(observation, str):
            raise self._fault(f"gave the observation {observation!r:.60}, not a text", _WRAP)
        self.info = info if isinstance(info, Mapping) else {}
        valid = next((self.info[k] for k in ACTION_KEYS if self.info.get(k) is not None), ())
        is_list = isinstance(valid, Collection) and not isinstance(valid, str)
        if not is_list or not all(isinstance(each, str) for each in valid):
            raise self._fault(f"lists the actions {valid!r:.60}", "Give a list of texts in info.")
        self._valid = sorted(set(valid))  # A set's order differs from run to run.
        return observation

    def _fault(self, what: str, mend: str) -> InputError:
        return fault(self, "make", f"returns an environment that {what}", mend)
