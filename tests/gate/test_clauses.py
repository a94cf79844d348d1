import pytest

from pawl.core.verdicts import Clause, Evidence
from pawl.gate.clauses import beats, overall
from pawl.gate.contract import Contract

CONTRACT = Contract(version=1, alpha=0.05, min_tasks=1, max_unscored=0.1)


def judged(units, old, new):
    evidence = Evidence(units=tuple(units), scores={"old": tuple(old), "new": tuple(new)})
    return beats("beats-live", "new", "old", evidence, CONTRACT, 0.05)


def test_the_tasks_of_one_conversation_count_once():
    assert judged("abcdefgh", [0] * 8, [1] * 8).verdict == "pass"
    together = judged("aaaabbbb", [0] * 8, [1] * 8)
    assert (together.verdict, together.comparison.n) == ("inconclusive", 2)


@pytest.mark.parametrize(("unscored", "verdict"), [(1, "pass"), (2, "invalid")])
def test_unscored_tasks_are_left_out_up_to_the_limit(unscored, verdict):
    assert (
        judged("abcdefghij", [0] * 10, [None] * unscored + [1] * (10 - unscored)).verdict == verdict
    )


def test_the_worst_clause_decides():
    worsening = ["pass", "inconclusive", "fail", "invalid"]
    clauses = [Clause(name="", verdict=verdict, reason="") for verdict in worsening]
    assert [overall(clauses[:n]) for n in (1, 2, 3, 4)] == worsening
