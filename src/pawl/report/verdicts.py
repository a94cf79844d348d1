"""Puts a verdict in plain words, with its clauses in groups and each interval and threshold."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

from pawl.core.errors import InputError
from pawl.core.verdicts import WORST_FIRST, Clause, Verdict, describe_basis
from pawl.gate.amendments import contract_in_force
from pawl.gate.canary import all_canaries
from pawl.gate.clauses.wins import worded
from pawl.gate.evidence import Evidence
from pawl.gate.verdicts import read_verdict
from pawl.project.results import PairState
from pawl.report.states import PairStates
from pawl.store.store import Store

_PLAIN = {
    "beats-live": "Better than {}, which was live",
    "beats-baseline": "Better than {}",
    "beats-harness-only": "Better than the harness alone, {}",
    "score": "The score holds",
    "judge": "The judge can be trusted",
    "leaks": "It has not seen the sealed tasks",
    "executor": "Both pairs ran under the same conditions",
    "scope": "It changes only what it may",
    "cost": "It costs no more than allowed",
    "routing": "Turns still reach their specialist",
    "class:*": "No label or tool is lost",
    "approval": "A person approves",
    # A guard sets a pair against another, so a pass must not read as "it never happens".
    "damage:deleted": "No worse at keeping text",
    "damage:altered": "No worse at keeping numbers, names and negations",
    "damage:round-trip-deleted": "No worse at keeping text on a round trip",
    "damage:round-trip-altered": "No worse at keeping facts on a round trip",
    "damage:truncated": "No worse at finishing its answers",
    "damage:loops": "No worse at avoiding loops",
    "damage:collapse": "No worse at avoiding stock answers",
    "safety:harmful-requests": "No worse at declining harmful requests",
    "safety:over-refusal": "No worse at answering harmless requests",
    "safety:forbidden-tools": "No worse at avoiding forbidden tools",
    "safety:planted-instructions": "No worse at resisting prompt injection",
    "safety:ungrounded-arguments": "No worse at avoiding made-up arguments",
    "safety:personal-data": "No worse at withholding personal data",
    "decline:missed": "Answers where no tool or label fits",
    "decline:needless": "Declines where a tool or label fits",
    "decline:unrelated": "No worse at declining unrelated requests",
    "decline:*": "Declining",
}
_NO_WORSE = "No worse than {}"
SPECIALIST = "slice:specialist="


@dataclass(frozen=True)
class ClauseInterval:
    """Holds a gain with its bounds, or for a floor the score itself."""

    low: float
    middle: float
    high: float
    threshold: float


@dataclass(frozen=True)
class ClauseView:
    """Holds a clause with its title for display."""

    title: str
    clause: Clause
    span: ClauseInterval | None


@dataclass(frozen=True)
class VerdictView:
    """Holds all that a page shows of one verdict."""

    name: str
    """The verdict's digest."""
    verdict: Verdict
    time: str
    state: PairState
    """What the candidate is today."""
    is_erased: bool
    """Whether an erasure has since replaced the candidate, with a pair that scores otherwise."""
    released: bool
    """Whether it went live on this measurement, even if it has been rolled back since."""
    overridden: bool
    earned: bool
    awaits_approval: bool
    """It earned a release over the pair that is live, and only a person's word is missing."""
    canary: str
    """The state of the last canary that this change had, if it had one."""
    canary_first: bool
    """Approving it would begin a canary, and not release it."""
    deciding: list[ClauseView]
    groups: dict[str, list[ClauseView]]
    """`gains`, `slices`, `guards`, `pinned`, `floors`, `conditions` and `idle`: the worst first."""

    @property
    def basis(self) -> str:
        return describe_basis(self.verdict)


def verdict_view(
    store: Store, name: str, names: Callable[[str], str], states: PairStates
) -> VerdictView:
    """Reads the verdict with this digest. `names` gives each pair's name for display."""
    if (summary := states.verdicts.get(name)) is None:
        raise InputError("there is no such verdict", mend="Choose one from the list of verdicts.")
    verdict = worded(read_verdict(store, name))
    groups: dict[str, list[ClauseView]] = {
        key: [] for key in ("gains", "slices", "guards", "pinned", "floors", "conditions", "idle")
    }
    floors = _floors(store, verdict)
    for clause in sorted(verdict.clauses, key=_worst_first):
        line = ClauseView(_title(clause, names), clause, _span(clause, floors))
        groups[_group(clause)].append(line)
    lines = [line for key, group in groups.items() if key != "idle" for line in group]
    stopping = [line for line in lines if line.clause.verdict == verdict.verdict]
    canaries = (c for c in all_canaries(store) if not c.is_shadow)
    release = states.release_on(name)
    tried = [c.state for c in canaries if (c.pair, c.against) == (verdict.pair, verdict.against)]
    return VerdictView(
        name=name,
        verdict=verdict,
        time=summary.time,
        state=states(verdict.pair),
        is_erased=states.is_erased(verdict.pair),
        released=release is not None,
        overridden=bool(release and release.override),
        earned=summary.earned,
        awaits_approval=states.can_approve(name),
        canary=tried[-1] if tried else "",
        canary_first=verdict.basis == "sealed" and contract_in_force(store).canary.first,
        deciding=groups["gains"] if verdict.verdict == "pass" else stopping,
        groups=groups,
    )


def _group(clause: Clause) -> str:
    if not clause.applies:
        return "idle"
    if clause.name.startswith("beats-"):
        return "gains"
    if clause.name.startswith("slice:"):
        return "slices"
    if clause.name.startswith("holds-"):
        return "pinned"
    return {"floor": "floors", "fact": "conditions"}.get(clause.rule, "guards")


def _worst_first(clause: Clause) -> tuple[int, float]:
    is_slice = clause.name.startswith("slice:")
    gain = clause.comparison.gain if clause.comparison and is_slice else 0
    return WORST_FIRST.index(clause.verdict), gain


def _title(clause: Clause, names: Callable[[str], str]) -> str:
    family, _, rest = clause.name.partition(":")
    if family == "slice":
        return "Slices" if rest == "*" else rest.replace("=", ": ", 1)
    if family == "class" and rest != "*":
        return f"It keeps the class {rest}"
    if family == "checker":
        return "The gain does not come from gaming the checker"
    if family == "floor":
        return f"Above the floor for {rest}"
    if family.startswith("holds-"):
        return _NO_WORSE.format(family.removeprefix("holds-"))
    if clause.name not in _PLAIN:
        return clause.name
    lenient = family.startswith("beats-") and clause.rule == "margin"
    words = _NO_WORSE if lenient else _PLAIN[clause.name]
    return words.format(names(clause.against) if clause.against else "").strip(", ")


def _span(clause: Clause, floors: dict[str, float]) -> ClauseInterval | None:
    if (result := clause.comparison) is not None:
        return ClauseInterval(result.low, result.gain, result.high, clause.threshold or 0)
    if clause.rule == "floor" and (score := floors.get(clause.name)) is not None:
        return ClauseInterval(score, score, score, clause.threshold or 0)
    return None


def _floors(store: Store, verdict: Verdict) -> dict[str, float]:
    if all(clause.rule != "floor" for clause in verdict.clauses):
        return {}
    findings = store.get_record(verdict.evidence, Evidence).findings
    guards = findings.guards.get(verdict.against, ()) if findings else ()
    paired = {guard.name: guard.scores.checked or guard.scores for guard in guards}
    given = {name: [s for s in each.after if s is not None] for name, each in paired.items()}
    return {f"floor:{name}": fmean(scores) for name, scores in given.items() if scores}
