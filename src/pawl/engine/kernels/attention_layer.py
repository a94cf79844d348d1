"""What an attention layer's kernels are compiled for."""

from dataclasses import dataclass

from pawl.engine.kernels import jit
from pawl.engine.kernels.floats import exp
from pawl.engine.kernels.jit import Value


@dataclass(frozen=True)
class Layer:
    heads: int
    key_heads: int
    width: int
    value_width: int
    scale: float
    window: int | None
    softcap: float | None

    @property
    def group(self) -> int:
        return self.heads // self.key_heads

    def scores(self, products: Value) -> Value:
        """Scales the products of queries and keys, and caps them if the model does."""
        if not (cap := self.softcap):
            return products * self.scale
        return jit.constant(cap) - jit.constant(2 * cap) / (
            exp(products * (2 * self.scale / cap)) + 1
        )
