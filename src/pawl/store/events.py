"""The events that the ledger records: one class for each kind of entry.

An event's fields are the keys of its stored JSON, in their stored order. Entries are hashed, so
fields are never renamed or reordered, and a new field must be `_optional`. `from_` is stored as
`from`. Unless a docstring says otherwise, a field that names a pair, a record or a list of tasks
holds its digest.
"""

# ruff: noqa: RUF009  (`_optional` returns a `field`)

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Literal, Self, TypeVar

from pawl.core.record import Json
from pawl.core.tasks import SetName
from pawl.core.verdicts import Outcome

CanaryMode = Literal["canary", "shadow"]
CanaryState = Literal["open", "promoted", "rolled back", "stopped", "superseded"]

_T = TypeVar("_T")
_ALWAYS = object()
_LAYOUTS: dict[type, list[tuple[str, str, object]]] = {}


def _optional(default: _T) -> _T:
    """Declares a field whose key is left out while it holds its default."""
    return field(default_factory=lambda: copy(default), metadata={"omit": default})


def _layout(cls: type[Any]) -> list[tuple[str, str, object]]:
    """Lists each field's name, its stored key, and the value at which it is left out."""
    if cls not in _LAYOUTS:
        _LAYOUTS[cls] = [
            (f.name, f.name.removesuffix("_"), f.metadata.get("omit", _ALWAYS)) for f in fields(cls)
        ]
    return _LAYOUTS[cls]


@dataclass(frozen=True, kw_only=True)
class _Stored:
    def to_json(self) -> Json:
        values = ((key, getattr(self, name), omit) for name, key, omit in _layout(type(self)))
        return {key: value for key, value, omit in values if value != omit}

    @classmethod
    def from_json(cls, body: Json) -> Self:
        """Reads stored JSON. Keys that a later Pawl has added are ignored."""
        return cls(**{name: body[key] for name, key, _ in _layout(cls) if key in body})


EVENT_TYPES: dict[str, type["LedgerEvent"]] = {}
"""Every event class, by its stored kind."""


@dataclass(frozen=True, kw_only=True)
class LedgerEvent(_Stored):
    """The base of all events. An entry of a kind that a later Pawl added reads as this class."""

    kind: ClassVar[str] = ""

    def __init_subclass__(cls, kind: str = "") -> None:
        if kind:
            cls.kind = kind
            EVENT_TYPES[kind] = cls


# Tasks


@dataclass(frozen=True, kw_only=True)
class TaskList(_Stored):
    """The tasks that one event added to one set."""

    tasks: str
    count: int
    source: str = _optional("")
    """Where sealed tasks came from: one of the contract's `tasks.sources`."""
    grouping: int = _optional(0)
    """The version of the rules that kept duplicates of sealed tasks out of the other sets."""


@dataclass(frozen=True, kw_only=True)
class SetsEvent(LedgerEvent):
    """The base of the events that add tasks to the practice, dev and sealed sets."""

    sets: Mapping[SetName, TaskList]

    def to_json(self) -> Json:
        return super().to_json() | {"sets": {n: part.to_json() for n, part in self.sets.items()}}

    @classmethod
    def from_json(cls, body: Json) -> Self:
        sets = {name: TaskList.from_json(part) for name, part in body["sets"].items()}
        return super().from_json(body | {"sets": sets})


@dataclass(frozen=True, kw_only=True)
class InitEvent(SetsEvent, kind="init"):
    """The workspace was made, with its first tasks, contract and pair."""

    contract: str
    files: Mapping[str, str]
    person: str
    pair: str
    shared: Json = field(default_factory=dict)
    """What all the tasks had in common, which was moved into the first harness."""
    own_sealed: bool | None = None
    """Whether the user gave the sealed tasks. None in the store of a pull request's gate."""

    def to_json(self) -> Json:
        body = super().to_json()
        if self.own_sealed is None:
            return {key: body[key] for key in ("sets", "pair", "contract", "files", "person")}
        return body


@dataclass(frozen=True, kw_only=True)
class TasksEvent(SetsEvent, kind="tasks"):
    """More tasks were added, from a file, an environment or users' feedback."""

    withdraws: list[str] | None = _optional(None)
    """The feedback whose tasks no longer count. None unless these tasks came from feedback."""
    specialist: str = _optional("")
    """The new specialist that these tasks came with."""
    shared: Json | None = _optional(None)
    """What that specialist's tasks had in common."""


@dataclass(frozen=True, kw_only=True)
class CorrectionEvent(LedgerEvent, kind="correction"):
    """A person corrected the reference answers of tasks."""

    set: SetName
    tasks: str
    person: str
    undone: bool = _optional(False)
    """Whether it takes back every correction of these tasks."""


@dataclass(frozen=True, kw_only=True)
class OpenedEvent(LedgerEvent, kind="opened"):
    """A person read sealed tasks, so the gate no longer uses them."""

    tasks: str
    count: int
    person: str


@dataclass(frozen=True, kw_only=True)
class ErasureEvent(LedgerEvent, kind="erasure"):
    """Content was erased. The entry is the tombstone of each blob that held it."""

    counts: Mapping[str, int]
    """How many tasks each rewritten list has left."""
    trained_on: list[str]
    """The adapters that were trained on erased tasks, and were kept."""
    blobs: Mapping[str, str | None]
    """Each erased blob's successor, or None where nothing is left of it."""


# Pairs


@dataclass(frozen=True, kw_only=True)
class PairEvent(LedgerEvent):
    """The base of the events that concern one pair, relative to the pair that was live."""

    pair: str
    from_: str


@dataclass(frozen=True, kw_only=True)
class CommitEvent(PairEvent, kind="commit"):
    """A candidate was made outside the loop, such as from a person's edit of the harness."""


@dataclass(frozen=True, kw_only=True)
class ImportEvent(PairEvent, kind="import"):
    """A candidate was imported from an HCP file, or pulled from a registry."""

    source: str = _optional("")
    """The record of where it was pulled from."""


@dataclass(frozen=True, kw_only=True)
class BroughtEvent(PairEvent, kind="brought"):
    """A specialist was added before anything was judged, so this pair replaces `g0`."""


@dataclass(frozen=True, kw_only=True)
class FastEvent(PairEvent, kind="fast"):
    """A candidate was made from users' corrections, with no training."""


@dataclass(frozen=True, kw_only=True)
class RollbackEvent(PairEvent, kind="rollback"):
    """A person made a former release live again: an earlier one, or one that was rolled back."""

    person: str = _optional("")
    """Their signature. Pawl 0.1.0 recorded none."""


@dataclass(frozen=True, kw_only=True)
class FolderEvent(LedgerEvent, kind="folder"):
    """The `harness/` folder was rewritten to hold this pair's harness."""

    pair: str


@dataclass(frozen=True, kw_only=True)
class BaseEvent(LedgerEvent, kind="base"):
    """A base model's location was recorded."""

    base: str
    place: str


@dataclass(frozen=True, kw_only=True)
class TrustEvent(LedgerEvent, kind="trust"):
    """A person trusted a harness's program to run on this machine, or took that back."""

    program: str | None
    seal: str | None
    """A keyed hash that only this machine can make. None revokes the trust."""


@dataclass(frozen=True, kw_only=True)
class ProbesEvent(LedgerEvent, kind="probes"):
    """A served model was fingerprinted. The fingerprint is the entry's first blob."""

    served: str


# The loop


@dataclass(frozen=True, kw_only=True)
class PlanEvent(LedgerEvent, kind="plan"):
    """A run of `improve` began. Other events name it by its entry's `seq`."""

    generations: int
    seconds: float | None = _optional(None)
    tokens: int | None = _optional(None)
    checks: int | None = _optional(None)
    skip: list[str] = _optional([])
    specialist: str = _optional("")
    last_generation: int
    pasteable: bool = _optional(False)


@dataclass(frozen=True, kw_only=True)
class AbandonEvent(LedgerEvent, kind="abandon"):
    """An interrupted run of `improve` was dropped."""

    plan: int


@dataclass(frozen=True, kw_only=True)
class StageEvent(LedgerEvent, kind="stage"):
    """A stage of a generation ended. A resumed run reads its result instead of running it."""

    plan: int
    generation: int
    stage: str
    result: str


@dataclass(frozen=True, kw_only=True)
class CandidatesEvent(LedgerEvent, kind="candidates"):
    """A generation made these pairs for the gate."""

    harness_only: str
    trained: str | None
    best: str


@dataclass(frozen=True, kw_only=True)
class LearntEvent(LedgerEvent, kind="learnt"):
    """An adapter was trained on these tasks, besides the practice set."""

    adapter: str
    start: str | None = _optional("")
    """The adapter that training began from. None: the base. Empty: it was not the loop's."""
    tasks: str


@dataclass(frozen=True, kw_only=True)
class GenerationEvent(LedgerEvent, kind="generation"):
    """A generation ended."""

    generation: int
    plan: int
    pair: str
    verdict: str | None
    released: bool
    change: str
    """`weights`, `harness` or `none`."""
    candidates: str
    live: str
    """The pair that was live when it ended."""
    dtype: str | None
    """None on an endpoint, which does not say."""
    seconds: float
    tokens: int = 0
    checks: int = 0
    difficulty: int = 0
    stopped: bool = False
    variety: Json | None = _optional(None)
    """Counts of its distinct tasks and episodes. None: it attempted nothing."""


@dataclass(frozen=True, kw_only=True)
class RebaseEvent(LedgerEvent, kind="rebase"):
    """A move of the live pair to another base model began."""

    base: str
    live: str
    tasks: int | None = _optional(None)
    """How many sealed tasks the gate has time for. None: all."""
    deadlines: Mapping[str, float] = _optional({})
    """When each specialist's training must end, in seconds since the rebase began."""


@dataclass(frozen=True, kw_only=True)
class RetrainedEvent(LedgerEvent, kind="retrained"):
    """A rebase trained a specialist's adapter again, to replace the adapter `from_`."""

    rebase: int
    specialist: str
    from_: str
    adapter: str
    generation: int


# The gate


@dataclass(frozen=True, kw_only=True)
class ContractEvent(LedgerEvent, kind="contract"):
    """A person accepted a changed contract."""

    contract: str
    files: Mapping[str, str]
    """The digest of each file that the contract names."""
    person: str


@dataclass(frozen=True, kw_only=True)
class CasesEvent(LedgerEvent, kind="cases"):
    """Labelled cases for a model judge were stored."""

    domain: str
    cases: str


@dataclass(frozen=True, kw_only=True)
class CalibrationEvent(LedgerEvent, kind="calibration"):
    """A model judge was measured against the labelled cases in the file with this digest."""

    calibration: Json
    file: str | None


@dataclass(frozen=True, kw_only=True)
class ApprovalEvent(PairEvent, kind="approval"):
    """A person approved a change that the contract does not let the gate release alone."""

    person: str


@dataclass(frozen=True, kw_only=True)
class BaselineEvent(LedgerEvent, kind="baseline"):
    """A person accepted the executor that each of these pairs now runs on."""

    executors: Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class LookEvent(LedgerEvent, kind="look"):
    """The gate tested a candidate on sealed tasks, which spent from their error budget."""

    asked: str
    """The digest of the question. Empty if the evidence was invalid, so it may be asked again."""
    evidence: str
    contract: str
    batches: list[str]
    oldest: int
    """The `seq` of the entry that added the oldest of those batches."""
    spend: float
    passed: bool
    decided: bool
    whole: bool
    """Whether the look could read all the tasks of those batches. It may have stopped early."""
    executors: Mapping[str, str]
    finishes: int | None = _optional(None)
    """The `seq` of a look that stopped for futility, whose rest this one read at no cost."""


@dataclass(frozen=True, kw_only=True)
class ExposureEvent(LedgerEvent, kind="exposure"):
    """A pair was scored on this many sealed tasks outside the gate."""

    pair: str
    tasks: int
    spend: float | None = _optional(None)
    """The share of the error budget that it cost. None: it was free."""
    newest: int | None = _optional(None)
    """The `seq` of the entry that added the newest batch that was charged."""


@dataclass(frozen=True, kw_only=True)
class VerdictEvent(LedgerEvent, kind="verdict"):
    """The gate gave a verdict on a pair."""

    verdict: str
    pair: str
    outcome: Outcome


@dataclass(frozen=True, kw_only=True)
class CanaryEvent(PairEvent, kind="canary"):
    """A canary or a shadow began. Other events name it by its entry's `seq`."""

    mode: CanaryMode
    share: float
    verdict: str | None = _optional(None)
    """None for a shadow, which no user sees."""
    margin: float | None = _optional(None)


@dataclass(frozen=True, kw_only=True)
class CanaryEndEvent(LedgerEvent, kind="canary-end"):
    """A canary or a shadow ended with no release."""

    canary: int
    state: CanaryState
    reason: str
    ratings: str
    pair: str
    shadow: Json | None = _optional(None)
    """The report on a shadow's replies."""


@dataclass(frozen=True, kw_only=True)
class ReleaseEvent(LedgerEvent, kind="release"):
    """A pair went live. The first four fields are set only if a canary promoted it."""

    canary: int | None = _optional(None)
    state: CanaryState | None = _optional(None)
    reason: str | None = _optional(None)
    ratings: str | None = _optional(None)
    pair: str
    from_: str
    verdict: str
    fast: bool = _optional(False)
    """Whether it was a fast update, which has to show only that it is no worse."""
    override: str | None = _optional(None)
    """The signature of the person who released it on an inconclusive verdict."""
