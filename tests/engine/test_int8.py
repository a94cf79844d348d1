"""The engine in int8, and when that is chosen."""

import subprocess
import sys

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from pawl.core.errors import InputError
from pawl.engine import hardware, lora, network
from pawl.engine.batches import PackedBatch, pack
from pawl.engine.loss import Gradients, TokenRow
from pawl.engine.settings import EngineSettings
from pawl.engine.training import LoraTrainer
from tests import families, tiny
from tests.engine import test_kernels
from tests.engine.test_generation import branching, finish, prompt, run
from tests.engine.test_training import LESSONS, PAIRS, train

pytestmark = test_kernels.pytestmark
AVX2 = {"avx2": True, "fma3": True}
VNNI = AVX2 | {"avx512_bw": True, "avx512_vnni": True}


@pytest.mark.parametrize("architecture", ["llama", "qwen3", "gemma2", "gemma3_text", "gpt2"])
def test_a_reply_has_the_same_bits_alone_in_a_batch_and_from_the_cache(
    architecture, tiny_model, engine_for, adapted
):
    folder = tiny_model(architecture)
    names = [None, adapted(folder, 1)[1], adapted(folder, 2, r=3)[1]]
    asked = [
        (ids, prompt(adapter=names[n % 3], temperature=1, seed=n))
        for n, ids in enumerate(branching(8, 2, stem=70))
    ]
    engine = engine_for(folder, dtype="int8", device="cpu")
    together = finish(engine, [engine.submit_ids(*each) for each in asked])
    for engine in (engine, engine_for(folder, dtype="int8", device="cpu")):  # noqa: B020
        alone = [finish(engine, [engine.submit_ids(*each)])[0] for each in reversed(asked)]
        assert alone[::-1] == together
    assert engine.identity.dtype == "int8"


@pytest.mark.parametrize("memory", [2**30, 1], ids=["whole", "checkpointed"])
@pytest.mark.parametrize("architecture", ["llama", "qwen3", "gemma2", "gpt2"])
def test_the_loss_and_gradient_are_near_those_in_floats(
    architecture, memory, tiny_model, engine_for, adapted, store
):
    folder, found = tiny_model(architecture), []
    adapter = store.get_adapter(adapted(folder, 1, lora_alpha=1)[1])
    rows = [TokenRow(ids, len(ids) - 4) for ids in branching(5, 3) if len(ids) > 4]
    for dtype in ("float32", "int8"):
        own = engine_for(folder, dtype=dtype, device="cpu").network
        weights = lora.trainable(lora.decode(adapter, own, torch.float32), own, 4, 0)
        loss, _ = Gradients(own, memory).accumulate(rows, weights)
        found.append((loss, torch.cat([m.grad.flatten() for w in weights.values() for m in w])))
    (loss, gradient), (rounded_loss, rounded) = found
    assert rounded_loss == pytest.approx(loss, rel=0.01)
    assert 0 < test_kernels.error(rounded, gradient) < 0.15


@pytest.fixture
def odd_model(tmp_path):
    """Makes a model none of whose widths is a whole number of blocks or of vectors."""

    def make(architecture):
        words, folder = tiny.tokenizer(), tmp_path / architecture
        sizes = {"hidden_size": 40, "intermediate_size": 47, "head_dim": 10}
        sizes = tiny.ARCHITECTURES[architecture] | sizes | {"vocab_size": len(words)}
        torch.manual_seed(0)
        config = AutoConfig.for_model(architecture, **sizes)
        AutoModelForCausalLM.from_config(config).save_pretrained(folder)
        words.save_pretrained(folder)
        return folder

    return make


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["llama", "qwen3", "gemma2"])
def test_odd_widths_give_the_same_bits_in_any_batch_and_train(architecture, odd_model):
    own = network.Network(odd_model(architecture), torch.device("cpu"), "int8")

    def logits(sequences):
        spans, paths = pack(sequences, None)
        with torch.inference_mode():
            return own.logits(PackedBatch(spans, [path[-1] for path in paths]), {})

    sequences = [[n] for n in range(5, 300)]
    assert torch.equal(logits(sequences), torch.cat([logits([each]) for each in sequences]))
    weights = lora.trainable({}, own, 3, 0)
    Gradients(own, 2**30).accumulate([TokenRow([5, 6, 7], 2)], weights)
    assert all(up.grad.isfinite().all() and up.grad.any() for _, up in weights.values())


def test_it_generates_and_trains_while_another_thread_loads_a_model(tiny_model, engine_for):
    def work():
        engine = engine_for(tiny_model(), dtype="int8", device="cpu")
        weights = lora.trainable({}, engine.network, 4, 0)
        yield
        Gradients(engine.network, 2**30).accumulate([TokenRow([5, 6, 7, 8], 2)], weights)
        yield run(engine, [prompt("apple")]), [up.grad.tolist() for _, up in weights.values()]

    (_, expected), during = work(), work()
    next(during)
    torch.set_default_dtype(torch.bfloat16)  # As transformers does, for all threads.
    try:
        assert next(during) == expected
    finally:
        torch.set_default_dtype(torch.float32)


def test_an_adapter_trained_in_int8_answers_alike_in_floats(tiny_model, engine_for, tmp_path):
    engine = engine_for(tiny_model(), dtype="int8", device="cpu")
    adapter = train(LoraTrainer(engine, tmp_path), LESSONS).adapter
    for each in (engine, engine_for(tiny_model())):
        steps = run(each, [prompt(word, adapter=adapter) for word in PAIRS])
        assert [step.text for step in steps] == list(PAIRS.values())


@pytest.mark.parametrize(
    ("has", "settings", "expected"),
    [
        (AVX2, {"allow_int8": True}, "int8"),
        (VNNI | {"avx512_bf16": True}, {"allow_int8": True}, "int8"),
        (VNNI | {"avx512_bf16": True, "amx_bf16": True}, {"allow_int8": True}, "bfloat16"),
        ({}, {"allow_int8": True}, "float32"),
        (AVX2, {"allow_int8": True, "four_bit": True}, "float32"),
        (AVX2, {"allow_int8": True, "dtype": "float32"}, "float32"),
        (VNNI, {}, "float32"),
        (VNNI | {"avx512_bf16": True}, {}, "bfloat16"),
    ],
)
def test_the_dtype_follows_the_instruction_set(has, settings, expected, monkeypatch):
    monkeypatch.setattr("torch.cpu.get_capabilities", lambda: has)
    assert hardware.choose_dtype(EngineSettings(**settings), torch.device("cpu")) == expected


WITHOUT_EXECUTABLE_MEMORY = """
import ctypes, sys, torch
from pathlib import Path
from pawl.engine import hardware, network, settings

PR_SET_MDWE = 65  # What systemd's MemoryDenyWriteExecute sets.
if ctypes.CDLL(None).prctl(PR_SET_MDWE, 1, 0, 0, 0):
    sys.exit(77)
cpu = torch.device("cpu")
dtype = hardware.choose_dtype(settings.EngineSettings(allow_int8=True), cpu)
assert dtype == hardware.float_dtype(cpu), dtype
if dtype == "float32":
    assert network.Network(Path(sys.argv[1]), cpu, dtype).packed
"""


@pytest.mark.slow
def test_a_system_that_forbids_executable_memory_gets_floats(tiny_model):
    command = [sys.executable, "-c", WITHOUT_EXECUTABLE_MEMORY, tiny_model()]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode == 77:
        pytest.skip("this needs Linux 6.3")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("family", ["gpt-oss", "gemma3", "bloom"])
def test_a_model_that_does_not_suit_int8_is_loaded_once(family, models, monkeypatch):
    folder, load, loaded = families.model_folder(models, family), network._load, []
    monkeypatch.setattr(network, "_NARROWEST_FOR_INT8", 0)
    monkeypatch.setattr(network, "_load", lambda *given: loaded.append(given) or load(*given))
    own = network.Network(folder, torch.device("cpu"), "int8", otherwise="bfloat16")
    assert (own.numerics, loaded) == ("bfloat16", [(folder, "bfloat16")])


@pytest.mark.slow
def test_int8_is_refused_where_it_cannot_run(models, engine_for, monkeypatch):
    with pytest.raises(InputError, match="this architecture cannot run in int8"):
        engine_for(families.model_folder(models, "gpt-oss"), dtype="int8", device="cpu")
    monkeypatch.setattr("torch.cpu.get_capabilities", dict)
    with pytest.raises(InputError, match="int8 needs Linux on an x86 processor"):
        engine_for(tiny.model_folder(models), dtype="int8", device="cpu")


@pytest.mark.slow
@pytest.mark.parametrize("family", ["qwen3.5", "bloom", "mamba", "granite4", "mistral"])
def test_a_model_that_does_not_suit_int8_runs_in_floats(family, models, engine_for, monkeypatch):
    monkeypatch.setattr("torch.cpu.get_capabilities", lambda: AVX2)
    folder, settings = families.model_folder(models, family), {"dtype": "auto", "device": "cpu"}
    assert engine_for(folder, allow_int8=True, **settings).identity.dtype == "float32"  # Too small.
    monkeypatch.setattr(network, "_NARROWEST_FOR_INT8", 0)
    if family == "bloom":  # Stands for a model that is found not to pack only once it is loaded.
        monkeypatch.setattr(network, "_suits_int8", lambda *_: True)
    allowed, plain = (engine_for(folder, allow_int8=on, **settings) for on in (True, False))
    if family in ("granite4", "mistral"):
        assert allowed.identity.dtype == "int8"
        return
    assert (allowed.identity, allowed.network.path) == (plain.identity, plain.network.path)
    [ours], [theirs] = (run(engine, [prompt("apple")]) for engine in (allowed, plain))
    assert ours.logprobs == pytest.approx(theirs.logprobs, abs=1e-4)
