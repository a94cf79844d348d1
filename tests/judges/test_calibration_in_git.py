"""A pull request's checkout has no store, and reuses the calibration that was committed."""

import pytest

from pawl.core.errors import InputError
from pawl.pipeline.pull_request import gate_change
from tests.endpoint.repositories import git
from tests.judges.test_judged_releases import write_cases
from tests.scripted import clause
from tests.servers import completion, question

pytestmark = pytest.mark.slow


def test_a_calibration_is_reused_until_the_judge_changes(hosted, notes, careful, tmp_path):
    work = hosted(rows=40, checker="exact", prompt=careful)
    work.calibrate(cases=write_cases(tmp_path / "cases.csv", [f"q{n}" for n in range(30)]))
    work.write_regression()
    git(work.path, "init", "-b", "main")
    git(work.path, "add", "-A")
    git(work.path, "commit", "-m", "Add the workspace")
    git(tmp_path, "clone", work.path.as_uri(), "clone")
    root = tmp_path / "clone"
    [prompt] = (file for file in root.glob("harness/**/*.md") if "Take care." in file.read_text())
    prompt.write_text("Take more care.")

    def judge():
        notes.text = ""
        work.judge.bodies.clear()
        return clause(gate_change(root, "HEAD", 0.5, notes).verdict, "judge")

    def committed(name, old, new):
        (root / name).write_text((root / name).read_text().replace(old, new))
        git(root, "commit", "-m", "Edit it", name)

    assert judge().verdict == "pass"
    assert f"Sent {12 + 8} requests to grader" in notes.text
    assert len(work.judge.bodies) == 12 + 8

    same = work.judge.answer
    work.judge.answer = lambda body: completion(f"So: {question(body)}", model="grader")
    assert "pawl judge calibrate" in judge().reason
    work.judge.answer = same

    # The pull request's own copy is not read.
    (root / "calibration.json").write_text("{}")
    committed("contract.toml", "Be correct.", "Be kind.")
    assert "pawl judge calibrate" in judge().reason
    committed("calibration.json", "{}", "[]")
    with pytest.raises(InputError, match=r"HEAD:calibration\.json"):
        judge()
