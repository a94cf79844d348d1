"""The table of families is the result of the run, and that result keeps the promises."""

import json

import pytest

from benchmarks import families_table

RESULT = json.loads(families_table.RESULTS.read_text(encoding="utf-8"))


def test_the_page_shows_the_result_file():
    page = families_table.PAGE.read_text(encoding="utf-8")
    assert families_table.GENERATED.findall(page) == [families_table.tables(RESULT)]


@pytest.mark.parametrize(
    "name", ["Qwen3", "Qwen3, thinking", "Qwen3.5", "Qwen3.5, thinking", "Llama 3"]
)
def test_the_first_families_work_throughout(name):
    refused = {cell for cell, found in RESULT["rows"][name].items() if "why" in found}
    assert refused == ({"thinking"} if name == "Llama 3" else set())  # It has none.


def test_granite_ran_on_real_weights_in_each_program():
    row = RESULT["rows"]["Granite 4"]
    assert row["weights"] == "ibm-granite/granite-4.0-350m"
    assert {row[form]["state"] for form in ("peft", "merged", "gguf", "ollama")} == {"works"}
