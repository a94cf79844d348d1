"""The recipe in docs/guides/operating.md, on a workspace that is in use."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from pawl import Workspace
from pawl.core.messages import user
from pawl.serving.responses import Responses, ResponseTurn
from tests.scripted import parity_rows

pytestmark = pytest.mark.slow

PAGE = (Path(__file__).parents[2] / "docs/guides/operating.md").read_text(encoding="utf-8")
[RECIPE] = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def back_up(old, new, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["backup.py", str(old), str(new)])
    exec(RECIPE, {})


def test_a_copy_from_any_stage_finishes_the_generation(start, script, tmp_path, monkeypatch):
    script.answers = dict(rows := parity_rows(100))
    workspace, copies = start(rows), []
    ledger, responses = workspace._store._ledger, Responses(workspace._store.path)
    responses.put(ResponseTurn("resp_1", "", "", "", 0, (user("only in the log so far"),)))
    append = ledger.append

    def append_and_copy(kind, *arguments, **options):
        entry = append(kind, *arguments, **options)
        if kind != "generation":
            copies.append(tmp_path / f"copy{entry.seq}")
            back_up(workspace.path, copies[-1], monkeypatch)
        return entry

    monkeypatch.setattr(ledger, "append", append_and_copy)
    [row] = workspace.improve()
    responses.close()
    assert row.released and len(copies) > 10
    for copy in copies[::-3]:
        with Workspace(copy) as restored:
            assert restored.verify() == []
            [again] = restored.improve()
            assert (again.pair, again.released) == (row.pair, True)
            assert not restored.status().edited
        kept = Responses(copy / ".pawl")
        assert kept.get("resp_1")
        kept.close()


def test_a_writer_between_any_two_files_does_no_harm(start, script, tmp_path, monkeypatch):
    store = (workspace := start(parity_rows(40)))._store
    copystat, written = shutil.copystat, []

    def write_meanwhile(*arguments, **options):
        copystat(*arguments, **options)
        written.append(blob := store.put(f"blob {len(written)}".encode()))
        store._ledger.append("note", {}, blobs=[blob])

    monkeypatch.setattr(shutil, "copystat", write_meanwhile)
    back_up(workspace.path, tmp_path / "copy", monkeypatch)
    with Workspace(tmp_path / "copy") as restored:
        assert restored.verify() == []
        assert 0 < len(restored._store._ledger.entries("note")) < len(written)
