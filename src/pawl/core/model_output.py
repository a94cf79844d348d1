"""Reads the raw text that a model writes: stop strings, thinking, and tagged tool calls."""

import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from pawl.core.messages import Call, Message, Tool, assistant, unfenced
from pawl.core.tasks import Task


def before_stop(text: str, stops: Sequence[str]) -> str:
    """Cuts a text at the stop string that ends first, so that chunking cannot change the result."""
    found = [(at + len(stop), at) for stop in stops if (at := text.find(stop)) >= 0]
    return text[: min(found)[1]] if found else text


def safe_to_stream(text: str, stops: Sequence[str]) -> str:
    """Returns the start of `text` that precedes any stop string, whatever is written next."""
    if len(cut := before_stop(text, stops)) < len(text):
        return cut
    for at in range(max(len(text) - max(map(len, stops), default=0), 0), len(text)):
        if any(stop.startswith(text[at:]) for stop in stops):
            return text[:at]
    return text


# Each opening mark with its closing mark, in lower case.
THINKING_MARKS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<reasoning>": "</reasoning>",
    "<seed:think>": "</seed:think>",
    "<mm:think>": "</mm:think>",
    "[think]": "[/think]",
    "◁think▷": "◁/think▷",
    "<|channel>thought": "<channel|>",
    "<|inner_prefix|>": "<|inner_suffix|>",
    "<|start_thinking|>": "<|end_thinking|>",
    "<|begin_of_thought|>": "<|end_of_thought|>",
}
_THINKING_OPENS = re.compile("|".join(map(re.escape, THINKING_MARKS)), re.IGNORECASE | re.ASCII)
_THINKING_CLOSES = re.compile(
    "|".join(map(re.escape, THINKING_MARKS.values())), re.IGNORECASE | re.ASCII
)
# Further on in an answer, these are as likely to be tags that the prompt asked for.
_PLAIN_TAGS = ("<thinking>", "<thought>", "<reasoning>")
_LATER_MARKS = tuple(f"\n{mark}" for mark in THINKING_MARKS if mark not in _PLAIN_TAGS)
_SPACE = re.compile(r"\s*")
# The special tokens that some models put round the answer that follows their thinking.
_ANSWER_MARKS = {
    "<|begin_of_solution|>": "<|end_of_solution|>",
    "<|START_RESPONSE|>": "<|END_RESPONSE|>",
}

# gpt-oss writes messages in channels, and only the channel `final` is the answer.
_HARMONY_STARTS = ("<|channel|>", "<|start|>assistant", "to=functions.")
HARMONY_CALL = ("<|channel|>commentary to=functions.", " <|constrain|>json<|message|>")
"""What stands before and after the name in a call."""
_HARMONY_MESSAGE = re.compile(
    r"(?P<header>.*?)(?:<\|message\|>(?P<body>.*?)(?:<\|(?:end|return|call)\|>|\Z)|\Z)", re.DOTALL
)
_ENDS = (*_ANSWER_MARKS.values(), "<|end|>", "<|return|>", "<|call|>")
# A server that drops special tokens leaves the channels' names joined to the text.
_BARE_HARMONY = re.compile(r"\s*analysis(?P<thinking>.*?)assistantfinal", re.DOTALL)


class ThinkingSplit(NamedTuple):
    thinking: str
    answer: str


def split_thinking(text: str) -> ThinkingSplit:
    """Splits a reply or a reference into its thinking and its answer.

    Thinking that is never closed leaves no answer. A closing mark alone also ends thinking, since
    many chat templates write the opening mark themselves. A text with no thinking is returned
    unchanged, and so is one that only mentions a mark.
    """
    if text.lstrip().startswith(_HARMONY_STARTS):
        return _split_harmony(text.strip())
    if bare := _BARE_HARMONY.match(text):
        return ThinkingSplit(bare["thinking"].strip(), text[bare.end() :].strip())
    thoughts, position = [], 0
    if closing := _unopened_closing(text):
        thoughts, position = [text[: closing.start()]], closing.end()
    while opening := _THINKING_OPENS.match(text, _after_space(text, position)):
        closing = _closing_of(opening)
        thoughts.append(text[opening.end() : closing.start() if closing else None])
        position = closing.end() if closing else len(text)
    starts_with_thinking, parts = bool(thoughts), []
    for opening in _THINKING_OPENS.finditer(text, position):
        if opening.start() >= position and _is_later_block(opening):
            closing = _closing_of(opening)
            parts.append(text[position : opening.start()])
            thoughts.append(text[opening.end() : closing.start() if closing else None])
            position = _after_space(text, closing.end()) if closing else len(text)
    if not thoughts:
        return ThinkingSplit("", text)
    answer = "".join([*parts, text[position:]])
    answer = answer.strip() if starts_with_thinking else answer.rstrip()
    for start, end in _ANSWER_MARKS.items():
        if answer.startswith(start):
            answer = answer.removeprefix(start).removesuffix(end).strip()
    return ThinkingSplit("\n\n".join(filter(None, map(str.strip, thoughts))), answer)


def without_thinking(message: Message) -> Message:
    """Returns the message with only its answer as content."""
    answer = split_thinking(message.content).answer
    return message if answer == message.content else message.model_copy(update={"content": answer})


def with_bare_references(task: Task) -> Task:
    """Returns the task with the thinking taken out of its references.

    A reference that is nothing but thinking stays whole, so that an empty answer cannot match it.
    """
    bare = (without_thinking(reference) for reference in task.references)
    kept = tuple(new if new.text() else old for new, old in zip(bare, task.references, strict=True))
    return task if kept == task.references else task.model_copy(update={"references": kept})


def answer_so_far(text: str, *, may_be_opened: bool) -> str:
    """Returns the part of an unfinished reply that is certain to start its answer.

    `may_be_opened` says that the chat template may have opened the thinking. All text is then held
    back until a closing mark comes.
    """
    answer = split_thinking(text).answer
    if answer == text and (may_be_opened or re.match(r"\s*analysis(?![ .,:])", text)):
        return ""
    start = answer.lstrip().lower()
    marks = (*THINKING_MARKS, *_HARMONY_STARTS, *_ANSWER_MARKS, "analysis")
    if any(mark.lower().startswith(start) for mark in marks):
        return ""
    settled = safe_to_stream(answer, _ENDS) if answer != text else answer
    lowered = settled.encode(errors="replace").lower().decode()  # Of the same length.
    return settled[: len(safe_to_stream(lowered, _LATER_MARKS))].rstrip()


def starts_inside_thinking(text: str) -> bool:
    """Whether a reply closes thinking that it never opened."""
    return _unopened_closing(text) is not None


def _after_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position


def _is_later_block(opening: re.Match[str]) -> bool:
    """Whether a mark inside the answer opens thinking: it starts a line, outside a code block."""
    text, start = opening.string, opening.start()
    is_mark = text[start - 1 : opening.end()].lower() in _LATER_MARKS
    return is_mark and not text.count("```", 0, start) % 2


def _closing_of(opening: re.Match[str]) -> re.Match[str] | None:
    """Finds the first closing mark that the thinking does not just mention, or else the first."""
    wanted, first = THINKING_MARKS[opening[0].lower()], None
    for mark in _THINKING_CLOSES.finditer(opening.string, opening.end()):
        if mark[0].lower() == wanted:
            if not _is_quoted(mark):
                return mark
            first = first or mark
    return first


def _unopened_closing(text: str) -> re.Match[str] | None:
    """Finds the closing mark of thinking that the chat template opened."""
    opening = _THINKING_OPENS.search(text)
    for mark in _THINKING_CLOSES.finditer(text, 0, opening.start() if opening else len(text)):
        if not (_is_quoted(mark) or _is_in_sentence(mark)):
            in_code_block = text.count("```", 0, mark.start()) % 2 and "```" in text[mark.end() :]
            return None if in_code_block or _is_json(text) else mark
    return None


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _is_quoted(mark: re.Match[str]) -> bool:
    around = mark.string[mark.start() - 1 : mark.start()] + mark.string[mark.end() : mark.end() + 1]
    return around in ("``", '""', "''", "“”", "‘’", "()")


def _is_in_sentence(mark: re.Match[str]) -> bool:
    """Whether a sentence runs on through the mark, as in `it writes </think> when it is done`."""
    before = mark.string[max(0, mark.start() - 2) : mark.start()]
    after = mark.string[mark.end() : mark.end() + 40]
    runs_on = re.match(r"""[.,;:?!)]|["'][,}\]]| [a-z]+[ .,"']""", after)
    return bool(runs_on and re.fullmatch(r"""[\w,:] |.?["'(]""", before))


def _split_harmony(text: str) -> ThinkingSplit:
    thoughts, answers = list[str](), list[str]()
    for message in _HARMONY_MESSAGE.finditer(text):
        header, body = message["header"], (message["body"] or "").strip()
        if called := re.search(r"to=functions\.([^\s<]+)", header):
            answers += [f"{called[1].join(HARMONY_CALL)}{body}<|call|>"] if body else []
        else:
            (answers if "<|channel|>final" in header else thoughts).append(body)
    return ThinkingSplit("\n\n".join(filter(None, thoughts)), "\n".join(filter(None, answers)))


# Each opening tag with its closing tag. A server that stops at the closing tag leaves it out.
_CALL_TAGS = {
    "<tool_call>": "</tool_call>",
    "<tool_calls>": "</tool_calls>",
    "<toolcall>": "</toolcall>",
    "<TOOLCALL>": "</TOOLCALL>",
    "<function_call>": "</function_call>",
    "<functioncall>": "</functioncall>",
    "<|tool_call|>": "<|/tool_call|>",
    "<|python_tag|>": "<|eom_id|>",
    "[TOOL_CALLS]": "</s>",
    "<function=": "</function>",
    "<|channel|>commentary": "<|call|>",
    "<|start|>assistant": "<|call|>",
}
OPENING_TAGS = tuple(_CALL_TAGS)
_CALL_OPENS = re.compile("|".join(map(re.escape, _CALL_TAGS)))
_MOST_TRIES = 8
_NAME = r"(?P<name>[\w.-]+)"
_NAME_THEN_JSON = re.compile(
    rf"(?:<function=|[^{{\n]{{0,60}}?to=functions\.)?{_NAME}"
    r"(?:>|\[ARGS\]|[^{\n]{0,80}<\|message\|>)?\s*(?P<json>\{.*\})\s*(?:</function>)?",
    re.DOTALL,
)
_NAME_THEN_TAGS = re.compile(rf"(?:<function=)?{_NAME}>?(?P<rest>(?:\s|<).*|)", re.DOTALL)
_TAGGED_ARGUMENT = re.compile(
    r"\s*(?:<parameter=|<arg_key>)(?P<key>[^<>]+)(?:>|</arg_key>\s*<arg_value>)"
    r"(?P<value>.*?)</(?:parameter|arg_value)>",
    re.DOTALL,
)


def read_tagged_calls(text: str, tools: Sequence[Tool] = ()) -> Message | None:
    """Reads a text that ends with tagged calls as its words and its calls.

    Returns None unless well-formed calls run to the end, so a text that only talks about a call
    stays text. `tools` tell which arguments are strings, in the forms that have no quotes.
    """
    for opening in list(_CALL_OPENS.finditer(text))[:_MOST_TRIES]:
        with suppress(ValueError, RecursionError):
            if calls := _calls_from(text[opening.start() :].strip(), tools):
                return assistant(text[: opening.start()].strip(), tuple(calls))
        if re.match(r"\s*[{\[]", text[opening.end() :]):
            break  # A broken call is not words, so the calls after it are not the whole answer.
    return None


def _calls_from(text: str, tools: Sequence[Tool]) -> list[Call]:
    calls = []
    while text:
        if not (opening := _CALL_OPENS.match(text)):
            raise ValueError("words follow the calls")
        tag = opening[0]
        body, closed, text = text[opening.end() :].partition(_CALL_TAGS[tag])
        if not closed:
            body, again, text = body.partition(tag)
            text = again + text
        calls += _calls_in(unfenced(body), tools)
        text = text.lstrip()
    return calls


def _calls_in(body: str, tools: Sequence[Tool]) -> list[Call]:
    if body.lstrip().startswith(("{", "[")):
        value = _value(body.strip())
        return [_from_object(each) for each in (value if isinstance(value, list) else [value])]
    if named := _NAME_THEN_JSON.fullmatch(body):
        return [_call(named["name"], _value(named["json"]))]
    if not (named := _NAME_THEN_TAGS.fullmatch(body)):
        raise ValueError("the tag holds no call")
    tool = next((tool for tool in tools if tool.name == named["name"]), None)
    schemas = tool.parameters.get("properties") if tool else None
    arguments, rest = {}, named["rest"].rstrip().removesuffix("</function>").rstrip()
    while argument := _TAGGED_ARGUMENT.match(rest):
        key, value = argument["key"], argument["value"].strip("\n")
        schema = schemas.get(key) if isinstance(schemas, dict) else None
        if not (isinstance(schema, dict) and schema.get("type") == "string"):
            with suppress(ValueError):
                value = _value(value)
        arguments[key], rest = value, rest[argument.end() :]
    if rest or not (arguments or tool or body.startswith("<function=")):
        raise ValueError("the tag holds no call")
    return [_call(named["name"], arguments)]


def _from_object(value: Any) -> Call:
    if isinstance(value, dict) and isinstance(value.get("function"), dict):
        value = value["function"]
    if not isinstance(value, dict) or not isinstance(value.get("name"), str):
        raise ValueError("a call has a name")
    keys = value.keys() - {"name", "id", "type"}
    if len(keys) > 1 or keys - {"arguments", "parameters", "args", "input"}:
        raise ValueError("a call has only a name and arguments")
    arguments = (value[keys.pop()] if keys else None) or {}
    return _call(value["name"], _value(arguments) if isinstance(arguments, str) else arguments)


def _call(name: str, arguments: Any) -> Call:
    if not isinstance(arguments, dict):
        raise ValueError("arguments are an object")
    try:
        # NaN, sets and lone surrogates can be parsed, but not stored or sent.
        stored = json.dumps([name, arguments], ensure_ascii=False, allow_nan=False).encode()
    except TypeError:
        raise ValueError("arguments are JSON") from None
    return Call(name=name, arguments=json.loads(stored)[1])


def _value(text: str) -> Any:
    """Reads JSON, or the Python literal that some models write for it."""
    with suppress(ValueError):
        return json.loads(text)
    try:
        return ast.literal_eval(text)
    except (SyntaxError, TypeError, MemoryError):
        raise ValueError("it is not JSON") from None
