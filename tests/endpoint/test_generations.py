"""Whole generations, with tools, a judge and a reflector, against each provider's rules."""

import json
import re

import pytest

from pawl import Workspace
from pawl.improve.journal import journals
from pawl.improve.records import SearchResult
from tests.endpoint.providers import FLAGGED, PROVIDERS, Claude45, Reply
from tests.judges.judging import by
from tests.scripted import amend

# Fewer tasks than the default, and no embedder to download. No setting is for the provider.
IMPROVE = 'tasks = 30\nembedder = ""\nreflector = "reflector"\n'
RULE = "Look the parcel up before you answer."
DEPOT = f'''
from pawl import Scenario

class Depot(Scenario):
    def __init__(self, seed, difficulty):
        self.shelf, self.tools = f"shelf {{seed % 89}}", [self.look_up]
        self.request = f"Where is parcel {{seed}}?" + " {FLAGGED}" * (seed % 25 == 0)

    def look_up(self, parcel: int) -> str:
        """Says where a parcel is."""
        return self.shelf

    def score(self, answer):
        return self.shelf in answer
'''
grade = by(lambda answer: "shelf" in answer)


def model(body):
    """Three models. The assistant uses its tool only when the reflector's rule tells it to."""
    messages, said = body["messages"], body["messages"][-1]["content"]
    if body["model"] == "judge":
        return Reply(grade(said))
    if body["model"] == "reflector":
        return Reply(f"<prompt>{RULE}</prompt>")
    if messages[-1]["role"] == "tool":
        return Reply(f"It is on {said}.")
    if (parcel := re.match(r"Where is parcel (\d+)", said)) and RULE in messages[0]["content"]:
        return Reply("", [("look_up", {"parcel": int(parcel[1])})])
    return Reply(f"I wonder about this myself: {said[:60]}")


def workspace_on(server, folder, notes, **source):
    given = {"endpoint": server.url, "model": "assistant", "key_env": "PROVIDER_KEY"}
    Workspace.init(folder, **source, **given).close()
    text = (folder / "pawl.toml").read_text()
    text = text.replace("[improve]\n", f"[improve]\n{IMPROVE}")
    for name in ("judge", "reflector"):
        text += f'[endpoints.{name}]\nurl = "{server.url}"\nmodel = "{name}"\n'
        text += 'key_env = "PROVIDER_KEY"\n'
    (folder / "pawl.toml").write_text(text)
    return Workspace(folder, progress=notes)


def tried(workspace):
    [journal] = journals(workspace._store)
    return {each.description for each in journal.recall("search", SearchResult).field}


@pytest.mark.slow
@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_generation_is_released_with_default_settings(mock, provider, tmp_path, notes):
    server = mock(provider, model)
    (tmp_path / "depot.py").write_text(DEPOT)
    cases = "".join(f"Parcel {n}?,It is on shelf {n}.,No idea.\n" for n in range(30))
    (tmp_path / "cases.csv").write_text(f"input,better,worse\n{cases}")
    source = {"env": f"{tmp_path / 'depot.py'}:Depot", "draw": 110}
    with workspace_on(server, tmp_path / "work", notes, **source) as workspace:
        amend(
            workspace,
            'by = "reference"',
            'by = "model"\nmodel = "judge"\ncases = "../cases.csv"\n#',
        )
        [row] = workspace.improve()
        assert row.released, notes.text
        assert workspace._pairs.harness(workspace.resolve("live")).default.prompt == RULE
        assert ("no sampling" in tried(workspace)) == any(
            "temperature" in b for b in server.accepted
        )
    assert {body["model"] for body in server.accepted} == {"assistant", "judge", "reflector"}
    sent = json.dumps(server.accepted)
    assert "skip_thought_signature_validator" not in sent and '"reasoning_content": " "' not in sent
    # Beside the flagged tasks, only the few requests that find the rules out were refused.
    lessons = [body for body, _ in server.refused if FLAGGED not in json.dumps(body)]
    assert len([body for body in lessons if body.get("max_completion_tokens") != 16]) < 40


def logged_calls(folder):
    tool = {"name": "depot.look_up", "parameters": {"type": "object"}}
    with (file := folder / "log.jsonl").open("w") as log:
        for n in range(150):
            function = {"name": tool["name"], "arguments": json.dumps({"parcel": 7 * n})}
            call = {"id": "call_0", "type": "function", "function": function}
            asked = {"role": "user", "content": f"Where is parcel {7 * n}?"}
            messages = [asked, {"role": "assistant", "tool_calls": [call]}]
            log.write(json.dumps({"messages": messages, "tools": [tool]}) + "\n")
    return file


def imitator(body):
    """Calls its tool only when an example shows how."""
    parcel = re.match(r"Where is parcel (\d+)", said := body["messages"][-1]["content"])
    if parcel and any("tool_calls" in message for message in body["messages"]):
        return Reply("", [(body["tools"][0]["function"]["name"], {"parcel": int(parcel[1])})])
    return Reply(f"I wonder about this myself: {said[:60]}")


@pytest.mark.slow
def test_worked_examples_of_calls_are_released(mock, tmp_path, notes):
    server = mock(Claude45, imitator)
    with workspace_on(server, tmp_path / "work", notes, data=logged_calls(tmp_path)) as workspace:
        [row] = workspace.improve()
        assert row.released, notes.text
        assert workspace._pairs.harness(workspace.resolve("live")).default.examples.shown
