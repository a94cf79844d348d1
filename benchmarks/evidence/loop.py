"""Studies 1 and 2: the loop on SNIPS, whole and with parts left out."""

from dataclasses import dataclass

from benchmarks.evidence import snips
from benchmarks.evidence.setting import Result, Setting, improve, marks

# The budget of studies 2 and 3.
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
    epochs: int | None = None

    def __call__(self, setting: Setting) -> Result:
        given, scored = snips.files(setting, small=self.small)
        settings: Result = {"reflector": setting.reflector} if self.small else {}
        settings |= {"epochs": self.epochs} if self.epochs else {}
        limits = {"tokens": setting.scaled(self.tokens), "checks": setting.scaled(self.checks, 100)}
        with setting.workspace(settings, teach=self.teach, seed=self.seed, **given) as workspace:
            with setting.timed():
                improve(workspace, self.generations, skip=self.skip, **limits)
            log, live = workspace.log(), workspace.resolve("live")
            # An arm of study 2 is judged by where it ends. Study 1 draws each generation.
            pairs = {row.best or row.pair for row in (log[-1:] if self.small else log[1:])}
            pairs |= set() if "gate" in self.skip else {live}
            return {
                "limits": limits | {"generations": self.generations, "skip": self.skip},
                "settings": settings | {"seed": self.seed, "teach": self.teach},
                "tasks": workspace.status().tasks,
                "generations": [row.model_dump(exclude={"time"}) for row in log],
                "cpu_seconds": setting.cpu_seconds,
                "live": live,
                "marks": {
                    pair: {name: marks(workspace, pair, file) for name, file in scored.items()}
                    for pair in sorted(pairs)
                },
            }


_LONG = {"tokens": 500_000, "checks": 10_000, "small": False}
_SEEDS = (0, 1, 2)
_AT_ONCE = {"generations": 1, "skip": ("gate",), **_LONG}
COMPOUNDING = {
    **{f"seed-{seed}": Arm(generations=5, seed=seed, **_LONG) for seed in _SEEDS},
    **{f"at-once-{seed}": Arm(seed=seed, **_AT_ONCE) for seed in _SEEDS},
    # By default one generation ends with a third of the tokens left, or more.
    **{f"at-once-long-{seed}": Arm(seed=seed, epochs=8, **_AT_ONCE) for seed in _SEEDS},
    "ceiling": Arm(teach=None, **_AT_ONCE),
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
