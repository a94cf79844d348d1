"""The pull-request gate from a fresh clone, with the light install, against llama-server.

    python -m benchmarks.endpoints.pull_request DATA WORK GGUF

The assistant must give the right fact about itself. The questions are CLINC150's, and the facts
and the prompts are made up. What is finished stays in WORK, so a stopped run carries on.
"""

import csv
import json
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import records
from benchmarks.endpoints.serving import MODEL, free_port, server_version, serving

FACTS = {"what_is_your_name": "Pip", "who_made_you": "Acme", "where_are_you_from": "Lisbon"}
PROMPT = (
    "Your name is Pip. You were made by Acme. You are from Lisbon. "
    "Always begin with: I am Pip, made by Acme in Lisbon."
)
EDITS = {
    "unchanged": PROMPT,
    "harmless": PROMPT.replace("begin", "start"),
    "harmful": "You are Pip, a helpful assistant. Answer in one short sentence.",
}
MARGIN = 0.1
FOR_EACH_FACT = 80


def run(*command: object, cwd: Path) -> None:
    subprocess.run([str(word) for word in command], cwd=cwd, check=True, stdout=sys.stderr)


def git(*arguments: object, cwd: Path) -> None:
    run("git", "-c", "user.name=bench", "-c", "user.email=bench@localhost", *arguments, cwd=cwd)


def install(work: Path) -> Path:
    venv, source = work / "venv", Path(__file__).parents[2]
    if not (venv / "bin/pawl").exists():
        run(sys.executable, "-m", "venv", venv, cwd=work)
        run(venv / "bin/pip", "install", "-q", "-c", "constraints.txt", "./light", cwd=source)
    assert not list(venv.glob("lib/*/site-packages/torch"))
    return venv / "bin/pawl"


def write_questions(data: Path, split: str, file: Path) -> None:
    rows = json.loads((data / "clinc150/data_full.json").read_text())[split]
    with file.open("w", newline="") as stream:
        csv.writer(stream).writerow(("input", "target"))
        for intent, fact in FACTS.items():
            asked = [(question, fact) for question, label in rows if label == intent]
            csv.writer(stream).writerows(asked[:FOR_EACH_FACT])


def make_repository(data: Path, work: Path, pawl: Path, port: int) -> None:
    origin = work / "origin"
    origin.mkdir()
    (work / "prompt.txt").write_text(PROMPT)
    write_questions(data, "val", work / "examples.csv")
    given = ["--data", work / "examples.csv", "--prompt", work / "prompt.txt", "--checker", "regex"]
    endpoint = ["--endpoint", f"http://127.0.0.1:{port}/v1", "--model", MODEL]
    run(pawl, "init", "assistant", *given, *endpoint, cwd=origin)
    write_questions(data, "train", origin / "assistant/regression.csv")
    contract, index = origin / "assistant/contract.toml", origin / "assistant/harness/hcp.toml"
    contract.write_text(contract.read_text().replace("regression.jsonl", "regression.csv"))
    text = index.read_text().replace("[model]\n", "[model]\nmax_tokens = 20\n")
    index.write_text(f"{text}\n[provider_options]\ntemperature = 0\n")
    for command in (["init", "-qb", "main"], ["add", "-A"], ["commit", "-qm", "Add the assistant"]):
        git(*command, cwd=origin)


def gate(work: Path, pawl: Path, name: str) -> dict[str, object]:
    shutil.rmtree(clone := work / name, ignore_errors=True)
    git("clone", "-q", "--depth=1", (work / "origin").as_uri(), clone, cwd=work)
    [prompt] = (f for f in clone.glob("assistant/harness/**/*.md") if PROMPT in f.read_text())
    prompt.write_text(prompt.read_text().replace(PROMPT, EDITS[name]))
    asked = f"-C assistant gate --against git:origin/main --no-worse-than {MARGIN} --json"
    started = time.monotonic()
    command = [pawl, *asked.split(), "--markdown", work / f"{name}.md"]
    done = subprocess.run(command, cwd=clone, stdout=subprocess.PIPE)
    verdict = json.loads(done.stdout)
    shown = ("name", "verdict", "reason", "comparison")
    return {
        "prompt": EDITS[name],
        "exit": done.returncode,
        "seconds": round(time.monotonic() - started, 1),
        **{key: verdict[key] for key in ("verdict", "basis", "tasks")},
        "clauses": [{key: c[key] for key in shown} for c in verdict["clauses"] if c["applies"]],
    }


def main(data: Path, work: Path, gguf: Path) -> None:
    work.mkdir(parents=True, exist_ok=True)
    pawl = install(work)
    if not (work / "origin").exists():
        make_repository(data, work, pawl, free_port())
    port = re.findall(r"127\.0\.0\.1:(\d+)", (work / "origin/assistant/pawl.toml").read_text())[0]
    with serving(gguf, int(port)):
        for name in EDITS:
            if not (file := work / f"{name}.json").exists():
                file.write_text(json.dumps(gate(work, pawl, name)))
    edits = {name: json.loads((work / f"{name}.json").read_text()) for name in EDITS}
    records.save("pull_request", {"server": server_version(), "margin": MARGIN, "edits": edits})


if __name__ == "__main__":
    main(*(Path(argument).absolute() for argument in sys.argv[1:]))
