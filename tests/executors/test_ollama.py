"""An export for Ollama, in a real Ollama."""

import re
import subprocess
import sys
from contextlib import closing
from urllib.error import HTTPError

import gguf
import pytest

from pawl.core.errors import InputError
from pawl.core.executors import Prompt
from pawl.core.harness import Sampling
from pawl.core.messages import Message, assistant, user
from pawl.engine import gguf_writer, peft_layout
from pawl.engine.chat import ChatTokenizer
from pawl.engine.engine import Engine
from pawl.engine.files import locate
from pawl.engine.settings import EngineSettings
from tests import scripted
from tests.executors.rigs import Ollama, family_base, needs_ollama, random_adapter, run

pytestmark = pytest.mark.slow
PROMPT = 'Sort "it" """ {{ .System }} \\ \u00a0\u200d\x7f 水果 🍎\n# tools\nnow'


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    with closing(Ollama(tmp_path_factory.mktemp("ollama"))) as server:
        yield server


@pytest.fixture
def exported(start, tmp_path):
    def export(family, template):
        base = family_base(tmp_path / "base", family, template)
        peft_layout.write_adapter(random_adapter(base, 1), tmp_path / "adapter")
        (prompt := tmp_path / "prompt.md").write_text(PROMPT)
        rows = scripted.sorting_rows(60)
        work = start(rows, base=base, prompt=prompt, adapter=tmp_path / "adapter")
        work.export("live", tmp_path / "out", to="ollama")
        return tmp_path / "out"

    return export


@needs_ollama
@pytest.mark.parametrize(
    ("family", "template"),
    [
        ("qwen3", "qwen3"),
        ("qwen3.5", "qwen3.5"),
        ("llama3", "llama3.1"),
        ("mistral", "mistral-nemo"),
        ("granite4", "granite4"),
    ],
)
def test_it_writes_the_same_prompt_and_computes_what_the_engine_does(
    family, template, exported, ollama, store, tmp_path
):
    ollama.create(exported(family, template) / "Modelfile")
    chat, own = ChatTokenizer(tmp_path / "base", 0), Message(role="system", content=PROMPT)
    talk = [user("red"), assistant("colour"), user("dog"), assistant("animal"), user("plum")]
    caller = Message(role="system", content="please")
    both = Message(role="system", content=f"{PROMPT}\n\nplease")
    for sent, meant in [
        *((talk[:n], [own, *talk[:n]]) for n in (1, 3, 5)),
        ([caller, *talk[:3]], [both, *talk[:3]]),
    ]:
        said = ollama.chat([m.to_openai() for m in sent], _debug_render_only=True)
        assert said["_debug_info"]["rendered_template"] == chat.render(meant, (), True)

    engine = Engine(locate(str(tmp_path / "base")), store, EngineSettings(dtype="float32"))
    adapter = store.put_adapter(peft_layout.read_adapter(tmp_path / "adapter"))
    sampling = Sampling(temperature=0, max_tokens=3)
    [right] = run(engine, Prompt((own, talk[0]), sampling, adapter=adapter))
    said = ollama.chat([talk[0].to_openai()], {"num_predict": 3}, logprobs=True)
    assert said["prompt_eval_count"] == right.prompt_tokens
    assert [t["logprob"] for t in said["logprobs"]] == pytest.approx(right.logprobs, abs=0.01)


@needs_ollama
def test_a_tool_s_result_is_refused_and_not_left_out(exported, ollama):
    ollama.create(exported("qwen3", "qwen3") / "Modelfile")
    talk = [user("red"), assistant("a call"), Message(role="tool", content="7", call_id="a")]
    with pytest.raises(HTTPError) as refusal:
        ollama.chat([m.to_openai() for m in talk], _debug_render_only=True)
    with refusal.value as answer:
        assert b"Send the result in a message of the user" in answer.read()


def test_it_has_no_adapter_and_no_other_template_for_ollama_to_prefer(exported):
    folder = exported("qwen3", "qwen3")
    assert "ADAPTER" not in (folder / "Modelfile").read_text()
    fields = gguf.GGUFReader(folder / "models/default.gguf").fields
    assert "tokenizer.ggml.tokens" in fields and "tokenizer.chat_template" not in fields


def test_a_base_that_cannot_be_written_is_refused(exported, tmp_path):
    with pytest.raises(InputError, match=r"(?s)no GGUF of a Granite with Mamba.*--to merged"):
        exported("granite4-hybrid", "granite4")
    assert not (tmp_path / "out").exists()


def test_for_a_base_that_llama_cpp_must_convert_the_printed_command_drops_the_template(
    exported, tiny_model
):
    folder = exported("gemma3", "gemma3")
    assert (folder / "models/default/model.safetensors").is_file()
    gguf_writer.write_base(tiny_model(), folder / "converted.gguf")  # In place of the converter.
    [command] = re.findall(r"gguf-new-metadata (.*)", (folder / "README.md").read_text())
    words = [sys.executable, "-m", "gguf.scripts.gguf_new_metadata", *command.split()]
    subprocess.run(words, cwd=folder, check=True, capture_output=True)
    assert "tokenizer.chat_template" not in gguf.GGUFReader(folder / "models/default.gguf").fields
