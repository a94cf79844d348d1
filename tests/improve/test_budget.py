"""Limits are kept or refused, stages keep their shares, and the estimate is of the work done."""

import itertools
import json
import re
import time
from dataclasses import replace

import pytest

from benchmarks import budgets
from benchmarks.budgets import CASES, Case
from pawl import Workspace
from pawl.core.errors import InputError
from pawl.gate.gate import Gate
from pawl.improve import stages
from pawl.improve.budget import UNLIMITED, Budget, Deadline, Timing
from pawl.improve.gate_cost import GateCost, PairCost, SealedInfo
from pawl.pipeline import generation
from tests.scripted import parity_rows

# With this margin a stage may end on one more episode, or half a step of training.
SHARES = {"timing": 0.05, "discover": 0.08, "audit": 0.03, "search": 0.10, "select": 0.04}
AGENT = Case({"budget": 1080}, step=0.4, is_agent=True, settings="tasks = 100")


@pytest.fixture
def run(tmp_path):
    folders = (tmp_path / str(n) for n in itertools.count())
    return lambda case: budgets.run(case, next(folders))


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        CASES["slow checker"],
        AGENT,
        replace(AGENT, interruptions=(100, 250, 340, 500)),
        replace(AGENT, step=0.2, opening=1, settings=""),
    ],
    ids=["slow checker", "agent", "resumed", "slow to open"],
)
def test_a_budget_in_time_is_kept_and_leaves_room_to_train_and_to_gate(run, case):
    outcome, budget = run(case), case.asked["budget"]
    assert 0.8 * budget < outcome.seconds < 1.05 * budget
    first_replays = {"audit": 64 * case.opening}  # They run even when the time is up.
    assert {
        s: outcome.by_stage[s]
        for s, share in SHARES.items()
        if outcome.by_stage.get(s, 0) > max(share * budget, first_replays.get(s, 0))
    } == {}
    assert outcome.by_stage["attempt"] < 0.35 * budget
    assert outcome.by_stage["train"] > 0.15 * budget and outcome.verdicts == ["pass"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["slow endpoint", "agent, grpo", "long episodes, no gate"])
def test_a_budget_in_time_is_used_to_within_a_tenth(run, name):
    outcome = run(case := CASES[name])
    assert outcome.seconds == pytest.approx(case.asked["budget"], rel=0.1)
    assert outcome.by_stage["timing"] < 0.1 * outcome.seconds


@pytest.mark.slow
def test_no_more_tasks_are_drawn_than_could_be_attempted(run):
    outcome = run(replace(AGENT, settings="", asked={"budget": 600, "skip": "search,train,gate"}))
    drawn = int(re.search(r"made: (\d+) from the task generator", outcome.notes)[1])
    episode = 7 * AGENT.step
    assert 0 < drawn <= 0.35 * 600 / episode + 16


@pytest.mark.slow
def test_long_episodes_keep_to_a_budget_of_tokens_and_are_trained_on(run):
    outcome = run(replace(AGENT, asked={"tokens": 50_000, "skip": "gate"}))
    assert sum(outcome.by_stage.values()) == pytest.approx(50_000, rel=0.05)
    assert outcome.by_stage["timing"] < 2500 and outcome.by_stage["search"] < 5000
    assert outcome.trained


@pytest.mark.parametrize("checks", [24, 40])
def test_few_calls_of_the_checker_are_not_overrun(start, script, tmp_path, checks):
    (tmp_path / "check.py").write_text(
        "from pathlib import Path\n\n"
        "def check(answer, target):\n"
        "    with Path(__file__).with_name('calls').open('a') as calls:\n"
        "        calls.write('.')\n"
        "    return answer == target\n"
    )
    script.answers = dict(rows := parity_rows(200))
    workspace = start(rows, teach=4, checker=f"{tmp_path / 'check.py'}:check")
    (tmp_path / "calls").write_text("")
    workspace.improve(checks=checks, skip="gate")
    assert checks / 2 < len((tmp_path / "calls").read_text()) <= 1.1 * checks and script.taught


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "flag", "unit", "patience"),
    [
        (replace(AGENT, step=2, asked={"budget": 720}), "budget", 60, 45),
        (Case({"budget": 60, "generations": 2}, step=0.5, rows=400), "budget", 60, 3),
        (replace(AGENT, asked={"tokens": 3000}), "tokens", 1000, 30),
        (Case({"checks": 30, "generations": 2}, rows=400), "checks", 1, 0),
    ],
    ids=["long episodes", "generations", "tokens", "checks"],
)
def test_a_limit_too_small_is_refused_at_once_and_the_one_suggested_is_kept(
    run, case, flag, unit, patience
):
    refused = run(case)
    assert refused.seconds <= patience and "Generation 1" not in refused.notes
    enough = unit * int(re.search(rf"too small.*Give --{flag} (\d+)", refused.refusal)[1])
    outcome = run(replace(case, asked=case.asked | {flag: enough}))
    assert outcome.verdicts and (flag != "budget" or outcome.seconds < 1.1 * enough)


@pytest.mark.slow
def test_timings_of_a_busier_machine_do_not_refuse_a_budget(tmp_path):
    with (
        budgets.simulated(Case({}, step=5, rows=400), tmp_path) as model,
        Workspace(tmp_path / "work") as workspace,
    ):
        with pytest.raises(InputError, match="too small"):
            workspace.improve(budget=120)
        assert not workspace.status().interrupted
        model.case = replace(model.case, step=0.1)
        assert workspace.improve(budget=120)[0].released


@pytest.mark.slow
def test_a_gate_that_would_overrun_the_budget_is_left_for_later(run, monkeypatch):
    size = budgets.SimulatedModel._size
    monkeypatch.setattr(
        budgets.SimulatedModel, "_size", lambda self, p: size(self, p) * (12 if p.adapter else 1)
    )
    outcome = run(Case({"budget": 120, "skip": "search"}, step=0.2, rows=400))
    assert outcome.seconds < 132 and outcome.verdicts == [None]
    assert "no time left for the gate. `pawl release" in outcome.notes


@pytest.mark.slow
def test_the_loop_reads_the_same_clock_however_long_the_gate_took(run, monkeypatch):
    choose, discover, read = Gate.choose, stages.discover, []

    def reading(run):
        read.append(
            (run.budget.total, run.budget.deadline.at, run.budget.now(), run.start.used.seconds)
        )
        return discover(run)

    def taking(seconds):
        def slow(gate, *offer):
            time.monotonic.spend(seconds)
            return choose(gate, *offer)

        monkeypatch.setattr(Gate, "choose", slow)
        return run(Case({"budget": 120, "generations": 2, "skip": "search"}, rows=400)).seconds

    monkeypatch.setattr(stages, "discover", reading)
    assert taking(50) >= taking(0) + 50
    assert read[1] == pytest.approx(read[3])


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        Case({"skip": "attempt,search,gate"}, rows=400),
        Case({"skip": "train,search"}, rows=400, check=1),
        Case({"tokens": 20_000, "skip": "gate"}, rows=400),
    ],
    ids=["skipped stages", "slow checker", "tokens"],
)
def test_the_estimate_is_of_the_work_that_is_done(run, case):
    outcome = run(case)
    assert 0.6 < outcome.estimate / outcome.seconds < 1.7


def test_something_is_said_before_the_tasks_are_read_or_the_model_is_loaded(
    start, script, notes, monkeypatch
):
    def stop(runtime):
        raise KeyboardInterrupt

    workspace, notes.text = start(parity_rows(40)), ""
    monkeypatch.setattr("pawl.online.ingest.ingest_feedback", stop)
    with pytest.raises(KeyboardInterrupt):
        workspace.improve()
    assert notes.text.startswith("Reading the tasks") and not script.asked


def test_batches_end_by_the_deadline_when_tasks_cost_more_than_was_expected():
    now, sizes = [0.0], []
    for some in Deadline(lambda: now[0], 100, pace=1).batches(range(500), 32):
        now[0] += 3 * len(some)
        sizes.append(len(some))
    assert sizes == [32, 1]


def test_a_gate_that_needs_more_than_its_share_shrinks_the_stages_alike():
    endless = Deadline(lambda: 0, UNLIMITED)
    budget = Budget(1000, "seconds", Deadline(lambda: 0, 1000), endless, SealedInfo())
    assert budget.share(0.1).left == 100
    assert budget.paced(Timing(gate=555)).share(0.1).left == pytest.approx(50)


def test_the_gate_pays_for_its_guards_and_not_for_what_a_pair_has_run():
    pairs = [PairCost(1, dev_done=64, is_live=True), PairCost(2, dev_done=16)]
    cost = GateCost(pairs, 64, SealedInfo(tasks=500, done=50))
    assert cost.seconds(10) == 2 * 10
    assert cost.seconds(100) == 50 + 2 * (100 + 25 - 16)
    assert cost.tasks_within(268, fewest=30, most=500) == 100
    assert cost.tasks_within(0, fewest=30, most=500) == 30
    assert cost.tasks_within(UNLIMITED, fewest=30, most=500) == 500
    guarded = SealedInfo(tasks=500, older=900, repeats=2, probes=7, pinned=[5], pinned_tasks=64)
    assert GateCost(pairs, 0, guarded).seconds(100) == 3 * 2 * 150 + 5 * 2 * 64 + 3 * 7


def test_a_specialist_keeps_its_reserve_while_it_waits_but_not_past_the_whole_budget():
    now = [10.0]

    def until(at):
        checks = Deadline(lambda: 0, UNLIMITED)
        return Budget(at, "seconds", Deadline(lambda: now[0], at), checks, SealedInfo())

    own, whole = until(100), until(300)
    pause = own.pause(seconds=70, tokens=0)
    now[0] = 250
    assert (own.deadline.left, own.after(pause, whole).deadline.left) == (0, 20)
    now[0] = 295
    assert own.after(pause, whole).deadline.left == 5


@pytest.mark.slow
def test_the_gates_time_counts_classes_that_dev_alone_would_not_show(
    start, script, tmp_path, monkeypatch
):
    rows = [
        {"text": str(n), "answer": {"city": f"city {n % 99}", "id": n}} for n in range(1000, 1700)
    ]
    (file := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    found, timed = [], generation.timed_sealed_info

    def noted(*given):
        found.append(timed(*given))
        return found[-1]

    monkeypatch.setattr(generation, "timed_sealed_info", noted)
    script.reply = lambda _: "{}"
    start(file).improve(budget="10m", skip=["discover", "attempt", "search", "train"])
    assert len(found[0].class_shares) > 90
