import re

import pytest

from benchmarks.evidence import results, tables
from tests.manual.pages import text_of


def test_each_table_is_that_of_the_stored_results():
    shown = re.findall(r"(?:^\|.*\n)+", text_of("evidence.md"), re.MULTILINE)
    measured = [table.strip() for table in shown if re.search(r"\d\.\d%", table)]
    assert measured == tables.filled(results.KEPT)


def test_each_stored_run_on_snips_had_its_whole_budget_and_the_rows_that_the_page_names():
    runs = [*results.stored("compounding").values(), *results.stored("parts").values()]
    found = {(run["share"], *marks) for run in runs for marks in run["marks"].values()}
    assert found == {(1, "test")}


def test_a_gain_is_paired_task_by_task():
    before = "0" * 50 + "1" * 50
    steady, shaken = "0" * 40 + "1" * 60, "1" * 60 + "0" * 40
    narrow, wide = results.gain(before, steady), results.gain(before, shaken)
    assert narrow.score == pytest.approx(0.1) == wide.score
    assert wide.low < 0 < narrow.low < narrow.high < wide.high
