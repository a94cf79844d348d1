"""Whether `improve` keeps its budget, its stages keep their shares, and its estimate holds.

    python -m benchmarks.budgets [CASE ...]

The model is simulated, and so is the clock: it advances by what each step, check and trained
example would cost. So a budget of hours runs in seconds, and always gives the same figures.
A run of all cases is saved as `results/budgets.json`.
"""

import argparse
import contextlib
import itertools
import json
import random
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.records import save
from pawl import Workspace
from pawl.core.episodes import Step
from pawl.core.errors import InputError
from pawl.core.executors import (
    Adapters,
    BaseExecutor,
    Capabilities,
    ExecutorIdentity,
    Prompt,
    TrainConfig,
    TrainingExample,
    TrainResult,
)
from pawl.core.pairs import Adapter
from pawl.pipeline.meter import Meter
from pawl.testing import override

STAGES = ("timing", "discover", "attempt", "audit", "search", "select", "train", "fit", "gate")
_PART_OF = {"start": "timing", "share": "timing", "harness-only": "select", "offer": "fit"}

CORRIDOR = '''
import time
from pawl import Scenario

class Corridor(Scenario):
    difficulties = (1, 2)

    def __init__(self, seed, difficulty):
        time.monotonic.spend({seconds})
        self.request, self.tools, self.walked = f"Walk to room {seed}.", [self.walk, self.look], 0

    def walk(self) -> str:
        """Takes a step."""
        self.walked += 1
        return f"Step {self.walked}."

    def look(self) -> str:
        """Looks around."""
        return "A corridor."

    def score(self, answer):
        return self.walked == 6
'''
CHECKER = """
import time

def check(answer, target):
    time.monotonic.spend({seconds})
    return answer == target
"""


@dataclass(frozen=True)
class Case:
    """An application, what its work costs in seconds, and what `improve` is asked."""

    asked: dict[str, Any]
    step: float = 0.1
    """One reply to a prompt with no examples."""
    is_agent: bool = False
    check: float = 0
    opening: float = 0
    """Making an environment's scenario."""
    concurrency: int = 0
    """Of an endpoint, which answers so many requests in the time of one. 0: there is none."""
    rows: int = 1500
    settings: str = ""
    interruptions: tuple[float, ...] = ()
    """The seconds at which Ctrl-C is pressed."""


CASES = {
    "one turn": Case({"budget": 120}),
    "one turn, 3 generations": Case({"budget": 360, "generations": 3}),
    "slow checker": Case({"budget": 600}, check=1),
    "slow endpoint": Case({"budget": 600}, step=10, concurrency=8),
    "agent": Case({"budget": 1080}, step=0.4, is_agent=True),
    "agent, 2 generations": Case({"budget": 2160, "generations": 2}, step=0.4, is_agent=True),
    "agent, resumed": Case(
        {"budget": 1080}, step=0.4, is_agent=True, interruptions=(100, 250, 340, 500)
    ),
    "agent, grpo": Case({"budget": 1080}, step=0.4, is_agent=True, settings='method = "grpo"'),
    "slow environment": Case({"budget": 1080}, step=0.2, is_agent=True, opening=1),
    "long episodes": Case({"budget": 720}, step=2, is_agent=True),
    "long episodes, no gate": Case({"budget": 600, "skip": "gate"}, step=2, is_agent=True),
    "tokens": Case({"tokens": 20_000}),
    "tokens, agent": Case({"tokens": 50_000}, is_agent=True),
    "checks": Case({"checks": 60}),
    "no limit": Case({}, rows=600),
    "no limit, slow checker": Case({}, rows=600, check=1),
    "no limit, only training": Case({"skip": "attempt,search,gate"}, rows=600),
    "no limit, agent": Case({}, step=0.4, is_agent=True, settings="tasks = 100"),
}


class Clock:
    """Stands in for `time.monotonic`, and notes in which stage each second is spent."""

    def __init__(self) -> None:
        self.now, self.stage, self.spent = 0.0, "timing", Counter[str]()

    def __call__(self) -> float:
        return self.now

    def spend(self, seconds: float) -> None:
        self.now += seconds
        self.spent[self.stage] += seconds  # type: ignore[assignment]


class SimulatedModel(BaseExecutor):
    """An executor and trainer. It is right by luck, more often with examples, and once trained."""

    identity = ExecutorIdentity(
        base="b", tokenizer="t", template="t", dtype="float32", engine="simulated"
    )
    dialect = Capabilities()

    def __init__(self, case: Case, clock: Clock) -> None:
        self.case, self.clock, self.tokens = case, clock, Counter[str]()
        self._interruptions = list(case.interruptions)
        self._tickets, self._waiting = itertools.count(), dict[int, Prompt]()
        self._trained = 0

    def submit(self, prompt: Prompt) -> int:
        self._waiting[ticket := next(self._tickets)] = prompt
        return ticket

    def cancel(self, ticket: int) -> None:
        self._waiting.pop(ticket, None)

    def advance(self) -> list[tuple[int, Step]]:
        self._interrupt_if_due()
        tickets = list(self._waiting)[: self.case.concurrency or 32]
        prompts = [self._waiting.pop(ticket) for ticket in tickets]
        costs = [self.case.step * self._size(prompt) for prompt in prompts]
        self.clock.spend(max(costs) if self.case.concurrency else sum(costs))
        steps = [
            Step(
                text=self._reply(prompt),
                prompt_tokens=int(40 * self._size(prompt)),
                token_ids=(1,),
                seconds=max(costs) if self.case.concurrency else 0,
            )
            for prompt in prompts
        ]
        self.tokens[self.clock.stage] += sum(step.tokens for step in steps)
        return list(zip(tickets, steps, strict=True))

    def trainer(self, adapters: Adapters) -> "SimulatedModel":
        self._adapters = adapters
        return self

    def estimate(self, examples: Sequence[TrainingExample], config: TrainConfig) -> float:
        self.clock.spend(self._training * min(len(examples), config.batch_size))
        return self._training * len(examples) * config.epochs

    def train(
        self,
        examples: Sequence[TrainingExample],
        config: TrainConfig,
        *,
        start: str | None,
        seconds: float | None,
        on_progress: Callable[[float, float], None],
    ) -> TrainResult:
        began, most = self.clock.now, len(examples) * config.epochs
        most = min(most, config.tokens / 20) if config.tokens else most
        while self._trained < most and (seconds is None or self.clock.now - began < seconds):
            self._interrupt_if_due()
            self.clock.spend(self._training * config.batch_size)
            self._trained += config.batch_size
            on_progress(0, 0)
        rows, self._trained = self._trained, 0
        self.tokens["train"] += 20 * rows
        adapter = self._adapters.put_adapter(Adapter({"start": start, "seed": config.seed}, b""))
        took = self.clock.now - began
        return TrainResult(
            adapter=adapter, rows=rows, dropped=0, tokens=20 * rows, seconds=took, loss=0
        )

    @property
    def _training(self) -> float:
        return 2 * self.case.step

    def _interrupt_if_due(self) -> None:
        if self._interruptions and self.clock.now >= self._interruptions[0]:
            del self._interruptions[0]
            raise KeyboardInterrupt

    def _size(self, prompt: Prompt) -> float:
        """Returns a prompt's cost in plain steps. Talk is long, and each example adds a half."""
        if not self.case.is_agent:
            return 1 + (len(prompt.messages) - 1) // 2 / 2
        return 1 if "Walk to" in repr(prompt.messages) else 3

    def _reply(self, prompt: Prompt) -> str:
        asked = [m.content for m in prompt.messages if m.role == "user"]
        if not self.case.is_agent:
            luck = random.Random(f"{asked[-1]} {prompt.seed}").random()
            skill = 0.9 if prompt.adapter else 0.3 + 0.1 * len(asked)
            return ["even", "odd"][(int(asked[-1]) + (luck > skill)) % 2]
        steps = sum(message.role == "assistant" for message in prompt.messages)
        if steps >= 6 or "Walk to" not in asked[0]:
            return "Done."
        luck = random.Random(f"{asked[0]} {steps} {prompt.seed}").random()
        name = "walk" if luck < (0.99 if prompt.adapter else 0.8) else "look"
        in_json = '{"name"' in prompt.messages[0].content
        return json.dumps({"name": name, "arguments": {}}) if in_json else name


@dataclass
class Outcome:
    """What one run of a case took. It is also the run's `Progress`."""

    seconds: float = 0
    by_stage: dict[str, float] = field(default_factory=dict)
    """In tokens under a budget of tokens, and otherwise in seconds."""
    checks: int = 0
    trained: bool = False
    verdicts: list[str | None] = field(default_factory=list)
    refusal: str = ""
    notes: str = ""

    def note(self, text: str) -> None:
        self.notes += text + "\n"

    def update(self, doing: str, done: float, detail: str = "") -> None:
        pass

    @property
    def estimate(self) -> float:
        """Is the estimate that the run printed for one generation, in seconds."""
        said = re.search(r"Estimate[^:]*: (?:(\d+) h )?(?:(\d+) min)?(?:(\d+) s)?", self.notes)
        parts = zip(said.groups("0"), (3600, 60, 1), strict=True) if said else ()
        return sum(int(count) * unit for count, unit in parts)


@contextlib.contextmanager
def simulated(case: Case, folder: Path) -> Iterator[SimulatedModel]:
    """Makes the case's workspace in `folder / "work"`, and runs it on a simulated model."""
    model, mark = SimulatedModel(case, clock := Clock()), Meter.mark

    def marking(meter: Meter, generation: int, stages: Sequence[str]) -> None:
        name = stages[0].removeprefix("after ").rpartition("/")[2]
        if name in (*STAGES, *_PART_OF):
            clock.stage = _PART_OF.get(name, name)
        mark(meter, generation, stages)

    (base := folder / "base").mkdir(parents=True)
    (base / "config.json").write_text("{}")
    (base / "model.safetensors").touch()
    options: dict[str, Any]
    if case.is_agent:
        (folder / "corridor.py").write_text(CORRIDOR.replace("{seconds}", str(case.opening)))
        options = {"env": f"{folder / 'corridor.py'}:Corridor", "draw": 200}
    else:
        rows = (f"{n},{['even', 'odd'][n % 2]}\n" for n in range(1000, 1000 + case.rows))
        (folder / "rows.csv").write_text("text,label\n" + "".join(rows))
        options = {"data": folder / "rows.csv", "teach": 8}
    if case.check:
        (folder / "check.py").write_text(CHECKER.format(seconds=case.check))
        options["checker"] = f"{folder / 'check.py'}:check"
    with (
        mock.patch("time.monotonic", clock),
        mock.patch.object(Meter, "mark", marking),
        mock.patch("pawl.project.models.Models.can_train", not case.concurrency),
        override(model, model.trainer),
    ):
        Workspace.init(folder / "work", base=base, **options).close()
        with (folder / "work" / "pawl.toml").open("a") as config:
            config.write(f'embedder = ""\n{case.settings}\n')
        clock.now, clock.spent = 0, Counter()
        yield model


def run(case: Case, folder: Path) -> Outcome:
    """Runs `improve` as the case asks, and resumes it after each interruption."""
    outcome = Outcome()
    with simulated(case, folder) as model:
        while not (outcome.verdicts or outcome.refusal):
            with Workspace(folder / "work", progress=outcome) as workspace:
                try:
                    workspace.improve(**case.asked)
                except KeyboardInterrupt:
                    continue
                except InputError as error:
                    outcome.refusal = f"{error.cause}. {error.mend}"
                rows = workspace.log()[1:]
            outcome.verdicts = [row.verdict for row in rows]
    outcome.seconds, outcome.checks = model.clock.now, sum(row.checks or 0 for row in rows)
    outcome.by_stage = dict(model.tokens if "tokens" in case.asked else model.clock.spent)
    outcome.trained = "Train: " in outcome.notes
    return outcome


def figures(case: Case, outcome: Outcome) -> dict[str, Any]:
    """Returns what the run took of its limit, and each stage's share."""
    if outcome.refusal:
        return {"asked": case.asked, "refused_after": round(outcome.seconds)}
    unit = next((unit for unit in ("budget", "tokens", "checks") if unit in case.asked), "")
    learning = sum(spent for stage, spent in outcome.by_stage.items() if stage != "gate")
    taken = {"tokens": learning, "checks": outcome.checks}.get(unit, outcome.seconds)
    whole = case.asked[unit] if unit in ("budget", "tokens") else outcome.seconds
    estimate = outcome.estimate * case.asked.get("generations", 1)
    return {
        "asked": case.asked,
        "taken": round(taken),
        "shares": {stage: round(outcome.by_stage.get(stage, 0) / whole, 3) for stage in STAGES},
        "estimate_over_real": round(estimate / outcome.seconds, 2),
        "verdicts": outcome.verdicts,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"Any of: {'; '.join(CASES)}.")
    parser.add_argument("--notes", action="store_true", help="print what each run told its user")
    given, found = parser.parse_args(), {}
    for name in given.cases or CASES:
        with tempfile.TemporaryDirectory() as folder:
            outcome = run(CASES[name], Path(folder))
        found[name] = figures(CASES[name], outcome)
        print(name, json.dumps(found[name]), flush=True)
        if given.notes:
            print(outcome.notes + outcome.refusal)
    if not given.cases:
        save("budgets", {"cases": found})


if __name__ == "__main__":
    main()
