"""The README and the page of concepts."""

import re
from pathlib import Path
from statistics import fmean

import pytest

from benchmarks import curve
from pawl import Workspace
from tests.manual.pages import PAGES, block, prose, text_of


@pytest.mark.slow
def test_the_two_commands_lead_to_a_served_release(reader):
    reader.follow(block("README.md", "pawl init app"))
    reader.follow(block("README.md", "pawl serve"))
    with Workspace() as workspace:
        assert [row.released for row in workspace.log()][1:] == [True]
        assert reader.http.get("/health").json()["pair"] == workspace.resolve("g1")


def test_the_gate_alone_passes_the_better_prompt(reader):
    *_, gated = reader.follow(block("README.md", "gate DIGEST"))
    assert "100.0% against" in gated.out


def test_the_curve_is_that_of_the_stored_results():
    generations = zip(*curve.compounding(), strict=True)
    scores = [f"{fmean(point.score.score for point in seeds):.1%}" for seeds in generations]
    assert re.findall(r">(\d+\.\d%)<", curve.FILE.read_text(encoding="utf-8")) == scores
    [described] = re.findall(r"!\[(.*)\]\(docs/curve.svg\)", prose("README.md"))
    assert re.findall(r"\d+\.\d", described) == [score.rstrip("%") for score in scores]


def test_each_score_stands_in_the_page_that_gives_its_method():
    paragraphs = re.split(r"\n\n|\n- ", prose("README.md"))
    for paragraph in (each for each in paragraphs if not each.startswith("![")):
        linked = " ".join(text_of(page) for page in PAGES if f"docs/{page}" in paragraph)
        assert [n for n in re.findall(r"[\d.]+%", paragraph) if n not in linked] == []


@pytest.mark.slow
def test_the_concepts_open_with_a_generation(reader):
    *_, logged = reader.follow(block("concepts.md", "pawl init"))
    assert "g0" in logged.out and "g1" in logged.out


@pytest.mark.slow
def test_an_edit_is_released_and_rolled_back(reader):
    reader.run("pawl", "init", "app", "--data", "tickets.csv", "--prompt", "old.txt")
    reader.edits["harness/prompt.md"] = lambda name: Path(name).write_text("Know it.\n")
    _, _, differs, _, released, _ = reader.follow(block("concepts.md", "$EDITOR"))
    assert "+Know it." in differs.out.replace("+ ", "+") and "Released" in released.err
    assert Path("harness/prompt.md").read_text() == "Guess it.\n"
