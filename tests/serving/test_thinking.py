"""Thinking and tagged calls are read once, for the scores and for the caller alike."""

import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pawl.agent.turns import TurnRequest
from pawl.backends.endpoint.reply import DIALECT, read_reply
from pawl.core.episodes import Step, TextDelta
from pawl.core.executors import Capabilities
from pawl.core.messages import Call, Request, Tool, assistant, user
from pawl.core.model_output import answer_so_far, read_tagged_calls, split_thinking
from tests.harness.test_thinking_split import THOUGHT
from tests.serving.stage import WEATHER

TOOLS = (Tool(**WEATHER),)
CALL = Call(name="weather", arguments={"city": "7", "days": 2})
ARGUMENTS = '{"city": "7", "days": 2}'
OBJECT = f'{{"name": "weather", "arguments": {ARGUMENTS}}}'


def streamed(work, typist, replies, tools=()):
    """For each reply, the pieces of text that were streamed, and the answer."""
    results = []
    with work._service() as service:
        for reply in replies:
            typist.reply, pieces = lambda prompt, reply=reply: reply, []
            order = TurnRequest(Request(messages=(user("hi"),), tools=tools))
            answer = service.submit(order, pieces.append).result().message
            results.append(([p.text for p in pieces if isinstance(p, TextDelta)], answer))
    return results


def test_no_form_of_thinking_is_streamed_or_served_from_an_endpoint(work, typist):
    typist.dialect = replace(DIALECT, opens_thinking=True)
    for pieces, answer in streamed(work, typist, THOUGHT):
        assert ("".join(pieces), answer.content) == ("12", "12")


def test_thinking_that_a_local_template_opens_is_held_back_even_when_cut(work, typist):
    typist.dialect = Capabilities(opens_thinking=True)
    replies = ["Is it 7?</think>12", Step(text="Is it 7?", finish="length")]
    results = streamed(work, typist, replies)
    assert [(p, answer.content) for p, answer in results] == [(["1", "2"], "12"), ([], "")]


def test_only_calls_after_the_thinking_are_made(work, typist):
    typist.dialect, tagged = DIALECT, f"<tool_call>{OBJECT}</tool_call>"
    message = {"content": "<think>Hm", "tool_calls": [{"function": json.loads(OBJECT)}]}
    native = read_reply({"choices": [{"message": message}]}, 0, {}).step
    replies = [f"<think>{tagged}</think>No.", f"<think>Hm</think>Wait. {tagged}", native]
    results = streamed(work, typist, replies, TOOLS)
    calls = [[call.arguments for call in answer.calls] for _, answer in results]
    assert calls == [[], [CALL.arguments], [CALL.arguments]]
    assert ["".join(pieces) for pieces, _ in results] == ["No.", "Wait.", ""]


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(st.sampled_from(["<think>", "</think>", "[THINK]", "[/THINK]", "a", "\n", "<"])))
def test_what_is_streamed_starts_the_answer(parts):
    text = "<think>" + "".join(parts)
    answer = split_thinking(text).answer
    for end in range(len(text)):
        assert answer.startswith(answer_so_far(text[:end], may_be_opened=False))


@pytest.mark.parametrize(
    "text",
    [
        f"<tool_call>\n{OBJECT}\n</tool_call>",
        f"<tool_call>{OBJECT}",
        f"<tool_call>\n```json\n{OBJECT}\n```\n</tool_call>",
        "<tool_call>{'arguments': {'city': '7', 'days': 2}, 'name': 'weather'}</tool_call>",
        f"""<functioncall> {{"name": "weather", "arguments": '{ARGUMENTS}'}}""",
        f"[TOOL_CALLS] [{OBJECT}]",
        f"[TOOL_CALLS]weather[ARGS]{ARGUMENTS}",
        f'<|python_tag|>{{"name": "weather", "parameters": {ARGUMENTS}}}',
        f"<function=weather>{ARGUMENTS}</function>",
        "<tool_call>\n<function=weather>\n<parameter=city>\n7\n</parameter>\n"
        "<parameter=days>\n2\n</parameter>\n</function>\n</tool_call>",
        "<tool_call>weather\n<arg_key>city</arg_key>\n<arg_value>7</arg_value>\n"
        "<arg_key>days</arg_key><arg_value>2</arg_value>\n</tool_call>",
        "<|start|>assistant<|channel|>commentary to=functions.weather <|constrain|>json"
        f"<|message|>{ARGUMENTS}<|call|>",
    ],
)
def test_tagged_calls_are_read(text):
    assert read_tagged_calls(text, TOOLS) == assistant(calls=(CALL,))
    assert read_tagged_calls(f"Both.\n{text}\n{text}", TOOLS) == assistant("Both.", (CALL, CALL))


@pytest.mark.parametrize(
    "text",
    [
        f"Write <tool_call>{OBJECT}</tool_call> to call it.",
        "It ends with <tool_call> tags",
        f"<tool_call>{OBJECT[:-2]}",
        f"<tool_call>{{broken</tool_call><tool_call>{OBJECT}</tool_call>",
        '<tool_call>{"name": "weather", "arguments": {"days": NaN}}</tool_call>',
        '<tool_call>{"name": "weather", "city": "Oslo"}</tool_call>',
        "<tool_call>" + "[" * 9999,
    ],
)
def test_what_is_no_whole_call_stays_text(text):
    assert read_tagged_calls(text, TOOLS) is None
