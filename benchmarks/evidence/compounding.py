"""Five generations on SNIPS from 140 references, their controls, and variants of the loop."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.evidence import snips
from benchmarks.evidence.loop import Arm, summary
from benchmarks.evidence.setting import Result, Setting, improve, marks, set_keys
from pawl import Workspace

TOKENS, CHECKS = 100_000, 2_000
"""For each generation."""
GENERATIONS, SEEDS = 5, (0, 1, 2)


def _limits(setting: Setting, generations: int) -> Result:
    tokens, checks = generations * TOKENS, generations * CHECKS
    return {"tokens": setting.scaled(tokens), "checks": setting.scaled(checks, 100)}


@dataclass(frozen=True)
class Seed:
    """Keeps a copy of the workspace after the first generation, for the variants."""

    seed: int

    def __call__(self, setting: Setting) -> Result:
        given, scored = snips.files(setting, small=False)
        settings: Result = {"seed": self.seed, "teach": snips.TAUGHT}
        if not (first := setting.work / "first").exists():
            with setting.workspace(**settings, **given) as workspace, setting.timed():
                improve(workspace, 1, **_limits(setting, 1))
            _copy(setting.work / "workspace", first)
        with setting.workspace() as workspace:
            with setting.timed():
                improve(workspace, GENERATIONS - 1, after=1, **_limits(setting, GENERATIONS - 1))
            pairs = {row.best or row.pair for row in workspace.log()[1:]}
            pairs.add(workspace.resolve("live"))
            return {"settings": settings} | summary(setting, workspace, pairs, scored)


@dataclass(frozen=True)
class Variant:
    """Two generations from seed 0's first, scored on the cut rows. Seed 0 must have run."""

    settings: Result = field(default_factory=dict)
    skip: tuple[str, ...] = ()

    def __call__(self, setting: Setting) -> Result:
        seed, folder = setting.work.with_name("compounding.seed-0"), setting.work / "workspace"
        if not folder.exists():
            _copy(seed / "first", folder)
        set_keys(folder / "pawl.toml", "improve", self.settings)
        with Workspace(folder, progress=setting.notes) as workspace:
            with setting.timed():
                improve(workspace, 2, after=1, skip=("gate", *self.skip), **_limits(setting, 2))
            last = workspace.log()[-1]
            found = summary(
                setting, workspace, {last.best or last.pair}, {"cut": seed / "cut.jsonl"}
            )
        with Workspace(seed / "workspace", progress=setting.notes) as workspace:
            third = workspace.log()[3]
            default = marks(workspace, third.best or third.pair, seed / "cut.jsonl")
        return found | {"settings": self.settings, "skip": self.skip, "default": default}


def _copy(source: Path, target: Path) -> None:
    shutil.copytree(source, target.with_suffix(".part"), dirs_exist_ok=True).rename(target)


def _at_once(**changes: int | None) -> Arm:
    tokens, checks = GENERATIONS * TOKENS, GENERATIONS * CHECKS
    return Arm(1, tokens, checks, small=False, skip=("gate",), **changes)


COMPOUNDING = {
    **{f"seed-{seed}": Seed(seed) for seed in SEEDS},
    "at-once": _at_once(),
    "ceiling": _at_once(teach=None),
}
VARIANTS = {
    "no-discovery": Variant(skip=("discover",)),
    "grpo": Variant({"method": "grpo"}),
    "deeper": Variant({"tries": 24}),
    "shallower": Variant({"tries": 2}),
}
