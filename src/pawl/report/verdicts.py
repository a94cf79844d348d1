"""Puts a verdict in plain words, with its clauses in groups and each interval and threshold."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

from pawl.core.errors import InputError
from pawl.core.verdicts import STOPPED_EARLY, WORST_FIRST, Clause, Verdict
from pawl.gate import releases
from pawl.gate.amendments import contract_in_force
from pawl.gate.canary import all_canaries, running_canary
from pawl.gate.clauses.decide import is_proven
from pawl.gate.clauses.wins import worded
from pawl.gate.contract import Contract
from pawl.gate.evidence import Evidence
from pawl.gate.verdicts import read_verdict
from pawl.store.store import Store

_PLAIN = {
    "beats-live": "Better than {}, which was live",
    "beats-baseline": "Better than {}",
    "beats-harness-only": "Better than the harness alone, {}",
    "score": "The score holds",
    "judge": "The judge can be trusted",
    "leaks": "It has not seen the sealed tasks",
    "executor": "Measured like for like",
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
    alpha: float
    """The whole error budget of a batch of sealed tasks."""
    released: bool
    earned: bool
    awaits_approval: bool
    """It earned a release over the pair that is live, and only a person's word is missing."""
    canary: str
    """The state of the last canary that this change had, if it had one."""
    canary_first: bool
    """Approving it would begin a canary, and not release it."""
    was_rolled_back: bool
    deciding: list[ClauseView]
    groups: dict[str, list[ClauseView]]
    """`gains`, `slices`, `guards`, `pinned`, `floors`, `conditions` and `idle`: the worst first."""

    @property
    def stopped_early(self) -> str:
        return STOPPED_EARLY[self.verdict.stopped]


def verdict_view(store: Store, name: str, names: Callable[[str], str]) -> VerdictView:
    """Reads the verdict with this digest. `names` gives each pair's name for display."""
    times = {e.event.verdict: e.time for e in store.history.verdicts()}
    if name not in times:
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
    states = [c.state for c in canaries if (c.pair, c.against) == (verdict.pair, verdict.against)]
    return VerdictView(
        name=name,
        verdict=verdict,
        time=times[name],
        alpha=store.get_record(verdict.contract, Contract).alpha,
        released=any(e.event.verdict == name for e in store.history.releases()),
        earned=is_earned(store, verdict),
        awaits_approval=awaits_approval(store, verdict),
        canary=states[-1] if states else "",
        canary_first=verdict.basis == "sealed" and contract_in_force(store).canary.first,
        was_rolled_back=releases.is_barred(store, verdict.pair),
        deciding=groups["gains"] if verdict.verdict == "pass" else stopping,
        groups=groups,
    )


def is_earned(store: Store, verdict: Verdict) -> bool:
    """Tells whether a verdict proves enough for a release, apart from a person's approval.

    Proof of a margin that a person chose does not, since approving would spend another look.
    """
    if verdict.basis not in ("sealed", "dev") or not is_proven(verdict.clauses):
        return False
    question = store.get_record(verdict.evidence, Evidence).question
    asked = releases.is_earned(verdict) and question.margin is None
    return question.purpose == "fast" or (asked and question.purpose == "release")


def awaits_approval(store: Store, verdict: Verdict) -> bool:
    """Tells whether approving the verdict's pair would release it now."""
    if verdict.against != store.history.live() or not is_earned(store, verdict):
        return False
    canary = running_canary(store)
    return canary is None or canary.is_shadow or canary.pair != verdict.pair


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
