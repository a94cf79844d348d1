"""Spellings and their grammars must agree: what is taught can be written, and read back."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from llguidance import LLMatcher

from pawl.agent.agent import Agent
from pawl.core.episodes import Step
from pawl.core.harness import Constraint, Sampling, Specialist
from pawl.core.messages import Call, Request, Tool, assistant, user
from pawl.engine.chat import ChatTokenizer
from tests import tiny

SPELLINGS = ["native", "json", "lines", "spans"]
ARGUMENTS = {
    "city": {"type": "string"},
    "days": {"type": "integer"},
    "unit": {"type": "string", "enum": ["C", "F", ""]},
    "where": {"$ref": "#/$defs/place"},
    "tags": {"type": "array", "items": {"type": "string"}},
}
PLACE = {"type": "dict", "properties": {"x": {"type": "float"}}}
TOOLS = (
    Tool(
        name="weather",
        parameters={"properties": ARGUMENTS, "required": ["city"], "$defs": {"place": PLACE}},
    ),
    Tool(name="weather_alerts"),
)
texts = st.text(st.sampled_from('ab é"\\\n:{}<>7='), max_size=8)
calls = st.just(Call(name="weather_alerts", arguments={})) | st.builds(
    Call,
    name=st.just("weather"),
    id=st.just(""),
    arguments=st.fixed_dictionaries(
        {"city": texts},
        optional={
            "days": st.integers(-9, 99),
            "unit": st.sampled_from(["C", "F", ""]),
            "where": st.just({"x": 1.5}),
            "tags": st.lists(texts, max_size=2),
        },
    ),
)


@pytest.fixture(scope="module")
def chat(tiny_model):
    return ChatTokenizer(tiny_model("llama", tiny.WITH_TOOLS), 0)


def agent_for(chat, spelling, **constraint):
    specialist = Specialist(
        name="default",
        tools=TOOLS,
        spelling=spelling,
        constraint=Constraint(kind="tools", **constraint),
        sampling=Sampling(temperature=0, top_p=1, max_tokens=99),
    )
    return Agent(specialist, None, chat.dialect, None)


def allows_text(chat, agent, said, text):
    [prompt] = agent.prompts([Request(messages=(user(said),))], [0])
    matcher = LLMatcher(chat.grammar_tokenizer, prompt.grammar, log_level=0)
    assert not matcher.is_error(), matcher.get_error()
    return matcher.consume_tokens(chat.reply_ids(text)) and matcher.is_accepting()


def spelled(agent, said, *made):
    [lesson] = agent.training_examples(Request(messages=(user(said),)), [assistant(calls=made)])
    return lesson.reply


def allows(chat, agent, said, *made):
    return allows_text(chat, agent, said, spelled(agent, said, *made))


def weather(**arguments):
    return Call(name="weather", arguments=arguments)


@pytest.mark.parametrize("spelling", SPELLINGS)
@settings(derandomize=True, max_examples=60, deadline=None)
@given(made=st.lists(calls, min_size=1, max_size=3), allow_text=st.booleans())
def test_any_valid_call_is_allowed_and_reads_back(chat, spelling, made, allow_text):
    agent = agent_for(chat, spelling, parallel_calls=True, allow_text=allow_text)
    text = spelled(agent, "7 a", *made)
    assert allows_text(chat, agent, "7 a", text)
    assert agent.read(Request(messages=()), Step(text=text)) == assistant(calls=tuple(made))


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_invalid_calls_cannot_be_written(chat, spelling):
    agent = agent_for(chat, spelling)
    assert allows(chat, agent, "", weather(days=2, city="Oslo"))
    for call in (
        weather(days=2),
        weather(city="Oslo", days="two"),
        weather(city="Oslo", unit="K"),
        weather(city="Oslo", invented="x"),
        Call(name="invented", arguments={}),
    ):
        assert not allows(chat, agent, "", call), call
    assert not allows(chat, agent, "", weather(city="a"), weather(city="b"))
    twice = spelled(agent, "", weather(city="Oslo", unit="C")).replace("unit", "city")
    assert not allows_text(chat, agent, "", twice)
    assert not allows_text(chat, agent, "", "It is sunny.")
    assert allows_text(chat, agent_for(chat, spelling, allow_text=True), "", "weather is sunny")


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_quoted_argument_is_whole_words_of_the_user(chat, spelling):
    agent, said = agent_for(chat, spelling, quoted=("weather.city",)), 'in New "Old" York?\nSoon'
    for city in ("New", 'New "Old" York', "York?"):
        assert allows(chat, agent, said, weather(city=city)), city
    for city in ("Oslo", "Yor", "New York", " New", "", "York?\nSoon"):
        assert not allows(chat, agent, said, weather(city=city)), city
    assert allows(chat, agent, "  ", weather(city="Oslo"))


@pytest.mark.parametrize("quoted", [(), ("weather.city",)])
def test_spans_put_a_free_text_before_its_key_unless_it_holds_the_mark(chat, quoted):
    agent, said = agent_for(chat, "spans", quoted=quoted), "Oslo in C for x = city or a=b"
    call = weather(city="Oslo", unit="C", days=2)
    assert spelled(agent, said, call) == "weather\n Oslo = city\nunit: C\ndays: 2"
    assert spelled(agent, said, weather(city="x = city")) == "weather\ncity: x = city"
    assert spelled(agent, said, weather(city="a=b")) == "weather\n a=b = city"
    assert all(allows(chat, agent, said, weather(city=c)) for c in ("x = city", "a=b", "city"))
    for wrong in (" Oslo = town", " Oslo = city\n C = unit", " Oslo = city\ncity: Oslo", " Oslo"):
        assert not allows_text(chat, agent, said, f"weather\n{wrong}"), wrong


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("text", ["Hello", "weather\nbroken", '{"name": "weather", "arguments": {'])
def test_a_malformed_call_stays_text(chat, spelling, text):
    assert agent_for(chat, spelling).read(Request(messages=()), Step(text=text)) == assistant(text)
