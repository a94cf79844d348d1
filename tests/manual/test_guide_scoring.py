"""The guide to scoring, typed as it stands."""

import json
import re
from pathlib import Path

import pytest

from pawl import Workspace
from pawl.tasks.checkers.table import CHECKERS
from tests import servers
from tests.judges import judging
from tests.manual.conftest import write_lines
from tests.manual.pages import block, spans

pytestmark = pytest.mark.slow

PAGE = "guides/scoring.md"


def test_every_checker_is_described():
    named = {span.split()[-1] for span in spans(PAGE)}
    assert {*CHECKERS} - named <= {"environment"}


def test_naming_a_checker(reader):
    reader.follow(block(PAGE, "--checker exact"))
    assert 'checker = "exact"' in Path("app/pawl.toml").read_text()


def test_a_checker_of_ones_own(reader, script):
    Path("checks.py").write_text(block(PAGE, "names_the_city").text)
    rows = [f"Trip {n},{['Oslo', 'Lima'][n % 2]},Go by train.\n" for n in range(10)]
    Path("trips.csv").write_text("input,city,answer\n" + "".join(rows))
    script.reply = lambda _: "Go to OSLO."
    with Workspace.init("app", "trips.csv", checker="checks.py:names_the_city") as workspace:
        assert workspace.eval("trips.csv").score == 0.5
    assert "It does not name the city." in reader.run("pawl", "-C", "app", "audit").out


def test_code_is_scored_by_its_tests(reader, script):
    row = json.loads(block(PAGE, "assert add").text)
    write_lines("code.jsonl", (row | {"prompt": f"{verb} them."} for verb in ("Add", "Sum", "Mix")))
    with Workspace.init("app", "code.jsonl") as workspace:
        script.reply = lambda p: row["code"].replace("+", "-" if "Mix" in str(p.messages) else "+")
        assert workspace.eval("code.jsonl").score == pytest.approx(2 / 3)


def test_calibrating_a_judge(inside, serve):
    def knows_parity(body):
        text = servers.question(body)
        asked = [int(part) for part in judging.parts(text).values() if part.isdigit()] or [0]
        return judging.by(lambda answer: answer.startswith(["even", "odd"][asked[0] % 2]))(text)

    with Path("pawl.toml").open("a") as config:
        config.write(f'[endpoints.grader]\nurl = "{serve(knows_parity).url}"\nmodel = "judge"\n')
    Path("contract.toml").write_text("version = 1\n" + block(PAGE, "[judges.default]").text)
    assert "100" in inside.follow(block(PAGE, "judge calibrate"))[-1].out
    assert Path("calibration.json").exists()


def test_learning_from_inputs_alone(inside):
    Path("requests.txt").write_text("".join(f"{n}\n" for n in range(2000, 2020)))
    example = block(PAGE, "pawl gap")
    table, key = re.search(r"# (\[signals\]) +(.*)", example.text).groups()
    inside.edits["contract.toml"] = lambda name: Path(name).write_text(
        f"version = 1\n{table}\n{key}"
    )
    assert "majority" in inside.follow(example)[-1].err
