"""The loop on SNIPS, whole and with parts left out."""

from dataclasses import dataclass
from pathlib import Path

from benchmarks.evidence import snips
from benchmarks.evidence.setting import Result, Setting, improve, marks
from pawl import Workspace

TOKENS, CHECKS = 300_000, 4_500


@dataclass(frozen=True)
class Arm:
    generations: int = 3
    tokens: int = TOKENS
    checks: int = CHECKS
    seed: int = 0
    small: bool = True
    """1,000 practice tasks and a reflector, in place of all of `train` and none."""
    teach: int | None = snips.TAUGHT
    skip: tuple[str, ...] = ()

    def __call__(self, setting: Setting) -> Result:
        given, scored = snips.files(setting, small=self.small)
        settings: Result = {"reflector": setting.reflector} if self.small else {}
        limits = {"tokens": setting.scaled(self.tokens), "checks": setting.scaled(self.checks, 100)}
        with setting.workspace(settings, teach=self.teach, seed=self.seed, **given) as workspace:
            with setting.timed():
                improve(workspace, self.generations, skip=self.skip, **limits)
            last = workspace.log()[-1]
            pairs = {last.best or last.pair}
            pairs |= set() if "gate" in self.skip else {workspace.resolve("live")}
            return summary(setting, workspace, pairs, scored) | {
                "limits": limits | {"generations": self.generations, "skip": self.skip},
                "settings": settings | {"seed": self.seed, "teach": self.teach},
            }


def summary(
    setting: Setting, workspace: Workspace, pairs: set[str], scored: dict[str, Path]
) -> Result:
    return {
        "tasks": workspace.status().tasks,
        "generations": [row.model_dump(exclude={"time"}) for row in workspace.log()],
        "cpu_seconds": setting.cpu_seconds,
        "live": workspace.resolve("live"),
        "marks": {
            pair: {name: marks(workspace, pair, file) for name, file in scored.items()}
            for pair in sorted(pairs)
        },
    }


PARTS = {
    "whole": Arm(),
    "whole-again": Arm(seed=1),
    "harness-alone": Arm(skip=("train",)),
    "training-alone": Arm(skip=("search",)),
    "one-generation": Arm(generations=1),
    "no-discovery": Arm(skip=("discover",)),
    "no-discovery-again": Arm(skip=("discover",), seed=1),
    "no-audit": Arm(skip=("audit",)),
}
