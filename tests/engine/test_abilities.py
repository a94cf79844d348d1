"""`init` and `doctor` say how a model runs, and what they say is what then happens."""

import json
import shutil

import pytest
import torch

from pawl.core.errors import InputError
from pawl.core.progress import Silent
from pawl.engine import abilities, hardware, network
from pawl.engine.peft_layout import write_adapter
from pawl.engine.settings import FIRST_SETTINGS
from pawl.export.forms import FORMS
from pawl.project.doctor import diagnose
from tests import families, scripted
from tests.engine import test_kernels
from tests.executors.rigs import family_base, random_adapter

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("family", families.FAMILIES)
def test_the_path_that_init_foresees_is_the_one_that_is_taken(family, models):
    base = families.model_folder(models, family)
    assert network.expected_path(base) == network.Network(base, torch.device("cpu"), "float32").path


@test_kernels.pytestmark
@pytest.mark.parametrize(
    ("family", "narrowest", "dtype"),
    [
        ("granite4", 0, "int8"),
        ("granite4", 256, "bfloat16"),
        ("qwen3.5", 0, "bfloat16"),
        ("gemma3", 0, "bfloat16"),
        ("gpt-oss", 0, "bfloat16"),
        ("bloom", 0, "bfloat16"),
    ],
)
def test_init_and_the_doctor_name_the_dtype_that_the_engine_takes(
    family, narrowest, dtype, start, notes, models, monkeypatch
):
    monkeypatch.setattr(network, "_NARROWEST_FOR_INT8", narrowest)
    monkeypatch.setattr(hardware, "choose_device", lambda _: torch.device("cpu"))
    has = {"avx2": True, "fma3": True, "avx512_bf16": True}
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: has)
    work = start(scripted.sorting_rows(60), base=families.model_folder(models, family))
    assert work._runtime.models.config.engine == FIRST_SETTINGS
    assert work._runtime.models.engine.identity.dtype == dtype
    found = {each.name: each.found for each in diagnose(work.path, Silent())}
    assert found["dtype"].startswith(f"{dtype} on cpu")
    assert f"  dtype: {found['dtype']}." in notes.text


@pytest.mark.parametrize(
    ("family", "template", "forms"),
    [
        ("qwen3.5", "qwen3.5", "peft, merged, vllm, gguf, ollama"),
        ("gemma3", "gemma3", "peft, merged, vllm, gguf, ollama"),
        ("granite4-hybrid", "granite4", "peft, merged, vllm"),
        ("gpt-oss", "gpt-oss", "peft, merged"),
    ],
)
def test_the_exports_that_init_names_are_written_and_the_rest_refused(
    family, template, forms, start, notes, tmp_path
):
    base = family_base(tmp_path / "base", family, template)
    write_adapter(random_adapter(base, 1), tmp_path / "adapter")
    work = start(scripted.sorting_rows(60), base=base, adapter=tmp_path / "adapter")
    assert f"  export: {forms}." in notes.text
    for form in FORMS:
        if form in forms:
            work.export("live", tmp_path / form, to=form)
        else:
            with pytest.raises(InputError, match="Pawl writes no"):
                work.export("live", tmp_path / form, to=form)


def test_the_doctor_names_the_path_and_warns_of_what_cannot_be_done(start, tmp_path):
    work = start(scripted.sorting_rows(60), base=family_base(tmp_path / "base", "lfm2", "qwen3"))
    found = {each.name: each for each in diagnose(work.path, Silent())}
    assert found["model"].found.endswith(("in float32", "in bfloat16"))  # A hybrid has no int8.
    assert found["generation"].state == "ok" and "own cache" in found["generation"].found
    assert "own format" in found["tool calls"].found and "off unless" in found["thinking"].found
    assert found["export"].state == "warn" and "not gguf or ollama" in found["export"].found


def test_a_quantised_base_is_said_to_take_no_training_and_no_merging(tiny_model, tmp_path):
    file = shutil.copytree(tiny_model(), tmp_path / "base") / "config.json"
    awq = {"quantization_config": {"quant_method": "awq"}}
    file.write_text(json.dumps(json.loads(file.read_text()) | awq))
    found = abilities.describe(file.parent, FIRST_SETTINGS)
    limits = " ".join(each.found for each in found if each.mend)
    assert "quantised with awq" in limits and "not merged" in limits


def test_no_advice_for_a_quantised_base_leads_to_a_step_that_fails(
    tiny_model, start, notes, tmp_path
):
    file = shutil.copytree(tiny_model(), tmp_path / "base") / "config.json"
    awq = {"quantization_config": {"quant_method": "awq"}}
    file.write_text(json.dumps(json.loads(file.read_text()) | awq))
    work = start(scripted.sorting_rows(60), base=file.parent)
    assert "gguf needs llama.cpp's converter" in notes.text
    with pytest.raises(InputError) as refusal:
        work.export("live", tmp_path / "ollama", to="ollama")
    assert refusal.value.mend == "Use --to peft."
    work.export("live", tmp_path / "gguf", to="gguf")
    assert "convert_hf_to_gguf.py FOLDER_OF_THE_UNQUANTISED_MODEL" in notes.text
