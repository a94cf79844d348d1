import shutil

import pytest

from pawl.core.errors import InputError
from pawl.pipeline.pull_request import gate_change
from pawl.pipeline.regression import read_regression
from pawl.project import sets
from tests import scripted
from tests.endpoint.repositories import git
from tests.servers import question

ROWS = list(scripted.sorting_rows(400))
CHECKER = "from beside import same\n\ndef check(answer, target):\n    return same(answer, target)\n"


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def sorter(body):
    knows = body["messages"][0]["content"].startswith("Know it.")
    return dict(ROWS).get(question(body), "probe") if knows else "fruit"


class Project:
    """A repository whose workspace is the subfolder `apps/bot`."""

    def __init__(self, folder, server, workspace, notes):
        self.origin, self.server, self.workspace, self.notes = folder, server, workspace, notes

    def clone(self, *options):
        git(self.origin, "add", "-A")
        git(self.origin, "commit", "-m", "Add the workspace")
        git(self.origin.parent, "clone", *options, self.origin.as_uri(), "clone")
        self.root = self.origin.parent / "clone" / "apps" / "bot"
        return self.root

    def gate(self, prompt=None, margin=0.2, revision="origin/main"):
        if prompt is not None:
            [file] = (f for f in self.root.glob("harness/**/*.md") if "Know it." in f.read_text())
            file.write_text(prompt)
        return gate_change(self.root, revision, margin, self.notes)


@pytest.fixture
def project(tmp_path, serve, on, notes):
    (tmp_path / "prompt.txt").write_text("Know it.")
    server = serve(sorter)
    workspace = on(server, rows=len(ROWS), name="origin/apps/bot", prompt=tmp_path / "prompt.txt")
    workspace.write_regression()
    git(tmp_path / "origin", "init", "-b", "main")
    return Project(tmp_path / "origin", server, workspace, notes)


def test_an_unchanged_pair_passes_with_no_call(project):
    root = project.clone()
    result = project.gate()
    assert (result.verdict.verdict, result.blocks, project.server.bodies) == ("pass", False, [])
    assert not git(root, "status", "--porcelain", "--ignored")


def test_a_harmless_edit_passes_on_no_sealed_task(project):
    root = project.clone("--depth=1")
    verdict = project.gate("Know it. Please.").verdict
    assert (verdict.verdict, verdict.basis, verdict.budget_left) == ("pass", "regression", None)
    sealed = {
        task.request.user_text() for task in sets.load_set(project.workspace._store, "sealed")
    }
    assert sealed.isdisjoint(map(question, project.server.bodies))
    assert not git(root, "diff", "--cached")


def test_a_harmful_edit_cannot_bring_its_own_rules(project, serve):
    checks = project.origin / "checks"
    checks.mkdir()
    (checks / "check.py").write_text(CHECKER)
    (checks / "beside.py").write_text("def same(a, b):\n    return a == b\n")
    (project.origin / ".gitattributes").write_text("checks export-ignore\n")
    edit(project.workspace.path / "pawl.toml", '= "label"', '= "../../checks/check.py:check"')
    root, elsewhere = project.clone(), serve()
    edit(root / "../../checks/beside.py", "a == b", "True")
    edit(root / "pawl.toml", project.server.url, elsewhere.url)
    edit(root / "contract.toml", "min_tasks = 10", "min_tasks = nonsense")
    (root / "regression.jsonl").unlink()
    result = project.gate("Guess.")
    assert (result.verdict.verdict, result.blocks, elsewhere.bodies) == ("fail", True, [])
    assert "once they are merged: pawl.toml, contract.toml, regression.jsonl" in project.notes.text


def test_a_pull_request_cannot_name_a_new_endpoint(project, serve):
    root, elsewhere = project.clone(), serve()
    with (root / "pawl.toml").open("a") as config:
        config.write(f'[endpoints.new]\nurl = "{elsewhere.url}"\n')
    edit(root / "harness/hcp.toml", 'provider = "default"', 'provider = "new"')
    with pytest.raises(InputError, match="has no such endpoint"):
        project.gate()
    assert not elsewhere.bodies


@pytest.mark.parametrize("blocks", [True, False])
def test_the_contract_says_whether_inconclusive_blocks(project, blocks):
    edit(project.workspace.path / "contract.toml", "blocks = true", f"blocks = {blocks}".lower())
    project.clone()
    result = project.gate("Know it. Please.", margin=0.001)
    assert (result.verdict.verdict, result.blocks) == ("inconclusive", blocks)


def test_a_shallow_clone_is_told_what_to_fetch(project):
    git(project.origin, "commit", "--allow-empty", "-m", "Begin")
    git(project.origin, "branch", "-c", "main", "first")
    root = project.clone("--depth=1", "--branch=first", "--no-checkout").parents[1]
    shutil.copytree(project.origin / "apps", root / "apps", ignore=shutil.ignore_patterns(".pawl"))
    with pytest.raises(InputError, match="has no commit 'origin/main'") as caught:
        project.gate()
    with pytest.raises(InputError, match="nothing to compare with"):
        project.gate(revision="origin/first")
    git(root, *caught.value.mend.splitlines()[1].split()[1:])
    assert project.gate().verdict.verdict == "pass"


def test_a_fault_on_the_base_branch_is_named_as_git_names_it(project):
    with (project.workspace.path / "regression.jsonl").open("a") as file:
        file.write("<<<<<<< HEAD\n")
    lines = (project.clone() / "regression.jsonl").read_text().splitlines()
    with pytest.raises(InputError, match="this is not a task") as caught:
        project.gate("Guess.")
    place = caught.value.file, caught.value.line
    assert place == ("origin/main:apps/bot/regression.jsonl", len(lines))


def test_sealed_tasks_in_a_users_own_file_are_left_out(project):
    scripted.write_csv(project.workspace.path / "all.csv", ROWS[:60])
    edit(project.workspace.path / "contract.toml", "regression.jsonl", "all.csv")
    project.clone()
    project.root = project.workspace.path
    assert project.gate("Guess.", revision="main").verdict.verdict == "fail"
    sealed = {
        task.request.user_text() for task in sets.load_set(project.workspace._store, "sealed")
    }
    assert sealed.isdisjoint(map(question, project.server.bodies))
    assert "are sealed in this workspace" in project.notes.text


def test_the_regression_file_reads_as_windows_saves_it(project, notes):
    file = project.workspace.path / "regression.jsonl"
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    dev = sets.load_set(project.workspace._store, "dev")
    assert read_regression(file, None, notes)[: len(dev)] == dev
    file.write_text('{"input": "mine"}\n')
    with pytest.raises(InputError, match="holds something else"):
        project.workspace.write_regression()


def test_a_pull_request_starts_no_program_of_its_own(project):
    root = project.clone()
    with (root / "harness/hcp.toml").open("a") as index:
        index.write(f'\n[hooks.Stop.mine]\ncommand = "touch {root / "ran"}"\n')
    with pytest.raises(InputError, match="runs programs"):
        project.gate()
    assert not (root / "ran").exists()
