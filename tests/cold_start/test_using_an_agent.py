"""An agent is asked, served and exported with the prompts that it had in its environment."""

import json
import runpy

import pytest

from pawl.agent.tool_calls import call_parser_for
from pawl.agent.turns import TurnRequest
from pawl.cli.main import main
from pawl.core.messages import Call, Message, Request, Tool, user
from pawl.harness.hcp.storage import read_hcp, write_folder
from pawl.testing import ScriptedExecutor
from tests.cold_start import till

TOOLS = '''
def add(a: int, b: int) -> int:
    """Adds."""
    return a + b
'''


def edited(work, **changes):
    harness = read_hcp(work.path / "harness")
    changed = harness.with_specialist(harness.default.model_copy(update=changes))
    write_folder(changed, work.path / "harness")
    return work.commit()


def ask(work, capsys, *arguments):
    capsys.readouterr()
    with pytest.raises(SystemExit) as ended:
        main(["-C", str(work.path), "ask", *arguments])
    return ended.value.code, *capsys.readouterr()


def test_ask_shows_each_call_with_its_result_and_how_the_episode_ended(desk, script, capsys):
    work, script.reply = desk("Game"), till.solve
    code, out, steps = ask(work, capsys, "--seed", "7")
    assert (code, out) == (0, "The environment ended the episode.\n")
    assert [" ".join(line.split()) for line in steps.splitlines()] == [
        "The user says: Pay bill 1007.",
        'weights look_up({"bill": 1007})',
        "context look_up -> 37 cents",
        'weights pay({"cents": 37})',
        "context pay -> paid",
    ]
    script.reply = lambda prompt: '{"name": "look_up", "arguments": {"bill": 1}}'
    code, _, steps = ask(work, capsys, "Pay bill 1.")
    assert code == 1 and "kept making one call" in steps.splitlines()[-1]


@pytest.mark.parametrize("listing", ["schemas", "signatures", "names", "none"])
def test_a_caller_with_the_environment_s_tools_gets_the_prompts_of_an_episode(
    desk, script, listing
):
    work, script.reply = desk(), till.solve
    pair = edited(work, listing=listing)
    work.ask("Pay bill 1007.", pair)
    in_episode = list(script.asked)
    with work.chat(pair) as talk:
        tools = talk._policy.tools
    messages = [user("Pay bill 1007.")]
    with work._service() as service:
        for result in ("37 cents", "paid", ""):
            order = TurnRequest(Request(messages=tuple(messages), tools=tools), pair=pair)
            reply = service.submit(order).result().message
            messages += [reply, Message(role="tool", content=result)]
    assert reply.content == "Paid."
    assert [(p.messages, p.grammar) for p in script.asked[-3:]] == [
        (p.messages, p.grammar) for p in in_episode
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "template", "spelling"),
    [
        ("qwen3", "qwen3", "native"),
        ("qwen3", "qwen3", "json"),
        ("qwen3", "qwen3", "lines"),
        ("llama3", "llama3.2", "native"),
    ],
)
def test_the_exported_script_has_every_prompt_and_grammar_of_an_episode(
    desk, run_on, tmp_path, monkeypatch, family, template, spelling
):
    from tests.executors.rigs import family_base

    work = desk(base=family_base(tmp_path / "base", family, template))
    rule = read_hcp(work.path / "harness").default.constraint
    rule = rule.model_copy(update={"allow_text": False})
    pair = edited(work, spelling=spelling, constraint=rule)
    out = tmp_path / "out"
    assert work.export(pair, out) == {"default": ["limits"]}
    tools = [Tool(**each["function"]) for each in json.loads((out / "tools.json").read_text())]
    assert [tool.name for tool in tools] == ["look_up", "pay"]

    chat = work._runtime.models.engine.chat
    parser = call_parser_for(spelling, chat.dialect)
    calls = (Call(name=name, arguments=given) for name, given in till.calls_for(1007))
    replies = [*(parser.write([call], tools) for call in calls), "Paid."]
    played = ScriptedExecutor(lambda _: replies[len(played.asked) - 1])
    played.dialect = chat.dialect
    run_on(played)
    assert work.ask("Pay bill 1007.", pair).message.content == "Paid."

    script, read = runpy.run_path(str(out / "example.py"))["Pair"](out), []
    monkeypatch.setattr(script, "answer", lambda *given: read.append(given) or replies.pop(0))
    results = {"look_up": "37 cents", "pay": "paid"}
    assert script.ask("Pay bill 1007.", lambda name, _: results[name])["content"] == "Paid."
    assert read == [(chat.encode(prompt), prompt.grammar) for prompt in played.asked]


def test_an_export_says_what_it_lacks_of_the_environment(desk, serve, tmp_path, notes):
    work = desk("Game", base=None, endpoint=serve().url, model="m")
    assert work.export("live", tmp_path / "a") == {"default": ["the environment's valid actions"]}
    assert "tools.json" in (tmp_path / "a/README.md").read_text()
    (tmp_path / "till.py").unlink()
    work._runtime.environment.cache_clear()
    lost = work.export("live", tmp_path / "b")
    assert lost == {"default": ["the schemas of the environment's tools"]}
    assert not (tmp_path / "b/tools.json").exists() and "till.py" in notes.text
    assert "the schemas of the environment's" in (tmp_path / "b/README.md").read_text()


@pytest.mark.slow
def test_python_tools_are_described_only_if_they_may_run(start, tiny_model, tmp_path):
    (file := tmp_path / "sums.py").write_text(TOOLS)
    rows = [(f"Add {n} and 1", n + 1) for n in range(40)]
    work = start(rows, base=tiny_model(), tools=file)
    work.export("live", tmp_path / "a", to="vllm")
    [tool] = json.loads((tmp_path / "a/tools.json").read_text())
    assert tool["function"]["parameters"]["required"] == ["a", "b"]
    assert "Adds." in (tmp_path / "a/requests/default.json").read_text()
    work.trust(revoke=True)
    [lost] = work.export("live", tmp_path / "b").values()
    assert lost == ["Python tools", "the schemas of its Python tools and MCP servers"]
