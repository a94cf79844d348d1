"""The guide to tasks, typed as it stands."""

import json
import re
from pathlib import Path

import pytest

from pawl import Workspace
from pawl.project.sets import load_set
from pawl.tasks.groups import copies
from pawl.tasks.readers.task_files import read_tasks
from tests import scripted
from tests.manual.conftest import write_lines
from tests.manual.pages import block, prose
from tests.workspace import test_comparing as scores

pytestmark = pytest.mark.slow

PAGE = "guides/tasks.md"


def test_previewing_a_file(reader):
    example = block(PAGE, "preview tickets.csv")
    rows = ["Where is my card?,card_arrival"] * 2 + ['"Agent code, please",007', "Hello,"]
    Path("tickets.csv").write_text("\n".join(["text,category", *rows]))
    [said] = reader.follow(example)
    assert said.out + said.err == example.text.split("\n", 1)[1]


def test_choosing_columns(reader):
    answers = [{"text": "Oslo"}, {"text": "Lima"}]
    write_lines("export.json", [{"context": "Go to Oslo.", "question": "To?", "answers": answers}])
    [said] = reader.follow(block(PAGE, "export.json"))
    assert json.loads(said.out) == {"input": "Go to Oslo.\n\nTo?", "target": "Oslo"}


def test_a_bad_answer_is_left_out_of_every_row(reader):
    bad = json.loads(block(PAGE, "thumbs").text)
    write_lines("rated.jsonl", [bad | {"thumbs": ""}, bad, bad | {"response": "No.", "thumbs": ""}])
    said = reader.run("pawl", "tasks", "preview", "rated.jsonl")
    assert json.loads(said.out) == {"input": bad["prompt"], "target": "No."}


def test_the_sizes_of_the_sets(reader):
    table = re.findall(r"(?m)^\| ([\d,]+) \| ([\d,]+) \| ([\d,]+) \| ([\d,]+) \|$", prose(PAGE))
    assert table
    for row in table:
        total, *sizes = (int(cell.replace(",", "")) for cell in row)
        data = scripted.write_csv(Path("many.csv"), scripted.parity_rows(total))
        with Workspace.init(f"of{total}", data) as workspace:
            tasks = workspace.status().tasks
        assert [tasks[name] for name in ("practice", "dev", "sealed")] == sizes


def test_which_requests_are_near_duplicates(tmp_path):
    table = re.findall(r"(?m)^\| `(.*)` and `(.*)`.* \| (Near duplicates|Different)", prose(PAGE))
    assert len(table) == 4
    for first, second, counted in table:
        rows = [(first, "a"), (second, "b" if counted == "Different" else "a"), ("Hello", "c")]
        tasks = read_tasks(scripted.write_csv(tmp_path / "two.csv", rows)).tasks
        assert len(copies(tasks)) == (3 if counted == "Different" else 2), first


def test_bringing_a_sealed_set_and_adding_tasks(reader):
    rows = scripted.parity_rows(180)
    for name, start, end in [("held-out", 100, 130), ("march", 130, 160), ("fresh", 160, 180)]:
        scripted.write_csv(Path(f"{name}.csv"), rows[start:end])
    reader.follow(block(PAGE, "--sealed held-out.csv"))
    reader.follow(block(PAGE, "march.csv"))
    with Workspace("app") as workspace:
        tasks = workspace.status().tasks
    assert (tasks["sealed"], sum(tasks.values())) == (30 + 20, 180)


def test_hiding_references(reader):
    reader.follow(block(PAGE, "--teach"))
    with Workspace("few") as workspace:
        assert sum(task.taught for task in load_set(workspace._store, "practice")) == 20


def test_comparing_other_tools_scores(reader):
    results = [
        scores.result(test, column, column, provider={"id": ["small", "gpt"][column]})
        for test in "abcdef"
        for column in (0, 1)
    ]
    scores.promptfoo(Path("results.json"), results)
    scores.inspect(Path("old.eval"), "IIIIII")
    scores.inspect(Path("new.eval"), "CCCCCC")
    assert ["pass" in said.out for said in reader.follow(block(PAGE, "compare"))] == [True] * 3
