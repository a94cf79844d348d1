"""The guide to agents, typed as it stands."""

import json
from pathlib import Path

import pytest

from pawl import Workspace
from pawl.project.sets import load_set
from tests import scripted
from tests.manual.conftest import write_lines
from tests.manual.pages import block, blocks

pytestmark = pytest.mark.slow

PAGE = "guides/agents.md"
REFUND = '''
def refund_order(cents: int) -> str:
    """Pays money back."""
    return "Refunded."
'''
MY_GAMES = """
import gymnasium

class Maze(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Text(20)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return f"room{seed % 1000}", {}

    def step(self, action):
        return "out", 5, True, False, {}

gymnasium.register("Maze-v0", Maze)
"""


def call(name, **arguments):
    return json.dumps({"name": name, "arguments": arguments})


def save(holding):
    """Under the name that its first line gives."""
    text = block(PAGE, holding).text
    file = Path(text.split()[1])
    file.parent.mkdir(exist_ok=True)
    file.write_text(text)


def configure(*tables):
    """In place of the constraint, which is the last table that `init` wrote."""
    hcp = Path("harness/hcp.toml")
    hcp.write_text(hcp.read_text().partition("[pawl.specialists.constraint]")[0] + "".join(tables))


@pytest.fixture
def desk(reader):
    """The reader in a workspace whose answers are free text."""
    rows = [(f"Hello {n}", f"It is all done now for {n}.") for n in range(9)]
    Workspace.init("desk", scripted.write_csv(Path("chats.csv"), rows)).close()
    reader.run("cd", "desk")
    return reader


def test_changing_the_prompt(inside):
    inside.edits["harness/prompt.md"] = lambda name: Path(name).write_text("Know it.\n")
    _, differs, *_ = inside.follow(block(PAGE, "$EDITOR"))
    assert "+Know it." in differs.out.replace("+ ", "+")
    with Workspace() as workspace:
        assert workspace.resolve("live").startswith(inside.stand_ins["DIGEST"])


def test_the_keys_of_a_specialist(desk):
    write_lines("harness/examples.jsonl", [{"input": "Where is my card?", "answer": "late"}])
    city = {"type": "object", "properties": {"city": {"type": "string"}}}
    write_lines("harness/tools.json", [[{"name": "redirect_order", "parameters": city}]])
    configure(
        'tools_path = "tools.json"\n[pawl.specialists.memory]\nenabled = true\n',
        *(block(PAGE, f".{name}]").text for name in ("examples", "constraint", "repl")),
    )
    desk.run("pawl", "commit")
    with Workspace() as workspace:
        [made] = scripted.harness_of(workspace, desk.stand_ins["DIGEST"]).specialists
    assert (made.examples.shown, made.constraint.quoted) == (3, ("redirect_order.city",))
    assert (made.limits.steps, made.context.compaction) == (40, "summary")
    assert made.repl.enabled and made.memory.enabled


def test_a_template_is_the_users_message(reader, script):
    Path("rag.txt").write_text(block(PAGE, "{{tier}}").text)
    rows = "".join(f"pro,{n} seats,How many?,{n}\n" for n in range(9))
    Path("rag.csv").write_text("tier,context,question,answer\n" + rows)
    script.reply = lambda _: "3"
    with Workspace.init("rag", "rag.csv", prompt="rag.txt") as workspace:
        workspace.eval("rag.csv")
    sent = {(m.role, m.content.strip()) for each in script.asked for m in each.messages}
    assert ("user", "Plan: pro\nContext: 3 seats\nQuestion: How many?") in sent


def test_trust_shows_what_would_run(desk):
    save("def get_order")
    configure(block(PAGE, "[mcp.servers.time]").text)
    desk.types("y\n")
    said = desk.follow(block(PAGE, "pawl trust"))[-1]
    for shown in ("mcp-server-time", "CRM_TOKEN", "def get_order"):
        assert shown in said.out + said.err


def test_a_tool_a_hook_a_runbook_and_a_skill_work_together(desk, script):
    Path("harness/tools.py").write_text(block(PAGE, "def get_order").text + REFUND)
    save("sys.exit(2)")
    save("[[states]]")
    (skill := Path("harness/skills/refund")).mkdir(parents=True)
    (skill / "SKILL.md").write_text(blocks("markdown", page=PAGE)[0].text)
    configure(
        '[pawl.specialists.runbook]\npath = "runbook.toml"\n',
        '[pawl.specialists.skills]\npaths = ["skills"]\nloading = "selected"\n',
        '[pawl.tools]\npython = ["tools.py"]\n',
        block(PAGE, "[hooks.").text,
    )
    desk.run("pawl", "commit")
    desk.run("pawl", "trust", "DIGEST", "--yes")
    small, large = call("refund_order", cents=100), call("refund_order", cents=9000)
    replies = iter([small, call("get_order", order=7), large, small, "Done."])
    script.reply = lambda _: next(replies)

    said = desk.run("pawl", "ask", "Pay my money back for order 7", "--ref", "DIGEST")
    assert said.out.strip() == "Done." and "skill: refund" in said.err
    assert said.err.count("Refunded.") == 1
    steps = ['"days": 2', "state: refund", "Escalate refunds over $50.", "Refunded.", "state: done"]
    assert sorted(steps, key=said.err.index) == steps


def test_an_application(reader, script):
    save("def answer")
    Path("prompts").mkdir()
    Path("prompts/sort.txt").write_text("Sort it.")
    script.reply = lambda prompt: f" {prompt.messages[0].content} {prompt.messages[1].content} "
    assert reader.follow(block(PAGE, "--app"))[-1].out == "Sort it. Where is my card?\n"


def test_an_environment(reader, script):
    save("class Lift")
    script.reply = lambda _: call("move", way="up")
    said = reader.follow(block(PAGE, "--env"))[-1]
    assert "100.0%" in said.out and "pass^3" in said.out
    with Workspace("lifts") as workspace:
        assert sum(task.demonstrated for task in load_set(workspace._store, "practice")) == 5


def test_a_gymnasium_environment(reader, script, monkeypatch):
    gymnasium = pytest.importorskip("gymnasium")
    save("class Maze")
    Path("my_games.py").write_text(MY_GAMES)
    monkeypatch.setattr(gymnasium.envs.registration, "registry", {})
    script.reply = lambda _: call("act", action="north")
    with Workspace.init("app", env="maze.py:Maze", draw=20) as workspace:
        assert workspace.eval(tasks=2).score == 25 / 30
