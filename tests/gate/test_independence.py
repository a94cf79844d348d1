"""Only what was drawn independently counts as evidence, and every sight of a score is paid for."""

import random
from dataclasses import replace

import pytest

from benchmarks.gate_lifetime import lifetimes
from pawl import Workspace
from pawl.core.errors import InputError
from pawl.core.messages import assistant
from pawl.project import sets
from pawl.store.events import ApprovalEvent, TasksEvent
from pawl.tasks.groups import copies, distinct
from tests.gate.paired_runs import calling, task
from tests.scripted import amend, write_csv

SPELLINGS = (str, str.upper, lambda text: f"Please {text}?")


def sentences(count, seed=0):
    chance = random.Random(seed)
    return [
        " ".join("".join(chance.choices("bcdfghklmnprstvz", k=8)) for _ in range(5))
        for _ in range(count)
    ]


def labelled(texts, spell=str):
    return [(spell(text), ["yes", "no"][n % 2]) for n, text in enumerate(texts)]


def gated(workspace, script, rows):
    """A verdict on a candidate that is always right, against a live pair that never is."""
    truth = dict(rows)
    script.reply = lambda p: truth[p.messages[-1].content] if len(p.messages) > 1 else "neither"
    (workspace.path / "harness" / "prompt.md").write_text("New\n")
    return workspace.gate(workspace.commit(), anyway=True)


def test_the_spellings_of_one_request_count_once(start, script):
    rows = [row for spell in SPELLINGS for row in labelled(sentences(100), spell)]
    workspace = start(rows)
    assert workspace.status().tasks["sealed"] == 90
    assert gated(workspace, script, rows).tasks == 30
    assert workspace.verify() == []


def test_the_same_rows_added_again_bring_no_fresh_budget(start, script, tmp_path):
    rows, again = labelled(sentences(100)), labelled(sentences(100), str.upper)
    workspace = start(rows)
    first = gated(workspace, script, rows + again)
    workspace.add_tasks(write_csv(tmp_path / "again.csv", again))
    assert workspace.gate(first.pair) == first
    assert len(workspace._gate().batches) == 1


def test_a_copy_of_an_opened_task_is_never_evidence(start, script, tmp_path):
    workspace = start(labelled(sentences(100)))
    workspace.open_sealed(None, reason="to read them")
    workspace.add_tasks(write_csv(tmp_path / "again.csv", labelled(sentences(100), str.upper)))
    assert workspace._gate().batches == []


def test_a_batch_from_an_earlier_release_is_read_without_its_copies_of_practice(start, script):
    workspace = start(labelled(sentences(100)))
    store = workspace._store
    known = sets.load_set(store, "practice")[:7]
    sealed = [task(f"Ticket 41: {t.request.user_text()}", t.references[0]) for t in known]
    sealed += [task(text, "yes") for text in sentences(12, seed=1)]
    added, blobs = sets.put_sets(store, {"practice": [], "dev": [], "sealed": sealed})
    added["sealed"] = replace(added["sealed"], grouping=0)
    store.history.append(TasksEvent(sets=added), blobs=blobs)
    assert [batch.units for batch in workspace._gate().batches] == [30, 12]


@pytest.mark.parametrize(
    "form",
    [
        "Ticket {}: my card has not come",
        "[#{}] my card has not come",
        "Case no. A-{} - my card has not come",
        "my card has not come (ref {})",
        "About order {}, my card has not come",
        "2024-03-01 10:{} my card has not come",
        "my card has not come, id=9f{}c-77aa",
    ],
)
def test_one_sentence_under_other_numbers_is_one_task(form):
    tasks = [task(form.format(n), "card") for n in (4821, 1337, 90210)]
    assert copies([*tasks, task("what is my fee", "fees")]) == [[0, 1, 2], [3]]


@pytest.mark.parametrize(
    "forms",
    [
        ("Ticket KDHFAB: {}", "Ticket ZZPLQW: {}"),
        ("Re: {}", "Fwd: {}"),
        ("From: kim@example.org\n{}\nThanks, Kim", "{}"),
        ("3 March 2024 - {}", "9 June 2024 - {}"),
        ("Order 48213: {}", "Order 11111: {}"),
    ],
)
@pytest.mark.parametrize("label", ["card", "3"])
def test_one_message_under_other_headers_is_one_task(forms, label):
    said = "the replacement card that you promised last month has still not reached my home"
    tasks = [task(form.format(said), label) for form in forms]
    assert copies([*tasks, task("what is my fee", "fees")]) == [[0, 1], [2]]


def test_amounts_that_decide_a_rare_answer_keep_their_tasks_apart(start, script):
    chance = random.Random(0)
    amounts = [(text, chance.randrange(10_000)) for text in sentences(10) for _ in range(100)]
    rows = {f"{text} of {n} dollars": "review" if n > 9750 else "fine" for text, n in amounts}
    gate = start(list(rows.items()))._gate()
    assert gate.outlook().tasks >= 295 and len(gate.dev()) >= 145


def test_short_wordings_that_agree_by_chance_stay_apart():
    chance = random.Random(0)
    numbers = [(text[:26], chance.randrange(10**6)) for text in sentences(50) for _ in range(3)]
    assert (
        len(distinct([task(f"{text} {n}", ["even", "odd"][n % 2]) for text, n in numbers])) == 150
    )


def test_short_inputs_after_one_instruction_are_different_tasks():
    rule = "Sort this message from a customer into one of our kinds:"
    assert (
        len(distinct([task(f"{rule}\n{t[:17]}", label) for t, label in labelled(sentences(40))]))
        == 40
    )


def test_one_wrong_label_or_a_quoted_id_does_not_part_a_sentence():
    other = task("what is my fee", "fees")
    noisy = [task(f"order {n} has not come", "card" if n else "fees") for n in range(6)]
    quoting = [
        task(f"order {n} has not come", f"We are sorry that {n} is late.") for n in (4821, 1337)
    ]
    assert len(distinct([*noisy, other])) == len(distinct([*quoting, other])) == 2


@pytest.mark.parametrize(
    "make",
    [
        lambda n: task(f"What is {n} plus {n % 7}?", str(n + n % 7)),
        lambda n: task(f"What is {n} plus 1?", f"The sum of those two is {n + 1}."),
        lambda n: task(f"Is the number {n} divisible by seven?", "no" if n % 7 else "yes"),
        lambda n: task(f"Please cancel order {n} for me", calling("cancel", order=n)),
        lambda n: task(
            f"Send {n} euros to my savings", assistant(f'{{"to": "a b c", "sum": {n}}}')
        ),
        lambda n: task(f"Translate the number {n} into French"),
    ],
)
def test_requests_whose_answer_depends_on_their_numbers_are_different_tasks(make):
    assert len(distinct([*map(make, range(1000, 1100)), task("hello there", "hi")])) == 101


@pytest.mark.parametrize("seed", range(5))
def test_groups_do_not_depend_on_the_order_of_the_tasks(seed):
    chance = random.Random(seed)
    tasks = [
        task(chance.choice(SPELLINGS)(f"{text} order {chance.randrange(10**5)}"), label)
        for text, label in labelled(sentences(20, seed))
        for _ in range(chance.randint(1, 4))
    ]
    chance.shuffle(tasks)
    assert len(distinct(tasks)) == 20
    assert distinct(tasks, seen=distinct(tasks)) == []


@pytest.mark.slow
def test_each_candidate_that_eval_scores_on_sealed_tasks_costs_one_look(desk, tmp_path, notes):
    workspace, data = desk.workspace, tmp_path / "data.csv"
    pairs = [desk.prompt(name, lambda n: n % 10 < 9) for name in ("One", "Two")]
    for pair in (*pairs, *pairs):
        workspace.eval(data, pair)
    assert "charged to their error budget" in notes.text
    assert workspace.gate(pairs[0]).alpha == pytest.approx(0.05 / 12)
    assert workspace.verify() == []


@pytest.mark.slow
def test_eval_is_free_after_a_look_and_spares_a_later_batch(desk, tmp_path):
    workspace, data = desk.workspace, tmp_path / "data.csv"
    gated = desk.prompt("Gated", lambda n: n % 10 < 9)
    workspace.gate(gated)
    level = workspace._gate().outlook().alpha
    workspace.eval(data, gated)
    assert workspace._gate().outlook().alpha == level
    more = [(str(n), ["even", "odd"][n % 2]) for n in range(5000, 6000)]
    workspace.add_tasks(write_csv(tmp_path / "more.csv", more), source="file")
    workspace.eval(data, desk.prompt("Other", bool))
    assert workspace._gate().outlook().alpha == pytest.approx(0.025)


def test_copies_of_sealed_tasks_are_paid_for_and_small_readings_add_up(desk, tmp_path):
    workspace, pair = desk.workspace, desk.prompt("One", bool)
    desk.script.reply = lambda prompt: "even"
    sealed = [
        (f"{t.request.user_text()}?", "even") for t in sets.load_set(workspace._store, "sealed")
    ]
    levels = []
    for start in (0, 3):
        workspace.eval(write_csv(tmp_path / "few.csv", sealed[start : start + 3]), pair)
        levels.append(workspace._gate().outlook().alpha)
    assert levels == pytest.approx([0.025, 0.05 / 6])


def test_evals_interval_counts_the_spellings_of_a_request_once(start, script, tmp_path):
    workspace, texts = start(labelled(sentences(20))), sentences(10, seed=1)
    script.reply = lambda prompt: "yes"
    rows = [row for spell in SPELLINGS for row in labelled(texts, spell)]
    once = workspace.eval(write_csv(tmp_path / "once.csv", labelled(texts)))
    thrice = workspace.eval(write_csv(tmp_path / "thrice.csv", rows))
    assert (thrice.n, thrice.low, thrice.high) == (30, once.low, once.high)


@pytest.mark.slow
def test_approve_asks_before_it_takes_another_look(desk):
    workspace = desk.workspace
    amend(workspace, "approval = false", "approval = true")
    pair = desk.prompt("Better", lambda n: n % 10 < 9)
    assert workspace.release(pair).verdict == "inconclusive"
    amend(workspace, "min_tasks = 10", "min_tasks = 11")
    for confirm in (None, lambda question: False):
        with pytest.raises(InputError, match="out of date"):
            workspace.approve(pair, confirm=confirm)
    assert (desk.looks(), workspace._store.history.entries(ApprovalEvent)) == (1, [])
    assert workspace.approve(pair, confirm=lambda question: True).verdict == "pass"
    assert (desk.looks(), workspace.resolve("live"), workspace.verify()) == (2, pair, [])


def test_the_simulation_of_lifetimes_drives_the_real_gate():
    assert lifetimes.as_the_gate_reads(copies=10).batch.units == 100
    assert lifetimes.honest(lifetimes.pawl_gate, 0.1, 4, seed=0) is True
    assert lifetimes.agrees(lambda rule: lifetimes.honest(rule, 0.05, 2, seed=0))


SCENARIO = """
import random, sqlite3, tempfile, uuid
from pawl import Scenario

class World(Scenario):
    request = "Find it."

    def __init__(self, seed, difficulty):
        self.seed, self.chance, self.run = seed, random.Random(seed), uuid.uuid4().hex
        place = self.chance.randrange(50)
        def look() -> str:
            "Look around."
            return {looks}
        self.tools = [look]
        {keeps}

    def score(self, answer):
        return 1
"""


@pytest.mark.parametrize(
    ("looks", "keeps"),
    [
        ("str(place)", "pass"),
        ("str(place)", "self.session = f'run-{seed}'"),
        ("''", "self.request = f'Ticket {seed}: find room {place}'"),
        ("''", "self.rooms = {'hall': [{place}]}"),
        (
            "''",
            "self.db = sqlite3.connect(':memory:'); self.db.execute(f'create table t{place}(a)')",
        ),
        ("''", "self.fingerprint = lambda kept=iter([place]): str(next(kept))"),
    ],
)
@pytest.mark.slow
def test_an_environment_that_repeats_fifty_tasks_gives_fifty(
    looks, keeps, tmp_path, script, empty_model, notes
):
    (file := tmp_path / "world.py").write_text(SCENARIO.format(looks=looks, keeps=keeps))
    with Workspace.init(
        tmp_path / "w", env=f"{file}:World", base=empty_model, progress=notes
    ) as workspace:
        drawn = sum(workspace.status().tasks.values())
        assert 48 <= drawn <= 50
        assert f"on {workspace.status().tasks['sealed']} sealed tasks" in notes.text
        assert drawn + sum(workspace.add_tasks(draw=100).values()) <= 50
