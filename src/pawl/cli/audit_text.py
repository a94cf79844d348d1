"""Writes an audit and a pair's provenance as text, for `pawl audit` and `pawl why`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TypeVar

from pawl.cli.verdict_text import as_text
from pawl.core.digests import short
from pawl.improve.records import Audited, AuditSample, presumption
from pawl.project.lineage import Audit, Source, Weights
from pawl.report.tracing import Trace

T = TypeVar("T")

_SHOWN = 8
_WIDTH = 110
_CHANGES = 40

_HAPPENED = {
    "init": "brought by `pawl init`",
    "brought": "made by `pawl tasks add`, as the new g0",
    "generation": "made by generation {generation}",
    "commit": "committed by a person",
    "import": "imported from an HCP file",
    "approval": "approved by {person}",
    "release": "released: it passed the gate",
    "override": "released unproven by {person}: {reason}",
    "rollback": "made live again",
    "rolled back": "rolled back",
}
_KINDS = {
    "taught": "labelled examples",
    "made": "synthetic tasks",
    "hard": "rollouts that passed where others failed",
    "easy": "rollouts that passed at once",
    "improved": "rollouts that beat a first try",
}


def audit_text(report: Audit, *, everything: bool) -> Iterator[str]:
    found = report.found
    when = "just now" if report.generation is None else f"in generation {report.generation}"
    failed = sum(len(cluster.tasks) for cluster in found.clusters)
    yield (
        f"{short(found.pair)} attempted {found.tasks:,} practice tasks {when}, "
        f"and failed {failed:,} at the first try."
    )
    yield from _successes(found, everything)
    yield from _failures(found, everything)
    if found.doubts:
        yield from ("", f"References that look wrong: {len(found.doubts):,}")
        for doubt in _first(found.doubts, everything):
            yield from (
                "",
                f"  {'; '.join(doubt.reasons)}",
                *_sample_lines(doubt.sample, "reference"),
            )
        yield from _more(found.doubts, everything)


def trace_text(trace: Trace) -> Iterator[str]:
    yield f"{short(trace.pair)} is {'live' if trace.live else 'not live'}."
    for each in trace.history:
        what = _HAPPENED[each.what].format_map(each.model_dump())
        who = f", by {each.person}" if each.person and each.what.startswith("roll") else ""
        yield f"  {each.time}  {one_line(what + who)}"
    if trace.before:
        yield from ("", f"Changes from {short(trace.before)}:")
        yield from (f"  {line}" for line in trace.changes[:_CHANGES] or ["None."])
        if len(trace.changes) > _CHANGES:
            yield f"  `pawl diff {short(trace.before)} {short(trace.pair)}` shows the rest."
    if trace.races:
        yield from ("", "Chosen on dev:")
    for race in trace.races:
        yield (
            f"  generation {race.generation}, {race.stage}: {race.winner}, the best of "
            f"{len(race.losers) + 1}, with {race.score:.1%} on {race.tasks:,} tasks"
        )
    for weights in trace.weights:
        yield from ("", *_weights(weights))
    if any(weights.trajectories for weights in trace.weights):
        yield from ("", "--json lists every trajectory, and `pawl episodes` exports the episodes.")
    yield from ("", *(as_text(trace.verdict) if trace.verdict else ["The gate has not judged it."]))


def one_line(text: str) -> str:
    """Shortens text to one line. Its middle goes, since requests often begin alike."""
    line, half = " ".join(text.split()), _WIDTH // 2
    return line if len(line) <= _WIDTH else f"{line[:half]}…{line[-half:]}"


def _successes(found: Audited, everything: bool) -> Iterator[str]:
    if not found.successes:
        return
    probed = f" Also checked on other tasks: {found.probed:,}." if found.probed else ""
    yield from ("", f"Successes: {found.successes:,}, {len(found.flags):,} flagged.{probed}")
    for each in found.suspicions:
        count = f"{each.flagged:,} flagged, and not learnt from" if each.flagged else "none flagged"
        yield from ("", f"  {each.what} ({count}).", f"    {each.mend}")
        for sample in each.samples[: None if everything else 2]:
            yield from _sample_lines(sample, "reference")
    if any(each.kind not in ("runbook", "ungrounded") for each in found.suspicions):
        yield from ("", "  Dev and the gate use this checker too, so their scores may be too high.")
        yield "  Once it is fixed, `pawl audit --tasks 64` looks again."


def _failures(found: Audited, everything: bool) -> Iterator[str]:
    causes = Counter(cluster.cause for cluster in found.clusters for _ in cluster.tasks)
    if not causes:
        return
    presumed = Counter(cluster.cause for cluster in found.clusters for _ in range(cluster.presumed))
    shares = ", ".join(
        f"{count:,} caused by the {cause}{presumption(presumed[cause], count)}"
        for cause, count in causes.most_common()
    )
    yield from ("", f"Failures: {shares}.")
    for each in found.experiments:
        yield f"  Tried again {each.harness}: {each.passed} of {each.tried} passed."
    # A user can fix a task or a harness today, so those come first.
    for cause in ("task", "router", "harness", "model"):
        clusters = [cluster for cluster in found.clusters if cluster.cause == cause]
        for cluster in _first(clusters, everything):
            evidence = ", ".join(f"{count:,} {why}" for why, count in cluster.evidence.items())
            whose = cluster.specialist and f", in {cluster.specialist}"
            blamed = f"{len(cluster.tasks):,} x {cluster.qualified_cause}{whose}"
            yield from ("", f"  {blamed}: {one_line(cluster.what)}")
            yield f"    {cluster.mend} ({evidence})"
            for sample in cluster.samples[: None if everything else 1]:
                yield from _sample_lines(sample, "right")
        yield from _more(clusters, everything)


def _sample_lines(sample: AuditSample, right: str) -> Iterator[str]:
    for name, text in (("asked", sample.input), ("answered", sample.answer), (right, sample.right)):
        if text:
            yield f"      {name:<9} {one_line(text)}"
    for n, line in enumerate(sample.feedback.splitlines()):
        yield f"      {'' if n else 'feedback':<9} {' '.join(line.split())}"


def _first(items: Sequence[T], everything: bool) -> Sequence[T]:
    return items if everything else items[:_SHOWN]


def _more(items: Sequence[object], everything: bool) -> Iterator[str]:
    if not everything and len(items) > _SHOWN:
        yield from ("", f"  And {len(items) - _SHOWN:,} more, which --all shows.")


def _weights(weights: Weights) -> Iterator[str]:
    name, learnt = f"Adapter {short(weights.adapter)}", weights.trajectories
    if weights.generation is None:
        yield f"{name} was brought by a person."
        return
    if weights.method == "rebase":
        yield f"{name} was trained by a rebase, on the trajectories of the adapters below."
        return
    yield (
        f"{name} was trained in generation {weights.generation} ({weights.method}), on "
        f"{len(learnt):,} trajectories from {len({each.task for each in learnt}):,} tasks:"
    )
    for kind, words in _KINDS.items():
        if some := [each for each in learnt if each.kind == kind]:
            yield f"  {len(some):,} {words}{_details(some)}"
            yield f"      such as: {one_line(some[0].input)}"
    if weights.left_out:
        yield f"  Left out: {', '.join(f'{n:,} {why}' for why, n in weights.left_out.items())}."


def _details(some: list[Source]) -> str:
    counts = Counter(f"by {short(each.pair)}" for each in some if each.pair)
    counts.update(each.origin for each in some if each.origin != "given")
    counts.update("replayed" for each in some if each.replayed)
    return f" ({', '.join(f'{n:,} {what}' for what, n in counts.items())})" if counts else ""
