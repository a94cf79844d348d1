"""A real llama-server, started by Pawl or by a person."""

import psutil
import pytest
import torch
from safetensors.torch import save_file

from pawl.backends.servers import verification
from pawl.backends.servers.adapters import adapter_name
from pawl.core.errors import InputError
from pawl.engine.engine import Engine
from pawl.engine.files import locate
from pawl.engine.settings import EngineSettings
from pawl.engine.weights import tensors_in
from tests import families, tiny
from tests.executors.rigs import agree, gguf_of, needs_llama, prompt, random_adapter, run, served

pytestmark = needs_llama
OWN = {"kind": "llama-server", "command": ("llama-server", "-t", "1")}
LLAMA3 = {"rope_type": "llama3", "rope_theta": 100.0, "factor": 8.0, "low_freq_factor": 1.0}
LLAMA3 |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 32}


@pytest.mark.parametrize(
    ("architecture", "more"),
    [
        ("qwen2", {}),
        ("qwen3", {}),
        ("mistral", {"sliding_window": None}),
        ("llama", {"rope_parameters": LLAMA3, "tie_word_embeddings": True}),
    ],
)
def test_a_gguf_base_and_adapter_compute_what_the_engine_does(
    architecture, more, store, tmp_path, monkeypatch
):
    sizes = tiny.ARCHITECTURES.get(architecture, tiny.ARCHITECTURES["llama"])
    monkeypatch.setitem(tiny.ARCHITECTURES, architecture, sizes | more)
    compare_with_the_engine(tiny.model_folder(tmp_path, architecture), store, tmp_path)


@pytest.mark.parametrize("family", ["qwen3.5", "granite4"])
def test_so_do_those_whose_tensors_llama_cpp_orders_differently(family, store, tmp_path):
    """Norms start at one value throughout, which would hide a wrong order or offset."""
    file = families.save(tmp_path / "base", family) / "model.safetensors"
    shaken = {k: v + 0.2 * torch.randn_like(v) * (v.dim() == 1) for k, v in tensors_in(file)}
    save_file(shaken, file, metadata={"format": "pt"})
    compare_with_the_engine(file.parent, store, tmp_path)


def compare_with_the_engine(base, store, tmp_path):
    engine = Engine(locate(str(base)), store, EngineSettings(dtype="float32"))
    executor = served(base, store, tmp_path / "odd, name", **OWN)
    asked = prompt(adapter=store.put_adapter(random_adapter(base, 1)), most=4)
    [theirs], [ours] = run(executor, asked), run(engine, asked)
    assert agree(theirs, ours) and theirs.logprobs[0] == pytest.approx(ours.logprobs[0], abs=0.01)
    assert (
        verification.distance(executor.prepare().base, verification.engine_fingerprint(engine))
        < 0.01
    )
    executor.unload()


def test_pawl_s_own_comes_back_after_a_crash(tiny_model, store, tmp_path):
    executor = served(tiny_model(), store, tmp_path, **OWN)
    asked = prompt(adapter=store.put_adapter(random_adapter(tiny_model(), 1)))
    [before] = run(executor, asked)
    first = executor._verifier.server._process._running
    psutil.Process(first.pid).children(recursive=True)[-1].kill()  # The server, not its supervisor.
    assert run(executor, asked)[0].token_ids == before.token_ids
    second = executor._verifier.server._process._running
    executor.unload()
    assert second is not first and second.poll() is not None


def test_a_person_s_server_is_told_what_to_load_and_may_reorder_it(
    tiny_model, store, tmp_path, started
):
    a, b = (store.put_adapter(random_adapter(tiny_model(), n)) for n in (1, 2))
    files = [f"{tmp_path / adapter_name(each)}.gguf" for each in (a, b)]
    command = ("llama-server", "-m", gguf_of(tiny_model(), tmp_path), "-np", 2)
    started.start(*command)
    executor = served(tiny_model(), store, tmp_path, kind="llama-server", url=started.url)
    assert "load a new adapter" in executor.prepare().info.lacks
    with pytest.raises(InputError, match=f"--lora {','.join(files)}"):
        executor.prepare([a, b])
    engine = Engine(locate(str(tiny_model())), store, EngineSettings(dtype="float32"))
    asked = [prompt("a red apple " * 20, adapter=each, most=5) for each in (a, b, None, a)]
    right = run(engine, *asked)
    for order in (files, files[::-1]):
        started.start(*command, "--lora", ",".join(order))
        assert all(map(agree, [run(executor, each)[0] for each in asked], right))
