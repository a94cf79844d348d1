"""Describes how a failure looks, and whose fault that look alone makes it.

The descriptions are shown to the user and to the reflector.
"""

import json
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from pawl.core.episodes import Episode
from pawl.core.harness import Specialist
from pawl.core.messages import Message, assistant
from pawl.core.quotes import is_quote, quotable
from pawl.core.record import Json
from pawl.core.tasks import Task
from pawl.genui.rendering import widgets_in
from pawl.genui.scoring import surface_problems
from pawl.improve.records import Attempt, Cause
from pawl.tasks.words import words

_REPEATS = 3
_NEAR = 0.5
_TEACH = "Teach more tasks like these."


@dataclass(frozen=True)
class Symptom:
    """What went wrong, how to fix it, and its likely cause."""

    what: str
    mend: str
    cause: Cause = "model"
    presumed: bool = False
    """Whether the episode only suggests that cause, so that an experiment may overturn it."""


_FORM = Symptom("is right but for its form", "Show the form, or loosen the checker.")
ENDINGS = {
    "steps": Symptom("runs out of steps", "Raise limits.steps, or add a runbook.", "harness"),
    "time": Symptom(
        "runs out of time", "Raise limits.seconds, or an application's call_seconds.", "harness"
    ),
    "context": Symptom("the prompt does not fit the model", "Shorten the harness.", "harness"),
    "diverged": Symptom("makes a call that has no recording", "Record that call too.", "task"),
    "outage": Symptom(
        "a model, a tool or the score failed to run",
        "The run's warning gives the error.",
        "harness",
    ),
}


def symptom(
    task: Task, attempt: Attempt, right: Message | None, specialist: Specialist, *, enforced: bool
) -> Symptom:
    """Describes a failed attempt.

    `right` is a taught reference or an answer that passed. `enforced` says whether the executor
    enforces constraints.
    """
    episode, answer = attempt.episode, attempt.episode.answer
    if failed := in_the_application(episode):
        return failed
    if episode.events and (lost := went_astray(episode)):
        return lost
    if episode.ending in ENDINGS:
        return ENDINGS[episode.ending]
    if attempt.score is None:
        return Symptom("the checker gives no score", "Run the checker on these answers.", "task")
    if right and (barred := _barred(task, right, specialist, enforced)):
        return barred
    if cut := cut_off(episode):
        return cut
    if not answer.text().strip():
        return Symptom("gives an empty answer", "Say in the prompt what an answer looks like.")
    if attempt.score >= _NEAR and not answer.calls:
        mend = "If such answers will do, set a lower pass_mark under [improve]."
        return Symptom("is mostly right, but scores under the pass mark", mend)
    if right is None:
        did = f"calls {_names(answer)}" if answer.calls else "answers wrongly"
        if (label := answer.content.strip()) in specialist.constraint.labels:
            did = f"answers {label!r}"
        return Symptom(f"{did}, and no try found the right answer", "Teach a few of these.")
    if answer.calls or right.calls:
        return _in_calls(answer, right)
    return _in_text(answer.content.strip(), right.content.strip(), specialist)


def in_the_application(episode: Episode) -> Symptom | None:
    """Returns a symptom if the user's own application crashed."""
    if episode.ending == "crashed":
        crash = next(event for event in reversed(episode.events) if event.kind == "crashed")
        mend = "Handle that in your code. `pawl ask` on one of these shows the traceback."
        return Symptom(f"the application crashes: {crash.name}", mend, "harness", presumed=True)
    return None


def all_it_did(episode: Episode) -> Message:
    """Returns the calls that an episode ran and then its answer, as one message for a sample."""
    calls = tuple(event.call for event in episode.events if event.call)
    lines = filter(None, (assistant(calls=calls).text(), episode.answer.text()))
    return assistant("\n".join(lines)) if calls else episode.answer


def cut_off(episode: Episode) -> Symptom | None:
    """Returns a symptom if a reply ran into `max_tokens`."""
    if not any(step.finish == "length" for step in episode.steps):
        return None
    said = words(episode.answer.content)
    if len(said) > _REPEATS * len(set(said)):
        return Symptom("repeats itself until it is cut off", "Constrain the output.")
    return Symptom("the reply is cut off", "Raise max_tokens, or ask for less.", "harness")


def went_astray(episode: Episode) -> Symptom | None:
    """Returns a symptom if a call kept giving one result, was invalid, or failed at the end."""
    calls = [(event.call, event.outcome) for event in episode.events if event.call]
    repeats = Counter((e.call.name, e.repeat_key) for e in episode.events if e.call)
    for (name, _), count in repeats.most_common(1):
        if count >= _REPEATS:
            return Symptom(f"repeats one call of {name}", "Add a runbook that moves on after it.")
    for call, outcome in calls:
        if outcome == "invalid":
            return Symptom(f"makes an invalid call of {call.name}", "Constrain the calls.")
    if calls and calls[-1][1] in ("error", "fault"):
        name = calls[-1][0].name
        return Symptom(f"gives up after {name} fails", "Say in a skill what to do then.")
    return None


def _barred(task: Task, right: Message, specialist: Specialist, enforced: bool) -> Symptom | None:
    """Returns a symptom if the harness does not let the model give the right answer."""
    constraint = specialist.constraint
    tools = {tool.name for tool in task.request.tools or specialist.tools}
    for call in right.calls:
        if tools and call.name not in tools:
            return Symptom(f"{call.name} is right, and is not a tool", "Add it.", "harness")
        for key, value in call.arguments.items():
            must_quote = enforced and f"{call.name}.{key}" in constraint.quoted
            if must_quote and not is_quote(value, quotable(task.request)):
                what = f"{call.name}.{key} must quote the user, and the right value does not"
                return Symptom(what, "Take it out of the constraint's `quoted`.", "harness")
    label = right.content.strip()
    if enforced and constraint.kind == "labels" and label not in constraint.labels:
        return Symptom(f"{label!r} is right, and is not a label", "Add it.", "harness")
    return None


def _in_calls(answer: Message, right: Message) -> Symptom:
    if not answer.calls:
        return Symptom(f"answers in words where {_names(right)} is right", "Constrain the calls.")
    if not right.calls:
        return Symptom(f"calls {_names(answer)} where words are right", "Say when not to call.")
    if _names(answer) != _names(right):
        mend = "Say in the tools' descriptions how they differ."
        return Symptom(f"calls {_names(answer)} where {_names(right)} is right", mend)
    for got, wanted in zip(answer.calls, right.calls, strict=False):
        if got.arguments != wanted.arguments:
            return _in_fields(got.arguments, wanted.arguments, f"{got.name}.")
    return _FORM


def _in_fields(given: Json, wanted: Json, owner: str = "") -> Symptom:
    missing, extra = sorted(wanted.keys() - given.keys()), sorted(given.keys() - wanted.keys())
    for key in missing:
        for other in (name for name in given if given[name] == wanted[key] != wanted.get(name)):
            return Symptom(f"puts {owner}{key} under {other}", "Say how the two differ.")
    if missing:
        return Symptom(f"leaves out {owner}{missing[0]}", f"Say when to give it. {_TEACH}")
    if extra:
        return Symptom(f"adds {owner}{extra[0]} unasked", f"Say when to leave it out. {_TEACH}")
    key = next(key for key in wanted if given[key] != wanted[key])
    one, right = str(given[key]), str(wanted[key])
    if one != right and (one in right or right in one):
        return Symptom(f"takes too {'little' if one in right else 'much'} as {owner}{key}", _TEACH)
    return Symptom(f"gets {owner}{key} wrong", _TEACH)


def _in_text(got: str, right: str, specialist: Specialist) -> Symptom:
    if specialist.constraint.kind == "a2ui":
        with suppress(ValueError, StopIteration):
            return Symptom(next(surface_problems(widgets_in(right), got)), _TEACH)
    if (wanted := _as_object(right)) is not None:
        if (given := _as_object(got)) is None:
            return Symptom("does not answer with a JSON object", "Constrain the output.")
        if given != wanted:
            return _in_fields(given, wanted)
    said, meant = " ".join(words(got)), " ".join(words(right))
    if said == meant:
        return _FORM
    if got in specialist.constraint.labels:
        return Symptom(f"answers {got!r} where {right!r} is right", "Say how the two differ.")
    if f" {meant} " in f" {said} ":
        return Symptom("gives the right answer among other words", "Ask for the answer alone.")
    if said and f" {said} " in f" {meant} ":
        return Symptom("gives only part of the answer", _TEACH)
    return Symptom("gives another answer", _TEACH)


def _names(answer: Message) -> str:
    return " and ".join(call.name for call in answer.calls)


def _as_object(text: str) -> Json | None:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None
