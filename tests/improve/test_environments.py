"""The loop on episodes of several steps."""

import json
import random

import pytest

from pawl import Workspace
from pawl.improve.journal import journals
from pawl.improve.records import Discovered, SearchResult

DOOR = '''
from pawl import Scenario

class Door(Scenario):
    difficulties = (1, 2)

    def __init__(self, seed, difficulty):
        self.request, self.tools, self.done = f"Open door {seed}.", [self.unlock, self.push], []
        self.request += " It is open already." * (seed % 3 == 0)

    def unlock(self) -> str:
        """Unlocks the door."""
        self.done.append("unlock")
        return "Unlocked."

    def push(self) -> str:
        """Pushes the door."""
        self.done.append("push")
        return "Pushed."

    def score(self, answer):
        return self.done == ([] if "open already" in self.request else ["unlock", "push"])
'''


@pytest.mark.slow
def test_episodes_found_by_sampling_give_examples_and_a_lesson_for_each_step(
    script, empty_model, tmp_path
):
    def reply(prompt):
        steps = sum(message.role == "assistant" for message in prompt.messages)
        lucky = prompt.sampling.temperature and random.Random(prompt.seed).random() < 0.8
        if steps < 2 and (prompt.adapter or lucky) and "already" not in repr(prompt.messages):
            name, in_json = ["unlock", "push"][steps], '{"name"' in prompt.messages[0].content
            return json.dumps({"name": name, "arguments": {}}) if in_json else name
        return "Done."

    script.reply = reply
    (tmp_path / "door.py").write_text(DOOR)
    given = {"env": f"{tmp_path / 'door.py'}:Door", "draw": 60, "base": empty_model}
    with Workspace.init(tmp_path / "w", **given) as workspace:
        with (workspace.path / "pawl.toml").open("a") as config:
            config.write('embedder = ""\ntasks = 16\n')
        [row] = workspace.improve()
        [journal] = journals(workspace._store)
        raced = {entrant.description for entrant in journal.recall("search", SearchResult).field}
        made = journal.recall("discover", Discovered).made
    assert (row.released, row.change, row.difficulty) == (True, "weights", 1)
    assert "3 worked episodes" in raced
    assert "a runbook drawn from successes" not in raced, "It would allow every failure."
    assert made and all(each.task.instance.seed % 4 == 0 for each in made)
    assert {lesson.prompt.messages[0].content for lesson in script.taught[0]} == {"Use your tools."}
    assert [lesson.reply for lesson in script.taught[0][:3]] == ["unlock", "push", "Done."]
