"""GRPO's loss and gradient, against TRL and against the grammar that replies were sampled under."""

from dataclasses import replace

import pytest
import torch

from pawl.core.episodes import Step
from pawl.core.errors import TrainingError
from pawl.core.executors import TrainConfig, TrainingExample
from pawl.engine import lora
from pawl.engine.loss import Gradients
from pawl.engine.training import LoraTrainer
from pawl.improve.methods.advantages import GroupSample, with_advantages
from tests import tiny
from tests.engine.test_avoiding import LABELS
from tests.engine.test_generation import prompt, run
from tests.engine.test_training import train

CALL = 'start: "name " ("apple" | "dog" | "red") " city " /[a-z]{2}/ " light"'


def tries(engine, asked, reward, count=8):
    steps = run(engine, [replace(asked, seed=asked.seed * count + n) for n in range(count)])
    return [GroupSample(reward(step), [TrainingExample(asked, step.text, step)]) for step in steps]


def our_gradient(engine, adapter, lessons, folder):
    given = lora.decode(engine.adapters.get_adapter(adapter), engine.network, torch.float32)
    weights = lora.trainable(given, engine.network, 4, 0)
    rows = [LoraTrainer(engine, folder).row(lesson) for lesson in lessons]
    return Gradients(engine.network, 2**30).accumulate(rows, weights)[0], weights, rows


def assert_same_gradient(weights, model):
    for layer, (down, up) in weights.items():
        theirs = model.base_model.model.get_submodule(layer)
        for mine, side in ((down, theirs.lora_A), (up, theirs.lora_B)):
            wanted = side.default.weight.grad
            assert (mine.grad.T.cpu() - wanted).norm() < 1e-3 * wanted.norm()


def test_advantages_loss_and_gradient_agree_with_trl(tiny_model, engine_for, adapted, tmp_path):
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer

    engine = engine_for(tiny_model())
    model, name = adapted(tiny_model(), 1, lora_alpha=4)
    # Sampled from the base and trained with an adapter, so that many ratios are clipped.
    groups = [
        tries(engine, prompt(text, temperature=1, max_tokens=n), lambda s: s.token_ids[0] / 99, 4)
        for n, text in enumerate(["red apple", "my dog is a cat"], 5)
    ]
    lessons = [lesson for group in groups for lesson in with_advantages(group)]
    loss, weights, rows = our_gradient(engine, name, lessons, tmp_path)

    fixed = {
        "prompt_ids": [row.tokens[: row.start] for row in rows],
        "completion_ids": [list(lesson.sampled.token_ids) for lesson in lessons],
        "logprobs": None,
    }
    trl = GRPOTrainer(
        model,
        lambda **_: [attempt.reward for group in groups for attempt in group],
        GRPOConfig(
            str(tmp_path),
            per_device_train_batch_size=8,
            num_generations=4,
            use_cpu=True,
            bf16=False,
            report_to="none",
        ),
        Dataset.from_dict({"prompt": ["", ""]}),
        processing_class=tiny.tokenizer(),
        rollout_func=lambda *_: dict(fixed),
    )
    trl.current_gradient_accumulation_steps = 1
    batch = trl._generate_and_score_completions([{"prompt": ""} for _ in rows])
    old = [torch.tensor(lesson.sampled.logprobs) for lesson in lessons]
    batch["old_per_token_logps"] = torch.nn.utils.rnn.pad_sequence(old, batch_first=True)
    expected = trl.compute_loss(model, batch)
    expected.backward()

    assert (
        0.1 < trl._metrics["train" if model.training else "eval"]["clip_ratio/region_mean"][0] < 0.9
    )
    assert [n.advantage for n in lessons] == pytest.approx(batch["advantages"].tolist(), abs=1e-5)
    assert loss == pytest.approx(expected.item(), abs=1e-4)
    assert_same_gradient(weights, model)


@pytest.mark.parametrize("grammar", [CALL, 'start: "name " /[ -~]{1,6}/'], ids=["few", "many"])
def test_under_a_grammar_only_choices_carry_loss_and_only_among_what_was_allowed(
    grammar, tiny_model, engine_for, adapted, tmp_path
):
    engine = engine_for(tiny_model())
    model, name = adapted(tiny_model(), 1, lora_alpha=4)
    asked = prompt("red", temperature=1, max_tokens=30, grammar=grammar, adapter=name)
    lessons = with_advantages(tries(engine, asked, lambda step: sum(step.token_ids) / 999))
    _, weights, rows = our_gradient(engine, name, lessons, tmp_path)

    terms = []
    for row, lesson in zip(rows, lessons, strict=True):
        sampled = dict(enumerate(lesson.sampled.logprobs, row.start))
        assert row.places == [place for place, logprob in sampled.items() if logprob]
        logits = model(torch.tensor([row.tokens])).logits[0]
        for place, allowed in zip(row.places, row.allowed, strict=True):
            own = logits[place - 1, row.tokens[place]] - logits[place - 1, allowed].logsumexp(0)
            assert own.item() == pytest.approx(sampled[place], abs=1e-4)
            terms.append(-lesson.advantage * own)
    assert len(terms) < sum(len(lesson.sampled.token_ids) for lesson in lessons)
    torch.stack(terms).mean().backward()
    assert_same_gradient(weights, model)


def test_rewards_alone_teach_each_request_its_answer(tiny_model, engine_for, tmp_path):
    engine, wanted, adapter = engine_for(tiny_model()), {"cat": "pear", "green": "plum"}, None
    recipe = TrainConfig(rank=8, learning_rate=3e-3, batch_size=32, epochs=2, seed=0)
    for seed in range(10):
        lessons = []
        for text, label in wanted.items():
            asked = prompt(text, temperature=1, grammar=LABELS, adapter=adapter, seed=seed)
            lessons += with_advantages(
                tries(engine, asked, lambda s, right=label: s.text == right, 16)
            )
        if lessons:
            adapter = train(LoraTrainer(engine, tmp_path), lessons, recipe, adapter).adapter
    before, after = (
        [s.text for s in run(engine, [prompt(t, grammar=LABELS, adapter=name) for t in wanted])]
        for name in (None, adapter)
    )
    assert before != after == list(wanted.values())


def test_sampled_ids_are_learned_as_they_are(tiny_model, engine_for, tmp_path):
    engine = engine_for(tiny_model())
    letters = [token for letter in "pear" for token in engine.chat.reply_ids(letter)]
    step = Step(text="pear", token_ids=(*letters, engine.chat.end_of_turn))
    row = LoraTrainer(engine, tmp_path).row(TrainingExample(prompt("x"), "pear", step))
    assert engine.chat.reply_ids("pear") != letters == row.tokens[row.start : -1]


def test_the_ids_of_another_tokenizer_are_not_learned(tiny_model, engine_for, tmp_path):
    engine = engine_for(tiny_model())
    right = [*engine.chat.reply_ids("pear"), engine.chat.end_of_turn]
    for foreign in ((70, 71, right[-1]), (*right[:-1], 72), (150_000,)):
        step = Step(text="pear", token_ids=foreign)
        row = LoraTrainer(engine, tmp_path).row(TrainingExample(prompt("x"), "pear", step))
        assert row.tokens[row.start :] == right


def test_lessons_that_grpo_cannot_use_are_refused(tiny_model, engine_for, tmp_path):
    engine, only = engine_for(tiny_model()), prompt(grammar='start: "red apple"')
    [forced, free] = run(engine, [only, prompt()])
    faults = {
        "leaves the model no choice": forced,
        "not sampled under": free,
        "needs the token ids": Step(text="red apple"),
    }
    for cause, step in faults.items():
        with pytest.raises(TrainingError, match=cause):
            train(
                LoraTrainer(engine, tmp_path),
                [TrainingExample(only, step.text, step, advantage=1.0)],
            )
