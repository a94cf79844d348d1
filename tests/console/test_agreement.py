"""The commands, the console and the report say the same, whatever has become of a release."""

import re
import subprocess
import sys

import pytest

from pawl.core.harness import Example
from pawl.core.messages import assistant
from pawl.gate import approvals
from pawl.store.events import ApprovalEvent, CommitEvent, RollbackEvent
from tests.console.browsing import links, words
from tests.console.lifecycle import (
    Learner,
    command,
    generation,
    plain,
    report_of,
    rows,
    seal_harder,
    table,
    tile,
)
from tests.scripted import amend

pytestmark = pytest.mark.slow


@pytest.fixture
def learning(start, script):
    Learner(script)
    return start(rows())


def points(gain):
    return f"{100 * (gain['after'] - gain['before']):+.1f}"


def agreed(workspace, client, capsys):
    """Checks every reader against the commands' JSON. Returns each generation's state."""
    log = command(workspace, capsys, "log", "--json")
    status = command(workspace, capsys, "status", "--sealed", "--json")
    printed = command(workspace, capsys, "log").splitlines()[1:]
    home, report = client.get("/").text, report_of(workspace)
    names = {row["pair"]: f"g{row['generation']}" for row in log}
    assert table(home, "Pair") == table(report, "Pair")
    for row, shown, line in zip(log, table(home, "Pair")[::-1], printed, strict=False):
        assert shown["Now"].lower() == row["state"] == workspace.show(row["pair"]).state
        assert shown["Gate"].lower().replace("pass if approved", "inconclusive") == (
            row["verdict"] or ""
        )
        assert line.endswith(row["state"]) and f"{row['score']:.1%}" in line
        assert shown["Score"].startswith(f"{row['score']:.1%}")
        if gain := row["gain"]:
            assert shown["Gain, in points"] == f"{points(gain)} over {names[gain['over']]}"
            assert points(gain) in line
    states = {names[row["pair"]]: row["state"] for row in log}
    verdicts = table(client.get("/verdicts").text, "Verdict")
    assert verdicts == table(report, "Verdict")
    assert all(row["Now"].lower() == states[row["Candidate"]] for row in verdicts)
    for key, state in (("awaiting", "waiting"), ("rolled_back", "rolled back")):
        assert [names[pair] for pair in status[key]] == [n for n in states if states[n] == state]
    assert plain(home).count("waits for a person") == len(status["awaiting"])
    assert states[names[status["live"]]] == "live"
    for title in ("Live", "Since", "Error budget"):
        assert tile(home, title) == tile(report, title)
    assert all(points(gain) in tile(home, "Since") for gain in status["gains"])
    runs = table(client.get("/sealed").text, "Read by")
    assert len(runs) == status["sealed"]["gate_runs"] == len(workspace._store.history.looks())
    return list(states.values())


def headlines(client):
    found = (client.get(link).text for link in links(client.get("/verdicts"), "/verdicts/"))
    return [plain(re.search("<h1>.*</h1>", page)[0]) for page in found]


def test_through_approval_a_new_batch_a_rollback_and_the_way_forward(
    learning, ui, capsys, monkeypatch
):
    monkeypatch.setenv("PAWL_USER", "Ada")
    amend(learning, "approval = false", "approval = true")
    generation(learning)
    client = ui(learning)
    assert agreed(learning, client, capsys) == ["live", "waiting"]

    seal_harder(learning)
    measured = learning.gate("g1").clauses[0].comparison
    learning.approve("g1")
    assert agreed(learning, client, capsys) == ["replaced", "live"]
    assert [(row.verdict, row.released) for row in learning.log()[1:]] == [("pass", True)]
    assert f"{100 * measured.gain:+.1f} points" in tile(client.get("/").text, "Since")
    assert "The sealed tasks have changed" in words(client.get("/"))

    generation(learning)
    learning.approve("g2")
    [gain] = learning.status().gains
    assert (gain.over, gain.pair) == (learning.resolve("g0"), learning.resolve("g2"))
    learning.rollback("g0")
    assert agreed(learning, client, capsys) == ["live", "rolled back", "rolled back"]
    said = headlines(client)
    assert sum("was rolled back" in each for each in said) == 4
    assert not any("waits" in each or " was released" in each for each in said)
    assert all(each.partition(" ")[2] in plain(report_of(learning)) for each in said)
    assert "`pawl rollback g2` restores" in command(learning, capsys, "status")
    assert "rolled back, by Ada" in command(learning, capsys, "why", "g1")
    assert learning._gate().is_barred(learning.resolve("g1"))

    learning.rollback("g2")
    assert agreed(learning, client, capsys) == ["replaced", "rolled back", "live"]
    for text in (words(client.get("/")), plain(report_of(learning))):
        assert "g2 restored in place of g0 by Ada" in text
        assert "Rolled back from g2 to g0 by Ada" in text
    learning.rollback("g1")
    assert [row.state for row in learning.log()] == ["replaced", "live", "rolled back"]
    assert learning.verify() == []


def test_an_override_is_rolled_back_and_restored(learning, ui, capsys):
    amend(learning, "approval = false", "approval = true")
    generation(learning)
    learning.release("g1", override="it is urgent")
    client = ui(learning)
    assert agreed(learning, client, capsys) == ["replaced", "live"]
    g0, g1 = learning.rollback(), learning.resolve("g1")
    assert agreed(learning, client, capsys) == ["live", "rolled back"]
    assert "g1 was rolled back, after an unproven release" in headlines(client)[0]
    assert "Restored." in words(client.post("/rollback", data={"to": g1, "live": g0}))
    assert agreed(learning, client, capsys) == ["replaced", "live"]
    assert client.get("/rollback", params={"to": "g1"}).status_code == 400


def test_each_approval_is_signed_and_serves_for_one_release(waiting, monkeypatch):
    monkeypatch.setenv("PAWL_USER", "Ada")
    waiting.approve("g1")
    g0 = waiting.rollback()
    assert waiting.release("g1").verdict == "inconclusive" and waiting.resolve("live") == g0
    monkeypatch.setenv("PAWL_USER", "Bo")
    assert waiting.approve("g1").verdict == "pass"
    signed = [(each.what, each.person) for each in waiting.why().history if each.person]
    assert signed == [("approval", "Ada"), ("rolled back", "Ada"), ("approval", "Bo")]
    assert (len(waiting._store.history.looks()), waiting.verify()) == (1, [])


def test_a_failed_approval_is_not_recorded_and_an_old_one_shows_until_it_lapses(
    learning, ui, capsys, monkeypatch
):
    amend(learning, "approval = false", "approval = true")
    amend(learning, "min_tasks = ", "min_tasks = 100  # ")
    generation(learning, "gate")
    client, store, (g0, g1) = ui(learning), learning._store, map(learning.resolve, ("g0", "g1"))
    refused = client.post("/approve", data={"pair": g1, "live": g0})
    assert "no approval was recorded" in words(refused)
    assert store.history.events(ApprovalEvent) == []

    monkeypatch.setenv("PAWL_USER", "Ada")
    approvals.record_approval(store, g1, g0)  # As Pawl 0.1.0 did, whatever the verdict.
    assert "Ada has approved g1, which is not live" in command(learning, capsys, "status")
    assert "g1 was approved by Ada" in words(client.get("/"))
    seal_harder(learning)
    assert learning.release("g1").verdict == "inconclusive"
    assert agreed(learning, client, capsys) == ["live", "waiting"]
    assert learning.status().approvals == ()


def test_an_unproven_pair_can_be_approved_for_a_canary_that_the_contract_admits(learning):
    amend(learning, "approval = false", "approval = true")
    amend(learning, "min_tasks = ", "min_tasks = 100  # ")
    amend(learning, 'admits = "proven"', 'admits = "safe"')
    generation(learning, "gate")
    assert learning.approve("g1").verdict == "inconclusive"
    assert [each.pair for each in learning.status().approvals] == [learning.resolve("g1")]
    learning.start_canary("g1")
    assert (learning.show("g1").state, learning.status().approvals) == ("in a canary", ())
    learning.stop_canary()
    assert learning.log()[1].state == "canary ended"


def test_a_rollback_that_was_stored_with_no_name_still_reads(waiting, ui, capsys):
    waiting.approve("g1")
    old = RollbackEvent(pair=waiting.resolve("g0"), from_=waiting.resolve("g1"))
    assert list(old.to_json()) == ["pair", "from"]
    waiting._store.history.append(old, refs={"live": old.pair})
    assert agreed(waiting, ui(waiting), capsys) == ["live", "rolled back"]
    assert (waiting.why("g1").history[-1].what, waiting.verify()) == ("rolled back", [])


def test_failures_and_training_are_credited_to_the_pair_that_they_are_of(learning, ui):
    generation(learning, "gate")
    generation(learning)
    client = ui(learning)
    for text in (words(client.get("/")), plain(report_of(learning, examples=True))):
        assert "still gets wrong" not in text and "g1 has never been live" in text
        assert "The new weights of g2 hold the training of generations 1 and 2." in text
    learning.rollback()
    assert "What g0 still gets wrong" in words(client.get("/"))


def test_gains_on_different_tasks_are_not_added_up(learning, ui, capsys):
    amend(learning, 'pinned = ["g0"]', "pinned = []")
    generation(learning)
    seal_harder(learning)
    generation(learning)
    client = ui(learning)
    assert agreed(learning, client, capsys) == ["replaced", "replaced", "live"]
    since = tile(client.get("/").text, "Since")
    assert "Not measured" in since and "from g0 to g1" in since and "from g1 to g2" in since


def test_the_history_still_reads_after_an_erasure_of_weights(waiting, ui, capsys):
    waiting.approve("g1")
    g1, client = waiting.resolve("g1"), ui(waiting)
    waiting.rollback()
    before, score = agreed(waiting, client, capsys), waiting.log()[0].score
    waiting.erase(text=waiting.why("g1").weights[0].trajectories[0].input, weights=True)
    assert waiting.resolve("g1") != g1 and before == ["live", "rolled back"]
    assert [row.pair for row in waiting.log()] == [waiting.resolve(ref) for ref in ("g0", "g1")]
    assert "Rolled back from" in words(client.get("/")) and "Verdicts" in report_of(waiting)
    assert f"{score:.1%}" in tile(client.get("/").text, "Live")
    assert waiting.verify() == []


def erase_weights(workspace, ref):
    learnt = (each.input for each in workspace.why(ref).weights[0].trajectories)
    workspace.erase(text=max(learnt, key=len), weights=True)


def test_a_successor_does_not_get_the_score_of_erased_weights(learning, ui):
    (learning.path / "harness" / "prompt.md").write_text("Think.\n")
    learning.commit()
    generation(learning)
    assert learning.log()[1].score and learning.status().gains
    erase_weights(learning, "g1")
    assert learning.resolve("live") == learning.resolve("g1") != learning.resolve("g0")
    client, row = ui(learning), learning.log()[1]
    assert (row.score, row.gain, learning.status().gains) == (None, None, ())
    for page in (client.get("/").text, report_of(learning)):
        assert "No score" in tile(page, "Live") and "Not measured" in tile(page, "Since")
        assert table(page, "Pair")[0]["Score"] == ""
    assert table(client.get("/verdicts").text, "Verdict")[0]["Now"] == "Erased"
    assert "not those of today's g1" in plain(report_of(learning))


def test_a_successor_has_not_earned_the_release_of_erased_weights(learning):
    amend(learning, "approval = false", "approval = true")
    (learning.path / "harness" / "prompt.md").write_text("Think.\n")
    learning.commit()
    generation(learning)
    assert learning.log()[1].state == "waiting"
    erase_weights(learning, "g1")
    assert (learning.log()[1].state, learning.status().awaiting) == ("not released", ())


def test_a_pair_keeps_its_own_verdict_when_an_erasure_makes_it_of_a_later_one(learning):
    generation(learning)
    own, gains = learning.log()[1], learning.status().gains
    pairs, g1 = learning._pairs, learning.resolve("g1")
    part = pairs.harness(g1).default
    pool = (Example(input="Ada Lovelace", answer=assistant("odd")),)
    part = part.model_copy(update={"examples": part.examples.model_copy(update={"pool": pool})})
    later = pairs.put(
        pairs.get(g1).base, pairs.harness(g1).with_specialist(part), pairs.get(g1).adapters
    )
    learning._store.history.append(CommitEvent(pair=later, from_=g1), blobs=pairs.blobs(later))
    learning.release(later, override="it is urgent")
    learning.erase(text="Ada Lovelace")
    assert learning.resolve("live") == g1
    assert (learning.log()[1], learning.status().gains) == (own, gains)
    assert learning.rollback() == learning.resolve("g0")


def test_status_and_log_stay_quick_after_a_release(waiting):
    waiting.approve("g1")
    program = (
        "import sys, pawl; opened = pawl.Workspace(sys.argv[1])\n"
        "assert opened.status().gains and opened.log()[1].gain and opened.show().state == 'live'\n"
        "assert 'scipy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program, waiting.path], check=True)


def test_the_report_shows_what_a_refused_candidate_changes(parity, tmp_path):
    (prompt := tmp_path / "prompt.md").write_text("A secret recipe.")
    assert parity.gate(parity.commit(prompt=prompt)).verdict == "inconclusive"
    assert table(report_of(parity), "Verdict")[0]["Verdict"] == "Inconclusive"
    assert "+A secret recipe." in plain(report_of(parity, examples=True)).replace("+ ", "+")
    shared = plain(report_of(parity))
    assert re.search("What it changes .*prompt", shared) and "secret" not in shared
