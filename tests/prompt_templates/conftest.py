import csv
import re

import pytest

from pawl import Workspace
from tests.prompt_templates.rag import RAG, rows
from tests.servers import Server


@pytest.fixture
def server():
    """A model that finds the number in its last message, and is brief only when told to be."""

    def answer(body):
        found = re.findall(r"\b\d+\b", body["messages"][-1]["content"]) or ["?"]
        is_brief = "alone" in str(body["messages"])
        return found[0] if is_brief else f"From what I can see, that would be {found[0]} or so."

    yield (made := Server(answer))
    made.close()


@pytest.fixture
def write(tmp_path):
    def to(name, content):
        with (tmp_path / name).open("w", newline="") as file:
            if isinstance(content, str):
                file.write(content)
            else:
                table = csv.DictWriter(file, list(content[0]))
                table.writeheader()
                table.writerows(content)
        return tmp_path / name

    return to


@pytest.fixture
def make(tmp_path, write, server, notes):
    """Makes a workspace on `server` from a prompt's text."""
    opened = []

    def init(prompt=RAG, data=None, name="prompt.txt", **options):
        options = {"endpoint": server.url, "model": "m", "checker": "exact"} | options
        data, prompt = write("rows.csv", data or rows(12)), write(name, prompt)
        path = tmp_path / f"work{len(opened)}"
        opened.append(Workspace.init(path, data, prompt=prompt, progress=notes, **options))
        with (path / "pawl.toml").open("a") as config:
            config.write('embedder = ""\n')
        return opened[-1]

    yield init
    for workspace in opened:
        workspace.close()


@pytest.fixture
def sent(server):
    """Asks a pair, and gives the roles and texts that the model was sent."""

    def ask(workspace, text="Q?", ref="live", **variables):
        workspace.ask(text, ref, variables=variables)
        return [(each["role"], each["content"]) for each in server.bodies[-1]["messages"]]

    return ask
