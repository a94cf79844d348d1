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

# A verdict rests on the whole sealed set, unless `improve --budget` leaves too little time.
# Then it rests on as many tasks as fit, and never on fewer than this.
min_tasks = 30

# If the checker gives no score for more than this share of tasks, the verdict is `invalid`.
max_unscored = 0.02
"""
