"""The guide to releasing, typed as it stands."""

import json
from pathlib import Path

import pytest

from pawl import Workspace
from tests import scripted, servers
from tests.manual.conftest import ROWS
from tests.manual.pages import block

pytestmark = pytest.mark.slow

PAGE = "guides/releasing.md"


def candidate_is_live(reader):
    with Workspace() as workspace:
        return workspace.resolve("live").startswith(reader.stand_ins["DIGEST"])


def write_contract(holding):
    Path("contract.toml").write_text("version = 1\n" + block(PAGE, holding).text)


@pytest.fixture
def hosted(reader, serve):
    """A workspace on the model `large`. Both models know the answers when the prompt says so."""

    def answer(body):
        knows = body["messages"][0]["content"].strip() == "Know it."
        text = str(int(asked) % 2) if knows and (asked := servers.question(body)).isdigit() else "?"
        return servers.completion({"0": "even", "1": "odd"}.get(text, text), model=body["model"])

    reader.stand_ins["URL"] = serve(answer).url

    def start(data, prompt):
        words = f"init bot --data {data} --prompt {prompt} --endpoint URL --model large"
        reader.run("pawl", *words.split())
        reader.run("cd", "bot")

    return start


def test_an_edit_is_released_and_rolled_back_and_forth(inside):
    inside.edits["harness/prompt.md"] = lambda name: Path(name).write_text("Know it.\n")
    _, differs, _, gated, _ = inside.follow(block(PAGE, "$EDITOR"))
    assert "+Know it." in differs.out.replace("+ ", "+") and candidate_is_live(inside)
    shown = block(PAGE, "beats-live").text.splitlines()
    assert [line for line in shown if line.split("]")[-1] not in gated.out] == []

    back, forth = block(PAGE, "pawl rollback").commands()
    inside.run(*back)
    assert Path("harness/prompt.md").read_text().strip() == "Guess it."
    inside.run(*forth)
    assert candidate_is_live(inside)


def test_more_sealed_tasks_settle_an_inconclusive_verdict(reader, script):
    script.answers = dict(rows := scripted.parity_rows(120))
    scripted.write_csv(Path("few.csv"), rows[:24])
    reader.run("pawl", "init", "app", "--data", "few.csv", "--prompt", "old.txt")
    reader.run("cd", "app")
    scripted.write_csv(Path("more.csv"), rows[24:])
    reader.run("pawl", "commit", "--prompt", "../new.txt")
    reader.run("pawl", "release", "DIGEST", exits={"release": 3})
    reader.follow(block(PAGE, "more.csv"))
    assert candidate_is_live(reader)


def test_an_override_releases_what_gains_nothing(inside):
    Path("new.txt").write_text("Guess it. This is no legal advice.\n")
    inside.run("pawl", "commit", "--prompt", "new.txt")
    inside.run("pawl", "release", "DIGEST", exits={"release": 3})
    inside.follow(block(PAGE, "--override"))
    assert candidate_is_live(inside)


def test_the_stricter_contract_judges_once_it_is_accepted(reader):
    rows = [f"{text},{label},{['en', 'de'][n // 50]}\n" for n, (text, label) in enumerate(ROWS)]
    Path("rows.csv").write_text("text,label,language\n" + "".join(rows))
    reader.run("pawl", "init", "app", "--data", "rows.csv", "--input", "text", "--target", "label")
    reader.run("cd", "app")
    reader.run("pawl", "commit", "--prompt", "../new.txt")
    write_contract("[slices]")
    reader.run("pawl", "gate", "DIGEST", exits={"gate": 2})
    assert "Protect each language." in reader.follow(block(PAGE, "contract accept"))[-1].out
    with Workspace() as workspace:
        verdict = workspace.gate(reader.stand_ins["DIGEST"])
    assert scripted.clause(verdict, "slice:language=de").rule == "margin"


def test_a_cheaper_model_is_released_with_no_gain(reader, hosted):
    scripted.write_csv(Path("rows.csv"), scripted.parity_rows(600))
    hosted("rows.csv", "new.txt")
    example = block("guides/models.md", "max_spend").text.splitlines(keepends=True)
    prices = "".join(line for line in example if line.startswith("prices"))
    config, table = Path("pawl.toml"), "[endpoints.default]\n"
    config.write_text(config.read_text().replace(table, table + prices))
    said = reader.follow(block(PAGE, "--model small"))[-1]
    assert "100.0% against 100.0%" in said.out and candidate_is_live(reader)


def test_a_release_waits_for_its_approval(inside):
    with Workspace() as workspace:
        scripted.amend(workspace, "approval = false", "approval = true")
    inside.run("pawl", "commit", "--prompt", "new.txt")
    inside.run("pawl", "release", "DIGEST", exits={"release": 3})
    inside.follow(block(PAGE, "pawl approve"))
    assert candidate_is_live(inside)


def test_the_console_the_report_and_opening_sealed_tasks(inside):
    inside.run("pawl", "improve")
    inside.follow(block(PAGE, "pawl ui"))
    assert "g1" in inside.http.get("/").text
    assert "g1" in Path("review.html").read_text(encoding="utf-8")
    [said] = inside.follow(block(PAGE, "tasks open"))
    assert len([json.loads(line) for line in said.out.splitlines()]) == 3
    with Workspace() as workspace:
        assert workspace.status().tasks["sealed"] == 27


def test_a_pull_request_is_held_to_the_margin_that_the_contract_fixes(reader, hosted, monkeypatch):
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.org")
    hosted("rows.csv", "old.txt")
    write_contract("[regression]")
    scripted.write_csv(Path("regression.csv"), scripted.parity_rows(160)[100:])
    for words in ("init", "add .", "commit -m Start", "update-ref refs/remotes/origin/main HEAD"):
        reader.run("git", *words.split())
    Path("harness/prompt.md").write_text("Know it.\n")
    [said] = reader.follow(block(PAGE, "git:origin/main"))
    assert "100.0% against 0.0% on 60 tasks" in said.out
    assert "Know it." in Path("verdict.md").read_text(encoding="utf-8")
