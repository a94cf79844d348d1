"""Sets every side up for this machine."""

import time
from pathlib import Path
from statistics import median

import torch
from safetensors import safe_open
from safetensors.torch import save

from benchmarks.engine.workloads import Setup
from pawl.core.pairs import Adapter
from pawl.engine import peft_layout
from pawl.engine.hardware import choose_device, choose_threads
from pawl.engine.settings import EngineSettings

_RANK = 16
ON_GPU = torch.cuda.is_available()


def prepare(base: Path, scratch: Path, adapters: int = 16) -> Setup:
    """Random adapters, and for the peers the dtype that multiplies faster here."""
    torch.set_num_threads(threads := choose_threads(EngineSettings()))
    torch.manual_seed(0)
    shapes = _linear_shapes(base)
    config = peft_layout.plain_config(list(shapes), _RANK, transposed=False)
    folders = [scratch / f"adapter{n}" for n in range(adapters)]
    for folder in folders:
        tensors = {}
        for name, (outputs, inputs) in shapes.items():
            tensors[peft_layout.tensor_key(name, "A")] = 0.02 * torch.randn(_RANK, inputs)
            tensors[peft_layout.tensor_key(name, "B")] = 0.02 * torch.randn(outputs, _RANK)
        peft_layout.write_adapter(Adapter(config, save(tensors)), folder)
    dtype = "bfloat16" if ON_GPU else max(("float32", "bfloat16"), key=matrix_rate)
    return Setup(base, folders, scratch, threads, dtype, ON_GPU)


def matrix_rate(dtype: str) -> float:
    """GFLOP/s on square matrices of 1,024."""
    device = choose_device(EngineSettings())
    square = torch.randn(1024, 1024, dtype=getattr(torch, dtype), device=device)
    times = []
    for _ in range(5):
        started = time.perf_counter()
        (square @ square)[0, 0].item()
        times.append(time.perf_counter() - started)
    return 2 * 1024**3 / median(times) / 1e9


def _linear_shapes(base: Path) -> dict[str, list[int]]:
    with safe_open(base / "model.safetensors", "pt") as file:
        names = [key for key in file.keys() if key.endswith("_proj.weight")]  # noqa: SIM118
        return {key.removesuffix(".weight"): file.get_slice(key).get_shape() for key in names}
