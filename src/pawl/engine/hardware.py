"""Chooses the device, dtype and thread count, and handles a GPU's running out of memory."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from pawl.core.errors import InputError
from pawl.core.executors import Dtype
from pawl.engine.kernels import jit
from pawl.engine.settings import EngineSettings

_NO_MEMORY = ("out of memory", "CUBLAS_STATUS_ALLOC_FAILED")


def choose_device(settings: EngineSettings) -> torch.device:
    present = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    if settings.device == "auto":
        # Never MPS, on which the engine has not been tested.
        return torch.device("cuda" if present["cuda"] else "cpu")
    device = torch.device(settings.device)
    if not present[device.type] or (device.index or 0) >= max(1, torch.cuda.device_count()):
        raise InputError(
            f"torch finds no {device} device on this machine",
            mend='Set device = "auto" under [engine] in pawl.toml.',
        )
    return device


def choose_dtype(settings: EngineSettings, device: torch.device) -> Dtype:
    """Chooses the fastest of int8, bfloat16 and float32 that the settings allow.

    The choice reads the instruction set and not a stopwatch: the dtype is part of the executor's
    identity, and must not flip with the machine's load.
    """
    if settings.dtype == "int8" and not _runs_int8(settings, device):
        raise InputError(
            "int8 needs Linux on an x86 processor with AVX2, four_bit = false, the CPU as device, "
            "and a system that allows executable memory",
            mend='Set dtype = "auto" under [engine] in pawl.toml. If an interrupted run was '
            "begun in int8, give --restart.",
        )
    if settings.dtype != "auto":
        return settings.dtype
    # AMX multiplies bfloat16 at four times the peak rate that vector instructions have for bytes.
    prefers_int8 = settings.allow_int8 and not torch.cpu.get_capabilities().get("amx_bf16")
    return "int8" if prefers_int8 and _runs_int8(settings, device) else float_dtype(device)


def _runs_int8(settings: EngineSettings, device: torch.device) -> bool:
    return device.type == "cpu" and not settings.four_bit and jit.is_supported()


def float_dtype(device: torch.device) -> Dtype:
    """Chooses bfloat16 where the hardware has it natively. Emulated, it is five times slower."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return "bfloat16" if native else "float32"


def training_bytes(settings: EngineSettings, device: torch.device) -> int:
    """Returns the memory that activations may take in training."""
    if not settings.training_mb and device.type == "cuda":
        return free_bytes(device) // 4
    return (settings.training_mb or 1536) * 2**20


def free_bytes(device: torch.device) -> int:
    """Returns a GPU's free memory, after torch has given back what it only keeps cached."""
    gc.collect()
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(device)[0]


def is_out_of_memory(error: BaseException) -> bool:
    """Recognises running out of memory, which CUDA, cuBLAS and MPS report only in words."""
    said = isinstance(error, RuntimeError) and any(words in str(error) for words in _NO_MEMORY)
    return said or isinstance(error, torch.OutOfMemoryError)


@contextmanager
def within_memory() -> Iterator[None]:
    """Turns running out of memory into an error that says what to do."""
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise InputError(
            "the GPU has run out of memory, even at the smallest batch",
            mend="Free some, set four_bit = true under [engine] in pawl.toml, or shrink the base.",
        ) from error


def choose_threads(settings: EngineSettings) -> int:
    """Chooses a thread count within the container's quota, which torch's own count ignores."""
    if settings.threads:
        return settings.threads
    limits = [torch.get_num_threads()]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        limits.append(max(1, int(quota) // int(period)))
    except (OSError, ValueError):
        pass  # No cgroup, or the quota is "max".
    return min(limits)
