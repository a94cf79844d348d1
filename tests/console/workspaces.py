"""Scripted workspaces with tools, a template, a game and a judge."""

import json

import pytest

from pawl import Workspace
from pawl.core.episodes import Step
from pawl.core.messages import Call, assistant, user

TOOLS = ("play_music", "add_to_playlist", "search_creative_work")
GAME = """\
from pawl import GymScenario

class Corridor:
    def reset(self, seed):
        self.left = 3
        return f"Corridor {seed} is dark.", {}

    def step(self, action):
        self.left -= 1
        return f"{self.left} paces are left.", -1 if self.left else 4.5, not self.left, False, {}

class Walk(GymScenario):
    instructions, reward_range = "Find the door.", (-5, 5)

    def make(self, seed, difficulty):
        return Corridor()
"""
PASSAGE = "The harbour opens at dawn. " * 1000 + "The last ferry leaves at midnight."


def calling(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


@pytest.fixture
def caller(start, script, tmp_path):
    """Its first try at a task calls one wrong tool, and its second the other."""

    def row(n):
        right = assistant(calls=(Call(name=TOOLS[n % 3], arguments={"item": f"s{n}"}),))
        return {"messages": [user(f"Do something with s{n}").to_openai(), right.to_openai()]}

    def reply(prompt):
        if not (number := prompt.messages[-1].content.rpartition(" s")[2]).isdigit():
            return "I cannot help."
        return calling(TOOLS[(int(number) + 1 + len(prompt.avoid)) % 3], item=f"s{number}")

    (data := tmp_path / "calls.json").write_text(json.dumps(list(map(row, range(150)))))
    script.reply = reply
    return start(data, name="caller", teach=30)


@pytest.fixture
def templated(start, script, tmp_path):
    """It answers from `passage`, which is long in the rows of its file."""
    rows = (
        {"question": f"When does boat {n} sail?", "passage": f"{n}. {PASSAGE}", "answer": f"At {n}"}
        for n in range(40)
    )
    (data := tmp_path / "boats.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (prompt := tmp_path / "prompt.txt").write_text("Read {{passage}}\nAnswer {{question}}")
    script.reply = lambda prompt: f"I read: {prompt.messages[-1].content[:40]}"
    options = {"input": "question", "target": "answer", "checker": "exact"}
    return start(data, name="templated", prompt=prompt, **options)


@pytest.fixture
def game(script, empty_model, notes, tmp_path):
    """Each episode takes three steps, and the model thinks before each."""
    (file := tmp_path / "game.py").write_text(GAME)
    script.reply = lambda prompt: Step(
        text=calling("act", action="walk"),
        thinking=f"I have walked {sum('are left' in m.content for m in prompt.messages)} paces.",
    )
    options = {"env": f"{file}:Walk", "draw": 40, "base": empty_model, "progress": notes}
    with Workspace.init(tmp_path / "game", **options) as workspace:
        with (workspace.path / "pawl.toml").open("a") as config:
            config.write('embedder = ""\n')
        yield workspace


def attempted(workspace, ui):
    """Runs a generation's attempts and audit, and gives a client whose index is complete."""
    workspace.improve(skip="discover,search,train,gate")
    (client := ui(workspace)).views.index.refresh(None)
    return client
