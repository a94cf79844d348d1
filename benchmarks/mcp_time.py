"""A real model uses someone else's MCP server, through an imported HCP file.

python -m venv /tmp/time && /tmp/time/bin/pip install mcp-server-time
TIME_SERVER=/tmp/time/bin/mcp-server-time python -m benchmarks.mcp_time
"""

import json
import os
import sys
import tempfile
from datetime import datetime
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from benchmarks import records
from pawl import Workspace

HARNESS = Path(__file__).parents[1] / "examples" / "time" / "hcp.toml"
ZONES = ["Asia/Tokyo", "Europe/Paris", "America/Chicago", "Africa/Nairobi", "Australia/Sydney"]
ZONES += ["Asia/Kolkata", "Europe/London", "America/Lima", "Pacific/Auckland", "Africa/Cairo"]


def ask(workspace: Workspace, pair: str, zone: str) -> dict[str, Any]:
    answer = workspace.ask(f"What time is it in {zone}?", pair)
    calls = [event for event in answer.events if event.call is not None]
    results = [json.loads(event.text) for event in calls if event.worked]
    times = [datetime.fromisoformat(r["datetime"]) for r in results if r["timezone"] == zone]
    here = datetime.now(ZoneInfo(zone))
    return {
        "zone": zone,
        "calls": [[e.call.arguments, e.outcome] for e in calls if e.call is not None],
        "ending": answer.ending,
        "answer": answer.message.content,
        "served": any(time.utcoffset() == here.utcoffset() for time in times),
        "told": any(f"{time:%H:%M}" in answer.message.content for time in times),
    }


def main(base: str | None) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_STATE_HOME"] = folder
        # A workspace needs tasks. These are never run.
        data = Path(folder, "data.csv")
        data.write_text("text,label\n" + "".join(f"{n},{n % 2}\n" for n in range(40)))
        with Workspace.init(Path(folder, "work"), data, base=base) as workspace:
            pair = workspace.import_hcp(HARNESS)
            workspace.trust(pair)
            rows = []
            for zone in ZONES:
                rows.append(ask(workspace, pair, zone))
                print(json.dumps(rows[-1]), flush=True)
    counts = {key: sum(row[key] for row in rows) for key in ("served", "told")}
    return {"base": base or "the default", "n": len(rows), **counts, "rows": rows}


if __name__ == "__main__":
    records.save("mcp_time", main(sys.argv[1] if sys.argv[1:] else None))
