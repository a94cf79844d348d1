"""Calibrates a local model as a judge, on cases made from the references of E2E's development set.

python -m benchmarks.judge path/to/e2e/devset.csv [MODEL] [CASES]

Each question is first asked with no grammar, as an endpoint would be, to count the replies that
cannot be read. Those are asked again under the grammar, as the embedded engine always asks.
"""

import sys
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.records import save
from pawl.core.executors import Prompt
from pawl.core.progress import Silent
from pawl.core.tasks import Task
from pawl.engine.engine import Engine
from pawl.engine.files import locate
from pawl.engine.settings import EngineSettings
from pawl.gate.calibration import calibrate, calibrate_grades
from pawl.gate.clauses.judge import shortfall
from pawl.gate.contract import JudgeRules
from pawl.gate.reference_cases import reference_cases
from pawl.rollout.judge import ModelJudge
from pawl.rollout.judge_prompts import JudgePrompt, shown
from pawl.store.store import Store
from pawl.tasks.readers.preferences import PreferenceCase
from pawl.tasks.readers.task_files import read_tasks

MODEL = "HuggingFaceTB/SmolLM3-3B"
RUBRIC = """The request lists facts about a restaurant. A good description:
- states nothing that differs from those facts
- leaves out none of those facts"""


@dataclass(frozen=True)
class FreeAtFirst(ModelJudge):
    tries: list[int] = field(default_factory=list)

    def _prompt(self, question: JudgePrompt[object], seed: int) -> Prompt:  # type: ignore[override]
        self.tries.append(seed)
        prompt = super()._prompt(question, seed)
        return prompt if seed else replace(prompt, grammar=None)

    def tally(self, started: float) -> dict[str, int]:
        counts = {"asked": self.tries.count(0), "unreadable_when_free": self.tries.count(1)}
        self.tries.clear()
        return counts | {"cpu_seconds": round(time.process_time() - started)}


def show_reasons(judge: ModelJudge, cases: Sequence[PreferenceCase]) -> None:
    for case in cases:
        print(f"\n{shown(case.request)}")
        answers = [(Task(request=case.request), each) for each in (case.better, case.worse)]
        for (_, answer), score in zip(answers, judge.grade(answers), strict=True):
            print(f"> {answer.text()}\n{getattr(score, 'feedback', score)}", flush=True)


def main(file: str, model: str = MODEL, count: str = "30") -> None:
    rules = JudgeRules(by="model", model=model, rubric=RUBRIC)
    cases = list(islice(reference_cases(read_tasks(Path(file)).tasks), int(count)))
    result: dict[str, object] = {"model": model, "dtype": "int8", "rubric": RUBRIC}
    with TemporaryDirectory() as folder, closing(Store.create(Path(folder))) as store:
        engine = Engine(locate(model, root=Path()), store, EngineSettings(dtype="int8"))
        judge = FreeAtFirst(engine, None, RUBRIC, rules.max_tokens, store.cache("judge"), Silent())
        started = time.process_time()
        result["grades"] = calibrate_grades(judge, cases).to_json() | judge.tally(started)
        print(result)
        show_reasons(judge, cases)
        judge.tries.clear()
        started = time.process_time()
        found = calibrate(judge, cases)
    result["choices"] = found.to_json() | judge.tally(started)
    save("judge", result | {"shortfall": shortfall(found, rules)})
    print(result)


if __name__ == "__main__":
    main(*sys.argv[1:])
