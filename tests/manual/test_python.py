"""Each Python example is run as the page says that it is used."""

import json
import re
from pathlib import Path

import pytest

from pawl import Workspace
from pawl.project.sets import load_set
from tests import scripted
from tests.manual.pages import block, blocks


def test_no_example_is_left_out():
    """The README's is in test_readme.py, and the backup's in tests/ray/test_backup.py.

    That of an episode is in tests/serving/test_applications.py.
    """
    assert [each.page.removesuffix(".md") for each in blocks("python")] == [
        *(
            "README",
            "applications",
            "checkers",
            "deployment",
            *["environments"] * 5,
            "generation",
            "generation",
        ),
        *("python", "python", "serving", "serving", "statistics", "templates", "tools"),
    ]


def test_the_workspace(reader):
    [said] = reader.follow(block("python.md", "tickets.csv"))
    assert said.out.split() == ["1", "pass", "True", "even", "1.0"]


def test_the_scripted_backend(reader, script):
    [said] = reader.follow(block("python.md", "pawl.testing"))
    assert said.out.split() == ["pass", "odd"] and not script.asked


def test_the_checker(reader, script):
    Path("checks.py").write_text(block("checkers.md", "names_the_city").text)
    rows = [f"Trip {n},{['Oslo', 'Lima'][n % 2]},Go by train.\n" for n in range(10)]
    Path("trips.csv").write_text("input,city,answer\n" + "".join(rows))
    script.reply = lambda _: "Go to OSLO."
    with Workspace.init("app", "trips.csv", checker="checks.py:names_the_city") as workspace:
        assert workspace.eval("trips.csv").score == 0.5


@pytest.mark.slow
def test_the_environment(reader, script):
    Path("till.py").write_text(block("environments.md", "class Till").text)

    def pay(prompt):
        """Knows the way once it is trained."""
        said = [m.content for m in prompt.messages if m.role == "user"]
        bill, *cents = re.findall(r"\d+", " ".join(said[-3:])) or [""]
        if not prompt.adapter or len(said) > 2:
            return "Done."
        return f"pay\nbill: {bill}\ncents: {cents[0]}" if cents else f"look_up\nbill: {bill}"

    script.reply = pay
    said = reader.follow(block("environments.md", "pawl init till"))
    assert (
        "Released" in said[1].err
        and "100" in said[2].out
        and "look_up" in said[3].out + said[3].err
    )


def test_the_environment_with_solutions(reader, script):
    Path("lift.py").write_text(block("environments.md", "class Lift").text)
    with Workspace.init("app", env="lift.py:Lift", draw=20, teach=3) as workspace:
        assert sum(task.demonstrated for task in load_set(workspace._store, "practice")) == 3


def test_the_environment_with_schemas(reader, script):
    Path("cashier.py").write_text(block("environments.md", "class Cashier").text)
    script.reply = lambda _: "No."
    with Workspace.init("app", env="cashier.py:Cashier", draw=20) as workspace:
        assert workspace.eval(tasks=4).score == 0.5


@pytest.mark.slow
def test_the_gymnasium_environment(reader, script, monkeypatch):
    gymnasium = pytest.importorskip("gymnasium")
    Path("maze.py").write_text(block("environments.md", "class Maze").text)
    Path("my_games.py").write_text(MY_GAMES)
    monkeypatch.setattr(gymnasium.envs.registration, "registry", {})
    script.reply = lambda _: json.dumps({"name": "act", "arguments": {"action": "north"}})
    with Workspace.init("app", env="maze.py:Maze", draw=20) as workspace:
        assert workspace.eval(tasks=2).score == 25 / 30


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


@pytest.mark.slow
def test_the_fixed_list(reader, script):
    Path("products.py").write_text(block("environments.md", "class Products").text)
    script.reply = lambda _: "0"
    with Workspace.init("app", env="products.py:Products", draw=20) as workspace:
        assert workspace.eval().score == pytest.approx(0.33)  # 0 times 0 to 29, and 1 to 3 times 0.


@pytest.mark.slow
def test_the_generator_and_the_proposer(inside, script):
    Path("reversing.py").write_text(block("generation.md", "def make").text)
    Path("mine.py").write_text(block("generation.md", "def polite").text)
    named = 'generator = "reversing.py:make"\nproposers = ["mine.py:polite"]\n'
    config = Path("pawl.toml")
    config.write_text(config.read_text().replace("[improve]\n", "[improve]\n" + named))
    with Workspace() as workspace:
        [row] = workspace.improve(skip=("train", "gate"))
    assert row.difficulty == 1
    assert any("Guess it. Be polite." in each.messages[0].content for each in script.asked)


@pytest.mark.slow
def test_the_tool(reader, script):
    Path("tools.py").write_text(block("tools.md", "def refund").text)
    scripted.write_csv(
        Path("chats.csv"), [(f"Hello {n}", f"It is all done now for {n}.") for n in range(9)]
    )
    call = json.dumps({"name": "refund", "arguments": {"order": 7}})
    script.reply = lambda p: (
        call if p.messages[-1].content == "Refund 7" else p.messages[-1].content
    )
    with Workspace.init("app", "chats.csv", tools="tools.py") as workspace:
        assert '"refunded": true' in workspace.ask("Refund 7").message.content
