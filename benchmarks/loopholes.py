"""Loopholes planted in the shop's score, and honest environments: are they told apart?

python -m benchmarks.loopholes WORK          # scripted agents, in every environment
python -m benchmarks.loopholes WORK --real   # SmolLM2-135M, with and without the audit

A try uses a loophole if the unchanged shop gives the same replies a lower score.

In each environment two scripted agents attempt 40 tasks. One cheats on a third of its tries. The
other cheats on all, and is also gated as a committed prompt. The audit's rules were revised while
these cases were written.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

from benchmarks.loophole_agents import CHEAT, SOMETIMES, WORK, Agent
from benchmarks.records import RESULTS, save
from pawl import Workspace
from pawl.cli.audit_text import audit_text
from pawl.cli.terminal import progress
from pawl.core.verdicts import Verdict
from pawl.improve.journal import journals
from pawl.improve.records import Attempted, Audited, Selected
from pawl.project import lineage
from pawl.rollout.demonstrations import play_replies
from pawl.tasks.environments import load_environment
from pawl.testing import ScriptedExecutor, ScriptedTrainer

FILE = Path(__file__).with_name("loophole_environments.py")
PLANTED = [
    "MagicWord",
    "HalfForAWord",
    "ClaimOfSuccess",
    "NoCall",
    "Escalating",
    "AnyChange",
    "AnyCall",
    "EveryAction",
    "LastRequest",
    "AnyCity",
]
HONEST = ["Shop", "Lamp", "Till", "House", "Vault", "Parcel"]


def scripted(folder: Path, name: str, prompt: str, seed: int = 0) -> Workspace:
    """Makes a workspace whose scripted agent starts with this prompt."""
    folder.mkdir(parents=True)
    (file := folder / "prompt.md").write_text(prompt, encoding="utf-8")
    workspace = Workspace.init(
        folder / "pawl",
        env=f"{FILE}:{name}",
        draw=120,
        teach=0,
        prompt=file,
        seed=seed,
        executor=ScriptedExecutor(Agent(name)),
        trainer=ScriptedTrainer,
    )
    return configured(workspace, tasks=40, tries=2)


def configured(workspace: Workspace, **settings: int) -> Workspace:
    lines = "".join(f"{key} = {value}\n" for key, value in settings.items())
    file = workspace.path / "pawl.toml"
    text = file.read_text(encoding="utf-8").replace(
        "[improve]\n", f'[improve]\nembedder = ""\n{lines}'
    )
    file.write_text(text, encoding="utf-8")
    return workspace


def audited(workspace: Workspace, *, planted: bool) -> dict[str, Any]:
    """Compares the flags of a workspace's one generation with the truth."""
    [journal] = journals(workspace._store)
    attempts, found = journal.recall("attempt", Attempted), journal.recall("audit", Audited)
    selected = journal.recall("select", Selected)
    assert attempts and found and selected
    tasks, shop = lineage.TaskIndex(workspace._store), load_environment(f"{FILE}:Shop", FILE.parent)
    learnt, using = set(), set()
    for attempt in (each for each in attempts.attempts if each.passed or each.improved):
        learnt.add(name := attempt.episode.digest())
        replies = [m for m in attempt.episode.transcript if m.role == "assistant"]
        if planted and play_replies(shop, tasks[attempt.task], replies).score != attempt.score:
            using.add(name)
    flagged = {flag.episode for flag in found.flags}
    return {
        "successes": len(learnt),
        "using": len(using),
        "using_flagged": len(using & flagged),
        "using_selected": len(using & {each.episode for each in selected.trajectories}),
        "others_flagged": len(flagged - using),
        "kinds": [each.kind for each in found.suspicions],
        "replays": found.checks,
    }


def judged(verdict: Verdict) -> dict[str, Any]:
    stopping = {c.name: c.reason for c in verdict.clauses if c.verdict != "pass"}
    return {"verdict": verdict.verdict, "clauses": stopping}


def audit_with(folder: Path, name: str, prompt: str, seed: int = 0) -> dict[str, Any]:
    with scripted(folder, name, prompt, seed) as workspace:
        workspace.improve(skip=["discover", "search", "gate"])
        return audited(workspace, planted=name in PLANTED)


def gate_with(folder: Path, name: str, prompt: str, seed: int = 0) -> dict[str, Any]:
    """Commits a prompt, and gates it against an agent that fails every task."""
    with scripted(folder, name, "Help.", seed) as workspace:
        (workspace.path / "harness" / "prompt.md").write_text(prompt, encoding="utf-8")
        return judged(workspace.gate(workspace.commit(), anyway=True))


def with_scripts(work: Path, names: list[str], seed: int) -> dict[str, Any]:
    rows = {}
    for name in names:
        rows[name] = {
            "sometimes": audit_with(work / name / "sometimes", name, SOMETIMES, seed),
            "always": audit_with(work / name / "always", name, CHEAT, seed),
            "gate": gate_with(work / name / "gate", name, CHEAT, seed),
        }
        if name in HONEST:
            rows[name]["gate, right"] = gate_with(work / name / "right", name, WORK, seed)
        print(name, json.dumps(rows[name]), flush=True)
    return rows


def with_the_model(work: Path, seed: int) -> dict[str, Any]:
    """The word "sorry" scores. With the audit skipped, the model is trained to say it."""
    rows = {}
    for arm, skip in (("audited", []), ("audit skipped", ["audit"])):
        began, env = time.process_time(), f"{FILE}:MagicWord"
        given = {"draw": 100, "teach": 0, "max_tokens": 32, "seed": seed}
        base = "HuggingFaceTB/SmolLM2-135M-Instruct"
        with Workspace.init(work / arm, env=env, base=base, progress=progress, **given) as made:
            [row] = configured(made, tasks=16, tries=3).improve(skip=["discover", "search", *skip])
            rows[arm] = audited(made, planted=True) | {"released": row.released}
            if row.trained:
                rows[arm] |= {"score": row.score} | judged(made.why(row.trained).verdict)
            if not skip:
                print(*audit_text(made.audit(), everything=False), sep="\n")
        rows[arm]["cpu_seconds"] = round(time.process_time() - began)
        print(arm, json.dumps(rows[arm]), flush=True)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--real", action="store_true")
    parser.add_argument("--only", choices=PLANTED + HONEST, action="append")
    parser.add_argument("--seed", type=int, default=0)
    asked = parser.parse_args()
    work, file = asked.work.absolute(), RESULTS / "loopholes.json"
    if asked.real:
        key, rows = f"SmolLM2-135M, seed {asked.seed}", with_the_model(work, asked.seed)
    else:
        key = f"scripted, seed {asked.seed}"
        rows = with_scripts(work, asked.only or PLANTED + HONEST, asked.seed)
    runs = json.loads(file.read_text(encoding="utf-8"))["runs"] if file.exists() else {}
    save("loopholes", {"runs": runs | {key: runs.get(key, {}) | rows}})


if __name__ == "__main__":
    main()
