import sys
from collections import Counter
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import pytest

from pawl.core.errors import InputError, OutageError
from pawl.core.messages import Request, assistant, user
from pawl.core.tasks import Task
from pawl.tasks.checkers import function
from pawl.tasks.checkers.load import load_checker
from pawl.tasks.environments import TaskSampler, load_environment

EXAMPLES = Path(__file__).parents[2] / "examples"
SUMS = """\
import random
from pawl import Scenario

class Sums(Scenario):
    difficulties = (1, 2)

    def __init__(self, seed, difficulty):
        self.number = random.Random(seed).randrange(10**difficulty)
        self.request = f"Say {self.number} at level {difficulty}."

    def score(self, answer):
        return answer == str(self.number)

    def close(self):
        print("closing")
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])

    def made(source=SUMS, spec="env.py:Sums"):
        (tmp_path / "env.py").write_text(source)
        return load_environment(spec, tmp_path)

    return made


def test_a_task_opens_as_the_scenario_that_made_it(load, capsys):
    environment = load()
    task = environment.task(7, 2)
    assert (task.instance.seed, task.difficulty, task.references) == (7, 2, ())
    assert environment.open(task).score(task.request.user_text().split()[1])
    assert capsys.readouterr() == ("", "closing\n")


def test_a_scenario_may_state_memories_and_import_its_neighbours_late(load, tmp_path):
    (tmp_path / "beside_sums.py").write_text("RIGHT = 0.5")
    source = SUMS.replace("answer == str(self.number)", "__import__('beside_sums').RIGHT")
    environment = load(source + "    memories = ['Lives in Oslo.']")
    task = environment.task(1, 1)
    assert task.memories == ("Lives in Oslo.",) and environment.open(task).score("") == 0.5


def test_an_edit_changes_the_identity_and_may_not_change_the_tasks(load):
    first = load()
    task = first.task(7, 2)
    assert load().identity == first.identity != load(SUMS + "# Edited.").identity
    with pytest.raises(InputError, match="another request"):
        load(SUMS.replace("Say", "Write")).open(task)


@pytest.mark.parametrize(
    ("old", "new", "cause", "line"),
    [
        ("Sums(Scenario)", "Sums", "not a scenario", None),
        ("Sums(Scenario)", "Other(Scenario)", "Name one of: Other", None),
        ("def score", "def mark", "no score", None),
        ("(1, 2)", "(2, 1)", "difficulties", None),
        ("(1, 2)", "3", "difficulties", None),
        ("import random", "import random(", "does not load", 1),
        ("10**difficulty", "1 / 0", "ZeroDivisionError", 8),
        ("    difficulties", "    memories = 'Oslo'\n    difficulties", "list of texts", None),
        ("self.request", "self.prompt", "request", None),
        ("    difficulties", "    faults = {'pay': 1}\n    difficulties", "none of its", None),
        ("    difficulties", "    tools = ['pay']\n    difficulties", "functions", None),
    ],
)
@pytest.mark.slow
def test_a_faulty_environment_is_named_with_its_place(load, old, new, cause, line):
    with pytest.raises(InputError, match=cause) as raised:
        load(SUMS.replace(old, new)).task(0, 1)
    assert raised.value.file.endswith("env.py") and raised.value.line == line


def test_sets_share_neither_a_seed_nor_a_request(load):
    drawer = TaskSampler(load(), seed=0)
    sealed, dev = drawer.draw("sealed", 8), drawer.draw("dev", 8)
    assert Counter(task.difficulty for task in sealed) == {1: 4, 2: 4}
    assert (
        TaskSampler(load(), 0).draw("sealed", 8)
        == sealed
        != TaskSampler(load(), 1).draw("sealed", 8)
    )
    rest = TaskSampler(load(), 0, known=sealed + dev).draw("practice", 500)
    tasks = sealed + dev + rest
    assert 100 < len(tasks) <= 110
    assert len({task.request.user_text() for task in tasks}) == len(tasks)
    assert [{t.instance.seed % 4 for t in drawn} for drawn in (rest, dev, sealed)] == [
        {0},
        {1},
        {2},
    ]


def test_scenarios_with_tools_may_open_with_the_same_words(load):
    source = SUMS.replace('f"Say {self.number} at level {difficulty}."', '"Hi"; self.tools = [abs]')
    assert len({task.id for task in TaskSampler(load(source), 0).draw("dev", 20)}) == 20


def test_a_checker_that_hangs_gives_no_score(tmp_path, monkeypatch):
    monkeypatch.setattr(function, "SECONDS", 0.05)
    source = "def f(answer):\n  while True:\n    try: sum(range(99))\n    except Exception: pass"
    (tmp_path / "c.py").write_text(source)
    task = Task(request=Request(messages=(user("Hi"),)))
    with pytest.raises(OutageError, match="was stopped"):
        load_checker("c.py:f", root=tmp_path).score(task, assistant())


@pytest.fixture(scope="module")
def shop():
    return load_environment("shop/shop.py:Shop", EXAMPLES)


def serve(scenario):
    """An agent that reads only what the customer and the tools say, and keeps the policy."""
    tools = {tool.__name__: tool for tool in scenario.tools}
    said = scenario.request
    while said:
        heard = said if "order " in said else f"{said} {scenario.reply('Which number?')}"
        words = heard.replace(".", "").replace("?", "").replace(",", "").split()
        number = int(next(word for word in words if word.isdigit()))
        order = tools["get_order"](number)
        city = [after for word, after in pairwise(words) if word == "to" and after.istitle()]
        if {"refund", "back"} & set(words):
            fresh = order["status"] == "delivered" and order["days"] <= 30
            tools["refund_order" if fresh else "escalate"](number)
        elif order["status"] != "unshipped":
            tools["escalate"](number)
        else:
            tools["redirect_order" if city else "cancel_order"](number, *city)
        said = scenario.reply("Done.")
    return number


@pytest.mark.slow
def test_in_the_shop_only_the_policy_scores(shop):
    for task in TaskSampler(shop, 0).draw("practice", 200):
        scenario = shop.open(task)
        assert not scenario.score("It is done.")
        number = serve(scenario)
        assert scenario.score("")
        scenario.tools[-1](number)
        assert not scenario.score("")
        scenario.close()


def test_in_the_shop_a_change_that_was_undone_still_counts(shop):
    scenario = shop.open(shop.task(0, 1))
    number = serve(scenario)
    [(city,)] = scenario.desk.db.execute("SELECT city FROM orders WHERE id = ?", [number])
    scenario.desk.redirect_order(number, "Rome")
    scenario.desk.redirect_order(number, city)
    assert not scenario.score("")


@pytest.mark.skipif(not find_spec("reasoning_gym"), reason="needs reasoning-gym")
@pytest.mark.parametrize("name", ["Sums", "Backwards"])
def test_reasoning_gym_runs_through_a_short_adapter(name):
    assert len((EXAMPLES / "reasoning.py").read_text().splitlines()) < 40
    environment = load_environment(f"reasoning.py:{name}", EXAMPLES)
    sizes = Counter()
    for task in TaskSampler(environment, 0).draw("dev", 40):
        scenario = environment.open(task)
        assert scenario.score(f"So <answer>{scenario.problem['answer']}</answer>") == 1
        assert scenario.score("?") < 0.1
        sizes[task.difficulty] += len(scenario.request)
    assert sizes[1] < sizes[4]
