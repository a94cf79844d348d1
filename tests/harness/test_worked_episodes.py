"""An example that is a whole episode, in each place that reads examples."""

import json

import pytest

from pawl.agent.agent import Agent
from pawl.backends.endpoint.request import build_request
from pawl.backends.settings import EndpointSettings
from pawl.core.errors import InputError
from pawl.core.executors import CallFormat, Capabilities
from pawl.core.harness import Examples, Harness, Sampling, Specialist
from pawl.core.messages import Request, Tool, user
from pawl.core.tasks import Instance, Task
from pawl.erasure.redaction import redact_harness
from pawl.gate.leaks import leaked
from pawl.harness.hcp.resources import read_examples
from pawl.project.text_matcher import TextMatcher, harness_rows

RING = Tool(name="ring", parameters={"properties": {"who": {"type": "string"}}})
CALL = {"role": "assistant", "calls": [{"name": "ring", "arguments": {"who": "Mum"}}]}
RESULT = {"role": "tool", "content": "Ann Other is out"}
WORDS = {"role": "assistant", "content": "Again?"}
ASKED = Request(messages=(user("Ring my mother"),))


def harness(*messages):
    row = {"input": ASKED.user_text(), "answer": "No luck.", "messages": messages}
    pool = read_examples(json.dumps(row), "examples.jsonl")
    part = Specialist(name="a", sampling=Sampling(), examples=Examples(pool=pool, shown=1))
    return Harness(model="m", specialists=(part,))


WORKED = harness(CALL, RESULT, WORDS, {"role": "user", "content": "Yes"}, CALL, RESULT)


def prompt_of(dialect, **changes):
    agent = Agent(WORKED.default.model_copy(update=changes), None, dialect, None)
    return agent.prompt(agent.begin(ASKED, agent.nearest([ASKED])[0], [RING]), 0)


def test_it_is_spelt_as_the_model_must_write():
    step = [("assistant", "ring\nwho: Mum"), ("user", "Tool result:\nAnn Other is out")]
    shown = prompt_of(Capabilities(), spelling="lines").messages[1:]
    assert [(each.role, each.content) for each in shown] == [
        ("user", "Ring my mother"),
        *step,
        ("assistant", "Again?"),
        ("user", "Yes"),
        *step,
        ("assistant", "No luck."),
        ("user", "Ring my mother"),
    ]


def test_an_endpoint_gets_each_result_under_an_id_of_its_own():
    form = CallFormat(open="<", middle=" ", close=">", between="")
    prompt = prompt_of(Capabilities(calls=form, grammars=False))
    sent = build_request(prompt, "m", EndpointSettings.model_construct()).body["messages"]
    calls = [call["id"] for each in sent for call in each.get("tool_calls", ())]
    results = [(each["tool_call_id"], each["content"]) for each in sent if each["role"] == "tool"]
    assert len(set(calls)) == 2 and results == [(each, RESULT["content"]) for each in calls]


@pytest.mark.parametrize(
    "messages",
    [[RESULT], [CALL], [WORDS], [CALL, WORDS], [CALL, RESULT, RESULT], [{"role": "system"}]],
)
def test_messages_out_of_turn_are_refused_with_their_line(messages):
    with pytest.raises(InputError, match=r"examples.jsonl.*1.*must"):
        harness(*messages)


def test_it_is_found_and_erased_by_what_a_tool_said():
    assert RESULT["content"] in harness_rows(WORKED)
    assert not redact_harness(WORKED, TextMatcher(["Ann Other"])).default.examples.pool
    assert redact_harness(WORKED, TextMatcher(["Somebody Else"])) == WORKED


def test_it_leaks_a_task_unless_it_was_played_on_another_state():
    def drawn(seed, state):
        return Task(request=ASKED, instance=Instance(environment="e", seed=seed, state=state))

    stateful, stateless, practice = drawn(1, "a"), drawn(2, ""), drawn(3, "b")
    assert leaked([stateful, stateless], [], WORKED, lambda: [practice]) == {stateless.id}
    assert leaked([stateful], [], WORKED) == {stateful.id}
