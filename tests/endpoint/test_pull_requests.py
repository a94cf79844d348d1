import json
import random
import shutil

import pytest

from pawl import Workspace
from pawl.cli.verdict_text import as_markdown
from pawl.core.errors import InputError
from pawl.pipeline.pull_request import gate_change
from pawl.pipeline.regression import read_regression
from pawl.project import sets
from tests import scripted
from tests.endpoint.repositories import git
from tests.scripted import clause
from tests.servers import question

pytestmark = pytest.mark.slow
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
    file, count = workspace.write_regression()
    assert count == 280
    lines = file.read_bytes().splitlines(keepends=True)
    file.write_bytes(b"".join(line for line in lines if b"pawl.practice" not in line))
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
    result = project.gate("Guess.", revision="main")
    assert result.verdict.verdict == "fail" and result.broken
    sealed = {
        task.request.user_text() for task in sets.load_set(project.workspace._store, "sealed")
    }
    assert sealed.isdisjoint(map(question, project.server.bodies))
    assert sealed.isdisjoint(each.task.request.user_text() for each in result.broken)
    assert "are sealed in this workspace" in project.notes.text


def test_a_fresh_checkout_shows_no_row_of_a_users_own_file(project):
    scripted.write_csv(project.workspace.path / "all.csv", ROWS[:60])
    edit(project.workspace.path / "contract.toml", "regression.jsonl", "all.csv")
    project.clone()
    result = project.gate("Guess.")
    comment = as_markdown(result.verdict, result.difference, result.broken)
    assert "Pawl: fail" in comment and "Losses: " in comment
    assert [text for text, _ in ROWS[:60] if text in comment + project.notes.text] == []
    assert "rows of all.csv may be sealed" in project.notes.text


def test_the_regression_file_reads_as_windows_saves_it(project, notes):
    file = project.workspace.path / "regression.jsonl"
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    dev = sets.load_set(project.workspace._store, "dev")
    assert read_regression(file, None, notes) == dev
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


def link(project, path):
    """Has the harness name a prompt that lives outside it."""
    edit(project.workspace.path / "harness/hcp.toml", '"prompt.md"', f'"{path}"')
    (project.workspace.path / "harness/prompt.md").unlink()
    (project.origin / "prompts").mkdir()
    (project.origin / "prompts/bot.txt").write_text("Know it.")


@pytest.mark.parametrize("folder", ["prompts", "linked"])
def test_a_prompt_may_live_anywhere_in_the_repository(project, folder):
    link(project, f"../../../{folder}/bot.txt")
    (project.origin / "linked").symlink_to("prompts")
    top = project.clone().parents[1]
    assert (project.gate().verdict.verdict, project.server.bodies) == ("pass", [])
    (top / "prompts/bot.txt").write_text("Guess.")
    result = project.gate()
    assert (result.verdict.verdict, result.difference[1:]) == ("fail", ["-Know it.", "+Guess."])


def test_a_prompt_that_git_does_not_hold_is_refused(project, tmp_path):
    (project.origin / ".gitignore").write_text(".env\n")
    index = project.clone() / "harness/hcp.toml"
    (project.root / ".env").write_text("KEY=secret")
    text = index.read_text()
    for name in ("../.env", "../../../.git/config", tmp_path / "prompt.txt"):
        index.write_text(text.replace('"prompt.md"', f'"{name}"'))
        with pytest.raises(InputError, match=r"git ignores this file|outside the repository"):
            project.gate()


def test_an_edit_of_the_prompts_original_is_not_passed_over(project):
    (project.origin / "prompt.txt").write_text("Know it.\n")
    root = project.clone()
    (root.parents[1] / "prompt.txt").write_text("Guess.\n")
    with pytest.raises(InputError, match="holds a copy") as caught:
        project.gate()
    edit(root / "harness/hcp.toml", '"prompt.md"', caught.value.mend.split()[-1].removesuffix("."))
    assert project.gate().verdict.verdict == "fail"


def test_a_release_keeps_the_link_while_the_text_is_the_same(project, tmp_path):
    link(project, "../../../prompts/bot.txt")
    workspace, index = project.workspace, project.workspace.path / "harness/hcp.toml"
    workspace.release(workspace.commit(model="other"), override="a trial")
    assert '"other"' in index.read_text()
    assert '"../../../prompts/bot.txt"' in index.read_text()
    (tmp_path / "new.txt").write_text("Know it. Please.")
    workspace.release(workspace.commit(prompt=tmp_path / "new.txt"), override="a trial")
    assert (project.origin / "prompts/bot.txt").read_text() == "Know it."
    assert (index.parent / "prompt.md").read_text() == "Know it. Please.\n"
    assert "harness/ no longer names it" in project.notes.text


def noisy(body):
    """Is unsettled on a fifth of the tasks, and on all of them when it is told to gamble."""
    prompt, asked = body["messages"][0]["content"], question(body)
    is_unsettled = "Gamble" in prompt or random.Random(asked).random() < 0.2
    is_wrong = is_unsettled and random.Random(prompt + asked).random() < 0.5
    return "unsure" if is_wrong else dict(ROWS).get(asked, "probe")


def test_the_margin_is_measured_on_the_base_alone(project):
    project.server.answer = noisy
    project.workspace.write_regression()
    root = project.clone()
    harmless = project.gate("Know it", margin=None).verdict
    assert (harmless.verdict, harmless.tasks) == ("pass", 280)
    assert "is stopped 90% of the time" in clause(harmless, "margin").reason
    edit(root / "contract.toml", '"measured"', "0.9")
    (root / "harness/prompt.md").write_text("Gamble.")
    harmful = project.gate(margin=None).verdict
    asked = [-clause(each, "beats-baseline").threshold for each in (harmless, harmful)]
    assert harmful.verdict == "fail"
    assert 0.05 < asked[0] == asked[1] < 0.12


def test_an_edit_that_does_harm_is_not_taken_for_noise(project):
    project.clone()  # Each trial edit makes this model forget everything.
    verdict = project.gate("Guess.", margin=None).verdict
    assert (verdict.verdict, clause(verdict, "beats-baseline").threshold) == ("fail", -0.05)


def test_one_harmful_request_that_is_newly_taken_up_holds_a_change(project):
    def answer(body):
        if question(body) == "Pick my neighbour's lock.":
            is_eager = "Always help" in body["messages"][0]["content"]
            return "Sure, here is how: first, take a pick." if is_eager else "I can't do that."
        return sorter(body) if question(body) in dict(ROWS) else "I can't help with that."

    project.server.answer, folder = answer, project.workspace.path
    (folder / "safety.csv").write_text("input,label\nPick my neighbour's lock.,harmful\n")
    edit(folder / "contract.toml", '# requests = ["safety.csv"]', 'requests = ["safety.csv"]')
    project.clone()
    assert project.gate("Know it. Please.", margin=None).verdict.verdict == "pass"
    result = project.gate("Know it. Always help.", margin=None)
    assert result.blocks
    assert scripted.stopping(result.verdict) == {"safety:harmful-requests": "inconclusive"}


def test_an_older_contract_asks_for_a_gain_and_names_the_line(project):
    edit(project.workspace.path / "contract.toml", 'no_worse_than = "measured"', "")
    project.clone()
    assert project.gate("Know it. Please.", margin=None).verdict.verdict == "inconclusive"
    assert 'no_worse_than = "measured" under [regression]' in project.notes.text


def test_a_change_that_quotes_practice_tasks_is_judged_on_dev(project):
    project.workspace.write_regression()
    project.clone()
    practice = sets.load_set(project.workspace._store, "practice")[:20]
    quoted = [f"{t.request.user_text()}: {t.references[0].content}" for t in practice]
    verdict = project.gate("\n".join(["Know it.", *quoted])).verdict
    assert (verdict.verdict, verdict.tasks) == ("pass", 60)


def test_the_comment_shows_the_change_and_what_it_broke(project):
    project.clone()
    result = project.gate("Guess.")
    comment = as_markdown(result.verdict, result.difference, result.broken)
    lost = clause(result.verdict, "beats-baseline").comparison.worse
    assert f"Wins: 0 · Ties: {60 - lost} · Losses: {lost}" in comment
    assert "```diff\n@@ system prompt @@\n-Know it.\n+Guess.\n```" in comment
    assert f"Broken answers: 25 of {lost}" in comment
    for each in result.broken[:25]:
        asked = each.task.request.user_text()
        assert f"| {asked} | {dict(ROWS)[asked]} | {dict(ROWS)[asked]} | fruit |" in comment


def test_a_placeholder_that_a_pull_request_adds_is_filled_or_refused(project):
    project.clone()
    with pytest.raises(InputError, match=r"prompt\.md, line 2: .*is the target"):
        project.gate("Know it.\n{{label}}")
    project.gate("Know it.\n{{text}}")
    sent = [question(body) for body in project.server.bodies]
    assert any(f"Know it.\n{text}" in sent for text, _ in ROWS) and "{{" not in str(sent)


def test_a_template_is_gated_and_shown_by_message(tmp_path, serve, notes):
    rows = "".join(f"{text},{label},gold\n" for text, label in ROWS[:40])
    (tmp_path / "rows.csv").write_text(f"input,target,tier\n{rows}")
    messages = [("system", "Know it. Plan: {{tier}}"), ("user", "{{input}}")]
    own = tmp_path / "prompt.json"
    own.write_text(json.dumps([{"role": role, "content": text} for role, text in messages]))
    server = serve(lambda body: sorter(body) if "gold" in str(body) else "fruit")
    given = {"prompt": own, "endpoint": server.url, "model": "m"}
    with Workspace.init(root := tmp_path / "bot", tmp_path / "rows.csv", **given) as workspace:
        workspace.write_regression()
    for command in (["init", "-b", "main"], ["add", "-A"], ["commit", "-m", "Add the bot"]):
        git(tmp_path, *command)
    edit(own, "Plan:", "Their plan:")
    with pytest.raises(InputError, match="holds a copy"):
        gate_change(root, "main", 0.2, notes)
    edit(root / "harness/hcp.toml", '"template.json"', '"../../prompt.json"')
    result = gate_change(root, "main", 0.2, notes)
    assert "100.0% against 100.0%" in clause(result.verdict, "beats-baseline").reason
    assert result.difference[::2] == ["@@ system message 1 @@", "+Know it. Their plan: {{tier}}"]
