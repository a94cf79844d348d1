"""Turns results/families.json into the table of docs/guides/models.md, without torch."""

import json
import re
from pathlib import Path
from typing import Any

from benchmarks import records

RESULTS = records.RESULTS / "families.json"
PAGE = Path(__file__).parents[1] / "docs/guides/models.md"
FORMS = ("peft", "merged", "gguf", "ollama", "vllm")
GENERATED = re.compile(r"(?m)^\| Family \|.*\n(?:\|.*\n)*")

_CALLS = {"own": "Own format", "plain": "Pawl's format"}


def table(result: dict[str, Any]) -> str:
    """Has a line for each family. A row such as "Qwen3, thinking" fills that family's cell."""
    rows = result["rows"]
    lines = [["Family", "Weights tested", "Tool calls", "Thinks", "Other exports"], ["---"] * 5]
    for name, row in rows.items():
        if name.endswith(", thinking"):
            continue
        thinks = rows.get(f"{name}, thinking", row)["thinking"]["state"] == "works"
        forms = [f"`{form}`" for form in FORMS[2:] if row[form]["state"] in ("works", "written")]
        lines.append(
            [
                name,
                "Random" if row["weights"] == "random" else f"`{row['weights']}`",
                _CALLS[row["calls"]["state"]],
                "Yes" if thinks else "No",
                ", ".join(forms) or "None",
            ]
        )
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def write_page() -> None:
    made = table(json.loads(RESULTS.read_text(encoding="utf-8")))
    page = GENERATED.sub(lambda _: made, PAGE.read_text(encoding="utf-8"))
    PAGE.write_text(page, encoding="utf-8")
