"""Each kernel against torch's own operations."""

import random
from dataclasses import dataclass

import pytest
import torch
from llvmlite import binding
from torch.nn import functional
from transformers.activations import ACT2FN

from pawl.engine.attention import Attention
from pawl.engine.batches import PackedBatch, pack
from pawl.engine.kernels import floats, int8, jit
from pawl.engine.kernels.int8 import InstructionSet, Int8
from pawl.engine.layers import KernelActivation
from tests.engine.test_generation import branching

pytestmark = pytest.mark.skipif(not jit.is_supported(), reason="int8 needs Linux on x86 with AVX2")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def error(found, expected):
    return ((found - expected).norm() / expected.norm()).item()


@dataclass(frozen=True)
class Emulated(InstructionSet):
    """Another processor's layout, with each product exact in 32 bits."""

    def add_products(self, sums, pairs):
        for activations, weights in pairs:
            products = (activations.to(jit.INT32) + 256) % 256 * weights.to(jit.INT32)
            for byte in range(4):
                sums += products[range(byte, 4 * self.lanes, 4)]
        return sums


@pytest.mark.parametrize(("outputs", "inputs"), [(64, 64), (192, 128), (70, 100), (1100, 64)])
def test_int8_products_are_near_those_in_floats(outputs, inputs):
    weight = torch.randn(outputs, inputs)
    matrix = Int8(weight)
    assert error(matrix.weight, weight) < 0.012
    for rows in (1, 5, 150):
        x, grad = torch.randn(rows, inputs), torch.randn(rows, outputs)
        assert error(matrix.forward(x), x @ weight.T) < 0.02
        assert error(matrix.backward(grad), grad @ weight) < 0.025
    assert matrix.forward(torch.empty(0, inputs)).shape == (0, outputs)


def test_an_outlier_does_not_round_its_neighbours_away():
    weight, x = torch.randn(64, 64), torch.randn(8, 64)
    weight[:, 3], x[:, 3] = 0, 60
    step = 60 / 127
    unrotated = error((x / step).round() * step @ weight.T, x @ weight.T)
    assert error(Int8(weight).forward(x), x @ weight.T) < 0.7 * unrotated


@pytest.mark.slow
@pytest.mark.parametrize("instructions", [Emulated(256, True), Emulated(512, True)], ids=str)
def test_every_layout_gives_the_same_bits_and_no_sum_saturates(instructions, monkeypatch):
    # A lone first input rotates to the same size everywhere: the largest sums that there can be.
    weight, x = torch.randn(128, 128), torch.randn(19, 128)
    weight[:8], x[:4] = 0, 0
    weight[:4, ::64], weight[4:8, ::64], x[:2, ::64], x[2:4, ::64] = 1, -1, 1, -1
    lora = torch.randn(19, 3), torch.randn(3, 128)
    found = [Int8(weight, summed=summed).forward(x) for summed in (2, 4)]
    monkeypatch.setattr(InstructionSet, "of_processor", lambda: instructions)
    for summed, own in zip((2, 4), found, strict=True):
        assert own[0, 0].item() == pytest.approx(2, rel=0.02)
        expected = floats.product(*lora, add_to=own)
        assert torch.equal(Int8(weight, summed=summed).forward(x, lora), expected)


@pytest.mark.parametrize(
    ("processor", "instructions"),
    [
        ("haswell", InstructionSet(256, False)),
        ("alderlake", InstructionSet(256, True)),
        ("skylake-avx512", InstructionSet(512, False)),
        ("icelake-server", InstructionSet(512, True)),
    ],
)
def test_the_product_compiles_for_other_processors(processor, instructions, monkeypatch):
    modules = []
    monkeypatch.setattr(jit, "Kernel", lambda body: modules.append(jit.trace(body)))
    int8._product_kernel.__wrapped__(64, 4, instructions)
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_default_triple().create_target_machine(cpu=processor)
    lines = machine.emit_assembly(jit.optimise(modules[0], machine)).splitlines()
    products = [n for n in lines if ("vpdpbusd" if instructions.vnni else "vpmaddubsw") in n]
    assert products
    assert all(("zmm" if instructions.bits == 512 else "ymm") in line for line in products)


def test_chosen_columns_have_the_bits_of_the_whole_product():
    matrix, x = Int8(torch.randn(1000, 64)), torch.randn(3, 64)
    for count in (1, 4, 600):
        columns = torch.tensor(sorted(random.Random(count).sample(range(1000), count)))
        assert torch.equal(matrix.forward_columns(x, columns), matrix.forward(x)[:, columns])


def test_zeros_stay_zeros_and_nan_stays_in_its_own_row():
    x = torch.randn(3, 128)
    x[0], x[1, 70] = 0, torch.nan
    y = Int8(torch.randn(64, 128)).forward(x)
    assert not y[0].any() and y[1].isnan().all() and y[2].isfinite().all()


@pytest.mark.parametrize(("depth", "columns"), [(64, 16), (3, 96), (40, 5)])
def test_thin_products_are_right_and_the_same_for_a_row_alone(depth, columns):
    a, b, start = torch.randn(15, depth), torch.randn(depth, columns), torch.randn(15, columns)
    torch.testing.assert_close(floats.product(a, b, add_to=start.clone()), start + a @ b)
    alone = torch.cat([floats.product(row, b) for row in a.split(1)])
    assert torch.equal(floats.product(a, b), alone)


def assert_same_function(ours, theirs, *inputs):
    found = []
    for function in (ours, theirs):
        given = [x.clone().requires_grad_() for x in inputs]
        out = function(*given)
        direction = torch.randn(out.shape, generator=torch.Generator().manual_seed(1))
        found.append([out, *torch.autograd.grad(out, given, direction)])
    torch.testing.assert_close(*found, atol=2e-5, rtol=1e-4)
    with torch.no_grad():
        assert torch.equal(ours(*inputs), found[0][0])


@pytest.mark.parametrize("width", [64, 24])
def test_pointwise_kernels_and_their_gradients(width):
    x, weight, angles = torch.randn(5, 3, width), torch.randn(width), torch.randn(5, width // 2)
    assert_same_function(
        lambda x: floats.rms_norm(x, weight, 1e-5),
        lambda x: torch.rms_norm(x, [width], weight, 1e-5),
        x,
    )
    gate = torch.cat([x[:, 0] * 4, torch.tensor([[-200.0], [200]]).expand(2, width)])
    assert_same_function(
        floats.swiglu, lambda gate, up: functional.silu(gate) * up, gate, torch.randn(7, width)
    )

    def turned(x):
        pairs = torch.complex(*x.chunk(2, -1)) * torch.polar(torch.ones(()), angles)[:, None]
        return torch.cat([pairs.real, pairs.imag], -1)

    assert_same_function(lambda x: floats.rotary(x, angles.cos(), angles.sin()), turned, x)


@pytest.mark.parametrize(
    ("heads", "key_heads", "width", "value_width", "options"),
    [
        (6, 2, 64, 64, {"scale": None}),
        (2, 2, 24, 80, {"scale": 0.3, "window": 37}),
        (4, 1, 16, 16, {"scale": 1.0, "window": 5, "softcap": 2.0}),
    ],
)
def test_attention_and_its_gradients_on_a_tree(heads, key_heads, width, value_width, options):
    batch = PackedBatch(pack(branching(6, 1, stem=70), None)[0], [])
    ours, theirs = (Attention(batch, None, torch.device("cpu"), paged=p) for p in (True, False))
    shapes = [(heads, width), (key_heads, width), (key_heads, value_width)]
    assert_same_function(
        lambda *given: ours(None, *given, **options),
        lambda *given: theirs(None, *given, **options),
        *(torch.randn(batch.size, *shape) for shape in shapes),
    )


def test_nan_in_one_sequence_does_not_reach_the_attention_of_another():
    batch = PackedBatch(pack([[1, 2, 3], [4, 5, 6]], None)[0], [])
    attend = Attention(batch, None, torch.device("cpu"), paged=True)
    q, k, v = torch.randn(3, 6, 2, 16)
    expected = attend(None, q, k, v, scale=None)
    q[:3] = torch.nan
    assert torch.equal(attend(None, q, k, v, scale=None)[3:], expected[3:])


@pytest.mark.parametrize("name", ["silu", "swish", "gelu_pytorch_tanh"])
@pytest.mark.parametrize("width", [64, 7])
def test_activations_and_their_gradients(name, width):
    x = torch.cat([torch.randn(5, width) * 4, torch.tensor([[-1e4], [1e4]]).expand(2, width)])
    assert_same_function(KernelActivation(ACT2FN[name]), ACT2FN[name], x[None])


def test_threads_change_no_bit():
    matrix, x, before = Int8(torch.randn(512, 64)), torch.randn(300, 64), torch.get_num_threads()
    found = []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        found.append(matrix.forward(x))
    torch.set_num_threads(before)
    assert torch.equal(*found)


@pytest.mark.parametrize(
    "x", [torch.ones(4, 16).double(), torch.ones(16, 4).T, torch.ones(4, 16, device="meta")]
)
def test_a_tensor_of_the_wrong_kind_is_refused(x):
    with pytest.raises(TypeError, match="contiguous tensor"):
        floats.swiglu(x, x)
