"""From one base to another, with a script for each."""

import shutil

import pytest

from pawl import Workspace
from pawl.core.errors import InputError
from pawl.core.executors import TrainResult
from pawl.core.pairs import Adapter
from pawl.engine.files import locate
from pawl.improve.gate_cost import GateCost, PairCost
from pawl.pipeline.rebase import fit_to_budget
from pawl.store.events import RebaseEvent
from tests import scripted

pytestmark = pytest.mark.slow

ROWS = scripted.parity_rows(200)


class Newer(scripted.Script):
    identity = scripted.Script.identity.model_copy(update={"base": "newer"})

    def train(self, lessons, recipe, **options):
        self.taught.append(lessons)
        self.starts.append(options["start"])
        adapter = self.store.put_adapter(Adapter({"base": "newer"}, b"newer"))
        return TrainResult(
            adapter=adapter, rows=len(lessons), dropped=0, tokens=1, seconds=1, loss=0
        )


@pytest.fixture
def moving(start, script, empty_model, tmp_path, run_on):
    """The old base has learnt two thirds of the answers, and the new one can learn all."""
    shutil.copytree(empty_model, folder := tmp_path / "newer")
    (folder / "config.json").write_text('{"newer": true}')
    newer, digest = Newer(), locate(str(folder)).digest
    script.answers, newer.answers = dict(ROWS[:100]), dict(ROWS)
    work = start(ROWS)
    assert work.improve(skip="search")[0].released
    run_on(newer, newer.trainer, base=digest)
    return work, folder, newer


def test_it_is_trained_anew_gated_released_and_rolled_back(moving, script):
    work, folder, newer = moving
    old, config = work.resolve("live"), (work.path / "pawl.toml").read_text()
    verdict = work.rebase(folder)
    assert verdict.verdict == "pass" and work.resolve("live") == old
    assert "another executor" in scripted.clause(verdict, "executor").reason
    assert newer.starts == [None]
    assert sorted(map(repr, newer.taught[0])) == sorted(map(repr, script.taught[0]))
    assert (
        scripted.harness_of(work, verdict.pair).specialists == scripted.harness_of(work).specialists
    )

    assert work.release(verdict.pair) == verdict
    assert str(folder) in (work.path / "pawl.toml").read_text() and not work.status().edited
    with Workspace(work.path) as again:
        assert again.ask("1199").message.content == "odd"
        assert again.rollback() == old and (work.path / "pawl.toml").read_text() == config
        assert again.ask("1199").message.content == "even"
        assert again.verify() == []


def test_an_interrupted_one_goes_on_and_trains_nothing_twice(moving):
    work, folder, newer = moving

    def interrupt():
        if newer.taught:
            raise KeyboardInterrupt

    newer.before_step = interrupt
    with pytest.raises(KeyboardInterrupt):
        work.rebase(folder, budget="10m")
    newer.before_step = lambda: None
    verdict = work.rebase(folder)
    assert verdict.verdict == "pass" and work.rebase(folder) == verdict
    assert len(newer.taught) == 1


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('may_change = ["*"]', 'may_change = ["weights"]', "changes model"),
        ('# dtype = "float32"', 'base = "0000"', "fixed at 0000"),
    ],
)
def test_the_contract_can_forbid_it_before_any_work(moving, old, new, said):
    work, folder, newer = moving
    scripted.amend(work, old, new)
    with pytest.raises(InputError, match=said):
        work.rebase(folder)
    assert not newer.asked and not newer.taught


def test_a_base_that_is_no_better_is_measured_and_can_be_overridden(moving, script):
    work, folder, newer = moving
    script.answers = newer.answers
    script.identity = script.identity.model_copy(update={"engine": "another"})
    with pytest.raises(InputError, match="pawl baseline"):
        work.rebase(folder)
    assert not newer.taught
    work.baseline()
    verdict = work.rebase(folder)
    assert (verdict.verdict, verdict.clauses[0].comparison.gain) == ("inconclusive", 0)
    work.release(verdict.pair, override="a longer context")
    assert work.resolve("live") == verdict.pair


def test_the_same_base_is_refused(moving, empty_model):
    with pytest.raises(InputError, match="already runs"):
        moving[0].rebase(empty_model)


def test_a_budget_is_shared_between_the_specialists_and_the_gate():
    whole, cost = RebaseEvent(base="b", live="l"), GateCost([PairCost(1)])
    cut = fit_to_budget(whole, {"a": 300, "b": 900}, cost, 1000, 10, used=20, budget=120)
    assert (cut.tasks, cut.deadlines) == (40, {"a": 35, "b": 80})
    assert fit_to_budget(whole, {"a": 300}, cost, 1000, 10, used=20, budget=2000).tasks is None


def test_each_specialist_learns_its_own_trajectories(moving, script, tmp_path):
    work, folder, newer = moving
    rows = list(scripted.sorting_rows(200))
    script.answers |= dict(rows)
    work.add_tasks(scripted.write_csv(tmp_path / "sort.csv", rows), specialist="sorter")
    assert work.improve(skip="search")[0].released
    verdict = work.rebase(folder)
    taught = {frozenset(lesson.reply for lesson in lessons) for lessons in newer.taught}
    assert taught == {frozenset(("even", "odd")), frozenset(scripted.KINDS)}
    assert all(each.adapter for each in work.show(verdict.pair).specialists)
