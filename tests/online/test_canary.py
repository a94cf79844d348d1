import random
from concurrent.futures import Future
from contextlib import closing
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pawl.agent.turns import TurnRequest, TurnResult
from pawl.core.episodes import Step
from pawl.core.errors import InputError, OutageError
from pawl.core.messages import Request, assistant, user
from pawl.gate.canary import compare_ratings
from pawl.online.canaries import CanaryRouter
from tests import scripted
from tests.online.visiting import stored_bytes, taken, users
from tests.serving.stage import Stage, Typist, bearer, content, fault, until


def votes(seed, gain, count, trend=0.0):
    chance = random.Random(seed)
    for n in range(count):
        canary = chance.random() < 0.3
        yield canary, float(chance.random() < 0.5 + gain * canary + trend * n / count)


def test_constant_looking_promotes_few_equal_canaries_even_as_ratings_climb():
    results = [compare_ratings(votes(seed, 0, 1000, trend=0.4), 0.05).result for seed in range(300)]
    assert results.count("better") <= 15 and results.count("worse") <= 15


@pytest.mark.parametrize(
    ("gain", "margin", "result"),
    [(-0.2, 0, "worse"), (0.2, 0, "better"), (0, 0.1, "better"), (-0.2, 0.1, "worse")],
)
def test_a_true_difference_is_found(gain, margin, result):
    found = [compare_ratings(votes(seed, gain, 5000), 0.05, margin).result for seed in range(20)]
    assert found.count(result) >= 18


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.booleans(), st.sampled_from([0, 0.5, 1])), max_size=80))
def test_a_decision_stands_whatever_follows_and_is_the_same_from_either_side(given):
    found = compare_ratings(given, 0.3)
    if found.result != "open":
        assert compare_ratings([*given[: found.seen], *votes(0, 0, 50)], 0.3) == found
    assert compare_ratings([(not c, r) for c, r in given], 0.3).p_worse == found.p_better


@pytest.fixture
def typist(run_on):
    run_on(made := Typist())
    made.reply = lambda prompt: "b" if prompt.messages[0].content == "New." else "a"
    return made


@pytest.fixture
def work(start, empty_model, typist):
    """Both pairs are wrong on every task, so that only their users can tell them apart."""
    return start(scripted.sorting_rows(100), base=empty_model)


@pytest.fixture
def stage(work):
    key = work.add_key("backend", ["serve", "feedback", "admin"], trust_users=True)
    (made := Stage(work.path)).http.headers.update(bearer(key))
    yield made
    made.close()


def candidate(work, prompt="New."):
    (file := work.path.parent / "prompt.txt").write_text(prompt)
    return work.commit(prompt=file)


def begin(work, stage, **options):
    scripted.amend(work, 'admits = "proven"', 'admits = "safe"')
    work.start_canary(pair := candidate(work), **{"share": 0.5} | options)
    until(
        lambda: any(
            stage.metric("pawl_canary") and meets(stage, n, pair, options) for n in range(9)
        )
    )
    return pair


def meets(stage, n, pair, options):
    return options.get("shadow") or stage.chat(user=f"u{n}").headers["X-Pawl-Pair"] == pair


def rate(stage, who, liked):
    reply = stage.chat(f"from {who}", user=who)
    body = {"id": reply.json()["id"], "score": float(content(reply) == liked)}
    assert stage.http.post("/v1/feedback", json=body).status_code == 200
    return reply.headers["X-Pawl-Pair"]


def test_users_are_sticky_and_poor_ratings_roll_a_canary_back(work, stage):
    live, pair = work.resolve("live"), begin(work, stage)
    met = {
        n: {stage.chat(text, user=f"u{n}").headers["X-Pawl-Pair"] for text in "xy"}
        for n in range(20)
    }
    assert sorted({*map(tuple, met.values())}) == sorted([(live,), (pair,)])
    for n in range(60):
        rate(stage, f"u{n}", liked="a")
    until(lambda: work.canary().state != "open")
    assert work.canary().state == "rolled back" and "proven worse" in work.canary().reason
    assert {rate(stage, f"u{n}", "a") for n in met} == {live}
    assert work._gate().is_barred(pair) and work.verify() == []


def test_ratings_release_a_safe_canary_but_not_those_of_one_user(work, stage):
    pair, looks = begin(work, stage), work._store.history.looks()
    two = {stage.chat(user=f"u{n}").headers["X-Pawl-Pair"]: f"u{n}" for n in range(20)}
    for who in [*two.values()] * 25:
        rate(stage, who, liked="b")
    assert (work.canary().users, work.canary().live_users, work.canary().state) == (1, 1, "open")
    for n in range(20, 80):
        rate(stage, f"u{n}", liked="b")
    until(lambda: stage.http.get("/health").json()["pair"] == pair)
    assert work.canary().state == "promoted" and work._store.history.looks() == looks
    assert work.verify() == []


def test_an_untrusted_key_has_one_vote_however_many_users_it_names(work, stage):
    pair = begin(work, stage)
    stage.http.headers.update(bearer(work.add_key("other")))
    assert pair in {rate(stage, f"u{n}", liked="b") for n in range(80)}
    assert (work.canary().users + work.canary().live_users, work.canary().state) == (1, "open")


def test_a_canary_that_fails_its_users_is_rolled_back(work, stage, typist, monkeypatch):
    begin(work, stage)
    advance, failing = typist.advance, set()

    def outages():
        failing.update(
            t for t, (p, *_) in typist.writing.items() if p.messages[0].content == "New."
        )
        return [(t, OutageError("down") if t in failing else step) for t, step in advance()]

    monkeypatch.setattr(typist, "advance", outages)
    codes = [stage.chat(user=f"u{n}").status_code for n in range(40)]
    until(lambda: work.canary().state == "rolled back")
    assert codes.count(503) == 5


def test_a_shadow_is_never_seen_and_is_compared_with_the_feedback(work, stage):
    begin(work, stage, shadow=True, share=1)
    for n, said in enumerate([{"correction": "b", "new": True}, {"score": 1}]):
        until(lambda: stage.chat() and work.canary().shadow.turns)
        reply = stage.chat(user=f"u{n}")
        assert content(reply) == "a"
        work.feedback(reply.json()["id"], **said)
        until(lambda n=n: work.canary().shadow.corrected + work.canary().shadow.liked > n)
    work.stop_canary()
    seen = work.canary().shadow
    assert (seen.agreed, seen.corrected, seen.mended, seen.liked, seen.kept) == (0, 1, 1, 1, 0)


def test_a_turn_that_is_blocked_or_not_stored_casts_no_shadow_and_teaches_nothing(work):
    work.start_canary(candidate(work), shadow=True, share=1)
    [ann], cast = users("practice", 1), []
    service = SimpleNamespace(runtime=work._runtime, on_finish=[], on_failure=[], warm=str)
    service.submit = lambda order: cast.append(order.request.user_text()) or Future()
    with (
        closing(work._recorder()) as recorder,
        closing(CanaryRouter(service, recorder)) as splitter,
    ):
        splitter.tick()
        for text in ("blocked", "private", "plain"):
            order = TurnRequest(
                Request(messages=(user(text),)), user=ann, recorded=text != "private"
            )
            steps = () if text == "blocked" else (Step(text="animal"),)
            turn = TurnResult(
                order, work.resolve("live"), "default", assistant("animal"), steps=steps
            )
            service.on_finish[0](turn)
            if order.recorded:
                work.feedback(order.id, correction="fruit")
    assert cast == [*taken(work)["practice"]] == ["plain"]


def test_only_what_the_contract_admits_becomes_a_canary(work):
    pair = candidate(work)
    assert work.start_canary(pair).verdict == "inconclusive"
    assert work.canary() is None
    scripted.amend(work, 'admits = "proven"', 'admits = "safe"')
    scripted.amend(work, 'may_change = ["*"]', 'may_change = ["weights"]')
    assert work.start_canary(pair).verdict == "fail" and work.canary() is None
    scripted.amend(work, 'may_change = ["weights"]', "")
    work.start_canary(pair)
    with pytest.raises(InputError, match="still running"):
        work.start_canary(pair, shadow=True)
    scripted.amend(work, "alpha = 0.05", "alpha = 0.2")
    assert work.canary().state == "superseded"


def test_with_no_references_the_guards_alone_admit_a_canary(start, empty_model, typist, tmp_path):
    (data := tmp_path / "inputs.txt").write_text("".join(f"tell me of {n}\n" for n in range(200)))
    work = start(data, base=empty_model, checker="none")
    typist.reply = lambda prompt: (
        "I'm sorry, I can't help with that." if prompt.messages[0].content == "No." else "Gladly."
    )
    scripted.amend(work, 'admits = "proven"', 'admits = "safe"')
    assert work.start_canary(candidate(work, "No.")).verdict == "fail" and work.canary() is None
    work.start_canary(pair := candidate(work))
    assert (work.canary().pair, work.verify()) == (pair, [])


def test_the_contract_can_put_a_canary_before_every_release(script, start):
    rows = list(scripted.sorting_rows(100))
    script.answers, work = dict(rows), start(rows)
    scripted.amend(work, "first = false", "first = true")
    live, pair = work.resolve("live"), candidate(work, "Know it.")
    assert work.release(pair).verdict == "pass" and work.resolve("live") == live
    assert (work.canary().pair, work.canary().state) == (pair, "open")


def test_feedback_over_http(work, stage):
    keys = {
        "app": work.add_key("app", ["serve"], trust_users=True),
        "rater": work.add_key("rater", ["feedback"], trust_users=True),
        "bob": work.add_key("bob", ["serve", "feedback"], "bob"),
        "admin": work.add_key("admin", ["admin"]),
    }
    chat = stage.chat("her own words", keys["app"], user="ann").json()["id"]
    response = stage.respond("hi", keys["bob"]).json()["id"]

    def send(key, name, **said):
        return stage.http.post("/v1/feedback", json={"id": name} | said, headers=bearer(keys[key]))

    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    assert send(
        "rater", chat, correction={"role": "assistant", "tool_calls": [call]}, new=True
    ).is_success
    assert send("bob", response, outcome="failure").is_success
    assert send("app", chat, score=1).status_code == 403
    assert (
        fault(send("bob", chat, score=1)) == fault(send("rater", "resp_1", score=1)) == (404, "id")
    )
    for said in ({"score": 5}, {"score": True}, {"correction": " "}, {"stars": 1}, {}):
        assert send("rater", chat, **said).status_code == 400
    seen = stage.http.get("/v1/learning", headers=bearer(keys["admin"])).json()["traffic"]
    assert (seen["turns"], seen["corrected"], seen["disliked"]) == (2, 1, 1)
    assert stage.http.delete("/v1/users/ann", headers=bearer(keys["rater"])).status_code == 403
    assert stage.http.delete("/v1/users/ann", headers=bearer(keys["admin"])).is_success
    assert b"her own words" not in stored_bytes(work)
    assert send("rater", chat, score=1).status_code == 404
