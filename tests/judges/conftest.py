import re

import pytest

from pawl import Workspace
from tests.judges.judging import fair
from tests.scripted import amend
from tests.servers import Server, completion, question

RUBRIC = 'by = "model"\nmodel = "judge"\nrubric = "Be correct."\n#'


def assistant_model(body):
    """Is wrong on one item in 9, or in 27 if it is told to take care."""
    if not (asked := re.search(r"item (\d+)", question(body))):
        return f"The assistant knows nothing of {question(body)}"
    every = 27 if "care" in body["messages"][0]["content"] else 9
    return f"{'right' if int(asked[1]) % every else 'wrong'} on item {asked[1]}"


@pytest.fixture
def hosted(tmp_path, notes):
    """Makes a workspace whose model and judge are behind servers that keep every request."""
    opened = []

    def make(*, checker="judge", rows=300, judge=fair, settings="", improve="", **options):
        def counted(answer):
            return Server(lambda body: completion(answer(body), model=body["model"]))

        servers = counted(assistant_model), counted(lambda body: judge(question(body)))
        opened.extend(servers)
        lines = (f"Tell me of item {n},right on item {n}\n" for n in range(rows))
        (data := tmp_path / "data.csv").write_text("input,target\n" + "".join(lines))
        folder = tmp_path / "work"
        options |= {"endpoint": servers[0].url, "model": "m", "checker": checker}
        Workspace.init(folder, data, **options).close()
        config = folder / "pawl.toml"
        text = config.read_text().replace("[improve]", f'[improve]\nembedder = ""\n{improve}')
        table = f'[endpoints.judge]\nurl = "{servers[1].url}"\nmodel = "grader"\n{settings}\n'
        config.write_text(f"{text}\n{table}")
        opened.append(work := Workspace(folder, progress=notes))
        amend(work, 'by = "reference"', RUBRIC)
        work.model, work.judge, work.data = *servers, data
        return work

    yield make
    for each in opened:
        each.close()


@pytest.fixture
def careful(tmp_path):
    (file := tmp_path / "careful.txt").write_text("Take care.")
    return file
