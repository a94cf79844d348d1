"""Pawl's requests, held to the rules of each provider in `providers.py`."""

import json
from dataclasses import replace

import pytest

from pawl.agent.scheduler import ask
from pawl.agent.tool_calls import call_parser_for
from pawl.backends import transport
from pawl.backends.endpoint import fingerprint
from pawl.backends.endpoint.reply import DECLINED, DIALECT
from pawl.backends.settings import EndpointSettings, ServerSettings
from pawl.core.errors import InputError, OutageError
from pawl.core.executors import ALL_SAMPLING, Prompt
from pawl.core.harness import Sampling
from pawl.core.messages import Call, Message, Tool, assistant, user
from tests.endpoint import providers
from tests.endpoint.providers import (
    CONTEXT,
    FLAGGED,
    PROVIDERS,
    Azure,
    Claude,
    Claude45,
    DeepSeek,
    Gemini,
    HttpError,
    OpenAI,
    OpenModels,
    OpenRouter,
    Reply,
    calls_in,
)

each_provider = pytest.mark.parametrize("provider", PROVIDERS)
both_ways = pytest.mark.parametrize("watch", [None, lambda piece: None], ids=["whole", "streamed"])

FIND = Tool(name="find", parameters={"type": "object", "properties": {"q": {"type": "string"}}})


def prompt(*messages, sampling=None, **more):
    said = tuple(user(each) if isinstance(each, str) else each for each in messages)
    return Prompt(said, Sampling(**sampling or {}), **more)


def send(executor, *prompts):
    replies = [reply for _, reply in sorted(ask(executor, prompts), key=lambda each: each[0])]
    return replies if len(prompts) > 1 else replies[0]


def read(step, tools=(FIND,)):
    return call_parser_for("native", DIALECT).read(step.text, tools).with_extra(step.extra)


def result(text, call_id=""):
    return Message(role="tool", content=text, call_id=call_id)


def calls_first(body):
    """Calls each of its tools twice, and then says what they gave."""
    if results := [m["content"] for m in body["messages"] if m["role"] == "tool"]:
        return Reply(" ".join(results))
    names = [tool["function"]["name"] for tool in body.get("tools", ())]
    return Reply("", [(name, {"q": q}) for name in names for q in "ab"]) if names else Reply("OK")


@each_provider
def test_probes_and_judges_go_without_what_the_model_refuses(mock, executor, provider):
    made = executor(server := mock(provider, lambda body: Reply("A")))
    assert len(fingerprint.ask_probes(made._client, "served")) == len(fingerprint.PROBES)
    assert made.dialect.takes_temperature == (provider not in (OpenAI, Azure, Claude))
    sampling = {"temperature": 0, "top_p": 0.9, "max_tokens": 8}
    judging = prompt("A or B?", sampling=sampling, adjustable=ALL_SAMPLING)
    assert send(made, judging).text == "A"
    assert ("temperature" in server.accepted[-1]) == made.dialect.takes_temperature
    # What was learned is not found out again.
    server.accepted, server.refused = [], []
    assert send(made, judging).text == "A"
    assert (len(server.accepted), server.refused) == (1, [])


def test_what_the_user_set_is_never_left_out(mock, executor):
    made = executor(server := mock(OpenAI))
    send(made, prompt("hi", sampling={"temperature": 0}, adjustable=ALL_SAMPLING))
    refused = send(made, prompt("hi", sampling={"temperature": 0}))
    assert refused.is_refusal and "Remove it from harness/hcp.toml" in str(refused)
    assert send(made, prompt("hi", sampling={"max_tokens": 50})).finish == "length"
    assert server.accepted[-1]["max_completion_tokens"] == 50


def test_claude_gets_a_temperature_without_the_default_top_p(mock, executor):
    made = executor(server := mock(Claude45))
    assert send(made, prompt("hi", sampling={"temperature": 0, "top_p": 1})).text == "You said: hi"
    assert server.accepted[-1]["temperature"] == 0
    assert send(made, prompt("hi", sampling={"temperature": 0, "top_p": 0.5})).is_refusal


@each_provider
@both_ways
def test_a_tool_loop_sends_back_what_the_provider_gave(mock, executor, provider, watch):
    made = executor(server := mock(provider, calls_first))
    reply = read(send(made, prompt("Find both.", tools=(FIND,), watch=watch)))
    assert [call.arguments for call in reply.calls] == [{"q": "a"}, {"q": "b"}]
    stored, server.refused = Message.model_validate_json(reply.to_bytes()), []
    second = prompt("Find both.", stored, result("1"), result("2"), tools=(FIND,), watch=watch)
    assert send(made, second).text == "1 2"
    assert not server.refused
    sent = server.accepted[-1]
    assert [call["id"] for call in calls_in(sent)] == [call.extra["id"] for call in reply.calls]
    assert all(json.dumps(given) in json.dumps(sent) for given in server.issued.values())
    assert bool(server.issued) == (provider in (Gemini, DeepSeek, OpenRouter))


@each_provider
def test_examples_and_logs_of_any_shape_are_taken(mock, executor, provider):
    def call(id=""):
        return Call(name="find", arguments={}, id=id)

    made = executor(server := mock(provider, calls_first))
    examples = ("One?", assistant(calls=(call(),)), "Two?", assistant(calls=(call(), call())))
    elsewhere = assistant(calls=(call("x" * 46), call("functions.find:0"), call("ok")))
    log = ("Three?", assistant(""), result("stray"), elsewhere, result("3", "ok"), result("4"))
    step = send(made, prompt(*examples, *log, tools=(FIND,)))
    assert step.text == "(not run) (not run) (not run) 3 4 (not run)"
    assert {"role": "tool", "content": "3", "tool_call_id": "ok"} in server.accepted[-1]["messages"]


def test_logged_calls_reach_mistral_and_llama_each_with_its_own_result(mock, executor):
    calls = tuple(Call(name="find", arguments={"q": q}, id=f"call_of_{q}") for q in ("a", "bb"))
    results = (result("bb", "call_of_bb"), result("a", "call_of_a"))
    asked = prompt("Both?", assistant("Looking.", calls), *results, "And?", tools=(FIND,))
    made = executor(server := mock(OpenModels, calls_first))
    assert send(made, asked).text == "a bb"
    said = [message["content"] for message in server.accepted[-1]["messages"]]
    assert said == ["Both?", "Looking.", "a", None, "bb", "Done.", "And?"]
    assert send(made, asked).text == "a bb" and len(server.refused) == 3


@each_provider
@both_ways
def test_any_tool_s_name_and_schema_work(mock, executor, provider, watch):
    properties = {"q": {"const": "a"}, "list": {"type": "array"}, "examples": {"type": "object"}}
    schema = {
        "$schema": "x",
        "type": "object",
        "properties": properties,
        "additionalProperties": False,
    }
    names = ("shop.find", "shop_find", "x" * 70, "x" * 71, "größe")
    tools = tuple(Tool(name=name, parameters=schema) for name in names)
    made = executor(server := mock(provider, calls_first))
    reply = read(send(made, prompt("Find.", tools=tools, watch=watch)), tools)
    assert tuple(call.name for call in reply.calls[::2]) == names
    assert send(made, prompt("Find.", reply, result("1"), tools=tools)).text.startswith("1 ")
    sent = server.accepted[-1]["tools"][0]["function"]
    assert sent["parameters"]["properties"].keys() == properties.keys()
    if provider is OpenRouter:  # It takes all of this, so nothing is changed.
        assert sent == tools[0].to_json()


def test_strict_is_sent_and_a_change_that_may_matter_is_told_once(mock, executor, notes):
    made = executor(server := mock(OpenAI, calls_first))
    send(made, *[prompt("Find.", tools=(FIND.model_copy(update={"strict": True}),))] * 3)
    assert server.accepted[-1]["tools"][0]["function"]["strict"] is True
    assert notes.text.count('served calls tools only with reasoning_effort = "none"') == 1
    send(made, prompt("hi"))
    assert "reasoning_effort" not in server.accepted[-1]


@each_provider
def test_what_pawl_enforces_itself_need_not_be_taken(mock, executor, provider):
    options = {"seed": 1, "stop": ["\n"], "tool_choice": "required"}
    asked = prompt("Find.", tools=(FIND,), options=options, stop=("\n",))
    assert read(send(executor(mock(provider, calls_first)), asked)).calls


def test_a_signature_of_another_provider_is_replaced_for_that_request_alone(mock, executor):
    made = executor(server := mock(Gemini, calls_first))
    foreign = Call(
        name="find", arguments={}, extra={"extra_content": {"google": {"thought_signature": "x"}}}
    )
    assert send(made, prompt("Find.", assistant(calls=(foreign,)), result("1"))).text == "1"
    own = read(send(made, prompt("Find.", tools=(FIND,))))
    send(made, prompt("Find.", own, result("1"), result("2")))
    assert calls_in(server.accepted[-1])[0]["extra_content"] == own.calls[0].extra["extra_content"]


@each_provider
@both_ways
def test_a_flagged_or_overlong_task_ends_no_run(mock, executor, notes, provider, watch):
    texts = (FLAGGED, "x" * CONTEXT, "hi")
    flagged, long, fine = send(executor(mock(provider)), *(prompt(t, watch=watch) for t in texts))
    assert (flagged.text, long.finish, fine.text) == (DECLINED, "context", "You said: hi")
    assert "filter declines some tasks" in notes.text


@pytest.mark.parametrize(
    ("status", "said"),
    [
        (403, "<html>Sorry, you have been blocked</html>"),
        (404, "No endpoints found that support tool use"),
        (429, "Request too large for gpt-5 on tokens per min (TPM): Limit 30000, Requested 31284"),
        (400, "Cannot parse: Your credit balance is too low"),
    ],
)
def test_an_error_that_spares_other_requests_is_one_refusal(mock, executor, status, said):
    def model(body):
        if body["messages"][-1]["content"] == "this one":
            raise HttpError(status, said)
        return Reply("fine")

    made = executor(server := mock(OpenRouter, model))
    refused, fine = send(made, prompt("this one"), prompt("another"))
    assert refused.is_refusal and fine.text == "fine" and len(server.refused) == 1


@each_provider
def test_a_wrong_key_or_an_empty_account_ends_the_run(mock, executor, provider, monkeypatch):
    made = executor(server := mock(provider))
    server.trouble = [server.out_of_credit()] * 9
    with pytest.raises(InputError, match=r"(?i)run the same command again"):
        send(made, prompt("hi"))
    assert len(server.refused) <= 2
    monkeypatch.setenv("PROVIDER_KEY", "wrong")
    with pytest.raises(InputError, match="Check the key in PROVIDER_KEY"):
        send(executor(server), prompt("hi"))


@each_provider
def test_the_wait_that_a_provider_asks_for_is_kept(mock, executor, provider, monkeypatch):
    pauses = []
    monkeypatch.setattr(transport.RequestPacer, "pause", lambda _, wait: pauses.append(wait))
    made = executor(server := mock(provider))
    server.trouble = [server.rate_limited(17)]
    assert (send(made, prompt("hi")).text, pauses) == ("You said: hi", [17])


@both_ways
def test_an_error_inside_a_200_counts_as_its_own_status(mock, executor, watch):
    made = executor(server := mock(OpenRouter), retries=1)
    send(made, prompt("hi", watch=watch))
    server.trouble = [server.inside_200(502, "Provider disconnected")]
    assert send(made, prompt("hi", watch=watch)).text == "You said: hi"
    server.trouble = [server.inside_200(502, f"Provider disconnected {providers.KEY}")] * 2
    outage = send(made, prompt("hi", watch=watch))
    assert not outage.is_refusal and "Provider disconnected [key]" in str(outage)
    server.trouble = [server.inside_200(402, "Insufficient credits.")]
    with pytest.raises(InputError, match="Add credit"):
        send(made, prompt("hi", watch=watch))


def test_a_reply_that_the_server_broke_off_is_no_answer(mock, executor):
    made = executor(server := mock(DeepSeek), retries=0)
    choice = {"message": {"content": "Half"}, "finish_reason": "insufficient_system_resource"}
    server.trouble = [HttpError(200, {"choices": [choice]})]
    assert isinstance(send(made, prompt("hi")), OutageError)


def test_a_call_that_gemini_could_not_read_is_a_wrong_answer(mock, executor):
    made = executor(server := mock(Gemini))
    choice = {"finish_reason": "function_call_filter: MALFORMED_FUNCTION_CALL"}
    server.trouble = [HttpError(200, {"choices": [choice]})]
    assert send(made, prompt("hi")).text == ""


@pytest.mark.parametrize(
    ("provider", "on", "off"),
    [
        (OpenAI, {"reasoning_effort": "low"}, {"reasoning_effort": "none"}),
        (Gemini, {"reasoning_effort": "low"}, {"reasoning_effort": "low"}),
        (
            Claude,
            {"thinking": {"type": "enabled", "budget_tokens": 1024}},
            {"thinking": {"type": "disabled"}},
        ),
        (DeepSeek, {"thinking": {"type": "enabled"}}, {"thinking": {"type": "disabled"}}),
        (OpenRouter, {"reasoning": {"max_tokens": 500}}, {"reasoning": {"effort": "low"}}),
    ],
)
def test_thinking_is_set_in_each_provider_s_own_words(mock, executor, provider, on, off):
    made = executor(server := mock(provider), provider=provider.name)
    step = send(made, prompt("hi", sampling={"max_tokens": 20}, thinking_tokens=500))
    assert step.text == "You said: hi" and on.items() <= server.accepted[-1].items()
    assert step.thinking.startswith("Thought") == (provider in (DeepSeek, OpenRouter))
    send(made, prompt("hi", thinking_tokens=0))
    send(made, prompt("hi"))
    assert server.accepted[-2] == server.accepted[-1] | off


def test_ollama_is_told_of_thinking_by_an_effort(serve, executor):
    send(executor(server := serve(), provider="ollama"), prompt("hi", thinking_tokens=0))
    assert server.bodies[-1]["reasoning_effort"] == "none"


@pytest.mark.parametrize("provider", [OpenAI, Claude, Gemini, DeepSeek])
def test_a_provider_that_keeps_thinking_apart_is_sent_no_question(mock, executor, provider):
    made = executor(server := mock(provider), provider=provider.name)
    assert send(made, prompt("hi", watch=print)).text == "You said: hi"
    assert (len(server.accepted), server.refused) == (1, [])


def test_another_server_is_told_of_thinking_through_its_template(serve, executor):
    made = executor(server := serve(), extra={"chat_template_kwargs": {"style": "terse"}})
    send(made, prompt("hi", thinking_tokens=0))
    assert server.bodies[-1]["chat_template_kwargs"] == {"style": "terse", "enable_thinking": False}


@pytest.mark.parametrize(
    ("url", "provider"),
    [
        ("https://shop.openai.azure.com/openai/v1", "openai"),
        ("https://api.anthropic.com/v1/", "claude"),
        ("https://generativelanguage.googleapis.com/v1beta/openai/", "gemini"),
        ("http://localhost:11434/v1", "ollama"),
        ("https://notopenrouter.ai/api/v1", ""),
    ],
)
def test_the_provider_is_known_by_its_host(url, provider):
    assert EndpointSettings(url=url).provider_name == provider


def test_azure_s_url_is_taken_as_its_portal_shows_it():
    root, version = (
        "https://shop.openai.azure.com/openai/deployments/prod",
        "?api-version=2024-10-21",
    )
    assert EndpointSettings(url=f"{root}/chat/completions{version} ").url == root + version
    for url in (f"{root}{version}&api-key=secret", f"{root}?api-key=secret{version}"):
        with pytest.raises(ValueError, match="no query but"):
            EndpointSettings(url=url)
    with pytest.raises(ValueError, match="no query but"):
        ServerSettings(kind="vllm", url=root + version)


def test_a_refusal_in_unknown_words_is_tried_without_pawl_s_own_fields(serve, executor):
    server = serve(lambda body: (400, "Bad request") if "top_p" in body else "fine")
    asked = prompt("hi", sampling={"temperature": 0, "top_p": 0.5})
    assert send(executor(server), replace(asked, adjustable=ALL_SAMPLING)).text == "fine"
    assert server.bodies[-1]["temperature"] == 0
    assert send(executor(server), asked).is_refusal


def test_a_declined_request_of_pawl_s_own_gives_no_text(mock, executor):
    assert send(executor(mock(Gemini)), prompt(FLAGGED, adjustable=ALL_SAMPLING)).is_refusal


def test_only_the_change_that_ended_an_error_is_kept(serve, executor):
    refusal = (400, 'Unknown name "seed" at messages[1]')
    server = serve(lambda body: refusal if "seed" in body["messages"][1] else "fine")
    made, stray = executor(server), assistant("Hm.").with_extra({"seed": 1})
    assert send(made, prompt("hi", stray, "so?", options={"seed": 5})).text == "fine"
    send(made, prompt("hi", assistant("Hm."), "so?", options={"seed": 5}))
    assert server.bodies[-1]["seed"] == 5
