"""Thinking reaches a client apart from the answer, and comes back with a call's result."""

import pytest

from pawl.agent.tool_calls import JSON_FORMAT
from pawl.agent.tools.toolbox import HookDecision
from pawl.core.episodes import Step
from pawl.core.executors import Capabilities
from pawl.project.runtime import Runtime
from tests.serving.stage import WEATHER, deltas, fault, make_live, pair_with
from tests.serving.test_streams import hooked

THOUGHT = Step(text="12", thinking="Is it 7?", thinking_tokens=5)


@pytest.fixture
def thinker(work, typist):
    typist.dialect, typist.reply = (
        Capabilities(True, JSON_FORMAT, thinking="optional"),
        lambda prompt: THOUGHT,
    )
    make_live(work, pair_with(work, thinking_tokens=64))
    return work


@pytest.mark.slow
def test_thinking_is_served_apart_and_streamed_before_the_answer(thinker, typist, serve):
    stage = serve(thinker)
    whole = stage.chat().json()
    assert whole["usage"]["completion_tokens_details"] == {"reasoning_tokens": 5}
    assert "7" not in str(stage.respond().json()["output"][0]["content"])

    def streaming(prompt):
        for piece in ("\nIs it", " ", "7?\n") if prompt.watch_thinking else ():
            prompt.watch_thinking(piece)
        return THOUGHT

    for typist.reply in (streaming, lambda prompt: "<think>Is it 7?</think>12"):
        message = stage.chat().json()["choices"][0]["message"]
        assert (message["reasoning_content"], message["content"]) == ("Is it 7?", "12")
        *thinking, one, two, _ = deltas(stage.chat(stream=True))[1:]
        assert "".join(delta["reasoning_content"] for delta in thinking) == "Is it 7?"
        assert (one, two) == ({"content": "1"}, {"content": "2"})


@pytest.mark.slow
def test_a_clients_effort_and_returned_thinking_reach_the_model(thinker, typist, serve):
    stage = serve(thinker)
    for effort, limit in ((None, 64), ("none", 0), ("medium", 4096)):
        outside = stage.chat(reasoning_effort=effort).headers.get("X-Pawl-Outside", "")
        assert (typist.asked[-1].thinking_tokens, "thinking" in outside) == (limit, bool(effort))
    stage.respond(reasoning={"effort": "low"})
    assert typist.asked[-1].thinking_tokens == 1024
    assert fault(stage.chat(reasoning_effort="huge")) == (400, "reasoning_effort")

    call = {"id": "call_1", "function": {"name": "weather", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "hi"},
        {"role": "assistant", "content": "Hello.", "reasoning_content": "EARLIER"},
        {"role": "user", "content": "the weather?"},
        {"role": "assistant", "tool_calls": [call], "reasoning_content": "NOW"},
        {"role": "tool", "tool_call_id": "call_1", "content": "rain"},
    ]
    stage.chat(messages=messages, tools=[{"type": "function", "function": WEATHER}])
    assert [m.thinking for m in typist.asked[-1].messages if m.thinking] == ["NOW"]


@pytest.mark.slow
def test_thinking_comes_back_with_a_result_though_the_client_never_had_it(thinker, typist, serve):
    call = (
        JSON_FORMAT.open + "weather" + JSON_FORMAT.middle + '{"city": "Oslo"}' + JSON_FORMAT.close
    )
    typist.reply = lambda prompt: Step(text=call, thinking="Look it up.")
    stage, tools = serve(thinker), [{"type": "function", **WEATHER}]
    made = stage.respond("the weather?", tools=tools).json()
    [called] = made["output"]
    output = {"type": "function_call_output", "call_id": called["call_id"], "output": "rain"}
    whole = [{"role": "user", "content": "the weather?"}, called, output]
    for given, more in (([output], {"previous_response_id": made["id"]}), (whole, {})):
        assert stage.respond(given, tools=tools, **more).status_code == 200
        assert [m.thinking for m in typist.asked[-1].messages if m.calls] == ["Look it up."]
    assert b"Look it up" not in b"".join(f.read_bytes() for f in thinker.path.rglob("*.db*"))


@pytest.mark.slow
def test_thinking_is_withheld_where_a_hook_checks_the_answer(thinker, typist, serve, monkeypatch):
    guarded = hooked("Stop", lambda call, text: HookDecision())
    monkeypatch.setattr(Runtime, "toolbox", lambda self, pair: guarded["toolbox"])
    make_live(thinker, pair_with(thinker, equipment=guarded["equipment"]))
    stage = serve(thinker)
    assert stage.chat().json()["choices"][0]["message"]["content"] == "12"
    assert "Is it" not in stage.chat().text + stage.chat(stream=True).text
