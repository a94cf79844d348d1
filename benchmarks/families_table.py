"""Turns results/families.json into the tables of docs/models.md, without torch."""

import json
import re
from pathlib import Path
from typing import Any

from benchmarks import records

RESULTS = records.RESULTS / "families.json"
PAGE = Path(__file__).parents[1] / "docs/models.md"
FORMS = ("peft", "merged", "gguf", "ollama", "vllm")
GENERATED = re.compile(r"(?s)(?<=## The families\n\n).*?\nThis ran with [^\n]*\n")

_COLUMNS = {"calls": "Calls", "thinking": "Thinking", "cache": "Cache", "training": "Training"}
_WORDS = {
    "works": "Works",
    "refused": "Refused",
    "off": "Off",
    "own": "Own format",
    "plain": "Pawl's format",
    "packed": "Fast path",
    "cached": "Own cache",
    "written": "Written",
    "converter": "Base refused",
}


def tables(result: dict[str, Any]) -> str:
    rows, columns = result["rows"], _COLUMNS | {form: f"`{form}`" for form in FORMS}
    lines = [["Family", "Weights", *columns.values()], ["---"] * (len(columns) + 2)]
    reasons: dict[str, list[str]] = {}
    for name, row in rows.items():
        weights = "Random" if row["weights"] == "random" else f"**Real**: `{row['weights']}`"
        lines.append([name, weights, *(_WORDS[row[column]["state"]] for column in columns)])
        for why in dict.fromkeys(row[column]["why"] for column in columns if "why" in row[column]):
            reasons.setdefault(why, []).append(name)
    refusals = [["Refusal", "For"], ["---"] * 2, *([w, "; ".join(n)] for w, n in reasons.items())]
    gaps = [["Real weights", *(f"`{form}`" for form in FORMS), "The bare base"]]
    gaps.append(["---"] * len(gaps[0]))
    for name, row in rows.items():
        if row["weights"] != "random":
            found = [row[form]["gap"] for form in FORMS] + [row["peft"]["bare_gap"]]
            gaps.append([f"{name}, gap in nats", *(f"{gap:.3f}" for gap in found)])
    versions = result["packages"] | result["programs"]
    ran = ", ".join(f"{name} {version}" for name, version in versions.items())
    shown = ("".join(f"| {' | '.join(line)} |\n" for line in t) for t in (lines, refusals, gaps))
    return "\n".join([*shown, f"This ran with {ran}.\n"])


def write_page() -> None:
    made = tables(json.loads(RESULTS.read_text(encoding="utf-8")))
    page = GENERATED.sub(lambda _: made, PAGE.read_text(encoding="utf-8"))
    PAGE.write_text(page, encoding="utf-8")
