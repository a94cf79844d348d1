import textwrap

import pytest

from pawl import Workspace
from pawl.cli.verdict_text import as_markdown
from pawl.core.errors import InputError
from pawl.pipeline.pull_request import gate_change
from tests import scripted
from tests.app.conftest import KIND_OF
from tests.endpoint.repositories import git
from tests.scripted import clause
from tests.servers import Server, question

APP = """
    import json, urllib.request
    from pathlib import Path
    from stages.tidy import tidy

    def answer(input, base_url, prompts):
        body = {"model": "any", "messages": [
            {"role": "system", "content": prompts["sort"]}, {"role": "user", "content": input}]}
        with urllib.request.urlopen(base_url + "/chat/completions", json.dumps(body).encode()) as r:
            said = json.load(r)["choices"][0]["message"]["content"]
        return tidy(said) + Path("suffix.cfg").read_text() + Path(".env").read_text()
"""


def sorter(body):
    knows = "Sort" in body["messages"][0]["content"]
    return KIND_OF.get(question(body).split()[0], "thing") if knows else "thing"


@pytest.fixture
def gate(project, tmp_path, notes, monkeypatch):
    """Commits an application whose stage is installed from `src/`, and gates the working tree."""
    project(
        app=textwrap.dedent(APP), prompts__sort="Sort it.", src__stages__tidy="tidy = str.strip\n"
    )
    files = {"src/stages/__init__.py": "", "suffix.cfg": "", ".env": "", "README.md": ""}
    for name, text in (files | {".gitignore": ".env\n__pycache__\nrows.csv\n"}).items():
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path / "src")
    server, rows = (
        Server(sorter),
        scripted.write_csv(tmp_path / "rows.csv", scripted.sorting_rows(40)),
    )
    given = {"app": "app.py:answer", "prompts": "prompts", "endpoint": server.url, "model": "m"}
    with Workspace.init("bot", rows, **given) as workspace:
        workspace.write_regression()
    for command in (["init", "-b", "main"], ["add", "-A"], ["commit", "-m", "Add the bot"]):
        git(tmp_path, *command)

    def run(margin=0.2):
        return gate_change(tmp_path / "bot", "main", margin, notes)

    run.server = server
    yield run
    server.close()


def test_a_broken_stage_fails_and_the_comment_shows_its_source(gate, project):
    project(src__stages__tidy="def tidy(text):\n    return text[1:]\n")
    result = gate()
    assert "0.0% against 100.0%" in clause(result.verdict, "beats-baseline").reason
    comment = as_markdown(result.verdict, result.difference, result.broken)
    assert "@@ src/stages/tidy.py @@\n-tidy = str.strip\n+def tidy(text):" in comment
    assert "| fruit | fruit | ruit |" in comment


def test_a_deleted_module_is_missed_by_the_head_alone(gate, tmp_path):
    (tmp_path / "src/stages/tidy.py").unlink()
    result = gate()
    assert "0.0% against 100.0%" in clause(result.verdict, "beats-baseline").reason
    assert "no answer, crashed: ModuleNotFoundError" in as_markdown(
        result.verdict, (), result.broken
    )


def test_a_file_that_the_code_names_is_each_sides_own(gate, tmp_path, notes):
    (tmp_path / "README.md").write_text("News.")
    assert (gate().verdict.verdict, gate.server.bodies) == ("pass", [])
    assert "no part of the pair: README.md." in notes.text
    (tmp_path / "suffix.cfg").write_text("s and more")
    assert "0.0% against 100.0%" in clause(gate().verdict, "beats-baseline").reason


def test_a_prompt_is_read_from_whichever_file_was_edited(gate, project, tmp_path):
    project(prompts__sort="Sort it")
    result = gate(None)
    assert (result.verdict.verdict, result.difference) == (
        "pass",
        ["@@ sort @@", "-Sort it.", "+Sort it"],
    )
    (tmp_path / "bot/harness/prompts/sort.md").write_text("Guess.\n")
    with pytest.raises(InputError, match="edited both"):
        gate()
    project(prompts__sort="Sort it.")
    assert gate().verdict.verdict == "fail"
