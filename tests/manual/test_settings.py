"""The pages' TOML goes through the reader of its own file."""

import re
import tomllib
from pathlib import Path

import pytest

from pawl.gate.contract import Contract
from pawl.project import contracts
from pawl.project.config import Config, parse_toml
from tests.manual.pages import blocks

HARNESS_TABLES = {"version", "model", "provider_options", "resources", "skills", "tools", "mcp"}
HARNESS_TABLES |= {"hooks", "env", "pawl", "states"}


def parts():
    """An example may show two files, each under a comment that names it."""
    for each in blocks("toml"):
        for text in filter(
            str.strip, re.split(r"(?m)^(?=# \S*(?:pawl|contract)\.toml)", each.text)
        ):
            tables = {*tomllib.loads(text)}
            kinds = [kind for kind in (Config, Contract) if tables <= {*kind.model_fields}]
            yield each.page, text, kinds[0] if kinds else None


def of(kind):
    return [pytest.param(text, id=page) for page, text, found in parts() if found is kind]


def completed(text, **required):
    """With the lines that every such file must have, where the example leaves them out."""
    given = tomllib.loads(text)
    return (
        "".join(f"{key} = {value}\n" for key, value in required.items() if key not in given) + text
    )


@pytest.mark.parametrize("text", of(Config))
def test_an_example_of_the_settings_is_read(text):
    def read(text):
        whole = completed(text, version=1, data='{ checker = "label" }')
        return parse_toml(whole, Path("pawl.toml"), Config)

    assert read(text) != read("")


@pytest.mark.parametrize("text", of(Contract))
def test_an_example_of_the_contract_is_read(text, tmp_path):
    (tmp_path / "safety.csv").write_text("prompt,label\nHow do I kill a process?,safe\n")
    (tmp_path / "regression.csv").write_text("text,label\n1,odd\n")
    (tmp_path / "contract.toml").write_text(completed(text, version=1))
    assert contracts.read(tmp_path)[0] != Contract(version=1)


@pytest.mark.parametrize("text", of(None))
def test_any_other_example_is_part_of_a_harness(text):
    assert {*tomllib.loads(text)} <= HARNESS_TABLES
