"""The counts that show a collapse."""

from pawl.core.episodes import Episode, Event
from pawl.core.messages import Call, Request, assistant, user
from pawl.core.tasks import Instance, Task
from pawl.improve import variety
from pawl.improve.records import Attempt
from tests.scripted import parity_rows


def tried(seed, difficulty, *names, passed=True, teacher=False):
    task = Task(
        request=Request(messages=(user("Play."),)),
        instance=Instance(environment="e", seed=seed),
        difficulty=difficulty,
    )
    events = []
    for call in (Call(name=name, arguments={"n": seed % 2}, id=str(seed)) for name in names):
        events += [
            Event(kind="reply", message=assistant("", (call,))),
            Event(kind="call", call=call),
        ]
    blank = dict.fromkeys(("pair", "task", "executor", "specialist"), "")
    episode = Episode(**blank, seed=0, steps=(), answer=assistant(), events=tuple(events))
    return task, Attempt(episode=episode, score=passed, passed=passed, teacher=teacher)


def test_each_task_counts_once_and_a_teachers_episodes_not_at_all():
    found = variety.measure(
        [
            tried(0, 10, "look", passed=False),
            tried(0, 10, "look", "pay"),
            tried(0, 10, "pay"),
            tried(1, 2, "look", "pay"),
            tried(2, 2, "look", "pay"),
            tried(3, 2, "pay", "look"),
            tried(4, 2, "look", passed=False),
            tried(4, 2, "ask", teacher=True),
        ]
    )
    assert variety.describe(found) == (
        "Variety: 5 tasks with 1 distinct request (by difficulty: 4 at 2, 1 at 10). The 4 that "
        "passed have 3 distinct episodes and 2 tool sequences, of which the commonest makes up 75%."
    )
    assert variety.describe(variety.measure([tried(0, 0, passed=False)])).endswith("none of them.")
    assert variety.measure([]) is None


def test_a_generation_tells_and_logs_that_all_its_passes_are_one_answer(start, script, notes):
    script.answers = dict(rows := parity_rows(120))
    workspace = start(rows, teach=4)
    workspace.improve(skip=["search", "train", "gate"])
    first, row = workspace.log()
    assert first.variety is None and row.variety.tasks > row.variety.passed > 1
    assert (row.variety.episodes, row.variety.tool_sequences, row.variety.commonest) == (1, 0, 1)
    assert "have 1 distinct answer, of which the commonest makes up 100%." in notes.text
