"""A streamed reply is read as the whole one would be, and thinking never passes for the answer."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pawl.backends.endpoint.reply import parse_body, read_reply
from pawl.backends.endpoint.stream import _add_to_calls
from pawl.backends.endpoint.thinking import QUESTION
from pawl.core.executors import ALL_SAMPLING
from pawl.core.model_output import answer_so_far
from tests.endpoint.providers import pieces
from tests.endpoint.test_providers import prompt, send
from tests.servers import completion, question


def stream(deltas, finish="stop"):
    choices = [*({"delta": delta} for delta in deltas), {"finish_reason": finish}]
    text = "".join(f"data: {json.dumps({'choices': [each]})}\n\n" for each in choices)
    return 200, text, {"content-type": "text/event-stream"}


ARGUMENTS = st.dictionaries(st.sampled_from("ab"), st.text('{}"x ', max_size=4), max_size=2)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.sampled_from(["find", "add"]), ARGUMENTS), max_size=3),
    st.sampled_from([lambda n: {"index": n}, lambda n: {"index": 0}, lambda n: {}]),
    st.sampled_from([lambda n: {"id": f"id{n}"}, lambda n: {"id": ""}, lambda n: {"id": "same"}]),
    st.sampled_from([1, 3, 100]),
    st.booleans(),
)
def test_calls_are_told_apart_however_they_are_streamed(made, index, id, size, repeats):
    calls = []
    for n, (name, arguments) in enumerate(made):
        for place, piece in enumerate(pieces(json.dumps(arguments), size)):
            whole = repeats or not place
            function = {"arguments": piece} | ({"name": name} if whole else {})
            _add_to_calls(calls, index(n) | (id(n) if whole else {}) | {"function": function})
    assert [(c["function"]["name"], json.loads(c["function"]["arguments"])) for c in calls] == made


def test_content_may_come_in_parts_with_its_thinking(serve, executor):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    contents = [[thought], [{"type": "text", "text": "Good "}], "day", [{"type": "reference"}]]
    server = serve(lambda body: stream({"content": each} for each in contents))
    words, thoughts = [], []
    step = send(executor(server), prompt("hi", watch=words.append, watch_thinking=thoughts.append))
    assert (step.text, step.thinking) == ("Good day", "Hm.")
    assert (words, thoughts) == (["Good ", "day"], ["Hm."])


def test_unknown_fields_are_joined_and_labels_are_not(serve, executor):
    deltas = [{"content": "a", "channel": "final", "notes": {"text": part}} for part in "xxy"]
    step = send(executor(serve(lambda body: stream(deltas))), prompt("hi", watch=print))
    assert step.extra == {"channel": "final", "notes": {"text": "xxy"}}
    blocks = [{"type": "reasoning.encrypted", "index": 0, "data": data} for data in "ab"]
    deltas[:] = [{"reasoning_details": [block]} for block in blocks]
    step = send(executor(serve(lambda body: stream(deltas))), prompt("hi", watch=print))
    assert step.extra == {"reasoning_details": blocks}


@pytest.mark.parametrize("value", ["NaN", "1e999", '["\\ud800"]', "[" * 99 + "]" * 99])
def test_a_field_that_cannot_be_stored_costs_no_reply(value):
    text = json.dumps(completion("hi", odd="?")).replace('"?"', value)
    step = read_reply(parse_body(text), 0, {}).step
    assert json.loads(step.to_bytes())["text"] == "hi"


def thinker(opens):
    """A server with no parser of thinking. Each of its tokens is a character."""

    def answer(body):
        whole = "The user asks, so 7 may do.\n</think>\n\n" * opens + "It is twelve, I would say."
        text = whole[: body.get("max_tokens")]
        finish = "stop" if text == whole else "length"
        if body.get("stream"):
            return stream(({"content": piece} for piece in pieces(text)), finish)
        return completion(text, finish=finish, usage=(9, len(text)))

    return answer


@pytest.mark.parametrize("opens", [False, True])
def test_the_first_reply_streams_and_its_thinking_does_not(serve, executor, opens):
    made, seen = executor(server := serve(thinker(opens))), []
    send(made, prompt("hi", watch=seen.append))
    shown = [answer_so_far("".join(seen[: n + 1]), may_be_opened=False) for n in range(len(seen))]
    assert len(set(shown)) > 4 and all("It is twelve, I would say.".startswith(s) for s in shown)
    send(made, prompt("again", watch=seen.append))
    assert list(map(question, server.bodies)) == [QUESTION, "hi", "again"]


@pytest.mark.parametrize("watch", [None, print])
@pytest.mark.parametrize(
    ("opens", "parts"),
    [(False, ("It is twelve, I woul", "")), (True, ("", "The user asks, so 7 "))],
)
def test_thinking_that_was_cut_off_is_no_answer(serve, executor, watch, opens, parts):
    step = send(
        executor(serve(thinker(opens))), prompt("hi", sampling={"max_tokens": 20}, watch=watch)
    )
    assert (step.text, step.thinking, step.finish) == (*parts, "length")


def test_a_whole_reply_makes_the_question_needless(serve, executor):
    made = executor(server := serve(thinker(True)))
    send(made, prompt("hi"))
    assert send(made, prompt("cut", sampling={"max_tokens": 20})).text == ""
    assert len(server.bodies) == 2


@pytest.mark.parametrize(("opens", "finish"), [(False, "length"), (True, "stop")])
def test_pawl_s_own_limit_is_raised_only_for_a_model_that_thinks(serve, executor, opens, finish):
    asked = prompt("hi", sampling={"max_tokens": 20}, adjustable=ALL_SAMPLING)
    assert send(executor(serve(thinker(opens))), asked).finish == finish


def test_the_room_to_think_fits_a_small_context(serve, executor):
    too_long = (400, "This model's maximum context length is 4096 tokens.")
    server = serve(lambda body: too_long if body["max_tokens"] > 4096 else thinker(True)(body))
    asked = prompt("hi", sampling={"max_tokens": 20}, adjustable=ALL_SAMPLING)
    assert send(executor(server), asked).finish == "stop"
