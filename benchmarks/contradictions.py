"""How many contradictions the check on prose finds, and how many right answers it zeroes.

    python -m benchmarks.contradictions DATA WORK [--part tuning] [--models NAME ...]

DATA holds `e2e/` (see benchmarks/__init__.py), and WORK keeps the models' outputs, so the command
resumes. The cases are those of contradiction_cases.txt, and pairs of E2E's references. Two
references to one set of facts agree. A reference to the same facts but for one value contradicts.

The written cases are model-written and model-labelled. The default model and the thresholds were
chosen on `--part tuning`, and the held-out part was scored once.
"""

import argparse
import csv
import json
import random
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.records import save
from benchmarks.restaurant_facts import fates
from pawl.engine.encoders import EntailmentClassifier
from pawl.engine.files import locate
from pawl.project.config import Entailment
from pawl.rollout.contradictions import EntailmentModel, check_answers
from pawl.store.cache import Cache

RIGHT = "right"
E2E_CASES = 60


class Case(NamedTuple):
    references: list[str]
    answer: str
    kind: str
    """`RIGHT`, or the kind of contradiction."""


def written_cases(part: str) -> Iterator[Case]:
    text = Path(__file__).with_name("contradiction_cases.txt").read_text(encoding="utf-8")
    blocks = re.sub(r"(?m)^#.*\n", "", text).strip().split("\n\n")
    for block in blocks[part != "tuning" :: 2]:
        reference, *lines = block.splitlines()
        for line in lines:
            kind, answer = (RIGHT, line[2:]) if line[0] == "+" else line[2:].split(": ", 1)
            yield Case([reference[2:]], answer, kind)


def e2e_cases(file: Path) -> Iterator[Case]:
    """Only texts in which the patterns find all their facts are used: some writers slipped."""
    texts = defaultdict(list)
    with file.open(newline="", encoding="utf-8") as stream:
        for row in csv.DictReader(stream):
            if set(fates(row["mr"], row["ref"])) == {"kept"}:
                texts[row["mr"]].append(row["ref"])
    facts = {mr: dict(re.findall(r"(\w[\w ]*)\[(.*?)\]", mr)) for mr in texts}
    lot, made = random.Random(0), 0
    for mr in lot.sample(sorted(texts), len(texts)):
        rivals = [
            text
            for other in texts
            if facts[other].keys() == facts[mr].keys()
            if len(facts[other].items() - facts[mr].items()) == 1
            for text in texts[other]
            if "changed" in fates(mr, text)
        ]
        if rivals and len(texts[mr]) > 1 and (made := made + 1) <= E2E_CASES:
            right, *references = lot.sample(texts[mr], len(texts[mr]))
            yield Case(references, right, RIGHT)
            yield Case(references, lot.choice(rivals), "value")


def entailment_model(name: str, work: Path) -> EntailmentModel:
    files = locate(name)
    load = cache(partial(EntailmentClassifier, files.folder))
    return EntailmentModel(files.digest, Entailment().languages, load, Cache(work, "entailment"))


def measure(cases: list[Case], model: EntailmentModel | None, show: bool) -> dict[str, object]:
    found, start = defaultdict(Counter), time.process_time()
    findings = check_answers([(case.references, case.answer) for case in cases], model)
    for case, finding in zip(cases, findings, strict=True):
        for kind in {case.kind, RIGHT if case.kind == RIGHT else "wrong"}:
            found[kind].update(["n", finding])
        if show and (finding == "contradicts") == (case.kind == RIGHT):
            print(f"  {case.kind}, {finding}: {case.answer}")
    return {"seconds_each": (time.process_time() - start) / len(cases), **found}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--part", choices=["tuning", "held-out"], default="held-out")
    parser.add_argument("--models", nargs="*", default=[Entailment().model])
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    tuning = given.part == "tuning"
    file = given.data / "e2e" / ("devset.csv" if tuning else "testset_w_refs.csv")
    sets = {"written": list(written_cases(given.part)), "e2e": list(e2e_cases(file))}
    result = {}
    for name in ("word rules", *given.models):
        model = None if name == "word rules" else entailment_model(name, given.work)
        result[name] = {key: measure(cases, model, tuning) for key, cases in sets.items()}
        for key, found in result[name].items():
            print(name, key, json.dumps({k: found[k] for k in (RIGHT, "wrong", "seconds_each")}))
    save(f"contradictions-{given.part}", result)


if __name__ == "__main__":
    main()
