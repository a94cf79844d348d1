"""The code, data and flags that every run in one folder shares, so that they can be compared."""

import hashlib
import json
import subprocess
from pathlib import Path

from benchmarks.evidence.setting import Result

_FILES = ("snips/train.jsonl", "snips/test.jsonl", "snips/tools.json")
_KEPT = "conditions.json"


def hold(work: Path, data: Path, flags: Result) -> str:
    """Keeps them the first time. Returns why the runs cannot go on under these, or nothing."""
    if missing := [name for name in _FILES if not (data / name).is_file()]:
        return f"{data} has no {missing[0]}. `python -m benchmarks.snips_data` makes it."
    content = hashlib.sha256(b"".join((data / name).read_bytes() for name in _FILES))
    now = {"commit": _commit(), "data": content.hexdigest()[:12]} | flags
    if not (work / _KEPT).exists():
        work.mkdir(parents=True, exist_ok=True)
        (work / _KEPT).write_text(json.dumps(now) + "\n", encoding="utf-8")
    changes = [f"{k} {was!r}, not {now[k]!r}" for k, was in held(work).items() if was != now[k]]
    if not changes:
        return ""
    return f"{work} was begun with {', and '.join(changes)}. Go back to that, or name a new folder."


def held(work: Path) -> Result:
    return dict(json.loads((work / _KEPT).read_text(encoding="utf-8")))


def _commit() -> str:
    """Empty where the code is in no repository."""
    command = ["git", "-C", str(Path(__file__).parent), "rev-parse", "--short=7", "HEAD"]
    try:
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()
    except FileNotFoundError:
        return ""
