"""Multiplies by a frozen matrix in eight-bit integers.

Both factors are first rotated by a Hadamard matrix in blocks of 64, which leaves their product as
it is and spreads outliers over the block (QuaRot, Ashkboos et al. 2024). Weights are then scaled by
output, and activations by token.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import torch
from torch import Tensor
from torch.nn import functional

from pawl.engine.kernels import jit
from pawl.engine.kernels.jit import INT8, INT16, INT32, Bytes, Floats, Ints, Value, Variable, loop

BLOCK = 64
# The instructions multiply unsigned bytes by signed ones, so activations are stored plus this.
_ZERO = 128
# Inputs in each turn of the innermost loop.
_STEP = 8
# How far ahead one row asks for its weights, in bytes. Several rows ask for the next panel.
_AHEAD = 2048
# Rows whose activations stay in the second-level cache while the weights pass by.
_ROWS = 144
# Adding this to a small float leaves the nearest integer in its lowest bits.
_ROUNDER = 1.5 * 2**23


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

    def add_products(self, sums: Value, activations: Value, weights: Value) -> Value:
        """Adds to each 32-bit lane of `sums` the four products of the bytes in that lane."""
        if self.vnni:
            name = f"x86.avx512.vpdpbusd.{self.bits}"
            return jit.intrinsic(name, INT32, self.lanes, sums, activations, weights)
        bytes_by_bytes, words_by_words = {
            256: ("x86.avx2.pmadd.ub.sw", "x86.avx2.pmadd.wd"),
            512: ("x86.avx512.pmaddubs.w.512", "x86.avx512.pmaddw.d.512"),
        }[self.bits]
        pairs = jit.intrinsic(bytes_by_bytes, INT16, 2 * self.lanes, activations, weights)
        ones = jit.constant(1, 2 * self.lanes, INT16)
        return sums + jit.intrinsic(words_by_words, INT32, self.lanes, pairs, ones)


class Int8:
    """A weight matrix in eight bits, laid out for this processor."""

    def __init__(self, weight: Tensor) -> None:
        self._outputs, self._inputs = weight.shape
        self._instructions = InstructionSet.of_processor()
        parts = [self._quantise(_padded(part)) for part in weight.split(16 * BLOCK)]
        # Each has one entry for each block of outputs.
        self._codes, self._scales, self._offsets = map(torch.cat, zip(*parts, strict=True))
        self._width = -self._inputs % BLOCK + self._inputs
        self._round = _rounding_kernel(self._width)
        self._multiply = _product_kernel(self._width, self._instructions)

    def forward(self, x: Tensor) -> Tensor:
        y = self._product(x, self._codes, self._scales, self._offsets)
        return y[:, : self._outputs].contiguous() if self._outputs % BLOCK else y

    def forward_columns(self, x: Tensor, columns: Tensor) -> Tensor:
        """Returns `forward(x)[:, columns]`, and computes only the blocks that hold them."""
        blocks, places = (columns // BLOCK).unique(return_inverse=True)
        if 2 * len(blocks) > len(self._codes):
            return self.forward(x).index_select(1, columns)
        parts = (
            part.index_select(0, blocks) for part in (self._codes, self._scales, self._offsets)
        )
        return self._product(x, *parts).index_select(1, places * BLOCK + columns % BLOCK)

    def backward(self, grad: Tensor) -> Tensor:
        return self._transposed.forward(grad)

    @property
    def weight(self) -> Tensor:
        """The rounded weights, as floats."""
        codes = self._codes.transpose(2, 3).reshape(-1, self._width)
        weight = torch.empty(codes.shape)
        for part, own, scales in zip(
            weight.split(BLOCK), codes.split(BLOCK), self._scales, strict=True
        ):
            torch.mul(_rotated(own.float()), scales[:, None], out=part)
        return weight[: self._outputs, : self._inputs]

    @cached_property
    def _transposed(self) -> "Int8":
        return Int8(self.weight.T)

    def _quantise(self, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        rotated = _rotated(weight) / BLOCK  # Each side's rotation multiplies by its square root.
        # Without VNNI, two neighbours' products are summed in 16 bits, which hold 255 times 128.
        # So their sum is held to 127 too, before rounding. Every processor gets the same weights.
        pairs = rotated[:, 0::2] + rotated[:, 1::2]
        peaks = torch.maximum(rotated.abs().amax(1), pairs.abs_().amax(1))
        scales = peaks.clamp_(min=torch.finfo().tiny) / 127
        codes = rotated.div_(scales[:, None]).round_()
        panel = 2 * self._instructions.lanes
        # [blocks, panels, inputs / 4, outputs of a panel, 4]
        packed = (
            codes.to(torch.int8)
            .view(torch.int32)
            .view(-1, BLOCK // panel, panel, codes.shape[1] // 4)
        )
        packed = packed.transpose(2, 3).contiguous().unsqueeze(-1).view(torch.int8)
        offsets = codes.sum(1).int() * -_ZERO
        return packed, scales.view(-1, BLOCK), offsets.view(-1, BLOCK)

    def _product(self, x: Tensor, codes: Tensor, scales: Tensor, offsets: Tensor) -> Tensor:
        rows, inputs = x.shape
        assert inputs == self._inputs
        x = functional.pad(x, (0, -inputs % BLOCK)) if inputs % BLOCK else x.contiguous()
        rounded, steps = torch.empty(rows, self._width, dtype=torch.int8), torch.empty(rows)
        self._round(rows, x, rounded, steps)
        blocks = scales.shape[0]
        y = torch.empty(rows, blocks * BLOCK)
        jobs = -(-rows // _ROWS) * blocks
        self._multiply(jobs, rounded, steps, codes, scales, offsets, y, rows, blocks)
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
def _rounding_kernel(width: int) -> jit.Kernel:
    def rotate_and_round(row: Value, x: Floats, rounded: Bytes, steps: Floats) -> None:
        rotated, peak = jit.scratch(width), Variable(jit.constant(0, 16, INT32))
        for at in loop(0, width, BLOCK):
            (rotated + at).store(block := _hadamard((x + row * width + at).load(BLOCK)))
            # As integers, sizes keep their order, and NaN is the largest, so that it is not lost.
            sizes = jit.elementwise("fabs", block).view(INT32)
            for lane in range(0, BLOCK, 16):
                peak.value = peak.value.max(sizes[range(lane, lane + 16)])
        step = (peak.value.reduce(Value.max).view(jit.FLOAT) / 127).max(torch.finfo().tiny)
        (steps + row).store(step)
        inverse = jit.constant(1) / step
        for at in loop(0, width, BLOCK):
            codes = jit.fma((rotated + at).load(BLOCK), inverse, _ROUNDER + _ZERO)
            (rounded + row * width + at).store(codes.view(INT32).to(INT8))

    return jit.Kernel(rotate_and_round)


@cache
def _product_kernel(width: int, instructions: InstructionSet) -> jit.Kernel:
    lanes, panel = instructions.lanes, 2 * instructions.lanes

    def multiply(
        job: Value,
        x: Bytes,
        steps: Floats,
        codes: Bytes,
        scales: Floats,
        offsets: Ints,
        y: Floats,
        rows: Value,
        blocks: Value,
    ) -> None:
        def tile(first: Value, count: int, column: Value) -> None:
            """Computes `count` rows of one panel of outputs, with the sums in registers."""
            starts = [(offsets + column + half).load(lanes) for half in (0, lanes)]
            sums = [[Variable(start) for start in starts] for _ in range(count)]
            own_x, own_codes = x + first * width, codes + column * width
            for at in loop(0, width, _STEP):
                for quad in range(0, _STEP, 4):
                    here = own_codes + at * panel + quad * panel
                    for line in range(0, 4 * panel, 64):
                        (here + line + (_AHEAD if count == 1 else width * panel)).prefetch()
                    weights = [(here + 4 * half).load(4 * lanes) for half in (0, lanes)]
                    for row in range(count):
                        four = (own_x + at + row * width + quad).load(4).view(INT32)
                        given = four.repeated(lanes).view(INT8)
                        for total, half in zip(sums[row], weights, strict=True):
                            total.value = instructions.add_products(total.value, given, half)
            for row in range(count):
                for total, output in zip(sums[row], (column, column + lanes), strict=True):
                    scale = (scales + output).load(lanes) * (steps + first + row).load()
                    place = y + (first + row) * blocks * BLOCK + output
                    place.store(total.value.to(jit.FLOAT) * scale)

        first, start = job // blocks * _ROWS, job % blocks * BLOCK
        last = rows.min(first + _ROWS)
        whole = last - (last - first) % instructions.tile_rows
        for column in loop(start, start + BLOCK, panel):
            for row in loop(first, whole, instructions.tile_rows):
                tile(row, instructions.tile_rows, column)
            for row in loop(whole, last):
                tile(row, 1, column)

    return jit.Kernel(multiply)
