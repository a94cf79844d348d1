import json

import pytest

from pawl.core.messages import Call, assistant, user
from pawl.gate.releases import last_proven
from pawl.improve import proposers
from pawl.project.versions import verdicts_on
from tests import scripted
from tests.mixture import shop
from tests.online.visiting import stored_bytes, update, users, visit

pytestmark = pytest.mark.slow

ANN, BOB, CY = users("practice", 3)


@pytest.fixture
def work(script, start):
    """Its live pair answers by the vote of the nearest examples."""
    made = start(scripted.sorting_rows(500))
    assert made.improve(skip="discover,attempt,audit,train")[0].released
    return made


@pytest.fixture
def plain_vote(monkeypatch):
    """Under it, one wrong correction outvotes the many right examples that are less like a task."""
    monkeypatch.delitem(proposers._VOTES, "ridge")


def teach(work, label="tree", words=("oak", "elm")):
    return [
        visit(work, who, word, correction=label, new=True)
        for who, word in zip((ANN, BOB), words, strict=True)
    ]


def answer(work, text):
    return work.ask(text).message.content


def test_corrections_are_live_with_no_training_and_no_look(work, script):
    proven, outlook = work.resolve("live"), work._gate().outlook()
    for label, words in {"tree": ("oak", "elm"), "metal": ("tin", "zinc")}.items():
        teach(work, label, words)
        assert update(work).result == "released"
        assert answer(work, f"{words[0]} please") == label
    assert update(work).result == "nothing new"
    assert not script.taught and work._gate().outlook() == outlook
    assert last_proven(work._store) == proven != work.resolve("live")
    assert [row.released for row in work.traffic().updates] == [True, True]
    assert work.verify() == []


def test_the_first_update_of_a_pair_with_no_examples_finds_a_way_to_use_them(script, start):
    work = start(scripted.sorting_rows(500))
    teach(work)
    assert update(work).result == "released"
    assert [answer(work, text) for text in ("oak", "cat 9001")] == ["tree", "animal"]


@pytest.mark.usefixtures("plain_vote")
def test_corrections_that_do_harm_are_refused_and_keep_no_later_ones_out(work):
    live = work.resolve("live")
    for who, word in zip(users("practice", 4), scripted.KINDS["fruit"], strict=True):
        visit(work, who, word, correction="animal")
    done = update(work)
    assert (done.result, work.resolve("live")) == ("refused", live)
    teach(work)
    assert update(work).result == "released"
    assert [answer(work, text) for text in ("oak", scripted.KINDS["fruit"][0])] == ["tree", "fruit"]


@pytest.mark.usefixtures("plain_vote")
def test_a_gain_on_corrected_dev_tasks_hides_no_loss_on_the_others(work):
    fruits = scripted.KINDS["fruit"]
    for who, word in zip(users("practice", 4), fruits, strict=True):
        visit(work, who, word, correction="animal")
    for n, who in enumerate(users("dev", 60)):
        visit(work, who, f"{fruits[n % 4]} no{n}x{n}", correction="animal")
    done = update(work)
    verdict = verdicts_on(work._store, done.pair)[-1]
    assert (done.result, scripted.clause(verdict, "beats-live").verdict) == ("refused", "pass")
    assert scripted.clause(verdict, "slice:file=1").verdict == "fail"


def test_in_a_mixture_a_correction_reaches_its_specialist_whose_tasks_alone_judge_it(script, start):
    work = start(shop.rows("weather", 60), specialist="weather")
    file = scripted.write_csv(work.path.parent / "sorter.csv", scripted.sorting_rows(500))
    own = work.add_tasks(file, specialist="sorter")["dev"]
    weather = scripted.harness_of(work).default
    for who, word in ((ANN, "oak"), (BOB, "elm")):
        visit(work, who, word, specialist="sorter", correction="tree", new=True)
    visit(work, CY, "a kiwi", "weather-even", specialist="weather", correction="Fruit")
    verdict = verdicts_on(work._store, pair := update(work).pair)[-1]
    assert not scripted.stopping(verdict) and work.resolve("live") == pair
    assert scripted.clause(verdict, "beats-live").comparison.n == own
    first, sorter = scripted.harness_of(work).specialists
    pooled = {example.input: example.answer.content for example in sorter.examples.pool}
    assert (first, pooled["oak"], pooled["a kiwi"]) == (weather, "tree", "fruit")
    assert work.verify() == []


def test_a_correction_that_is_taken_back_leaves_the_pool(work):
    oak, _ = teach(work)
    update(work)
    work.feedback(oak, correction="colour")
    assert update(work).result == "released"
    assert answer(work, "oak") == "colour"


def test_what_a_person_rolled_back_does_not_return(work):
    teach(work)
    update(work)
    work.rollback()
    teach(work, "metal", ("tin", "zinc"))
    assert update(work).result == "released"
    assert answer(work, "tin") == "metal" and answer(work, "oak") != "tree"


def test_the_contract_can_ask_for_a_gain_or_forbid_them(work):
    teach(work)
    scripted.amend(
        work, '["examples", "skills", "constraint", "sampling", "tools"]', '["examples"]'
    )
    assert (update(work).result, work.traffic().updates[-1].verdict) == ("refused", "fail")
    scripted.amend(work, 'may_change = ["examples"]', "")
    scripted.amend(work, 'shows = "margin"', 'shows = "gain"')
    looks = work._store.history.looks()
    assert update(work).result == "nothing new"
    assert work._store.history.looks() == looks


def test_approval_releases_a_fast_update_without_a_look(work):
    scripted.amend(work, "approval = false", "approval = true")
    teach(work)
    done, looks = update(work), work._store.history.looks()
    assert (done.result, done.verdict) == ("refused", "inconclusive")
    assert work.approve(done.pair).verdict == "pass"
    assert work.resolve("live") == done.pair and work._store.history.looks() == looks
    assert work.verify() == []


def test_a_new_tool_waits_for_a_person(script, start, tmp_path):
    wrong, right = (assistant(calls=(Call(name=n, arguments={}),)) for n in ("clock", "weather"))
    rows = ([user(f"time in zone {n}").to_openai(), wrong.to_openai()] for n in range(500))
    (data := tmp_path / "calls.json").write_text(json.dumps([{"messages": row} for row in rows]))
    work = start(data)

    def reply(prompt):
        rains = "rain" in prompt.messages[-1].content and "weather" in prompt.grammar
        return '<tool_call>\n{"name": "%s", "arguments": {}}\n</tool_call>' % (
            "weather" if rains else "clock"
        )

    script.reply = reply
    for who, text in ((ANN, "will it rain"), (BOB, "any rain tomorrow")):
        visit(work, who, text, wrong, correction=right, new=True)
    done = update(work)
    assert (done.result, done.verdict) == ("refused", "inconclusive")
    work.approve(done.pair)
    assert work.ask("rain today?").message.calls[0].name == "weather"


def test_forgetting_a_user_reaches_their_turns_tasks_and_examples(work):
    teach(work, words=("zelkova", "elm"))
    update(work)
    assert work.forget(ANN).turns == 1
    assert b"zelkova" not in stored_bytes(work)
    assert answer(work, "elm") == "tree" and work.verify() == []
    visit(work, CY, "yew", correction="tree")
    assert update(work).result == "released"
