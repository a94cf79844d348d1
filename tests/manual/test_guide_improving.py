"""The guide to improving, typed as it stands."""

import json
import re
import shutil
from pathlib import Path

import pytest

from pawl import Workspace
from pawl.engine.files import locate
from pawl.project.sets import load_set
from tests.executors.test_rebase import Newer
from tests.manual.conftest import ROWS
from tests.manual.pages import block

pytestmark = pytest.mark.slow

PAGE = "guides/improving.md"


def configure(text):
    """The example's `[improve]` takes the place of the one that `init` wrote, which comes last."""
    config = Path("pawl.toml")
    config.write_text(config.read_text().partition("[improve]\n")[0] + text)


def test_improving_and_finding_out_why(inside):
    _, log = inside.follow(block(PAGE, "--generations"))
    assert "g2" in log.out
    _, why, _ = inside.follow(block(PAGE, "pawl why"))
    assert "released" in why.out.lower()
    first = json.loads(Path("runs.jsonl").read_text().splitlines()[0])
    assert {"messages", "score", "flag", "selected", "steps"} <= first.keys()


def test_changing_only_the_prompt(inside, script):
    def knows_once_shown(prompt):
        is_shown = "Examples" in prompt.messages[0].content
        return script.answers.get(prompt.messages[-1].content, "odd") if is_shown else "odd"

    script.reply = knows_once_shown
    _, shown = inside.follow(block(PAGE, "--pasteable"))
    assert shown.out.startswith("Guess it.") and "Examples" in shown.out and not script.taught


def test_judging_a_generation_later(inside):
    shutil.copy("new.txt", "harness/prompt.md")
    inside.run("pawl", "commit")
    improved, _ = inside.follow(block(PAGE, "--skip"))
    assert "Released" not in improved.err
    with Workspace() as workspace:
        assert workspace.resolve("live") == workspace.resolve("g1") != workspace.resolve("g0")


def test_a_stronger_model_is_sent_no_held_out_task(inside, serve, monkeypatch):
    monkeypatch.setenv("LLM_KEY", "none")
    server = serve(lambda _: "odd")
    configure(block(PAGE, "reflector = ").text.replace("https://llm.example/v1", server.url))
    inside.run("pawl", "improve")
    sent = json.dumps([body["messages"] for body in server.bodies])
    with Workspace() as workspace:
        seen = {
            name: any(
                t.request.messages[-1].content in sent for t in load_set(workspace._store, name)
            )
            for name in ("practice", "dev", "sealed")
        }
    assert seen == {"practice": True, "dev": False, "sealed": False}


def test_a_generator_and_a_proposer(inside, script):
    Path("mine.py").write_text(block(PAGE, "def make").text)
    configure(block(PAGE, "generator = ").text)
    with Workspace() as workspace:
        [row] = workspace.improve(skip=("train", "gate"))
    assert row.difficulty == 1
    assert any("Guess it. Be polite." in each.messages[0].content for each in script.asked)


def test_moving_to_a_newer_base(inside, script, empty_model, run_on):
    shutil.copytree(empty_model, folder := Path("../newer").resolve())
    (folder / "config.json").write_text('{"newer": true}')
    newer = Newer()
    script.answers, newer.answers = dict(ROWS[:40]), dict(ROWS)
    inside.run("pawl", "improve", "--skip", "search,gate")
    inside.run("pawl", "release", "g1", "--override", "It is a start.")
    run_on(newer, newer.trainer, base=locate(str(folder)).digest)
    inside.stand_ins["HuggingFaceTB/SmolLM2-360M-Instruct"] = str(folder)

    rebase, release = block(PAGE, "pawl rebase").commands()
    said = inside.run(*rebase)
    assert str(folder) not in Path("pawl.toml").read_text()
    inside.stand_ins["DIGEST"] = re.search(r"pawl release (\w+)", said.out + said.err)[1]
    inside.run(*release)
    assert str(folder) in Path("pawl.toml").read_text()
