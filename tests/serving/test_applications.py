"""A user's application in production: its prompts, its episodes, and feedback on them."""

import json
from contextlib import closing
from functools import partial

import openai
import pytest

from pawl.core.errors import InputError
from pawl.core.messages import Request, assistant, user
from pawl.core.tasks import FEEDBACK
from pawl.core.users import owner
from pawl.gate.canary import Canary
from pawl.online import episodes, few_shot
from pawl.online.ingest import ingest_feedback
from pawl.online.users import corrections_of
from pawl.project import sets
from tests import scripted
from tests.manual.pages import block
from tests.online.visiting import approve_all, stored_bytes
from tests.servers import Server
from tests.serving.stage import bearer, content, fault, make_live, pair_with, until

SOURCE = """
from openai import OpenAI

def answer(input, fields, base_url, prompts):
    client = OpenAI(base_url=base_url, api_key="none", max_retries=0)
    said = [{"role": "system", "content": prompts["pick"]}, {"role": "user", "content": input}]
    picked = client.chat.completions.create(model="gpt-small", messages=said)
    word = picked.choices[0].message.content
    asked = f"{word} for {fields.get('tier', 'all')}"
    reply = client.responses.create(model="gpt-large", instructions=prompts["sort"], input=asked)
    return reply.output_text.upper()
"""


@pytest.fixture
def app(start, empty_model, typist, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "app.py").write_text(SOURCE)
    (tmp_path / "prompts").mkdir()
    for name in ("pick", "sort"):
        (tmp_path / "prompts" / f"{name}.txt").write_text(f"{name}:")
    typist.reply = lambda prompt: f"{prompt.messages[0].content} {prompt.messages[-1].content}"
    rows, options = list(scripted.sorting_rows(60)), {"app": "app.py:answer", "prompts": "prompts"}
    return start(rows, base=empty_model, checker="exact", **options)


def begin(stage, text="kiwi", key=None, **more):
    reply = stage.http.post("/v1/episodes", json={"input": text} | more, headers=bearer(key))
    assert reply.status_code == 200, reply.text
    return reply.json()


def call(stage, episode, text="kiwi", key=None, **more):
    body = {"model": "gpt-small", "messages": [{"role": "user", "content": text}]} | more
    url = f"{episode['base_url']}/chat/completions"
    return stage.http.post(url, json=body, headers=bearer(key))


def rate(stage, name, key=None, **feedback):
    return stage.http.post("/v1/feedback", json={"id": name} | feedback, headers=bearer(key))


def tasks_from_feedback(work):
    approve_all(work)
    ingest_feedback(work._runtime)
    return [task for task in sets.load_set(work._store, "practice") if FEEDBACK in task.fields]


def test_a_rated_episode_is_a_task_that_the_loop_runs_through_the_application(app, serve):
    client, own = serve(app).sdk(), {}
    exec(SOURCE, own)
    asked = {"input": "kiwi", "fields": {"tier": "gold", "seats": 3}, "user": "ann"}
    episode = client.post("/episodes", body=asked, cast_to=object)
    assert episode["prompts"] == {"pick": "pick:", "sort": "sort:"}
    answer = own["answer"]("kiwi", asked["fields"], episode["base_url"], episode["prompts"])
    assert answer == "SORT: PICK: KIWI FOR GOLD"
    client.post("/feedback", body={"id": episode["id"], "answer": answer}, cast_to=object)
    assert app.review_feedback() == []
    client.post(
        "/feedback", body={"id": episode["id"], "score": 1, "comment": "Yes"}, cast_to=object
    )
    [task] = tasks_from_feedback(app)
    assert task.request == Request(
        messages=(user("kiwi"),), variables={"tier": "gold", "seats": "3"}
    )
    assert (task.references, task.comments) == ((assistant(answer),), ("Yes",))
    assert task.fields["tier"] == "gold"
    assert app.traffic().turns == 1
    [played] = app._runtime.runner("episodes").run(episode["pair"], [task], "")
    assert (played.episode.answer.text(), played.score) == (answer, 1)


def test_the_manuals_example(app, serve):
    stage, own = serve(app), {}
    exec(SOURCE, own)
    example = block("guides/serving.md", "/episodes")
    text = example.text.replace("http://127.0.0.1:8000", stage.url)
    given = {
        "OpenAI": partial(openai.OpenAI, api_key="none", http_client=stage.http),
        "my_app": partial(own["answer"], fields={}),
        "question": "kiwi",
    }
    exec(text, given)
    assert given["answer"] == "SORT: PICK: KIWI FOR ALL"
    assert (app.traffic().disliked, app.traffic().commented) == (1, 1)


def test_the_last_reply_before_the_feedback_is_the_answer_and_a_new_one_needs_approval(app, serve):
    episode = begin(stage := serve(app))
    for text in ("first", "second"):
        assert "X-Pawl-Outside" not in call(stage, episode, text, presence_penalty=1).headers
    rate(stage, episode["id"], score=1)
    call(stage, episode, "late")
    assert [task.references[0].text() for task in tasks_from_feedback(app)] == ["second second"]
    rate(stage, episode["id"], answer="Another")
    assert [each.answer.text() for each in app.review_feedback()] == ["Another"]


def test_an_episode_stays_on_its_pair_through_a_release_and_on_another_server(app, serve):
    stage = serve(app)
    old = begin(stage)
    new = make_live(app, pair_with(app, prompts={"pick": "new", "sort": "sort:"}))
    until(lambda: stage.http.get("/v1/prompts").json()["pair"] == new)
    assert stage.http.get("/v1/prompts").json()["prompts"]["pick"] == "new"
    assert call(stage, old).headers["X-Pawl-Pair"] == old["pair"] != new
    assert call(stage, begin(stage)).headers["X-Pawl-Pair"] == new
    other = serve(app)
    moved = {"base_url": old["base_url"].replace(stage.url, other.url)}
    assert call(other, moved).headers["X-Pawl-Pair"] == old["pair"]
    assert rate(other, old["id"], score=1).status_code == 200


def test_a_canary_takes_whole_episodes_and_no_single_call(
    app, serve, typist, monkeypatch, tmp_path
):
    key = app.add_key("backend", trust_users=True)
    (tmp_path / "prompts" / "pick.txt").write_text("new")
    typist.reply = lambda prompt: "No."
    live, trial = app.resolve("live"), app.commit()
    with pytest.raises(InputError, match="no shadow"):
        app.start_canary(trial, shadow=True)
    scripted.amend(app, 'admits = "proven"', 'admits = "safe"')
    app.start_canary(trial, share=0.5)
    monkeypatch.setattr(Canary, "takes", lambda _, visitor: visitor == owner("ann"))
    stage = serve(app)
    for who, pair, prompt in [("ann", trial, "new"), ("bob", live, "pick:")]:
        episode = begin(stage, key=key, user=who)
        assert (episode["pair"], episode["prompts"]["pick"]) == (pair, prompt)
        assert call(stage, episode, key=key).headers["X-Pawl-Pair"] == pair
        assert stage.chat(key=key, user=who).headers["X-Pawl-Pair"] == live
        rate(stage, episode["id"], key, comment="A comment alone is no vote.")
        rate(stage, episode["id"], key, score=float(who == "ann"))
    found = app.canary()
    assert (found.users, found.score, found.live_users, found.live_score) == (1, 1, 1, 0)


def test_single_calls_are_answered_and_never_learnt(app, serve, typist, tmp_path):
    episode = begin(stage := serve(app), user="ann")
    inside, outside = call(stage, episode), stage.chat("kiwi", model="gpt-anything", user="ann")
    assert (content(outside), outside.json()["model"]) == ("kiwi kiwi", "gpt-anything")
    for reply in (inside, outside):
        refused = rate(stage, reply.json()["id"], score=1)
        assert refused.status_code == 404 and "/v1/episodes" in refused.text
    assert (app.traffic().turns, stage.metric('pawl_tokens_total{kind="prompt"}')) == (1, 14)
    rate(stage, episode["id"], correction="fruit")
    stage.chat("kiwi", user="ann")
    assert [message.content for message in typist.asked[-1].messages] == ["kiwi"]
    assert corrections_of(app._store, "ann") == []
    said = [{"role": role, "content": "pear"} for role in ("system", "user", "assistant")]
    (log := tmp_path / "log.jsonl").write_text(json.dumps({"messages": said, "rating": 1}))
    app.import_traffic(log)
    assert [task.references for task in tasks_from_feedback(app)] == [(assistant("fruit"),)]
    assert few_shot.update(app._runtime, app._folder).result == "nothing new"


def test_an_episode_is_its_keys_own_and_lasts_an_hour(app, serve, monkeypatch):
    own, other = app.add_key("own"), app.add_key("other")
    bound, rater = app.add_key("phone", user="ann"), app.add_key("rater", ["feedback"])
    episode = begin(stage := serve(app), key=own)
    assert call(stage, episode, key=own).status_code == 200
    assert call(stage, episode).status_code == 401
    assert call(stage, episode, key=other).status_code == 404
    assert rate(stage, episode["id"], other, score=0).status_code == 404
    candidate = pair_with(app, prompts={"pick": "ungated"})
    renamed = {"base_url": episode["base_url"].replace(episode["pair"], candidate)}
    assert call(stage, renamed, key=own).status_code == 404
    for key, body in [(bound, {"input": "a", "user": "bob"}), (rater, {"input": "a"})]:
        assert stage.http.post("/v1/episodes", json=body, headers=bearer(key)).status_code == 403
    monkeypatch.setattr(episodes, "SECONDS", -1)
    assert (
        call(stage, begin(stage, key=own), key=own).json()["error"]["code"] == "episode_not_found"
    )


def test_an_episode_is_masked_and_erased_with_the_responses_of_its_calls(app, serve):
    fields = {"email": "ann.lee@gmail.com", "city": "Zyxxlor"}
    episode = begin(stage := serve(app), "Quorvex", fields=fields, user="ann")
    client = openai.OpenAI(base_url=episode["base_url"], api_key="none", http_client=stage.http)
    first = client.responses.create(model="m", input="Quorvex, ann.lee@gmail.com")
    client.responses.create(model="m", input="Quorvex", previous_response_id=first.id)
    rate(stage, episode["id"], score=1, answer="I wrote to ann.lee@gmail.com")
    [task] = tasks_from_feedback(app)
    assert task.references[0].text() == f"I wrote to {task.request.variables['email']}"
    assert b"ann.lee" not in stored_bytes(app)
    assert app.forget("ann").turns == 1
    assert client.responses.create(model="m", input="Quorvex").output_text
    assert not any(word in stored_bytes(app) for word in (b"Quorvex", b"Zyxxlor"))


@pytest.mark.parametrize(("more", "traffic"), [({"store": False}, ""), ({}, "record = false")])
def test_an_episode_that_is_not_stored_is_still_answered(app, serve, more, traffic):
    episode = begin(stage := serve(app, traffic=traffic), "Quorvex", **more)
    reply = stage.http.post(
        f"{episode['base_url']}/responses", json={"model": "m", "input": "Quorvex"}
    )
    assert reply.headers["X-Pawl-Pair"] == episode["pair"]
    assert rate(stage, episode["id"], score=1).status_code == (400 if traffic else 404)
    assert b"Quorvex" not in stored_bytes(app)


def test_a_call_that_is_not_stored_leaves_no_reply(app, serve):
    episode = begin(stage := serve(app))
    call(stage, episode)
    call(stage, episode, "Quorvex", store=False)
    rate(stage, episode["id"], score=1)
    assert tasks_from_feedback(app) == [] and b"Quorvex" not in stored_bytes(app)


def test_embeddings_go_to_the_named_endpoint(app, serve):
    def embed(stage):
        return stage.http.post(f"{begin(stage)['base_url']}/embeddings", json={"input": "kiwi"})

    assert "other_routes" in embed(serve(app)).json()["error"]["message"]
    with closing(Server()) as server:
        text = (file := app.path / "pawl.toml").read_text()
        text = text.replace('# other_routes = ""', 'other_routes = "vectors"')
        file.write_text(f'{text}[endpoints.vectors]\nurl = "{server.url}"\n')
        embed(serve(app))
        assert server.bodies == [{"input": "kiwi"}]


def test_bad_episodes_are_refused_by_name(app, serve):
    stage = serve(app)
    for name, body in [("input", {"input": " "}), ("fields", {"input": "a", "fields": [1]})]:
        assert fault(stage.http.post("/v1/episodes", json=body)) == (400, name)


def test_another_pair_has_no_episodes_and_shows_its_prompt_to_administrators(work, serve):
    caller, admin = work.add_key("caller"), work.add_key("ops", ["admin"])
    stage = serve(work)
    assert stage.http.get("/v1/prompts", headers=bearer(caller)).status_code == 403
    shown = stage.http.get("/v1/prompts", headers=bearer(admin)).json()
    assert (shown["pair"], shown["prompts"]) == (
        work.resolve("live"),
        {"system prompt": "Be brief."},
    )
    refused = stage.http.post("/v1/episodes", json={"input": "a"}, headers=bearer(caller))
    assert refused.json()["error"]["code"] == "no_application"
    assert rate(stage, stage.chat(key=caller).json()["id"], caller, answer="x").status_code == 400
    assert stage.chat(key=caller, model="gpt-anything").status_code == 404
