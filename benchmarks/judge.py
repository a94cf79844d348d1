"""Tries a local model's grades and choices as a judge, on cases made from E2E's references.

python -m benchmarks.judge path/to/e2e/devset.csv WORK [MODEL] [CASES]

Each question is first asked with no grammar, as an endpoint would be, to count the replies that
cannot be read. Those are asked again under the grammar, as the embedded engine always asks.
WORK keeps the replies, so an interrupted run goes on.
"""

import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from benchmarks.records import save
from pawl.core.executors import Prompt
from pawl.core.progress import Silent
from pawl.core.record import Json
from pawl.core.tasks import Task
from pawl.engine.engine import Engine
from pawl.engine.files import locate
from pawl.engine.settings import EngineSettings
from pawl.gate.calibration import calibrate, calibrate_grades
from pawl.gate.clauses.judge import shortfall
from pawl.gate.contract import JudgeRules
from pawl.gate.evidence import Agreement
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

    def _prompt(self, question: JudgePrompt[object], seed: int) -> Prompt:
        self.tries.append(seed)
        prompt = super()._prompt(question, seed)
        return prompt if seed else replace(prompt, grammar=None)

    def summed_up(self, found: Agreement) -> Json:
        again = self.tries.count(1)
        self.tries.clear()
        return found.to_json() | {"unreadable_with_no_grammar": again}


def show_reasons(judge: ModelJudge, cases: Sequence[PreferenceCase]) -> None:
    for case in cases:
        print(f"\n{shown(case.request)}")
        answers = [(Task(request=case.request), each) for each in (case.better, case.worse)]
        for (_, answer), score in zip(answers, judge.grade(answers), strict=True):
            print(f"> {answer.text()}\n{getattr(score, 'feedback', score)}", flush=True)


def main(file: str, work: str, model: str = MODEL, count: str = "30") -> None:
    cases = list(islice(reference_cases(read_tasks(Path(file)).tasks), int(count)))
    result: Json = {"model": model, "dtype": "int8", "rubric": RUBRIC, "cases": len(cases)}
    with closing((Store.open if Path(work).exists() else Store.create)(Path(work))) as store:
        engine = Engine(locate(model, root=Path()), store, EngineSettings(dtype="int8"))
        room = JudgeRules().max_tokens
        judge = FreeAtFirst(engine, None, RUBRIC, room, store.cache("judge"), Silent())
        result["grades"] = judge.summed_up(calibrate_grades(judge, cases))
        found = calibrate(judge, cases)
        result["choices"] = judge.summed_up(found) | {"shortfall": shortfall(found, JudgeRules())}
        show_reasons(judge, cases)
    save("judge", result)
    print(result)


if __name__ == "__main__":
    main(*sys.argv[1:])
