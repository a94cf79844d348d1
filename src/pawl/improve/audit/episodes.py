"""Describes how an episode of many steps failed, and whether that shows the harness at fault."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from pawl.core.episodes import Episode
from pawl.core.harness import Specialist
from pawl.core.messages import Call, Message, assistant
from pawl.improve.audit.symptoms import ENDINGS, Symptom, cut_off, in_the_application, went_astray
from pawl.improve.first_harness import most_repeats

_DEMONSTRATE = "Teach more solutions, or write a skill or a runbook for these."


@dataclass(frozen=True)
class Departure:
    """The first action in which a failed episode differs from a passing one of the same task."""

    passing: Episode
    shared: int
    """How many actions they have in common before it."""
    step: int
    """The failed episode's, from 1."""
    took: Call | None
    right: Call | None
    """None stands for words, or for the episode's end."""

    @property
    def what(self) -> str:
        took, right = self.took, self.right
        if took and right and took.name == right.name:
            names = {*took.arguments, *right.arguments}
            name = min(n for n in names if took.arguments.get(n) != right.arguments.get(n))
            return f"gives another {took.name}.{name} than a passing episode does"
        if took is None and right is None:
            return "makes the calls of a passing episode, and says something else"
        did = (
            f"calls {took.name}" if took else "stops calling" if self.shared else "answers in words"
        )
        return (
            f"{did} where a passing episode {f'calls {right.name}' if right else 'stops calling'}"
        )

    def shown(self, failed: Episode) -> tuple[Message, Message]:
        """Returns what each of the two episodes did there, for a sample."""
        took = assistant(calls=(self.took,)) if self.took else failed.answer
        right = assistant(calls=(self.right,)) if self.right else self.passing.answer
        ended = f"at step {self.step}: {took.text() or 'nothing'}"
        return assistant(ended), assistant(right.text() or "nothing")


def departure(failed: Episode, passing: Sequence[Episode]) -> Departure | None:
    """Compares a failed episode with the passing one that it follows for longest, if any."""
    own, found = list(_actions(failed)), []
    for episode in passing:
        theirs = list(_actions(episode))
        same = (a[1] == b[1] for a, b in zip(own, theirs, strict=False))
        shared = sum(takewhile(bool, same))
        step, took = own[shared] if shared < len(own) else (len(failed.steps), None)
        right = theirs[shared][1] if shared < len(theirs) else None
        found.append(Departure(episode, shared, step, took, right))
    return max(found, key=lambda each: each.shared, default=None)


def episode_symptom(
    failed: Episode, left: Departure | None, needed: set[str], specialist: Specialist
) -> Symptom:
    """Describes a failed episode. `needed` has the tools that most passes of other tasks call."""
    if crashed := in_the_application(failed):
        return crashed
    if failed.ending in ("outage", "diverged", "time", "context"):
        return ENDINGS[failed.ending]
    if barred := _withheld(left, needed, specialist) or _refused(failed, left, specialist):
        return barred
    if limited := left and _over_a_limit(failed, left.passing, specialist):
        return limited
    if _has_forgotten(failed, left):
        mend = "Raise context.tokens or context.keep, or shorten the harness."
        return Symptom("goes wrong after its history is compacted", mend, "harness", presumed=True)
    if failed.ending == "looped" and (calls := failed.calls):
        return Symptom(f"loops on {calls[-1].name}", _DEMONSTRATE)
    if astray := went_astray(failed):
        return astray
    if cut := cut_off(failed):
        what = cut.what if failed.calls else "is cut off before it makes any call"
        return replace(cut, what=what, presumed=cut.cause == "harness")
    if failed.ending == "steps" and not left:
        return replace(ENDINGS["steps"], presumed=True)
    if failed.ending == "exhausted":
        return Symptom("has no reply left that is allowed", "Loosen the constraint.", "harness")
    if not failed.calls and (not left or left.right):
        mend = "Teach more solutions, or have each turn open with a call: see tool_choice."
        return Symptom("answers in words before any call", mend)
    if left:
        return Symptom(left.what, _DEMONSTRATE)
    used = sorted({event.call.name for event in failed.events if event.call and event.worked})
    what = f"calls {', '.join(used)}, and the outcome is wrong" if used else "no call works"
    return Symptom(what, _DEMONSTRATE)


def tools_called(episode: Episode) -> set[str]:
    """Returns the environment's tools that an episode ran."""
    return {call.name for _, call in _actions(episode) if call}


def _actions(episode: Episode) -> Iterator[tuple[int, Call | None]]:
    """Yields the calls that reached the environment, by step, and None for words to the user."""
    tools, step = {tool.name for tool in episode.tools}, 1
    for event in episode.events:
        if event.message:
            step = event.step + 1
        elif event.kind == "user":
            yield step, None
        elif event.call and event.call.name in tools and event.outcome in ("ok", "error"):
            yield step, Call(name=event.call.name, arguments=event.call.arguments)


def _withheld(left: Departure | None, needed: set[str], specialist: Specialist) -> Symptom | None:
    """Returns a symptom if the harness never offers a tool that a passing episode calls."""
    states, allow = specialist.runbook.states, specialist.allow
    offered = {tool for state in states for tool in state.tools}
    for tool in sorted(tools_called(left.passing) if left else needed):
        # With no pass of this very task, it is only likely that the task needs the tool.
        calls, presumed = (
            ("a passing episode calls", False) if left else ("most passing episodes call", True)
        )
        if allow is not None and tool not in allow:
            what = f"{calls} {tool}, which the harness withholds"
            return Symptom(what, "Add it to the specialist's `allow`.", "harness", presumed)
        if states and tool not in offered:
            what = f"{calls} {tool}, which no state of the runbook offers"
            return Symptom(what, "Add it to a state's tools.", "harness", presumed)
    return None


def _refused(failed: Episode, left: Departure | None, specialist: Specialist) -> Symptom | None:
    """Returns a symptom if the runbook kept the episode from a passing one's next call."""
    if not (left and (right := left.right) and (states := specialist.runbook.states)):
        return None
    if right in (call for _, call in _actions(failed)):
        return None
    what = f"the runbook does not offer {right.name} where a passing episode calls it"
    mend = "Check the runbook's exits. It may be right to forbid this."
    refused = (e.call for e in failed.events if e.call and e.outcome == "refused")
    if any((call.name, call.arguments) == (right.name, right.arguments) for call in refused):
        return Symptom(what, mend, "harness")
    # Another choice of the model's, such as of a skill, might have led to a state that offers it.
    entered = {states[0].name, *(event.name for event in failed.events if event.kind == "state")}
    if failed.ending == "answered" and left.passing.pair != failed.pair:
        offered = {tool for state in states if state.name in entered for tool in state.tools}
        return None if right.name in offered else Symptom(what, mend, "harness", presumed=True)
    return None


def _over_a_limit(failed: Episode, passing: Episode, specialist: Specialist) -> Symptom | None:
    """Returns a symptom if the limit that stopped the episode would stop the passing one too."""
    limits, steps = specialist.limits, Counter[int]()
    turn = 0
    for event in passing.events:
        turn += event.kind == "user"
        steps[turn] += event.message is not None
    if failed.ending == "steps" and max(steps.values(), default=0) > limits.steps:
        return Symptom(
            "has fewer steps than a passing episode takes", "Raise limits.steps.", "harness"
        )
    if failed.ending == "looped" and most_repeats(passing) >= limits.repeats:
        what = "is stopped as a loop, where a passing episode repeats a call as often"
        return Symptom(what, "Raise limits.repeats.", "harness")
    return None


def _has_forgotten(failed: Episode, left: Departure | None) -> bool:
    """Whether it left a passing episode only after a compaction, or asks again what it lost."""
    kinds = [event.kind for event in failed.events]
    if "compacted" not in kinds:
        return False
    before, after = failed.events[: (at := kinds.index("compacted"))], failed.events[at:]
    if left:
        return left.step > sum(event.message is not None for event in before)
    seen = [event.repeat_key for event in before if event.worked]
    was_repeating = any(seen.count(each) > 1 for each in seen)
    again = (event.repeat_key for event in after if event.call)
    return not was_repeating and any(each in seen for each in again)
