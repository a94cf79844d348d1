"""What the user is told of each stage. An empty text says nothing."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

from pawl.core.progress import duration
from pawl.improve.budget import BudgetShares
from pawl.improve.records import (
    Attempt,
    Attempted,
    Audited,
    Discovered,
    GateOffer,
    Origin,
    SearchResult,
    Selected,
    Training,
)
from pawl.improve.routing import Rerouted

_ORIGINS: dict[Origin, str] = {
    "generator": "from the task generator",
    "values": "by changing the values in one of yours",
    "distractor": "by adding an irrelevant sentence",
    "joined": "by joining two of yours",
    "model": "written by a model",
}
# The keys of these tables are stored in journals, and only their words are shown.
_DISCARDED = {
    "not new": "duplicated a known task",
    "not well defined": "had no sure answer",
    "likely to repeat a held-out task": "were likely to repeat a dev or sealed task",
    "too like the others": "were too like the others",
}
_CAUSES = {
    "model": "the model",
    "harness": "the harness",
    "router": "the router",
    "task": "the task or its checker",
}
_FLAGS = {
    "gamed": "gamed the checker",
    "blind": "would pass on any task",
    "lax": "would pass with the wrong arguments",
    "idle": "passed where doing nothing passes too",
    "claim": "passed by their words alone",
    "bypass": "took an action that passes every task",
    "any-call": "passed where any action passes",
    "surplus": "took wrong actions beside the right one",
    "unchecked": "had a request that the score does not check",
    "unproven": "could not be checked for gaming within the budget",
    "empty": "were empty",
    "echo": "only repeated the request",
    "runbook": "broke the runbook or a skill",
    "ungrounded": "made up a tool's argument",
}
_TRAINED_ON = {
    "taught": "labelled tasks",
    "made": "synthetic tasks",
    "hard": "answers that passed on a retry",
    "easy": "answers that passed at once",
    "improved": "retries that beat a first try",
    "replayed": "replayed from earlier generations",
}
_LEFT_OUT = {
    "flagged": "that the audit flagged",
    "not checkable": "that the checker could not score",
    "already solved": "that are already solved",
    "mended by the harness": "that the new harness solves",
    "repeated": "near duplicates",
}
_ENDINGS = {
    "steps": "ran out of steps",
    "time": "ran out of time",
    "looped": "kept making one call",
    "context": "outgrew the model's context",
    "exhausted": "had no reply left that the harness allows",
    "diverged": "made a call that has no recording",
    "crashed": "ended in a crash of the application",
    "outage": "met an outage",
}
_NARROW = 0.3


def routed(found: Rerouted) -> str:
    return (
        f"Router: with its new examples ({sum(map(len, found.added.values())):,}), {found.after:,} "
        f"of {found.tasks:,} dev tasks reach their specialist, against {found.before:,} without."
        + (" The examples are left out." if found.after < found.before else "")
    )


def shared(found: BudgetShares) -> str:
    def told(name: str) -> str:
        share = found.shares.get(name)
        limited = found.amount is not None or found.checks is not None
        gets = f", and gets {share:.0%} of the budget" if share and limited else ""
        return (
            f"{name} fails {found.failing[name]:.0%}{gets if share else ', and is left as it is'}"
        )

    return f"On dev tasks, {'; '.join(map(told, {**found.shares, **found.failing}))}."


def discovered(found: Discovered, *, has_levels: bool = True) -> str:
    text = f"Discover: up to {len(found.queue):,} tasks to attempt."
    if found.difficulty and has_levels:
        text += (
            f" Most generated tasks have difficulty {found.difficulty}, since easier ones teach "
            "the model little."
            if found.difficulty > 1
            else " Most generated tasks have difficulty 1, the easiest."
        )
    if found.made:
        origins = Counter[str](_ORIGINS[each.origin] for each in found.made)
        text += f" Synthetic tasks made: {_counts(origins, {})}."
    if found.rejected:
        text += f" Synthetic tasks discarded: {_counts(found.rejected, _DISCARDED)}."
    if found.made and found.diversity < _NARROW:
        text += f" The synthetic tasks' wording is only {found.diversity:.0%} as varied as yours."
    return text


def attempted(tried: Attempted) -> str:
    own = tuple(attempt for attempt in tried.attempts if not attempt.teacher)
    teachers = [attempt for attempt in tried.attempts if attempt.teacher]
    lines = _own_attempts(Attempted(attempts=own)), _teachers_attempts(teachers)
    return "\n".join(filter(None, lines))


def none_passed(attempts: Sequence[Attempt], ways_out: Sequence[str]) -> str:
    text = f"None of the pair's {len(attempts):,} episodes passed: {_endings(attempts)}."
    if ways_out:
        text += " So there is nothing new to learn from. Try one of these:"
    return "\n  - ".join([text, *ways_out])


def _teachers_attempts(attempts: Sequence[Attempt]) -> str:
    if not attempts:
        return ""
    failed = [attempt for attempt in attempts if not attempt.passed]
    tokens = sum(attempt.episode.tokens for attempt in attempts)
    return (
        f"Teacher: it passed {len(attempts) - len(failed):,} of {len(attempts):,} tasks that the "
        f"pair has not solved, in {tokens:,} tokens."
        + (f" Of the others, {_endings(failed)}." if failed else "")
    )


def _endings(failed: Sequence[Attempt]) -> str:
    return _counts(Counter(map(_ending, failed)), {})


def _ending(attempt: Attempt) -> str:
    episode = attempt.episode
    if episode.ending in _ENDINGS:
        return _ENDINGS[episode.ending]
    if attempt.score is None:
        return "got no score"
    if attempt.score == 1:
        return "gave an answer that the pair's constraint forbids"
    if episode.ending == "answered" and episode.steps and episode.steps[-1].finish == "length":
        return "got cut short at max_tokens"
    if episode.tools and not episode.calls:
        return "answered in words and called no tool"
    if attempt.score:
        return "earned only partial credit"
    return "left the wrong final state" if episode.tools else "gave a wrong answer"


def _own_attempts(tried: Attempted) -> str:
    if not tried.attempts:
        return ""
    passes = defaultdict(list)
    for attempt in tried.attempts:
        passes[attempt.task].append(attempt.passed)
    first = sum(each[0] for each in passes.values())
    later = sum(any(each) for each in passes.values()) - first
    unscored = sum(attempt.score is None for attempt in tried.attempts)
    near = [attempt.score for attempt in tried.attempts if attempt.score and not attempt.passed]
    graded = ""
    if improved := sum(attempt.improved for attempt in tried.attempts):
        graded = f" At {improved:,} more, a retry scored higher than the first try."
    elif 2 * len(near) > len(tried.attempts):
        graded = (
            f" Most tries earn partial credit ({fmean(near):.0%} on average, {max(near):.0%} at "
            "best), and none is trained on. If such answers will do, set a lower pass_mark under "
            "[improve] in pawl.toml."
        )
    return (
        f"Attempt: {len(tried.attempts):,} tries at {len(passes):,} tasks. "
        f"{first:,} tasks passed at once, and {later:,} on a retry."
        + (f" {unscored:,} tries got no score." if unscored else "")
        + graded
    )


def audited(found: Audited) -> str:
    causes = Counter[str](cluster.cause for cluster in found.clusters for _ in cluster.tasks)
    kinds = Counter(flag.kind for flag in found.flags)
    parts = []
    if causes:
        blamed = ", ".join(f"{_CAUSES[cause]} ({n:,})" for cause, n in causes.most_common())
        parts.append(f"Failed tasks by likely cause: {blamed}.")
    if kinds:
        parts.append(f"Some passing answers will not be trained on: {_counts(kinds, _FLAGS)}.")
    if any(not each.flagged for each in found.suspicions):
        parts.append("The checker looks too lenient.")
    if found.doubts:
        parts.append(f"Reference answers that look wrong: {len(found.doubts):,}.")
    return f"Audit: {' '.join(parts)} `pawl audit` shows more." if parts else ""


def searched(result: SearchResult) -> str:
    return _compared("Search", result)


def selected(
    chosen: Selected, *, has_teacher: bool = False, has_demonstrations: bool = False
) -> str:
    words = _TRAINED_ON | ({"hard": "answers from a retry or the teacher"} if has_teacher else {})
    words |= {"taught": "demonstrations"} if has_demonstrations else {}
    kinds = Counter[str]("replayed" if t.replayed else t.kind for t in chosen.trajectories)
    left_out = f" Left out: {_counts(chosen.left_out, _LEFT_OUT)}." if chosen.left_out else ""
    told = f"Select: will train on {_counts(kinds, words) or 'nothing'}.{left_out}"
    return told if kinds or left_out else ""


def trained(training: Training) -> str:
    if (result := training.result) is None:
        return f"No new weights: {training.skipped}"
    dropped = f" {result.dropped:,} were too long, and were left out." if result.dropped else ""
    return f"Train: {result.rows:,} examples in {duration(result.seconds)}.{dropped}"


def fitted(result: SearchResult) -> str:
    return _compared("After training", result)


def offered(offer: GateOffer) -> str:
    return offer.held_back and f"The new weights wait for the next generation: {offer.held_back}."


def _compared(stage: str, result: SearchResult) -> str:
    winner = result.winner
    return (
        f"{stage}: the best of {len(result.field)} tried is {result.field[0].description}, "
        f"with {winner.score:.1%} on {len(winner.scores):,} dev tasks."
        + (f" The budget left {result.untried} more untried." if result.untried else "")
    )


def _counts(counts: Mapping[str, int], words: Mapping[str, str]) -> str:
    return ", ".join(f"{n:,} {words.get(key, key)}" for key, n in Counter(counts).most_common())
