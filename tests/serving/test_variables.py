"""A template's variables, on both of the server's APIs."""

from contextlib import closing

import pytest

from pawl.core.messages import user
from pawl.online.traffic import TrafficStore, tasks_of
from pawl.online.users import _texts
from tests.serving.stage import content, fault, make_live, pair_with

TEMPLATE = (user("Plan: {{tier}}\nQuestion: {{question}}"),)
FILLED = "You said Plan: pro\nQuestion: hi"


@pytest.fixture
def stage(work, serve):
    make_live(work, pair_with(work, prompt="", template=TEMPLATE, template_input="question"))
    return serve(work)


def test_both_apis_fill_the_template(stage, typist):
    assert content(stage.chat(prompt_variables={"tier": "pro", "unused": 1})) == FILLED
    create = stage.sdk().responses.create
    prompt = {"id": "pawl", "variables": {"tier": {"type": "input_text", "text": "pro"}}}
    assert create(model="pawl", input="hi", prompt=prompt).output_text == FILLED

    prompt = {"id": "pawl", "variables": {"tier": "pro", "question": "hi"}}
    first = create(model="pawl", prompt=prompt)
    assert first.output_text == FILLED
    prompt["variables"] = {"tier": 2, "question": "{{tier}}"}
    create(model="pawl", prompt=prompt, previous_response_id=first.id)
    said = [message.content for message in typist.asked[-1].messages]
    assert said == ["hi", FILLED, "Plan: 2\nQuestion: {{tier}}"]


def test_what_cannot_be_filled_is_a_400_before_the_model_is_asked(stage, typist):
    typist.asked.clear()  # The server has warmed up.
    for stream in (False, True):
        reply = stage.chat(stream=stream)
        assert fault(reply) == (400, "prompt_variables") and "tier" in reply.text
        assert fault(stage.respond(stream=stream)) == (400, "prompt.variables")
    both = {"tier": "pro", "question": "another"}
    assert fault(stage.chat(prompt_variables=both)) == (400, "prompt_variables")
    assert fault(stage.respond(None, prompt={"variables": {"tier": "pro"}})) == (400, "input")
    assert fault(stage.respond(prompt={"id": "pmpt_1"})) == (400, "prompt")
    image = {"variables": {"tier": {"type": "input_image"}}}
    assert fault(stage.respond(prompt=image)) == (400, "prompt.variables.tier.type")
    assert fault(stage.chat(prompt_variables={"tier": "x" * 600_000})) == (400, "messages")
    assert typist.asked == []


def test_variables_are_recorded_masked_and_reach_the_task_and_erasure(stage, work):
    reply = stage.chat(prompt_variables={"Tier": "gold, for ann@corp.example", "session": "7"})
    assert stage.http.post("/v1/feedback", json={"id": reply.json()["id"], "score": 1}).is_success
    with closing(TrafficStore(work._store.path)) as traffic:
        [stored] = traffic.where("1")
    [task] = tasks_of(stored)
    assert list(task.request.variables) == ["tier"]  # So that it has the id that a row would.
    assert (tier := task.request.variables["tier"]).startswith("gold, for ")
    assert tier in _texts(stored) and "ann@corp" not in stored.turn.model_dump_json()
