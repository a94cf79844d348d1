import json

import pytest

from pawl import Workspace
from pawl.core.errors import InputError
from pawl.project.plans import parse_budget
from pawl.project.sets import NAMES, load_set
from tests.scripted import harness_of, sorting_rows, write_csv

TOOLS = [{"type": "function", "function": {"name": "ring"}}]


def sets_of(workspace):
    return {name: {task.id for task in load_set(workspace._store, name)} for name in NAMES}


def test_g0_is_the_users_prompt_with_no_examples(start, tmp_path):
    (tmp_path / "prompt.txt").write_bytes(b"\xef\xbb\xbfSort it.\r\nBriefly.\r\n")
    workspace = start(sorting_rows(60), prompt=tmp_path / "prompt.txt", specialist="sorter")
    specialist = harness_of(workspace, "g0").default
    assert (specialist.name, specialist.prompt) == ("sorter", "Sort it.\nBriefly.")
    assert not specialist.examples.pool
    assert workspace.commit() == workspace.resolve("g0")


def test_a_system_message_and_tools_that_all_rows_share_move_into_the_harness(
    start, script, tmp_path
):
    call = {"id": "1", "type": "function", "function": {"name": "ring", "arguments": "{}"}}
    file = tmp_path / "chat.jsonl"
    with file.open("w") as out:
        for n in range(20):
            turns = [{"role": "system", "content": "Help."}, {"role": "user", "content": str(n)}]
            turns.append({"role": "assistant", "tool_calls": [call]})
            print(json.dumps({"messages": turns, "tools": TOOLS}), file=out)
    workspace = start(file)
    specialist = harness_of(workspace).default
    assert (specialist.prompt, specialist.tools[0].name) == ("Help.", "ring")
    assert sum(workspace.add_tasks(file).values()) == 0
    for task in load_set(workspace._store, "dev"):
        assert (len(task.request.messages), task.request.tools) == (1, ())


def test_added_tasks_leave_the_old_ones_in_their_sets(start, tmp_path):
    workspace = start(sorting_rows(100))
    before = sets_of(workspace)
    more = write_csv(tmp_path / "more.csv", [*sorting_rows(100), *sorting_rows(80, start=100)])
    assert sum(workspace.add_tasks(more).values()) == 80
    after = sets_of(workspace)
    assert all(before[name] < after[name] for name in NAMES)
    assert workspace.status().tasks == {name: len(after[name]) for name in NAMES}


def test_init_overwrites_nothing_and_a_failed_one_leaves_nothing(start, tmp_path):
    start(sorting_rows(30))
    with pytest.raises(InputError, match="already"):
        start(sorting_rows(30))
    (tmp_path / "mine" / "harness").mkdir(parents=True)
    with pytest.raises(InputError, match="overwrite harness"):
        start(sorting_rows(30), name="mine")
    with pytest.raises(InputError, match="cannot score"):
        start(sorting_rows(30), name="failed", checker="number")
    assert not (tmp_path / "failed").exists()


def test_the_same_data_names_the_same_pair_wherever_it_is(start):
    first, second = (start(sorting_rows(30), name=name) for name in ("a", "b"))
    assert first.resolve("g0") == second.resolve("g0")


def test_another_base_under_the_same_name_is_refused(start, tiny_model):
    workspace = start(sorting_rows(30))
    config = workspace.path / "pawl.toml"
    config.write_text(config.read_text().replace(str(tiny_model()), str(tiny_model("gpt2"))))
    with pytest.raises(InputError, match="not those that this workspace was made with"):
        workspace.ask("apple")


@pytest.mark.parametrize(
    ("line", "cause"),
    [("rnak = 3", "no such setting"), ("rank = -1", "greater than"), ("rank = ", "TOML")],
)
def test_a_fault_in_the_settings_names_its_line(start, line, cause):
    path = start(sorting_rows(30), settings=line).path
    with Workspace(path) as workspace, pytest.raises(InputError, match=cause) as caught:
        workspace.status()
    assert caught.value.line == len((path / "pawl.toml").read_text().splitlines())


def test_budgets():
    given = ["90s", "20m", "1h30m", "1.5 hours", "2 min", 5, None]
    assert [parse_budget(budget) for budget in given] == [90, 1200, 5400, 5400, 120, 5, None]
    for bad in ("20", "soon", "0m", "-5m", "", -1, float("nan")):
        with pytest.raises(InputError, match="not a budget"):
            parse_budget(bad)


def write_chats(file, conversations):
    file.write_text("".join(json.dumps({"messages": turns}) + "\n" for turns in conversations))
    return file


def turn(role, content):
    return {"role": role, "content": content}


def test_conversations_count_once_and_are_taught_from_their_start(start, notes, tmp_path):
    chats = [
        [turn(role, f"{role} {n} {k}") for k in range(5) for role in ("user", "assistant")]
        for n in range(20)
    ]
    workspace = start(write_chats(tmp_path / "chats.jsonl", chats), teach=10)
    taught = [task for task in load_set(workspace._store, "practice") if task.taught]
    shown = {m for task in taught for m in task.request.messages if m.role == "assistant"}
    assert len(taught) == 10
    assert shown <= {task.references[0] for task in taught}
    assert "30 sealed tasks" in notes.text and "to release anything: it has 6 tasks" in notes.text


def test_one_odd_system_message_does_not_keep_the_usual_one_out(start, notes, tmp_path):
    chats = [
        [turn("system", "Usual." if n else "Odd."), turn("user", str(n)), turn("assistant", "ok")]
        for n in range(30)
    ]
    assert harness_of(start(write_chats(tmp_path / "c.jsonl", chats))).default.prompt == "Usual."
    assert "a system message of their own: 1." in notes.text


def test_references_that_the_constraint_forbids_are_told(start, notes, tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps(TOOLS))
    call = {"id": "1", "type": "function", "function": {"name": "text", "arguments": "{}"}}
    chats = [[turn("user", str(n)), {"role": "assistant", "tool_calls": [call]}] for n in range(20)]
    start(write_chats(tmp_path / "chats.jsonl", chats), tools=tmp_path / "tools.json")
    assert "forbids the right answer to 11 of 11 tasks checked, such as 'text({})'" in notes.text
