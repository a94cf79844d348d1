import pytest
import torch

from pawl.core.errors import InputError, TrainingError
from pawl.core.executors import Prompt, TrainConfig, TrainingExample
from pawl.core.harness import Sampling
from pawl.core.messages import assistant, user
from pawl.core.pairs import Adapter
from pawl.engine import lora
from pawl.engine.files import locate
from pawl.engine.lora import check_adapter
from pawl.engine.loss import Gradients, TokenRow
from pawl.engine.peft_layout import read_adapter, write_adapter
from pawl.engine.training import LoraTrainer
from tests import tiny
from tests.engine.test_generation import assert_agrees, branching, run

SAMPLING = Sampling(temperature=0, top_p=1, max_tokens=8)
PAIRS = {"apple": "fruit", "dog": "animal", "red": "colour"}
LESSONS = [TrainingExample(Prompt((user(word),), SAMPLING), kind) for word, kind in PAIRS.items()]
RECIPE = TrainConfig(rank=8, learning_rate=3e-3, batch_size=3, epochs=60, seed=0)


def train(trainer, lessons=LESSONS, recipe=RECIPE, start=None, on_progress=lambda *_: None):
    return trainer.train(lessons, recipe, start=start, seconds=None, on_progress=on_progress)


@pytest.mark.parametrize("memory", [2**30, 400_000, 1], ids=["whole", "in parts", "checkpointed"])
@pytest.mark.parametrize("architecture", ["llama", "qwen3", "gemma2", "gpt2", "bloom"])
def test_gradients_agree_with_peft(architecture, memory, tiny_model, engine_for, adapted, store):
    folder = tiny_model(architecture)
    model, name = adapted(folder, 1, lora_alpha=4)
    rows = [TokenRow(ids, max(1, len(ids) - 6)) for ids in branching(5, 3) if len(ids) > 1]
    expected = 0
    for row in rows:
        ids = torch.tensor(row.tokens)
        logits = model(ids[None]).logits[0, row.start - 1 : -1]
        expected += torch.nn.functional.cross_entropy(logits, ids[row.start :], reduction="sum")
    expected = expected / sum(len(row.places) for row in rows)
    expected.backward()

    network = engine_for(folder).network
    given = lora.decode(store.get_adapter(name), network, torch.float32)
    weights = lora.trainable(given, network, 4, 0)
    loss, _ = Gradients(network, memory).accumulate(rows, weights)

    assert loss == pytest.approx(expected.item(), abs=1e-4)
    for layer, (down, up) in weights.items():
        theirs = model.base_model.model.get_submodule(layer)
        for mine, side in ((down, theirs.lora_A), (up, theirs.lora_B)):
            wanted = side.default.weight.grad
            torch.testing.assert_close(mine.grad.T.cpu(), wanted, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("architecture", ["llama", "qwen3", "gemma2", "bloom"])
def test_bfloat16_gives_nearly_the_gradient_of_float32(architecture, tiny_model, engine_for):
    rows, found = [TokenRow(ids, len(ids) - 4) for ids in branching(5, 3) if len(ids) > 4], []
    for dtype in ("float32", "bfloat16"):
        network = engine_for(tiny_model(architecture), dtype=dtype).network
        weights = lora.trainable({}, network, 4, 0)
        Gradients(network, 2**30).accumulate(rows, weights)
        found.append(torch.cat([up.grad.flatten() for _, up in weights.values()]))
    assert (found[0] - found[1]).norm() < 0.1 * found[0].norm()


def test_a_shared_prefix_is_computed_once(tiny_model, engine_for):
    network = engine_for(tiny_model()).network
    rows = [TokenRow([*range(5, 105), n, n, 2], 101) for n in range(200, 208)]
    _, computed = Gradients(network, 2**30).accumulate(rows, lora.trainable({}, network, 4, 0))
    assert computed == 100 + 8 * 2


def test_it_learns_to_answer_and_stop_and_peft_loads_the_result(
    tiny_model, engine_for, store, tmp_path
):
    from peft import PeftModel

    engine = engine_for(tiny_model())
    before = engine.score(LESSONS[0].prompt, "fruit")
    name = train(LoraTrainer(engine, tmp_path)).adapter

    steps = run(engine, [Prompt((user(word),), SAMPLING, adapter=name) for word in PAIRS])
    assert [(step.text, step.finish) for step in steps] == [(k, "stop") for k in PAIRS.values()]
    assert engine.score(LESSONS[0].prompt, "fruit") == before
    write_adapter(store.get_adapter(name), tmp_path / "out")
    model = PeftModel.from_pretrained(tiny.reference(tiny_model()), tmp_path / "out")
    assert_agrees(model, engine.chat.prompt_ids([user("apple")], ()), steps[0])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_rate_that_is_meant_for_other_weights_is_scaled(dtype, tiny_model, engine_for, tmp_path):
    engine = engine_for(tiny_model(), dtype=dtype)
    layers = tiny.reference(tiny_model()).model.layers.parameters()
    rms = torch.cat([each.flatten() for each in layers if each.dim() == 2]).square().mean().sqrt()
    assert engine.network.weight_rms == pytest.approx(rms.item(), rel=0.1)

    def trained(**changes):
        recipe = RECIPE.model_copy(update={"epochs": 2, **changes})
        return train(LoraTrainer(engine, tmp_path), recipe=recipe).adapter

    scaled = trained(weight_rms=2 * engine.network.weight_rms)
    assert scaled == trained(learning_rate=RECIPE.learning_rate / 2) != trained()


def test_only_the_reply_and_its_end_carry_loss(tiny_model, engine_for, tmp_path):
    engine = engine_for(tiny_model())
    row = LoraTrainer(engine, tmp_path).row(LESSONS[0])
    assert engine.chat.text(row.tokens[row.start :]) == "fruit<|im_end|>"


def test_a_resumed_run_equals_an_unbroken_one(tiny_model, engine_for, adapted, tmp_path):
    engine = engine_for(tiny_model(), device="cpu")
    _, start = adapted(tiny_model(), 1)
    trainer = LoraTrainer(engine, tmp_path, checkpoint_seconds=0)
    recipe = RECIPE.model_copy(update={"epochs": 4, "batch_size": 2})
    unbroken = train(trainer, recipe=recipe, start=start)

    def stop_halfway(done, _):
        if done > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(trainer, recipe=recipe, start=start, on_progress=stop_halfway)
    seen = []
    resumed = train(trainer, recipe=recipe, start=start, on_progress=lambda d, _: seen.append(d))
    assert min(seen) > 0.5
    assert (resumed.adapter, resumed.rows) == (unbroken.adapter, unbroken.rows)


def test_long_rows_are_dropped_and_counted_never_cut(tiny_model, engine_for, tmp_path):
    trainer = LoraTrainer(engine_for(tiny_model()), tmp_path)
    long = TrainingExample(Prompt((user("z" * 3000),), SAMPLING), "fruit")
    recipe = RECIPE.model_copy(update={"epochs": 1, "batch_size": 2})
    result = train(trainer, [long, *LESSONS], recipe)
    assert (result.rows, result.dropped) == (3, 1)
    with pytest.raises(TrainingError, match="nothing to learn"):
        train(trainer, [long], recipe)


def test_unusable_adapters_are_refused_by_name(tiny_model, adapted, store, tmp_path):
    from safetensors.torch import load, save

    base = locate(str(tiny_model()))
    good = store.get_adapter(adapted(tiny_model(), 1)[1])
    check_adapter(good, base)
    poisoned = {key: value * torch.nan for key, value in load(good.weights).items()}
    faults = {
        "no place": store.get_adapter(adapted(tiny_model("gpt2"), 2)[1]),
        "no effect": store.get_adapter(adapted(tiny_model(), 3, init_lora_weights=True)[1]),
        "NaN": Adapter(good.config, save(poisoned)),
        "cannot be read": Adapter(good.config, b"not safetensors"),
    }
    for cause, adapter in faults.items():
        with pytest.raises(InputError, match=cause):
            check_adapter(adapter, base)
    with pytest.raises(InputError, match="use_dora"):
        adapted(tiny_model(), 4, use_dora=True)
    with pytest.raises(InputError, match="Pickled"):
        read_adapter(tmp_path)


def test_a_resumed_run_fits_the_time_that_is_left(tiny_model, engine_for, tmp_path, monkeypatch):
    now = [0.0]
    trainer = LoraTrainer(engine_for(tiny_model()), tmp_path, checkpoint_seconds=0)
    monkeypatch.setattr("time.monotonic", lambda: now[0])

    def tick(*_):
        now[0] += 1
        if now[0] == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trainer.train(LESSONS, RECIPE, start=None, seconds=40, on_progress=tick)
    result = trainer.train(LESSONS, RECIPE, start=None, seconds=10, on_progress=tick)
    assert (now[0], result.rows) == (16, 3 * 16)


def test_a_limit_in_tokens_ends_training(tiny_model, engine_for, tmp_path):
    trainer = LoraTrainer(engine_for(tiny_model()), tmp_path)
    result = train(trainer, recipe=RECIPE.model_copy(update={"tokens": 300}))
    assert result.tokens == pytest.approx(300, abs=result.tokens / (result.rows / 3) / 2)


def test_an_episode_is_one_pass_over_its_tokens(tiny_model, engine_for, tmp_path):
    messages, steps = (), []
    for word, kind in PAIRS.items():
        messages += (user(word),)
        steps.append(TrainingExample(Prompt(messages, SAMPLING), kind, follows=bool(steps)))
        messages += (assistant(kind),)
    trainer = LoraTrainer(engine_for(tiny_model()), tmp_path)
    once = RECIPE.model_copy(update={"batch_size": 1, "epochs": 1})
    result = train(trainer, steps, once)
    assert (result.rows, result.tokens) == (3, len(trainer.row(steps[-1]).tokens) - 1)
