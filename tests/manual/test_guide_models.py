"""The guide to models, typed as it stands. Its table is the result of the run of each family."""

import json
import re
from pathlib import Path

import pytest

from benchmarks import families_table
from pawl import Workspace
from tests import scripted
from tests.manual.pages import block

PAGE = "guides/models.md"
RESULT = json.loads(families_table.RESULTS.read_text(encoding="utf-8"))


def test_a_hosted_model_is_sent_the_named_key_and_held_to_the_cap(reader, serve, monkeypatch):
    server = serve()
    reader.stand_ins["https://llm.example/v1"] = server.url
    monkeypatch.setenv("LLM_KEY", "secret")
    reader.follow(block(PAGE, "pawl init bot"))
    assert [each["authorization"] for each in server.headers] == ["Bearer secret"]

    example = block(PAGE, "max_spend").text.replace("https://llm.example/v1", server.url)
    config = Path("bot/pawl.toml")
    others = re.sub(r"(?ms)^\[endpoints\.default\].*?(?=^\[|\Z)", "", config.read_text())
    config.write_text(others + example.replace("max_spend = 5", "max_spend = 0.0001"))
    said = reader.run("pawl", "-C", "bot", "eval", "--data", "rows.csv", exits={"eval": 2})
    assert "max_spend" in said.err and len(server.bodies) == 1


def test_a_base_is_chosen_and_explained(reader, tiny_model):
    reader.stand_ins["ibm-granite/granite-4.0-350m"] = str(tiny_model())
    assert "LoRA on the linear layers" in reader.follow(block(PAGE, "--base"))[-1].out


@pytest.mark.slow
def test_the_limit_on_thinking_is_committed(inside):
    hcp, (_, table, *lines) = Path("harness/hcp.toml"), block(PAGE, "thinking_").text.split("\n")
    hcp.write_text(re.sub(rf"{re.escape(table)}\n.*", "\n".join([table, *lines]), hcp.read_text()))
    inside.run("pawl", "commit")
    with Workspace() as workspace:
        [specialist] = scripted.harness_of(workspace, inside.stand_ins["DIGEST"]).specialists
    assert specialist.thinking_tokens == 512


def test_the_page_shows_the_result_file():
    page = families_table.PAGE.read_text(encoding="utf-8")
    assert families_table.GENERATED.findall(page) == [families_table.table(RESULT)]


def test_every_family_trains_and_exports_as_the_page_says():
    cells = ("training", "peft", "merged")
    assert {row[cell]["state"] for row in RESULT["rows"].values() for cell in cells} == {"works"}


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
