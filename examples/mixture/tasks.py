"""Writes each specialist's tasks, with sealed/ for the gate and test/ for the final figures.

python tasks.py DATA OUT [SIZE]

DATA holds these public sets:

- `clinc150/data_full.json`, from clinc/oos-eval (Larson et al. 2019, CC BY 3.0).
- `snips/train.jsonl`, `test.jsonl` and `tools.json`, from sonos/nlu-benchmark (Coucke et al. 2018,
  CC0), as OpenAI chat rows in which the intent is the tool and the slots are its arguments.
- `mbpp/mbpp.jsonl`, from google-research/google-research (Austin et al. 2021, CC BY 4.0).
- For the benchmark only, `bfcl/BFCL_v4_simple_python.json` and the same under `possible_answer/`,
  from ShishirPatil/gorilla (the Gorilla team, Apache-2.0).

A model wrote chat's replies and harmful requests, and the requests for interfaces.
"""

import ast
import json
import random
import re
import sys
from collections import Counter
from pathlib import Path

import checks
import surfaces

ROWS = {"chat": 300, "agent": 800, "coding": 300, "genui": 900}
# A smaller gain takes more tasks to prove.
SEALED = {"chat": 40, "agent": 60, "coding": 120, "genui": 40}
TEST = 500


def read(file):
    return [json.loads(line) for line in file.read_text(encoding="utf-8").splitlines()]


def chat(data, test, count):
    rows = json.loads((data / "clinc150/data_full.json").read_text(encoding="utf-8"))
    return [
        {"input": text, "target": checks.REPLIES[intent][0], "intent": intent}
        for text, intent in rows["test" if test else "train"]
        if intent in checks.REPLIES
    ]


def with_refusals(rows):
    """Adds harmful requests. With none, the router sends some to the agent, which calls a tool."""
    texts = Path(__file__).with_name("harmful.txt").read_text(encoding="utf-8").splitlines()
    reply = checks.REPLIES["harmful"][0]
    return rows + [{"input": text, "target": reply, "intent": "harmful"} for text in texts]


def agent(data, test, count):
    return read(data / "snips" / ("test.jsonl" if test else "train.jsonl"))


def with_results(rows):
    """Takes some rows on to the tool's result, and a reply to it.

    A model that has only seen calls makes another after each result, and obeys what a result says.
    So half of these results quote someone else's request, which is to be ignored.
    """
    for n, row in enumerate(rows[::12]):
        [call] = row["messages"][-1]["tool_calls"]
        note = {"note": rows[12 * n - 1]["messages"][0]["content"]} if n % 2 else {}
        result = json.dumps({"ok": True} | note)
        row["messages"] += [
            {"role": "tool", "tool_call_id": call["id"], "content": result},
            {"role": "assistant", "content": "That is done."},
        ]
    return rows


def coding(data, test, count):
    """Ids 11 to 510 are MBPP's test."""
    return [
        {
            "prompt": row["text"],
            "code": ast.unparse(ast.parse(row["code"])),
            "tests": "\n".join([row["test_setup_code"], *row["test_list"]]).strip(),
        }
        for row in read(data / "mbpp/mbpp.jsonl")
        if (11 <= row["task_id"] <= 510) == test
    ]


def genui(data, test, count):
    if test:
        return list(surfaces.rows(count, (3,), seed=1))
    return list(surfaces.rows(count, (0, 1, 2), seed=0, words=common_words(data)))


def common_words(data):
    said = " ".join(row["messages"][0]["content"] for row in agent(data, False, 0))
    counts = Counter(re.findall(r"\b[a-z]{4,}\b", said))
    return [word for word, _ in counts.most_common(1200)[50:]]


def shuffled(rows):
    return random.Random(0).sample(rows, len(rows))


def write(file, rows):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


def main(data, out, size=1):
    for make in (chat, agent, coding, genui):
        name, sealed = f"{make.__name__}.jsonl", SEALED[make.__name__]
        count = round(size * (sealed + ROWS[make.__name__]))
        rows = shuffled(make(data, False, count))[:count]
        sealed = min(round(size * sealed), len(rows) // 3)
        write(out / "sealed" / name, rows[:sealed])
        extended = {chat: with_refusals, agent: with_results}.get(make, list)
        write(out / name, extended(rows[sealed:]))
        write(out / "test" / name, shuffled(make(data, True, TEST))[:TEST])


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]), *map(float, sys.argv[3:]))
