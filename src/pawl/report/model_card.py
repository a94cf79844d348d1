"""Writes a pair's model card, as the Hugging Face Hub reads one. It quotes no task."""

import re
from collections.abc import Iterator

import yaml

from pawl.core.digests import short
from pawl.core.progress import duration
from pawl.core.verdicts import Verdict
from pawl.gate.evidence import BEATS_HARNESS_ONLY
from pawl.gate.verdicts import read_verdict
from pawl.project import sets
from pawl.project.results import summarise_specialist
from pawl.report.generations import score_curve
from pawl.report.states import PairStates
from pawl.report.timeline import GenerationPoint, PairNames, ScoreEstimate, verdict_scores
from pawl.report.tracing import Trace, trace
from pawl.report.verdicts import SPECIALIST, verdict_view
from pawl.rollout.pairs import Pairs
from pawl.store.store import Store

_MARKUP = re.compile(r"[\\`*_~\[\]<>&|$]")
_LIMITS = """\
- The scores are of the whole pair, on this workspace's own tasks and by its own checker. An
  adapter under another prompt, or on other tasks, is something else and may score lower.
- A guard that passes has found no proven loss, which is no proof of safety.
- A harness with examples holds rows of the data, and an adapter can repeat what it was trained on.
- The base model's licence applies to it, and the data's may apply to the adapters."""


def model_card(store: Store, pairs: Pairs, pair: str, files: str = "") -> str:
    """Returns the card. `files` is Markdown on what lies beside it, and how to run that."""
    names, traced, harness = PairNames(store), trace(store, pairs, pair), pairs.harness(pair)
    adapters, states = pairs.get(pair).adapters, PairStates(store)
    front: dict[str, object] = {"tags": ["pawl", *["lora"] * bool(adapters)]}
    if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", harness.model):
        front = {"base_model": harness.model, "pipeline_tag": "text-generation"} | front
    outlines = [summarise_specialist(s, adapters.get(s.name)) for s in harness.specialists]
    specialists = (
        (s.name, short(s.adapter or "none"), s.constraint, len(s.tools), s.examples)
        for s in outlines
    )
    named = "" if names(pair) == short(pair) else f" ({names(pair)})"
    parts = [
        f"---\n{yaml.safe_dump(front, sort_keys=False)}---",
        f"# Pair {short(pair)}{named}",
        f"A harness{' and its LoRA adapters' * bool(adapters)} for {_text(harness.model)}, made "
        f"with Pawl. Its digest is `{pair}`.",
        _table(("Specialist", "Adapter", "Constraint", "Tools", "Examples"), *specialists),
        files.strip(),
        "## Evaluation",
        *_evaluation(store, traced.verdict, names, states),
        *_history(store, pair, states),
        *_training(store, traced),
        "## Limits",
        _LIMITS,
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _evaluation(
    store: Store, verdict: Verdict | None, names: PairNames, states: PairStates
) -> Iterator[str]:
    if verdict is None:
        yield "The gate has not judged this pair."
        return
    given = (e.event.verdict for e in store.history.verdicts() if e.event.pair == verdict.pair)
    ruled = verdict_view(
        store, next(n for n in given if read_verdict(store, n) == verdict), names, states
    )
    fate = "It was released on that verdict." if ruled.released else "It was not released on it."
    fate += " It has been rolled back since." * (ruled.state == "rolled back")
    yield f"The gate's verdict against {names(verdict.against)} is **{verdict.verdict}**. {fate}"
    if scores := verdict_scores(store, verdict):
        roles = {
            c.against: " (harness only)" for c in verdict.clauses if c.name == BEATS_HARNESS_ONLY
        }
        roles[verdict.pair] = " (this pair)"
        rows = ((names(p) + roles.get(p, ""), *_shown(s)) for p, s in scores.items())
        yield _table(("Pair", "Score", "95% interval", "Measured on"), *rows)
    lines = [line for key, group in ruled.groups.items() if key != "slices" for line in group]
    # A slice's name can be a label or a cell of the data, so only their number is given.
    clauses = [(n.title, n.clause.verdict, n.clause.reason) for n in lines if n.clause.applies]
    own = (n for n in ruled.groups["slices"] if n.clause.name.startswith(SPECIALIST))
    clauses += [(line.title, line.clause.verdict, line.clause.reason) for line in own]
    if slices := [line.clause.verdict for line in ruled.groups["slices"]]:
        clauses.append(("Slices", slices[0], f"{slices.count('pass'):,} of {len(slices):,} hold."))
    yield _table(("Clause", "Verdict", "Evidence"), *clauses)


def _history(store: Store, pair: str, states: PairStates) -> Iterator[str]:
    curve = score_curve(store, states)
    if last := next((point.generation for point in curve if point.pair == pair), 0):
        yield "## Generations"
        rows = (
            (
                f"g{p.generation}",
                p.change,
                *_shown(p.score),
                _fate(p) if p.generation else "",
                duration(p.seconds) if p.seconds else "",
            )
            for p in curve[: last + 1]
        )
        yield _table(("", "Change", "Score", "95% interval", "Measured on", "Gate", "Took"), *rows)


def _fate(point: GenerationPoint) -> str:
    if point.state == "rolled back":
        return point.state
    return "released" if point.released else point.outcome or "not offered"


def _training(store: Store, traced: Trace) -> Iterator[str]:
    if traced.weights:
        yield "## Training"
        yield "The workspace has {:,} practice, {:,} dev and {:,} sealed tasks.".format(
            *sets.sizes(store).values()
        )
        rows = (
            (short(w.adapter), f"g{w.generation}", w.method, f"{len(w.trajectories):,}")
            if w.generation
            else (short(w.adapter), "brought by a person", "", "")
            for w in traced.weights
        )
        yield "Each adapter is followed by those that it went on from."
        yield _table(("Adapter", "Trained in", "Method", "Trajectories"), *rows)


def _shown(score: ScoreEstimate | None) -> tuple[str, str, str]:
    if score is None:
        return "", "", "not measured"
    return (
        f"{score.mean:.1%}",
        f"{score.low:.1%} to {score.high:.1%}",
        f"{score.n:,} {score.on} tasks" + " (stopped early)" * score.stopped_early,
    )


def _table(head: tuple[str, ...], *rows: tuple[object, ...]) -> str:
    lines = (head, ["---"] * len(head), *rows)
    return "\n".join(f"| {' | '.join(_text(str(cell)) for cell in line)} |" for line in lines)


def _text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))
