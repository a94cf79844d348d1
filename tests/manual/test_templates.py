"""The page on templates, typed as it stands, against a model that is brief only when told."""

import re
from pathlib import Path

import pytest

from tests import servers
from tests.manual.pages import block, blocks

pytestmark = pytest.mark.slow


@pytest.fixture
def endpoint(reader):
    def answer(body):
        *_, asked = servers.question(body).rpartition("Plan: ")
        found = re.search(rf"The {asked.split()[0]} plan has (\d+)", asked)
        if not found:
            return "I cannot say."
        is_told = re.search("alone|Examples", servers.question(body))
        return found[1] if is_told else f"You have {found[1]} seats, and 1 more is on its way."

    server = servers.Server(answer)
    reader.stand_ins["http://localhost:8080/v1"] = server.url
    yield server
    server.close()


def test_from_a_csv_to_a_pasteable_prompt_in_four_commands(reader, endpoint):
    template, [shown] = block("templates.md", "{{tier}}").text, blocks("csv", page="templates.md")
    Path("rag.txt").write_text(template)
    row = shown.text.splitlines(keepends=True)[1]
    more = (row.replace("25", str(n)) for n in range(100, 299))
    Path("rows.csv").write_text(shown.text + "".join(more))

    made, _, differs, pasted = reader.follow(block("templates.md", "pawl init"))
    assert "filled from: question, tier, context" in made.err
    assert "\n  +" in differs.out
    assert pasted.out != template and template.split("\n\n")[1] in pasted.out
    assert not [body for body in endpoint.bodies if "{{" in str(body)]

    Path("pasted.txt").write_text(pasted.out)
    assert (
        "Nothing changed" in reader.run("pawl", "-C", "rag", "commit", "--prompt", "pasted.txt").out
    )
    reader.run("pawl", "-C", "rag", "serve")
    assert reader.follow(block("templates.md", "import OpenAI"))[0].out.endswith("25 25\n")
