"""The page on a user's own application, as a reader follows it."""

from pathlib import Path

import pytest

from tests.manual.pages import block

pytestmark = pytest.mark.slow


def test_from_a_function_to_exported_prompts(reader, script, monkeypatch):
    def knows_once_trained(prompt):
        return script.answers.get(prompt.messages[-1].content, "odd") if prompt.adapter else "odd"

    script.reply = knows_once_trained
    # The script's adapter is no real one, and its base has no weights to write.
    monkeypatch.setattr("pawl.export.folder._write", lambda *_: "")
    Path("app.py").write_text(block("applications.md", "def answer").text)
    Path("prompts").mkdir()
    Path("prompts/sort.txt").write_text("Sort it.")
    said = reader.follow(block("applications.md", "pawl init"))
    assert "request: Where is my card?" in said[1].err and "Released" in said[2].err
    assert Path("released/prompts/sort.txt").read_text() == "Sort it."
    Path("app.py").write_text(Path("app.py").read_text().replace(".strip()", ".lower()"))
    assert "Candidate" in reader.follow(block("applications.md", "sorter commit"))[0].out
