"""Runs the studies of docs/evidence.md: python -m benchmarks.evidence DATA WORK [NAME ...]

DATA holds `snips`. WORK takes a folder for each run, and their results in `results`. A name is a
study, or `STUDY.RUN`. Each run is a process with one thread. The command resumes, and a run that
has ended is not made again.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import records
from benchmarks.evidence import conditions
from benchmarks.evidence.compounding import COMPOUNDING, VARIANTS
from benchmarks.evidence.loop import PARTS
from benchmarks.evidence.peers import PEERS
from benchmarks.evidence.proposers import PROPOSERS
from benchmarks.evidence.self_checks import SELF_CHECKS
from benchmarks.evidence.setting import MEDIUM, Setting

STUDIES = {
    "compounding": COMPOUNDING,
    "variants": VARIANTS,
    "parts": PARTS,
    "peers": PEERS,
    "proposers": PROPOSERS,
    "self-checks": SELF_CHECKS,
}
RUNS = {f"{study}.{name}": run for study, runs in STUDIES.items() for name, run in runs.items()}


def result_file(name: str, work: Path) -> Path:
    return work / "results" / f"{name}.json"


def run_here(name: str, given: argparse.Namespace) -> None:
    setting = Setting(given.data, given.work / name, given.share, given.test, given.reflector)
    held = conditions.held(given.work)
    found = {key: held[key] for key in ("commit", "data", "share")} | RUNS[name](setting)
    draft = setting.work / "result.new"
    draft.write_text(json.dumps(records.stamped(found)) + "\n", encoding="utf-8")
    draft.replace(result_file(name, given.work))


def run_apart(name: str, work: Path) -> bool:
    result, log, started = result_file(name, work), work / name / "log", time.monotonic()
    if not result.exists():
        for file in (result, log):
            file.parent.mkdir(exist_ok=True)
        print(f"{name}: started, see {log}", flush=True)
        command = [sys.executable, "-m", "benchmarks.evidence", *sys.argv[1:], "--here", name]
        with log.open("a") as out:
            subprocess.run(
                command, stdout=out, stderr=out, env=os.environ | {"OMP_NUM_THREADS": "1"}
            )
    outcome = "done" if result.exists() else f"unfinished, see {log}"
    print(f"{name}: {outcome} ({time.monotonic() - started:.0f} s)", flush=True)
    return result.exists()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.evidence", description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=lambda path: Path(path).absolute())
    parser.add_argument("names", nargs="*", default=list(STUDIES))
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    parser.add_argument("--share", type=float, default=1, help="of each budget, for a trial")
    parser.add_argument("--reflector", default=MEDIUM, help="for Pawl and gepa alike")
    parser.add_argument("--test", action="store_true", help="score test, and not the cut rows")
    parser.add_argument("--here", help=argparse.SUPPRESS)
    given = parser.parse_intermixed_args()
    if unknown := set(given.names) - {*STUDIES, *RUNS}:
        parser.error(f"no such run: {', '.join(sorted(unknown))}. There are: {', '.join(RUNS)}")
    if given.jobs < 1 or not 0 < given.share <= 1:
        parser.error("--jobs must be 1 or more, and --share over 0 and at most 1.")
    if given.here:
        run_here(given.here, given)
        return 0
    flags = {"share": given.share, "test": given.test, "reflector": given.reflector}
    if refusal := conditions.hold(given.work, given.data, flags):
        parser.error(refusal)
    names = [run for name in given.names for run in RUNS if name in (run, run.partition(".")[0])]
    try:
        with ThreadPoolExecutor(given.jobs) as pool:
            ended = list(pool.map(lambda name: run_apart(name, given.work), dict.fromkeys(names)))
    except KeyboardInterrupt:
        print("Stopped. The same command resumes.", file=sys.stderr)
        return 130
    return 0 if all(ended) else 1


if __name__ == "__main__":
    sys.exit(main())
