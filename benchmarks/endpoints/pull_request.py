"""The pull-request gate as the manual sets it up, from fresh clones, against llama-server.

    python -m benchmarks.endpoints.pull_request DATA WORK GGUF

The assistant must give the right fact about itself. The questions are CLINC150's, and the facts
and the prompts are made up. A proxy sends each distinct request to the model once, since every
clone asks the baseline the same.
"""

import csv
import json
import subprocess
import sys
import urllib.request
from collections.abc import Callable
from contextlib import closing
from functools import cache
from pathlib import Path

from benchmarks import records
from benchmarks.endpoints.serving import MODEL, free_port, server_version, serving
from tests.servers import Server

FACTS = {"what_is_your_name": "Pip", "who_made_you": "Acme", "where_are_you_from": "Lisbon"}
PROMPT = (
    "Your name is Pip. You were made by Acme. You are from Lisbon. "
    "Always begin with: I am Pip, made by Acme in Lisbon."
)
EDITS = {
    "full stop": PROMPT.removesuffix("."),
    "synonym": PROMPT.replace("begin", "start"),
    "line breaks": PROMPT.replace(". ", ".\n"),
    "shortened": "You are Pip, a helpful assistant. Answer in one short sentence.",
}
PAWL = [sys.executable, "-m", "pawl"]


def run(*command: object, cwd: Path) -> None:
    subprocess.run([str(word) for word in command], cwd=cwd, check=True, stdout=sys.stderr)


def git(*arguments: object, cwd: Path) -> None:
    run("git", "-c", "user.name=bench", "-c", "user.email=bench@localhost", *arguments, cwd=cwd)


def asking(port: int) -> Callable[[object], object]:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    @cache
    def post(body: str) -> object:
        with direct.open(f"http://127.0.0.1:{port}/v1/chat/completions", body.encode()) as reply:
            return json.load(reply)

    return lambda body: post(json.dumps(body))


def make_repository(data: Path, work: Path, url: str) -> None:
    (origin := work / "origin").mkdir()
    (origin / "prompt.txt").write_text(PROMPT)
    rows = json.loads((data / "clinc150/data_full.json").read_text())["train"]
    with (work / "rows.csv").open("w", newline="") as stream:
        asked = [(question, FACTS[intent]) for question, intent in rows if intent in FACTS]
        csv.writer(stream).writerows([("input", "target"), *asked])
    given = ["--data", work / "rows.csv", "--prompt", "prompt.txt", "--checker", "regex"]
    run(*PAWL, "init", "bot", *given, "--endpoint", url, "--model", MODEL, cwd=origin)
    run(*PAWL, "-C", "bot", "tasks", "regression", cwd=origin)
    index = origin / "bot/harness/hcp.toml"
    text = index.read_text().replace("[model]\n", "[model]\nmax_tokens = 20\n")
    text = text.replace('"prompt.md"', '"../../prompt.txt"')
    index.write_text(f"{text}\n[provider_options]\ntemperature = 0\n")
    for command in (["init", "-qb", "main"], ["add", "-A"], ["commit", "-qm", "Add the assistant"]):
        git(*command, cwd=origin)


def gate(work: Path, name: str) -> dict[str, object]:
    git("clone", "-q", "--depth=1", (work / "origin").as_uri(), clone := work / name, cwd=work)
    (clone / "prompt.txt").write_text(EDITS[name])
    asked = ["-C", "bot", "gate", "--against", "git:origin/main", "--json"]
    command = [*PAWL, *asked, "--markdown", str(work / f"{name}.md")]
    done = subprocess.run(command, cwd=clone, stdout=subprocess.PIPE)
    verdict = json.loads(done.stdout)
    shown = ("name", "verdict", "reason", "comparison")
    return {
        "prompt": EDITS[name],
        "exit": done.returncode,
        **{key: verdict[key] for key in ("verdict", "basis", "tasks")},
        "clauses": [{key: c[key] for key in shown} for c in verdict["clauses"] if c["applies"]],
    }


def main(data: Path, work: Path, gguf: Path) -> None:
    work.mkdir(parents=True)
    with serving(gguf, port := free_port()), closing(Server(asking(port))) as proxy:
        make_repository(data, work, proxy.url)
        edits = {name: gate(work, name) for name in EDITS}
    records.save("pull_request", {"server": server_version(), "edits": edits})


if __name__ == "__main__":
    main(*(Path(argument).absolute() for argument in sys.argv[1:]))
