"""The engine against plain transformers with PEFT."""

import math
import random

import pytest
import torch

from pawl.core.errors import InputError
from pawl.core.executors import Prompt
from pawl.core.harness import Sampling
from pawl.core.messages import user
from pawl.engine.layers import Compact
from tests import tiny


def prompt(text="", *, temperature=0.0, top_p=1.0, max_tokens=8, **fields):
    sampling = Sampling(temperature=temperature, top_p=top_p, max_tokens=max_tokens)
    return Prompt((user(text),), sampling, **fields)


def finish(engine, tickets):
    done = {}
    for _ in range(5000):
        done.update(engine.advance())
        if len(done) == len(tickets):
            return [done[ticket] for ticket in tickets]
    raise AssertionError("the engine never finished")


def run(engine, prompts):
    return finish(engine, [engine.submit(p) for p in prompts])


def branching(count, seed, stem=40):
    chance = random.Random(seed)
    made = [[chance.randrange(5, 300) for _ in range(stem)]]
    while len(made) < count:
        start = chance.choice(made)
        tail = [chance.randrange(5, 300) for _ in range(chance.randrange(1, 25))]
        made.append(start[: chance.choice([0, stem // 2, stem, len(start)])] + tail)
    return [*made, made[-1]]


def assert_agrees(model, ids, step):
    with torch.no_grad():
        logits = model(torch.tensor([[*ids, *step.token_ids]])).logits[0, len(ids) - 1 : -1]
    assert logits.argmax(-1).tolist() == list(step.token_ids)
    assert step.logprobs == pytest.approx(logits.log_softmax(-1).amax(-1).tolist(), abs=1e-4)


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_mixed_adapters_and_shared_prefixes_give_the_references_logits(
    architecture, tiny_model, engine_for, adapted
):
    folder = tiny_model(architecture)
    engine = engine_for(folder)
    assert engine.network.path == ("cached" if architecture == "bloom" else "packed")
    sides = [
        (tiny.reference(folder), None),
        adapted(folder, 1),
        adapted(folder, 2, r=2, use_rslora=True),
    ]
    cases = [(ids, side) for ids in branching(8, 0, stem=120) for side in sides]
    for _ in range(2):  # The second time, from the cache.
        tickets = [engine.submit_ids(ids, prompt(adapter=name)) for ids, (_, name) in cases]
        for (ids, (model, name)), step in zip(cases, finish(engine, tickets), strict=True):
            assert step.adapter == name
            assert_agrees(model, ids, step)


def test_under_a_memory_limit_requests_wait_and_still_agree(tiny_model, engine_for):
    engine = engine_for(tiny_model(), cache_mb=1)
    room = 2**20 // engine.network.bytes_per_token
    cases = [ids for seed in range(12) for ids in branching(4, seed, stem=200)]
    steps = finish(engine, [engine.submit_ids(ids, prompt(max_tokens=40)) for ids in cases])
    assert engine.computed_tokens > 2 * room
    model = tiny.reference(tiny_model())
    for ids, step in zip(cases, steps, strict=True):
        assert_agrees(model, ids, step)


def test_a_seeded_reply_does_not_depend_on_its_batch(tiny_model, engine_for):
    prompts = [prompt(f"apple {n % 5}", temperature=1, top_p=0.9, seed=n) for n in range(40)]
    together = [step.token_ids for step in run(engine_for(tiny_model()), prompts)]
    engine = engine_for(tiny_model())
    assert together == [run(engine, [p])[0].token_ids for p in prompts]
    assert len(set(together)) == len(prompts)


def test_sampling_follows_the_models_probabilities(tiny_model, engine_for):
    engine, grammar = engine_for(tiny_model()), 'start: "a" | "b"'
    prompts = [prompt("red", temperature=1, grammar=grammar, seed=n) for n in range(600)]
    steps = [step for step in run(engine, prompts) if step.text == "a"]
    assert len(steps) / 600 == pytest.approx(math.exp(steps[0].logprobs[0]), abs=0.06)


def test_samples_of_one_prompt_share_its_prefill(tiny_model, engine_for):
    engine = engine_for(tiny_model())
    steps = run(
        engine, [prompt("dog " * 50, temperature=1, max_tokens=1, seed=n) for n in range(4)]
    )
    assert engine.computed_tokens == steps[0].prompt_tokens


def test_forced_tokens_need_no_model(tiny_model, engine_for):
    engine = engine_for(tiny_model())
    [step] = run(engine, [prompt("x", grammar='start: "red apple"')])
    assert (step.text, step.finish, engine.computed_tokens) == ("red apple", "stop", 0)


def test_a_cancelled_request_frees_its_place(tiny_model, engine_for):
    engine = engine_for(tiny_model())
    gone, kept = (engine.submit(prompt(text)) for text in ("cat", "dog"))
    engine.advance()
    engine.cancel(gone)
    assert finish(engine, [kept])[0].text == run(engine, [prompt("dog")])[0].text
    assert engine.advance() == []


def test_an_interrupted_pass_leaves_no_unfilled_slot(tiny_model, engine_for, monkeypatch):
    engine, ids = engine_for(tiny_model()), list(range(10, 40))
    ticket = engine.submit_ids(ids, prompt())

    def interrupted(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(engine.network, "logits", interrupted)
        engine.advance()
    assert_agrees(tiny.reference(tiny_model()), ids, finish(engine, [ticket])[0])


def test_given_text_is_scored_as_the_reference_scores_it(tiny_model, engine_for):
    engine, asked = engine_for(tiny_model()), prompt("what is red")
    ids = engine.chat.prompt_ids(asked.messages, ())
    reply = [*engine.chat.reply_ids("a cherry"), engine.chat.end_of_turn]
    logits = tiny.reference(tiny_model())(torch.tensor([ids + reply])).logits[0, len(ids) - 1 : -1]
    expected = logits.log_softmax(-1)[range(len(reply)), reply].tolist()
    assert engine.score(asked, "a cherry") == pytest.approx(expected, abs=1e-4)


def test_a_prompt_longer_than_the_context_ends_without_a_reply(tiny_model, engine_for):
    [step] = run(engine_for(tiny_model()), [prompt("z" * 3000)])
    assert (step.finish, step.text) == ("context", "")


def test_a_broken_grammar_is_an_input_error(tiny_model, engine_for):
    with pytest.raises(InputError, match="constraint"):
        engine_for(tiny_model()).submit(prompt(grammar="start: missing"))


def test_a_device_that_is_not_there_is_an_input_error(tiny_model, engine_for):
    with pytest.raises(InputError, match="no cuda:99 device"):
        engine_for(tiny_model(), device="cuda:99")


@pytest.mark.parametrize("architecture", ["llama", "qwen3", "gemma3_text"])
def test_bfloat16_runs_packed_and_is_another_executor(architecture, tiny_model, engine_for):
    folder = tiny_model(architecture)
    half, full = engine_for(folder, dtype="bfloat16"), engine_for(folder)
    assert half.network.packed
    assert half.identity != full.identity
    scores = [engine.score(prompt("red"), "apple") for engine in (half, full)]
    assert scores[0] == pytest.approx(scores[1], abs=0.1)
    cases, model = branching(8, 0, stem=120), tiny.reference(folder)
    steps = finish(half, [half.submit_ids(ids, prompt()) for ids in cases])
    for ids, step in zip(cases, steps, strict=True):
        logits = model(torch.tensor([[*ids, *step.token_ids]])).logits[0, len(ids) - 1 : -1]
        expected = logits.log_softmax(-1)[range(len(logits)), step.token_ids]
        assert step.logprobs == pytest.approx(expected.tolist(), abs=0.15)


def test_weights_are_held_in_16_bits_only_where_that_loses_nothing():
    exact = torch.randn(8, 8).bfloat16().float()
    if not Compact.can_hold(exact):
        pytest.skip("torch has no such kernel for this processor")
    torch.testing.assert_close(Compact(exact).weight, exact, rtol=0, atol=2**-24)
    assert not Compact.can_hold(exact + 1e-4)
    assert not Compact.can_hold(exact * 2**20)


@pytest.mark.parametrize("architecture", ["llama", "qwen3", "gemma3_text", "gpt2"])
def test_rows_under_one_long_prefix_give_the_references_logits(
    architecture, tiny_model, engine_for
):
    engine, model = engine_for(tiny_model(architecture)), tiny.reference(tiny_model(architecture))
    cases = [[*range(5, 105), *ids] for ids in branching(12, 1, stem=10)]
    for _ in range(2):
        steps = finish(engine, [engine.submit_ids(ids, prompt()) for ids in cases])
        for ids, step in zip(cases, steps, strict=True):
            assert_agrees(model, ids, step)
        cases = [[*ids, 7, 8, 9] for ids in cases]


@pytest.mark.parametrize("shape", [(40, 576), (576, 1024), (9, 700)])
def test_a_compact_matrix_multiplies_as_the_dense_one_does(shape):
    weight = torch.randn(shape).bfloat16().float()
    if not Compact.can_hold(weight):
        pytest.skip("torch has no such kernel for this processor")
    x, grad, matrix = torch.randn(5, shape[1]), torch.randn(5, shape[0]), Compact(weight)
    torch.testing.assert_close(matrix.forward(x), x @ weight.T, atol=1e-3, rtol=0)
    torch.testing.assert_close(matrix.backward(grad), grad @ weight, atol=1e-3, rtol=0)
