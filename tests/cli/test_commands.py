import json
import subprocess
import sys

import pytest

from pawl.cli import demo_tasks
from pawl.cli.main import main
from tests.scripted import parity_rows, write_csv

ROWS = parity_rows(200)


@pytest.fixture
def pawl(capsys, tmp_path, monkeypatch):
    """Runs a command, checks its exit code, and gives what it printed: as JSON if asked for."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, exits=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert ended.value.code == exits, err
        return err if exits == 2 else json.loads(out) if "--json" in arguments else out

    return run


@pytest.fixture
def work(start, script, monkeypatch, pawl):
    script.answers = dict(ROWS)
    monkeypatch.chdir(path := start(ROWS).path)
    return path


def test_init_and_the_folder_option(pawl, tmp_path, tiny_model):
    data = write_csv(tmp_path / "rows.csv", ROWS)
    made = pawl("init", "new", "--data", data, "--base", tiny_model(), "--json")
    assert (made["checker"], sum(made["tasks"].values())) == ("label", 200)
    assert pawl("--json", "-C", "new", "log") == pawl("log", "-C", "new", "--json")
    assert pawl("-C", "new", "status", "--json")["live"] == made["pair"]


@pytest.mark.slow
def test_improve_log_eval_and_rollback(pawl, work):
    pawl("improve")
    g0, g1 = pawl("log", "--json")
    assert (g0["generation"], g1["verdict"], g1["released"]) == (0, "pass", True)
    assert "adapter default: none ->" in pawl("diff", "g0", "g1")
    assert "beats-harness-only" in pawl("show")
    assert pawl("ask", "1001") == "odd\n"
    scores = [pawl("eval", ref, "--data", "../data.csv", "--json") for ref in ("g0", "live")]
    assert [(s["n"], s["score"]) for s in scores] == [(200, 0.5), (200, 1)]
    assert pawl("rollback", "--json") == {"pair": g0["pair"]}
    assert "no earlier release" in pawl("rollback", exits=2)
    assert pawl("rollback", g1["pair"][:8], "--json") == {"pair": g1["pair"]}
    assert pawl("verify", "--json") == {"ok": True, "problems": []}


@pytest.mark.slow
def test_an_edit_goes_live_only_through_the_gate(pawl, work):
    (work / "harness" / "prompt.md").write_text("Know it.\n")
    assert "+Know it." in pawl("diff")
    pair = pawl("commit", "--json")["pair"]
    assert "never been live" in pawl("rollback", pair, exits=2)
    assert pawl("gate", pair, "--json")["verdict"] == "pass"
    assert pawl("status", "--json")["live"] != pair
    assert pawl("gate", "g0", "--against", pair, "--json", exits=1)["verdict"] == "fail"
    assert pawl("gate", "live", "--json", exits=3)["clauses"][0]["verdict"] == "inconclusive"
    pawl("release", pair)
    assert pawl("status", "--json")["live"] == pair
    pawl("release", "g0", exits=1)
    assert pawl("status", "--json")["live"] == pair


def test_verify_finds_an_altered_pair(pawl, work):
    pair = pawl("status", "--json")["live"]
    blob = work / ".pawl" / "blobs" / pair[:2] / pair[2:]
    blob.chmod(0o600)
    blob.write_text("{}")
    assert pair[2:12] in pawl("verify", exits=1)


def test_a_models_text_cannot_drive_the_terminal(pawl, work):
    (work / "harness" / "labels.txt").write_text("\x1b[2J[red]x\n")
    assert pawl("ask", "1", "--ref", pawl("commit", "--json")["pair"]) == "\\u001b[2J[red]x\n"


def test_compare(pawl, tmp_path):
    for name, score in (("low", 0), ("high", 1)):
        (tmp_path / f"{name}.csv").write_text(
            "id,score\n" + "".join(f"t{n},{score}\n" for n in range(8))
        )
    assert pawl("compare", "low.csv", "high.csv", "--json")["p_value"] == 2**-8
    pawl("compare", "high.csv", "low.csv", exits=1)
    pawl("compare", "low.csv", "low.csv", exits=3)
    assert "under 40.0 points" in pawl("compare", "low.csv", "low.csv", "--no-worse-than", "0.4")
    (tmp_path / "few.csv").write_text("id,score\nt0,1\n")
    assert "t1, t2" in pawl("compare", "low.csv", "few.csv", exits=2)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["show", "g7"], "no pair 'g7'"),
        (["-C", "..", "log"], "no workspace"),
        (["improve", "--budget", "soon"], "not a budget"),
        (["improve", "--generations", "0"], "1 or more"),
        (["eval", "--data", "missing.csv"], "missing.csv"),
        (["export", "live", "harness"], "workspace's own"),
        (["ask", " "], "nothing to ask"),
        (["nonsense"], "No such command"),
    ],
)
def test_bad_usage_exits_2_with_its_cause(pawl, work, arguments, cause):
    assert cause in pawl(*arguments, exits=2)


@pytest.mark.parametrize("command", ["--help", "log", "status"])
@pytest.mark.slow
def test_looking_does_not_import_torch(work, command):
    ran = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "pawl", command], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert ran.returncode == 0
    assert "typer" in imported
    assert not imported & {"torch", "transformers", "scipy"}


def test_the_demos_sealed_requests_are_unlike_its_practice_ones():
    def values(rows):
        answers = (json.loads(row)["messages"][1] for row in rows.splitlines())
        calls = (call for answer in answers for call in answer["tool_calls"])
        return {v for call in calls for v in json.loads(call["function"]["arguments"]).values()}

    practice, sealed = demo_tasks.rows(480, sealed=False), demo_tasks.rows(100, sealed=True)
    assert values(practice) & values(sealed) == {"on", "off"}


def test_help_loads_no_records():
    """pydantic would double the time that `--help` takes."""
    code = "import sys, pawl.cli.main; sys.exit('pydantic' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
