"""Advantages: of a try within its group (GRPO), and of a step among those taken from its state.

The second is GiGPO's (Feng et al. 2025). It needs no further episodes and no value model.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, stdev

from pawl.core.digests import digest
from pawl.core.executors import TrainingExample

# Keeps a group whose rewards hardly differ from counting like one whose rewards do.
_STEADY = 1e-4
DISCOUNT = 0.95
"""For each step between an action and the reward, so that a detour is worth less."""


@dataclass(frozen=True)
class GroupSample:
    """One try of a group, with its reward."""

    reward: float
    examples: Sequence[TrainingExample]
    """One for each step, with the tokens that were sampled."""


def advantages(rewards: Sequence[float]) -> list[float]:
    """Standardises a group's rewards."""
    if len(set(rewards)) < 2:
        return [0.0] * len(rewards)
    mean, spread = fmean(rewards), stdev(rewards)
    return [(reward - mean) / (spread + _STEADY) for reward in rewards]


def step_advantages(group: Sequence[GroupSample]) -> list[list[float]]:
    """Returns each step's discounted return, less the mean of all that left the same state."""
    if all(len(each.examples) <= 1 for each in group):  # The try's own advantage says it all.
        return [[0.0] * len(each.examples) for each in group]
    steps = [
        [
            (_state(example), each.reward * DISCOUNT ** (len(each.examples) - 1 - place))
            for place, example in enumerate(each.examples)
        ]
        for each in group
    ]
    returns = defaultdict(list)
    for state, value in (step for own in steps for step in own):
        returns[state].append(value)
    return [[round(value - fmean(returns[state]), 9) for state, value in own] for own in steps]


def with_advantages(group: Sequence[GroupSample]) -> list[TrainingExample]:
    """Returns a group's examples with their advantages, or none if all rewards are equal."""
    of_tries = advantages([each.reward for each in group])
    if not any(of_tries):
        return []
    found: list[TrainingExample] = []
    for each, of_try, of_steps in zip(group, of_tries, step_advantages(group), strict=True):
        start = len(found)
        for example, of_step in zip(each.examples, of_steps, strict=True):
            if of_try + of_step and example.sampled and example.sampled.token_ids:
                follows = len(found) > start
                found.append(replace(example, advantage=of_try + of_step, follows=follows))
    return found


def _state(example: TrainingExample) -> str:
    """Names a state by the last action, what was seen after it, and what is valid next."""
    valid = example.sampled and example.sampled.valid
    return digest([[m.text() for m in example.prompt.messages[-2:]], valid and valid.digest()])
