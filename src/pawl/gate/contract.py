"""The rulebook. It stands outside the pair, and only a person changes it."""

from typing import Literal

from pydantic import Field

from pawl.core.record import Record


class Contract(Record):
    version: Literal[1]
    alpha: float = Field(gt=0, lt=0.5)
    min_tasks: int = Field(ge=1)
    max_unscored: float = Field(ge=0, le=1)


TEMPLATE = """\
# What a pair must prove before it goes live. The loop cannot change this file.
version = 1

# The chance that a generation releases a pair which is in truth no better.
alpha = 0.05

# Nothing passes on fewer sealed tasks than this, however short `improve --budget` is.
# The turns of one conversation count once.
min_tasks = 10

# If the checker gives no score for more than this share of tasks, the verdict is `invalid`.
max_unscored = 0.02
"""
