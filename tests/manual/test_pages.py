"""What the pages point at is there."""

import ast
import re

import pytest

from tests.manual.pages import DOCS, PAGES, ROOT, blocks, prose, spans

_TEXT = (".py", ".md", ".toml", ".sh", ".html")
each_page = pytest.mark.parametrize("page", PAGES)


def links(page):
    """Those within the project: their words, their file and their anchor."""
    for words, target in re.findall(r"\[([^\]]*)\]\(([^)\s]+)\)", prose(page)):
        if "://" not in target:
            file, _, anchor = target.partition("#")
            yield words, (PAGES[page].parent / file).resolve() if file else PAGES[page], anchor


def name_of(file):
    return file.relative_to(DOCS if DOCS in file.parents else ROOT).as_posix()


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def defined(file):
    for node in ast.parse(file.read_text(encoding="utf-8")).body:
        if name := getattr(node, "name", None):
            yield name
            yield from (f"{name}.{each.name}" for each in node.body if hasattr(each, "name"))


@each_page
def test_every_link_leads_to_its_file_its_heading_or_its_function(page):
    for words, file, anchor in links(page):
        assert file.exists()
        assert not anchor or anchor in anchors(name_of(file))
        if file.suffix == ".py" and re.fullmatch(r"`[\w.]+`", words) and ".py" not in words:
            assert words.strip("`") in {*defined(file)}, file


@each_page
def test_every_file_and_benchmark_that_is_named_is_there(page):
    code = " ".join([*spans(page), *(each.text for each in blocks("sh", page=page))])
    files = re.findall(r"(?<![\w/.])(?:benchmarks|examples|tests|docs|src)/[\w./-]*", code)
    modules = [name.replace(".", "/") for name in re.findall(r"-m (benchmarks\.[\w.]+)", code)]
    missing = [name for name in files if not (ROOT / name).exists()]
    missing += [m for m in modules if not ((ROOT / m).is_dir() or (ROOT / f"{m}.py").exists())]
    written_later = r"NAME|^benchmarks/results/.*/$"
    assert [name for name in missing if not re.search(written_later, name)] == []


@each_page
def test_the_readme_leads_to_it(page):
    assert PAGES[page] in {ROOT / "README.md", *(file for _, file, _ in links("README.md"))}


@each_page
def test_every_example_names_its_language(page):
    assert [
        each.text for each in blocks("", page=page) if re.match(r"(\$ )?pawl ", each.text)
    ] == []


def test_every_page_that_the_code_names_is_there():
    folders = [ROOT / name for name in ("src", "examples", "benchmarks", "light")]
    files = [file for each in folders for file in each.rglob("*") if file.suffix in _TEXT]
    named = {
        (name, file.relative_to(ROOT).as_posix())
        for file in (*files, ROOT / "pyproject.toml", ROOT / "CHANGELOG.md")
        for name in re.findall(r"\bdocs/([\w/-]+\.md(?:#[\w-]+)?)", file.read_text("utf-8"))
    }
    there = {*PAGES, *(f"{page}#{anchor}" for page in PAGES for anchor in anchors(page))}
    assert named and sorted(each for each in named if each[0] not in there) == []
