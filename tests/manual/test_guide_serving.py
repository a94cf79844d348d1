"""The guide to serving, typed as it stands.

The example of an application is run in tests/serving/test_applications.py, and the quantised
export in tests/executors/test_exports.py.
"""

from pathlib import Path

import pytest

from pawl import Workspace
from tests import scripted
from tests.manual.conftest import write_lines
from tests.manual.pages import block
from tests.personal import test_personal_adapters as personal

pytestmark = pytest.mark.slow

PAGE = "guides/serving.md"


def test_serving_with_feedback_a_canary_and_keys(inside):
    inside.run("pawl", "commit", "--prompt", "new.txt")
    inside.follow(block(PAGE, "pawl serve    #"))
    [answered] = inside.follow(block(PAGE, "import OpenAI"))
    assert answered.out.splitlines()[-1] == "even"

    inside.stand_ins |= {"chatcmpl-4f1c...": inside.ask("1001"), "card_declined": "odd"}
    _, listed, approved, _ = inside.follow(block(PAGE, "curl"))
    assert "corrected to: odd" in listed.out and "Approved: 2." in approved.out
    with Workspace() as workspace:
        assert (workspace.traffic().liked, workspace.traffic().corrected) == (1, 1)

    assert "10%" in inside.follow(block(PAGE, "canary start"))[-1].out
    assert "backend" in inside.follow(block(PAGE, "keys add"))[-1].out
    assert inside.http.get("/v1/models").status_code == 401


def test_importing_traffic(inside):
    step = {"id": "g", "trace_id": "t", "type": "GENERATION", "input": "7", "output": "odd"}
    write_lines("observations.jsonl", [step])
    write_lines("scores.jsonl", [{"id": "s", "trace_id": "t", "name": "stars", "value": 5}])
    inside.follow(block(PAGE, "observations.jsonl"))
    with Workspace() as workspace:
        assert workspace.traffic().liked == 1


def test_the_server_that_learns_answers(inside):
    inside.follow(block(PAGE, "--learn"))
    assert inside.ask("1001").startswith("chatcmpl-")
    updates = inside.http.get("/v1/learning").json()["updates"]
    assert "off" not in (updates["fast"], updates["slow"])


def test_a_personal_adapter_answers_its_user(reader, script, run_on):
    run_on(script, (pupil := personal.Pupil(script)).trainer)
    scripted.write_csv(Path("squares.csv"), personal.ROWS)
    with Workspace.init("app", "squares.csv") as pupil.store:
        reader.run("cd", "app")
        assert "Biscuit" in reader.follow(block(PAGE, "personal train"))[-1].out


def test_exporting(reader, tiny_model):
    reader.run("pawl", "init", "app", "--data", "tickets.csv", "--base", str(tiny_model()))
    reader.run("cd", "app")
    reader.follow(block(PAGE, "--to peft"))
    assert {"README.md", "example.py", "hcp.toml"} <= {file.name for file in Path("out").iterdir()}
