"""Runs `pawl improve --pasteable` on eight of CLINC150's intents, with a reflector or without.

    python -m benchmarks.reflection path/to/clinc150/data_full.json FOLDER SEED [REFLECTOR]

The model answers in free text, which must be exactly the label. The workspace is made from 400 rows
of `train`, and stays in FOLDER, so the same command resumes. The first pair and the live one are
then scored on `val`, which the workspace never had.

The model is granite-4.0-350m in int8, a run has 40,000 tokens, and `val` has 160 rows. The wording
of the request to the reflector was chosen among five, on rows of `train` of this task. Two runs
that were stopped early have no result.
"""

import json
import random
import sys
from pathlib import Path

from benchmarks.evidence.setting import Result, Setting, improve, marks
from benchmarks.records import RESULTS, save

MODEL = "ibm-granite/granite-4.0-350m"
LABELS = (
    *("freeze_account", "routing", "pin_change", "bill_due"),
    *("pay_bill", "min_payment", "order_checks", "report_fraud"),
)
PROMPT = f"You sort a bank's messages. Say which of these the customer wants: {', '.join(LABELS)}."
ROWS, TOKENS = 400, 40_000


def run(data: Path, folder: Path, seed: int, reflector: str) -> Result:
    folder.mkdir(parents=True, exist_ok=True)
    setting, splits = Setting(data, folder, 1, False, reflector), json.loads(data.read_bytes())
    train, val = (
        [{"input": text, "target": label} for text, label in splits[name] if label in LABELS]
        for name in ("train", "val")
    )
    (prompt := folder / "prompt.md").write_text(PROMPT)
    rows = setting.write("rows", random.Random(seed).sample(train, ROWS))
    given = {"data": rows, "prompt": prompt, "base": MODEL, "checker": "exact", "seed": seed}
    with setting.workspace({"reflector": reflector, "embedder": ""}, **given) as workspace:
        with setting.timed():
            improve(workspace, 1, tokens=TOKENS, pasteable=True)
        held, [race] = setting.write("val", val), workspace.why("g1").races
        return {
            "seed": seed,
            "reflector": reflector,
            "released": workspace.log()[-1].released,
            "winner": race.winner,
            "change": workspace.diff("g0", "live"),
            "val": {ref: marks(workspace, ref, held) for ref in ("g0", "live")},
            "cpu_seconds": setting.cpu_seconds,
            "said": setting.notes.said,
        }


def main(data: str, folder: str, seed: str, reflector: str = "") -> None:
    result, file = run(Path(data), Path(folder), int(seed), reflector), RESULTS / "reflection.json"
    earlier = json.loads(file.read_bytes())["runs"] if file.exists() else []
    save("reflection", {"model": MODEL, "tokens": TOKENS, "runs": [*earlier, result]})
    print({ref: f"{each.count('1')} of {len(each)}" for ref, each in result["val"].items()})


if __name__ == "__main__":
    main(*sys.argv[1:])
