"""A client's own tools through `pawl serve`, in front of providers that sign their replies."""

import json

import pytest

from pawl import Workspace
from pawl.agent.turns import TurnRequest, TurnResult
from pawl.core.messages import Call, Request, assistant
from pawl.serving import provider_fields
from tests import scripted
from tests.endpoint.providers import FLAGGED, DeepSeek, Gemini, OpenAI, OpenRouter, Reply
from tests.endpoint.test_providers import FIND, calls_first
from tests.serving.stage import Stage, content, deltas, events

TOOLS = [FIND.to_openai()]
ASKED = {"role": "user", "content": "Find both."}
signing = pytest.mark.parametrize("provider", [Gemini, DeepSeek, OpenRouter])


@pytest.fixture
def front(mock, tmp_path):
    """Starts a provider, and gives it with a function that starts a server in front of it."""
    stages = []

    def make(provider):
        server, data = mock(provider, calls_first), tmp_path / "data.csv"
        scripted.write_csv(data, scripted.sorting_rows(60))
        given = {"endpoint": server.url, "model": "m", "key_env": "PROVIDER_KEY"}
        Workspace.init(tmp_path / "work", data, **given).close()
        return server, lambda: stages.append(Stage(tmp_path / "work")) or stages[-1]

    yield make
    for stage in stages:
        stage.close()


def message_of(stage, stream, **more):
    """The assistant's message, as the OpenAI SDK puts it together."""
    asked = {"model": "pawl", "messages": [ASKED], "tools": TOOLS} | more
    completions = stage.sdk().chat.completions
    if not stream:
        return completions.create(**asked).choices[0].message.model_dump()
    from openai.lib.streaming.chat import ChatCompletionStreamState

    state = ChatCompletionStreamState()
    for chunk in completions.create(**asked, stream=True):
        state.handle_chunk(chunk)
    return state.current_completion_snapshot.choices[0].message.model_dump(warnings=False)


def rebuilt(message):
    calls = [{key: call[key] for key in ("id", "function")} for call in message["tool_calls"]]
    return {"role": "assistant", "tool_calls": calls}


def came_back(server):
    """Whether the last request held all that the provider gave with its last calls."""
    return json.dumps([*server.issued.values()][-1]) in json.dumps(server.accepted[-1])


@pytest.mark.slow
@signing
def test_the_provider_s_fields_come_back_whatever_the_client_keeps(front, provider, tmp_path):
    server, start = front(provider)
    first, restarted = start(), start()
    for stream in (False, True):
        message = message_of(first, stream)
        results = [
            {"role": "tool", "tool_call_id": call["id"], "content": str(n)}
            for n, call in enumerate(message["tool_calls"])
        ]
        for stage, said in ((first, rebuilt(message)), (restarted, message)):
            assert message_of(stage, stream, messages=[ASKED, said, *results])["content"] == "0 1"
            assert came_back(server)
        # With neither, the provider's own stand-in lets the loop go on.
        forgotten = [ASKED, rebuilt(message), *results]
        assert message_of(restarted, stream, messages=forgotten)["content"] == "0 1"
        assert not came_back(server)

    made = first.respond("Find both.", tools=[{"type": "function", **FIND.to_json()}]).json()
    calls = [item for item in made["output"] if item["type"] == "function_call"]
    outputs = [
        {"type": "function_call_output", "call_id": c["call_id"], "output": "1"} for c in calls
    ]
    assert first.respond(outputs, previous_response_id=made["id"]).status_code == 200
    assert came_back(server)
    assert first.respond([ASKED, *calls, *outputs]).status_code == 200
    assert came_back(server)
    stored = b"".join(f.read_bytes() for f in (tmp_path / "work").rglob("*.db*"))
    assert b"Find both" in stored and b"signature-" not in stored and b"Thought " not in stored


@pytest.mark.slow
def test_a_client_of_a_reasoning_model_gets_what_it_asks_for(front):
    server, start = front(OpenAI)
    server.model = lambda body: Reply("One two three. Four.")
    stage = start()
    assert len([delta for delta in deltas(stage.chat(stream=True)) if delta.get("content")]) > 2
    assert content(stage.chat(stop=[" Four"])) == "One two three."
    strict = [{"type": "function", "function": FIND.to_json() | {"strict": True}}]
    content(stage.chat(tools=strict))
    assert server.accepted[-1]["tools"] == strict
    last = events(stage.chat(FLAGGED, stream=True))[-1]
    assert last["choices"][0]["finish_reason"] == "content_filter"
    assert stage.chat(temperature=0).json()["error"]["code"] == "refused_upstream"


def test_fields_are_kept_for_their_own_caller_and_within_a_limit(monkeypatch):
    def reply(id, extra=None):
        return assistant(calls=(Call(name="find", arguments={}, id=id, extra=extra),))

    def restored(id, **caller):
        order = kept.restore(TurnRequest(Request(messages=(reply(id),)), **caller))
        return order.request.messages[0].calls[0].extra

    monkeypatch.setattr(provider_fields, "_MAX_BYTES", 300)
    kept, order = provider_fields.ProviderFields(), TurnRequest(Request(messages=()), user="ann")
    for id in "abcde":
        kept.keep(TurnResult(order, "pair", "main", reply(id, {"signature": id})))
    assert restored("e", user="ann") == {"signature": "e"}
    assert [restored("a", user="ann"), restored("e"), restored("e", user="ann", key="k")] == [
        None
    ] * 3
