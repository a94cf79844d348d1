"""Looks, what they cost, and where fresh budget comes from."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pawl.core.errors import InputError
from pawl.gate.budget import Batch, next_look, next_spend, share_left
from pawl.gate.contract import Contract
from pawl.gate.statistics import smallest_gain
from pawl.project.sets import load_set
from pawl.store.events import ExposureEvent, LookEvent
from pawl.store.history import LedgerEntry
from tests.gate.paired_runs import task
from tests.scripted import amend, clause, stopping, write_csv


def looks_of(outcomes, spends):
    unread = {"asked": "", "evidence": "", "contract": "", "batches": [], "executors": {}}
    looks = (
        LookEvent(passed=passed, spend=spend, oldest=1, decided=True, whole=True, **unread)
        for passed, spend in zip(outcomes, spends, strict=False)
    )
    return [LedgerEntry(look, seq, "", (), {}, "") for seq, look in enumerate(looks, 1)]


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(st.floats(0.01, 1), min_size=6, max_size=6), st.randoms(use_true_random=False))
def test_over_all_histories_the_first_false_passes_cost_no_more_than_the_budget(spends, chance):
    """Whichever histories end on a candidate with no gain, their levels add up to one at most."""

    def risk(history):
        if len(history) == len(spends):
            return 0
        level = spends[len(history)] * share_left(0, looks_of(history, spends))
        no_gain = chance.random() < 0.5
        return risk([*history, False]) + (level if no_gain else risk([*history, True]))

    assert risk([]) <= 1 + 1e-9


def declining(outcomes):
    """The look that follows these outcomes on 1,000 tasks, under a new contract."""
    contract, spends = Contract(version=1, spend="declining"), []
    for count in range(len(outcomes)):
        spends.append(next_spend(0, looks_of(outcomes[:count], spends), contract))
    batch = Batch(0, "", [task(str(n), "yes") for n in range(1000)])
    return next_look([batch], looks_of(outcomes, spends), contract)


def test_a_declining_spend_lasts_through_many_refusals_and_begins_anew_after_a_pass():
    assert declining([]).alpha == 0.025
    assert (twentieth := declining([False] * 19)).alpha == pytest.approx(0.05 / (20 * 21))
    assert smallest_gain(twentieth.units, twentieth.alpha) == pytest.approx(0.065, abs=0.002)
    assert declining([False, False, True]).alpha == pytest.approx(0.05 / 12 / 2)
    assert declining([False] * 98) and not declining([False] * 99)
    assert declining([True] * 12) and not declining([True] * 13)


@pytest.mark.parametrize("given", ['"slowly"', "0", "1.5", "nan", '"0.5"'])
def test_a_spend_that_is_neither_declining_nor_a_share_is_refused(desk, given):
    with pytest.raises(InputError, match='spend: it must be "declining", or a number'):
        amend(desk.workspace, '"declining"', given)


def test_asking_again_gives_the_stored_verdict_and_spends_nothing(desk):
    pair = desk.prompt("Better", lambda n: n % 10 < 9)
    first = desk.workspace.gate(pair)
    desk.script.asked.clear()
    assert desk.workspace.gate(pair) == desk.workspace.release(pair) == first
    assert (first.verdict, first.alpha, first.budget_left) == ("pass", 0.025, 0.025)
    assert (desk.looks(), desk.script.asked, desk.workspace.resolve("live")) == (1, [], pair)


@pytest.mark.slow
def test_refusals_use_the_budget_up_and_fresh_tasks_bring_a_new_one(desk, tmp_path, notes):
    workspace, levels = desk.workspace, []
    amend(workspace, 'spend = "declining"', "")  # As a contract of 0.1.0 is stored.
    for n in itertools.count():
        verdict = workspace.gate(desk.prompt(f"Same{n}", desk.habits[""]), anyway=True)
        if verdict.basis != "sealed":
            break
        levels.append(verdict.alpha)
    assert levels == pytest.approx([0.03 * 0.4**n for n in range(7)])
    better = desk.prompt("Better", lambda n: True)
    spent = workspace.release(better)
    assert (spent.verdict, spent.basis, desk.looks()) == ("inconclusive", "dev", 7)
    assert "pawl tasks add" in clause(spent, "beats-live").reason
    fresh = [(str(n), ["even", "odd"][n % 2]) for n in range(5000, 5200)]
    assert workspace.add_tasks(write_csv(tmp_path / "more.csv", fresh))["sealed"] == 60
    verdict = workspace.release(better)
    assert (verdict.verdict, verdict.alpha, verdict.tasks) == ("pass", 0.03, 60)
    assert clause(verdict, "slice:file=1").comparison.n == 180
    assert workspace.verify() == []


@pytest.mark.slow
def test_a_gain_on_new_tasks_cannot_hide_a_loss_on_the_old(desk, tmp_path):
    fresh = [(str(n), ["even", "odd"][n % 2]) for n in range(5000, 7000)]
    desk.workspace.add_tasks(write_csv(tmp_path / "more.csv", fresh))
    verdict = desk.workspace.gate(desk.prompt("New", lambda n: n >= 5000 or n % 10 < 4))
    assert stopping(verdict) == {"slice:file=1": "fail"}


def test_nothing_is_spent_on_a_candidate_that_dev_shows_cannot_pass(desk):
    verdict = desk.workspace.gate(desk.prompt("Worse", lambda n: n % 10 < 2))
    assert (verdict.verdict, verdict.basis, desk.looks()) == ("fail", "dev", 0)
    assert desk.workspace.gate(verdict.pair, anyway=True).basis == "sealed"


def test_a_pair_against_itself_costs_nothing(desk):
    assert desk.workspace.gate("g0").verdict == "inconclusive"
    assert desk.workspace.gate("g0", no_worse_than=0.01).verdict == "pass"
    assert (desk.looks(), desk.script.asked) == (0, [])


@pytest.mark.slow
def test_one_look_at_the_whole_budget_is_handed_on_by_a_pass_and_lost_by_a_refusal(desk):
    amend(desk.workspace, 'spend = "declining"', "spend = 1")
    first = desk.workspace.release(desk.prompt("Better", lambda n: n % 10 < 8))
    second = desk.workspace.gate(desk.prompt("Same", lambda n: n % 10 < 8), anyway=True)
    assert (first.alpha, second.alpha, second.budget_left) == (0.05, 0.05, 0)
    assert desk.workspace.gate(desk.prompt("Best", lambda n: True)).basis == "dev"


@pytest.mark.slow
def test_an_inconclusive_verdict_says_how_many_more_tasks_it_needs(desk):
    pair = desk.prompt("Mixed", lambda n: n % 10 < 5 or n % 20 in (6, 7, 8))
    verdict = desk.workspace.gate(pair, anyway=True)
    assert verdict.verdict == "inconclusive"
    assert "more tasks" in clause(verdict, "beats-live").reason


def test_init_says_what_can_be_proven_and_what_to_do_with_too_few_tasks(start, notes):
    rows = [(str(n), ["even", "odd"][n % 2]) for n in range(100)]
    start(rows[:20], name="tiny")
    assert "too small to release anything" in notes.text and "--override" in notes.text
    start(rows, name="small")
    assert "can prove a gain of" in notes.text and "spend = 1" in notes.text


def test_a_pass_of_an_easier_question_hands_nothing_on(desk):
    amend(desk.workspace, 'spend = "declining"', "spend = 1")
    verdict = desk.workspace.gate(desk.prompt("Same", desk.habits[""]), no_worse_than=0.9)
    assert (verdict.verdict, verdict.budget_left, desk.workspace.verify()) == ("pass", 0, [])


@pytest.mark.parametrize(("lost", "verdict"), [(3, "inconclusive"), (30, "invalid")])
@pytest.mark.slow
def test_tasks_on_which_only_the_candidate_gets_no_score_never_help_it(
    start, script, tmp_path, notes, lost, verdict
):
    (tmp_path / "check.py").write_text("def check(answer, target):\n    return int(answer) == 1\n")
    rows = (f"{n},free text {n}" for n in range(1000, 1600))
    (tmp_path / "rows.csv").write_text("input,target\n" + "\n".join(rows))
    workspace = start(tmp_path / "rows.csv", checker=f"{tmp_path / 'check.py'}:check")
    sealed = [task.request.user_text() for task in load_set(workspace._store, "sealed")]

    def reply(prompt):
        asked, is_new = prompt.messages[-1].content, prompt.messages[0].content == "New"
        return (
            "unreadable"
            if is_new and asked in sealed[-lost:]
            else str(int(is_new or asked not in sealed[:6]))
        )

    script.reply = reply
    (workspace.path / "harness" / "prompt.md").write_text("New\n")
    assert workspace.gate(workspace.commit(), anyway=True).verdict == verdict
    assert len(workspace._store.history.looks()) == 1
    assert f"no score on {lost} tasks" in notes.text
    assert workspace.verify() == []


@pytest.mark.slow
def test_eval_of_the_live_pair_on_sealed_tasks_is_free_and_leaves_the_loop_nothing(desk, tmp_path):
    workspace = desk.workspace
    workspace.eval(write_csv(tmp_path / "other.csv", [("7", "odd"), ("8", "even")]))
    assert workspace.eval(tmp_path / "data.csv").n == 600
    assert workspace._gate().outlook().alpha == pytest.approx(0.025)
    [entry] = workspace._store.history.entries(ExposureEvent)
    assert (entry.event.tasks, workspace.verify()) == (180, [])
    desk.script.asked.clear()
    workspace._runtime.runner("episodes").run(
        entry.event.pair, load_set(workspace._store, "sealed"), ""
    )
    assert len(desk.script.asked) == 180
