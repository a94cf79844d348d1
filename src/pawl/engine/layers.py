"""Layers that stand in for the model's own, so that each row can have its adapter."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

# By layer name: `down` [inputs, rank] and `up` [rank, outputs], with the scale folded in.
Lora = dict[str, tuple[Tensor, Tensor]]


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
    def forward(ctx: Any, x: Tensor, weight: Tensor, down: Tensor, up: Tensor) -> Tensor:
        low = x @ down
        ctx.save_for_backward(x, weight, down, up, low)
        return (x @ weight.T).addmm_(low, up)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, None, Tensor, Tensor]:
        x, weight, down, up, low = ctx.saved_tensors
        grad = grad.contiguous()
        grad_low = grad @ up.T
        grad_x = None
        if ctx.needs_input_grad[0]:
            grad_x = (grad @ weight).addmm_(grad_low, down.T)
        return grad_x, None, (grad_low.T @ x).T, low.T @ grad


class AdaptedLinear(nn.Module):
    def __init__(self, name: str, layer: Any, selection: Selection) -> None:
        super().__init__()
        self.name = name
        self.weight, self.bias = layer.weight, layer.bias
        self.transposed = not isinstance(layer, nn.Linear)  # GPT-2's Conv1D
        self._matrix = layer.weight.data.T if self.transposed else layer.weight.data
        self.out_features, self.in_features = self._matrix.shape
        self._selection = selection

    def forward(self, x: Tensor) -> Tensor:
        y = self._product(x.reshape(-1, self.in_features))
        if self.bias is not None:
            y = y + self.bias
        return y.view(*x.shape[:-1], self.out_features)

    def _product(self, x: Tensor) -> Tensor:
        active = [(a[self.name], rows) for a, rows in self._selection.adapters if self.name in a]
        if not torch.is_grad_enabled():
            y = functional.linear(x, self._matrix)
            for (down, up), rows in active:
                if rows is None:
                    y.addmm_(x @ down, up)
                else:
                    y[rows].addmm_(x[rows] @ down, up)
            return y
        if not active:
            return functional.linear(x, self._matrix)
        [((down, up), _)] = active  # One adapter trains at a time.
        return _Trainable.apply(x, self._matrix, down.to(x.dtype), up.to(x.dtype))  # type: ignore[no-any-return]


class SelectiveHead(nn.Module):
    """Computes only the logits that will be read."""

    def __init__(self, head: Any, selection: Selection) -> None:
        super().__init__()
        self.weight, self.bias = head.weight, head.bias
        self._selection = selection

    def forward(self, hidden: Tensor) -> Tensor:
        rows, columns = self._selection.rows, self._selection.columns
        hidden = hidden.reshape(-1, hidden.shape[-1])
        if rows is not None:
            hidden = hidden.index_select(0, rows)
        weight, bias = self.weight, self.bias
        if columns is not None:
            weight, bias = weight.index_select(0, columns), None if bias is None else bias[columns]
        return functional.linear(hidden, weight, bias).unsqueeze(0)
