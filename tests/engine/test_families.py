"""Each family of models against plain transformers with PEFT, on whichever path it takes."""

import functools
import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

from pawl.core.errors import InputError
from pawl.engine import lora
from pawl.engine.loss import Gradients, TokenRow
from pawl.engine.training import LoraTrainer
from tests import families, tiny
from tests.engine.test_avoiding import LABELS, WORDS, one_by_one
from tests.engine.test_generation import assert_agrees, branching, finish, prompt, run
from tests.engine.test_memory import gradient, needs_bitsandbytes, replies, with_room_for
from tests.engine.test_training import LESSONS, RECIPE

pytestmark = pytest.mark.slow

CACHED = ["qwen3.5", "granite4-hybrid", "lfm2", "mamba", "bloom", *families.OTHERS]


@pytest.fixture
def model_of(models):
    return functools.partial(families.model_folder, models)


@pytest.fixture
def hybrid(model_of):
    return model_of("qwen3.5")


def targets(engine):
    """PEFT refuses Mamba's `out_proj`, and the model never calls its `dt_proj`."""
    names = engine.network.linears
    return [name for name in names if not name.endswith(("mixer.out_proj", "dt_proj"))]


def without_stops(engine):
    engine.chat.stops = frozenset()
    return engine


@pytest.mark.parametrize("family", [*families.FAMILIES, *families.OTHERS])
def test_mixed_adapters_and_shared_prefixes_give_the_references_logits(
    family, model_of, engine_for, adapted
):
    folder = model_of(family)
    engine = engine_for(folder)
    assert engine.network.path == ("cached" if family in CACHED else "packed")
    sides = [(tiny.reference(folder), None), adapted(folder, 1, target_modules=targets(engine))]
    cases = [(ids, side) for ids in branching(5, 0, stem=70) for side in sides]
    for _ in range(2):  # The second time, from the cache.
        asked = [(ids, prompt(adapter=name, max_tokens=5)) for ids, (_, name) in cases]
        steps = finish(engine, [engine.submit_ids(*each) for each in asked])
        for (ids, (model, _)), step in zip(cases, steps, strict=True):
            assert_agrees(model, ids, step)


def test_sinks_take_their_share_under_a_prefix_that_all_rows_have(model_of, engine_for):
    engine, model = engine_for(model_of("gpt-oss")), tiny.reference(model_of("gpt-oss"))
    cases = [[*range(5, 105), *ids] for ids in branching(4, 1, stem=10)]
    for ids, step in zip(cases, replies(engine, cases), strict=True):
        assert_agrees(model, ids, step)


@pytest.mark.parametrize("family", ["qwen3.5", "granite4-hybrid", "mamba", "recurrent-gemma"])
def test_rounding_does_not_hide_what_a_cache_cannot_do(family, model_of, engine_for):
    engines = (engine_for(model_of(family), dtype=dtype) for dtype in ("float32", "bfloat16"))
    full, half = (engine.network.state_layout for engine in engines)
    expected = (family != "recurrent-gemma", family in ("qwen3.5", "granite4-hybrid"))
    assert (full.joins, full.chunks) == (half.joins, half.chunks) == expected


def count_inputs(engine):
    """Counts the tokens at the embedding, where no path can hide any."""
    sizes = []
    embedding = engine.network.model.get_input_embeddings()
    embedding.register_forward_pre_hook(lambda _, given: sizes.append(given[0].numel()))
    return sizes


@pytest.mark.parametrize("family", ["qwen3.5", "mamba", "gpt-oss"])
def test_a_reply_ten_times_as_long_costs_at_most_twelve_times_as_much(family, model_of, engine_for):
    engine, costs = without_stops(engine_for(model_of(family))), []
    sizes = count_inputs(engine)
    for first, length in ((5, 10), (6, 100)):
        finish(engine, [engine.submit_ids([first, 7, 8], prompt(max_tokens=length))])
        costs.append(sum(sizes) - sum(costs))
    assert costs == [3 + 9, 3 + 99]
    assert engine.computed_tokens == sum(costs)


@pytest.mark.parametrize("family", ["qwen3.5", "mamba"])
def test_a_long_shared_prompt_is_computed_once(family, model_of, engine_for):
    engine, shared = engine_for(model_of(family)), [5 + n % 250 for n in range(600)]
    sizes = count_inputs(engine)

    def ask(tasks):
        asked = [[*shared, *[task] * 20] for task in tasks for _ in range(4)]
        finish(engine, [engine.submit_ids(ids, prompt(max_tokens=1)) for ids in asked])

    ask(range(10, 18))
    assert sum(sizes) == 600 + 8 * (19 + 4)
    assert len(sizes) < 30
    ask([30])
    assert sum(sizes) == 600 + 9 * (19 + 4)


def test_a_conversation_costs_in_proportion_to_its_length(hybrid, engine_for):
    engine, ids = engine_for(hybrid), []
    for turn in range(12):
        ids += [10 + turn] * 50
        [step] = finish(engine, [engine.submit_ids(ids, prompt(max_tokens=2))])
        asked, ids = ids, [*ids, *step.token_ids]
    assert engine.computed_tokens < 2.1 * len(ids)
    assert_agrees(tiny.reference(hybrid), asked, step)


@pytest.mark.parametrize("family", ["qwen3.5", "mamba"])
def test_forced_tokens_leave_the_state_that_the_reference_has(family, model_of, engine_for):
    engine, model = engine_for(model_of(family)), tiny.reference(model_of(family))
    forced = ["1", "12345", "1234567890" * 3]
    grammars = [f'start: /[#$]/ "{digits}" /[%&]/' for digits in forced]
    asked = [prompt("red " * n, grammar=g, max_tokens=40) for n, g in enumerate(grammars)]
    for each, step in zip(asked, run(engine, asked), strict=True):
        ids = [*engine.chat.prompt_ids(each.messages, ()), *step.token_ids[:-2]]
        logits = model(torch.tensor([ids])).logits[0, -1, engine.chat.reply_ids("%&")]
        assert step.logprobs[-2] == pytest.approx(logits.log_softmax(-1).max().item(), abs=1e-4)


def test_avoided_replies_start_again_on_a_hybrid(hybrid, engine_for):
    *steps, last = one_by_one(engine_for(hybrid), 7, temperature=1, grammar=LABELS)
    assert (sorted(step.text for step in steps), last.finish) == (WORDS, "exhausted")


def test_a_seeded_reply_of_a_hybrid_does_not_depend_on_its_batch(hybrid, engine_for):
    prompts = [prompt("apple " * n, temperature=1, top_p=0.9, seed=n) for n in range(8)]
    together, engine = run(engine_for(hybrid), prompts), engine_for(hybrid)
    assert [s.token_ids for s in together] == [run(engine, [p])[0].token_ids for p in prompts]


def test_cancelling_the_row_that_others_wait_for_harms_none(hybrid, engine_for):
    engine, cases = engine_for(hybrid), [[*[7, 8, 9] * 200, n] for n in (10, 11, 12, 13)]
    tickets = [engine.submit_ids(ids, prompt()) for ids in cases]
    for gone, passes in ((0, 1), (2, 4)):  # In the shared prompt, and then in mid reply.
        assert not any(engine.advance() for _ in range(passes))
        engine.cancel(tickets[gone])
    for ids, step in zip(cases[1::2], finish(engine, tickets[1::2]), strict=True):
        assert_agrees(tiny.reference(hybrid), ids, step)


def test_a_hybrid_backs_off_from_a_pass_that_fails_half_way(hybrid, engine_for, monkeypatch):
    engine, asked, model = engine_for(hybrid), branching(6, 0), tiny.reference(hybrid)
    refused = with_room_for(20, engine, monkeypatch)
    for ids, step in zip(asked, replies(engine, asked), strict=True):
        assert_agrees(model, ids, step)
    assert refused


def test_a_request_whose_state_cannot_fit_is_refused(model_of, engine_for):
    engine = engine_for(model_of("bloom"), cache_mb=1)
    with pytest.raises(InputError, match="cache holds 2,048"):
        engine.submit_ids([5] * 2100, prompt())


@pytest.mark.parametrize("family", list(families.FAMILIES)[1:])
def test_gradients_agree_with_peft(family, model_of, engine_for, adapted, store):
    engine = engine_for(model_of(family))
    model, name = adapted(model_of(family), 1, lora_alpha=4, target_modules=targets(engine))
    rows = [TokenRow(ids, len(ids) - 3) for ids in branching(3, 3, stem=20) if len(ids) > 3]
    for row in rows:
        ids = torch.tensor(row.tokens)
        logits = model(ids[None], use_cache=False).logits[0, row.start - 1 : -1]
        (torch.nn.functional.cross_entropy(logits, ids[row.start :]) / len(rows)).backward()

    given = lora.decode(store.get_adapter(name), engine.network, torch.float32)
    weights = lora.trainable(given, engine.network, 4, 0)
    assert not any("vision" in layer for layer in weights)
    for memory in (2**30, 1):  # Whole, and checkpointed.
        Gradients(engine.network, memory).accumulate(rows, weights)
        for layer in given:
            wanted = model.base_model.model.get_submodule(layer).lora_B.default.weight.grad
            torch.testing.assert_close(weights[layer][1].grad.T.cpu(), wanted, atol=1e-4, rtol=1e-3)


def test_a_hybrids_training_counts_what_it_runs_and_pads_little(hybrid, engine_for):
    engine = engine_for(hybrid)
    network, sizes = engine.network, count_inputs(engine)
    rows = [TokenRow([*range(5, 14), *[n] * (400 if n == 20 else 2)], 9) for n in range(20, 28)]
    _, computed = Gradients(network, 2**30).accumulate(rows, lora.trainable({}, network, 4, 0))
    assert computed == sum(sizes) == 408 + 7 * 10


@pytest.mark.parametrize("family", ["qwen3.5", "mamba"])
def test_a_hybrid_learns_and_then_answers_from_its_cache(family, model_of, engine_for, tmp_path):
    engine = engine_for(model_of(family))
    recipe = RECIPE.model_copy(update={"epochs": 10})
    trainer = LoraTrainer(engine, tmp_path)
    name = trainer.train(LESSONS, recipe, start=None, seconds=None, on_progress=max).adapter
    before, after = (prompt("apple", adapter=each) for each in (None, name))
    assert sum(engine.score(after, "fruit")) > sum(engine.score(before, "fruit")) + 1
    assert run(engine, [after])[0].token_ids != run(engine, [before])[0].token_ids


def quantised(source, folder, how):
    model = AutoModelForCausalLM.from_pretrained(source, quantization_config=how, device_map="cpu")
    model.save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return model


@needs_bitsandbytes
@pytest.mark.parametrize("family", ["llama3", "qwen3.5"])
def test_a_checkpoint_in_four_bits_answers_and_trains_as_its_weights_do(
    family, model_of, engine_for, tmp_path
):
    how = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    quantised(model_of(family), tmp_path / "nf4", how)
    stored, rounded = engine_for(tmp_path / "nf4"), engine_for(model_of(family), four_bit=True)
    asked, rows = branching(3, 0), [TokenRow(list(range(20, 50)), 10)]
    for mine, theirs in zip(replies(stored, asked), replies(rounded, asked), strict=True):
        assert mine.logprobs == pytest.approx(theirs.logprobs, abs=1e-4)
    torch.testing.assert_close(gradient(stored, rows), gradient(rounded, rows))


@needs_bitsandbytes
def test_a_checkpoint_in_eight_bits_answers_and_is_refused_for_training(
    model_of, engine_for, tmp_path, caplog
):
    quantised(model_of("llama3"), tmp_path / "int8", BitsAndBytesConfig(load_in_8bit=True))
    engine = engine_for(tmp_path / "int8")
    assert run(engine, [prompt("red")])[0].token_ids and "MatMul8bitLt" not in caplog.text
    with pytest.raises(InputError, match="quantised with bitsandbytes") as refusal:
        LoraTrainer(engine, tmp_path).estimate(LESSONS, RECIPE)
    assert "--skip train" in refusal.value.mend


def with_tensors(source, folder, convert, how):
    """Copies a model, with each tensor replaced by those that `convert` returns for it."""
    shutil.copytree(source, folder)
    tensors = load_file(source / "model.safetensors")
    made = {k: v for name, tensor in tensors.items() for k, v in convert(name, tensor).items()}
    save_file(made, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": how}))
    return folder


def to_fp8(name, tensor):
    if not name.endswith("_proj.weight"):
        return {name: tensor}
    scales = torch.full([size // 16 for size in tensor.shape], 2.0**-6)
    return {name: (tensor * 2**6).to(torch.float8_e4m3fn), f"{name}_scale_inv": scales}


def to_mxfp4(name, tensor):
    if not name.endswith(("experts.gate_up_proj", "experts.down_proj")):
        return {name: tensor}
    shape = (len(tensor), tensor.shape[2], tensor.shape[1] // 32)
    blocks = torch.randint(256, (*shape, 16), dtype=torch.uint8)
    return {f"{name}_blocks": blocks, f"{name}_scales": torch.full(shape, 122, dtype=torch.uint8)}


@pytest.mark.parametrize(
    ("family", "convert", "how"),
    [
        ("qwen3", to_fp8, {"quant_method": "fp8", "weight_block_size": [16, 16]}),
        ("gpt-oss", to_mxfp4, {"quant_method": "mxfp4"}),
    ],
)
def test_a_checkpoint_that_can_be_unpacked_trains(
    family, convert, how, model_of, engine_for, tmp_path
):
    engine = engine_for(with_tensors(model_of(family), tmp_path / "made", convert, how))
    model = tiny.reference(
        with_tensors(
            tmp_path / "made",
            tmp_path / "plain",
            lambda *pair: dict([pair]),
            how | {"dequantize": True},
        )
    ).float()
    assert engine.network.path == "packed"
    assert_agrees(model, [5, 6, 7], replies(engine, [[5, 6, 7]])[0])
    found = gradient(engine, [TokenRow(list(range(20, 50)), 10)])
    assert found and all(each.norm() > 0 for each in found.values())
