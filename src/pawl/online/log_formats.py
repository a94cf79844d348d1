"""Reads a logged turn from the formats of providers, agent frameworks and Langfuse.

OpenAI's JSON Lines may hold chat rows, preference rows, or requests with their responses.
Langfuse's exports hold traces, observations and scores, from its tables, its API or a bucket.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pawl.core.messages import Message, Request, unfenced
from pawl.core.record import Json
from pawl.tasks.readers.marks import is_trained
from pawl.tasks.readers.messages import (
    SharedTools,
    as_chat,
    is_message,
    is_messages,
    is_parts,
    read_messages,
    reply,
    system,
)
from pawl.tasks.readers.names import CONVERSATIONS, INPUTS, best_named, names, plain
from pawl.tasks.readers.rows import RowError, as_field, as_text, decoded, structured

_MESSAGE = re.compile(r'"role\\?"\s*:')
_INPUTS = (CONVERSATIONS, names("contents new_message"), *INPUTS)
_PROMPTS = names("instructions system system_instruction system_prompt")
_STOPS = names("finish_reason stop_reason done_reason status")
_CUT_SHORT = names("length max_tokens content_filter safety recitation incomplete")
# A provider's response holds its reply under one of these, and has some of the bookkeeping keys.
_HOLDERS = ("choices", "candidates", "generations", "messages", "message", "output", "content")
_TEXTS = ("text", "content", "output", "completion", "response", "result", "raw", "output_text")
_BOOKKEEPING = names(
    "usage usage_metadata token_usage finish_reason stop_reason response_metadata llm_output "
    "generation_info logprobs"
)

_CONTENT = {"messages", "tools", "request", "body", "response", "input", "correction", "id"}

_NO_SCORES = names(
    "input output metadata tags trace_tags comments observations scores corrections tool_calls "
    "tool_call_names"
)

_IN_FEEDBACK = {"text", "reason", "note"}
"""These are a comment only inside the object `feedback`."""

_CORRECTION = {"name": "output", "dataType": "CORRECTION"}


@dataclass(frozen=True)
class LogPosition:
    file: Path
    line: int


@dataclass
class LoggedTurn:
    """Holds one turn as a log has it."""

    place: LogPosition
    name: str
    """Its id in the log. Empty: it has none."""
    user: str
    request: Request
    reply: Message
    whole: bool = True
    scores: defaultdict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))
    """By name, as the log has them."""
    correction: Message | None = None
    remarks: dict[str, str] = field(default_factory=dict)
    """By a score's name: the words that came with it."""
    texts: dict[str, str] = field(default_factory=dict)
    """By name: fields of free text, of which one may be the user's comment."""
    arguments: dict[str, str] = field(default_factory=dict)
    """For a traced function: what it was given, by name."""


def normalised_keys(cells: Json) -> Json:
    """Normalises keys and drops empty cells, since exports write both `userId` and `user_id`."""
    return {plain(name): value for name, value in cells.items() if value not in (None, "")}


def parse_nested(value: Any) -> Any:
    """Parses JSON that an export has stored as text, even repeatedly. Other text is kept."""
    for _ in range(3):
        if isinstance(value, str) and value.lstrip()[:1] in ("{", "[", '"'):
            try:
                value = decoded(as_text(value), "a message")
            except RowError:
                if _MESSAGE.search(value):  # Cut short, as exports do with long ones.
                    raise
    return value


def read_request(given: Any, tools: SharedTools) -> Request:
    """Reads a logged input, in any known shape, as a request."""
    body: Json = {}
    if isinstance(given := parse_nested(given), dict) and not is_message(given):
        body, given = given, _input_in(given)
    if isinstance(config := body.get("config"), dict):  # Gemini's prompt and tools are in it.
        body = config | body
    if isinstance(given, str):
        given = {"role": "user", "content": given}
    turns = given if isinstance(given, list) else [given]
    if len(turns) == 1 and is_messages(turns[0]):  # LangChain logs a batch of one.
        turns = turns[0]
    elif not is_messages(turns) and (is_parts(turns) or (body and _are_texts(turns))):
        turns = [{"role": "user", "content": turns}]
    if not is_messages(turns):
        raise RowError("its input is neither text nor a conversation")
    offered = [turn["content"] for turn in turns if _is_definition(turn)]
    prompts = [system(value) for key, value in body.items() if plain(key) in _PROMPTS and value]
    messages = prompts[:1] + read_messages([turn for turn in turns if not _is_definition(turn)])
    request = Request(messages=tuple(messages), tools=tools.read(body.get("tools") or offered))
    if not request.user_text():
        raise RowError("no user turn before the answer")
    return request


def read_reply(given: Any) -> tuple[Message, bool]:
    """Returns the reply, and whether it is whole. JSON that no provider wrapped is the reply."""
    value = parse_nested(given)
    found = _reply_in(value, 0) if isinstance(value, dict | list) else None
    if found is None:
        # The model's own spelling of its JSON is kept, without an export's quotes round it.
        text = given if isinstance(value, dict | list) and isinstance(given, str) else value
        while text is not value and isinstance(text, str) and text.lstrip().startswith('"'):
            text = decoded(as_text(text), "the reply")
        found = reply(as_text(text)), True
    if found[0].role != "assistant" or not found[0].text():
        raise RowError("it has no reply")
    return found


def _reply_in(value: Any, depth: int) -> tuple[Message, bool] | None:
    """Looks for the reply inside a provider's or a framework's response."""
    if depth > 6:
        return None
    if isinstance(value, list):
        if is_messages(turns := as_chat(value)):
            last = turns[-1]
            return read_messages([last])[-1], not isinstance(last, dict) or _is_whole(last)
        if is_parts(value) or (value and all(map(_is_call, value))):
            key = "content" if is_parts(value) else "tool_calls"
            return _reply_in({"role": "assistant", key: value}, depth + 1)
        return _reply_in(value[0], depth + 1) if value and depth else None
    if not isinstance(value, dict):
        return None
    if is_message(value):
        return _reply_in([value], depth)
    for key in _HOLDERS:
        held = value.get(key)
        # Of several samples, the application shows the first.
        held = held[:1] if key in _HOLDERS[:3] and isinstance(held, list) else held
        if isinstance(held, dict | list) and (found := _reply_in(held, depth + 1)):
            return found[0], found[1] and _is_whole(value)
    is_response = value.get("object") in ("response", "chat.completion")
    if is_response or any(plain(key) in _BOOKKEEPING for key in value):
        text = next((value[key] for key in _TEXTS if isinstance(value.get(key), str)), "")
        calls = value.get("tool_calls") or value.get("toolCalls")
        message = {"role": "assistant", "content": text, "tool_calls": calls}
        return read_messages([message])[0], _is_whole(value)
    return None


def _is_whole(response: Json) -> bool:
    metadata = response.get("response_metadata")
    stated = response | metadata if isinstance(metadata, dict) else response
    reasons = (v for k, v in stated.items() if plain(k) in _STOPS and isinstance(v, str))
    return not any(plain(reason.rpartition(".")[2]) in _CUT_SHORT for reason in reasons)


def _is_call(value: Any) -> bool:
    return isinstance(value, dict) and ("toolName" in value or value.get("type") == "function")


def _is_definition(turn: Any) -> bool:
    """Tells whether a message is really a tool's definition, as LangChain's handler logs them."""
    content = turn.get("content") if isinstance(turn, dict) and turn.get("role") == "tool" else None
    return isinstance(content, dict) and bool({"function", "input_schema"} & content.keys())


def _are_texts(items: list[Any]) -> bool:
    return bool(items) and all(isinstance(item, str) for item in items)


def _input_in(body: Json) -> Any:
    """Returns the input in a request's body, or in a traced function's arguments."""
    if set(body) == {"args", "kwargs"} and isinstance(body["kwargs"], dict):
        if isinstance(body["args"], list) and len(body["args"]) == 1 and not body["kwargs"]:
            return body["args"][0]
        body = body["kwargs"]
    found = best_named(list(body), _INPUTS)
    return body[found[0]] if len(found) == 1 else None


def _arguments_in(given: Any) -> dict[str, str]:
    """Returns a traced function's named arguments, with those in an application's `fields`."""
    named = _object(_object(given).get("kwargs")) or _object(given)
    if is_message(named) or any(is_messages(value) for value in named.values()):
        return {}  # It is a call of a model, whose prompt is filled already.
    named = named | _object(named.get("fields"))
    return {name: as_field(value) for name, value in named.items()}


def is_batch_half(row: Json) -> bool:
    """Tells whether a row is only a batch's request or response, to be joined by `custom_id`."""
    return "customid" in row and not ("response" in row and {"body", "request"} & row.keys())


def read_openai_row(place: LogPosition, cells: Json, tools: SharedTools) -> LoggedTurn:
    """Reads one row of OpenAI's JSON Lines, with its scores and any correction."""
    row, unlearned = normalised_keys(cells), False
    body = _body(row.get("request") or row.get("body")) or row
    if "preferredoutput" in row:
        request, given = read_request(row.get("input"), tools), row.get("nonpreferredoutput")
        row["correction"] = row["preferredoutput"]
    elif "response" in row:
        request, given = read_request(body, tools), _body(row["response"]) or row["response"]
        if isinstance(given, dict) and given.get("error"):
            raise RowError("the request failed")
    elif is_messages(turns := parse_nested(body.get("messages"))):
        request, given = read_request(body | {"messages": turns[:-1]}, tools), turns[-1:]
        unlearned = isinstance(turns[-1], dict) and not is_trained(turns[-1])
    else:
        raise RowError("it has no reply" if body is not row else "it is no logged turn")
    metadata = {k: v for part in (body, row) for k, v in _object(part.get("metadata")).items()}
    about = normalised_keys(metadata) | normalised_keys(body) | row
    user = next((about[key] for key in ("user", "userid", "safetyidentifier") if key in about), "")
    name = row.get("id") or _object(given).get("id") or ""
    reply, whole = read_reply(given)
    logged = LoggedTurn(
        place, as_text(name), as_text(user), request, reply, whole and not unlearned
    )
    feedback = _object(row.get("feedback"))
    if correction := row.get("correction") or feedback.get("correction"):
        logged.correction = read_reply(correction)[0]
    for key, value in (metadata | cells | feedback).items():
        if isinstance(value, int | float | str) and value != "" and key.lower() not in _CONTENT:
            logged.scores[key].append(value)
    logged.texts = {k: v[0] for k, v in logged.scores.items() if isinstance(v[0], str)}
    for key in _IN_FEEDBACK & feedback.keys() & logged.texts.keys():
        logged.texts[f"feedback_{key}"] = logged.texts.pop(key)
    return logged


def _body(value: Any) -> Json:
    found = _object(value)
    return _object(found.get("body")) or found


def _object(value: Any) -> Json:
    return found if isinstance(found := parse_nested(value), dict) else {}


def is_langfuse(row: Json) -> bool:
    timed = {"timestamp", "traceid", "projectid"} & row.keys() and "id" in row
    return _is_score(row) or bool(timed and not {"messages", "request", "response"} & row.keys())


def unquote_cells(cells: Json) -> Json:
    """Decodes the cells of a CSV file in which Langfuse has written every cell as JSON."""
    if _unquoted(cells.get("id")) == cells.get("id"):
        return cells
    return {name: _unquoted(cell) for name, cell in cells.items()}


def langfuse_download_rows(whole: Any) -> list[Json] | None:
    """Returns the rows of a download of one trace or session, or None if it is not one."""
    if not isinstance(whole, dict) or not {"trace", "traces", "observations"} & whole.keys():
        return None
    own = [whole.get("trace"), whole if "traces" not in whole and "id" in whole else None]
    lists = (whole.get(key) for key in ("traces", "observations", "scores", "corrections"))
    listed = (row for each in lists if isinstance(each, list) for row in each)
    return [row for row in (*own, *listed) if isinstance(row, dict)]


class LangfuseTraces:
    """Collects Langfuse's rows into turns. Scores come in rows of their own, in any order."""

    def __init__(self, tools: SharedTools) -> None:
        self._tools = tools
        self._traces: dict[str, LoggedTurn] = {}
        self._steps: defaultdict[str, list[tuple[str, LoggedTurn]]] = defaultdict(list)
        self._roots: set[str] = set()
        self._users: dict[str, str] = {}
        self._scores: dict[str, tuple[LogPosition, Json]] = {}

    def add(self, place: LogPosition, cells: Json) -> None:
        row = normalised_keys(cells)
        name, trace = as_text(row.get("id")), as_text(row.get("traceid"))
        if _is_score(row):
            self._scores[name or str(place)] = place, row
            return
        if user := as_text(row.get("userid")):
            self._users[trace or name] = user
        self._add_nested(place, row.get("scores"), {"traceId": trace or name})
        self._add_nested(place, row.get("corrections"), {"traceId": trace or name} | _CORRECTION)
        is_inner = trace and row.get("parentobservationid")
        if trace and not is_inner:
            self._roots.add(name)
        if is_inner and as_text(row.get("type", "GENERATION")).upper() != "GENERATION":
            raise RowError("it is no generation")
        if "input" not in row:
            raise RowError("it has no input")
        request, (reply, whole) = (
            read_request(row["input"], self._tools),
            read_reply(row.get("output")),
        )
        logged = LoggedTurn(place, name, "", request, reply, whole)
        logged.arguments = _arguments_in(row["input"])
        for column, cell in cells.items():
            if plain(column) not in _NO_SCORES and isinstance(values := parse_nested(cell), list):
                logged.scores[column] += [v for v in values if isinstance(v, int | float | str)]
        if trace and is_inner is None and as_text(row.get("type")).upper() != "GENERATION":
            self._traces.setdefault(trace, logged)  # The root of a trace stands for it.
        elif trace:
            self._steps[trace].append((as_text(row.get("starttime")), logged))
        else:
            self._traces[name] = logged

    def turns(self) -> Iterator[LoggedTurn | tuple[LogPosition, str]]:
        """Yields each turn, and for each row that gives none, its position and the reason."""
        for trace in list(self._traces):
            if not self._settle_reply(trace):
                reason = "its output is the application's data, so its generations are the turns"
                yield self._traces.pop(trace).place, reason
        every = [*self._traces.values(), *(s for steps in self._steps.values() for _, s in steps)]
        by_name = {logged.name: logged for logged in every}
        # In order of time, so that the latest correction stands.
        for place, score in sorted(
            self._scores.values(), key=lambda s: as_field(s[1].get("timestamp"))
        ):
            trace, step = (as_text(score.get(key)) for key in ("traceid", "observationid"))
            try:
                _attach(
                    score,
                    by_name.get(step)
                    or (self._last_of(trace) if not step or step in self._roots else None),
                )
            except RowError as error:
                yield place, str(error)
        for trace in dict.fromkeys([*self._traces, *self._steps]):
            whole = self._traces.get(trace)
            for logged in filter(None, [whole, *(step for _, step in self._steps.get(trace, ()))]):
                logged.user = self._users.get(trace, "")
                rated = any(logged.scores.values()) or logged.correction or logged.texts
                inner = whole is not None and logged is not whole and not rated
                yield (logged.place, "its trace is the turn") if inner else logged

    def _add_nested(self, place: LogPosition, given: Any, implied: Json) -> None:
        for score in scores if isinstance(scores := parse_nested(given), list) else ():
            if isinstance(score, dict) and _is_score(row := normalised_keys(implied | score)):
                self._scores[as_text(row.get("id")) or f"{place} {len(self._scores)}"] = place, row

    def _settle_reply(self, trace: str) -> bool:
        """Finds the model's words in a trace whose output is JSON. False if it has none."""
        logged, steps = self._traces[trace], sorted(self._steps.get(trace, ()), key=lambda s: s[0])
        output = structured(logged.reply.content)
        if not steps or not isinstance(output, dict | list):
            return True
        replies = [step.reply for _, step in reversed(steps)]
        written = [structured(unfenced(said.content)) for said in replies]
        if output in written or any(output == c.arguments for r in replies for c in r.calls):
            return True
        for said in replies:
            if said.content and json.dumps(said.content)[:-1] in json.dumps(output):
                logged.reply = said
                return True
        return False

    def _last_of(self, trace: str) -> LoggedTurn | None:
        """Returns the turn that a trace's score is of: the trace, or its last generation."""
        steps = sorted(self._steps.get(trace, ()), key=lambda step: step[0])
        return self._traces.get(trace) or (steps[-1][1] if steps else None)


def _unquoted(cell: Any) -> Any:
    with suppress(ValueError):
        if isinstance(cell, str) and cell.startswith('"'):
            return json.loads(cell)
    return cell


def _is_score(row: Json) -> bool:
    valued = {"value", "stringvalue", "longstringvalue"} & row.keys()
    return bool(valued and "name" in row and {"traceid", "datatype"} & row.keys())


def _attach(score: Json, logged: LoggedTurn | None) -> None:
    if logged is None:
        raise RowError("the turn that it scores is in none of the files")
    kind = as_text(score.get("datatype")).upper()
    words = score.get("longstringvalue", score.get("stringvalue", score.get("value")))
    if kind == "CORRECTION":
        logged.correction = read_reply(words)[0]
    elif kind == "TEXT":
        logged.texts[as_text(score["name"])] = as_text(words)
    else:
        # A category's number is 0 unless a config gives it one.
        value = words if kind == "CATEGORICAL" else score.get("value", words)
        logged.scores[as_text(score["name"])].append(value)
        if remark := as_text(score.get("comment")):
            logged.remarks[as_text(score["name"])] = remark
