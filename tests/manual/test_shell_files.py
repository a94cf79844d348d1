"""The shell examples that bring files or specialists from elsewhere."""

import runpy
from pathlib import Path

import pytest

from pawl import Workspace
from tests import scripted, servers
from tests.judges import judging
from tests.manual.conftest import ROWS, write_lines
from tests.manual.pages import ROOT, block
from tests.workspace import test_comparing as scores

pytestmark = pytest.mark.slow


def test_comparing_other_tools_scores(reader):
    results = [
        scores.result(test, column, column, provider={"id": ["small", "gpt"][column]})
        for test in "abcdef"
        for column in (0, 1)
    ]
    scores.promptfoo(Path("results.json"), results)
    scores.inspect(Path("old.eval"), "IIIIII")
    scores.inspect(Path("new.eval"), "CCCCCC")
    assert ["pass" in said.out for said in reader.follow(block("tasks.md", "compare"))] == [
        True
    ] * 3


def test_importing_traffic(inside):
    step = {"id": "g", "trace_id": "t", "type": "GENERATION", "input": "7", "output": "odd"}
    write_lines("observations.jsonl", [step])
    write_lines("scores.jsonl", [{"id": "s", "trace_id": "t", "name": "stars", "value": 5}])
    inside.follow(block("traffic.md", "observations.jsonl"))
    with Workspace() as workspace:
        assert workspace.traffic().liked == 1


def test_calibrating_a_judge(inside):
    def knows_parity(body):
        text = servers.question(body)
        asked = [int(part) for part in judging.parts(text).values() if part.isdigit()] or [0]
        return judging.by(lambda answer: answer.startswith(["even", "odd"][asked[0] % 2]))(text)

    server = servers.Server(knows_parity)
    with Path("pawl.toml").open("a") as config:
        config.write(f'[endpoints.grader]\nurl = "{server.url}"\nmodel = "judge"\n')
    Path("contract.toml").write_text("version = 1\n" + block("judges.md", "[judges.default]").text)
    try:
        assert "100" in inside.follow(block("judges.md", "judge calibrate"))[-1].out
    finally:
        server.close()


def test_a_specialist_goes_through_a_registry(reader, script):
    rows = [(f"my bank card {text}", label) for text, label in ROWS]
    script.answers |= dict(rows)
    scripted.write_csv(Path("their-banking.csv"), rows[:30])
    scripted.write_csv(Path("our-banking.csv"), rows[30:])
    scripted.write_csv(Path("ours.csv"), scripted.sorting_rows(40))
    Workspace.init("theirs", "their-banking.csv", specialist="banking", prompt="new.txt").close()
    Workspace.init("ours", "ours.csv").close()
    reader.stand_ins["/mnt/team/specialists"] = str(Path("registry").absolute())
    reader.follow(block("registry.md", "registry publish"))
    with Workspace("ours") as ours:
        assert ours.status().specialists == ("default", "banking")


def test_an_interface(reader, script):
    rows = runpy.run_path(str(ROOT / "examples/mixture/surfaces.py"))["rows"]
    write_lines("screens.jsonl", rows(12, (0, 1), 0))
    script.reply = lambda _: "title Sign in\nfield email\npassword PIN\nbutton Go"
    assert "createSurface" in reader.follow(block("genui.md", "pawl init"))[-1].out
