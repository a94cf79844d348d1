"""Multiplies by a frozen matrix in eight-bit integers.

Both factors are first rotated by a Hadamard matrix in blocks of 64, which leaves their product as
it is and spreads outliers over the block (QuaRot, Ashkboos et al. 2024). Weights are then scaled by
output, and activations by token.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import torch
from torch import Tensor
from torch.nn import functional

from pawl.engine.kernels import floats, jit
from pawl.engine.kernels.jit import INT8, INT16, INT32, Bytes, Floats, Ints, Value, Variable, loop

BLOCK = 64
# The instructions multiply unsigned bytes by signed ones, so activations are stored plus this.
_ZERO = 128
# How far ahead one row asks for its weights, in bytes. Several rows ask for the next panel.
_AHEAD = 2048
# Rows whose activations stay in the second-level cache while the weights pass by.
_ROWS = 144
# Adding this to a small float leaves the nearest integer in its lowest bits.
_ROUNDER = 1.5 * 2**23
_TINY = torch.finfo(torch.float32).tiny


@dataclass(frozen=True)
class InstructionSet:
    """How a processor multiplies bytes. All of them give the same integers."""

    bits: int
    vnni: bool

    @staticmethod
    @cache
    def of_processor() -> "InstructionSet":
        has = torch.cpu.get_capabilities()
        if has.get("avx512_bw"):
            return InstructionSet(512, has.get("avx512_vnni", False))
        return InstructionSet(256, has.get("avx_vnni", False))

    @property
    def lanes(self) -> int:
        return self.bits // 32

    @property
    def tile_rows(self) -> int:
        """As many as the registers have room for, with two vectors of sums each."""
        return 8 if self.bits == 512 else 6 if self.vnni else 4

    def add_products(self, sums: Value, pairs: Sequence[tuple[Value, Value]]) -> Value:
        """Adds to each 32-bit lane the four products of its bytes, for each pair of vectors.

        Without VNNI, two neighbouring products from each pair are first summed in 16 bits.
        """
        lanes = self.lanes
        if self.vnni:
            for pair in pairs:
                sums = jit.intrinsic(f"x86.avx512.vpdpbusd.{self.bits}", INT32, lanes, sums, *pair)
            return sums
        bytes_by_bytes, words_by_words = {
            256: ("x86.avx2.pmadd.ub.sw", "x86.avx2.pmadd.wd"),
            512: ("x86.avx512.pmaddubs.w.512", "x86.avx512.pmaddw.d.512"),
        }[self.bits]
        first, *others = (jit.intrinsic(bytes_by_bytes, INT16, 2 * lanes, *pair) for pair in pairs)
        ones = jit.constant(1, 2 * lanes, INT16)
        return sums + jit.intrinsic(words_by_words, INT32, lanes, sum(others, first), ones)


class Int8:
    """A weight matrix in eight bits, laid out for this processor."""

    def __init__(self, weight: Tensor, *, summed: int = 2) -> None:
        """`summed` products, 2 or 4, fit a sum of 16 bits. Four are faster, and a third coarser."""
        self._outputs, self._inputs = weight.shape
        self._width, self._summed = -self._inputs % BLOCK + self._inputs, summed
        self._instructions = InstructionSet.of_processor()
        parts = [self._quantise(_padded(part)) for part in weight.split(16 * BLOCK)]
        # Codes, scales and offsets. Each has one entry for each block of outputs.
        self._parts = tuple(map(torch.cat, zip(*parts, strict=True)))

    def forward(self, x: Tensor, lora: tuple[Tensor, Tensor] | None = None) -> Tensor:
        """Returns `x @ weight.T`, plus the product of the two thin factors in `lora`."""
        if not self._outputs % BLOCK:
            return self._product(x, self._parts, lora)
        # A copy even of one row, since autograd would not let a view be changed in place.
        y = self._product(x, self._parts, None).narrow_copy(1, 0, self._outputs)
        return floats.product(*lora, add_to=y) if lora else y

    def forward_columns(self, x: Tensor, columns: Tensor) -> Tensor:
        """Returns `forward(x)[:, columns]`, and computes only the blocks that hold them."""
        blocks, places = (columns // BLOCK).unique(return_inverse=True)
        if 2 * BLOCK * len(blocks) > self._outputs:
            return self.forward(x).index_select(1, columns)
        y = self._product(x, [part.index_select(0, blocks) for part in self._parts], None)
        return y.index_select(1, places * BLOCK + columns % BLOCK)

    def backward(self, grad: Tensor, lora: tuple[Tensor, Tensor] | None = None) -> Tensor:
        return self._transposed.forward(grad, lora)

    @property
    def weight(self) -> Tensor:
        """The rounded weights, as floats."""
        codes, scales, _ = self._parts
        weight = scales.new_empty(len(codes), BLOCK, self._width)
        for block, own, own_scales in zip(weight, codes, scales, strict=True):
            rotated = own.transpose(1, 2).reshape(BLOCK, -1).float()
            torch.mul(_rotated(rotated), own_scales[:, None], out=block)
        return weight.flatten(0, 1)[: self._outputs, : self._inputs]

    @cached_property
    def _transposed(self) -> "Int8":
        return Int8(self.weight.T, summed=4)  # A gradient is far noisier than this rounding.

    def _quantise(self, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        rotated = _rotated(weight) / BLOCK  # Each side's rotation multiplies by its square root.
        # 16 bits hold 255 times 128, so the weights of one sign that meet there are held to 128,
        # with room for their rounding. Every processor gets these weights, with VNNI or without.
        peaks = rotated.new_empty(len(rotated))
        _peak_kernel(self._width, self._summed)(len(rotated), rotated, peaks)
        scales = peaks.clamp_(min=_TINY) / (128 - self._summed // 2)
        codes = rotated.div_(scales[:, None]).round_()
        panel = 2 * self._instructions.lanes
        fours = codes.to(torch.int8).view(torch.int32).unflatten(0, (-1, BLOCK // panel, panel))
        # [blocks, panels, inputs / 4, outputs of a panel, 4]
        packed = fours.transpose(2, 3).contiguous().unsqueeze(-1).view(torch.int8)
        offsets = codes.sum(1).int() * -_ZERO
        return packed, scales.view(-1, BLOCK), offsets.view(-1, BLOCK)

    def _product(
        self, x: Tensor, parts: Sequence[Tensor], lora: tuple[Tensor, Tensor] | None
    ) -> Tensor:
        (rows, inputs), blocks = x.shape, parts[0].shape[0]
        assert inputs == self._inputs
        x = functional.pad(x, (0, -inputs % BLOCK)) if inputs % BLOCK else x.contiguous()
        rounded, steps = torch.empty_like(x, dtype=torch.int8), x.new_empty(rows)
        _rounding_kernel(self._width)(rows, x, rounded, steps)
        y = x.new_empty(rows, blocks * BLOCK)
        low, up, rank = x, x, 0  # At rank 0 the factors are not read.
        if lora:
            low, up, rank = lora[0], lora[1].contiguous(), lora[1].shape[0]
            assert low.shape == (rows, rank) and up.shape[1] == blocks * BLOCK
        multiply = _product_kernel(self._width, self._summed, self._instructions)
        multiply(-(-rows // _ROWS) * blocks, rounded, steps, *parts, low, up, y, rows, blocks, rank)
        return y


def _padded(weight: Tensor) -> Tensor:
    outputs, inputs = weight.shape
    return functional.pad(weight.float(), (0, -inputs % BLOCK, 0, -outputs % BLOCK)).contiguous()


def _rotated(x: Tensor) -> Tensor:
    out = torch.empty_like(x)
    _rotation_kernel(x.shape[1])(len(x), x, out)
    return out


def _hadamard(block: Value) -> Value:
    """Multiplies by Sylvester's Hadamard matrix, in one round of butterflies for each bit."""
    for bit in (1, 2, 4, 8, 16, 32):
        signs = jit.constant([-1 if lane & bit else 1 for lane in range(BLOCK)])
        block = jit.fma(block, signs, block[[lane ^ bit for lane in range(BLOCK)]])
    return block


@cache
def _rotation_kernel(width: int) -> jit.Kernel:
    def rotate(row: Value, x: Floats, out: Floats) -> None:
        for at in loop(row * width, row * width + width, BLOCK):
            (out + at).store(_hadamard((x + at).load(BLOCK)))

    return jit.Kernel(rotate)


@cache
def _peak_kernel(width: int, summed: int) -> jit.Kernel:
    def find_peak(row: Value, weights: Floats, peaks: Floats) -> None:
        """Finds a row's largest sum of weights that have one sign and meet in 16 bits."""
        peak = Variable(jit.constant(0, BLOCK))
        for at in loop(row * width, row * width + width, BLOCK):
            for sign in (1, -1):
                sums = ((weights + at).load(BLOCK) * sign).max(0)
                for bit in (1, 4)[: summed // 2]:
                    sums += sums[[lane ^ bit for lane in range(BLOCK)]]
                peak.value = peak.value.max(sums)
        (peaks + row).store(peak.value.reduce(Value.max))

    return jit.Kernel(find_peak)


@cache
def _rounding_kernel(width: int) -> jit.Kernel:
    def rotate_and_round(row: Value, x: Floats, rounded: Bytes, steps: Floats) -> None:
        rotated, peak = jit.scratch(width), Variable(jit.constant(0, 16, INT32))
        for at in loop(0, width, BLOCK):
            (rotated + at).store(block := _hadamard((x + row * width + at).load(BLOCK)))
            # As integers, sizes keep their order, and NaN is the largest, so that it is not lost.
            sizes = jit.elementwise("fabs", block).view(INT32)
            for lane in range(0, BLOCK, 16):
                peak.value = peak.value.max(sizes[range(lane, lane + 16)])
        step = (peak.value.reduce(Value.max).view(jit.FLOAT) / 127).max(_TINY)
        (steps + row).store(step)
        inverse = jit.constant(1) / step
        for at in loop(0, width, BLOCK):
            codes = jit.fma((rotated + at).load(BLOCK), inverse, _ROUNDER + _ZERO)
            (rounded + row * width + at).store(codes.view(INT32).to(INT8))

    return jit.Kernel(rotate_and_round)


@cache
def _product_kernel(width: int, summed: int, instructions: InstructionSet) -> jit.Kernel:
    lanes, panel = instructions.lanes, 2 * instructions.lanes

    def repeated(four: jit.Pointer) -> Value:
        return four.load(4).view(INT32).repeated(lanes).view(INT8)

    def multiply(
        job: Value,
        x: Bytes,
        steps: Floats,
        codes: Bytes,
        scales: Floats,
        offsets: Ints,
        low: Floats,
        up: Floats,
        y: Floats,
        rows: Value,
        blocks: Value,
        rank: Value,
    ) -> None:
        def tile(first: Value, count: int, column: Value) -> None:
            """Computes `count` rows of one panel of outputs, with the sums in registers."""
            starts = [(offsets + column + half).load(lanes) for half in (0, lanes)]
            sums = [[Variable(start) for start in starts] for _ in range(count)]
            own_x, own_codes = x + first * width, codes + column * width
            for k in loop(0, rank if count == 1 else 0):
                (up + k * outputs + column).prefetch()
            for at in loop(0, width, 8):
                here = own_codes + at * panel
                for line in range(0, 8 * panel, 64):
                    (here + line + (_AHEAD if count == 1 else width * panel)).prefetch()
                for fours in [[0, 4]] if summed == 4 else [[0], [4]]:
                    weights = [
                        [(here + four * panel + 4 * half).load(4 * lanes) for four in fours]
                        for half in (0, lanes)
                    ]
                    for row in range(count):
                        given = [repeated(own_x + at + row * width + four) for four in fours]
                        for total, own in zip(sums[row], weights, strict=True):
                            pairs = list(zip(given, own, strict=True))
                            total.value = instructions.add_products(total.value, pairs)

            def scaled(total: Variable, row: int, output: Value) -> Variable:
                scale = (scales + output).load(lanes) * (steps + first + row).load()
                return Variable(total.value.to(jit.FLOAT) * scale)

            results = {
                (row, half): scaled(total, row, column + half)
                for row in range(count)
                for total, half in zip(sums[row], (0, lanes), strict=True)
            }
            # In the order of `floats.product`, which adds it where a batch has several adapters.
            for k in loop(0, rank):
                factors = {n: (up + k * outputs + column + n).load(lanes) for n in (0, lanes)}
                for (row, half), result in results.items():
                    own_low = (low + (first + row) * rank + k).load()
                    result.value = jit.fma(factors[half], own_low, result.value)
            for (row, half), result in results.items():
                (y + (first + row) * outputs + column + half).store(result.value)

        outputs = blocks * BLOCK
        first, start = job // blocks * _ROWS, job % blocks * BLOCK
        last = rows.min(first + _ROWS)
        whole = last - (last - first) % instructions.tile_rows
        for column in loop(start, start + BLOCK, panel):
            for row in loop(first, whole, instructions.tile_rows):
                tile(row, instructions.tile_rows, column)
            for row in loop(whole, last):
                tile(row, 1, column)

    return jit.Kernel(multiply)
