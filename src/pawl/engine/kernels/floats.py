"""The float32 kernels around the int8 products: LoRA's thin products, and fused pointwise steps."""

import math
from functools import cache
from typing import Any

import torch
from torch import Tensor

from pawl.engine.kernels import jit
from pawl.engine.kernels.jit import Floats, Value, Variable, loop

_TILE_ROWS = 6
# Of 2**x on [-0.5, 0.5], by Taylor's series. The first term that is left out is under 1e-8.
_POWER_TERMS = [math.log(2) ** n / math.factorial(n) for n in range(8)]


def lanes_for(width: int, most: int = 16) -> int:
    """Returns the longest vector that a row of this width is a whole number of."""
    return math.gcd(width, most)


def exp(x: Value) -> Value:
    """Returns e**x, with x held within 87 of zero."""
    power = x.max(-87).min(87) * math.log2(math.e)
    whole = jit.elementwise("roundeven", power)
    result, rest = jit.constant(_POWER_TERMS[-1]), power - whole
    for term in reversed(_POWER_TERMS[:-1]):
        result = jit.fma(result, rest, term)
    return result * ((whole.to(jit.INT32) + 127) * 2**23).view(jit.FLOAT)


def _sigmoid(x: Value) -> Value:
    return jit.constant(1) / (exp(x * -1) + 1)


def product(a: Tensor, b: Tensor, *, add_to: Tensor | None = None) -> Tensor:
    """Returns `a @ b`, or adds it to `add_to`. Each sum runs in order, whatever the rows."""
    (rows, depth), (_, columns) = a.shape, b.shape
    out = a.new_empty(rows, columns) if add_to is None else add_to
    assert b.shape[0] == depth and out.shape == (rows, columns)
    kernel = _product_kernel(depth, columns, add_to is not None)
    kernel(-(-rows // _TILE_ROWS), a.contiguous(), b.contiguous(), out, rows)
    return out


@cache
def _product_kernel(depth: int, columns: int, adds: bool) -> jit.Kernel:
    lanes = lanes_for(columns)

    def multiply(job: Value, a: Floats, b: Floats, out: Floats, rows: Value) -> None:
        def tile(first: Value, count: int) -> None:
            for column in loop(0, columns, lanes):
                places = [out + (first + row) * columns + column for row in range(count)]
                sums = [Variable(p.load(lanes) if adds else jit.constant(0, lanes)) for p in places]
                for k in loop(0, depth):
                    factor = (place := b + k * columns + column).load(lanes)
                    if count == 1:
                        (place + 512).prefetch()
                    for row, total in enumerate(sums):
                        given = (a + first * depth + k + row * depth).load()
                        total.value = jit.fma(factor, given, total.value)
                for place, total in zip(places, sums, strict=True):
                    place.store(total.value)

        first = job * _TILE_ROWS
        last = rows.min(first + _TILE_ROWS)
        whole = last - (last - first) % _TILE_ROWS
        for row in loop(first, whole, _TILE_ROWS):
            tile(row, _TILE_ROWS)
        for row in loop(whole, last):
            tile(row, 1)

    return jit.Kernel(multiply)


def rms_norm(x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    """Normalises the last dimension, with a frozen weight."""
    return _apply(_RmsNorm, x.contiguous(), weight, epsilon)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    """Returns `silu(gate) * up`."""
    assert gate.shape == up.shape
    return _apply(_SwiGlu, gate, up)


def self_gated(x: Tensor, linear: float, cubic: float) -> Tensor:
    """Returns `x * sigmoid(linear * x + cubic * x**3)`: SiLU, or GELU in its form with tanh."""
    return _apply(_SelfGated, x.contiguous(), linear, cubic)


def rotary(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Applies rotary positions to [rows, heads, width], given [rows, width / 2] of each angle."""
    assert cos.shape == sin.shape == (x.shape[0], x.shape[2] // 2)
    return _apply(_Rotary, x, cos, sin)


def _apply(function: Any, *arguments: Any) -> Tensor:
    """Runs an autograd function, without autograd's overhead where no gradient is wanted."""
    result: Tensor = (function.apply if torch.is_grad_enabled() else function.compute)(*arguments)
    return result


class _RmsNorm(torch.autograd.Function):
    @staticmethod
    def compute(x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        out, width = torch.empty_like(x), x.shape[-1]
        assert weight.shape == (width,)
        _norm_kernels(width, epsilon)[0](x.numel() // width, x, weight, out)
        return out

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.epsilon = epsilon
        return _RmsNorm.compute(x, weight, epsilon)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        x, weight = ctx.saved_tensors
        out, width = torch.empty_like(x), x.shape[-1]
        _norm_kernels(width, ctx.epsilon)[1](x.numel() // width, x, weight, grad.contiguous(), out)
        return out, None, None


@cache
def _norm_kernels(width: int, epsilon: float) -> tuple[jit.Kernel, jit.Kernel]:
    lanes = lanes_for(width, 32)

    def inverse_rms(x: Any) -> Value:
        squares = Variable(jit.constant(0, lanes))
        for at in loop(0, width, lanes):
            part = (x + at).load(lanes)
            squares.value = jit.fma(part, part, squares.value)
        mean = squares.value.reduce(Value.__add__) / width
        return jit.constant(1) / jit.elementwise("sqrt", mean + epsilon)

    def forward(row: Value, x: Floats, weight: Floats, out: Floats) -> None:
        scale = inverse_rms(x + row * width)
        for at in loop(0, width, lanes):
            normal = (x + row * width + at).load(lanes) * scale
            (out + row * width + at).store(normal * (weight + at).load(lanes))

    def backward(row: Value, x: Floats, weight: Floats, grad: Floats, out: Floats) -> None:
        def parts(at: Value) -> tuple[Value, Value]:
            weighted = (grad + row * width + at).load(lanes) * (weight + at).load(lanes)
            return weighted, (x + row * width + at).load(lanes) * scale

        scale, along = inverse_rms(x + row * width), Variable(jit.constant(0, lanes))
        for at in loop(0, width, lanes):
            along.value = jit.fma(*parts(at), along.value)
        mean = along.value.reduce(Value.__add__) / width
        for at in loop(0, width, lanes):
            weighted, normal = parts(at)
            (out + row * width + at).store((weighted - normal * mean) * scale)

    return jit.Kernel(forward), jit.Kernel(backward)


class _SwiGlu(torch.autograd.Function):
    @staticmethod
    def compute(gate: Tensor, up: Tensor) -> Tensor:
        out, (rows, width) = torch.empty_like(gate), gate.shape
        _swiglu_kernels(width)[0](rows, gate, up, out)
        return out

    @staticmethod
    def forward(ctx: Any, gate: Tensor, up: Tensor) -> Tensor:
        ctx.save_for_backward(gate, up)
        return _SwiGlu.compute(gate, up)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        gate, up = ctx.saved_tensors
        grads, (rows, width) = (torch.empty_like(gate), torch.empty_like(up)), gate.shape
        _swiglu_kernels(width)[1](rows, gate, up, grad.contiguous(), *grads)
        return grads


@cache
def _swiglu_kernels(width: int) -> tuple[jit.Kernel, jit.Kernel]:
    lanes = lanes_for(width)

    def forward(row: Value, gate: Floats, up: Floats, out: Floats) -> None:
        for at in loop(row * width, row * width + width, lanes):
            x = (gate + at).load(lanes)
            (out + at).store(x * _sigmoid(x) * (up + at).load(lanes))

    def backward(
        row: Value, gate: Floats, up: Floats, grad: Floats, gate_grad: Floats, up_grad: Floats
    ) -> None:
        for at in loop(row * width, row * width + width, lanes):
            x, given = (gate + at).load(lanes), (grad + at).load(lanes)
            silu = x * (opened := _sigmoid(x))
            (up_grad + at).store(given * silu)
            (gate_grad + at).store(given * (up + at).load(lanes) * (opened + silu - silu * opened))

    return jit.Kernel(forward), jit.Kernel(backward)


class _SelfGated(torch.autograd.Function):
    @staticmethod
    def compute(x: Tensor, linear: float, cubic: float) -> Tensor:
        out, width = torch.empty_like(x), x.shape[-1]
        _self_gated_kernels(width, linear, cubic)[0](x.numel() // width, x, out)
        return out

    @staticmethod
    def forward(ctx: Any, x: Tensor, linear: float, cubic: float) -> Tensor:
        ctx.save_for_backward(x)
        ctx.terms = linear, cubic
        return _SelfGated.compute(x, linear, cubic)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        [x] = ctx.saved_tensors
        out, width = torch.empty_like(x), x.shape[-1]
        _self_gated_kernels(width, *ctx.terms)[1](x.numel() // width, x, grad.contiguous(), out)
        return out, None, None


@cache
def _self_gated_kernels(width: int, linear: float, cubic: float) -> tuple[jit.Kernel, jit.Kernel]:
    lanes = lanes_for(width)

    def gate(x: Value) -> Value:
        return _sigmoid(x * jit.fma(x * x, cubic, linear))

    def forward(row: Value, inputs: Floats, out: Floats) -> None:
        for at in loop(row * width, row * width + width, lanes):
            x = (inputs + at).load(lanes)
            (out + at).store(x * gate(x))

    def backward(row: Value, inputs: Floats, grad: Floats, out: Floats) -> None:
        for at in loop(row * width, row * width + width, lanes):
            opened = gate(x := (inputs + at).load(lanes))
            slope = (opened - opened * opened) * jit.fma(x * x, 3 * cubic, linear)
            (out + at).store((grad + at).load(lanes) * jit.fma(x, slope, opened))

    return jit.Kernel(forward), jit.Kernel(backward)


class _Rotary(torch.autograd.Function):
    @staticmethod
    def compute(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        out, (rows, heads, width) = torch.empty_like(x), x.shape
        _rotary_kernel(heads, width // 2)(rows, x, cos, sin, out)
        return out

    @staticmethod
    def forward(ctx: Any, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        ctx.save_for_backward(cos, sin)
        return _Rotary.compute(x, cos, sin)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        cos, sin = ctx.saved_tensors
        return _Rotary.compute(grad.contiguous(), cos, -sin), None, None


@cache
def _rotary_kernel(heads: int, half: int) -> jit.Kernel:
    lanes = lanes_for(half)

    def rotate(row: Value, x: Floats, cos: Floats, sin: Floats, out: Floats) -> None:
        for head in loop(row * heads, row * heads + heads):
            for at in range(0, half, lanes):
                c, s = ((each + row * half + at).load(lanes) for each in (cos, sin))
                place = head * (2 * half) + at
                first, second = (x + place).load(lanes), (x + place + half).load(lanes)
                (out + place).store(first * c - second * s)
                (out + place + half).store(second * c + first * s)

    return jit.Kernel(rotate)
