"""The e-process and the rule that stops a look, on seeded simulations."""

import itertools
import math

import numpy as np
import pytest

from pawl.core.verdicts import Paired
from pawl.gate import betting
from pawl.gate.clauses import stopping
from pawl.gate.contract import Contract
from pawl.gate.eval_set import EvalSet
from pawl.gate.evidence import Stopping
from pawl.gate.statistics import interval, paired_test
from tests.gate.paired_runs import task

CONTRACT = Contract(version=1)
UNITS = tuple(map(str, range(1000)))
# Each has a mean of exactly 0.
NO_GAIN = {
    "right or wrong": lambda chance, n: chance.choice([-1, 0, 1], n, p=[0.1, 0.8, 0.1]),
    "every answer differs": lambda chance, n: chance.choice([-1, 1], n),
    "graded": lambda chance, n: chance.uniform(-0.5, 0.5, n),
    "ruined on a few": lambda chance, n: np.where(chance.random(n) < 0.1, -0.9, 0.1),
    "two files that cancel": lambda chance, n: chance.permutation(
        [*(chance.random(n // 2) < 0.6) * 1, *(chance.random(n // 2) < 0.6) * -1]
    ),
}


def scores(gains):
    before = np.maximum(0, -np.asarray(gains, dtype=float))
    return Paired(units=UNITS[: len(gains)], before=before, after=before + gains)


def look(gains, alpha):
    """Whether a contest passes, and how many units it reads."""
    read, total = len(gains), len(gains)
    for count in stopping.checkpoints(total, is_baseline=False):
        if stopping.reason_to_stop(scores(gains[:count]), total, alpha, CONTRACT):
            read = count
            break
    result = stopping.test(scores(gains[:read]), alpha, Stopping(units=total))
    return result.verdict == "pass", read


@pytest.mark.parametrize("values", [(-1, 1), (-0.9, 0.1), (-0.05, 1)])
def test_with_no_gain_the_e_process_has_a_mean_of_one(values):
    low, high = values
    chance = {low: high / (high - low), high: -low / (high - low)}
    mean = sum(
        math.prod(map(chance.get, path)) * math.exp(betting.log_e_value(path))
        for path in itertools.product(values, repeat=7)
    )
    assert mean == pytest.approx(1)


@pytest.mark.slow
@pytest.mark.parametrize("kind", NO_GAIN)
def test_looking_every_few_tasks_keeps_the_level_of_the_e_process(kind):
    chance, alpha = np.random.default_rng(1), 0.1
    runs = (NO_GAIN[kind](chance, 300) for _ in range(500))
    ever = sum(
        any(betting.log_e_value(gains[:n]) >= -math.log(alpha) for n in range(5, 301, 5))
        for gains in runs
    )
    assert 0 < ever <= alpha * 500


@pytest.mark.slow
@pytest.mark.parametrize("kind", NO_GAIN)
def test_a_look_that_may_stop_keeps_its_level(kind):
    chance = np.random.default_rng(2)
    assert sum(look(NO_GAIN[kind](chance, 256), 0.2)[0] for _ in range(300)) <= 0.2 * 300


@pytest.mark.slow
def test_the_bounds_hold_where_the_reading_stops_at_its_most_flattering():
    chance, missed, outside = np.random.default_rng(3), 0, 0
    for _ in range(300):
        after = (chance.random(200) < 0.3) * 1.0
        lead = (after - 0.3).cumsum() / np.sqrt(np.arange(1, 201))
        read = after[: lead.argmax() + 1].tolist()
        missed += paired_test([0] * len(read), read, 0.05, anytime=True).low > 0.3
        outside += interval(read, 0.9, anytime=True)[0] > 0.3
    assert max(missed, outside) <= 0.05 * 300


def test_a_stop_for_a_gain_is_a_pass_and_its_bound_has_the_same_sign():
    for wins in range(30):
        paired = scores([1] * wins + [-1] * 2 + [0] * (126 - wins))
        result = stopping.test(paired, 0.025, Stopping(units=1000))
        stops = stopping.reason_to_stop(paired, 1000, 0.025, CONTRACT) == "gain"
        assert stops == (result.verdict == "pass") == (result.low > 0) == (wins >= 18)
        assert (result.test, result.alpha) == ("anytime", pytest.approx(0.0025))
    at_the_end = stopping.test(paired, 0.025, Stopping(units=128))
    assert (at_the_end.test, at_the_end.alpha) == ("exact", pytest.approx(0.0225))


def test_many_turns_of_few_conversations_do_not_stop_a_look():
    turns = {"before": [0] * 400, "after": [1] * 400}
    alone, grouped = UNITS[:400], [str(n // 100) for n in range(400)]
    contract = Contract(version=1, min_tasks=1)
    assert stopping.reason_to_stop(Paired(units=alone, **turns), 1000, 0.025, contract) == "gain"
    assert stopping.reason_to_stop(Paired(units=grouped, **turns), 1000, 0.025, contract) == ""


def test_a_score_that_only_the_candidate_lacks_counts_against_a_stop():
    def reason(last):
        paired = Paired(units=UNITS[:128], before=[0] * 12 + [1] * 116, after=[1] * 127 + [last])
        return stopping.reason_to_stop(paired, 1000, 0.025, CONTRACT)

    assert (reason(1), reason(None)) == ("gain", "")


def test_units_are_read_whole_in_an_order_that_owes_nothing_to_the_file_or_to_their_size():
    tasks = [
        task(f"turn {turn} of {n}", "yes").model_copy(update={"conversation": f"talk {n}"})
        for n in range(400)
        for turn in range(1 if n < 200 else 6)
    ]
    first = EvalSet.of(tasks).shuffled().first(100)
    backwards = EvalSet.of(tasks[::-1]).shuffled().first(100)
    assert first.fresh_units == backwards.fresh_units
    long = len({each.unit for each in first.tasks if int(each.unit.split()[1]) >= 200})
    assert 35 < long < 65 and len(first.tasks) == 100 + 5 * long
