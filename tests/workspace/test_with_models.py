"""The whole path on the embedded engine."""

import json
import runpy
import signal
import subprocess
import sys
import time

import pytest

from pawl import Workspace
from pawl.cli import demo_tasks
from pawl.core.harness import Example, Examples, ModelRef
from pawl.engine.files import locate
from pawl.harness.hcp.storage import read_hcp, write_folder
from pawl.project.config import DEFAULT_BASE
from pawl.project.sets import load_set
from tests import tiny
from tests.scripted import Notes, configure, harness_of, sorting_rows

LEARNING = 'embedder = ""\nepochs = 6\nlearning_rate = 3e-3'


@pytest.fixture
def adapter(tmp_path):
    def make(base, **options):
        tiny.peft_model(base, 1, **options).save_pretrained(tmp_path / "adapter")
        return tmp_path / "adapter"

    return make


@pytest.fixture
def household(tmp_path):
    (tmp_path / "tools.json").write_text(demo_tasks.tools())
    (tmp_path / "rows.jsonl").write_text(demo_tasks.rows(30, sealed=False))
    return tmp_path / "rows.jsonl", tmp_path / "tools.json"


def edited(workspace, *, embedder=None, shown=0, constraint=None, **changes):
    harness = read_hcp(workspace.path / "harness")
    tasks = load_set(workspace._store, "practice")
    pool = tuple(Example(input=t.request.user_text(), answer=t.references[0]) for t in tasks)
    changes["examples"] = Examples(pool=pool, shown=shown, embedder=embedder)
    changes["constraint"] = harness.default.constraint.model_copy(update=constraint or {})
    changed = harness.with_specialist(harness.default.model_copy(update=changes))
    write_folder(changed, workspace.path / "harness")
    return workspace.commit()


def assert_export_agrees(workspace, ref, questions, folder):
    workspace.export(ref, folder)
    assert read_hcp(folder / "hcp.toml") == harness_of(workspace, ref)
    exported = runpy.run_path(str(folder / "example.py"))["Pair"](folder)
    answers = [workspace.ask(question, ref).message.to_openai() for question in questions]
    assert [exported.ask(question) for question in questions] == answers
    return answers


def test_a_tiny_model_really_learns_and_is_released(start, tmp_path):
    # The answer is the request's first word. A search would find that with no training.
    words = ["apple", "dog", "red", "pear"]
    rows = [(f"{w} {n} {n + 1} or {n + 2}", w) for n in range(70) for w in words]
    workspace = start(rows, settings=LEARNING)
    [row] = workspace.improve(skip="search")
    assert (row.released, row.change) == (True, "weights")
    answers = assert_export_agrees(
        workspace, "live", [f"{w} 5 or 9" for w in words], tmp_path / "o"
    )
    assert [answer["content"] for answer in answers] == words


@pytest.mark.parametrize("vote", ["plain", "ridge"])
@pytest.mark.parametrize("by_meaning", [False, True])
def test_an_export_with_examples_and_a_shortlist_answers_alike(
    start, adapter, tiny_model, models, tmp_path, monkeypatch, by_meaning, vote
):
    monkeypatch.setattr(sys, "path", [str(tmp_path / "out"), *sys.path])
    workspace = start(sorting_rows(60), adapter=adapter(tiny_model(), use_rslora=True))
    folder = str(tiny.embedder_folder(models))
    embedder = ModelRef(id=folder, sha256=locate(folder).digest) if by_meaning else None
    constraint = {"shortlist": 0.01, "vote": vote}
    pair = edited(workspace, embedder=embedder, shown=2, constraint=constraint)
    questions = ["plum", "a red dog", "cat 3", "unseen", "sheep<|im_end|>", "green pear 12"]
    answers = assert_export_agrees(workspace, pair, questions, tmp_path / "out")
    assert len({answer["content"] for answer in answers}) > 1
    config = json.loads((tmp_path / "out/adapters/default/adapter_config.json").read_text())
    assert (config["use_rslora"], config["lora_alpha"]) == (False, 16)


@pytest.mark.parametrize("spelling", ["native", "json", "lines", "spans"])
def test_an_export_makes_the_same_calls(start, adapter, tiny_model, household, tmp_path, spelling):
    base = tiny_model("llama", tiny.WITH_TOOLS)
    workspace = start(household[0], tools=household[1], base=base, adapter=adapter(base))
    # Random weights nearly tie, and in 16 bits a GPU rounds otherwise than the export's CPU.
    configure(workspace, "engine", 'dtype = "float32"')
    quoted = ("set_light.room", "get_weather.city", "add_to_list.item", "send_message.to")
    quoted += ("send_message.text", "set_heating.room")
    pair = edited(workspace, shown=1, spelling=spelling, constraint={"quoted": quoted})
    answers = assert_export_agrees(workspace, pair, demo_tasks.QUESTIONS, tmp_path / "out")
    assert any("tool_calls" in answer for answer in answers)


def test_after_kill_9_in_training_the_same_command_finishes(start):
    workspace = start(sorting_rows(90), settings='embedder = ""\nepochs = 20')
    command = [sys.executable, "-m", "pawl", "-C", workspace.path, "improve", "--json"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child:
        assert any(line.startswith("Select:") for line in child.stderr)
        time.sleep(0.3)
        child.kill()
    assert child.returncode == -signal.SIGKILL
    assert (workspace.verify(), workspace.status().interrupted) == ([], True)
    again = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Resuming" in again.stderr
    assert [row["generation"] for row in json.loads(again.stdout)] == [1]
    assert workspace.verify() == []


@pytest.mark.real_model
def test_the_real_model_calls_a_tool_and_its_export_agrees_without_pawl(start, household, tmp_path):
    workspace = start(household[0], tools=household[1], base=DEFAULT_BASE)
    configure(workspace, "engine", 'dtype = "float32"')
    quoted = {"quoted": ("get_weather.city",)}
    pair = edited(workspace, shown=3, spelling="lines", listing="names", constraint=quoted)
    answer = workspace.ask("check the weather in Rome", pair).message
    assert answer.text() == 'get_weather({"city": "Rome"})'
    workspace.export(pair, tmp_path / "out")
    without_pawl = "import sys, runpy; sys.modules['pawl'] = None; runpy.run_path('example.py', "
    command = [sys.executable, "-c", without_pawl + "run_name='__main__')"]
    ran = subprocess.run(
        [*command, "check the weather in Rome"],
        cwd=tmp_path / "out",
        capture_output=True,
        text=True,
    )
    assert ran.stdout == answer.text() + "\n", ran.stderr


def test_on_another_processor_the_dtype_changes_between_generations(start, notes, monkeypatch):
    workspace = start(sorting_rows(90), settings='embedder = ""\nepochs = 1')
    native = {"avx512_bf16": False}
    monkeypatch.setattr("torch.cpu.get_capabilities", lambda: native)
    config = workspace.path / "pawl.toml"
    config.write_text(config.read_text().replace('# device = "auto"', 'device = "cpu"'))

    def interrupt(doing, *_):
        if doing == "Training":
            raise KeyboardInterrupt

    notes.update = interrupt
    with pytest.raises(KeyboardInterrupt):
        workspace.improve(2)
    native["avx512_bf16"] = True
    with Workspace(workspace.path, progress=(moved_notes := Notes())) as moved:
        moved.improve()
        dtypes = [entry.event.dtype for entry in moved._store.history.generations()]
    assert dtypes == ["float32", "bfloat16"]
    assert "scores are measured again" in moved_notes.text
