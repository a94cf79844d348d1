"""Replaces a model's layers, so that each row of a batch can have its own adapter.

A linear layer's frozen weight is held in whichever form multiplies fastest or fits the memory:
`Dense`, `Compact`, `Int8` or `FourBit`.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from pawl.core.errors import InputError
from pawl.engine.kernels import floats
from pawl.engine.kernels.int8 import Int8

# Half precision's smallest step. Only weights below 2**-17 can be moved at all, and by less.
_NEGLIGIBLE = 2.0**-24
_BLOCK = 512
# The share of the largest in its row from which the gradient of a logit is not rounded.
_LARGE = 2.0**-7
# By an activation's class: the linear and the cubic term inside its sigmoid.
_GATE_TERMS = {
    "SiLU": (1.0, 0.0),
    "SiLUActivation": (1.0, 0.0),
    "GELUTanh": (math.sqrt(8 / math.pi), 0.044715 * math.sqrt(8 / math.pi)),
}

# By layer name: `down` [inputs, rank] and `up` [rank, outputs], with the scale folded in.
Lora = dict[str, tuple[Tensor, Tensor]]


class Dense:
    """A weight matrix as it was loaded. One that waits to be rounded is widened for each use."""

    def __init__(self, weight: Tensor) -> None:
        self.weight = weight  # [outputs, inputs]

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight.to(x.dtype))

    def backward(self, grad: Tensor) -> Tensor:
        return grad @ self.weight


class Compact:
    """Weights held in 16 bits, with all arithmetic in 32, by torch's FBGEMM kernel.

    Most models are published in 16 bits, so nothing is lost. Decoding is bound by reading the
    weights, and this reads half the bytes, already laid out for the kernel.
    """

    def __init__(self, weight: Tensor) -> None:
        # The kernel pads its inputs to whole blocks, so a few past the last are kept apart.
        inputs = weight.shape[1]
        spare = inputs % _BLOCK if inputs > _BLOCK and inputs % _BLOCK <= _BLOCK // 4 else 0
        self._sizes = [inputs - spare, spare]
        whole, rest = weight.split(self._sizes, dim=1)
        self._packed = torch.ops.quantized.linear_prepack_fp16(whole.contiguous(), None)
        self._rest = rest.T.clone(memory_format=torch.contiguous_format)
        self._kernel = torch.ops.quantized.linear_dynamic_fp16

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
        return torch.cat([torch.ops.quantized.linear_unpack_fp16(self._packed)[0], self._rest.T], 1)

    def forward(self, x: Tensor) -> Tensor:
        if not self._sizes[1]:
            return cast(Tensor, self._kernel(x, self._packed))
        whole, rest = x.split_with_sizes(self._sizes, 1)
        return cast(Tensor, self._kernel(whole, self._packed)).addmm_(rest, self._rest)

    def backward(self, grad: Tensor) -> Tensor:
        return self._transposed.forward(grad)

    @cached_property
    def _transposed(self) -> "Compact":
        return Compact(self.weight.T)


class FourBit:
    """A weight matrix in four bits (bitsandbytes' NF4), for a quarter of the memory.

    Each product unpacks the matrix and lets it go, so a row's numbers do not depend on its batch.
    """

    def __init__(self, weight: Tensor, state: Any = None) -> None:
        """With bitsandbytes' `state`, `weight` is in four bits already."""
        self._nf4 = _library()
        if state is None:
            weight, state = self._nf4.quantize_4bit(weight.contiguous(), quant_type="nf4")
        self._packed, self._state = weight, state

    @property
    def weight(self) -> Tensor:
        weight: Tensor = self._nf4.dequantize_4bit(self._packed, self._state)
        return weight

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight)

    def backward(self, grad: Tensor) -> Tensor:
        return grad @ self.weight


def _library() -> Any:
    try:
        from bitsandbytes import functional
    except ImportError as error:
        raise InputError(
            "four_bit is set under [engine], and bitsandbytes is not installed",
            mend="Run: pip install 'pawl-loop[4bit]'",
        ) from error
    return functional


Matrix = Dense | Compact | Int8 | FourBit


def _thin_product(matrix: Matrix, a: Tensor, b: Tensor, add_to: Tensor | None = None) -> Tensor:
    """Multiplies by a LoRA factor, in the way that suits the frozen matrix beside it."""
    if type(matrix) is Int8:
        return floats.product(a, b, add_to=add_to)
    return a @ b if add_to is None else add_to.addmm_(a, b)


@dataclass
class Selection:
    """What the replaced layers need to know of the pass that is running."""

    adapters: list[tuple[Lora, slice | None]] = field(default_factory=list)
    """Each adapter with its rows. None: all rows."""
    rows: Tensor | None = None
    """The rows whose logits are wanted."""
    columns: Tensor | None = None
    """The tokens whose logits are wanted."""


class _Trainable(torch.autograd.Function):
    """A frozen product plus a low-rank one, summed in place in both directions."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, matrix: Matrix, down: Tensor, up: Tensor) -> Tensor:
        low = _thin_product(matrix, x, down)
        ctx.matrix = matrix
        ctx.save_for_backward(x, down, up, low)
        if isinstance(matrix, Int8):
            return matrix.forward(x, (low, up))
        return matrix.forward(x).addmm_(low, up)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, None, Tensor, Tensor]:
        x, down, up, low = ctx.saved_tensors
        grad = grad.contiguous()
        grad_low = _thin_product(ctx.matrix, grad, up.T)
        grad_x = None
        if ctx.needs_input_grad[0] and isinstance(ctx.matrix, Int8):
            grad_x = ctx.matrix.backward(grad, (grad_low, down.T))
        elif ctx.needs_input_grad[0]:
            grad_x = ctx.matrix.backward(grad).addmm_(grad_low, down.T)
        return grad_x, None, (grad_low.T @ x).T, low.T @ grad


class AdaptedLinear(nn.Module):
    """A frozen linear layer plus, for each row, the LoRA term of that row's adapter."""

    def __init__(self, name: str, layer: Any, selection: Selection) -> None:
        super().__init__()
        self.name = name
        self.weight, self.bias = layer.weight, layer.bias
        self._has_bias = layer.bias is not None
        self.transposed = not isinstance(layer, nn.Linear)  # GPT-2's Conv1D
        weight = layer.weight.data.T if self.transposed else layer.weight.data
        self.out_features, self.in_features = weight.shape
        self.matrix: Matrix = Dense(weight)
        self._selection = selection

    @classmethod
    def of_four_bits(
        cls, name: str, layer: Any, selection: Selection, dtype: torch.dtype
    ) -> "AdaptedLinear":
        """Takes over bitsandbytes' `Linear4bit`, whose weights stay as they were published."""
        shape = nn.Linear(layer.in_features, layer.out_features, device="meta", dtype=dtype)
        shape.bias, layer.weight.quant_state.dtype = layer.bias, dtype
        adapted = cls(name, shape, selection)
        adapted._hold(FourBit(layer.weight.data, layer.weight.quant_state))
        return adapted

    def compact(self) -> None:
        """Holds the weight as `Compact`, if that loses nothing.

        `weight` then keeps only its shape and dtype, and any use of its values is an error.
        """
        if isinstance(self.matrix, Dense) and Compact.can_hold(self.matrix.weight):
            self._hold(Compact(self.matrix.weight))

    def quantise(self) -> None:
        """Holds the weight in four bits, and frees `weight` as `compact` does."""
        self._hold(FourBit(self.matrix.weight))

    def hide_weight(self) -> None:
        """Keeps the weight as it was loaded, while the model around it becomes float32."""
        self._hold(self.matrix)
        self.weight = self.weight.float()

    def round_to_int8(self) -> None:
        self._hold(Int8(self.matrix.weight))

    def _hold(self, matrix: Matrix) -> None:
        self.matrix, shape = matrix, self.weight.detach().to("meta")
        del self.weight  # No longer a parameter, so that moving the model passes over it.
        self.weight = shape

    def expand(self) -> None:
        """Undoes `compact` and `hide_weight`."""
        self.matrix = Dense(weight := self.matrix.weight.to(self.weight.dtype))
        self.weight = nn.Parameter(weight.T if self.transposed else weight, requires_grad=False)

    def forward(self, x: Tensor) -> Tensor:
        y = self.product(x.reshape(-1, self.in_features))
        if self._has_bias:
            y = y + self.bias
        return y.view(*x.shape[:-1], self.out_features)

    # A step calls hundreds of these, and none has hooks: `Module`'s own call is all overhead.
    __call__ = forward

    def product(self, x: Tensor) -> Tensor:
        if torch.is_grad_enabled():
            [(training, _)] = self._selection.adapters  # One adapter trains, on every layer.
            down, up = (part.to(x.dtype) for part in training[self.name])
            return _Trainable.apply(x, self.matrix, down, up)  # type: ignore[no-any-return]
        adapters = self._selection.adapters
        if type(self.matrix) is Int8 and adapters and adapters[0][1] is None:
            lora = adapters[0][0].get(self.name)  # One adapter has all rows.
            return self.matrix.forward(x, lora and (floats.product(x, lora[0]), lora[1]))
        y = self.matrix.forward(x)
        for adapter, rows in adapters:
            if self.name in adapter:
                down, up = adapter[self.name]
                own_x, own_y = (x, y) if rows is None else (x[rows], y[rows])
                _thin_product(self.matrix, _thin_product(self.matrix, own_x, down), up, own_y)
        return y


class FusedNorm(nn.Module):
    """RMS normalisation in one call, where the model's code spells it in seven."""

    def __init__(self, norm: Any) -> None:
        super().__init__()
        self.weight, self.variance_epsilon = norm.weight, norm.variance_epsilon
        self._arguments = (norm.weight.shape, norm.weight.data, norm.variance_epsilon)
        self.uses_kernel = False

    @classmethod
    def can_replace(cls, norm: Any) -> bool:
        if not (type(norm).__name__.endswith("RMSNorm") and hasattr(norm, "variance_epsilon")):
            return False
        weight = getattr(norm, "weight", None)
        if not isinstance(weight, nn.Parameter) or weight.dim() != 1:
            return False  # Falcon-Mamba's norm has a buffer of that name, which it never reads.
        # In 16 bits, only a GPU has a kernel that is faster than the seven.
        if not (weight.is_cuda or weight.itemsize == 4):
            return False
        x = torch.linspace(-1, 3, len(weight)).to(weight)[None]
        rounding = max(1e-5, 2 * torch.finfo(weight.dtype).eps)
        return torch.allclose(cls(norm)(x), norm(x), rtol=rounding, atol=1e-6)

    def forward(self, x: Tensor) -> Tensor:
        if self.uses_kernel:
            return floats.rms_norm(x, *self._arguments[1:])
        return torch.rms_norm(x, *self._arguments)

    __call__ = forward


class KernelActivation(nn.Module):
    """SiLU or GELU, with the same bits wherever a value stands in its batch.

    Torch's own round the last few values of each thread's share otherwise than the rest.
    """

    def __init__(self, activation: nn.Module) -> None:
        super().__init__()
        self._terms = _GATE_TERMS[type(activation).__name__]

    @staticmethod
    def can_replace(activation: nn.Module) -> bool:
        return type(activation).__name__ in _GATE_TERMS

    def forward(self, x: Tensor) -> Tensor:
        return floats.self_gated(x, *self._terms)


class _Int8Logits(torch.autograd.Function):
    """Logits from an int8 head, for all tokens or for `columns`."""

    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, matrix: Int8, weight: Tensor, columns: Tensor | None
    ) -> Tensor:
        ctx.parts = matrix, weight, columns
        return (
            matrix.forward(hidden) if columns is None else matrix.forward_columns(hidden, columns)
        )

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        matrix, weight, columns = ctx.parts
        if columns is not None:
            return grad @ weight.index_select(0, columns), None, None, None
        # A few tokens have most of a row's gradient, and beside them all others would round to
        # nothing. So those few are multiplied exactly, and the others get a finer scale.
        rest = grad.abs()
        rows, tokens = (rest > rest.amax(1, keepdim=True) * _LARGE).nonzero(as_tuple=True)
        rest.copy_(grad)[rows, tokens] = 0
        starts = torch.searchsorted(rows.contiguous(), torch.arange(len(grad)))
        large = functional.embedding_bag(
            tokens, weight, starts, mode="sum", per_sample_weights=grad[rows, tokens]
        )
        return matrix.backward(rest).add_(large), None, None, None


class SelectiveHead(nn.Module):
    """Computes only the logits that will be read."""

    def __init__(self, head: Any, selection: Selection) -> None:
        super().__init__()
        self.weight, self.bias = head.weight, head.bias
        self._compact: Compact | None = None
        self._int8: Int8 | None = None
        self._selection = selection

    def compact(self) -> None:
        """Adds a `Compact` copy. `weight` stays, since most models' embeddings share it."""
        if Compact.can_hold(self.weight.data):
            self._compact = Compact(self.weight.data)

    def round_to_int8(self) -> None:
        """Adds an `Int8` copy, which then computes every logit, however many are wanted."""
        self._int8 = Int8(self.weight.data)

    def forward(self, hidden: Tensor) -> Tensor:
        rows, columns = self._selection.rows, self._selection.columns
        hidden = hidden.reshape(-1, hidden.shape[-1])
        if rows is not None:
            hidden = hidden.index_select(0, rows)
        if self._int8:
            logits: Tensor = _Int8Logits.apply(hidden, self._int8, self.weight, columns)
        elif columns is not None:
            logits = functional.linear(hidden, self.weight.index_select(0, columns))
        elif self._compact and len(hidden) and not torch.is_grad_enabled():
            logits = self._compact.forward(hidden)
        else:
            logits = functional.linear(hidden, self.weight)
        if self.bias is not None:
            logits = logits + (self.bias if columns is None else self.bias[columns])
        return logits.unsqueeze(0)
