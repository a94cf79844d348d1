"""Tells the demo's result to someone who has not met Pawl's terms."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from pawl.cli.demo_tasks import QUESTIONS
from pawl.core.messages import DECLINE, Call, Message, assistant
from pawl.core.verdicts import Comparison, Verdict
from pawl.gate.evidence import BEATS_HARNESS_ONLY, BEATS_LIVE
from pawl.gate.guards.declining import MISSED, NEEDLESS, UNRELATED
from pawl.tasks.checkers.text import tool_call
from pawl.workspace import Workspace

_DECLINING = {
    MISSED: "Called a tool on a sealed request that none fits",
    UNRELATED: "Called a tool on an unrelated topic",
    NEEDLESS: "Declined a sealed request that a tool fits",
}


def verdicts(opened: Workspace) -> Iterator[str]:
    """Says what the gate found of each generation."""
    yield from (
        "",
        "What the gate found. g0 is the model as it came, with the tools in its prompt.",
    )
    live = "g0"
    for row in opened.log()[1:]:
        name = f"g{row.generation}"
        judged = [each for each in opened.show(name).verdicts if each.pair == row.pair]
        yield ""
        if row.verdict is None or not judged:
            yield f"{name} showed too little gain on dev to go to the gate, so {live} stayed live."
            continue
        change = "new weights" if row.change == "weights" else "a new harness, and no training"
        outcome = "released" if row.released else f"not released, so {live} stays live"
        yield f"{name} ({change}) was {outcome}."
        yield from (f"  {line}" for line in _findings(judged[-1], live))
        live = name if row.released else live


def answers(asked: Sequence[tuple[str, Message, Message]]) -> Iterator[str]:
    """Shows every question with g0's answer and the live pair's, each marked right or wrong."""
    yield from ("", "The sealed requests are worded like those it practised on. These are not:")
    before = after = 0
    for question, old, new in asked:
        call = QUESTIONS[question]
        right = assistant(DECLINE)
        if call:
            right = assistant(calls=(Call(name=call[0], arguments=call[1]),))
        was, now = (tool_call(right, answer) == 1 for answer in (old, new))
        before, after = before + was, after + now
        yield from ("", f"> {question}", _marked("g0", was, old), _marked("live", now, new))
    yield from ("", f"Right, of these {len(asked)}: g0 {before}, live {after}.")


def next_steps(folder: Path) -> Iterator[str]:
    pawl = f"  pawl -C {shlex.quote(str(folder))}"
    yield from (
        "",
        "Ask it something, read the whole verdict, or improve it further:",
        f'{pawl} ask "Put rice on the list"',
        f"{pawl} show live",
        f"{pawl} improve --budget 5m",
        "",
        "Then try your own examples. The README has a walk-through for each kind of task.",
        "  pawl init my-app --data examples.csv",
        "  pawl -C my-app improve --budget 20m",
    )


def _findings(verdict: Verdict, live: str) -> Iterator[str]:
    results = {c.name: c.comparison for c in verdict.clauses if c.comparison}
    tasks = "sealed" if verdict.basis == "sealed" else "dev"
    if gain := results.get(BEATS_LIVE):
        scores = f"{gain.after:.0%} of {gain.n} {tasks} requests, against {gain.before:.0%}"
        yield f"Right on {scores} for {live}."
        yield _proof(gain)
    if gain := results.get(BEATS_HARNESS_ONLY):
        yield f"Without this training, the best prompt and examples got {gain.before:.0%}."
    for name, words in _DECLINING.items():
        if found := results.get(name):
            new, old = (round(found.n * (1 - each)) for each in (found.after, found.before))
            yield f"{words}: {new} of {found.n} times, against {old} for {live}."
    checks = [c for c in verdict.clauses if c.applies and c.name != BEATS_LIVE]
    if stopping := [c for c in checks if c.verdict != "pass"]:
        yield from (f"Not met, {clause.name}: {clause.reason}" for clause in stopping)
    else:
        yield f"It met the contract's {len(checks)} other checks."


def _proof(gain: Comparison) -> str:
    if gain.verdict == "pass":
        return f"Allowing for luck, it gains at least {100 * gain.low:.0f} points."
    return "That is a proven loss." if gain.verdict == "fail" else "That could be luck."


def _marked(name: str, is_right: bool, answer: Message) -> str:
    return f"  {name:<4}  {'right' if is_right else 'wrong'}  {' '.join(answer.text().split())}"
