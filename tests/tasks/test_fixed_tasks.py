"""An environment with a fixed list of tasks."""

import re
import shutil
import sys

import pytest

from pawl import Workspace
from pawl.core.errors import InputError
from pawl.core.progress import Silent
from pawl.gate.amendments import contract_in_force
from pawl.pipeline import extensions
from pawl.pipeline.evaluate import fresh_tasks
from pawl.project import renewal
from pawl.project.intake import draw_first_sets
from pawl.project.sets import NAMES, load_set
from pawl.tasks.environments import load_environment

ECHO = """\
from pathlib import Path
from pawl import Scenario

class Echo(Scenario):
    tasks = {tasks}

    def __init__(self, item, difficulty):
        self.item, self.request = item, f"Say {{{said}}}"

    def score(self, answer):
        return answer == str(self.item)
"""


class Notes(Silent):
    text = ""

    def note(self, text):
        self.text += text + "\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])

    def made(tasks, said="item", more=""):
        (tmp_path / "env.py").write_text(ECHO.format(tasks=tasks, said=said) + more)
        return load_environment("env.py:Echo", tmp_path)

    return made


def numbers(tasks):
    return [int(task.request.user_text().split()[1]) for task in tasks]


def drawn(environment, count=None, seed=0, progress=None):
    found = draw_first_sets(environment, count, seed, progress or Silent())
    return [numbers(found[name]) for name in NAMES]


@pytest.mark.slow
def test_a_list_is_taken_whole_and_split_whatever_its_order(load):
    practice, dev, sealed = sets = drawn(load("range(1100)"))
    assert [len(each) for each in sets] == [605, 165, 330]
    assert sorted(practice + dev + sealed) == list(range(1100))
    assert practice == sorted(practice) and sealed != sorted(sealed)
    assert drawn(load("range(1099, -1, -1)")) == [practice[::-1], dev, sealed]
    assert drawn(load("range(1100)"), seed=1) != sets
    assert [len(each) for each in drawn(load("range(1100)"), 20)] == [11, 3, 6]


def test_a_given_split_is_kept_and_no_eval_item_is_built(load):
    lists = "{'practice': range(70), 'sealed': range(100, 105), 'eval': ['x']}"
    practice, dev, sealed = drawn(load(lists, "item + 0"))
    assert (len(dev), sorted(practice + dev)) == (15, list(range(70)))
    assert sorted(sealed) == list(range(100, 105))
    lists = "{'practice': range(3), 'dev': range(10, 60), 'sealed': range(100, 190)}"
    assert [len(each) for each in drawn(load(lists))] == [3, 50, 90]


def test_items_that_start_alike_are_one_task(load):
    notes = Notes()
    sets = drawn(load("range(40)", "item % 20"), progress=notes)
    assert sorted(n for each in sets for n in each) == list(range(20))
    assert "start as another task does: 20." in notes.text


def test_items_that_differ_only_in_state_are_different_tasks(load):
    assert sum(map(len, drawn(load("range(20)", "0", "    persona = 'Be brief.'")))) == 20


def test_a_task_follows_its_item_and_an_edited_item_is_refused(load):
    first = load("[{'n': 1, 'right': 'a'}, {'n': 2, 'right': 'b'}]", "item['n']")
    task = first.listed_task(first.listed["practice"][0])
    moved = load("[{'n': 3}, {'n': 2}, {'right': 'a', 'n': 1}]", "item['n']")
    assert moved.open(task).item == {"n": 1, "right": "a"}
    with pytest.raises(InputError, match=r"no longer has.*an item"):
        load("[{'n': 1, 'right': 'c'}]", "item['n']").open(task)
    with pytest.raises(InputError, match="no longer has the `tasks`"):
        load("None").open(task)


def test_an_episode_cannot_change_the_item_of_the_next(load):
    environment = load("[{'rows': []}]", "0")
    task = environment.listed_task(environment.listed["practice"][0])
    environment.open(task).item["rows"].append("left behind")
    assert environment.open(task).item == {"rows": []}


def test_a_path_beside_the_file_names_the_same_item_in_a_copy_of_the_project(load, tmp_path):
    here = load("[Path(__file__).parent / 'a', str(Path(__file__).resolve().parent / 'b')]", "0")
    (copy := tmp_path / "worker" / "w").mkdir(parents=True)
    shutil.copy(tmp_path / "env.py", copy.parent)
    assert load_environment("../env.py:Echo", copy).listed == here.listed
    assert len(here.listed["practice"]) == 2


@pytest.mark.parametrize(
    ("tasks", "cause"),
    [
        ("{'train': [1]}", "the key 'train'"),
        ("{'eval': [1]}", "no key 'practice'"),
        ("'games.json'", "a str as its `tasks`"),
        ("{'practice': iter([1])}", r"list_iterator as its `tasks\['practice'\]`"),
        ("{'practice': [1], 'dev': []}", r"no item in its `tasks\['dev'\]`"),
        ("{'practice': [1, 2], 'eval': [3, 2]}", r"\['practice'\]\[1\] and tasks\['eval'\]\[1\]"),
        ("[1, 2, 3]; difficulties = (1, 2)", "both `tasks` and several"),
        ("[1, 2, 'x']", r"line 8: Echo\(tasks\[2\], difficulty\) raised TypeError"),
        ("[3, int, str]", "cannot be told apart, at places 1 and 2"),
        ("[1, 2, 2]", "no task for sealed"),
    ],
)
def test_a_faulty_list_is_explained(load, tasks, cause):
    with pytest.raises(InputError, match=cause):
        drawn(load(tasks, "item + 0"))


def test_a_tool_named_tasks_is_no_list(load):
    assert load("lambda self: []").task(5, 1).request.user_text() == "Say 5"


@pytest.mark.slow
def test_a_workspace_keeps_each_item_in_its_place_as_the_list_grows(
    load, script, empty_model, tmp_path
):
    load("{'practice': range(20), 'eval': [903, 901, 902]}")
    given = {"env": f"{tmp_path / 'env.py'}:Echo", "base": empty_model}
    with Workspace.init(tmp_path / "w", **given) as workspace:
        runtime, store = workspace._runtime, workspace._store
        first = {name: load_set(store, name) for name in NAMES}
        assert extensions.generator(runtime, "", like=first["practice"][0]) is None
        assert numbers(fresh_tasks(runtime, None)) == [903, 901, 902]
        script.reply = lambda prompt: "903"
        assert [task.score for task in workspace.eval(tasks=2).tasks] == [1, 0]
        assert sum(workspace.add_tasks(draw=10).values()) == 0
        with workspace.chat() as chat:
            assert chat.example == first["practice"][0].request.user_text()

    load("{'practice': range(59, -1, -1)}")
    with Workspace(tmp_path / "w") as workspace:
        assert sum(workspace.add_tasks(draw=100).values()) == 40
        now = {name: numbers(load_set(workspace._store, name)) for name in NAMES}
        assert all(set(numbers(first[name])) <= set(now[name]) for name in NAMES)
        assert sorted(n for each in now.values() for n in each) == list(range(60))
        with pytest.raises(InputError, match="no list for `eval`"):
            workspace.eval()


@pytest.mark.slow
def test_a_fresh_sealed_batch_comes_only_from_unused_items_of_the_sealed_list(
    load, script, empty_model, tmp_path
):
    def renewed():
        with Workspace(tmp_path / "w") as workspace, workspace._store.writer("test"):
            store, notes = workspace._store, Notes()
            renewal.renew(workspace._runtime, contract_in_force(store), notes)
            return set(numbers(load_set(store, "sealed"))), notes.text

    load("{'practice': range(20), 'sealed': [100], 'eval': range(900, 999)}")
    Workspace.init(tmp_path / "w", env=f"{tmp_path / 'env.py'}:Echo", base=empty_model).close()
    load("{'practice': range(90), 'sealed': [100], 'eval': range(900, 999)}")
    sealed, said = renewed()
    assert sealed == {100} and "unused items: add them" in said
    load("{'practice': range(90), 'sealed': range(100, 200), 'eval': range(900, 999)}")
    sealed, said = renewed()
    assert {100} < sealed < set(range(100, 200)) and "fresh ones were drawn" in said


@pytest.mark.slow
def test_a_generation_attempts_no_item_outside_its_sets(load, script, empty_model, tmp_path):
    load("{'practice': range(200), 'eval': range(900, 910)}")
    script.reply = lambda prompt: "0"
    given = {"env": f"{tmp_path / 'env.py'}:Echo", "base": empty_model, "draw": 40}
    with Workspace.init(tmp_path / "w", **given) as workspace:
        with (workspace.path / "pawl.toml").open("a") as config:
            config.write('embedder = ""\n')
        workspace.improve(skip=("gate",))
        practice, dev = (set(numbers(load_set(workspace._store, name))) for name in NAMES[:2])
    asked = (re.fullmatch(r"Say (\d+)", prompt.messages[-1].content) for prompt in script.asked)
    assert practice <= {int(found[1]) for found in asked if found} <= practice | dev
