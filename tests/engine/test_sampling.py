"""Sampling a batch at once, against sampling row by row. It runs on a GPU where there is one."""

import numpy as np
import pytest
import torch

from pawl.engine import batch_sampling
from pawl.engine.batch_sampling import choose_at_once
from pawl.engine.sampling import TokenDraw, choose_by_row
from tests.engine.test_avoiding import LABELS, one_by_one
from tests.engine.test_generation import prompt, run

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def any_draw(chance, tokens, constrained):
    allowed = None
    if constrained:
        allowed = np.sort(chance.choice(tokens, chance.choice([1, 2, 30, 700]), replace=False))
    taken = chance.choice(tokens if allowed is None else allowed, chance.integers(3)).tolist()
    taken += [1999] * chance.integers(2)  # Perhaps no column at all.
    temperature, top_p = chance.choice([0, 0.05, 0.7, 1, 2]), chance.choice([1e-9, 0.5, 0.9, 1])
    points = tuple(chance.random(2)) if temperature else ()
    return TokenDraw(allowed, taken, float(temperature), float(top_p), points)


@pytest.mark.parametrize("seed", range(8))
def test_a_batch_gives_each_row_the_token_that_it_gets_alone(seed):
    chance, few = np.random.default_rng(seed), seed % 2
    tokens = np.sort(chance.choice(2000, 900, replace=False)) if few else np.arange(2000)
    draws = [any_draw(chance, tokens, few or chance.random() < 0.5) for _ in range(100)]
    logits = torch.from_numpy(3 * chance.standard_normal((100, 2000), np.float32))
    logits = logits.bfloat16() if seed % 4 > 1 else logits  # With ties, as in 16 bits.
    expected = choose_by_row(logits.float().numpy(), None, draws)
    found = choose_at_once(logits[:, tokens].to(DEVICE), tokens if few else None, draws)
    assert None in expected
    assert found == [choice and pytest.approx(choice, abs=1e-5) for choice in expected]


@pytest.mark.parametrize("point", [0.0, 1 - 2**-53])
def test_the_ends_of_the_random_range_give_allowed_tokens(point):
    draw = TokenDraw(np.arange(300, 900), [300, 899], 1.0, 1.0, (point, point))
    [choice] = choose_at_once(torch.zeros(1, 1000, device=DEVICE), None, [draw])
    assert choice.token == (898 if point else 301)


def test_top_p_keeps_the_fewest_tokens_that_reach_it():
    logits = np.log(np.array([[0.05, 0.5, 1e-6, 0.15, 0.3]] * 95, np.float32))
    draws = [TokenDraw(None, [], 1.0, 0.9, (0.5, (n + 0.5) / 95)) for n in range(95)]
    tokens = [choice.token for choice in choose_by_row(logits, None, draws)]
    assert tokens == [1] * 50 + [3] * 15 + [4] * 30


def test_the_engine_writes_the_same_replies_either_way(tiny_model, engine_for, monkeypatch):
    def by_row(logits, *rest):
        return choose_by_row(logits.cpu().numpy(), *rest)

    written, fields = [], {"temperature": 1, "top_p": 0.9}
    for choose in (by_row, choose_at_once):
        monkeypatch.setattr(batch_sampling, "choose", choose)
        engine = engine_for(tiny_model())
        steps = run(engine, [prompt("red", seed=n, **fields) for n in range(8)])
        steps += one_by_one(engine, 7, grammar=LABELS, **fields)
        written.append([(step.token_ids, step.finish) for step in steps])
    assert written[0] == written[1]


def test_a_pass_that_fails_uses_up_no_random_numbers(tiny_model, engine_for, monkeypatch):
    engine, asked = engine_for(tiny_model()), [prompt("red", temperature=1, seed=3)]
    [expected] = run(engine, asked)
    choose, failures = batch_sampling.choose, [torch.OutOfMemoryError]

    def failing(*given):
        if failures:
            raise failures.pop()
        return choose(*given)

    monkeypatch.setattr(batch_sampling, "choose", failing)
    assert run(engine, asked)[0].token_ids == expected.token_ids
    assert not failures
