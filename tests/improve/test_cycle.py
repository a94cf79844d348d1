"""Generations of the whole cycle, on a pupil that learns only what it is taught."""

import contextlib
import itertools
import json
import re

import pytest

from pawl import Workspace
from pawl.core.errors import InputError
from pawl.improve.context import DevSet
from pawl.improve.journal import journals
from pawl.improve.offer import OfferBuilder
from pawl.improve.records import Attempted, Discovered, SearchResult, Selected
from pawl.improve.settings import STAGES
from pawl.project.sets import load_set
from pawl.store.events import LearntEvent
from tests.improve.pupil import LABELS, WORDS, Pupil, label_of, rows
from tests.scripted import parity_rows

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
def pupil(script, monkeypatch, run_on):
    run_on(made := Pupil(monkeypatch), made.trainer)
    return made


@pytest.fixture
def begin(start, pupil):
    def make(count=400, words=60, settings="", teach=4, **options):
        return start(rows(count, words), teach=teach, settings=SETTINGS + settings, **options)

    return make


def raced(workspace, proposal):
    races = stage(workspace, "search", SearchResult)
    return [any(each.description == proposal for each in race.field) for race in races]


def stage(workspace, name, kind):
    return [journal.recall(name, kind) for journal in journals(workspace._store)]


def texts(workspace, name):
    return {task.request.user_text() for task in load_set(workspace._store, name)}


@pytest.mark.slow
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


@pytest.mark.slow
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
    (workspace := begin(100, 30)).improve(skip="search,gate")
    [tried] = stage(workspace, "attempt", Attempted)
    by_task = {}
    for attempt in tried.attempts:
        by_task.setdefault(attempt.task, []).append(attempt)
    assert max(map(len, by_task.values())) == len(LABELS)
    for attempts in by_task.values():
        assert len({a.episode.answer.content for a in attempts}) == len(attempts)
        assert not any(a.passed for a in attempts[:-1])


@pytest.mark.slow
def test_a_hidden_reference_that_no_attempt_found_is_in_nothing_learnt_or_shown(start, pupil):
    data = [
        (text, f"secret{n}" if n % 5 == 4 else label)
        for n, (text, label) in enumerate(rows(120, 40))
    ]
    workspace = start(data, teach=4, settings=SETTINGS)
    taught = {t.references[0].content for t in load_set(workspace._store, "practice") if t.taught}
    workspace.improve(2)
    met = " ".join([*map(repr, pupil.asked), *map(repr, pupil.taught)])
    hidden = {label for _, label in data if label.startswith("secret")} - taught
    assert len(hidden) > 15 and not hidden & set(re.findall(r"secret\d+", met))


@pytest.mark.parametrize(
    ("unit", "limit"), [("seconds", {"budget": 160}), ("tokens", {"tokens": "12k"})]
)
@pytest.mark.slow
def test_generations_get_equal_shares_of_a_budget(begin, unit, limit):
    made = begin(800, 300).improve(2, skip="search", **limit)
    share = 80 if unit == "seconds" else 6000
    assert [0.7 * share < getattr(row, unit) < 1.05 * share for row in made] == [True, True]


@pytest.mark.parametrize("limit", [{}, {"tokens": 6000}, {"checks": 160}])
@pytest.mark.slow
def test_a_cycle_that_is_interrupted_again_and_again_ends_as_an_unbroken_one(begin, pupil, limit):
    def summary(made):
        return [(row.pair, row.tokens, row.checks) for row in made]

    expected = summary(begin(100, 30, "tasks = 20", name="unbroken").improve(2, **limit))
    episodes, pupil.asked = len(pupil.asked), []
    workspace, steps, breaks = begin(100, 30, "tasks = 20"), itertools.count(1), 0

    def interrupt():
        if next(steps) % 4 == 0:
            raise KeyboardInterrupt

    pupil.before_step = interrupt
    while not breaks or workspace.status().interrupted:
        with Workspace(workspace.path) as again, contextlib.suppress(KeyboardInterrupt):
            again.improve(5, skip="train") if breaks else again.improve(2, **limit)
        breaks += 1
    assert summary(workspace.log()[1:]) == expected
    assert breaks > 3 and len(pupil.asked) == episodes


@pytest.mark.slow
def test_a_gain_too_small_to_prove_waits_and_spends_nothing(begin, notes):
    workspace = begin(400, 100, "tasks = 6")
    *earlier, last = workspace.improve(3, skip="search,audit")
    held = [row for row in earlier if row.verdict is None and row.change == "weights"]
    assert held and "wait for the next generation" in notes.text
    assert not any(workspace.show(row.pair).verdicts for row in held)
    assert last.verdict is not None


@pytest.mark.slow
def test_a_proposal_that_lost_sits_out_the_next_generation(begin):
    (workspace := begin(160, 80, "tasks = 16")).improve(3, budget="9h", skip="gate,train")
    assert raced(workspace, "3 examples") == [True, False, True]


def test_under_a_limit_examples_are_not_searched_for_weights_that_will_learn_more(begin):
    (workspace := begin(160, 80, "tasks = 16")).improve(3, budget="9h", skip="gate")
    assert raced(workspace, "3 examples") == [True, False, False]


@pytest.mark.slow
def test_failures_that_a_new_harness_mends_are_not_trained_on(start, script, tmp_path):
    (tmp_path / "own.py").write_text("def own(h, f):\n    yield 'firm', {'prompt': 'Know it.'}")
    script.answers = dict(parity := parity_rows(80))

    def reply(prompt):
        right = script.answers[prompt.messages[-1].content]
        return right if prompt.avoid or prompt.messages[0].content == "Know it." else "even"

    script.reply, settings = reply, f'{SETTINGS}proposers = ["{tmp_path / "own.py"}:own"]'
    (workspace := start(parity, teach=2, settings=settings)).improve(2)
    first, second = stage(workspace, "select", Selected)
    assert first.left_out["mended by the harness"] > 10
    assert "hard" not in {each.kind for each in first.trajectories + second.trajectories}


def test_real_references_go_before_made_tasks_when_not_all_fit(start, script, tmp_path):
    rows = [{"input": f"I am name{n}", "target": f'{{"name": "name{n}"}}'} for n in range(200)]
    data = tmp_path / "names.jsonl"
    data.write_text(
        "".join(
            json.dumps(row | {"input": row["input"] + f" of {n}"}) + "\n"
            for n, row in enumerate(rows)
        )
    )
    script.reply = lambda prompt: "{}"
    (workspace := start(data)).improve(tokens=1500, skip="search,gate")
    [found], [chosen] = (
        stage(workspace, "discover", Discovered),
        stage(workspace, "select", Selected),
    )
    assert found.made and {each.kind for each in chosen.trajectories} == {"taught"}


def test_with_nothing_to_train_the_search_gets_the_budget(begin):
    trained, searched = (begin(100, 30, name=skip) for skip in ("audit", "train"))
    for workspace in (trained, searched):
        workspace.improve(tokens=9000, skip=[workspace.path.name, "gate"])
    assert (
        stage(trained, "search", SearchResult)[0].untried
        > stage(searched, "search", SearchResult)[0].untried
        == 0
    )


def test_graded_scores_under_a_pass_mark_end_the_tries_and_name_that_setting(start, script, notes):
    script.reply = lambda prompt: f"it is number {prompt.messages[-1].content}"
    rows = [(str(n), f"it is the number {n}") for n in range(200)]
    workspace = start(rows, teach=0, checker="similarity", settings=SETTINGS + "pass_mark = 1")
    workspace.improve(skip="search,gate")
    assert len(stage(workspace, "attempt", Attempted)[0].attempts) < 32
    assert "lower pass_mark" in notes.text


@pytest.mark.parametrize("method", ["passing", "grpo"])
@pytest.mark.slow
def test_the_gate_is_told_every_made_task_that_was_trained_on(start, script, tmp_path, method):
    (tmp_path / "make.py").write_text(
        "def make(seed, d):\n    return {'input': f'made {seed}', 'target': 'odd'}"
    )
    script.reply, advance = lambda prompt: ["even", "odd"][prompt.seed % 2], script.advance
    script.advance = lambda: [
        (n, step.model_copy(update={"token_ids": (1,)})) for n, step in advance()
    ]
    settings = (
        f'{SETTINGS}tasks = 24\nmethod = "{method}"\ngenerator = "{tmp_path / "make.py"}:make"'
    )
    (workspace := start(parity_rows(30), settings=settings)).improve(skip="search,gate")
    [learnt] = workspace._store.history.entries(LearntEvent)
    told = {task.request.user_text() for task in workspace._store.get_tasks(learnt.event.tasks)}
    taught = {each.prompt.messages[-1].content for lessons in script.taught for each in lessons}
    assert set() < {text for text in taught if "made" in text} <= told


@pytest.mark.parametrize("skipped", STAGES)
@pytest.mark.slow
def test_any_stage_can_be_skipped(begin, pupil, notes, skipped):
    workspace = begin(40, 12)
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


@pytest.mark.slow
def test_the_difficulty_rises_by_itself_and_made_tasks_stay_in_practice(begin, pupil, tmp_path):
    (tmp_path / "make.py").write_text(GENERATOR)
    workspace = begin(200, 40, f'tasks = 120\ngenerator = "{tmp_path / "make.py"}:make"')
    before = {name: texts(workspace, name) for name in ("dev", "sealed")}
    made = workspace.improve(3, skip="search,gate")
    assert made[0].difficulty == 1 and made[0].difficulty < made[1].difficulty <= made[2].difficulty
    assert any("made" in each.prompt.messages[-1].content for each in pupil.taught[0])
    assert before == {name: texts(workspace, name) for name in before}
    [learnt, *_] = workspace._store.history.entries(LearntEvent)
    assert not any(task.references for task in workspace._store.get_tasks(learnt.event.tasks))


def test_a_models_rewording_is_kept_only_if_it_is_new_and_keeps_its_answer(begin, pupil):
    replies = itertools.cycle(["{0} item {1}", "{0} {1}", "{0} not {1}", "{0} 123456", ""])
    pupil.writes = lambda text: next(replies).format(*text.split()[-2:])
    (workspace := begin(80, 12, 'writer = "self"\ntasks = 64', teach=20)).improve(
        skip="search,train"
    )
    [found] = stage(workspace, "discover", Discovered)
    assert found.made and found.rejected["not new"] and found.rejected["not well defined"]
    for each in found.made:
        word, item, _ = each.task.request.user_text().split()
        assert (item, each.task.references[0].content) == ("item", label_of(word))


@pytest.mark.parametrize(
    ("teach", "tokens", "tries"), [(3, 10_000, 8), (3, 100_000, 24), (0, 10_000, 54)]
)
def test_a_pair_that_solves_nothing_leaves_the_budget_to_its_references(
    start, script, notes, teach, tokens, tries
):
    script.reply = lambda _: "no"
    rows = [(f"{'door ' * 99}{n}", f"open{n}sesame") for n in range(1000, 1150)]
    start(rows, teach=teach).improve(tokens=tokens, skip="discover,search,gate")
    made = int(notes.text.split("Attempt: ")[1].split()[0])
    assert tries <= made < tries + 8


@pytest.mark.parametrize(("words", "weighed"), [(20, False), (300, True)])
@pytest.mark.slow
def test_more_of_dev_is_spent_only_on_a_gain_that_is_in_doubt(begin, monkeypatch, words, weighed):
    doing, measure = [], DevSet.measure

    def noting(self, pair, count, what):
        doing.append(what)
        return measure(self, pair, count, what)

    monkeypatch.setattr(DevSet, "measure", noting)
    [row] = begin(1500, words, "tasks = 40").improve(skip="search")
    assert row.trained and ("Measuring the gain on dev" in doing) == weighed


@pytest.mark.parametrize(
    ("on_dev", "offered"),
    [
        ([1, -1] + [0] * 14, [False, True]),
        ([1, -1, -1] + [0] * 13, [False, True]),
        ([-1] * 4 + [0] * 12, [False, False]),
        ([0] * 16, [False, False]),
        ([1, -1] + [0] * 254, [False, False]),
        ([0] * 4, [False, True]),
    ],
    ids=[
        "a tie",
        "a little behind",
        "far behind",
        "the same answers",
        "a tie on enough of dev",
        "the same few answers",
    ],
)
@pytest.mark.slow
def test_a_few_dev_tasks_do_not_keep_the_last_weights_from_the_gate(
    begin, monkeypatch, on_dev, offered
):
    monkeypatch.setattr(OfferBuilder, "_compared", lambda *_: on_dev)
    made = begin(1500, 300, "tasks = 40").improve(2, skip="search")
    assert [row.released for row in made] == offered
