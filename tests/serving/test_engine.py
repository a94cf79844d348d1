"""Streaming and stop strings in the embedded engine, on a tiny random model."""

import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import validate

from pawl.agent.turns import TurnRequest
from pawl.core.executors import Prompt
from pawl.core.harness import Constraint, Sampling
from pawl.core.messages import Request, user
from pawl.core.model_output import before_stop
from pawl.engine import grammar
from pawl.engine.decoding import Detokenizer
from tests import scripted
from tests.serving.stage import content, deltas, make_live, pair_with


@pytest.fixture
def tiny(start):
    made = start(scripted.sorting_rows(60))
    make_live(made, pair_with(made, constraint=Constraint(), sampling=Sampling(max_tokens=30)))
    return made


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.text("aé😀", max_size=10), st.lists(st.text("aé😀", min_size=1, max_size=3), max_size=2))
def test_pieces_never_split_a_character_or_show_a_stop(text, stops):
    pieces = []
    prompt = Prompt((), Sampling(), stop=tuple(stops), watch=pieces.append)
    spelling = Detokenizer(prompt)
    stopped = any(spelling.add(bytes([byte])) for byte in text.encode())
    assert stopped == any(stop in text for stop in stops)
    assert before_stop(text, stops).startswith("".join(pieces))
    assert "".join(pieces) == before_stop(text, stops) or (stops and not stopped)


def test_a_stream_a_stop_a_seed_a_schema_and_a_call(tiny, serve):
    stage, drawn = serve(tiny), {"temperature": 1, "seed": 3}
    whole = stage.chat(**drawn)
    pieces = [d["content"] for d in deltas(stage.chat(stream=True, **drawn)) if "content" in d]
    text = content(whole)
    assert "".join(pieces) == text and len(pieces) > 10
    assert content(stage.chat(temperature=1, seed=4)) != text
    assert content(stage.chat(temperature=1e-300, top_p=0)) == content(stage.chat(temperature=0))
    cut = stage.chat(stop=text[12:16], **drawn)
    assert content(cut) == text.partition(text[12:16])[0].rstrip()
    counts = [reply.json()["usage"]["completion_tokens"] for reply in (cut, whole)]
    assert cut.json()["choices"][0]["finish_reason"] == "stop" and counts[0] < counts[1]
    fields = {"code": {"type": "string", "pattern": "^[a-c]{3}$"}, "on": {"type": "boolean"}}
    schema = {"properties": fields, "required": list(fields), "additionalProperties": False}
    schema["type"] = "object"
    form = {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}
    validate(json.loads(content(stage.chat(response_format=form, **drawn))), schema)
    tools = [
        {"type": "function", "function": {"name": "set", "parameters": schema, "strict": True}}
    ]
    streamed = deltas(stage.chat(tools=tools, tool_choice="required", stream=True, **drawn))
    calls = [d["tool_calls"][0]["function"]["arguments"] for d in streamed if "tool_calls" in d]
    validate(json.loads("".join(calls)), schema)
    assert len(calls) > 4


def test_a_grammar_that_fails_midway_fails_its_own_turn_alone(tiny, monkeypatch):
    def allowed(walk, original=grammar.GrammarMatcher.allowed):
        if walk._matcher is not None:
            walk._matcher.consume_token(0)
        return original(walk)

    order = TurnRequest(Request(messages=(user("hi"),)))
    with tiny._service() as service:
        alone = service.submit(order).result().message
        monkeypatch.setattr(grammar.GrammarMatcher, "allowed", allowed)
        formal = replace(order, overrides=replace(order.overrides, schema={"type": "object"}))
        first, failing, last = map(service.submit, (order, formal, order))
        assert "cannot be enforced" in str(failing.exception())
        assert first.result().message == last.result().message == alone
