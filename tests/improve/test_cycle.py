"""Generations of the whole cycle, on a pupil that learns only what it is taught."""

import itertools

import pytest

from pawl import Workspace
from pawl.core.errors import InputError
from pawl.improve.journal import journals
from pawl.improve.records import Attempted, Discovered, Selected
from pawl.improve.settings import STAGES
from pawl.workspace.sets import load_set
from tests.improve.pupil import LABELS, WORDS, Pupil, label_of, rows

SETTINGS = 'embedder = ""\ntransforms = []\n'
GENERATOR = f"""
WORDS = {WORDS[:40]!r}

def make(seed, difficulty):
    place = 10 * (difficulty - 1) + seed // 4 % 10
    label = {LABELS!r}[place % 4]
    return {{"input": f"{{WORDS[place]}} made {{seed}}", "target": label, "taught": False}}

make.difficulties = [1, 2, 3, 4]
"""


@pytest.fixture
def pupil(script, monkeypatch):
    return Pupil(monkeypatch)


@pytest.fixture
def begin(start, pupil):
    def make(count=400, words=60, settings="", teach=4, **options):
        return start(rows(count, words), teach=teach, settings=SETTINGS + settings, **options)

    return make


def stage(workspace, name, kind):
    return [journal.recall(name, kind) for journal in journals(workspace._store)]


def texts(workspace, name):
    return {task.request.user_text() for task in load_set(workspace._store, name)}


def test_each_generation_learns_what_the_last_one_could_not_reach(begin, pupil, tmp_path):
    workspace = begin(600, 120, "tasks = 50")
    made = workspace.improve(4, skip="search")
    held = tmp_path / "held.csv"
    held.write_text("text,label\n" + "".join(f"{w} new,{label_of(w)}\n" for w in WORDS[:120]))
    scores = [workspace.eval(held, row.pair).score for row in made]
    assert all(later > earlier + 0.05 for earlier, later in itertools.pairwise(scores))
    assert sum(row.released for row in made) >= 3
    assert workspace.verify() == []
    for chosen, tried in zip(
        stage(workspace, "select", Selected), stage(workspace, "attempt", Attempted), strict=True
    ):
        passes = {(a.episode.digest(), a.episode.pair) for a in tried.attempts if a.passed}
        new = [t for t in chosen.trajectories if t.episode and not t.replayed]
        assert new and {(t.episode, t.pair) for t in new} <= passes
    assert any(t.replayed and t.kind == "hard" for t in chosen.trajectories)


def test_only_its_own_answers_reach_the_checker_and_each_call_is_counted(begin, pupil, tmp_path):
    (tmp_path / "check.py").write_text(
        "from pathlib import Path\n\n"
        "def check(input, answer, target):\n"
        "    with Path(__file__).with_name('calls').open('a') as calls:\n"
        "        calls.write(f'{input},{answer}\\n')\n"
        "    return answer == target\n"
    )
    workspace = begin(checker=f"{tmp_path / 'check.py'}:check")
    (tmp_path / "calls").write_text("")
    [row] = workspace.improve(skip="gate,search,audit", checks=300)
    calls = (tmp_path / "calls").read_text().splitlines()
    assert set(calls) <= pupil.answered and len(calls) == len(set(calls))
    # The estimate's 16 calls come before the generation.
    assert 200 < row.checks == len(calls) - 16 <= 300


def test_no_try_repeats_a_failed_answer_or_follows_a_pass(begin):
    (workspace := begin()).improve(skip="search")
    [tried] = stage(workspace, "attempt", Attempted)
    by_task = {}
    for attempt in tried.attempts:
        by_task.setdefault(attempt.task, []).append(attempt)
    assert max(map(len, by_task.values())) == len(LABELS)
    for attempts in by_task.values():
        assert len({a.episode.answer.content for a in attempts}) == len(attempts)
        assert not any(a.passed for a in attempts[:-1])


def test_a_hidden_reference_that_no_attempt_found_is_in_nothing_learnt_or_shown(start, pupil):
    data = [
        (text, f"secret{n}" if n % 5 == 4 else label)
        for n, (text, label) in enumerate(rows(300, 40))
    ]
    workspace = start(data, teach=4, settings=SETTINGS)
    taught = {t.references[0].content for t in load_set(workspace._store, "practice") if t.taught}
    workspace.improve(2)
    met = " ".join([*map(repr, pupil.asked), *map(repr, pupil.taught)])
    hidden = {label for _, label in data if label.startswith("secret")} - taught
    assert len(hidden) > 50 and not any(f"'{h}'" in met or f'"{h}"' in met for h in hidden)


@pytest.mark.parametrize(
    ("unit", "limit"), [("seconds", {"budget": 240}), ("tokens", {"tokens": "16k"})]
)
def test_generations_get_equal_shares_of_a_budget(begin, unit, limit):
    made = begin(1200, 300).improve(2, skip="search", **limit)
    share = 120 if unit == "seconds" else 8000
    assert [0.7 * share < getattr(row, unit) < 1.05 * share for row in made] == [True, True]


@pytest.mark.parametrize("after", [3, 14])
def test_an_interrupted_cycle_ends_as_an_unbroken_one(begin, pupil, after):
    expected = [row.pair for row in begin(200, 60, "tasks = 40", name="unbroken").improve(2)]
    episodes, pupil.asked = len(pupil.asked), []
    workspace, steps = begin(200, 60, "tasks = 40"), itertools.count()

    def interrupt():
        if next(steps) == after:
            raise KeyboardInterrupt

    pupil.before_step = interrupt
    with pytest.raises(KeyboardInterrupt):
        workspace.improve(2)
    with Workspace(workspace.path) as again:
        again.improve(skip="train")
        assert [row.pair for row in again.log()[1:]] == expected
    assert len(pupil.asked) == episodes


@pytest.mark.parametrize("skipped", STAGES)
def test_any_stage_can_be_skipped(begin, pupil, notes, skipped):
    workspace = begin(80, 12)
    [row] = workspace.improve(skip=[skipped])
    assert f"{skipped.capitalize()}:" not in notes.text
    assert bool(pupil.taught) == (skipped != "train")
    assert bool(stage(workspace, "attempt", Attempted)[0].attempts) == (skipped != "attempt")
    if skipped == "gate":
        assert (row.verdict, row.released, row.change != "none") == (None, False, True)
        assert workspace.resolve("g1") != workspace.resolve("live") == workspace.resolve("g0")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"skip": "serach"}, "no stage 'serach'"),
        ({"tokens": "many"}, "not a number of tokens"),
        ({"checks": 0}, "not a number of checker calls"),
        ({"tokens": "1M", "budget": "5m"}, "in time or in tokens"),
    ],
)
def test_a_bad_order_is_refused_before_any_work(begin, pupil, options, message):
    with pytest.raises(InputError, match=message):
        begin(40).improve(**options)
    assert not pupil.asked


def test_it_stops_and_says_why_when_nothing_is_left_to_learn(begin, notes):
    workspace = begin(200, 8)
    assert len(workspace.improve(6, skip="search")) == 2
    assert "Stopped after generation 2" in notes.text and "passed at once" in notes.text
    assert not workspace.status().interrupted


def test_the_difficulty_rises_by_itself_and_made_tasks_stay_in_practice(begin, pupil, tmp_path):
    (tmp_path / "make.py").write_text(GENERATOR)
    workspace = begin(200, 40, f'tasks = 120\ngenerator = "{tmp_path / "make.py"}:make"')
    before = {name: texts(workspace, name) for name in ("dev", "sealed")}
    made = workspace.improve(3, skip="search,gate")
    assert made[0].difficulty == 1 and made[0].difficulty < made[1].difficulty <= made[2].difficulty
    assert any("made" in each.prompt.messages[-1].content for each in pupil.taught[0])
    assert before == {name: texts(workspace, name) for name in before}
    [learnt, *_] = workspace._store.ledger.entries("learnt")
    assert not any(task.references for task in workspace._store.get_tasks(learnt.body["tasks"]))


def test_a_models_rewording_is_kept_only_if_it_is_new_and_keeps_its_answer(begin, pupil):
    replies = itertools.cycle(["{0} item {1}", "{0} {1}", "{0} not {1}", "{0} 123456", ""])
    pupil.writes = lambda text: next(replies).format(*text.split()[-2:])
    (workspace := begin(200, 30, 'writer = "self"', teach=40)).improve(skip="search,train")
    [found] = stage(workspace, "discover", Discovered)
    assert found.made and found.rejected["not new"] and found.rejected["not well defined"]
    for each in found.made:
        word, item, _ = each.task.request.user_text().split()
        assert (item, each.task.references[0].content) == ("item", label_of(word))
