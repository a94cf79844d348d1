"""Sampling without replacement."""

import math
from collections import Counter

import pytest

from pawl.core.episodes import Step
from tests.engine.test_generation import prompt, run

WORDS = ["apple", "apples", "pear", "plum", "red cat", "red dog"]
LABELS = "start: " + " | ".join(f'"{word}"' for word in WORDS)
CODES = "start: /[012][345][67]/"


def one_by_one(engine, count, **fields):
    steps = []
    for seed in range(count):
        steps += run(engine, [prompt("red", seed=seed, avoid=tuple(steps), **fields)])
    return steps


@pytest.mark.parametrize("temperature", [0, 0.5, 1, 2])
def test_every_reply_comes_once_however_it_is_tokenised_and_then_the_end(
    temperature, tiny_model, engine_for
):
    engine = engine_for(tiny_model())
    *steps, last = one_by_one(engine, 7, temperature=temperature, top_p=0.5, grammar=LABELS)
    assert sorted(step.text for step in steps) == WORDS
    assert (last.finish, last.text, last.token_ids) == ("exhausted", "", ())


def test_what_is_left_keeps_its_proportions(tiny_model, engine_for):
    engine = engine_for(tiny_model())
    steps = one_by_one(engine, 18, grammar=CODES)
    chances = {step.text: math.exp(sum(step.logprobs)) for step in steps}
    assert sum(chances.values()) == pytest.approx(1, abs=1e-4)
    avoid, rest = tuple(steps[:7]), [step.text for step in steps[7:]]
    asked = [prompt("red", temperature=1, grammar=CODES, seed=n, avoid=avoid) for n in range(1500)]
    drawn = Counter(step.text for step in run(engine, asked))
    assert set(drawn) <= set(rest)
    for text in rest:
        share = chances[text] / sum(chances[other] for other in rest)
        assert drawn[text] / 1500 == pytest.approx(share, abs=3.5 * math.sqrt(share / 1500))


def test_greedy_tries_come_about_in_the_order_of_their_probability(tiny_model, engine_for):
    from scipy.stats import spearmanr

    steps = one_by_one(engine_for(tiny_model()), 18, grammar=CODES)
    assert spearmanr(range(18), [sum(step.logprobs) for step in steps]).statistic < -0.7


def test_free_text_is_new_and_keeps_the_models_own_logprobs(tiny_model, engine_for):
    engine = engine_for(tiny_model())
    first, second, third = one_by_one(engine, 3, max_tokens=4)
    assert len({first.text, second.text, third.text}) == 3
    shared = [a == b for a, b in zip(first.token_ids, second.token_ids, strict=True)].index(False)
    assert second.logprobs[:shared] == pytest.approx(first.logprobs[:shared], abs=1e-4)
    assert second.logprobs[shared] < first.logprobs[shared]


def test_a_reply_known_only_by_its_text_is_avoided_too(tiny_model, engine_for):
    engine = engine_for(tiny_model())
    avoid = tuple(Step(text=word) for word in WORDS[1:])
    [left, none] = run(
        engine,
        [prompt(grammar=LABELS, avoid=avoid), prompt(grammar='start: "pear"', avoid=avoid)],
    )
    assert (left.text, none.finish) == ("apple", "exhausted")


def test_a_further_try_costs_only_what_is_new(tiny_model, engine_for):
    engine, grammar = engine_for(tiny_model()), "start: /1[23]4[56]7[89]/"
    steps = one_by_one(engine, 7, grammar=grammar)
    before = engine.computed_tokens
    [last] = run(engine, [prompt("red", grammar=grammar, avoid=tuple(steps))])
    assert (len(last.text), engine.computed_tokens - before) == (6, 1)


def test_replies_written_under_a_wider_grammar_do_not_lead_out_of_this_one(tiny_model, engine_for):
    engine = engine_for(tiny_model())
    avoid = tuple(one_by_one(engine, 4, max_tokens=4))
    [step] = run(engine, [prompt("red", grammar=LABELS, avoid=avoid)])
    assert step.text in WORDS
