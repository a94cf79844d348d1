"""An export thinks and calls tools as the pair does, in each family's format."""

import json
import runpy

import pytest

from pawl.core.harness import Example, Examples, Sampling
from pawl.core.messages import Call, Message, assistant
from pawl.core.quotes import spell_json
from pawl.engine import peft_layout
from pawl.harness.hcp.storage import read_hcp, write_folder
from tests import scripted
from tests.executors.rigs import (
    Ollama,
    asked,
    family_base,
    needs_llama,
    needs_ollama,
    post,
    random_adapter,
)

pytestmark = pytest.mark.slow
ARGUMENTS = {"city": {"enum": ["red, {a: 1}", "12"]}, "days": {"type": "boolean"}}
ARGUMENTS["city"]["type"] = "string"
TOOL = {"name": "weather", "parameters": {"type": "object", "properties": ARGUMENTS}}
TOOL["parameters"]["required"] = list(ARGUMENTS)
CALL = Call(name="weather", arguments={"city": "12", "days": True})


@pytest.fixture
def pair(start, tmp_path):
    """Makes a workspace on a family's tiny model, and returns it with a changed pair."""

    def make(family, template, *, tools=False, **changes):
        base = family_base(tmp_path / "base", family, template)
        peft_layout.write_adapter(random_adapter(base, 1), tmp_path / "adapter")
        data, options = scripted.sorting_rows(60), {"adapter": tmp_path / "adapter"}
        if tools:
            answer = assistant(calls=(CALL,)).to_openai()
            rows = [{"messages": [{"role": "user", "content": text}, answer]} for text, _ in data]
            (data := tmp_path / "calls.jsonl").write_text("\n".join(map(json.dumps, rows)))
            options["tools"] = tmp_path / "tools.json"
            options["tools"].write_text(json.dumps([TOOL]))
        work = start(data, base=base, **options)
        scripted.configure(work, "engine", 'dtype = "float32"')
        harness = read_hcp(work.path / "harness")
        changed = harness.with_specialist(harness.default.model_copy(update=changes))
        write_folder(changed, work.path / "harness")
        return work, work.commit()

    return make


@pytest.mark.parametrize(
    ("family", "template", "thinking"),
    [
        ("qwen3", "qwen3", 6),
        ("qwen3", "qwen3-thinking", 0),
        ("qwen3.5", "qwen3.5", 6),
        ("llama3", "llama3.2", None),
        ("gemma4", "gemma4", 6),
        ("mistral", "mistral-nemo", None),
        ("gpt-oss", "gpt-oss", 6),
    ],
)
def test_the_script_reads_the_pair_s_prompt_and_makes_its_calls(
    family, template, thinking, pair, tmp_path, monkeypatch
):
    call, result = assistant(calls=(CALL,)), Message(role="tool", content="Rain.")
    worked = Example(input="red dog", answer=assistant("Wet."), messages=(call, result) * 2)
    pool = (worked, *(Example(input=f"dog {n}", answer=call) for n in range(2)))
    changes = {"examples": Examples(pool=pool, shown=3), "sampling": Sampling(max_tokens=200)}
    work, ref = pair(family, template, tools=True, thinking_tokens=thinking, **changes)
    assert work.export(ref, tmp_path / "out") == {}
    script = runpy.run_path(str(tmp_path / "out/example.py"))["Pair"](tmp_path / "out")
    read, answer = [], script.answer
    monkeypatch.setattr(script, "answer", lambda ids, rule: read.append(ids) or answer(ids, rule))
    said, (right, _, step) = script.ask("a red dog"), asked(work, "a red dog", ref)
    assert right.calls and bool(step.thinking) == bool(thinking)
    assert [call["function"] for call in said["tool_calls"]] == [
        {"name": call.name, "arguments": spell_json(call.arguments)} for call in right.calls
    ]
    thought = read[0][step.prompt_tokens :]
    assert thought == list(step.token_ids[: len(thought)]) and bool(thought) == bool(thinking)


@needs_llama
@pytest.mark.parametrize(
    ("family", "template", "thinking"),
    [("qwen3", "qwen3", 6), ("qwen3.5", "qwen3.5", 6), ("qwen3", "qwen3-thinking", 0)],
)
def test_llama_server_thinks_up_to_the_limit_and_then_keeps_to_the_labels(
    family, template, thinking, pair, tmp_path, started
):
    work, ref = pair(family, template, thinking_tokens=thinking)
    assert work.export(ref, tmp_path / "out", to="gguf") == {}
    started.start("sh", tmp_path / "out/serve.sh")
    body = json.loads((tmp_path / "out/requests/default.json").read_text())
    said = post(f"{started.url}/v1/chat/completions", body)
    step, message = asked(work, "Hello", ref)[2], said["choices"][0]["message"]
    assert said["usage"]["prompt_tokens"] == step.prompt_tokens
    assert message["content"] == step.text and bool(step.thinking) == bool(thinking)
    assert message.get("reasoning_content", "").strip() == step.thinking


@needs_ollama
def test_ollama_keeps_the_thinking_apart(pair, tmp_path):
    work, ref = pair("qwen3", "qwen3", thinking_tokens=6)
    [lost] = work.export(ref, tmp_path / "out", to="ollama").values()
    ollama = Ollama(tmp_path / "home")
    try:
        ollama.create(tmp_path / "out/Modelfile")
        said = ollama.chat([{"role": "user", "content": "Hello"}])
    finally:
        ollama.close()
    assert said["prompt_eval_count"] == asked(work, "Hello", ref)[2].prompt_tokens
    assert said["message"]["thinking"] and not said["message"]["content"]
    assert "limit on thinking" in lost


def test_vllm_is_given_a_parser_with_the_limit_that_needs_one(pair, tmp_path):
    work, ref = pair("qwen3", "qwen3", thinking_tokens=6)
    work.export(ref, tmp_path / "out", to="vllm")
    request = json.loads((tmp_path / "out/requests/default.json").read_text())
    assert request["thinking_token_budget"] == 6
    assert request["chat_template_kwargs"]["enable_thinking"]
    assert "--reasoning-parser qwen3" in (tmp_path / "out/serve.sh").read_text()
