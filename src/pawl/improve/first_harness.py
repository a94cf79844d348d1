"""The first harness: the user's own prompt and tools, and a constraint on the output."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from pawl.agent.agent import Agent
from pawl.agent.tool_calls import read_json
from pawl.core.episodes import Episode
from pawl.core.executors import Capabilities
from pawl.core.harness import Constraint, Examples, Sampling, Specialist
from pawl.core.messages import DECLINE, Message, Tool, assistant
from pawl.core.record import Json
from pawl.core.tasks import Task
from pawl.genui.codec import a2ui_to_outline
from pawl.tasks.checkers.table import checker_kind
from pawl.tasks.declines import declines

# A generous guess at tokens: small tokenizers give each digit and each foreign byte its own.
_TOKEN = re.compile(rb" ?[A-Za-z]{1,3}|.", re.DOTALL)
_CALL_FRAME = 24
_MOST_TOKENS = 4096
# Where the checker looks for the answer inside the reply, the prompt may ask for reasoning first.
_ROOM_TO_REASON = 512
_FEW_KEYS = 10
_STEPS_IN_A_GAME = 50
_MOST_STEPS = 1000
# With no demonstration to say how often a right episode repeats itself.
_REPEATS = 8


def first_specialist(
    name: str,
    taught: Sequence[Task],
    checker: str,
    *,
    prompt: str,
    tools: tuple[Tool, ...],
    schema: Json | None,
    acts: bool = False,
) -> Specialist:
    """`taught`: only tasks whose references the learner may read shape the harness.

    `acts`: it has tools that really run, and that describe themselves.
    """
    answers = _answers(taught)
    if not (tools or acts):
        tools = _tools_seen(a for t in taught if not t.request.tools for a in t.references)
    form = checker_kind(checker).answer
    if form == "a2ui":
        constraint = Constraint(kind="a2ui")
    elif acts or tools or any(answer.calls for answer in answers):
        constraint = Constraint(kind="tools", allow_text=acts or not answers)
    elif schema is not None or form == "json":
        constraint = Constraint(kind="json", json_schema=schema or _schema_of(_values(answers)))
    else:
        constraint = Constraint(kind="labels" if form == "label" and answers else "none")
    reasons = constraint.kind == "none" and form != "text"
    least = _ROOM_TO_REASON if reasons or not answers else 1
    sampling = Sampling(temperature=0, top_p=1, max_tokens=least)
    bare = Specialist(
        name=name, prompt=prompt, tools=tools, constraint=constraint, sampling=sampling
    )
    return cover(bare, taught)


def with_episode_limits(
    specialist: Specialist, demonstrations: Sequence[Episode], *, is_game: bool
) -> Specialist:
    """The specialist with the limits that an environment's episodes need, and a stop for loops.

    `is_game`: the environment ends its episodes itself.
    """
    limits = specialist.limits
    longest = max((len(each.steps) for each in demonstrations), default=0)
    steps = max(limits.steps, 2 * longest, _STEPS_IN_A_GAME * is_game)
    repeats = 2 * max(map(most_repeats, demonstrations)) + 1 if demonstrations else _REPEATS
    sizes = {"steps": min(steps, _MOST_STEPS), "repeats": min(repeats, _MOST_STEPS)}
    changes: Json = {"limits": limits.model_copy(update=sizes)}
    if replies := [e.message for each in demonstrations for e in each.events if e.message]:
        room = 2 * max(_tokens(reply.text(), len(reply.calls)) for reply in replies)
        changes["sampling"] = specialist.sampling.model_copy(update={"max_tokens": room})
    return specialist.model_copy(update=changes)


def most_repeats(episode: Episode) -> int:
    """Returns how often the episode's commonest call gave one and the same result."""
    calls = (e for e in episode.events if e.call and e.outcome != "fault")
    same = Counter(e.repeat_key for e in calls)
    return max(same.values(), default=1)


def without_constraints(specialist: Specialist) -> Specialist:
    """For the user's own endpoint, which is sent their prompt and tools and nothing of ours."""
    return specialist.model_copy(update={"constraint": Constraint(), "sampling": Sampling()})


def cover(specialist: Specialist, taught: Sequence[Task]) -> Specialist:
    """The specialist, with room for these tasks' answers. Tools and schemas stay the user's."""
    answers, constraint = _answers(taught), specialist.constraint
    wider: Json = {}
    if constraint.kind == "labels":
        seen = sorted({answer.content.strip() for answer in answers} - {""})
        wider["labels"] = tuple(dict.fromkeys([*constraint.labels, *seen]))
    if constraint.kind == "tools":
        wider |= _room_for_words(constraint, answers)
        wider["parallel_calls"] = constraint.parallel_calls or any(a.calls[1:] for a in answers)
    texts = {answer.text(): len(answer.calls) for answer in answers}
    if constraint.kind == "a2ui":
        texts = {a2ui_to_outline(text, ""): calls for text, calls in texts.items()}
    sizes = (_tokens(text, calls) for text, calls in texts.items())
    if (room := specialist.sampling.max_tokens) is not None:
        room = max(room, min(_MOST_TOKENS, 16 + max(sizes, default=0)))
    return specialist.model_copy(
        update={
            "constraint": constraint.model_copy(update=wider),
            "sampling": specialist.sampling.model_copy(update={"max_tokens": room}),
        }
    )


def _room_for_words(constraint: Constraint, answers: Sequence[Message]) -> Json:
    """Allows the answers that make no call: as the `decline` if they are one refusal."""
    said = {answer.content.strip() for answer in answers if not answer.calls}
    if constraint.allow_text or said <= {constraint.decline, constraint.decline and DECLINE}:
        return {}
    if len(said) == 1 and declines(assistant(sentence := said.pop())):
        return {"decline": sentence}
    return {"allow_text": True}


def with_tools_called(specialist: Specialist, taught: Sequence[Task]) -> Specialist:
    """With each tool that these answers call and that it lacks, as those calls describe it."""
    known = {tool.name for tool in specialist.tools}
    seen = _tools_seen(a for t in taught if not t.request.tools for a in t.references)
    new = tuple(tool for tool in seen if tool.name not in known)
    return specialist.model_copy(update={"tools": specialist.tools + new}) if new else specialist


def unwritable(specialist: Specialist, taught: Sequence[Task]) -> list[Task]:
    """The tasks none of whose references the constraint allows."""
    if specialist.constraint.kind == "none":
        return []
    from llguidance import LLMatcher, LLTokenizer

    bare = specialist.model_copy(update={"examples": Examples()})
    agent, tokenizer, found = Agent(bare, None, Capabilities(), None), LLTokenizer("byte"), []
    matchers: dict[str, LLMatcher] = {}
    prompts = agent.prompts([task.request for task in taught], [0] * len(taught))
    for task, prompt in zip(taught, prompts, strict=True):
        if prompt.grammar is None:
            continue
        if prompt.grammar not in matchers:
            matchers = {prompt.grammar: LLMatcher(tokenizer, prompt.grammar, log_level=0)}
        for example in agent.training_examples(task.request, task.references):
            matcher = matchers[prompt.grammar].deep_copy()
            if matcher.consume_tokens(list(example.reply.encode())) and matcher.is_accepting():
                break
        else:
            found.append(task)
    return found


def _tokens(text: str, calls: int) -> int:
    return len(_TOKEN.findall(text.encode())) + _CALL_FRAME * calls


def _answers(taught: Sequence[Task]) -> list[Message]:
    return [answer for task in taught for answer in task.references]


def _tools_seen(answers: Iterable[Message]) -> tuple[Tool, ...]:
    """Logs often hold the calls and not the tools' definitions."""
    seen = defaultdict(list)
    for answer in answers:
        for call in answer.calls:
            seen[call.name].append(call.arguments)
    return tuple(Tool(name=name, parameters=_schema_of(seen[name])) for name in sorted(seen))


def _values(answers: Iterable[Message]) -> list[Any]:
    values = []
    for answer in answers:
        try:
            values.append(read_json(answer.content))
        except ValueError:
            continue
    return values


def _schema_of(values: Sequence[Any]) -> Json:
    from genson import SchemaBuilder

    builder = SchemaBuilder(schema_uri=None)
    for value in values:
        builder.add_object(value)
    return dict(_closed(builder.to_schema(), max(_FEW_KEYS, len(values) // 2)))


def _closed(schema: Any, most_keys: int) -> Any:
    """Only the keys that were seen: a small model that may invent keys never stops.

    An object with more than `most_keys`, none of them always there, has data for keys.
    """
    if isinstance(schema, list):
        return [_closed(item, most_keys) for item in schema]
    closed = {k: _closed(v, most_keys) if k in ("items", "anyOf") else v for k, v in schema.items()}
    if known := closed.pop("properties", None):
        if len(known) <= most_keys or "required" in schema:
            closed["properties"] = {key: _closed(item, most_keys) for key, item in known.items()}
            closed["additionalProperties"] = False
    elif schema.get("type") == "object":
        closed["properties"] = {}
    return closed
