"""The command that runs the studies, with a stored result in place of each long run."""

import subprocess
import sys

import pytest

from benchmarks.evidence import __main__ as command
from benchmarks.evidence import conditions, results, tables


@pytest.fixture
def ran(tmp_path, monkeypatch):
    """The runs that were made. Each is made in this process, by the command that would start it."""
    (tmp_path / "data/snips").mkdir(parents=True)
    for name in ("train.jsonl", "test.jsonl", "tools.json"):
        (tmp_path / "data/snips" / name).write_text("[]")
    made = []

    def run(setting):
        made.append(setting.work.name)
        return results.seeds()[0]

    def start(words, **_):
        with monkeypatch.context() as child:
            child.setattr(sys, "argv", words[2:])
            command.main()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(command, "RUNS", dict.fromkeys(command.RUNS, run))
    monkeypatch.setattr(conditions, "_commit", lambda: "abc1234")
    monkeypatch.setattr(subprocess, "run", start)
    return made


@pytest.fixture
def studies(monkeypatch):
    def run(*words):
        monkeypatch.setattr(sys, "argv", ["evidence", *words])
        return command.main()

    return run


def test_it_makes_each_run_once_and_leaves_the_stored_results_alone(ran, studies, tmp_path):
    stored = {file: file.read_bytes() for file in results.KEPT.rglob("*.json")}
    assert studies("data", "work", "parts.whole", "parts.whole", "--test") == 0
    assert studies("data", "work", "parts.whole", "parts.no-audit", "--test") == 0
    assert ran == ["parts.whole", "parts.no-audit"]
    assert stored == {file: file.read_bytes() for file in results.KEPT.rglob("*.json")}
    [table] = tables.filled(tmp_path / "work/results")
    assert "| No audit | 75.6% (72.2 to 78.8) | +0.0 " in table


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--share", "0.5"], "share 1, not 0.5"),
        (["--test"], "test False, not True"),
        (["--reflector", "other"], "not 'other'"),
    ],
)
def test_a_folder_is_not_resumed_under_other_flags(ran, studies, capsys, flags, said):
    studies("data", "work", "parts.whole")
    with pytest.raises(SystemExit, match="2"):
        studies("data", "work", "parts", *flags)
    assert said in capsys.readouterr().err and ran == ["parts.whole"]
    assert studies("data", "work", "parts.whole", "--share", "1.0", "--jobs", "2") == 0


def test_nor_under_other_code_or_data(ran, studies, capsys, monkeypatch, tmp_path):
    studies("data", "work", "parts.whole")
    monkeypatch.setattr(conditions, "_commit", lambda: "def5678")
    (tmp_path / "data/snips/tools.json").write_text("[ ]")
    with pytest.raises(SystemExit, match="2"):
        studies("data", "work", "parts")
    assert "commit 'abc1234', not 'def5678', and data " in capsys.readouterr().err


def test_missing_data_is_named_before_anything_is_made(ran, studies, capsys, tmp_path):
    with pytest.raises(SystemExit, match="2"):
        studies("elsewhere", "work")
    assert "elsewhere has no snips/train.jsonl" in capsys.readouterr().err
    assert not (tmp_path / "work").exists()
