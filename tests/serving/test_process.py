"""`pawl serve` as a process, on an endpoint: what it sends on, and how it ends."""

import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPException

import pytest

from benchmarks.serving.process import Client, Process
from pawl import Workspace
from pawl.cli.main import main
from pawl.online.traffic import TrafficStore
from tests import scripted
from tests.servers import Server, completion
from tests.serving.stage import WEATHER, content, deltas, events, until

pytestmark = pytest.mark.slow


@pytest.fixture
def upstream():
    yield (server := Server())
    server.close()


@pytest.fixture
def remote(tmp_path, upstream):
    data = scripted.write_csv(tmp_path / "data.csv", scripted.sorting_rows(60))
    with Workspace.init(tmp_path / "work", data, endpoint=upstream.url, model="m") as made:
        yield made


def test_an_endpoint_is_sent_what_the_caller_asked_for(remote, upstream, serve):
    stage, tools = serve(remote), [{"type": "function", "function": WEATHER}]
    assert content(stage.chat("hi")) == "hi"
    assert upstream.bodies[-1].keys() == {"model", "messages"}
    form = {
        "type": "json_schema",
        "json_schema": {"name": "answer", "schema": {"type": "string"}, "strict": True},
    }
    asked = {"seed": 5, "stop": ["b"], "temperature": 0.5, "response_format": form}
    assert content(stage.chat("a b", **asked)) == "a"
    assert asked.items() <= upstream.bodies[-1].items()
    call = {"function": {"name": "weather", "arguments": '{"city": "Ulm"}'}}
    upstream.answer = lambda body: completion(None, tool_calls=[call])
    streamed = deltas(stage.chat(tools=tools, tool_choice="required", stream=True))
    assert streamed[-2]["tool_calls"][0]["function"] == {"arguments": '{"city": "Ulm"}'}
    assert (upstream.bodies[-1]["tools"], upstream.bodies[-1]["tool_choice"]) == (tools, "required")
    upstream.answer = lambda body: (400, "no such seed")
    assert stage.chat().json()["error"]["code"] == "refused_upstream"
    upstream.answer = lambda body: (401, "wrong key")
    assert stage.chat().status_code == 503


def test_an_endpoint_is_streamed_from_and_never_asked_twice_once_it_has_told(
    remote, upstream, serve
):
    def chunks(*choices, usage=None):
        values = [*({"choices": [each]} for each in choices), {"choices": [], "usage": usage}]
        text = "".join(f"data: {json.dumps(each, ensure_ascii=False)}\n\n" for each in values)
        upstream.answer = lambda body: (200, text, {"content-type": "text/event-stream"})

    stage, tools = serve(remote), [{"type": "function", "function": WEATHER | {"strict": True}}]
    words = [{"delta": {"content": text}} for text in ("One", "\u2028two")]
    parts = [{"name": "weather", "arguments": '{"ci'}, {"arguments": 'ty": "Ulm"}'}]
    calls = [{"delta": {"tool_calls": [{"index": 0, "function": part}]}} for part in parts]
    chunks(*words, *calls, {"finish_reason": "tool_calls"}, usage={"completion_tokens": 9})
    reply = stage.respond(tools=[{"type": "function", **WEATHER}], stream=True)
    told = [event["delta"] for event in events(reply) if "delta" in event]
    assert told == ["One", "\u2028two", '{"city": "Ulm"}']
    assert events(reply)[-1]["response"]["usage"]["output_tokens"] == 9
    chunks(*words)
    sent = len(upstream.bodies)
    assert events(stage.chat(stream=True))[-1]["error"]["code"] == "outage"
    assert len(upstream.bodies) == sent + 1
    wrong = {"function": {"name": "weather", "arguments": '{"city": 1}'}}
    upstream.answer = lambda body: completion(None, tool_calls=[wrong])
    assert stage.chat(tools=tools).status_code == 503


def test_acknowledged_feedback_outlasts_kill_9_and_sigterm_drains(remote, upstream):
    acknowledged, arrived, answer = [], threading.Event(), threading.Event()

    def keep_rating(url):
        client = Client(url)
        with pytest.raises((OSError, HTTPException)):
            for n in range(10_000):
                name = client.chat(f"question {n}")[1][0]["id"]
                reply = client.send("/v1/feedback", {"id": name, "score": 1})
                assert reply.read() and reply.status == 200
                acknowledged.append(name)

    with Process(remote.path) as server, ThreadPoolExecutor(4) as pool:
        earlier = json.load(
            Client(server.url).send("/v1/responses", {"model": "pawl", "input": "first"})
        )["id"]
        rating = [pool.submit(keep_rating, server.url) for _ in range(4)]
        try:
            until(lambda: len(acknowledged) >= 40)
        finally:
            server.popen.kill()
    for client in rating:
        client.result()
    with closing(TrafficStore(remote._store.path)) as traffic:
        assert all(traffic.get(name.removeprefix("chatcmpl-")).feedback for name in acknowledged)
    upstream.answer = lambda body: (
        (arrived.set(), answer.wait(), "finished")[-1] if "second" in str(body) else ""
    )
    with Process(remote.path) as server, ThreadPoolExecutor(1) as pool:
        body = {"model": "pawl", "input": "second", "previous_response_id": earlier}
        reply = pool.submit(lambda: json.load(Client(server.url).send("/v1/responses", body)))
        assert arrived.wait(60)
        server.popen.send_signal(signal.SIGTERM)
        until(lambda: '"draining"' in server.log())
        answer.set()
        assert reply.result()["output"][0]["content"][0]["text"] == "finished"
        assert server.popen.wait() == 0
        assert [json.loads(line)["event"] for line in server.log().splitlines()][-1] == "stopped"
    assert [m["content"] for m in upstream.bodies[-1]["messages"][-3:]] == [
        "first",
        "first",
        "second",
    ]


def test_a_turn_that_outlasts_the_drain_is_told_so(work, serve, typist):
    stage = serve(work, serve="drain_seconds = 0")
    typist.going.clear()
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(stage.chat)
        until(lambda: typist.writing)
        stage.server.should_exit = True
        assert reply.result().status_code == 503


def test_the_commands(remote, upstream, capsys):
    def run(*words, code=0):
        with pytest.raises(SystemExit) as end:
            main(["-C", str(remote.path), *words])
        assert end.value.code == code
        return "".join(capsys.readouterr()[:: 1 if code else 2])

    assert "needs API keys" in run("serve", "--host", "0.0.0.0", code=2)
    assert "cannot listen" in run("serve", "--port", str(upstream.server_port), code=2)
    assert "no right named 'root'" in run("keys", "add", "a", "--rights", "root", code=2)
    key = run("keys", "add", "phone", "--user", "u1").strip()
    assert key.startswith("pawl-") and key not in run("keys", "list")
    run("keys", "revoke", "phone")
    [listed] = json.loads(run("keys", "list", "--json"))
    assert listed["user"] == "u1" and listed["revoked"]
