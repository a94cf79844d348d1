"""The guide to operating, typed as it stands. tests/ray/ has the clusters, and more on backups."""

import runpy
import sys
from pathlib import Path

import pytest

from pawl import Workspace
from tests import scripted
from tests.manual.conftest import ROWS
from tests.manual.pages import block

pytestmark = pytest.mark.slow

PAGE = "guides/operating.md"


def test_a_generation_runs_beside_the_server(reader, tiny_model):
    reader.run("pawl", "init", "app", "--data", "tickets.csv", "--base", str(tiny_model()))
    reader.run("cd", "app")
    reader.follow(block(PAGE, "from cron"))
    with Workspace() as workspace:
        assert workspace.resolve("live") == workspace.resolve("g1") != workspace.resolve("g0")
    assert reader.http.get("/health").status_code == 200
    assert "pawl_live_fault 0" in reader.http.get("/metrics").text


def test_a_backup_is_whole(reader, monkeypatch):
    reader.run("pawl", "init", "app", "--data", "tickets.csv")
    Path("backup.py").write_text(block(PAGE, "sqlite3").text)
    (_, *arguments), verify = block(PAGE, "python backup.py").commands()
    monkeypatch.setattr(sys, "argv", arguments)
    monkeypatch.setattr("os.umask", lambda _: 0)  # It would outlast the test.
    runpy.run_path(arguments[0])
    assert "whole" in reader.run(*verify).out


def test_erasing(inside):
    inside.run("pawl", "memory", "add", "ada", "My dog is called Biscuit.")
    scripted.write_csv(Path("rows.csv"), ROWS[:3])
    inside.types("y\n" * 2)
    inside.follow(block(PAGE, "pawl forget"))
    with Workspace() as workspace:
        assert (workspace.memory(), sum(workspace.status().tasks.values())) == ({}, 97)
