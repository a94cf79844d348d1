"""Practice on a log's whole turns."""

import json

from pawl.core.messages import Call, Message, assistant, user
from pawl.improve.journal import journals
from pawl.improve.records import Attempted


def write_log(file, count):
    rows = []
    for n in range(100, 100 + count):
        call = Call(name="track", arguments={"parcel": n}, id="a")
        turns = (
            user(f"Where is {n}"),
            assistant(calls=(call,)),
            Message(role="tool", content=f"depot{n}", call_id="a"),
            assistant(f"depot{n}"),
        )
        rows.append(json.dumps({"messages": [turn.to_openai() for turn in turns]}))
    file.write_text("\n".join(rows))
    return file


def reply(prompt):
    """For an odd number it asks after another parcel than the log did."""
    said = prompt.messages[-1].content.split()[-1]
    if not said.isdigit():
        return said
    return json.dumps({"name": "track", "arguments": {"parcel": int(said) // 2 * 2}})


def test_practice_replays_turns_and_learns_only_the_steps_that_were_taken(start, script, tmp_path):
    settings = 'embedder = ""\ntransforms = []\nreplay = true'
    track = {"name": "track", "parameters": {"properties": {"parcel": {"type": "integer"}}}}
    (tools := tmp_path / "tools.json").write_text(json.dumps([track]))
    log = write_log(tmp_path / "log.jsonl", 40)
    workspace = start(log, tools=tools, settings=settings, teach=0)
    script.reply = reply
    workspace.improve(1, skip="search")
    [journal] = journals(workspace._store)
    attempts = journal.recall("attempt", Attempted).attempts
    whole = {(a.episode.ending, a.score) for a in attempts if a.episode.events}
    assert whole == {("answered", 1), ("diverged", None)}
    lessons = [lesson for taught in script.taught for lesson in taught]
    assert {lesson.reply.startswith("{") for lesson in lessons} == {True, False}
    assert all(lesson.reply == reply(lesson.prompt) for lesson in lessons)
