"""The `[engine]` table of `pawl.toml`: how the engine uses the machine."""

from typing import Literal

from pydantic import Field

from pawl.core.executors import Dtype
from pawl.core.record import Record

CHECKPOINT = "checkpoint.safetensors"
"""A training run's state, in its folder."""


class EngineSettings(Record):
    """How the embedded engine, which runs and trains the base in Pawl's process, uses the
    machine."""

    device: str = Field(default="auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    """`cpu`, `cuda`, `cuda:N` or `mps`. `auto` takes `cuda` if there is one, and otherwise `cpu`.
    `mps` is untested."""
    dtype: Literal["auto"] | Dtype = "auto"
    """The number format to compute in. `auto` takes the fastest on this machine. Some answers
    differ between formats, so a change needs `pawl baseline`."""
    four_bit: bool = False
    """Holds the base in four bits, which takes about a quarter of the memory. It needs the extra
    `4bit`."""
    threads: int = Field(default=0, ge=0, le=1024)
    """The CPU threads to use. With 0, one for each core that the process may use."""
    cache_mb: int = Field(default=0, ge=0)
    """Megabytes for the key-value cache while generating. With 0, it is sized from the model."""
    training_mb: int = Field(default=0, ge=0)
    """Megabytes for activations while training. With 0, it is 1,536 on a CPU, and a quarter of the
    free memory on a GPU."""
    allow_int8: bool = False
    """Whether `dtype = "auto"` may choose `int8`. `pawl init` writes `true`."""

    def in_floats(self) -> "EngineSettings":
        """Returns these settings without int8, which no program that runs an export has."""
        dtype = "auto" if self.dtype == "int8" else self.dtype
        return self.model_copy(update={"dtype": dtype, "allow_int8": False})


FIRST_SETTINGS = EngineSettings(allow_int8=True)
"""What `init` writes into a new workspace."""
