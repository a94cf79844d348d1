import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pawl.core.episodes import Event
from pawl.core.errors import InputError
from pawl.core.messages import Call, Request, assistant, user
from pawl.core.tasks import FEEDBACK, Task
from pawl.online.splits import user_quotas
from pawl.project import sets
from tests import scripted
from tests.online.visiting import approve_all, stored_bytes, taken, users, visit
from tests.scripted import configure

ANN, BOB, CY = users("practice", 3)


@pytest.fixture
def work(script, start):
    return start(scripted.sorting_rows(140))


def test_only_liked_and_corrected_replies_are_references(work):
    visit(work, ANN, "liked", score=1)
    visit(work, ANN, "corrected", correction=" ANIMAL ")
    visit(work, ANN, "disliked", score=0)
    visit(work, ANN, "middling", score=0.5)
    visit(work, ANN, "unrated")
    visit(work, BOB, "its tool ran", outcome="success")
    visit(work, BOB, "liked, but its tool failed", score=1, outcome="failure")
    visit(work, BOB, "liked, but cut short", turn={"finish": "length"}, score=1)
    visit(work, BOB, "from memory", turn={"events": (Event(kind="recalled"),)}, score=1)
    assert taken(work)["practice"] == {"liked": "fruit", "corrected": "animal"}
    assert work.traffic().left_out == {
        "it drew on what is kept for its user": 1,
        "it gives no reference, and no judge scores answers here": 2,
    }


def test_feedback_that_is_changed_takes_its_task_back(work):
    flipped, mended = (visit(work, ANN, text, score=1) for text in ("flipped", "mended"))
    assert len(taken(work)["practice"]) == 2
    before = sets.sizes(work._store)["practice"]
    work.feedback(flipped, score=0)
    work.feedback(mended, correction="colour")
    work.feedback(mended, score=0)
    assert taken(work)["practice"] == {"mended": "colour"}
    assert sets.sizes(work._store)["practice"] == before - 1


def test_a_liked_turn_teaches_its_calls_and_a_correction_only_the_reply(script, start):
    work = start([(f"q {n}", f"the answer is {n} and no other") for n in range(60)])
    call = Call(name="look", arguments={}, id="c")
    events = (
        Event(kind="reply", message=assistant(calls=(call,))),
        Event(kind="call", call=call, text="7"),
    )
    visit(work, ANN, "liked", "It is 7.", turn={"events": events}, score=1)
    visit(work, BOB, "mended", "It is 8.", turn={"events": events}, correction="It is 7.")
    configure(work, "traffic", "new_answer_users = 1")
    taken(work)
    tasks = [t for t in sets.load_set(work._store, "practice") if FEEDBACK in t.fields]
    assert sorted(
        (t.request.user_text(), len(t.request.messages), t.references[0].text()) for t in tasks
    ) == [
        ("liked", 1, "look({})"),
        ("liked", 3, "It is 7."),
        ("mended", 3, "It is 7."),
    ]


def test_users_stay_in_one_set_and_a_batch_renews_the_error_budget(work):
    sealed, [tester] = users("sealed", 30), users("dev", 1)
    for n, who in enumerate([*sealed[:29], tester, ANN]):
        for word in ("first", "second"):
            visit(work, who, f"{word} question {n}", score=1)
    assert [len(part) for part in taken(work).values()] == [2, 2, 0]
    assert work.traffic().waiting == {"too few users for a batch of sealed tasks": 58}
    visit(work, sealed[29], "the thirtieth", score=1)
    visit(work, sealed[0], "First question 30!", score=1)
    assert len(taken(work)["sealed"]) == 59
    assert work.traffic().left_out == {"it is near a task in another set": 1}
    assert work._gate().batches[-1].units == 30


def test_no_user_dominates(work):
    for n in range(20):
        visit(work, ANN, f"poison {n}", correction="animal")
    visit(work, BOB, "honest", score=1)
    practice = taken(work)["practice"]
    assert "honest" in practice
    assert 0.08 < (len(practice) - 1) / sets.sizes(work._store)["practice"] <= 0.1
    assert taken(work)["practice"] == practice


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(0, 60), st.lists(st.integers(1, 40), max_size=8), st.floats(0.01, 1))
def test_the_cap_holds_and_wastes_no_room(base, counts, share):
    task = Task(request=Request(messages=(user("x"),)))
    new = [
        task.model_copy(update={"conversation": f"u{u}"})
        for u, n in enumerate(counts)
        for _ in range(n)
    ]
    found = user_quotas([task] * base, new, share)
    cap = max(1, int(share * (base + found.total())))
    assert [found[f"u{u}"] for u in range(len(counts))] == [min(n, cap) for n in counts]


def test_a_new_label_needs_two_users(work):
    visit(work, ANN, "oak", correction="Tree", new=True)
    visit(work, ANN, "elm", correction="tree", new=True)
    visit(work, CY, "ash", correction="No, that is wrong!", new=True)
    assert taken(work)["practice"] == {}
    visit(work, BOB, "yew", correction="TREE", new=True)
    assert taken(work)["practice"] == dict.fromkeys(["oak", "elm", "yew"], "Tree")


def test_nothing_secret_reaches_the_disk(work):
    key = "sk-" + "A1b2" * 8
    visit(
        work,
        "ann@example.org",
        f"mail bob@example.org my key {key}",
        correction=f"Use {key}",
        new=True,
    )
    visit(work, ANN, "who is it", "It is cy@example.org", score=1)
    taken(work)
    assert not any(word in stored_bytes(work) for word in (b"@example.org", key.encode()))
    assert work.traffic().left_out == {
        "its answer holds personal data that the request does not": 1
    }


def test_feedback_outlasts_keep_days_until_it_has_been_used_or_refused(work, monkeypatch):
    now = time.time()

    def on_day(day):
        monkeypatch.setattr(time, "time", lambda: now + day * 86_400)
        return work.traffic().turns

    visit(work, ANN, "corrected", correction="animal")
    visit(work, BOB, "liked", score=1)
    visit(work, CY, "from memory", turn={"events": (Event(kind="recalled"),)}, correction="animal")
    assert on_day(31) == 3
    assert not any(taken(work, approved=False).values()) and on_day(60) == 3
    assert on_day(400) == 2
    assert taken(work)["practice"] == {"corrected": "animal", "liked": "fruit"}
    assert on_day(401) == 0


@pytest.mark.parametrize("home", ["practice", "dev"])
@pytest.mark.parametrize("apart", [False, True], ids=["in one harvest", "in two"])
@pytest.mark.parametrize("order", [1, -1], ids=["like first", "correction first"])
@pytest.mark.slow
def test_a_correction_beats_a_like_of_the_same_request(work, order, apart, home):
    given = [(users(home, 1)[0], {"score": 1}), (BOB, {"correction": "animal"})]
    for who, said in given[::order]:
        visit(work, who, "a kiwi", **said)
        if apart:
            taken(work)
    assert taken(work) == {"practice": {"a kiwi": "animal"}, "dev": {}, "sealed": {}}
    assert work.verify() == []


def test_a_like_waits_for_a_correction_of_its_request_to_be_decided(work):
    visit(work, ANN, "a kiwi", score=1)
    visit(work, BOB, "a kiwi", correction="animal")
    like, correction = work.review_feedback()
    work.approve_feedback(like.id)
    assert taken(work, approved=False)["practice"] == {}
    work.reject_feedback(correction.id)
    assert taken(work, approved=False)["practice"] == {"a kiwi": "fruit"}


def test_a_users_later_correction_replaces_their_own_and_nobody_elses(work):
    for who, said, kept in (
        (ANN, "animal", "animal"),
        (ANN, "colour", "colour"),
        (BOB, "animal", "colour"),
    ):
        visit(work, who, "a kiwi", correction=said)
        assert taken(work)["practice"] == {"a kiwi": kept}


def test_old_turns_expire(work, monkeypatch):
    name, now = visit(work, ANN, "ephemeral words"), time.time()
    monkeypatch.setattr(time, "time", lambda: now + 29 * 86_400)
    assert work.traffic().turns == 1
    monkeypatch.setattr(time, "time", lambda: now + 31 * 86_400)
    assert work.traffic().turns == 0
    assert b"ephemeral" not in stored_bytes(work)
    with pytest.raises(InputError, match="last 30 days"):
        work.feedback(name, score=1)


def test_recording_can_be_turned_off(work):
    configure(work, "traffic", "record = false")
    name = visit(work, ANN, "unrecorded words")
    with pytest.raises(InputError, match="no turns are recorded"):
        work.feedback(name, score=1)
    assert not (work.path / ".pawl" / "traffic.db").exists()


def test_improve_takes_the_feedback(work, script):
    visit(work, ANN, "quince", score=1)
    visit(work, ANN, "badger", score=0)
    approve_all(work)
    work.improve(skip="discover,attempt,audit,search")
    asked = {lesson.prompt.messages[-1].content for lesson in script.taught[-1]}
    assert "quince" in asked and "badger" not in asked
