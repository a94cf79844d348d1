"""Reads a correction, and checks it against the labels and schemas of the live pair.

A typo would otherwise become a task that no pair can pass, or a label that one learns.
"""

import difflib
import json
import re
from collections.abc import Collection, Sequence
from contextlib import suppress

from pawl.agent.schemas import argument_error, standard
from pawl.core.errors import InputError
from pawl.core.harness import Specialist
from pawl.core.messages import Call, Message, Request, Tool, assistant, unfenced, valid_text
from pawl.core.safe_json import parse_json
from pawl.core.tasks import Task
from pawl.project import owners
from pawl.project.runtime import Runtime
from pawl.project.sets import load_set
from pawl.tasks.checkers.detect import answer_shape
from pawl.tasks.checkers.table import ENVIRONMENT, checker_kind
from pawl.tasks.checkers.text import bare_label, labels_in

_TAGS = re.compile(r"</?tool_call>")
_LONGEST_LABEL = 200
LONGEST = 100_000
_CALL = re.compile(r"([^\s(]+)\s*\((.*)\)")
# A tool's name before arguments in any spelling: in brackets, in braces, or a line for each.
_MEANT_AS_CALL = re.compile(r"^[ \t]*([\w.-]+)(?:\(|[ \t]*\{|[ \t]*\n\s*\w+:)", re.MULTILINE)
_AS_JSON = re.compile(r'(?=.*"arguments")\s*[\[{].*?"name"\s*:\s*"([^"]+)"', re.DOTALL)
_FENCED = re.compile(r"```.*?```", re.DOTALL)
_SPELLING = 'Write a call a line, as in: get_weather({"city": "Oslo"})'


def read_answer(words: str, calls: str) -> Message:
    """Makes an answer of its text and its tool calls, which are written one to a line."""
    if len(words) + len(calls) > LONGEST:
        raise InputError(f"a correction has at most {LONGEST:,} characters", mend="Shorten it.")
    lines = enumerate(valid_text(calls).split("\n"), 1)
    made = tuple(_call(line.strip(), number) for number, line in lines if line.strip())
    return assistant(valid_text(words).replace("\r\n", "\n").strip(), made)


def _call(line: str, number: int) -> Call:
    try:
        if found := _CALL.fullmatch(line):
            return Call(name=found[1], arguments=parse_json(found[2] or "{}"))
    except ValueError:
        pass
    raise InputError(f"line {number} of the calls cannot be read: {line[:80]}", mend=_SPELLING)


class CorrectionCheck:
    """Checks corrections against the live pair.

    Each `of_` method returns the correction with its labels spelled as the pair spells them, or
    raises `InputError`.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._store = runtime, runtime.store
        self._seen: tuple[object, dict[object, list[str]]] = (None, {})

    def of_turn(
        self, answer: Message, request: Request, specialist: str, *, new: bool = False
    ) -> Message:
        """Checks a user's correction of a turn that `specialist` served.

        The turn may have been misrouted, so any specialist's labels and tools will do. With `new`,
        the user means a label or a tool that the pair does not have.
        """
        live = self._runtime.pairs.harness(self._store.history.live())
        own = live.named(specialist if specialist in live.names else self._first)
        parts = (own, *(part for part in live.specialists if part.name != own.name))
        how = None if new else 'send "new": true with the feedback (in an import, give --new)'
        return self._checked(answer, request, parts, how)

    def of_task(self, answer: Message, task: Task) -> Message:
        """Checks a new reference for a task, against the task's own specialist."""
        live = self._runtime.pairs.harness(self._store.history.live())
        part = live.named(task.owner)
        return self._checked(answer, task.request, [part], "add it to the harness first")

    def labels(self, part: Specialist) -> list[str]:
        """Returns the labels of a specialist's constraint and tasks, if it has a fixed list."""
        if (head := self._store.history.head()) != self._seen[0]:
            self._seen = head, {}
        if (key := (part.name, part.constraint.labels)) not in (seen := self._seen[1]):
            seen[key] = self._labels(part)
        return seen[key]

    def has_labels(self, part: Specialist) -> bool:
        """Tells whether each answer is one label. An endpoint's harness does not say."""
        return checker_kind(self._checker(part)).answer != "labels" and bool(self.labels(part))

    def _labels(self, part: Specialist) -> list[str]:
        checker, is_constrained = self._checker(part), part.constraint.kind == "labels"
        if not is_constrained and checker_kind(checker).answer not in ("label", "labels"):
            return []
        both = (*load_set(self._store, "practice"), *load_set(self._store, "dev"))
        own = owners.by_owner(both, self._first)[part.name]
        tasks = [task for task in own if task.checker in ("", checker)]
        answers = {each.content.strip() for task in tasks for each in task.references} - {""}
        if checker_kind(checker).answer == "labels":
            return sorted({label for answer in answers for label in labels_in(answer)})
        is_closed = is_constrained or checker_kind(answer_shape(checker, tasks)).answer == "label"
        return [*part.constraint.labels, *sorted(answers)] if is_closed else []

    @property
    def _first(self) -> str:
        return owners.first(self._store, self._runtime.pairs)

    def _checker(self, part: Specialist) -> str:
        return self._runtime.config.data_of(part.name).checker

    def _checked(
        self, answer: Message, request: Request, parts: Sequence[Specialist], if_new: str | None
    ) -> Message:
        """Checks an answer. `if_new` says how to add a label or tool; None lets one through."""
        own, as_calls = parts[0], _written_as_calls(answer)
        meant = [] if as_calls.calls else _calls_begun(answer.content)
        tools = self._tools(request, parts) if as_calls.calls or meant else {}
        if (start := next((at for at, name in meant if name in tools), None)) is not None:
            as_calls = read_answer(answer.content[:start], answer.content[start:])
        if answer.calls or (as_calls.calls and tools):
            is_closed = (tools or self.labels(own)) and self._checker(own) != ENVIRONMENT
            for call in as_calls.calls:
                if call.name not in tools:
                    if is_closed and if_new:
                        raise _unknown("tool", call.name, tools, if_new)
                elif fault := argument_error(call, tools[call.name]):
                    cause = f"the call does not fit the schema of {call.name}: {fault}"
                    raise InputError(cause, mend="Correct its arguments.")
            return as_calls
        if (
            checker_kind(self._checker(own)).answer == "labels"
            and if_new
            and (members := self.labels(own))
        ):
            if unknown := [each for each in labels_in(answer.content) if each not in members]:
                raise _unknown("label", unknown[0], members, if_new)
            return answer
        is_json = own.constraint.kind == "json" or checker_kind(self._checker(own)).answer == "json"
        if not (is_json or self.has_labels(own)):
            return answer
        known, given = (
            [label for part in parts for label in self.labels(part)],
            answer.content.strip(),
        )
        alike = (label for label in known if bare_label(label) == bare_label(given))
        if given in known or (given := next(alike, given)) in known:
            return assistant(given)
        if is_json:
            _check_json(given, own)
        elif if_new or "\n" in given or len(given) > _LONGEST_LABEL:
            raise _unknown("label", given, known, if_new or "keep it to one short line")
        return answer

    def _tools(self, request: Request, parts: Sequence[Specialist]) -> dict[str, Tool]:
        """Returns the tools on offer. Real tools are started, since they describe themselves."""
        if request.tools:
            return {tool.name: tool for tool in request.tools}
        real = self._runtime.toolbox(self._store.history.live()).tools
        declared = (tool for part in reversed(parts) for tool in part.tools)
        return {tool.name: tool for tool in (*real, *declared)}


def _written_as_calls(answer: Message) -> Message:
    """Turns text that spells calls, as `name({...})` or as JSON, into those calls."""
    if not answer.calls:
        text = _TAGS.sub("", unfenced(answer.content))
        with suppress(InputError):
            return read_answer("", text)
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            given = json.loads(text)
            return assistant(calls=(Call(name=given["name"], arguments=given["arguments"]),))
    return answer


def _calls_begun(text: str) -> list[tuple[int, str]]:
    """Returns the place and the name of each line that begins like a call, outside fenced code."""
    if found := _AS_JSON.match(_TAGS.sub("", unfenced(text))):
        return [(0, found[1])]
    prose = _FENCED.sub(lambda code: "`" * len(code[0]), text)
    return [(found.start(), found[1]) for found in _MEANT_AS_CALL.finditer(prose)]


def _check_json(text: str, part: Specialist) -> None:
    try:
        value = json.loads(unfenced(text))
    except (ValueError, RecursionError):
        raise InputError("the correction is not JSON", mend="Give the whole answer.") from None
    whole = {"properties": {"answer": standard(part.constraint.json_schema or {})}}
    if fault := argument_error(
        Call(name="", arguments={"answer": value}), Tool(name="", parameters=whole)
    ):
        raise InputError(f"the correction does not fit the schema: {fault}", mend="Correct it.")


def _unknown(kind: str, name: str, known: Collection[str], if_new: str) -> InputError:
    near = "".join(f"Did you mean {n!r}? " for n in difflib.get_close_matches(name[:80], known, 1))
    mend = f"{near}For a new {kind}, {if_new}."
    return InputError(f"the live pair has no {kind} {name[:80]!r}", mend=mend)
