import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pawl.core.errors import InputError
from pawl.gate import sign_test
from pawl.gate.statistics import compare, interval, smallest_gain, tasks_needed


def binary(better, worse, n):
    same = [1] * (n - better - worse)
    return [0] * better + [1] * worse + same, [1] * better + [0] * worse + same


def pass_rate(draw, runs):
    random = np.random.default_rng(0)
    return np.mean([compare(*draw(random)).verdict == "pass" for _ in range(runs)])


def right_or_wrong(n, gain, differing):
    shares = [(differing + gain) / 2, (differing - gain) / 2, 1 - differing]
    return lambda random: binary(*random.multinomial(n, shares)[:2], n)


def test_right_or_wrong_scores_get_the_exact_test():
    result = compare(*binary(12, 3, 40))
    assert (result.verdict, result.test, result.better, result.worse) == ("pass", "exact", 12, 3)
    assert result.p_value == pytest.approx(sum(math.comb(15, k) for k in range(12, 16)) / 2**15)
    assert (result.n, result.before, result.after, result.gain) == (40, 0.7, 0.925, 0.225)


@pytest.mark.parametrize(
    ("better", "worse", "verdict"), [(5, 0, "pass"), (4, 0, "inconclusive"), (0, 5, "fail")]
)
def test_five_tasks_are_the_fewest_that_prove_anything(better, worse, verdict):
    assert compare(*binary(better, worse, 5)).verdict == verdict


@pytest.mark.parametrize("scores", [[1], [0, 1] * 50, [0.3] * 100])
def test_identical_scores_are_inconclusive(scores):
    result = compare(scores, scores)
    assert (result.verdict, result.p_value) == ("inconclusive", 1)
    assert result.low < 0 < result.high
    assert tasks_needed(result) is None


def test_five_points_on_a_thousand_tasks_pass():
    assert sign_test.power(1000, 0.05, 0.2, 0.05) > 0.96
    assert pass_rate(right_or_wrong(1000, 0.05, 0.2), 150) >= 0.93


@pytest.mark.parametrize("differing", [0.2, 1])
def test_thirty_tasks_keep_the_error_rate(differing):
    assert sign_test.power(30, 0, differing, 0.05) <= 0.05
    assert pass_rate(right_or_wrong(30, 0, differing), 2000) <= 0.056


@pytest.mark.parametrize(("n", "step"), [(30, 0.02), (30, 0.11), (100, 0.02), (300, 0.05)])
def test_slightly_better_on_most_and_ruined_on_a_few_is_no_gain(n, step):
    def draw(random):
        return [1 - step] * n, np.where(random.random(n) < step, 0.0, 1.0)

    assert pass_rate(draw, 600) <= 0.05


def test_the_bet_spends_no_more_than_alpha_on_any_two_valued_gain():
    n = 20
    for up in (0.1, 0.165, 0.3, 0.6, 0.9):
        passes = [
            compare([0] * k + [1] * (n - k), [up] * k + [0] * (n - k)).verdict == "pass"
            for k in range(n + 1)
        ]
        rate = 1 / (1 + up)
        error = sum(math.comb(n, k) * rate**k * (1 - rate) ** (n - k) for k in np.where(passes)[0])
        assert error <= 0.05


@pytest.mark.parametrize(("n", "gain", "spread"), [(150, 0.1, 0.2), (600, 0.03, 0.08)])
def test_usual_gains_in_prose_pass(n, gain, spread):
    def draw(random):
        return [0.4] * n, np.clip(random.normal(0.4 + gain, spread, n), 0, 1)

    assert pass_rate(draw, 100) >= 0.98


def test_the_exact_bound_covers_every_true_gain():
    n = 16
    outcomes = [(b, w) for b in range(n + 1) for w in range(n + 1 - b)]
    lows = np.array([compare(*binary(b, w, n)).low for b, w in outcomes])
    ways = np.array([math.comb(n, b) * math.comb(n - b, w) for b, w in outcomes])
    b, w = np.array(outcomes).T
    for up in range(101):
        for down in range(101 - up):
            chances = ways * (up / 100) ** b * (down / 100) ** w
            chances *= ((100 - up - down) / 100) ** (n - b - w)
            assert chances[lows > (up - down) / 100].sum() <= 0.05


def pairs_of(score):
    return st.lists(st.tuples(score, score), min_size=1, max_size=40)


@settings(derandomize=True, deadline=None, max_examples=80)
@given(
    pairs_of(st.floats(0, 1)) | pairs_of(st.sampled_from([0, 1])),
    st.sampled_from([1e-9, 0.05, 0.3]),
    st.integers(1, 20),
)
def test_bounds_agree_with_the_verdict_in_any_order(pairs, alpha, copies):
    before, after = zip(*pairs * copies, strict=True)
    result = compare(before, after, alpha)
    assert -1 <= result.low <= result.gain <= result.high <= 1
    assert (result.low > 0) == (result.verdict == "pass") == (result.p_value <= alpha)
    assert (result.high < 0) == (result.verdict == "fail")
    assert compare(before[::-1], after[::-1], alpha) == result
    assert compare(after, before, alpha).low == -result.high


def test_numbers_of_any_type_are_read():
    expected = compare([0.0, 0.5], [1.0, 1.0])
    assert compare((False, Fraction(1, 2)), np.array([True, True])) == expected


@pytest.mark.parametrize(
    "before",
    [[], [1], [0, math.nan], [0, 1.5], [-0.1, 0], [0, None], ["0", "1"], "01", None, {0: 1, 1: 1}],
)
def test_bad_scores_are_refused(before):
    with pytest.raises(InputError, match="before"):
        compare(before, [0, 1])


@pytest.mark.parametrize("alpha", [0, 0.95, -1, math.nan, "0.05", None])
def test_bad_alpha_is_refused(alpha):
    with pytest.raises(InputError, match="alpha"):
        compare([0], [1], alpha)


def test_interval_of_right_or_wrong_is_clopper_pearson():
    from scipy.stats import binomtest

    for right in (0, 7, 20):
        expected = binomtest(right, 20).proportion_ci(0.9)
        assert interval([1] * right + [0] * (20 - right), 0.9) == pytest.approx(tuple(expected))
    with pytest.raises(InputError, match="confidence"):
        interval([1], 95)


def test_interval_covers_a_skewed_mean():
    random = np.random.default_rng(0)
    bounds = [interval(random.beta(0.2, 1.8, 40)) for _ in range(300)]
    assert np.mean([low <= 0.1 <= high for low, high in bounds]) >= 0.95
    assert np.mean([high - low for low, high in bounds]) < 0.2


@pytest.mark.slow
def test_smallest_gain_passes_four_times_in_five():
    assert smallest_gain(0, 0.05) is smallest_gain(4, 0.05) is None
    assert smallest_gain(5, 0.05) == pytest.approx(0.8**0.2, abs=1e-4)
    gain = smallest_gain(30, 0.05)
    assert gain > 0.2
    assert pass_rate(right_or_wrong(30, gain, gain), 1500) == pytest.approx(0.8, abs=0.04)
    assert smallest_gain(10**6, 0.05) == pytest.approx(2.486 * math.sqrt(0.2 / 10**6), rel=0.01)


def test_tasks_needed_would_prove_the_gain():
    needed = tasks_needed(compare(*binary(12, 8, 100)))
    assert sign_test.power(needed, 0.04, 0.2, 0.05) == pytest.approx(0.8, abs=0.02)
    before, after = [0.5] * 20, [0.3, 0.8] * 10
    result = compare(before, after)
    copies = math.ceil(tasks_needed(result) / 20)
    assert result.verdict == "inconclusive"
    assert compare(before * copies, after * copies).verdict == "pass"
    assert compare(before * (copies // 3), after * (copies // 3)).verdict == "inconclusive"
    assert tasks_needed(compare(after, before)) is None


@pytest.mark.parametrize(
    ("tasks", "lost", "verdict"), [(59, 0, "pass"), (58, 0, "inconclusive"), (100, 12, "fail")]
)
def test_compare_proves_a_margin(tasks, lost, verdict):
    before, after = [1] * tasks, [0] * lost + [1] * (tasks - lost)
    result = compare(before, after, no_worse_than=0.05)
    assert (result.verdict, result.no_worse_than) == (verdict, 0.05)
    with pytest.raises(InputError, match="the margin is 5"):
        compare(before, after, no_worse_than=5)
