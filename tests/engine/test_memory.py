"""Running in less memory: smaller batches after a GPU has run out, and a base in four bits."""

import sys
from importlib.util import find_spec

import pytest
import torch

from pawl.core.errors import InputError
from pawl.engine import lora, suggest
from pawl.engine.loss import Gradients, TokenRow
from tests import families, tiny
from tests.engine.test_generation import assert_agrees, branching, finish, prompt

needs_bitsandbytes = pytest.mark.skipif(not find_spec("bitsandbytes"), reason="needs bitsandbytes")


def with_room_for(tokens, engine, monkeypatch, error=torch.OutOfMemoryError):
    """A pass of more tokens runs out of memory, once it has written to the cache."""
    logits, refused = engine.network.logits, []

    def limited(batch, *rest, **named):
        made = logits(batch, *rest, **named)
        if batch.size > tokens:
            refused.append(batch.size)
            raise error
        return made

    monkeypatch.setattr(engine.network, "logits", limited)
    return refused


def replies(engine, asked):
    return finish(engine, [engine.submit_ids(ids, prompt()) for ids in asked])


def gradient(engine, rows, memory=2**30):
    weights = lora.trainable({}, engine.network, 4, 0)
    Gradients(engine.network, memory).accumulate(rows, weights)
    return {name: up.grad.cpu() for name, (_, up) in weights.items()}


def test_generating_backs_off_and_writes_the_same_replies(tiny_model, engine_for, monkeypatch):
    asked, engine = branching(12, 0), engine_for(tiny_model())
    refused = with_room_for(40, engine, monkeypatch)
    roomy = replies(engine_for(tiny_model()), asked)
    assert [s.token_ids for s in replies(engine, asked)] == [s.token_ids for s in roomy]
    assert refused


def test_with_no_room_at_all_the_error_says_what_to_do(tiny_model, engine_for, monkeypatch):
    engine = engine_for(tiny_model())
    with_room_for(0, engine, monkeypatch)
    with pytest.raises(InputError, match="even at the smallest batch"):
        replies(engine, branching(2, 0))


def test_cublas_running_out_backs_off_and_no_other_fault_does(tiny_model, engine_for, monkeypatch):
    engine, rows = engine_for(tiny_model()), [TokenRow([n, *range(20, 50)], 10) for n in (5, 6)]
    full = RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate`")
    refused = with_room_for(40, engine, monkeypatch, full)
    assert len(replies(engine, asked := branching(12, 0))) == len(asked) and refused
    refused.clear()
    assert gradient(engine, rows) and refused
    refused = with_room_for(0, engine, monkeypatch, RuntimeError("device-side assert"))
    with pytest.raises(RuntimeError, match="device-side assert"):
        gradient(engine, rows)
    assert len(refused) == 1


@needs_bitsandbytes
def test_no_room_for_four_bits_is_not_blamed_on_the_model(tiny_model, engine_for, monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr("bitsandbytes.functional.dequantize_4bit", full)
    with pytest.raises(InputError, match="run out of memory"):
        engine_for(tiny_model(), four_bit=True)


def test_training_backs_off_and_finds_the_same_gradient(tiny_model, engine_for, monkeypatch):
    engine = engine_for(tiny_model())
    rows = [TokenRow([5 + n, *range(20, 40 + 4 * n)], 10) for n in range(6)]
    roomy, refused = gradient(engine, rows), with_room_for(45, engine, monkeypatch)
    torch.testing.assert_close(gradient(engine, rows), roomy, atol=1e-5, rtol=1e-4)
    assert refused


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_cache_larger_than_the_gpu_shrinks_until_it_fits(tiny_model, engine_for):
    whole = torch.cuda.mem_get_info()[1] // 2**20
    torch.cuda.set_per_process_memory_fraction(256 / whole)
    try:
        engine, asked = engine_for(tiny_model(), cache_mb=1024), branching(4, 0)
        for ids, step in zip(asked, replies(engine, asked), strict=True):
            assert_agrees(tiny.reference(tiny_model()), ids, step)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@needs_bitsandbytes
def test_four_bits_answer_and_train_as_the_rounded_weights_do(tiny_model, engine_for, tmp_path):
    from bitsandbytes.functional import dequantize_4bit, quantize_4bit

    engine, rounded = engine_for(tiny_model(), four_bit=True), tiny.reference(tiny_model())
    for name in engine.network.linears:
        weight = rounded.get_submodule(name).weight
        there = weight.data.to(engine.network.device)
        weight.data = dequantize_4bit(*quantize_4bit(there, quant_type="nf4")).cpu()
    asked = branching(4, 0)
    for ids, step in zip(asked, replies(engine, asked), strict=True):
        assert_agrees(rounded, ids, step)
    rounded.save_pretrained(tmp_path / "rounded")
    tiny.tokenizer().save_pretrained(tmp_path / "rounded")
    rows, plain = [TokenRow(list(range(20, 50)), 10)], engine_for(tmp_path / "rounded")
    torch.testing.assert_close(gradient(engine, rows), gradient(plain, rows), atol=1e-5, rtol=1e-4)
    assert all(layer.weight.is_meta for layer in engine.network.linears.values())
    assert engine.identity != engine_for(tiny_model()).identity


@needs_bitsandbytes
def test_four_bits_are_refused_where_they_cannot_work(tiny_model, models, engine_for, monkeypatch):
    with pytest.raises(InputError, match="cannot run in four bits"):
        engine_for(families.model_folder(models, "mamba"), four_bit=True)
    monkeypatch.setitem(sys.modules, "bitsandbytes", None)
    with pytest.raises(InputError, match=r"pawl-loop\[4bit\]"):
        engine_for(tiny_model(), four_bit=True)


@pytest.mark.parametrize(
    ("said", "proposed"),
    [
        ("NVIDIA H100 80GB HBM3, 81559", "(80 GB) can train a far stronger one"),
        ("NVIDIA GeForce RTX 4060, 8188", "--base HuggingFaceTB/SmolLM2-1.7B-Instruct"),
        ("Tesla T4, 15360", "--base HuggingFaceTB/SmolLM2-1.7B-Instruct"),
        ("NVIDIA RTX A4000, 16376", "--base Qwen/Qwen3-4B"),
        ("NVIDIA GB10, [N/A]", "suits a CPU"),
        ("", "suits a CPU"),
    ],
)
def test_the_proposed_base_follows_the_gpus_memory(said, proposed, tmp_path, monkeypatch):
    capability = 7.5 if "T4" in said else 8.6
    answers = f"case $1 in *compute_cap) echo {capability};; *) echo '{said}';; esac"
    (program := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{answers}\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert proposed in suggest.propose_base("small")
