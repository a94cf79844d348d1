"""Each signal's gap, and training on a signal with no reference."""

import json
from dataclasses import dataclass

from benchmarks.evidence.questions import SETS
from benchmarks.evidence.setting import (
    GRANITE,
    MEDIUM,
    SMALL,
    Result,
    Setting,
    improve,
    marks,
    set_keys,
)

_ASKED = 200
_SIGNALS = ["majority", "verdict", "confidence"]


@dataclass(frozen=True)
class Cell:
    model: str
    questions: str

    def __call__(self, setting: Setting) -> Result:
        questions, count = SETS[self.questions], setting.scaled(_ASKED, 20)
        held = setting.write("held", questions.rows()[:count])
        given = questions.given(setting)
        with setting.workspace(base=self.model, **given) as workspace, setting.timed():
            gaps = workspace.gap("g0", data=held, tasks=count)
        return {
            "model": self.model,
            "set": self.questions,
            "gaps": [gap.model_dump(exclude={"allowed", "trusted"}) for gap in gaps],
            "cpu_seconds": setting.cpu_seconds,
        }


@dataclass(frozen=True)
class Training:
    """The loop measures the gaps again on dev, and takes the signal that does best there."""

    model: str
    questions: str

    def __call__(self, setting: Setting) -> Result:
        questions = SETS[self.questions]
        rows = questions.rows()
        later = setting.write("later", rows[1100:][: setting.scaled(400, 16)])
        sealed = setting.write("sealed", rows[_ASKED:400] + rows[900:1100])
        given = questions.given(setting) | {"sealed": sealed}
        setting.workspace({"tries": 1}, base=self.model, **given).close()
        # `init` deals checked rows to practice too. The checker fails those, so they teach nothing.
        checked = [
            task.request.user_text() for task in setting.dealt("practice") if task.references
        ]
        (setting.work / "blind.json").write_text(json.dumps(checked))
        with setting.workspace() as workspace:
            if len(workspace.log()) == 1 and not workspace.status().interrupted:
                inputs = [{"input": row["input"]} for row in rows[1500:]]
                workspace.add_tasks(setting.write("unchecked", inputs), unchecked=True)
                set_keys(workspace.path / "contract.toml", "signals", {"default": _SIGNALS})
                workspace.accept_contract("Any signal whose gap is proven may reward training.")
            with setting.timed():
                improve(workspace, 1, tokens=setting.scaled(400_000), skip=("discover", "search"))
            return {
                "model": self.model,
                "set": self.questions,
                "generation": workspace.log()[1].model_dump(exclude={"time"}),
                "notes": [note.replace(str(setting.work), "WORK") for note in setting.notes.said],
                "cpu_seconds": setting.cpu_seconds,
                "marks": {ref: marks(workspace, ref, later) for ref in ("g0", "g1")},
            }


SELF_CHECKS = {
    f"{questions}-{size}": Cell(model, questions)
    for questions in SETS
    for size, model in (("135m", SMALL), ("360m", MEDIUM), ("granite", GRANITE))
} | {"training": Training(GRANITE, "sums")}
