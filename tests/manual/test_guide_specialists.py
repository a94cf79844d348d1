"""The guide to specialists, typed as it stands."""

import json
import runpy
from pathlib import Path

import pytest

from pawl import Workspace
from tests import scripted
from tests.manual.conftest import ROWS, write_lines
from tests.manual.pages import ROOT, block

pytestmark = pytest.mark.slow

PAGE = "guides/specialists.md"


def test_adding_a_specialist(reader, script):
    tool = {"name": "play", "parameters": {"type": "object", "properties": {}}}
    Path("tools.json").write_text(json.dumps([tool]))
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "play", "arguments": "{}"}}]}
    asked = ({"role": "user", "content": f"play song {n}"} for n in range(20))
    write_lines("calls.jsonl", ({"messages": [each, call]} for each in asked))
    chats = ({"input": f"how are you, {n}", "target": "Fine."} for n in range(20))
    write_lines("chat.jsonl", chats)
    script.reply = lambda _: "Fine."
    assert "[agent]" in reader.follow(block(PAGE, "chat.jsonl"))[-1].err


def test_an_interface_and_a_click(reader, script):
    rows = runpy.run_path(str(ROOT / "examples/mixture/surfaces.py"))["rows"]
    write_lines("screens.jsonl", rows(12, (0, 1), 0))
    script.reply = lambda _: block(PAGE, "title Sign in").text.strip()
    assert "createSurface" in json.loads(reader.follow(block(PAGE, "screens.jsonl"))[-1].out)[0]
    reader.run("pawl", "-C", "forms", "ask", block(PAGE, "surfaceId").text)
    assert script.asked[-1].messages[-1].content == "Clicked: go\nemail: kim@example.org"


def test_a_specialist_goes_through_a_registry(reader, script):
    rows = [(f"my bank card {text}", label) for text, label in ROWS]
    script.answers |= dict(rows)
    scripted.write_csv(Path("their-banking.csv"), rows[:30])
    scripted.write_csv(Path("our-banking.csv"), rows[30:])
    scripted.write_csv(Path("ours.csv"), scripted.sorting_rows(40))
    Workspace.init("theirs", "their-banking.csv", specialist="banking", prompt="new.txt").close()
    Workspace.init("ours", "ours.csv").close()
    reader.stand_ins["/mnt/team/specialists"] = str(Path("registry").absolute())
    reader.follow(block(PAGE, "registry publish"))
    with Workspace("ours") as ours:
        assert ours.status().specialists == ("default", "banking")
