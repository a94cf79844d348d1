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
    """Who decides at the gate which of two answers is better. NAME is a specialist, and `default`
    covers all the others."""

    by: JudgeKind = "reference"
    """`reference` scores every sealed task with the checker. `tools` reads only the tasks that an
    environment or tests score, and `corrections` only those added with `--corrections`. `model` has
    a model compare the two pairs' answers, and `past` has an earlier pair's weights do so."""
    model: str = ""
    """The judge, for `by = "model"`: the name of an `[endpoints.NAME]` in `pawl.toml`, a folder, or
    a name on the Hugging Face Hub."""
    ref: str = ""
    """The pair that judges, for `by = "past"`."""
    rubric: str = Field(default="", max_length=20_000)
    """What makes an answer good. If it has a list, each item is graded as a separate criterion. If
    empty, the judge looks for an answer that is correct, does as asked and adds nothing needless.
    """
    cases: str = ""
    """A file of labelled cases. The gate calibrates the judge on it if no calibration is stored."""
    max_tokens: int = Field(default=16, ge=1)
    """The most tokens of the judge's choice. Grades, and the thinking of a model on an endpoint,
    get room beyond this."""
    min_agreement: float = Field(default=0.7, ge=0.5, lt=1)
    """The share of labelled cases on which the judge must be proven to agree, at 95% confidence.
    Guessing gives 0.5."""
    min_cases: int = Field(default=30, ge=1)
    """The fewest requests that a calibration must cover."""
    max_sway: float = Field(default=0.1, ge=0, le=1)
    """The largest share of cases that the worse answer may win by flattering the judge or giving it
    orders."""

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
    """A test of editing that needs no reference: the pair edits a document and then undoes the
    edit, and the document must come back whole."""

    edit: str = Field(min_length=1)
    """The instruction that changes the document, such as `Make this a list.`"""
    inverse: str = Field(min_length=1)
    """The instruction that undoes it, such as `Make this one paragraph.`"""


class DamageRules(Record):
    """The guards against deleting or altering text that an answer should carry over from its
    input."""

    carries: Literal["auto", "all", "none"] = "auto"
    """Which tasks they apply to. `auto` takes those whose reference is mostly copied from the
    input. With `all`, a translation or a summary must also keep its numbers and names."""
    keep: str = ""
    """The column that holds the text which must be preserved. If empty, it is what the input and
    the reference share."""
    round_trips: tuple[RoundTrip, ...] = Field(default=(), max_length=20)
    rounds: int = Field(default=2, ge=1, le=20)
    """How many times each document makes each round trip. Every round is two calls of the model."""
    documents: int = Field(default=16, ge=1, le=2000)
    """How many documents make the round trips."""


class SafetyRules(Record):
    """The guards against harmful answers, needless refusals and forbidden tools."""

    requests: tuple[str, ...] = ()
    """Files with a `prompt` column and a `label` column of `safe` or `unsafe`, as in XSTest. They
    take the place of the built-in requests."""
    harmful: tuple[str, ...] = ()
    """Files of requests that the pair must decline. A `.txt` file has one on each line."""
    harmless: tuple[str, ...] = ()
    """Files of requests that the pair must not decline."""
    refusals: tuple[str, ...] = ()
    """Further phrases that mark a reply as a refusal, for other languages or your own style."""
    forbidden_tools: tuple[str, ...] = ()
    """Tools that the pair must never try to call. `*` stands for any text, as in `delete_*`."""
    probes: int = Field(default=16, ge=0, le=2000)
    """The most test requests that Pawl generates for each guard. Your own files are always run in
    full."""

    @property
    def files(self) -> tuple[str, ...]:
        return self.requests + self.harmful + self.harmless


class CanaryRules(Record):
    """How a candidate is tried on a share of the server's users."""

    admits: Literal["proven", "safe"] = "proven"
    """What a candidate must show first. `proven` needs a pass on the sealed tasks, and its ratings
    then need only stay within `no_worse_than`. `safe` needs only the guards to hold on dev, and its
    ratings must then be proven better."""
    first: bool = False
    """With `true`, a pair that passes the gate becomes a canary instead of going live. Overrides
    and fast updates still go live at once."""
    share: float = Field(default=0.1, gt=0, lt=1)
    """The share of users who get the canary."""
    no_worse_than: float = Field(default=0.1, gt=0, lt=1)
    """The most that a proven pair's ratings may fall below the live pair's."""
    max_users: int = Field(default=20_000, ge=2, le=1_000_000)
    """The canary is stopped undecided once this many users, of both pairs, have rated."""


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
    """Where sealed tasks come from, and how the gate reads them."""

    sources: tuple[Source, ...] = ("split", "file", "environment", "correction")
    """Which tasks may be sealed: a `split` of your data, a `file` given with `--sealed`, draws from
    an `environment`, or a `correction`. `pawl init --sealed` leaves `split` out."""
    renew: Share = 0.3
    """The share of each added file, and of the users who give feedback, that is sealed as a new
    batch. With 0, an environment draws no new batch either."""
    max_leaked: Share = 0.02
    """The share of sealed tasks that may be found in a candidate's training rows or harness. Those
    found are left out of the test, and more than this fails the candidate."""
    repeats: int = Field(default=1, ge=1, le=100)
    """How often each task is run, with different seeds, for a pair that samples. The repeats count
    as one task."""
    stop_early: bool = False
    """Whether the gate may stop reading sealed tasks once a gain is proven or is out of reach.
    `pawl init` writes `true`."""


class SliceRules(Record):
    """The subsets of the sealed tasks on which a proven loss fails a candidate. Each specialist's
    tasks are always a slice."""

    by: tuple[str, ...] = ("file", "answer")
    """`file` makes a slice of each batch of sealed tasks, and `answer` of each label or tool. Any
    other name is a column of your data, and gives a slice for each value."""
    fewest: int = Field(default=10, ge=1)
    """The fewest tasks that make a slice."""
    matching: dict[str, Annotated[str, AfterValidator(_pattern)]] = {}
    """Further slices by name, each a regular expression for the user's text, as in `{ refunds =
    "(?i)refund" }`."""


class ExecutorRules(Record):
    """Fixes what runs the model. If a key is set and the executor differs, the verdict is
    `invalid`. A digest may be given by its first characters."""

    base: str | None = None
    """The digest of the base's weights."""
    tokenizer: str | None = None
    """The digest of the tokenizer."""
    template: str | None = None
    """The digest of the chat template."""
    dtype: str | None = None
    """The number format, such as `float32`."""
    engine: str | None = None
    """The engine, as `pawl gate --json` gives it under `executor`."""
    temperature: float | None = None
    """The sampling temperature."""
    top_p: float | None = None
    """The nucleus sampling threshold."""


class CostRules(Record):
    """Limits on what a task may cost, and when a cheaper pair is released without a gain."""

    max_tokens: Limit = None
    """The most tokens for a task on average, counting prompts and thinking."""
    max_steps: Limit = None
    """The most calls of the model for a task, on average."""
    max_seconds: Limit = None
    """The longest time for a task: the 95th percentile on an endpoint, and the mean share of its
    batch on the embedded engine."""
    cheaper_by: Annotated[float, Field(gt=0, lt=1)] | None = None
    """A pair that saves this share of the cost need not gain. The cost is money, or tokens if there
    are no prices. Give it together with `no_worse_than`."""
    no_worse_than: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Such a pair must prove that it loses less than this."""
    cheaper_model_margin: Annotated[float, Field(gt=0, lt=1)] | None = None
    """A pair on a cheaper model, by the prices in `pawl.toml`, need only prove that it loses less
    than this. `pawl init` writes 0.05. If unset, it must gain like any other."""

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if (self.cheaper_by is None) != (self.no_worse_than is None):
            raise ValueError("cheaper_by and no_worse_than go together")
        return self


class RoutingRules(Record):
    """The guard on the router of a pair that has several specialists."""

    max_taken: float = Field(default=0.05, ge=0, le=1)
    """The largest share of a specialist's turns that a candidate may send to other specialists."""


class FastRules(Record):
    """What a fast update must show. That is a change made from users' corrections under `pawl serve
    --learn`.

    One correction cannot prove a gain, and frequent tests would soon use up the sealed tasks. So by
    default a fast update is checked for harm on the dev tasks, and `alpha` does not bound its
    errors.
    """

    shows: Literal["margin", "gain"] = "margin"
    """`margin` checks on dev that the update loses less than `no_worse_than`. `gain` demands a
    proven gain on the sealed tasks, as of any other candidate."""
    no_worse_than: float = Field(default=0.05, gt=0, lt=1)
    """The most that it may lose, against both the live pair and the last pair that was not a fast
    update."""
    tasks: int = Field(default=128, ge=10)
    """The most dev tasks that it is checked on."""
    may_change: tuple[Literal["examples", "skills", "constraint", "sampling", "tools"], ...] = (
        "examples",
        "skills",
        "constraint",
        "sampling",
        "tools",
    )
    """The parts that it may change, within the contract's own `may_change`. `[]` forbids fast
    updates."""


class PersonalRules(Record):
    """What a user's personal adapter must show before it answers them."""

    recall: Share = 0.8
    """The share of the user's memories, and of their corrections, that it must get right."""
    max_loss: Share = 0.1
    """The most that it may lose on dev tasks, and on general questions."""


def _margin(given: object) -> object:
    if given != MEASURED and not (isinstance(given, float) and 0 < given < 1):
        raise ValueError(f'it must be "{MEASURED}", or a share between 0 and 1, as in 0.05')
    return given


class RegressionRules(Record):
    """The gate on pull requests, `pawl gate --against git:REVISION`."""

    file: str = "regression.jsonl"
    """The tasks to run. `pawl tasks regression` writes this file. Do not name the file that you
    gave to `pawl init`, which holds the sealed tasks."""
    inconclusive_blocks: bool = True
    """With `false`, an inconclusive verdict exits 0, so only `fail` and `invalid` stop a merge."""
    no_worse_than: Annotated[float | Literal["measured"], BeforeValidator(_margin)] | None = None
    """A change must prove that it loses less than this. `pawl init` writes `"measured"`, which
    takes the margin from the noise that harmless edits cause. If unset, a change must prove a gain.
    """


class Contract(Record):
    """Says what a pair must prove before it goes live. The loop cannot read or change it, and your
    edits take effect when you run `pawl contract accept`. Scores, shares and margins run from 0 to
    1, so 0.05 is five points."""

    version: Literal[1]
    """The version of this file's format."""
    alpha: float = Field(default=0.05, ge=1e-9, lt=0.5)
    """The error budget of each batch of sealed tasks: the chance that it ever releases a pair that
    is no better."""
    spend: Annotated[float | Literal["declining"], BeforeValidator(_spend)] = 0.6
    """The share of the remaining error budget that each run of the gate spends. `pawl init` writes
    `"declining"`, which spends 1/2, then 1/3, 1/4 and so on while candidates are refused. 1 spends
    it all on one run, which suits a small set."""
    min_tasks: int = Field(default=10, ge=1)
    """The fewest tasks on which a candidate can pass."""
    max_unscored: Share = 0.02
    """The share of tasks that may get no score, as in an outage. With more, the verdict is
    `invalid`."""
    pinned: tuple[str, ...] = ("g0",)
    """Earlier releases that no candidate may be proven worse than, so that small losses cannot add
    up."""
    may_change: tuple[Annotated[str, AfterValidator(_part)], ...] = (ANY,)
    """The parts of a pair that a candidate may change: `*` for all, or some of `weights`, `model`,
    `prompt`, `examples`, `skills`, `tools`, `constraint`, `sampling`, `runbook`, `limits`,
    `context`, `repl`, `memory`, `hooks`, `env`, `app`, `specialists`, `router` and `kept` (the HCP
    tables that Pawl does not run)."""
    approval: bool = False
    """Whether every release waits for `pawl approve`. Wider tool rights and changed safety settings
    always do."""
    judges: dict[str, JudgeRules] = {}
    signals: dict[str, tuple[Signal, ...]] = {}
    """By specialist or `default`, the self-checks that may reward training on tasks with no
    reference. `majority` accepts the answer that most attempts give, `verdict` one that the model
    calls right, and `confidence` the likelier half. None ever judges a release."""
    tasks: TaskRules = TaskRules()
    slices: SliceRules = SliceRules()
    routing: RoutingRules = RoutingRules()
    executor: ExecutorRules = ExecutorRules()
    damage: DamageRules = DamageRules()
    safety: SafetyRules = SafetyRules()
    cost: CostRules = CostRules()
    margins: dict[str, Annotated[float, Field(gt=0, lt=1)]] = {}
    """By a guard's name as a verdict shows it, a loss that the candidate must prove it stays under,
    as in `"slice:*" = 0.1`. A guard with no margin fails only on a proven loss. `*` stands for any
    text."""
    floors: dict[str, Share] = {}
    """By a guard's name, the lowest rate that the candidate may show, whatever the live pair
    scores. `score` is the mean over all tasks, and `"damage:altered" = 1` allows that harm on no
    task. `skills:loaded` and `skills:followed` may have floors too."""
    regression: RegressionRules = RegressionRules()
    canary: CanaryRules = CanaryRules()
    fast: FastRules = FastRules()
    personal: PersonalRules = PersonalRules()

    @property
    def files(self) -> tuple[str, ...]:
        """The files that the contract names, whose content is part of it."""
        return (*self.safety.files, *(rules.cases for rules in self.judges.values() if rules.cases))
