"""New intents arrive at a server that nobody touches. Also its latency while it trains.

python -m benchmarks.learning.drift DATA WORK [--arms frozen fast both] [--seed N] [--split val]

The workspace has 30 rows of each of twenty intents, and its live pair answers by the vote of the
nearest examples, with no embedder. Of 500 users' requests, half of the second half are of five new
intents. Users correct 60% of the wrong answers and like 30% of the right ones, through a trusted
key, and each is approved at once. The server, both learners and the client share one core.

The generation has 24,000 tokens, and runs in a lull of one request a second. Latency is taken then,
against the frozen server under the same load. A vote needs no model, so a third of the timed
requests ask the model for four tokens of JSON.
"""

import argparse
import json
import random
import shutil
import time
from datetime import datetime
from pathlib import Path
from statistics import median, quantiles
from typing import Any

from benchmarks import records
from benchmarks.learning.replay import HALF, Data, Users, Visit
from benchmarks.serving.process import Process
from pawl import Workspace
from pawl.project.sets import load_set
from pawl.project.versions import verdicts_on

ARMS = {"frozen": None, "fast": "slow = false", "both": ""}
# The traffic is never idle before the lull, and every reference is known, so nothing is attempted.
LEARN = 'idle = 1\nslow_after = 1000\ntokens = 24000\nskip = ["discover", "attempt", "audit"]'
BUSY_RATE, LIGHT_RATE = 15, 1
LULL = HALF + 520
"""The request at which the load turns light. It stays so until the slow update has ended."""
LULL_VISITS = 100
LULL_REQUESTS = {"frozen": 160, "fast": 25, "both": 900}


def prepare(data: Data, work: Path, seed: int) -> Path:
    """The live pair answers by the vote of the old intents' examples, found by their words."""
    if not (folder := work / "start").exists():
        shutil.rmtree(unfinished := work / "unfinished", ignore_errors=True)
        (prompt := work / "prompt.txt").write_text("Name the intent.")
        Workspace.init(
            unfinished, data.write_given(work / "given.csv"), prompt=prompt, seed=seed
        ).close()
        _configure(unfinished, "improve", 'embedder = ""')
        with Workspace(unfinished) as workspace:
            assert workspace.release(_voting(workspace)).verdict == "pass"
        unfinished.rename(folder)
    return folder


def _voting(workspace: Workspace) -> str:
    """Written out, since a short search may choose a harness that costs ten times as much."""
    folder, table = workspace.path / "harness", "[pawl.specialists.constraint]"
    rows = (
        json.dumps({"input": task.request.user_text(), "answer": task.references[0].content})
        for task in load_set(workspace._store, "practice")
    )
    (folder / "examples.jsonl").write_text("\n".join(rows) + "\n")
    tables = f'[pawl.specialists.examples]\npath = "examples.jsonl"\n\n{table}\nshortlist = 1.0'
    (file := folder / "hcp.toml").write_text(file.read_text().replace(table, tables))
    return workspace.commit()


def run(arm: str, data: Data, start: Path, seed: int) -> dict[str, Any]:
    shutil.rmtree(folder := start.with_name(arm), ignore_errors=True)
    shutil.copytree(start, folder)
    _configure(folder, "learn", f"{LEARN}\n{ARMS[arm] or ''}")
    flags = ["--learn"] if ARMS[arm] is not None else []
    with Workspace(folder) as owner, Process(folder, *flags) as server:
        key = owner.add_key("backend", ["serve", "feedback", "admin"], trust_users=True)
        users, answers, began = Users(server.url, key, owner), [], time.time()

        def busy(visits: list[Visit]) -> None:
            due = time.monotonic()
            for visit in visits:
                time.sleep(
                    max(0, (due := due + 1 / BUSY_RATE) - time.monotonic()) * (arm != "frozen")
                )
                answers.append(users.visit(visit))

        busy(data.visits[:HALF])
        scores = {"old_halfway": users.score(data.held_old)}
        busy(data.visits[HALF:LULL])
        times = _lull(arm, users, data.visits, answers, random.Random(seed))
        busy(data.visits[len(answers) :])
        scores |= {"old": users.score(data.held_old), "new": users.score(data.held_new)}
        log = [json.loads(line) for line in server.log().splitlines() if line.startswith("{")]
    (folder / "log.jsonl").write_text("".join(json.dumps(line) + "\n" for line in log))
    events = [
        line | {"time": round(datetime.fromisoformat(line["time"]).timestamp() - began, 1)}
        for line in log
        if line["event"] != "request" and line.get("result") != "nothing new"
    ]
    with Workspace(folder) as workspace:
        assert workspace.verify() == []
        releases = _releases(workspace, [pair for _, pair in answers])
        delays = _delays(workspace, users.feedback)
        traffic = workspace.traffic().model_dump(exclude={"updates", "drifts"})
    return {
        "scores": {name: round(score, 4) for name, score in scores.items()},
        "latency": {kind: _spread(seconds) for kind, seconds in times.items() if seconds},
        "releases": releases,
        "seconds_to_an_example": delays,
        "traffic": traffic,
        "events": [{k: v for k, v in line.items() if k not in ("level", "url")} for line in events],
        "right": "".join(str(int(right)) for right, _ in answers),
    }


def _lull(
    arm: str,
    users: Users,
    visits: list[Visit],
    answers: list[tuple[bool, str]],
    chance: random.Random,
) -> dict[str, list[float]]:
    """Requests come at random, once a second. Only those sent while a generation runs count."""
    times: dict[str, list[float]] = {"voted": [], "written": []}
    for n in range(LULL_REQUESTS[arm]):
        seen = users.events()
        if seen.keys() & {"slow_update", "slow_update_failed"}:
            break
        time.sleep(chance.expovariate(LIGHT_RATE))
        if n % 4 == 0 and len(answers) < LULL + LULL_VISITS:
            answers.append(users.visit(visits[len(answers)]))
            continue
        seconds = users.timed(chance.choice(visits[HALF:LULL]).text, written=n % 4 == 2)
        if arm == "frozen" or "slow_update_began" in seen:
            times["written" if n % 4 == 2 else "voted"].append(seconds)
    return times | {"all": times["voted"] + times["written"]}


def _releases(workspace: Workspace, served: list[str]) -> list[dict[str, Any]]:
    store, found = workspace._store, []
    for entry in store.history.releases()[1:]:
        pair = entry.event.pair
        verdict = verdicts_on(store, pair)[-1]
        found.append(
            {
                "speed": "fast" if entry.event.fast else "slow",
                "weights": bool(workspace._pairs.get(pair).adapters),
                "request": served.index(pair) if pair in served else None,
                "shown": {
                    c.name: c.reason for c in verdict.clauses if c.rule in ("gain", "margin")
                },
            }
        )
    return found


def _delays(workspace: Workspace, corrections: list[tuple[float, str]]) -> dict[str, float]:
    """From a correction to the fast release that first holds it, rounded up."""
    given, delays = {text: when for when, text in corrections}, []
    for entry in workspace._store.history.releases():
        pool = workspace._pairs.harness(entry.event.pair).default.examples.pool
        came = [given.pop(example.input) for example in pool if example.input in given]
        released = datetime.fromisoformat(entry.time).timestamp() + 1
        delays += [released - when for when in came if entry.event.fast]
    if not delays:
        return {}
    within = round(sum(delay <= 60 for delay in delays) / len(delays), 3)
    return {
        "n": len(delays),
        "median": round(median(delays)),
        "most": round(max(delays)),
        "within_60": within,
    }


def _spread(seconds: list[float]) -> dict[str, float]:
    p95 = quantiles(seconds, n=20, method="inclusive")[-1]
    return {"n": len(seconds), "p50": round(median(seconds), 4), "p95": round(p95, 4)}


def _configure(folder: Path, table: str, lines: str) -> None:
    before, found, after = (file := folder / "pawl.toml").read_text().partition(f"[{table}]")
    comment, _, rest = after.partition("\n")
    file.write_text(f"{before}{found}{comment}\n{lines}\n{rest}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--arms", nargs="*", choices=list(ARMS), default=list(ARMS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--split", choices=["val", "test"], default="test")
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    data, files = (
        Data(given.data, given.seed, given.split),
        {a: given.work / f"{a}.json" for a in ARMS},
    )
    for arm in (arm for arm in given.arms if not files[arm].exists()):
        result = run(arm, data, prepare(data, given.work, given.seed), given.seed)
        files[arm].write_text(json.dumps(records.stamped(result)))
        print(arm, result["scores"], result["latency"], result["seconds_to_an_example"], flush=True)
    if all(file.exists() for file in files.values()):
        from benchmarks.learning.plot import draw

        arms = {arm: json.loads(file.read_text()) for arm, file in files.items()}
        machine = {"machine": arms["both"]["machine"]}
        for result in arms.values():
            del result["version"], result["machine"], result["packages"]
        ours, theirs = (arms[arm]["latency"] for arm in ("both", "frozen"))
        ratios = {kind: round(ours[kind]["p95"] / theirs[kind]["p95"], 2) for kind in theirs}
        about = {"seed": given.seed, "split": given.split, "new_intents": data.new}
        records.save("drift", machine | about | {"p95_while_training": ratios, "arms": arms})
        draw(arms, [visit.is_new for visit in data.visits])


if __name__ == "__main__":
    main()
