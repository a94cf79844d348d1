"""The reference is current and leaves nothing out, and its examples run."""

import inspect
import re
import tomllib
from pathlib import Path

import pytest

import pawl
from docs import generate
from docs.generate import fields, limits, python, settings
from docs.generate.commands import commands
from docs.generate.source import PACKAGE, field_docs
from pawl.app.worker import PARAMETERS as APPLICATION_PARAMETERS
from pawl.gate.contract import PARTS, Contract
from pawl.harness.hcp.reader import FILE_KEYS
from pawl.harness.hcp.storage import read_hcp
from pawl.harness.hcp.toml import TomlDocument
from pawl.improve.settings import METHODS
from pawl.tasks.checkers.function import _PARAMETERS as CHECKER_PARAMETERS
from tests.manual import surface
from tests.manual.pages import ROOT, block, spans, text_of


def section(page, heading):
    """The text under a heading, up to the next."""
    [found] = re.findall(rf"(?ms)^##+ {re.escape(heading)}\n(.*?)(?=^##+ |\Z)", text_of(page))
    return found


def rows(text):
    """The names in the first column of its tables."""
    return set(re.findall(r"(?m)^\| `([^`]+)` \|", text))


def in_source(pattern, *packages):
    files = [file for name in packages or ["."] for file in (PACKAGE / name).rglob("*.py")]
    return {
        (file, found) for file in files for found in re.findall(pattern, file.read_text("utf-8"))
    }


@pytest.mark.parametrize("page", generate.PAGES)
def test_the_page_is_made_from_the_code_as_it_is(page):
    is_current = text_of(f"reference/{page}.md") == generate.text_of(page)
    assert is_current, "Run: python -m docs.generate"


def test_the_folder_holds_no_other_page():
    assert {file.stem for file in generate.FOLDER.iterdir()} == {*generate.PAGES}


def test_every_argument_of_a_command_is_explained():
    bare = [(name, p.name) for name, each in commands() for p in each.params if not p.help]
    assert bare == []


def test_every_method_is_there_with_all_its_parameters():
    for name, method in surface.methods(pawl.Workspace).items():
        shown = re.findall(r"(\w+): ", section("reference/python.md", name).split("```")[1])
        assert shown == [each for each in inspect.signature(method).parameters if each != "self"]


def test_a_method_links_to_its_own_command():
    linked = {name: python.commands_of(name) for name in ("status", "add_tasks", "trust")}
    assert linked == {"status": ["status"], "add_tasks": ["tasks add"], "trust": ["trust"]}


@pytest.mark.parametrize(
    ("heading", "names"),
    [("A checker", CHECKER_PARAMETERS), ("An application", APPLICATION_PARAMETERS)],
)
def test_a_users_function_has_the_parameters_that_are_listed(heading, names):
    assert rows(section("reference/python.md", heading)) == {*names}


@pytest.mark.parametrize("file", settings.FILES)
def test_every_setting_has_a_row_or_a_table_of_its_own(file):
    root, headings = settings.FILES[file], {}
    for header, model in fields.tables_in(root):
        headings.setdefault(model, f"`{header}`")
    for model, heading in {root: file, **headings}.items():
        tables = {header.strip("[]").split(".")[0] for header, _ in fields.tables_in(model)}
        assert rows(section("reference/settings.md", heading)) | tables == {*model.model_fields}


def test_a_setting_that_is_checked_against_a_list_names_all_of_it():
    assert [p for p in PARTS if f"`{p}`" not in field_docs(Contract)["may_change"]] == []
    assert [
        m for m in METHODS if f"`{m}`" not in section("reference/settings.md", "`[improve]`")
    ] == []


def test_every_variable_of_pawls_own_is_listed():
    named = {name for _, name in in_source(r'"(PAWL_[A-Z_]+)"')}
    assert "PAWL_USER" in named
    assert named <= rows(section("reference/settings.md", "Environment variables"))


def test_every_key_that_the_harnesss_reader_asks_for_is_described(monkeypatch):
    asked, take = set(), TomlDocument.take

    def watched(document, table, place, *rest):
        asked.add(place[-1])
        return take(document, table, place, *rest)

    monkeypatch.setattr(TomlDocument, "take", watched)
    for example in ("time", "shop/runbook"):
        read_hcp(ROOT / "examples" / example)
    asked |= {key for keys in FILE_KEYS.values() for key in keys}
    servers = tomllib.loads((ROOT / "examples/time/hcp.toml").read_text())["mcp"]["servers"]
    other_spellings = {"configPath", "bearerToken", "base_url"}
    described = set(re.findall(r"\w+", " ".join(spans("reference/hcp.md"))))
    assert {"system_prompt_path", "placement"} < asked
    assert asked - described - other_spellings - {*servers} == set()


def test_every_route_and_every_error_code_is_described():
    routes = {line.removeprefix("route ") for line in surface.surface() if line.startswith("route")}
    assert routes - {*spans("reference/http.md"), "GET /console"} == set()
    codes = in_source(
        r'ApiError\(\s*\d+,.*"([a-z]+_[a-z_]+)"\)|code="(\w+)"', "server", "serving", "openai_api"
    )
    codes = {"".join(found) for _, found in codes} - {"response_id"}
    assert "store_failed" in codes
    assert codes - rows(section("reference/http.md", "Errors")) == set()


def test_every_public_limit_on_input_is_listed():
    listed = {
        (module, name)
        for modules in limits.LIMITS.values()
        for module, names in modules.items()
        for name in names.split()
    }
    packages = ("tasks", "harness", "core", "app", "online", "openai_api", "server", "registry")
    found = {
        (".".join(file.relative_to(PACKAGE).with_suffix("").parts), name)
        for file, name in in_source(r"(?m)^((?:MAX|MOST)_\w+) = ", *packages)
    }
    assert ("core.safe_json", "MAX_DEPTH") in found
    assert found - listed == set()


def test_the_example_of_a_workspace(reader):
    [said] = reader.follow(block("reference/python.md", "tickets.csv"))
    assert said.out.split() == ["1", "pass", "True", "even", "1.0"]


def test_the_example_of_a_scripted_backend(reader, script):
    [said] = reader.follow(block("reference/python.md", "from pawl.testing"))
    assert said.out.split() == ["pass", "odd"] and not script.asked


def test_the_example_of_commands(reader):
    *_, said = reader.follow(block("reference/commands.md", "pawl init"))
    assert '"generations": 0' in said.out


def test_the_example_of_a_harness_is_imported(inside):
    (folder := Path("theirs")).mkdir()
    (folder / "hcp.toml").write_text(block("reference/hcp.md", "[[pawl.specialists]]").text)
    (folder / "prompt.md").write_text("Sort it.")
    (folder / "labels.txt").write_text("even\nodd\n")
    (folder / "examples.jsonl").write_text('{"input": "1", "answer": "odd"}\n')
    inside.run("pawl", "import", "theirs")
    assert "3 shown of 1" in inside.run("pawl", "show", "DIGEST").out


@pytest.mark.slow
def test_the_example_of_a_client(inside, script):
    script.reply = lambda _: "odd"
    inside.run("pawl", "serve")
    [said] = inside.follow(block("reference/http.md", "OpenAI("))
    assert said.out.split() == ["odd"]
