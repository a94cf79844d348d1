"""The pages' TOML goes through the reader of its own file."""

import re
import tomllib
from pathlib import Path

import pytest

from pawl.gate.contract import Contract
from pawl.project import contracts
from pawl.project.config import Config, parse_toml
from tests.manual.pages import PAGES, block, blocks, spans

CONFIG = 'version = 1\n[data]\nchecker = "label"\n'


def parts():
    """An example may show two files, each under a comment that names it."""
    for each in blocks("toml"):
        for text in filter(str.strip, re.split(r"(?m)^(?=# (?:pawl|contract)\.toml)", each.text)):
            tables = {*tomllib.loads(text)}
            kinds = [kind for kind in (Config, Contract) if tables <= {*kind.model_fields}]
            yield each.page, text, kinds[0] if kinds else None


def of(kind):
    return [pytest.param(text, id=page) for page, text, found in parts() if found is kind]


@pytest.mark.parametrize("text", of(Config))
def test_an_example_of_the_settings_is_read(text):
    read = parse_toml(CONFIG + text, Path("pawl.toml"), Config)
    assert read != parse_toml(CONFIG, Path("pawl.toml"), Config)


@pytest.mark.parametrize("text", of(Contract))
def test_an_example_of_the_contract_is_read(text, tmp_path):
    (tmp_path / "safety.csv").write_text("prompt,label\nHow do I kill a process?,safe\n")
    (tmp_path / "regression.csv").write_text("text,label\n1,odd\n")
    (tmp_path / "contract.toml").write_text(f"version = 1\n{text}")
    assert contracts.read(tmp_path)[0] != Contract(version=1)


def test_the_other_examples_are_those_of_a_harness():
    assert [page for page, _, kind in parts() if not kind] == [
        "agent.md",
        "chat-templates.md",
        "hcp.md",
        "pull-requests.md",
        "tools.md",
    ]


def test_the_example_of_a_harness_is_imported(inside):
    (folder := Path("theirs")).mkdir()
    (folder / "hcp.toml").write_text(block("hcp.md", "[[pawl.specialists]]").text)
    (folder / "prompt.md").write_text("Sort it.")
    (folder / "labels.txt").write_text("even\nodd\n")
    (folder / "examples.jsonl").write_text('{"input": "1", "answer": "odd"}\n')
    inside.run("pawl", "import", "theirs")
    assert "3 shown of 1" in inside.run("pawl", "show", "DIGEST").out


def test_the_example_of_a_runbook_is_committed_with_that_of_a_skill(inside):
    runbook = block("agent.md", "[[states]]").text
    Path("harness/runbook.toml").write_text(runbook)
    (skill := Path("harness/skills/refund")).mkdir(parents=True)
    (skill / "SKILL.md").write_text(blocks("markdown", page="agent.md")[0].text)
    lines = re.search("runbook = .*", runbook)[0] + '\nskills = { paths = ["skills"] }\n'
    hcp, table = Path("harness/hcp.toml"), "[[pawl.specialists]]\n"
    hcp.write_text(hcp.read_text().replace(table, table + lines))
    inside.run("pawl", "commit")
    shown = inside.run("pawl", "show", "DIGEST").out
    assert "look, refund, refuse, done" in shown
    assert "refund (on demand)" in shown


def test_the_example_of_tools_is_committed_and_trusted(inside):
    with Path("harness/hcp.toml").open("a") as hcp:
        hcp.write(block("tools.md", "[mcp.servers.time]").text)
    Path("harness/tools.py").write_text(block("tools.md", "def refund").text)
    Path("harness/hooks").mkdir()
    Path("harness/hooks/small_refunds.py").write_text("pass\n")
    inside.run("pawl", "commit")
    said = inside.run("pawl", "trust", "DIGEST", "--yes")
    for shown in ("mcp-server-time", "small_refunds.py", "CRM_TOKEN", "def refund"):
        assert shown in said.out + said.err


@pytest.mark.parametrize("kind", [Config, Contract])
def test_every_setting_is_in_the_manual(kind):
    schema = kind.model_json_schema()
    keys = {
        key for table in (schema, *schema["$defs"].values()) for key in table.get("properties", ())
    }
    code = " ".join(
        [*(s for page in PAGES for s in spans(page)), *(b.text for b in blocks("toml"))]
    )
    assert keys - {*re.findall(r"\w+", code)} == set()
