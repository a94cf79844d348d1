"""What a user may set of the loop."""

import math

from pydantic import Field

from pawl.core.executors import Recipe
from pawl.core.record import Record

# A small set needs smaller batches and more passes, to reach enough steps.
_ENOUGH_ROWS = 2000


class ImproveSettings(Record):
    rank: int = Field(default=16, ge=1, le=512)
    learning_rate: float = Field(default=1e-3, gt=0, le=1)
    batch_size: int = Field(default=0, ge=0)
    """0: 8, or 4 for a small set."""
    epochs: float = Field(default=0, ge=0, le=1000)
    """0: from 2 for a large set to 8 for a small one."""
    embedder: str = "sentence-transformers/all-MiniLM-L6-v2"
    """Empty: examples are found by words alone."""

    def recipe(self, lessons: int, seed: int) -> Recipe:
        return Recipe(
            rank=self.rank,
            learning_rate=self.learning_rate,
            batch_size=self.batch_size or (8 if lessons >= _ENOUGH_ROWS else 4),
            epochs=self.epochs or min(8, max(2, math.ceil(_ENOUGH_ROWS / max(1, lessons)))),
            seed=seed,
        )
