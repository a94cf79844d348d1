"""A model judge's share of wins is never shown as a score, and never tested as one."""

import pytest

from pawl.cli.verdict_text import as_markdown, as_text
from pawl.core.verdicts import Paired, Verdict, overall
from pawl.gate.clauses.decide import decide
from pawl.gate.clauses.large_losses import is_large
from pawl.gate.clauses.wins import with_ties_kept
from pawl.gate.contract import Contract
from pawl.gate.evidence import Evidence
from pawl.gate.verdicts import read_verdict
from pawl.gate.verify import _gist
from pawl.project.sets import load_set
from pawl.report import views
from pawl.report.model_card import model_card
from pawl.report.timeline import verdict_scores
from tests.console.conftest import ui as ui
from tests.judges.test_judged_releases import write_cases
from tests.scripted import clause


@pytest.fixture
def gated(hosted, careful):
    """A pair that is right on about 96% of the tasks, and wins about 7% of them."""
    work = hosted()
    work.calibrate(cases=write_cases(work.path / "cases.csv", [f"q{n}" for n in range(30)]))
    pair = work.commit(prompt=careful)
    verdict = work.release(pair, anyway=True)
    items = [int(t.request.user_text().split()[-1]) for t in load_set(work._store, "sealed")]
    before, after = (sum(n % every > 0 for n in items) / len(items) for every in (9, 27))
    assert 0.8 < before < after
    return work, verdict, before, after


@pytest.mark.slow
def test_every_view_gives_the_checkers_score_and_counts_the_wins(gated):
    work, verdict, before, after = gated
    result = clause(verdict, "beats-live").comparison
    assert (result.measure, result.after) == ("wins", pytest.approx(after - before))
    assert (result.of_scores.before, result.of_scores.after) == pytest.approx((before, after))
    words = f"Won {result.better}, tied {result.n - result.better} and lost 0 of {result.n} tasks"
    card = model_card(work._store, work._pairs, verdict.pair)
    for text in ("\n".join(as_text(verdict)), as_markdown(verdict), card):
        assert f"{words}, and scored {after:.1%} against {before:.1%}" in text
        assert f"{result.after:.1%}" not in text
    assert views.overview(work._store).live.mean == pytest.approx(after)
    assert work.verify() == []


def test_the_console_counts_wins_and_gives_the_score(gated, ui):
    work, verdict, before, after = gated
    page = ui(work).get(f"/verdicts/{verdict.digest()}").text
    won = clause(verdict, "beats-live").comparison.better
    assert f"{won} <small>won</small>" in page
    assert f"It scored {after:.1%} against {before:.1%}" in page


def without(record, keys):
    if isinstance(record, dict):
        return {key: without(value, keys) for key, value in record.items() if key not in keys}
    return [without(each, keys) for each in record] if isinstance(record, list) else record


@pytest.mark.slow
def test_wins_that_were_stored_as_scores_decide_as_before_and_are_not_shown_as_scores(gated):
    work, verdict, *_ = gated
    store, new = work._store, {"wins", "checked", "measure", "grading"}
    stored = without(store.get_record(verdict.evidence, Evidence).to_json(), new)
    evidence = Evidence.model_validate(stored)
    fields = without(verdict.to_json(), new) | {"evidence": store.put_record(evidence)}
    old = Verdict.model_validate(fields)
    shown = read_verdict(store, store.put_record(old))
    assert [*map(_gist, shown.clauses)] == [*map(_gist, old.clauses)]
    assert shown.clauses[0].comparison.of_scores is None
    assert verdict_scores(store, old) == {}

    contract = store.get_record(old.contract, Contract)
    floored = contract.model_copy(update={"floors": {"score": 0.9}})
    assert [overall(decide(evidence, each)) for each in (contract, floored)] == ["pass", "fail"]
    today = decide(store.get_record(verdict.evidence, Evidence), floored)
    assert next(c for c in today if c.name == "floor:score").verdict == "pass"


def test_a_few_losses_among_many_ties_are_no_large_loss():
    units = tuple(map(str, range(40)))

    def lost(count):
        right = Paired(units=units, before=(1.0,) * 40, after=(1.0,) * 40)
        before = (1.0,) * count + (0.0,) * (40 - count)
        return Paired(units=units, before=before, after=(0.0,) * 40, wins=True, checked=right)

    assert not is_large(with_ties_kept(lost(3)))
    assert is_large(with_ties_kept(lost(25)))
