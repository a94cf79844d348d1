"""The int8 product against the kernels that libraries offer, and how far it moves the model."""

import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.engine.workloads import Setup
from pawl.core.messages import user
from pawl.engine import lora
from pawl.engine.batches import PackedBatch, pack
from pawl.engine.chat import ChatTokenizer
from pawl.engine.kernels.int8 import Int8
from pawl.engine.layers import Compact
from pawl.engine.loss import Gradients, TokenRow
from pawl.engine.network import Network

_OUTPUTS, _INPUTS = 1536, 576
_MATRICES = 48  # More bytes than a last-level cache holds, as a model has.

Product = Callable[[], Any]


def products(setup: Setup, data: Path) -> dict[str, dict[int, float]]:
    """Speeds as multiples of torch's float32, by the number of rows.

    Pawl's and onnxruntime's times include rounding the activations, and the others' do not.
    """
    weights = [torch.randn(_OUTPUTS, _INPUTS).half().float() for _ in range(_MATRICES)]
    kernels = {
        "float32": lambda weight: lambda x: partial(torch.mm, x, weight.T),
        "float32, weights in 16 bits": lambda w: partial(partial, Compact(w).forward),
        "torch._int_mm": _int_mm,
        "oneDNN": _onednn,
        "onnxruntime MatMulNBits": partial(_matmul_nbits, threads=setup.threads),
        "Pawl": lambda weight: partial(partial, Int8(weight).forward),
    }
    packed = {name: list(map(kernel, weights)) for name, kernel in kernels.items()}
    ratios: dict[str, dict[int, float]] = {name: {} for name in kernels}
    for rows in (1, 32, 256):
        x = torch.randn(rows, _INPUTS)
        seconds = {name: _seconds([given(x) for given in each]) for name, each in packed.items()}
        for name, own in seconds.items():
            ratios[name][rows] = round(seconds["float32"] / own, 2)
    return ratios


def _seconds(calls: list[Product]) -> float:
    """Returns the median time of a call, over a second of them."""
    times, end = [], time.perf_counter() + 1
    while (started := time.perf_counter()) < end:
        calls[len(times) % len(calls)]()
        times.append(time.perf_counter() - started)
    return float(np.median(times))


def _codes(x: Tensor) -> Tensor:
    return (x * 12).clamp(-63, 63).to(torch.int8)


def _int_mm(weight: Tensor) -> Callable[[Tensor], Product]:
    codes = _codes(weight)
    return lambda x: partial(torch._int_mm, _codes(x), codes.T)


def _onednn(weight: Tensor) -> Callable[[Tensor], Product]:
    packed = torch.ops.onednn.qlinear_prepack(_codes(weight), None)
    scales, zeros = torch.ones(_OUTPUTS), torch.zeros(_OUTPUTS, dtype=torch.long)
    rest = (1.0, 0, packed, scales, zeros, None, 1.0, 0, torch.float32, "none", [], "")
    return lambda x: partial(torch.ops.onednn.qlinear_pointwise, _codes(x).byte(), *rest)


def _matmul_nbits(weight: Tensor, threads: int) -> Callable[[Tensor], Product]:
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    onnxruntime.disable_telemetry_events()
    shape = {"K": _INPUTS, "N": _OUTPUTS, "bits": 8, "block_size": 64, "accuracy_level": 4}
    node = helper.make_node("MatMulNBits", ["x", "w", "s"], ["y"], domain="com.microsoft", **shape)
    codes = (_codes(weight).short() + 128).byte().view(_OUTPUTS, -1, 64).numpy()
    stored = {"w": codes, "s": np.ones(codes.size // 64, np.float32)}
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in "xy"]
    tensors = [numpy_helper.from_array(array, name) for name, array in stored.items()]
    sets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], "product", *ends, tensors)
    model = helper.make_model(graph, opset_imports=sets, ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda x: partial(session.run, None, {"x": x.numpy()})


def error(setup: Setup, data: Path) -> dict[str, dict[str, float]]:
    """Compares each dtype with float32 on 16 SNIPS requests with their calls' arguments."""
    chat, rows = ChatTokenizer(setup.base, 0), []
    for line in (data / "snips/train.jsonl").read_text(encoding="utf-8").splitlines()[:16]:
        asked, answer = json.loads(line)["messages"]
        prompt = chat.prompt_ids([user(asked["content"])], ())
        reply = chat.reply_ids(answer["tool_calls"][0]["function"]["arguments"])
        rows.append(TokenRow([*prompt, *reply], len(prompt)))
    spans, paths = pack([row.tokens for row in rows], None)
    batch, found = PackedBatch(spans, sorted({slot for path in paths for slot in path})), {}
    for dtype in ("float32", "bfloat16", "int8"):
        network = Network(setup.base, torch.device("cpu"), dtype)
        with torch.no_grad():
            logprobs = network.logits(batch, {}).float().log_softmax(-1)
        weights = lora.trainable({}, network, 16, 0)
        Gradients(network, 2**31).accumulate(rows, weights)
        found[dtype] = logprobs, torch.cat([up.grad.flatten() for _, up in weights.values()])
    exact, exact_gradient = found.pop("float32")
    return {
        dtype: {
            "tokens": len(exact),
            "kl": (exact.exp() * (exact - own)).sum(-1).mean().item(),
            "same_top_token": (exact.argmax(-1) == own.argmax(-1)).float().mean().item(),
            "gradient_cosine": torch.cosine_similarity(
                exact_gradient.double(), gradient.double(), 0
            ).item(),
        }
        for dtype, (own, gradient) in found.items()
    }
