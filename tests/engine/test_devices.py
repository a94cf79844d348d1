import torch

from pawl.engine.hardware import choose_device
from pawl.engine.settings import EngineSettings


def test_mps_is_used_only_where_it_is_named(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert choose_device(EngineSettings()).type == "cpu"
    assert choose_device(EngineSettings(device="mps")).type == "mps"


def test_a_base_is_loaded_without_kernels_from_the_hub(tiny_model, engine_for):
    assert not engine_for(tiny_model()).network.model.use_kernels
