"""What is told while a reply is written, and what never is."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pawl.agent import streaming
from pawl.agent.tool_calls import JSON_FORMAT, DelimitedCallParser, LineCallParser
from pawl.agent.tools.toolbox import HookDecision
from pawl.agent.turns import TurnRequest
from pawl.core import model_output
from pawl.core.episodes import CallDelta, Step, TextDelta
from pawl.core.executors import CallFormat
from pawl.core.harness import Constraint, Equipment, Exit, Hook, Overrides, Runbook, State
from pawl.core.messages import Call, Request, Tool, user
from pawl.genui.surfaces import messages_in
from pawl.project.runtime import Runtime
from tests.rollout.acting import Real
from tests.serving.stage import WEATHER, pair_with

QUICK = settings(derandomize=True, max_examples=60, deadline=None, database=None)
TOOLS = (Tool(**WEATHER),)
SPELLERS = [
    LineCallParser(),
    DelimitedCallParser(JSON_FORMAT),
    DelimitedCallParser(
        CallFormat('<c>\n{"name": "', '", "arguments": ', "}\n</c>", '}\n</c>\n<c>\n{"name": "')
    ),
    DelimitedCallParser(CallFormat("", ": ", ";", "; ")),
]
LOOK = '{"name": "look", "arguments": {}}'


def look() -> str:
    """Looks."""
    return "seen"


@pytest.fixture
def told(work, typist, monkeypatch):
    """Runs a turn on a changed pair, and gives its pieces and its answer."""

    def run(replies, *, toolbox=None, tools=(), overrides=None, **changes):
        replies, pieces = iter(replies), []
        typist.reply = lambda prompt: next(replies)
        if toolbox:
            monkeypatch.setattr(Runtime, "toolbox", lambda self, pair: toolbox)
        request, pair = Request(messages=(user("hi"),), tools=tools), pair_with(work, **changes)
        with work._service() as service:
            order = TurnRequest(request, pair=pair, overrides=overrides or Overrides())
            answer = service.submit(order, pieces.append).result().message
        words = [piece.text for piece in pieces if isinstance(piece, TextDelta)]
        return words, [piece for piece in pieces if isinstance(piece, CallDelta)], answer

    return run


def hooked(event, ruling):
    hooks = (Hook(event=event, name="h", command="true"),)
    return {"equipment": Equipment(hooks=hooks), "toolbox": Real(hooks={event: ruling})}


@QUICK
@given(st.text("abc", max_size=12), st.lists(st.text("abc", min_size=1, max_size=4), max_size=3))
def test_what_is_settled_only_grows_and_stands_before_every_stop(text, strings):
    so_far = [model_output.safe_to_stream(text[:end], strings) for end in range(len(text) + 1)]
    ends = [*so_far[1:], model_output.before_stop(text, strings)]
    assert all(later.startswith(earlier) for earlier, later in zip(so_far, ends, strict=True))
    assert not any(stop in ends[-1] for stop in strings)


@QUICK
@given(
    st.sampled_from(SPELLERS),
    st.lists(
        st.fixed_dictionaries({"city": st.text(max_size=6)}, optional={"days": st.integers()})
    ),
    st.text('weathr {"<c>\n:', max_size=12),
)
def test_no_start_of_a_reply_tells_what_the_whole_does_not(speller, calls, words):
    made = [Call(name="weather", arguments=each) for each in calls[:3]]
    text = speller.write(made, TOOLS) if made else words
    whole = speller.read(text, TOOLS)
    for end in range(len(text) + 1):
        assert whole.content.startswith(streaming.settled_text(text[:end], speller, TOOLS))
        so_far = streaming.settled_calls(text[:end], speller, TOOLS) if made else []
        for (name, start), call in zip(so_far, whole.calls, strict=False):
            spelled = json.dumps(call.arguments, ensure_ascii=False)
            assert name == call.name and spelled.startswith(start.replace("\\u007f", "\x7f")[:-5])


def test_a_compact_call_comes_as_json_an_argument_at_a_time(told):
    own = {"tools": TOOLS, "spelling": "lines", "constraint": Constraint(kind="tools")}
    words, calls, answer = told(["weather\ncity: Köln\ndays: 2"], **own)
    assert not words
    assert [call.arguments for call in calls] == ["", "{", '"city": "Köln"', ', "days": 2}']
    assert {(call.index, call.id) for call in calls} == {(0, answer.calls[0].id)}


def test_a_call_that_is_cut_short_never_shows_its_spelling(told):
    cut = Step(text="weather\ncit", finish="length")
    words, _, answer = told([cut], tools=TOOLS, spelling="lines")
    assert (words, answer.content) == ([], "")


def test_a_value_that_is_cut_short_makes_no_call(told):
    cut = Step(text="weather\ncity: Ulm\n\nweather\ncity: Kö", finish="length")
    _, pieces, answer = told([cut], tools=TOOLS, spelling="lines")
    assert [call.arguments for call in answer.calls] == [{"city": "Ulm"}]
    assert "".join(piece.arguments for piece in pieces if piece.index == 1) == "{"
    told([Step(text="look", finish="length")], toolbox=(real := Real(look)), spelling="lines")
    assert not real.called


def test_a_required_call_that_is_cut_short_is_not_begun_again(told, typist):
    cut = Step(text='{"name": "weather", "arguments": {"city": "Ul', finish="length")
    replies = [cut, '{"name": "weather", "arguments": {"city": "Rome"}}']
    _, pieces, answer = told(replies, tools=TOOLS, overrides=Overrides(tool_choice="required"))
    assert "".join(piece.arguments for piece in pieces) == '{"city": "Ul'
    assert (answer.calls, len(typist.asked)) == ((), 1)


def test_a_stop_string_ends_words_and_spares_calls(told):
    stop = Overrides(stop=("\nci", "END"))
    words, _, answer = told(["an EN, an END, more"], tools=TOOLS, overrides=stop)
    assert "".join(words) == answer.content == "an EN, an"
    _, _, answer = told(["weather\ncity: Ulm"], tools=TOOLS, overrides=stop, spelling="lines")
    assert answer.calls[0].arguments == {"city": "Ulm"}


def test_words_after_a_real_tool_are_streamed_and_the_call_is_not(told):
    words, calls, answer = told([f"Wait. {LOOK}", "Seen it."], toolbox=Real(look))
    assert ("".join(words), calls, answer.content) == ("Wait.\n\nSeen it.", [], "Seen it.")
    assert len(words) > 8


def test_a_draft_that_a_hook_holds_back_is_never_told(told):
    stop = hooked("Stop", lambda call, text: HookDecision("secret" in text))
    assert told(["the secret is 7", "I cannot say."], **stop)[0] == ["I cannot say."]
    before = hooked("PreToolUse", lambda call, text: HookDecision(True))
    call = 'Sending. {"name": "weather", "arguments": {"city": "x"}}'
    assert told([call, "No."], tools=TOOLS, **before)[:2] == (["No."], [])


def test_a_draft_that_the_runbook_holds_back_is_never_told(told):
    first = State(name="look", tools=("look",), exits=(Exit(to="say", called="look"),))
    runbook = Runbook(states=(first, State(name="say", replies=("Yes.", "No."))))
    replies = ["Too early.", f"Now. {LOOK}", "Perhaps.", "Yes."]
    assert told(replies, toolbox=Real(look), runbook=runbook)[:2] == (["Yes."], [])


def test_an_interface_comes_whole_and_not_as_its_outline(told):
    [text], _, _ = told(["title Sign in\nbutton Go"], constraint=Constraint(kind="a2ui"))
    assert messages_in(text)
