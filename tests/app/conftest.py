import textwrap

import pytest

from tests import scripted

SORTER = """
    import json, urllib.request
    from stage import tidy

    def ask(base_url, system, text):
        body = {"model": "any", "messages": [
            {"role": "system", "content": system}, {"role": "user", "content": text}]}
        with urllib.request.urlopen(base_url + "/chat/completions", json.dumps(body).encode()) as r:
            return json.load(r)["choices"][0]["message"]["content"]

    def answer(input, base_url, prompts):
        word = ask(base_url, prompts["pick"], input)
        return tidy(ask(base_url, prompts["sort"], word))
"""
KIND_OF = {word: kind for kind, words in scripted.KINDS.items() for word in words}


def sorts(prompt):
    """The model of `SORTER`: it picks the first word, and knows its kind."""
    said = prompt.messages[-1].content
    is_first = prompt.messages[0].content.startswith("Pick")
    return said.split()[0] if is_first else KIND_OF.get(said, "thing")


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes the user's files into the current folder."""
    monkeypatch.chdir(tmp_path)

    def write(**files):
        for name, text in files.items():
            name = name.replace("__", "/")
            path = tmp_path / (f"{name}.txt" if name.startswith("prompts") else f"{name}.py")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(textwrap.dedent(text))

    return write


@pytest.fixture
def app(project, script, start):
    """Makes a workspace of `answer` in this source."""

    def make(source, rows=None, **options):
        project(app=source)
        script.reply = script.reply or (lambda prompt: "hello")
        rows = rows or list(scripted.sorting_rows(60))
        return start(rows, **{"app": "app.py:answer"} | options)

    return make


@pytest.fixture
def sorter(project, script, app):
    project(stage="tidy = str.strip", prompts__pick="Pick a word.", prompts__sort="Sort it.")
    script.reply = sorts
    return app(SORTER, list(scripted.sorting_rows(300)), prompts="prompts")


def pytest_collection_modifyitems(items):
    for item in items:
        if "project" in item.fixturenames and item.path.parent.name == "app":
            item.add_marker(pytest.mark.slow)
