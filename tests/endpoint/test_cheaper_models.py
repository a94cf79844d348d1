import pytest

from pawl import Workspace
from pawl.project.sets import load_set
from tests import scripted
from tests.scripted import amend, clause, stopping
from tests.servers import completion, question

pytestmark = pytest.mark.slow
ROWS = dict(scripted.sorting_rows(500))
LINE = "cheaper_model_margin = 0.05"
PRICES = """
prices.m = { input = 100, output = 300 }
prices.small = { input = 10, output = 30 }
prices.tiny = { input = 1, output = 3 }
prices.alike = { input = 50, output = 300 }
prices.dear = { input = 1000, output = 3000 }
"""


class Shop:
    """A workspace on the model `m`, at an endpoint that serves several."""

    def __init__(self, serve, on):
        self.wrong, self.usage, self.gone = {}, {}, set()
        self.workspace = on(serve(self._answer), rows=len(ROWS))
        self.edit("# retries", f"{PRICES}# retries")

    def edit(self, old, new):
        """Edits pawl.toml, and opens the workspace again as the next command would."""
        config = self.workspace.path / "pawl.toml"
        config.write_text(config.read_text().replace(old, new))
        self.workspace.close()
        self.workspace = Workspace(config.parent)

    def _answer(self, body):
        model, asked = body["model"], question(body)
        if model in self.gone:
            return 503, ""
        label = "unsure" if asked in self.wrong.get(model, ()) else ROWS.get(asked, "probe")
        return completion(label, model=model, usage=self.usage.get(model, (10, 5)))

    def model(self, name, loses=0):
        """Commits a model that is wrong on so many of the 150 sealed tasks."""
        lost = load_set(self.workspace._store, "sealed")[:loses]
        self.wrong[name] = {task.request.user_text() for task in lost}
        return self.workspace.commit(model=name)

    def looks(self):
        return len(self.workspace._store.history.looks())


@pytest.fixture
def shop(serve, on):
    yield (made := Shop(serve, on))
    made.workspace.close()


def test_a_cheaper_model_that_is_no_worse_is_released_on_one_look(shop):
    workspace, small = shop.workspace, shop.model("small")
    assert workspace.gate(small, no_worse_than=0.05).verdict == "pass"
    verdict = workspace.release(small)
    assert "1,000 tasks cost $0.25 against $2.50." in clause(verdict, "beats-live").reason
    assert (workspace.resolve("live"), shop.looks(), workspace.verify()) == (small, 1, [])


@pytest.mark.parametrize(
    ("name", "loses", "usage", "said"),
    [
        ("small", 4, (10, 5), "only 5.0 points are allowed"),
        ("dear", 0, (2, 1), "cost $5.00 against $2.50"),
        ("small", 0, (10, 75), "It must gain"),
        ("alike", 0, (1, 3), "It must gain"),
        ("small", 0, None, "the cost is unknown"),
        ("unlisted", 0, (10, 5), "the cost is unknown"),
    ],
)
def test_a_model_that_is_worse_or_saves_no_money_stays_out(shop, name, loses, usage, said):
    shop.usage[name] = usage
    verdict = shop.workspace.release(shop.model(name, loses), anyway=True)
    assert said in clause(verdict, "beats-live").reason
    assert shop.workspace.resolve("live") == shop.workspace.resolve("g0")


def test_an_older_contract_asks_for_a_gain_and_names_the_line(shop):
    workspace, small = shop.workspace, shop.model("small")
    amend(workspace, LINE, "")
    verdict = workspace.release(small)
    assert stopping(verdict) == {"beats-live": "inconclusive"}
    assert f"`{LINE}` under [cost]" in clause(verdict, "beats-live").reason
    amend(workspace, "[cost]", f"[cost]\n{LINE}")
    assert workspace.release(small).verdict == "pass"
    assert (workspace.resolve("live"), workspace.verify()) == (small, [])


def test_a_pass_under_one_price_releases_nothing_under_another(shop):
    small = shop.model("small")
    assert shop.workspace.gate(small).verdict == "pass"
    shop.edit("10, output = 30 ", "99, output = 299 ")
    assert stopping(shop.workspace.release(small)) == {"beats-live": "inconclusive"}
    assert shop.workspace.gate(small, no_worse_than=0.05).verdict == "pass"
    assert shop.workspace.verify() == []


def test_losses_of_cheaper_models_cannot_add_up(shop):
    workspace, first = shop.workspace, shop.workspace.resolve("live")
    amend(workspace, 'pinned = ["g0"]', "pinned = []")
    assert workspace.release(shop.model("small", loses=2)).verdict == "pass"
    tiny = shop.model("tiny", loses=3)
    assert set(stopping(workspace.release(tiny))) == {f"holds-{first[:12]}"}

    shop.gone.add("m")
    assert "A cheaper model replaced that pair" in clause(workspace.gate(tiny), "executor").reason


def test_cheaper_by_counts_money_only_under_the_line(shop):
    shop.usage["dear"] = (2, 1)
    workspace, dear = shop.workspace, shop.model("dear")
    amend(workspace, "[cost]", "[cost]\ncheaper_by = 0.5\nno_worse_than = 0.1")
    assert clause(workspace.gate(dear), "beats-live").rule == "gain"
    amend(workspace, LINE, "")
    assert "80% fewer tokens" in clause(workspace.gate(dear), "beats-live").reason
