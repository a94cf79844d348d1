"""An agent on TextWorldExpress, from 10 gold games of each kind and then from scores alone.

    python -m benchmarks.textworld WORK
    python -m benchmarks.textworld WORK --games two --seed 1 --budgets 5m 4m 4m 4m

The first generation learns the gold games, and is the baseline of cloning. The gate judges the last
one. Only then is each scored on 50 test games of each kind. The command resumes.

Each gold path has a tool's call put in wherever its answer decides the next move. A game has up to
50 steps, and a lost one scores 0. The path finder names the direction, where that of Wang et al.
(2023) names only the next room: with the room alone, mapreader was not learnt. Arithmetic has 100
problems in a fold, and many games of twc are alike, so 50 games are fewer independent ones.
"""

import argparse
import json
from collections import Counter
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.records import RESULTS, save
from pawl import Workspace
from pawl.cli.terminal import progress
from pawl.project.sets import load_set

FILE = Path(__file__).parents[1] / "examples" / "textworld" / "games.py"
GAMES = {
    "four": ("Games", ("arithmetic", "sorting", "mapreader", "twc")),
    "two": ("TwoGames", ("sorting", "twc")),
}
TAUGHT, TESTED = 10, 50


def tested(workspace: Workspace, ref: str, games: tuple[str, ...]) -> dict[str, Any]:
    """Scores a pair on the test games, which take turns."""
    result = workspace.eval(ref=ref, tasks=TESTED * len(games))
    by_game = {}
    for place, game in enumerate(games):
        own = result.tasks[place :: len(games)]
        by_game[game] = {
            "score": fmean(each.score for each in own),
            "steps": fmean(sum(e.kind == "reply" for e in each.events) for each in own),
            "endings": Counter(each.ending for each in own),
        }
    return result.model_dump(include={"score", "low", "high", "steps"}) | {"games": by_game}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--games", choices=GAMES, default="four")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--budgets", nargs="+", default=["10m", "9m", "9m", "9m"])
    given = parser.parse_args()
    name, games = GAMES[given.games]
    if not (given.work / "pawl.toml").exists():
        options = {"env": f"{FILE}:{name}", "teach": TAUGHT * len(games), "seed": given.seed}
        Workspace.init(given.work, progress=progress, **options).close()
    with Workspace(given.work, progress=progress) as workspace:
        practice = load_set(workspace._store, "practice")
        taught = Counter(task.request.user_text()[:20] for task in practice if task.demonstrated)
        assert list(taught.values()) == [TAUGHT] * len(games), taught
        for budget in given.budgets[len(workspace.log()) - 1 :]:
            workspace.improve(budget=budget, skip="gate")
        last = f"g{len(given.budgets)}"
        verdict = workspace.release(last)
        rows = [
            row.model_dump(include={"generation", "seconds", "tokens", "checks"})
            | tested(workspace, row.pair, games)
            for row in workspace.log()
        ]
        run = {
            "budgets": given.budgets,
            "verdict": verdict.verdict,
            "released": workspace.resolve("live") == workspace.resolve(last),
            "clauses": {c.name: f"{c.verdict}: {c.reason}" for c in verdict.clauses},
            "generations": rows,
        }
    file = RESULTS / "textworld.json"
    earlier = json.loads(file.read_text())["runs"] if file.exists() else {}
    save("textworld", {"runs": earlier | {f"{given.games} games, seed {given.seed}": run}})


if __name__ == "__main__":
    main()
