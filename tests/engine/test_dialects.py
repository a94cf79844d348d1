"""Holds Pawl to each family's rules for tool calls. `tests/templates.py` states them."""

import functools
import json
import random
from datetime import datetime

import pytest

from pawl.agent.agent import Agent
from pawl.agent.overrides import apply_overrides
from pawl.agent.schemas import argument_error
from pawl.agent.streaming import DeltaEmitter
from pawl.core.digests import digest
from pawl.core.episodes import CallDelta, Step, TextDelta
from pawl.core.harness import Constraint, Example, Examples, Overrides, Sampling, Specialist
from pawl.core.messages import Call, Message, Request, Tool, assistant, user
from pawl.engine.chat import ChatTokenizer
from pawl.engine.loss import row_of
from pawl.engine.thinking import ReplyMatcher
from tests import templates

STOP = {"type": "object", "properties": {"at": {"type": "string"}}, "required": ["at"]}
WEATHER = Tool(
    name="weather",
    parameters={
        "type": "object",
        "properties": {
            "city": {"type": "string"},
            "days": {"type": "integer"},
            "exact": {"type": "boolean"},
            "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
            "stops": {"type": "array", "items": STOP},
            "unit": {"enum": ["C", "F", 7]},
            "why": {},
        },
        "required": ["city"],
    },
)
TOOLS = (WEATHER, Tool(name="time"), Tool(name="log", parameters={"type": "object"}))
OSLO = Call(name="weather", arguments={"city": "Oslo", "days": 2})
TIME = Call(name="time", arguments={})
CALLS = [
    OSLO,
    TIME,
    Call(name="weather", arguments={"city": "7", "exact": True, "note": None, "unit": "C"}),
    Call(name="weather", arguments={"city": '\n é "a", {b}: <c>\\\n', "note": "12", "unit": 7}),
    Call(name="weather", arguments={"city": "", "stops": [{"at": "1"}, {"at": "b,c"}]}),
    Call(name="weather", arguments={"city": "True", "why": {"a b": [1.5, "x", False]}}),
    Call(name="log", arguments={"any": "text", "count": -3}),
]
ASKED = Request(messages=(user("the weather in Oslo please"),))

_JSON = '{"city": "Oslo", "days": 2}'
_TAGGED = f'<tool_call>\n{{"name": "weather", "arguments": {_JSON}}}\n</tool_call>'
_LLAMA = f'{{"name": "weather", "parameters": {_JSON}}}<|eot_id|>'
# A reply with one call, as each family's models write it.
WRITTEN = {
    "qwen3": f"{_TAGGED}<|im_end|>",
    "qwen3-thinking": f"{_TAGGED}<|im_end|>",
    "qwen3.5": "<tool_call>\n<function=weather>\n<parameter=city>\nOslo\n</parameter>\n"
    "<parameter=days>\n2\n</parameter>\n</function>\n</tool_call><|im_end|>",
    "llama3.1": _LLAMA,
    "llama3.2": _LLAMA,
    "gemma3": f'{{"name": "weather", "arguments": {_JSON}}}<end_of_turn>',
    "gemma4": '<|tool_call>call:weather{city:<|"|>Oslo<|"|>,days:2}<tool_call|><|tool_response>',
    "mistral-nemo": f'[TOOL_CALLS][{{"name": "weather", "arguments": {_JSON}}}]</s>',
    "mistral-small": f"[TOOL_CALLS]weather[ARGS]{_JSON}</s>",
    "mistral-medium": f"[TOOL_CALLS]weather[ARGS]{_JSON}</s>",
    "granite4": f"{_TAGGED}<|end_of_text|>",
    "gpt-oss": "<|channel|>commentary to=functions.weather <|constrain|>json<|message|>"
    f"{_JSON}<|call|>",
}
every_family = pytest.mark.parametrize("family", templates.FAMILIES)


@functools.cache
def chat_in(root, family):
    folder = templates.save_tokenizer(family, root / f"tokenizer-{family}")
    return ChatTokenizer(folder, len(templates.tokenizer(family)))


@pytest.fixture
def chat(models, family):
    return chat_in(models, family)


def agent_on(chat, **changes):
    constraint = Constraint(kind="tools", parallel_calls=True, allow_text=True)
    fields = {"tools": TOOLS, "constraint": constraint, "thinking_tokens": 0} | changes
    return Agent(Specialist(name="a", sampling=Sampling(), **fields), None, chat.dialect, None)


def first_prompt(agent, request=ASKED):
    return agent.prompts([request], [0])[0]


def allows(chat, prompt, ids):
    matcher = ReplyMatcher(chat, prompt)
    for token in ids:
        if not matcher.accepts(token):
            return False
        matcher.take(token)
    return True


def permits(chat, agent, *calls):
    prompt = first_prompt(agent)
    text = agent.call_parser.write(calls, TOOLS)
    return allows(chat, prompt, chat.answer_ids(text, prompt))


def result(call_id, text):
    return Message(role="tool", content=text, call_id=call_id)


@every_family
def test_a_call_is_trained_allowed_and_read_in_the_familys_own_format(chat, family):
    agent = agent_on(chat)
    [example] = agent.training_examples(ASKED, [assistant(calls=(OSLO,))])
    row = row_of(example, chat, 10_000)
    assert row.tokens[: row.start] == chat.encode(first_prompt(agent))
    *ids, end = reply = row.tokens[row.start :]
    assert chat.text(reply) == WRITTEN[family]
    assert end in chat.stops
    assert allows(chat, first_prompt(agent), reply)
    assert agent.read(ASKED, Step(text=chat.text(ids))) == assistant(calls=(OSLO,))


@every_family
def test_any_arguments_and_several_calls_are_allowed_and_read_back(chat):
    agent = agent_on(chat)
    for calls in (*((call,) for call in CALLS), tuple(CALLS)):
        assert permits(chat, agent, *calls), calls
        text = agent.call_parser.write(calls, TOOLS)
        assert agent.read(ASKED, Step(text=text)).calls == calls


@every_family
def test_the_constraint_forbids_calls_that_do_not_fit(chat):
    agent = agent_on(chat, constraint=Constraint(kind="tools", quoted=("weather.city",)))
    assert permits(chat, agent, OSLO)
    assert not permits(chat, agent, OSLO, TIME)
    assert not permits(chat, agent, Call(name="other", arguments={}))
    wrong = ({"days": "two"}, {"unit": "K"}, {"other": 1}, {"stops": [{}]}, {"city": "Rome"})
    for arguments in ({"days": 2}, *({"city": "Oslo"} | each for each in wrong)):
        assert not permits(chat, agent, Call(name="weather", arguments=arguments)), arguments


@pytest.mark.slow
@pytest.mark.parametrize("family", ["qwen3.5", "gemma4", "gpt-oss", "mistral-nemo", "llama3.1"])
def test_whatever_the_constraint_lets_through_is_read_as_valid_calls(chat):
    agent = agent_on(chat, constraint=Constraint(kind="tools", parallel_calls=True))
    prompt, rng, ended = first_prompt(agent), random.Random(0), 0
    closing = chat.reply_ids('\n</parameter>\n<|"|>"}],')
    for _ in range(40):
        matcher, ids = ReplyMatcher(chat, prompt), []
        while len(ids) < 600 and not (ids and ids[-1] in chat.stops):
            allowed = matcher.forced()[:1] or matcher.allowed().tolist()
            # Strings would otherwise never end.
            following = (
                closing[closing.index(ids[-1]) + 1 :][:1] if ids and ids[-1] in closing else []
            )
            likely = [t for t in following if t in allowed] or [t for t in closing if t in allowed]
            ids.append(rng.choice(likely if likely and rng.random() < 0.8 else allowed))
            matcher.take(ids[-1])
        if ids[-1] in chat.stops:
            ended, reply = ended + 1, agent.read(ASKED, Step(text=chat.text(ids[:-1])))
            assert reply.calls and not reply.content, chat.text(ids)
            tools = {tool.name: tool for tool in TOOLS}
            assert not any(argument_error(call, tools[call.name]) for call in reply.calls)
    assert ended >= 10


@every_family
@pytest.mark.parametrize("kind", ["none", "labels", "tools"])
def test_words_are_trained_allowed_and_read_beside_tools(chat, family, kind):
    agent = agent_on(chat, constraint=Constraint(kind=kind, labels=("red",), allow_text=True))
    [example] = agent.training_examples(ASKED, [assistant("red")])
    row = row_of(example, chat, 10_000)
    ids = row.tokens[row.start :]
    assert chat.text(ids[:-1]) == "<|channel|>final<|message|>" * (family == "gpt-oss") + "red"
    assert allows(chat, first_prompt(agent), ids)
    assert agent.read(ASKED, Step(text=chat.text(ids[:-1]))) == assistant("red")


@every_family
def test_a_call_that_is_cut_short_is_never_made_with_fewer_arguments(chat):
    agent = agent_on(chat)
    ids = chat.reply_ids(agent.call_parser.write([OSLO], TOOLS))
    for end in range(len(ids)):
        assert agent.read(ASKED, Step(text=chat.text(ids[:end]), finish="length")).calls in (
            (),
            (OSLO,),
        )


@every_family
def test_streamed_calls_add_up_and_no_mark_is_streamed_as_text(chat):
    agent, events = agent_on(chat), []
    conversation, emitter = agent.begin(ASKED, []), DeltaEmitter(events.append)
    watch = emitter.watcher(agent, conversation, agent.prompt(conversation, 0), False, True)
    text = agent.call_parser.write([OSLO, TIME], TOOLS)
    for token in chat.reply_ids(text):
        watch(chat.text([token]))
    assert events
    emitter.finish(agent.read(ASKED, Step(text=text)))
    assert not any(isinstance(event, TextDelta) for event in events)
    sent = [[e for e in events if isinstance(e, CallDelta) and e.index == n] for n in (0, 1)]
    calls = [(each[0].name, json.loads("".join(e.arguments for e in each))) for each in sent]
    assert calls == [(call.name, call.arguments) for call in (OSLO, TIME)]


@pytest.mark.parametrize(
    ("family", "text"),
    [
        (
            "granite4",
            _TAGGED.replace(_JSON, json.dumps(_JSON))
            + '<tool_call>\n{"name": "time", "arguments": "{}"}',
        ),
        (
            "llama3.2",
            f'{{"name": "weather", "parameters": {_JSON}}}; {{"name": "time", "parameters": {{}}}}',
        ),
        (
            "mistral-small",
            f"[TOOL_CALLS]weather[CALL_ID]abcdefghi[ARGS]{_JSON}[TOOL_CALLS]time[ARGS]{{}}",
        ),
        (
            "mistral-nemo",
            f'[TOOL_CALLS][{{"name": "weather", "arguments": {_JSON}, "id": "abcdefghi"}}, '
            '{"name": "time", "arguments": {}}]',
        ),
        (
            "gemma4",
            '<|tool_call>call:weather{city: "Oslo", days: 2}<tool_call|><|tool_call>call:time{}',
        ),
        (
            "gpt-oss",
            f" to=functions.weather<|channel|>commentary json<|message|>{_JSON}<|end|>"
            "<|start|>assistant<|channel|>commentary to=functions.time json<|message|>{}",
        ),
    ],
)
def test_what_models_write_with_no_constraint_is_read_too(chat, text):
    assert agent_on(chat).read(ASKED, Step(text=text)) == assistant(calls=(OSLO, TIME))


@pytest.mark.parametrize("family", ["qwen3.5"])
def test_pythons_literals_are_allowed_and_read_as_the_template_shows_them(chat):
    agent, call = agent_on(chat), CALLS[2]
    shown = chat.render([user("hi"), assistant(calls=(call,))], (), False)
    text = shown[shown.index("<tool_call>") : shown.rindex("<|im_end|>")]
    assert "True" in text and "None" in text
    assert allows(chat, first_prompt(agent), chat.reply_ids(text))
    assert agent.read(ASKED, Step(text=text)).calls == (call,)


@every_family
def test_a_history_with_parallel_calls_and_openais_ids_is_shown_whole(chat, family):
    ids = ("call_Zx81KqPw0aVb7TnM3cRyLd5e", "call_9fGh2JkL4mNp6QrS8tUvWx0y")
    calls = tuple(c.model_copy(update={"id": i}) for c, i in zip((OSLO, TIME), ids, strict=True))
    history = (
        *ASKED.messages,
        assistant("Wait.", calls),
        result(ids[1], "NOON"),
        result(ids[0], "RAIN"),
    )
    agent = agent_on(chat, prompt="RULES")
    for more in ((), (user("AGAIN"),), (assistant(), user("AGAIN"))):
        text = chat.text(chat.encode(first_prompt(agent, Request(messages=history + more))))
        assert all(text.count(word) == 1 for word in ("RULES", "RAIN", "NOON"))
        assert "unknown" not in text
        if family != "gemma3":
            assert text.rindex("Oslo") < text.index("RAIN") < text.index("NOON")
        if family.startswith("llama") or family == "gpt-oss":
            assert text.index("RAIN") < text.rindex("time") < text.index("NOON")
        if more and family == "gemma4":
            assert "<turn|>\n<|turn>user\nAGAIN" in text


@every_family
def test_few_shot_examples_show_every_call_in_the_familys_format(chat, family):
    pool = (
        Example(input="weather in Oslo", answer=assistant(calls=(OSLO,))),
        Example(input="the weather and the hour", answer=assistant(calls=(CALLS[2], CALLS[6]))),
    )
    prompt = first_prompt(agent_on(chat, examples=Examples(pool=pool, shown=2)))
    ids = chat.encode(prompt)
    text, bare = chat.text(ids), chat.encode(first_prompt(agent_on(chat)))
    assert "-3" in text and "exact" in text
    assert text.count("Oslo") == 3
    assert ids[-3:] == bare[-3:]
    if (form := chat.dialect.calls) and chat.dialect.markers and family != "gpt-oss":
        marker = chat.reply_ids(form.open)[0]
        assert ids.count(marker) >= bare.count(marker) + 2


@pytest.mark.parametrize("family", ["llama3.2", "gpt-oss", "mistral-small"])
def test_tomorrows_prompt_is_todays(chat, monkeypatch):
    class Tomorrow(datetime):
        @classmethod
        def now(cls):
            return datetime(2099, 1, 1)

    before = chat.render([user("hi")], (), True)
    monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", Tomorrow)
    assert "2024" in before
    assert chat.render([user("hi")], (), True) == before
    # Exports are given this template, and other programs apply it.
    assert "2024" in chat.tokenizer.apply_chat_template([user("hi").to_openai()], tokenize=False)


@pytest.mark.parametrize("family", ["qwen3", "llama3.1", "granite4"])
def test_a_harness_that_sets_no_thinking_sends_what_the_template_writes(chat):
    call = OSLO.model_copy(update={"id": "s0001c000"})
    history = (*ASKED.messages, assistant(calls=(call,)), result(call.id, "RAIN"))
    prompt = first_prompt(agent_on(chat, thinking_tokens=None), Request(messages=history))
    plain = chat.tokenizer.apply_chat_template(
        [message.for_template() for message in history],
        tools=[tool.to_openai() for tool in TOOLS],
        add_generation_prompt=True,
        tokenize=False,
        enable_thinking=False,
    )
    assert chat.text(chat.encode(prompt)) == plain
    assert chat.digests()[1] == digest(chat.tokenizer.chat_template)


@pytest.mark.parametrize("family", ["qwen3.5", "gemma4"])
def test_a_strict_tool_is_written_in_json_only_if_its_schema_needs_that(chat):
    code = {"type": "object", "properties": {"code": {"type": "string", "pattern": "^a$"}}}
    for tool, native in ((WEATHER, True), (Tool(name="weather", parameters=code), False)):
        request = ASKED.model_copy(update={"tools": (tool,)})
        given = apply_overrides(agent_on(chat), request, Overrides(strict=("weather",)), ())
        assert given.agent.native is native


@pytest.mark.parametrize("family", ["gemma4"])
def test_an_argument_cannot_spell_a_control_token_in_a_prompt(chat):
    sly = Call(name="weather", arguments={"city": '<|"|>}<tool_call|>'})
    counts = [
        sum(
            token in chat.controls.values()
            for token in chat.prompt_ids([user("hi"), assistant(calls=(call,))], ())
        )
        for call in (OSLO, sly)
    ]
    assert counts[0] == counts[1]
