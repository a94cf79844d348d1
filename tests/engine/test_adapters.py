"""An adapter computes the same in Pawl as in PEFT, going in and coming out, or it is refused."""

import json
import warnings

import pytest
import torch
import transformers
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load, save

from pawl.core.errors import InputError
from pawl.core.pairs import Adapter
from pawl.engine import lora, peft_layout, weights
from pawl.engine.batches import PackedBatch, pack
from pawl.engine.network import Network
from tests import families, tiny

pytestmark = pytest.mark.slow
TOKENS = list(range(5, 17))
MULTIMODAL = ["qwen3.5", "gemma3", "gemma4"]


def network_of(base):
    return Network(base, torch.device("cpu"), "float32")


@torch.inference_mode()
def in_pawl(network, adapter):
    spans, [path] = pack([TOKENS], "given")
    given = {"given": lora.decode(adapter, network, torch.float32)}
    return network.logits(PackedBatch(spans, path), given)


@torch.inference_mode()
def in_transformers(model):
    return model.eval()(input_ids=torch.tensor([TOKENS]), use_cache=False).logits[0]


def named_class(base):
    [name] = json.loads((base / "config.json").read_text())["architectures"]
    return getattr(transformers, name).from_pretrained(base, dtype="float32")


def loaded(model, adapter, folder):
    """PEFT only warns of layers that it finds no weights for."""
    peft_layout.write_adapter(adapter, folder)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*missing adapter keys")
        return PeftModel.from_pretrained(model, folder)


def as_if_trained(network):
    made, random = lora.trainable({}, network, 4, 0), torch.Generator().manual_seed(1)
    for _, up in made.values():
        up.data.normal_(std=0.1, generator=random)
    return lora.encode(made, network)


def same(ours, theirs):
    return torch.allclose(ours, theirs, atol=2e-3)


@pytest.mark.parametrize("family", [*MULTIMODAL, "granite4-hybrid", "gpt-oss"])
def test_an_exported_adapter_loads_on_the_named_class_and_merges(family, models, tmp_path):
    base = families.model_folder(models, family)
    adapter = as_if_trained(network := network_of(base))
    right, bare = in_pawl(network, adapter), in_transformers(named_class(base))
    assert (right - bare).norm() > 0.1 * bare.norm()
    exported = weights.for_peft(adapter, base)
    assert same(right, in_pawl(network, exported))
    assert same(right, in_transformers(loaded(named_class(base), exported, tmp_path / "adapter")))
    weights.write_merged(base, adapter, tmp_path / "merged")
    merged = in_transformers(named_class(tmp_path / "merged"))
    assert (merged - right).norm() < 0.1 * (bare - right).norm()  # It is rounded to bfloat16.


def test_on_the_text_only_class_peft_raises_instead_of_loading_nothing(models, tmp_path):
    base = families.model_folder(models, "qwen3.5")
    exported = weights.for_peft(as_if_trained(network_of(base)), base)
    with pytest.raises(ValueError, match="not found in the base model"):
        loaded(tiny.reference(base), exported, tmp_path)


@pytest.mark.parametrize("family", MULTIMODAL)
def test_vllm_s_adapter_has_the_prefix_that_vllm_maps_to_its_language_model(family, models):
    base = families.model_folder(models, family)
    served = weights.at_scale_one(as_if_trained(network_of(base)), base)
    assert all(
        key.startswith("base_model.model.model.language_model.") for key in load(served.weights)
    )


@pytest.mark.parametrize("family", ["qwen3.5", "gemma3"])
@pytest.mark.parametrize("prefix", ["model.language_model.", "language_model.model.", "model."])
def test_an_adapter_is_read_under_any_name_of_its_layers(family, prefix, models, tmp_path):
    """On every linear layer, the vision tower's too, as 0.1.0 trained a multimodal Gemma."""
    base = families.model_folder(models, family)
    config = LoraConfig(r=4, lora_alpha=2, target_modules="all-linear", init_lora_weights=False)
    (model := get_peft_model(named_class(base), config)).save_pretrained(tmp_path)
    given = peft_layout.read_adapter(tmp_path)
    tensors = {
        key.replace("model.model.language_model.", f"model.{prefix}"): tensor
        for key, tensor in load(given.weights).items()
        if prefix != "model." or "language_model" in key
    }
    adapter, right = Adapter(given.config, save(tensors)), in_transformers(model)
    assert same(in_pawl(network_of(base), adapter), right)
    exported = loaded(named_class(base), weights.for_peft(adapter, base), tmp_path / "out")
    assert same(in_transformers(exported), right)


def started(base, start, folder):
    """An adapter that has moved away from its initialisation, which is saved in `folder`."""
    model = get_peft_model(
        tiny.reference(base), LoraConfig(r=4, target_modules="all-linear", init_lora_weights=start)
    )
    model.peft_config["default"].init_lora_weights = True  # As PEFT's examples save it.
    model.save_pretrained(folder)
    model.peft_config["default"].init_lora_weights = start
    for name, matrix in model.named_parameters():
        if "lora_" in name:
            matrix.data += 0.03 * torch.randn_like(matrix)
    return model


@pytest.mark.parametrize("start", [True, "gaussian", "orthogonal", "mica", "nora"])
def test_an_initialisation_that_leaves_the_base_alone_is_computed_as_in_peft(
    start, tiny_model, tmp_path
):
    model = started(tiny_model(), start, tmp_path / "start")
    model.save_pretrained(tmp_path / "end")
    adapter = peft_layout.read_adapter(tmp_path / "end")
    assert same(in_pawl(network_of(tiny_model()), adapter), in_transformers(model))


@pytest.mark.filterwarnings("ignore:.*changes the base weights")
@pytest.mark.parametrize("start", ["pissa", "pissa_niter_4", "olora"])
def test_one_that_changes_the_base_is_refused_until_it_is_converted(start, tiny_model, tmp_path):
    model = started(tiny_model(), start, tmp_path / "start")
    model.save_pretrained(end := tmp_path / "end")
    with pytest.raises(InputError, match=f"(?s){start}.*path_initial_model_for_weight_conversion"):
        peft_layout.read_adapter(end)
    right = in_transformers(model)
    model.save_pretrained(end, path_initial_model_for_weight_conversion=str(tmp_path / "start"))
    assert same(in_pawl(network_of(tiny_model()), peft_layout.read_adapter(end)), right)


@pytest.mark.parametrize(
    "setting",
    [
        *({"init_lora_weights": x} for x in ("OLoRA", "corda", "astra", "loftq", "lora_ga", "new")),
        *({name: {"some": 1}} for name in ("kasa_config", "arrow_config", "use_bdlora")),
        {"use_something_new": True},
    ],
    ids=str,
)
def test_each_other_variant_is_refused_by_name(setting):
    config = peft_layout.plain_config(["q_proj"], 4, transposed=False) | setting
    with pytest.raises(InputError, match=f"(?s){next(iter(setting))}.*merge_and_unload"):
        peft_layout.parse_adapter(json.dumps(config).encode(), b"")


def test_a_pissa_adapter_that_0_1_0_stored_is_exported_as_it_was_judged(tiny_model, tmp_path):
    plain = as_if_trained(network := network_of(tiny_model()))
    stored = Adapter(plain.config | {"init_lora_weights": "pissa"}, plain.weights)
    exported = loaded(
        tiny.reference(tiny_model()), weights.for_peft(stored, tiny_model()), tmp_path
    )
    assert same(in_pawl(network, stored), in_transformers(exported))
