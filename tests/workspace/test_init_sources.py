import json
import re
import shutil
from pathlib import Path

import pytest

from pawl import Workspace
from pawl.core.errors import InputError
from pawl.project.sets import NAMES, load_set
from tests.scripted import harness_of

SHOP = Path(__file__).parents[2] / "examples" / "shop"


@pytest.fixture
def init(tmp_path, empty_model, script, notes, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(SHOP / "shop.py", tmp_path)
    opened = []

    def make(data=None, **options):
        opened.append(Workspace.init("work", data, base=empty_model, progress=notes, **options))
        return opened[-1]

    yield make
    for workspace in opened:
        workspace.close()


def seeds(workspace):
    return {name: [t.instance.seed for t in load_set(workspace._store, name)] for name in NAMES}


def test_an_environment_gives_three_sets_and_more_on_request(init):
    workspace = init(env="shop.py:Shop", draw=40)
    assert workspace.status().tasks == {"practice": 22, "dev": 6, "sealed": 12}
    assert 'environment = "../shop.py:Shop"' in (workspace.path / "pawl.toml").read_text()
    first = seeds(workspace)
    assert workspace.add_tasks(draw=20) == {"practice": 11, "dev": 3, "sealed": 6}
    now = seeds(workspace)
    assert all(set(first[name]) < set(now[name]) for name in NAMES)
    assert len({seed for name in NAMES for seed in now[name]}) == 60


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "file or from an environment"),
        ({"env": "shop.py:Shop", "data": "a.csv"}, "a.csv: The file cannot be read"),
        ({"env": "shop.py"}, "names no environment"),
        ({"env": "shop.py:Shop", "checker": "exact"}, "--checker does not go"),
        ({"env": "shop.py:Shop", "draw": 2}, "cannot be drawn"),
        ({"data": "a.csv", "draw": 9}, "--draw goes with"),
    ],
)
def test_flags_that_do_not_fit_are_refused_and_nothing_is_written(init, options, cause):
    with pytest.raises(InputError, match=cause):
        init(**options)
    assert not Path("work").exists()


def clerk(prompt):
    """Takes every request for a refund, and gives one wherever the runbook lets it."""
    text = "\n".join(message.content for message in prompt.messages)
    calls = "".join(re.findall("^call: .*", prompt.grammar, re.MULTILINE))
    if "load_skill" in calls:
        return "load_skill\nname: refund"
    for tool in ("get_order", "refund_order", "escalate"):
        if tool in calls:
            return f"{tool}\norder: {re.findall(r'order ([0-9]+)', text)[-1]}"
    return re.search('"(.*?)"', prompt.grammar)[1]


@pytest.mark.slow
def test_the_shipped_runbook_keeps_a_clerk_inside_the_policy(init, script):
    script.reply = clerk
    workspace = init(env="shop.py:Shop", draw=10)
    result = workspace.eval(ref=workspace.import_hcp(SHOP / "runbook" / "hcp.toml"), tasks=60)
    refunds = [t for t in result.tasks if t.difficulty < 4 and re.search("refund|back", t.input)]
    assert {task.score for task in refunds} == {1}
    made = {event.call.name for task in refunds for event in task.events if event.worked}
    assert made == {"load_skill", "get_order", "refund_order", "escalate"}
    assert any(event.outcome == "fault" for task in refunds for event in task.events)
    assert 0 < result.load_rate < 1 and result.following_rate == 1 and result.score < 1


@pytest.mark.slow
def test_a_file_with_tests_needs_no_flag(init, script, notes):
    words = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
    rows = [
        {"text": f"{word}?", "code": f"def f(): return {n}", "test_list": [f"assert f() == {n}"]}
        for n, word in enumerate(words)
    ]
    for row in rows[1:]:
        row["code"] = "import no_such_module\n" + row["code"]
    Path("a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    workspace = init("a.jsonl")
    assert workspace.status().checker == "tests"
    assert "fail their own tests" in notes.text and "tests:bubblewrap" in notes.text
    script.reply = lambda prompt: "```python\ndef f():\n    return 3\n```"
    assert workspace.eval("a.jsonl").score == 0.1


@pytest.mark.parametrize("checker", ["judge", "checks.py:short"])
def test_inputs_alone_will_do_for_a_checker_that_needs_no_reference(init, checker):
    Path("checks.py").write_text("def short(answer): return len(answer) < 9")
    Path("a.csv").write_text("prompt\nA poem\nA joke\nA tale\nSome riddle\n")
    workspace = init("a.csv", checker=checker)
    assert sum(workspace.status().tasks.values()) == 4
    assert harness_of(workspace).default.constraint.kind == "none"
    Path("b.txt").write_text("Name the rivers of Peru\n")
    assert workspace.add_tasks("b.txt", source="file") == {"practice": 0, "dev": 0, "sealed": 1}
    with pytest.raises(InputError, match="no environment"):
        workspace.add_tasks(draw=3)


@pytest.mark.slow
def test_python_tools_named_at_init_are_trusted(init, script):
    Path("tools.py").write_text('def now() -> str:\n    """The time."""\n    return "noon"\n')
    Path("a.csv").write_text("input,target\nTime?,It is noon\nDay?,A fine one\nYear?,The last\n")
    workspace = init("a.csv", tools="tools.py")
    call = '{"name": "now", "arguments": {}}'
    script.reply = lambda p: p.messages[-1].content if "noon" in p.messages[-1].content else call
    assert "noon" in workspace.ask("Time?").message.content
