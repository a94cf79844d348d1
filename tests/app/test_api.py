"""`base_url` as OpenAI's own client and the frameworks meet it."""

import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from pawl import Workspace
from pawl.core.errors import OutageError

EXAMPLES = Path(__file__).parents[2] / "examples"
CLIENT = """
    import asyncio, json
    from openai import APIStatusError, AsyncOpenAI, OpenAI
    from pydantic import BaseModel

    client = OpenAI(max_retries=0)
    SAID = [{"role": "user", "content": "hi"}]
    TOOL = {"name": "add", "parameters": {"properties": {"a": {"type": "integer"}}}}

    class Kind(BaseModel):
        kind: str

    def chat():
        tuned = {"frequency_penalty": 0.5, "verbosity": "low", "reasoning_effort": "low"}
        return client.chat.completions.create(model="gpt-x", messages=SAID, **tuned).model

    def chat_stream():
        chunks = client.chat.completions.create(model="m", messages=SAID, stream=True)
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    def schema():
        made = client.chat.completions.parse(model="m", messages=SAID, response_format=Kind)
        return made.choices[0].message.parsed

    def chat_tools():
        tools = [{"type": "function", "function": TOOL}]
        with client.chat.completions.stream(model="m", messages=SAID, tools=[
                {"type": "function", "function": TOOL | {"strict": True}}]) as stream:
            [call] = stream.get_final_completion().choices[0].message.tool_calls
        asked = {"role": "assistant", "tool_calls": [{"id": call.id, "type": "function",
            "function": {"name": "add", "arguments": call.function.arguments}}]}
        told = [*SAID, asked, {"role": "tool", "tool_call_id": call.id, "content": "3"}]
        made = client.chat.completions.create(model="m", messages=told, tools=tools)
        return made.choices[0].message.content

    def responses():
        tools = [{"type": "function"} | TOOL]
        first = client.responses.create(model="m", input="hi", tools=tools)
        result = {"type": "function_call_output", "call_id": first.output[0].call_id, "output": "3"}
        with client.responses.stream(
            model="m", input=[result], previous_response_id=first.id, tools=tools
        ) as stream:
            return stream.get_final_response().output_text

    async def together():
        own = AsyncOpenAI()
        asked = (own.responses.create(model="m", input=f"say {n}") for n in range(5))
        return "".join(each.output_text for each in await asyncio.gather(*asked))

    def embed():
        return client.embeddings.create(model="e", input="x").data[0].embedding

    def two_choices(): client.chat.completions.create(model="m", messages=SAID, n=2)

    def answer(input):
        try:
            return globals()[input]()
        except APIStatusError as error:
            return f"{error.status_code} {error.message}"
"""


def model(prompt):
    text = "\n".join(message.content for message in prompt.messages)
    if "add" in text:
        return "It is 3." if "3" in prompt.messages[-1].content else call("add", a=2)
    return '{"kind": "k"}' if prompt.grammar else text.removeprefix("say ")


def call(name, **arguments):
    return json.dumps({"name": name, "arguments": arguments})


def test_both_apis_answer_under_any_name(app, script):
    script.reply = model
    made = app(CLIENT)
    wanted = {
        "chat": "gpt-x",
        "chat_stream": "hi",
        "schema": '{"kind": "k"}',
        "chat_tools": "It is 3.",
        "responses": "It is 3.",
        "together": "01234",
    }
    answers = {name: made.ask(name) for name in wanted}
    assert {name: each.message.content for name, each in answers.items()} == wanted
    for name in ("chat_tools", "responses"):
        [ran] = [event for event in answers[name].events if event.call]
        assert (ran.call.name, ran.call.arguments, ran.text) == ("add", {"a": 2}, "3")
    assert "n cannot be honoured" in made.ask("two_choices").message.content
    refused = made.ask("embed").message.content
    assert refused.startswith("404") and "other_routes" in refused


def test_other_routes_go_to_the_named_endpoint_with_its_key(app, monkeypatch):
    seen, status = [], [200]

    class Embeddings(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            seen.append((self.path, self.headers["Authorization"]))
            self.send_response(status[0])
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(b'{"data": [{"embedding": [0.5]}]}')

    with ThreadingHTTPServer(("127.0.0.1", 0), Embeddings) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("EMBED_KEY", "its own")
        app(CLIENT).close()
        text = Path("work/pawl.toml").read_text().replace('# other_routes = ""', 'other_routes="e"')
        url = f"http://127.0.0.1:{server.server_port}/v1"
        Path("work/pawl.toml").write_text(f'{text}[endpoints.e]\nurl="{url}"\nkey_env="EMBED_KEY"')
        with Workspace("work") as made:
            assert made.ask("embed").message.content == "[0.5]"
            status[0] = 503
            with pytest.raises(OutageError, match="503"):
                made.ask("embed")
        server.shutdown()
    assert seen == [("/v1/embeddings", "Bearer its own")] * 2


def example(name, project):
    shutil.copytree(EXAMPLES / "apps" / name, Path(), dirs_exist_ok=True)
    glue = Path("app.py").read_text().partition("# For Pawl.\n")[2]
    assert 0 < len(glue.splitlines()) <= 5
    return {"app": "app.py:answer", "prompts": "prompts"}


def test_the_example_on_the_plain_client(project, script, start):
    replies = {"Teams": '{"team": "cash"}', "Topics": '{"topic": "atm_support"}'}
    script.reply = lambda p: next(v for k, v in replies.items() if k in p.messages[0].content)
    rows = [(f"where is machine {n}", "atm_support") for n in range(60)]
    made = start(rows, checker="exact", **example("triage", project))
    assert made.eval("data.csv", tasks=4).score == 1


def test_the_example_on_langgraph(project, script, start):
    def reads(prompt):
        text = prompt.messages[-1].content
        return "50 euros" if "Page: The deposit" in text and "Plan: Plus" in text else "fee"

    script.reply, options = reads, example("faq", project)
    made = start(Path("questions.csv"), checker="exact", **options)
    result = made.eval("questions.csv")
    assert (result.score, result.steps) == (2 / 40, 2)


TILL = '''
    from pawl import Scenario

    class Till(Scenario):
        def __init__(self, seed, difficulty):
            self.bill, self.paid = seed, []
            self.request, self.tools = f"Pay bill {seed}", [self.pay]

        def pay(self, bill: int, note: str = "none") -> dict:
            """Pay a bill."""
            self.paid.append(bill)
            return {"paid": bill}

        def reply(self, answer):
            return "Again" if len(self.paid) == 1 else None

        def score(self, answer):
            return self.paid == [self.bill] * 2 and answer == "Paid."
'''


def test_the_example_on_the_agents_sdk_gets_the_environments_tools(project, script, empty_model):
    def pays(prompt):
        said = [m.content for m in prompt.messages if m.role == "user"]
        bill = int(said[0].split()[-1])
        return "Paid." if "paid" in said[-1] else call("pay", bill=bill, note="x")

    script.reply, options = pays, example("shop_agent", project)
    project(till=TILL)
    with Workspace.init("work", env="till.py:Till", draw=60, base=empty_model, **options) as made:
        events = made.ask("Pay bill 7").events
        kinds = [event.kind for event in events]
        assert kinds == ["request", "reply", "call", "request", "reply"], events[-1].text
        result = made.eval(tasks=4)
        assert (result.score, result.steps) == (1, 4)
