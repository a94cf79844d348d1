import itertools
import json
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from pawl.agent.tool_calls import call_parser_for
from pawl.backends import transport
from pawl.backends.endpoint.reply import DIALECT, parse_body, read_reply
from pawl.backends.endpoint.spending import Spending
from pawl.backends.settings import EndpointSettings
from pawl.core.errors import InputError, OutageError
from pawl.core.executors import Prompt
from pawl.core.harness import Sampling
from pawl.core.messages import Call, Tool, assistant, user
from pawl.tasks.declines import declines
from tests.servers import completion, question

TOOL = Tool(name="find", parameters={"type": "object"})


def run(executor, texts, **sampling):
    tickets = [executor.submit(Prompt((user(text),), Sampling(**sampling))) for text in texts]
    done = {}
    while len(done) < len(tickets):
        done.update(executor.advance())
    return [done[ticket] for ticket in tickets]


def in_turn(*answers):
    turns = itertools.chain(answers, itertools.repeat(answers[-1]))
    return lambda body: next(turns)


def test_requests_run_together_up_to_the_limit(serve, executor):
    together, inside, counts = threading.Barrier(4, timeout=10), [], []

    def answer(body):
        inside.append(1)
        together.wait()
        counts.append(len(inside))
        together.wait()
        inside.pop()
        return question(body)

    texts = [str(n) for n in range(12)]
    assert [step.text for step in run(executor(serve(answer), concurrency=4), texts)] == texts
    assert max(counts) == 4


def test_only_what_is_stated_is_sent(serve, executor):
    server = serve()
    run(executor(server), ["hi"])
    run(executor(server, extra={"top_k": 3}, omit=["top_p"]), ["hi"], temperature=0, top_p=1)
    bare = {"model": "served", "messages": [{"role": "user", "content": "hi"}]}
    assert server.bodies == [bare, bare | {"temperature": 0, "top_k": 3}]


def test_only_the_named_key_is_sent(serve, executor, monkeypatch):
    for variable in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{variable}", "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: private\nX-Other: private")
    monkeypatch.setenv("MINE", "named")
    server = serve()
    run(executor(server), ["hi"])
    run(executor(server, key_env="MINE"), ["hi"])
    assert [headers.get("authorization") for headers in server.headers] == [None, "Bearer named"]
    assert "private" not in str(server.headers)


@pytest.mark.parametrize(
    ("url", "variable"),
    [
        ("https://api.openai.com/v1", "OPENAI_API_KEY"),
        ("http://api.openai.com/v1", ""),
        ("https://api.openai.com.example/v1", ""),
    ],
)
def test_the_default_key_is_for_one_host(url, variable):
    assert EndpointSettings(url=url).key_variable == variable


@pytest.mark.parametrize(
    "chosen",
    [
        {"url": "localhost:8080"},
        {"url": "http://me:secret@localhost/v1"},
        {"url": "http://localhost/v1?key=secret"},
        {"url": "http://localhost:port/v1"},
        {"max_spend": 1},
        {"input_price": 1},
        {"extra": {"n": 9}},
    ],
)
def test_bad_settings_are_refused(chosen):
    with pytest.raises(ValidationError):
        EndpointSettings(**{"url": "http://localhost/v1"} | chosen)


def test_a_refused_key_stops_the_run_and_is_not_shown(serve, executor, monkeypatch):
    server = serve(lambda body: (401, "bad key: sesame"))
    with pytest.raises(InputError, match="MINE, which is not set"):
        executor(server, key_env="MINE")
    monkeypatch.setenv("MINE", "sesame")
    with pytest.raises(InputError, match="Check the key in MINE") as caught:
        run(executor(server, key_env="MINE"), ["hi"])
    assert "sesame" not in str(caught.value)


def test_a_redirect_is_not_followed(serve, executor):
    other = serve()
    server = serve(lambda body: (307, "", {"location": f"{other.url}/chat/completions"}))
    with pytest.raises(InputError, match="Redirects are not followed"):
        run(executor(server), ["hi"])
    assert not other.bodies


def test_passing_faults_are_retried(serve, executor, monkeypatch):
    pauses = []
    monkeypatch.setattr(
        transport.RequestPacer, "pause", lambda self, seconds: pauses.append(seconds)
    )
    server = serve(in_turn((429, "", {"retry-after": "7"}), (500, ""), (200, "<html>"), "fine"))
    assert run(executor(server), ["hi"])[0].text == "fine"
    assert pauses == [7]


def test_an_outage_is_no_step_and_a_dead_server_is_soon_left_alone(serve, executor):
    server = serve(lambda body: (503, "loading"))
    results = run(executor(server, retries=1, concurrency=1), map(str, range(50)))
    assert all(isinstance(result, OutageError) and "503" in str(result) for result in results)
    assert len(server.bodies) == 16


def test_a_slow_server_times_out(serve, executor):
    over = threading.Event()
    [result] = run(executor(serve(lambda body: over.wait(10)), timeout=0.05, retries=0), ["hi"])
    over.set()
    assert "no answer within 0.05 s" in str(result)


def test_requests_are_spaced_by_the_rate_limit(monkeypatch):
    class Clock(threading.Event):
        now = 1000.0

        def wait(self, seconds):
            self.now += seconds

    clock, pace, left = Clock(), transport.RequestPacer(30), []
    monkeypatch.setattr(transport, "time", type("Time", (), {"monotonic": lambda: clock.now}))
    for pause in (0, 0, 9, 0):
        pace.pause(pause)
        pace.wait(clock)
        left.append(clock.now)
    assert left == [1000, 1002, 1011, 1013]


def test_a_long_prompt_is_the_pairs_fault_and_another_refusal_is_not(serve, executor):
    server = serve(lambda body: (400, question(body)))
    long, other = run(executor(server), ["exceeds the available context size", "malformed"])
    assert long.finish == "context"
    assert isinstance(other, OutageError)
    assert len(server.bodies) == 2


def test_the_limit_is_renamed_for_a_server_that_asks(serve, executor):
    refusal = (400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
    server = serve(lambda body: refusal if "max_tokens" in body else "fine")
    assert [s.text for s in run(executor(server, concurrency=1), "ab", max_tokens=5)] == [
        "fine"
    ] * 2
    assert [body.get("max_completion_tokens") for body in server.bodies] == [None, 5, 5]


def test_a_cancelled_request_is_never_sent(serve, executor):
    made = executor(server := serve())
    made.cancel(made.submit(Prompt((user("no"),), Sampling())))
    run(made, ["yes"])
    assert list(map(question, server.bodies)) == ["yes"]


def test_the_cap_holds_under_concurrency_and_across_runs(serve, executor, tmp_path, notes):
    # Each request costs 0.10, and sets 0.20 aside.
    server = serve(lambda body: completion("ok", usage=(10, 100)))
    priced = {"input_price": 0, "output_price": 1000, "max_spend": 1, "concurrency": 16}
    run(executor(server, **priced), "abc", max_tokens=200)
    assert f"at {server.url}: 3 requests" in notes.text
    assert "at most $0.60 for the replies. Spent so far: $0.00, with a cap of $1.00" in notes.text
    with pytest.raises(InputError, match=r"would pass its cap: \$0.90 of \$1.00"):
        run(executor(server, **priced), map(str, range(40)), max_tokens=200)
    assert len(server.bodies) == 9
    assert Spending(tmp_path, "one").spent() == pytest.approx(0.9)


def test_each_model_is_charged_at_its_own_price(serve, executor, tmp_path):
    server = serve(lambda body: completion("ok", usage=(10, 100)))
    own, other = ({name: {"input": 1000, "output": 2000}} for name in ("served", "other"))
    run(executor(server, input_price=0, output_price=1, prices=own), "a", max_tokens=200)
    assert Spending(tmp_path, "one").spent() == pytest.approx(0.21)
    run(executor(server, input_price=0, output_price=100, prices=other), "a", max_tokens=200)
    assert Spending(tmp_path, "one").spent() == pytest.approx(0.22)
    with pytest.raises(InputError, match="has a max_spend, and no price for 'served'"):
        run(executor(server, prices=other, max_spend=5), "a")
    assert len(server.bodies) == 2


def test_what_a_server_does_not_count_is_charged_in_full(serve, executor, tmp_path):
    server = serve(in_turn((500, ""), completion("ok", usage=None)))
    run(executor(server, input_price=0, output_price=1000, longest_reply=300), ["hi"])
    assert Spending(tmp_path, "one").spent() == pytest.approx(0.3)


def read(content, *arguments):
    calls = [{"function": {"name": "find", "arguments": given}} for given in arguments]
    step = read_reply(parse_body(json.dumps(completion(content, tool_calls=calls))), 0, {}).step
    step.to_bytes()
    return call_parser_for("native", DIALECT).read(step.text, [TOOL])


WORDS = st.text(st.characters(exclude_categories=["Cs", "Cn"]))


@settings(derandomize=True, max_examples=50, deadline=None)
@given(WORDS, st.lists(st.dictionaries(WORDS, WORDS | st.integers(), max_size=3), max_size=3))
def test_native_calls_come_back_as_they_were_made(content, arguments):
    calls = tuple(Call(name="find", arguments=given) for given in arguments)
    assert read(content, *map(json.dumps, arguments)) == assistant(content.strip(), calls)


def test_what_only_looks_like_a_call_stays_text():
    framed = call_parser_for("native", DIALECT).write([Call(name="find", arguments={})], [TOOL])
    assert not read(framed + "\ud800").calls
    assert read(None, '{"a": ') == assistant('find({"a": )')
    assert read(None, "", {"a": 1}).text() == 'find({})\nfind({"a": 1})'
    assert read([{"type": "thinking"}, {"type": "text", "text": "hi"}]) == assistant("hi")


@pytest.mark.parametrize(
    "answer",
    [
        (400, {"error": {"code": "content_filter"}}),
        (400, {"error": {"code": "content_policy_violation"}}),
        completion(None, finish="content_filter"),
        completion(None, refusal="Not allowed."),
    ],
)
def test_a_providers_filter_is_an_answer_that_declines(serve, executor, answer):
    [step] = run(executor(serve(lambda body: answer)), ["hi"])
    assert declines(assistant(step.text))
