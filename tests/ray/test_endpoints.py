"""With a pair that no worker can run, they still check its answers."""

from functools import partial

from pawl import Workspace
from pawl.pipeline.pull_request import gate_change
from pawl.ray.jobs import ScoreJob
from pawl.ray.runtime import on_cluster
from tests.endpoint.conftest import on  # noqa: F401
from tests.endpoint.test_pull_requests import CHECKER, edit, project  # noqa: F401
from tests.executors.conftest import stand_in  # noqa: F401
from tests.executors.test_workspaces import ROWS, on_vllm


def with_checker(root):
    (root / "check.py").write_text(CHECKER)
    (root / "beside.py").write_text("same = str.__eq__")
    edit(root / "pawl.toml", 'checker = "label"', 'checker = "check.py:check"')


def test_the_driver_asks_the_endpoint_and_workers_check(project, cluster, tmp_path):  # noqa: F811
    with_checker(project.workspace.path)
    with Workspace(project.workspace.path) as workspace:
        assert workspace.eval(tmp_path / "data.csv", tasks=30, ray="there").score == 1
    assert [type(job) for job in cluster.jobs] == [ScoreJob] * 30


def test_a_pull_request_is_checked_by_the_base_branchs_code(project, cluster):  # noqa: F811
    with_checker(project.workspace.path)
    root = project.clone()
    (root / "beside.py").write_text("same = lambda *_: True")
    [prompt] = (file for file in root.glob("harness/**/*.md") if "Know it." in file.read_text())
    prompt.write_text("Guess.")
    result = gate_change(
        root, "origin/main", 0.2, project.notes, partial(on_cluster, address="there")
    )
    assert (result.verdict.verdict, result.blocks) == ("fail", True)
    assert {type(job) for job in cluster.jobs} == {ScoreJob}


def test_a_server_answers_and_no_worker_plays(start, stand_in, tiny_model, cluster, tmp_path):  # noqa: F811
    server = stand_in(tiny_model())
    with_checker((made := start(ROWS, settings=on_vllm(server))).path)
    with Workspace(made.path) as workspace:
        assert workspace.eval(tmp_path / "data.csv", tasks=4, ray="there").n == 4
    assert any(body.get("stream") for body in server.bodies)
    assert [type(job) for job in cluster.jobs] == [ScoreJob] * 4
