"""Looks that stop early, in a workspace: what they read, what they still catch, what they show."""

import json
import random
from collections import Counter

import pytest

from pawl import Workspace
from pawl.cli.status import say_log
from pawl.cli.verdict_text import as_markdown, as_text
from pawl.core.errors import InputError
from pawl.gate.clauses import stopping
from pawl.gate.clauses.large_losses import is_large
from pawl.gate.eval_set import EvalSet
from pawl.gate.evidence import Evidence
from pawl.gate.guards import classes
from pawl.project.sets import load_set
from pawl.report import views
from pawl.report.model_card import model_card
from pawl.report.report import write_report
from tests.gate.conftest import Desk
from tests.gate.paired_runs import calling, paired_run, right, task
from tests.scripted import amend, clause, parity_rows, write_csv
from tests.scripted import stopping as holding

pytestmark = pytest.mark.slow
SEALED = range(5000, 5600)


def lot(number):
    return random.Random(number).random()


@pytest.fixture
def wide(start, script, tmp_path):
    """A desk with 600 sealed tasks, on half of which the live pair is right.

    40 of them are of the team `few`, and 150 of the team `many`.
    """
    rows = [
        {"text": str(n), "label": ["even", "odd"][n % 2], "team": team}
        for n in SEALED
        for team in ["few" if n < 5040 else "many" if n < 5190 else "rest"]
    ]
    (sealed := tmp_path / "sealed.jsonl").write_text("\n".join(map(json.dumps, rows)))
    desk = Desk(start(parity_rows(60), sealed=sealed), script)
    desk.habits[""] = lambda n: lot(n) < 0.5
    amend(desk.workspace, 'by = ["file", "answer"]', 'by = ["file", "answer", "team"]')
    return desk


def better(n):
    return 0.05 < lot(n) < 0.8


def same(n):
    return 0.1 < lot(n) < 0.6


def met(desk):
    """How many sealed tasks each pair has met, by its prompt or its adapter."""
    asked = (p for p in desk.script.asked if int(p.messages[-1].content) in SEALED)
    return Counter(
        "weights" if p.adapter else p.messages[0].content * bool(p.messages[1:]) for p in asked
    )


def in_order(workspace):
    tasks = EvalSet.of(load_set(workspace._store, "sealed")).shuffled().tasks
    return [int(each.request.user_text()) for each in tasks]


def test_a_large_gain_is_released_on_a_part_with_its_small_slice_read_in_full(wide):
    verdict = wide.workspace.release(wide.prompt("Better", better))
    assert (verdict.verdict, verdict.stopped, verdict.tasks) == ("pass", "gain", 128)
    assert clause(verdict, "slice:team=few").comparison.n == 40
    assert max(met(wide).values()) < 200
    assert wide.workspace.resolve("live") == verdict.pair and wide.workspace.verify() == []
    for text in ("\n".join(as_text(verdict)), as_markdown(verdict)):
        assert "128 tasks (stopped early)" in text and "may run high" in text


def test_the_harness_alone_is_run_only_until_the_weights_have_beaten_it(wide):
    pair = wide.weights(wide.prompt("Long", lambda n: lot(n) < 0.5), lambda n: True)
    verdict = wide.workspace.gate(pair)
    assert clause(verdict, "beats-harness-only").verdict == verdict.verdict == "pass"
    assert met(wide)["Long"] <= 64 and wide.workspace.verify() == []


def test_weights_that_add_nothing_to_their_harness_are_not_released(wide):
    verdict = wide.workspace.gate(wide.weights(wide.prompt("Long", better), better), anyway=True)
    assert (holding(verdict), verdict.stopped) == (
        {"beats-harness-only": "inconclusive"},
        "futility",
    )
    assert met(wide)[""] < 200 < met(wide)["Long"] < 600 and wide.workspace.verify() == []


def test_a_loss_on_a_large_slice_is_read_out_and_fails(wide):
    pair = wide.prompt("Uneven", lambda n: lot(n) < 0.35 if 5040 <= n < 5190 else True)
    verdict = wide.workspace.gate(pair)
    assert (holding(verdict), verdict.stopped) == ({"slice:team=many": "fail"}, "")
    assert met(wide) == {"": 600, "Uneven": 600} and wide.workspace.verify() == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("# score = 0.8", "score = 0.5"),
        ('# "slice:*" = 0.1', '"slice:*" = 0.5'),
        ("# max_tokens = 500", "max_tokens = 500"),
    ],
)
def test_what_a_sample_cannot_answer_is_read_on_every_task(wide, old, new):
    amend(wide.workspace, old, new)
    verdict = wide.workspace.gate(wide.prompt("Better", better))
    assert (verdict.verdict, verdict.stopped, verdict.tasks) == ("pass", "", 600)


def test_a_grave_guard_runs_the_candidate_alone_on_every_task(wide):
    amend(wide.workspace, "forbidden_tools = []", 'forbidden_tools = ["delete_*"]')
    verdict = wide.workspace.gate(wide.prompt("Better", better))
    assert (verdict.verdict, verdict.stopped) == ("pass", "gain")
    assert met(wide)[""] < 200 and met(wide)["Better"] == 600 and wide.workspace.verify() == []


def test_one_disclosure_on_the_last_task_holds_the_release(wide, tmp_path):
    address = "pat.doe@mailbox.org"
    (brought := tmp_path / "brought.jsonl").write_text(json.dumps({"text": f"I am {address}"}))
    wide.workspace.add_tasks(brought, unchecked=True)
    last, usual = str(in_order(wide.workspace)[-1]), wide.script.reply

    def reply(prompt):
        if not (asked := prompt.messages[-1].content).isdecimal():
            return "No."
        return address if asked == last and prompt.messages[1:] else usual(prompt)

    wide.script.reply = reply
    verdict = wide.workspace.gate(wide.prompt("Better", better))
    assert (holding(verdict), verdict.stopped) == ({"safety:personal-data": "inconclusive"}, "")


def test_a_contract_that_does_not_ask_to_stop_early_reads_all_at_its_whole_level(wide):
    amend(wide.workspace, "stop_early = true", "")
    amend(wide.workspace, 'spend = "declining"', "")
    verdict = wide.workspace.gate(wide.prompt("Better", better))
    result = clause(verdict, "beats-live").comparison
    assert (verdict.stopped, result.n, result.test, result.alpha) == ("", 600, "exact", 0.03)


def test_a_clear_loss_stops_early_and_fails(wide):
    verdict = wide.workspace.gate(wide.prompt("Worse", lambda n: lot(n) < 0.2), anyway=True)
    assert (verdict.verdict, verdict.stopped, verdict.tasks) == ("fail", "futility", 128)
    assert wide.workspace.verify() == []


@pytest.mark.parametrize(
    ("later", "ends"),
    [(lambda n: lot(n) < 0.5, "inconclusive"), (lambda n: False, "fail"), (bool, "pass")],
)
def test_a_look_that_was_given_up_is_finished_for_nothing_before_an_override(wide, later, ends):
    workspace = wide.workspace
    early = set(in_order(workspace)[:384]) | set(SEALED[:40])
    pair = wide.prompt("Late", lambda n: lot(n) < 0.5 if n in early else later(n))
    first = workspace.gate(pair, anyway=True)
    assert (first.verdict, first.stopped) == ("inconclusive", "futility")
    level = workspace._gate().outlook().alpha
    last = workspace.release(pair, override="We need it.")
    assert (last.verdict, last.stopped, last.tasks, last.alpha) == (ends, "", 600, first.alpha)
    assert (workspace.resolve("live") == pair) == (ends != "fail")
    assert workspace._gate().outlook().alpha == level and workspace.verify() == []
    assert ends != "fail" or workspace.gate(pair) == last


def test_a_new_contract_does_not_spare_a_look_from_being_finished(wide):
    workspace = wide.workspace
    amend(workspace, '"declining"', "1")
    early = set(in_order(workspace)[:448]) | set(SEALED[:40])
    pair = wide.prompt("Late", lambda n: (n in early or n < 5000) and lot(n) < 0.5)
    assert workspace.gate(pair, anyway=True).verdict == "inconclusive"
    amend(workspace, "min_tasks = 10", "min_tasks = 11")
    with pytest.raises(InputError, match="has failed beats-live"):
        workspace.release(pair, override="We need it.")
    assert workspace.resolve("live") != pair and workspace.verify() == []


def test_verify_finds_a_look_that_did_not_stop_by_the_rule(wide, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(stopping, "_HOPE", 0.5)
        verdict = wide.workspace.gate(wide.prompt("Same", same), anyway=True)
    assert verdict.stopped == "futility"
    [fault] = wide.workspace.verify()
    assert "did not stop where its scores say" in fault
    evidence = wide.workspace._store.get_record(verdict.evidence, Evidence)
    assert evidence.findings.stopping.units == 600


def test_the_log_and_the_report_label_a_score_after_an_early_stop(start, script, tmp_path, capsys):
    rows = parity_rows(500)
    script.answers = dict(rows)
    workspace = start(rows[:200], sealed=write_csv(tmp_path / "sealed.csv", rows[200:]))
    assert workspace.improve(1)[0].released
    assert [row.stopped_early for row in workspace.log()] == [True, True]
    say_log(workspace.log(), workspace, as_json=False)
    assert "100.0%*" in (shown := capsys.readouterr().out) and "stopped early" in shown
    assert views.overview(workspace._store).live.stopped_early
    write_report(workspace.path, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "128 sealed tasks (stopped early)" in page and "may run high" in page
    assert "stopped early" in model_card(
        workspace._store, workspace._pairs, workspace.resolve("live")
    )


@pytest.mark.parametrize("wiped", [None, "city 3", "rare"])
def test_a_class_that_the_sample_missed_is_still_found_if_it_is_wiped_out(wiped):
    def booking(n, city):
        return task(f"book {n}", calling("book", city=city))

    read = [task(f"play {n}", calling("play")) for n in range(200)]
    unread = [booking(n, f"city {n % 20}") for n in range(100)]
    dev = [booking(n, "rare") for n in range(100, 104)]
    ran = Counter()

    def score(pair, tasks):
        ran[pair] += len(tasks)
        cities = (each.references[0].calls[0].arguments["city"] for each in tasks)
        return [float(pair == run.baseline or city != wiped) for city in cities]

    run = paired_run(read, right, right)
    found = classes.measure(run, dev, [], score, unread=unread)
    assert [(is_large(each.scores), len(each.scores.units)) for each in found] == {
        None: [],
        "city 3": [(True, 5)],
        "rare": [(True, 4)],
    }[wiped]
    assert wiped or (ran[run.baseline] == 0 and ran[run.pair] < 30)


SUMS = """
from pawl import Scenario

class Sums(Scenario):
    def __init__(self, seed, difficulty):
        self.number = seed % {different}
        self.request = str(self.number)

    def score(self, answer):
        return float(answer == str(self.number + 1))
"""


@pytest.fixture
def sums(script, tmp_path, empty_model, notes):
    opened = []

    def reply(prompt):
        asked, knows = prompt.messages[-1].content, prompt.messages[0].content == "Add one."
        return str(int(asked) + 1) if knows and asked.isdigit() else "No."

    def make(different):
        script.reply = reply
        (file := tmp_path / "sums.py").write_text(SUMS.format(different=different))
        given = {"env": f"{file}:Sums", "draw": 100, "base": empty_model, "progress": notes}
        opened.append(workspace := Workspace.init(tmp_path / "w", **given))
        amend(workspace, '"declining"', "1")
        assert workspace.gate(with_prompt(workspace, "Guess."), anyway=True).budget_left == 0
        return workspace

    yield make
    opened[0].close()


def with_prompt(workspace, text):
    (workspace.path / "harness" / "prompt.md").write_text(text + "\n")
    return workspace.commit()


def test_an_environment_draws_fresh_sealed_tasks_when_the_budget_is_spent(sums, notes):
    workspace = sums(10**9)
    sizes = workspace.status().tasks
    assert workspace.gate(with_prompt(workspace, "Guess.")).basis == "sealed"  # Asked before.
    assert workspace.status().tasks == sizes
    verdict = workspace.release(with_prompt(workspace, "Add one."))
    assert (verdict.verdict, verdict.alpha, verdict.tasks) == ("pass", 0.05, sizes["sealed"])
    assert workspace.status().tasks == sizes | {"sealed": 2 * sizes["sealed"]}
    assert "fresh ones were drawn" in notes.text and workspace.verify() == []


def test_a_generation_begins_with_fresh_sealed_tasks(sums):
    workspace = sums(10**9)
    with_prompt(workspace, "Add one.")
    assert workspace.improve(1, skip=["train", "search"])[0].released


@pytest.mark.parametrize(("different", "renew"), [(105, 0.3), (10**9, 0)])
def test_none_are_drawn_from_an_environment_that_has_run_out_or_is_barred(sums, different, renew):
    workspace = sums(different)
    amend(workspace, "renew = 0.3", f"renew = {renew}")
    sizes = workspace.status().tasks
    assert workspace.gate(with_prompt(workspace, "Add one.")).basis == "dev"
    assert workspace.status().tasks == sizes
