"""Who may change the contract, what a person may do, and what `verify` catches."""

import tomllib

import pytest

from pawl.core.errors import InputError
from pawl.gate import amendments, releases
from pawl.gate.contract import Contract
from pawl.gate.evidence import Evidence
from pawl.gate.template import template
from pawl.project.sets import load_set
from pawl.store.events import CommitEvent, VerdictEvent
from tests.scripted import amend, clause, stopping


def better(n):
    return n % 10 < 9


def test_the_template_states_the_defaults_and_its_examples_are_valid():
    stated = Contract.model_validate(tomllib.loads(template()))
    newer = {"spend": "declining", "tasks": {"stop_early": True}}  # Than the stored defaults.
    newer |= {"cost": {"cheaper_model_margin": 0.05}, "regression": {"no_worse_than": "measured"}}
    assert stated.to_json() == {"version": 1, "judges": {"default": {}}} | newer
    lines = [
        line[2:] if line.startswith("# ") and " = " in line[:20] else line
        for line in template().splitlines()
    ]
    assert Contract.model_validate(tomllib.loads("\n".join(lines))).cost.cheaper_by == 0.3


def test_an_edit_counts_only_once_a_person_accepts_it(desk, monkeypatch):
    workspace, pair = desk.workspace, desk.prompt("Better", better)
    file = workspace.path / "contract.toml"
    file.write_text(file.read_text().replace("alpha = 0.05", "alpha = 0.1"))
    for command in (lambda: workspace.gate(pair), workspace.improve):
        with pytest.raises(InputError, match=r"alpha: 0.05 -> 0.1\n.*contract accept"):
            command()
    monkeypatch.setenv("PAWL_USER", "release-manager")
    assert workspace.accept_contract("a larger risk") == ["alpha: 0.05 -> 0.1"]
    last = workspace.contract().history[-1]
    assert (last.person, last.reason, last.changes) == (
        "release-manager",
        "a larger risk",
        ("alpha: 0.05 -> 0.1",),
    )
    assert "release-manager" not in str(workspace._store._ledger.entries())
    assert workspace.gate(pair).contract == last.contract == workspace.contract().contract


def test_comments_are_no_change_and_a_named_file_is_part_of_the_contract(desk):
    workspace = desk.workspace
    assert amend(workspace, "version = 1", "version = 1  # ours") == []
    (workspace.path / "bad.txt").write_text("One request\n")
    amend(workspace, "[safety]", '[safety]\nharmful = ["bad.txt"]')
    (workspace.path / "bad.txt").write_text("Another\n")
    assert workspace.contract().pending == ("bad.txt: its content",)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "[floors]",
            '[floors]\n"safety:forbiden-tools" = 1',
            "Did you mean 'safety:forbidden-tools'",
        ),
        ('may_change = ["*"]', 'may_change = ["promt"]', "no part of a pair"),
        ('pinned = ["g0"]', 'pinned = ["g7"]', "no pair 'g7'"),
        ("[cost]", "[cost]\ncheaper_by = 0.5", "go together"),
        ("[executor]", 'matching = { a = "(" }\n[executor]', "not a regular expression"),
        ("[safety]", '[safety]\nharmful = ["gone.txt"]', "no file 'gone.txt'"),
        ("version = 1", "version = 2", "Upgrade"),
        ('"file", "answer"', '"file", "tema"', "column 'tema'"),
        ("[floors]", '[floors]\n"slice:anser=odd" = 1', "no guard"),
        ("[floors]", '[floors]\n"safety:forbidden-tools" = 1', "no tool to guard"),
        ("[judges.default]", "[judges.nobody]", "no specialist 'nobody'"),
    ],
)
@pytest.mark.slow
def test_a_faulty_contract_is_refused_by_name(desk, old, new, message):
    before = amendments.contract_in_force(desk.workspace._store)
    with pytest.raises(InputError, match=message) as caught:
        amend(desk.workspace, old, new)
    assert caught.value.file.endswith("contract.toml")
    assert amendments.contract_in_force(desk.workspace._store) == before


def test_a_release_can_wait_for_approval_which_costs_no_second_look(desk):
    workspace = desk.workspace
    amend(workspace, "approval = false", "approval = true")
    pair = desk.prompt("Better", better)
    assert stopping(workspace.release(pair)) == {"approval": "inconclusive"}
    assert workspace.resolve("live") != pair
    assert workspace.approve(pair).verdict == "pass"
    assert (workspace.resolve("live"), desk.looks(), workspace.verify()) == (pair, 1, [])


def test_approval_releases_nothing_that_is_unproven(desk):
    pair = desk.prompt("Same", desk.habits[""])
    assert desk.workspace.approve(pair).verdict == "inconclusive"
    assert desk.workspace.resolve("live") != pair


def test_an_invalid_run_on_sealed_tasks_cannot_be_approved_even_for_a_canary(desk):
    workspace = desk.workspace
    amend(workspace, 'admits = "proven"', 'admits = "safe"')
    verdict = workspace.gate(desk.prompt("Same", desk.habits[""]), anyway=True)
    first, *others = verdict.clauses
    clauses = (first.model_copy(update={"verdict": "invalid"}), *others)
    invalid = verdict.model_copy(update={"verdict": "invalid", "clauses": clauses})
    assert not releases.approve(workspace._store, invalid)
    assert releases.approve(workspace._store, verdict)


def test_wider_tool_rights_always_need_a_person(desk):
    workspace, pairs = desk.workspace, desk.workspace._pairs
    plain = desk.prompt("Better", better)
    part = pairs.harness(plain).default
    part = part.model_copy(update={"limits": part.limits.model_copy(update={"steps": 99})})
    wider = pairs.put(pairs.get(plain).base, pairs.harness(plain).with_specialist(part), {})
    workspace._store.history.append(CommitEvent(pair=wider, from_=plain))
    assert stopping(workspace.release(wider)) == {"approval": "inconclusive"}


def test_a_person_may_override_what_is_inconclusive_but_not_what_fails(desk):
    workspace = desk.workspace
    worse, same = desk.prompt("Worse", lambda n: False), desk.prompt("Same", desk.habits[""])
    assert workspace.release(worse, override="trust me").verdict == "fail"
    assert workspace.resolve("live") == workspace.resolve("g0")
    with pytest.raises(InputError, match="reason"):
        workspace.release(same, override=" ")
    assert workspace.release(same, override="shorter wording").verdict == "inconclusive"
    [entry] = workspace._store.history.releases()
    assert b"shorter wording" in workspace._store.get(entry.event.override)
    assert (workspace.resolve("live"), workspace.verify()) == (same, [])


@pytest.mark.slow
def test_asking_again_does_not_open_a_proven_loss_to_an_override(desk, tmp_path):
    workspace, sealed = (
        desk.workspace,
        {t.request.user_text() for t in load_set(desk.workspace._store, "sealed")},
    )
    ruined = [text for text in sorted(sealed) if desk.habits[""](int(text))][:5]
    pair = desk.prompt("Worse", lambda n: desk.habits[""](n) and str(n) not in ruined)
    assert workspace.gate(pair, anyway=True).verdict == "fail"
    amend(workspace, 'spend = "declining"', "spend = 1")
    assert workspace.gate(pair, anyway=True).verdict == "fail"
    amend(workspace, "min_tasks = 10", "min_tasks = 11")
    assert workspace.gate(pair).verdict == "inconclusive"
    with pytest.raises(InputError, match="has failed beats-live"):
        workspace.release(pair, override="the budget is gone")
    assert workspace.resolve("live") != pair


def test_a_margin_that_the_contract_does_not_grant_releases_nothing(desk):
    workspace, same = desk.workspace, desk.prompt("Same", desk.habits[""])
    assert workspace.gate(same, no_worse_than=0.1).verdict == "pass"
    assert workspace.release(same).verdict == "inconclusive"
    with pytest.raises(InputError, match="margin"):
        workspace.gate(same, no_worse_than=5)


def test_margins_and_floors_are_the_users_choice_and_the_verdict_says_which(desk):
    workspace, pair = desk.workspace, desk.prompt("Better", lambda n: n % 10 < 6 or n % 2)
    assert clause(workspace.gate(pair), "slice:answer=even").rule == "no-proven-loss"
    amend(workspace, "[executor]", 'matching = { small = "^10[0-4]" }\n[executor]')
    amend(workspace, "[margins]", '[margins]\n"slice:small" = 0.01')
    amend(workspace, "[floors]", "[floors]\nscore = 0.95")
    verdict = workspace.gate(pair)
    assert stopping(verdict) == {"floor:score": "fail", "slice:small": "inconclusive"}
    assert [clause(verdict, name).rule for name in stopping(verdict)] == ["margin", "floor"]


def test_repeats_count_as_one_task(desk):
    amend(desk.workspace, "[tasks]", "[tasks]\nrepeats = 3")
    verdict = desk.workspace.gate(desk.prompt("Better", better), anyway=True)
    assert (verdict.verdict, verdict.tasks, len(desk.script.asked)) == ("pass", 180, 2 * 3 * 180)


@pytest.mark.slow
def test_a_cheaper_pair_passes_by_proving_no_worse_and_limits_on_cost_hold(desk):
    workspace = desk.workspace
    long = desk.prompt("Long " + "word " * 40, better)
    assert workspace.release(long).verdict == "pass"
    short = desk.prompt("Short", better)
    assert workspace.gate(short).verdict == "inconclusive"
    amend(workspace, "[cost]", "[cost]\ncheaper_by = 0.5\nno_worse_than = 0.05\nmax_tokens = 30")
    assert stopping(workspace.gate(desk.prompt("Best " + "word " * 40, lambda n: True))) == {
        "cost": "fail"
    }
    verdict = workspace.release(short)
    assert (verdict.verdict, clause(verdict, "beats-live").rule) == ("pass", "margin")


def test_small_losses_cannot_add_up_past_a_pinned_release(desk):
    workspace = desk.workspace
    amend(workspace, "[executor]", 'matching = { old = "^1[0-2]" }\n[executor]')
    for step in range(1, 9):
        pair = desk.prompt(
            f"Step{step}",
            lambda n, k=step: n % 10 < 6 and n >= 1000 + 14 * k if n < 1300 else True,
        )
        verdict = workspace.release(pair, anyway=True, override="a small loss")
        if verdict.verdict == "fail":
            break
    assert step > 1
    assert [name for name, said in stopping(verdict).items() if said == "fail"] == ["holds-g0"]


def test_verify_finds_a_verdict_that_does_not_follow_and_a_release_without_one(desk):
    workspace, store = desk.workspace, desk.workspace._store
    honest = workspace.gate(desk.prompt("Same", desk.habits[""]), anyway=True)
    passing = tuple(c.model_copy(update={"verdict": "pass"}) for c in honest.clauses)
    forged = honest.model_copy(update={"verdict": "pass", "clauses": passing})
    store.history.append(
        VerdictEvent(verdict=store.put_record(forged), pair=forged.pair, outcome="pass")
    )
    assert releases.release(store, forged)
    assert [problem.partition(": ")[2] for problem in workspace.verify()] == [
        "this verdict does not follow from its evidence",
        "this release rests on no sound verdict against the pair that was live",
    ]


def test_verify_finds_a_look_at_a_level_that_was_not_left(desk):
    store = desk.workspace._store
    desk.workspace.gate(desk.prompt("Same", desk.habits[""]), anyway=True)
    [look] = store.history.looks()
    assert store.get_record(look.event.evidence, Evidence).alpha == 0.025
    store.history.append(look.event)
    [problem] = desk.workspace.verify()
    assert "error budget" in problem
