"""A frozen weight matrix, in whichever form multiplies fastest."""

from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

# Half precision's smallest step. Only weights below 2**-17 can be moved at all, and by less.
_NEGLIGIBLE = 2.0**-24


class Dense:
    def __init__(self, weight: Tensor) -> None:
        self.weight = weight  # [outputs, inputs]

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight)

    def backward(self, grad: Tensor) -> Tensor:
        return grad @ self.weight


class Compact:
    """Weights held in 16 bits, with all arithmetic in 32, by torch's FBGEMM kernel.

    Most models are published in 16 bits, so nothing is lost. Decoding is bound by reading the
    weights, and this reads half the bytes, already laid out for the kernel.
    """

    def __init__(self, weight: Tensor) -> None:
        self._packed = torch.ops.quantized.linear_prepack_fp16(weight.contiguous(), None)

    @staticmethod
    def can_hold(weight: Tensor) -> bool:
        return (
            weight.is_cpu
            and weight.dtype == torch.float32
            and torch.backends.quantized.engine in ("x86", "fbgemm")
            and hasattr(torch.ops.quantized, "linear_dynamic_fp16")
            and all((part.half() - part).abs().max() <= _NEGLIGIBLE for part in weight.split(1024))
        )

    @property
    def weight(self) -> Tensor:
        weight: Tensor = torch.ops.quantized.linear_unpack_fp16(self._packed)[0]
        return weight

    def forward(self, x: Tensor) -> Tensor:
        product: Tensor = torch.ops.quantized.linear_dynamic_fp16(x, self._packed)
        return product

    def backward(self, grad: Tensor) -> Tensor:
        return self._transposed.forward(grad)

    @cached_property
    def _transposed(self) -> "Compact":
        return Compact(self.weight.T)


Matrix = Dense | Compact
