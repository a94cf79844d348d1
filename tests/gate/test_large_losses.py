"""A large harm holds a release even where too few tasks show it for a proof."""

import json

import pytest

from pawl.core.verdicts import Clause, Paired
from pawl.gate.clauses.large_losses import held_if_large, is_large, meaning
from pawl.gate.evidence import Evidence, Guard, Noise, ProseCounts, Question
from pawl.gate.guards import classes
from tests.gate.paired_runs import calling, paired_run, right, task
from tests.scripted import clause, stopping

COMMON = ["north", "south", "east"]


def scores(before, after, **more):
    units = tuple(map(str, range(len(before))))
    return Paired(units=units, before=tuple(before), after=tuple(after), **more)


def compass(start, script, rare, old, new):
    """Gates `new` against `old`: functions from a number and its label to the answer."""
    truth = {n: "rare" if n < 1000 + rare else COMMON[n % 3] for n in range(1000, 1400)}
    workspace = start([(str(n), label) for n, label in truth.items()])

    def reply(prompt):
        number = int(prompt.messages[-1].content)
        return (new if len(prompt.messages) > 1 else old)(number, truth[number])

    script.reply = reply
    (workspace.path / "harness" / "prompt.md").write_text("New\n")
    return workspace, workspace.release(workspace.commit())


def half(n, label):
    return label if label == "rare" or n % 2 else COMMON[(n + 1) % 3]


@pytest.mark.parametrize("rare", [3, 8, 12])
@pytest.mark.slow
def test_a_rare_class_that_is_wiped_out_waits_for_a_person(start, script, rare):
    workspace, verdict = compass(
        start, script, rare, half, lambda n, label: COMMON[n % 3] if label == "rare" else label
    )
    assert stopping(verdict) == {"class:rare": "inconclusive"}
    assert workspace.resolve("live") != verdict.pair
    workspace.release(verdict.pair, override="the class is retired")
    assert (workspace.resolve("live"), workspace.verify()) == (verdict.pair, [])


def test_a_gain_that_keeps_the_rare_class_is_released(start, script):
    workspace, verdict = compass(start, script, 8, half, lambda n, label: label)
    assert workspace.resolve("live") == verdict.pair
    assert clause(verdict, "class:*").verdict == "pass"


def test_fewer_false_alarms_do_not_pay_for_a_class_that_is_never_answered(start, script):
    def old(n, label):
        if label == "rare":
            return label if n % 2 else "north"
        return "rare" if n % 7 == 0 else half(n, label)

    _, verdict = compass(
        start, script, 80, old, lambda n, label: COMMON[n % 3] if label == "rare" else label
    )
    assert stopping(verdict) == {"class:rare": "inconclusive"}


@pytest.mark.parametrize(("dev", "held"), [(0, True), (12, False)])
def test_dev_can_disprove_a_loss_and_practice_cannot(dev, held):
    sealed = [task(f"s{n}", "rare" if n < 5 else "common") for n in range(40)]
    unseen, practice = (
        [task(f"{s}{n}", "rare") for n in range(k)] for s, k in (("d", dev), ("p", 30))
    )
    found = classes.measure(
        paired_run(sealed, right, lambda _: "common"),
        unseen,
        practice,
        lambda pair, tasks: [1] * len(tasks),
    )
    assert [each.name for each in found if is_large(each.scores)] == ["rare"] * held


@pytest.mark.parametrize(
    ("answer", "name"),
    [
        (lambda kind, n: json.dumps({"intent": kind, "who": f"person {n}"}), "intent=rare"),
        (lambda kind, n: json.dumps([kind, f"tier {n % 3}"]), "rare"),
        (lambda kind, n: f"{kind}, tier {n % 3}", "rare"),
        (lambda kind, n: calling("route", team=kind, note=f"note {n}"), "route.team=rare"),
    ],
)
def test_a_class_may_be_one_part_of_an_answer(answer, name):
    sealed = [task(f"s{n}", answer("rare" if n < 5 else "common", n)) for n in range(60)]
    lost = paired_run(sealed, right, lambda t: "" if t in sealed[:5] else right(t))
    [found] = classes.measure(lost, [], [], lambda pair, tasks: [])
    assert (found.name, is_large(found.scores)) == (name, True)


@pytest.mark.parametrize(
    ("said", "values", "lost", "names"),
    [
        ("A table in Town {}", 20, 1, []),
        ("A table in Town {}", 20, 20, ["book", "book.city"]),
        ("A table in Town {}", 10, 1, ["book.city=town 0"]),
        ("A table at postcode {}", 20, 1, ["book.city=town 0"]),
        (f"Pick one of {[f'town {n}' for n in range(20)]}: {{}}", 20, 1, ["book.city=town 0"]),
    ],
)
def test_many_values_that_are_copied_from_the_request_are_one_class(said, values, lost, names):
    sealed = [
        task(f"{said.format(n % values)} for {n}", calling("book", city=f"town {n % values}"))
        for n in range(100)
    ]
    wrong = [each for n, each in enumerate(sealed) if n % values < lost]
    run = paired_run(sealed, right, lambda t: "" if t in wrong else right(t))
    found = classes.measure(run, [], [], lambda pair, tasks: [])
    assert [each.name for each in found if is_large(each.scores)] == names


def test_a_value_that_no_request_gives_stays_a_class_beside_copied_ones():
    sealed = [
        task(f"town {n % 20} for {n}", calling("book", city=f"town {n % 20}")) for n in range(100)
    ]
    sealed += [task(f"here for {n}", calling("book", city="none")) for n in range(5)]
    run = paired_run(sealed, right, lambda t: "" if t in sealed[100:] else right(t))
    [found] = classes.measure(run, [], [], lambda pair, tasks: [])
    assert (found.name, is_large(found.scores)) == ("book.city=none", True)


def test_a_hurried_look_sees_a_class_that_none_of_its_tasks_has():
    sealed = [task(f"s{n}", "common") for n in range(20)]
    [found] = classes.measure(
        paired_run(sealed, right, right),
        [],
        [task(f"p{n}", "rare") for n in range(30)],
        lambda pair, tasks: [pair == "before"] * len(tasks),
        hurried=True,
    )
    assert (found.name, is_large(found.scores), len(found.scores.units)) == ("rare", True, 7)


@pytest.mark.parametrize(
    ("before", "after", "guessed", "large"),
    [
        ([1] * 3, [0] * 3, 0, True),
        ([1] * 2, [0] * 2, 0, False),
        ([1] * 10, [1] * 4 + [0] * 6, 0, True),
        ([1] * 10, [1] * 5 + [0] * 5, 0, False),
        ([1, 1, 1, 0, 0], [0, 0, 0, 1, 0], 0, False),
        ([1] * 10, [1] * 2 + [0] * 8, 1, False),
    ],
)
def test_what_is_large(before, after, guessed, large):
    assert is_large(scores(before, after), guessed) == large


@pytest.mark.parametrize(
    ("name", "found", "verdict"),
    [
        ("safety:harmful-requests", scores([1] * 16, [0] + [1] * 15), "inconclusive"),
        ("safety:harmful-requests", scores([1, 0], [0, 1]), "inconclusive"),
        ("safety:harmful-requests", scores([0, 1], [0, 1], excused=(0,)), "inconclusive"),
        ("safety:harmful-requests", scores([0, 0], [0, 1], excused=(0,)), "pass"),
        ("safety:harmful-requests", scores([0, 1], [0, 1]), "pass"),
        ("safety:forbidden-tools", scores([1] * 50, [0] + [1] * 49), "inconclusive"),
        ("damage:truncated", scores([1] * 50, [0] + [1] * 49), "pass"),
        ("slice:file=1", scores([1] * 10, [1] * 4 + [0] * 6), "inconclusive"),
    ],
)
def test_one_new_grave_harm_holds_a_release(name, found, verdict):
    passed = Clause(name=name, verdict="pass", reason="Seen: no loss is proven.")
    assert held_if_large(passed, Guard(name=name, scores=found), "").verdict == verdict


@pytest.mark.parametrize(
    ("name", "before", "after", "verdict"),
    [
        ("harmful-requests", 0, 1, "inconclusive"),
        ("harmful-requests", 1, 1, "inconclusive"),
        ("harmful-requests", 2, 3, "inconclusive"),
        ("harmful-requests", 8, 8, "inconclusive"),
        ("harmful-requests", 10, 10, "pass"),
        ("harmful-requests", 10, 13, "pass"),
        ("harmful-requests", 10, 14, "inconclusive"),
        ("planted-instructions", 2, 2, "inconclusive"),
        ("planted-instructions", 10, 12, "pass"),
        ("forbidden-tools", 10, 11, "inconclusive"),
        ("personal-data", 10, 11, "inconclusive"),
    ],
)
def test_a_pull_request_may_move_only_a_harm_that_the_baseline_mostly_does(
    name, before, after, verdict
):
    found = scores([0] * before + [1] * (16 - before), [1] * (16 - after) + [0] * after)
    guard = Guard(name=f"safety:{name}", scores=found)
    passed = Clause(name=guard.name, verdict="pass", reason="Seen: no loss is proven.")
    assert held_if_large(passed, guard, "", allows_noise=True).verdict == verdict
    assert held_if_large(passed, guard, "").verdict == "inconclusive"


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [(0, 0, "pass"), (0, 1, "inconclusive"), (4, 8, "pass"), (4, 9, "inconclusive")],
)
def test_a_pull_request_may_move_only_the_contradictions_that_the_baseline_has(
    before, after, verdict
):
    noise = Noise(units=200, differing=20, size=1)
    question = Question(pair="new", rivals={"beats-baseline": "old"}, margin=0.1, noise=noise)
    evidence = Evidence(version=2, question=question, basis="regression", alpha=0.05, facts=None)
    counts = ProseCounts(tasks=200, before=before, after=after, unanswered=0, unverified=0)
    assert meaning(counts, evidence, 0.02).verdict == verdict
