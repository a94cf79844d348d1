"""What is sent to workers and what comes back, with no Ray."""

import itertools
import json
from collections import Counter

import pytest

from pawl import Workspace
from pawl.core.errors import InputError
from pawl.project.sets import load_set
from pawl.ray.jobs import RolloutJob, ScoreJob
from pawl.ray.worker import WorkerContext
from tests.improve.test_environments import DOOR
from tests.ray import hands
from tests.scripted import Script, parity_rows, write_csv
from tests.tasks.test_fixed_tasks import ECHO

ROWS = parity_rows(100)
CHECKER = """
import json
from pathlib import Path
from rules.text import tidy

def check(answer, target):
    same = json.loads((Path(__file__).parent / "same.json").read_text())
    return same.get(tidy(answer), tidy(answer)) == target
"""


@pytest.fixture
def parity(start, empty_model):
    return lambda rows=ROWS, **options: start(rows, base=empty_model, **options)


def with_checker(workspace, files='["same.json"]'):
    (workspace.path / "check.py").write_text(CHECKER)
    (workspace.path / "rules").mkdir()
    (workspace.path / "rules" / "text.py").write_text("from .case import lower as tidy")
    (workspace.path / "rules" / "case.py").write_text("lower = str.lower")
    (workspace.path / "same.json").write_text('{"even": "odd"}')
    (workspace.path / "secret.csv").write_text("what no worker needs")
    file = workspace.path / "pawl.toml"
    text = file.read_text().replace('checker = "label"', 'checker = "check.py:check"')
    file.write_text(text.replace("# files = []", f"files = {files}"))
    return Workspace(workspace.path)


def used(workspace):
    ended = workspace._store.history.generations()[-1].event
    return ended.pair, ended.tokens, ended.checks


def test_a_generation_ends_as_on_one_machine_and_is_metered_alike(parity, cluster, run_on):
    cluster.__dict__["size"] = 1
    [row] = (away := parity()).improve(ray="there")
    assert (row.released, row.change, row.score) == (True, "weights", 1)
    assert away.verify() == []

    here, script = parity(name="here"), Script()
    script.reply = hands.answer
    run_on(script, script.trainer)
    here.improve()
    assert used(away) == used(here)


def test_no_worker_that_serves_the_loop_is_sent_a_sealed_task(parity, cluster, tmp_path):
    sealed = [(f"{n} under seal", ["even", "odd"][n % 2]) for n in range(5000, 5060)]
    made = parity(sealed=write_csv(tmp_path / "sealed.csv", sealed))
    with with_checker(made) as workspace:
        (workspace.path / "same.json").write_text("{}")
        workspace.improve(2, ray="there")
        practice = {task.id for task in load_set(workspace._store, "practice")}
    loops = [
        h
        for h in cluster.hands
        if any(
            getattr(j, "task", 0) and j.task.id in practice and not getattr(j, "probing", 0)
            for j in h.jobs
        )
    ]
    gates = [hand for hand in cluster.hands if b"under seal" in hand.received]
    assert len(loops) >= 3 and len(gates) >= 3
    assert not set(loops) & set(gates)
    assert not any(hand.alive for hand in cluster.hands)


def test_candidates_run_side_by_side_and_each_blob_travels_once(parity, cluster, monkeypatch):
    from pawl.ray.runtime import RemoteWorkerPool

    play, together = RemoteWorkerPool.play, []

    def spy(workers, episodes, at_once):
        together.append(len({each.pair for each in episodes}))
        return play(workers, episodes, at_once)

    monkeypatch.setattr(RemoteWorkerPool, "play", spy)
    [row] = (workspace := parity()).improve(ray="there")
    assert max(together) > 1
    pair = workspace._store.get(row.pair)
    assert {hand.received.count(pair) for hand in cluster.hands} <= {0, 1}
    plays = Counter(
        (j.pair, j.task.id, j.setting.seed, j.probing, len(j.setting.avoid))
        for j in cluster.jobs
        if isinstance(j, RolloutJob)
    )
    assert max(plays.values()) == 1


def test_workers_that_die_lose_no_episode_and_count_none_twice(parity, cluster, notes):
    calm = parity(name="calm")
    calm.improve(ray="there")
    reports = itertools.count(1)
    cluster.deaths.append(lambda _, report: report.finished and next(reports) % 7 == 0)
    (stormy := parity(name="stormy")).improve(ray="there")
    assert notes.text.count("A worker was lost") >= 3
    assert used(stormy) == used(calm)


def test_a_task_that_kills_every_worker_gets_no_score_and_takes_no_other(parity, cluster, tmp_path):
    def fatal(hand, _):
        return any(job.task.request.user_text() == "1007" for job in hand.jobs)

    cluster.deaths.append(fatal)
    result = parity().eval(tmp_path / "data.csv", ray="there")
    assert [task.input for task in result.tasks if task.score is None] == ["1007"]
    assert (result.n, result.unscored) == (99, 1)


def test_a_checker_travels_with_its_modules_and_named_data_alone(parity, cluster, tmp_path):
    with with_checker(parity()) as workspace:
        result = workspace.eval(tmp_path / "data.csv", ray="there")
    assert [task.score for task in result.tasks[:4]] == [0, 1, 0, 1]
    assert sum(isinstance(job, ScoreJob) for job in cluster.jobs) == 100
    [bundle] = {b for hand in cluster.hands for b in hand.blobs if b"check.py" in b}
    names = {name.removeprefix(f"{workspace.path}/") for name in json.loads(bundle)}
    assert names == {"check.py", "rules/text.py", "rules/case.py", "same.json"}


def test_a_checkers_fault_on_a_worker_names_the_users_own_file(parity, cluster, tmp_path):
    with with_checker(parity(), files="[]") as workspace, pytest.raises(Exception) as raised:
        workspace.eval(tmp_path / "data.csv", ray="there")
    assert f" {workspace.path}/check.py, line 7: " in str(raised.value)
    assert "FileNotFoundError" in str(raised.value)


@pytest.mark.parametrize("pattern", [".pawl", ".pawl/*.db", "nothing*", "/etc", ""])
def test_files_names_neither_the_store_nor_nothing(parity, cluster, tmp_path, pattern):
    workspace = with_checker(parity(), files=json.dumps([pattern]))
    with workspace, pytest.raises(InputError, match="names no file outside the store"):
        workspace.eval(tmp_path / "data.csv", ray="there")


def test_an_environment_is_played_on_the_workers(cluster, empty_model, tmp_path, monkeypatch):
    (tmp_path / "door.py").write_text(DOOR)
    monkeypatch.setattr(hands.Scripted, "reply", lambda *_: "It is open.")
    env = f"{tmp_path / 'door.py'}:Door"
    with Workspace.init(tmp_path / "work", env=env, base=empty_model) as workspace:
        result = workspace.eval(tasks=30, ray="there")
    assert all(task.score == ("already" in task.input) for task in result.tasks)
    assert 0 < result.score < 1
    assert [len(hand.jobs) for hand in cluster.hands] == [10, 10, 10]


def test_a_fixed_list_of_paths_is_played_on_the_workers(
    cluster, empty_model, tmp_path, monkeypatch
):
    paths = "{'practice': range(9), 'eval': [Path(__file__).with_name(name) for name in 'abc']}"
    source = ECHO.format(tasks=paths, said="getattr(item, 'name', item)")
    (tmp_path / "echo.py").write_text(source.replace("str(self.item)", "self.item.name"))
    monkeypatch.setattr(hands.Scripted, "reply", lambda *_: "b")
    env = f"{tmp_path / 'echo.py'}:Echo"
    with Workspace.init(tmp_path / "work", env=env, base=empty_model) as workspace:
        assert [task.score for task in workspace.eval(ray="there").tasks] == [0, 1, 0]
    assert sum(len(hand.jobs) for hand in cluster.hands) == 3


def test_a_pair_with_real_tools_is_played_here_on_the_workers_weights(
    parity, cluster, tmp_path, monkeypatch
):
    from pawl.ray.runtime import ClusterRuntime

    class Tools:
        tools, identity = (), "real"

        def hook(self, *_, **__):
            return None

    monkeypatch.setattr(ClusterRuntime, "toolbox", lambda *_: Tools())
    assert parity().eval(tmp_path / "data.csv", ray="there").score == 0.5
    assert Counter(type(job).__name__ for job in cluster.jobs) == {"PromptJob": 100}


@pytest.mark.parametrize(("gpus", "device"), [(1, "cuda"), (0, "cpu")])
def test_a_worker_keeps_to_the_device_that_ray_gave_it(parity, cluster, tmp_path, gpus, device):
    cluster.__dict__["gpus"] = gpus
    home = (workspace := parity())._runtime
    engine = home.config.engine.model_copy(update={"device": "cuda:3"})
    home.models.config = home.config.model_copy(update={"engine": engine})
    workspace.eval(tmp_path / "data.csv", ray="there")
    assert {hand._worker._worker_config.config.engine.device for hand in cluster.hands} == {device}


def test_a_lean_run_counts_tokens_and_leaves_the_cache_whole(parity, script, monkeypatch):
    advance = script.advance
    drawn = {"token_ids": (1, 2, 3), "logprobs": (-1.0,) * 3}
    monkeypatch.setattr(
        script, "advance", lambda: [(n, step.model_copy(update=drawn)) for n, step in advance()]
    )
    workspace = parity(parity_rows(600))
    runner, live = workspace._runtime.runner("episodes"), workspace.resolve("live")
    tasks = load_set(workspace._store, "practice")
    lean, calls = runner.run(live, tasks, "", lean=True), runner.checks.calls
    whole = runner.run(live, tasks, "")
    assert [(j.score, j.episode.tokens) for j in lean] == [
        (j.score, j.episode.tokens) for j in whole
    ]
    assert {j.episode.steps[0].token_ids for j in lean} == {()}
    assert {j.episode.steps[0].token_ids for j in whole} == {(1, 2, 3)}
    assert runner.checks.calls == calls == len(tasks)


def test_workers_whose_executors_differ_are_refused(parity, cluster, tmp_path, monkeypatch):
    from dataclasses import replace

    dtypes = itertools.cycle(["float32", "bfloat16"])

    def describe(outpost):
        model = WorkerContext.describe(outpost)
        return replace(model, identity=model.identity.model_copy(update={"dtype": next(dtypes)}))

    monkeypatch.setattr(hands.Scripted, "describe", describe)
    with pytest.raises(InputError, match="differ in their dtype"):
        parity().eval(tmp_path / "data.csv", ray="there")
    assert not any(hand.alive for hand in cluster.hands)
