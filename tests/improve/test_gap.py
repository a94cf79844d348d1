"""The gap's interval, and what each signal accepts."""

import random

import pytest

from pawl.core.episodes import Episode, Step
from pawl.core.messages import Call, assistant
from pawl.improve.self_checks import Observed, ask_for_numbers, confidence, majority, measure_gap
from tests.gate.paired_runs import task


def simulated(chance, tasks, accuracy, if_right, if_wrong, *, alike=0.8):
    """Most of a task's tries repeat its first, as a real model's do."""

    def one():
        right = chance.random() < accuracy
        return float(right), chance.random() < (if_right if right else if_wrong)

    for number in range(tasks):
        first = one()
        for _ in range(4):
            yield Observed(str(number), *(first if chance.random() < alike else one()))


def test_the_gap_is_the_accuracy_of_what_is_accepted_less_that_of_all():
    rows = [(1, True)] * 30 + [(0, True)] * 10 + [(1, False)] * 10 + [(0, False)] * 50
    found = measure_gap("s", (Observed(str(n), *row) for n, row in enumerate(rows)))
    assert (found.accuracy, found.accepted_accuracy, found.gap) == pytest.approx((0.4, 0.75, 0.35))
    assert 0.2 < found.low < found.gap < found.high < 0.5


@pytest.mark.parametrize("tasks", [20, 60])
@pytest.mark.parametrize(("accuracy", "accepts"), [(0.5, 0.5), (0.9, 0.1), (0.1, 0.9), (0.8, 0.03)])
def test_a_signal_that_knows_nothing_is_rarely_trusted(tasks, accuracy, accepts):
    chance = random.Random(tasks)
    runs = (simulated(chance, tasks, accuracy, accepts, accepts) for _ in range(400))
    assert sum(measure_gap("s", run).is_proven for run in runs) <= 0.04 * 400


def test_the_interval_holds_a_true_gap():
    chance, true = random.Random(0), 0.4 * 0.8 / (0.4 * 0.8 + 0.6 * 0.3) - 0.4
    found = [measure_gap("s", simulated(chance, 60, 0.4, 0.8, 0.3)) for _ in range(400)]
    assert sum(gap.low <= true <= gap.high for gap in found) >= 0.93 * 400
    assert sum(gap.is_proven for gap in found) >= 0.9 * 400


@pytest.mark.parametrize(
    "rows",
    [
        [(str(n), n % 2, True) for n in range(200)],
        [(str(n), n % 2, False) for n in range(200)],
        [(str(n), 1, n % 2 == 1) for n in range(200)],
        [(str(n % 5), n % 2, n % 2 == 1) for n in range(200)],
        [],
    ],
    ids=["accepts all", "accepts none", "all are right", "five tasks many times", "no answers"],
)
def test_what_proves_nothing(rows):
    assert not measure_gap("s", (Observed(*row) for row in rows)).is_proven


def said(answer, *logprobs, finish="stop"):
    step = Step(text="", logprobs=logprobs, finish=finish)
    answer = assistant(answer) if isinstance(answer, str) else assistant(calls=(answer,))
    return Episode(
        pair="", task="", seed=0, executor="", specialist="", steps=(step,), answer=answer
    )


def test_a_majority_is_half_of_the_tries_with_no_tie():
    call, turned = (Call(name="f", arguments=a) for a in ({"a": 1, "b": 2}, {"b": 2, "a": 1}))
    groups = [
        [said("Yes "), said("yes"), said("no"), said("maybe")],
        [said("a"), said("a"), said("b"), said("b")],
        [said(call), said("f"), said(turned), said(Call(name="f", arguments={"a": 1}))],
        [said("a", finish="length")] * 3 + [said("")],
    ]
    assert majority(groups) == [[1, 1, 0, 0], [0] * 4, [1, 0, 1, 0], [0] * 4]


def test_worked_answers_vote_with_their_results():
    worked = ["3 + 4 = 7, and 7 - 2 = 5.", "The answer is 5.00", "5 + 1 = 6", "I cannot say."]
    groups = [list(map(said, worked)), [said("No idea."), said("No idea.")]]
    assert majority(groups, by_result=True) == [[1, 1, 0, 0], [0, 0]]
    assert majority(groups) == [[0] * 4, [1, 1]]


@pytest.mark.parametrize(
    ("reference", "asks"),
    [
        ("12", True),
        ("3 + 4\n#### 7", True),
        (r"\boxed{5}", True),
        (r"\boxed{x+1}", False),
        ("Room 5", False),
    ],
)
def test_which_references_ask_for_a_number(reference, asks):
    assert ask_for_numbers([task("a", "3"), task("b", reference)]) == asks


def test_confidence_counts_neither_forced_tokens_nor_silence():
    groups = [[said("a", -0.1), said("b", 0, 0, 0, 0, -2)], [said("c", -0.5, -0.5), said("d")]]
    assert confidence(groups) == [[True, False], [False, False]]
