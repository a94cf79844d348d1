"""The `[engine]` table of `pawl.toml`: how the engine uses the machine."""

from typing import Literal

from pydantic import Field

from pawl.core.executors import Dtype
from pawl.core.record import Record

CHECKPOINT = "checkpoint.safetensors"
"""A training run's state, in its folder."""


class EngineSettings(Record):
    device: str = Field(default="auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    dtype: Literal["auto"] | Dtype = "auto"
    four_bit: bool = False
    threads: int = Field(default=0, ge=0, le=1024)
    """0: one for each core that this process may use."""
    cache_mb: int = Field(default=0, ge=0)
    """For keys and values while generating. 0: sized from the model."""
    training_mb: int = Field(default=0, ge=0)
    """For activations while training. 0: 1,536, or a quarter of what a GPU has free."""
    allow_int8: bool = False
    """Whether the dtype "auto" may choose int8. `init` sets it, and older workspaces lack it."""

    def in_floats(self) -> "EngineSettings":
        """Returns these settings without int8, which no program that runs an export has."""
        dtype = "auto" if self.dtype == "int8" else self.dtype
        return self.model_copy(update={"dtype": dtype, "allow_int8": False})


FIRST_SETTINGS = EngineSettings(allow_int8=True)
"""What `init` writes into a new workspace."""
