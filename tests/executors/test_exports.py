"""A pair that Pawl has trained, in each form."""

import json
import runpy
import shlex
import shutil
import subprocess
import urllib.request
from contextlib import closing

import pytest

from pawl import Workspace
from pawl.core.errors import InputError
from pawl.engine import gguf_writer
from pawl.engine.weights import model_config
from tests import scripted, tiny
from tests.executors.rigs import DIRECT, needs_llama, random_adapter
from tests.manual.pages import block
from tests.manual.reader import Reader

ROWS = list(scripted.sorting_rows(200))
ASKED = [f"{word} 7" for words in scripted.KINDS.values() for word in words[:2]]
PROMPT = 'Sort "it" """ {{ .System }} \\'


@pytest.fixture(scope="module")
def trained(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    data = scripted.write_csv(folder / "data.csv", ROWS)
    (prompt := folder / "prompt.md").write_text(PROMPT)
    with Workspace.init(folder / "work", data, base=tiny_model(), prompt=prompt) as work:
        # In bfloat16, two engines can round a near tie to different answers.
        scripted.configure(work, "engine", 'dtype = "float32"')
        scripted.configure(work, "improve", 'embedder = ""\nepochs = 4\nlearning_rate = 0.01')
        [row] = work.improve(skip="discover,attempt,audit,search")
        assert row.change == "weights" and row.released
        yield work


def test_a_merged_model_answers_as_the_pair_wherever_it_is_moved(trained, tmp_path):
    assert trained.export("live", tmp_path / "made", to="merged") == {}
    folder = (tmp_path / "made").rename(tmp_path / "moved")
    assert trained.gate_export(folder, no_worse_than=0.2).verdict == "pass"
    shutil.rmtree(folder / "adapters")
    pair = runpy.run_path(str(folder / "example.py"))["Pair"](folder)
    assert [pair.ask(t)["content"] for t in ASKED] == [
        trained.ask(t).message.content for t in ASKED
    ]


@needs_llama
def test_gguf_is_gated_and_served_without_pawl(trained, tmp_path, started, tiny_model):
    folder = tmp_path / "out"
    assert trained.export("live", folder, to="gguf") == {}
    verdict = trained.gate_export(folder, no_worse_than=0.2)
    assert verdict.verdict == "pass" and abs(verdict.clauses[0].comparison.gain) <= 0.02
    assert verdict.executor.engine.startswith("llama-server") and trained.verify() == []
    with pytest.raises(InputError, match="there is no pair"):
        trained.release(verdict.pair)

    started.start("sh", folder / "serve.sh")
    [file] = (folder / "requests").iterdir()
    for text in ASKED:
        body = json.loads(file.read_text())
        body["messages"][-1]["content"] = text
        asked = urllib.request.Request(
            f"{started.url}/v1/chat/completions", json.dumps(body).encode()
        )
        with DIRECT.open(asked) as answer:
            assert (
                json.load(answer)["choices"][0]["message"]["content"]
                == trained.ask(text).message.content
            )

    spoilt = random_adapter(tiny_model(), 1)
    gguf_writer.write_adapter(
        model_config(tiny_model()), spoilt, folder / f"adapters/{file.stem}.gguf"
    )
    assert trained.gate_export(folder).verdict == "fail"
    (folder / "base.gguf").write_bytes(b"GGUF")
    with pytest.raises(InputError, match=r"(?s)did not start.*export again"):
        trained.gate_export(folder)


@pytest.mark.skipif(not shutil.which("llama-quantize"), reason="needs llama.cpp")
def test_the_manuals_quantised_export_passes_its_gate(trained, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    export, quantise, move, gate = block("guides/serving.md", "llama-quantize").commands()
    reader, here = Reader(monkeypatch, capsys), ("pawl", "-C", str(trained.path))
    # These few dev tasks cannot prove the page's margin.
    reader.stand_ins |= {"0.05": "0.2", "small": str(tmp_path / "small")}
    with closing(reader):
        reader.run(*here, *export[1:])
        size = (base := tmp_path / "small/base.gguf").stat().st_size
        for words in (quantise, move):
            subprocess.run(words, check=True, capture_output=True)
        assert base.stat().st_size < size
        assert reader.run(*here, *gate[1:]).out.startswith("pass")


@needs_llama
def test_on_llama_server_the_pair_scores_what_it_scores_here(trained, tmp_path):
    test = scripted.write_csv(tmp_path / "test.csv", scripted.sorting_rows(60, start=500))
    shutil.copytree(trained.path, tmp_path / "work")
    with (tmp_path / "work/pawl.toml").open("a") as config:
        config.write('[server]\nkind = "llama-server"\ncommand = ["llama-server", "-t", "1"]\n')
    with Workspace(tmp_path / "work") as there:
        score = there.eval(test).score
    assert score > 0.6 and score == pytest.approx(trained.eval(test).score, abs=0.02)


def test_ollama_s_form_says_what_it_drops_and_keeps_the_prompt_as_text(trained, tmp_path):
    [lost] = trained.export("live", tmp_path / "out", to="ollama").values()
    assert lost == ["output constraint"]
    assert "does not carry: output constraint" in (tmp_path / "out/README.md").read_text()
    modelfile = (tmp_path / "out/Modelfile").read_text()
    assert modelfile.count('"""') == 2
    assert r"Sort \x22it\x22 \x22\x22\x22 {{ .System }} \\<|im_end|>" in modelfile


@needs_llama
def test_ollama_s_form_is_gated_as_it_is_written_and_as_0_1_0_wrote_it(trained, tmp_path):
    trained.export("live", tmp_path / "new", to="ollama")
    trained.export("live", tmp_path / "old", to="gguf")
    manifest = tmp_path / "old/export.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"form": "ollama"}))
    new, old = (trained.gate_export(tmp_path / name, no_worse_than=0.2) for name in ("new", "old"))
    assert new.verdict == old.verdict == "pass"


def test_vllm_s_command_loads_what_its_request_names(trained, tmp_path):
    trained.export("live", folder := tmp_path / "out", to="vllm")
    words = shlex.split((folder / "serve.sh").read_text())
    name, path = words[words.index("--lora-modules") + 1].split("=")
    request = json.loads((folder / f"requests/{name}.json").read_text())
    assert request["model"] == name and "fruit" in request["structured_outputs"]["grammar"]
    rank = json.loads((folder / path / "adapter_config.json").read_text())["r"]
    assert int(words[words.index("--max-lora-rank") + 1]) >= rank


def test_vllm_s_request_lists_tools_without_asking_for_a_parser(start, tiny_model, tmp_path):
    tool = {"name": "weather", "parameters": {"type": "object", "properties": {}}}
    (tools := tmp_path / "tools.json").write_text(json.dumps([tool]))
    call = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    answer = {"role": "assistant", "tool_calls": [call]}
    rows = ({"messages": [{"role": "user", "content": text}, answer]} for text, _ in ROWS[:60])
    (data := tmp_path / "calls.jsonl").write_text("\n".join(map(json.dumps, rows)))
    work = start(data, base=tiny_model("llama", tiny.WITH_TOOLS), tools=tools)
    (folder := tmp_path / "out").mkdir()
    work.export("live", folder, to="vllm")
    request = json.loads((folder / "requests/default.json").read_text())
    assert len(request["tools"]) == 1 and request["tool_choice"] == "none"
    assert (folder / "chat_template.jinja").read_text() == tiny.WITH_TOOLS
    assert not list(folder.glob(".*"))


def test_bad_input_leaves_nothing_behind(trained, tmp_path):
    with pytest.raises(InputError, match="no form 'onnx'"):
        trained.export("live", tmp_path / "out", to="onnx")
    assert not list(tmp_path.iterdir())
    with pytest.raises(InputError, match="is not an export"):
        trained.gate_export(tmp_path)
    (tmp_path / "export.json").write_text('{"version": 2}')
    with pytest.raises(InputError, match="cannot read"):
        trained.gate_export(tmp_path)


def test_the_script_of_an_int8_workspace_runs_in_floats(start, tmp_path):
    work = start(ROWS[:60])
    scripted.configure(work, "engine", 'dtype = "int8"')
    work.export("live", tmp_path / "out")
    script = runpy.run_path(str(tmp_path / "out/example.py"))["Pair"](tmp_path / "out")
    assert script.ask("dog 7")["content"] in scripted.KINDS
