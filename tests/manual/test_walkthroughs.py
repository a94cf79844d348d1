"""Each walk-through, typed from top to bottom, with a script or a mock in the model's place."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from pawl import Workspace
from pawl.core.episodes import Step
from tests import servers
from tests.endpoint.repositories import git
from tests.manual.pages import ROOT, Block, block, blocks

pytestmark = pytest.mark.slow
FIGURE = r"\b[0-9a-f]{12}\b|\d+(?:[.,]\d+)*"
EXAMPLES = ROOT / "examples/walkthroughs"
LABELS = "walkthroughs/labels.md"
RAG = "walkthroughs/rag-prompt.md"
AGENT = "walkthroughs/own-agent.md"
ENVIRONMENT = "walkthroughs/environment.md"
PULL_REQUESTS = "walkthroughs/pull-requests.md"


@pytest.fixture
def walk(reader, monkeypatch):
    """Types a page's commands in a checkout. Gives what each of Pawl's printed, by its line.

    The test's own Python stands for the install, and its mock for llama-server.
    """
    Path("checkout").mkdir()
    Path("checkout/examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir("checkout")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.org")

    def follow(page, *, on_python=None, exits=lambda _: None):
        said = {}
        for each in blocks("sh", "python", page=page):
            if each.language == "python":
                on_python(each)
            elif "pip install" not in each.text and "llama-server" not in each.text:
                for words in each.commands():
                    if words[0] in ("pawl", "cd"):
                        printed = reader.run(*words, exits=exits(words))
                        said[shlex.join(words)] = printed.err + printed.out
                    else:
                        subprocess.run(words, check=True, capture_output=True)
        return said

    return follow


@pytest.fixture
def endpoint(reader):
    """A model that finds the answer, and gives it alone only when it is shown how."""

    def answer(body):
        asked = servers.question(body)
        if not (facts := re.findall(r"based in (\w+)\. (\w+) leads it\.\nQuestion: (\w+)", asked)):
            return "I cannot help with that."
        city, person, word = facts[-1]
        found = person if word == "Who" else city
        has_turns = any(message["role"] == "assistant" for message in body["messages"])
        is_shown = has_turns or ("Answer:" in asked and "Input:" not in asked)
        return found if is_shown else f"The answer to that is {found}."

    server = servers.Server(answer)
    reader.stand_ins["http://localhost:8080/v1"] = server.url
    yield server
    server.close()


def printed_by(said, command):
    return "".join(text for line, text in said.items() if command in line)


def check_shown(page, said):
    """The output on the page has the wording of the real one, and the sets' real sizes."""

    def wording(text):
        return " ".join(re.sub(FIGURE, "N", text).split())

    real = wording("".join(said.values()))
    shown = [line for each in blocks("text", page=page) for line in each.text.splitlines()]
    assert [line for line in shown if wording(line) not in real] == []
    first = blocks("text", page=page)[0].text
    assert all(sets in printed_by(said, "init") for sets in re.findall(r"\d+ practice.*?\.", first))


def test_a_csv_of_labels(walk, reader, script):
    def reply(prompt):
        """It copies the label of the nearest example."""
        shown = [message.content for message in prompt.messages if message.role == "assistant"]
        return shown[-1] if shown else "repairs"

    script.reply, replies = reply, []
    said = walk(LABELS, on_python=lambda code: replies.extend(reader.follow(code)))

    check_shown(LABELS, said)
    assert replies[0].out.splitlines()[-1] == "billing"
    assert "liked: billing" in printed_by(said, "traffic review")
    assert "Approved: 1." in printed_by(said, "traffic approve")
    assert reader.http.get("/console/").status_code == 200
    assert "g1" in Path("review.html").read_text(encoding="utf-8")
    with Workspace() as workspace:
        assert workspace.resolve("live") == workspace.resolve("g1") != workspace.resolve("g0")


def test_a_rag_prompt(walk, reader, endpoint):
    said = walk(RAG)

    check_shown(RAG, said)
    [template] = blocks("jinja", page=RAG)
    assert template.text == (EXAMPLES / "rag-prompt/prompt.txt").read_text()
    assert "Released" in printed_by(said, "improve")
    pasted = printed_by(said, "show g1")
    *examples, last = json.loads(pasted)
    assert [each["role"] for each in examples] == ["user", "assistant"] * 3
    assert last == {"role": "user", "content": template.text.strip()}
    assert not [body for body in endpoint.bodies if "{{" in str(body)]
    Path("pasted.json").write_text(pasted.replace("our staff", "our people"))
    assert "Candidate" in reader.run("pawl", "commit", "--prompt", "pasted.json").out


def test_an_agent_in_your_own_code(walk, reader, script, monkeypatch):
    def reply(prompt):
        """Until it is trained, it is right about every other order."""
        asked = prompt.messages[-1].content
        order = int([*re.findall(r"\d+", asked), 0][0])
        name = "returns" if re.search("return|back|want|exchange", asked) else "track"
        name = "price" if re.search("much|pay|total|charged", asked) else name
        arguments = {"order": order if prompt.adapter or order % 2 == 0 else 0}
        return json.dumps({"name": name, "arguments": arguments})

    def is_the_example(code):
        assert code.text == Path("agent.py").read_text()

    script.reply = reply
    # The script's adapter is no real one, and its base has no weights to write.
    monkeypatch.setattr("pawl.export.folder._write", lambda *_: "")
    said = walk(AGENT, on_python=is_the_example)

    check_shown(AGENT, said)
    assert Path("released/prompts/desk.txt").is_file()
    Path("agent.py").write_text(Path("agent.py").read_text().replace("=32", "=48"))
    assert "Candidate" in reader.run("pawl", "-C", "desk", "commit").out

    # The crash that the page tells you to expect.
    script.reply = lambda _: Step(text='{"name": "tr', finish="length")
    said = reader.run("pawl", "-C", "desk", "ask", "Where is 7?", exits={"ask": 1}).err
    assert "TypeError" in said and "cut at max_tokens" in said


def test_an_environment(walk, script, monkeypatch):
    def reply(prompt):
        """It can follow a worked episode, and otherwise only talks."""
        text = "\n".join(message.text() for message in prompt.messages)
        if len(bills := re.findall(r"(?:pay|Settle) bill (\d+)", text)) < 2:
            return "I cannot help with that."
        latest, arguments = prompt.messages[-1].content, {"bill": int(bills[-1])}
        if owed := re.search(r"(\d+) cents are owed", latest):
            return json.dumps({"name": "pay", "arguments": arguments | {"cents": int(owed[1])}})
        if "Paid." in latest:
            return "I paid it."
        return json.dumps({"name": "look_up", "arguments": arguments})

    script.reply = reply
    monkeypatch.setattr("pawl.export.folder._write", lambda *_: "")
    said = walk(ENVIRONMENT, on_python=lambda code: Path("till.py").write_text(code.text))

    check_shown(ENVIRONMENT, said)
    assert "Released" in printed_by(said, "improve")
    assert "Paid." in printed_by(said, "ask") and "100.0%" in printed_by(said, "eval")
    assert Path("agent/hcp.toml").is_file()


def test_a_gate_on_pull_requests(walk, reader, endpoint, monkeypatch):
    said = walk(PULL_REQUESTS, exits=lambda words: {"gate": int("--markdown" in words)})

    check_shown(PULL_REQUESTS, said)
    assert "Broken answers" in Path("comment.md").read_text(encoding="utf-8")
    assert "pass: " in said["pawl -C bot gate --against git:main"]

    # The workflow's own step, in a fresh clone, on a harmless edit.
    [workflow] = blocks("yaml", page=PULL_REQUESTS)
    step = yaml.safe_load(workflow.text)["jobs"]["gate"]["steps"][-1]
    git(Path(), "clone", "--branch=main", ".", "../runner")
    monkeypatch.chdir("../runner")
    template = Path("bot/harness/template.md")
    template.write_text(template.read_text().replace("our staff", "our colleagues"))
    reader.stand_ins |= {"$GITHUB_BASE_REF": "main", "$GITHUB_STEP_SUMMARY": "summary.md"}
    [words] = Block(PULL_REQUESTS, "sh", step["run"]).commands()
    reader.run(*words)
    assert "Pawl: pass" in Path("summary.md").read_text(encoding="utf-8")


def test_a_job_with_no_secret_stops_with_exit_2(reader, endpoint, monkeypatch):
    git(Path(), "init", "-b", "main")
    flags = ["--prompt", "old.txt", "--endpoint", endpoint.url, "--model", "small"]
    reader.run("pawl", "init", "bot", "--data", "rows.csv", *flags, "--key-env", "LLM_KEY")
    reader.run("pawl", "-C", "bot", "tasks", "regression")
    git(Path(), "add", "bot")
    git(Path(), "commit", "-m", "Add the bot")
    monkeypatch.setenv("LLM_KEY", "")
    gate = block(PULL_REQUESTS, "git restore").commands()[-1]
    reader.run(*gate)
    Path("bot/harness/prompt.md").write_text("Know it.\n")
    assert "LLM_KEY" in reader.run(*gate, exits={"gate": 2}).err
    assert not endpoint.bodies
