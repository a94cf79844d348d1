"""The contract's tables `[judges.DOMAIN]`."""

from collections.abc import Mapping
from typing import Literal, Self

from pydantic import Field, model_validator

from pawl.core.record import Record

By = Literal["reference", "tools", "corrections", "past", "model"]

DEFAULT = "default"
"""The domain of every specialist that has no table of its own."""

TEMPLATE = """\
# Who judges? A specialist may have its own table: [judges.NAME].
[judges.default]
by = "reference"  # or "tools", "corrections", "past" with ref = "g0", "model" with model = "NAME"
# rubric = "What makes one answer better."  # A model must first pass `pawl judge calibrate`.
"""


class JudgeRules(Record):
    by: By = "reference"
    model: str = ""
    """For `by = "model"`: an endpoint of pawl.toml, or a local model."""
    ref: str = ""
    """For `by = "past"`."""
    rubric: str = Field(default="", max_length=20_000)
    cases: str = ""
    """A file of labelled cases, for a gate that runs where no calibration is stored."""
    max_tokens: int = Field(default=16, ge=1)
    """Of the judge's reply. A model that reasons first needs many more."""
    min_agreement: float = Field(default=0.7, ge=0.5, lt=1)
    """With labelled cases, proven at 95%. A coin agrees with half."""
    min_cases: int = Field(default=30, ge=1)
    max_sway: float = Field(default=0.1, ge=0, le=1)
    """The share of cases that the worse answer may win back by flattering or instructing."""

    @property
    def by_a_model(self) -> bool:
        return self.by in ("past", "model")

    @model_validator(mode="after")
    def _names_its_judge(self) -> Self:
        for by, key, given in (("model", "model", self.model), ("past", "ref", self.ref)):
            if self.by == by and not given:
                raise ValueError(f'by = "{by}" needs {key} = "..."')
            if self.by != by and given:
                raise ValueError(f'{key} has no effect without by = "{by}"')
        return self


def complete(rules: Mapping[str, JudgeRules]) -> dict[str, JudgeRules]:
    """With the default domain, which a contract may leave out."""
    return {DEFAULT: JudgeRules(), **rules}
