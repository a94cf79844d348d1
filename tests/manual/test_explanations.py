"""The examples and tables of the pages on statistics and architecture."""

import re
import sys
import tomllib
from pathlib import Path
from types import ModuleType, SimpleNamespace
from unittest.mock import Mock

import pytest

from pawl import Workspace
from pawl.gate import budget
from pawl.gate.amendments import contract_in_force
from pawl.gate.statistics import smallest_gain
from pawl.store.events import LookEvent
from pawl.tasks.checkers import table
from tests.manual.pages import ROOT, block, blocks, prose
from tests.scripted import write_csv

pytestmark = pytest.mark.slow

STATISTICS, ARCHITECTURE = "statistics.md", "architecture.md"


def row(heading):
    [cells] = re.findall(rf"^\| {heading} \|(.*)\|$", prose(STATISTICS), re.MULTILINE)
    return [float(cell.replace(",", "")) for cell in cells.split("|")]


@pytest.fixture
def contract(inside):
    """The default one."""
    with Workspace(".") as workspace:
        return contract_in_force(workspace._store)


@pytest.mark.parametrize("example", blocks("python", page=STATISTICS), ids=["gain", "margin"])
def test_an_example_prints_what_its_comments_say(example, capsys):
    exec(example.text, {})
    assert capsys.readouterr().out.splitlines() == re.findall("^# (.*)", example.text, re.MULTILINE)


def test_the_gains_that_a_first_look_can_prove(contract):
    level = contract.alpha * budget.next_spend(0, [], contract)
    gains = [round(100 * smallest_gain(int(tasks), level)) for tasks in row("Sealed tasks")]
    assert gains == row("Gain, in points")


@pytest.mark.parametrize(("outcome", "passed"), [("were refused", False), ("passed", True)])
def test_the_levels_of_looks_in_a_row(contract, outcome, passed):
    charged = []
    for shown in row(f"Its level, if all before it {outcome}"):
        spend = budget.next_spend(0, charged, contract)
        level = contract.alpha * spend * budget.share_left(0, charged)
        assert level == pytest.approx(shown, abs=6e-5)
        look = Mock(spec=LookEvent, spend=spend, passed=passed, finishes=None)
        charged.append(SimpleNamespace(seq=1, event=look))
    assert charged


def test_the_table_of_packages_is_the_enforced_one():
    rows = re.findall(r"^\| (`\w+`(?:, `\w+`)*) \|", prose(ARCHITECTURE), re.MULTILINE)
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    [layers] = [each["layers"] for each in contracts["contracts"] if each["type"] == "layers"]
    assert ["__main__", *(each.replace("`", "").replace(",", " |") for each in rows)] == layers


def test_adding_a_checker(reader, script, monkeypatch):
    module = ModuleType("pawl.tasks.checkers.words")
    exec(block(ARCHITECTURE, "def same_words").text, vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    line = eval("{" + block(ARCHITECTURE, "CheckerKind").text + "}", vars(table))
    for kinds in (table.CHECKERS, table.BUILT_IN):
        monkeypatch.setitem(kinds, "same-words", line["same-words"])
    rows = [(f"Trip {n}", ["by train", "by air"][n % 2]) for n in range(20)]
    write_csv(Path("trips.csv"), rows)
    script.reply = lambda _: "train by"
    with Workspace.init("app", "trips.csv", checker="same-words") as workspace:
        assert workspace.eval("trips.csv").score == 0.5
