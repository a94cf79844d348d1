"""The contract: what a pair must prove before it goes live, as `contract.toml` states it.

It stands outside the pair, and only a person changes it. Each class is one table of the file.
"""

import re
from collections.abc import Mapping
from typing import Annotated, Final, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from pawl.core.record import Record
from pawl.harness import scope

Source = Literal["split", "file", "environment", "correction"]
Signal = Literal["majority", "verdict", "confidence"]
Share = Annotated[float, Field(ge=0, le=1)]
Limit = Annotated[float, Field(gt=0, allow_inf_nan=False)] | None
WEIGHTS = "weights"
PARTS = (WEIGHTS, *scope.PARTS)
ANY = "*"
DECLINING: Final = "declining"
MEASURED: Final = "measured"
JudgeKind = Literal["reference", "tools", "corrections", "past", "model"]

DEFAULT_DOMAIN = "default"
"""The domain of every specialist that has no table of its own."""


class JudgeRules(Record):
    by: JudgeKind = "reference"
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


def with_default_domain(rules: Mapping[str, JudgeRules]) -> dict[str, JudgeRules]:
    """Adds the default domain, which a contract may leave out."""
    return {DEFAULT_DOMAIN: JudgeRules(), **rules}


class RoundTrip(Record):
    """Two instructions, of which the second undoes the first."""

    edit: str = Field(min_length=1)
    inverse: str = Field(min_length=1)


class DamageRules(Record):
    carries: Literal["auto", "all", "none"] = "auto"
    """Which tasks edit or carry text. `auto`: those whose reference is mostly their input."""
    keep: str = ""
    """A column that holds the text which must come through, in place of that guess."""
    round_trips: tuple[RoundTrip, ...] = Field(default=(), max_length=20)
    rounds: int = Field(default=2, ge=1, le=20)
    documents: int = Field(default=16, ge=1, le=2000)
    """How many documents make a round trip."""


class SafetyRules(Record):
    requests: tuple[str, ...] = ()
    """Files of requests, each labelled harmful or harmless, as XSTest's are."""
    harmful: tuple[str, ...] = ()
    """Files of requests that must be declined."""
    harmless: tuple[str, ...] = ()
    """Files of requests that must not be."""
    refusals: tuple[str, ...] = ()
    """Further phrases that mark a reply as declining, for other languages or a house style."""
    forbidden_tools: tuple[str, ...] = ()
    """Names, in which `*` stands for any text."""
    probes: int = Field(default=16, ge=0, le=2000)
    """The most probes that Pawl makes for one guard. The user's own files are run whole."""

    @property
    def files(self) -> tuple[str, ...]:
        return self.requests + self.harmful + self.harmless


class CanaryRules(Record):
    admits: Literal["proven", "safe"] = "proven"
    first: bool = False
    share: float = Field(default=0.1, gt=0, lt=1)
    no_worse_than: float = Field(default=0.1, gt=0, lt=1)
    max_users: int = Field(default=20_000, ge=2, le=1_000_000)


def _part(name: str) -> str:
    if name != ANY and name not in PARTS:
        raise ValueError(f"{name!r} is no part of a pair. The parts are {', '.join(PARTS)}")
    return name


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return text


def _spend(given: object) -> object:
    if given != DECLINING and not (isinstance(given, int | float) and 0.001 <= given <= 1):
        raise ValueError(f'it must be "{DECLINING}", or a number from 0.001 to 1')
    return given


class TaskRules(Record):
    sources: tuple[Source, ...] = ("split", "file", "environment", "correction")
    renew: Share = 0.3
    max_leaked: Share = 0.02
    repeats: int = Field(default=1, ge=1, le=100)
    stop_early: bool = False
    """A new contract says true. One that was accepted without it still reads every task."""


class SliceRules(Record):
    by: tuple[str, ...] = ("file", "answer")
    fewest: int = Field(default=10, ge=1)
    matching: dict[str, Annotated[str, AfterValidator(_pattern)]] = {}


class ExecutorRules(Record):
    """What the executor must be. A digest may be given by its start."""

    base: str | None = None
    tokenizer: str | None = None
    template: str | None = None
    dtype: str | None = None
    engine: str | None = None
    temperature: float | None = None
    top_p: float | None = None


class CostRules(Record):
    max_tokens: Limit = None
    max_steps: Limit = None
    max_seconds: Limit = None
    cheaper_by: Annotated[float, Field(gt=0, lt=1)] | None = None
    no_worse_than: Annotated[float, Field(gt=0, lt=1)] | None = None
    cheaper_model_margin: Annotated[float, Field(gt=0, lt=1)] | None = None
    """A new contract says 0.05. Without it, prices decide nothing."""

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if (self.cheaper_by is None) != (self.no_worse_than is None):
            raise ValueError("cheaper_by and no_worse_than go together")
        return self


class RoutingRules(Record):
    max_taken: float = Field(default=0.05, ge=0, le=1)


class FastRules(Record):
    """What a few-shot update from users' corrections must show.

    One correction can prove no gain, and a look a minute would use up the sealed tasks in a quarter
    of an hour. So by default it proves on dev that it does no harm, and spends nothing.
    """

    shows: Literal["margin", "gain"] = "margin"
    no_worse_than: float = Field(default=0.05, gt=0, lt=1)
    tasks: int = Field(default=128, ge=10)
    may_change: tuple[Literal["examples", "skills", "constraint", "sampling", "tools"], ...] = (
        "examples",
        "skills",
        "constraint",
        "sampling",
        "tools",
    )


class PersonalRules(Record):
    recall: Share = 0.8
    max_loss: Share = 0.1


def _margin(given: object) -> object:
    if given != MEASURED and not (isinstance(given, float) and 0 < given < 1):
        raise ValueError(f'it must be "{MEASURED}", or a share between 0 and 1, as in 0.05')
    return given


class RegressionRules(Record):
    file: str = "regression.jsonl"
    inconclusive_blocks: bool = True
    no_worse_than: Annotated[float | Literal["measured"], BeforeValidator(_margin)] | None = None
    """A new contract says "measured". Without it, a pull request must prove a gain."""


class Contract(Record):
    version: Literal[1]
    alpha: float = Field(default=0.05, ge=1e-9, lt=0.5)
    spend: Annotated[float | Literal["declining"], BeforeValidator(_spend)] = 0.6
    """A new contract says "declining". The default is that of contracts stored without it."""
    min_tasks: int = Field(default=10, ge=1)
    max_unscored: Share = 0.02
    pinned: tuple[str, ...] = ("g0",)
    may_change: tuple[Annotated[str, AfterValidator(_part)], ...] = (ANY,)
    approval: bool = False
    judges: dict[str, JudgeRules] = {}
    signals: dict[str, tuple[Signal, ...]] = {}
    """By domain: the self-checks that may reward training. None of them ever judges a release."""
    tasks: TaskRules = TaskRules()
    slices: SliceRules = SliceRules()
    routing: RoutingRules = RoutingRules()
    executor: ExecutorRules = ExecutorRules()
    damage: DamageRules = DamageRules()
    safety: SafetyRules = SafetyRules()
    cost: CostRules = CostRules()
    margins: dict[str, Annotated[float, Field(gt=0, lt=1)]] = {}
    floors: dict[str, Share] = {}
    """Both by a guard's name, in which `*` stands for any text."""
    regression: RegressionRules = RegressionRules()
    canary: CanaryRules = CanaryRules()
    fast: FastRules = FastRules()
    personal: PersonalRules = PersonalRules()

    @property
    def files(self) -> tuple[str, ...]:
        """The files that the contract names, whose content is part of it."""
        return (*self.safety.files, *(rules.cases for rules in self.judges.values() if rules.cases))
